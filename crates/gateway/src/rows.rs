//! Every kind of row in the store, with its table and its key. None holds personal data in the clear.

use std::ops::Deref;

use sayso_core::action::Action;
use sayso_core::advice::Ruling;
use sayso_core::ids::{ActionId, AgentId, PersonId, RecordId, RequestId, TaskId, UpstreamName};
use sayso_core::json::Json;
use sayso_core::permission::Permission;
use sayso_core::policy::Definition;
use sayso_core::record::Record;
use sayso_core::request::Request;
use sayso_core::task::{DailyValue, Envelope, Task};
use sayso_core::time::{Period, Timestamp};
use sayso_evidence::tree::Frontier;
use sayso_store::{Key, Reader, Row, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use utoipa::ToSchema;

use crate::Error;
use crate::callers::Token;
use crate::channels::{AgentSpoke, Lead, Parcel, Posted, Queued};
use crate::conversations::{Extracted, Said};
use crate::events::{Addressed, Addressee};
use crate::flows::{GuardKeys, Mark, RepeatGuard};
use crate::knowledge::{Change, Chunk, Document};
use crate::learning::{Adoption, Drifting, JudgeSpend, ReplayJob, Review, Run, Unscored};
use crate::listings::Listing;
use crate::oversight::{HandOver, Tally};
use crate::people::{Address, Binding, Contact, Sender, Verification};
use crate::sign_in::Staff;

/// The key of a table's only row.
pub const ONLY: &str = "only";

pub trait Table: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;

    fn is_hot(&self) -> bool;

    fn key(key: &str) -> Key {
        Kept::<Self>::key(key)
    }
}

/// Lets the core's types be rows without the core knowing of a store.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Kept<T>(pub T);

macro_rules! tables {
    ($($name:literal: $type:ty, $hot:expr;)*) => {
        pub const TABLES: &[&str] = &[$($name),*];

        $(impl Table for $type {
            const NAME: &'static str = $name;

            fn is_hot(&self) -> bool {
                ($hot)(self)
            }
        })*
    };
}

tables! {
    "in_force": Current, |_| true;
    "definitions": Pinned, |_| false;
    "awaited_listings": AwaitedListing, |_| false;
    "whole_bundle": WholeBundle, |_| false;
    "permissions": Permission, |_| false;
    "tokens": Token, |_| true;
    "suspensions": Suspension, |_| true;
    "connections": Connection, |_| true;
    "tasks": Task, |_| true;
    "envelopes": Envelope, |_| true;
    "marks": Mark, |_| false;
    "daily_value": DailyValue, |_| true;
    "actions": Action, |action: &Action| action.state().is_open();
    "outbox": Due, |_| false;
    "idempotency_keys": Keyed, |_| false;
    "joinable": Joinable, |_| true;
    "unknowns": Unknowns, |_| true;
    "upstream_keys": UpstreamKey, |_| false;
    "repeat_guards": RepeatGuard, |_| true;
    "guard_keys": GuardKeys, |_| false;
    "vault": Vault, |_| false;
    "requests": Request, |_| false;
    "inbox": Inbox, |_| false;
    "codes": Code, |_| false;
    "waiting": Waiting, |_| true;
    "limit_notices": LimitNotice, |_| false;
    "deadlines": Deadline, |_| false;
    "parcels": Parcel, |_| false;
    "lead": Lead, |_| true;
    "posted": Posted, |_| false;
    "just_ended": JustEnded, |_| false;
    "bindings": Binding, |_| false;
    "addresses": Address, |_| false;
    "contacts": Contact, |_| false;
    "senders": Sender, |_| false;
    "verifications": Verification, |_| false;
    "turns": Queued, |_| false;
    "agent_spoke": AgentSpoke, |_| false;
    "documents": Document, |_| false;
    "chunks": Chunk, |_| false;
    "document_changes": Change, |_| false;
    "messages": Said, |_| false;
    "extracted": Extracted, |_| false;
    "serial": Serial, |_| true;
    "events": Addressed, |_| false;
    "event_order": Addressee, |_| false;
    "notices": Notice, |_| false;
    "sealed": Sealed, |_| false;
    "log_generation": LogGeneration, |_| false;
    "subtrees": SubtreeHash, |_| false;
    "mentions": Mention, |_| false;
    "summaries": Summary, |_| false;
    "summarised": Summarised, |_| false;
    "retained": Retained, |_| false;
    "staff": Staff, |_| true;
    "migrations": Migration, |_| false;
    "probed": Probed, |_| false;
    "hand_overs": HandOver, |_| false;
    "listings": Listing, |_| false;
    "tallies": Tally, |_| false;
    "rulings": Ruling, |_| false;
    "adoptions": Adoption, |_| false;
    "unscored": Unscored, |_| false;
    "runs": Run, |_| false;
    "reviews": Review, |_| false;
    "drifting": Drifting, |_| false;
    "judge_spend": JudgeSpend, |_| false;
    "replays": ReplayJob, |_| false;
}

