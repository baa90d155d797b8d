//! Messages for an agent. Each waits in the store, then runs once, in a task of its own under its sender's trust.

use std::collections::HashSet;

use sayso_core::identity::Identity;
use sayso_core::ids::{AgentId, PersonId, RequestId};
use sayso_core::reply::words;
use sayso_core::request::Via;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde::{Deserialize, Serialize};

use super::Parcel;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{Error, Gateway, OpenedTask};

const TURN_LIFE: Period = Period::hours(1);
/// Longer than a turn usually waits for a model and for an approval.
const UNANSWERED_AFTER: Period = Period::minutes(45);
/// It must outlast the outage that it tells of.
const UNANSWERED_LIFE: Period = Period::days(1);
const LOOKED_AT: usize = 500;
/// Each turn has a task's whole budget, so this bounds what one person can spend.
const TURNS_AN_HOUR: usize = 60;
const GUARDIANS_TURNS_AN_HOUR: usize = 600;
const MAX_PARTS: usize = 8;

/// By number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Queued {
    person: PersonId,
    agent: AgentId,
    via: Via,
    /// The sender's id and their text, encrypted.
    from: String,
    text: String,
    /// The request that it asks to have explained.
    about: Option<RequestId>,
    at: Timestamp,
}

/// By person and channel: when a model's words last went there.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentSpoke(pub Timestamp);

pub struct Turn {
    pub task: OpenedTask,
    pub from: Identity,
    pub text: String,
    /// The card that it asks about. That turn has no tools and no history.
    pub card: Option<String>,
    /// The key of the parcel that tells the sender if no answer comes.
    unanswered: String,
}

impl Gateway {
    /// The oldest turn of anyone who is not `busy`. It is struck off first: one that a crash cuts short is not run again.
    pub async fn next_turn(&self, busy: HashSet<PersonId>) -> Result<Option<Turn>, Error> {
        if !self.leads() {
            return Ok(None);
        }
        let queued = self.store.read(|reader| reader.list::<Queued>(Span::all(), LOOKED_AT)).await?;
        let Some((key, _)) = queued.into_iter().find(|(_, turn)| !busy.contains(&turn.person)) else { return Ok(None) };
        self.transact(move |ledger| ledger.begin_turn(&key)).await
    }

    /// Sends a turn's sender its last words: the agent's own, or Sayso's about the turn.
    pub async fn answer_turn(&self, turn: &Turn, text: &str, is_agents: bool) -> Result<(), Error> {
        let (to, person, agent) = (turn.from.clone(), turn.task.task.person.clone(), &turn.task.task.agent);
        let room = self.adapter(to.channel).map_err(Error::Internal)?.room(false);
        let heading = if turn.card.is_some() { words::MODELS_READING.to_owned() } else { format!("{agent}:") };
        let parts = if is_agents { words::in_parts(&heading, text, room, MAX_PARTS) } else { vec![text.to_owned()] };
        let unanswered = turn.unanswered.clone();
        self.transact(move |ledger| {
            ledger.delete::<Parcel>(&unanswered);
            // The identity may have changed hands during the turn.
            if ledger.person_at(&to)?.as_ref() == Some(&person) {
                if is_agents {
                    ledger.put(&pair(&person, &to.channel.to_string()), AgentSpoke(ledger.now));
                }
                parts.iter().try_for_each(|part| ledger.post_text(&to, part, None, TURN_LIFE))?;
            }
            Ok(())
        })
        .await
    }

    /// Tells a turn's sender that it waits for a decision. Its answer is still owed.
    pub async fn say_turn_waits(&self, turn: &Turn) -> Result<(), Error> {
        let (to, person) = (turn.from.clone(), turn.task.task.person.clone());
        self.transact(move |ledger| match ledger.person_at(&to)? == Some(person) {
            true => ledger.post_text(&to, words::TURN_WAITING, None, TURN_LIFE),
            false => Ok(()),
        })
        .await
    }
}

impl Ledger<'_, '_> {
    /// Gives what to tell the sender now, if anything.
    pub(super) fn queue_turn(
        &mut self,
        (person, from): (&PersonId, &Identity),
        agent: AgentId,
        text: &str,
        about: Option<RequestId>,
    ) -> Result<Option<String>, Error> {
        let is_guardian = self.in_force.policy.is_guardian(person, &agent);
        if let Err(wait) =
            self.count(&pair("turns", person), if is_guardian { GUARDIANS_TURNS_AN_HOUR } else { TURNS_AN_HOUR })?
        {
            return Ok(Some(words::too_many(wait)));
        }
        let (key, keys) = (format!("{:016x}", self.next_serial()?), &self.in_force.keys);
        let (via, from, text) = (from.channel, keys.seal(&key, &from.id)?, keys.seal(&key, text)?);
        self.put(&key, Queued { person: person.clone(), agent, via, from, text, about, at: self.now });
        Ok(None)
    }

    /// For erasure: drops the turns of `person`, and those whose text or sender `holds` picks.
    pub fn forget_turns(&mut self, person: Option<&PersonId>, holds: impl Fn(&str) -> bool) -> Result<(), Error> {
        for (key, turn) in self.list::<Queued>(Span::all(), usize::MAX)? {
            let (from, text) =
                (self.in_force.keys.unseal(&key, &turn.from)?, self.in_force.keys.unseal(&key, &turn.text)?);
            if person == Some(&turn.person) || holds(&from) || holds(&text) {
                self.delete::<Queued>(&key);
            }
        }
        Ok(())
    }

    fn begin_turn(&mut self, key: &str) -> Result<Option<Turn>, Error> {
        let Some(Queued { person, agent, via, from, text, about, at }) = self.find(key)? else { return Ok(None) };
        self.delete::<Queued>(key);
        let (from, text) = (
            Identity { channel: via, id: self.in_force.keys.unseal(key, &from)? },
            self.in_force.keys.unseal(key, &text)?,
        );
        let card = about
            .map(|id| self.load(&id).and_then(|request| self.load_card(&request, via.shows_secrets())))
            .transpose()?;
        if self.now - at > TURN_LIFE || self.person_at(&from)?.as_ref() != Some(&person) || matches!(card, Some(None)) {
            return Ok(None);
        }
        match self.open_for(&person, agent, text.clone(), Default::default()) {
            Ok(task) => {
                let due = self.now + UNANSWERED_AFTER;
                let unanswered = self.post_text_at(due, &from, words::TURN_UNANSWERED, None, UNANSWERED_LIFE)?;
                Ok(Some(Turn { task, from, text, card: card.flatten().map(|card| card.text), unanswered }))
            }
            Err(Error::Forbidden(_)) => self.post_text(&from, words::AGENT_AWAY, None, TURN_LIFE).map(|()| None),
            Err(error) => Err(error),
        }
    }
}

impl Queued {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        now - self.at > TURN_LIFE
    }
}
