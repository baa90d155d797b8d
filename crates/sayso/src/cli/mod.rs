//! The command-line door. Commands work on the store directly, so the server may be up or down.

mod advice;
mod apply;
mod cases;
mod connect;
mod custody;
mod doctor;
mod evidence;
mod explain;
mod exported;
pub(crate) mod guardian;
mod hook;
mod init;
mod knowledge;
pub(crate) mod login;
mod operate;
pub(crate) mod output;
mod pair;
mod permissions;
mod policy;
mod replay;
mod run;
pub(crate) mod scores;
mod search;
mod serve;
mod test;
mod tokens;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::local::Deployment;
use output::Output;

/// A gateway between AI agents and their tools: it decides, asks a person when it must, acts, and keeps the evidence.
#[derive(Parser)]
#[command(name = "sayso", version, about, long_about = None)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The configuration file [default: sayso.toml, else your personal one, ~/.sayso/sayso.toml]
    #[arg(long, global = true, env = "SAYSO_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Play the worked example, with nothing else installed
    Demo(crate::demo::Options),
    /// Put one stdio MCP server behind your personal gateway: `sayso wrap -- COMMAND…` in place of its command
    Wrap(connect::Wrap),
    /// Write a configuration from a client's mcpServers file, an MCP server's URL or an OpenAPI document
    Init(init::Options),
    /// Govern a coding agent's own shell and file tools; --install adds the hook to its settings
    Hook(hook::Options),
    /// Speak MCP on standard input and output, for a client that starts its servers itself
    Connect(connect::Connect),
    /// Have the built-in agent do something, on a configured model
    Run(run::Options),
    /// Load, list and remove the documents that agents search
    #[command(subcommand)]
    Knowledge(knowledge::Command),
    /// Try each upstream, channel and credential, and say how to mend what fails
    Doctor,
    /// Decide a call without running or recording it
    Explain(explain::Options),
    /// Validate the configuration against the upstreams' tools. It fails on anything that it cannot validate
    Check,
    /// Run the gateway
    Serve,
    /// Stop the gateway that runs on this machine
    Stop,
    /// Put the file's registry and policy in force, with no restart. It shows the differences first, and confirms removals and loosenings
    Apply(apply::Options),
    /// Print a one-time link that signs you in to the console
    Login(login::Options),
    /// Decide recorded history again under another configuration, with no side effects
    Replay(replay::Options),
    /// List, show and review scored runs, and see how well the judge agrees with people
    #[command(subcommand)]
    Scores(scores::Command),
    /// Turn runs that needed a person into regression cases
    #[command(subcommand)]
    Cases(cases::Command),
    /// Play regression cases against the configuration, with no server or upstream
    Test(test::Options),
    /// Show higher caps that guardians' decisions support, or adopt one
    Advice(advice::Options),
    /// Issue, list and revoke tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// List the pending requests, or show one's card
    Requests(guardian::Requests),
    /// Read a request's card, and approve it
    Approve(guardian::Approve),
    /// Reject a request
    Reject(guardian::Reject),
    /// Answer a question
    Answer(guardian::Answer),
    /// Get requests on your phone: `sayso pair telegram`. Also for Slack, email and bridges, and for contacts
    Pair(pair::Pair),
    /// List and revoke identities on channels
    #[command(subcommand)]
    Identities(pair::Identities),
    /// Grant, list and revoke standing permissions
    #[command(subcommand)]
    Permissions(permissions::Command),
    /// Say whether an action with an unknown outcome took effect
    Settle(guardian::Settle),
    /// Run the reversal that was recorded for an action
    Compensate(guardian::Compensate),
    /// Tell the story of an action
    Why {
        /// An action, task or request id, an idempotency key, or an identifier in a side effect
        reference: String,
        /// Read this export, and no store
        #[arg(long, value_name = "FOLDER", requires = "key")]
        export: Option<std::path::PathBuf>,
        /// The public key that the export must verify under, or a file with it
        #[arg(long, requires = "export")]
        key: Option<String>,
    },
    /// Show halted tasks, withdrawn approvals and unknown outcomes
    Notices(operate::Who),
    /// Show, close, resume and clear tasks
    #[command(subcommand)]
    Task(operate::TaskCommand),
    /// Suspend and resume agents, or hand one over to another guardian
    #[command(subcommand)]
    Agent(operate::AgentCommand),
    /// List and classify tools, and accept changed definitions
    #[command(subcommand)]
    Tools(policy::ToolsCommand),
    /// Export, verify, search and erase evidence
    #[command(subcommand)]
    Evidence(evidence::Command),
    /// Copy the store and its keys to a new folder, while the gateway runs
    Backup {
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Verify a backup and restore it into the empty configured store, or accept a store that lost records
    Restore(custody::Restore),
    /// Move the data folder's SQLite deployment to the configured PostgreSQL database
    Migrate,
    /// Print the OpenAPI document of the REST routes
    Openapi,
    /// Print the JSON Schema of the configuration, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Every command with its options, for completions and the reference.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Command::Hook(options) = &cli.command
        && !options.installs()
    {
        return hook::answer(options, cli.config.as_deref());
    }
    // The store's writer has a thread of its own, and every call waits for it, so it is left a core.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().max(2) - 1);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Cedar recurses, so a rule gets as much stack here as on the writer.
    let runtime = runtime.worker_threads(workers).thread_stack_size(8 << 20).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, such as `head`, has had enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, config, json }: Cli) -> Result<()> {
    let (out, config) = (Output { json }, config.as_deref());
    let deployment = || Deployment::load(&crate::local::usual_file(config));
    match command {
        Command::Wrap(command) => command.run(config).await,
        Command::Connect(command) => command.run(config).await,
        Command::Init(command) => command.run(config).await,
        Command::Hook(command) => hook::install(&command, config).await,
        Command::Run(command) => command.run(config, out).await,
        Command::Knowledge(command) => command.run(&deployment()?, out).await,
        Command::Doctor => doctor::run(&deployment()?, out).await,
        Command::Explain(command) => command.run(&deployment()?, out).await,
        Command::Stop => serve::stop(&deployment()?).await,
        Command::Permissions(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Demo(options) => crate::demo::run(options).await,
        Command::Check => policy::check(&deployment()?, out).await,
        Command::Serve => serve::run(&deployment()?).await,
        Command::Apply(command) => command.run(&deployment()?, out).await,
        Command::Login(command) => command.run(&deployment()?, out).await,
        Command::Replay(command) => command.run(&deployment()?, out).await,
        Command::Scores(command) => command.run(&deployment()?, out).await,
        Command::Cases(command) => command.run(&deployment()?, out).await,
        Command::Test(command) => command.run(&deployment()?, out).await,
        Command::Advice(command) => command.run(&deployment()?, out).await,
        Command::Token(command) => tokens::run(command, &deployment()?, out).await,
        Command::Requests(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Approve(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Reject(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Answer(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Pair(command) => command.run(config).await,
        Command::Identities(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Settle(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Compensate(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Why { reference, export: Some(folder), key: Some(key) } => {
            exported::why(&folder, &key, &reference, out)
        }
        Command::Why { reference, .. } => evidence::why(&deployment()?.open().await?, &reference, out).await,
        Command::Notices(who) => operate::notices(&deployment()?.open().await?, who, out).await,
        Command::Task(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Agent(command) => command.run(&deployment()?.open().await?, out).await,
        Command::Tools(command) => command.run(&deployment()?, out).await,
        Command::Evidence(command) => command.run(deployment, out).await,
        Command::Backup { out: folder } => custody::backup(&deployment()?, &folder, out).await,
        Command::Restore(restore) => restore.run(&deployment()?, out).await,
        Command::Migrate => custody::migrate(&deployment()?, out).await,
        Command::Openapi => output::print(&crate::http::openapi().to_pretty_json()?),
        Command::Schema => output::print(&format!("{:#}", sayso_core::config::Config::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "sayso", &mut script);
            output::print(&String::from_utf8(script)?)
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_commands_are_declared_consistently() {
        super::Cli::command().debug_assert();
    }
}
