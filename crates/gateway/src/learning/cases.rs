//! Regression cases: making one of a run, and playing them under any configuration.

use std::sync::Arc;

use sayso_core::action::Action;
use sayso_core::cases::{Expectation, RegressionCase, ToolFile};
use sayso_core::config::{Bundle, Config, Membership};
use sayso_core::ids::{ActionId, PersonId};
use sayso_core::policy::{Definitions, Policy};

use super::Finding;
use super::review::readable_run;
use super::scoring::Run;
use super::trajectory::{trajectory, with_results};
use crate::callers::known;
use crate::catalog::InForce;
use crate::listings::List;
use crate::rows::Look;
use crate::sign_in::Staff;
use crate::{Error, Gateway, Human, Settings};

const STEPS_KEPT: usize = 100;
const SOMEONE: &str = "someone";

/// A policy with a store of its own, which is empty and stays so. It reaches no upstream.
pub struct Rehearsal {
    gateway: Gateway,
    policy: Policy,
    _folder: tempfile::TempDir,
}

pub struct WrittenCase {
    pub file_name: String,
    pub text: String,
    /// The first step that, as written, is not decided as it was.
    pub mismatch: Option<String>,
}

impl Rehearsal {
    pub async fn new(bundle: Bundle, definitions: &Definitions) -> Result<Self, Error> {
        let (policy, folder) = (Policy::compile(bundle, 0, definitions), tempfile::tempdir().map_err(Error::internal)?);
        if !policy.problems.is_empty() {
            return Err(Error::Configuration(policy.problems.clone()));
        }
        let config = Config { server: Default::default(), evidence: Default::default(), bundle: Bundle::default() };
        let gateway = Gateway::open(Settings::scratch(&config, folder.path(), folder.path())).await?;
        Ok(Self { gateway, policy, _folder: folder })
    }

    /// What each step got.
    pub async fn play(&self, case: RegressionCase) -> Result<Vec<Finding>, Error> {
        let (mut policy, needed) =
            (self.policy.clone(), |what| Error::Invalid(format!("say which `{what}` the case is of")));
        let bundle = &self.policy.bundle;
        let agent = case.agent.as_ref().or(bundle.agents.keys().next().filter(|_| bundle.agents.len() == 1));
        let agent = agent.ok_or_else(|| needed("agent"))?.clone();
        let person =
            case.person.clone().or(case.groups.as_ref().map(|_| SOMEONE.into())).or(bundle.sole_person().cloned());
        let person = person.ok_or_else(|| needed("person"))?;
        known("agent", &agent, bundle.agents.keys().map(|id| &**id))?;
        let guardian = policy.agent(&agent).map(|agent| agent.guardian.clone());
        for (id, groups) in [(guardian, &case.guardian_groups), (Some(person.clone()), &case.groups)] {
            if let Some((id, groups)) = id.zip(groups.as_ref()) {
                let groups = groups.iter().cloned().collect();
                policy.employ(id, Some(&Membership { tenant: case.tenant.clone(), groups, alias_of: None }));
            }
        }
        known("person", &person, policy.people())?;
        let playing = self.gateway.rehearse(move |ledger| {
            let (current, keys) = (ledger.in_force.current.clone(), ledger.in_force.keys.clone());
            ledger.in_force = Arc::new(InForce { policy, current, keys, definitions: Arc::default() });
            [&person].into_iter().chain(ledger.in_force.clone().policy.agent(&agent).map(|it| &it.guardian)).for_each(
                |id| {
                    ledger.put(id, Staff::as_of(ledger.now));
                },
            );
            ledger.play(&case, &person, &agent)
        });
        playing.await
    }

