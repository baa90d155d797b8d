//! Finds a call that rewords, re-keys or splits one that was rejected or whose outcome is unknown.
//!
//! Such an action leaves a `RepeatGuard` under the keyed hash of each of its identifiers, per person, agent and tool.

use sayso_core::action::{Action, ActionState, LEASE};
use sayso_core::authority::Party;
use sayso_core::checks::{Facts, Origin};
use sayso_core::ids::ActionId;
use sayso_core::policy::{Tool, ToolKind};
use sayso_core::request::{Request, RequestState};
use sayso_core::subject::extract_identifiers;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Prepared;
use super::collect::arguments;
use crate::ledger::Ledger;
use crate::rows::{Due, Look, Migration, Unknowns};
use crate::{Error, Gateway};

const BATCH_SIZE: usize = 512;
const GUARD_MIGRATION: &str = "repeat_guards";
/// A healthy node has renewed a lease by the time that this much of it remains.
const OVERDUE_LEASE_REMAINDER: Period = Period::seconds(3);
const REJECTION_TTL: Period = Period::hours(24);
/// A guard counts every unknown action, and names the latest ones.
const MAX_NAMED_ACTIONS: usize = 16;
/// The guard that every guarded action of a tool updates. Without it, a call's identifiers are not extracted.
const ANY_ACTION: &str = "any";
/// The guard of actions that have no identifier, which every call of the tool matches.
const UNIDENTIFIED_ACTION: &str = "unidentified";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RepeatGuard {
    unknown_count: u32,
    unknown_actions: Vec<ActionId>,
    rejection: Option<Rejection>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rejection {
    action: ActionId,
    expires: Timestamp,
}

/// By unknown action: the keys of its guards, which cannot be derived again after an erasure or a policy change.
#[derive(Clone, Serialize, Deserialize)]
pub struct GuardKeys(Vec<String>);

impl RepeatGuard {
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.unknown_count == 0 && self.find_rejected(now).is_none()
    }

    fn find_rejected(&self, now: Timestamp) -> Option<&ActionId> {
        self.rejection.as_ref().filter(|rejection| now < rejection.expires).map(|rejection| &rejection.action)
    }

    fn add_rejection(&mut self, rejection: &Rejection) {
        if self.rejection.as_ref().is_none_or(|current| current.expires <= rejection.expires) {
            self.rejection = Some(rejection.clone());
        }
    }

    fn add_unknown(&mut self, action: &ActionId) {
        self.unknown_count += 1;
        self.unknown_actions.insert(0, action.clone());
        self.unknown_actions.truncate(MAX_NAMED_ACTIONS);
    }

    fn remove_unknown(&mut self, action: &ActionId) {
        self.unknown_count = self.unknown_count.saturating_sub(1);
        // A guard that still counts an action must keep a name to report.
        if self.unknown_count == 0 {
            self.unknown_actions.clear();
        } else if self.unknown_actions.len() > 1 {
            self.unknown_actions.retain(|other| other != action);
        }
    }
}

impl Gateway {
    /// Guards the calls that were running when the last process ended, and those of a store from before the guards.
    ///
    /// A server calls it before it accepts a call, because a retry arrives long before the old leases expire.
    pub async fn restore_repeat_guards(&self) -> Result<(), Error> {
        let now = self.now();
        let (ids, is_migrated) = self.store.read(move |reader| list_unguarded_actions(reader, now)).await?;
        self.guard_actions(ids).await?;
        if is_migrated {
            return Ok(());
        }
        self.transact(|ledger| Ok(_ = ledger.put(GUARD_MIGRATION, Migration(ledger.now)))).await
    }

    /// Guards the running calls of other nodes that have missed a lease renewal.
    pub(crate) async fn guard_overdue_calls(&self) -> Result<(), Error> {
        let horizon = Due::by("", self.now() + OVERDUE_LEASE_REMAINDER);
        let entries = self.store.read(move |reader| reader.list::<Due>(horizon, BATCH_SIZE)).await?;
        let mut ids: Vec<_> = entries.into_iter().map(|(_, Due(id))| id).collect();
        ids.retain(|id| !self.sending.lock().contains_key(id));
        self.guard_actions(ids).await
    }

    async fn guard_actions(&self, ids: Vec<ActionId>) -> Result<(), Error> {
        for batch in ids.chunks(BATCH_SIZE).map(<[_]>::to_vec) {
            let guarding = self.transact(move |ledger| {
                for id in batch {
                    match ledger.need::<Action>(&id) {
                        // One unreadable row must not block the others. The outbox logs its error.
                        Err(Error::Store(sayso_store::Error::Damaged(_))) => {}
                        action => ledger.add_repeat_guards(&*action?)?,
                    }
                }
                Ok(())
            });
            guarding.await?;
        }
        Ok(())
    }
}

