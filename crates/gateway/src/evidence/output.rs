//! Files and directories that appear complete and synced, or not at all. Only their owner can read them.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Error;
use crate::keys::{create_private_folder, sync_folder};

/// A directory for unfinished work, removed on drop. Its name is fixed, so the next run removes what a killed one left.
pub struct StagingDirectory {
    path: PathBuf,
    _lock: File,
}

/// The staged content of `destination`.
pub struct OutputDirectory {
    staging: StagingDirectory,
    destination: PathBuf,
    /// An existing directory may be a mount point or hold other files, so it is filled instead of replaced.
    is_existing: bool,
}

impl StagingDirectory {
    pub fn create(path: PathBuf) -> Result<Self, Error> {
        let map_io_error = |error| Error::file(&path, error);
        if path.symlink_metadata().is_ok() {
            let _lock = lock_directory(&path)?;
            std::fs::remove_dir_all(&path).map_err(map_io_error)?;
        }
        DirBuilder::new().mode(0o700).create(&path).map_err(map_io_error)?;
        Ok(Self { _lock: lock_directory(&path)?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

impl OutputDirectory {
    pub fn stage(destination: &Path) -> Result<Self, Error> {
        let destination = std::path::absolute(destination).map_err(|error| Error::file(destination, error))?;
        let is_existing = destination.is_dir();
        let staging_path = match destination.parent().zip(destination.file_name()) {
            _ if is_existing => destination.join(".sayso.partial"),
            Some((parent, name)) if !destination.exists() => {
                create_private_folder(parent)?;
                parent.join(format!(".{}.partial", name.display()))
            }
            _ => return Err(Error::Invalid(format!("{} is not a directory; choose another", destination.display()))),
        };
        Ok(Self { staging: StagingDirectory::create(staging_path)?, destination, is_existing })
    }

    /// Where to write the files.
    pub fn path(&self) -> &Path {
        self.staging.path()
    }

    /// Syncs the files and moves them to the destination. An existing one receives them in the order of `file_names`.
    pub fn publish(self, file_names: &[&str]) -> Result<(), Error> {
        let map_io_error = |error| Error::file(&self.destination, error);
        for name in file_names {
            File::open(self.path().join(name)).and_then(|file| file.sync_all()).map_err(map_io_error)?;
        }
        if self.is_existing {
            for name in file_names {
                std::fs::rename(self.path().join(name), self.destination.join(name)).map_err(map_io_error)?;
            }
            return sync_folder(&self.destination);
        }
        sync_folder(self.path())?;
        std::fs::rename(self.path(), &self.destination).map_err(map_io_error)?;
        self.destination.parent().map_or(Ok(()), sync_folder)
    }
}

pub fn write_text(directory: &Path, name: &str, text: &str) -> Result<(), Error> {
    write_file(directory, name, |out| out.write_all(text.as_bytes()).map_err(|error| Error::file(directory, error)))
}

pub fn write_file(
    directory: &Path,
    name: &str,
    write_content: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
) -> Result<(), Error> {
    create_private_folder(directory)?;
    let path = directory.join(name);
    let map_io_error = |error: io::Error| Error::file(&path, error);
    let mut out = BufWriter::with_capacity(1 << 20, NamedTempFile::new_in(directory).map_err(map_io_error)?);
    write_content(&mut out)?;
    let temporary_file = out.into_inner().map_err(|error| map_io_error(error.into_error()))?;
    temporary_file.as_file().sync_all().map_err(map_io_error)?;
    temporary_file.persist(&path).map_err(|error| map_io_error(error.error))?;
    sync_folder(directory)
}

fn lock_directory(path: &Path) -> Result<File, Error> {
    let directory = File::open(path).map_err(|error| Error::file(path, error))?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::Conflict(format!("another command is writing {}; wait for it to finish", path.display())))
        }
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(directory),
    }
}
