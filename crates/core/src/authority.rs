//! Who may act, for whom, with which scopes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::config::{Role, Standing};
use crate::ids::{AgentId, PersonId, Scope, Tenant};
use crate::money::Money;
use crate::policy::{Agent, Policy};
use crate::time::Timestamp;

/// A person acting through an agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Party {
    pub person: PersonId,
    pub agent: AgentId,
    pub tenant: Tenant,
}

pub struct Authority<'a> {
    pub agent: &'a Agent,
    pub trust: Trust,
    held: &'a BTreeSet<Scope>,
}

/// What a person is to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    Guardian,
    Member,
    Contact,
    Unverified,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the agent {0} is not registered in this person's tenant")]
    UnknownAgent(AgentId),
    #[error("{0} is no longer a registered person")]
    UnknownPerson(PersonId),
    #[error("the agent {0} has expired")]
    Expired(AgentId),
    #[error("the agent {0} is suspended")]
    Suspended(AgentId),
}

impl<'a> Authority<'a> {
    /// Derived from the policy in force for every call, so it is never stale.
    pub fn derive(policy: &'a Policy, party: &Party, suspended: bool, now: Timestamp) -> Result<Self, Refusal> {
        let person = policy.person(&party.person).ok_or_else(|| Refusal::UnknownPerson(party.person.clone()))?;
        let agent = policy.agent(&party.agent);
        let agent = agent.filter(|agent| agent.tenant == party.tenant && person.tenant == party.tenant);
        let agent = agent.filter(|_| policy.admitted_to(&party.person).is_none_or(|to| *to == party.agent));
        let agent = agent.ok_or_else(|| Refusal::UnknownAgent(party.agent.clone()))?;
        if agent.expires.is_some_and(|expires| now >= expires) {
            return Err(Refusal::Expired(party.agent.clone()));
        }
        if suspended {
            return Err(Refusal::Suspended(party.agent.clone()));
        }
        let trust = match person.trust {
            _ if policy.is_same_person(&agent.guardian, &party.person) => Trust::Guardian,
            Standing::Member => Trust::Member,
            Standing::Contact => Trust::Contact,
            Standing::Unverified => Trust::Unverified,
        };
        Ok(Self { agent, trust, held: if trust == Trust::Unverified { &agent.public_scopes } else { &person.scopes } })
    }

    pub fn holds(&self, scope: &Scope) -> bool {
        self.held.contains(scope) && self.agent.grant.contains(scope)
    }

    pub fn scopes(&self) -> BTreeSet<Scope> {
        self.held.intersection(&self.agent.grant).cloned().collect()
    }
}

impl Trust {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guardian => "guardian",
            Self::Member => "member",
            Self::Contact => "contact",
            Self::Unverified => "unverified",
        }
    }
}

impl Policy {
    pub fn is_guardian(&self, person: &PersonId, agent: &AgentId) -> bool {
        self.agent(agent).is_some_and(|agent| agent.guardian == *person && self.is_in(person, &agent.tenant))
    }

    pub fn is_owner(&self, person: &PersonId, agent: &AgentId) -> bool {
        let is_placed = |agent: &Agent| !self.is_staff(person) || self.is_in(person, &agent.tenant);
        self.agent(agent).is_some_and(|agent| agent.owner == *person && is_placed(agent))
    }

    /// False once its agent has another guardian, or its guardian another tenant.
    pub fn still_guards(&self, request: &crate::request::Request) -> bool {
        let is_placed = |agent: &Agent| self.person(&request.guardian).is_none_or(|it| it.tenant == agent.tenant);
        self.agent(&request.agent).is_none_or(|agent| agent.guardian == request.guardian && is_placed(agent))
    }

    pub fn is_in(&self, person: &PersonId, tenant: &Tenant) -> bool {
        self.person(person).is_some_and(|person| person.tenant == *tenant)
    }

    /// Whether `person` looks after an agent in any way: as its guardian, its owner, an admin or an auditor.
    pub fn oversees(&self, person: &PersonId, agent: &AgentId) -> bool {
        let has_a_role =
            |it: &Agent| self.is_in(person, &it.tenant) && self.person(person).is_some_and(|it| !it.roles.is_empty());
        self.is_guardian(person, agent) || self.is_owner(person, agent) || self.agent(agent).is_some_and(has_a_role)
    }

    /// Whether `person` may change how an agent runs: its owner, or an admin.
    pub fn operates(&self, person: &PersonId, agent: &AgentId) -> bool {
        self.is_owner(person, agent)
            || self.agent(agent).is_some_and(|it| self.has_role(person, Role::Admin, &it.tenant))
    }

    /// Whether `person` operates every agent that has the tool.
    pub fn operates_tool(&self, person: &PersonId, tool: &str) -> bool {
        let mut users = self.agents().filter(|(_, agent)| agent.envelope.tools.contains(tool)).peekable();
        users.peek().is_some() && users.all(|(id, _)| self.operates(person, id))
    }

    pub fn has_role(&self, person: &PersonId, role: Role, tenant: &Tenant) -> bool {
        self.person(person).is_some_and(|person| person.tenant == *tenant && person.roles.contains(&role))
    }

    /// The most that `person` may approve for one task, in the scope and the currency of `total`.
    pub fn mandate(&self, person: &PersonId, scope: &Scope, total: &Money) -> Option<&Money> {
        let mandates = self.person(person)?.mandates.iter();
        let covering = mandates.filter(|mandate| mandate.scope == *scope && mandate.up_to.currency == total.currency);
        covering.map(|mandate| &mandate.up_to).max_by_key(|up_to| &up_to.amount)
    }

    /// Whether `person` may use a scope themselves, or approve its use.
    pub fn commands(&self, person: &PersonId, scope: &Scope) -> bool {
        self.person(person).is_some_and(|person| {
            person.scopes.contains(scope) || person.mandates.iter().any(|mandate| mandate.scope == *scope)
        })
    }
}
