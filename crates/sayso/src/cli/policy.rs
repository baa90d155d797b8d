//! `sayso check` and `tools`.

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use sayso_gateway::{Applied, Error, Human};
use serde_json::json;

use super::Deployment;
use super::output::{Output, ask, print, table};
use crate::local::draft::difference;

#[derive(Subcommand)]
pub enum ToolsCommand {
    /// List the configured tools, and say why any cannot be called
    List,
    /// Propose a class for each tool that has only its upstream's default, and write those that you confirm
    Classify {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Show how a held tool's definition changed, and pin the new one
    Accept {
        tool: String,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

pub async fn check(deployment: &Deployment, out: Output) -> Result<()> {
    super::serve::certificate(deployment).transpose()?;
    let scratch = tempfile::tempdir()?;
    let gateway = deployment.open_or_scratch(scratch.path()).await?;
    let bundle = &deployment.config.bundle;
    let review = gateway.review_completely(bundle).await?;
    gateway.stop_upstreams().await;
    if !review.problems.is_empty() {
        return Err(deployment.explain(Error::Configuration(review.problems)));
    }
    deployment.warn(&review.warnings);
    if !review.unvalidated.is_empty() {
        bail!(
            "{} could not be validated:\n{}",
            deployment.name,
            deployment.explain(Error::Configuration(review.unvalidated))
        );
    }
    let warnings: Vec<_> = review.warnings.iter().map(ToString::to_string).collect();
    out.report(
        &json!({"valid": true, "hash": bundle.hash(), "warnings": warnings}),
        format!("{} is valid.", deployment.name),
    )
}

pub fn name(applied: &Applied) -> String {
    let hash = applied.hash.to_string();
    applied.label.as_ref().map_or_else(|| hash.clone(), |label| format!("{label} ({hash})"))
}

impl ToolsCommand {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let gateway = deployment.open().await?;
        if let Self::Classify { yes } = self {
            return super::init::classify(deployment, &gateway, yes).await;
        }
        let tools = gateway.tools().await?;
        let Self::Accept { tool: name, yes } = self else {
            let rows = tools.iter().map(|tool| {
                let status = tool.unavailable.clone().unwrap_or_else(|| "ready".to_owned());
                [tool.name.to_string(), tool.upstream.to_string(), tool.class.clone(), status]
            });
            return out.report(
                &json!({ "tools": tools }),
                table(["TOOL", "UPSTREAM", "CLASS", "STATUS"], rows, "No tools are configured."),
            );
        };
        let tool =
            tools.into_iter().find(|tool| *tool.name == name).with_context(|| format!("there is no tool `{name}`"))?;
        let Some((pinned, Some(changed))) = tool.definition.map(|definition| (definition.pinned, definition.changed))
        else {
            bail!("{name} is not held");
        };
        eprintln!("{}", difference(&pinned.pretty(), &changed.pretty()));
        ensure!(yes || ask("Accept the new definition?").await? == Some(true), "not accepted; {name} is still held");
        gateway.accept_tool(&Human::operator(None), tool.name, changed.digest()).await?;
        print(&format!("{name} can be called again."))
    }
}
