//! The high-water mark: how far the log is known to reach, kept in a file outside the database.
//!
//! It has two positions. The writer raises the *last record* after each durable batch, before any call of that batch is
//! sent or answered. That write is not synced: it survives a killed process, and after a power failure it can only lag.
//! The *tree* is raised and synced before a checkpoint for it is used. Neither is ever ahead of an intact database.
//!
//! A restore stores a higher generation in the database, which supersedes the marks of all nodes at once.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use sayso_core::ids::RecordId;
use sayso_evidence::line::Line;
use sayso_evidence::tree::{Frontier, Hash, leaf_hash};
use sayso_store::{Error as StoreError, LogGuard, Transaction};
use serde::{Deserialize, Serialize};

use super::output::write_text;
use crate::Error;
use crate::keys::{Keys, sync_folder};
use crate::rows::{Kept, LogGeneration, ONLY};

const FILE_NAME: &str = "high-water-mark";
/// One disk sector, so that a power failure cannot tear a write.
const FILE_BYTES: usize = 512;
/// A process that holds the lock for longer is frozen. Going on without the lock can only leave the mark too low.
const LOCK_TIMEOUT: Duration = Duration::from_millis(10);
const LOCK_RETRY_DELAY: Duration = Duration::from_micros(50);

pub const RECOVERY_HINT: &str = "Put the current files or database back if they exist. Otherwise stop every node and run \
    `sayso restore --in-place` to accept the loss, or empty the store and run `sayso restore BACKUP`";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HighWaterMark {
    pub generation: u64,
    pub last_record: RecordId,
    last_record_hash: String,
    pub tree_size: u64,
    tree_root: String,
}

pub struct MarkFile {
    path: PathBuf,
    mac_key: hmac::Key,
    /// Whether a store that has had a mark gets a new one when the file is missing, as a new cluster node needs.
    may_recreate: bool,
}

impl HighWaterMark {
    pub fn has_tree_root(&self, root: &Hash) -> bool {
        self.tree_root == hex::encode(root)
    }

    pub fn get_tree_root(&self) -> Result<Hash, Error> {
        hex::FromHex::from_hex(&self.tree_root).map_err(Error::internal)
    }

    /// Returns the mark that applies to a store of `generation`.
    pub fn for_generation(self, generation: u64) -> Result<Self, StoreError> {
        if generation < self.generation {
            return Err(build_rejection("the store predates this deployment's last restore"));
        }
        Ok(if generation == self.generation { self } else { Self { generation, ..Self::default() } })
    }

    fn raise_last_record(&mut self, last_record: RecordId, line_hash: Hash) {
        if last_record > self.last_record {
            self.last_record = last_record;
            self.last_record_hash = hex::encode(line_hash);
        }
    }
}

impl MarkFile {
    pub fn new(directory: &Path, keys: &Keys, may_recreate: bool) -> Self {
        let mac_key = hmac::Key::new(hmac::HMAC_SHA256, keys.fingerprint(&["high-water mark"]).as_bytes());
        Self { path: Self::get_path(directory), mac_key, may_recreate }
    }

    pub fn get_path(directory: &Path) -> PathBuf {
        directory.join(FILE_NAME)
    }

    /// Creates an empty file, which marks no record, unless `directory` has a mark.
    pub fn create_empty(directory: &Path) -> Result<(), Error> {
        let path = Self::get_path(directory);
        File::options().append(true).create(true).mode(0o600).open(&path).map_err(|error| Error::file(&path, error))?;
        sync_folder(directory)
    }

    pub fn read(&self) -> Result<HighWaterMark, StoreError> {
        self.update(|_| Ok(()))
    }

    /// Records, durably, that `tree` is signed. The caller has checked that it extends the mark.
    pub fn raise_tree(&self, generation: u64, tree: &Frontier) -> Result<(), StoreError> {
        let mut is_raised = false;
        self.update(|mark| {
            *mark = mark.clone().for_generation(generation)?;
            is_raised = tree.size() > mark.tree_size;
            if is_raised {
                mark.tree_size = tree.size();
                mark.tree_root = hex::encode(tree.root());
            }
            Ok(())
        })?;
        if is_raised { self.sync() } else { Ok(()) }
    }

    /// Replaces the file, whatever it holds, with the empty mark of `generation`.
    pub fn reset(&self, generation: u64) -> Result<(), Error> {
        let text = self.encode_mark(&HighWaterMark { generation, ..HighWaterMark::default() })?;
        write_text(self.get_directory(), FILE_NAME, &text)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        File::open(&self.path).and_then(|file| file.sync_data()).map_err(|error| self.map_io_error(&error))
    }

    pub fn build_generation_row(&self, number: u64) -> LogGeneration {
        LogGeneration { number, mac: self.compute_mac(&format!("generation {number}")) }
    }

    /// Returns the generation that `row` states. A store without the row has never been restored.
    pub fn verify_generation(&self, row: Option<&LogGeneration>) -> Result<u64, StoreError> {
        match row {
            None => Ok(0),
            Some(row) if row.mac == self.build_generation_row(row.number).mac => Ok(row.number),
            Some(_) => {
                Err(build_rejection("the store's log generation was edited, or keys.json is of another deployment"))
            }
        }
    }

