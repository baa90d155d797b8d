//! Sayso's evidence format, and its verifier. Nothing here needs a server or a database.

pub mod case;
pub mod checkpoint;
pub mod line;
pub mod tree;
pub mod verify;

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// Why evidence does not verify.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("record {id} {what}")]
    Record { id: u64, what: String },
    #[error("{0}")]
    Checkpoint(String),
    #[error("{0}")]
    Key(String),
    #[error("this evidence is in format {0}, and this build reads up to format {FORMAT}: use a newer sayso")]
    Newer(u32),
    #[error("{0}")]
    Unreadable(String),
}

impl Fault {
    pub(crate) fn record(id: u64, what: impl Into<String>) -> Self {
        Self::Record { id, what: what.into() }
    }
}
