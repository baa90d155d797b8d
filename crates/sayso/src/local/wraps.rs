//! Wrapped servers. The configuration has one entry for each command line, and the data folder has its launches.
//!
//! A launch is the command with the folder and the environment that its client gave it, which may hold credentials.
//! Clients that run the same command differently at the same time each get a launch, and so a process, of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sayso_core::config::{Bundle, Secret, Upstream};
use sayso_core::ids::{Digest, UpstreamName};
use sayso_core::secrets::names_a_secret;
use sayso_core::text::{is_among, words_of};
use sayso_gateway::{Gateway, Human};
use serde::{Deserialize, Serialize};

use super::draft::{Draft, add_usual_settings, commented, table};
use super::{Deployment, open_private, take_turn, write_private};

const MAX_LAUNCHES: usize = 64;
const LAUNCHERS: &str = "bash bun bunx deno dlx docker env exec go java node npm npx pipx pnpm podman python python3 \
    run sh tool uv uvx yarn";
const FILLERS: &str = "mcp server js mjs cjs ts py sh jar index main dist build src bin latest";
/// These differ between two windows of one person, and choose no account or data.
const AMBIENT: &str = "TERM TERM_* TERMINFO COLORTERM COLORFGBG COLUMNS LINES PWD LC_TERMINAL* ITERM_* KITTY_* WEZTERM_* \
    GHOSTTY_* ALACRITTY_* KONSOLE_* GNOME_TERMINAL_* VTE_* WT_* TMUX* STY ZELLIJ* WINDOW WINDOWID SSH_CLIENT \
    SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_AGENT_PID GPG_TTY XDG_SESSION_* DBUS_SESSION_* SESSION_MANAGER \
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID SECURITYSESSIONID XPC_* LaunchInstanceID VSCODE_* CURSOR_* \
    CLAUDE_CODE_* CODEX_* GEMINI_CLI*";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Launch {
    command: Vec<String>,
    cwd: PathBuf,
    env: BTreeMap<String, String>,
    ambient: BTreeMap<String, String>,
}

impl Launch {
    /// `command`, as this process would have run it.
    pub fn here(command: Vec<String>) -> Result<Self> {
        let env =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let env = env.filter(|(name, _)| !name.starts_with("SAYSO_") && !is_among(name, "_ SHLVL OLDPWD"));
        let (ambient, env) = env.partition(|(name, _)| is_ambient(name));
        Ok(Self { command, cwd: std::env::current_dir()?, env, ambient })
    }

    /// Puts it in force. Gives its upstream, and the lock that keeps the gateway's child running.
    pub async fn register(self, file: &Path, name: Option<&str>) -> Result<(UpstreamName, File)> {
        let data = Deployment::load(file)?.data();
        let _turn = take_turn(&data).await?;
        let deployment = Deployment::load(file)?;
        let (entry, gateway) = (self.entry(&deployment, name)?, deployment.create().await?);
        let known = |upstream: &String| read(&data, upstream).ok().flatten();
        let is_free =
            |upstream: &String| open_private(&lock_file(&data, upstream)).is_ok_and(|lock| lock.try_lock().is_ok());
        let upstream = match names(&entry).find(|it| known(it).is_some_and(|known| known.is_like(&self))) {
            Some(same) => Some(same),
            None => {
                let awaited = awaited_upstreams(&gateway).await?;
                names(&entry).find(|upstream| !awaited.contains(upstream.as_str()) && is_free(upstream))
            }
        };
        let upstream = upstream.with_context(|| format!("{MAX_LAUNCHES} clients are running {entry} already"))?;
        if is_free(&upstream) && known(&upstream).as_ref() != Some(&self) {
            write_private(&launch_file(&data, &upstream), &serde_json::to_string(&self)?)?;
        }
        let lock = open_private(&lock_file(&data, &upstream))?;
        lock.lock_shared()?;
        Deployment::load(file)?.put_in_force(&gateway).await?;
        Ok((upstream.as_str().into(), lock))
    }

