//! What the evidence says. A record has a public part, kept for ever, and a private part that can be erased.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::action::ActionState;
use crate::advice::Advice;
use crate::authority::Party;
use crate::checks::{Check, Decision, Facts, Finding, Origin, Results};
use crate::class::Class;
use crate::config::{Credential, Linked, Membership};
use crate::ids::{
    ActionId, AgentId, Digest, PermissionId, PersonId, RecordId, RequestId, Scope, TaskId, Tenant, TokenId, ToolName,
    UpstreamName,
};
use crate::is_default;
use crate::json::Json;
use crate::metering::{Charge, Usage};
use crate::money::Money;
use crate::request::{Extent, RequestKind, RequestState, Via};
use crate::scoring::{Grades, Judging, Layer};
use crate::task::Envelope;
use crate::time::{Period, Timestamp};

/// A record as read back.
#[derive(Clone, Debug)]
pub struct Record {
    pub id: RecordId,
    pub entry: Entry,
    pub private: Private,
    pub erased: bool,
}

/// The public part: identifiers, amounts and decisions, but nothing that a person, agent or tool wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub event: Event,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<RecordId>,
    /// Microseconds since its cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// From here on this key signs the checkpoints. The one before it, if any, endorses it.
    KeyAdded {
        format: u32,
        key: String,
        endorsement: Option<String>,
    },
    BundleApplied {
        label: Option<String>,
        hash: Digest,
        /// A person's id, or `user:` and the operating system's account. Absent in older records.
        #[serde(skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    ToolDefined {
        upstream: UpstreamName,
        name: String,
        change: DefinitionChange,
    },
    TokenIssued {
        token: TokenId,
        person: PersonId,
        agent: Option<AgentId>,
        expires: Timestamp,
    },
    TokenRevoked {
        token: TokenId,
    },
    AgentSuspended {
        agent: AgentId,
        by: Option<PersonId>,
    },
    AgentResumed {
        agent: AgentId,
        by: Option<PersonId>,
    },
    /// It holds while the bundle names the guardian `in_place_of`.
    HandedOver {
        agent: AgentId,
        in_place_of: PersonId,
        to: PersonId,
        by: Option<PersonId>,
    },
    /// What the identity provider now says of a person.
    PersonMapped {
        person: PersonId,
        membership: Membership,
    },
    /// A person's decision to raise a cap, with the evidence that they had. Their reason is private.
    CapAdopted {
        by: PersonId,
        advice: Box<Advice>,
    },
    /// Its conditions are private.
    PermissionGranted {
        permission: PermissionId,
        by: PersonId,
        agent: AgentId,
        person: PersonId,
        tool: ToolName,
        expires: Timestamp,
    },
    PermissionRevoked {
        permission: PermissionId,
        by: Option<PersonId>,
    },
    TaskOpened {
        #[serde(flatten)]
        party: Party,
        implicit: bool,
        scopes: BTreeSet<Scope>,
        envelope: Box<Envelope>,
    },
    TaskHalted {
        breach: String,
        told: PersonId,
    },
    TaskResumed {
        by: Option<PersonId>,
    },
    /// What the task had read no longer counts.
    TaskCleared {
        by: Option<PersonId>,
    },
    TaskClosed {
        by: Option<PersonId>,
    },
    /// Written before the call leaves. `model` is its entry among the prices. What was said is not recorded.
    ModelCalled {
        provider: String,
        model: String,
        reserved: Charge,
    },
    /// With no usage, it was charged its reservation, or nothing if the provider refused it.
    ModelSettled {
        usage: Option<Usage>,
        charged: Charge,
    },
    /// Its id is private. With no chunks, it was removed.
    DocumentChanged {
        tenant: Tenant,
        by: Option<PersonId>,
        chunks: usize,
        scopes: BTreeSet<Scope>,
    },
    Proposed {
        #[serde(flatten)]
        party: Party,
        /// Absent when the agent named a tool that does not exist; the name is then private.
        tool: Option<ToolName>,
        class: Class,
        via: Via,
        #[serde(default, skip_serializing_if = "is_default")]
        origin: Origin,
        #[serde(skip_serializing_if = "Option::is_none")]
        serves: Option<ActionId>,
    },
    Decided {
        decision: Decision,
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<Check>,
        #[serde(serialize_with = "Results::write_named", deserialize_with = "Results::read_named")]
        checks: Results,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<Money>,
        #[serde(skip_serializing_if = "Option::is_none")]
        bundle: Option<String>,
        bundle_hash: Digest,
        facts: Box<Facts>,
    },
    Requested {
        request: RequestId,
        guardian: PersonId,
        expires: Timestamp,
        #[serde(default, skip_serializing_if = "is_default")]
        asks: RequestKind,
    },
    /// Its cause is the `requested` record that holds the text shown.
    Displayed {
        request: RequestId,
        to: PersonId,
        via: Via,
        #[serde(default, skip_serializing_if = "is_default")]
        extent: Extent,
    },
    /// Someone tried to decide who may not, or from where they may not.
    Refused {
        by: Option<PersonId>,
        via: Via,
    },
    /// The identity itself is private.
    Identity {
        change: IdentityChange,
        via: Via,
        person: Option<PersonId>,
        by: Option<PersonId>,
    },
    Resolved {
        request: RequestId,
        outcome: RequestState,
        by: Option<PersonId>,
        via: Via,
        shown_for: Option<Period>,
        fatigue: bool,
    },
    Withdrawn {},
    /// An approved action waits until the identity provider confirms the entitlements of `person`.
    Deferred {
        person: PersonId,
    },
    Dispatched {
        upstream: UpstreamName,
        credential: Credential,
        #[serde(skip_serializing_if = "Option::is_none")]
        scope: Option<Scope>,
        attempt: u32,
        /// The `Idempotency-Key`, if it is the id of an earlier action and not this one's.
        #[serde(skip_serializing_if = "Option::is_none")]
        upstream_key: Option<ActionId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reversal: Option<Box<Linked>>,
    },
    Outcome {
        state: ActionState,
        /// The call is known to have changed nothing, so its value and key were given back.
        #[serde(default, skip_serializing_if = "is_default")]
        no_effect: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        side_effect: bool,
    },
    /// What the agent's client said of a released call.
    Reported {
        failed: bool,
    },
    Settled {
        state: ActionState,
        by: Option<PersonId>,
    },
    Compensated {
        through: ActionId,
    },
    /// Some layers of an action's score. What was said of each is private.
    Scored {
        grades: Grades,
        #[serde(skip_serializing_if = "Option::is_none")]
        judge: Option<Box<Judging>>,
        /// Who reported the outcome.
        #[serde(skip_serializing_if = "Option::is_none")]
        by: Option<PersonId>,
    },
    /// A person's own grades, given before they saw the judge's.
    Reviewed {
        by: PersonId,
        grades: Grades,
    },
    JudgeDrifted {
        tenant: Tenant,
        layer: Layer,
    },
    /// The store was restored from a backup that ended at the record before this one.
    Restored {},
    /// The private parts of these records were removed.
    Erased {
        records: Vec<RecordId>,
        ground: Ground,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionChange {
    Pinned,
    Held,
    Accepted,
    /// The upstream went back to the pinned definition.
    Restored,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdentityChange {
    CodeIssued,
    CodeRefused,
    Bound,
    Blocked,
    Revoked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    Person,
    Identifier,
    Task,
    Retention,
}

/// The private part. It sits beside the record under a salted commitment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Private {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolName>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rationale: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Where each sensitive value came from, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Someone's id on a channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// A bundle, a tool's definition, a permission's conditions, a question's options, a task's pinned values, or a document's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Json>,
}

impl Private {
    pub fn identity(id: &str) -> Option<Self> {
        Some(Self { identity: Some(id.to_owned()), ..Self::default() })
    }

    pub fn reason(reason: Option<String>) -> Option<Self> {
        reason.map(|reason| Self { reason: Some(reason), ..Self::default() })
    }
}

impl Record {
    pub fn parse(line: &str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Whole {
            id: RecordId,
            commitment: Option<serde::de::IgnoredAny>,
            private: Option<Private>,
            #[serde(flatten)]
            entry: Entry,
        }
        let Whole { id, commitment, private, entry } = serde_json::from_str(line)?;
        let erased = commitment.is_some() && private.is_none();
        Ok(Self { id, entry, erased, private: private.unwrap_or_default() })
    }
}

/// Arguments of `null` were proposed too, and are not the same as none on record.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}
