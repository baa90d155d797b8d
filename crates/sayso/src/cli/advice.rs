//! `sayso advice`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sayso_core::text::list;
use sayso_gateway::{AdviceView, Gateway, Human};
use serde_json::json;

use super::Deployment;
use super::operate::Who;
use super::output::Output;
use crate::local::draft::{self, Draft};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    who: Who,
}

#[derive(Subcommand)]
enum Command {
    /// Record your decision, and write the new cap into the file. `sayso apply` then puts it in force
    Adopt {
        id: String,
        /// Your reason, for the record
        #[arg(long)]
        why: String,
        #[command(flatten)]
        who: Who,
    },
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let gateway = deployment.open().await?;
        if let Some(Command::Adopt { id, why, who }) = self.command {
            return adopt(deployment, &gateway, &who.named(&deployment.config.bundle), id.trim(), why, out).await;
        }
        let all = gateway.advice(&self.who.human()).await?;
        let none = "There is no advice. It takes at least 20 careful decisions over one cap in 90 days, nine in ten of them approvals.";
        out.report(
            &json!({ "advice": all }),
            if all.is_empty() { none.into() } else { all.iter().map(described).collect::<Vec<_>>().join("\n") },
        )
    }
}

fn described(AdviceView { advice, adopted_by, .. }: &AdviceView) -> String {
    let next = match adopted_by {
        Some(by) => format!("{by} has adopted it; it takes effect when a configuration with that cap is applied."),
        None => format!("To adopt it: sayso advice adopt {} --as PERSON --why \"…\"", advice.id),
    };
    let (agent, class, tools) = (&advice.agent, advice.class, list(&advice.tools));
    format!(
        "Raise the {class} cap of {agent} ({tools}) from {} to {}.\n  {}\n  {next}\n",
        advice.from,
        advice.to,
        advice.grounds()
    )
}

async fn adopt(
    deployment: &Deployment,
    gateway: &Gateway,
    who: &Human,
    id: &str,
    why: String,
    out: Output,
) -> Result<()> {
    let found = gateway.advice(who).await?.into_iter().find(|view| *view.advice.id == *id);
    let AdviceView { advice, caps, .. } =
        found.context("there is no current advice with that id; see `sayso advice`")?;
    ensure!(
        deployment.config.bundle.agents.contains_key(&advice.agent),
        "{} has no agent {}",
        deployment.name,
        advice.agent
    );
    // Made first, so that a file that cannot take the change leaves no decision on record.
    let mut draft = Draft::open(&deployment.path)?;
    draft.edit_toml(|root| {
        let own = draft::table(root, &["agents", &advice.agent])?
            .entry("value_cap")
            .or_insert(toml_edit::value(toml_edit::InlineTable::new()));
        let caps = if let [only] = caps.as_slice() { only.into() } else { toml_edit::Value::from_iter(&caps) };
        own.as_table_like_mut().context("`value_cap` is not a table")?.insert(&advice.class.to_string(), caps.into());
        Ok(())
    })?;
    Deployment::parse(&draft.path, draft.after.clone())?;
    let adopted = gateway.adopt(who, id, why).await?;
    draft.save(&deployment.data())?;
    out.report(
        &adopted,
        format!(
            "{}Your decision is on record. `sayso apply` shows what it would have changed, and puts it in force.",
            draft.show(&[])
        ),
    )
}