    /// `python server.py` in two folders is two servers.
    pub fn identity_of(command: &[String], cwd: &Path) -> Digest {
        let is_local = |word: &String| Path::new(word).is_relative() && cwd.join(word).exists();
        identity(command, command.iter().any(is_local).then_some(cwd))
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.command, &self.cwd, &self.env) == (&other.command, &other.cwd, &other.env)
    }

    /// The name of its entry in the configuration, which is added if it is new.
    fn entry(&self, deployment: &Deployment, wanted: Option<&str>) -> Result<String> {
        let bundle = &deployment.config.bundle;
        ensure!(
            bundle.is_personal(),
            "{} is for a team; give the server a `command` there, and use `sayso connect`",
            deployment.name
        );
        // A file that the command names may have come or gone since its entry was made.
        let with = |identity: Digest| {
            let mut entries = bundle.upstreams.iter().filter(|(_, upstream)| upstream.copy_of.is_none());
            entries.find(|(_, upstream)| upstream.wrapped.as_deref() == Some(&identity))
        };
        if let Some((name, _)) =
            [Some(&*self.cwd), None].into_iter().find_map(|folder| with(identity(&self.command, folder)))
        {
            return Ok(name.to_string());
        }
        let stem = wanted.map_or_else(|| self.short_name(), sayso_core::policy::portable);
        let mut candidates = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name =
            candidates.find(|name| !bundle.upstreams.contains_key(name.as_str()) && name != "host").unwrap_or(stem);
        let mut draft = Draft::open(&deployment.path)?;
        draft.edit_toml(|root| {
            let upstream = table(root, &["upstreams", &name])?;
            upstream.insert(
                "wrapped",
                commented(
                    &*Self::identity_of(&self.command, &self.cwd),
                    "added by `sayso wrap`; `sayso tools classify` proposes classes",
                ),
            );
            add_usual_settings(upstream);
            Ok(())
        })?;
        // An entry of this name that was deleted may have left launches of another command behind.
        names(&name).for_each(|upstream| _ = std::fs::remove_file(launch_file(&deployment.data(), &upstream)));
        Deployment::parse(&draft.path, draft.after.clone())?;
        draft.save(&deployment.data()).map(|_| name)
    }

    /// `filesystem` for `npx -y @modelcontextprotocol/server-filesystem /tmp`.
    fn short_name(&self) -> String {
        let before = [""].into_iter().chain(self.command.iter().map(String::as_str));
        let mut named = before.zip(&self.command).filter(|(before, word)| {
            let is_value = before.starts_with('-') && !is_among(before, "-y --yes -m -i --rm -jar -q -u");
            let program =
                word.rsplit('/').next().unwrap_or_default().trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
            !is_value
                && !word.starts_with('-')
                && !word.contains(['=', ' '])
                && !word.contains("://")
                && !is_among(program, LAUNCHERS)
        });
        let words = |part: &str| words_of(part.split(['@', ':']).find(|it| !it.is_empty()).unwrap_or_default());
        let name =
            |part: &str| words(part).into_iter().filter(|word| !is_among(word, FILLERS)).collect::<Vec<_>>().join("-");
        let found = named.next().and_then(|(_, word)| word.rsplit('/').map(name).find(|name| !name.is_empty()));
        sayso_core::policy::portable(found.as_deref().unwrap_or("server"))
    }
}

/// Gives each wrapped entry its command, and a copy of itself for each further launch.
pub fn add_launches(bundle: &mut Bundle, data: &Path) -> Result<()> {
    let entries = bundle.upstreams.iter().filter(|(_, upstream)| upstream.wrapped.is_some());
    for (entry, settings) in entries.map(|(name, upstream)| (name.clone(), upstream.clone())).collect::<Vec<_>>() {
        for name in names(&entry) {
            let Some(Launch { command, cwd, env, ambient }) = read(data, &name)? else { break };
            let env = env.into_iter().map(|(name, value)| (name, Secret::Text(value))).collect();
            let launched = Upstream {
                command,
                cwd: Some(cwd),
                env,
                ambient,
                copy_of: (name != *entry).then(|| entry.clone()),
                while_locked: Some(lock_file(data, &name)),
                ..settings.clone()
            };
            bundle.upstreams.insert(name.as_str().into(), launched);
        }
    }
    Ok(())
}

/// The launches that a waiting call is for. Another client taking one over would void that call's approval.
async fn awaited_upstreams(gateway: &Gateway) -> Result<BTreeSet<UpstreamName>> {
    let waiting = gateway.requests(&Human::operator(None)).await?;
    let tools = gateway.tools().await?.into_iter();
    Ok(tools
        .filter(|tool| waiting.iter().any(|request| request.tool.as_ref() == Some(&tool.name)))
        .map(|tool| tool.upstream)
        .collect())
}

fn identity(command: &[String], folder: Option<&Path>) -> Digest {
    Digest::short(serde_json::json!([command, folder]).to_string().as_bytes())
}

fn is_ambient(name: &str) -> bool {
    let fits = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    AMBIENT.split(' ').any(fits) && !names_a_secret(name)
}

fn names(entry: &str) -> impl Iterator<Item = String> {
    [entry.to_owned()].into_iter().chain((2..=MAX_LAUNCHES).map(move |number| format!("{entry}.{number}")))
}

fn read(data: &Path, upstream: &str) -> Result<Option<Launch>> {
    let file = launch_file(data, upstream);
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&file)?)?);
    file.exists().then(read).transpose().with_context(|| format!("cannot read {}", file.display()))
}

fn launch_file(data: &Path, upstream: &str) -> PathBuf {
    data.join("wraps").join(format!("{upstream}.json"))
}

fn lock_file(data: &Path, upstream: &str) -> PathBuf {
    data.join("wraps").join(format!("{upstream}.lock"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_after_its_package_and_never_after_a_value() {
        for (command, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /tmp", "filesystem"),
            ("uvx mcp-server-git --repository .", "git"),
            ("docker run -i --rm -e TOKEN=abc -e OTHER ghcr.io/github/github-mcp-server:v1", "github"),
            ("/usr/bin/python3.12 /srv/weather/src/server.py", "weather"),
            ("npx --token hunter2 postgres://u:p@db", "server"),
        ] {
            assert_eq!(Launch::here(command.split(' ').map(str::to_owned).collect()).unwrap().short_name(), name);
        }
    }
}
