//! The differences between the active policy and a candidate, and which of them need confirmation.
//!
//! A change needs confirmation unless it is known to be an addition or a tightening, so a new setting is safe by default.

mod difference;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use self::difference::find_differences;
use super::{Policy, Tool, ToolKind};
use crate::config::{Bundle, Limits, TierName};
use crate::text::{excerpt, visible};

const MAX_VALUE_CHARACTERS: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub struct PolicyChange {
    /// The setting's keys, joined by dots.
    pub path: String,
    /// With credentials redacted. `null` if the setting is absent.
    pub before: Value,
    pub after: Value,
    pub effect: ChangeEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeEffect {
    Adds,
    Tightens,
    /// It changes no authority, limit or check.
    Neutral,
    Removes,
    /// It loosens the policy, or is not known not to.
    MayLoosen,
    /// A new entry gives an existing tool looser settings than it had, or gives an existing agent another tool.
    Overrides,
    /// An existing tool gets another name.
    Renames,
}

pub fn diff_policies(active: &Policy, candidate: &Policy) -> Vec<PolicyChange> {
    let before = expand_bundle(&active.bundle);
    let after = expand_bundle(&candidate.bundle);
    let redacted_before = expand_bundle(&active.bundle.redacted());
    let redacted_after = expand_bundle(&candidate.bundle.redacted());
    let mut changes = Vec::new();
    for difference in find_differences(Vec::new(), &before, &after) {
        let effect = match difference.keys[..] {
            ["agents", agent, "tier" | "value_cap", ..] => classify_agent_limits(active, candidate, agent),
            _ => difference.classify_effect(),
        };
        changes.push(PolicyChange {
            path: difference.keys.join("."),
            before: find_value(&redacted_before, &difference.keys),
            after: find_value(&redacted_after, &difference.keys),
            effect,
        });
    }
    if active.personal != candidate.personal && !active.bundle.agents.is_empty() {
        let effect = if candidate.personal { ChangeEffect::MayLoosen } else { ChangeEffect::Tightens };
        let (before, after) = (json!(active.personal), json!(candidate.personal));
        changes.push(PolicyChange { path: "personal mode".into(), before, after, effect });
    }
    changes.extend(diff_effective_tools(active, candidate));
    changes.extend(diff_reachable_tools(active, candidate));
    changes
}

impl ChangeEffect {
    pub fn needs_confirmation(self) -> bool {
        !matches!(self, Self::Adds | Self::Tightens | Self::Neutral)
    }
}

impl fmt::Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_value = |value: &Value| excerpt(&value.to_string(), MAX_VALUE_CHARACTERS);
        let path = &self.path;
        let line = match (&self.before, &self.after) {
            (Value::Null, Value::Object(_)) => format!("+ {path}"),
            (Value::Object(_), Value::Null) => format!("- {path}"),
            (Value::Null, after) => format!("+ {path} = {}", format_value(after)),
            (before, Value::Null) => format!("- {path} = {}", format_value(before)),
            (before, after) if before == after => format!("~ {path}: a redacted value changes"),
            (Value::Array(before), Value::Array(after)) => {
                let removed = before.iter().filter(|item| !after.contains(item)).map(|item| format!(" -{item}"));
                let added = after.iter().filter(|item| !before.contains(item)).map(|item| format!(" +{item}"));
                format!("~ {path}:{}", removed.chain(added).collect::<String>())
            }
            (before, after) => format!("~ {path}: {} -> {}", format_value(before), format_value(after)),
        };
        let label = match self.effect {
            ChangeEffect::Adds | ChangeEffect::Neutral => "",
            ChangeEffect::Tightens => "  (tightens)",
            ChangeEffect::Removes => "  (removes)",
            ChangeEffect::MayLoosen | ChangeEffect::Overrides => "  (may loosen)",
            ChangeEffect::Renames => "  (renames a tool)",
        };
        write!(f, "{}{label}", visible(&line))
    }
}

