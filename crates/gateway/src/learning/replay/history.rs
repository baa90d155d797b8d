//! Reading the log for replay: each decision's inputs, with the candidate as it would have stood at that record.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use sayso_core::action::Action;
use sayso_core::authority::Party;
use sayso_core::checks::{Check, Decision, Facts};
use sayso_core::class::Class;
use sayso_core::config::{Bundle, Membership};
use sayso_core::ids::{ActionId, Digest, PersonId, RecordId, TaskId, Tenant, ToolName, UpstreamName};
use sayso_core::json::Json;
use sayso_core::money::Money;
use sayso_core::policy::{Definition, Definitions, Policy};
use sayso_core::record::{DefinitionChange, Event, IdentityChange, Record};
use sayso_core::secrets::HIDDEN;
use sayso_core::task::Envelope;
use sayso_core::time::Timestamp;
use sayso_store::Reader;
use serde::Deserialize;

use crate::Error;
use crate::catalog::InForce;
use crate::evidence::split;
use crate::oversight::HandOver;
use crate::rows::{Kept, Look, Vault, parse};

const RECORDS_PER_PAGE: u64 = 4096;
const BYTES_PER_PAGE: usize = 4 << 20;

pub struct History {
    candidate: Bundle,
    in_force: Arc<InForce>,
    tenant: Option<Tenant>,
    /// Those whose decisions are wanted. The ones before them are read only for how things stood.
    records: RangeInclusive<RecordId>,
    next: RecordId,
    definitions: Definitions,
    /// Those that the log had defined so far. The others are lent from later.
    defined: HashSet<(UpstreamName, String)>,
    staff: HashMap<PersonId, Membership>,
    hand_overs: BTreeMap<String, HandOver>,
    revoked: HashSet<PersonId>,
    /// With no staff and no contacts. None once it has to be compiled again.
    policy: Option<Policy>,
    /// For each party of this page: that, with only the people whom their decisions depend on.
    policies: HashMap<Party, Arc<Policy>>,
    /// The bundle in force at this record, until a decision under it has it compared with the candidate.
    applied: Option<Json>,
    provenance_differs: bool,
    /// A proposal whose decision is the next record.
    proposed: Option<Proposed>,
}

pub struct Page {
    pub decisions: Vec<Recorded>,
    pub percent: u8,
    pub provenance_differs: bool,
}

pub struct Recorded {
    pub proposed: Proposed,
    pub decided: Decided,
    pub policy: Arc<Policy>,
    /// The task's own.
    pub envelope: Option<Arc<Envelope>>,
    /// Its upstream had not listed the tool yet.
    pub was_unlisted: bool,
    /// Its secrets were not kept, as for any call that is denied.
    pub is_masked: bool,
    /// When its value began to count as approved. Looked up only under another bundle.
    pub approved_at: Option<Timestamp>,
}

/// Only what replay needs, since a whole `Record` takes several times as long to parse.
#[derive(Deserialize)]
pub struct Proposed {
    person: PersonId,
    agent: sayso_core::ids::AgentId,
    tenant: Tenant,
    pub tool: Option<ToolName>,
    pub class: Class,
    pub task: TaskId,
    pub action: ActionId,
    pub private: Option<Said>,
}

#[derive(Deserialize)]
pub struct Said {
    pub tool: Option<ToolName>,
    pub arguments: Json,
    pub key: Option<String>,
}

#[derive(Deserialize)]
pub struct Decided {
    pub decision: Decision,
    pub rule: Option<Check>,
    pub value: Option<Money>,
    pub bundle_hash: Digest,
    pub facts: Facts,
    pub at: Timestamp,
}

