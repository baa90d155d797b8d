//! The database server's clock, which all nodes of a cluster share.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// The server's time at the writer's last transaction, advanced by this process's monotonic clock.
#[derive(Clone, Default)]
pub struct DatabaseClock(Arc<Mutex<Option<Reading>>>);

#[derive(Clone, Copy)]
struct Reading {
    unix_micros: i64,
    received_at: Instant,
}

impl DatabaseClock {
    /// Returns `None` for a database without a server, and before the first transaction.
    pub fn get_unix_micros(&self) -> Option<i64> {
        let reading = (*self.0.lock())?;
        let elapsed_micros = i64::try_from(reading.received_at.elapsed().as_micros()).ok()?;
        reading.unix_micros.checked_add(elapsed_micros)
    }

    pub(crate) fn set_unix_micros(&self, unix_micros: i64) {
        *self.0.lock() = Some(Reading { unix_micros, received_at: Instant::now() });
    }
}
