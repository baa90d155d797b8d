//! Instants and lengths of time, in microseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::temporal::DateTimePrinter;
use jiff::{Span, SpanRelativeTo};
use utoipa::ToSchema;

use crate::text::serde_as_text;

/// An instant, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(i64);

/// A length of time, written like `120s`, `30m` or `2d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String)]
pub struct Period(i64);

serde_as_text!(Timestamp);
serde_as_text!(Period);

impl Timestamp {
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    pub const fn seconds(self) -> i64 {
        self.0 / 1_000_000
    }

    /// Reads the end of something. A bare date lasts through that day.
    pub fn end_of(text: &str) -> Result<Self, String> {
        text.parse().map(|start: Self| if text.contains(':') { start } else { start + Period::days(1) })
    }

    /// For people: `2027-01-02 14:05:09 UTC`.
    pub fn plain(self) -> impl fmt::Display {
        self.instant().strftime("%F %T UTC")
    }

    pub fn date(self) -> impl fmt::Display {
        self.instant().strftime("%F")
    }

    /// Whole days since 1970, in UTC.
    pub const fn day(self) -> i64 {
        self.0 / Period::days(1).0
    }

    fn instant(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Period {
    pub const ZERO: Self = Self(0);
    const LONGEST: Self = Self::days(36_500);

    pub const fn millis(count: i64) -> Self {
        Self(count * 1000)
    }

    pub const fn seconds(count: i64) -> Self {
        Self::millis(count * 1000)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: i64) -> Self {
        Self::hours(count * 24)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Rounded down for people: to seconds, or to milliseconds below one.
    pub const fn rounded(self) -> Self {
        let unit = if self.0 < 1_000_000 { 1000 } else { 1_000_000 };
        Self(self.0 / unit * unit)
    }
}

impl Add<Period> for Timestamp {
    type Output = Self;

    fn add(self, period: Period) -> Self {
        Self(self.0.saturating_add(period.0))
    }
}

impl Sub<Period> for Timestamp {
    type Output = Self;

    fn sub(self, period: Period) -> Self {
        Self(self.0.saturating_sub(period.0))
    }
}

/// Never negative: clocks step back, and differ between nodes.
impl Sub for Timestamp {
    type Output = Period;

    fn sub(self, earlier: Self) -> Period {
        Period(self.0.saturating_sub(earlier.0).max(0))
    }
}

impl Add for Period {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        Self::from_micros(period.0.unsigned_abs())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
        PRINTER.print_timestamp(&self.instant(), jiff::fmt::StdFmtWrite(f)).map_err(|_| fmt::Error)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::from_micros(self.0))
    }
}

/// A bare date is its first instant in UTC.
impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let instant = text.parse::<jiff::Timestamp>().or_else(|_| {
            let local = text.parse::<jiff::civil::DateTime>()?;
            jiff::tz::Offset::UTC.to_timestamp(local)
        });
        let instant = instant.map_err(|_| format!("`{text}` is not a time like 2027-01-31 or 2027-01-31T09:30:00Z"))?;
        Ok(Self(instant.as_microsecond()))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = text.trim().to_lowercase().parse::<Span>();
        let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match length.ok().and_then(|length| i64::try_from(length.as_micros()).ok()).map(Self) {
            Some(period) if (Self::ZERO..=Self::LONGEST).contains(&period) => Ok(period),
            _ => Err(format!("`{text}` is not a length of time like \"120s\", \"30m\", \"8h\" or \"90d\"")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_type_them() {
        for (text, period) in [(" 120S ", 120), ("2m", 120), ("1h 30m", 5400), ("2 days", 172_800)] {
            assert_eq!(text.parse(), Ok(Period::seconds(period)), "{text}");
        }
        for text in ["120", "-5s", "", "soon", "1 month"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn both_survive_being_written() {
        let (at, period) = (Timestamp::from_micros(1_798_898_400_000_001), Period(90_000_001));
        assert_eq!(at.to_string(), "2027-01-02T14:00:00.000001Z");
        assert_eq!((at.to_string().parse(), period.to_string().parse()), (Ok(at), Ok(period)));
    }
}