impl History {
    pub fn new(
        candidate: Bundle,
        mut definitions: Definitions,
        in_force: Arc<InForce>,
        tenant: Option<Tenant>,
        records: RangeInclusive<RecordId>,
    ) -> Self {
        let (defined, staff, hand_overs, revoked, policy, policies, applied, proposed) = Default::default();
        definitions.values_mut().for_each(|it| (it.changed, it.removed) = (None, false));
        Self {
            candidate,
            in_force,
            tenant,
            records,
            next: 1,
            definitions,
            defined,
            staff,
            hand_overs,
            revoked,
            policy,
            policies,
            applied,
            provenance_differs: false,
            proposed,
        }
    }

    pub fn next_page(&mut self, reader: &mut Reader<'_>) -> Result<Option<Page>, Error> {
        let (first, last) = (self.next, *self.records.end().min(&(self.next + RECORDS_PER_PAGE - 1)));
        if first > last {
            return Ok(None);
        }
        let (mut decisions, mut bytes) = (Vec::new(), 0);
        self.next = last + 1;
        self.policies.clear();
        reader.records(first, last, |id, text| {
            let unreadable = |error| Error::Evidence(format!("record {id} cannot be read: {error}"));
            match split(id, text)?.kind {
                "proposed" if self.records.contains(&id) => {
                    (self.proposed, bytes) = (Some(serde_json::from_str(text).map_err(unreadable)?), bytes + text.len())
                }
                "decided" => {
                    let proposed =
                        self.proposed.take().filter(|it| self.tenant.as_ref().is_none_or(|only| *only == it.tenant));
                    if let Some(proposed) = proposed {
                        decisions.push(self.pair(proposed, serde_json::from_str(text).map_err(unreadable)?));
                    }
                }
                "bundle_applied" | "tool_defined" | "person_mapped" | "handed_over" | "identity" => {
                    self.follow(parse(id, text)?)
                }
                _ => {}
            }
            if bytes >= BYTES_PER_PAGE {
                self.next = id + 1;
            }
            Ok::<_, Error>(bytes < BYTES_PER_PAGE)
        })?;
        self.complete(reader, &mut decisions)?;
        let percent = ((self.next - 1) * 100 / self.records.end()).try_into().unwrap_or(100);
        Ok(Some(Page { decisions, percent, provenance_differs: self.provenance_differs }))
    }

    fn policy_for(&mut self, party: Party) -> Arc<Policy> {
        let policy = self.policies.entry(party).or_insert_with_key(|Party { person, agent, .. }| {
            let compiled = self.policy.get_or_insert_with(|| {
                let mut policy = Policy::compile(self.candidate.clone(), 0, &self.definitions);
                self.hand_overs.iter().for_each(|(agent, it)| policy.hand_over(agent, &it.in_place_of, &it.to));
                policy
            });
            let mut policy = compiled.clone();
            for id in compiled.agent(agent).map(|it| &it.guardian).into_iter().chain([person]) {
                policy.employ(id.clone(), self.staff.get(id));
            }
            // A contact proposes only to the agent that they were admitted to. Lookups for them may outlast that.
            if person.starts_with("con_") && policy.person(person).is_none() && !self.revoked.contains(person) {
                policy.admit(person.clone(), agent.clone());
            }
            Arc::new(policy)
        });
        policy.clone()
    }

    fn pair(&mut self, proposed: Proposed, decided: Decided) -> Recorded {
        let policy = self.policy_for(proposed.party());
        if let Some(applied) =
            self.applied.take().filter(|_| decided.bundle_hash != policy.hash && !self.provenance_differs)
        {
            let then = serde_json::from_str(applied.text()).map(|bundle| Policy::compile(bundle, 0, &self.definitions));
            self.provenance_differs = !then.is_ok_and(|then| provenance(&then) == provenance(&policy));
        }
        // The tool itself may have had no definition yet, or one that a rule needed for its validation.
        let was_unlisted = decided.rule == Some(Check::ToolAllowlisted) && self.defined.len() < self.definitions.len();
        Recorded { proposed, decided, policy, envelope: None, was_unlisted, is_masked: false, approved_at: None }
    }

