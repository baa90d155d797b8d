//! A case file: a few records, each with the proof that it is in the signed log.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, Note, VerifierKey};
use crate::line::Line;
use crate::tree::{Hash, proves_inclusion};
use crate::verify::follow_key;
use crate::{FORMAT, Fault};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    pub format: u32,
    pub checkpoint: String,
    pub records: Vec<Proven>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proven {
    /// The record's line, as text, so that reformatting the file leaves its bytes alone.
    pub line: String,
    proof: Vec<String>,
}

impl Proven {
    pub fn new(line: String, proof: &[Hash]) -> Self {
        Self { line, proof: proof.iter().map(|hash| BASE64.encode(hash)).collect() }
    }
}

impl CaseFile {
    /// Shows that each record is in the log. Only a whole export shows that none was left out.
    pub fn verify(&self, mut keys: Vec<VerifierKey>) -> Result<Checkpoint, Fault> {
        if self.format > FORMAT {
            return Err(Fault::Newer(self.format));
        }
        let note: Note = self.checkpoint.parse()?;
        let Checkpoint { size, root, .. } = note.claimed();
        let mut previous = 0;
        for Proven { line: text, proof } in &self.records {
            let line = Line::split(text).filter(|line| line.id > previous);
            let line =
                line.ok_or_else(|| Fault::Unreadable(format!("the record after {previous} was edited or moved")))?;
            let leaf = line.hash().map_err(|what| Fault::record(line.id, what))?;
            let proof: Option<Vec<Hash>> = proof.iter().map(|hash| BASE64.decode(hash).ok()?.try_into().ok()).collect();
            if !proof.is_some_and(|proof| proves_inclusion(&leaf, line.id - 1, *size, &proof, root)) {
                return Err(Fault::record(line.id, "is not in the log that the checkpoint signs"));
            }
            if line.kind == "key_added" {
                follow_key(line.id, text, &mut keys)?;
            }
            previous = line.id;
        }
        note.verify(&keys).cloned()
    }
}
