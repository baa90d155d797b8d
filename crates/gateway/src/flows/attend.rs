//! Work from the outbox: a request's deadline, an approved action, or a lease that its node let lapse.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sayso_core::action::{Action, ActionState, Approval};
use sayso_core::call::Proposal;
use sayso_core::card;
use sayso_core::checks::Stage;
use sayso_core::ids::{ActionId, PersonId, RequestId};
use sayso_core::record::{Event, Private};
use sayso_core::reply::words;
use sayso_core::request::{Request, RequestState, Via};
use sayso_core::task::Task;
use sayso_core::time::Period;
use sayso_store::Urgency;

use super::Answer;
use super::collect::arguments;
use super::decide::Prepared;
use super::execute::{Reply, Report};
use super::lookups::Pins;
use crate::callers::Token;
use crate::channels::CardStage;
use crate::events::Topic;
use crate::ledger::Ledger;
use crate::rows::{Kept, Look};
use crate::{Error, Gateway};

/// Outbox entries in progress at one node.
const MAX_ATTENDING: usize = 256;
const ERASED: &str = "its arguments were erased";
const PROVIDER_PAUSE: Period = Period::seconds(5);

impl Gateway {
    pub(crate) fn attend_soon(&self, id: ActionId) {
        if self.serving.load(Ordering::Relaxed) && !self.stopping.is_cancelled() {
            self.work.spawn(self.clone().attend(id));
        }
    }

    /// Whatever fails here stays in the outbox, and is tried again.
    pub(crate) fn attend(self, id: ActionId) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let claimed = !self.sending.lock().contains_key(&id) && {
                let mut attending = self.attending.lock();
                attending.len() < MAX_ATTENDING && attending.insert(id.clone())
            };
            if claimed {
                match self.attend_to(&id).await {
                    Err(error) if !error.is_passing() && self.stuck.lock().insert(id.clone()) => {
                        tracing::warn!("{id} stays in the outbox, and will be tried again: {error}");
                    }
                    Err(_) => {}
                    Ok(()) => _ = self.stuck.lock().remove(&id),
                }
                self.attending.lock().remove(&id);
            }
        })
    }

    async fn attend_to(&self, id: &ActionId) -> Result<(), Error> {
        let (wanted, keys) = (id.clone(), self.known().keys.clone());
        let (seen, stored) = (self.store)
            .read(move |reader| {
                let action: Action = reader.load(&wanted)?;
                let may_leave = action.approval().is_some() || action.state() == ActionState::Running;
                let stored = if may_leave { arguments(reader, &action, &keys)? } else { None };
                Ok::<_, Error>((action, stored))
            })
            .await?;
        let (mut prepared, mut pins) = (None, None);
        if let Some(stored) = stored {
            for person in relied_on(&seen) {
                if self.known().policy.is_staff(person) && self.freshen(person).await? <= self.now() {
                    let id = id.clone();
                    if self.transact(move |ledger| ledger.wait_for_provider(&id)).await? {
                        return Ok(());
                    }
                }
            }
            let mut proposal = Proposal::new(&seen.tool, stored, None, None).map_err(Error::Internal)?;
            proposal.traceparent = seen.traceparent;
            let call = self.prepare_compared(&seen.party.person, &seen.party.agent, Arc::new(proposal)).await;
            if seen.state() == ActionState::Pending && seen.pinned.is_some() {
                pins = Some(self.read_pins_again(&seen, &call).await?);
            }
            prepared = Some(call);
        }
        let job = move |ledger: &mut Ledger<'_, '_>| ledger.attend(&seen, prepared, pins);
        if let (action, Some(permit)) = self.commit(Urgency::Now, Vec::new(), job).await? {
            self.execute(permit, &action, Reply::default()).await;
        }
        Ok(())
    }
}

impl Ledger<'_, '_> {
    pub fn expire(&mut self, request: &RequestId) -> Result<(), Error> {
        let request = self.load(request)?;
        self.end_request(request, Answer::by_sayso(RequestState::Expired)).map(drop)
    }

