//! Who is behind an identity on a channel. The file's word comes first, then what a verification or a guardian said.

mod access;
mod senders;
mod verify;

use sayso_core::identity::Identity;
use sayso_core::ids::{AgentId, Digest, PersonId};
use sayso_core::record::{Event, IdentityChange, Private};
use sayso_core::request::Via;
use sayso_core::time::Timestamp;
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use senders::Sender;
pub use verify::{NewVerification, Started, Verification, Whose};

use crate::catalog::InForce;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{Error, Gateway, Human};

/// By the identity's fingerprint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Binding {
    channel: Via,
    /// The id, encrypted.
    sealed: String,
    /// The agent whose guardian has the say over it. None for a guardian's own.
    agent: Option<AgentId>,
    standing: Standing,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Person(PersonId),
    Asking,
    /// May ask again after this.
    Declined(Timestamp),
    Blocked,
}

/// By person and channel: the key of their binding.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address(Digest);

/// By person: the agent that they were admitted to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact(pub AgentId);

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Identity)]
pub struct IdentityView {
    pub channel: Via,
    pub identity: String,
    /// Absent for one that is blocked.
    pub person: Option<PersonId>,
    /// `file`, `guardian`, `contact` or `blocked`.
    pub standing: &'static str,
    pub agent: Option<AgentId>,
}

impl Keys {
    pub fn identity(&self, identity: &Identity) -> Digest {
        self.fingerprint(&["identity", &identity.channel.to_string(), &identity.id])
    }
}

impl Binding {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        matches!(self.standing, Standing::Declined(until) if now >= until)
    }

    fn identity(&self, key: &str, keys: &Keys) -> Result<Identity, Error> {
        Ok(Identity { channel: self.channel, id: keys.unseal(key, &self.sealed)? })
    }

    fn is_in_hands_of(&self, guardian: &PersonId, in_force: &InForce) -> bool {
        match &self.agent {
            Some(agent) => in_force.policy.is_guardian(guardian, agent),
            None => self.standing == Standing::Person(guardian.clone()),
        }
    }
}

/// Where a person is reached in private on one channel, if that channel is configured.
pub fn address_of(
    store: &mut impl Look,
    in_force: &InForce,
    person: &str,
    via: Via,
) -> Result<Option<Identity>, Error> {
    let policy = &in_force.policy;
    let found = policy.person(person).filter(|_| policy.bundle.channels.configured().any(|it| it == via));
    let Some(found) = found else { return Ok(None) };
    if let Some(written) = found.identities().filter_map(|(_, it)| it.ok()).find(|it| it.channel == via) {
        return Ok(Some(written));
    }
    let Some(Address(key)) = store.find(&pair(person, &via.to_string()))? else { return Ok(None) };
    let identity = store.load::<Binding>(&key)?.identity(&key, &in_force.keys)?;
    Ok(policy.person_at(&identity).is_none().then_some(identity))
}

pub fn addresses_of(store: &mut impl Look, in_force: &InForce, person: &str) -> Result<Vec<Identity>, Error> {
    let channels = in_force.policy.bundle.channels.configured();
    channels.filter_map(|via| address_of(store, in_force, person, via).transpose()).collect()
}

impl Gateway {
    /// The caller's own identities, and the contacts and blocked identities of the agents that they guard.
    pub async fn identities(&self, who: &Human) -> Result<Vec<IdentityView>, Error> {
        let (in_force, who) = (self.confirm(who).await?, who.clone());
        self.store
            .read(move |reader| {
                let mut views = Vec::new();
                for (id, person) in in_force.policy.bundle.people.iter().filter(|(id, _)| who.passes(|it| it == *id)) {
                    let written = person.identities().filter_map(|(_, identity)| identity.ok());
                    views.extend(written.map(|it| IdentityView::new(it, Some(id.clone()), "file", None)));
                }
                for (key, binding) in reader.list::<Binding>(Span::all(), usize::MAX)? {
                    let (person, standing) = match (&binding.standing, &binding.agent) {
                        _ if !who.passes(|guardian| binding.is_in_hands_of(guardian, &in_force)) => continue,
                        (Standing::Person(person), None) => (Some(person.clone()), "guardian"),
                        (Standing::Person(person), Some(_)) => (Some(person.clone()), "contact"),
                        (Standing::Blocked, _) => (None, "blocked"),
                        (Standing::Asking | Standing::Declined(_), _) => continue,
                    };
                    let identity = binding.identity(&key, &in_force.keys)?;
                    views.push(IdentityView::new(identity, person, standing, binding.agent));
                }
                Ok(views)
            })
            .await
    }
}

