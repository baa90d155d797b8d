//! Handing the whole log out, and verifying it where it lies.

use std::path::PathBuf;

use sayso_evidence::checkpoint::Note;
use sayso_evidence::verify::{Verified, Verifier};
use sayso_store::Reader;

use super::manifest::{EXPORT_MANIFEST, Manifest};
use super::output::{OutputDirectory, write_file, write_text};
use super::seal::stored;
use crate::catalog::InForce;
use crate::rows::{Look, ONLY, Sealed};
use crate::{Error, Gateway};

const RECORDS_FILE: &str = "records.jsonl";
const CHECKPOINT_FILE: &str = "checkpoint";

impl Gateway {
    /// Writes all committed records, their checkpoint and a manifest to `directory`. Returns the record count.
    pub async fn export(&self, directory: PathBuf) -> Result<u64, Error> {
        self.at_one_moment(move |reader, checkpoint, size| {
            let output = OutputDirectory::stage(&directory)?;
            let mut record_count = 0;
            write_file(output.path(), RECORDS_FILE, |out| {
                reader.records(1, size, |_, line| {
                    record_count += 1;
                    writeln!(out, "{line}").map(|()| true).map_err(|error| Error::file(&directory, error))
                })
            })?;
            if record_count != size {
                return Err(Error::Evidence(format!("the store holds only {record_count} of {size} signed records")));
            }
            write_text(output.path(), CHECKPOINT_FILE, &checkpoint)?;
            Manifest::publish(output, EXPORT_MANIFEST, &[RECORDS_FILE, CHECKPOINT_FILE], size)?;
            Ok(size)
        })
        .await
    }

    /// Runs the offline verifier over the stored records.
    pub async fn verify(&self, since: Option<Note>) -> Result<Verified, Error> {
        let keys = self.refreshed().await?.keys.verifiers();
        self.at_one_moment(move |reader, checkpoint, size| {
            let mut verifier = Verifier::new(checkpoint.parse()?, keys, since);
            reader.records(1, size, |_, line| verifier.push(line).map(|()| true).map_err(Error::from))?;
            Ok(verifier.finish()?)
        })
        .await
    }

    /// Gives `job` one unchanging state of the store, and a checkpoint over all of its records.
    async fn at_one_moment<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Reader<'_>, String, u64) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let keys = self.refreshed().await?.keys.clone();
        let signer = self.signer.clone();
        self.store
            .read(move |reader| {
                let mark = signer.load_mark(reader)?;
                reader.snapshot(|reader| {
                    let current = reader.load(ONLY)?;
                    let in_force = InForce::load(reader, current, keys)?;
                    let sealed = stored(reader)?;
                    let mut tree = signer.load_tree(reader, mark, sealed, &in_force)?;
                    let last_record = reader.last_record()?;
                    tree.extend_through(reader, last_record)?;
                    let Sealed { tree, checkpoint } = signer.sign_tree(tree, &in_force)?;
                    job(reader, checkpoint, tree.size())
                })
            })
            .await
    }
}
