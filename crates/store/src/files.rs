//! The files of a SQLite store.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::Error;
use crate::journal::Epoch;

/// The database, its write-ahead log and its journal. Every link to a database must lead to the same three.
pub fn files(database: &Path) -> Result<[PathBuf; 3], Error> {
    let real = database.canonicalize().map_err(|error| failed(database, &error))?;
    let (mut log, journal) = (real.clone().into_os_string(), real.with_extension("journal"));
    log.push("-wal");
    Ok([real, log.into(), journal])
}

/// Copies a store that nobody has open. Opening it would write to it.
pub fn copy_sqlite(from: &Path, to: &Path) -> Result<(), Error> {
    create_private(to)?;
    for (from, to) in files(from)?.into_iter().zip(files(to)?).filter(|(from, _)| from.exists()) {
        create_private(&to)?;
        let mut source = File::open(&from).map_err(|error| failed(&from, &error))?;
        File::create(&to).and_then(|mut copy| io::copy(&mut source, &mut copy)).map_err(|error| failed(&to, &error))?;
    }
    Ok(())
}

pub fn get_journal_path(database: &Path) -> Result<PathBuf, Error> {
    files(database).map(|[.., journal]| journal)
}

/// Whether the journal was opened for writing but never held an entry, as in a store that one bulk copy filled.
pub fn has_unused_journal(database: &Path) -> bool {
    let metadata = get_journal_path(database).ok().and_then(|journal| journal.metadata().ok());
    metadata.is_some_and(|metadata| metadata.len() == size_of::<Epoch>() as u64)
}

/// Whether the last process left its write-ahead log behind, as a crash does, and the journal is gone.
///
/// Call it before opening the store, which creates an empty journal.
pub fn is_journal_missing_after_crash(database: &Path) -> bool {
    files(database)
        .is_ok_and(|[_, log, journal]| log.metadata().is_ok_and(|metadata| metadata.len() > 0) && !journal.exists())
}

/// Checks the structure of every page of `database`, and stops at the first error.
pub fn check_sqlite_integrity(database: &Path) -> Result<(), Error> {
    let report = Connection::open(database)
        .and_then(|connection| connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0)))
        .unwrap_or_else(|error| error.to_string());
    if report == "ok" { Ok(()) } else { Err(Error::Damaged(report)) }
}

/// SQLite gives its side files the database's own permissions.
pub fn create_private(path: &Path) -> Result<(), Error> {
    // Only ever a new file: closing a descriptor of an open database would drop this process's locks on it.
    match OpenOptions::new().mode(0o600).write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(failed(path, &error)),
        Err(_) => Ok(()),
        // Or a power cut could take the whole file with it.
        Ok(_) => Ok(File::open(path.with_file_name("."))?.sync_all()?),
    }
}

fn failed(path: &Path, error: &io::Error) -> Error {
    Error::Unavailable(format!("{}: {error}", path.display()))
}
