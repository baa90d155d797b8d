//! `sayso scores`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sayso_core::scoring::agreement::Agreement;
use sayso_core::scoring::{Grade, Grades, Layer};
use sayso_core::text::visible;
use sayso_gateway::{Gateway, Human, RunList, RunView};
use serde_json::json;

use super::Deployment;
use super::operate::Who;
use super::output::{Output, print, read_line, table};

#[derive(Subcommand)]
pub enum Command {
    /// List the latest 50 scored runs
    List {
        /// Only those that wait for a review
        #[arg(long)]
        unreviewed: bool,
        /// Only those before this action
        #[arg(long, value_name = "ACTION")]
        before: Option<String>,
        #[command(flatten)]
        shown: Shown,
    },
    /// Show one run's scores, with what was said of each layer
    Show {
        action: String,
        #[command(flatten)]
        shown: Shown,
    },
    /// Read a run and grade it, before you see the judge's verdict
    Review(Review),
    /// Say whether an action's business outcome landed
    Outcome {
        action: String,
        /// pass or fail
        grade: Grade,
        #[arg(long)]
        note: Option<String>,
        #[command(flatten)]
        who: Who,
    },
    /// Show how well scores agree with reviews. It fails while the judge is drifting
    Drift(Who),
}

#[derive(Args)]
pub struct Shown {
    /// Show the judge's verdict on runs that nobody has reviewed. Do not review those afterwards
    #[arg(long, conflicts_with = "as")]
    reveal: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Review {
    /// Left out, the latest run that waits
    #[arg(id = "run", value_name = "ACTION")]
    run: Option<String>,
    /// pass or fail. With any grade given, nothing is asked
    #[arg(long, value_name = "GRADE")]
    form: Option<Grade>,
    #[arg(long, value_name = "GRADE")]
    action: Option<Grade>,
    #[arg(long, value_name = "GRADE")]
    trajectory: Option<Grade>,
    #[arg(long, value_name = "GRADE")]
    outcome: Option<Grade>,
    #[arg(long)]
    note: Option<String>,
    #[command(flatten)]
    who: Who,
}

impl Command {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let gateway = deployment.open().await?;
        match self {
            Self::List { unreviewed, before, shown } => {
                let list = if unreviewed { RunList::Unreviewed } else { RunList::Scored };
                let runs: Vec<_> = gateway
                    .runs(&shown.who.human(), list, before)
                    .await?
                    .into_iter()
                    .map(|run| shown.of(run))
                    .collect();
                out.report(
                    &json!({ "runs": runs }),
                    runs_table(&runs, "There are no such runs. A serving gateway scores them."),
                )
            }
            Self::Show { action, shown } => {
                let run = shown.of(gateway.run(&shown.who.human(), action.trim().into()).await?);
                out.report(&run, described(&run))
            }
            Self::Review(review) => {
                let who = review.who.named(&deployment.config.bundle);
                review.run(&gateway, &who, out).await
            }
            Self::Outcome { action, grade, note, who } => {
                gateway.report_outcome(&who.human(), action.trim().into(), grade == Grade::Pass, note).await?;
                out.report(&json!({"action": action, "outcome": grade}), "The outcome is on record.")
            }
            Self::Drift(who) => drift(&gateway, &who.human(), out).await,
        }
    }
}

impl Shown {
    fn of(&self, run: RunView) -> RunView {
        if self.reveal { run } else { run.blind() }
    }
}

impl Review {
    async fn run(self, gateway: &Gateway, who: &Human, out: Output) -> Result<()> {
        gateway.viewer(who).await?;
        let run = match self.run {
            Some(action) => gateway.run(who, action.trim().into()).await?,
            None => gateway
                .runs(who, RunList::Unreviewed, None)
                .await?
                .into_iter()
                .next()
                .context("no run waits for a review")?,
        };
        let given = Layer::ALL.into_iter().zip([self.form, self.action, self.trajectory, self.outcome]);
        let mut grades = Grades(given.filter_map(|(layer, grade)| Some((layer, grade?))).collect());
        if grades.0.is_empty() && run.review.is_none() {
            eprintln!("{}", gateway.redact_secrets(&gateway.why(who, &run.action).await?.text));
            for layer in Layer::ALL {
                let said = read_line(&format!("{} [y/n, or Enter if you cannot tell]", layer.question()))
                    .await?
                    .filter(|it| !it.is_empty());
                grades.0.extend(
                    said.map(|it| it.parse()).transpose().map_err(anyhow::Error::msg)?.map(|grade| (layer, grade)),
                );
            }
        }
        let run = gateway.review_run(who, run.action, grades, self.note).await?;
        out.report(&run, described(&run))
    }
}

pub fn runs_table(runs: &[RunView], empty: &str) -> String {
    let rows = runs.iter().map(|run| {
        let [form, action, trajectory, outcome] =
            Layer::ALL.map(|layer| run.scores.get(&layer).cloned().unwrap_or_default());
        [run.action.to_string(), run.tool.to_string(), run.state.to_string(), form, action, trajectory, outcome]
    });
    table(["RUN", "TOOL", "STATE", "FORM", "ACTION", "TRAJECTORY", "OUTCOME"], rows, empty)
}

pub fn described(run: &RunView) -> String {
    let mut text = format!("{}: {} by {}, {}\n", run.action, run.tool, run.agent, run.state);
    for (layer, score) in &run.scores {
        let note = run.notes.get(layer).map_or_default(|note| format!(" {}", visible(note)));
        let review = run.reviewer.as_ref().zip(run.review.as_ref().and_then(|it| it.get(*layer)));
        let review = review.map_or_default(|(by, grade)| format!(" {by} said {grade}."));
        text += &format!("  {:26} {score}.{note}{review}\n", layer.question());
    }
    text.extend(
        run.judge
            .iter()
            .zip(&run.prompt_version)
            .map(|(judge, prompt)| format!("  Judged by {judge}, with the prompt {prompt}.\n")),
    );
    text
}

async fn drift(gateway: &Gateway, who: &Human, out: Output) -> Result<()> {
    let tenants = gateway.agreement(who).await?;
    let said = |it: &Agreement| {
        let kappa =
            it.kappa.map_or("undefined".into(), |it| format!("{:.2} ({:.2} to {:.2})", it.value, it.low, it.high));
        format!("{kappa}, n = {}", it.pairs)
    };
    let layers = || {
        tenants.iter().flat_map(|of| of.layers.iter().map(|it| (&of.tenant, it))).filter(|(_, it)| it.overall.pairs > 0)
    };
    let rows = layers().map(|(tenant, it)| {
        [
            tenant.to_string(),
            it.layer.to_string(),
            said(&it.overall),
            said(&it.recent),
            if it.is_drifting { "drifting" } else { "" }.into(),
        ]
    });
    match out.json {
        true => out.report(&json!({ "tenants": tenants }), "")?,
        false => print(&table(
            ["TENANT", "LAYER", "KAPPA (95%)", "OF THE LATEST", "ALERT"],
            rows,
            "No run has been reviewed.",
        ))?,
    }
    ensure!(layers().all(|(_, it)| !it.is_drifting), "the judge has drifted");
    Ok(())
}