    /// `confirm_token` for a caller that asks for `action`. A pending or withdrawn action has no result, so the
    /// caller may read its status while the requester's entitlements are stale.
    pub fn confirm_action_holder(&mut self, token_key: &str, action: Option<&Action>) -> Result<(), Error> {
        let unsent = action.filter(|action| matches!(action.state(), ActionState::Pending | ActionState::Withdrawn));
        if let Some(action) = unsent
            && self.is_stale(&action.party.person)?
        {
            let token = self.need::<Token>(token_key)?;
            if token.holds_under(&self.in_force.policy) {
                return token.check(self.now);
            }
        }
        self.confirm_token(token_key)
    }

    /// While an approval lasts, the provider may answer again, or someone sign in again. Says whether it waits.
    fn wait_for_provider(&mut self, id: &ActionId) -> Result<bool, Error> {
        let mut action: Action = self.load(id)?;
        let lasts =
            action.state() == ActionState::Pending && action.approval().is_some_and(|it| self.now < it.fresh_until);
        let Some(person) = self.unconfirmed(&action)?.filter(|_| lasts) else { return Ok(false) };
        let last_event = action.told.map(|id| self.read(id)).transpose()?.map(|record| record.entry.event);
        if !matches!(last_event, Some(Event::Deferred { person: awaited }) if awaited == person) {
            self.announce_deferral(&mut action, person)?;
        }
        action.due = Some(self.now + PROVIDER_PAUSE);
        self.save_action(action).map(|_| true)
    }

    /// Tells the guardian, the requester and the agent that an approved action waits for `person` to be confirmed.
    fn announce_deferral(&mut self, action: &mut Action, person: PersonId) -> Result<(), Error> {
        let deadline = action.approval().map_or(self.now, |approval| approval.fresh_until).plain();
        let status = format!("{} It will not run after {deadline}.", words::describe_deferral(&person));
        let reason = Private::reason(Some(format!("it was approved. {status}")));
        action.told = Some(self.record_action(action, Event::Deferred { person }, reason)?);
        let task: Task = self.load(&action.task)?;
        let text = format!("{} ({}) was approved, but has not run. {status}", action.tool, action.id);
        for recipient in relied_on(action).collect::<BTreeSet<_>>() {
            self.notify(recipient, &task, Some(&action.id), text.clone())?;
        }
        self.announce_action(Topic::ActionWaiting, action)?;
        self.update_approved_cards(action, CardStage::Provisional)
    }

    /// Refuses an approval that could not run now, or that comes from a view whose masks could conceal what runs.
    pub(super) fn check_approval(&mut self, request: &Request, via: Via) -> Result<(), Error> {
        let refuse = |reason: &str| {
            Error::Invalid(format!("{} cannot be approved, and stays pending: {reason}", words::name(request)))
        };
        let is_channel = Via::CHANNELS.contains(&via);
        if is_channel && self.load_card(request, via.shows_secrets())?.is_some_and(|card| !card.can_approve) {
            return Err(refuse("a masked value may affect what runs, so approve it in the console or the terminal"));
        }
        let Some(id) = &request.action else { return Ok(()) };
        let action: Action = self.load(id)?;
        self.simulate_dispatch(action, &request.guardian)?.map_err(|reason| {
            let host = self.in_force.policy.bundle.host.as_ref();
            refuse(&if via.shows_secrets() { reason } else { card::redact_text(&reason, host) })
        })
    }

