//! Adding the hook to a client's settings, and taking it out again.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sayso_core::time::Period;
use serde_json::{Value, json};

use super::Options;
use super::clients::{Client, SESSION_START};
use super::installation::{Installation, is_sayso_hook};
use crate::cli::output::{ask, print};
use crate::local::draft::{Draft, json_input};
use crate::local::{self, Deployment, HOST_TABLE};

/// The client's time-out is this much longer than the hook's wait, so the hook always answers first.
const SLACK: Period = Period::seconds(10);

pub async fn install(options: &Options, config: Option<&Path>) -> Result<()> {
    let events: &[&str] = match options.client {
        Client::Claude => &["PreToolUse", "PostToolUse", "PostToolUseFailure"],
        Client::Codex => &["PreToolUse", "PostToolUse", SESSION_START],
        Client::Gemini => &["BeforeTool", "AfterTool"],
    };
    let user_settings = options.client.get_user_directory()?.join(options.client.hook_file_name());
    let file = options.target.url.is_none().then(|| local::clients_file(config)).transpose()?;
    let deployment = file.as_deref().map(Deployment::load).transpose()?;
    let mut draft = Draft::open(options.settings.as_ref().unwrap_or(&user_settings))?;
    let is_standard_file = options.client.list_settings_files(&std::env::current_dir()?)?.contains(&draft.path);
    let custom_settings = (!is_standard_file).then(|| draft.path.clone());
    if options.uninstall && !draft.after.contains("sayso") {
        return print(&format!("{} has no hook of Sayso's.", draft.path.display()));
    }
    let (root, unfit) =
        (draft.json()?, || format!("{} is not laid out as the client's settings are", draft.path.display()));
    let hooks =
        root.object_value_or_create().and_then(|root| root.object_value_or_create("hooks")).with_context(unfit)?;
    let command = command(options, deployment.as_ref(), custom_settings.as_deref())?;
    let is_ours = |entry: &Value| {
        let command = entry.pointer("/hooks/0/command").and_then(Value::as_str).unwrap_or_default();
        is_sayso_hook(options.client, command) && entry.pointer("/hooks/1").is_none()
    };
    for (place, event) in events.iter().enumerate() {
        let entries = hooks.array_value_or_create(event).with_context(unfit)?;
        let wanted = options.install.then(|| entry(options, &command, place == 0));
        let ours =
            entries.elements().into_iter().filter_map(|node| Some((node.to_serde_value().filter(is_ours)?, node)));
        let (kept, stale): (Vec<_>, Vec<_>) = ours.partition(|(entry, _)| Some(entry) == wanted.as_ref());
        stale.into_iter().for_each(|(_, node)| node.remove());
        wanted.filter(|_| kept.is_empty()).map(|entry| entries.append(json_input(&entry)));
        hooks.get(event).filter(|_| entries.elements().is_empty()).into_iter().for_each(|empty| empty.remove());
    }
    draft.after = root.to_string();
    if let Some(deployment) = deployment.as_ref().filter(|_| options.install) {
        enable_host_tools(deployment, options).await?;
    }
    if !draft.is_change() {
        verify_installation(options, custom_settings.as_deref())?;
        return print(&format!("{} needs no change.", draft.path.display()));
    }
    print(&draft.show(&[]))?;
    ensure!(options.yes || ask("Write this?").await? == Some(true), "nothing was written; --yes writes without asking");
    let backup = draft.save(&deployment.as_ref().map_or_else(local::personal_folder, |it| Ok(it.data()))?)?;
    let backup = backup.map_or_default(|path| format!(" The old file is at {}.", path.display()));
    verify_installation(options, custom_settings.as_deref())?;
    let trust = match options.client {
        _ if options.uninstall => "",
        Client::Claude => " Claude Code runs no hooks with --bare.",
        Client::Codex => " Codex runs it only once you have trusted it, under /hooks.",
        Client::Gemini => " Gemini CLI runs no hooks in a folder that you have not trusted.",
    };
    print(&format!("Done. It holds from the client's next start.{trust}{backup}"))
}

/// Fails if the client would not run the hook that was just installed.
fn verify_installation(options: &Options, custom_settings: Option<&Path>) -> Result<()> {
    if !options.install {
        return Ok(());
    }
    if let Some(file) = custom_settings {
        return print(&format!("The client runs this hook only in sessions that load {}.", file.display()));
    }
    match Installation::inspect(options.client, &std::env::current_dir()?)?.describe(options.client) {
        (problem, Some(remedy)) => bail!("the hook was written, but will not run: {problem}; {remedy}"),
        (_, None) => Ok(()),
    }
}

async fn enable_host_tools(deployment: &Deployment, options: &Options) -> Result<()> {
    let mut draft = Draft::open(&deployment.path)?;
    if deployment.config.bundle.host.is_none() {
        draft.after = format!("{}\n\n{HOST_TABLE}", draft.after.trim_end());
        draft.save(&deployment.data())?;
        print(&format!("Added [host] to {}.", deployment.name))?;
    }
    let changed = Deployment::load(&deployment.path)?;
    let bundle = &changed.config.bundle;
    let agent = local::agent(bundle, options.target.agent.as_deref())?;
    local::person(bundle, options.target.person.as_deref())?;
    let covers = |tool: &String| tool == "*" || tool.starts_with("host");
    let listed = bundle.agents.get(&agent).is_some_and(|agent| agent.tools.iter().any(covers));
    ensure!(listed, "add \"host.*\" to the tools of the agent {agent} in {}, or each call is denied", deployment.name);
    if draft.is_change() {
        changed.put_in_force(&changed.create().await?).await?;
    }
    Ok(())
}

/// The command names `custom_settings`, so that the hook can protect that file.
fn command(options: &Options, deployment: Option<&Deployment>, custom_settings: Option<&Path>) -> Result<String> {
    let flags = [
        ("--config", deployment.map(|deployment| deployment.path.display().to_string())),
        ("--url", options.target.url.as_ref().map(ToString::to_string)),
        ("--agent", options.target.agent.clone()),
        ("--person", options.target.person.clone()),
        ("--settings", custom_settings.map(|file| file.display().to_string())),
        ("--wait", Some(options.wait.to_string())),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
    let words: Vec<_> = [std::env::current_exe()?.display().to_string(), "hook".into(), options.client.name().into()]
        .into_iter()
        .chain(flags)
        .collect();
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn entry(options: &Options, command: &str, decides: bool) -> Value {
    // Clients let a call run if its hook is missing or crashes, unless the status is 2.
    let command = if decides { format!("{command} || exit 2") } else { command.to_owned() };
    let millis = (options.wait + SLACK).micros() / 1000;
    let timeout = if options.client == Client::Gemini { millis } else { millis / 1000 };
    let mut hook = vec![("type", json!("command")), ("command", json!(command)), ("timeout", json!(timeout))];
    if decides && options.client != Client::Gemini {
        hook.push(("statusMessage", json!("Asking Sayso. If this lasts, it is waiting for you: sayso approve")));
    }
    hook.extend((decides && options.client == Client::Claude).then(|| ("onFailure", json!("block"))));
    json!({"matcher": ".*", "hooks": [hook.into_iter().collect::<Value>()]})
}
