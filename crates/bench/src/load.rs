//! One run of wrk, which counts only if every reply was right and the upstream saw as many calls.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;

use crate::rig::Rig;

pub const STATELESS: &str = "2026-07-28";

#[derive(Clone, Copy)]
pub struct Load {
    pub tool: &'static str,
    pub connections: u64,
    pub seconds: u64,
    /// Extra bytes in a read's arguments.
    pub padding: usize,
}

/// Where the load goes.
#[derive(Clone, Deserialize)]
pub struct Target {
    pub url: String,
    /// With none, the tokens of the rig's tasks.
    pub token: Option<String>,
    /// What the gateway puts before a tool's name.
    pub prefix: String,
    /// An MCP revision, or `rest`.
    pub revision: String,
}

/// Times are in microseconds.
#[derive(Clone, Copy, Deserialize)]
pub struct Measured {
    pub good: u64,
    bad: u64,
    micros: u64,
    pub median: u64,
    pub p99: u64,
}

impl Load {
    /// Opens the tasks that the load is spread over.
    pub async fn prepare(rig: &Rig, tasks: usize) -> Result<()> {
        let (person, mut tokens) = (rig.token("priya")?, String::new());
        for _ in 0..tasks {
            tokens.push_str(&rig.open_task(rig.port(0), &person).await?.1);
            tokens.push('\n');
        }
        std::fs::write(rig.path("tokens"), tokens)?;
        Ok(std::fs::write(rig.path("load.lua"), include_str!("load.lua"))?)
    }

    pub async fn run(self, rig: &Rig, port: u16) -> Result<Measured> {
        self.aim(rig, &Target::at(port, STATELESS)).await
    }

    pub async fn aim(self, rig: &Rig, target: &Target) -> Result<Measured> {
        let (before, tokens) =
            (upstream_calls(rig).await?, rig.path(if target.token.is_some() { "token" } else { "tokens" }));
        target.token.iter().try_for_each(|token| std::fs::write(&tokens, format!("{token}\n")))?;
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads=1", "--timeout=10s", &format!("-c{}", self.connections), &format!("-d{}s", self.seconds)]);
        wrk.arg("--script").arg(rig.path("load.lua")).args([&target.url, "--", self.tool]).arg(tokens);
        // Numbered past every earlier run, so that no call repeats another.
        let output =
            wrk.args([&(before * 2).to_string(), &self.padding.to_string(), &target.revision, &target.prefix]).output();
        let output = String::from_utf8(output.await.context("cannot run wrk")?.stdout)?;
        let measured: Measured =
            serde_json::from_str(output.lines().last().unwrap_or_default()).context(output.clone())?;
        tokio::time::sleep(Duration::from_millis(300) + Duration::from_micros(measured.p99 * 2)).await;
        let Measured { good, bad, .. } = measured;
        let reached = upstream_calls(rig).await? - before;
        ensure!(bad == 0 && good > 0, "{bad} replies were wrong, and {good} right");
        // Each connection may have had one call out when the run ended.
        ensure!(
            (good..=good + self.connections).contains(&reached),
            "{good} replies, but the upstream saw {reached} calls"
        );
        Ok(measured)
    }
}

impl Target {
    pub fn at(port: u16, revision: &str) -> Self {
        let url = format!("http://127.0.0.1:{port}{}", if revision == "rest" { "/v1/actions" } else { "/mcp" });
        Self { url, token: None, prefix: String::new(), revision: revision.to_owned() }
    }
}

impl Measured {
    pub fn rate(self) -> f64 {
        self.good as f64 * 1e6 / self.micros as f64
    }
}

pub async fn upstream_calls(rig: &Rig) -> Result<u64> {
    rig.client.send(rig.upstream, "/calls", "", None).await?.as_u64().context("the upstream gave no count")
}
