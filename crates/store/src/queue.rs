//! The jobs that wait for the writer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};

use crate::transaction::Transaction;
use crate::{DatabaseClock, Error, Key, LogGuard};

const MAX_QUEUED: usize = 16_384;
pub const MAX_BATCH: usize = 512;
/// How long a job that nobody waits for may sit, hoping to share another's sync.
const LINGER: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Runs ahead of all queued jobs, and is accepted even if the queue is full. For rare jobs with a deadline.
    First,
    Now,
    /// Nobody waits for it, so it rides the next batch.
    Soon,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    ready: Condvar,
    pub committed: Notify,
    pub guard: OnceLock<Arc<dyn LogGuard>>,
    pub database_clock: DatabaseClock,
}

#[derive(Default)]
struct State {
    jobs: Vec<Queued>,
    /// How many of the leading `jobs` have `Urgency::First`.
    priority_count: usize,
    urgent: bool,
    /// The writer waits with no time-out, so any job must wake it.
    asleep: bool,
    closed: bool,
}

pub struct Queued {
    /// The rows that it is likely to read.
    pub likely: Vec<Key>,
    /// Other connections must see its batch by the time that it is answered.
    pub publishes: bool,
    pub job: Box<dyn Job>,
}

pub trait Job: Send {
    /// Says whether its changes are to be kept.
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool;
    fn answer(self: Box<Self>, stored: &Result<(), Error>);
}

struct Submitted<F, T, E> {
    job: Option<F>,
    result: Option<Result<T, E>>,
    reply: oneshot::Sender<Result<T, E>>,
}

impl Queue {
    pub fn submit<T, E, F>(
        &self,
        urgency: Urgency,
        likely: Vec<Key>,
        job: F,
    ) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
        F: FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let job = Box::new(Submitted { job: Some(job), result: None, reply });
        self.push(urgency, Queued { likely, publishes: false, job });
        async { answer.await.unwrap_or_else(|_| Err(stopped().into())) }
    }

    /// Blocks until all that any writer has stored is committed.
    pub fn publish(&self) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let job = Box::new(Submitted { job: Some(|_: &mut Transaction<'_>| Ok(())), result: None, reply });
        self.push(Urgency::Now, Queued { likely: Vec::new(), publishes: true, job });
        answer.blocking_recv().unwrap_or_else(|_| Err(stopped()))
    }

    /// What is queued is still given out.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.ready.notify_one();
    }

    /// Up to `most` jobs, without waiting.
    pub fn take(&self, most: usize) -> Vec<Queued> {
        self.state.lock().take(most)
    }

    /// Returns `jobs`, which were taken but not run, to the front of the queue.
    pub fn requeue_jobs(&self, jobs: Vec<Queued>) {
        let mut state = self.state.lock();
        let index = state.priority_count;
        state.urgent |= !jobs.is_empty();
        state.jobs.splice(index..index, jobs);
    }

    /// Empty if no job comes soon.
    pub fn next_batch(&self) -> Vec<Queued> {
        let mut state = self.state.lock();
        if !state.urgent && !state.closed {
            self.ready.wait_for(&mut state, LINGER);
        }
        state.take(MAX_BATCH)
    }

    /// False if there will never be another.
    pub fn wait_for_job(&self) -> bool {
        let mut state = self.state.lock();
        state.asleep = true;
        self.ready.wait_while(&mut state, |state| state.jobs.is_empty() && !state.closed);
        state.asleep = false;
        !state.jobs.is_empty()
    }

    fn push(&self, urgency: Urgency, queued: Queued) {
        let mut state = self.state.lock();
        // Those that publish are as few as the readers, which must go on under overload.
        if state.closed || (state.jobs.len() >= MAX_QUEUED && !queued.publishes && urgency != Urgency::First) {
            return queued.job.answer(&Err(if state.closed { stopped() } else { Error::Overloaded }));
        }
        if urgency == Urgency::First {
            let index = state.priority_count;
            state.jobs.insert(index, queued);
            state.priority_count += 1;
        } else {
            state.jobs.push(queued);
        }
        state.urgent |= urgency != Urgency::Soon;
        let wakes = state.urgent || state.asleep;
        drop(state);
        if wakes {
            self.ready.notify_one();
        }
    }
}

impl State {
    fn take(&mut self, most: usize) -> Vec<Queued> {
        self.urgent = most < self.jobs.len();
        self.priority_count = self.priority_count.saturating_sub(most);
        self.jobs.drain(..most.min(self.jobs.len())).collect()
    }
}

impl<F, T, E> Job for Submitted<F, T, E>
where
    T: Send,
    E: From<Error> + Send,
    F: FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send,
{
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        self.result = self.job.take().map(|job| job(transaction));
        matches!(self.result, Some(Ok(_)))
    }

    fn answer(self: Box<Self>, stored: &Result<(), Error>) {
        let _ = self.reply.send(match (stored, self.result) {
            (Ok(()), Some(result)) => result,
            (Ok(()), None) => Err(Error::Unavailable("the transaction failed".into()).into()),
            (Err(error), _) => Err(error.clone().into()),
        });
    }
}

fn stopped() -> Error {
    Error::Unavailable("the writer stopped".into())
}
