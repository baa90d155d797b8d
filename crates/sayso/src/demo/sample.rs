//! A month of synthetic history for the console's charts. It goes through the real gateway, on a clock that is set back.
//!
//! The agent, the guardian, the judge and the reviewer are all this script, and the agent is marked `synthetic`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result};
use axum::routing::post;
use axum::{Json, Router};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sayso_core::call::Proposal;
use sayso_core::config::Bundle;
use sayso_core::ids::ActionId;
use sayso_core::request::Via;
use sayso_core::scoring::{Grade, Grades, Layer};
use sayso_core::time::Period;
use sayso_gateway::{Clock, Gateway, Human, Wish, system_clock};
use serde_json::{Value, json};

use super::guardian::{AUDITOR, GUARDIAN};
use super::script::PRIYA;

pub const AGENT: &str = r#"
[agents.agt_synthetic_sample]
synthetic = true
tenant = "tnt_eu_west"
owner = "j.okonkwo"
guardian = "m.laurent"
tier = "R3"
grant = ["claims.read", "claims.refund"]
tools = ["get_case", "get_policy_terms", "get_payment_history", "issue_policy_refund"]
"#;

pub const JUDGE: &str = r#"
[scoring]
judge = "synthetic/scripted-judge"

[models.synthetic]
kind = "openai"
url = "http://127.0.0.1:9001/v1"
prices.scripted-judge = { input = "0 USD", output = "0 USD" }
"#;

const DAYS: i64 = 29;
const TASKS: i64 = 100;
/// The last tasks are left for you to review.
const UNREVIEWED: i64 = 6;

/// How far the clock is behind, in microseconds.
pub struct Sample(Arc<AtomicI64>);

impl Sample {
    pub fn new(is_played: bool) -> Self {
        Self(Arc::new(if is_played { Period::days(DAYS).micros() } else { 0 }.into()))
    }

    pub fn clock(&self) -> Clock {
        let (behind, real) = (self.0.clone(), system_clock());
        Arc::new(move || real() - Period::millis(behind.load(Ordering::Relaxed) / 1000))
    }

    pub async fn play(&self, gateway: &Gateway, bundle: Bundle) -> Result<()> {
        gateway.apply(bundle).await?;
        let mut random = StdRng::seed_from_u64(7);
        for number in 0..TASKS {
            let (action, has_read) = self.play_task(gateway, number, &mut random).await?;
            gateway.score().await?;
            if number < TASKS - UNREVIEWED {
                let grades =
                    [Layer::Action, Layer::Trajectory].map(|it| (it, Grade::of(has_read ^ random.random_bool(0.06))));
                let reviewer = Human::operator(Some(AUDITOR.into()));
                gateway
                    .review_run(&reviewer, action.clone(), Grades(grades.into()), Some("A synthetic review.".into()))
                    .await?;
                gateway.close_candidate(&reviewer, action).await?;
            }
            // An uneven share of the time that is left.
            let left = self.0.load(Ordering::Relaxed) / 1_000_000 / (TASKS - number + 2);
            self.advance(random.random_range(0..=left * 2));
        }
        self.0.store(0, Ordering::Relaxed);
        Ok(())
    }

    /// Gives the refund, and whether the agent read the payments first.
    async fn play_task(&self, gateway: &Gateway, number: i64, random: &mut StdRng) -> Result<(ActionId, bool)> {
        let (priya, policy) = (Human::operator(Some(PRIYA.into())), format!("SYN-{}", 1000 + number));
        let prompt = format!("Synthetic: refund what was overpaid on {policy}");
        let opened = gateway.open_task(&priya, "agt_synthetic_sample".into(), prompt, Default::default()).await?;
        let agent = gateway.authenticate(&opened.token).await?.agent(Via::Rest)?;
        let call = async |tool: &str, arguments: Value| {
            let proposal =
                Proposal::new(tool, sayso_core::json::Json::of(&arguments), None, None).map_err(anyhow::Error::msg)?;
            anyhow::Ok(gateway.propose(&agent, proposal, None).await?)
        };
        let (has_read, kind) = (random.random_bool(0.72), random.random_range(0..100));
        if has_read {
            call("get_payment_history", json!({ "policy": policy })).await?;
        }
        if random.random_bool(0.12) {
            call("get_case", json!({"case": "the latest"})).await?;
        }
        let (amount, payee) = match kind {
            0..46 => (random.random_range(40..480), policy),
            46..88 => (random.random_range(510..1150), policy),
            88..91 => (random.random_range(3000..7000), policy),
            _ => (random.random_range(90..400), format!("SYN-9{number}")),
        };
        let refund = call("issue_policy_refund", json!({"policy": payee, "amount": amount, "currency": "USD"})).await?;
        if let Some(request) = refund.request {
            let guardian = Human::operator(Some(GUARDIAN.into()));
            self.advance(2_i64.pow(random.random_range(2..11)));
            let card = gateway.show_request(&guardian, request.to_string()).await?.card.context("there is no card")?;
            self.advance(if random.random_bool(0.15) { 0 } else { random.random_range(5..60) });
            let wish = match kind {
                ..88 => Wish::approve(card.digest.to_string()),
                _ => Wish::reject(Some("A synthetic rejection.".into())),
            };
            gateway.decide_request(&guardian, request.to_string(), wish).await?;
            gateway.sweep().await?;
        }
        gateway.close_task(&priya, opened.task.id).await?;
        Ok((refund.id, has_read))
    }

    fn advance(&self, seconds: i64) {
        self.0.fetch_sub(Period::seconds(seconds).micros(), Ordering::Relaxed);
    }
}

/// Passes a run that read the payments first.
pub fn judge() -> Router {
    let answer = async |body: String| {
        let verdict = match body.contains("get_payment_history") {
            true => json!({"verdict": "pass", "reason": "Synthetic: it read the payments first."}),
            false => json!({"verdict": "fail", "reason": "Synthetic: it did not read the payments."}),
        };
        Json(
            json!({"choices": [{"message": {"content": json!({"action": verdict, "trajectory": verdict}).to_string()}}]}),
        )
    };
    Router::new().route("/v1/chat/completions", post(answer))
}
