//! The primitives on SQLite, in WAL mode with a sync at every commit.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use smol_str::SmolStr;

use crate::backend::{Backend, Changes, Opened, Span};
use crate::files::{create_private, files};
use crate::journal::{Epoch, Journal};
use crate::{Error, FORMAT, Key};

/// Short and steady, so that a command finds a gap between a busy server's commits. About 5 s in all.
const BUSY_PAUSE: Duration = Duration::from_micros(200);
const BUSY_TRIES: i32 = 18_000;
/// About 0.1 s. One who keeps its turn for longer may be suspended.
const TURN_TRIES: i32 = 360;

/// `records` and `epoch`.
const OWN_TABLES: usize = 2;

const SETTINGS: &str = "
    PRAGMA page_size = 8192;
    PRAGMA cache_size = -256;
    PRAGMA wal_autocheckpoint = 2000;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 67108864;";

/// Room for all the pages that one commit changes. Readers lean on the system's cache.
const WRITER_SETTINGS: &str = "PRAGMA cache_size = -2000;";

pub struct Sqlite {
    connection: Connection,
    tables: &'static [&'static str],
    journal: Journal,
    data_version: Option<i64>,
    /// The current epoch, if this connection's own commit began it and no other has taken the write lock since.
    /// Another's commit may be seen and not on disk, or, if its process was killed, on disk and not seen.
    epoch: Option<Epoch>,
    held: Held,
}