/// The bundle as JSON, with the defaults that serialization omits, so that restoring a default is compared by value.
fn expand_bundle(bundle: &Bundle) -> Value {
    let mut expanded = json!(bundle);
    let tiers = TierName::ALL.map(|name| {
        let limits = bundle.tiers.get(&name).cloned().unwrap_or_default().limits(name);
        (name.to_string(), expand_limits(&limits))
    });
    if let Some(sections) = expanded.as_object_mut() {
        sections.insert("tiers".into(), Value::Object(tiers.into_iter().collect()));
        sections.insert("screening".into(), json!(bundle.screening));
    }
    expanded
}

fn expand_limits(limits: &Limits) -> Value {
    let mut expanded = json!(limits);
    if let Some(members) = expanded.as_object_mut() {
        members.insert("max_pending".into(), limits.max_pending.into());
    }
    expanded
}

fn classify_agent_limits(active: &Policy, candidate: &Policy, agent: &str) -> ChangeEffect {
    let get_limits = |policy: &Policy| policy.agent(agent).map_or_default(|it| expand_limits(&it.envelope.limits));
    let (before, after) = (get_limits(active), get_limits(candidate));
    let differences = find_differences(Vec::new(), &before, &after);
    let is_tightening = differences.iter().all(|difference| difference.tightens_limit(&difference.keys));
    if is_tightening { ChangeEffect::Tightens } else { ChangeEffect::MayLoosen }
}

/// The changes to existing tools that follow from other entries, and that no single setting shows.
fn diff_effective_tools(active: &Policy, candidate: &Policy) -> Vec<PolicyChange> {
    let listed_tools = candidate.tools().filter(|tool| tool.kind == ToolKind::Listed);
    let by_source: foldhash::HashMap<_, _> = listed_tools.map(|it| ((&it.upstream, &it.remote_name), it)).collect();
    let mut changes = Vec::new();
    for old in active.tools().filter(|tool| tool.kind == ToolKind::Listed && tool.name == tool.stands_for) {
        let same_name = candidate.tool(&old.name).filter(|new| new.upstream == old.upstream);
        let Some(new) = same_name.or_else(|| by_source.get(&(&old.upstream, &old.remote_name)).copied()) else {
            continue;
        };
        if new.name != old.name {
            let path = format!("{} of the upstream {}", old.remote_name, old.upstream);
            let (before, after) = (json!(old.name), json!(new.name));
            changes.push(PolicyChange { path, before, after, effect: ChangeEffect::Renames });
        }
        if new.config_path == old.config_path {
            continue;
        }
        let (before, after) = (json!(old.settings), json!(new.settings));
        for difference in find_differences(vec!["tools", &new.name], &before, &after) {
            let is_source = matches!(difference.keys[..], [_, _, "upstream" | "name"]);
            if !is_source && difference.classify_effect().needs_confirmation() {
                changes.push(PolicyChange {
                    path: difference.keys.join("."),
                    before: difference.before.clone(),
                    after: difference.after.clone(),
                    effect: ChangeEffect::Overrides,
                });
            }
        }
    }
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    changes
}

/// The newly configured tools that each existing agent's unchanged `tools` list already covers.
fn diff_reachable_tools(active: &Policy, candidate: &Policy) -> Vec<PolicyChange> {
    let upstreams = candidate.bundle.upstreams.keys();
    let was_configured: foldhash::HashMap<_, _> =
        upstreams.map(|name| (name, active.bundle.configured(name))).collect();
    let is_new = |tool: &Tool| {
        tool.kind == ToolKind::Listed && !was_configured.get(&tool.upstream).is_some_and(|test| test(&tool.remote_name))
    };
    let mut changes = Vec::new();
    for (id, agent) in candidate.agents() {
        let get_list = |policy: &Policy| policy.bundle.agents.get(id).map(|agent| agent.tools.clone());
        let tools = agent.envelope.tools.iter();
        let gained: Vec<_> = tools.filter(|name| candidate.tool(name).is_some_and(|tool| is_new(tool))).collect();
        if !gained.is_empty() && get_list(active) == get_list(candidate) {
            let path = format!("agents.{id}.tools");
            changes.push(PolicyChange {
                path,
                before: json!([]),
                after: json!(gained),
                effect: ChangeEffect::Overrides,
            });
        }
    }
    changes
}

fn find_value(root: &Value, keys: &[&str]) -> Value {
    keys.iter().try_fold(root, |value, key| value.get(key)).cloned().unwrap_or_default()
}
