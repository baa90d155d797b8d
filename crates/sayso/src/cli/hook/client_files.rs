//! Where each client keeps its settings, given this process's environment.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Client;
use crate::local::draft::Draft;

impl Client {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    /// The name that `sayso hook` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// The environment variable that moves the client's configuration directory.
    pub fn directory_variable(self) -> &'static str {
        match self {
            Self::Claude => "CLAUDE_CONFIG_DIR",
            Self::Codex => "CODEX_HOME",
            Self::Gemini => "GEMINI_CLI_HOME",
        }
    }

    /// Returns the client's directory under `parent`, which is a project or the home directory.
    pub fn get_directory_in(self, parent: &Path) -> PathBuf {
        parent.join(format!(".{}", self.name()))
    }

    pub fn get_user_directory(self) -> Result<PathBuf> {
        Ok(match (self, self.read_directory_variable()?) {
            (_, None) => self.get_directory_in(&crate::local::home()?),
            // Gemini CLI's variable replaces the home directory, not the `.gemini` directory in it.
            (Self::Gemini, Some(home)) => self.get_directory_in(&home),
            (Self::Claude | Self::Codex, Some(directory)) => directory,
        })
    }

    /// The file that `hook --install` writes.
    pub fn hook_file_name(self) -> &'static str {
        if self == Self::Codex { "hooks.json" } else { "settings.json" }
    }

    /// Lists the files that can define or disable hooks, from the lowest precedence to the highest.
    pub fn list_settings_files(self, project: &Path) -> Result<Vec<PathBuf>> {
        let user_directory = self.get_user_directory()?;
        let project_directory = self.get_directory_in(project);
        let mut files = vec![user_directory.join(self.hook_file_name()), project_directory.join(self.hook_file_name())];
        match self {
            Self::Claude => files.push(project_directory.join("settings.local.json")),
            Self::Codex => files.extend([user_directory.join("config.toml"), project_directory.join("config.toml")]),
            Self::Gemini => files.extend(read_path_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")?),
        }
        Ok(files)
    }

    /// Returns the file that lists the user-scope MCP servers.
    pub fn get_user_servers_file(self) -> Result<PathBuf> {
        Ok(match self {
            Self::Claude => self.read_directory_variable()?.map_or_else(crate::local::home, Ok)?.join(".claude.json"),
            Self::Codex => self.get_user_directory()?.join("config.toml"),
            Self::Gemini => self.get_user_directory()?.join("settings.json"),
        })
    }

    pub fn get_project_servers_file(self, project: &Path) -> PathBuf {
        match self {
            Self::Claude => project.join(".mcp.json"),
            Self::Codex => self.get_directory_in(project).join("config.toml"),
            Self::Gemini => self.get_directory_in(project).join("settings.json"),
        }
    }

    fn read_directory_variable(self) -> Result<Option<PathBuf>> {
        read_path_variable(self.directory_variable())
    }
}

/// Reads a client's JSON, JSONC or TOML file. A missing or empty file is `Value::Null`.
pub fn read_settings(path: &Path) -> Result<Value> {
    let draft = Draft::open(path)?;
    if path.extension().is_some_and(|extension| extension == "toml") {
        return toml::from_str(&draft.after).with_context(|| format!("{} is not TOML", path.display()));
    }
    // The strict parser is several times faster, and `.claude.json` can be megabytes.
    serde_json::from_str(&draft.after).or_else(|_| Ok(draft.json()?.to_serde_value().unwrap_or_default()))
}

/// The clients treat an empty variable as unset.
fn read_path_variable(name: &str) -> Result<Option<PathBuf>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(std::path::absolute).transpose().with_context(|| format!("{name} is not a usable path"))
}
