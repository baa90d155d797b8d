//! A real database whose commits can be made to fail.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sayso_gateway::{Backend, Changes, Connect, Key, Opened, Span, StoreError};
use smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    /// The commit reaches the disk, though the gateway is told that it failed.
    pub lands: bool,
    /// Every later one fails too, as if the process had died.
    pub fatal: bool,
}

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    commits: usize,
    planned: Option<(usize, Fault)>,
    failing: bool,
    delay: Duration,
    before_held_commit: Option<Box<dyn FnMut() + Send>>,
}

struct Faulty {
    inner: Box<dyn Backend>,
    disk: Disk,
    /// The journal has changes that are not committed.
    is_holding: bool,
}

impl Disk {
    pub fn around(&self, connect: Connect) -> Connect {
        let disk = self.clone();
        Arc::new(move || Ok(Box::new(Faulty { inner: connect()?, disk: disk.clone(), is_holding: false })))
    }

    pub fn fail(&self, failing: bool) {
        self.0.lock().failing = failing;
    }

    pub fn delay_next(&self, delay: Duration) {
        self.0.lock().delay = delay;
    }

    /// Runs `callback` whenever acknowledged changes are in SQLite's journal alone, just before they are committed.
    pub fn set_before_held_commit(&self, callback: Option<Box<dyn FnMut() + Send>>) {
        self.0.lock().before_held_commit = callback;
    }

    pub fn is_failing(&self) -> bool {
        self.0.lock().failing
    }

    pub fn commits(&self) -> usize {
        self.0.lock().commits
    }

    /// Strikes after `spared` more commits.
    pub fn plan(&self, spared: usize, fault: Fault) {
        let mut state = self.0.lock();
        state.planned = Some((state.commits + spared + 1, fault));
    }
}

impl Faulty {
    /// Only a write that stores something new counts. When held changes are committed is a matter of timing.
    fn store<T>(
        &mut self,
        counts: bool,
        write: impl FnOnce(&mut dyn Backend) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (mut state, failed) = (self.disk.0.lock(), || Err(StoreError::Unavailable("the disk failed".into())));
        if counts {
            std::thread::sleep(std::mem::take(&mut state.delay));
            state.commits += 1;
        }
        let fault = state.planned.filter(|(at, _)| counts && *at == state.commits).map(|(_, fault)| fault);
        let lands = !state.failing && fault.is_none_or(|fault| fault.lands);
        let written = if lands { write(&mut *self.inner) } else { failed() };
        state.failing |= fault.is_some_and(|fault| fault.fatal);
        if fault.is_some() { failed() } else { written }
    }
}

impl Backend for Faulty {
    fn write(&mut self, changes: &Changes, commit: bool) -> Result<(), StoreError> {
        if std::mem::take(&mut self.is_holding)
            && let Some(callback) = &mut self.disk.0.lock().before_held_commit
        {
            callback();
        }
        self.store(!changes.is_empty(), |inner| inner.write(changes, commit))
    }

    fn hold(&mut self, changes: Changes) -> Result<bool, StoreError> {
        self.is_holding = self.store(true, |inner| inner.hold(changes))?;
        Ok(self.is_holding)
    }

    fn is_behind(&mut self) -> Result<bool, StoreError> {
        self.inner.is_behind()
    }

    fn is_alive(&mut self) -> bool {
        self.inner.is_alive()
    }

    fn begin(&mut self) -> Result<Opened, StoreError> {
        self.inner.begin()
    }

    fn snapshot(&mut self) -> Result<(), StoreError> {
        self.inner.snapshot()
    }

    fn rollback(&mut self) -> Result<(), StoreError> {
        self.inner.rollback()
    }

    fn rows(&mut self, keys: &[Key]) -> Result<Vec<Option<String>>, StoreError> {
        self.inner.rows(keys)
    }

    fn scan(
        &mut self,
        table: &'static str,
        spans: &[Span],
        limit: usize,
    ) -> Result<Vec<(SmolStr, String)>, StoreError> {
        self.inner.scan(table, spans, limit)
    }

    fn last_record(&mut self) -> Result<u64, StoreError> {
        self.inner.last_record()
    }

    fn records(&mut self, first: u64, last: u64, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<(), StoreError> {
        self.inner.records(first, last, each)
    }

    fn purge(&mut self) -> Result<(), StoreError> {
        self.inner.purge()
    }
}
