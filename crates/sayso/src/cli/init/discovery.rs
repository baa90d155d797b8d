//! Finds the client files, in the current directory and in user scope, that list servers which are not behind Sayso.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sayso_core::text::{list, visible};

use crate::cli::hook::{Client, GatewayMatcher, ServerEntry, list_servers};

const PROJECT_FILES: [&str; 4] = [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json"];
const DESKTOP_FILES: [&str; 2] =
    [".config/Claude/claude_desktop_config.json", "Library/Application Support/Claude/claude_desktop_config.json"];
/// Relative to the home directory. Their servers are reported, and imported only when the file is named.
const EDITOR_FILES: [&str; 3] = [
    ".config/Code/User/mcp.json",
    "Library/Application Support/Code/User/mcp.json",
    ".codeium/windsurf/mcp_config.json",
];

/// Returns the one file that has servers to import: a project's if there is one, and otherwise the user's.
pub fn find_client_file() -> Result<PathBuf> {
    for candidates in [PROJECT_FILES.map(PathBuf::from).to_vec(), list_user_files()?] {
        // A file that cannot be read is a candidate too, so that its error is shown.
        let has_servers = |path: &PathBuf| !list_unguarded_servers(path).is_ok_and(|servers| servers.is_empty());
        match candidates.into_iter().filter(has_servers).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok(only.clone()),
            several => bail!("say which file: {}", list(several.iter().map(|path| path.display()))),
        }
    }
    report_other_servers(None)?;
    bail!(
        "no client's file has an enabled MCP server left to import; name its file, a server's URL or an OpenAPI document"
    )
}

/// Warns about the servers that stay unguarded because they are in a file other than `imported_file`.
pub fn report_other_servers(imported_file: Option<&Path>) -> Result<()> {
    let project = std::env::current_dir()?;
    let home = crate::local::home()?;
    let mut files = list_user_files()?;
    files.extend(PROJECT_FILES.map(|file| project.join(file)));
    files.extend(EDITOR_FILES.map(|file| home.join(file)));
    files.extend([Client::Codex.get_user_servers_file()?, Client::Codex.get_project_servers_file(&project)]);
    let mut seen: BTreeSet<_> = imported_file.into_iter().flat_map(Path::canonicalize).collect();
    for file in files.iter().filter(|file| file.canonicalize().is_ok_and(|resolved| seen.insert(resolved))) {
        match list_unguarded_servers(file) {
            Ok(servers) if servers.is_empty() => {}
            Ok(servers) => {
                let names = list(servers.iter().map(|server| visible(&server.name)));
                eprintln!("warning: these servers in {} are NOT guarded: {names}", file.display());
                eprintln!("  hint: {}", describe_remedy(file));
            }
            Err(error) => eprintln!("warning: the servers in {} were not checked: {error:#}", file.display()),
        }
    }
    Ok(())
}

/// Whether the client of the file at `path` starts its servers in whichever project it is opened in.
pub fn follows_current_project(path: &Path) -> Result<bool> {
    let home = crate::local::home()?;
    let relative_files = [".claude.json", ".cursor/mcp.json", ".gemini/settings.json"].into_iter().chain(EDITOR_FILES);
    let mut files: Vec<_> = relative_files.map(|file| home.join(file)).collect();
    files.extend([Client::Claude.get_user_servers_file()?, Client::Gemini.get_user_servers_file()?]);
    let resolved = path.canonicalize()?;
    Ok(files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == resolved)))
}

/// Lists the enabled servers in the file at `path` that are not behind Sayso.
pub fn list_unguarded_servers(path: &Path) -> Result<Vec<ServerEntry>> {
    let project = std::env::current_dir()?;
    let matcher = GatewayMatcher { project: &project, urls: Vec::new() };
    let mut servers = list_servers(path, &project)?;
    servers.retain(|server| server.is_enabled && !matcher.matches(&server.definition));
    Ok(servers)
}

fn list_user_files() -> Result<Vec<PathBuf>> {
    let home = crate::local::home()?;
    let mut files = vec![Client::Claude.get_user_servers_file()?, Client::Gemini.get_user_servers_file()?];
    files.extend([".cursor/mcp.json"].into_iter().chain(DESKTOP_FILES).map(|file| home.join(file)));
    Ok(files)
}

fn describe_remedy(file: &Path) -> String {
    if file.extension().is_some_and(|extension| extension == "toml") {
        return "put `sayso wrap --` before each server's command".to_owned();
    }
    let path = file.to_string_lossy();
    format!("`sayso init {}` imports them", shlex::try_quote(&path).unwrap_or_else(|_| path.clone()))
}
