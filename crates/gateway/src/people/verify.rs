//! Binding an identity to a guardian or to a new contact, by a code. Only a guardian starts or undoes it.

use sayso_core::identity::{Attempts, CODE_LIFE, Identity, LINK_PREFIX, code_in};
use sayso_core::ids::{AgentId, Digest, PersonId};
use sayso_core::record::{Event, IdentityChange};
use sayso_core::reply::words;
use sayso_core::request::Via;
use sayso_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Binding, Sender, Standing, address_of};
use crate::commit::Order;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{Error, Gateway, Human};

const CODES_TO_AN_IDENTITY_AN_HOUR: usize = 5;
const CODES_BY_A_GUARDIAN_AN_HOUR: usize = 20;

/// By the keyed hash of its channel and code.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verification {
    by: PersonId,
    /// The agent that it makes a contact of. With none, it is for the guardian themselves.
    agent: Option<AgentId>,
    /// None for a link, which whoever holds it can use.
    expects: Option<Digest>,
    expires: Timestamp,
    failures: Attempts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Whose {
    Me,
    Contact,
}

pub struct NewVerification {
    pub whose: Whose,
    pub channel: Via,
    /// Without it, the guardian is given a long code to send from their own account.
    pub identity: Option<Identity>,
    /// For a contact, if the guardian has several.
    pub agent: Option<AgentId>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Verification)]
pub struct Started {
    pub expires: Timestamp,
    /// Only for a first pairing. A code of six digits goes to its identity and nowhere else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

impl Verification {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        now >= self.expires
    }
}

impl Gateway {
    pub async fn start_verification(&self, who: &Human, new: NewVerification) -> Result<Started, Error> {
        self.transact_as(who, |ledger, who| ledger.start_verification(who.named()?, who.via, new)).await
    }

    pub async fn resend_verification(&self, who: &Human, identity: Identity) -> Result<Started, Error> {
        self.transact_as(who, move |ledger, who| ledger.resend(who.named()?, who.via, identity)).await
    }

    /// The guardian gives the code that the identity was sent.
    pub async fn confirm_verification(&self, who: &Human, identity: Identity, code: String) -> Result<PersonId, Error> {
        let confirming = self.transact_as(who, move |ledger, who| {
            let guardian = who.named()?;
            ledger.check_guardian(guardian, who.via, None)?;
            ledger.redeem(&identity, &code_in(&code).unwrap_or_default(), Some(guardian))
        });
        confirming.await?.map(|(person, _)| person).ok_or_else(|| Error::Invalid(words::CODE_REFUSED.into()))
    }

    /// Ends an identity's open code, its binding or its block.
    pub async fn revoke_identity(&self, who: &Human, identity: Identity) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| ledger.revoke(who.named()?, who.via, &identity, None)).await
    }

    /// The built-in tool. It reaches only the contacts of the calling agent, and its result holds no code.
    pub(crate) async fn verify_for_agent(&self, order: &Order) -> Result<Value, Error> {
        let (party, prepared) = (order.party.clone(), order.prepared.clone());
        let doing = self.transact(move |ledger| {
            let (identity, guardian) = (prepared.call.identity().map_err(Error::Invalid)?, &party.person);
            if prepared.call.text("step") == "revoke" {
                return ledger
                    .revoke(guardian, Via::Mcp, &identity, Some(&party.agent))
                    .map(|()| json!({"revoked": true}));
            }
            let (channel, identity, agent) = (identity.channel, Some(identity), Some(party.agent.clone()));
            let new = NewVerification { whose: Whose::Contact, channel, identity, agent };
            Ok(json!({"sent": true, "expires": ledger.start_verification(guardian, Via::Mcp, new)?.expires}))
        });
        doing.await
    }
}

