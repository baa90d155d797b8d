//! An append-only log of lines, and tables of keyed rows, changed together by one writer.
//!
//! Transactions run one after another, under a lock that all processes share, so each sees the state that the
//! last one left. The store knows nothing of what the lines and rows mean.

mod backend;
mod cache;
mod clock;
mod files;
mod guard;
mod journal;
mod postgres;
mod queue;
mod reader;
mod sqlite;
#[cfg(test)]
mod tests;
mod transaction;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

pub use backend::{Backend, Changes, Opened, Span};
pub use clock::DatabaseClock;
pub use files::{
    check_sqlite_integrity, copy_sqlite, get_journal_path, has_unused_journal, is_journal_missing_after_crash,
};
pub use guard::LogGuard;
pub use queue::Urgency;
pub use reader::Reader;
pub use transaction::Transaction;

/// The version of the stored layout that this build writes, and the newest that it opens.
pub const FORMAT: u32 = 1;

/// A table's name and a key in it.
pub type Key = (&'static str, SmolStr);

pub trait Row: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TABLE: &'static str;

    /// Whether it is likely to be read again soon.
    fn is_hot(&self) -> bool {
        true
    }

    fn key(key: &str) -> Key {
        // PostgreSQL refuses a NUL in text, which would fail a whole batch. No row has the empty key.
        (Self::TABLE, if key.contains('\0') { "" } else { key }.into())
    }
}

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres { url: String, ca: Option<PathBuf> },
}

/// Opens one more connection.
pub type Connect = Arc<dyn Fn() -> Result<Box<dyn Backend>, Error> + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store has too much queued")]
    Overloaded,
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// A journal entry that was acknowledged cannot be read.
    #[error("an entry of the store's journal is damaged")]
    JournalDamaged,
    /// The `LogGuard` refused the log. The text names the recovery.
    #[error("{0}")]
    Rejected(String),
    #[error("this store is in format {0}, and this build opens up to format {FORMAT}: use a newer sayso")]
    Newer(u32),
    #[error("the destination already holds records")]
    NotEmpty,
}

pub struct Store {
    writer: writer::Writer,
    readers: Arc<reader::Pool>,
    tables: &'static [&'static str],
}

impl Database {
    pub fn connector(self, tables: &'static [&'static str]) -> Connect {
        Arc::new(move || match &self {
            Self::Sqlite(path) => Ok(Box::new(sqlite::Sqlite::open(path, tables)?)),
            Self::Postgres { url, ca } => Ok(Box::new(postgres::Postgres::open(url, ca.as_deref(), tables)?)),
        })
    }
}

impl Store {
    pub fn open(connect: Connect, tables: &'static [&'static str]) -> Result<Self, Error> {
        let writer = writer::Writer::start(connect.clone())?;
        Ok(Self { readers: reader::Pool::new(connect, writer.queue.clone()), writer, tables })
    }

    /// Applies `guard` to every later batch. Only the first call has an effect.
    pub fn set_guard(&self, guard: Arc<dyn LogGuard>) {
        self.writer.queue.guard.get_or_init(|| guard);
    }

    pub fn database_clock(&self) -> DatabaseClock {
        self.writer.queue.database_clock.clone()
    }

    /// Queues `job` at once. Its result comes only when what it wrote is on disk; if it fails, nothing is written.
    ///
    /// `likely` names rows that it will read, so that a batch fetches them in one round trip.
    pub fn transact<T, E, F>(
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
        self.writer.queue.submit(urgency, likely, job)
    }

    /// Runs `job` beside the writer. It sees every transaction whose result had come when it began.
    pub async fn read<T, E>(&self, job: impl FnOnce(&mut Reader<'_>) -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        self.read_through(u64::MAX, job).await
    }

    /// The same, but sure to see only as far as the transaction that appended `record`. If that is committed already, it
    /// spares a busy writer an early commit.
    pub async fn read_through<T, E>(
        &self,
        record: u64,
        job: impl FnOnce(&mut Reader<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        self.readers.clone().read(record, job).await
    }

    /// Waits for a commit. Then does, beside the writer, what a later one would otherwise have to.
    pub async fn keep_up(&self) -> Result<(), Error> {
        self.writer.queue.committed.notified().await;
        self.readers.clone().run(|backend| backend.keep_up()).await
    }

    /// Copies one consistent state, whole, into an empty store. Gives the number of records.
    pub async fn copy_to(&self, destination: Connect) -> Result<u64, Error> {
        let tables = self.tables;
        self.read(move |reader| reader.snapshot(|source| source.copy_to(&mut *destination()?, tables))).await
    }
}

impl Error {
    pub(crate) fn unavailable(error: impl std::error::Error) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::Unavailable(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

fn decode<R: Row>(key: &str, text: &str) -> Result<R, Error> {
    // The error's own words would quote the row, and end up in a log.
    let damaged = |error: serde_json::Error| format!("{} {key} cannot be read at byte {}", R::TABLE, error.column());
    serde_json::from_str(text).map_err(|error| Error::Damaged(damaged(error)))
}
