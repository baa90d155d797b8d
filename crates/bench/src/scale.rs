//! What the size of the log costs. It is filled with real side effects, through the MCP door.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use crate::load::{Load, upstream_calls};
use crate::rig::{Process, Rig};
use crate::throughput::RECORDS_PER_CALL;

const LOOKUPS: usize = 500;
const STARTS: usize = 9;

#[derive(Args)]
pub struct Options {
    /// The sizes to measure at
    #[arg(long, value_delimiter = ',', default_value = "1000000,10000000")]
    records: Vec<u64>,
    /// Use a throwaway PostgreSQL instead of SQLite
    #[arg(long)]
    postgres: bool,
}

enum Cache {
    Filled,
    Dropped,
}

pub async fn run(options: Options) -> Result<()> {
    let rig = Rig::new(1, options.postgres, 1_000_000_000, Default::default())?;
    let pushing = "[evidence]\ncheckpoint_folder = 'witness'\npush_every = '300ms'";
    std::fs::write(rig.path("0.toml"), format!("{}\n{pushing}", std::fs::read_to_string(rig.path("0.toml"))?))?;
    let _upstream = rig.serve_fast_upstream().await?;
    let mut sayso = rig.serve(0).await?;
    let auditor = rig.token("guardian")?;
    Load::prepare(&rig, 100).await?;
    println!(
        "| records | calls/s while filling | longest gap between checkpoints, ms | why, median ms | why, p99 ms | why uncached, median ms | start ms | export records/s | verify records/s | verify MB |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for size in options.records {
        let mut rates = Vec::new();
        while upstream_calls(&rig).await? * RECORDS_PER_CALL < size {
            rates.push(
                Load { tool: "pay", connections: 64, seconds: 2, padding: 0 }.run(&rig, rig.port(0)).await?.rate(),
            );
        }
        let filling = rates.iter().rev().take(5).sum::<f64>() / rates.len().clamp(1, 5) as f64;
        let gap = longest_checkpoint_gap(&rig).await?.as_millis();
        let uncached = time_why(&rig, &auditor, Cache::Dropped).await?;
        let why = time_why(&rig, &auditor, Cache::Filled).await?;
        let mut starts = Vec::new();
        for _ in 0..STARTS {
            drop(sayso);
            let began = Instant::now();
            sayso = rig.serve(0).await?;
            starts.push(began.elapsed());
        }
        let began = Instant::now();
        let exported: Value = serde_json::from_str(&rig.run(&["evidence", "export", "--out", "export", "--json"])?)?;
        let (records, exporting) =
            (exported.get("records").and_then(Value::as_f64).context("no count")?, began.elapsed());
        let (verifying, megabytes) = time_verify(&rig)?;
        std::fs::remove_dir_all(rig.path("export"))?;
        println!(
            "| {records} | {filling:.0} | {gap} | {:.2} | {:.2} | {:.2} | {:.0} | {:.0} | {:.0} | {megabytes:.0} |",
            percentile(why.clone(), 50),
            percentile(why, 99),
            percentile(uncached, 50),
            percentile(starts, 50),
            records / exporting.as_secs_f64(),
            records / verifying.as_secs_f64(),
        );
    }
    Ok(())
}

/// Under full load, as a witness sees them, so the pause between pushes is included.
async fn longest_checkpoint_gap(rig: &Rig) -> Result<Duration> {
    let began = SystemTime::now();
    Load { tool: "pay", connections: 64, seconds: 5, padding: 0 }.run(rig, rig.port(0)).await?;
    let files = std::fs::read_dir(rig.path("witness"))?.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok());
    let mut times: Vec<_> = files.filter_map(|written| written.duration_since(began).ok()).collect();
    times.extend([Duration::ZERO, Duration::from_secs(5)]);
    times.sort();
    times.iter().zip(times.iter().skip(1)).map(|(earlier, later)| *later - *earlier).max().context("no checkpoints")
}

/// Over HTTP, for transactions drawn at random from the whole log.
async fn time_why(rig: &Rig, auditor: &str, cache: Cache) -> Result<Vec<Duration>> {
    // Both sizes are measured in the same state of the system's file cache. PostgreSQL's is left as it is.
    if let Ok(mut file) = std::fs::File::open(rig.path("data/sayso.db")) {
        match cache {
            Cache::Filled => {
                _ = std::io::copy(&mut std::io::BufReader::with_capacity(1 << 20, &mut file), &mut std::io::sink())?
            }
            Cache::Dropped => {
                let dropped =
                    Command::new("dd").args(["iflag=nocache", "count=0", "status=none"]).stdin(file).status()?;
                ensure!(dropped.success(), "dd could not drop the database from the cache");
            }
        }
    }
    let (calls, mut times) = (upstream_calls(rig).await?, Vec::new());
    for _ in 0..LOOKUPS {
        let (txn, began) = (format!("TXN-{}", rand::random_range(0..calls)), Instant::now());
        let story = rig.client.send(rig.port(0), &format!("/v1/why?ref={txn}"), auditor, None).await?;
        times.push(began.elapsed());
        ensure!(
            story.get("records").is_some_and(|records| records.to_string().contains(&format!("\"{txn}\""))),
            "{txn} is not in its story"
        );
    }
    Ok(times)
}

/// The whole command, and its peak resident memory.
fn time_verify(rig: &Rig) -> Result<(Duration, f64)> {
    let mut command = rig.command(0, &["evidence", "verify", "export", "--key", &rig.run(&["evidence", "key"])?])?;
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut process = Process(command.stdout(Stdio::null()).spawn()?);
    while process.0.try_wait()?.is_none() {
        peak = process.megabytes("VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    ensure!(process.0.wait()?.success(), "the export does not verify");
    Ok((began.elapsed(), peak))
}

/// In milliseconds.
fn percentile(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort();
    times.get(times.len() * percent / 100).map_or(0.0, |time| time.as_secs_f64() * 1000.0)
}
