//! Deciding a call without running or recording it.

use sayso_core::call::Proposal;
use sayso_core::checks::{Check, CheckResult, Decision, Origin, Stage};
use sayso_core::ids::{AgentId, PermissionId, PersonId, TaskId};
use sayso_core::task::Task;
use serde::Serialize;

use super::decide::Prepared;
use crate::callers::known;
use crate::rows::Look;
use crate::{Error, Gateway};

/// Whose call it would be.
pub enum Asker {
    /// In a task that has used nothing yet.
    New(PersonId, AgentId),
    Task(TaskId),
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub decision: Decision,
    pub rule: Option<Check>,
    pub class: String,
    pub guardian: Option<PersonId>,
    /// The standing permission that spares it a review.
    pub permission: Option<PermissionId>,
    pub checks: Vec<ExplainedCheck>,
}

#[derive(Debug, Serialize)]
pub struct ExplainedCheck {
    pub name: Check,
    pub result: CheckResult,
    pub reason: Option<String>,
}

impl Gateway {
    /// Takes the same steps as a proposal, in a transaction that is then undone.
    pub async fn explain(&self, asker: Asker, mut proposal: Proposal) -> Result<Explanation, Error> {
        let pinned = |gateway: &Self| {
            gateway.known().policy.tool_called(&proposal.tool, None).filter(|it| it.compiled.is_ok()).cloned()
        };
        if pinned(self).is_none() {
            self.ensure_all_compared(None).await;
        }
        proposal.tool = pinned(self).map_or(proposal.tool.clone(), |tool| tool.name.clone());
        self.rehearse(move |ledger| {
            let in_force = ledger.in_force.clone();
            let mut task: Task = match asker {
                Asker::Task(id) => ledger.find(&id)?.ok_or_else(|| Error::NotFound(format!("the task {id}")))?,
                Asker::New(person, agent) => {
                    known("agent", &agent, in_force.policy.bundle.agents.keys().map(|id| &**id))?;
                    ledger.open_task(ledger.party(&person, &agent)?, None, Default::default())?
                }
            };
            let party = task.party.clone();
            let prepared = Prepared::new(in_force.clone(), &party.person, &party.agent, proposal.into());
            let mut case = ledger.gather(&mut task, &party, prepared, Origin::Agent, Stage::Proposed)?;
            let verdict = ledger.decide_proposal(&mut case)?;
            let reason = |check| verdict.findings().iter().find(|it| it.check == check).map(|it| it.reason.clone());
            let checks =
                verdict.results().iter().map(|(name, result)| ExplainedCheck { name, result, reason: reason(name) });
            Ok(Explanation {
                decision: verdict.decision(),
                rule: verdict.rule(),
                class: case.prepared.call.class.to_string(),
                guardian: in_force.policy.agent(&party.agent).map(|agent| agent.guardian.clone()),
                permission: case.facts.permission.clone(),
                checks: checks.collect(),
            })
        })
        .await
    }
}
