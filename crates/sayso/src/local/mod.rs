//! A gateway on this machine, as wraps, connections and hooks share it: its files, and how to reach it.

mod deployment;
pub mod draft;
pub mod link;
pub mod presence;
pub mod wraps;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sayso_core::config::Bundle;
use sayso_core::ids::{AgentId, PersonId};
use sayso_core::text::list;
use sayso_gateway::create_private_folder;

pub use deployment::Deployment;

pub const FILE_NAME: &str = "sayso.toml";
const USUAL_AGENT: &str = "assistant";
const USUAL_PORT: u16 = 8787;

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).context("there is no home folder; set HOME")
}

pub fn personal_folder() -> Result<PathBuf> {
    Ok(home()?.join(".sayso"))
}

/// For a command that a person types.
pub fn usual_file(named: Option<&Path>) -> PathBuf {
    let personal = personal_folder().ok().map(|folder| folder.join(FILE_NAME)).filter(|file| file.exists());
    let personal = personal.filter(|_| !Path::new(FILE_NAME).exists());
    named.map(Path::to_owned).or(personal).unwrap_or_else(|| FILE_NAME.into())
}

/// For a command that an agent's client starts. Never the current folder's file, which the project could supply.
pub fn clients_file(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(named) = named {
        return Ok(named.to_owned());
    }
    let (folder, file) = (personal_folder()?, personal_folder()?.join(FILE_NAME));
    if !file.exists() {
        create_private_folder(&folder)?;
        let _turn = wait_for_turn(&folder)?;
        if !file.exists() {
            write_private(&file, &format!("{}\n{HOST_TABLE}", new_file()?))?;
        }
    }
    Ok(file)
}

pub const HOST_TABLE: &str = "[host]  # a coding agent's own shell and file tools, through `sayso hook`\n";

/// The start of a configuration for one person.
pub fn new_file() -> Result<String> {
    let bound = |port| std::net::TcpListener::bind(("127.0.0.1", port))?.local_addr();
    let address = bound(USUAL_PORT).or_else(|_| bound(0))?;
    Ok(format!(
        "# Classes: A0 and A1 read, A2 changes something inside. Those run at once.\n\
         # A3 sends something outside, and waits for you once the agent has read untrusted content.\n\
         # A4 moves money and A5 may destroy, so those wait for you. After a change: sayso apply\n\n\
         [server]\nlisten = \"{address}\"\n\n[agents.{USUAL_AGENT}]\ntools = [\"*\"]\n"
    ))
}

/// Held while changing the files in `folder`, or starting its gateway. Several wraps start at the same moment.
pub async fn take_turn(folder: &Path) -> Result<File> {
    // On a thread of its own, since the holder may be another task of this process.
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || wait_for_turn(&folder)).await?
}

fn wait_for_turn(folder: &Path) -> Result<File> {
    let lock = open_private(&folder.join("turn.lock"))?;
    lock.lock().map(|()| lock).with_context(|| format!("cannot lock {}", folder.display()))
}

pub fn open_private(path: &Path) -> Result<File> {
    path.parent().map(create_private_folder).transpose()?;
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Whole or not at all.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let folder = std::path::absolute(path)?.parent().map_or_default(Path::to_owned);
    create_private_folder(&folder)?;
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The one named, else the only one.
pub fn agent(bundle: &Bundle, named: Option<&str>) -> Result<AgentId> {
    let only = bundle.agents.keys().find(|id| bundle.agents.len() == 1 || &***id == USUAL_AGENT);
    match named.map(|id| id.trim().into()).or(only.cloned()) {
        Some(agent) => Ok(agent),
        None => bail!("say which agent with --agent: {}", list(bundle.agents.keys().take(20))),
    }
}

pub fn person(bundle: &Bundle, named: Option<&str>) -> Result<PersonId> {
    match named.map(|id| id.trim().into()).or(bundle.sole_person().cloned()) {
        Some(person) => Ok(person),
        None if bundle.people.is_empty() => bail!("say for which person with --person"),
        None => bail!("say for which person with --person: {}", list(bundle.people.keys().take(20))),
    }
}