/// Also returns whether the guards of older actions have been created already.
fn list_unguarded_actions(store: &mut impl Look, now: Timestamp) -> Result<(Vec<ActionId>, bool), Error> {
    let leased = store.list::<Due>(Due::by("", now + LEASE), usize::MAX)?;
    let mut ids: Vec<_> = leased.into_iter().map(|(_, Due(id))| id).collect();
    if store.find::<Migration>(GUARD_MIGRATION)?.is_some() {
        return Ok((ids, true));
    }
    let mut remaining = Span::all();
    loop {
        let page = store.list::<Request>(remaining, BATCH_SIZE)?;
        let Some((last_key, _)) = page.last() else { break };
        remaining = Span::all().after(last_key);
        let rejected = page.into_iter().map(|(_, request)| request).filter(|it| it.state == RequestState::Rejected);
        ids.extend(rejected.filter(|request| now < request.expires + REJECTION_TTL).filter_map(|it| it.action));
    }
    ids.extend(store.list::<Unknowns>(Span::all(), usize::MAX)?.into_iter().flat_map(|(_, Unknowns(ids))| ids));
    Ok((ids, false))
}

impl Ledger<'_, '_> {
    /// Sets `facts.duplicate_of` and `facts.rejected` for a proposed side effect.
    pub(super) fn find_repeated_actions(
        &mut self,
        party: &Party,
        prepared: &Prepared,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        let call = &prepared.call;
        let Some(tool) = call.tool.as_ref().filter(|tool| tool.kind == ToolKind::Listed) else { return Ok(()) };
        let any_key = build_guard_key(party, tool);
        if self.get::<RepeatGuard>(&any_key)?.is_none_or(|guard| guard.is_expired(self.now)) {
            return Ok(());
        }
        let mut keys = self.build_identifier_keys(party, tool, &call.proposal.parsed);
        keys.push(if keys.is_empty() { any_key } else { build_key(party, tool, UNIDENTIFIED_ACTION) });
        self.prefetch::<RepeatGuard>(keys.iter())?;
        for key in keys {
            let Some(guard) = self.get::<RepeatGuard>(&key)? else { continue };
            facts.duplicate_of = facts.duplicate_of.take().or_else(|| guard.unknown_actions.first().cloned());
            if call.value.is_some() {
                facts.rejected = facts.rejected.take().or_else(|| guard.find_rejected(self.now).cloned());
            }
        }
        Ok(())
    }

    /// Adds or removes the guards of `action`, for its transition from the state `before`.
    pub(super) fn update_repeat_guards(&mut self, before: Option<ActionState>, action: &Action) -> Result<(), Error> {
        match (before, action.state()) {
            (before, after) if before == Some(after) => Ok(()),
            (_, ActionState::Unknown | ActionState::Rejected) => self.add_repeat_guards(action),
            (Some(ActionState::Unknown | ActionState::Running), _) if action.class.is_side_effect() => {
                let Some(GuardKeys(keys)) = self.find(&action.id)? else { return Ok(()) };
                self.delete::<GuardKeys>(&action.id);
                self.update_guards(&keys, |guard| guard.remove_unknown(&action.id))
            }
            _ => Ok(()),
        }
    }

    /// A running action counts as unknown here, so pass one only if its node may be gone. It is idempotent.
    fn add_repeat_guards(&mut self, action: &Action) -> Result<(), Error> {
        let id = &action.id;
        match action.state() {
            _ if action.origin != Origin::Agent || !action.class.is_side_effect() => {}
            ActionState::Unknown | ActionState::Running if self.get::<GuardKeys>(id)?.is_none() => {
                let keys = self.build_action_keys(action)?;
                self.update_guards(&keys, |guard| guard.add_unknown(id))?;
                self.put(id, GuardKeys(keys));
            }
            ActionState::Rejected if action.value.is_some() => {
                let rejection = Rejection { action: id.clone(), expires: action.recorded_at + REJECTION_TTL };
                let keys = self.build_action_keys(action)?;
                self.update_guards(&keys, |guard| guard.add_rejection(&rejection))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn update_guards(&mut self, keys: &[String], change: impl Fn(&mut RepeatGuard)) -> Result<(), Error> {
        self.prefetch::<RepeatGuard>(keys.iter())?;
        keys.iter().try_for_each(|key| self.update(key, &change))
    }

    fn build_action_keys(&mut self, action: &Action) -> Result<Vec<String>, Error> {
        let in_force = self.in_force.clone();
        let Some(tool) = in_force.policy.tool(&action.tool) else { return Ok(Vec::new()) };
        let arguments = arguments(self, action, &in_force.keys)?.and_then(|json| json.parse().ok()).unwrap_or_default();
        let mut keys = self.build_identifier_keys(&action.party, tool, &arguments);
        if keys.is_empty() {
            keys.push(build_key(&action.party, tool, UNIDENTIFIED_ACTION));
        }
        keys.push(build_guard_key(&action.party, tool));
        Ok(keys)
    }

    fn build_identifier_keys(&self, party: &Party, tool: &Tool, arguments: &Value) -> Vec<String> {
        let identifiers = extract_identifiers(&tool.settings, arguments);
        let hashes = identifiers.iter().map(|identifier| self.in_force.keys.fingerprint(&["repeat", identifier]));
        hashes.map(|hash| build_key(party, tool, &hash)).collect()
    }
}

/// The key of the guard that every side effect of `tool` reads.
pub(super) fn build_guard_key(party: &Party, tool: &Tool) -> String {
    build_key(party, tool, ANY_ACTION)
}

fn build_key(party: &Party, tool: &Tool, suffix: &str) -> String {
    [&*party.agent, &party.person, &tool.stands_for, suffix].join("/")
}
