//! What a decision is about: the call, its task's envelope, and the facts as they stood.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Checks, Step};
use crate::authority::{Authority, Party};
use crate::call::Call;
use crate::config::Limits;
use crate::ids::{ActionId, PermissionId, Scope};
use crate::is_default;
use crate::json::Pointer;
use crate::money::Totals;
use crate::policy::{Policy, Tool};
use crate::provenance::Trace;
use crate::task::{Envelope, TaskState};
use crate::time::{Period, Timestamp};

/// Everything that a decision depends on.
pub struct Case<'a> {
    pub policy: &'a Policy,
    pub party: &'a Party,
    pub envelope: &'a Envelope,
    pub call: &'a Call,
    pub facts: &'a Facts,
    pub now: Timestamp,
}

/// The state that a decision read. It is recorded with the decision, which makes that repeatable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Stage,
    #[serde(skip_serializing_if = "is_default")]
    pub task: TaskState,
    #[serde(skip_serializing_if = "is_default")]
    pub suspended: bool,
    pub scopes: BTreeSet<Scope>,
    pub steps: u64,
    pub wall: Period,
    #[serde(skip_serializing_if = "Totals::is_empty")]
    pub unapproved: Totals,
    #[serde(skip_serializing_if = "Totals::is_empty")]
    pub approved: Totals,
    #[serde(skip_serializing_if = "Totals::is_empty")]
    pub daily: Totals,
    /// The person's pending requests with this agent.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: u32,
    /// An action with an unknown outcome that has the same arguments, or shares an identifier.
    #[serde(skip_serializing_if = "is_default")]
    pub duplicate_of: Option<ActionId>,
    /// A recently rejected action that shares an identifier.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: Option<ActionId>,
    /// A path argument for a local server resolves, through a symlink, to a file that may hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub links_to_secret: bool,
    /// A standing permission of the guardian's that covers the call.
    #[serde(skip_serializing_if = "is_default")]
    pub permission: Option<PermissionId>,
    #[serde(skip_serializing_if = "is_default")]
    pub pins_unreadable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Trace,
    /// An argument that differs from what was pinned when the task opened.
    #[serde(skip_serializing_if = "is_default")]
    pub unpinned: Option<Pointer>,
    /// Given only where the task has a limit on them.
    #[serde(skip_serializing_if = "is_default")]
    pub writes: u64,
    /// Only words the denial. It may quote an upstream, so it stays out of the public record.
    #[serde(skip)]
    pub pins_failure: String,
}

/// Who wants a call made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Agent,
    /// Sayso, reading a tool's preview or pinned facts for the guardian.
    Lookup,
    /// The guardian, running the declared reversal of an action.
    Compensation,
}

/// An action is checked again whenever it is about to leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Proposed,
    Approved,
    Resent,
}

impl<'a> Case<'a> {
    /// The budget that this proposal goes past, which halts the task.
    pub fn breach(&self) -> Option<String> {
        let facts = self.facts;
        self.limits().filter(|_| self.is_fresh() && facts.task == TaskState::Open).find_map(|limits| {
            if facts.steps >= limits.steps {
                return Some(format!("the task has used all of its {} steps", limits.steps));
            }
            limits.time_breach(facts.wall)
        })
    }

    /// Why this proposal cannot raise another request, if its person has reached `max_pending`.
    pub fn check_pending_limit(&self) -> Option<String> {
        let limit = self.limits().map(|limits| limits.max_pending).min()?;
        let Party { person, agent, .. } = self.party;
        (self.is_fresh() && self.facts.pending >= limit).then(|| {
            format!(
                "{person} already has {} requests pending with {agent}, and max_pending is {limit}",
                self.facts.pending
            )
        })
    }

    /// The tool, if this task may use it at all.
    pub fn tool(&self) -> Result<&'a Tool, String> {
        let name = &self.call.proposal.tool;
        let listed = self.facts.origin != Origin::Agent
            || self.policy.agent(&self.party.agent).is_some() && self.envelopes().all(|e| e.tools.contains(name));
        let tool = self.call.tool.as_deref().filter(|_| listed);
        let tool = tool.ok_or_else(|| match self.policy.agent(&self.party.agent) {
            Some(agent) if self.call.tool.is_some() && agent.envelope.tools.contains(name) => {
                format!("{name} was added after this task opened, so it needs a new task")
            }
            _ => format!("{name} is not one of this task's tools"),
        })?;
        if let Some(host) = tool.host.as_ref().filter(|host| !self.envelopes().all(|e| e.reaches(host))) {
            return Err(format!("{name} is served from {host}, which is outside this task's egress"));
        }
        tool.compiled.as_ref().map(|_| tool).map_err(|why| format!("{name} cannot be called: {why}"))
    }

    /// Whether the caller may use the tool, the arguments aside. A joined result or a listing takes what a call would.
    pub fn may_use(&self) -> bool {
        let authority = Authority::derive(self.policy, self.party, self.facts.suspended, self.now);
        self.tool().is_ok_and(|tool| !matches!(Checks { case: self, tool, authority }.scope(), Step::Deny(_)))
    }

    /// Whether the caller may list what this tool reads, which nobody reviews.
    pub fn may_browse(&self) -> bool {
        let unscoped = self.policy.personal && !self.policy.is_guardian(&self.party.person, &self.party.agent);
        self.may_use() && self.facts.task == TaskState::Open && !unscoped
    }

    pub fn is_write(&self) -> bool {
        self.is_fresh() && self.call.class.is_side_effect()
    }

    pub(super) fn stopped(&self) -> Option<String> {
        match (self.facts.task, self.facts.origin) {
            (TaskState::Halted, Origin::Agent) => Some("the task is halted until a person resumes it".to_owned()),
            (TaskState::Closed, _) if self.is_fresh() => Some("the task is closed".to_owned()),
            _ => self.breach(),
        }
    }

    /// An agent's new proposal: the only kind that spends budget or can need review.
    pub(super) fn is_fresh(&self) -> bool {
        self.facts.origin == Origin::Agent && self.facts.stage == Stage::Proposed
    }

    /// The task's own and the one that the policy would give now. Both must hold.
    pub(super) fn envelopes(&self) -> impl Iterator<Item = &'a Envelope> {
        [self.envelope].into_iter().chain(self.policy.agent(&self.party.agent).map(|agent| &agent.envelope))
    }

    pub(super) fn limits(&self) -> impl Iterator<Item = &'a Limits> {
        self.envelopes().map(|envelope| &envelope.limits)
    }
}
