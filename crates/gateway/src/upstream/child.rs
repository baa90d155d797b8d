//! A child process that has only the environment it is given, and that leaves nothing behind.
//!
//! It joins the process group of a keeper, a shell that waits on a pipe from the gateway. However the gateway ends,
//! the pipe closes, and the keeper ends the whole group.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use sayso_core::config;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use super::credentials::reveal;
use super::hidden::Hidden;
use super::problem::Ailment;

/// A line means that the child has exited by itself, so whatever is left needs no grace.
const KEEPER: &str = "trap '' TERM; read -r line || { kill -s TERM 0; sleep 1; }; kill -s KILL 0";
/// Without these no launcher, such as npx or uvx, finds its interpreter or its cache.
const INHERITED: [&str; 2] = ["PATH", "HOME"];
const GRACE: Duration = Duration::from_millis(500);

pub struct Child {
    process: tokio::process::Child,
    keeper: tokio::process::Child,
}

pub struct Pipes {
    pub input: ChildStdin,
    pub output: ChildStdout,
    pub errors: ChildStderr,
    /// The credentials in its environment.
    pub hidden: Hidden,
}

impl Child {
    pub fn start(config: &config::Upstream, base: &Path) -> Result<(Self, Pipes), Ailment> {
        let Some((program, arguments)) = config.command.split_first() else {
            return Err(Ailment::new("no `sayso wrap` has started it yet", "start the client that wraps it"));
        };
        let folder =
            std::path::absolute(base.join(config.cwd.as_deref().unwrap_or(Path::new(".")))).unwrap_or_default();
        if !folder.is_dir() {
            return Err(Ailment::new(format!("{} is not a folder", folder.display()), "correct `cwd`"));
        }
        let mut command = Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)))).envs(&config.ambient);
        let mut hidden = Hidden::default();
        for (name, secret) in &config.env {
            let value = if let config::Secret::Text(text) = secret { text.clone() } else { reveal(secret, base)? };
            if secret.is_credential(name) {
                hidden.add_named(name, &value);
            }
            command.env(name, value);
        }
        hide_arguments(arguments, &mut hidden);
        let cannot =
            |error| Ailment::new(format!("{program} cannot be started: {error}"), "install it, or give its full path");
        let keeper = keeper()
            .map_err(|error| Ailment::new(format!("/bin/sh cannot be started: {error}"), "see the system's limits"))?;
        command.process_group(keeper.id().unwrap_or_default().cast_signed());
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(cannot)?;
        match (process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(input), Some(output), Some(errors)) => {
                Ok((Self { process, keeper }, Pipes { input, output, errors, hidden }))
            }
            _ => Err(cannot(std::io::ErrorKind::BrokenPipe.into())),
        }
    }

    /// Says how it ended.
    pub async fn exited(&mut self) -> String {
        self.process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    /// Its input must be closed first, which is how MCP asks a server to stop.
    pub async fn end(mut self) {
        if let (Ok(_), Some(keeper)) = (tokio::time::timeout(GRACE, self.process.wait()).await, &mut self.keeper.stdin)
        {
            let _ = keeper.write_all(b"\n").await;
        }
        let _ = self.keeper.wait().await;
        // In case it left the group.
        let _ = self.process.kill().await;
    }
}

fn keeper() -> std::io::Result<tokio::process::Child> {
    let mut keeper = Command::new("/bin/sh");
    keeper.args(["-c", KEEPER]).env_clear().env("PATH", "/usr/bin:/bin").current_dir("/").process_group(0);
    keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// As in `--api-key KEY`, `--token=KEY` or a URL with a password.
fn hide_arguments(arguments: &[String], hidden: &mut Hidden) {
    let mut flag = "";
    for argument in arguments {
        let (name, value) = argument.split_once('=').filter(|_| !argument.contains("://")).unwrap_or((flag, argument));
        if !value.starts_with('-') && config::Secret::Text(value.to_owned()).is_credential(name) {
            hidden.add_named(name, value);
        }
        flag = if argument.starts_with('-') && !argument.contains('=') { argument } else { "" };
    }
}