    /// Opens the file anew each time, so that a running node notices when it is deleted or replaced.
    fn update(
        &self,
        change: impl FnOnce(&mut HighWaterMark) -> Result<(), StoreError>,
    ) -> Result<HighWaterMark, StoreError> {
        let map_io_error = |error: io::Error| self.map_io_error(&error);
        let file = File::options().read(true).write(true).open(&self.path).map_err(map_io_error)?;
        let _lock = FileLock::acquire(&file);
        let mut bytes = [0; FILE_BYTES + 1];
        let byte_count = file.read_at(&mut bytes, 0).map_err(map_io_error)?;
        let stored = self.decode_mark(bytes.split_at(byte_count).0)?;
        let mut mark = stored.clone();
        change(&mut mark)?;
        if mark != stored {
            file.write_all_at(self.encode_mark(&mark)?.as_bytes(), 0).map_err(map_io_error)?;
        }
        Ok(mark)
    }

    /// One line of JSON, then its MAC, padded to `FILE_BYTES`.
    fn encode_mark(&self, mark: &HighWaterMark) -> Result<String, StoreError> {
        let json = serde_json::to_string(mark).map_err(|error| StoreError::Unavailable(error.to_string()))?;
        let text = format!("{json}\n{}", self.compute_mac(&json));
        Ok(format!("{text:width$}\n", width = FILE_BYTES - 1))
    }

    fn decode_mark(&self, bytes: &[u8]) -> Result<HighWaterMark, StoreError> {
        if bytes.is_empty() {
            return Ok(HighWaterMark::default());
        }
        str::from_utf8(bytes)
            .ok()
            .filter(|text| text.len() == FILE_BYTES)
            .and_then(|text| text.split_once('\n'))
            .filter(|(json, mac)| mac.trim_end() == self.compute_mac(json))
            .and_then(|(json, _)| serde_json::from_str(json).ok())
            .ok_or_else(|| build_rejection(format!("{} is damaged, or is of another deployment", self.path.display())))
    }

    fn compute_mac(&self, text: &str) -> String {
        hex::encode(hmac::sign(&self.mac_key, text.as_bytes()))
    }

    fn get_directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }

    fn map_io_error(&self, error: &io::Error) -> StoreError {
        match error.kind() {
            ErrorKind::NotFound => self.build_missing_error(),
            _ => StoreError::Unavailable(format!("{}: {error}", self.path.display())),
        }
    }

    fn build_missing_error(&self) -> StoreError {
        build_rejection(format!("{} is missing or empty, so the store may be an older copy", self.path.display()))
    }
}

impl LogGuard for MarkFile {
    fn check_log(&self, transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
        let row = transaction.get::<Kept<LogGeneration>>(ONLY)?;
        let generation = self.verify_generation(row.as_deref().map(|row| &row.0))?;
        if !self.path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            if row.is_some() && !self.may_recreate {
                return Err(self.build_missing_error());
            }
            Self::create_empty(self.get_directory()).map_err(|error| StoreError::Unavailable(error.to_string()))?;
        }
        let mark = self.read()?.for_generation(generation)?;
        let last_record = transaction.next_record() - 1;
        let expected_last_record = mark.last_record.max(mark.tree_size);
        if last_record < expected_last_record {
            return Err(build_rejection(format!(
                "the log ends at record {last_record}, but the high-water mark is at record {expected_last_record}: \
                 the database is an older copy, or it lost its journal or write-ahead log"
            )));
        }
        let mut hash_record = |id| transaction.record(id).map(|line| self.hash_line(&line));
        if mark.last_record > 0 && hex::encode(hash_record(mark.last_record)?) != mark.last_record_hash {
            return Err(build_rejection(format!("record {} is not the one at the high-water mark", mark.last_record)));
        }
        // The mark lags after a process was killed, and when other nodes have their own.
        let line_hash = if last_record > mark.last_record { Some(hash_record(last_record)?) } else { None };
        self.update(|mark| {
            *mark = mark.clone().for_generation(generation)?;
            if let Some(line_hash) = line_hash {
                mark.raise_last_record(last_record, line_hash);
            }
            Ok(())
        })
        .map(drop)
    }

    /// Covers the public part alone, which erasure leaves unchanged.
    fn hash_line(&self, line: &str) -> Hash {
        leaf_hash(&[Line::split(line).map_or(line, |line| line.public()).as_bytes()])
    }

    fn advance_mark(&self, last_record: RecordId, line_hash: Hash) -> Result<(), StoreError> {
        self.update(|mark| {
            mark.raise_last_record(last_record, line_hash);
            Ok(())
        })
        .map(drop)
    }
}

/// Unlocks explicitly, because a child process that is being spawned shares the descriptor.
struct FileLock<'a>(&'a File);

impl<'a> FileLock<'a> {
    fn acquire(file: &'a File) -> Self {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
            std::thread::sleep(LOCK_RETRY_DELAY);
        }
        Self(file)
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn build_rejection(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Rejected(format!("{cause}. {RECOVERY_HINT}"))
}
