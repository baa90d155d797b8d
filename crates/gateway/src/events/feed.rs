//! Following one person's events.
//!
//! A node reads new events once for all of its readers, and keeps only the latest batch for each token. A reader
//! that misses a batch pages through the store at its own pace, so nothing ever queues for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sayso_core::ids::PersonId;
use sayso_store::Span;
use smol_str::SmolStr;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Addressed, Addressee, Happening, PAGE, numbered};
use crate::callers::Token;
use crate::rows::{Kept, Look, ONLY, Serial, pair};
use crate::{Error, Gateway, Human};

const MAX_READERS: usize = 10_000;
/// After this long with no event, the token is checked again and the door sends a sign of life.
const QUIET: Duration = Duration::from_secs(15);

pub struct Feeds {
    /// The last number that was passed on. None while nobody reads.
    passed: tokio::sync::Mutex<Option<u64>>,
    by_token: Mutex<HashMap<SmolStr, (PersonId, watch::Sender<Batch>)>>,
    readers: Arc<Semaphore>,
}

#[derive(Clone)]
struct Batch {
    /// It holds all of this person's events after this number.
    after: u64,
    through: u64,
    events: Arc<[Addressed]>,
}

pub struct Feed {
    gateway: Gateway,
    person: PersonId,
    token: SmolStr,
    /// The reader has had all that is theirs up to this number.
    pub position: u64,
    is_behind: bool,
    batches: watch::Receiver<Batch>,
    _place: OwnedSemaphorePermit,
}

impl Default for Feeds {
    fn default() -> Self {
        Self { passed: Default::default(), by_token: Mutex::default(), readers: Semaphore::new(MAX_READERS).into() }
    }
}

impl Gateway {
    /// The caller's events after the number `after`, or from now on.
    pub async fn feed(&self, who: &Human, after: Option<u64>) -> Result<Feed, Error> {
        let place = self.feeds.readers.clone().try_acquire_owned().map_err(|_| Error::Overloaded)?;
        let (person, token) = (who.named()?.clone(), who.key.clone().ok_or(Error::Unauthenticated("send a token"))?);
        let Serial(latest) = self.transact_as(who, |ledger, _| Ok(ledger.find(ONLY)?.unwrap_or_default())).await?;
        let mut passed = self.feeds.passed.lock().await;
        let through = *passed.get_or_insert(latest);
        let opened = || (person.clone(), watch::Sender::new(Batch { after: through, through, events: [].into() }));
        let batches = self.feeds.by_token.lock().entry(token.clone()).or_insert_with(opened).1.subscribe();
        // A number from the future is one from before a restore.
        let position = after.unwrap_or(latest).min(latest);
        Ok(Feed { gateway: self.clone(), person, token, position, is_behind: true, batches, _place: place })
    }

    pub(crate) async fn pass_on_events(&self) -> Result<(), Error> {
        let mut passed = self.feeds.passed.lock().await;
        self.feeds.by_token.lock().retain(|_, (_, batches)| !batches.is_closed());
        passed.take_if(|_| self.feeds.by_token.lock().is_empty());
        while let Some(after) = *passed {
            let span = Span::all().after(&numbered(after));
            let order = self.store.read(move |reader| reader.list::<Addressee>(span, PAGE)).await?;
            let Some(through) = order.last().and_then(|(number, _)| u64::from_str_radix(number, 16).ok()) else {
                break;
            };
            let is_last_page = order.len() < PAGE;
            self.pass_on(order, through).await?;
            *passed = Some(through);
            if is_last_page {
                break;
            }
        }
        Ok(())
    }

    async fn pass_on(&self, order: Vec<(SmolStr, Addressee)>, through: u64) -> Result<(), Error> {
        let mut keys = HashMap::<_, Vec<_>>::new();
        order.into_iter().for_each(|(number, it)| keys.entry(it.to.clone()).or_default().push(pair(&it.to, &number)));
        let readers: Vec<_> = (self.feeds.by_token.lock().iter())
            .filter(|(_, (person, _))| keys.contains_key(person))
            .map(|(token, (person, _))| (token.clone(), person.clone()))
            .collect();
        let reading = self.store.read(move |reader| {
            let tokens = reader.get_many::<Kept<Token>>(readers.iter().map(|(token, _)| &**token))?;
            let wanted = readers.iter().filter_map(|(_, person)| keys.remove(person)).flatten().collect::<Vec<_>>();
            let events = reader.get_many::<Kept<Addressed>>(wanted.iter().map(String::as_str))?;
            Ok::<_, Error>((readers, tokens, events))
        });
        let (readers, tokens, events) = reading.await?;
        let (policy, mut by_person) = (&self.refreshed().await?.policy, HashMap::<_, Vec<_>>::new());
        for Kept(event) in events.into_iter().flatten() {
            by_person.entry(event.to.clone()).or_default().push(event);
        }
        let by_person: HashMap<_, Arc<[_]>> = by_person.into_iter().map(|(to, events)| (to, events.into())).collect();
        let mut feeds = self.feeds.by_token.lock();
        for ((key, person), token) in readers.into_iter().zip(tokens) {
            if token.is_none_or(|token| token.check(self.now()).is_err()) || policy.person(&person).is_none() {
                feeds.remove(&key);
            } else if let Some(((_, batches), events)) = feeds.get(&key).zip(by_person.get(&person)) {
                batches.send_modify(|last| *last = Batch { after: last.through, through, events: events.clone() });
            }
        }
        Ok(())
    }
}

impl Feed {
    /// The next events with their numbers, or none after a quiet while. It fails once the token is no longer good.
    pub async fn next(&mut self) -> Result<Vec<(u64, Happening)>, Error> {
        if !self.is_behind {
            let changed = tokio::select! {
                changed = tokio::time::timeout(QUIET, self.batches.changed()) => changed,
                () = self.gateway.stopping() => return Err(Error::Stopping),
            };
            if let Ok(changed) = changed {
                changed.map_err(|_| Error::Unauthenticated("this token is no longer good"))?;
                let batch = self.batches.borrow_and_update().clone();
                if batch.after <= self.position {
                    let events = self.unseen(&batch.events);
                    self.position = self.position.max(batch.through);
                    return Ok(events);
                }
            }
        }
        self.catch_up().await
    }

    async fn catch_up(&mut self) -> Result<Vec<(u64, Happening)>, Error> {
        let span = Span::prefix(&pair(&self.person, "")).after(&pair(&self.person, &numbered(self.position)));
        let key = self.token.clone();
        let reading = self.gateway.store.read(move |reader| {
            let Serial(latest) = reader.find(ONLY)?.unwrap_or_default();
            Ok::<_, Error>((latest, reader.list::<Addressed>(span, PAGE)?, reader.load::<Token>(&key)?))
        });
        let (latest, page, token) = reading.await?;
        token.check(self.gateway.now())?;
        let policy = &self.gateway.refreshed().await?.policy;
        policy.person(&self.person).ok_or(Error::Unauthenticated("this token's person is not in the policy"))?;
        let last = page.last().map_or(0, |(_, event)| event.number);
        self.is_behind = page.len() == PAGE;
        let page: Vec<_> = page.into_iter().map(|(_, event)| event).collect();
        let events = self.unseen(&page);
        self.position = if self.is_behind { last } else { last.max(latest) };
        Ok(events)
    }

    fn unseen(&self, events: &[Addressed]) -> Vec<(u64, Happening)> {
        let policy = &self.gateway.known().policy;
        let unseen = events.iter().filter(|event| event.number > self.position && event.is_still_theirs(policy));
        unseen.map(|event| (event.number, event.happening.clone())).collect()
    }
}
