//! The reads that Sayso makes for the guardian: a preview, and the facts that an approval pins; and for a score.
//!
//! Each is an action like any other, checked and recorded first, but no agent is given its result.

use std::sync::Arc;

use sayso_core::action::{Action, ActionState};
use sayso_core::authority::Party;
use sayso_core::call::Proposal;
use sayso_core::card::Looked;
use sayso_core::checks::{Decision, Origin, Stage};
use sayso_core::config::{Lookup, Source};
use sayso_core::ids::{ActionId, Digest, TaskId};
use sayso_core::json::{Json, canonical, result_content};
use sayso_core::provenance;
use sayso_core::request::Via;
use sayso_core::secrets::Secrets;
use sayso_core::task::Task;
use sayso_core::time::Period;
use sayso_store::Urgency;
use serde_json::Value;

use super::cards::History;
use super::collect::{arguments, ending};
use super::decide::{Arrival, Prepared};
use super::execute::{Finished, Reply};
use super::provenance::locate;
use crate::ledger::Ledger;
use crate::rows::{Kept, Look};
use crate::{Error, Gateway};

/// The caller is waiting for its pending result, so lookups get this long, or the agent's hold if that is longer.
const PATIENCE: Period = Period::seconds(3);

pub struct Lookups {
    pub history: History,
    pub actions: Vec<ActionId>,
    pub preview: Option<Looked>,
    pub pins: Option<Looked>,
    pub pinned: Option<Digest>,
    /// For the first sensitive values: the results that each appears in.
    pub places: Vec<Vec<provenance::Read>>,
}

/// The pinned facts, as read just before an approved action runs.
pub struct Pins {
    pub lookup: Option<ActionId>,
    pub digest: Result<Digest, String>,
}

struct Read {
    action: Option<ActionId>,
    /// The selected fields as a card may show them, and the fingerprint of what they really are.
    found: Result<(Value, Digest), String>,
}

impl Gateway {
    /// Gathers all that a card shows beyond the call itself, outside any transaction.
    pub(super) async fn look_up(&self, task: Task, prepared: &Prepared) -> Result<Lookups, Error> {
        let in_force = self.known();
        let settings = in_force.policy.tool(&prepared.call.proposal.tool).map(|tool| &tool.settings);
        let hold = in_force.policy.agent(&task.party.agent).map_or(Period::ZERO, |agent| agent.hold);
        let read = async |lookup: Option<&Lookup>| {
            let reading = self.read_for(&task.id, &task.party, None, lookup?, prepared);
            let failed = |why| Read { action: None, found: Err(why) };
            Some(match tokio::time::timeout(hold.max(PATIENCE).into(), reading).await {
                Ok(read) => read.unwrap_or_else(|error| failed(error.to_string())),
                Err(_) => failed("the upstream did not answer in time".to_owned()),
            })
        };
        let card_task = task.clone();
        let proposal = prepared.call.proposal.clone();
        let is_on_host = prepared.call.is_on_host();
        let values: Vec<_> = prepared.call.sensitive.claims.iter().map(|claim| claim.value.clone()).collect();
        let last = task.last_action.clone();
        let (preview, pins, history) = tokio::join!(
            read(settings.and_then(|tool| tool.preview.as_ref())),
            read(settings.and_then(|tool| tool.pins.as_ref())),
            self.store.read(move |reader| Ok::<_, Error>((
                History::read(reader, &card_task, &proposal, is_on_host)?,
                locate(reader, last, &values)?
            ))),
        );
        let actions = [&preview, &pins].into_iter().filter_map(|read| read.as_ref()?.action.clone()).collect();
        let pinned = pins.as_ref().and_then(|read| Some(read.found.as_ref().ok()?.1.clone()));
        let [preview, pins] = [preview, pins].map(|read| Some(read?.found.map(|(shown, _)| shown)));
        history.map(|(history, places)| Lookups { actions, preview, pins, pinned, history, places })
    }

    pub(super) async fn read_pins_again(&self, action: &Action, prepared: &Prepared) -> Result<Pins, Error> {
        let Some(lookup) = prepared.call.tool.as_ref().and_then(|tool| tool.settings.pins.as_ref()) else {
            return Ok(Pins { lookup: None, digest: Err("the tool no longer declares them".into()) });
        };
        let read = self.read_for(&action.task, &action.party, Some(action.id.clone()), lookup, prepared).await?;
        Ok(Pins { lookup: read.action, digest: read.found.map(|(_, digest)| digest) })
    }

