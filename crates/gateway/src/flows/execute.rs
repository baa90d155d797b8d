//! The one path to an upstream's tool: spend a permit, then record what came of it.

use std::sync::Arc;
use std::time::Duration;

use sayso_core::action::{Action, ActionState, Outcome};
use sayso_core::checks::{Origin, Stage};
use sayso_core::ids::ActionId;
use sayso_core::json::Json;
use sayso_core::provenance::{Read, Seen};
use sayso_core::record::{Event, Private};
use sayso_core::task::Task;
use sayso_core::time::Timestamp;
use sayso_store::Urgency;
use tokio::sync::{mpsc, oneshot};

use super::GuardKeys;
use super::decide::Prepared;
use crate::commit::Permit;
use crate::ledger::Ledger;
use crate::rows::{Kept, Look, ONLY, Probed, Table, Vault};
use crate::{ActionView, Error, Gateway, Listener};

const RESEND_PAUSE: Duration = Duration::from_millis(250);
const STORE_PAUSE: Duration = Duration::from_millis(200);
/// Writes of one outcome that may fail with a permanent error before its lease is released.
const MAX_OUTCOME_REJECTIONS: u32 = 3;
/// A larger result can take seconds to store, so its caller waits for the commit.
const MAX_EARLY_REPLY_BYTES: usize = 256 << 10;

pub struct Finished {
    pub view: ActionView,
    /// The result as records and cards hold it.
    pub shown: Option<Json>,
}

/// The way back to whoever waits for a flow, if anyone does.
#[derive(Default)]
pub struct Reply(Option<oneshot::Sender<Result<Finished, Error>>>, pub Option<Listener>);

/// One sending's outcome, ready to be recorded.
#[derive(Clone)]
pub struct Report {
    pub action: ActionId,
    pub attempt: u32,
    pub outcome: Outcome,
    pub ended_at: Timestamp,
    /// The call, for a resend. None if its arguments are gone.
    pub prepared: Option<Arc<Prepared>>,
    /// The result with its secrets hidden, if it has any.
    pub hidden: Option<Json>,
    pub seen: Option<Arc<Seen>>,
}

impl Gateway {
    pub(super) async fn execute(&self, permit: Permit, running: &Action, mut reply: Reply) {
        let mut next = Some(permit);
        while let Some(permit) = next.take() {
            // Only a read that nobody could collect later is cancelled. A side effect would be left unknown.
            let cancellable = !running.class.is_side_effect() && running.meaning.is_none() && reply.0.is_some();
            let report = self.send(permit, &mut reply, cancellable).await;
            let Some((action, resend)) = self.store_outcome(&report, running, &mut reply).await else {
                // The lease is no longer renewed, so the outbox takes the action over as it does after a crash.
                self.sending.lock().remove(&running.id);
                return;
            };
            next = resend;
            if next.is_none() {
                self.sending.lock().remove(&running.id);
                reply.send(Ok(report.finished(&action)));
            }
        }
    }

    /// Only this node knows the outcome, so it retries for as long as the store is down. None if it gives up.
    async fn store_outcome(
        &self,
        report: &Report,
        running: &Action,
        reply: &mut Reply,
    ) -> Option<(Arc<Kept<Action>>, Option<Permit>)> {
        let is_large =
            matches!(&report.outcome, Outcome::Answered { result, .. } if result.text().len() > MAX_EARLY_REPLY_BYTES);
        // A result that bears on later decisions waits until that is on disk, like a side effect's.
        let is_read = !running.class.is_side_effect() && report.seen.is_none() && !is_large;
        let (urgency, mut failed_before) = (if is_read { Urgency::Soon } else { Urgency::Now }, false);
        let mut rejection_count = 0;
        loop {
            let (told, collected) = (report.clone(), reply.is_attached());
            let mut likely = vec![Action::key(&running.id), Task::key(&running.task)];
            likely.extend(running.class.is_side_effect().then(|| GuardKeys::key(&running.id)));
            let committing = self.commit(urgency, likely, move |ledger| {
                let action = ledger.conclude(&told, collected)?;
                if !failed_before || !action.collected {
                    return Ok(action);
                }
                // The attempt that seemed to fail did land, but its caller got an error in place of the result.
                let mut action = action.0.clone();
                action.collected = false;
                ledger.save_action(action)
            });
            if is_read && reply.is_attached() {
                // That the task made this read is on disk already, so its result need not wait for a sync.
                let mut ended = running.clone();
                ended.finish(&report.outcome);
                reply.send(Ok(report.finished(&ended)));
            }
            match committing.await {
                Ok(committed) => return Some(committed),
                Err(_) if failed_before && self.stopping.is_cancelled() => return None,
                Err(error) => {
                    let said = format!("{} was sent, but its outcome cannot be stored yet: {error}", running.id);
                    if !failed_before {
                        tracing::warn!("{said}");
                    }
                    reply.send(Err(Error::Store(sayso_store::Error::Unavailable(said))));
                    rejection_count += u32::from(failed_before && self.is_permanent(&error).await);
                    if rejection_count == MAX_OUTCOME_REJECTIONS {
                        tracing::error!(
                            "the outcome of {} cannot be recorded, so its lease is released: {error}",
                            running.id
                        );
                        self.metrics.count_outcome_write_failure();
                        return None;
                    }
                }
            }
            // The first retry is at once, to be ahead of the caller's.
            if std::mem::replace(&mut failed_before, true) {
                tokio::time::sleep(STORE_PAUSE).await;
            }
        }
    }

