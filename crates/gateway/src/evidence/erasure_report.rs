//! What an erasure removes, or would remove, and what it leaves.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sayso_core::ids::{ActionId, RecordId, TaskId};
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Erasure {
    /// The length of `record_list`. Retention reports this field alone.
    pub records: usize,
    /// The sum of `messages` and of the chunks of `documents`.
    pub texts: usize,
    pub record_list: Vec<ErasedRecord>,
    /// The pending actions that lose a record, and are therefore withdrawn.
    pub withdrawn_actions: BTreeSet<ActionId>,
    /// Messages and summaries of conversations.
    pub messages: usize,
    /// Documents and memories.
    pub documents: Vec<ErasedDocument>,
    /// Channel messages that an agent has not handled yet.
    pub queued_messages: usize,
    /// Verified channel identities.
    pub identities: usize,
    /// Copies of the store in the data directory, which are deleted whole.
    pub files: Vec<PathBuf>,
    /// Tasks that lose some records to an identifier and keep others, which may be about the same customer.
    pub related_tasks: Vec<RelatedTask>,
    /// Identifiers in the remaining data that contain the erased one, in lower case.
    pub longer_identifiers: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ErasedRecord {
    pub id: RecordId,
    pub kind: String,
    pub task: Option<TaskId>,
    pub action: Option<ActionId>,
    pub tool: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ErasedDocument {
    pub id: String,
    pub chunks: usize,
}

#[derive(Debug, Serialize)]
pub struct RelatedTask {
    pub task: TaskId,
    /// How many of its records keep their personal data.
    pub records: usize,
}

impl Erasure {
    pub fn is_empty(&self) -> bool {
        self.records + self.texts + self.queued_messages + self.identities + self.files.len() == 0
    }
}
