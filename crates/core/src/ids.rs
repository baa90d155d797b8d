//! Names and identifiers, one type each so that they cannot be mixed up.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, SmolStrBuilder};
use utoipa::ToSchema;

use crate::time::Timestamp;

/// A record's position in the evidence log, counted from 1.
pub type RecordId = u64;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(transparent)]
        #[schema(value_type = String)]
        pub struct $name(SmolStr);

        crate::text::written_as!($name, { "type": "string" });

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<SmolStr> for $name {
            fn from(text: SmolStr) -> Self {
                Self(text)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    PersonId,
    AgentId,
    Tenant,
    Scope,
    /// The name that agents call a tool by.
    ToolName,
    UpstreamName,
    TaskId,
    ActionId,
    RequestId,
    TokenId,
    PermissionId,
    /// A hash in hexadecimal.
    Digest,
}

impl Digest {
    /// The first 64 bits of SHA-256: a label for comparing versions that the log holds whole.
    pub fn short(bytes: &[u8]) -> Self {
        Self::from(Self::of(bytes).get(..16).unwrap_or_default())
    }

    pub fn of(bytes: &[u8]) -> Self {
        use sha2::Digest as _;
        Self::from(hex::encode(sha2::Sha256::digest(bytes)).as_str())
    }
}

/// When an identifier was made, to the millisecond.
pub fn made_at(id: &str) -> Option<Timestamp> {
    let millis = i64::from_str_radix(id.split_once('_')?.1.get(..9)?, 32).ok()?;
    Some(Timestamp::from_micros(millis * 1000))
}

/// A key under which identifiers sort from the newest to the oldest.
pub fn newest_first(id: &str) -> String {
    id.chars().map(|c| c.to_digit(32).and_then(|digit| char::from_digit(31 - digit, 32)).unwrap_or(c)).collect()
}

/// Whether people, agents and upstreams can be called this. It never holds a slash or a quote.
pub fn is_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "_-.@+:|".contains(c))
}

/// A new identifier. They sort by time, so that storing one appends to its table.
pub fn identifier<T: From<SmolStr>>(prefix: &str, now: Timestamp, random: u64) -> T {
    let mut id = SmolStrBuilder::new();
    id.push_str(prefix);
    id.push('_');
    for (bits, digits) in [(now.micros().unsigned_abs() / 1000, 9), (random, 10)] {
        for place in (0..digits).rev() {
            id.push(char::from_digit((bits >> (5 * place)) as u32 & 31, 32).unwrap_or('0'));
        }
    }
    id.finish().into()
}
