//! What one person waits for: a hook as a whole process, a call through a wrap, a listing and a command.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use crate::rig::{Process, free_port, sayso};
use crate::upstream::{Kind, Service};

#[derive(Args)]
pub struct Options {
    /// How many more tools the wrapped server offers
    #[arg(long, default_value_t = 0)]
    tools: usize,
    #[arg(long, default_value_t = 300)]
    repeats: usize,
}

/// Stops the gateway that the wrap started.
struct Home(tempfile::TempDir);

pub fn run(Options { tools, repeats }: Options) -> Result<()> {
    let home = Home(tempfile::tempdir_in(sayso()?.parent().context("no folder")?)?);
    let server = Service { kind: Kind::Stdio, tools, ..Service::default() }.command(free_port()?)?;
    let began = Instant::now();
    let mut wrap = Process(home.sayso(&["wrap", "--"])?.args(server).spawn()?);
    let (mut input, output) = wrap.0.stdin.take().zip(wrap.0.stdout.take()).context("no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut ask = |method: &str, params, expected: &str| {
        input.write_all(
            format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).as_bytes(),
        )?;
        let answer = lines.next().context("the wrap ended")??;
        ensure!(answer.contains(expected), "{method} was answered {answer}");
        Ok(())
    };
    ask("tools/list", json!({}), "pay_idempotent")?;
    println!("The first wrap, from nothing to its list of {} tools: {} ms\n", tools + 4, began.elapsed().as_millis());
    finish(home.sayso(&["tools", "classify", "--yes"])?, "")?;

    let hook = |tool: &str, input| {
        let event = json!({"hook_event_name": "PreToolUse", "cwd": home.0.path().join("app"), "tool_name": tool, "tool_input": input});
        let said = finish(home.sayso(&["hook", "claude"])?, &event.to_string())?;
        ensure!(said.is_empty(), "the hook objected: {said}");
        Ok(())
    };
    println!("| | median ms | p99 ms | times an empty process |\n|---|---|---|---|");
    let empty = time(repeats, &mut || finish(Command::new("true"), "").map(drop))?.0;
    let shell = json!({"command": "cd src && cargo test 2>&1 | tail -20 > /tmp/out; git status"});
    let edit = |bytes| json!({"file_path": "src/lib.rs", "content": "x".repeat(bytes)});
    let row = |name: &str, job: &mut dyn FnMut() -> Result<()>| {
        let (median, p99) = time(repeats, job)?;
        println!("| {name} | {median:.2} | {p99:.2} | {:.1} |", median / empty);
        anyhow::Ok(())
    };
    row("Hook, a read", &mut || hook("Read", json!({"file_path": "src/lib.rs"})))?;
    row("Hook, a compound command", &mut || hook("Bash", shell.clone()))?;
    row("Hook, writing 100 kB", &mut || hook("Write", edit(100_000)))?;
    row("A read through the wrap", &mut || {
        ask("tools/call", json!({"name": "read", "arguments": {"policy": "P"}}), "answered")
    })?;
    row("`tools/list` through the wrap", &mut || ask("tools/list", json!({}), "pay_idempotent"))?;
    row("`sayso requests`", &mut || finish(home.sayso(&["requests"])?, "").map(drop))
}

/// The median and the 99th percentile, in milliseconds.
fn time(repeats: usize, job: &mut dyn FnMut() -> Result<()>) -> Result<(f64, f64)> {
    let once = |_| {
        let began = Instant::now();
        job().map(|()| began.elapsed().as_secs_f64() * 1000.0)
    };
    let mut times = (0..repeats).map(once).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    times.get(repeats / 2).copied().zip(times.get(repeats * 99 / 100).copied()).context("nothing was timed")
}

fn finish(mut command: Command, input: &str) -> Result<String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let done = child.wait_with_output()?;
    ensure!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8(done.stdout)?)
}

impl Home {
    fn sayso(&self, words: &[&str]) -> Result<Command> {
        let mut command = Command::new(sayso()?);
        command.args(words).current_dir(&self.0).env("HOME", self.0.path()).env_remove("SAYSO_CONFIG");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(command)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = self.sayso(&["stop"]).and_then(|stop| finish(stop, ""));
    }
}
