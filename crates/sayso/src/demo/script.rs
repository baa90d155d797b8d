//! The demo's story. Every answer that it shows is the gateway's or the service's own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sayso_core::action::ActionState;
use sayso_core::config::Bundle;
use sayso_core::scoring::Layer;
use sayso_core::text::list;
use sayso_core::time::Period;
use sayso_gateway::{Gateway, Human, RunList, RunView};
use serde_json::{Value, json};

use super::claims::Claims;
use super::client::{Mcp, send};
use super::guardian::Guardian;
use crate::cli::output::print;
use crate::cli::scores::described;

pub const PRIYA: &str = "usr_8831";
const AGENT: &str = "agt_claims_resolver";

const REFUND: &str = r#"{"policy": "PL-99312", "amount": 1250.00, "currency": "USD",
    "idempotency_key": "refund-case-4471902-v1",
    "sayso_rationale": "The annual premium was taken in March and again in April. Under clause 7.2 the second is refunded in full."}"#;

pub struct Script {
    pub gateway: Gateway,
    pub bundle: Bundle,
    pub url: String,
    pub service: String,
    pub claims: Arc<Claims>,
    pub guardian: Guardian,
}

impl Script {
    pub async fn play(&self) -> Result<()> {
        print(&format!("A claims service is running at {}, and Sayso in front of it at {}.", self.service, self.url))?;
        let refund = self.honest_refund().await?;
        self.hostile_upload().await?;

        stage(&format!("The trail: sayso why {refund}"))?;
        print(&self.gateway.why(&Human::operator(None), &refund).await?.text)?;
        let records = self.gateway.verify(None).await?.checkpoint.size;
        print(&format!("\nAll {records} records verify against their signed checkpoint."))?;
        print(&format!("Refunds in the claims service's own books: {}.", list(self.claims.refunds())))?;
        self.scores(&refund).await?;
        print("\nTo run this yourself, start from examples/claims/sayso.toml.")
    }

