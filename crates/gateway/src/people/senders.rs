//! What is remembered of whoever writes: enough to hear each message once, and to bound what they can cause.

use sayso_core::action::Action;
use sayso_core::identity::{Attempts, Identity};
use sayso_core::ids::{Digest, PersonId};
use sayso_core::record::{Event, Private};
use sayso_core::request::{Request, RequestState, Via};
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};

/// More than a channel delivers at once.
const REMEMBERED_MESSAGES: usize = 128;
/// Longer than a channel goes on repeating a delivery.
const REMEMBERED_FOR: Period = Period::days(2);
const REFUSALS_AN_HOUR: usize = 120;
const FROM_A_STRANGER_AN_HOUR: usize = 30;
const FROM_ALL_STRANGERS_AN_HOUR: usize = 600;
/// Past this many records, attempts on a request are recorded apart from its story.
const LONG_STORY: usize = 100;

/// By an identity's fingerprint, or by what is counted and for whom.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sender {
    changed: Timestamp,
    heard: Vec<Digest>,
    counted: Attempts,
    /// The codes sent to them, and their wrong ones.
    pub(super) codes: Attempts,
    /// The key of the verification that expects them.
    pub(super) awaited: Option<Digest>,
}

impl Sender {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        now - self.changed > REMEMBERED_FOR
    }
}

impl Ledger<'_, '_> {
    pub fn is_first_hearing(&mut self, from: &Identity, delivery: &str) -> Result<bool, Error> {
        let (key, delivery) = (self.in_force.keys.identity(from), Digest::short(delivery.as_bytes()));
        self.change_sender(&key, |Sender { heard, .. }| {
            let is_first = !heard.contains(&delivery);
            heard.extend(is_first.then_some(delivery));
            heard.drain(..heard.len().saturating_sub(REMEMBERED_MESSAGES));
            is_first
        })
    }

    /// Counts one message. Someone who was sent a code is heard however many other strangers write.
    pub fn has_ear_for_stranger(&mut self, from: &Identity) -> Result<bool, Error> {
        let (own, all) = (self.in_force.keys.identity(from), pair("strangers", &from.channel.to_string()));
        let sender = self.find::<Sender>(&own)?.unwrap_or_default();
        Ok(sender.counted.clone().send(self.now, FROM_A_STRANGER_AN_HOUR, false).is_ok()
            && (sender.awaited.is_some() || self.count(&all, FROM_ALL_STRANGERS_AN_HOUR)?.is_ok())
            && self.count(&own, FROM_A_STRANGER_AN_HOUR)?.is_ok())
    }

    /// Someone tried to decide, and was ignored.
    pub fn record_refusal(
        &mut self,
        by: Option<&PersonId>,
        via: Via,
        from: Option<&Identity>,
        request: Option<Request>,
    ) -> Result<(), Error> {
        if by.map_or(Ok(Ok(())), |by| self.count(&pair("refusals", by), REFUSALS_AN_HOUR))?.is_err() {
            return Ok(());
        }
        let (event, private) = (Event::Refused { by: by.cloned(), via }, from.and_then(|it| Private::identity(&it.id)));
        let Some(mut request) = request.filter(|request| request.state == RequestState::Pending) else {
            return self.record(event, private).map(drop);
        };
        self.change_request(&mut request, |ledger, request, action: Option<&mut Action>| {
            match action.as_ref().map_or(&request.records, |action| &action.records).len() < LONG_STORY {
                true => ledger.record_request(request, action, event, private).map(drop),
                false => ledger.record(event, private).map(drop),
            }
        })
    }

    /// The inner error is how long to wait. Past the limit it writes nothing.
    pub fn count(&mut self, key: &str, an_hour: usize) -> Result<Result<(), Period>, Error> {
        let mut sender = self.find::<Sender>(key)?.unwrap_or_default();
        let counted = sender.counted.send(self.now, an_hour, false);
        Ok(counted.map(|()| _ = self.put(key, Sender { changed: self.now, ..sender })))
    }

    pub(super) fn change_sender<T>(&mut self, key: &str, change: impl FnOnce(&mut Sender) -> T) -> Result<T, Error> {
        let mut sender = Sender { changed: self.now, ..self.find(key)?.unwrap_or_default() };
        let result = change(&mut sender);
        self.put(key, sender);
        Ok(result)
    }
}
