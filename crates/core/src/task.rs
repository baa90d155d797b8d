//! A task: one person, one agent, one envelope, and what it has used of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wildmatch::WildMatch;

use crate::authority::{Authority, Party, Trust};
use crate::config::Limits;
use crate::ids::{ActionId, Digest, RecordId, Scope, TaskId, ToolName};
use crate::is_default;
use crate::json::Pointer;
use crate::metering::Meter;
use crate::money::{Money, Totals};
use crate::provenance::Exposure;
use crate::text::display_as_serialized;
use crate::time::{Period, Timestamp};

const MAX_EARLIER: usize = 32;

/// Fixed when the task opens. A later policy can take away from it, never add.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub tools: BTreeSet<ToolName>,
    /// Its person picked these tools from the agent's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_chosen_tools: bool,
    pub egress: BTreeSet<String>,
    /// The egress was written out, and so also holds for URLs in arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bounds_urls: bool,
    pub limits: Limits,
    /// By tool and argument: the keyed hash of the only value that it may have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pinned: BTreeMap<ToolName, BTreeMap<Pointer, Digest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_writes: Option<u64>,
}

/// What the person who opens a task takes away from it.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Narrowing {
    pub tools: Option<BTreeSet<ToolName>>,
    pub pinned: BTreeMap<ToolName, BTreeMap<Pointer, serde_json::Value>>,
    pub max_writes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub party: Party,
    /// Opened by a connection's first call, not by a person.
    pub implicit: bool,
    pub state: TaskState,
    pub scopes: BTreeSet<Scope>,
    pub steps: u64,
    #[serde(default, skip_serializing_if = "Totals::is_empty")]
    pub unapproved: Totals,
    #[serde(default, skip_serializing_if = "Totals::is_empty")]
    pub approved: Totals,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<ActionId>,
    /// The tasks that it carries on from, latest first. A retry finds its action there too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<TaskId>,
    /// Each action names the one before it, so a task's history needs no index.
    pub last_action: Option<ActionId>,
    /// The same for the agent's reads that were sent, which cards show.
    pub last_read: Option<ActionId>,
    /// Its opening, then each halt, resumption and closing.
    pub records: Vec<RecordId>,
    /// None until a model is called through Sayso.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meter: Option<Meter>,
    /// Its person has been the guardian at some time during it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
    /// How many it has added to conversations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exposure: Exposure,
    /// Its side effects that ran, or still may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writes: u64,
    active_at: Timestamp,
    wall_before: Period,
    /// When the wall clock last started; none while it is stopped.
    wall_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    #[default]
    Open,
    Halted,
    Closed,
}

display_as_serialized!(TaskState);

/// The unapproved value of one agent and person, by the hour, so that the last 24 hours can be summed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DailyValue(BTreeMap<i64, Totals>);

impl Envelope {
    pub fn reaches(&self, host: &str) -> bool {
        self.egress.contains(host) || self.egress.iter().any(|pattern| WildMatch::new(pattern).matches(host))
    }
}

impl Task {
    pub fn open(id: TaskId, party: Party, authority: &Authority<'_>, implicit: bool, now: Timestamp) -> Self {
        let (state, steps, unapproved, approved, pending, last_action, records, wall_before) = Default::default();
        let (scopes, wall_since) = (authority.scopes(), (!implicit).then_some(now));
        Self {
            id,
            party,
            implicit,
            state,
            scopes,
            steps,
            unapproved,
            approved,
            pending,
            earlier: Vec::new(),
            last_action,
            last_read: None,
            records,
            meter: None,
            private: authority.trust == Trust::Guardian,
            messages: 0,
            exposure: Exposure::default(),
            writes: 0,
            active_at: now,
            wall_before,
            wall_since,
        }
    }

