//! Maps all of a human's tokens to one person, at providers whose `sub` differs between tokens.
//!
//! A new person gets the provider's stable id. A person whom the store or the configuration already knows by a `sub`
//! keeps that id, so nothing stored under it has to move, and their other ids become aliases of it.

use sayso_core::config::{Membership, Oidc, Subject};
use sayso_core::ids::PersonId;
use sayso_core::policy::Policy;
use serde_json::Value;

use super::Staff;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{Error, Gateway};

/// Of two ids of one human, the one with the higher rank stays canonical, because more depends on it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Unknown,
    /// An agent names it, but it has never signed in.
    Configured,
    SignedIn,
    Owner,
    Guardian,
    /// It has an entry under `[people]`.
    Declared,
}

impl Gateway {
    /// Returns the subject of verified `claims`, with `person` set to the canonical id.
    pub(super) async fn resolve_subject(&self, oidc: &Oidc, claims: &Value) -> Result<Subject, Error> {
        let subject = oidc.read_subject(claims).map_err(Error::NotVouchedFor)?;
        self.transact(move |ledger| Ok(Subject { person: ledger.link_person_ids(&subject)?, ..subject })).await
    }
}

impl Ledger<'_, '_> {
    /// Returns the canonical id of `subject`, after merging the ids that it shows to be one human's.
    fn link_person_ids(&mut self, subject: &Subject) -> Result<PersonId, Error> {
        let in_force = self.in_force.clone();
        let policy = &in_force.policy;
        let by_subject = PersonId::from(policy.resolve_person(&subject.person));
        let Some(stable_id) = &subject.stable_id else { return Ok(by_subject) };
        let by_stable_id = PersonId::from(policy.resolve_person(stable_id));
        if by_subject == by_stable_id {
            return Ok(by_stable_id);
        }
        let subject_rank = self.rank_person_id(policy, &by_subject)?;
        let stable_rank = self.rank_person_id(policy, &by_stable_id)?;
        // A login can be reassigned, and its next holder must not become the previous one.
        let is_reassigned = self.is_held_by_another(&subject.person, stable_id)?;
        if subject_rank == Rank::Unknown || is_reassigned {
            return Ok(by_stable_id);
        }
        if stable_rank == Rank::Declared && subject_rank == Rank::Declared {
            return Err(Error::Forbidden(format!(
                "`{by_subject}` and `{by_stable_id}` are one human at the identity provider; remove one from [people]"
            )));
        }
        let (alias, canonical) =
            if subject_rank > stable_rank { (by_stable_id, by_subject) } else { (by_subject, by_stable_id) };
        self.merge_person(&alias, &canonical, stable_id).map(|()| canonical)
    }

    fn is_held_by_another(&mut self, person: &PersonId, stable_id: &PersonId) -> Result<bool, Error> {
        let holder = self.find::<Staff>(person)?.and_then(|staff| staff.stable_id);
        Ok(holder.is_some_and(|holder| holder != *stable_id))
    }

    fn rank_person_id(&mut self, policy: &Policy, person: &PersonId) -> Result<Rank, Error> {
        let is_guardian = policy.agents().any(|(_, agent)| agent.guardian == *person);
        let is_owner = policy.agents().any(|(_, agent)| agent.owner == *person);
        let has_signed_in = self.find::<Staff>(person)?.is_some();
        Ok(match has_signed_in {
            _ if policy.bundle.people.contains_key(person) => Rank::Declared,
            true if is_guardian => Rank::Guardian,
            true if is_owner => Rank::Owner,
            true => Rank::SignedIn,
            false if is_guardian || is_owner => Rank::Configured,
            false => Rank::Unknown,
        })
    }

    /// Makes `alias` a second id of `canonical`, which takes over its memories, channel bindings and pending requests.
    fn merge_person(&mut self, alias: &PersonId, canonical: &PersonId, stable_id: &PersonId) -> Result<(), Error> {
        let alias_rank = self.rank_person_id(&self.in_force.clone().policy, alias)?;
        let membership = Membership { alias_of: Some(canonical.clone()), ..Membership::default() };
        self.record_membership(alias, &membership)?;
        self.put(alias, Staff::new_alias(membership, stable_id.clone()));
        if alias_rank == Rank::Unknown {
            return Ok(());
        }
        self.move_memories(alias, canonical)?;
        self.move_bindings(alias, canonical)?;
        self.reload(|_| ())?;
        self.revoke_lapsed_permissions()?;
        self.readdress_requests(None)
    }
}