    /// Makes the read that a tool declares as its `outcome`. The inner error is why that says nothing.
    pub(crate) async fn read_outcome(
        &self,
        action: &Action,
        lookup: &Lookup,
    ) -> Result<Result<Option<String>, String>, Error> {
        let (in_force, of) = (self.known(), action.clone());
        let keys = in_force.keys.clone();
        let stored = self
            .store
            .read(move |reader| Ok::<_, Error>((arguments(reader, &of, &keys)?, ending(reader, &of, &keys)?.0)));
        let (Some(given), result) = stored.await? else { return Ok(Err("its data was erased".into())) };
        // An action that a person settled may have none.
        if result.is_none()
            && lookup.arguments.values().chain(lookup.after.values()).any(|it| matches!(it, Source::Result(_)))
        {
            return Ok(Err("its result is not on record".into()));
        }
        let (given, result) = (given.parse().unwrap_or_default(), result.as_ref().map_or_default(result_content));
        let settings = in_force.policy.tool(&action.tool).map(|tool| &tool.settings);
        let secrets = settings.map(|it| Secrets::at(&it.secret, &given).and(&it.secret_result, &result));
        let filled = Source::fill(&lookup.arguments, &given, &result);
        let proposal = match filled.and_then(|it| Proposal::new(&lookup.tool, Json::of(&it), None, None)) {
            Ok(proposal) => proposal,
            Err(why) => return Ok(Err(why)),
        };
        if in_force.policy.is_staff(&action.party.person) && self.freshen(&action.party.person).await? <= self.now() {
            return Ok(Err(format!("the identity provider could not confirm what {} may read", action.party.person)));
        }
        let prepared = self.prepare_linked(&action.party, proposal, &secrets.unwrap_or_default()).await;
        let (gateway, id, arrived) = (self.clone(), action.id.clone(), self.now());
        let job = move |ledger: &mut Ledger<'_, '_>| {
            let mut served: Action = ledger.load(&id)?;
            let arrival = Arrival { via: Via::Gateway, at: arrived, serves: Some(id) };
            let started = ledger.start_linked(&served.task, &served.party, prepared, Origin::Lookup, arrival)?;
            served.lookups.push(started.0.id.clone());
            ledger.save_action(served).map(|_| started)
        };
        let view = self.detached(1, move |reply| async move { gateway.run_linked(job, reply).await }).await?.view;
        Ok(match view.result.filter(|_| view.state == ActionState::Succeeded) {
            Some(found) => Ok(lookup.unmet(&given, &result, &result_content(&found))),
            None => Err(view.reason.unwrap_or_else(|| format!("{} reported an error", lookup.tool))),
        })
    }

    async fn read_for(
        &self,
        task: &TaskId,
        party: &Party,
        serves: Option<ActionId>,
        lookup: &Lookup,
        of: &Prepared,
    ) -> Result<Read, Error> {
        let arguments = Source::fill(&lookup.arguments, &of.call.proposal.parsed, &Value::Null);
        let prepared =
            match arguments.and_then(|arguments| Proposal::new(&lookup.tool, Json::of(&arguments), None, None)) {
                Ok(proposal) => self.prepare_linked(party, proposal, &of.call.secrets).await,
                Err(why) => return Ok(Read { action: None, found: Err(why) }),
            };
        let (task, party, arrival) =
            (task.clone(), party.clone(), Arrival { via: Via::Gateway, at: self.now(), serves });
        let gateway = self.clone();
        let job =
            move |ledger: &mut Ledger<'_, '_>| ledger.start_linked(&task, &party, prepared, Origin::Lookup, arrival);
        let Finished { view, shown } =
            self.detached(1, move |reply| async move { gateway.run_linked(job, reply).await }).await?;
        let selected = |result: &Json| lookup.select(result_content(result));
        let found = match view.result.as_ref().zip(shown.as_ref()) {
            Some((result, shown)) if view.state == ActionState::Succeeded => {
                let facts = selected(result);
                match lookup.fields.iter().find(|field| field.find(&result_content(result)).is_none()) {
                    Some(field) => Err(format!("the result of {} has no {field}", lookup.tool)),
                    None => Ok((selected(shown), of.in_force.keys.fingerprint(&["pins", &canonical(&facts)]))),
                }
            }
            _ => Err(view.reason.unwrap_or_else(|| format!("{} reported an error", lookup.tool))),
        };
        Ok(Read { action: Some(view.id), found })
    }

    /// A call whose arguments come from another action, and so may hold that one's secrets.
    pub(super) async fn prepare_linked(
        &self,
        party: &Party,
        mut proposal: Proposal,
        secrets: &Secrets,
    ) -> Arc<Prepared> {
        proposal.inherited = Some(secrets.clone());
        self.prepare_compared(&party.person, &party.agent, Arc::new(proposal)).await
    }

    pub(super) async fn run_linked(
        &self,
        job: impl FnOnce(&mut Ledger<'_, '_>) -> Result<(Arc<Kept<Action>>, Option<String>), Error> + Send + 'static,
        mut reply: Reply,
    ) {
        match self.commit(Urgency::Now, Vec::new(), job).await {
            Ok(((action, _), Some(permit))) => self.execute(permit, &action, reply).await,
            Ok(((action, reason), None)) => reply.send(Ok(Finished::without_result(&action, reason))),
            Err(error) => reply.send(Err(error)),
        }
    }
}

impl Ledger<'_, '_> {
    /// Decides and dispatches a call that no agent proposed. Gives the action, and why it was denied if it was.
    pub fn start_linked(
        &mut self,
        task: &TaskId,
        party: &Party,
        prepared: Arc<Prepared>,
        origin: Origin,
        arrival: Arrival,
    ) -> Result<(Arc<Kept<Action>>, Option<String>), Error> {
        let mut task: Task = self.load(task)?;
        let case = self.gather(&mut task, party, prepared, origin, Stage::Proposed)?;
        let verdict = case.decide();
        let mut action = self.record_decision(&mut task, &case, &verdict, arrival)?;
        if verdict.decision() != Decision::Deny {
            self.dispatch(&mut task, &mut action, &case, &verdict)?.map_err(Error::Internal)?;
        }
        self.save_task(task);
        Ok((self.add_action(action)?, verdict.reason().map(str::to_owned)))
    }
}
