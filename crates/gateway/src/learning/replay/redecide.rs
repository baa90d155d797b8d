//! Deciding recorded calls again, by the same function that decided them.

use std::borrow::Cow;
use std::collections::HashMap;

use sayso_core::authority::{Authority, Party};
use sayso_core::call::{Call, Proposal};
use sayso_core::checks::{Case, Check, Decision, Facts, Origin, Verdict, decide};
use sayso_core::ids::TaskId;
use sayso_core::money::{Money, Totals};
use sayso_core::task::{DailyValue, Envelope, TaskState};
use sayso_core::time::Timestamp;

use super::history::{Page, Recorded};
use super::{Change, Replay, Shift};

/// The tasks and parties whose totals are followed at once. One that has been quiet for longer is forgotten.
const FOLLOWED: usize = 20_000;

#[derive(Default)]
pub struct Redecider {
    pub so_far: Replay,
    tasks: Recent<TaskId, Diverged>,
    days: Recent<Party, Moved<DailyValue>>,
}

/// How a task would have differed from its record.
#[derive(Default)]
struct Diverged {
    unapproved: Moved<Totals>,
    /// What ran unreviewed and now asks first. It is taken for approved, since the later history has it.
    approved: Totals,
    /// What is no longer asked about, each with the time from which the record counts it as approved.
    unasked: Vec<(Timestamp, Money)>,
    /// The denial that halted it is no longer one.
    is_spared: bool,
}

/// How changed decisions have shifted a total of unapproved value, which later decisions depend on.
#[derive(Default)]
struct Moved<T> {
    added: T,
    removed: T,
}

/// Two generations, so that memory stays the same however long the log is.
struct Recent<K, V>(HashMap<K, V>, HashMap<K, V>);

impl Redecider {
    pub fn take(&mut self, page: Page) -> Vec<Change> {
        let changes = page.decisions.into_iter().filter_map(|recorded| self.compare(recorded)).collect();
        self.so_far.by_rule.sort_by_key(|shift| std::cmp::Reverse(shift.count));
        self.so_far.percent = page.percent;
        self.so_far.provenance_differs |= page.provenance_differs;
        changes
    }

    fn compare(&mut self, mut recorded: Recorded) -> Option<Change> {
        let (party, from) = (recorded.proposed.party(), recorded.decided.decision);
        let again = self
            .decide_again(&mut recorded, &party)
            .filter(|(verdict, _)| !recorded.is_masked || verdict.decision() == from);
        *(if again.is_some() { &mut self.so_far.replayed } else { &mut self.so_far.unreplayable }) += 1;
        let (verdict, value) = again.filter(|(verdict, _)| verdict.decision() != from)?;
        let (Recorded { proposed, decided, approved_at, .. }, to) = (recorded, verdict.decision());
        if let Some(approved) = approved_at.zip(decided.value.clone()) {
            self.tasks.entry(&proposed.task).unasked.push(approved);
        }
        let (rule, value) = (if to > from { verdict.rule() } else { decided.rule }, value.or(decided.value));
        let same = self.so_far.by_rule.iter().position(|it| (it.from, it.to, it.rule) == (from, to, rule));
        let same = same.unwrap_or_else(|| {
            self.so_far.by_rule.push(Shift { from, to, rule, count: 0, value: Totals::default() });
            self.so_far.by_rule.len() - 1
        });
        let shift = self.so_far.by_rule.get_mut(same)?;
        shift.count += 1;
        value.iter().for_each(|value| shift.value.add(value));
        if let Some(value) =
            value.as_ref().filter(|_| decided.facts.origin == Origin::Agent && from.min(to) == Decision::Allow)
        {
            self.note_moved(&proposed.task, &party, value, to, decided.at);
        }
        let (tool, value, reason) =
            (proposed.tool().into(), value.map(|it| it.to_string()), verdict.reason().map(str::to_owned));
        Some(Change {
            action: proposed.action,
            from,
            to,
            rule,
            at: decided.at,
            agent: party.agent,
            tool,
            value,
            reason,
        })
    }

