//! Standing permissions: the guardian's approval, given ahead, for calls that are reviewed only for their class.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::authority::Party;
use crate::call::Call;
use crate::class::Class;
use crate::ids::{AgentId, Digest, PermissionId, PersonId, RecordId, ToolName};
use crate::json::{Json, Pointer, canonical};
use crate::policy::{Policy, Tool, ToolKind};
use crate::text::{excerpt, list};
use crate::time::{Period, Timestamp};

pub const LONGEST: Period = Period::days(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permission {
    pub id: PermissionId,
    pub guardian: PersonId,
    pub agent: AgentId,
    pub person: PersonId,
    pub tool: ToolName,
    pub expires: Timestamp,
    /// The tool's definition, settings and destination when it was granted.
    pub version: Digest,
    /// Holds its conditions, where they can be erased.
    pub record: RecordId,
}

/// A permission covers a call that meets all of its conditions.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Condition {
    /// Exactly these arguments.
    Arguments(Json),
    /// One argument has this value.
    Is {
        #[schema(value_type = String)]
        at: Pointer,
        value: Json,
    },
    /// One argument is this path or URL, or lies below it.
    Under {
        #[schema(value_type = String)]
        at: Pointer,
        place: String,
    },
    /// Each part of a shell command that would ask starts with these words.
    Command(String),
}

impl Permission {
    pub fn stands(&self, policy: &Policy, now: Timestamp) -> bool {
        let compiled = policy.tool(&self.tool).and_then(|tool| tool.compiled.as_ref().ok());
        now < self.expires
            && policy.is_guardian(&self.guardian, &self.agent)
            && compiled.is_some_and(|compiled| compiled.digest == self.version)
    }

    pub fn covers(&self, conditions: &[Condition], party: &Party, call: &Call) -> bool {
        (&self.agent, &self.person, &self.tool) == (&party.agent, &party.person, &call.proposal.tool)
            && conditions.iter().all(|condition| condition.holds(call))
    }
}

/// Why no permission like this can be granted, if that is so.
pub fn obstacle(tool: &Tool, conditions: &[Condition], life: Period) -> Option<String> {
    let name = &tool.name;
    if tool.kind.is_own() {
        Some(format!("{name} always goes to the guardian"))
    } else if tool.settings.value.is_some() || tool.settings.class == Class::A4 {
        Some(format!("{name} moves money or entitlements, so each call is decided by itself"))
    } else if life == Period::ZERO || life > LONGEST {
        Some("a standing permission lasts for more than no time, and for 30 days at most".to_owned())
    } else if conditions.is_empty() && matches!(tool.kind, ToolKind::Host(_)) {
        Some(format!("{name} can do anything, so a permission for it needs a condition"))
    } else {
        conditions.iter().find_map(|condition| condition.flaw(tool))
    }
}

impl Condition {
    fn holds(&self, call: &Call) -> bool {
        let arguments = &call.proposal.parsed;
        let same = |value: &Json, found: &Value| value.parse().is_ok_and(|value| canonical(&value) == canonical(found));
        // A link can lead out of a folder, and a secret inside one was not what the guardian had in mind.
        let plain = || call.concerns.iter().all(|concern| !concern.always);
        match self {
            Self::Arguments(value) => same(value, arguments),
            Self::Is { at, value } => at.find(arguments).is_some_and(|found| same(value, found)),
            Self::Under { at, place } => at.find(arguments).is_some_and(|found| is_under(found, place)) && plain(),
            Self::Command(words) => {
                !call.concerns.is_empty() && call.concerns.iter().all(|concern| concern.is_about(words))
            }
        }
    }

    fn flaw(&self, tool: &Tool) -> Option<String> {
        let is_secret = |at: &Pointer| tool.settings.secret.iter().any(|secret| secret.overlaps(at));
        match self {
            Self::Arguments(_) if !tool.settings.secret.is_empty() => {
                Some("this tool has secret arguments, which a permission cannot hold".into())
            }
            Self::Arguments(value) => value.parse().err(),
            Self::Command(_) if tool.kind != ToolKind::Host(crate::host::HostTool::Shell) => {
                Some("only a shell command has words to start with".into())
            }
            Self::Command(text) | Self::Under { place: text, .. } if text.trim().is_empty() => {
                Some("a condition is empty".into())
            }
            Self::Is { at, .. } | Self::Under { at, .. } if is_secret(at) => Some(format!("{at} is secret")),
            Self::Is { at, .. } | Self::Under { at, .. } => {
                let (step, known) = tool.compiled.as_ref().ok()?.shape.misses(at)?;
                Some(format!("{} has no argument `{step}`; it takes: {}", tool.name, list(known)))
            }
            Self::Command(_) => None,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arguments(value) => write!(f, "the arguments are {}", excerpt(value.text(), 200)),
            Self::Is { at, value } => write!(f, "{at} is {}", excerpt(value.text(), 200)),
            Self::Under { at, place } => write!(f, "{at} is under {place}"),
            Self::Command(words) => write!(f, "the command starts with `{words}`"),
        }
    }
}

fn is_under(value: &Value, place: &str) -> bool {
    match value {
        Value::Array(items) => !items.is_empty() && items.iter().all(|item| is_under(item, place)),
        Value::String(text) => text
            .strip_prefix(place.trim_end_matches('/'))
            .is_some_and(|rest| (rest.is_empty() || rest.starts_with('/')) && !crate::text::climbs(rest)),
        _ => false,
    }
}
