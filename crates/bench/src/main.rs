//! Benchmarks and the crash soak. They drive the `sayso` binary that was built beside this one, from outside.

mod checks;
mod client;
mod compare;
mod decisions;
mod knowledge;
mod layout;
mod load;
mod models;
mod nginx;
mod pages;
mod personal;
mod provenance;
mod provider;
mod rig;
mod scale;
mod soak;
mod throughput;
mod timing;
mod upstream;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
enum Command {
    /// MCP tools/call through Sayso, beside nginx as a plain proxy to the same upstream
    Throughput(throughput::Options),
    /// Reads through Sayso, nginx and other MCP gateways
    Compare(compare::Options),
    /// The decision alone, as the policy grows
    Checks,
    /// Console pages, `tools/list` and replay, over a long log
    Pages(pages::Options),
    /// Time from an approval to its call at the upstream, with many requests pending and many event readers
    Decisions(decisions::Options),
    /// Time `search_knowledge`, and compare its results with a brute-force ranking
    Knowledge(knowledge::Options),
    /// The time that the model proxy adds before a stream's first byte
    Models(models::Options),
    /// The time that the provenance check adds, in a task that has read many values
    Provenance(provenance::Options),
    /// The share of texts that the built-in detector flags, for files with one JSON string on each line
    Screening { files: Vec<std::path::PathBuf> },
    /// Time hooks, wraps and commands on a personal gateway
    Personal(personal::Options),
    /// Time `why`, verification and start-up as the log grows
    Scale(scale::Options),
    /// Kill gateways under load, then check that every promise held
    Soak(soak::Options),
    /// Rewrite crates/sayso/layout.txt, the functions that a release build keeps together. Needs valgrind
    Layout,
    /// Run only the upstream, for another gateway to front
    Upstream {
        port: u16,
        #[command(flatten)]
        service: upstream::Service,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Throughput(options) => throughput::run(options).await,
        Command::Compare(options) => compare::run(options).await,
        Command::Checks => checks::run(),
        Command::Pages(options) => pages::run(options).await,
        Command::Decisions(options) => decisions::run(options).await,
        Command::Knowledge(options) => knowledge::run(options).await,
        Command::Models(options) => models::run(options).await,
        Command::Provenance(options) => provenance::run(options).await,
        Command::Screening { files } => provenance::screen_files(&files),
        Command::Scale(options) => scale::run(options).await,
        Command::Soak(options) => soak::run(options).await,
        Command::Layout => layout::run().await,
        Command::Personal(options) => personal::run(options),
        Command::Upstream { port, service } => service.serve(port).await,
    }
}