/// What is in force.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Current {
    /// Random, and new at each change here or in the definitions, so that every node notices.
    pub version: u64,
    pub bundle: Option<RecordId>,
    /// The signing keys, oldest first.
    pub keys: Vec<KeyInUse>,
    /// Whose entitlements changed last, oldest first, each with a random mark. Nodes catch up on these alone.
    #[serde(default)]
    pub staff: Vec<(u64, PersonId)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyInUse {
    pub name: String,
    pub record: RecordId,
    pub since: Timestamp,
}

/// By upstream and a hash of the tool's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pinned {
    pub upstream: UpstreamName,
    pub name: String,
    pub definition: Definition,
}

/// By upstream: it has not listed its tools since the bundle with this record was applied.
#[derive(Clone, Serialize, Deserialize)]
pub struct AwaitedListing(pub RecordId);

/// The bundle in force, encrypted, if its record leaves out anything that could be a credential.
#[derive(Clone, Serialize, Deserialize)]
pub struct WholeBundle(pub String);

/// By agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Suspension(pub Timestamp);

/// By connection token: its implicit task.
#[derive(Clone, Serialize, Deserialize)]
pub struct Connection(pub TaskId);

/// By time, then action: an action that needs attention then. Its state says what kind.
#[derive(Clone, Serialize, Deserialize)]
pub struct Due(pub ActionId);

/// By the fingerprint of tenant, agent, tool and idempotency key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keyed(pub ActionId);

/// By task and meaning: the action that an identical call would join.
#[derive(Clone, Serialize, Deserialize)]
pub struct Joinable(pub ActionId);

/// By meaning: the actions whose outcome is unknown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unknowns(pub Vec<ActionId>);

/// By what identifies a retry: the `Idempotency-Key` of an action that was sent and then released its caller's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct UpstreamKey(pub ActionId);

/// By action: its arguments and result with their secret fields, encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vault {
    pub arguments: Option<String>,
    pub result: Option<String>,
}

/// By guardian and request: a pending request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inbox(pub RequestId);

/// By guardian and code.
#[derive(Clone, Serialize, Deserialize)]
pub struct Code(pub RequestId);

/// By agent and person: how many requests are pending. Those that the agent did not raise count by agent and kind.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waiting(pub u32);

/// By agent and person: when the owner was last notified that the person reached `max_pending`.
#[derive(Clone, Serialize, Deserialize)]
pub struct LimitNotice(pub Timestamp);

/// By name: when a one-time data migration completed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Migration(pub Timestamp);

/// When readiness was last proved with a write.
#[derive(Clone, Serialize, Deserialize)]
pub struct Probed(pub Timestamp);

/// By time, then request: one that no pending action's entry in the outbox will expire.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deadline(pub RequestId);

/// By guardian and channel: the last request to end of those shown there.
#[derive(Clone, Serialize, Deserialize)]
pub struct JustEnded {
    pub request: RequestId,
    pub at: Timestamp,
    /// By anything but a text on this channel.
    pub elsewhere: bool,
}

