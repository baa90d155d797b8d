//! Each run of the hook is a new process, so what a later one needs is left in a file.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sayso_core::ids::Digest;

use crate::local::link::Link;

pub const DIRECTORY_NAME: &str = "hook-notes";
const FORGET_AFTER: Duration = Duration::from_secs(30 * 86_400);
/// One write in this many also clears out the notes that nobody came back for.
const TIDY_ONE_IN: u32 = 200;

pub struct Notes(PathBuf);

impl Notes {
    pub fn of(link: &Link) -> Result<Self> {
        let folder = link.deployment.as_ref().map_or_else(crate::local::personal_folder, |it| Ok(it.data()))?;
        Ok(Self(folder.join(DIRECTORY_NAME)))
    }

    pub fn get(&self, key: &str) -> Option<String> {
        std::fs::read_to_string(self.file(key)).ok()
    }

    pub fn take(&self, key: &str) -> Option<String> {
        self.get(key).filter(|_| std::fs::remove_file(self.file(key)).is_ok())
    }

    /// Not synced: a note matters only while its client runs.
    pub fn put(&self, key: &str, text: &str) -> Result<()> {
        sayso_gateway::create_private_folder(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(text.as_bytes())?;
        draft.persist(self.file(key))?;
        if rand::random_ratio(1, TIDY_ONE_IN) {
            let age = |file: &std::fs::DirEntry| file.metadata().ok()?.modified().ok()?.elapsed().ok();
            let old = self.0.read_dir()?.flatten().filter(|file| age(file) > Some(FORGET_AFTER));
            old.for_each(|file| _ = std::fs::remove_file(file.path()));
        }
        Ok(())
    }

    fn file(&self, key: &str) -> PathBuf {
        self.0.join(&*Digest::short(key.as_bytes()))
    }
}
