//! Tiers: the limits that a task is opened with.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use crate::checks::MAX_PENDING;
use crate::class::Class;
use crate::money::{Currency, Money, Totals};
use crate::text::serde_as_text;
use crate::time::Period;

/// With no daily cap written, a day may hold this many tasks' worth of value.
const DAILY_MULTIPLE: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TierName {
    R0,
    R1,
    R2,
    R3,
    R4,
    Personal,
}

serde_as_text!(TierName);

/// What a file changes in a built-in tier.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Tier {
    max_class: Option<Class>,
    review_from: Option<Class>,
    steps: Option<u64>,
    tokens: Option<u64>,
    spend: Option<Money>,
    wall: Option<Period>,
    idle: Option<Period>,
    value_cap: Option<Caps>,
    daily_cap: Option<Caps>,
    approval_ttl: Option<Period>,
    /// How many requests one person may have pending with one agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_pending: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub max_class: Class,
    pub review_from: Class,
    pub steps: u64,
    pub tokens: u64,
    pub spend: Option<Money>,
    pub wall: Period,
    /// An implicit task ends after this long without a call.
    pub idle: Period,
    pub value_cap: Caps,
    pub daily_cap: Caps,
    pub approval_ttl: Period,
    #[serde(default = "get_default_max_pending", skip_serializing_if = "is_default_max_pending")]
    pub max_pending: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Caps(BTreeMap<Class, PerCurrency>);

/// Written as one sum, or a list with one for each currency.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
struct PerCurrency(Totals);

impl TierName {
    pub const ALL: [Self; 6] = [Self::R0, Self::R1, Self::R2, Self::R3, Self::R4, Self::Personal];
}

impl Tier {
    pub fn limits(&self, name: TierName) -> Limits {
        let (max_class, steps, tokens, spend, wall, cap) = match name {
            TierName::R0 => (Class::A0, 10, 50_000, "1 USD", Period::seconds(60), None),
            TierName::R1 => (Class::A1, 25, 100_000, "2 USD", Period::seconds(120), None),
            TierName::R2 => (Class::A3, 25, 250_000, "5 USD", Period::seconds(120), None),
            TierName::R3 => (Class::A4, 25, 250_000, "5 USD", Period::seconds(120), Some("500 USD")),
            TierName::R4 => (Class::A5, 100, 1_000_000, "20 USD", Period::minutes(15), Some("2000 USD")),
            TierName::Personal => (Class::A5, 5000, 50_000_000, "100 USD", Period::hours(8), None),
        };
        let built_in = cap.and_then(|cap| cap.parse().ok()).map(|cap| (Class::A4, PerCurrency(vec![cap].into())));
        let value_cap = self.value_cap.clone().unwrap_or_else(|| Caps(built_in.into_iter().collect()));
        Limits {
            max_class: self.max_class.unwrap_or(max_class),
            review_from: self.review_from.unwrap_or(Class::A5),
            steps: self.steps.unwrap_or(steps),
            tokens: self.tokens.unwrap_or(tokens),
            spend: self.spend.clone().or_else(|| spend.parse().ok()),
            wall: self.wall.unwrap_or(wall),
            idle: self.idle.unwrap_or(Period::minutes(30)),
            daily_cap: self.daily_cap.clone().unwrap_or_else(|| value_cap.times(DAILY_MULTIPLE)),
            value_cap,
            approval_ttl: self.approval_ttl.unwrap_or(Period::minutes(30)),
            max_pending: self.max_pending.unwrap_or(MAX_PENDING),
        }
    }
}

impl Limits {
    pub fn time_breach(&self, used: Period) -> Option<String> {
        (used >= self.wall).then(|| format!("the task has used all of its {} of time", self.wall))
    }
}

impl Caps {
    pub fn get(&self, class: Class, currency: &Currency) -> Option<Money> {
        self.0.get(&class)?.0.get(currency)
    }

    pub fn currencies(&self) -> impl Iterator<Item = Currency> {
        self.0.values().flat_map(|caps| caps.0.iter()).map(|cap| cap.currency)
    }

    /// These caps, with those of `other` in their place.
    pub fn overlaid(mut self, other: &Self) -> Self {
        for (class, PerCurrency(caps)) in &other.0 {
            let kept = self.0.remove(class).map_or_default(|own| Vec::from(own.0));
            let kept = kept.into_iter().filter(|cap| caps.get(&cap.currency).is_none());
            self.0.insert(*class, PerCurrency(kept.chain(caps.iter()).collect()));
        }
        self
    }

    pub fn of_class(&self, class: Class) -> impl Iterator<Item = Money> {
        self.0.get(&class).into_iter().flat_map(|caps| caps.0.iter())
    }

    fn times(&self, factor: u32) -> Self {
        let scaled = |caps: &PerCurrency| PerCurrency(caps.0.iter().map(|cap| cap.times(factor)).collect());
        Self(self.0.iter().map(|(class, caps)| (*class, scaled(caps))).collect())
    }
}

impl<'de> Deserialize<'de> for PerCurrency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(list) => list,
            one => vec![one],
        };
        let mut caps = Totals::default();
        for cap in written {
            let cap: Money = cap.as_str().unwrap_or(&cap.to_string()).parse().map_err(D::Error::custom)?;
            if caps.get(&cap.currency).is_some() {
                return Err(D::Error::custom(format!("there are two caps in {}", cap.currency)));
            }
            caps.add(&cap);
        }
        Ok(Self(caps))
    }
}

impl fmt::Display for TierName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Personal { f.write_str("personal") } else { fmt::Debug::fmt(self, f) }
    }
}

impl FromStr for TierName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|name| name.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("there is no tier `{text}`, expected R0, R1, R2, R3, R4 or personal"))
    }
}

fn get_default_max_pending() -> u32 {
    MAX_PENDING
}

fn is_default_max_pending(limit: &u32) -> bool {
    *limit == MAX_PENDING
}

crate::text::written_as!(PerCurrency, { "type": ["string", "array"], "items": { "type": "string" } });
