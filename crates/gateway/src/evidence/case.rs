//! A case file: one action's records with their proofs, and a report that a person can read.

use std::path::Path;

use maud::{DOCTYPE, PreEscaped, html};
use sayso_core::action::Action;
use sayso_core::ids::ActionId;
use sayso_core::record::Record;
use sayso_core::story::passage;
use sayso_core::text::list;
use sayso_evidence::case::{CaseFile, Proven};
use sayso_evidence::checkpoint::Checkpoint;
use sayso_evidence::tree::inclusion_proof;

use super::output::{OutputDirectory, write_text};
use super::seal::subtree_hash;
use super::split;
use super::why::records_around;
use crate::rows::{Look, parse};
use crate::{Error, Gateway, Human};

const STYLE: &str = include_str!("case.css");

pub struct CaseReport {
    pub action: ActionId,
    pub file: CaseFile,
    pub html: String,
}

impl Gateway {
    /// Holds the action's own records, its task's, and the log's keys. The bundle, which names other people, stays out.
    ///
    /// A card that quotes the task's reads may show other customers, so its text is included only `with_card`.
    pub async fn case_file(&self, who: &Human, reference: &str, with_card: bool) -> Result<CaseReport, Error> {
        let mut actions = self.matches(who, reference).await?.actions;
        let ids: Vec<_> = actions.iter().map(|action| action.id.clone()).collect();
        actions.retain(|action| !action.serves.as_ref().is_some_and(|served| ids.contains(served)));
        let [action] = <[Action; 1]>::try_from(actions).map_err(|actions| {
            let some = list(actions.iter().take(10).map(|action| &action.id));
            Error::Conflict(format!("a case file is of one action, and {} match: {some}", actions.len()))
        })?;
        let (sealed, in_force) = (self.seal().await?, self.refreshed().await?);
        self.store
            .read(move |reader| {
                let size = sealed.tree.size();
                let mut file =
                    CaseFile { format: sayso_evidence::FORMAT, checkpoint: sealed.checkpoint, records: Vec::new() };
                let (own, mut told) = (records_around(reader, &action)?, Vec::new());
                let keys = in_force.current.keys.iter().map(|key| key.record);
                for id in
                    keys.chain(own.iter().copied()).filter(|id| *id <= size).collect::<std::collections::BTreeSet<_>>()
                {
                    let mut line = reader.line(id)?;
                    let parts = split(id, &line)?;
                    if parts.kind == "requested" && action.previous_read.is_some() && !with_card {
                        line = parts.without_private();
                    }
                    told.extend(own.contains(&id).then(|| parse(id, &line)).transpose()?);
                    file.records.push(Proven::new(
                        line,
                        &inclusion_proof(id - 1, size, |subtree| subtree_hash(reader, subtree))?,
                    ));
                }
                let checkpoint = file.verify(in_force.keys.verifiers())?;
                Ok(CaseReport { html: report(&action, &told, &checkpoint), action: action.id, file })
            })
            .await
    }
}

impl CaseReport {
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let output = OutputDirectory::stage(folder)?;
        write_text(output.path(), "case.json", &serde_json::to_string_pretty(&self.file).map_err(Error::internal)?)?;
        write_text(output.path(), "report.html", &self.html)?;
        output.publish(&["report.html", "case.json"])
    }
}

fn report(action: &Action, records: &[Record], checkpoint: &Checkpoint) -> String {
    let approver = action.approval().map(|approval| approval.by.to_string());
    let facts = [
        ("Outcome", Some(action.state().to_string())),
        ("Value", action.value.as_ref().map(ToString::to_string)),
        ("Asked by", Some(action.party.person.to_string())),
        ("Through the agent", Some(action.party.agent.to_string())),
        ("Approved by", approver),
        ("Tenant", Some(action.party.tenant.to_string())),
    ];
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Case file " (action.id) }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                p.kind { "Sayso case file · " (action.id) }
                h1 { (action.tool) }
                dl { @for (name, value) in &facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } }
                h2 { "What happened" }
                ol { @for record in records {
                    @let told = passage(record);
                    li {
                        p.when { (record.entry.at.plain()) " · record " (record.id) }
                        p { (told.sentence) }
                        @if !told.detail.is_empty() { pre { (told.detail) } }
                        @if let Some(card) = &record.private.card { details open { summary { "The card, as it was shown" } pre { (card) } } }
                    }
                } }
                h2 { "How to check this" }
                p {
                    "This page is a reading of " code { "case.json" } ", which holds each record with its proof of inclusion in the log "
                    code { (checkpoint.origin) } ", signed when that had " (checkpoint.size) " records. The page itself is not signed. "
                    "With the operator's verifier key, this command checks the proofs offline and tells the same story:"
                }
                pre { "sayso evidence verify THIS_FOLDER --key KEY" }
            } }
        }
    };
    page.into_string()
}
