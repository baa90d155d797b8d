//! `sayso hook`: the door for a coding agent's own tools. It either objects or says nothing, so the client's own
//! prompts still apply, and whatever goes wrong here blocks the call.

mod client_files;
mod clients;
mod file_search;
mod install;
mod installation;
mod mcp_servers;
mod notes;
mod protected_paths;
mod subagents;
mod surroundings;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sayso_core::json::Json;
use sayso_core::time::Period;
use serde_json::{Value, json};

pub use clients::Client;
pub use install::install;
pub use installation::Installation;
pub use mcp_servers::{GatewayMatcher, ServerEntry, list_servers};
pub use surroundings::Surroundings;

use crate::http::MAX_BODY_BYTES;
use crate::local::link::{Link, Target};
use crate::local::presence::Presence;
use clients::{Event, HostCall};
use notes::Notes;

/// The one status that every client takes as a refusal. Any other failure would let the call run.
const BLOCK: u8 = 2;
/// Past `--wait`, how long the hook has to answer whatever it is doing.
const MARGIN: Duration = Duration::from_secs(5);
const LONGEST_POLL: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    client: Client,
    /// Add the hook to the client's settings
    #[arg(long)]
    install: bool,
    /// Take the hook out of the client's settings
    #[arg(long, conflicts_with = "install")]
    uninstall: bool,
    /// The settings file to change [default: the client's own, in its configuration directory]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Change the settings without asking
    #[arg(long, short)]
    yes: bool,
    /// How long a call waits for the guardian. Keep it 10 s under the client's time-out for hooks
    #[arg(long, value_name = "TIME", default_value = "50s")]
    wait: Period,
    #[command(flatten)]
    target: Target,
}

/// Why the call may not run: for the model, and perhaps for the person at the client.
struct Objection {
    reason: String,
    for_person: Option<String>,
}

impl Options {
    pub fn installs(&self) -> bool {
        self.install || self.uninstall
    }
}

pub fn answer(options: &Options, config: Option<&Path>) -> ExitCode {
    let block = |why: &dyn std::fmt::Display| -> ! {
        let _ = std::io::Write::write_fmt(
            &mut std::io::stderr(),
            format_args!("Sayso blocked this call, because it could not decide it: {why}\n"),
        );
        std::process::exit(BLOCK.into())
    };
    std::panic::set_hook(Box::new(move |panic| block(panic)));
    let (began, wait) = (Instant::now(), Duration::from(options.wait));
    // A thread, because what hangs may be a read or a lock that no timer of the runtime could interrupt.
    std::thread::spawn(move || {
        std::thread::sleep(wait + MARGIN);
        block(&"there was no answer in time")
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let answered = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(options, config, began + wait)));
    match answered
        .and_then(|objection| objection.map(|it| super::output::print(&options.client.refusal(&it))).transpose())
    {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => block(&format_args!("{error:#}")),
    }
}

async fn run(options: &Options, config: Option<&Path>, deadline: Instant) -> Result<Option<Objection>> {
    ensure!(
        !std::io::IsTerminal::is_terminal(&std::io::stdin()),
        "a client runs this; --install adds it to its settings"
    );
    let mut text = String::new();
    std::io::stdin().take(16 * MAX_BODY_BYTES as u64).read_to_string(&mut text).context("its input is not UTF-8")?;
    let input = text.trim_start_matches('\u{feff}').parse::<Json>().context("its input is not JSON")?;
    let event = Event::read(&input.parse().map_err(anyhow::Error::msg)?)?;
    if event.starts_session() {
        return project(&Link::new(&options.target, config)?, options.client, &event).map(|_| None);
    }
    let Some(call) = options.client.host_call(&event)? else { return Ok(None) };
    let link = Link::new(&options.target, config);
    match event.failed {
        None => decide(&link?, options, &event, call, deadline).await,
        // The call has run, so there is nothing left to block.
        Some(failed) => {
            let reported = async { report(&link?, &event, failed).await };
            reported.await.inspect_err(|error| eprintln!("Sayso could not record how this call went: {error:#}")).ok();
            Ok(None)
        }
    }
}

