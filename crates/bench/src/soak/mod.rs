//! Kills gateways while agents pay and guardians decide, then holds the log against what everyone saw.

mod actors;
mod audit;
mod bank;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::rig::{Process, Rig};

/// What one task may move unapproved, in USD.
const CAP: u64 = 500;
const AGENTS: usize = 8;
const GUARDIANS: usize = 2;
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    kills: usize,
    /// Three nodes on a throwaway PostgreSQL, which is crashed too, instead of one on SQLite
    #[arg(long)]
    postgres: bool,
}

struct Scene {
    rig: Rig,
    bank: bank::Bank,
    told: Mutex<actors::Told>,
    over: AtomicBool,
}

pub async fn run(Options { kills, postgres }: Options) -> Result<()> {
    let rig = Rig::new(if postgres { 3 } else { 1 }, postgres, CAP, Default::default())?;
    let scene =
        Arc::new(Scene { rig, bank: Default::default(), told: Default::default(), over: AtomicBool::new(false) });
    bank::serve(scene.clone()).await?;
    let rig = &scene.rig;
    let (person, guardian) = (rig.token("priya")?, rig.token("guardian")?);
    let mut nodes = Vec::new();
    for node in 0..rig.ports.len() {
        nodes.push(rig.serve(node).await?);
    }
    let mut actors = JoinSet::new();
    (0..AGENTS).for_each(|_| _ = actors.spawn(actors::agent(scene.clone(), person.clone())));
    (0..GUARDIANS).for_each(|_| _ = actors.spawn(actors::guardian(scene.clone(), guardian.clone())));

    let crashes = wreck(&scene, &mut nodes, kills, postgres).await?;
    scene.over.store(true, Ordering::Relaxed);
    actors.join_all().await;
    settle(&scene, &guardian).await?;

    rig.run(&["evidence", "export", "--out", "export"])?;
    let verified = rig.run(&["evidence", "verify", "export", "--key", &rig.run(&["evidence", "key"])?])?;
    println!("{kills} kills of {} node(s), and {crashes} crashes of the database. {verified}", nodes.len());
    audit::audit(
        &std::fs::read_to_string(rig.path("export/records.jsonl"))?,
        &scene.bank.calls.lock(),
        &scene.told.lock(),
    )
}

/// Gives the number of times that it crashed the database.
async fn wreck(scene: &Scene, nodes: &mut [Process], kills: usize, postgres: bool) -> Result<usize> {
    let mut crashes = 0;
    for kill in 0..kills {
        tokio::time::sleep(Duration::from_millis(rand::random_range(5..150))).await;
        let place = rand::random_range(0..nodes.len());
        let Some(node) = nodes.get_mut(place) else { continue };
        ensure!(node.0.try_wait()?.is_none(), "a node died by itself");
        // Every other kill comes while the bank holds a call that it has acted on and not yet answered.
        let _held = if kill % 2 == 0 { scene.bank.hold_next_call().await } else { None };
        node.0.kill()?;
        node.0.wait()?;
        if postgres && kill % 100 == kills.min(100) / 2 {
            let crashed =
                tokio::task::spawn_blocking(|| Command::new("scripts/postgres").arg("crash").status()).await??;
            ensure!(crashed.success(), "PostgreSQL did not come back");
            crashes += 1;
        }
        *node = scene.rig.serve(place).await?;
    }
    Ok(crashes)
}

/// Waits until the leases of the dead have lapsed, and nothing is running or approved but unsent.
async fn settle(scene: &Scene, guardian: &str) -> Result<()> {
    let began = Instant::now();
    loop {
        actors::decide_pending(scene, guardian).await?;
        let mut open = 0;
        for state in ["pending", "running"] {
            tokio::time::sleep(Duration::from_millis(250)).await;
            open += scene.rig.run(&["evidence", "search", "--state", state])?.lines().count();
        }
        if open == 0 {
            return Ok(());
        }
        ensure!(began.elapsed() < SETTLE_TIMEOUT, "{open} actions are stuck");
    }
}
