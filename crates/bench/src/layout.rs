//! Finds the functions that a serving gateway runs, for `crates/sayso/build.rs` to keep together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::load::{Load, STATELESS, Target};
use crate::rig::{Process, Rig, Stopped};
use crate::upstream::Service;

const LAYOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../sayso/layout.txt");
const HEADING: &str =
    "# Written by `scripts/bench layout`. First the functions that calls run, then the rest that serving does.";
const CALLGRIND: [&str; 5] =
    ["--tool=callgrind", "--demangle=no", "--compress-strings=no", "--fair-sched=yes", "--callgrind-out-file=serving"];
/// The parts of a Rust symbol that differ between builds: a crate's hash, and a reference back by position.
const UNSTEADY: &str = "(Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{0,3}_)+";
/// Enough of a symbol to tell it from most others.
const KEPT_CHARACTERS: usize = 120;

pub async fn run() -> Result<()> {
    let rig = Rig::new(1, false, 1_000_000_000, Service::default())?;
    let calls = profile(&rig).await?;
    let (starting, serving) = (times_called(&rig.path("serving.1"))?, times_called(&rig.path("serving"))?);
    let often: BTreeSet<_> =
        serving.iter().filter(|(_, times)| **times > calls / 10).map(|(name, _)| &**name).collect();
    let rest: Vec<_> = starting.keys().chain(serving.keys()).map(String::as_str).collect();
    let rest = &rest.into_iter().collect() - &often;
    println!("{} patterns for calls, and {} for the rest", often.len(), rest.len());
    let [often, rest] = [often, rest].map(|patterns| Vec::from_iter(patterns).join("\n"));
    Ok(std::fs::write(LAYOUT, format!("{HEADING}\n{often}\n\n{rest}\n"))?)
}

/// Leaves one profile of starting and one of serving. Gives the number of calls in the second.
async fn profile(rig: &Rig) -> Result<u64> {
    let (_upstream, serve) = (rig.serve_fast_upstream().await?, rig.command(0, &["serve"])?);
    let mut valgrind = Command::new("valgrind");
    valgrind.args(CALLGRIND).arg(serve.get_program()).args(serve.get_args());
    let gateway = valgrind.current_dir(rig.path("")).stderr(Stdio::null()).spawn().context("cannot run valgrind")?;
    let gateway = Stopped(rig.ready(Process(gateway), rig.port(0), "/healthz").await?);
    Load::prepare(rig, 1).await?;
    rig.unsealed().await?;
    let dumped = Command::new("callgrind_control").arg("--dump").arg(gateway.0.0.id().to_string()).output()?;
    ensure!(dumped.status.success(), "callgrind_control: {}", String::from_utf8_lossy(&dumped.stderr));
    let mut calls = 0;
    for door in [STATELESS, "2025-11-25", "rest"] {
        for tool in ["read", "pay"] {
            let load = Load { tool, connections: 8, seconds: 5, padding: 0 };
            calls += load.aim(rig, &Target::at(rig.port(0), door)).await?.good;
        }
    }
    Ok(calls)
}

/// By a pattern for each function's symbol.
fn times_called(profile: &Path) -> Result<BTreeMap<String, u64>> {
    let (text, unsteady, mut times) = (std::fs::read_to_string(profile)?, Regex::new(UNSTEADY)?, BTreeMap::new());
    for call in text.split("\ncfn=").skip(1) {
        let (symbol, rest) = call.split_once("\ncalls=").context("the profile has a call with no count")?;
        // What follows marks a recursion, or a copy that the compiler made.
        let symbol = symbol.split(['\'', '.', '@']).next().unwrap_or_default();
        if symbol.starts_with(|c: char| c == '_' || c.is_ascii_alphabetic()) {
            let pattern = unsteady.replace_all(symbol, "*").chars().take(KEPT_CHARACTERS).collect::<String>();
            let count: u64 = rest.split(' ').next().unwrap_or_default().parse()?;
            *times.entry(format!("{}*", pattern.trim_end_matches('*'))).or_default() += count;
        }
    }
    Ok(times)
}
