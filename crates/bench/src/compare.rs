//! Reads through Sayso and through other MCP gateways, in front of the same upstream, each beside nginx.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Args;

use crate::load::{Load, STATELESS, Target};
use crate::nginx::Nginx;
use crate::rig::{Process, Rig, Stopped, free_port};
use crate::throughput::millis;
use crate::upstream::Service;

#[derive(Args)]
pub struct Options {
    /// Install these from PyPI, and start them
    #[arg(long, value_delimiter = ',', value_parser = ["fastmcp", "contextforge"])]
    peers: Vec<String>,
    /// The MCP address of any other gateway, which fronts the upstream at --upstream-port
    #[arg(long, requires = "upstream-port")]
    url: Option<String>,
    /// Its bearer token
    #[arg(long, env = "PEER_TOKEN", default_value = "none", hide_env_values = true)]
    token: String,
    /// What it puts before a tool's name
    #[arg(long, default_value = "")]
    prefix: String,
    #[arg(long, default_value = STATELESS, value_parser = [STATELESS, "2025-11-25"])]
    revision: String,
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    #[command(flatten)]
    service: Service,
}

pub async fn run(Options { peers, url, token, prefix, revision, seconds, mut service }: Options) -> Result<()> {
    service.handshake |= peers.iter().any(|peer| peer == "contextforge");
    let rig = Rig::new(1, false, 1_000_000_000, service)?;
    let _upstream = rig.serve_fast_upstream().await?;
    let (sayso, nginx) = (rig.serve(0).await?, Nginx::start(&rig).await?);
    Load::prepare(&rig, 1).await?;
    println!("| | Calls/s, 16 connections | Share of nginx | Median at 1 connection, ms |\n|---|---|---|---|");
    let measure = async |name: &str, target: &Target| {
        let load = Load { tool: "read", connections: 16, seconds, padding: 0 };
        let alone = Load { connections: 1, seconds: 2, ..load }.aim(&rig, target).await?;
        let (rate, yardstick) =
            (load.aim(&rig, target).await?.rate(), sayso.paused(load.run(&rig, nginx.port)).await?.rate());
        println!("| {name} | {rate:.0} | {:.4} | {} |", rate / yardstick, millis(alone.median));
        anyhow::Ok(())
    };
    for (name, port) in [("Direct", rig.upstream), ("nginx", nginx.port), ("Sayso", rig.port(0))] {
        measure(name, &Target::at(port, STATELESS)).await?;
    }
    for peer in &peers {
        let (_running, target) = start(&rig, peer)?;
        measure(peer, &target).await?;
    }
    if let Some(url) = url {
        measure(&url.clone(), &Target { url, token: Some(token), prefix, revision }).await?;
    }
    Ok(())
}

fn start(rig: &Rig, peer: &str) -> Result<(Stopped, Target)> {
    let (mut command, log) = (Command::new("scripts/peer"), rig.path("peer.log"));
    command.args([peer, &format!("http://127.0.0.1:{}/mcp", rig.upstream), &free_port()?.to_string()]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(std::fs::File::create(&log)?)
        .spawn()
        .context("run this through scripts/bench")?;
    let (said, running) = (child.stdout.take().context("no output")?, Stopped(Process(child)));
    let line =
        BufReader::new(said).lines().next().with_context(|| std::fs::read_to_string(&log).unwrap_or_default())??;
    Ok((running, serde_json::from_str(&line)?))
}
