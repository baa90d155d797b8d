//! The changes of SQLite's open transaction, synced to a file of their own.
//!
//! A commit writes every page that it touched, which is several times the bytes that changed. So batches are synced
//! here, and committed many at a time. An entry is a header and a body:
//!
//! ```text
//! epoch (8 bytes) | the body's length (4) | CRC-32 of those and the body (4) | body
//! ```
//!
//! Each commit gives the database a new random epoch, which voids every entry. The next one then overwrites the first.
//! Entries start at the second block. The first names the last epoch that was contested.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use smol_str::SmolStr;

use crate::Error;
use crate::backend::Changes;

pub type Epoch = [u8; 8];

const HEADER_BYTES: usize = 16;
/// Each entry starts a block, so that a torn write cannot damage the one before it.
const BLOCK_BYTES: usize = 4096;
const FIRST_ENTRY: u64 = BLOCK_BYTES as u64;

/// `Changes`, as it is read back.
type Body = (Vec<(u64, String)>, BTreeMap<u64, String>, Vec<((String, SmolStr), Option<String>)>);

pub struct Journal {
    pub file: File,
    /// Where the entries of the current epoch end.
    end: u64,
    entry: Vec<u8>,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("its journal: {error}"))
    }
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { file: File::options().read(true).write(true).open(path)?, end: FIRST_ENTRY, entry: Vec::new() })
    }

    /// Returns once the entry is on disk.
    pub fn append(&mut self, epoch: Epoch, Changes { appended, replaced, rows }: &Changes) -> Result<(), Error> {
        self.entry.clear();
        self.entry.resize(HEADER_BYTES, 0);
        postcard::to_extend(&(appended, replaced, rows), &mut self.entry).map_err(Error::unavailable)?;
        let (header, body) = self.entry.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&header_of(epoch, body));
        if let Err(error) = self.file.write_all_at(&self.entry, self.end).and_then(|()| self.file.sync_data()) {
            // It may be whole even so, and must not be recovered after its callers were refused.
            let _ = self.file.write_all_at(&[0; HEADER_BYTES], self.end).and_then(|()| self.file.sync_data());
            return Err(error.into());
        }
        self.end += self.entry.len().next_multiple_of(BLOCK_BYTES) as u64;
        Ok(())
    }

    pub fn restart(&mut self) {
        self.end = FIRST_ENTRY;
    }

    pub fn has_entries(&self, epoch: Epoch) -> Result<bool, Error> {
        self.names(FIRST_ENTRY, epoch)
    }

    /// Tells the connection that began `epoch` that another may end it. It matters only while that one lives, so it
    /// needs no sync.
    pub fn contest(&self, epoch: Epoch) -> Result<(), Error> {
        if self.is_contested(epoch)? { Ok(()) } else { Ok(self.file.write_all_at(&epoch, 0)?) }
    }

    pub fn is_contested(&self, epoch: Epoch) -> Result<bool, Error> {
        self.names(0, epoch)
    }

    fn names(&self, offset: u64, epoch: Epoch) -> Result<bool, Error> {
        let mut named = Epoch::default();
        match self.file.read_exact_at(&mut named, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => Ok(read.map(|()| named == epoch)?),
        }
    }

    /// In order. The last is left out if it is not whole: nobody was told that it was stored.
    pub fn entries(&mut self, epoch: Epoch, tables: &[&'static str]) -> Result<Vec<Changes>, Error> {
        let (mut bytes, mut entries, mut start) = (Vec::new(), Vec::new(), 0);
        let damaged = || Error::JournalDamaged;
        self.file.seek(SeekFrom::Start(FIRST_ENTRY))?;
        self.file.read_to_end(&mut bytes)?;
        while let Some(body) = bytes.get(start..).and_then(|rest| first_body(epoch, rest)) {
            let (appended, replaced, rows): Body = postcard::from_bytes(body).map_err(|_| damaged())?;
            let rows = rows
                .into_iter()
                .map(|((table, key), value)| Some(((*tables.iter().find(|known| **known == table)?, key), value)));
            entries.push(Changes { appended, replaced, rows: rows.collect::<Option<_>>().ok_or_else(damaged)? });
            start += (HEADER_BYTES + body.len()).next_multiple_of(BLOCK_BYTES);
        }
        let is_followed = bytes.chunks(BLOCK_BYTES).skip(start / BLOCK_BYTES + 1).any(|it| it.starts_with(&epoch));
        if is_followed { Err(damaged()) } else { Ok(entries) }
    }

    /// Fails if entries of `epoch` follow a first entry whose header does not name it.
    pub fn check_first_header(&mut self, epoch: Epoch) -> Result<(), Error> {
        self.entries(epoch, &[]).map(drop)
    }

    /// Overwrites the void entries, which may hold what has been erased since.
    pub fn wipe(&mut self) -> Result<(), Error> {
        let length = self.file.metadata()?.len().saturating_sub(FIRST_ENTRY);
        self.file.seek(SeekFrom::Start(FIRST_ENTRY))?;
        io::copy(&mut io::repeat(0).take(length), &mut self.file)?;
        Ok(self.file.sync_data()?)
    }
}

fn header_of(epoch: Epoch, body: &[u8]) -> Vec<u8> {
    let mut header = [&epoch[..], &(body.len() as u32).to_le_bytes()].concat();
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header);
    checksum.update(body);
    header.extend(checksum.finalize().to_le_bytes());
    header
}

fn first_body(epoch: Epoch, bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_at_checked(HEADER_BYTES)?;
    let length = u32::from_le_bytes(*header.get(size_of::<Epoch>()..)?.first_chunk()?);
    rest.get(..length as usize).filter(|body| header_of(epoch, body) == header)
}