    /// Takes over what an earlier task of the same connection has used, so that a wider policy resets no budget.
    pub fn carry_on_from(&mut self, earlier: &Self) {
        (self.steps, self.wall_before) = (earlier.steps, earlier.wall_before);
        (self.unapproved, self.approved) = (earlier.unapproved.clone(), earlier.approved.clone());
        self.last_read.clone_from(&earlier.last_read);
        self.meter.clone_from(&earlier.meter);
        self.earlier = [&earlier.id].into_iter().chain(&earlier.earlier).take(MAX_EARLIER).cloned().collect();
    }

    /// The agent's context outlives an implicit task, so what it has read does too.
    pub fn inherit_exposure(&mut self, earlier: &Self) {
        let lineage = (earlier.exposure.marks > 0).then(|| earlier.lineage().clone());
        self.exposure = earlier.exposure.clone();
        self.exposure.lineage = lineage;
        self.private |= earlier.private;
    }

    pub fn lineage(&self) -> &TaskId {
        self.exposure.lineage.as_ref().unwrap_or(&self.id)
    }

    /// A scope that is lost does not come back to this task.
    pub fn narrow(&mut self, authority: &Authority<'_>) {
        self.scopes.retain(|scope| authority.holds(scope));
        self.private |= authority.trust == Trust::Guardian;
    }

    pub fn wall(&self, now: Timestamp) -> Period {
        self.wall_since.map_or(self.wall_before, |since| self.wall_before + (now - since))
    }

    pub fn is_idle(&self, limits: &Limits, now: Timestamp) -> bool {
        self.implicit && self.state == TaskState::Open && self.pending.is_empty() && now - self.active_at >= limits.idle
    }

    pub fn step(&mut self, now: Timestamp) {
        self.steps += 1;
        self.active_at = now;
    }

    /// Time in calls counts even while the clock is stopped.
    pub fn spent_in_call(&mut self, duration: Period, now: Timestamp) {
        if self.wall_since.is_none() {
            self.wall_before = self.wall_before + duration;
        }
        self.active_at = now.max(self.active_at);
    }

    pub fn start_waiting(&mut self, action: ActionId, now: Timestamp) {
        self.pending.push(action);
        self.set_clock(now);
    }

    pub fn stop_waiting(&mut self, action: &ActionId, now: Timestamp) {
        self.pending.retain(|pending| pending != action);
        self.active_at = now;
        self.set_clock(now);
    }

    pub fn halt(&mut self, now: Timestamp) {
        self.state = TaskState::Halted;
        self.set_clock(now);
    }

    pub fn close(&mut self, now: Timestamp) {
        self.state = TaskState::Closed;
        self.set_clock(now);
    }

    /// A new allowance of steps, time, tokens and spend. The value already moved still counts.
    pub fn resume(&mut self, now: Timestamp) {
        (self.state, self.steps, self.wall_before, self.active_at) = (TaskState::Open, 0, Period::ZERO, now);
        self.meter = self.meter.as_ref().map(|_| Meter::default());
        self.set_clock(now);
    }

    fn set_clock(&mut self, now: Timestamp) {
        self.wall_before = self.wall(now);
        let running = !self.implicit && self.state == TaskState::Open && self.pending.is_empty();
        self.wall_since = running.then_some(now);
    }
}

impl DailyValue {
    /// Includes the whole hour in which the 24 began, so value stops counting late, never early.
    pub fn total(&self, now: Timestamp) -> Totals {
        self.0.range(hour(now) - 24..).flat_map(|(_, totals)| totals.iter()).collect()
    }

    pub fn add(&mut self, money: &Money, now: Timestamp) {
        self.0.retain(|past, _| *past >= hour(now) - 24);
        self.0.entry(hour(now)).or_default().add(money);
    }

    pub fn give_back(&mut self, money: &Money, charged_at: Timestamp) {
        if let Some(totals) = self.0.get_mut(&hour(charged_at)) {
            totals.subtract(money);
        }
    }
}

fn hour(at: Timestamp) -> i64 {
    at.seconds() / 3600
}
