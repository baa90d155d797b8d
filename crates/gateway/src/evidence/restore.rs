//! The only two ways to reset the high-water mark: restoring a backup, and accepting a store that lost records.

use std::path::{Path, PathBuf};

use sayso_core::action::{Action, ActionState};
use sayso_core::record::Event;
use sayso_store::{Error as StoreError, Span, check_sqlite_integrity, copy_sqlite, get_journal_path};
use serde::Serialize;

use super::backup::{BACKUP_FILES, WAL_FILE};
use super::manifest::{BACKUP_MANIFEST, Manifest, build_damage_error};
use super::mark::{HighWaterMark, MarkFile};
use super::open::check_not_backup;
use super::output::StagingDirectory;
use crate::flows::Report;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Due, LogGeneration, Look, ONLY};
use crate::{Error, Gateway, Settings};

pub const STAGING_DIRECTORY: &str = ".restore.partial";
pub const DAMAGED_JOURNAL_FILE: &str = "sayso.journal.damaged";

#[derive(Debug, Serialize)]
pub struct RestoreReport {
    pub records: u64,
    /// How far the log ended before this data directory's high-water mark. `None` if there was no mark to compare.
    pub lost_records: Option<u64>,
    /// Where an unreadable journal was moved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damaged_journal: Option<PathBuf>,
}

/// Verifies `backup` and copies it into the empty store that `settings` names. `backup` is not modified.
pub async fn restore(backup: &Path, settings: &Settings) -> Result<RestoreReport, Error> {
    check_not_backup(&settings.data)?;
    let _exclusive_lock = settings.lock(true)?;
    let staging = StagingDirectory::create(settings.data.join(STAGING_DIRECTORY))?;
    let source = open_backup_copy(backup, staging.path(), settings).await?;
    if count_records(settings).await? > 0 {
        return Err(Error::Conflict(
            "the configured store already holds records. Move the SQLite files away, or configure an empty \
             PostgreSQL database; to keep this store instead, run `sayso restore --in-place`"
                .into(),
        ));
    }
    let mark_file = MarkFile::new(&settings.data, &source.known().keys, false);
    let old_mark = mark_file.read().ok();
    let (generation, report) = source.begin_generation(old_mark).await?;
    source.copy_to(settings).await?;
    mark_file.reset(generation)?;
    Gateway::open(settings.clone()).await?;
    Ok(report)
}

/// Verifies the configured store and accepts it as it is, although it may be an older copy or have lost its journal.
pub async fn restore_in_place(settings: &Settings) -> Result<RestoreReport, Error> {
    check_not_backup(&settings.data)?;
    let _exclusive_lock = settings.lock(true)?;
    if count_records(settings).await? == 0 {
        return Err(Error::Invalid("the configured store holds no records; run `sayso restore BACKUP`".into()));
    }
    let staging = StagingDirectory::create(settings.data.join(STAGING_DIRECTORY))?;
    let mut damaged_journal = None;
    let gateway = match Gateway::open_for_recovery(settings.clone(), staging.path()).await {
        Err(Error::Store(StoreError::JournalDamaged)) => {
            let journal = get_journal_path(&Settings::sqlite_file(&settings.data))?;
            let destination = damaged_journal.insert(journal.with_file_name(DAMAGED_JOURNAL_FILE));
            std::fs::rename(&journal, destination).map_err(|error| Error::file(&journal, error))?;
            Gateway::open_for_recovery(settings.clone(), staging.path()).await?
        }
        outcome => outcome?,
    };
    let mark_file = MarkFile::new(&settings.data, &gateway.known().keys, false);
    let old_mark = mark_file.read().ok();
    if let Some(old_mark) = old_mark.clone() {
        gateway.check_not_edited(old_mark).await?;
    }
    let (generation, report) = gateway.begin_generation(old_mark).await?;
    gateway.seal().await?;
    mark_file.reset(generation)?;
    Gateway::open(settings.clone()).await?;
    Ok(RestoreReport { damaged_journal, ..report })
}