    /// The first step of `case` that got something else than it expects, in words.
    pub fn mismatch(case: &RegressionCase, findings: &[Finding]) -> Option<String> {
        let differs = |step: &Expectation, got: &Finding| {
            step.expect != got.decision || step.rule.is_some_and(|rule| Some(rule) != got.rule)
        };
        let (number, (step, got)) = (1..)
            .zip(case.steps.iter().zip(findings))
            .find(|(_, (step, got))| got.flaw.is_some() || differs(step, got))?;
        if let Some(flaw) = got.flaw.as_ref().filter(|_| !differs(step, got)) {
            return Some(format!("step {number}, {}: {flaw}", step.tool));
        }
        let by = |rule: Option<_>| rule.map_or_default(|rule| format!(" by {rule}"));
        let why = got.reason.as_ref().map_or_default(|reason| format!(": {reason}"));
        Some(format!(
            "step {number}, {}: expected {}{}, got {}{}{why}",
            step.tool,
            step.expect,
            by(step.rule),
            got.decision,
            by(got.rule)
        ))
    }
}

impl Gateway {
    /// A scored run as a case, with personal data replaced. It changes nothing.
    pub async fn write_case(&self, who: &Human, id: ActionId) -> Result<WrittenCase, Error> {
        let (in_force, who) = (self.confirm(who).await?, who.clone());
        let (policy, action) = (in_force.policy.clone(), id.clone());
        let reading = self.store.read(move |reader| {
            let run = readable_run(reader, &policy, &who, &action)?;
            let action: Action = reader.load(&run.action)?;
            let heading = format!(
                "From {}: the decision on {} was `{}`, and it ended {}.",
                action.id,
                run.tool,
                action.decision,
                action.state()
            );
            let steps = trajectory(reader, action, STEPS_KEPT).and_then(|run| with_results(reader, run))?;
            if steps.steps.iter().any(|step| step.arguments.is_null()) {
                return Err(Error::Conflict("some of this run's data was erased, so no case can be made of it".into()));
            }
            let mut case = RegressionCase::of(&steps, &policy);
            let mut membership = |id: &PersonId| policy.is_staff(id).then(|| reader.load::<Staff>(id)).transpose();
            let guardian = policy.written_guardian(&run.party.agent);
            for (id, groups) in [(Some(&run.party.person), &mut case.groups), (guardian, &mut case.guardian_groups)] {
                if let Some(Staff { membership, .. }) = id.map(&mut membership).transpose()?.flatten() {
                    (*groups, case.tenant) = (Some(membership.groups.into_iter().collect()), membership.tenant);
                }
            }
            // An id that the configuration does not hold already is personal data.
            case.person.take_if(|person| !policy.bundle.people.contains_key(&**person) && guardian != Some(person));
            Ok((case, heading, run.tool))
        });
        let (case, heading, tool) = reading.await?;
        let played =
            Rehearsal::new(in_force.policy.bundle.clone(), &in_force.definitions).await?.play(case.clone()).await;
        let mismatch =
            played.map_or_else(|error| Some(error.to_string()), |findings| Rehearsal::mismatch(&case, &findings));
        let warning =
            mismatch.as_ref().map(|why| format!("\nEdit it before use, since {}.", sayso_core::text::visible(why)));
        let heading = format!(
            "{heading}\nNames and numbers are made up, and running text is left out.{}",
            warning.unwrap_or_default()
        );
        Ok(WrittenCase { file_name: format!("{tool}-{}.toml", id.trim()), text: case.to_toml(&heading), mismatch })
    }

    /// Takes a run off the list of candidates, once it has been accepted or dismissed.
    pub async fn close_candidate(&self, who: &Human, id: ActionId) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let run = readable_run(ledger, &ledger.in_force.clone().policy, who, &id)?;
            ledger.set_listed(List::Candidates, &run.party, &run.action, false);
            ledger.put(&run.action.clone(), Run { is_candidate: false, ..run });
            Ok(())
        })
        .await
    }

    /// The pinned definitions, for cases to be played with.
    pub async fn tool_file(&self) -> Result<ToolFile, Error> {
        let mut file = ToolFile::new();
        for ((upstream, name), definition) in self.refreshed().await?.definitions.iter().filter(|(_, it)| !it.removed) {
            file.entry(upstream.clone()).or_default().insert(name.clone(), definition.pinned.clone());
        }
        Ok(file)
    }
}
