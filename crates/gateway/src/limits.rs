//! Limits on how much one caller can ask of a node.

use std::collections::HashMap;
use std::net::IpAddr;

use parking_lot::Mutex;
use sayso_core::time::{Period, Timestamp};

use crate::{Error, Gateway};

/// Calls in progress at one node. Past this, new ones are refused at once.
pub const MAX_CALLS: usize = 1024;
/// So that one token never takes them all.
pub const MAX_CALLS_PER_TOKEN: usize = MAX_CALLS / 2;
/// A call counts once more for each this many bytes of its arguments, which bounds their memory.
pub const BYTES_PER_CALL: usize = 256 * 1024;
/// In a minute, from one address. A whole office may share one.
const SIGN_INS: u32 = 120;
const MAX_ADDRESSES: usize = 100_000;

/// Counts events in a window that opens with the first of them.
#[derive(Default)]
pub struct Window {
    ends: Timestamp,
    count: u32,
}

#[derive(Default)]
pub struct SignIns(Mutex<HashMap<IpAddr, Window>>);

impl Window {
    pub fn admit(&mut self, most: u32, length: Period, now: Timestamp) -> Result<(), Error> {
        if now >= self.ends || self.ends - now > length {
            *self = Self { ends: now + length, count: 0 };
        }
        self.count = self.count.saturating_add(1);
        if self.count > most { Err(Error::TooSoon((self.ends - now).rounded())) } else { Ok(()) }
    }
}

impl Gateway {
    pub(crate) fn admit_sign_in(&self, from: IpAddr) -> Result<(), Error> {
        // One subscriber has a whole /64.
        let from = match from.to_canonical() {
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
            other => other,
        };
        let mut windows = self.sign_ins.0.lock();
        if windows.len() >= MAX_ADDRESSES {
            windows.clear();
        }
        windows.entry(from).or_default().admit(SIGN_INS, Period::minutes(1), self.now())
    }
}
