//! The few primitives that a database provides.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::{Error, Key};

/// One connection. Reads see its own transaction, if it has one.
pub trait Backend: Send {
    /// False if the other end is known to have hung up.
    fn is_alive(&mut self) -> bool;
    /// Starts a transaction that holds the one write lock.
    fn begin(&mut self) -> Result<Opened, Error>;
    /// Starts a transaction that reads one state and blocks nobody.
    fn snapshot(&mut self) -> Result<(), Error>;
    /// Applies `changes`. With `commit`, it also ends the transaction, and returns once that is on disk.
    fn write(&mut self, changes: &Changes, commit: bool) -> Result<(), Error>;
    /// Stores `changes` and returns once they are on disk. Where that is quicker than a commit, it *holds* them: the
    /// transaction stays open, to be committed by a later `write`. Says whether it did.
    fn hold(&mut self, changes: Changes) -> Result<bool, Error> {
        self.write(&changes, true).map(|()| false)
    }
    /// Whether another connection holds changes, or ended while it did. The next `begin` finds them committed.
    fn is_behind(&mut self) -> Result<bool, Error> {
        Ok(false)
    }
    fn rollback(&mut self) -> Result<(), Error>;

    fn rows(&mut self, keys: &[Key]) -> Result<Vec<Option<String>>, Error>;
    /// Up to `limit` rows of each span, in order of key.
    fn scan(&mut self, table: &'static str, spans: &[Span], limit: usize) -> Result<Vec<(SmolStr, String)>, Error>;

    fn last_record(&mut self) -> Result<u64, Error>;
    /// Streams the records from `first` to `last` for as long as `each` says to go on.
    fn records(&mut self, first: u64, last: u64, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<(), Error>;
    /// Does now, beside the writer, what a commit would otherwise have to do later.
    fn keep_up(&mut self) -> Result<(), Error> {
        Ok(())
    }
    /// Drops the copies that the database keeps of replaced records.
    fn purge(&mut self) -> Result<(), Error>;
}

pub struct Opened {
    pub last_record: u64,
    /// Another connection has committed since this one last did.
    pub changed: bool,
    /// The database server's time once it had granted the lock, in microseconds since the Unix epoch.
    pub server_time: Option<i64>,
}

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: String,
    pub end: String,
}

#[derive(Default)]
pub struct Changes {
    pub appended: Vec<(u64, String)>,
    /// Shorter lines to stand in place of stored ones.
    pub replaced: BTreeMap<u64, String>,
    /// In order of table and key. None deletes.
    pub rows: Vec<(Key, Option<String>)>,
}

impl Span {
    pub fn prefix(prefix: &str) -> Self {
        Self { start: prefix.to_owned(), end: format!("{prefix}{}", char::MAX) }
    }

    pub fn all() -> Self {
        Self::prefix("")
    }

    /// What is left of it past `key`.
    pub fn after(self, key: &str) -> Self {
        Self { start: format!("{key}\u{1}"), ..self }
    }
}

impl Changes {
    pub fn bytes(&self) -> usize {
        let lines = self.appended.iter().map(|(_, line)| line).chain(self.replaced.values()).map(String::len);
        lines.chain(self.rows.iter().map(|((_, key), row)| key.len() + row.as_ref().map_or(0, String::len))).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.appended.is_empty() && self.replaced.is_empty() && self.rows.is_empty()
    }
}

pub(crate) fn record(backend: &mut dyn Backend, id: u64) -> Result<String, Error> {
    let mut found = None;
    backend.records(id, id, &mut |_, line| found.replace(line.to_owned()).is_none())?;
    found.ok_or_else(|| Error::Damaged(format!("record {id} is missing")))
}
