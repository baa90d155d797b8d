//! What a job sees: the committed state, under the changes of the jobs before it in its batch.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::backend::{self, Backend, Changes, Span};
use crate::cache::{Cache, Slot};
use crate::{Error, Key, Row, decode};

pub struct Transaction<'a> {
    backend: &'a mut dyn Backend,
    cache: &'a mut Cache,
    fetched: HashMap<Key, Option<String>>,
    last_stored: u64,
    changes: Changes,
    /// The size of the lines that jobs have appended, including those of jobs that then failed.
    appended_bytes: usize,
    /// Encoded once, at commit, however often the batch changed them.
    dirty: BTreeMap<Key, Slot>,
    undo: Vec<Undo>,
    /// After a failed read the connection's state is unknown, so the whole batch fails.
    broken: Option<Error>,
}

enum Undo {
    Row(Key, Option<Slot>),
    Append,
    Replace(u64, Option<String>),
}

impl<'a> Transaction<'a> {
    pub fn get<R: Row>(&mut self, key: &str) -> Result<Option<Arc<R>>, Error> {
        let key = R::key(key);
        if let Some(slot) = self.dirty.get(&key).cloned().or_else(|| self.cache.get(&key)) {
            return typed(slot);
        }
        let text = match self.fetched.remove(&key) {
            Some(text) => text,
            None => self.reading(|backend| backend.rows(std::slice::from_ref(&key)))?.pop().flatten(),
        };
        let row = text.map(|text| decode::<R>(&key.1, &text).map(Arc::new)).transpose()?;
        self.cache.insert(key, row.clone().map(|row| row as _));
        Ok(row)
    }

    /// The first `limit` rows of `span`.
    pub fn scan<R: Row>(&mut self, span: Span, limit: usize) -> Result<Vec<(SmolStr, Arc<R>)>, Error> {
        let changed = self.dirty.range(R::key(&span.start)..R::key(&span.end));
        let changed: Vec<_> = changed.map(|((_, key), slot)| (key.clone(), slot.clone())).collect();
        let mut rows = BTreeMap::new();
        for (key, text) in
            self.reading(|backend| backend.scan(R::TABLE, &[span], limit.saturating_add(changed.len())))?
        {
            let row = Arc::new(decode(&key, &text)?);
            rows.insert(key, row);
        }
        for (key, slot) in changed {
            match typed(slot)? {
                Some(row) => rows.insert(key, row),
                None => rows.remove(&key),
            };
        }
        Ok(rows.into_iter().take(limit).collect())
    }

    pub fn put<R: Row>(&mut self, key: &str, row: R) -> Arc<R> {
        let row = Arc::new(row);
        self.set(R::key(key), Some(row.clone()));
        row
    }

    pub fn delete<R: Row>(&mut self, key: &str) {
        self.set(R::key(key), None);
    }

    /// The id that the next appended line gets.
    pub fn next_record(&self) -> u64 {
        self.last_stored + self.changes.appended.len() as u64 + 1
    }

    pub fn append(&mut self, line: String) {
        self.appended_bytes += line.len();
        self.changes.appended.push((self.next_record(), line));
        self.undo.push(Undo::Append);
    }

    pub fn record(&mut self, id: u64) -> Result<String, Error> {
        let appended = || Some(&self.changes.appended.get(id.checked_sub(self.last_stored + 1)? as usize)?.1);
        match self.changes.replaced.get(&id).or_else(appended) {
            Some(line) => Ok(line.clone()),
            None => self.reading(|backend| backend::record(backend, id)),
        }
    }

    /// Puts a shorter line in a record's place.
    pub fn replace(&mut self, id: u64, line: String) {
        self.undo.push(Undo::Replace(id, self.changes.replaced.insert(id, line)));
    }

    pub(crate) fn new(backend: &'a mut dyn Backend, cache: &'a mut Cache, last_stored: u64) -> Self {
        let (fetched, changes, dirty, undo, broken) = Default::default();
        Self { backend, cache, fetched, last_stored, changes, appended_bytes: 0, dirty, undo, broken }
    }

    pub(crate) fn appended_bytes(&self) -> usize {
        self.appended_bytes
    }

    /// Reads rows in one round trip, ahead of their use.
    pub fn fetch(&mut self, likely: impl Iterator<Item = Key>) -> Result<(), Error> {
        let mut keys: Vec<_> =
            likely.filter(|key| !self.cache.contains(key) && !self.dirty.contains_key(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        if !keys.is_empty() {
            let rows = self.reading(|backend| backend.rows(&keys))?;
            self.fetched.extend(keys.into_iter().zip(rows));
        }
        Ok(())
    }

    /// Ends one job, keeping its changes or taking them back.
    pub(crate) fn end_job(&mut self, keep: bool) {
        for undo in self.undo.drain(..).rev().filter(|_| !keep) {
            match undo {
                Undo::Row(key, Some(before)) => _ = self.dirty.insert(key, before),
                Undo::Row(key, None) => _ = self.dirty.remove(&key),
                Undo::Append => _ = self.changes.appended.pop(),
                Undo::Replace(id, Some(before)) => _ = self.changes.replaced.insert(id, before),
                Undo::Replace(id, None) => _ = self.changes.replaced.remove(&id),
            }
        }
    }

    /// Gives all that is to be stored. The cache has it from now on, so if storing fails the cache must be cleared.
    pub(crate) fn finish(mut self) -> Result<Changes, Error> {
        self.broken.map_or(Ok(()), Err)?;
        for (key, slot) in self.dirty {
            let text = slot.as_ref().map(|row| row.encode()).transpose().map_err(Error::unavailable)?;
            self.changes.rows.push((key.clone(), text));
            match slot {
                Some(row) => self.cache.insert(key, Some(row)),
                None => self.cache.remove(&key),
            }
        }
        Ok(self.changes)
    }

    fn set(&mut self, key: Key, slot: Slot) {
        let before = self.dirty.insert(key.clone(), slot);
        self.undo.push(Undo::Row(key, before));
    }

    fn reading<T>(&mut self, read: impl FnOnce(&mut dyn Backend) -> Result<T, Error>) -> Result<T, Error> {
        self.broken.clone().map_or(Ok(()), Err)?;
        read(self.backend).inspect_err(|error| {
            if matches!(error, Error::Unavailable(_)) {
                self.broken = Some(error.clone());
            }
        })
    }
}

fn typed<R: Row>(slot: Slot) -> Result<Option<Arc<R>>, Error> {
    let row = slot.map(|row| (row as Arc<dyn Any + Send + Sync>).downcast());
    row.transpose().map_err(|_| Error::Damaged(format!("two kinds of row share the table {}", R::TABLE)))
}
