//! The MCP servers in a client's files: which are disabled, and which are behind Sayso.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use url::Url;

use super::Client;
use super::client_files::read_settings;

/// The clients' names for the table of servers.
const SERVER_TABLES: [&str; 3] = ["mcpServers", "servers", "mcp_servers"];
const DISABLING_FLAGS: [&str; 3] = ["disabled", "disable", "isDisabled"];
const ENABLING_FLAGS: [&str; 5] = ["enabled", "enable", "isEnabled", "active", "isActive"];
/// JSON Pointers to lists of disabled servers.
const DISABLED_LISTS: [&str; 5] =
    ["/disabledMcpServers", "/disabledMcpjsonServers", "/deniedMcpServers", "/disabledServers", "/mcp/excluded"];

pub struct ServerEntry {
    pub name: String,
    /// The project that Claude Code's user file lists it under.
    pub project: Option<String>,
    pub definition: Value,
    pub is_enabled: bool,
}

/// Recognizes the server entries that lead to a Sayso gateway.
pub struct GatewayMatcher<'a> {
    pub project: &'a Path,
    /// The addresses of the hook's own gateway.
    pub urls: Vec<Url>,
}

/// What a hook's input says about the server of an MCP call.
pub enum ServerReference {
    /// Gemini CLI passes the entry's command or URL.
    Definition(Value),
    /// Claude Code passes the entry's name and its configuration scope.
    Scoped {
        name: String,
        scope: String,
    },
    Name(String),
    /// A name of the form `mcp__SERVER__TOOL`.
    ToolName(String),
    /// A resource read that names no server, and so may reach any.
    Any,
}

/// Lists the servers in the client file at `path`, as a client that is started in `project` sees them.
pub fn list_servers(path: &Path, project: &Path) -> Result<Vec<ServerEntry>> {
    let file = read_settings(path)?;
    let top_level = SERVER_TABLES.iter().find_map(|key| file.get(key)?.as_object()).map(|table| (None, table));
    let projects = file.get("projects").and_then(Value::as_object).into_iter().flatten();
    let nested = projects.filter_map(|(directory, it)| Some((Some(directory), it.get("mcpServers")?.as_object()?)));
    let mut entries = Vec::new();
    for (directory, table) in top_level.into_iter().chain(nested).filter(|(_, table)| !table.is_empty()) {
        let sources = read_switch_sources(path, &file, directory.map_or(project, Path::new))?;
        entries.extend(table.iter().map(|(name, definition)| ServerEntry {
            name: name.clone(),
            project: directory.cloned(),
            definition: definition.clone(),
            is_enabled: !has_disabling_flag(definition) && !sources.iter().any(|source| disables_server(source, name)),
        }));
    }
    Ok(entries)
}

/// Reads the settings objects that can disable a server of `file`, which is at `path`.
fn read_switch_sources(path: &Path, file: &Value, project: &Path) -> Result<Vec<Value>> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(project);
    let mut sources = vec![select_switches(file)];
    if path.ends_with(".mcp.json") {
        let user_file = read_settings(&Client::Claude.get_user_servers_file()?)?;
        sources.extend(find_project_settings(&user_file, directory).map(select_switches));
        sources.extend(read_all_settings(Client::Claude, directory)?);
    } else if path.ends_with(".claude.json") {
        let mut others = read_all_settings(Client::Claude, project)?;
        others.extend(find_project_settings(file, project).map(select_switches));
        // That list applies only to the servers of `.mcp.json`.
        others.iter_mut().filter_map(Value::as_object_mut).for_each(|it| _ = it.remove("disabledMcpjsonServers"));
        sources.extend(others);
    } else if path.ends_with(".gemini/settings.json") {
        sources.extend(read_all_settings(Client::Gemini, project)?);
        let states = read_settings(&Client::Gemini.get_user_directory()?.join("mcp-server-enablement.json"))?;
        let disabled = states.as_object().into_iter().flatten().filter(|(_, state)| has_disabling_flag(state));
        sources.push(serde_json::json!({"disabledServers": disabled.map(|(name, _)| name).collect::<Vec<_>>()}));
    }
    Ok(sources)
}

fn read_all_settings(client: Client, project: &Path) -> Result<Vec<Value>> {
    client.list_settings_files(project)?.iter().map(|path| read_settings(path)).collect()
}

/// Copies only the members that can disable a server, because the whole file can be large.
fn select_switches(settings: &Value) -> Value {
    let keys = DISABLED_LISTS.iter().filter_map(|pointer| pointer.split('/').nth(1));
    keys.filter_map(|key| Some((key, settings.get(key)?.clone()))).collect()
}

/// Claude Code keys a project's settings by the repository root, which may be an ancestor of `project`.
fn find_project_settings<'a>(user_file: &'a Value, project: &Path) -> Option<&'a Value> {
    list_project_keys(project).find_map(|directory| user_file.get("projects")?.get(directory.to_str()?))
}

fn list_project_keys(project: &Path) -> impl Iterator<Item = &Path> {
    [project].into_iter().chain(project.ancestors().find(|directory| directory.join(".git").exists()))
}

fn has_disabling_flag(definition: &Value) -> bool {
    let read_flag = |key: &&str| match definition.get(key)? {
        Value::Bool(flag) => Some(*flag),
        Value::Number(number) => Some(number.as_u64() != Some(0)),
        Value::String(text) => text.trim().to_lowercase().parse().ok(),
        _ => None,
    };
    DISABLING_FLAGS.iter().filter_map(read_flag).any(|is_disabled| is_disabled)
        || ENABLING_FLAGS.iter().filter_map(read_flag).any(|is_enabled| !is_enabled)
}