    fn decide_again(&mut self, recorded: &mut Recorded, party: &Party) -> Option<(Verdict, Option<Money>)> {
        let Recorded { proposed, decided, policy, envelope, was_unlisted, is_masked, .. } = recorded;
        let (said, own, now) = (proposed.private.as_ref()?, envelope.as_deref()?, decided.at);
        let mut proposal = Proposal::new(proposed.tool(), said.arguments.clone(), None, said.key.clone()).ok()?;
        proposal.inherited = (decided.facts.origin != Origin::Agent).then(Default::default);
        let (mut call, facts) = (Call::read(policy, proposal.into()), &mut decided.facts);
        let (mut envelope, is_fresh) = (Cow::Borrowed(own), facts.origin == Origin::Agent);
        let was_open = is_fresh && facts.task == TaskState::Open;
        if decided.bundle_hash == policy.hash {
            // Its own bundle: every input stays as it was recorded.
            if proposed.tool.is_some() && call.tool.is_none() {
                // A late listing of another upstream has renamed the tool since.
                return None;
            }
            call.tool.take_if(|_| *was_unlisted);
        } else {
            // Another: the task is as it would have been opened under that.
            if let Ok(authority) = Authority::derive(policy, party, false, now) {
                facts.scopes = authority.scopes();
                envelope = narrowed_like(&authority.agent.envelope, own);
            }
            let has_other_claims = facts.trace.bases.len() != call.sensitive.claims.len();
            if has_other_claims {
                facts.trace.bases.clear();
            }
            self.so_far.provenance_differs |=
                is_fresh && !*is_masked && (has_other_claims || call.class != proposed.class);
            self.shift_facts(&proposed.task, party, facts, now);
        }
        let verdict = decide(&Case { policy, party, envelope: &envelope, call: &call, facts, now });
        let is_spared = decided.rule == Some(Check::Budget) && verdict.rule() != decided.rule;
        // A task that was resumed may be halted again, for a reason that still holds.
        if was_open && is_spared != self.tasks.get(&proposed.task).is_some_and(|task| task.is_spared) {
            self.tasks.entry(&proposed.task).is_spared = is_spared;
        }
        Some((verdict, call.value))
    }

    /// For a decision that changed to `allow`, or from it.
    fn note_moved(&mut self, task: &TaskId, party: &Party, value: &Money, to: Decision, at: Timestamp) {
        let (Diverged { unapproved, approved, .. }, day) = (self.tasks.entry(task), self.days.entry(party));
        let (task, day) = if to == Decision::Allow {
            (&mut unapproved.added, &mut day.added)
        } else {
            (&mut unapproved.removed, &mut day.removed)
        };
        task.add(value);
        day.add(value, at);
        if to == Decision::Escalate {
            approved.add(value);
        }
    }

    fn shift_facts(&self, task: &TaskId, party: &Party, facts: &mut Facts, now: Timestamp) {
        let shift = |totals: &mut Totals, added: &Totals, removed: &Totals| {
            added.iter().for_each(|value| totals.add(&value));
            removed.iter().for_each(|value| totals.subtract(&value));
        };
        if let Some(Diverged { unapproved, approved, unasked, is_spared }) = self.tasks.get(task) {
            let unasked = unasked.iter().filter(|(since, _)| *since <= now).map(|(_, value)| value.clone());
            shift(&mut facts.unapproved, &unapproved.added, &unapproved.removed);
            shift(&mut facts.approved, approved, &unasked.collect());
            if *is_spared && facts.task == TaskState::Halted {
                facts.task = TaskState::Open;
            }
        }
        self.days.get(party).inspect(|it| shift(&mut facts.daily, &it.added.total(now), &it.removed.total(now)));
    }
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(HashMap::new(), HashMap::new())
    }
}

impl<K: std::hash::Hash + Eq + Clone, V: Default> Recent<K, V> {
    fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).or_else(|| self.1.get(key))
    }

    fn entry(&mut self, key: &K) -> &mut V {
        if self.0.len() >= FOLLOWED {
            self.1 = std::mem::take(&mut self.0);
        }
        self.0.entry(key.clone()).or_insert_with(|| self.1.remove(key).unwrap_or_default())
    }
}

/// The agent's envelope, less what the task's person took away from theirs.
fn narrowed_like<'a>(agents: &'a Envelope, own: &Envelope) -> Cow<'a, Envelope> {
    if !own.has_chosen_tools && own.max_writes.is_none() {
        return Cow::Borrowed(agents);
    }
    let tools = if own.has_chosen_tools { &own.tools } else { &agents.tools };
    Cow::Owned(Envelope { tools: tools.clone(), max_writes: own.max_writes, ..agents.clone() })
}
