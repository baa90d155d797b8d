//! What a person can do after an action ran: say how an unknown one ended, or reverse one.

use sayso_core::action::{Action, ActionState};
use sayso_core::authority::Party;
use sayso_core::call::Proposal;
use sayso_core::checks::Origin;
use sayso_core::config::{Role, Source};
use sayso_core::ids::{ActionId, PersonId};
use sayso_core::json::{Json, result_content, tool_result};
use sayso_core::record::{Event, Private};
use sayso_core::secrets::Secrets;
use sayso_core::task::Task;
use serde_json::Value;

use super::collect::{arguments, ending};
use super::decide::Arrival;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{ActionView, Error, Gateway, Human};

impl Gateway {
    /// The guardian or an admin says whether an unknown action took effect. `found` is its result as they saw it.
    pub async fn settle(
        &self,
        who: &Human,
        id: ActionId,
        happened: bool,
        found: Option<Json>,
        note: Option<String>,
    ) -> Result<ActionView, Error> {
        let found = found.filter(|_| happened).map(|found| found.parse().map_err(Error::Invalid)).transpose()?;
        let settled = self.transact_as(who, move |ledger, who| {
            let in_force = ledger.in_force.clone();
            let action = ledger.find::<Action>(&id)?.filter(|Action { party, .. }| {
                let policy = &in_force.policy;
                who.passes(|person| {
                    policy.is_guardian(person, &party.agent) || policy.has_role(person, Role::Admin, &party.tenant)
                })
            });
            let mut action = action.ok_or_else(|| Error::NotFound("an action of yours with that id (act_…)".into()))?;
            let mut task: Task = ledger.load(&action.task)?;
            let result = found.map(|found| ledger.keep_found(&mut action, found)).transpose()?;
            let private = Private { result, reason: note, ..Private::default() };
            ledger.settle(&mut task, &mut action, happened, who.person.clone(), private)?;
            ledger.save_task(task);
            Ok(ledger.save_action(action)?.0.clone())
        });
        self.view(settled.await?).await
    }

    /// The guardian runs the reversal that was put on record before the action left. Asking twice runs it once.
    ///
    /// One that failed with no proof that it changed nothing is repeated only with `again`.
    pub async fn compensate(&self, who: &Human, id: ActionId, again: bool) -> Result<ActionView, Error> {
        let wanted = id.clone();
        let (party, proposal, secrets) =
            self.transact_as(who, move |ledger, who| ledger.reversal(who, &wanted)).await?;
        let prepared = self.prepare_linked(&party, proposal, &secrets).await;
        let (gateway, who, arrived) = (self.clone(), who.clone(), self.now());
        let job = move |ledger: &mut Ledger<'_, '_>| {
            ledger.confirm_human(&who)?;
            let mut original = ledger.guarded_action(&who, &id)?;
            if let Some(earlier) =
                original.compensations.last().map(|earlier| ledger.need::<Action>(earlier)).transpose()?
                && !(earlier.state() == ActionState::Denied
                    || earlier.state() == ActionState::Failed && (earlier.voided || again))
            {
                let failed = "it failed before, but may have acted; check the upstream, then ask with `again`";
                let reason = (earlier.state() == ActionState::Failed).then(|| failed.to_owned());
                return Ok((earlier, reason));
            }
            let arrival = Arrival { via: who.via, at: arrived, serves: Some(id) };
            let started = ledger.start_linked(&original.task, &party, prepared, Origin::Compensation, arrival)?;
            original.compensations.push(started.0.id.clone());
            ledger.save_action(original).map(|_| started)
        };
        tokio::select! {
            done = self.detached(1, move |reply| async move { gateway.run_linked(job, reply).await }) => done.map(|done| done.view),
            // A command has no background work of its own to keep the call's lease.
            () = self.keep_leases() => Err(Error::Stopping),
        }
    }
}