    /// Decides `action` as if `guardian` had approved it, and saves nothing. The inner error is why it would not run.
    fn simulate_dispatch(&mut self, mut action: Action, guardian: &PersonId) -> Result<Result<(), String>, Error> {
        let in_force = self.in_force.clone();
        let Some(stored) = arguments(self, &action, &in_force.keys)? else { return Ok(Err(ERASED.into())) };
        let proposal = Proposal::new(&action.tool, stored, None, None).map_err(Error::Internal)?;
        let prepared = Prepared::new(in_force, &action.party.person, &action.party.agent, Arc::new(proposal));
        let mut task: Task = self.load(&action.task)?;
        // Earlier approvals that have yet to run will count against the mandate too.
        for id in &task.pending {
            let other = self.need::<Action>(id)?;
            if let Some(value) = other.value.as_ref().filter(|_| other.approval().is_some()) {
                task.approved.add(value);
            }
        }
        let case = self.gather(&mut task, &action.party, prepared, action.origin, Stage::Approved)?;
        action.approve(Approval { by: guardian.clone(), fresh_until: self.now }, self.now);
        Ok(action.dispatch(&case.prepared.call, &case.decide(), self.now).map(drop))
    }

    fn unconfirmed(&mut self, action: &Action) -> Result<Option<PersonId>, Error> {
        for person in relied_on(action) {
            if self.is_stale(person)? {
                return Ok(Some(person.clone()));
            }
        }
        Ok(None)
    }

    fn attend(
        &mut self,
        seen: &Action,
        prepared: Option<Arc<Prepared>>,
        pins: Option<Pins>,
    ) -> Result<Arc<Kept<Action>>, Error> {
        let stored = self.need::<Action>(&seen.id)?;
        // Of the nodes that saw the same entry, the first to get here changes `due`, and the rest do nothing.
        if stored.due != seen.due || stored.due.is_none_or(|due| due > self.now) {
            return Ok(stored);
        }
        if stored.state() == ActionState::Running {
            return self
                .conclude(&Report::lost(&stored, "the gateway stopped while the call was out", prepared), false);
        }
        if let Some(request) = stored.request.as_ref().filter(|_| stored.approval().is_none()) {
            return self.expire(request).and_then(|()| self.need(&seen.id));
        }
        let mut action = stored.0.clone();
        let mut task: Task = self.load(&action.task)?;
        if let Err(why) = self.run_approved(&mut task, &mut action, prepared, pins)? {
            self.withdraw(&mut task, &mut action, &why)?;
        }
        self.save_task(task);
        self.save_action(action)
    }

    /// Checks again everything that the approval relied on. The inner error is what no longer holds.
    pub(super) fn run_approved(
        &mut self,
        task: &mut Task,
        action: &mut Action,
        prepared: Option<Arc<Prepared>>,
        pins: Option<Pins>,
    ) -> Result<Result<(), String>, Error> {
        let Some(prepared) = prepared.filter(|_| !action.erased) else {
            return Ok(Err(ERASED.into()));
        };
        if !action
            .approval()
            .is_some_and(|approval| self.in_force.policy.is_guardian(&approval.by, &action.party.agent))
        {
            return Ok(Err("the person who approved it is no longer the guardian".into()));
        }
        if let Some(person) = self.unconfirmed(action)? {
            return Ok(Err(format!("the identity provider could not confirm what {person} is entitled to")));
        }
        let case = self.gather(task, &action.party, prepared, action.origin, Stage::Approved)?;
        let verdict = case.decide();
        if let Some(Pins { lookup, digest }) = pins {
            action.lookups.extend(lookup);
            match digest {
                _ if verdict.reason().is_some() => {}
                Ok(digest) if action.pinned.as_ref() == Some(&digest) => {}
                Ok(_) => return Ok(Err("the pinned facts changed after the card was made".into())),
                Err(why) => return Ok(Err(format!("the pinned facts could not be read again: {why}"))),
            }
        }
        let dispatched = self.dispatch(task, action, &case, &verdict)?;
        if dispatched.is_ok() {
            action.told = None;
            task.stop_waiting(&action.id, self.now);
        }
        Ok(dispatched)
    }
}

/// The people on whose entitlements an approved action rests.
fn relied_on(action: &Action) -> impl Iterator<Item = &PersonId> {
    action.approval().into_iter().flat_map(|approval| [&approval.by, &action.party.person])
}
