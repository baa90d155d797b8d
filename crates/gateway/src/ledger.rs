//! One transaction, in Sayso's terms: the policy in force, typed rows, and records.

use std::sync::Arc;

use parking_lot::RwLock;
use sayso_core::action::{Action, ActionState};
use sayso_core::ids::{ActionId, PersonId, RecordId, TaskId, identifier};
use sayso_core::record::{Entry, Event, Private};
use sayso_core::request::Request;
use sayso_core::task::{Task, TaskState};
use sayso_core::time::{Period, Timestamp};
use sayso_store::{Span, Transaction};
use smol_str::SmolStr;

use crate::Error;
use crate::catalog::InForce;
use crate::commit::Order;
use crate::events::Topic;
use crate::listings::List;
use crate::people::addresses_of;
use crate::rows::{Current, Due, Kept, Look, Notice, ONLY, Serial, Table, missing, pair};

/// How long a channel that is down is tried for.
const NOTICE_LIFE: Period = Period::days(1);

pub struct Ledger<'t, 'b> {
    pub transaction: &'t mut Transaction<'b>,
    pub in_force: Arc<InForce>,
    pub now: Timestamp,
    pub effects: Effects,
}

/// What follows once the transaction is on disk, and never before.
#[derive(Default)]
pub struct Effects {
    pub order: Option<Order>,
    pub ended: Vec<ActionId>,
    pub due: Vec<ActionId>,
    pub notices: Vec<Notice>,
    pub has_parcels: bool,
}

impl<'t, 'b> Ledger<'t, 'b> {
    pub fn begin(
        transaction: &'t mut Transaction<'b>,
        known: &RwLock<Arc<InForce>>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let mut ledger = Self { transaction, in_force: known.read().clone(), now, effects: Effects::default() };
        let current = ledger.get::<Current>(ONLY)?;
        if current.as_ref().map_or(0, |current| current.version) != ledger.in_force.current.version {
            let (current, keys) = (current.map(|current| current.0.clone()), ledger.in_force.keys.clone());
            ledger.in_force = Arc::new(InForce::load(&mut ledger, current.unwrap_or_default(), keys)?);
            *known.write() = ledger.in_force.clone();
        } else if let Some(current) =
            current.filter(|current| current.staff.last() != ledger.in_force.current.staff.last())
        {
            ledger.in_force = Arc::new(ledger.in_force.clone().with_staff(&mut ledger, current.0.clone())?);
            *known.write() = ledger.in_force.clone();
        }
        Ok(ledger)
    }

    /// A row, shared. `find` and `load` give a copy to change.
    pub fn get<T: Table>(&mut self, key: &str) -> Result<Option<Arc<Kept<T>>>, Error> {
        Ok(self.transaction.get(key)?)
    }

    pub fn prefetch<T: Table>(&mut self, keys: impl Iterator<Item = impl AsRef<str>>) -> Result<(), Error> {
        Ok(self.transaction.fetch(keys.map(|key| T::key(key.as_ref())))?)
    }

    pub fn need<T: Table>(&mut self, key: &str) -> Result<Arc<Kept<T>>, Error> {
        self.get(key)?.ok_or_else(|| missing::<T>(key))
    }

    pub fn put<T: Table>(&mut self, key: &str, row: T) -> Arc<Kept<T>> {
        self.transaction.put(key, Kept(row))
    }

    pub fn delete<T: Table>(&mut self, key: &str) {
        self.transaction.delete::<Kept<T>>(key);
    }

    /// Changes a row that starts out as its default.
    pub fn update<T: Table + Default>(&mut self, key: &str, change: impl FnOnce(&mut T)) -> Result<(), Error> {
        let mut row = self.find(key)?.unwrap_or_default();
        change(&mut row);
        self.put(key, row);
        Ok(())
    }

    pub fn new_id<T: From<SmolStr>>(&self, prefix: &str) -> T {
        identifier(prefix, self.now, rand::random())
    }