    /// Whether a failed write is specific to what was written: the store accepts another write at the same time.
    async fn is_permanent(&self, error: &Error) -> bool {
        let probe = |ledger: &mut Ledger<'_, '_>| Ok(_ = ledger.put(ONLY, Probed(ledger.now)));
        !matches!(error, Error::Overloaded) && (!error.is_passing() || self.transact(probe).await.is_ok())
    }

    async fn send(&self, permit: Permit, reply: &mut Reply, cancellable: bool) -> Report {
        let order = permit.order();
        let (action, attempt, prepared) =
            (order.dispatch.action().clone(), order.dispatch.attempt(), order.prepared.clone());
        self.sending.lock().insert(action.clone(), order.lease);
        if attempt > 1 {
            tokio::time::sleep(RESEND_PAUSE * (attempt - 1)).await;
        }
        let (task, caller_listener, began) = (order.task.clone(), reply.1.clone(), self.now());
        let interceptor = caller_listener.as_ref().map(|listener| {
            let (sender, receiver) = mpsc::channel(listener.notes.max_capacity());
            (Listener { notes: sender, ..*listener }, receiver)
        });
        let (listener, notes) = interceptor.unzip();
        let calling = async {
            tokio::select! {
                biased;
                outcome = self.call_tool(permit, listener) => outcome,
                () = reply.abandoned(), if cancellable => Outcome::Failed("its caller cancelled it".to_owned()),
            }
        };
        let relaying = async {
            if let Some((notes, listener)) = notes.zip(caller_listener.as_ref()) {
                self.relay_notes(notes, listener, &task, &prepared).await;
            }
        };
        let (mut outcome, ()) = tokio::join!(calling, relaying);
        self.metrics.count_sending(&outcome, self.now() - began);
        let call = &prepared.call;
        let mut hidden = None;
        match &mut outcome {
            Outcome::Answered { result, .. } => {
                let declared = call.tool.as_ref().map(|tool| tool.settings.secret_result.as_slice());
                hidden = call.secrets.hide_in_result(declared.unwrap_or_default(), result);
            }
            Outcome::NoEffect(why) | Outcome::Failed(why) | Outcome::Lost(why) => {
                *why = sayso_core::text::excerpt(&call.secrets.hide_in_text(why), 2000);
            }
            Outcome::Released => {}
        }
        let (ended_at, seen) = (self.now(), self.analyze_outcome(&prepared, &outcome).await);
        Report { action, attempt, outcome, ended_at, prepared: Some(prepared), hidden, seen }
    }

    /// It drops `listener` when the call ends, which closes the channel of notifications.
    async fn call_tool(&self, permit: Permit, listener: Option<Listener>) -> Outcome {
        match permit.order().prepared.call.kind() {
            Some(kind) if kind.is_own() => Box::pin(self.call_own(permit)).await,
            _ => self.upstreams.call(permit, &self.settings.clock, listener.as_ref()).await,
        }
    }
}

impl Ledger<'_, '_> {
    /// Ends a running action, or sends it again if its outcome is open and its tool makes that safe.
    pub fn conclude(&mut self, report: &Report, collected: bool) -> Result<Arc<Kept<Action>>, Error> {
        let Report { outcome, attempt, .. } = report;
        let stored = self.need::<Action>(&report.action)?;
        if !stored.awaits(*attempt, outcome) {
            return Ok(stored);
        }
        let mut action = stored.0.clone();
        let mut task: Task = self.load(&action.task)?;
        if action.origin == Origin::Agent && action.state() == ActionState::Running {
            task.spent_in_call(report.ended_at - action.recorded_at, report.ended_at);
        }
        // An agent gets no lookup's result, but a denial or a withdrawal quotes a lookup's error.
        let is_lookup_error = action.origin == Origin::Lookup && !matches!(outcome, Outcome::Answered { .. });
        if let Some(seen) = report.seen.as_ref().filter(|_| action.origin == Origin::Agent || is_lookup_error) {
            self.note_seen(&mut task, &Read { tool: action.tool.clone(), action: action.id.clone() }, seen)?;
            action.flag.clone_from(&seen.flag);
        }
        let resent = match report.prepared.clone().filter(|_| action.is_left_unknown_by(outcome)) {
            Some(prepared) => {
                let case = self.gather(&mut task, &action.party, prepared, action.origin, Stage::Resent)?;
                self.dispatch(&mut task, &mut action, &case, &case.decide())?.is_ok()
            }
            None => false,
        };
        if !resent {
            action.finish(outcome);
            action.collected = collected;
            self.record_outcome(&mut task, &mut action, report)?;
        }
        self.save_task(task);
        self.save_action(action)
    }