impl Ledger<'_, '_> {
    pub fn person_at(&mut self, identity: &Identity) -> Result<Option<PersonId>, Error> {
        let in_force = self.in_force.clone();
        if let Some(person) = in_force.policy.person_at(identity) {
            return Ok(Some(person.clone()));
        }
        let Some(Standing::Person(person)) = self.standing_of(identity)? else { return Ok(None) };
        Ok((address_of(self, &in_force, &person, identity.channel)?.as_ref() == Some(identity)).then_some(person))
    }

    /// For erasure: forgets each identity that `is_meant` picks by its id or its person. A block stays.
    pub fn forget_identities(&mut self, is_meant: impl Fn(&str, Option<&PersonId>) -> bool) -> Result<(), Error> {
        for (key, binding) in self.list::<Binding>(Span::all(), usize::MAX)? {
            let person = if let Standing::Person(person) = &binding.standing { Some(person) } else { None };
            let identity = binding.identity(&key, &self.in_force.keys)?;
            match &binding.standing {
                _ if !is_meant(&identity.id, person) => {}
                Standing::Blocked => {
                    let sealed = self.in_force.keys.seal(&key, sayso_core::secrets::HIDDEN)?;
                    self.put(&key, Binding { sealed, ..binding });
                }
                _ => self.unbind(&key)?,
            }
        }
        Ok(())
    }

    /// Moves the channel bindings of `source` to `target`. Where `target` has one already, that of `source` is removed.
    pub(crate) fn move_bindings(&mut self, source: &PersonId, target: &PersonId) -> Result<(), Error> {
        for (source_address, Address(key)) in self.list::<Address>(Span::prefix(&pair(source, "")), usize::MAX)? {
            let binding = self.load::<Binding>(&key)?;
            let target_address = pair(target, &binding.channel.to_string());
            self.delete::<Address>(&source_address);
            if self.find::<Address>(&target_address)?.is_some() {
                self.delete::<Binding>(&key);
            } else {
                self.put(&key, Binding { standing: Standing::Person(target.clone()), ..binding });
                self.put(&target_address, Address(key));
            }
        }
        Ok(())
    }

    fn standing_of(&mut self, identity: &Identity) -> Result<Option<Standing>, Error> {
        let binding = self.find::<Binding>(&self.in_force.keys.identity(identity))?;
        Ok(binding.filter(|binding| !binding.is_spent(self.now)).map(|binding| binding.standing))
    }

    fn set_standing(&mut self, identity: &Identity, agent: Option<AgentId>, standing: Standing) -> Result<(), Error> {
        let key = self.in_force.keys.identity(identity);
        self.unbind(&key)?;
        let sealed = self.in_force.keys.seal(&key, &identity.id)?;
        self.put(&key, Binding { channel: identity.channel, sealed, agent, standing });
        Ok(())
    }

    /// Binds an identity to the guardian `by`, or with `agent` to a new contact of that agent.
    fn bind(&mut self, identity: &Identity, by: &PersonId, agent: Option<AgentId>) -> Result<PersonId, Error> {
        let person = if agent.is_some() { self.new_id("con") } else { by.clone() };
        let address = pair(&person, &identity.channel.to_string());
        // One that the file has since overruled.
        self.find(&address)?.map_or(Ok(()), |Address(old)| self.unbind(&old))?;
        self.set_standing(identity, agent.clone(), Standing::Person(person.clone()))?;
        self.put(&address, Address(self.in_force.keys.identity(identity)));
        self.record_identity(IdentityChange::Bound, identity, Some(person.clone()), Some(by))?;
        match agent {
            Some(agent) => {
                self.put(&person, Contact(agent));
                self.reload(|_| ())?;
            }
            None => self.readdress_requests(Some(&person))?,
        }
        Ok(person)
    }

    fn unbind(&mut self, key: &str) -> Result<(), Error> {
        let Some(Binding { channel, agent, standing, .. }) = self.find(key)? else { return Ok(()) };
        self.delete::<Binding>(key);
        let Standing::Person(person) = standing else { return Ok(()) };
        self.delete::<Address>(&pair(&person, &channel.to_string()));
        if agent.is_none() {
            return self.readdress_requests(Some(&person));
        }
        self.delete::<Contact>(&person);
        self.reload(|_| ())
    }

    fn record_identity(
        &mut self,
        change: IdentityChange,
        identity: &Identity,
        person: Option<PersonId>,
        by: Option<&PersonId>,
    ) -> Result<(), Error> {
        let event = Event::Identity { change, via: identity.channel, person, by: by.cloned() };
        self.record(event, Private::identity(&identity.id)).map(drop)
    }
}

impl IdentityView {
    fn new(identity: Identity, person: Option<PersonId>, standing: &'static str, agent: Option<AgentId>) -> Self {
        Self { channel: identity.channel, identity: identity.id, person, standing, agent }
    }
}
