//! `sayso backup`, `restore` and `migrate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::Deployment;
use super::output::Output;

#[derive(Args)]
pub struct Restore {
    /// A directory that `sayso backup` wrote
    #[arg(required_unless_present = "in_place")]
    backup: Option<PathBuf>,
    /// Keep the configured store although it is an older copy or has lost its journal, and reset its high-water mark
    #[arg(long, conflicts_with = "backup")]
    in_place: bool,
}

impl Restore {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let settings = deployment.settings()?;
        let report = match &self.backup {
            Some(backup) => sayso_gateway::restore(backup, &settings).await?,
            None => sayso_gateway::restore_in_place(&settings).await?,
        };
        let mut lines =
            vec![format!("Restored and verified {} records. Actions that were pending are withdrawn.", report.records)];
        if let Some(lost_count) = report.lost_records.filter(|count| *count > 0) {
            lines.push(format!("Later records that are lost: at least {lost_count}."));
        }
        if let Some(path) = &report.damaged_journal {
            lines.push(format!("The damaged journal is now {}.", path.display()));
        }
        lines.push(
            "Check the upstreams for later calls, whose idempotency keys are forgotten, and repeat any later \
             revocation, suspension or erasure."
                .into(),
        );
        out.report(&report, lines.join("\n"))
    }
}

pub async fn backup(deployment: &Deployment, folder: &Path, out: Output) -> Result<()> {
    let records = deployment.open().await?.back_up(folder).await?;
    let words =
        format!("{} holds {records} records, and the private keys. Keep it as safe as the gateway.", folder.display());
    out.report(&json!({ "records": records }), words)
}

pub async fn migrate(deployment: &Deployment, out: Output) -> Result<()> {
    let records = sayso_gateway::migrate(&deployment.settings()?).await?;
    let words = format!(
        "Moved and verified {records} records. The old database is now sayso.db.migrated.\n\
         The next erasure deletes it, if you have not."
    );
    out.report(&json!({ "records": records }), words)
}
