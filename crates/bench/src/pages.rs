//! The console's pages, `tools/list` and replay, over a long log.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::client::text;
use crate::load::{Load, upstream_calls};
use crate::rig::{Process, Rig, Stopped};
use crate::throughput::RECORDS_PER_CALL;
use crate::timing::spread;
use crate::upstream::Service;

const CAP: u64 = 2000;
const TASKS: usize = 4000;
const REQUESTS: usize = 200;
const REPEATS: usize = 100;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    records: u64,
    /// Use a throwaway PostgreSQL instead of SQLite
    #[arg(long)]
    postgres: bool,
    #[command(flatten)]
    service: Service,
}

pub async fn run(options: Options) -> Result<()> {
    let rig = Rig::new(1, options.postgres, CAP, options.service)?;
    let _upstream = rig.serve_fast_upstream().await?;
    let sayso = rig.serve(0).await?;
    Load::prepare(&rig, TASKS * options.records.div_ceil(2_000_000) as usize).await?;
    while upstream_calls(&rig).await? * RECORDS_PER_CALL < options.records {
        for tool in ["read", "pay"] {
            Load { tool, connections: 64, seconds: 2, padding: 0 }.run(&rig, rig.port(0)).await?;
        }
    }
    let (task, token, request) = escalate(&rig).await?;
    // It would be scoring the load meanwhile, on the cores that replay needs.
    drop(Stopped(sayso));
    time_replay(&rig)?;
    let _sayso = rig.serve(0).await?;
    let guardian = rig.token("guardian")?;
    let run = text(&rig.client.send(rig.port(0), "/v1/runs", &guardian, None).await?, "/runs/0/action")?;
    let transaction = text(
        &rig.client.send(rig.port(0), "/v1/actions", &token, Some(&pay(1))).await?,
        "/result/structuredContent/txn",
    )?;
    let link = rig.run(&["login", "--person", "guardian"])?;
    let signed_in = rig
        .client
        .open("GET", rig.port(0), link.get(link.find("/login").unwrap_or(0)..).unwrap_or_default(), "", String::new())
        .await?;
    let cookie = signed_in
        .headers()
        .get("set-cookie")
        .context("no cookie")?
        .to_str()?
        .split(';')
        .next()
        .unwrap_or_default()
        .to_owned();
    let location = signed_in.headers().get("location").context("no redirect")?.to_str()?;
    let (_, proof) = location.split_once("#proof=").context("no proof")?;

    println!("\n| Page | Median, ms | p99, ms |\n|---|---|---|");
    let fixed =
        "/ /tasks /agents /agents/agent /overview /review /scores /drift /replay /advice".split(' ').map(str::to_owned);
    for path in fixed.chain([
        format!("/requests/{request}"),
        format!("/tasks/{task}"),
        format!("/why?ref={transaction}"),
        format!("/scores/{run}"),
        format!("/actions/{run}/report.html"),
    ]) {
        let fetch = async || {
            let response = rig.client.page(rig.port(0), &path, &cookie, proof).await?;
            ensure!(response.status().is_success(), "{path}: {}", response.status());
            Ok(response.into_body().collect().await.map(drop)?)
        };
        report(&path, fetch).await?;
    }
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    report("tools/list", async || rig.client.send(rig.port(0), "/mcp", &token, Some(&list)).await.map(drop)).await
}

fn pay(amount: u64) -> Value {
    json!({"tool": "pay", "arguments": {"policy": "PL-1", "amount": amount, "currency": "USD"}})
}

/// Fills the history with decided requests, and the inbox with pending ones. Gives the last task, its token and its request.
async fn escalate(rig: &Rig) -> Result<(String, String, String)> {
    let (priya, guardian, mut last) = (rig.token("priya")?, rig.token("guardian")?, None);
    for number in 0..REQUESTS {
        let (task, token) = rig.open_task(rig.port(0), &priya).await?;
        let request = text(
            &rig.client.send(rig.port(0), "/v1/actions", &token, Some(&pay(CAP + 1 + number as u64))).await?,
            "/request",
        )?;
        if number < REQUESTS - 50 {
            rig.client
                .send(
                    rig.port(0),
                    &format!("/v1/requests/{request}/decision"),
                    &guardian,
                    Some(&json!({"decision": "reject"})),
                )
                .await?;
        }
        last = Some((task, token, request));
    }
    last.context("no requests")
}

async fn report(name: &str, mut call: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        call().await?;
        times.push(began.elapsed());
    }
    let (median, p99) = spread(times);
    println!("| {name} | {median:.1} | {p99:.1} |");
    Ok(())
}

/// The whole command, under the same file and under one whose cap changes most side effects.
fn time_replay(rig: &Rig) -> Result<()> {
    std::fs::write(
        rig.path("lower.toml"),
        std::fs::read_to_string(rig.path("0.toml"))?.replace(&format!("\"{CAP} USD\""), "\"20 USD\""),
    )?;
    println!("| Replay | Decisions | Changed | Decisions/s | Peak MB |\n|---|---|---|---|---|");
    for (name, file) in [("The same bundle", "0.toml"), ("A lower cap", "lower.toml")] {
        let mut command = rig.command(0, &["replay", "--candidate", file, "--json"])?;
        let (began, mut peak) = (Instant::now(), 0.0);
        let mut process =
            Process(command.stdout(std::fs::File::create(rig.path("replay.json"))?).stderr(Stdio::null()).spawn()?);
        while process.0.try_wait()?.is_none() {
            peak = process.megabytes("VmHWM").unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        let (took, found): (_, Value) =
            (began.elapsed(), serde_json::from_slice(&std::fs::read(rig.path("replay.json"))?)?);
        let (replayed, changed) =
            (found.get("replayed").and_then(Value::as_f64), found.get("changed").and_then(Value::as_array));
        let (replayed, changed) = replayed.zip(changed.map(Vec::len)).context("replay gave no report")?;
        ensure!((changed == 0) == (file == "0.toml"), "{name} changed {changed} decisions");
        println!("| {name} | {replayed} | {changed} | {:.0} | {peak:.0} |", replayed / took.as_secs_f64());
    }
    Ok(())
}
