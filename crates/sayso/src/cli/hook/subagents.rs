//! Whether a sub-agent runs on this machine, where its own calls reach the hook.

use std::path::Path;

use anyhow::Result;
use sayso_core::text::is_among;
use serde_json::Value;

use super::Client;

const GEMINI_LOCAL_AGENTS: &str = "cli_help codebase_investigator generalist";
const MAX_DIRECTORY_DEPTH: usize = 4;

/// `input` is that of Claude Code's `Agent` tool or of Gemini CLI's `invoke_agent`.
pub fn is_local_subagent(client: Client, input: &Value, project: &Path) -> Result<bool> {
    let name_key = if client == Client::Gemini { "agent_name" } else { "subagent_type" };
    let name = input.get(name_key).and_then(Value::as_str).unwrap_or_default();
    let definitions = find_definitions(client, name, project)?;
    // An unknown Gemini agent may come from a source that is not read here, and be remote.
    let is_known = client != Client::Gemini || is_among(name, GEMINI_LOCAL_AGENTS) || !definitions.is_empty();
    Ok(is_known && !definitions.iter().chain([input]).any(declares_remote_execution))
}

fn declares_remote_execution(definition: &Value) -> bool {
    let get_setting = |key: &str| definition.get(key).filter(|value| !value.is_null());
    get_setting("isolation").is_some_and(|isolation| isolation != "worktree")
        || get_setting("kind").is_some_and(|kind| kind != "local")
        || get_setting("agent_card_url").or(get_setting("agent_card_json")).is_some()
}

/// Returns the front matter of each definition of the agent `name`.
fn find_definitions(client: Client, name: &str, project: &Path) -> Result<Vec<Value>> {
    let user_directory = client.get_user_directory()?;
    let extensions = user_directory.join("extensions").read_dir().into_iter().flatten().flatten();
    let parents = project.ancestors().map(|directory| client.get_directory_in(directory));
    let parents = parents.chain([user_directory.clone()]).chain(extensions.map(|extension| extension.path()));
    let list_files = |parent: std::path::PathBuf| {
        walkdir::WalkDir::new(parent.join("agents")).follow_links(true).max_depth(MAX_DIRECTORY_DEPTH)
    };
    let files = parents.flat_map(list_files).flatten();
    let files = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "md"));
    // One file may define a list of agents.
    let definitions = files.filter_map(|file| read_front_matter(file.path())).flat_map(|matter| match matter {
        Value::Array(definitions) => definitions,
        definition => vec![definition],
    });
    let has_name = |definition: &Value| {
        definition.get("name").and_then(Value::as_str).is_some_and(|defined| defined.eq_ignore_ascii_case(name))
    };
    Ok(definitions.filter(has_name).collect())
}

fn read_front_matter(path: &Path) -> Option<Value> {
    let text = std::fs::read_to_string(path).ok()?;
    let (front_matter, _) = text.trim_start_matches('\u{feff}').strip_prefix("---")?.split_once("\n---")?;
    serde_saphyr::from_str(front_matter).ok()
}
