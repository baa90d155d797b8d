//! The time that a node acts on.
//!
//! On PostgreSQL it is the database server's, so that all nodes share one clock whatever their own say. Deleting by age
//! cannot be undone, so it follows a forward jump of that clock only once the jump has lasted.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sayso_core::time::{Period, Timestamp};
use sayso_store::DatabaseClock;

use crate::{Clock, Error, Settings};

const MAX_SKEW: Period = Period::seconds(5);
/// Shorter than the interval between retention passes, so that the second pass after a jump confirms it.
const JUMP_CONFIRMATION_TIME: Period = Period::minutes(5);
/// A node that starts within this time of its log's recent records has not jumped.
const MAX_UNCONFIRMED_DOWNTIME: Period = Period::minutes(10);
/// Longer than the interval between the passes that read the monotonic clock.
const MAX_MONOTONIC_STEP: Period = Period::minutes(30);

pub struct TrustedClock {
    local_clock: Clock,
    monotonic_clock: Clock,
    database_clock: Option<DatabaseClock>,
    /// The monotonic time at which the node started.
    started_at: Timestamp,
    jump_filter: Mutex<Option<JumpFilter>>,
}

/// A wall time, and the monotonic time at which it held.
#[derive(Clone, Copy)]
struct Reading {
    wall: Timestamp,
    monotonic: Timestamp,
}

struct JumpFilter {
    confirmed: Reading,
    /// The first reading after a forward jump.
    unconfirmed: Option<Reading>,
}

impl TrustedClock {
    pub fn new(settings: &Settings, database_clock: DatabaseClock) -> Self {
        Self {
            local_clock: settings.clock.clone(),
            monotonic_clock: settings.monotonic_clock.clone(),
            database_clock: settings.uses_database_clock.then_some(database_clock),
            started_at: (settings.monotonic_clock)(),
            jump_filter: Mutex::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        let database_time = self.database_clock.as_ref().and_then(DatabaseClock::get_unix_micros);
        database_time.map_or_else(|| (self.local_clock)(), Timestamp::from_micros)
    }

    /// Fails if this node's clock and the database's disagree, since either may be the wrong one.
    pub fn check_skew(&self) -> Result<(), Error> {
        let local_time = (self.local_clock)();
        let trusted_time = self.now();
        if are_close(local_time, trusted_time) {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "this node's clock reads {} and the database's reads {}; synchronize them to within {MAX_SKEW}",
            local_time.plain(),
            trusted_time.plain()
        )))
    }

    /// Returns the time to measure ages against for deletion. `log_time` is that of a record from before the start.
    pub fn get_deletion_time(&self, log_time: Timestamp) -> Result<Timestamp, Error> {
        self.check_skew()?;
        let reading = Reading { wall: self.now(), monotonic: (self.monotonic_clock)() };
        let mut jump_filter = self.jump_filter.lock();
        let jump_filter = jump_filter.get_or_insert_with(|| {
            let from_log = Reading { wall: log_time, monotonic: self.started_at };
            let is_plausible = reading.wall - from_log.project_to(reading) <= MAX_UNCONFIRMED_DOWNTIME;
            JumpFilter { confirmed: if is_plausible { reading } else { from_log }, unconfirmed: None }
        });
        Ok(jump_filter.filter_reading(reading))
    }
}

impl Reading {
    /// Returns the wall time that `later` would have if the clock had not jumped.
    fn project_to(self, later: Self) -> Timestamp {
        self.wall + (later.monotonic - self.monotonic)
    }
}

impl JumpFilter {
    fn filter_reading(&mut self, reading: Reading) -> Timestamp {
        let expected = self.confirmed.project_to(reading);
        let earlier = self.unconfirmed.take().filter(|earlier| are_close(earlier.project_to(reading), reading.wall));
        let has_lasted = earlier.is_some_and(|earlier| reading.monotonic - earlier.monotonic >= JUMP_CONFIRMATION_TIME);
        if reading.wall - expected <= MAX_SKEW || has_lasted {
            self.confirmed = reading;
            return reading.wall;
        }
        self.unconfirmed = earlier.or(Some(reading));
        expected
    }
}

pub fn create_monotonic_clock() -> Clock {
    let origin = Instant::now();
    skip_large_steps(Arc::new(move || {
        Timestamp::from_micros(origin.elapsed().as_micros().try_into().unwrap_or(i64::MAX))
    }))
}

/// A virtual machine's monotonic clock can jump together with its wall clock, and must not confirm that jump.
fn skip_large_steps(source: Clock) -> Clock {
    let last_source_time = Mutex::new(source());
    let total = Mutex::new(Timestamp::default());
    Arc::new(move || {
        let mut total = total.lock();
        let source_time = source();
        let step = source_time - std::mem::replace(&mut *last_source_time.lock(), source_time);
        if step <= MAX_MONOTONIC_STEP {
            *total = *total + step;
        }
        *total
    })
}

pub fn are_close(first: Timestamp, second: Timestamp) -> bool {
    (first - second).max(second - first) <= MAX_SKEW
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn monotonic_clock_does_not_count_a_jump() {
        let source_minutes = Mutex::new([0, 10, 144_010, 20, 30].into_iter());
        let clock = skip_large_steps(Arc::new(move || {
            Timestamp::default() + Period::minutes(source_minutes.lock().next().unwrap())
        }));
        assert_eq!([(); 4].map(|()| clock().seconds() / 60), [10, 10, 10, 20]);
    }
}