    pub fn next_serial(&mut self) -> Result<u64, Error> {
        let Serial(last) = self.find(ONLY)?.unwrap_or_default();
        Ok(self.put(ONLY, Serial(last + 1)).0.0)
    }

    /// Records something about the deployment as a whole.
    pub fn record(&mut self, event: Event, private: Option<Private>) -> Result<RecordId, Error> {
        self.append(Entry { event, at: self.now, task: None, action: None, cause: None, latency_us: None }, private)
    }

    pub fn record_task(&mut self, task: &mut Task, event: Event, private: Option<Private>) -> Result<(), Error> {
        match event {
            Event::TaskOpened { .. } => self.set_listed(List::Tasks, &task.party, &task.id, true),
            Event::TaskHalted { .. } | Event::TaskResumed { .. } | Event::TaskClosed { .. } => {
                self.set_listed(List::Halted, &task.party, &task.id, task.state == TaskState::Halted);
            }
            _ => {}
        }
        let (id, cause) = (Some(task.id.clone()), task.records.last().copied());
        let entry = Entry { event, at: self.now, task: id, action: None, cause, latency_us: None };
        self.append(entry, private).map(|id| task.records.push(id))
    }

    /// Records something of a task that its story leaves out, since there may be very many.
    pub fn record_beside(&mut self, task: &Task, cause: Option<RecordId>, event: Event) -> Result<RecordId, Error> {
        self.append(
            Entry { event, at: self.now, task: Some(task.id.clone()), action: None, cause, latency_us: None },
            None,
        )
    }

    /// Records the next thing that happened to an action. Its cause is the action's record before it.
    pub fn record_action(
        &mut self,
        action: &mut Action,
        event: Event,
        private: Option<Private>,
    ) -> Result<RecordId, Error> {
        self.record_caused(action, action.records.last().copied(), event, private)
    }

    pub fn record_caused(
        &mut self,
        action: &mut Action,
        cause: Option<RecordId>,
        event: Event,
        private: Option<Private>,
    ) -> Result<RecordId, Error> {
        let (task, latency_us) = (Some(action.task.clone()), Some((self.now - action.recorded_at).micros()));
        let entry = Entry { event, at: self.now, task, action: Some(action.id.clone()), cause, latency_us };
        let id = self.append(entry, private.filter(|_| !action.erased))?;
        action.records.push(id);
        action.recorded_at = self.now;
        Ok(id)
    }

    /// Records a score or a review, which is erased with its action but is no part of its story.
    pub fn record_score(&mut self, id: &ActionId, event: Event, private: Option<Private>) -> Result<RecordId, Error> {
        let mut action: Action = self.load(id)?;
        let (task, cause) = (Some(action.task.clone()), action.records.last().copied());
        let entry = Entry { event, at: self.now, task, action: Some(id.clone()), cause, latency_us: None };
        let record = self.append(entry, private.filter(|_| !action.erased))?;
        action.scores.push(record);
        self.save_action(action).map(|_| record)
    }

    /// Records what happened to a request: with its action, or by itself if it has none.
    pub fn record_request(
        &mut self,
        request: &mut Request,
        action: Option<&mut Action>,
        event: Event,
        private: Option<Private>,
    ) -> Result<RecordId, Error> {
        let card = matches!(event, Event::Displayed { .. }).then_some(request.card);
        if let Some(action) = action {
            return self.record_caused(action, card.or(action.records.last().copied()), event, private);
        }
        let cause = card.or(request.records.last().copied());
        let id =
            self.append(Entry { event, at: self.now, task: None, action: None, cause, latency_us: None }, private)?;
        request.records.push(id);
        Ok(id)
    }

