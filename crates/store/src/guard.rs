//! A hook that compares the log with state that is kept outside the database.

use crate::{Error, Transaction};

/// Both checks run on the writer's thread.
pub trait LogGuard: Send + Sync {
    /// Runs under the write lock, before a connection's first job and whenever the log has become shorter. An error
    /// fails the whole batch.
    fn check_log(&self, transaction: &mut Transaction<'_>) -> Result<(), Error>;

    /// Computes the hash that `advance_mark` receives for `line`.
    fn hash_line(&self, line: &str) -> [u8; 32];

    /// Runs once the records up to `last_record` are durable, and before any job of their batch gets its result.
    fn advance_mark(&self, last_record: u64, line_hash: [u8; 32]) -> Result<(), Error>;
}
