//! Giving an agent another guardian for a while, with no change to the file.

use std::collections::BTreeSet;

use sayso_core::config::{Problem, Standing};
use sayso_core::ids::{AgentId, PersonId};
use sayso_core::policy::Policy;
use sayso_core::record::Event;
use sayso_core::text::list;
use sayso_store::Span;
use serde::{Deserialize, Serialize};

use crate::callers::known;
use crate::catalog::InForce;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{Error, Gateway, Human};

/// By agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct HandOver {
    pub in_place_of: PersonId,
    pub to: PersonId,
}

impl Gateway {
    /// For the guardian, the owner or an admin. Pending requests move, and the old cards die.
    pub async fn hand_over(&self, who: &Human, agent: AgentId, to: PersonId) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let policy = &ledger.in_force.clone().policy;
            let may = who.passes(|person| policy.is_guardian(person, &agent) || policy.operates(person, &agent));
            let (found, in_place_of) = (policy.agent(&agent).zip(policy.written_guardian(&agent)).filter(|_| may))
                .ok_or_else(|| Error::NotFound(format!("an agent {agent} that you may hand over")))?;
            known(
                "member of its tenant called",
                &to,
                policy.people().filter(|id| may_guard(policy, id, &found.tenant)),
            )?;
            if found.guardian == to {
                return Ok(());
            }
            let is_handed_back = policy.is_same_person(&to, in_place_of);
            if who.person.as_ref().is_some_and(|person| policy.is_same_person(person, &to)) && !is_handed_back {
                return Err(Error::Forbidden(
                    "nobody makes themselves a guardian; someone else must hand it over".into(),
                ));
            }
            // Whoever is made the guardian decides from wherever they like, so this is a way of deciding.
            if who.person.is_some() && !who.passes(|person| policy.operates(person, &agent)) {
                ledger.check_way(&agent, who.via)?;
            }
            if !is_handed_back {
                check_mandates(policy, &agent, in_place_of, &to)?;
            }
            ledger.set_guardian(agent, HandOver { in_place_of: in_place_of.clone(), to }, who.person.clone())
        })
        .await
    }
}

impl InForce {
    /// The hand-overs that would outlast `next`, which does not show them.
    pub fn hand_overs_under(&self, next: &Policy) -> Vec<Problem> {
        let written = |id| self.policy.written_guardian(id).filter(|it| next.written_guardian(id) == Some(it));
        let handed = self.policy.agents().filter_map(|(id, agent)| Some((id, &agent.guardian, written(id)?)));
        let warning = |(id, guardian, written): (&AgentId, _, _)| {
            let hint = format!("`sayso agent hand-over {id} --to {written}` ends that");
            Problem::new(&["agents", id], format!("{id} has been handed over to {guardian}"), hint)
        };
        handed.filter(|(_, guardian, written)| !self.policy.is_same_person(guardian, written)).map(warning).collect()
    }
}

impl Ledger<'_, '_> {
    /// After a new bundle: one that names another guardian, or lacks the stand-in, ends a hand-over for good.
    pub fn end_lapsed_hand_overs(&mut self) -> Result<(), Error> {
        for (agent, HandOver { in_place_of, to }) in self.list(Span::all(), usize::MAX)? {
            let policy = &self.in_force.policy;
            if policy.written_guardian(&agent) != Some(&in_place_of)
                || !policy.agent(&agent).is_some_and(|it| may_guard(policy, &to, &it.tenant))
            {
                self.set_guardian(agent.into(), HandOver { to: in_place_of.clone(), in_place_of }, None)?;
            }
        }
        Ok(())
    }

    fn set_guardian(&mut self, agent: AgentId, change: HandOver, by: Option<PersonId>) -> Result<(), Error> {
        if change.to == change.in_place_of {
            self.delete::<HandOver>(&agent)
        } else {
            _ = self.put(&agent, change.clone())
        }
        self.record(Event::HandedOver { agent, in_place_of: change.in_place_of, to: change.to, by }, None)?;
        self.reload(|_| ())?;
        self.revoke_lapsed_permissions()?;
        self.readdress_requests(None)
    }
}

/// The new guardian needs a mandate for each scope in which the agent moves value, in a currency of the configured
/// guardian's. The amount may be lower: an approval above it is refused, and its request stays pending.
fn check_mandates(policy: &Policy, agent: &AgentId, configured: &PersonId, to: &PersonId) -> Result<(), Error> {
    let Some(definition) = policy.agent(agent).filter(|_| !policy.personal) else { return Ok(()) };
    let tools = definition.envelope.tools.iter().filter_map(|name| policy.tool(name));
    for tool in tools.filter(|tool| tool.settings.value.is_some()) {
        let Some(scope) = tool.settings.scope.as_ref().filter(|scope| definition.grant.contains(*scope)) else {
            continue;
        };
        let get_currencies = |person: &PersonId| -> BTreeSet<_> {
            let mandates = policy.person(person).into_iter().flat_map(|person| &person.mandates);
            mandates.filter(|mandate| mandate.scope == *scope).map(|mandate| &mandate.up_to.currency).collect()
        };
        let held = get_currencies(to);
        let expected = get_currencies(configured);
        // The mandates of a person who has never signed in are unknown.
        let is_mandate_needed = !expected.is_empty() || policy.person(configured).is_none() && held.is_empty();
        if is_mandate_needed && held.is_disjoint(&expected) {
            let currencies = if expected.is_empty() { String::new() } else { format!(" in {}", list(expected)) };
            return Err(Error::Invalid(format!(
                "{to} holds no mandate for {scope}{currencies}, so they could approve no call of {}; give them one, or \
                 hand {agent} over to someone else",
                tool.name
            )));
        }
    }
    Ok(())
}

fn may_guard(policy: &Policy, person: &str, tenant: &str) -> bool {
    policy.person(person).is_some_and(|it| *it.tenant == *tenant && it.trust == Standing::Member)
}