/// The last number given to anything that is kept in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Serial(pub u64);

/// Something that a person should know. By person, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub at: Timestamp,
    pub to: PersonId,
    pub agent: AgentId,
    pub task: TaskId,
    pub action: Option<ActionId>,
    pub text: String,
}

/// How far the log is in the tree and the index.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sealed {
    pub tree: Frontier,
    pub checkpoint: String,
}

/// Present once the store has a high-water mark. Each `restore` raises `number`, which supersedes older marks.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogGeneration {
    pub number: u64,
    /// Authenticates `number`, so that write access to the database is not enough to supersede a mark.
    pub mac: String,
}

/// By level and index, in hexadecimal.
#[derive(Clone, Serialize, Deserialize)]
pub struct SubtreeHash(pub String);

/// By stretch of the log, an identifier's fingerprint, and record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mention(pub ActionId);

/// By the start of a fingerprint, then stretch: how those fingerprints go on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary(pub String);

/// How many stretches have their summaries.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summarised(pub u64);

/// By retention period's name: the last record that it has been applied to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Retained(pub RecordId);

/// Reading rows and records, the same inside a transaction and beside one.
pub trait Look {
    fn find<T: Table>(&mut self, key: &str) -> Result<Option<T>, Error>;
    fn line(&mut self, id: RecordId) -> Result<String, Error>;
    fn list<T: Table>(&mut self, span: Span, limit: usize) -> Result<Vec<(SmolStr, T)>, Error>;

    /// A row that another row names, so that its absence is damage.
    fn load<T: Table>(&mut self, key: &str) -> Result<T, Error> {
        self.find(key)?.ok_or_else(|| missing::<T>(key))
    }

    fn read(&mut self, id: RecordId) -> Result<Record, Error> {
        parse(id, &self.line(id)?)
    }
}

impl Look for Reader<'_> {
    fn find<T: Table>(&mut self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.get::<Kept<T>>(key)?.map(|kept| kept.0))
    }

    fn line(&mut self, id: RecordId) -> Result<String, Error> {
        Ok(self.record(id)?)
    }

    fn list<T: Table>(&mut self, span: Span, limit: usize) -> Result<Vec<(SmolStr, T)>, Error> {
        Ok(self.scan::<Kept<T>>(&[span], limit)?.into_iter().map(|(key, kept)| (key, kept.0)).collect())
    }
}

impl<T: Table> Row for Kept<T> {
    const TABLE: &'static str = T::NAME;

    fn is_hot(&self) -> bool {
        self.0.is_hot()
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Due {
    pub fn at(time: Timestamp, action: &str) -> String {
        format!("{:014x}/{action}", time.micros())
    }

    /// The entries under `prefix` whose time has come.
    pub fn by(prefix: &str, now: Timestamp) -> Span {
        Span { start: prefix.to_owned(), end: format!("{prefix}{}", Self::at(now, "~")) }
    }
}

impl Notice {
    const LIFE: Period = Period::days(90);

    pub fn is_spent(&self, now: Timestamp) -> bool {
        now - self.at > Self::LIFE
    }
}

impl Vault {
    pub fn open(sealed: &str, action: &ActionId, keys: &crate::keys::Keys) -> Result<Json, Error> {
        keys.unseal(action, sealed)?.parse().map_err(Error::internal)
    }
}

/// A key of two names. Names never hold a slash.
pub fn pair(first: &str, second: &str) -> String {
    format!("{first}/{second}")
}

pub fn parse(id: RecordId, line: &str) -> Result<Record, Error> {
    Record::parse(line).map_err(|error| Error::Evidence(format!("record {id} cannot be read: {error}")))
}

pub fn missing<T: Table>(key: &str) -> Error {
    Error::Store(sayso_store::Error::Damaged(format!("{key} is missing from {}", T::NAME)))
}
