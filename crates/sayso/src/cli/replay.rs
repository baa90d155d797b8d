//! `sayso replay`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sayso_core::text::{list, visible};
use sayso_core::time::Timestamp;
use sayso_gateway::{Change, Replay};
use serde_json::json;

use super::Deployment;
use super::operate::Who;
use super::output::{Output, print, table};

const CHANGES_SHOWN: usize = 20;

#[derive(Args)]
pub struct Options {
    /// The configuration to decide by
    #[arg(long, value_name = "FILE")]
    candidate: PathBuf,
    /// From this date or time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// List every change, not only the first 20
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    who: Who,
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let (gateway, candidate) = (deployment.open().await?, deployment.candidate(&self.candidate)?);
        let (most, mut written, mut percent) = (if self.all || out.json { usize::MAX } else { CHANGES_SHOWN }, 0, 0);
        // Changes are written as they are found, so that memory does not grow with them.
        let each = move |so_far: &Replay, changes: Vec<Change>| {
            let (mut lines, is_terminal) = (BufWriter::new(std::io::stdout().lock()), std::io::stderr().is_terminal());
            let writing = changes.iter().take(most - written).try_for_each(|change| {
                written += 1;
                match out.json {
                    true => write!(lines, "{}\n{}", if written == 1 { "{\"changed\":[" } else { "," }, json!(change)),
                    false => writeln!(lines, "{}", line(change)),
                }
            });
            let (is_written, step) = (writing.and_then(|()| lines.flush()).is_ok(), if is_terminal { 1 } else { 10 });
            if so_far.percent / step > percent / step && so_far.percent < 100 && so_far.replayed > 10_000 {
                eprint!(
                    "Replayed {} decisions ({}%){}",
                    so_far.replayed,
                    so_far.percent,
                    if is_terminal { '\r' } else { '\n' }
                );
            }
            percent = so_far.percent;
            is_written
        };
        let (bundle, who) = (candidate.config.bundle.clone(), self.who.human());
        let replay = gateway
            .replay(&who, bundle, Default::default(), self.since, each)
            .await
            .map_err(|error| candidate.explain(error))?;
        let changed: u64 = replay.by_rule.iter().map(|shift| shift.count).sum();
        if out.json {
            let rest = json!(replay).to_string();
            return print(&format!(
                "{}],{}",
                if changed == 0 { "{\"changed\":[" } else { "\n" },
                rest.trim_start_matches('{')
            ));
        }
        if changed > 0 {
            print(&if changed > most as u64 {
                format!("… and {} more; --all lists them.\n ", changed - most as u64)
            } else {
                " ".into()
            })?;
        }
        print(&summary(&replay, self.since))
    }
}

pub fn summary(replay: &Replay, since: Option<Timestamp>) -> String {
    let changed: u64 = replay.by_rule.iter().map(|shift| shift.count).sum();
    let since = since.map_or_default(|since| format!(" since {}", since.plain()));
    let rows = replay
        .by_rule
        .iter()
        .map(|it| [it.from.to_string(), it.to.to_string(), list(it.rule), it.count.to_string(), list(it.value.iter())]);
    let notes = [
        (replay.unreplayable > 0).then(|| {
            format!("{} more cannot be replayed: their arguments were erased, or secret.\n", replay.unreplayable)
        }),
        replay.provenance_differs.then(|| {
            "Provenance, screening or classes differ, and replay has only the recorded traces; try them with `sayso test`.\n".into()
        }),
    ];
    let (rows, notes) =
        (table(["FROM", "TO", "RULE", "ACTIONS", "VALUE"], rows, ""), notes.into_iter().flatten().collect::<String>());
    format!("Of {} recorded decisions{since}, {changed} would change.\n{rows}{notes}", replay.replayed)
}

fn line(Change { action, from, to, rule, tool, value, reason, .. }: &Change) -> String {
    let (value, reason) = (value.as_ref().map(|it| format!(" {it}")), reason.as_ref().map(|it| format!(": {it}")));
    visible(&format!(
        "{action}  {tool}{}  {from} -> {to} ({}){}",
        value.unwrap_or_default(),
        list(rule),
        reason.unwrap_or_default()
    ))
}
