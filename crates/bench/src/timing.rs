//! Summing up many timings.

use std::time::Duration;

/// The median and the 99th percentile, in ms.
pub fn spread(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort();
    let at =
        |percent: usize| times.get(times.len() * percent / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0);
    (at(50), at(99))
}