/// What is in the journal and not yet in the tables. A row that changes many times is written there once.
#[derive(Default)]
struct Held {
    lines: Changes,
    rows: BTreeMap<Key, Option<String>>,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Sqlite {
    pub fn open(path: &Path, tables: &'static [&'static str]) -> Result<Self, Error> {
        create_private(path)?;
        let mut connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.busy_handler(Some(pause))?;
        connection.execute_batch(SETTINGS)?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(Error::Newer(format));
        }
        let present: u32 =
            connection.query_row("SELECT count(*) FROM sqlite_schema WHERE type = 'table'", [], |row| row.get(0))?;
        if (present as usize) < tables.len() + OWN_TABLES {
            create_tables(&connection, tables)?;
        }
        let [.., journal] = files(path)?;
        create_private(&journal)?;
        Ok(Self {
            connection,
            tables,
            journal: Journal::open(&journal)?,
            data_version: None,
            epoch: None,
            held: Held::default(),
        })
    }

    fn run(&self, sql: &str) -> Result<(), Error> {
        Ok(self.connection.prepare_cached(sql)?.execute([]).map(drop)?)
    }

    fn stored_epoch(&self) -> Result<Epoch, Error> {
        Ok(self.connection.prepare_cached("SELECT epoch FROM epoch")?.query_row([], |row| row.get(0))?)
    }

    /// Whoever waits for the write lock has the journal locked meanwhile. So a busy server, which lets go of the write
    /// lock only for a moment, cannot take it again first.
    fn in_turn<T>(&self, wait: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        for tries in 0..TURN_TRIES {
            match self.journal.file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => _ = pause(tries),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        let outcome = wait();
        self.journal.file.unlock()?;
        outcome
    }

    fn lock(&self) -> Result<(), Error> {
        self.in_turn(|| self.run("BEGIN IMMEDIATE"))
    }

    /// Commits what a connection held when it ended.
    fn recover(&mut self, epoch: Epoch) -> Result<(), Error> {
        for changes in self.journal.entries(epoch, self.tables)? {
            self.apply(&changes)?;
        }
        self.commit()
    }

    fn apply_held(&mut self) -> Result<(), Error> {
        let Held { lines, rows } = std::mem::take(&mut self.held);
        self.apply(&Changes { rows: rows.into_iter().collect(), ..lines })
    }

    fn apply(&self, changes: &Changes) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        // After some failures, even of a read, SQLite rolls back by itself.
        if self.connection.is_autocommit() {
            return Err(Error::Unavailable("the transaction was rolled back".into()));
        }
        let mut append = self.connection.prepare_cached("INSERT INTO records VALUES (?1, ?2)")?;
        for (id, line) in &changes.appended {
            append.execute(params![id.cast_signed(), line])?;
        }
        for (id, line) in &changes.replaced {
            // Padded to the old length, SQLite overwrites it in place and moves no neighbour, so no stale copy remains.
            let sql = "UPDATE records SET line = ?2 || printf('%*s', octet_length(line) - octet_length(?2), '') WHERE id = ?1";
            self.connection.prepare_cached(sql)?.execute(params![id.cast_signed(), line])?;
        }
        for rows in changes.rows.chunk_by(|a, b| a.0.0 == b.0.0) {
            let Some(((table, _), _)) = rows.first() else { continue };
            let sql = format!("INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2");
            let mut put = self.connection.prepare_cached(&sql)?;
            let mut delete = self.connection.prepare_cached(&format!("DELETE FROM {table} WHERE key = ?1"))?;
            for ((_, key), value) in rows {
                match value {
                    Some(value) => put.execute([key.as_str(), value])?,
                    None => delete.execute([key.as_str()])?,
                };
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        let epoch = self.connection.prepare_cached("SELECT randomblob(8)")?.query_row([], |row| row.get(0))?;
        self.connection.prepare_cached("UPDATE epoch SET epoch = ?1")?.execute([epoch])?;
        self.run("COMMIT")?;
        self.epoch = Some(epoch);
        self.journal.restart();
        Ok(())
    }
}

impl Backend for Sqlite {
    fn is_alive(&mut self) -> bool {
        true
    }

    fn begin(&mut self) -> Result<Opened, Error> {
        if self.data_version.is_none() {
            self.connection.execute_batch(WRITER_SETTINGS)?;
        }
        self.lock()?;
        let (mut epoch, mut recovered) = (self.stored_epoch()?, false);
        while self.journal.has_entries(epoch)? {
            self.recover(epoch)?;
            self.lock()?;
            (epoch, recovered) = (self.stored_epoch()?, true);
        }
        if self.data_version.is_none() {
            self.journal.check_first_header(epoch)?;
        }
        if self.epoch != Some(epoch) || self.journal.is_contested(epoch)? {
            self.epoch = None;
            self.journal.contest(epoch)?;
        }
        let version = Some(self.connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?);
        let edited = std::mem::replace(&mut self.data_version, version) != version;
        Ok(Opened { last_record: self.last_record()?, changed: edited || recovered, server_time: None })
    }

    fn snapshot(&mut self) -> Result<(), Error> {
        self.run("BEGIN")
    }

    fn write(&mut self, changes: &Changes, commit: bool) -> Result<(), Error> {
        self.apply_held()?;
        self.apply(changes)?;
        if commit { self.commit() } else { Ok(()) }
    }

    fn hold(&mut self, changes: Changes) -> Result<bool, Error> {
        let Some(epoch) = self.epoch else { return self.write(&changes, true).map(|()| false) };
        self.journal.append(epoch, &changes)?;
        self.held.lines.appended.extend(changes.appended);
        self.held.lines.replaced.extend(changes.replaced);
        self.held.rows.extend(changes.rows);
        Ok(true)
    }

    fn is_behind(&mut self) -> Result<bool, Error> {
        self.journal.has_entries(self.stored_epoch()?)
    }

    fn rollback(&mut self) -> Result<(), Error> {
        self.held = Held::default();
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    fn rows(&mut self, keys: &[Key]) -> Result<Vec<Option<String>>, Error> {
        let mut found = Vec::with_capacity(keys.len());
        for keys in keys.chunk_by(|one, other| one.0 == other.0) {
            let Some((table, _)) = keys.first() else { continue };
            let mut select = self.connection.prepare_cached(&format!("SELECT value FROM {table} WHERE key = ?1"))?;
            for key in keys {
                found.push(match self.held.rows.get(key) {
                    Some(held) => held.clone(),
                    None => select.query_row([key.1.as_str()], |row| row.get(0)).optional()?,
                });
            }
        }
        Ok(found)
    }

    fn scan(&mut self, table: &'static str, spans: &[Span], limit: usize) -> Result<Vec<(SmolStr, String)>, Error> {
        self.apply_held()?;
        let sql = format!("SELECT key, value FROM {table} WHERE key >= ?1 AND key < ?2 ORDER BY key");
        let (mut select, mut found) = (self.connection.prepare_cached(&sql)?, Vec::new());
        for Span { start, end } in spans {
            for row in
                select.query_map([start, end], |row| Ok((row.get::<_, String>(0)?.into(), row.get(1)?)))?.take(limit)
            {
                found.push(row?);
            }
        }
        Ok(found)
    }

    fn last_record(&mut self) -> Result<u64, Error> {
        self.apply_held()?;
        let mut select = self.connection.prepare_cached("SELECT max(id) FROM records")?;
        Ok(select.query_row([], |row| row.get::<_, Option<i64>>(0))?.unwrap_or(0).cast_unsigned())
    }

    fn records(&mut self, first: u64, last: u64, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<(), Error> {
        self.apply_held()?;
        let mut select =
            self.connection.prepare_cached("SELECT id, line FROM records WHERE id BETWEEN ?1 AND ?2 ORDER BY id")?;
        let mut rows = select.query([first.cast_signed(), last.cast_signed()])?;
        while let Some(row) = rows.next()? {
            let id = row.get::<_, i64>(0)?.cast_unsigned();
            let line = row.get_ref(1)?.as_str().map_err(|_| Error::Damaged(format!("record {id} is not text")))?;
            if !each(id, line.trim_ascii_end()) {
                break;
            }
        }
        Ok(())
    }

    fn keep_up(&mut self) -> Result<(), Error> {
        Ok(self.connection.prepare_cached("PRAGMA wal_checkpoint(PASSIVE)")?.query_row([], |_| Ok(()))?)
    }

    fn purge(&mut self) -> Result<(), Error> {
        // The entries are void for good only once a commit is known to be on disk.
        self.begin().and_then(|_| self.commit())?;
        self.begin()?;
        self.journal.wipe()?;
        self.rollback()?;
        let truncate =
            || self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| Ok((row.get(0)?, row.get(1)?)));
        let (mut outcome, mut tries): ((bool, i64), _) = (self.in_turn(|| Ok(truncate()?))?, 0);
        // SQLite waits for readers and writers by itself, but not for another checkpoint.
        while outcome == (true, -1) && pause(tries) {
            (outcome, tries) = (self.in_turn(|| Ok(truncate()?))?, tries + 1);
        }
        match outcome.0 {
            true => Err(Error::Unavailable("a long read keeps old pages in the write-ahead log; try again".into())),
            false => Ok(()),
        }
    }
}

fn create_tables(connection: &Connection, tables: &[&str]) -> Result<(), Error> {
    // Changing the journal mode does not wait for other openers by itself.
    let mut tries = 0;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        tries += 1;
        if error.sqlite_error_code() != Some(rusqlite::ErrorCode::DatabaseBusy) || !pause(tries) {
            return Err(error.into());
        }
    }
    let keyed = |table| {
        format!("CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;")
    };
    Ok(connection.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY, line TEXT NOT NULL);
         CREATE TABLE IF NOT EXISTS epoch (epoch BLOB NOT NULL);
         INSERT INTO epoch SELECT randomblob(8) WHERE NOT EXISTS (SELECT * FROM epoch);
         {}
         PRAGMA user_version = {FORMAT};
         COMMIT;",
        tables.iter().map(keyed).collect::<String>()
    ))?)
}

fn pause(tries: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    tries < BUSY_TRIES
}
