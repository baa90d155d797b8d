//! An action's life, from its decision to its outcome.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::authority::Party;
use crate::call::Call;
use crate::checks::{Check, Decision, Origin, Results, Verdict};
use crate::class::Class;
use crate::ids::{ActionId, Digest, PersonId, RecordId, RequestId, TaskId, TokenId, ToolName};
use crate::is_default;
use crate::json::Json;
use crate::money::Money;
use crate::text::display_as_serialized;
use crate::time::{Period, Timestamp};

/// How long a running action is its node's alone. The node renews this while the call lasts.
pub const LEASE: Period = Period::seconds(6);
/// Sendings of one action to an idempotent tool, the first included.
const MAX_ATTEMPTS: u32 = 3;
/// Upstreams forget idempotency keys, so after a long outage a resend is no longer safe.
const RESEND_WITHIN: Period = Period::hours(1);

/// Holds no personal data: that is in the records that it names, where it can be erased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    pub task: TaskId,
    pub party: Party,
    pub tool: ToolName,
    pub class: Class,
    pub decision: Decision,
    pub checks: Results,
    state: ActionState,
    /// Its records in order, the proposal first.
    pub records: Vec<RecordId>,
    /// When the last of them was written.
    pub recorded_at: Timestamp,
    /// The tokens that proposed or joined it, and so may read it.
    pub holders: Vec<TokenId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_read: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Money>,
    /// The record that holds its result, or the reason for its state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub told: Option<RecordId>,
    /// When it next needs attention: its request's deadline, its approval, or the end of its lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestId>,
    /// The question to the guardian about its unknown outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<Approval>,
    /// When its value was counted against a cap or a mandate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charged_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    attempts: u32,
    /// The tool as it was when the action was decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_digest: Option<Digest>,
    /// Keyed hashes: of its idempotency key, of what it asks for, and of the facts that the card pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meaning: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Digest>,
    /// The earlier action whose id it sends as `Idempotency-Key`, because it retries that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_key: Option<ActionId>,
    /// Why screening flagged its result, for a task that collects the result later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// Its records hide secrets, so its real arguments and result are kept encrypted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed: bool,
    /// Its personal data was erased, so none is recorded for it from now on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
    /// A caller has been told how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collected: bool,
    /// It is proven to have changed nothing.
    #[serde(default, rename = "released", skip_serializing_if = "is_default")]
    pub voided: bool,
    /// Its client has said how running it went.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported: bool,
    /// The action that this one serves: the one that it reverses, or reads pinned facts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serves: Option<ActionId>,
    /// The actions that serve this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lookups: Vec<ActionId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compensations: Vec<ActionId>,
    /// Kept while it waits for approval, so that its call still joins the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<crate::traceparent::TraceParent>,
    /// A hash of the MCP session id of the client that proposed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_session: Option<Digest>,
    /// Its scores and reviews. They stay out of its story, which a reviewer reads blind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<RecordId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActionState {
    Denied,
    Pending,
    Rejected,
    Expired,
    Withdrawn,
    Running,
    Succeeded,
    Failed,
    Unknown,
    Compensated,
    /// Left to the agent's client to run. Sayso knows only what that reports.
    Released,
}

display_as_serialized!(ActionState);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub by: PersonId,
    pub fresh_until: Timestamp,
}

/// Leave to send one action once. It cannot be cloned, and only `Action::dispatch` makes one.
#[derive(Debug)]
pub struct Dispatch {
    action: ActionId,
    attempt: u32,
    upstream_key: Option<ActionId>,
}

/// What came of sending a call.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The tool's own result, which may report an error.
    Answered { result: Json, is_error: bool },
    /// It never left, or was turned away before it could run.
    NoEffect(String),
    /// The upstream reported a failure, with no proof that nothing happened.
    Failed(String),
    /// It left, and no usable answer came back.
    Lost(String),
    /// It is not Sayso's to run.
    Released,
}

impl ActionState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

impl Action {
    pub fn decided(id: ActionId, task: TaskId, party: Party, call: &Call, verdict: &Verdict, now: Timestamp) -> Self {
        let compiled = call.tool.as_ref().and_then(|tool| tool.compiled.as_ref().ok());
        Self {
            id,
            task,
            party,
            tool: call.proposal.tool.clone(),
            class: call.class,
            decision: verdict.decision(),
            checks: verdict.results(),
            state: if verdict.decision() == Decision::Deny { ActionState::Denied } else { ActionState::Pending },
            records: Vec::with_capacity(4),
            recorded_at: now,
            holders: Vec::new(),
            origin: Origin::Agent,
            previous: None,
            previous_read: None,
            rule: verdict.rule(),
            value: call.value.clone(),
            told: None,
            due: None,
            request: None,
            question: None,
            approval: None,
            charged_at: None,
            attempts: 0,
            tool_digest: compiled.map(|compiled| compiled.digest.clone()),
            key: None,
            meaning: None,
            pinned: None,
            upstream_key: None,
            flag: None,
            sealed: false,
            erased: false,
            collected: false,
            voided: false,
            reported: false,
            serves: None,
            lookups: Vec::new(),
            compensations: Vec::new(),
            traceparent: call.proposal.traceparent.filter(|_| verdict.decision() == Decision::Escalate),
            client_session: call.proposal.client_session.clone(),
            scores: Vec::new(),
        }
    }