    /// Changes a request together with its action, if it has one, and saves both.
    pub fn change_request<T>(
        &mut self,
        request: &mut Request,
        change: impl FnOnce(&mut Self, &mut Request, Option<&mut Action>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut action = request.action.as_ref().map(|id| self.load::<Action>(id)).transpose()?;
        let result = change(self, request, action.as_mut())?;
        action.map(|action| self.save_action(action)).transpose()?;
        self.put(&request.id, request.clone());
        Ok(result)
    }

    pub fn save_task(&mut self, task: Task) {
        self.put(&task.id.clone(), task);
    }

    pub fn add_action(&mut self, action: Action) -> Result<Arc<Kept<Action>>, Error> {
        self.store_action(None, action)
    }

    pub fn save_action(&mut self, action: Action) -> Result<Arc<Kept<Action>>, Error> {
        let before = self.need::<Action>(&action.id)?;
        self.store_action(Some(&before), action)
    }

    /// Tells a person about the record just written, on their channels too.
    pub fn notify(&mut self, to: &PersonId, task: &Task, action: Option<&ActionId>, text: String) -> Result<(), Error> {
        for address in addresses_of(self, &self.in_force.clone(), to)? {
            self.post_text(&address, &text, None, NOTICE_LIFE)?;
        }
        self.note(to, task, action, text)
    }

    /// The same, for what a card will tell them anyway.
    pub fn note(&mut self, to: &PersonId, task: &Task, action: Option<&ActionId>, text: String) -> Result<(), Error> {
        let (agent, task): (_, TaskId) = (task.party.agent.clone(), task.id.clone());
        let notice = Notice { at: self.now, to: to.clone(), agent, task, action: action.cloned(), text };
        // The serial number keeps apart two notices with no record between them.
        let order =
            format!("{:016x}{:016x}", u64::MAX - self.transaction.next_record(), u64::MAX - self.next_serial()?);
        self.put(&pair(to, &order), notice.clone());
        self.effects.notices.push(notice.clone());
        self.announce_notice(notice)
    }

    fn append(&mut self, entry: Entry, private: Option<Private>) -> Result<RecordId, Error> {
        let id = self.transaction.next_record();
        let private = private.as_ref().map(|private| (rand::random(), private));
        self.transaction.append(sayso_evidence::line::encode(id, &entry, private)?);
        Ok(id)
    }

    /// The outbox and the indexes of retries follow from an action's state, and are kept in step only here.
    fn store_action(&mut self, before: Option<&Action>, action: Action) -> Result<Arc<Kept<Action>>, Error> {
        let id = &action.id.clone();
        let was_due = before.and_then(|before| before.due);
        if was_due != action.due {
            was_due.into_iter().for_each(|due| self.delete::<Due>(&Due::at(due, id)));
            action.due.into_iter().for_each(|due| _ = self.put(&Due::at(due, id), Due(id.clone())));
        }
        if before.is_some_and(|before| before.state().is_open()) && !action.state().is_open() {
            self.effects.ended.push(id.clone());
        }
        if let Some(before) = before.map(Action::state).filter(|before| *before != action.state()) {
            let was_awaited = action.request.is_some() || [before, action.state()].contains(&ActionState::Unknown);
            if was_awaited && !action.state().is_open() {
                self.announce_action(Topic::ActionEnded, &action)?;
            }
        }
        if let Some(before) = before {
            self.publish_outcome(before, &action)?;
        }
        let unknown = |action: &Action| action.state() == ActionState::Unknown;
        if before.is_some_and(unknown) != unknown(&action) {
            self.set_listed(List::Unknown, &action.party, id, unknown(&action));
        }
        self.update_action_indexes(before, &action)?;
        Ok(self.put(id, action))
    }
}

impl Look for Ledger<'_, '_> {
    fn find<T: Table>(&mut self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.get::<T>(key)?.map(|kept| kept.0.clone()))
    }

    fn line(&mut self, id: RecordId) -> Result<String, Error> {
        Ok(self.transaction.record(id)?)
    }

    fn list<T: Table>(&mut self, span: Span, limit: usize) -> Result<Vec<(SmolStr, T)>, Error> {
        Ok(self
            .transaction
            .scan::<Kept<T>>(span, limit)?
            .into_iter()
            .map(|(key, kept)| (key, kept.0.clone()))
            .collect())
    }
}
