//! `sayso cases`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sayso_gateway::{Gateway, RunList, RunView};
use serde_json::json;

use super::Deployment;
use super::operate::Who;
use super::output::Output;
use super::scores::runs_table;

/// Beside the configuration.
pub const FOLDER: &str = "cases";
/// Among the cases: the tools' definitions.
pub const TOOL_FILE: &str = "tools.json";

#[derive(Subcommand)]
pub enum Command {
    /// List the latest 50 candidates: runs that needed a person
    List(Who),
    /// Write a run as a case, with personal data replaced
    Accept {
        action: String,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        who: Who,
    },
    /// Take a candidate off the list
    Dismiss {
        action: String,
        #[command(flatten)]
        who: Who,
    },
    /// Write the pinned definitions of the tools beside the cases, which are played with those
    Tools(Place),
}

#[derive(Args)]
pub struct Place {
    /// [default: cases, beside the configuration]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let gateway = deployment.open().await?;
        let folder = |place: Place| place.out.unwrap_or_else(|| deployment.base.join(FOLDER));
        match self {
            Self::List(who) => {
                let runs: Vec<_> = gateway
                    .runs(&who.human(), RunList::Candidates, None)
                    .await?
                    .into_iter()
                    .map(RunView::blind)
                    .collect();
                out.report(&json!({ "candidates": runs }), runs_table(&runs, "There are no candidates."))
            }
            Self::Accept { action, place, who } => {
                let (case, folder) = (gateway.write_case(&who.human(), action.trim().into()).await?, folder(place));
                let file = folder.join(&case.file_name);
                ensure!(!file.exists(), "{} exists already, and may have been edited", file.display());
                write_tools(&gateway, &folder).await?;
                std::fs::write(&file, &case.text).with_context(|| format!("cannot write {}", file.display()))?;
                gateway.close_candidate(&who.human(), action.trim().into()).await?;
                case.mismatch.iter().for_each(|why| eprintln!("warning: it needs editing, since {why}"));
                out.report(
                    &json!({"file": file, "mismatch": case.mismatch}),
                    format!("Wrote {}. `sayso test` plays it.", file.display()),
                )
            }
            Self::Dismiss { action, who } => {
                gateway.close_candidate(&who.human(), action.trim().into()).await?;
                out.report(&json!({ "dismissed": action }), "It is no longer a candidate.")
            }
            Self::Tools(place) => {
                let file = write_tools(&gateway, &folder(place)).await?;
                out.report(&json!({ "file": file }), format!("Wrote {}.", file.display()))
            }
        }
    }
}

async fn write_tools(gateway: &Gateway, folder: &Path) -> Result<PathBuf> {
    let tools: serde_json::Value = serde_json::from_str(&serde_json::to_string(&gateway.tool_file().await?)?)?;
    let file = folder.join(TOOL_FILE);
    let writing = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, format!("{tools:#}\n")));
    writing.with_context(|| format!("cannot write {}", file.display())).map(|()| file)
}
