//! Copying a deployment to a backup, or from SQLite to PostgreSQL.

use std::path::Path;

use sayso_store::get_journal_path;

use super::manifest::{BACKUP_MANIFEST, Manifest};
use super::output::OutputDirectory;
use crate::keys::{KEYS_FILE, Keys, sync_folder};
use crate::settings::SQLITE_FILE;
use crate::{Error, Gateway, Settings};

pub const BACKUP_FILES: &[&str] = &[KEYS_FILE, SQLITE_FILE];
pub const WAL_FILE: &str = "sayso.db-wal";

impl Gateway {
    /// Writes a SQLite database, the keys and a manifest to `directory`, from either database. Returns the record count.
    pub async fn back_up(&self, directory: &Path) -> Result<u64, Error> {
        if let Some(name) = BACKUP_FILES.iter().find(|name| directory.join(name).exists()) {
            return Err(Error::Conflict(format!(
                "{} already holds {name}; choose a new directory",
                directory.display()
            )));
        }
        let output = OutputDirectory::stage(directory)?;
        let record_count = self.copy_to(&self.settings.clone().in_folder(output.path())).await?;
        // SQLite merges and deletes this file when it closes a database, and does not report a failure to do so.
        if output.path().join(WAL_FILE).exists() {
            return Err(Error::file(directory, "the database could not be written completely; check the free space"));
        }
        let journal = get_journal_path(&Settings::sqlite_file(output.path()))?;
        std::fs::remove_file(&journal).map_err(|error| Error::file(&journal, error))?;
        Manifest::publish(output, BACKUP_MANIFEST, BACKUP_FILES, record_count)?;
        Ok(record_count)
    }

    /// Copies the keys and one consistent state of the store, while it serves. Returns the record count.
    pub(super) async fn copy_to(&self, destination: &Settings) -> Result<u64, Error> {
        self.seal().await?;
        let copy_keys = || Keys::copy(&self.settings.data, &destination.data);
        copy_keys()?;
        let records = self.store.copy_to(destination.connect.clone()).await?;
        // Again, in case they were rotated while the store was being copied.
        copy_keys().map(|()| records)
    }
}

/// Moves the SQLite deployment in the data directory into the empty PostgreSQL database that `settings` names.
///
/// The records do not change, so the high-water mark carries over.
pub async fn migrate(settings: &Settings) -> Result<u64, Error> {
    let file = Settings::sqlite_file(&settings.data);
    if !settings.shared || !file.exists() {
        return Err(Error::Invalid(format!("migrating needs `database` under [server], and {}", file.display())));
    }
    let _alone = settings.lock(true)?;
    let source = Gateway::open(settings.clone().in_folder(&settings.data)).await?;
    let records = source.copy_to(settings).await?;
    Gateway::open(settings.clone()).await?.verify(None).await?;
    source.store.read(|reader| reader.purge()).await?;
    drop(source);
    std::fs::rename(&file, settings.migrated_file()).map_err(|error| Error::file(&file, error))?;
    sync_folder(&settings.data)?;
    Ok(records)
}
