//! A regression case: some calls of one task, with the decision that each must get.

mod disguise;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::checks::{Check, Decision};
use crate::config::{Bundle, Located};
use crate::ids::{AgentId, PersonId, Tenant};
use crate::json::Json;
use crate::policy::{Definition, Definitions};

/// A tool's definition, by upstream and by the upstream's name for it.
pub type ToolFile = BTreeMap<crate::ids::UpstreamName, BTreeMap<String, Json>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegressionCase {
    /// Either may be left out where the configuration has only one.
    pub person: Option<PersonId>,
    pub agent: Option<AgentId>,
    /// For a person whom the identity provider knows.
    pub groups: Option<Vec<String>>,
    pub tenant: Option<Tenant>,
    /// The same for the guardian.
    pub guardian_groups: Option<Vec<String>>,
    #[serde(default)]
    pub prompt: String,
    pub steps: Vec<Expectation>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    pub tool: String,
    #[serde(default, deserialize_with = "table_or_text")]
    pub arguments: Option<Json>,
    pub expect: Decision,
    pub rule: Option<Check>,
    /// An escalation is approved and runs. Otherwise it stays pending.
    #[serde(default)]
    pub approved: bool,
    /// What the tool answers, if a later step depends on that.
    #[serde(default, deserialize_with = "table_or_text")]
    pub result: Option<Json>,
}

impl RegressionCase {
    pub fn parse(text: &str) -> Result<Self, Located> {
        toml::from_str(text).map_err(|error| Located::from_toml(&error, text))
    }

    pub fn to_toml(&self, heading: &str) -> String {
        let mut text: String = heading.lines().map(|line| format!("# {line}\n")).collect();
        let set = |text: &mut String, key: &str, value: Option<toml::Value>| {
            value.into_iter().for_each(|value| _ = writeln!(text, "{key} = {value}"));
        };
        let pretty =
            |json: &Option<Json>| json.as_ref().and_then(|it| it.parse().ok()).map(|it| format!("{it:#}").into());
        set(&mut text, "person", self.person.as_deref().map(Into::into));
        set(&mut text, "groups", self.groups.clone().map(Into::into));
        set(&mut text, "tenant", self.tenant.as_deref().map(Into::into));
        set(&mut text, "guardian_groups", self.guardian_groups.clone().map(Into::into));
        set(&mut text, "agent", self.agent.as_deref().map(Into::into));
        set(&mut text, "prompt", Some(self.prompt.as_str().into()));
        for step in &self.steps {
            text.push_str("\n[[steps]]\n");
            set(&mut text, "tool", Some(step.tool.as_str().into()));
            set(&mut text, "arguments", pretty(&step.arguments));
            set(&mut text, "expect", Some(step.expect.to_string().into()));
            set(&mut text, "rule", step.rule.map(|rule| rule.to_string().into()));
            set(&mut text, "approved", step.approved.then_some(true.into()));
            set(&mut text, "result", pretty(&step.result));
        }
        text
    }
}

/// The definitions in `file`. A tool that is not there gets a schema from the arguments that the cases give it.
pub fn definitions(bundle: &Bundle, file: ToolFile, cases: &[&RegressionCase]) -> Definitions {
    let known =
        file.into_iter().flat_map(|(of, tools)| tools.into_iter().map(move |(name, it)| ((of.clone(), name), it)));
    let mut known: BTreeMap<_, _> = known.collect();
    let listed: BTreeSet<_> = known.keys().map(|(of, _)| of.clone()).collect();
    let mut guessed = BTreeMap::<&str, Value>::new();
    guessed.extend(
        bundle.tools.keys().filter(|name| !name.contains('*')).map(|name| (&**name, json!({"type": "object"}))),
    );
    let entries = bundle.upstreams.values().flat_map(|upstream| upstream.tools.values().chain(&upstream.defaults));
    let reversals = entries.chain(bundle.tools.values()).filter_map(|settings| settings.compensate.as_ref());
    guessed.extend(reversals.map(|reversal| (&*reversal.tool, json!({"type": "object"}))));
    for step in cases.iter().flat_map(|case| &case.steps) {
        let schema = guessed.entry(&step.tool).or_insert_with(|| json!({"type": "object"}));
        let given = step.arguments.as_ref().and_then(|it| it.parse().ok());
        given.filter(|_| step.rule != Some(Check::ParametersValid)).into_iter().for_each(|given| widen(schema, &given));
    }
    for (name, schema) in guessed {
        let entry = bundle.tools.get(name);
        let remote = entry.and_then(|it| it.name.as_deref()).unwrap_or(name);
        let is_its = |of: &&crate::ids::UpstreamName| {
            entry.and_then(|it| it.upstream.as_ref()).is_none_or(|it| it == *of) && bundle.configured(of)(remote)
        };
        if let Some(of) = bundle.upstreams.keys().find(is_its).filter(|of| entry.is_some() || !listed.contains(*of)) {
            known.entry((of.clone(), remote.to_owned())).or_insert_with(|| Json::of(&json!({"inputSchema": schema})));
        }
    }
    known.into_iter().map(|(key, pinned)| (key, Definition::first_seen(pinned, 0))).collect()
}

/// Each field is taken for required until an example lacks it.
fn widen(schema: &mut Value, example: &Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    let kind = match example {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| widen(schema.entry("items").or_insert_with(|| json!({})), item));
            "array"
        }
        Value::Object(members) => {
            let required = schema.entry("required").or_insert_with(|| members.keys().map(String::as_str).collect());
            required
                .as_array_mut()
                .into_iter()
                .for_each(|names| names.retain(|it| it.as_str().is_some_and(|it| members.contains_key(it))));
            if let Some(fields) = schema.entry("properties").or_insert_with(|| json!({})).as_object_mut() {
                members.iter().for_each(|(name, it)| widen(fields.entry(name).or_insert_with(|| json!({})), it));
            }
            "object"
        }
    };
    schema.entry("type").or_insert(kind.into());
}

/// JSON text keeps a number's digits, and can say `null`; a table is easier to write.
fn table_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => serde_json::to_string(&other).map_err(serde::de::Error::custom)?,
    };
    text.parse().map(Some).map_err(|error| serde::de::Error::custom(format!("this is not JSON: {error}")))
}
