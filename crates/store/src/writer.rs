//! The one writer. It stores whatever has queued with one sync, and never waits for a batch to fill.
//!
//! Where the database can, batches are *held*: on disk, but in a transaction that stays open for the next ones.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::backend::{Backend, Changes};
use crate::cache::Cache;
use crate::queue::{MAX_BATCH, Queue, Queued};
use crate::transaction::Transaction;
use crate::{Connect, Error};

/// Calls wait while this much is committed.
const MAX_HELD_BYTES: usize = 256 << 10;
/// A batch takes no further job once its records reach this size, so that a slow link commits it before any timeout.
const MAX_BATCH_BYTES: usize = 2 << 20;
/// Other processes wait this long for the write lock.
const MAX_HELD_FOR: Duration = Duration::from_millis(25);

pub struct Writer {
    pub queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

/// One connection, and all that is known only while it lasts.
struct Session {
    backend: Box<dyn Backend>,
    cache: Cache,
    last_record: u64,
    held: Option<Held>,
    /// The guard has accepted the log on this connection.
    is_log_checked: bool,
}

#[derive(Clone, Copy)]
struct Held {
    since: Instant,
    bytes: usize,
}

impl Writer {
    pub fn start(connect: Connect) -> Result<Self, Error> {
        let queue = Arc::new(Queue::default());
        let (own, (opened, outcome)) = (queue.clone(), std::sync::mpsc::channel());
        let thread =
            std::thread::Builder::new().name("writer".into()).stack_size(8 << 20).spawn(move || match connect() {
                Ok(backend) => {
                    let _ = opened.send(Ok(()));
                    write_batches(&own, &connect, Some(Session::on(backend)));
                }
                Err(error) => _ = opened.send(Err(error)),
            });
        let thread = Some(thread.map_err(Error::unavailable)?);
        outcome.recv().map_err(Error::unavailable)?.map(|()| Self { queue, thread })
    }
}

/// Commits what is still queued.
impl Drop for Writer {
    fn drop(&mut self) {
        self.queue.close();
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
    }
}

/// After any failure a new session starts from what is really on disk, so recovery needs no restart.
fn write_batches(queue: &Queue, connect: &Connect, mut session: Option<Session>) {
    let mut failing = false;
    while session.as_ref().is_some_and(|session| session.held.is_some()) || queue.wait_for_job() {
        let mut batch = queue.next_batch();
        let is_idle = batch.is_empty();
        let alive = session.take().and_then(|mut session| session.backend.is_alive().then_some(session));
        let stored = alive.map_or_else(|| connect().map(Session::on), Ok).and_then(|it| it.store(queue, &mut batch));
        let outcome = stored.as_ref().map(drop).map_err(Error::clone);
        batch.into_iter().for_each(|queued| queued.job.answer(&outcome));
        // After the answers, so that their calls go on meanwhile.
        let stored = stored.and_then(|session| session.commit_if_due(is_idle));
        if stored.as_ref().is_ok_and(|session| session.held.is_none()) {
            queue.committed.notify_one();
        }
        match &stored {
            Err(error) if !failing => tracing::error!("{error}; nothing is dispatched until it can be written"),
            Ok(_) if failing => tracing::info!("the store answers again"),
            _ => {}
        }
        (failing, session) = (stored.is_err(), stored.ok());
    }
}

impl Session {
    fn on(backend: Box<dyn Backend>) -> Self {
        Self { backend, cache: Cache::default(), last_record: 0, held: None, is_log_checked: false }
    }

    fn store(mut self, queue: &Queue, batch: &mut Vec<Queued>) -> Result<Self, Error> {
        if self.held.is_none() {
            let opened = self.backend.begin()?;
            if let Some(server_time) = opened.server_time {
                queue.database_clock.set_unix_micros(server_time);
            }
            self.is_log_checked &= opened.last_record >= self.last_record;
            self.last_record = opened.last_record;
            if opened.changed {
                self.cache.clear();
            }
        }
        let guard = queue.guard.get();
        let mut transaction = Transaction::new(&mut *self.backend, &mut self.cache, self.last_record);
        if let Some(guard) = guard.filter(|_| !self.is_log_checked) {
            guard.check_log(&mut transaction)?;
            self.is_log_checked = true;
        }
        let changes = run(transaction, queue, batch)?;
        let line_hash = guard.zip(changes.appended.last()).map(|(guard, (_, line))| guard.hash_line(line));
        self.last_record += changes.appended.len() as u64;
        let bytes = changes.bytes();
        let must_commit = bytes >= MAX_HELD_BYTES || batch.iter().any(|queued| queued.publishes);
        if changes.is_empty() && self.held.is_none() {
            self.backend.rollback()?;
        } else if must_commit {
            self.backend.write(&changes, true)?;
            self.held = None;
        } else if !changes.is_empty() {
            let Held { since, bytes: before } = self.held.unwrap_or_else(|| Held { since: Instant::now(), bytes: 0 });
            self.held = self.backend.hold(changes)?.then_some(Held { since, bytes: before + bytes });
        }
        if let Some((guard, line_hash)) = guard.zip(line_hash) {
            guard.advance_mark(self.last_record, line_hash)?;
        }
        Ok(self)
    }

    fn commit_if_due(mut self, is_idle: bool) -> Result<Self, Error> {
        let is_due = |held: &mut Held| is_idle || held.bytes >= MAX_HELD_BYTES || held.since.elapsed() >= MAX_HELD_FOR;
        if self.held.take_if(is_due).is_some() {
            self.backend.write(&Changes::default(), true)?;
        }
        Ok(self)
    }
}

fn run(mut transaction: Transaction<'_>, queue: &Queue, batch: &mut Vec<Queued>) -> Result<Changes, Error> {
    let mut done = 0;
    while let Some(jobs) = batch.get_mut(done..).filter(|jobs| !jobs.is_empty()) {
        transaction.fetch(jobs.iter_mut().flat_map(|queued| std::mem::take(&mut queued.likely)))?;
        for Queued { job, .. } in jobs {
            // One job's panic, in a library say, must not take the others or the writer with it.
            let keep = catch_unwind(AssertUnwindSafe(|| job.run(&mut transaction)));
            transaction.end_job(keep.unwrap_or(false));
            done += 1;
            if transaction.appended_bytes() >= MAX_BATCH_BYTES {
                queue.requeue_jobs(batch.split_off(done));
                return transaction.finish();
            }
        }
        // What has queued meanwhile shares the sync.
        batch.extend(queue.take(MAX_BATCH - done));
    }
    transaction.finish()
}
