//! What callers are shown of tasks, actions and requests.

use std::collections::BTreeSet;

use sayso_core::action::{Action, ActionState};
use sayso_core::card::{self, RedactedCard};
use sayso_core::checks::{Check, CheckResult, Decision};
use sayso_core::config::Bundle;
use sayso_core::ids::{ActionId, AgentId, Digest, PersonId, RequestId, Scope, TaskId, ToolName};
use sayso_core::json::Json;
use sayso_core::money::{Money, Totals};
use sayso_core::request::{Request, RequestKind, RequestState};
use sayso_core::task::{Envelope, Task, TaskState};
use sayso_core::time::{Period, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Error;
use crate::events::OutcomeView;
use crate::flows::options_of;
use crate::rows::Look;

const UNMETERED: &str = "unmetered";

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Action)]
pub struct ActionView {
    pub id: ActionId,
    pub task: TaskId,
    pub tool: ToolName,
    pub decision: Decision,
    pub state: ActionState,
    /// The first check that made the decision what it is.
    pub rule: Option<Check>,
    /// Why it is in this state, in words.
    pub reason: Option<String>,
    pub checks: Vec<CheckView>,
    /// The approval request, if there is one.
    pub request: Option<RequestId>,
    /// The upstream's MCP tool result.
    pub result: Option<Json>,
    /// For a released call: this caller may run it now. Only one caller is ever told so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub may_run: bool,
    /// What it moves, if its tool declares that.
    pub value: Option<String>,
    pub updated: Timestamp,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = CheckOutcome)]
pub struct CheckView {
    pub name: Check,
    pub result: CheckResult,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Task)]
pub struct TaskView {
    pub id: TaskId,
    pub state: TaskState,
    pub person: PersonId,
    pub agent: AgentId,
    pub scopes: BTreeSet<Scope>,
    pub tools: BTreeSet<ToolName>,
    pub steps: u64,
    pub max_steps: u64,
    pub wall: Period,
    pub max_wall: Period,
    /// What is used or reserved, or `unmetered` if none of its model calls has passed through Sayso.
    pub tokens: serde_json::Value,
    pub max_tokens: u64,
    pub spend: String,
    pub max_spend: Option<String>,
    /// The first source of untrusted content that it has read.
    pub exposed_by: Option<ToolName>,
    pub max_writes: Option<u64>,
    pub unapproved_value: Vec<String>,
    pub approved_value: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpenedTask {
    #[serde(flatten)]
    pub task: TaskView,
    /// For the agent. It is shown only here.
    pub token: String,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Request)]
pub struct RequestView {
    pub id: RequestId,
    pub code: String,
    pub kind: RequestKind,
    pub state: RequestState,
    pub guardian: PersonId,
    pub agent: AgentId,
    /// A request for access has no action, person or tool.
    pub action: Option<ActionId>,
    pub person: Option<PersonId>,
    pub tool: Option<ToolName>,
    pub value: Option<String>,
    pub expires: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<CardView>,
    /// What happened to the action after it was approved or withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<OutcomeView>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Card)]
pub struct CardView {
    pub text: String,
    /// An approval must quote it.
    pub digest: Digest,
    /// A question's.
    pub options: Vec<String>,
    /// False if a mask over a secret value could conceal part of what the call does.
    #[serde(skip)]
    pub can_approve: bool,
}

impl ActionView {
    pub(crate) fn new(action: &Action, result: Option<Json>, reason: Option<String>) -> Self {
        Self {
            id: action.id.clone(),
            task: action.task.clone(),
            tool: action.tool.clone(),
            decision: action.decision,
            state: action.state(),
            rule: action.rule,
            reason,
            checks: action.checks.iter().map(|(name, result)| CheckView { name, result }).collect(),
            request: action.request.clone(),
            result,
            may_run: false,
            value: action.value.as_ref().map(ToString::to_string),
            updated: action.recorded_at,
        }
    }
}

impl TaskView {
    pub(crate) fn new(task: &Task, envelope: &Envelope, now: Timestamp) -> Self {
        Self {
            id: task.id.clone(),
            state: task.state,
            person: task.party.person.clone(),
            agent: task.party.agent.clone(),
            scopes: task.scopes.clone(),
            tools: envelope.tools.clone(),
            steps: task.steps,
            max_steps: envelope.limits.steps,
            wall: task.wall(now).rounded(),
            max_wall: envelope.limits.wall,
            tokens: task.meter.as_ref().map_or(UNMETERED.into(), |meter| meter.tokens.into()),
            max_tokens: envelope.limits.tokens,
            spend: task.meter.as_ref().map_or(UNMETERED.into(), |meter| spent(&meter.spend, envelope)),
            max_spend: envelope.limits.spend.as_ref().map(ToString::to_string),
            exposed_by: task.exposure.untrusted.clone(),
            max_writes: envelope.max_writes,
            unapproved_value: task.unapproved.iter().map(|sum| sum.to_string()).collect(),
            approved_value: task.approved.iter().map(|sum| sum.to_string()).collect(),
        }
    }
}

impl RequestView {
    pub(crate) fn new(request: Request, now: Timestamp) -> Self {
        let state = request.state_at(now);
        let Request { id, code, kind, action, guardian, person, agent, tool, value, expires, .. } = request;
        let value = value.map(|value| value.to_string());
        Self { id, code, kind, state, action, guardian, person, agent, tool, value, expires, card: None, outcome: None }
    }
}

impl CardView {
    /// The exact card. None once it is erased.
    pub(crate) fn load(store: &mut impl Look, request: &Request) -> Result<Option<Self>, Error> {
        let Some(text) = store.read(request.card)?.private.card else { return Ok(None) };
        let digest = card::digest(&request.id, &text);
        Ok(Some(Self { text, digest, options: options_of(store, request)?, can_approve: true }))
    }

    /// Masks secret values. The digest still identifies the exact card.
    pub(crate) fn redact(self, request: &Request, bundle: &Bundle) -> Self {
        let host = bundle.host.as_ref();
        let RedactedCard { text, can_approve } = card::redact_card(&self.text, &request.code, host);
        let options = self.options.iter().map(|option| card::redact_text(option, host)).collect();
        Self { text, digest: self.digest, options, can_approve }
    }
}

fn spent(spend: &Totals, envelope: &Envelope) -> String {
    let spent = spend.iter().next().or_else(|| Some(envelope.limits.spend.as_ref()?.times(0)));
    spent.map_or_default(|it| Money { amount: it.amount.normalized(), ..it }.to_string())
}