/// Checks that `backup` is complete, copies it to `staging` and opens the copy.
async fn open_backup_copy(backup: &Path, staging: &Path, settings: &Settings) -> Result<Gateway, Error> {
    let database = Settings::sqlite_file(backup);
    if !database.exists() {
        return Err(Error::Invalid(format!("{} is not a backup: it has no database", backup.display())));
    }
    let _backup_lock = settings.clone().in_folder(backup).lock(true)?;
    let manifest = Manifest::read(backup, BACKUP_MANIFEST)?;
    if let Some(manifest) = &manifest {
        manifest.check_files(backup, BACKUP_FILES)?;
    }
    let copy = settings.clone().in_folder(staging);
    let database_copy = Settings::sqlite_file(staging);
    Keys::copy(backup, staging)?;
    copy_sqlite(&database, &database_copy)?;
    if manifest.is_some() {
        // The manifest covers the database file alone.
        let _ = std::fs::remove_file(staging.join(WAL_FILE));
    } else {
        // A backup from before manifests, or a copy of a data directory.
        check_sqlite_integrity(&database_copy).map_err(|error| build_damage_error(backup, error))?;
    }
    if count_records(&copy).await? == 0 {
        return Err(build_damage_error(backup, "its database holds no records"));
    }
    let gateway = Gateway::open_for_recovery(copy, staging).await?;
    let generation: Option<LogGeneration> = gateway.store.read(|reader| reader.find(ONLY)).await?;
    if manifest.is_none() && generation.is_some() && !MarkFile::get_path(backup).exists() {
        return Err(build_damage_error(backup, format!("it has no {BACKUP_MANIFEST}")));
    }
    Ok(gateway)
}

async fn count_records(settings: &Settings) -> Result<u64, Error> {
    if !settings.shared && !Settings::sqlite_file(&settings.data).exists() {
        return Ok(0);
    }
    let connect = settings.connect.clone();
    Ok(tokio::task::spawn_blocking(move || connect()?.last_record()).await.map_err(Error::internal)??)
}

impl Gateway {
    /// A log that is long enough for `old_mark`'s tree and does not give its root was edited, not rolled back.
    async fn check_not_edited(&self, old_mark: HighWaterMark) -> Result<(), Error> {
        let signer = self.signer.clone();
        let in_force = self.known();
        self.store
            .read(move |reader| {
                let is_same_generation = signer.load_mark(reader)?.generation == old_mark.generation;
                if is_same_generation && reader.last_record()? >= old_mark.tree_size {
                    signer.check_stored_tree(reader, old_mark, &in_force)?;
                }
                Ok(())
            })
            .await
    }

    /// Verifies the log, ends its open actions, and stores a generation above `old_mark`'s. Returns that generation.
    async fn begin_generation(&self, old_mark: Option<HighWaterMark>) -> Result<(u64, RestoreReport), Error> {
        let record_count = self.verify(None).await?.checkpoint.size;
        let old_generation = old_mark.as_ref().map_or(0, |mark| mark.generation);
        let mark_file = self.signer.mark_file.clone();
        let generation = self
            .transact(move |ledger| {
                let stored_generation = mark_file.verify_generation(ledger.find(ONLY)?.as_ref())?;
                // The time exceeds the generations of earlier restores that neither the store nor this node has seen.
                let generation = ledger.now.micros().unsigned_abs().max(old_generation.max(stored_generation) + 1);
                ledger.put(ONLY, mark_file.build_generation_row(generation));
                ledger.note_restore()?;
                Ok(generation)
            })
            .await?;
        let lost_records = old_mark.map(|mark| mark.last_record.max(mark.tree_size).saturating_sub(record_count));
        Ok((generation, RestoreReport { records: record_count, lost_records, damaged_journal: None }))
    }
}

impl Ledger<'_, '_> {
    /// An action that is open in the restored state may have run since, so none is sent from here.
    fn note_restore(&mut self) -> Result<(), Error> {
        self.record(Event::Restored {}, None)?;
        for (_, Due(id)) in self.list::<Due>(Span::all(), usize::MAX)? {
            let mut action: Action = self.load(&id)?;
            if action.state() == ActionState::Pending {
                let mut task = self.load(&action.task)?;
                let reason = "Sayso was restored to an earlier state; the action may have run after that state";
                self.withdraw(&mut task, &mut action, reason)?;
                self.save_task(task);
                self.save_action(action)?;
            } else {
                self.conclude(&Report::lost(&action, "it was running in the state that was restored", None), false)?;
            }
        }
        Ok(())
    }
}