async fn decide(
    link: &Link,
    options: &Options,
    event: &Event,
    mut call: HostCall,
    deadline: Instant,
) -> Result<Option<Objection>> {
    let project = project(link, options.client, event)?;
    if is_governed_elsewhere(link, options, event, &project)? {
        return Ok(None);
    }
    let cwd = event.cwd.join(call.folder.unwrap_or_default());
    let surroundings =
        Surroundings::with_settings_file(link.deployment.as_ref(), &project, &cwd, options.settings.as_deref())?;
    if let Some((search, Value::Array(paths))) = call.search.zip(call.arguments.get_mut("paths")) {
        paths.extend(surroundings.find_exposed_files(&search)?.into_iter().map(Value::from));
    }
    let arguments = surroundings.complete(call.tool, call.arguments);
    let proposal = json!({"tool": call.tool.name(), "arguments": arguments, "rationale": call.rationale});
    let mut action = link.json("/v1/actions", Some(&proposal)).await?;
    loop {
        let text = |name: &str| action.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (id, left) = (text("id"), deadline.saturating_duration_since(Instant::now()));
        let why = Some(text("reason")).filter(|why| !why.is_empty()).map_or_default(|why| format!(": {why}"));
        let reason = match text("state").as_str() {
            "released" if action.get("may_run") == Some(&Value::Bool(true)) => {
                // Reads are many, and their outcomes tell little.
                if call.tool != sayso_core::host::HostTool::Read {
                    Notes::of(link)
                        .and_then(|notes| notes.put(&event.identity, &id))
                        .inspect_err(|error| eprintln!("{error:#}"))
                        .ok();
                }
                return Ok(None);
            }
            // It went to an identical call, or its approval is too old. This one is decided by itself.
            "released" if why.is_empty() => {
                action = link.json("/v1/actions", Some(&proposal)).await?;
                continue;
            }
            "pending" | "running" if !left.is_zero() => {
                let wait = left.min(LONGEST_POLL).as_secs_f32();
                action = link.json(&format!("/v1/actions/{id}?wait={wait}"), None).await?;
                continue;
            }
            "pending" | "running" => {
                let reason = format!(
                    "This has not run. It is waiting for a person's approval in Sayso{why}. Tell the user. Once they \
                     have approved it, make exactly the same call again."
                );
                let for_person =
                    Some(format!("Sayso is waiting for you. In another terminal: sayso approve {}", text("request")));
                return Ok(Some(Objection { reason, for_person }));
            }
            "denied" => format!("Sayso denied this call{why}. Do not try it another way."),
            "rejected" => format!("The guardian rejected this call{why}. Do not try it another way."),
            "" => bail!("the gateway's answer names no state"),
            state => format!("Sayso did not release this call. It is {state}{why}."),
        };
        return Ok(Some(Objection { reason, for_person: None }));
    }
}

/// Whether Sayso decides the call, or the calls that it leads to, elsewhere, so that asking here would ask twice.
fn is_governed_elsewhere(link: &Link, options: &Options, event: &Event, project: &Path) -> Result<bool> {
    if event.starts_subagent() {
        return subagents::is_local_subagent(options.client, &event.input, project);
    }
    let Some(server) = &event.server else { return Ok(false) };
    let serving = link.deployment.as_ref().and_then(|deployment| Presence::find(&deployment.data()));
    let local_url = serving.and_then(|serving| serving.url().parse().ok());
    let public_url = link.deployment.as_ref().and_then(|deployment| deployment.config.server.url.clone());
    let urls = [options.target.url.clone(), local_url, public_url].into_iter().flatten().collect();
    // A client file that cannot be read proves nothing, so the call is then decided here.
    Ok(GatewayMatcher { project, urls }.is_behind_gateway(options.client, server).unwrap_or(false))
}

async fn report(link: &Link, event: &Event, failed: bool) -> Result<()> {
    let Some(id) = Notes::of(link)?.take(&event.identity) else { return Ok(()) };
    link.json(&format!("/v1/actions/{id}/report"), Some(&json!({ "failed": failed }))).await.map(drop)
}

/// Where the agent was started. Codex names no project, and its `cwd` is wherever the model chose to run the call.
fn project(link: &Link, client: Client, event: &Event) -> Result<PathBuf> {
    let variable = match client {
        Client::Claude => "CLAUDE_PROJECT_DIR",
        Client::Gemini => "GEMINI_PROJECT_DIR",
        Client::Codex => {
            let (notes, key) = (Notes::of(link)?, format!("project of {}", event.session));
            let project =
                notes.get(&key).filter(|_| !event.starts_session()).map_or_else(|| event.cwd.clone(), PathBuf::from);
            return notes.put(&key, &project.to_string_lossy()).map(|()| project);
        }
    };
    Ok(std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .unwrap_or_else(|| event.cwd.clone()))
}
