//! One callable tool: the operator's settings and the upstream's definition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::{Source, at_copy, portable};
use super::{Shape, ToolKind, rules};
use crate::config::{Credential, Problem, ToolSettings, Upstream};
use crate::ids::{Digest, RecordId, ToolName, UpstreamName};
use crate::is_default;
use crate::json::{Json, canonical};
use crate::openapi::{BINDING, Binding};

/// The one argument that Sayso adds. It goes to the card, and never upstream.
pub const RATIONALE: &str = "sayso_rationale";

/// A tool as its upstream lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// As first seen, or last accepted.
    pub pinned: Json,
    /// What the upstream lists now, if that differs. The tool is held meanwhile.
    pub changed: Option<Json>,
    /// Where the log stood when it was first seen. Tools of one name and one `since` all get their upstream's prefix.
    #[serde(default)]
    pub since: RecordId,
    /// The upstream lists it no more. The pin stays, in case it comes back changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: bool,
    /// When it was first seen, another upstream had an entry for its name, so it always has its upstream's prefix.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_qualified: bool,
}

pub struct Tool {
    pub name: ToolName,
    /// What rules and agents' lists call it: its own name, unless it belongs to a further launch of a wrapped server.
    pub stands_for: ToolName,
    /// Its name among its own upstream's tools alone.
    pub local_name: String,
    pub upstream: UpstreamName,
    pub remote_name: String,
    pub kind: ToolKind,
    /// None if calling it crosses no network.
    pub host: Option<String>,
    pub credential: Credential,
    pub settings: ToolSettings,
    /// The keys of the entry that configures it, joined by dots.
    pub(super) config_path: String,
    pub on_defaults: bool,
    /// Why it cannot be called, if it cannot.
    pub compiled: Result<Compiled, String>,
}

pub struct Compiled {
    /// Covers the definition, the settings and the destination: all that an approval or a permission relied on.
    pub digest: Digest,
    /// The definition as agents see it, but for the name.
    listing: Json,
    pub schema: jsonschema::Validator,
    pub shape: Shape,
    pub rules: rules::Rules,
    /// Arguments that MCP mirrors into headers: the header's suffix, and the argument's name.
    pub mirrored: BTreeMap<String, String>,
    /// For an operation of an HTTP API.
    pub binding: Option<Binding>,
}

impl Definition {
    pub fn first_seen(pinned: Json, since: RecordId) -> Self {
        Self { pinned, changed: None, since, removed: false, is_qualified: false }
    }

    pub fn same(one: &Json, other: &Json) -> bool {
        one.text() == other.text()
            || one.parse().ok().zip(other.parse().ok()).is_some_and(|(one, other)| canonical(&one) == canonical(&other))
    }

    fn usable(&self) -> Result<Value, String> {
        match self {
            Self { removed: true, .. } => Err("its upstream no longer lists it".into()),
            Self { changed: Some(_), .. } => Err("its definition changed, so it is held for review".into()),
            Self { pinned, .. } => pinned.parse().map_err(|error| format!("its definition cannot be read: {error}")),
        }
    }
}

impl Tool {
    pub(super) fn compile(
        name: ToolName,
        source: Source<'_>,
        upstream: &Upstream,
        pinned: Option<&Definition>,
        rules: &mut rules::Compiler,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let definition = source.kind.definition().map(Ok).or_else(|| pinned.map(Definition::usable));
        let definition =
            definition.unwrap_or_else(|| Err(format!("the upstream {} has not listed it", source.upstream)));
        let compiled = definition.and_then(|found| Compiled::new(&name, &source, upstream, found, rules, problems));
        if compiled.is_err()
            && let Some(Ok(pinned)) = pinned.map(|definition| definition.pinned.parse())
        {
            // The fields of a held or removed tool still count, so that its upstream cannot invalidate a shared rule.
            let shape = Shape::of(pinned.get("inputSchema").unwrap_or(&Value::Null));
            rules.for_tool(&name, &source.upstream, &shape, &mut Vec::new());
        }
        let (renamed, mut settings) = (source.settings.name.is_some(), source.settings.clone());
        if source.original.is_some() {
            let ToolSettings { compensate, preview, pins, outcome, .. } = &mut settings;
            let lookups = preview.iter_mut().chain(pins).chain(outcome).map(|lookup| &mut lookup.tool);
            let linked = compensate.iter_mut().map(|call| &mut call.tool).chain(lookups);
            linked.for_each(|tool| *tool = at_copy(&source.upstream, tool));
        }
        let stands_for = source.original.map_or_else(|| name.clone(), |(original, _)| original);
        Self {
            local_name: if renamed { portable(&stands_for) } else { source.remote_name.clone() },
            stands_for,
            name,
            upstream: source.upstream,
            remote_name: source.remote_name,
            kind: source.kind,
            host: upstream.address().and_then(|url| url.host_str()).map(str::to_owned),
            credential: upstream.credential(),
            settings,
            config_path: source.path.join("."),
            on_defaults: matches!(source.path[..], ["upstreams", _, "defaults"]),
            compiled,
        }
    }

