//! `sayso evidence erase`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use sayso_core::text::visible;
use sayso_gateway::{ErasedRecord, Erasure, Gateway, Subject};

use crate::cli::output::{Output, ask, table};

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["person", "identifier", "task"]))]
pub struct Erase {
    /// Everything written in this person's tasks, and their reasons and notes
    #[arg(long, value_name = "ID")]
    person: Option<String>,
    /// Every action, prompt, card and conversation that holds this whole value, such as a policy number
    #[arg(long, value_name = "TEXT")]
    identifier: Option<String>,
    /// Everything written in this task. Repeat it for several
    #[arg(long, value_name = "ID")]
    task: Vec<String>,
    /// List what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Erase {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let subject = self.build_subject();
        if self.dry_run || !self.yes {
            let preview = gateway.erase(subject.clone(), true).await?;
            let text = format_report("Would erase", &preview);
            if self.dry_run {
                return out.report(&preview, text);
            }
            if !preview.is_empty() {
                eprintln!("{text}");
                let is_confirmed = ask("Erase this permanently?").await? == Some(true);
                ensure!(is_confirmed, "nothing was erased; --yes erases without asking");
            }
        }
        let erasure = gateway.erase(subject, false).await?;
        out.report(&erasure, format_report("Erased", &erasure))
    }

    fn build_subject(&self) -> Subject {
        match (&self.person, &self.identifier) {
            (Some(person), _) => Subject::Person(person.trim().into()),
            (None, Some(identifier)) => Subject::Identifier(identifier.clone()),
            (None, None) => Subject::Tasks(self.task.iter().map(|id| id.trim().into()).collect()),
        }
    }
}

fn format_report(verb: &str, erasure: &Erasure) -> String {
    let mut lines = vec![format!(
        "{verb} the personal data of {} records, and {} messages, memories and chunks.",
        erasure.records, erasure.texts
    )];
    if !erasure.record_list.is_empty() {
        lines.push(format_records(&erasure.record_list).trim_end().to_owned());
    }
    lines.extend(erasure.withdrawn_actions.iter().map(|action| format!("Withdrawn, because it is pending: {action}")));
    for document in &erasure.documents {
        lines.push(format!("Chunks of the document or memory {}: {}", visible(&document.id), document.chunks));
    }
    for (label, count) in [
        ("Messages of conversations", erasure.messages),
        ("Queued channel messages", erasure.queued_messages),
        ("Verified identities", erasure.identities),
    ] {
        lines.extend((count > 0).then(|| format!("{label}: {count}")));
    }
    lines.extend(erasure.files.iter().map(|path| format!("Old copy of the store, deleted whole: {}", path.display())));
    if !erasure.related_tasks.is_empty() {
        lines.push("\nThe other prompts and calls of these tasks remain, and may be about the same customer:".into());
        let format_command = |task| format!("  sayso evidence erase --task {task}");
        lines.extend(erasure.related_tasks.iter().map(|related| format_command(&related.task)));
    }
    if !erasure.longer_identifiers.is_empty() {
        lines.push("\nLonger identifiers that contain this one remain. `--dry-run --json` lists them.".into());
    }
    lines.join("\n")
}

/// One row for each action, and one for the other records of each task.
fn format_records(records: &[ErasedRecord]) -> String {
    let mut groups: BTreeMap<_, Vec<&ErasedRecord>> = BTreeMap::new();
    for record in records {
        groups.entry((&record.task, &record.action)).or_default().push(record);
    }
    let rows = groups.into_iter().map(|((task, action), records)| {
        let descriptions: Vec<_> = records.iter().map(|record| format!("{} {}", record.id, record.kind)).collect();
        [
            task.as_deref().unwrap_or("-").to_owned(),
            action.as_deref().unwrap_or("-").to_owned(),
            records.iter().find_map(|record| record.tool.clone()).unwrap_or_else(|| "-".into()),
            descriptions.join(", "),
        ]
    });
    table(["TASK", "ACTION", "TOOL", "RECORDS"], rows, "")
}
