//! Person aliases: an identity provider can give one human several ids.

use std::sync::Arc;

use super::Policy;
use crate::ids::PersonId;

impl Policy {
    /// Returns the canonical id of `person`, which is `person` itself unless it is an alias.
    pub fn resolve_person<'a>(&'a self, mut person: &'a str) -> &'a str {
        while let Some(target) = self.person_aliases.get(person) {
            person = target;
        }
        person
    }

    pub fn is_same_person(&self, first: &str, second: &str) -> bool {
        self.resolve_person(first) == self.resolve_person(second)
    }

    /// Agents that name `alias` as their guardian or owner get the canonical id instead.
    pub(super) fn add_person_alias(&mut self, alias: PersonId, target: &PersonId) {
        let canonical = PersonId::from(self.resolve_person(target));
        // Skipping a self-reference keeps the alias map acyclic.
        if canonical == alias {
            return;
        }
        if self.agents.values().any(|agent| agent.guardian == alias || agent.owner == alias) {
            let agents = Arc::make_mut(&mut self.agents).values_mut();
            let references = agents.flat_map(|agent| [&mut agent.guardian, &mut agent.owner]);
            references.filter(|person| **person == alias).for_each(|person| *person = canonical.clone());
        }
        Arc::make_mut(&mut self.staff).remove(&alias);
        Arc::make_mut(&mut self.person_aliases).insert(alias, canonical);
    }
}
