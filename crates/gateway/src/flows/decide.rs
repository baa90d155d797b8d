//! The steps that every action takes, whoever wants it: gather the facts, decide, record, dispatch.

use std::sync::Arc;

use sayso_core::action::{Action, ActionState, LEASE};
use sayso_core::authority::{Authority, Party};
use sayso_core::call::{Call, Proposal};
use sayso_core::checks::{Case, Decision, Facts, Origin, Stage, Verdict, decide};
use sayso_core::ids::{ActionId, AgentId, Digest, PersonId};
use sayso_core::provenance::origin;
use sayso_core::record::{Event, Private};
use sayso_core::request::{RequestKind, Via};
use sayso_core::task::{DailyValue, Envelope, Task};
use sayso_core::time::Timestamp;

use super::cards::waiting_key;
use super::symlinks::has_link_to_secret;
use crate::Error;
use crate::catalog::InForce;
use crate::commit::Order;
use crate::ledger::Ledger;
use crate::rows::{Kept, Keyed, Unknowns, Vault, Waiting, pair};

/// How many of a call's sensitive values its record tells the origin of.
const MAX_ORIGINS: usize = 50;

/// A proposal, read and fingerprinted under one policy before it queues for the writer.
pub struct Prepared {
    pub in_force: Arc<InForce>,
    pub call: Call,
    pub key: Option<Digest>,
    /// What it asks for. Reads need it only if they escalate or have a key.
    meaning: std::sync::OnceLock<Digest>,
    pub party: Party,
    links_to_secret: bool,
}

/// A case with its facts, owned, so that the ledger is free to be written while it is held.
pub struct Gathered {
    pub prepared: Arc<Prepared>,
    pub party: Party,
    pub facts: Facts,
    envelope: Arc<Kept<Envelope>>,
    now: Timestamp,
}

/// How a call reached Sayso.
pub struct Arrival {
    pub via: Via,
    pub at: Timestamp,
    pub serves: Option<ActionId>,
}

impl Prepared {
    pub fn new(in_force: Arc<InForce>, person: &PersonId, agent: &AgentId, proposal: Arc<Proposal>) -> Arc<Self> {
        let mut call = Call::read(&in_force.policy, proposal);
        let tenant = in_force.policy.agent(agent).map_or("", |agent| &agent.tenant);
        let party = Party { person: person.clone(), agent: agent.clone(), tenant: tenant.into() };
        call.ask_rules(party.clone());
        let key =
            call.key.as_ref().map(|key| in_force.keys.fingerprint(&["key", tenant, agent, &call.proposal.tool, key]));
        let links_to_secret = has_link_to_secret(&in_force.policy, &call);
        Arc::new(Self { links_to_secret, in_force, call, key, meaning: Default::default(), party })
    }

    pub fn meaning(&self) -> &Digest {
        self.meaning.get_or_init(|| {
            self.in_force.keys.fingerprint(&[
                "call",
                &self.party.person,
                &self.party.agent,
                &self.call.proposal.tool,
                &self.call.meaning(),
            ])
        })
    }
}

impl Gathered {
    pub fn case(&self) -> Case<'_> {
        let Self { prepared, party, facts, envelope, now } = self;
        Case { policy: &prepared.in_force.policy, party, envelope, call: &prepared.call, facts, now: *now }
    }

    pub fn decide(&self) -> Verdict {
        decide(&self.case())
    }
}