impl Ledger<'_, '_> {
    /// Someone sends a code from an identity. Gives what to tell them.
    pub fn hear_code(&mut self, from: &Identity, code: &str) -> Result<&'static str, Error> {
        Ok(match self.redeem(from, code, None)? {
            Some((_, Whose::Me)) => words::PAIRED,
            Some((_, Whose::Contact)) => words::VERIFIED,
            None => words::CODE_REFUSED,
        })
    }

    /// Whether `code` is a link that is still open. Nobody guesses one, so its holder is no flood.
    pub fn is_open_link(&mut self, channel: Via, code: &str) -> Result<bool, Error> {
        let open = self.find::<Verification>(&self.code_key(channel, code))?;
        Ok(open.is_some_and(|open| open.expects.is_none() && !open.is_spent(self.now)))
    }

    /// A link that a group has seen would pair whoever is quickest.
    pub fn burn_link(&mut self, channel: Via, code: &str) {
        self.delete::<Verification>(&self.code_key(channel, code));
    }

    fn start_verification(&mut self, by: &PersonId, via: Via, new: NewVerification) -> Result<Started, Error> {
        let NewVerification { whose, channel, identity, agent } = new;
        let agent = if whose == Whose::Contact { Some(agent.map_or_else(|| self.only_ward(by), Ok)?) } else { None };
        self.check_guardian(by, via, agent.as_ref())?;
        if !self.in_force.policy.bundle.channels.configured().any(|it| it == channel) {
            return Err(Error::Invalid(format!("the channel {channel} is not configured")));
        }
        if identity.is_none() && (whose == Whose::Contact || channel == Via::Email) {
            return Err(Error::Invalid("name the identity that the code is for".into()));
        }
        if let Some(why) = self.obstacle(by, channel, identity.as_ref(), agent.is_none())? {
            return Err(Error::Conflict(why));
        }
        self.count(&pair("codes", by), CODES_BY_A_GUARDIAN_AN_HOUR)?.map_err(too_soon)?;
        let (expects, expires) = (identity.as_ref().map(|it| self.in_force.keys.identity(it)), self.now + CODE_LIFE);
        let (code, key) = self.free_verification(channel, identity.is_none())?;
        // A new code ends the one before it.
        let (holder, now) = (expects.as_deref().map_or_else(|| pair("link", by), str::to_owned), self.now);
        let (sent, earlier) = self.change_sender(&holder, |sender| {
            let sent = expects.as_ref().map(|_| sender.codes.send(now, CODES_TO_AN_IDENTITY_AN_HOUR, true));
            (sent.unwrap_or(Ok(())), sender.awaited.replace(key.clone()))
        })?;
        sent.map_err(too_soon)?;
        if let Some(earlier) = earlier.filter(|earlier| *earlier != key)
            && self.find::<Verification>(&earlier)?.is_some_and(|earlier| earlier.expects == expects)
        {
            self.delete::<Verification>(&earlier);
        }
        let text = words::code_message(&code, by, agent.as_deref(), channel);
        self.put(&key, Verification { by: by.clone(), agent, expects, expires, failures: Attempts::default() });
        let Some(identity) = identity else {
            let event = Event::Identity {
                change: IdentityChange::CodeIssued,
                via: channel,
                person: None,
                by: Some(by.clone()),
            };
            return self.record(event, None).map(|_| Started { expires, code: Some(code) });
        };
        self.record_identity(IdentityChange::CodeIssued, &identity, None, Some(by))?;
        self.post_text(&identity, &text, None, CODE_LIFE).map(|()| Started { expires, code: None })
    }

    fn resend(&mut self, by: &PersonId, via: Via, identity: Identity) -> Result<Started, Error> {
        let open = self.awaiting(&identity)?.filter(|(_, open)| open.by == *by);
        let (_, Verification { agent, .. }) =
            open.ok_or_else(|| Error::NotFound("a verification of yours for that identity".into()))?;
        let whose = if agent.is_some() { Whose::Contact } else { Whose::Me };
        self.start_verification(
            by,
            via,
            NewVerification { whose, channel: identity.channel, identity: Some(identity), agent },
        )
    }

    /// With `only`, just what concerns that agent.
    fn revoke(&mut self, by: &PersonId, via: Via, identity: &Identity, only: Option<&AgentId>) -> Result<(), Error> {
        let (key, in_force) = (self.in_force.keys.identity(identity), self.in_force.clone());
        let is_meant = |agent: &Option<AgentId>| only.is_none() || agent.as_ref() == only;
        let open = self.awaiting(identity)?.filter(|(_, open)| open.by == *by && is_meant(&open.agent));
        let binding = self.find::<Binding>(&key)?.filter(|it| it.is_in_hands_of(by, &in_force) && is_meant(&it.agent));
        // Lifting a block is the guardian's own word, never an agent's.
        let binding = binding.filter(|it| only.is_none() || matches!(it.standing, Standing::Person(_)));
        let agent = binding.as_ref().map(|it| &it.agent).or(open.as_ref().map(|(_, open)| &open.agent));
        let missing = || match in_force.policy.person_at(identity) == Some(by) {
            true => Error::Conflict("this identity is written in the configuration; remove it there, and apply".into()),
            false => Error::NotFound("an identity that you verified or blocked".into()),
        };
        self.check_guardian(by, via, agent.ok_or_else(missing)?.as_ref())?;
        open.iter().for_each(|(code, _)| self.delete::<Verification>(code));
        let person = self.person_at(identity)?.filter(|_| binding.is_some());
        if binding.is_some() {
            self.unbind(&key)?;
        }
        self.record_identity(IdentityChange::Revoked, identity, person, Some(by))
    }

    /// Binds the identity if all is well. Otherwise it counts a failure, and does not say which.
    fn redeem(
        &mut self,
        from: &Identity,
        code: &str,
        by: Option<&PersonId>,
    ) -> Result<Option<(PersonId, Whose)>, Error> {
        let (sender, key, now) = (self.in_force.keys.identity(from), self.code_key(from.channel, code), self.now);
        let is_locked = self.find::<Sender>(&sender)?.is_some_and(|sender| sender.codes.is_locked(now));
        if let Some(mut open) = self.find::<Verification>(&key)?.filter(|open| !open.is_spent(now)) {
            let is_expected = match (&open.expects, by) {
                (None, by) => by.is_none(),
                (Some(expected), Some(by)) => *expected == sender && open.by == *by,
                // A mistyped id must not make a guardian of whoever has it, so the guardian confirms their own.
                (Some(expected), None) => *expected == sender && open.agent.is_some(),
            };
            let policy = &self.in_force.policy;
            let still_guards = open.agent.as_ref().is_none_or(|agent| policy.is_guardian(&open.by, agent));
            if is_expected
                && still_guards
                && !is_locked
                && !open.failures.is_locked(now)
                && self.obstacle(&open.by, from.channel, Some(from), open.agent.is_none())?.is_none()
            {
                self.delete::<Verification>(&key);
                self.change_sender(&sender, |sender| sender.awaited = None)?;
                let whose = if open.agent.is_some() { Whose::Contact } else { Whose::Me };
                return Ok(Some((self.bind(from, &open.by, open.agent)?, whose)));
            }
            open.failures.fail(now);
            self.put(&key, open);
        }
        // Another guardian's guesses must not lock the identity out.
        if by.is_none() || self.awaiting(from)?.is_some_and(|(_, open)| Some(&open.by) == by) {
            self.change_sender(&sender, |sender| sender.codes.fail(now))?;
            self.record_identity(IdentityChange::CodeRefused, from, None, by)?;
        }
        Ok(None)
    }

    /// A guardian's own identities can decide, so they change only through a way that can decide too.
    fn check_guardian(&self, by: &PersonId, via: Via, of: Option<&AgentId>) -> Result<(), Error> {
        let wards = self.wards(by);
        match of {
            Some(agent) if wards.contains(agent) => Ok(()),
            None if !wards.is_empty() && via == Via::Terminal => Ok(()),
            None if !wards.is_empty() => wards.iter().try_for_each(|agent| self.check_way(agent, via)),
            _ => Err(Error::Forbidden("only an agent's guardian starts, resends or revokes a verification".into())),
        }
    }

    /// Why binding would displace someone, or let in someone who is blocked.
    fn obstacle(
        &mut self,
        by: &PersonId,
        via: Via,
        of: Option<&Identity>,
        is_own: bool,
    ) -> Result<Option<String>, Error> {
        if is_own && let Some(paired) = address_of(self, &self.in_force.clone(), by, via)? {
            return Ok(Some(format!("you are paired with {paired} already; revoke that first")));
        }
        let Some(identity) = of else { return Ok(None) };
        let is_taken = self.person_at(identity)?.is_some() || self.standing_of(identity)? == Some(Standing::Blocked);
        Ok(is_taken.then(|| "that identity is someone's already, or is blocked".to_owned()))
    }

    fn awaiting(&mut self, identity: &Identity) -> Result<Option<(Digest, Verification)>, Error> {
        let sender = self.in_force.keys.identity(identity);
        let Some(key) = self.find::<Sender>(&sender)?.and_then(|sender| sender.awaited) else { return Ok(None) };
        Ok(self.find::<Verification>(&key)?.filter(|open| open.expects == Some(sender)).map(|open| (key, open)))
    }

    fn free_verification(&mut self, channel: Via, is_link: bool) -> Result<(String, Digest), Error> {
        for _ in 0..64 {
            let code = match is_link {
                true => format!("{LINK_PREFIX}{}", hex::encode(rand::random::<[u8; 16]>())),
                false => format!("{:06}", rand::random_range(0..1_000_000)),
            };
            let key = self.code_key(channel, &code);
            if self.find::<Verification>(&key)?.is_none() {
                return Ok((code, key));
            }
        }
        Err(Error::Overloaded)
    }

    fn code_key(&self, channel: Via, code: &str) -> Digest {
        self.in_force.keys.fingerprint(&["code", &channel.to_string(), code])
    }

    fn wards(&self, guardian: &PersonId) -> Vec<AgentId> {
        let policy = &self.in_force.policy;
        policy.bundle.agents.keys().filter(|agent| policy.is_guardian(guardian, agent)).cloned().collect()
    }

    fn only_ward(&self, guardian: &PersonId) -> Result<AgentId, Error> {
        match self.wards(guardian).as_slice() {
            [_, _, ..] => Err(Error::Invalid("name the agent that this contact is for".into())),
            // With none, the check of the guardian refuses.
            wards => Ok(wards.first().cloned().unwrap_or_else(|| "".into())),
        }
    }
}

fn too_soon(wait: sayso_core::time::Period) -> Error {
    Error::TooSoon(wait.rounded())
}
