//! `sayso evidence search`.

use std::io::{BufWriter, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use sayso_core::action::ActionState;
use sayso_core::checks::Decision;
use sayso_core::time::Timestamp;
use sayso_gateway::{Filter, Found, Gateway};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::operate::Who;

const COLUMNS: [&str; 15] = [
    "at",
    "action",
    "task",
    "tenant",
    "person",
    "agent",
    "tool",
    "decision",
    "rule",
    "state",
    "value",
    "approved_by",
    "key",
    "rationale",
    "arguments",
];

#[derive(Args)]
pub struct Search {
    #[arg(long, value_name = "ID")]
    person: Option<String>,
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    #[arg(long)]
    tool: Option<String>,
    /// allow, deny or escalate
    #[arg(long, value_parser = named::<Decision>)]
    decision: Option<Decision>,
    /// The action's state now, such as unknown
    #[arg(long, value_parser = named::<ActionState>)]
    state: Option<ActionState>,
    /// From this date or time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Up to this time, or through this date
    #[arg(long, value_name = "TIME", value_parser = Timestamp::end_of)]
    until: Option<Timestamp>,
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    who: Who,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

impl Search {
    pub async fn run(self, gateway: &Gateway) -> Result<()> {
        let Self { person, agent, tool, decision, state, since, until, format, who } = self;
        let (person, agent) = (person.map(|id| id.trim().into()), agent.map(|id| id.trim().into()));
        let filter = Filter { person, agent, tool: tool.map(|name| name.trim().into()), decision, state, since, until };
        let (sender, rows) = std::sync::mpsc::sync_channel(256);
        let printing = tokio::task::spawn_blocking(move || {
            let mut rows = rows.into_iter().peekable();
            let found = rows.peek().is_some();
            write(rows, format, BufWriter::new(std::io::stdout().lock())).map(|()| found)
        });
        let searched = gateway.search(&who.human(), filter, move |found| sender.send(found).is_ok()).await;
        let found = printing.await??;
        searched?;
        if !found {
            eprintln!("No action matches.");
        }
        Ok(())
    }
}

fn write(rows: impl Iterator<Item = Found>, format: Format, mut out: impl Write) -> std::io::Result<()> {
    if let Format::Jsonl = format {
        for row in rows {
            serde_json::to_writer(&mut out, &row)?;
            out.write_all(b"\n")?;
        }
        return out.flush();
    }
    // Without the mark, Excel reads UTF-8 as the local code page.
    out.write_all("\u{feff}".as_bytes())?;
    let mut sheet = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
    let io = |error: csv::Error| {
        if let csv::ErrorKind::Io(error) = error.into_kind() { error } else { std::io::ErrorKind::Other.into() }
    };
    sheet.write_record(COLUMNS).map_err(io)?;
    for row in rows {
        sheet.write_record(cells(row).map(inert)).map_err(io)?;
    }
    sheet.flush()
}

fn cells(row: Found) -> [String; 15] {
    fn text(value: Option<impl ToString>) -> String {
        value.map_or_default(|value| value.to_string())
    }
    [
        row.at.to_string(),
        row.action.to_string(),
        row.task.to_string(),
        row.tenant.to_string(),
        row.person.to_string(),
        row.agent.to_string(),
        row.tool.to_string(),
        row.decision.to_string(),
        text(row.rule),
        row.state.to_string(),
        text(row.value),
        text(row.approved_by),
        text(row.key),
        text(row.rationale),
        text(row.arguments.as_ref().map(|arguments| arguments.text())),
    ]
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(cell: String) -> String {
    let formula = cell.starts_with(['\t', '\r', '\n'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if formula { format!("'{cell}") } else { cell }
}

fn named<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.trim().to_lowercase().into_deserializer())
}
