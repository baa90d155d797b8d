//! Lists of tasks and actions, newest first, by tenant and by agent, so that no page has to search the log.

use sayso_core::authority::Party;
use sayso_core::config::Role;
use sayso_core::ids::{AgentId, PersonId, newest_first};
use sayso_core::policy::Policy;
use sayso_store::{Reader, Span};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::ledger::Ledger;
use crate::rows::{Kept, Table};
use crate::{Error, Human};

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Tasks,
    Halted,
    Unknown,
    Scored,
    Unreviewed,
    Candidates,
}

/// By list, circle and id.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing(SmolStr);

/// One tenant, agent or person, as the start of a key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Circle(String);

impl Circle {
    pub fn tenant(tenant: &str) -> Self {
        // Unlike other names, a tenant's may hold a slash.
        Self(format!("t{}", hex::encode(tenant)))
    }

    pub fn agent(agent: &str) -> Self {
        Self(format!("a{agent}"))
    }

    pub fn person(person: &str) -> Self {
        Self(format!("p{person}"))
    }

    pub fn key(&self, rest: &str) -> String {
        format!("{}/{rest}", self.0)
    }

    /// All that the caller looks after.
    pub fn overseen(policy: &Policy, who: &Human) -> Vec<Self> {
        Self::of(policy, who, &[Role::Admin, Role::Auditor], Policy::oversees)
    }

    /// All whose evidence the caller may read.
    pub fn readable(policy: &Policy, who: &Human) -> Vec<Self> {
        Self::of(policy, who, &[Role::Auditor], Policy::is_guardian)
    }

    fn of(policy: &Policy, who: &Human, roles: &[Role], has: fn(&Policy, &PersonId, &AgentId) -> bool) -> Vec<Self> {
        let Some(id) = &who.person else {
            let tenants: std::collections::BTreeSet<_> = policy.agents().map(|(_, agent)| &agent.tenant).collect();
            return tenants.into_iter().map(|tenant| Self::tenant(tenant)).collect();
        };
        let role = policy.person(id).filter(|person| roles.iter().any(|role| person.roles.contains(role)));
        let tenant = role.map(|person| &person.tenant);
        let own = policy.agents().filter(|(agent, it)| Some(&it.tenant) != tenant && has(policy, id, agent));
        own.map(|(agent, _)| Self::agent(agent)).chain(tenant.map(|tenant| Self::tenant(tenant))).collect()
    }
}

impl List {
    fn key(self, circle: &Circle, rest: &str) -> String {
        let name = match self {
            Self::Tasks => "tasks",
            Self::Halted => "halted",
            Self::Unknown => "unknown",
            Self::Scored => "scored",
            Self::Unreviewed => "unreviewed",
            Self::Candidates => "candidates",
        };
        format!("{name}/{}", circle.key(rest))
    }

    /// The rows of the latest entries in any of `circles`, before the id `before` if there is one.
    pub fn latest<T: Table>(
        self,
        reader: &mut Reader<'_>,
        circles: &[Circle],
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<T>, Error> {
        let span = |circle| {
            let all = Span::prefix(&self.key(circle, ""));
            before.into_iter().fold(all, |all, id| all.after(&self.key(circle, &newest_first(&id.replace('\0', "")))))
        };
        let found = reader.scan::<Kept<Listing>>(&circles.iter().map(span).collect::<Vec<_>>(), limit)?;
        let ids: std::collections::BTreeSet<_> = found.into_iter().map(|(_, Kept(Listing(id)))| id).collect();
        let rows = reader.get_many::<Kept<T>>(ids.iter().rev().take(limit).map(|id| &**id))?;
        Ok(rows.into_iter().flatten().map(|row| row.0).collect())
    }

    pub fn count(self, reader: &mut Reader<'_>, circle: &Circle, limit: usize) -> Result<usize, Error> {
        Ok(reader.count::<Kept<Listing>>(Span::prefix(&self.key(circle, "")), limit)?)
    }
}

impl Ledger<'_, '_> {
    pub fn set_listed(&mut self, list: List, party: &Party, id: &str, is_listed: bool) {
        let own = (list == List::Tasks).then(|| Circle::person(&party.person));
        for circle in [Circle::tenant(&party.tenant), Circle::agent(&party.agent)].iter().chain(&own) {
            let key = list.key(circle, &newest_first(id));
            if is_listed { _ = self.put(&key, Listing(id.into())) } else { self.delete::<Listing>(&key) }
        }
    }
}