impl Ledger<'_, '_> {
    pub fn settle(
        &mut self,
        task: &mut Task,
        action: &mut Action,
        happened: bool,
        by: Option<PersonId>,
        found: Private,
    ) -> Result<(), Error> {
        action.settle(happened).map_err(Error::Conflict)?;
        self.take_back(action.question.clone(), action)?;
        let private = Some(found).filter(|found| found.result.is_some() || found.reason.is_some());
        action.told = Some(self.record_action(action, Event::Settled { state: action.state(), by }, private)?);
        // If nothing happened, a retry is a new call rather than a way to hear of this one.
        action.collected = !happened;
        if !happened {
            self.release(task, action)?;
        }
        self.note_reversal(action)
    }

    /// If `action` is a reversal that has succeeded, marks what it reversed.
    pub fn note_reversal(&mut self, action: &Action) -> Result<(), Error> {
        let reversed = action.origin == Origin::Compensation && action.state() == ActionState::Succeeded;
        let Some(id) = action.serves.as_ref().filter(|_| reversed) else { return Ok(()) };
        let mut original: Action = self.load(id)?;
        original.mark_compensated();
        let event = Event::Compensated { through: action.id.clone() };
        self.record_caused(&mut original, action.records.last().copied(), event, None)?;
        self.save_action(original).map(drop)
    }

    fn guarded_action(&mut self, who: &Human, id: &ActionId) -> Result<Action, Error> {
        let guardian = who.named()?;
        let action =
            self.find::<Action>(id)?.filter(|action| self.in_force.policy.is_guardian(guardian, &action.party.agent));
        action.ok_or_else(|| Error::NotFound("an action of yours with that id (act_…)".into()))
    }

    fn reversal(&mut self, who: &Human, id: &ActionId) -> Result<(Party, Proposal, Secrets), Error> {
        let action = self.guarded_action(who, id)?;
        if !matches!(action.state(), ActionState::Succeeded | ActionState::Compensated) {
            return Err(Error::Conflict(format!(
                "only an action that succeeded can be reversed, and this one is {}",
                action.state()
            )));
        }
        if action.erased {
            return Err(Error::Conflict("its data was erased, so its reversal cannot be made up".into()));
        }
        let mut declared = None;
        for record in &action.records {
            if let Event::Dispatched { reversal, .. } = self.read(*record)?.entry.event {
                declared = reversal;
            }
        }
        let declared =
            declared.ok_or_else(|| Error::Conflict(format!("{} declared no reversal when it ran", action.tool)))?;
        let in_force = self.in_force.clone();
        let given = arguments(self, &action, &in_force.keys)?.and_then(|json| json.parse().ok()).unwrap_or_default();
        let result = ending(self, &action, &in_force.keys)?.0.map_or_default(|result| result_content(&result));
        let cannot = |why| Error::Conflict(format!("the reversal cannot be made up: {why}"));
        let filled = Source::fill(&declared.arguments, &given, &result).map_err(cannot)?;
        let settings = in_force.policy.tool(&action.tool).map(|tool| &tool.settings);
        let secrets = settings.map(|tool| Secrets::at(&tool.secret, &given).and(&tool.secret_result, &result));
        let party = Party { person: who.named()?.clone(), ..action.party };
        Ok((
            party,
            Proposal::new(&declared.tool, Json::of(&filled), None, None).map_err(cannot)?,
            secrets.unwrap_or_default(),
        ))
    }

    /// Turns what a person found into a tool result, and gives it as the record may hold it.
    fn keep_found(&mut self, action: &mut Action, found: Value) -> Result<Json, Error> {
        let result = Json::of(&tool_result(found));
        let declared = self.in_force.policy.tool(&action.tool).map(|tool| tool.settings.secret_result.as_slice());
        let hidden = Secrets::default().hide_in_result(declared.unwrap_or_default(), &result);
        self.keep_result(action, result, hidden)
    }
}
