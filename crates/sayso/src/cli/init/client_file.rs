//! A client's file of MCP servers: reading them from it, and pointing it at Sayso instead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jsonc_parser::cst::{CstObject, CstRootNode};
use sayso_core::config::{Secret, Upstream};
use sayso_core::text::visible;
use serde_json::{Value, json};

use super::discovery::{follows_current_project, list_unguarded_servers, report_other_servers};
use super::found::Found;
use crate::cli::hook::ServerEntry;
use crate::local::draft::{Draft, json_input};
use crate::local::wraps::Launch;

/// The members of an entry that say how to reach the server. The rest are the client's own, and stay.
const REPLACED: &str = "env cwd url httpUrl serverUrl headers";

pub struct ClientFile(Draft);

/// One entry of the file, as its client would read it.
struct Entry<'a> {
    members: &'a Value,
    /// Where the client starts it, if that is always the same folder.
    folder: Option<PathBuf>,
    /// Gemini CLI fills in `$NAME` too.
    bare_variables: bool,
}

impl ClientFile {
    pub fn open(path: &Path) -> Result<(Self, Vec<Found>)> {
        let draft = Draft::open(path)?;
        let has_server_table = !lists(&draft.json()?).is_empty();
        ensure!(has_server_table, "{} has no `mcpServers`, and is not an OpenAPI document", path.display());
        report_other_servers(Some(path))?;
        let roams = follows_current_project(path)?;
        let bare_variables = draft.path.ends_with(".gemini/settings.json");
        let mut found = Vec::new();
        for ServerEntry { name, project, definition, .. } in list_unguarded_servers(path)? {
            let folder = project.as_ref().map(PathBuf::from).or((!roams).then(std::env::current_dir).transpose()?);
            match (Entry { members: &definition, folder, bare_variables }).read(&name) {
                Ok(server) => found.push(server.listed_under(project)),
                Err(why) => eprintln!("warning: {} is left out, and so is NOT guarded: {why}", visible(&name)),
            }
        }
        ensure!(!found.is_empty(), "{} has no server left to put behind Sayso", path.display());
        Ok((Self(draft), found))
    }

    /// Each server keeps its key, so the client's names for its tools, and its own permissions, stay as they are.
    pub fn pointed_at(mut self, config: &Path, added: &[Found]) -> Result<Draft> {
        let (root, sayso) = (self.0.json()?, std::env::current_exe()?);
        for Found { key, name, project, wrapped, .. } in added {
            let servers = lists(&root).into_iter().find(|(under, _)| under == project);
            let entry = servers.and_then(|(_, servers)| servers.object_value(key)).context("the entry is gone")?;
            let args = if wrapped.is_some() {
                let start = [json!("wrap"), json!("--config"), json!(config), json!("--")];
                start.into_iter().chain(words(&entry.to_serde_value().unwrap_or_default()).cloned()).collect()
            } else {
                REPLACED.split(' ').filter_map(|member| entry.get(member)).for_each(|member| member.remove());
                json!(["connect", name, "--config", config])
            };
            let kind = entry.get("type").map(|_| ("type", json!("stdio")));
            for (member, value) in [("command", json!(sayso)), ("args", args)].into_iter().chain(kind) {
                match entry.get(member) {
                    Some(present) => present.set_value(json_input(&value)),
                    None => _ = entry.append(member, json_input(&value)),
                }
            }
        }
        self.0.after = root.to_string();
        Ok(self.0)
    }
}

/// The file's own list of servers, then those that Claude Code keeps for single projects.
fn lists(root: &CstRootNode) -> Vec<(Option<String>, CstObject)> {
    let Some(root) = root.object_value() else { return Vec::new() };
    let own = root.object_value("mcpServers").or_else(|| root.object_value("servers")).map(|servers| (None, servers));
    let projects = root.object_value("projects").into_iter().flat_map(|projects| projects.properties());
    let nested = projects.filter_map(|project| {
        Some((Some(project.name()?.decoded_value().ok()?), project.object_value()?.object_value("mcpServers")?))
    });
    own.into_iter().chain(nested).collect()
}

