//! Telling a retry from a new call.

use std::sync::Arc;

use sayso_core::action::{Action, ActionState};
use sayso_core::checks::{Decision, Origin, Verdict};
use sayso_core::ids::Digest;
use sayso_core::task::Task;

use super::decide::{Gathered, Prepared};
use crate::ledger::Ledger;
use crate::rows::{Joinable, Kept, Keyed, Look, Unknowns, UpstreamKey, pair};
use crate::{AgentCaller, Error};

/// The tokens that an action remembers beside its proposer's, the latest ones.
const MAX_JOINERS: usize = 32;

impl Ledger<'_, '_> {
    /// The earlier action that this call repeats, if the caller is entitled to it. Joining is not a step.
    pub fn join(
        &mut self,
        caller: &AgentCaller,
        task: &Task,
        case: &Gathered,
        verdict: &Verdict,
    ) -> Result<Option<Arc<Kept<Action>>>, Error> {
        let prepared = &case.prepared;
        let earlier = match &prepared.key {
            Some(key) => self.get::<Keyed>(key)?.map(|row| row.0.0.clone()),
            // An allowed read is simply made again.
            None if !prepared.call.class.is_side_effect() && verdict.decision() == Decision::Allow => None,
            None => {
                let mut tasks = [&task.id].into_iter().chain(&task.earlier);
                let found = tasks.find_map(|task| self.get::<Joinable>(&pair(task, prepared.meaning())).transpose());
                found.transpose()?.map(|row| row.0.0.clone())
            }
        };
        let Some(earlier) = earlier.filter(|_| prepared.call.flaw.is_none() && case.case().may_use()) else {
            return Ok(None);
        };
        let earlier = self.need::<Action>(&earlier)?;
        // The meaning covers the person, so another's key conflicts rather than showing their result.
        if earlier.meaning.as_ref() != Some(prepared.meaning()) {
            return Err(Error::Conflict(
                "this idempotency key was used for another call; a new call needs a new key".into(),
            ));
        }
        let token = &caller.presented.token.id;
        if earlier.holders.contains(token) {
            return Ok(Some(earlier));
        }
        let mut joined = earlier.0.clone();
        if joined.holders.len() > MAX_JOINERS {
            joined.holders.remove(1);
        }
        joined.holders.push(token.clone());
        self.save_action(joined).map(Some)
    }

    pub fn index_for_retries(&mut self, action: &mut Action, prepared: &Prepared) {
        let plain_read = !action.class.is_side_effect() && action.decision == Decision::Allow && prepared.key.is_none();
        if action.decision == Decision::Deny || plain_read {
            return;
        }
        action.meaning = Some(prepared.meaning().clone());
        action.key.clone_from(&prepared.key);
        if let Some(key) = &prepared.key {
            self.put(key, Keyed(action.id.clone()));
        }
    }

    /// Remembers the `Idempotency-Key` of an action that is believed to have had no effect. The belief may be wrong.
    pub(super) fn keep_upstream_key(&mut self, action: &Action) {
        let was_sent = action.attempts() > 0 || action.upstream_key.is_some();
        if let Some(retry_key) = build_retry_key(action).filter(|_| was_sent) {
            self.put(&retry_key, UpstreamKey(action.upstream_key.clone().unwrap_or_else(|| action.id.clone())));
        }
    }

    /// Gives a retry the `Idempotency-Key` of the action that it repeats, so that the upstream acts at most once.
    pub(super) fn reuse_upstream_key(&mut self, action: &mut Action) -> Result<(), Error> {
        if let Some(retry_key) = build_retry_key(action)
            && let Some(UpstreamKey(upstream_key)) = self.find(&retry_key)?
        {
            action.upstream_key = Some(upstream_key);
            self.delete::<UpstreamKey>(&retry_key);
        }
        Ok(())
    }

    /// Updates the indexes that depend on an action's state, for the transition from `before` to `action`.
    pub fn update_action_indexes(&mut self, before: Option<&Action>, action: &Action) -> Result<(), Error> {
        self.update_repeat_guards(before.map(Action::state), action)?;
        let Some(meaning) = &action.meaning else { return Ok(()) };
        let (id, key) = (&action.id, pair(&action.task, meaning));
        match (before.is_some_and(Action::is_joinable), action.is_joinable()) {
            (false, true) => _ = self.put(&key, Joinable(id.clone())),
            (true, false) if self.get::<Joinable>(&key)?.is_some_and(|row| row.0.0 == *id) => {
                self.delete::<Joinable>(&key)
            }
            _ => {}
        }
        let is_unknown = |action: &Action| action.state() == ActionState::Unknown;
        match (before.is_some_and(is_unknown), is_unknown(action)) {
            (false, true) => self.update(meaning, |Unknowns(actions)| actions.push(id.clone())),
            (true, false) => self.update(meaning, |Unknowns(actions)| actions.retain(|other| other != id)),
            _ => Ok(()),
        }
    }
}

/// What a side effect and its retries have in common.
fn build_retry_key(action: &Action) -> Option<String> {
    match action.origin {
        _ if !action.class.is_side_effect() => None,
        Origin::Compensation => action.serves.as_ref().map(ToString::to_string),
        Origin::Agent | Origin::Lookup => Some(join_retry_key(action.meaning.as_ref()?, action.key.as_ref())),
    }
}

pub(super) fn join_retry_key(meaning: &Digest, caller_key: Option<&Digest>) -> String {
    pair(meaning, caller_key.map_or("", |key| key))
}
