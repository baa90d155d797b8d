//! Opening a store and its keys, and refusing one that is not the deployment's current store.

use std::path::Path;

use sayso_core::action::Action;
use sayso_store::{Error as StoreError, Span, Store, has_unused_journal, is_journal_missing_after_crash};

use super::manifest::BACKUP_MANIFEST;
use super::mark::{MarkFile, RECOVERY_HINT};
use crate::keys::{Keys, create_private_folder};
use crate::rows::{LogGeneration, Look, ONLY};
use crate::{Error, Gateway, Settings, TABLES};

impl Gateway {
    /// Opens the store and the keys, creating both on first use. Fails if the store is behind its high-water mark.
    pub async fn open(settings: Settings) -> Result<Self, Error> {
        match Self::open_checked(settings).await {
            Err(Error::Store(error @ StoreError::JournalDamaged)) => {
                Err(StoreError::Rejected(format!("{error}. {RECOVERY_HINT}")).into())
            }
            outcome => outcome,
        }
    }

    /// Opens a store that holds records, under a temporary mark in `mark_directory`.
    pub(super) async fn open_for_recovery(settings: Settings, mark_directory: &Path) -> Result<Self, Error> {
        let store = Store::open(settings.connect.clone(), TABLES)?;
        let keys = Keys::load(&settings.data)?;
        let mark_file = MarkFile::new(mark_directory, &keys, true);
        let gateway = Self::new(settings, store, keys, mark_file);
        gateway.transact(|ledger| ledger.begin_log()).await?;
        Ok(gateway)
    }

    async fn open_checked(settings: Settings) -> Result<Self, Error> {
        check_not_backup(&settings.data)?;
        create_private_folder(&settings.data)?;
        // Read before the database, which another process may be creating.
        let has_had_records = has_had_records(&settings);
        if !settings.shared {
            check_sqlite_files(&settings, has_had_records)?;
        }
        let store = Store::open(settings.connect.clone(), TABLES)?;
        let keys = if store.read(|reader| reader.last_record()).await? == 0 {
            check_may_create_log(&settings, has_had_records)?;
            MarkFile::create_empty(&settings.data)?;
            Keys::open(&settings.data)?
        } else {
            check_not_unmarked_backup(&settings, &store).await?;
            Keys::load(&settings.data)?
        };
        let mark_file = MarkFile::new(&settings.data, &keys, settings.shared);
        let gateway = Self::new(settings, store, keys, mark_file);
        let is_marked = gateway.transact(|ledger| {
            ledger.begin_log()?;
            Ok(ledger.get::<LogGeneration>(ONLY)?.is_some())
        });
        if !is_marked.await? {
            gateway.require_mark().await?;
        }
        let outcome = gateway.adopt_stored_tree(gateway.known()).await;
        gateway.note_evidence_status(&outcome);
        Ok(gateway)
    }

    /// Stores that the mark exists, after syncing it, so that its deletion is noticed.
    async fn require_mark(&self) -> Result<(), Error> {
        let mark_file = self.signer.mark_file.clone();
        mark_file.sync()?;
        self.transact(move |ledger| {
            if ledger.get::<LogGeneration>(ONLY)?.is_none() {
                ledger.put(ONLY, mark_file.build_generation_row(0));
            }
            Ok(())
        })
        .await
    }
}

pub fn check_not_backup(directory: &Path) -> Result<(), Error> {
    if directory.join(BACKUP_MANIFEST).exists() { Err(build_backup_error(directory)) } else { Ok(()) }
}

/// A backup from before manifests differs from a data directory in that it has actions that its journal never held.
async fn check_not_unmarked_backup(settings: &Settings, store: &Store) -> Result<(), Error> {
    let is_bulk_copy = !settings.shared
        && !MarkFile::get_path(&settings.data).exists()
        && has_unused_journal(&Settings::sqlite_file(&settings.data));
    if is_bulk_copy && !store.read(|reader| reader.list::<Action>(Span::all(), 1)).await?.is_empty() {
        return Err(build_backup_error(&settings.data));
    }
    Ok(())
}

/// A new deployment creates an empty mark, then its keys, then its first record. So keys without a mark are older.
fn has_had_records(settings: &Settings) -> bool {
    let has_keys = settings.has_keys();
    MarkFile::get_path(&settings.data).metadata().map_or(has_keys, |metadata| metadata.len() > 0)
}

/// Runs before the store is opened, because that creates the files that are missing.
fn check_sqlite_files(settings: &Settings, has_had_records: bool) -> Result<(), Error> {
    let database = Settings::sqlite_file(&settings.data);
    if !database.exists() {
        return check_may_create_log(settings, has_had_records);
    }
    // The mark alone would miss this after a power failure, or in a deployment that has no mark yet.
    if has_had_records && is_journal_missing_after_crash(&database) {
        let cause = "sayso.journal is missing after a crash, so acknowledged records may be lost";
        return Err(StoreError::Rejected(format!("{cause}. {RECOVERY_HINT}")).into());
    }
    Ok(())
}

fn check_may_create_log(settings: &Settings, has_had_records: bool) -> Result<(), Error> {
    settings.check_no_other_log()?;
    if !has_had_records {
        return Ok(());
    }
    Err(Error::Conflict(format!(
        "the database is missing or empty, but {} belongs to a deployment that has records. Put the database back, or \
         run `sayso restore BACKUP`. A new deployment needs a new data directory",
        settings.data.display()
    )))
}

fn build_backup_error(directory: &Path) -> Error {
    Error::Conflict(format!(
        "{0} is a backup, whose pending actions may have run since. Set `data` under [server] to another directory, \
         and run `sayso restore {0}`",
        directory.display()
    ))
}