fn disables_server(settings: &Value, name: &str) -> bool {
    let is_this_server = |item: &Value| {
        let listed_name = item.get("serverName").unwrap_or(item).as_str();
        listed_name.is_some_and(|listed| listed.trim().eq_ignore_ascii_case(name.trim()))
    };
    let is_listed_in = |pointer: &str| Some(settings.pointer(pointer)?.as_array()?.iter().any(is_this_server));
    DISABLED_LISTS.iter().any(|pointer| is_listed_in(pointer) == Some(true))
        || is_listed_in("/mcp/allowed") == Some(false)
}

impl GatewayMatcher<'_> {
    /// Whether `definition` starts `sayso wrap` or `sayso connect`, or addresses a Sayso gateway.
    pub fn matches(&self, definition: &Value) -> bool {
        let get_text = |key: &str| definition.get(key).and_then(Value::as_str);
        if let Some(url) = ["httpUrl", "url", "serverUrl"].into_iter().find_map(get_text) {
            return self.is_gateway_url(url) || has_sayso_token(definition);
        }
        let mut arguments = definition.get("args").and_then(Value::as_array).into_iter().flatten();
        get_text("command").is_some_and(|program| self.is_sayso_program(Path::new(program)))
            && arguments.any(|argument| argument == "wrap" || argument == "connect")
    }

    /// Whether every server that `reference` may mean is behind Sayso. False if there is no such server.
    pub fn is_behind_gateway(&self, client: Client, reference: &ServerReference) -> Result<bool> {
        if let ServerReference::Definition(definition) = reference {
            return Ok(self.matches(definition));
        }
        let mut candidates: Vec<ServerEntry> = Vec::new();
        for (scope, entry) in self.list_effective_servers(client)? {
            // Codex merges its files key by key, and ignores a project's unless it is trusted, so both entries count.
            let is_shadowed = client != Client::Codex && candidates.iter().any(|earlier| earlier.name == entry.name);
            let has_transport = ["command", "url", "httpUrl"].iter().any(|key| entry.definition.get(key).is_some());
            if reference.may_refer_to(&entry.name, scope) && has_transport && !is_shadowed {
                candidates.push(entry);
            }
        }
        Ok(!candidates.is_empty() && candidates.iter().all(|entry| self.matches(&entry.definition)))
    }

    /// Lists the enabled servers with their scopes, from the highest precedence to the lowest.
    fn list_effective_servers(&self, client: Client) -> Result<Vec<(&'static str, ServerEntry)>> {
        let user_file = client.get_user_servers_file()?;
        let (local, user): (Vec<_>, Vec<_>) =
            list_servers(&user_file, self.project)?.into_iter().partition(|entry| entry.project.is_some());
        let is_this_project = |entry: &ServerEntry| {
            list_project_keys(self.project).any(|directory| directory.to_str() == entry.project.as_deref())
        };
        let mut servers: Vec<_> = local.into_iter().filter(is_this_project).map(|entry| ("local", entry)).collect();
        let default_user_file = client.get_project_servers_file(&crate::local::home()?);
        let is_project_file = |file: &PathBuf| client == Client::Claude || *file != default_user_file;
        let project_files = self.project.ancestors().map(|directory| client.get_project_servers_file(directory));
        for file in project_files.filter(is_project_file) {
            servers.extend(list_servers(&file, self.project)?.into_iter().map(|entry| ("project", entry)));
        }
        servers.extend(user.into_iter().map(|entry| ("user", entry)));
        servers.retain(|(_, entry)| entry.is_enabled);
        Ok(servers)
    }

    /// A project could supply any script named `sayso`, so a path inside it must be this very executable.
    fn is_sayso_program(&self, program: &Path) -> bool {
        let is_this_executable =
            program.canonicalize().is_ok_and(|path| std::env::current_exe().is_ok_and(|executable| path == executable));
        let is_installed = program.is_absolute() && program.ends_with("sayso") && !program.starts_with(self.project);
        program == Path::new("sayso") || is_installed || is_this_executable
    }

    fn is_gateway_url(&self, url: &str) -> bool {
        let url = url.replacen("://localhost:", "://127.0.0.1:", 1).parse::<Url>();
        url.is_ok_and(|url| self.urls.iter().any(|gateway| gateway.origin() == url.origin()))
    }
}

/// Only a Sayso gateway accepts a Sayso token.
fn has_sayso_token(definition: &Value) -> bool {
    let tables = ["headers", "http_headers"].into_iter().filter_map(|key| definition.get(key)?.as_object());
    let mut headers = tables.flatten().filter(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let is_sayso_token = |value: &str| value.starts_with("Bearer sayso_") || value.contains("SAYSO_TOKEN");
    headers.any(|(_, value)| value.as_str().is_some_and(is_sayso_token))
        || definition.get("bearer_token_env_var").is_some_and(|variable| variable == "SAYSO_TOKEN")
}

impl ServerReference {
    fn may_refer_to(&self, server_name: &str, server_scope: &str) -> bool {
        // Clients replace different sets of characters when they build a tool name.
        let normalize = |text: &str| text.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        match self {
            Self::Scoped { name, scope } => name == server_name && scope == server_scope,
            Self::Name(name) => name == server_name,
            Self::ToolName(tool) => normalize(tool).starts_with(&format!("mcp__{}__", normalize(server_name))),
            Self::Definition(_) | Self::Any => true,
        }
    }
}
