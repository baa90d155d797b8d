//! Who someone is on a channel, and the limits on proving it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::request::Via;
use crate::text::excerpt;
use crate::time::{Period, Timestamp};

pub const CODE_LIFE: Period = Period::minutes(10);
/// The start of a code that is long enough to stand alone, with no identity expected.
pub const LINK_PREFIX: &str = "pair_";

const MAX_FAILURES: usize = 5;
const FAILURES_WITHIN: Period = Period::minutes(15);
const LOCK: Period = Period::minutes(30);
const COOL_DOWN: Period = Period::seconds(15);
const SENDS_WITHIN: Period = Period::hours(1);

/// One person's private address on one channel. The same text on another channel is someone else.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub channel: Via,
    pub id: String,
}

/// The recent failures and sendings of one identity, one code or one guardian.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempts {
    failures: Vec<Timestamp>,
    locked_until: Timestamp,
    sends: Vec<Timestamp>,
}

impl Identity {
    /// Takes an id as people type it. What names a group, or nobody, is refused.
    pub fn new(channel: Via, typed: &str) -> Result<Self, String> {
        let digits = |text: &str, lengths: std::ops::RangeInclusive<usize>| {
            lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) && !text.starts_with('0')
        };
        let typed = typed.trim();
        let (id, expected) = match channel {
            Via::Telegram => (Some(typed.to_owned()).filter(|id| digits(id, 1..=18)), "a user's number, like 700100"),
            Via::Slack => {
                let is_user = |id: &String| {
                    id.starts_with(['U', 'W'])
                        && (3..=32).contains(&id.len())
                        && id.bytes().all(|it| it.is_ascii_alphanumeric())
                };
                (Some(typed.to_uppercase()).filter(is_user), "a member ID, like U012AB3CD")
            }
            Via::Email => {
                let is_one = |id: &String| {
                    let parts = id
                        .split_once('@')
                        .filter(|(user, host)| !user.is_empty() && !host.is_empty() && !host.contains('@'));
                    parts.is_some()
                        && id.len() <= 254
                        && !id.contains(|c: char| c.is_whitespace() || c.is_control() || ",;<>\"()".contains(c))
                };
                (Some(typed.to_lowercase()).filter(is_one), "one address, like ana@example.com")
            }
            Via::Bridge => {
                let bare = typed.replace("(0)", "").replace([' ', '-', '.', '(', ')', '\u{a0}'], "");
                let number = bare.strip_prefix('+').or_else(|| bare.strip_prefix("00")).filter(|it| digits(it, 7..=15));
                (number.map(|number| format!("+{number}")), "a phone number with its country, like \"+33612345678\"")
            }
            _ => return Err(format!("{channel} is not a channel")),
        };
        id.map(|id| Self { channel, id }).ok_or_else(|| format!("`{}` is not {expected}", excerpt(typed, 80)))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.channel, self.id)
    }
}

impl Attempts {
    pub fn is_locked(&self, now: Timestamp) -> bool {
        now < self.locked_until
    }

    pub fn fail(&mut self, now: Timestamp) {
        if !self.is_locked(now) {
            self.failures.retain(|at| now - *at < FAILURES_WITHIN);
            self.failures.push(now);
        }
        if self.failures.len() >= MAX_FAILURES {
            (self.locked_until, self.failures) = (now + LOCK, Vec::new());
        }
    }

    /// Counts one sending, or says how long to wait.
    pub fn send(&mut self, now: Timestamp, an_hour: usize, cools: bool) -> Result<(), Period> {
        self.sends.retain(|at| now - *at < SENDS_WITHIN);
        match (self.sends.first(), self.sends.last()) {
            (Some(first), _) if self.sends.len() >= an_hour => Err(*first + SENDS_WITHIN - now),
            (_, Some(last)) if cools && now - *last < COOL_DOWN => Err(*last + COOL_DOWN - now),
            _ => {
                self.sends.push(now);
                Ok(())
            }
        }
    }
}

/// The verification code in a message. Six digits count only where the message is about nothing else.
pub fn code_in(text: &str) -> Option<String> {
    let words =
        || text.split(|c: char| !c.is_alphanumeric() && c != '_').map(|word| word.trim_matches('_').to_lowercase());
    let is_link = |word: &String| {
        word.strip_prefix(LINK_PREFIX).is_some_and(|it| it.len() == 32 && it.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let digits: String =
        words().filter(|word| !crate::text::is_among(word, "my the your sayso code is it s here")).collect();
    words().find(is_link).or((digits.len() == 6 && digits.bytes().all(|it| it.is_ascii_digit())).then_some(digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_people_type_them_and_never_name_a_group() {
        for (channel, typed, id) in [
            (Via::Bridge, " +33 (0)6 12-34.56 78", Some("+33612345678")),
            (Via::Bridge, "0033612345678", Some("+33612345678")),
            (Via::Bridge, "0612345678", None),
            (Via::Email, "Ana@Example.com ", Some("ana@example.com")),
            (Via::Email, "a@b.c,d@e.f", None),
            (Via::Email, "a@b.c\r\nBcc: x", None),
            (Via::Slack, "u012ab3cd", Some("U012AB3CD")),
            (Via::Slack, "C012AB3CD", None),
            (Via::Telegram, "-100123", None),
        ] {
            assert_eq!(Identity::new(channel, typed).ok().map(|it| it.id).as_deref(), id, "{typed}");
        }
    }
}
