//! Where sensitive values came from, and what a task has been exposed to.
//!
//! `sensitive.rs` reads a call and `seen.rs` a result. The gateway keeps what they find, and gives the check its `Trace`.

mod forms;
pub mod screening;
mod seen;
mod sensitive;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use forms::{Named, is_known, loose, mentions, normal};
pub use seen::{Found, Seen};
pub use sensitive::{Claim, Part, Sensitive};

use crate::ids::{ActionId, Digest, TaskId, ToolName};
use crate::is_default;
use crate::text::excerpt;

/// Past this a task grounds nothing more, which only makes it ask more.
pub const MAX_MARKS: u32 = 100_000;
const MAX_SECRETS: usize = 256;
const MAX_READERS: usize = 256;

/// A part of the task's own row. The values that it has marks for are rows of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exposure {
    /// The first untrusted thing that it read: a tool's name, `memory` or `history`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untrusted: Option<ToolName>,
    /// What its marks are kept under, if that is not its own id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<TaskId>,
    #[serde(skip_serializing_if = "is_default")]
    pub marks: u32,
    /// Keyed hashes, like the readers.
    #[serde(skip_serializing_if = "is_default")]
    secrets: BTreeSet<Digest>,
    /// Who may read all that it has read. None if nothing that it read said who.
    #[serde(skip_serializing_if = "Option::is_none")]
    readers: Option<BTreeSet<Digest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flagged: Option<Flag>,
}

/// The latest result that screening took for instructions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    pub read: Read,
    /// In Sayso's own words.
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub tool: ToolName,
    /// Empty for text that no action returned, such as a listing.
    pub action: ActionId,
}

/// All that the check needs, with no value in it, so that it can stay on record for good.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untrusted: Option<ToolName>,
    /// One for each of the call's claims, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bases: Vec<Basis>,
    /// The claims, by number, of recipients who may not read all that the task has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outsiders: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub holds_secret: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flagged: Option<Flag>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Prompt,
    Pinned,
    Known,
    Trusted(Read),
    /// The task itself had written it.
    Written,
    /// The task keeps no more values, so it may have come from anywhere.
    Untraced,
    /// Not grounded. Where it appears is looked for only when a card is made.
    Untrusted(Vec<Read>),
    Nowhere,
}

impl Exposure {
    pub fn expose(&mut self, source: &str) {
        self.untrusted.get_or_insert_with(|| source.into());
    }

    /// A later flag replaces an earlier one, unless that would weaken it.
    pub fn add_flag(&mut self, flag: Flag) {
        if self.flagged.is_none() || screening::is_instruction(&flag.why) {
            self.flagged = Some(flag);
        }
    }

    pub fn note_secrets(&mut self, secrets: impl Iterator<Item = Digest>) {
        self.secrets.extend(secrets.take((MAX_SECRETS + 1).saturating_sub(self.secrets.len())));
    }

    /// With more secrets than it can keep, any text may hold one.
    pub fn may_leak(&self, mut words: impl Iterator<Item = Digest>) -> bool {
        !self.secrets.is_empty() && words.any(|word| self.secrets.len() > MAX_SECRETS || self.secrets.contains(&word))
    }

    pub fn narrow_readers(&mut self, readers: impl Iterator<Item = Digest>) {
        let still = readers.filter(|reader| self.is_readable_by(reader));
        self.readers = Some(still.take(MAX_READERS).collect());
    }

    pub fn is_readable_by(&self, reader: &Digest) -> bool {
        self.readers.as_ref().is_none_or(|readers| readers.contains(reader))
    }
}

impl Basis {
    pub fn grounds(&self) -> bool {
        matches!(self, Self::Prompt | Self::Pinned | Self::Known | Self::Trusted(_))
    }

    /// To follow the value in a sentence.
    pub fn in_words(&self) -> String {
        let reads = |reads: &[Read]| crate::text::list(reads.iter().map(|it| format!("{} ({})", it.tool, it.action)));
        match self {
            Self::Prompt => "was named in the prompt".into(),
            Self::Pinned => "was pinned when the task opened".into(),
            Self::Known => "is on the operator's list".into(),
            Self::Trusted(read) => format!("came from a trusted field of {}", reads(std::slice::from_ref(read))),
            Self::Written => "was read back after the task itself had written it".into(),
            Self::Untrusted(found) => format!("appears only in untrusted content, from {}", reads(found)),
            Self::Untraced => "cannot be traced, since the task has read or written too many values".into(),
            Self::Nowhere => "is not in the prompt, in a trusted field or on a list".into(),
        }
    }
}

impl Trace {
    /// Each claim with its basis.
    pub fn of<'a>(&'a self, claims: &'a [Claim]) -> impl Iterator<Item = (&'a Claim, &'a Basis)> {
        claims.iter().zip(self.bases.iter().chain(std::iter::repeat(&Basis::Nowhere)))
    }
}

/// Where a value came from, in a sentence.
pub fn origin((claim, basis): (&Claim, &Basis)) -> String {
    format!("{}: {:?} {}", claim.argument, excerpt(&claim.written, 120), basis.in_words())
}
