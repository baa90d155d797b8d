//! A coding agent's own tools: its shell and its files. Its client runs them, so Sayso can only judge and release.
//!
//! The judgement is a function of the arguments alone. What the disk says of links and patterns is among them.

mod arithmetic;
mod git;
mod places;
mod prefix;
mod programs;
mod review;
mod shell;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::class::Class;
use crate::config::ToolSettings;
use places::Access;
use review::Review;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostTool {
    Shell,
    Read,
    Edit,
    Fetch,
    Other,
}

/// What a deployment changes in the preset.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Host {
    /// Commands that flow, by their first words.
    pub allow: Vec<String>,
    /// Commands that ask, by their first words.
    pub ask: Vec<String>,
    /// More patterns for the names of files that hold secrets.
    pub secret: Vec<String>,
    pub defaults: ToolSettings,
}

/// Where the agent works. All paths are absolute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Context {
    pub cwd: String,
    pub project: String,
    pub home: String,
    /// Sayso's own files.
    pub own: Vec<String>,
    /// Clients' settings files and configuration directories that their names do not reveal, such as symlink targets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hook_settings: Vec<String>,
    /// Paths as written, each with those that it really leads to, where that makes a difference.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leads: BTreeMap<String, Vec<String>>,
}

#[derive(Debug)]
pub struct Judgement {
    pub class: Class,
    /// Any of these sends the call to the guardian.
    pub concerns: Vec<Concern>,
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub reason: String,
    /// The words of the command that caused it, if the program is the cause.
    command: Vec<String>,
    /// It is about a secret or a link, which a permission for a whole folder does not cover.
    pub always: bool,
}

/// The real paths behind a path, or behind a pattern if the flag says that it is one.
pub type Disk<'a> = &'a dyn Fn(&str, bool) -> Vec<String>;

impl HostTool {
    pub const ALL: [Self; 5] = [Self::Shell, Self::Read, Self::Edit, Self::Fetch, Self::Other];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shell => "host.shell",
            Self::Read => "host.read",
            Self::Edit => "host.edit",
            Self::Fetch => "host.fetch",
            Self::Other => "host.other",
        }
    }

    /// The argument that it needs, and the schemas of all.
    pub(crate) fn arguments(self) -> (&'static str, Value) {
        let text = json!({"type": "string"});
        let (main, schema) = match self {
            Self::Shell => ("command", text),
            Self::Read | Self::Edit => ("paths", json!({"type": "array", "items": text, "minItems": 1})),
            Self::Fetch => ("url", text),
            Self::Other => ("name", text),
        };
        (
            main,
            json!({main: schema, "sought": {"type": "string"}, "deletes": {"type": "boolean"}, "input": {}, "context": {"type": "object"}}),
        )
    }
}

impl Host {
    pub fn judge(&self, tool: HostTool, arguments: &Value) -> Result<Judgement, String> {
        let context = Context::deserialize(arguments.get("context").unwrap_or(&Value::Null));
        let context = context.map_err(|error| format!("/context: {error}"))?;
        if ![&context.cwd, &context.project, &context.home].iter().all(|path| path.starts_with('/')) {
            return Err("/context must hold absolute paths".into());
        }
        let disk = |path: &str, _| context.leads.get(path).cloned().unwrap_or_default();
        Ok(self.review(tool, arguments, &context, &disk).judgement)
    }

    /// Whether the absolute `path` is a secret or one of Sayso's own files, without following symlinks.
    pub fn is_sensitive_file(&self, path: &str, context: &Context) -> bool {
        matches!(context.zone(path, &self.secret), places::Zone::Own | places::Zone::Secret)
    }

    /// What `judge` needs to be told about the disk, as `Context::leads`.
    pub fn survey(
        &self,
        tool: HostTool,
        arguments: &Value,
        context: &Context,
        disk: Disk<'_>,
    ) -> BTreeMap<String, Vec<String>> {
        self.review(tool, arguments, context, disk).leads
    }

    fn review<'a>(&'a self, tool: HostTool, arguments: &Value, context: &'a Context, disk: Disk<'a>) -> Review<'a> {
        let mut review = Review::new(self, context, disk);
        let text = |name| arguments.get(name).and_then(Value::as_str).unwrap_or_default();
        let paths = arguments.get("paths").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let paths = paths.flat_map(|path| shell::Word::paths(path, &context.home, tool == HostTool::Read));
        match tool {
            HostTool::Shell => shell::read(text("command"), &mut review),
            HostTool::Read => paths.for_each(|path| {
                review.touch(&path, Access::Read);
                arguments.get("sought").and_then(Value::as_str).inspect(|pattern| review.search(pattern, &path.text));
            }),
            HostTool::Edit => paths.for_each(|path| review.touch(&path, Access::Write)),
            HostTool::Fetch => review.ask(Class::A3, "it reaches the network"),
            HostTool::Other => {
                review.ask(Class::A5, describe_unknown_tool(text("name")));
                let input_paths = arguments.get("input").into_iter().flat_map(list_path_arguments);
                input_paths.for_each(|path| review.mention(&shell::Word::plain(path)));
            }
        }
        if arguments.get("deletes") == Some(&Value::Bool(true)) {
            review.ask(Class::A5, "it deletes a file");
        }
        review
    }
}

impl Concern {
    /// For a server on this machine: the first file of secrets that a call names.
    pub fn in_paths_of(arguments: &Value, host: Option<&Host>) -> Option<Self> {
        let more = host.map_or_default(|host| host.secret.as_slice());
        let path = list_path_arguments(arguments).find(|path| places::is_guarded(path.trim(), more))?;
        let reason = format!("{} may hold secrets", crate::text::excerpt(path, 200));
        Some(Self { reason, command: Vec::new(), always: true })
    }

    pub fn is_about(&self, first_words: &str) -> bool {
        prefix::is_covered(&[first_words], &self.command.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

pub fn list_path_arguments(arguments: &Value) -> impl Iterator<Item = &str> {
    let is_path = |name: &str| {
        matches!(name, "source" | "destination") || ["path", "file"].iter().any(|word| name.contains(word))
    };
    let members = arguments.as_object().into_iter().flatten().filter(move |(name, _)| is_path(&name.to_lowercase()));
    let values = members.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.filter_map(Value::as_str)
}

fn describe_unknown_tool(name: &str) -> &'static str {
    match name {
        "Agent" | "Task" | "invoke_agent" => "it may start a remote agent, whose calls Sayso cannot check",
        _ if name.to_lowercase().contains("mcp") => "its MCP server is not behind Sayso; `sayso init` imports it",
        _ => "Sayso does not know what this tool does",
    }
}

fn starts_with<'a>(mut command: impl Iterator<Item = &'a str>, first_words: &str) -> bool {
    !first_words.trim().is_empty() && first_words.split_whitespace().all(|word| command.next() == Some(word))
}