fn words(entry: &Value) -> impl Iterator<Item = &Value> {
    entry.get("command").into_iter().chain(entry.get("args").and_then(Value::as_array).into_iter().flatten())
}

impl Entry<'_> {
    fn read(&self, key: &str) -> Result<Found> {
        let entry = self.members;
        let text = |key: &str| entry.get(key).and_then(Value::as_str);
        ensure!(text("type") != Some("sse"), "it uses the old SSE transport, which Sayso does not speak");
        ensure!(entry.get("envFile").is_none(), "it has an `envFile`; put `sayso wrap --` before its command instead");
        if let Some(url) = ["httpUrl", "url", "serverUrl"].into_iter().find_map(|key| entry.get(key)) {
            let ((url, from_variable), (headers, private)) = (self.expanded(url)?, self.table("headers")?);
            ensure!(
                !from_variable,
                "its address has a variable, which may be secret; add it to the configuration yourself"
            );
            let (mcp, jwt) =
                (Some(url.parse().context("its address is not a URL")?), headers.is_empty().then_some(false));
            return Ok(Found::new(key, Upstream { mcp, jwt, headers, ..Upstream::default() }).keeping_private(private));
        }
        ensure!(entry.get("command").is_some(), "it has neither a `command` nor a `url`");
        let (command, from_variables): (Vec<_>, Vec<_>) =
            words(entry).map(|word| self.expanded(word)).collect::<Result<_>>()?;
        let (cwd, (env, private)) = (entry.get("cwd").map(|cwd| self.expanded(cwd)).transpose()?, self.table("env")?);
        // Only the client knows the project, and a variable's value is not ours to write out. A wrap gets both from it.
        let is_wrapped = from_variables.contains(&true) || self.folder.is_none() && cwd.is_none();
        let cwd: PathBuf = self.here()?.join(cwd.unwrap_or_default().0).components().collect();
        let wrapped = is_wrapped.then(|| Launch::identity_of(&command, &cwd));
        let found = Found::new(key, Upstream { command, cwd: Some(cwd), env, ..Upstream::default() });
        Ok(found.keeping_private(private).wrapped_as(wrapped))
    }

    fn here(&self) -> std::io::Result<PathBuf> {
        self.folder.clone().map_or_else(std::env::current_dir, Ok)
    }

    /// Its values, and the names of those that came from the person's variables.
    fn table(&self, key: &str) -> Result<(BTreeMap<String, Secret>, BTreeSet<String>)> {
        let (mut values, mut private) = (BTreeMap::new(), BTreeSet::new());
        for (name, value) in self.members.get(key).and_then(Value::as_object).into_iter().flatten() {
            let (text, from_variable) = self.expanded(value)?;
            values.insert(name.clone(), Secret::Text(text));
            private.extend(from_variable.then(|| name.clone()));
        }
        Ok((values, private))
    }

    /// Fills in `${NAME}`, `${NAME:-default}` and `${env:NAME}`, and says whether a variable gave any of it.
    fn expanded(&self, value: &Value) -> Result<(String, bool)> {
        let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (mut text, mut rest, mut from_variable) = (String::new(), written.as_str(), false);
        while let Some((before, marked)) = rest.split_once('$') {
            let bare =
                marked.split_at(marked.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(marked.len()));
            let bare = Some(bare).filter(|(name, _)| self.bare_variables && !name.is_empty());
            let Some((inside, after)) = marked.strip_prefix('{').and_then(|it| it.split_once('}')).or(bare) else {
                text.extend([before, "$"]);
                rest = marked;
                continue;
            };
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
            let found = match name.trim_start_matches("env:") {
                "workspaceFolder" => Some(self.here()?.display().to_string()),
                "userHome" | "HOME" => std::env::var("HOME").ok(),
                name => std::env::var(name).ok().inspect(|_| from_variable = true).or(default.map(str::to_owned)),
            };
            let unset = || {
                format!("${{{}}} has no value here; set it, or put `sayso wrap --` before its command", visible(name))
            };
            text.extend([before, &found.with_context(unset)?]);
            rest = after;
        }
        Ok((text + rest, from_variable))
    }
}