    pub fn state(&self) -> ActionState {
        self.state
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, ActionState::Failed | ActionState::Unknown)
    }

    pub fn approval(&self) -> Option<&Approval> {
        self.approval.as_ref()
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    pub fn approve(&mut self, approval: Approval, now: Timestamp) {
        if self.state == ActionState::Pending {
            (self.approval, self.due) = (Some(approval), Some(now));
        }
    }

    /// Ends a pending action without sending anything: a refusal, or a question that has its answer.
    pub fn end_unsent(&mut self, state: ActionState) {
        if self.state == ActionState::Pending {
            (self.state, self.due) = (state, None);
        }
    }

    /// Moves to `running` if `verdict`, made just now for `call`, and any approval still permit it.
    pub fn dispatch(&mut self, call: &Call, verdict: &Verdict, now: Timestamp) -> Result<Dispatch, String> {
        if verdict.decision() != Decision::Allow {
            return Err(verdict.reason().unwrap_or("it is not allowed").to_owned());
        }
        let tool = call.tool.as_ref().ok_or("the tool is gone")?;
        if tool.compiled.as_ref().ok().map(|compiled| &compiled.digest) != self.tool_digest.as_ref() {
            return Err(format!("the definition or settings of {} changed after it was decided", tool.name));
        }
        match (self.state, self.decision, &self.approval) {
            (ActionState::Pending, Decision::Allow, _) => {}
            (ActionState::Pending, Decision::Escalate, None) => return Err("it has not been approved".to_owned()),
            (_, _, Some(approval)) if now > approval.fresh_until => return Err("its approval is too old".to_owned()),
            (ActionState::Pending, Decision::Escalate, Some(_)) => {}
            (ActionState::Running, ..) if now - self.recorded_at > RESEND_WITHIN => {
                return Err("it is too old".to_owned());
            }
            (ActionState::Running, ..) if tool.settings.idempotent && self.attempts < MAX_ATTEMPTS => {}
            _ => return Err("it may not be sent again".to_owned()),
        }
        (self.state, self.due, self.attempts) = (ActionState::Running, Some(now + LEASE), self.attempts + 1);
        Ok(Dispatch { action: self.id.clone(), attempt: self.attempts, upstream_key: self.upstream_key.clone() })
    }

    /// Whether an outcome of this attempt still has something to say. A late success outweighs any guess.
    pub fn awaits(&self, attempt: u32, outcome: &Outcome) -> bool {
        match (self.state, outcome) {
            (
                ActionState::Running | ActionState::Unknown | ActionState::Failed,
                Outcome::Answered { is_error: false, .. },
            ) => true,
            (ActionState::Running, _) => attempt == self.attempts,
            _ => false,
        }
    }

    /// Whether `outcome` leaves open that the effect happened. A resend that fails says nothing of the first sending.
    pub fn is_left_unknown_by(&self, outcome: &Outcome) -> bool {
        self.class.is_side_effect()
            && match outcome {
                Outcome::Answered { is_error: false, .. } | Outcome::Released => false,
                Outcome::Answered { .. } | Outcome::NoEffect(_) | Outcome::Failed(_) => self.attempts > 1,
                Outcome::Lost(_) => true,
            }
    }

    pub fn finish(&mut self, outcome: &Outcome) {
        self.due = None;
        self.state = match outcome {
            Outcome::Answered { is_error: false, .. } => ActionState::Succeeded,
            Outcome::Released => ActionState::Released,
            _ if self.is_left_unknown_by(outcome) => ActionState::Unknown,
            _ => ActionState::Failed,
        };
        self.tool_digest = None;
    }

    /// Takes a person's word on an unknown outcome.
    pub fn settle(&mut self, happened: bool) -> Result<(), String> {
        if self.state != ActionState::Unknown {
            return Err(format!("only an unknown action can be settled, and this one is {}", self.state));
        }
        self.state = if happened { ActionState::Succeeded } else { ActionState::Failed };
        Ok(())
    }

    /// Whether a caller who comes for it now may run a released call: once, and while any approval is fresh.
    pub fn may_hand_over(&self, now: Timestamp) -> bool {
        let until = self.approval.as_ref().map_or(self.recorded_at + LEASE, |approval| approval.fresh_until);
        self.state == ActionState::Released && !self.collected && now <= until
    }

    pub fn mark_compensated(&mut self) {
        self.state = ActionState::Compensated;
    }

    /// Whether an identical call with no key, in the same task, is a retry of this action.
    pub fn is_joinable(&self) -> bool {
        match self.state {
            ActionState::Pending | ActionState::Running | ActionState::Unknown => true,
            ActionState::Succeeded
            | ActionState::Failed
            | ActionState::Rejected
            | ActionState::Compensated
            | ActionState::Released => !self.collected,
            ActionState::Denied | ActionState::Expired | ActionState::Withdrawn => false,
        }
    }
}

impl Dispatch {
    pub fn action(&self) -> &ActionId {
        &self.action
    }

    pub fn idempotency_key(&self) -> &str {
        self.upstream_key.as_ref().unwrap_or(&self.action)
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}
