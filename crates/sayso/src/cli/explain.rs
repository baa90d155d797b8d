//! `sayso explain`.

use anyhow::{Context, Result, anyhow};
use clap::Args;
use sayso_core::call::Proposal;
use sayso_core::checks::Decision;
use sayso_core::host::HostTool;
use sayso_core::json::Json;
use sayso_gateway::{Asker, Explanation};
use serde_json::json;

use super::Deployment;
use super::hook::Surroundings;
use super::output::{Output, table};

#[derive(Args)]
pub struct Options {
    #[arg(required_unless_present = "shell")]
    tool: Option<String>,
    /// As JSON
    #[arg(default_value = "{}")]
    arguments: Json,
    /// A coding agent's shell command, run in this folder, in place of a tool and its arguments
    #[arg(long, value_name = "COMMAND", conflicts_with = "tool")]
    shell: Option<String>,
    /// May be left out when there is only one
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// May be left out when there is only one
    #[arg(long, value_name = "ID")]
    person: Option<String>,
    /// Decide it in this task, with what that has used, rather than in a new one
    #[arg(long, value_name = "ID", conflicts_with_all = ["agent", "person"])]
    task: Option<String>,
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let (scratch, file) = (tempfile::tempdir()?, &deployment.config.bundle);
        let mut gateway = deployment.open_or_scratch(scratch.path()).await?;
        let bundle = match gateway.bundle().await? {
            Some(in_force) => in_force,
            None => {
                let settings = sayso_gateway::Settings::scratch(&deployment.config, &deployment.base, scratch.path());
                gateway = sayso_gateway::Gateway::open(settings).await?;
                gateway.apply(file.clone()).await.map(|_| file.clone()).map_err(|error| deployment.explain(error))?
            }
        };
        if bundle.hash() != file.hash() {
            eprintln!(
                "warning: this is under the policy in force; `sayso apply` would replace it with {}",
                deployment.name
            );
        }
        let asker = match self.task {
            Some(task) => Asker::Task(task.trim().into()),
            None => Asker::New(
                crate::local::person(&bundle, self.person.as_deref())?,
                crate::local::agent(&bundle, self.agent.as_deref())?,
            ),
        };
        let (tool, arguments) = match self.shell {
            Some(command) => {
                let here = std::env::current_dir()?;
                let surroundings = Surroundings::new(Some(deployment), &here, &here)?;
                let arguments = surroundings.complete(HostTool::Shell, json!({ "command": command }));
                (HostTool::Shell.name().to_owned(), Json::of(&arguments))
            }
            None => (self.tool.context("name a tool")?, self.arguments),
        };
        let proposal = Proposal::new(tool.trim(), arguments, None, None).map_err(|why| anyhow!(why))?;
        let explanation = gateway.explain(asker, proposal).await;
        gateway.stop_upstreams().await;
        let explanation = explanation?;
        out.report(&explanation, words(&explanation))
    }
}

fn words(Explanation { decision, class, guardian, permission, checks, .. }: &Explanation) -> String {
    let headline = match (decision, permission) {
        (Decision::Allow, Some(id)) => {
            format!("allow: it would run (class {class}), under the standing permission {id}")
        }
        (Decision::Allow, None) => format!("allow: it would run (class {class})"),
        (Decision::Escalate, _) => {
            format!("escalate: it would wait for {} (class {class})", guardian.as_deref().unwrap_or(""))
        }
        (Decision::Deny, _) => "deny: it would not run".to_owned(),
    };
    let rows =
        checks.iter().map(|it| [it.name.to_string(), it.result.to_string(), it.reason.clone().unwrap_or_default()]);
    format!("{headline}\n\n{}", table(["CHECK", "RESULT", ""], rows, ""))
}