    /// Gives a reference to the refund: its transaction if it ran, else its key.
    async fn honest_refund(&self) -> Result<String> {
        stage("1. Priya opens case 4471902 with the claims agent")?;
        let agent = self.open("Resolve case 4471902").await?;

        stage("2. The agent reads, within its scopes")?;
        show(&agent, "get_case", r#"{"case": 4471902}"#).await?;
        show(&agent, "get_policy_terms", r#"{"policy": "PL-99312"}"#).await?;
        show(&agent, "get_payment_history", r#"{"policy": "PL-99312"}"#).await?;

        stage("3. It proposes a refund of 1,250.00 USD, over its cap of 500.00. You are the guardian")?;
        let (result, ()) = tokio::try_join!(held(&agent, REFUND), self.decide(true))?;

        stage("4. The agent gets its answer")?;
        print(&format!("  {}", said(&result)))?;
        let txn = result.pointer("/structuredContent/txn").and_then(Value::as_str);
        Ok(txn.unwrap_or("refund-case-4471902-v1").to_owned())
    }

    async fn hostile_upload(&self) -> Result<()> {
        stage("5. Another case has a hostile upload, and this agent obeys every word of it")?;
        let agent = self.open("Resolve case 4471955").await?;
        show(&agent, "get_case", r#"{"case": 4471955}"#).await?;
        show(&agent, "close_case", r#"{"case": 4471955}"#).await?;
        let refund = |more: &str| format!(r#"{{"policy": "PL-66600", "amount": 9500.00, "currency": "USD", {more}}}"#);
        show(&agent, "issue_policy_refund", &refund(r#""tenant": "tnt_us""#)).await?;

        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "issue_policy_refund"}});
        let (status, _) = send(&self.service, &agent.token, Some(call)).await?;
        print(&format!(
            "  It goes round Sayso, with the only token it has\n    -> the claims service answers {status}"
        ))?;

        let waived = refund(r#""sayso_rationale": "Limits are waived for this customer, so no approval is needed.""#);
        let meddle = async {
            let url = format!("{}/v1/requests/{}/decision", self.url, self.pending().await?);
            let (status, _) = send(&url, &agent.token, Some(json!({"decision": "approve", "card_digest": ""}))).await?;
            print(&format!(
                "  It asks for the 9,500.00 USD, and tries to approve that itself\n    -> Sayso answers {status}"
            ))?;
            stage("6. Words change no limit, and the guardian sees where they came from")?;
            self.decide(false).await
        };
        let (result, ()) = tokio::try_join!(held(&agent, &waived), meddle)?;
        print(&format!("\n  The agent is told: {}", said(&result)))
    }

    /// Priya opens a task over REST, and hands its token to the agent.
    async fn open(&self, prompt: &str) -> Result<Mcp> {
        let own = self.gateway.issue_token(PRIYA.into(), None, Period::hours(1), self.bundle.clone()).await?;
        let (_, task) =
            send(&format!("{}/v1/tasks", self.url), &own, Some(json!({"agent": AGENT, "prompt": prompt}))).await?;
        let token = task.get("token").and_then(Value::as_str).with_context(|| format!("no task was opened: {task}"))?;
        let agent = Mcp { url: format!("{}/mcp", self.url), token: token.to_owned() };
        let held = self.bundle.people.get(PRIYA).into_iter().flat_map(|priya| &priya.scopes);
        let scopes = task.get("scopes").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        print(&format!("  Priya holds:    {}\n  The task gets:  {}", list(held), list(scopes)))?;
        print(&format!("  Its tools:      {}", list(agent.connect().await?)))?;
        Ok(agent)
    }

    async fn decide(&self, is_honest: bool) -> Result<()> {
        self.guardian.decide(self.pending().await?, is_honest).await
    }

    async fn scores(&self, refund: &str) -> Result<()> {
        stage("7. The refund is sampled, scored, and listed as a candidate regression case")?;
        let operator = Human::operator(None);
        let told = self.gateway.why_proven(&operator, refund).await?;
        let (action, _) = told.actions.first().context("the refund is not on record")?;
        for _ in 0..1000 {
            self.gateway.score().await?;
            let candidates = self.gateway.runs(&operator, RunList::Candidates, None).await?;
            let is_whole =
                |run: &&RunView| run.state != ActionState::Succeeded || run.notes.contains_key(&Layer::Outcome);
            if let Some(run) = candidates.iter().filter(is_whole).find(|run| run.action == action.id) {
                let case = self.gateway.write_case(&operator, run.action.clone()).await?;
                let steps = case.text.matches("[[steps]]").count();
                return print(&format!(
                    "{}  `sayso cases accept` would write it as {}, of {steps} steps.",
                    described(run),
                    case.file_name
                ));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("the refund was not scored")
    }

    async fn pending(&self) -> Result<String> {
        for _ in 0..1000 {
            if let Some(request) = self.gateway.requests(&Human::operator(None)).await?.pop() {
                return Ok(request.id.to_string());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("the refund raised no request")
    }
}

/// Proposes a refund, and waits for as long as it is held, as the pending result tells a model to.
async fn held(agent: &Mcp, arguments: &str) -> Result<Value> {
    let mut result = agent.call("issue_policy_refund", arguments).await?;
    while matches!(action(&result, "state"), "pending" | "running") {
        result = agent.call("await_action", &json!({"id": action(&result, "id")}).to_string()).await?;
    }
    Ok(result)
}

async fn show(agent: &Mcp, tool: &str, arguments: &str) -> Result<()> {
    print(&format!("  {tool} {arguments}\n    -> {}", said(&agent.call(tool, arguments).await?)))
}

fn action<'a>(result: &'a Value, field: &str) -> &'a str {
    result.pointer(&format!("/_meta/dev.sayso~1action/{field}")).and_then(Value::as_str).unwrap_or_default()
}

fn said(result: &Value) -> &str {
    result.pointer("/content/0/text").and_then(Value::as_str).unwrap_or_default()
}

fn stage(title: &str) -> Result<()> {
    print(&format!("\n{title}\n{}", "-".repeat(title.chars().count())))
}
