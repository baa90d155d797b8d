//! Verifies that a client will run the hook, from the files that the client reads in this environment.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::Client;
use super::client_files::read_settings;

pub enum Installation {
    /// The client has no configuration directory, so it is presumably not in use.
    ClientAbsent,
    /// No file that the client reads has the hook.
    Missing {
        expected_file: PathBuf,
    },
    /// The hook is in the default directory, but the client's variable selects another.
    Misplaced {
        actual_file: PathBuf,
        expected_file: PathBuf,
    },
    Disabled {
        file: PathBuf,
        setting: &'static str,
    },
    ExecutableMissing {
        file: PathBuf,
        executable: String,
    },
    Active {
        file: PathBuf,
    },
}

impl Installation {
    pub fn inspect(client: Client, project: &Path) -> Result<Self> {
        let user_directory = client.get_user_directory()?;
        let default_directory = client.get_directory_in(&crate::local::home()?);
        // When `project` is the home directory, the default files also count as a project's, but for no other project.
        let is_unused_default =
            |file: &PathBuf| file.starts_with(&default_directory) && !file.starts_with(&user_directory);
        let files = client.list_settings_files(project)?.into_iter().filter(|file| !is_unused_default(file));
        let files = files.map(|file| Ok((read_settings(&file)?, file))).collect::<Result<Vec<_>>>()?;
        let installed = files.iter().find_map(|(settings, file)| Some((find_hook_command(client, settings)?, file)));
        let Some((command, file)) = installed else { return Self::inspect_absence(client) };
        let (setting, disabling_value) = get_disabling_setting(client);
        let pointer = format!("/{}", setting.replace('.', "/"));
        let effective = files.iter().rev().find_map(|(settings, file)| Some((settings.pointer(&pointer)?, file)));
        if let Some((_, file)) = effective.filter(|(value, _)| **value == disabling_value) {
            return Ok(Self::Disabled { file: file.clone(), setting });
        }
        let disables_command = |settings: &Value| {
            let disabled = settings.pointer("/hooksConfig/disabled").and_then(Value::as_array);
            disabled.is_some_and(|commands| commands.iter().any(|disabled| disabled == command))
        };
        if let Some((_, file)) = files.iter().find(|(settings, _)| disables_command(settings)) {
            return Ok(Self::Disabled { file: file.clone(), setting: "hooksConfig.disabled" });
        }
        let executable = shlex::Shlex::new(command).next().unwrap_or_default();
        if Path::new(&executable).is_absolute() && !Path::new(&executable).is_file() {
            return Ok(Self::ExecutableMissing { file: file.clone(), executable });
        }
        Ok(Self::Active { file: file.clone() })
    }

    /// Describes the state, and gives the remedy if the hook does not run.
    pub fn describe(&self, client: Client) -> (String, Option<String>) {
        let install_command = Some(format!("`sayso hook {} --install`", client.name()));
        match self {
            Self::ClientAbsent => ("the client has no settings, so no hook is installed".to_owned(), install_command),
            Self::Missing { expected_file } => {
                (format!("the hook is not installed in {}", expected_file.display()), install_command)
            }
            Self::Misplaced { actual_file, expected_file } => {
                let variable = client.directory_variable();
                let reason = format!("{variable} makes the client read {}", expected_file.display());
                (format!("the hook is in {}, but {reason}", actual_file.display()), install_command)
            }
            Self::Disabled { file, setting } => (
                format!("`{setting}` in {} disables the hook", file.display()),
                Some(format!("remove `{setting}` from that file")),
            ),
            Self::ExecutableMissing { file, executable } => {
                (format!("the hook in {} runs {executable}, which does not exist", file.display()), install_command)
            }
            Self::Active { file } => (format!("the hook is installed in {}", file.display()), None),
        }
    }

    fn inspect_absence(client: Client) -> Result<Self> {
        let user_directory = client.get_user_directory()?;
        let expected_file = user_directory.join(client.hook_file_name());
        let default_file = client.get_directory_in(&crate::local::home()?).join(client.hook_file_name());
        let default_settings = read_settings(&default_file).unwrap_or_default();
        Ok(if find_hook_command(client, &default_settings).is_some() {
            Self::Misplaced { actual_file: default_file, expected_file }
        } else if user_directory.exists() || expected_file != default_file {
            Self::Missing { expected_file }
        } else {
            Self::ClientAbsent
        })
    }
}

pub fn is_sayso_hook(client: Client, command: &str) -> bool {
    command.contains("sayso") && command.contains(&format!(" hook {}", client.name()))
}

/// Returns the command of a Sayso hook that runs before every tool call.
fn find_hook_command(client: Client, settings: &Value) -> Option<&str> {
    let event = if client == Client::Gemini { "BeforeTool" } else { "PreToolUse" };
    let entries = settings.get("hooks")?.get(event)?.as_array()?.iter();
    let matches_all_tools =
        |entry: &&Value| matches!(entry.get("matcher").and_then(Value::as_str), None | Some("" | "*" | ".*"));
    let hooks = entries.filter(matches_all_tools).filter_map(|entry| entry.get("hooks")?.as_array()).flatten();
    hooks.filter_map(|hook| hook.get("command")?.as_str()).find(|command| is_sayso_hook(client, command))
}

/// Returns the setting that disables all hooks, and the value that does so.
fn get_disabling_setting(client: Client) -> (&'static str, bool) {
    match client {
        Client::Claude => ("disableAllHooks", true),
        Client::Codex => ("features.hooks", false),
        Client::Gemini => ("hooksConfig.enabled", false),
    }
}
