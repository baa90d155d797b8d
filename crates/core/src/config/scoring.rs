//! Which runs are scored, and by which judge.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::class::Class;
use crate::money::Money;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Scoring {
    /// Every action of these classes is scored.
    pub classes: BTreeSet<Class>,
    /// Every escalation is scored.
    pub escalations: bool,
    /// The share of the other actions that is scored, from 0 to 1.
    pub share: Share,
    /// `PROVIDER/MODEL`. With none, no run leaves the gateway, and the judge's layers are not scored.
    pub judge: Option<String>,
    /// What the judge may spend in a day (UTC); 5 in the currency of its prices if absent.
    pub judge_budget: Option<Money>,
}

/// From 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Share(f64);

crate::text::written_as!(Share, { "type": "number", "minimum": 0, "maximum": 1 });

impl Share {
    pub const ALL: Self = Self(1.0);

    /// Whether an item with this random number is among the share.
    pub fn includes(self, draw: u32) -> bool {
        f64::from(draw) < self.0 * (f64::from(u32::MAX) + 1.0)
    }
}

impl Default for Scoring {
    fn default() -> Self {
        let classes = [Class::A4, Class::A5].into();
        Self { classes, escalations: true, share: Share::default(), judge: None, judge_budget: None }
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let share = Some(f64::deserialize(deserializer)?).filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).ok_or_else(|| serde::de::Error::custom("a share is from 0 to 1, such as 0.05 for 5%"))
    }
}