impl Ledger<'_, '_> {
    pub fn gather(
        &mut self,
        task: &mut Task,
        party: &Party,
        mut prepared: Arc<Prepared>,
        origin: Origin,
        stage: Stage,
    ) -> Result<Gathered, Error> {
        if let Some(error) = &self.in_force.policy.load_error {
            return Err(Error::internal(error));
        }
        // A decision commits only against the policy in force, which may have changed while the call queued.
        if !Arc::ptr_eq(&prepared.in_force, &self.in_force) {
            prepared =
                Prepared::new(self.in_force.clone(), &party.person, &party.agent, prepared.call.proposal.clone());
        }
        let suspended = self.is_suspended(&party.agent)?;
        if let Ok(authority) = Authority::derive(&self.in_force.policy, &task.party, suspended, self.now) {
            task.narrow(&authority);
        }
        let (scopes, steps, wall) = (task.scopes.clone(), task.steps, task.wall(self.now));
        let mut facts = Facts { origin, stage, task: task.state, suspended, scopes, steps, wall, ..Facts::default() };
        facts.links_to_secret = prepared.links_to_secret;
        facts.pending = self.get::<Waiting>(&build_pending_key(party))?.map_or(0, |waiting| waiting.0.0);
        if prepared.call.value.is_some() {
            (facts.unapproved, facts.approved) = (task.unapproved.clone(), task.approved.clone());
            facts.daily = self.get::<DailyValue>(&daily_key(party))?.map_or_default(|daily| daily.total(self.now));
        }
        if prepared.call.class.is_side_effect() && stage == Stage::Proposed {
            facts.duplicate_of =
                self.get::<Unknowns>(prepared.meaning())?.and_then(|unknowns| unknowns.0.0.last().cloned());
            self.find_repeated_actions(party, &prepared, &mut facts)?;
        }
        let envelope = self.need::<Envelope>(&task.id)?;
        if (origin, stage) == (Origin::Agent, Stage::Proposed) {
            self.trace(task, &envelope, &prepared.call, &mut facts)?;
        }
        Ok(Gathered { prepared, party: party.clone(), facts, envelope, now: self.now })
    }

    /// Makes the action, with the records of its proposal and its decision.
    pub fn record_decision(
        &mut self,
        task: &mut Task,
        case: &Gathered,
        verdict: &Verdict,
        arrival: Arrival,
    ) -> Result<Action, Error> {
        let Gathered { prepared, party, facts, .. } = case;
        let (call, proposal) = (&prepared.call, &prepared.call.proposal);
        let mut action = Action::decided(self.new_id("act"), task.id.clone(), party.clone(), call, verdict, arrival.at);
        (action.origin, action.serves) = (facts.origin, arrival.serves.clone());
        action.previous = task.last_action.replace(action.id.clone());
        action.previous_read.clone_from(&task.last_read);
        if call.tool.is_none() {
            // The name is the model's own text, so it belongs in the private part alone.
            action.tool = "".into();
        }
        let event = Event::Proposed {
            party: party.clone(),
            tool: call.tool.as_ref().map(|tool| tool.name.clone()),
            class: call.class,
            via: arrival.via,
            origin: facts.origin,
            serves: arrival.serves,
        };
        let private = Private {
            tool: call.tool.is_none().then(|| proposal.tool.clone()),
            arguments: Some(call.shown.clone()),
            rationale: proposal.rationale.as_ref().map(|text| call.secrets.hide_in_text(text)),
            // A header's key that was refused is recorded too, or replay could not repeat the refusal.
            key: call.key.as_ref().or(proposal.key.as_ref()).map(|key| call.secrets.hide_in_text(key)),
            ..Private::default()
        };
        self.record_caused(&mut action, task.records.first().copied(), event, Some(private))?;
        let policy = &prepared.in_force.policy;
        let event = Event::Decided {
            decision: verdict.decision(),
            rule: verdict.rule(),
            checks: verdict.results(),
            value: call.value.clone(),
            bundle: policy.bundle.label.clone(),
            bundle_hash: policy.hash.clone(),
            facts: facts.clone().into(),
        };
        let origins = facts.trace.of(&call.sensitive.claims).take(facts.trace.bases.len().min(MAX_ORIGINS));
        let (findings, origins) =
            (verdict.findings().to_vec(), origins.map(|it| call.secrets.hide_in_text(&origin(it))).collect());
        let findings = Some(Private { findings, origins, ..Private::default() })
            .filter(|it| it.findings.len() + it.origins.len() > 0);
        task.writes += u64::from(case.case().is_write() && action.state() != ActionState::Denied);
        let decided = self.record_action(&mut action, event, findings)?;
        action.told = verdict.rule().map(|_| decided);
        if call.has_secrets && action.state() != ActionState::Denied {
            let arguments = Some(self.in_force.keys.seal(&action.id, proposal.arguments.text())?);
            self.put(&action.id, Vault { arguments, result: None });
            action.sealed = true;
        }
        Ok(action)
    }

