//! Working with the stored evidence: sealing it, finding things in it, handing it out and erasing from it.

mod backup;
mod case;
mod custody;
mod derive;
mod erase;
mod erasure_report;
mod export;
mod identifier;
mod index;
mod manifest;
mod mark;
mod open;
mod output;
mod push;
mod restore;
mod seal;
mod search;
mod signer;
mod why;

pub use backup::migrate;
pub use case::CaseReport;
pub use erase::Subject;
pub use erasure_report::{ErasedDocument, ErasedRecord, Erasure, RelatedTask};
pub use identifier::IdentifierMatcher;
pub use manifest::{EXPORT_MANIFEST, Manifest};
pub use mark::MarkFile;
pub use restore::{RestoreReport, restore, restore_in_place};
pub use search::{Filter, Found, first_from};
pub use signer::TreeSigner;
pub use why::{Story, Told, may_read};

use sayso_core::ids::{ActionId, RecordId};
use sayso_evidence::line::Line;

use crate::Error;

pub fn split(id: RecordId, line: &str) -> Result<Line<'_>, Error> {
    Line::split(line)
        .filter(|split| split.id == id)
        .ok_or_else(|| Error::Evidence(format!("record {id} was edited or moved")))
}

/// The action that a record is of, told without parsing it.
pub fn action_of(line: &Line<'_>) -> Option<ActionId> {
    find_entry_field(line, "action").map(Into::into)
}

/// Returns the text of a record's `at`, `task` or `action` field without parsing the record.
fn find_entry_field<'a>(line: &Line<'a>, name: &str) -> Option<&'a str> {
    // A decision's facts may name other actions, so the search starts at the record's own time.
    let own = line.public().get(memchr::memmem::find(line.public().as_bytes(), b",\"at\":\"")?..)?;
    own.split(',').find_map(|field| field.strip_prefix('"')?.strip_prefix(name)?.strip_circumfix("\":\"", '"'))
}

/// Whether a record is the proposal or the outcome of a read, told without parsing it.
fn is_of_read(line: &Line<'_>) -> bool {
    match line.kind {
        "proposed" => ["\"class\":\"A1\"", "\"class\":\"A0\""].iter().any(|class| line.public().contains(class)),
        "outcome" => !line.public().contains("\"side_effect\":true"),
        _ => false,
    }
}
