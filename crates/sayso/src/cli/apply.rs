//! `sayso apply`: shows how the file differs from the active policy, and activates it once that is confirmed.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use clap::Args;
use sayso_core::text::list;
use sayso_gateway::{Error, Gateway, Human, Replay, Review};
use serde_json::json;

use super::Deployment;
use super::output::{Output, ask, print};

/// About 100,000 decisions, which take a second. `sayso replay` does them all.
const REPLAYED_RECORD_COUNT: u64 = 400_000;

#[derive(Args)]
pub struct Options {
    /// Show the differences from the active policy, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Confirm removals and loosenings without a prompt
    #[arg(long, short)]
    yes: bool,
    /// The admin whom the evidence names as the actor [default: your operating system account]
    #[arg(id = "as", long = "as", value_name = "PERSON")]
    admin: Option<String>,
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let scratch_directory = tempfile::tempdir()?;
        let gateway = if self.dry_run {
            deployment.open_or_scratch(scratch_directory.path()).await?
        } else {
            deployment.create().await?
        };
        let result = self.apply_bundle(deployment, &gateway, out).await;
        gateway.stop_upstreams().await;
        result
    }

    async fn apply_bundle(&self, deployment: &Deployment, gateway: &Gateway, out: Output) -> Result<()> {
        let bundle = &deployment.config.bundle;
        let review = gateway.review(bundle).await?;
        if !review.problems.is_empty() {
            return Err(deployment.explain(Error::Configuration(review.problems)));
        }
        deployment.warn(&review.unvalidated);
        deployment.warn(&review.warnings);
        let changes = review.changes.clone();
        let replay = self.show_changes(deployment, gateway, &review, out).await?;
        let unconfirmed = list_unconfirmed_changes(gateway, &review);
        if self.dry_run {
            let report = json!({
                "changed": false, "label": bundle.label, "hash": bundle.hash(), "replay": replay, "changes": changes,
                "needs_confirmation": !unconfirmed.is_empty(),
            });
            return out.report(&report, "This was a dry run, so nothing was applied.");
        }
        if !self.yes && !unconfirmed.is_empty() {
            ensure!(
                std::io::stdin().is_terminal() && ask("Apply these changes?").await? == Some(true),
                "nothing was applied, because {} removes or may loosen {}; confirm that with --yes",
                deployment.name,
                list(unconfirmed)
            );
        }
        let admin = self.admin.as_deref().map(|admin| admin.trim().into());
        let applied = gateway.apply_reviewed(bundle.clone(), review, admin).await;
        let applied = applied.map_err(|error| deployment.explain(error))?;
        let report = json!({
            "changed": applied.changed, "label": applied.label, "hash": applied.hash, "replay": replay, "changes": changes,
        });
        let status = if applied.changed { "is now" } else { "was already" };
        out.report(&report, format!("The policy {} {status} in force.", super::policy::name(&applied)))
    }

    /// Prints the diff, and what it would have changed in recent history. With `--json` they go to standard error.
    async fn show_changes(
        &self,
        deployment: &Deployment,
        gateway: &Gateway,
        review: &Review,
        out: Output,
    ) -> Result<Option<Replay>> {
        if review.changes.is_empty() {
            return Ok(None);
        }
        let mut text: String = review.changes.iter().map(|change| format!("  {change}\n")).collect();
        text.insert_str(0, "Differences from the active policy:\n");
        let since = gateway.start_of_last(REPLAYED_RECORD_COUNT).await?;
        let (operator, bundle) = (Human::operator(None), deployment.config.bundle.clone());
        let replay = gateway.replay(&operator, bundle, review.definitions.clone(), since, |_, _| true).await;
        // A damaged record must not keep a stricter policy out.
        let replay = replay.inspect_err(|error| eprintln!("warning: history could not be replayed: {error}")).ok();
        if let Some(replay) = &replay {
            text = format!("{text}\n{}", super::replay::summary(replay, since));
        }
        if out.json {
            eprintln!("{text}");
        } else {
            print(&text)?;
        }
        Ok(replay)
    }
}

fn list_unconfirmed_changes(gateway: &Gateway, review: &Review) -> Vec<String> {
    let risky_changes = review.changes.iter().filter(|change| change.effect.needs_confirmation());
    match gateway.get_policy_error() {
        Some(_) => vec!["any part of the stored policy, which this build cannot load".to_owned()],
        None => risky_changes.map(|change| change.path.clone()).collect(),
    }
}
