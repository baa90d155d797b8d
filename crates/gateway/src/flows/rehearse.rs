//! Playing a regression case: the steps of a real task, in a transaction that is undone, so no permit is ever made.

use std::sync::Arc;

use sayso_core::action::{Approval, Outcome};
use sayso_core::call::Proposal;
use sayso_core::cases::{Expectation, RegressionCase};
use sayso_core::checks::{Check, Decision, Origin, Stage};
use sayso_core::config::Source;
use sayso_core::ids::{AgentId, PersonId, TaskId};
use sayso_core::json::{Json, tool_result};
use sayso_core::request::Via;
use sayso_core::task::Task;
use sayso_core::time::Period;
use serde::Serialize;
use serde_json::{Value, json};

use super::decide::{Arrival, Prepared};
use super::execute::Report;
use super::taint::analyze_without_model;
use crate::Error;
use crate::ledger::Ledger;
use crate::rows::Look;

/// What one step got.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub decision: Decision,
    pub rule: Option<Check>,
    pub reason: Option<String>,
    /// Why the step fails even with the decision that it expects.
    pub flaw: Option<String>,
}

impl Ledger<'_, '_> {
    pub fn play(&mut self, case: &RegressionCase, person: &PersonId, agent: &AgentId) -> Result<Vec<Finding>, Error> {
        let task = self.open_task(self.party(person, agent)?, Some(case.prompt.clone()), Default::default())?.id;
        case.steps.iter().map(|step| self.play_step(&task, step)).collect()
    }

    fn play_step(&mut self, task: &TaskId, step: &Expectation) -> Result<Finding, Error> {
        let (mut task, in_force): (Task, _) = (self.load(task)?, self.in_force.clone());
        let (party, or_empty) =
            (task.party.clone(), |json: &Option<Json>| json.clone().unwrap_or_else(|| Json::of(&json!({}))));
        let tool = in_force.policy.tool_called(&step.tool, None).map_or(&*step.tool, |tool| &tool.name);
        let proposal = Proposal::new(tool, or_empty(&step.arguments), None, None).map_err(Error::Invalid)?;
        let prepared = Prepared::new(in_force.clone(), &party.person, &party.agent, Arc::new(proposal));
        let mut case = self.gather(&mut task, &party, prepared.clone(), Origin::Agent, Stage::Proposed)?;
        let mut verdict = self.decide_proposal(&mut case)?;
        if verdict.decision() == Decision::Escalate
            && let Some(why) = self.refusal_of_pins(&mut task, &prepared)?
        {
            (case.facts.pins_unreadable, case.facts.pins_failure) = (true, why);
            verdict = case.decide();
        }
        let arrival = Arrival { via: Via::Terminal, at: self.now, serves: None };
        let mut action = self.record_decision(&mut task, &case, &verdict, arrival)?;
        task.step(self.now);
        let left = match (verdict.decision(), in_force.policy.agent(&party.agent)) {
            (Decision::Allow, _) => Some(self.dispatch(&mut task, &mut action, &case, &verdict)?),
            (Decision::Escalate, Some(agent)) if step.approved => {
                action.approve(
                    Approval { by: agent.guardian.clone(), fresh_until: self.now + Period::days(1) },
                    self.now,
                );
                Some(self.run_approved(&mut task, &mut action, Some(prepared.clone()), None)?)
            }
            _ => None,
        };
        self.save_task(task);
        let action = self.add_action(action)?.id.clone();
        if left == Some(Ok(())) {
            let result = Json::of(&tool_result(or_empty(&step.result).parse().map_err(Error::Invalid)?));
            let outcome = Outcome::Answered { result, is_error: false };
            let seen = analyze_without_model(&prepared, &outcome).map(Arc::new);
            self.conclude(
                &Report { action, attempt: 1, outcome, ended_at: self.now, prepared: None, hidden: None, seen },
                true,
            )?;
        }
        let flaw = match left {
            Some(Err(why)) => Some(format!("it would not have run: {why}")),
            // Otherwise a misspelt name would pass for any denial.
            _ if prepared.call.tool.is_none() && step.rule.is_none() => {
                Some("there is no such tool; if that is meant, add `rule = \"tool_allowlisted\"`".into())
            }
            _ => None,
        };
        Ok(Finding {
            decision: verdict.decision(),
            rule: verdict.rule(),
            reason: verdict.reason().map(str::to_owned),
            flaw,
        })
    }

    /// Why the read of the facts that a card would pin could not be made, if so.
    fn refusal_of_pins(&mut self, task: &mut Task, of: &Prepared) -> Result<Option<String>, Error> {
        let Some(lookup) = of.call.tool.as_ref().and_then(|tool| tool.settings.pins.as_ref()) else { return Ok(None) };
        let filled = Source::fill(&lookup.arguments, &of.call.proposal.parsed, &Value::Null);
        let mut proposal = match filled.and_then(|it| Proposal::new(&lookup.tool, Json::of(&it), None, None)) {
            Ok(proposal) => proposal,
            Err(why) => return Ok(Some(why)),
        };
        proposal.inherited = Some(of.call.secrets.clone());
        let party = task.party.clone();
        let prepared = Prepared::new(self.in_force.clone(), &party.person, &party.agent, Arc::new(proposal));
        Ok(self.gather(task, &party, prepared, Origin::Lookup, Stage::Proposed)?.decide().reason().map(str::to_owned))
    }
}
