//! The W3C `traceparent` of a call.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    pub is_sampled: bool,
}

crate::text::serde_as_text!(TraceParent);

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-0{}", self.trace, self.span, u8::from(self.is_sampled))
    }
}

/// It is read into numbers, so nothing else that an agent writes there goes upstream.
impl FromStr for TraceParent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().split('-');
        let mut number = |digits: usize| {
            let part =
                parts.next().filter(|it| it.len() == digits && it.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
            u128::from_str_radix(part, 16).ok()
        };
        match (number(2), number(32), number(16).and_then(|span| span.try_into().ok()), number(2)) {
            (Some(0..0xff), Some(trace @ 1..), Some(span @ 1..), Some(flags)) => {
                Ok(Self { trace, span, is_sampled: flags & 1 == 1 })
            }
            _ => Err("this is not a traceparent"),
        }
    }
}
