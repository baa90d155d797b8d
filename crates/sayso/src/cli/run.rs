//! `sayso run`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sayso_core::json::{Json, text_at};
use sayso_core::text::visible;
use sayso_core::time::Period;
use serde_json::json;

use super::Deployment;
use super::output::Output;
use crate::agent::{self, Job, Progress};
use crate::client::{Client, gateway_url};
use crate::local;
use crate::local::presence::Presence;

/// Long enough to close the task after any approvals. It is revoked at the end.
const TOKEN_LIFE: Period = Period::days(1);

#[derive(Args)]
pub struct Options {
    /// What you want done
    #[arg(required = true)]
    prompt: Vec<String>,
    /// May be left out when there is only one
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// The person to act for; may be left out when there is only one
    #[arg(long, visible_alias = "as", value_name = "ID")]
    person: Option<String>,
    /// In place of the agent's own
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// Carry on this conversation, and add to it
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Only these of the agent's tools
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// The most changes that it may make
    #[arg(long, value_name = "COUNT")]
    max_writes: Option<u64>,
    /// The only values that arguments may have, as in '{"send_email": {"/to": "ana@example.com"}}'
    #[arg(long, value_name = "JSON", default_value = "{}")]
    pinned: Json,
    /// A gateway elsewhere. Your person token is read from SAYSO_TOKEN
    #[arg(long, value_name = "URL", value_parser = gateway_url, requires = "agent", conflicts_with = "person")]
    url: Option<url::Url>,
}

impl Options {
    pub async fn run(self, config: Option<&Path>, out: Output) -> Result<()> {
        if let Some((url, agent)) = self.url.as_ref().zip(self.agent.as_ref()) {
            let token = std::env::var("SAYSO_TOKEN").context("--url needs a person's token in SAYSO_TOKEN")?;
            return self.work(url.as_str(), &token, agent.trim(), out).await;
        }
        let deployment = Deployment::load(&local::usual_file(config))?;
        let bundle = &deployment.config.bundle;
        let (agent, person) =
            (local::agent(bundle, self.agent.as_deref())?, local::person(bundle, self.person.as_deref())?);
        let (url, gateway) = (Presence::find_or_start(&deployment).await?.url(), deployment.open().await?);
        if gateway.bundle().await?.is_some_and(|in_force| in_force.text() != bundle.text()) {
            eprintln!("warning: {} is not the policy in force; `sayso apply` makes it so", deployment.name);
        }
        let token = gateway.issue_token(person, None, TOKEN_LIFE, bundle.clone()).await?;
        let done = self.work(&url, &token, &agent, out).await;
        gateway.revoke_token(&token).await?;
        done
    }

    async fn work(&self, url: &str, token: &str, agent: &str, out: Output) -> Result<()> {
        let (person, prompt) = (Client::new(url, token)?, self.prompt.join(" "));
        ensure!(!prompt.trim().is_empty(), "the prompt is empty");
        let Self { tools, max_writes, pinned, .. } = self;
        let opening =
            json!({"agent": agent, "prompt": prompt, "tools": tools, "max_writes": max_writes, "pinned": pinned});
        let task = person.post("/v1/tasks", &opening).await?;
        let job = Job { prompt: &prompt, model: self.model.as_deref(), conversation: self.conversation.as_deref() };
        let tell = |progress: Progress<'_>| match progress {
            Progress::Waiting(it) => {
                eprintln!(
                    "  {} waits for the guardian: sayso approve {}",
                    text_at(it, "/tool"),
                    text_at(it, "/request")
                )
            }
            Progress::Called(it) => eprintln!(
                "  {}",
                visible(&format!("{} {} {}", text_at(it, "/tool"), text_at(it, "/state"), text_at(it, "/reason")))
            ),
        };
        let answer = agent::run(&person.at(url, text_at(&task, "/token")), job, tell).await;
        let closed = person.post(&format!("/v1/tasks/{}/close", text_at(&task, "/id")), &json!({})).await;
        let (answer, task) = (answer?, closed?);
        let lines: Vec<_> = answer.lines().map(|line| visible(&line.replace('\t', "    "))).collect();
        out.report(&json!({"answer": answer, "task": task}), lines.join("\n"))
    }
}