    /// The tools that Sayso may call on this one's account.
    pub(super) fn linked(&self) -> impl Iterator<Item = &ToolName> {
        let ToolSettings { compensate, preview, pins, outcome, .. } = &self.settings;
        compensate
            .iter()
            .map(|call| &call.tool)
            .chain(preview.iter().chain(pins).chain(outcome).map(|lookup| &lookup.tool))
    }
}

impl Compiled {
    /// The definition as JSON text, for an agent that knows the tool as `name`.
    pub fn listing(&self, name: &str) -> String {
        format!(r#"{{"name":{},{}"#, Value::from(name), self.listing.text().trim_start_matches('{'))
    }

    fn new(
        name: &ToolName,
        source: &Source<'_>,
        upstream: &Upstream,
        definition: Value,
        rules: &mut rules::Compiler,
        problems: &mut Vec<Problem>,
    ) -> Result<Self, String> {
        let input =
            definition.get("inputSchema").filter(|schema| schema.is_object()).ok_or("it has no input schema")?;
        if definition.pointer("/execution/taskSupport").is_some_and(|support| support == "required") {
            return Err("it runs only as an MCP task, which Sayso never asks of an upstream".into());
        }
        let schema = jsonschema::options().offline().build(input);
        let schema = schema.map_err(|error| format!("its input schema cannot be used: {error}"))?;
        let shape = Shape::of(input);
        let known = problems.len();
        let secret = source.settings.secret.iter().map(|pointer| ("secret", pointer));
        let grounded: Vec<_> = source.settings.grounded().map(|(pointer, _)| pointer.fixed_start()).collect();
        let secret = secret.chain(grounded.iter().map(|pointer| ("grounded", pointer)));
        // A pattern covers many tools, and not all of them take every argument that it names.
        for (setting, pointer) in source.settings.checked_arguments().chain(secret).filter(|_| source.exact) {
            if let Some((step, known)) = shape.misses(pointer) {
                let path = [&source.path[..], &[setting]].concat();
                problems.push(Problem::dangling(&path, &format!("argument of {name} called"), &step, known));
            }
        }
        let (tool, entry) = source.original.as_ref().map_or((name, &source.upstream), |(tool, entry)| (tool, entry));
        let rules = rules.for_tool(tool, entry, &shape, problems);
        if let Some(problem) = problems.get(known) {
            return Err(format!("its configuration does not fit its schema: {problem}"));
        }
        let relied_on = serde_json::to_vec(&(canonical(&definition), source.settings, upstream.destination()));
        let properties = input.get("properties").and_then(Value::as_object).into_iter().flatten();
        let mirrored = properties.filter_map(|(argument, schema)| {
            Some((schema.get("x-mcp-header")?.as_str()?.to_owned(), argument.clone()))
        });
        let binding = upstream.openapi.as_ref().map(|_| Binding::deserialize(definition.get(BINDING)?).ok());
        Ok(Self {
            digest: Digest::short(&relied_on.map_err(|error| error.to_string())?),
            mirrored: mirrored.collect(),
            binding: binding.map(|found| found.ok_or("it was pinned as another kind of tool")).transpose()?,
            listing: listing(source.settings, definition),
            schema,
            shape,
            rules,
        })
    }
}

fn listing(settings: &ToolSettings, mut definition: Value) -> Json {
    if let Some(members) = definition.as_object_mut() {
        members.retain(|key, _| key != "name" && key != BINDING);
    }
    let schema = definition.get_mut("inputSchema").and_then(Value::as_object_mut);
    if let Some(schema) = schema.filter(|_| settings.rationale || settings.value.is_some())
        && let Some(properties) = schema.entry("properties").or_insert_with(|| json!({})).as_object_mut()
    {
        let description = "Why this call is right, with the records and clauses you rely on. A person may read it.";
        properties.insert(RATIONALE.into(), json!({ "type": "string", "description": description }));
    }
    Json::of(&definition)
}
