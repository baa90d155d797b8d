//! All that sealing derives from records beside the tree: the index, the daily counts, rulings, and runs to score.
//!
//! It is stored in the transaction that moves the checkpoint, so each record counts once, whichever node reads it.

use sayso_core::action::Action;
use sayso_core::advice::Ruling;
use sayso_core::ids::RecordId;
use sayso_evidence::line::Line;
use sayso_store::Reader;

use super::{index, split};
use crate::Error;
use crate::catalog::InForce;
use crate::learning::{Unscored, ruling};
use crate::ledger::Ledger;
use crate::oversight::Counting;
use crate::rows::{Look, Mention};

/// Keeps the transaction short, since calls queue behind it.
const ROWS_PER_PASS: usize = 1024;

#[derive(Default)]
pub struct Derived {
    mentions: Vec<(String, Mention)>,
    counting: Counting,
    unscored: Vec<(String, Unscored)>,
    /// Resolutions and reversals, which need rows that cannot be read while records stream.
    put_off: Vec<RecordId>,
    rulings: Vec<(String, Ruling)>,
}

impl Derived {
    /// For the records after `last`, which may be a proposal whose decision comes next.
    pub fn after(reader: &mut Reader<'_>, last: RecordId) -> Result<Self, Error> {
        let mut derived = Self::default();
        if let Some(text) = (last > 0).then(|| reader.line(last)).transpose()? {
            Some(split(last, &text)?)
                .filter(|line| line.kind == "proposed")
                .inspect(|line| derived.counting.note(line));
        }
        Ok(derived)
    }

    /// Says whether there is room for more.
    pub fn note(&mut self, line: &Line<'_>, in_force: &InForce) -> Result<bool, Error> {
        self.mentions.extend(index::mentions(line, &in_force.keys)?);
        self.counting.note(line);
        self.unscored.extend(Unscored::after(line, &in_force.policy.bundle.scoring));
        self.put_off.extend(matches!(line.kind, "resolved" | "compensated").then_some(line.id));
        Ok(self.mentions.len() + self.unscored.len() + self.put_off.len() < ROWS_PER_PASS)
    }

    pub fn finish(mut self, reader: &mut Reader<'_>) -> Result<Self, Error> {
        for id in std::mem::take(&mut self.put_off) {
            let record = reader.read(id)?;
            if let Some(action) = record.entry.action.as_ref().map(|id| reader.load::<Action>(id)).transpose()? {
                self.counting.note_resolution(reader, &record, &action)?;
                self.rulings.extend(ruling(reader, &record, &action)?);
            }
        }
        Ok(self)
    }

    pub fn store(self, ledger: &mut Ledger<'_, '_>) -> Result<(), Error> {
        self.mentions.into_iter().for_each(|(key, row)| _ = ledger.put(&key, row));
        self.unscored.into_iter().for_each(|(key, row)| _ = ledger.put(&key, row));
        self.rulings.into_iter().for_each(|(key, row)| _ = ledger.put(&key, row));
        self.counting.store(ledger)
    }
}