    /// Gives the result as the record may hold it. If that hides secrets, the real one goes to the vault.
    pub(super) fn keep_result(
        &mut self,
        action: &mut Action,
        result: Json,
        hidden: Option<Json>,
    ) -> Result<Json, Error> {
        if hidden.is_some() && !action.erased {
            let sealed = self.in_force.keys.seal(&action.id, result.text())?;
            self.update(&action.id, |vault: &mut Vault| vault.result = Some(sealed))?;
            action.sealed = true;
        }
        Ok(hidden.unwrap_or(result))
    }

    fn record_outcome(&mut self, task: &mut Task, action: &mut Action, report: &Report) -> Result<(), Error> {
        let (state, (result, reason)) = (action.state(), report.parts());
        let no_effect = state == ActionState::Failed && matches!(report.outcome, Outcome::NoEffect(_));
        let result = result.map(|result| self.keep_result(action, result, report.hidden.clone())).transpose()?;
        let event = Event::Outcome { state, no_effect, side_effect: action.class.is_side_effect() };
        self.take_back(action.question.clone(), action)?;
        let private = Private { result, reason: reason.clone(), ..Private::default() };
        action.told = Some(self.record_action(action, event, Some(private))?);
        if state == ActionState::Unknown || action.voided {
            self.tell_guardian_of_outcome(task, action, reason)?;
        }
        if no_effect {
            self.release(task, action)?;
        } else if std::mem::take(&mut action.voided) {
            self.charge(task, action)?;
        }
        self.note_reversal(action)
    }

    fn tell_guardian_of_outcome(&mut self, task: &Task, action: &mut Action, why: Option<String>) -> Result<(), Error> {
        let guardian = self.in_force.policy.agent(&action.party.agent).map(|agent| agent.guardian.clone());
        let (Some(guardian), tool, id) = (guardian, action.tool.clone(), action.id.clone()) else { return Ok(()) };
        if action.state() != ActionState::Unknown {
            let text = format!("{tool} did take effect: {id} was settled as not having, but then it answered.");
            return self.notify(&guardian, task, Some(&id), text);
        }
        let text = format!("Did {tool} take effect? Nobody knows how {id} ended. `sayso settle {id}` records it.");
        self.note(&guardian, task, Some(&id), text)?;
        let why = why.unwrap_or_else(|| "it failed when sent again, which says nothing of the first sending".into());
        self.ask_about_outcome(action, &why)
    }
}

impl Report {
    /// For a call whose node is gone. Time that the gateway spent down is not the task's.
    pub fn lost(running: &Action, why: &str, prepared: Option<Arc<Prepared>>) -> Self {
        let (action, attempt, ended_at) = (running.id.clone(), running.attempts(), running.recorded_at);
        Self { action, attempt, outcome: Outcome::Lost(why.to_owned()), ended_at, prepared, hidden: None, seen: None }
    }

    fn parts(&self) -> (Option<Json>, Option<String>) {
        match &self.outcome {
            Outcome::Answered { result, .. } => (Some(result.clone()), None),
            Outcome::NoEffect(why) | Outcome::Failed(why) | Outcome::Lost(why) => (None, Some(why.clone())),
            Outcome::Released => (None, None),
        }
    }

    fn finished(&self, action: &Action) -> Finished {
        let (result, reason) = self.parts();
        Finished {
            shown: self.hidden.clone().or_else(|| result.clone()),
            view: ActionView {
                may_run: action.state() == ActionState::Released,
                ..ActionView::new(action, result, reason)
            },
        }
    }
}

impl Finished {
    pub fn without_result(action: &Action, reason: Option<String>) -> Self {
        Self { view: ActionView::new(action, None, reason), shown: None }
    }
}

impl Reply {
    pub fn to(sender: oneshot::Sender<Result<Finished, Error>>) -> Self {
        Self(Some(sender), None)
    }

    /// Only the first answer goes out.
    pub fn send(&mut self, answer: Result<Finished, Error>) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(answer);
        }
    }

    pub async fn abandoned(&mut self) {
        if let Some(sender) = &mut self.0 {
            sender.closed().await;
        }
    }

    fn is_attached(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| !sender.is_closed())
    }
}
