//! Sayso's rate as a share of nginx's, measured in turns within one run.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use crate::load::{Load, Measured, STATELESS, Target, upstream_calls};
use crate::nginx::Nginx;
use crate::rig::{Process, Rig};
use crate::upstream::Service;

pub const RECORDS_PER_CALL: u64 = 4;
const LOOK_EVERY: Duration = Duration::from_millis(700);
const COLUMNS: &str = "| | Share of nginx (range) | Calls/s | nginx calls/s | Median, ms (nginx) | p99, ms | CPU, µs a call | Bytes a call | Sealing behind, s |\n|---|---|---|---|---|---|---|---|---|";

#[derive(Args)]
pub struct Options {
    /// Each gets a row for reads and one for side effects
    #[arg(long, value_delimiter = ',', default_value = "16")]
    connections: Vec<u64>,
    /// The length of each turn
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// The round with the median share is reported
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How many tasks share the calls
    #[arg(long, value_delimiter = ',', default_value = "1")]
    tasks: Vec<usize>,
    /// Extra bytes in each read's arguments
    #[arg(long, default_value_t = 0)]
    padding: usize,
    /// How the calls come in
    #[arg(long, default_value = STATELESS, value_parser = [STATELESS, "2025-11-25", "rest"])]
    door: String,
    /// Each task is another person's, whose agent has the identity provider's token
    #[arg(long)]
    provider_tokens: bool,
    /// Then fill the log to this many records, and measure again
    #[arg(long, value_name = "RECORDS")]
    stored: Option<u64>,
    /// Use a throwaway PostgreSQL instead of SQLite
    #[arg(long)]
    postgres: bool,
    #[command(flatten)]
    service: Service,
}

struct Round {
    nginx: Measured,
    sayso: Measured,
    cpu_seconds: f64,
    stored_bytes: u64,
    most_unsealed: u64,
}

pub async fn run(options: Options) -> Result<()> {
    let rig = Rig::new(1, options.postgres, 1_000_000_000, options.service)?;
    options.provider_tokens.then(|| crate::provider::configure(&rig)).transpose()?;
    let _upstream = rig.serve_fast_upstream().await?;
    let (sayso, nginx) = (rig.serve(0).await?, Nginx::start(&rig).await?);
    println!("{}, through {}\n\n{COLUMNS}", if options.postgres { "PostgreSQL" } else { "SQLite" }, options.door);
    let mut notes = Vec::new();
    for tasks in &options.tasks {
        Load::prepare(&rig, if options.provider_tokens { 0 } else { *tasks }).await?;
        if options.provider_tokens {
            notes.push(crate::provider::sign_in(&rig, *tasks).await?);
        }
        for connections in &options.connections {
            options
                .measure(&rig, &sayso, &nginx, *connections, &format!("{connections} connections, {tasks} tasks"))
                .await?;
        }
    }
    if let Some((records, connections)) = options.stored.zip(options.connections.first()) {
        let (before, mut memory, mut most_unsealed) = (upstream_calls(&rig).await?, Vec::new(), 0);
        while (upstream_calls(&rig).await? - before) * RECORDS_PER_CALL < records {
            for tool in ["read", "pay"] {
                let filling = Load { tool, connections: 64, seconds: 15, padding: 0 }.run(&rig, rig.port(0));
                most_unsealed = most_unsealed.max(watching_sealing(&rig, filling).await?.1);
            }
            memory.push(format!("{:.0}", sayso.megabytes("VmRSS").unwrap_or(0.0)));
        }
        notes.push(format!("Resident MB each 30 s while filling: {}.", memory.join(", ")));
        notes.push(format!("At most {most_unsealed} records were unsealed meanwhile."));
        options
            .measure(
                &rig,
                &sayso,
                &nginx,
                *connections,
                &format!("{connections} connections, over {records} records stored"),
            )
            .await?;
    }
    let [peak, now, own] = ["VmHWM", "VmRSS", "RssAnon"].map(|field| sayso.megabytes(field).unwrap_or(0.0));
    notes.push(format!("Resident memory: {peak:.0} MB at its peak, and {now:.0} MB at the end, of which {own:.0} MB is not the program's file."));
    println!("\n{}\n{}", notes.join("\n"), rig.run(&["evidence", "verify"])?);
    Ok(())
}

impl Options {
    async fn measure(&self, rig: &Rig, sayso: &Process, nginx: &Nginx, connections: u64, label: &str) -> Result<()> {
        let door = Target::at(rig.port(0), &self.door);
        for (name, tool) in [("Reads", "read"), ("Side effects", "pay")] {
            let (load, mut rounds) =
                (Load { tool, connections, seconds: self.seconds, padding: self.padding }, Vec::new());
            Load { seconds: 1, ..load }.aim(rig, &door).await?;
            for _ in 0..self.rounds {
                let nginx = sayso.paused(load.run(rig, nginx.port)).await?;
                let before = (sayso.cpu_seconds().unwrap_or(0.0), rig.stored_bytes());
                let (through, most_unsealed) = watching_sealing(rig, load.aim(rig, &door)).await?;
                let (cpu_seconds, stored_bytes) =
                    (sayso.cpu_seconds().unwrap_or(0.0) - before.0, rig.stored_bytes() - before.1);
                rounds.push(Round { nginx, sayso: through, cpu_seconds, stored_bytes, most_unsealed });
            }
            println!("| {name}, {label} | {} |", row(&mut rounds).context("no rounds")?);
        }
        Ok(())
    }
}

/// With the most records that were seen unsealed meanwhile.
async fn watching_sealing(rig: &Rig, load: impl Future<Output = Result<Measured>>) -> Result<(Measured, u64)> {
    let (mut load, mut most) = (std::pin::pin!(load), 0);
    loop {
        match tokio::time::timeout(LOOK_EVERY, &mut load).await {
            Ok(measured) => return Ok((measured?, most)),
            Err(_) => most = most.max(rig.unsealed().await?),
        }
    }
}

pub fn millis(micros: u64) -> String {
    format!("{:.2}", micros as f64 / 1000.0)
}

fn row(rounds: &mut [Round]) -> Option<String> {
    let share = |round: &Round| round.sayso.rate() / round.nginx.rate();
    rounds.sort_by(|one, other| share(one).total_cmp(&share(other)));
    let median = rounds.get(rounds.len() / 2)?;
    let Round { nginx, sayso, cpu_seconds, stored_bytes, most_unsealed } = median;
    let cells = [
        format!("{:.2} ({:.2} to {:.2})", share(median), share(rounds.first()?), share(rounds.last()?)),
        format!("{:.0}", sayso.rate()),
        format!("{:.0}", nginx.rate()),
        format!("{} ({})", millis(sayso.median), millis(nginx.median)),
        millis(sayso.p99),
        format!("{:.0}", cpu_seconds * 1e6 / sayso.good as f64),
        if *stored_bytes == 0 { "-".to_owned() } else { (stored_bytes / sayso.good).to_string() },
        format!("{:.2}", (most_unsealed / RECORDS_PER_CALL) as f64 / sayso.rate()),
    ];
    Some(cells.join(" | "))
}
