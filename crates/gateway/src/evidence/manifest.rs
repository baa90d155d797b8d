//! The list of files, with their sizes and hashes, that completes a backup or an export.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::output::{OutputDirectory, write_text};
use crate::Error;

pub const BACKUP_MANIFEST: &str = "backup-manifest.json";
pub const EXPORT_MANIFEST: &str = "export-manifest.json";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub records: u64,
    files: BTreeMap<String, FileDigest>,
}

#[derive(Serialize, Deserialize)]
struct FileDigest {
    bytes: u64,
    sha256: String,
}

impl Manifest {
    /// Adds a manifest of `file_names` to `output`, and publishes them, the manifest last.
    pub(super) fn publish(
        output: OutputDirectory,
        manifest_name: &str,
        file_names: &[&str],
        record_count: u64,
    ) -> Result<(), Error> {
        let mut manifest = Self { records: record_count, files: BTreeMap::new() };
        for name in file_names {
            let path = output.path().join(name);
            manifest.files.insert((*name).to_owned(), hash_file(&path).map_err(|error| Error::file(&path, error))?);
        }
        write_text(output.path(), manifest_name, &serde_json::to_string_pretty(&manifest).map_err(Error::internal)?)?;
        output.publish(&[file_names, &[manifest_name]].concat())
    }

    /// Returns `None` if `directory` has no file called `manifest_name`.
    pub fn read(directory: &Path, manifest_name: &str) -> Result<Option<Self>, Error> {
        let path = directory.join(manifest_name);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| Error::file(&path, error))?,
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| build_damage_error(&path, error))
    }

    /// Checks each of `file_names` in `directory`. A wrong size fails without reading the file.
    pub(super) fn check_files(&self, directory: &Path, file_names: &[&str]) -> Result<(), Error> {
        for name in file_names {
            let path = directory.join(name);
            let expected = self.files.get(*name).ok_or_else(|| build_damage_error(&path, "the manifest omits it"))?;
            let byte_count = path.metadata().map_err(|error| build_damage_error(&path, error))?.len();
            if byte_count != expected.bytes {
                let cause = format!("it has {byte_count} bytes, and the manifest lists {}", expected.bytes);
                return Err(build_damage_error(&path, cause));
            }
            if hash_file(&path).map_err(|error| Error::file(&path, error))?.sha256 != expected.sha256 {
                return Err(build_damage_error(&path, "its SHA-256 is not the one in the manifest"));
            }
        }
        Ok(())
    }
}

pub fn build_damage_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{} is incomplete or corrupt: {cause}. Use another copy", path.display()))
}

fn hash_file(path: &Path) -> io::Result<FileDigest> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut context = Context::new(&SHA256);
    let mut total_bytes = 0;
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let chunk_bytes = chunk.len();
        context.update(chunk);
        reader.consume(chunk_bytes);
        total_bytes += chunk_bytes as u64;
    }
    Ok(FileDigest { bytes: total_bytes, sha256: hex::encode(context.finish()) })
}