    /// Reserves the value and records the dispatch. The inner error is why the action may not leave.
    pub fn dispatch(
        &mut self,
        task: &mut Task,
        action: &mut Action,
        case: &Gathered,
        verdict: &Verdict,
    ) -> Result<Result<(), String>, Error> {
        let call = &case.prepared.call;
        if action.attempts() == 0 && verdict.decision() == Decision::Allow {
            self.reuse_upstream_key(action)?;
        }
        let (dispatch, Some(tool)) = (action.dispatch(call, verdict, self.now), &call.tool) else {
            return Ok(Err(verdict.reason().unwrap_or_default().to_owned()));
        };
        let dispatch = match dispatch {
            Ok(dispatch) => dispatch,
            Err(why) => return Ok(Err(why)),
        };
        if dispatch.attempt() == 1 {
            self.charge(task, action)?;
        }
        if action.origin == Origin::Agent {
            self.note_dispatch(task, call)?;
        }
        if action.origin == Origin::Agent && !action.class.is_side_effect() && !call.is_on_host() {
            action.previous_read = task.last_read.replace(action.id.clone());
        }
        let event = Event::Dispatched {
            upstream: tool.upstream.clone(),
            credential: tool.credential,
            scope: tool.settings.scope.clone(),
            attempt: dispatch.attempt(),
            upstream_key: action.upstream_key.clone(),
            reversal: tool.settings.compensate.clone().map(Box::new),
        };
        self.record_action(action, event, None)?;
        let (party, prepared) = (action.party.clone(), case.prepared.clone());
        let scopes = if tool.kind.is_own() { task.scopes.clone() } else { Default::default() };
        let (lease, task) = (self.now + LEASE, task.id.clone());
        self.effects.order = Some(Order { dispatch, party, prepared, lease, task, scopes });
        Ok(Ok(()))
    }

    /// Counts an action's value against the caps, or against the mandate if it was approved.
    pub fn charge(&mut self, task: &mut Task, action: &mut Action) -> Result<(), Error> {
        let Some(value) = action.value.as_ref().filter(|_| action.origin == Origin::Agent) else { return Ok(()) };
        let now = *action.charged_at.insert(self.now);
        if action.approval().is_some() {
            task.approved.add(value);
            return Ok(());
        }
        task.unapproved.add(value);
        self.update(&daily_key(&action.party), |daily: &mut DailyValue| daily.add(value, now))
    }

    /// For an action proven to have had no effect: its value and its key are free again.
    pub fn release(&mut self, task: &mut Task, action: &mut Action) -> Result<(), Error> {
        action.voided = true;
        self.keep_upstream_key(action);
        task.writes =
            task.writes.saturating_sub((action.origin == Origin::Agent && action.class.is_side_effect()).into());
        if let Some(key) = action.key.take() {
            self.delete::<Keyed>(&key);
        }
        match action.charged_at.take().zip(action.value.as_ref()) {
            Some((_, value)) if action.approval().is_some() => task.approved.subtract(value),
            Some((charged_at, value)) => {
                task.unapproved.subtract(value);
                self.update(&daily_key(&action.party), |daily: &mut DailyValue| daily.give_back(value, charged_at))?;
            }
            None => {}
        }
        Ok(())
    }
}

pub(super) fn build_pending_key(party: &Party) -> String {
    waiting_key(&party.agent, RequestKind::Approval, Some(&party.person))
}

fn daily_key(party: &Party) -> String {
    pair(&party.agent, &party.person)
}