    fn follow(&mut self, Record { id, entry, private, .. }: Record) {
        self.policies.clear();
        match entry.event {
            Event::BundleApplied { .. } => self.applied = private.content,
            Event::ToolDefined { upstream, name, change } => {
                let key = (upstream, name);
                let Some(listed) = private.content.or_else(|| Some(self.definitions.get(&key)?.pinned.clone())) else {
                    return;
                };
                let known =
                    self.definitions.entry(key.clone()).or_insert_with(|| Definition::first_seen(listed.clone(), id));
                known.removed = change == DefinitionChange::Removed;
                if change == DefinitionChange::Held {
                    known.changed = Some(listed)
                } else {
                    (known.pinned, known.changed) = (listed, None)
                }
                self.defined.insert(key);
                self.policy = None;
            }
            Event::PersonMapped { person, membership } => _ = self.staff.insert(person, membership),
            Event::Identity { change: IdentityChange::Revoked, person, .. } => self.revoked.extend(person),
            Event::HandedOver { agent, in_place_of, to, .. } => {
                self.hand_overs.insert(agent.to_string(), HandOver { in_place_of, to });
                self.policy = None;
            }
            _ => {}
        }
    }

    /// Adds what rows hold: the tasks' envelopes, approvals, and arguments that the record masks.
    fn complete(&self, reader: &mut Reader<'_>, decisions: &mut [Recorded]) -> Result<(), Error> {
        let tasks: Vec<_> =
            decisions.iter().map(|it| it.proposed.task.clone()).collect::<HashSet<_>>().into_iter().collect();
        let envelopes = reader.get_many::<Kept<Envelope>>(tasks.iter().map(|id| &**id))?;
        let envelopes: HashMap<_, _> =
            tasks.iter().zip(envelopes).filter_map(|(id, it)| Some((id, Arc::new(it?.0)))).collect();
        let may_shift = |it: &&mut Recorded| {
            it.decided.decision == Decision::Escalate
                && it.decided.value.is_some()
                && it.decided.bundle_hash != it.policy.hash
        };
        let escalated: Vec<_> = decisions.iter_mut().filter(may_shift).collect();
        let actions = reader.get_many::<Kept<Action>>(escalated.iter().map(|it| &*it.proposed.action))?;
        for (recorded, action) in escalated.into_iter().zip(actions) {
            recorded.approved_at = action.and_then(|action| action.charged_at);
        }
        for Recorded { proposed, envelope, is_masked, .. } in decisions {
            *envelope = envelopes.get(&proposed.task).cloned();
            if let Some(said) = proposed.private.as_mut().filter(|said| said.arguments.text().contains(HIDDEN)) {
                match reader.find::<Vault>(&proposed.action)?.and_then(|vault| vault.arguments) {
                    Some(sealed) => said.arguments = Vault::open(&sealed, &proposed.action, &self.in_force.keys)?,
                    None => *is_masked = true,
                }
            }
        }
        Ok(())
    }
}

impl Proposed {
    pub fn party(&self) -> Party {
        Party { person: self.person.clone(), agent: self.agent.clone(), tenant: self.tenant.clone() }
    }

    pub fn tool(&self) -> &str {
        self.tool.as_deref().or_else(|| self.private.as_ref()?.tool.as_deref()).unwrap_or_default()
    }
}

/// The settings that decide what a trace holds.
fn provenance(policy: &Policy) -> (BTreeMap<&ToolName, String>, String) {
    let declared = policy.tools().map(|tool| (&tool.name, &tool.settings)).filter(|(_, it)| {
        it.grounded.is_some() || !it.trusted.is_empty() || it.trusted_result || !it.readers.is_empty()
    });
    let described = declared.map(|(name, it)| {
        (name, format!("{:?}", (&it.grounded, &it.trusted, it.trusted_result, &it.readers, &it.recipients)))
    });
    (described.collect(), format!("{:?}", (&policy.bundle.kinds, &policy.bundle.screening)))
}
