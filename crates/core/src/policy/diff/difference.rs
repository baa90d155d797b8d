//! One differing value of two serialized bundles, and whether it tightens the policy.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ChangeEffect;
use crate::class::Class;
use crate::money::Money;
use crate::time::{Period, Timestamp};

const UNORDERED_LISTS: [&str; 8] =
    ["tools", "egress", "allow", "ask", "secret", "secret_result", "recipients", "known"];

/// One differing value. It may hold credentials.
pub(super) struct Difference<'a> {
    pub keys: Vec<&'a str>,
    pub before: &'a Value,
    pub after: &'a Value,
}

/// Lists the smallest values that differ. An entry that exists on one side only is one difference.
pub(super) fn find_differences<'a>(keys: Vec<&'a str>, before: &'a Value, after: &'a Value) -> Vec<Difference<'a>> {
    let is_collection = matches!(
        keys[..],
        ["channels" | "webhooks" | "models" | "kinds" | "scoring"]
            | ["upstreams", _, "tools"]
            | [_, _, .., "trusted" | "readers"]
    );
    let can_descend = |value: &Value| value.is_object() || value.is_null() && is_collection;
    let is_reordering = || {
        let is_set = keys.last().is_some_and(|key| UNORDERED_LISTS.contains(key));
        let contains_all = |one: &Value, other: &Value| list_items(other).iter().all(|it| list_items(one).contains(it));
        is_set && before.is_array() && after.is_array() && contains_all(before, after) && contains_all(after, before)
    };
    if before == after || is_reordering() {
        return Vec::new();
    }
    if !can_descend(before) || !can_descend(after) {
        return vec![Difference { keys, before, after }];
    }
    let members = [before, after].into_iter().filter_map(Value::as_object);
    let names: BTreeSet<_> = members.flat_map(|members| members.keys()).collect();
    let get_member = |value: &'a Value, name: &str| value.get(name).unwrap_or(&Value::Null);
    let mut differences = Vec::new();
    for name in names {
        let member_keys = [&keys[..], &[name.as_str()]].concat();
        differences.extend(find_differences(member_keys, get_member(before, name), get_member(after, name)));
    }
    differences
}

impl Difference<'_> {
    pub fn classify_effect(&self) -> ChangeEffect {
        let is_tightening = match self.keys[..] {
            ["label"] | ["scoring", ..] | ["rules", _, "reason"] => return ChangeEffect::Neutral,
            ["agents", _, "hold" | "model" | "instructions" | "synthetic"] => return ChangeEffect::Neutral,
            ["upstreams", _, "timeout" | "probe"] => return ChangeEffect::Neutral,
            // A stale file may bring back an approver or an admin who has left.
            ["people", _] if self.before.is_null() && self.has_privileges() => false,
            ["host"]
            | ["people" | "agents" | "upstreams" | "tools" | "rules" | "channels" | "webhooks" | "models", _]
            | ["upstreams", _, "tools", _]
            | ["models", _, "prices", _] => {
                return if self.after.is_null() { ChangeEffect::Removes } else { ChangeEffect::Adds };
            }
            ["tiers", _, ref limit @ ..] => self.tightens_limit(limit),
            ["tools", _, ref setting @ ..]
            | ["upstreams", _, "tools", _, ref setting @ ..]
            | ["upstreams", _, "defaults" | "resources" | "prompts", ref setting @ ..]
            | ["host", "defaults", ref setting @ ..] => self.tightens_tool_setting(setting),
            ["people", _, "mandates"] => self.lowers_mandates(),
            ["people", _, "scopes" | "roles"]
            | ["agents", _, "grant" | "tools" | "public_scopes" | "contact_scopes"]
            | ["host", "allow"]
            | ["kinds", _, "known"] => {
                return if self.only_removes_items() { ChangeEffect::Removes } else { ChangeEffect::MayLoosen };
            }
            ["agents", _, "decide_via" | "models"] => {
                self.before.is_null() || !self.after.is_null() && self.only_removes_items()
            }
            ["agents", _, "egress"] => self.before.is_array() && self.after.is_array() && self.only_removes_items(),
            ["agents", _, "separate_guardian"] => self.after == true,
            ["agents", _, "expires"] => self.before.is_null() || self.is_decrease::<Timestamp>(),
            ["host", "ask" | "secret"] => self.swap_sides().only_removes_items(),
            ["rules", _, "then"] => self.after == "deny",
            ["screening", "mode"] => self.after == "escalate" || self.before == "off",
            ["screening", "model"] => self.before.is_null(),
            _ => false,
        };
        if is_tightening { ChangeEffect::Tightens } else { ChangeEffect::MayLoosen }
    }

    pub fn tightens_limit(&self, limit: &[&str]) -> bool {
        match limit {
            ["max_class" | "review_from"] => self.is_decrease::<Class>(),
            ["steps" | "tokens" | "max_pending"] => self.after.as_u64() < self.before.as_u64(),
            ["wall" | "approval_ttl"] => self.is_decrease::<Period>(),
            // A shorter idle period starts a new task, with new budgets, sooner.
            ["idle"] => self.swap_sides().is_decrease::<Period>(),
            ["spend"] => is_within_amount(self.after, self.before),
            ["value_cap" | "daily_cap", _] => list_items(self.after)
                .iter()
                .all(|cap| list_items(self.before).iter().any(|old_cap| is_within_amount(cap, old_cap))),
            _ => false,
        }
    }

    fn tightens_tool_setting(&self, setting: &[&str]) -> bool {
        match setting {
            // Only A3 gets the review of outbound calls, and a higher class may have a higher value cap.
            ["class"] => self.after == "A5" || self.swap_sides().is_decrease::<Class>() && self.after != "A4",
            ["scope" | "tenant" | "idempotency_key" | "pins" | "preview" | "outcome"]
            | ["ranges" | "grounded" | "readers", _] => self.before.is_null(),
            ["secret" | "secret_result" | "recipients"] => self.swap_sides().only_removes_items(),
            ["trusted", _] => self.after.is_null(),
            ["idempotent" | "trusted_result"] => self.after != true,
            ["rationale"] => true,
            _ => false,
        }
    }

    fn has_privileges(&self) -> bool {
        ["roles", "mandates"].iter().filter_map(|key| self.after.get(key)).any(|items| !list_items(items).is_empty())
    }

    fn lowers_mandates(&self) -> bool {
        let is_covered_by = |mandate: &Value, other: &Value| {
            let limits = mandate.get("up_to").zip(other.get("up_to"));
            mandate.get("scope") == other.get("scope") && limits.is_some_and(|(new, old)| is_within_amount(new, old))
        };
        let (before, after) = (list_items(self.before), list_items(self.after));
        before.len() == after.len() && after.iter().all(|new| before.iter().any(|old| is_covered_by(new, old)))
    }

    fn only_removes_items(&self) -> bool {
        list_items(self.after).iter().all(|item| list_items(self.before).contains(item))
    }

    fn is_decrease<T: std::str::FromStr + PartialOrd>(&self) -> bool {
        parse_value::<T>(self.after).zip(parse_value::<T>(self.before)).is_some_and(|(after, before)| after < before)
    }

    fn swap_sides(&self) -> Self {
        Self { keys: Vec::new(), before: self.after, after: self.before }
    }
}

fn list_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn parse_value<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

fn is_within_amount(amount: &Value, limit: &Value) -> bool {
    let amounts = parse_value::<Money>(amount).zip(parse_value::<Money>(limit));
    amounts.is_some_and(|(amount, limit)| amount.currency == limit.currency && amount.amount <= limit.amount)
}
