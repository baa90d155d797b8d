//! What someone does on a channel: one transaction hears it once, finds out who they are, acts, and queues the reply.

use sayso_core::identity::{Identity, LINK_PREFIX, code_in};
use sayso_core::ids::{PersonId, RequestId};
use sayso_core::reply::{is_attempt, is_talk, split_code, words};
use sayso_core::request::{Choice, Request, Via};
use sayso_core::time::{Period, Timestamp};

use super::Posted;
use crate::flows::{Replied, Status, Written};
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{Error, Gateway};

/// A reply that is later than this would confuse more than it tells.
const REPLY_LIFE: Period = Period::hours(1);

pub struct Incoming {
    pub from: Identity,
    /// What they call themselves.
    pub name: String,
    pub is_private: bool,
    /// The same for each delivery of one update.
    pub delivery: String,
    pub act: Act,
}

pub enum Act {
    Press(String),
    Write { text: String, at: Timestamp, quotes: Option<String> },
}

impl Keys {
    /// Signed, so that no client can press a button that its card did not have. It fits Telegram's 64 bytes.
    pub(super) fn button(&self, request: &str, via: Via, choice: &Choice) -> String {
        let mark = choice.mark();
        format!("{request}.{mark}.{}", self.fingerprint(&["button", &via.to_string(), request, &mark]))
    }

    fn pressed(&self, data: &str, via: Via) -> Option<(RequestId, Choice)> {
        let mut parts = data.split('.');
        let (request, choice) = (parts.next()?, Choice::marked(parts.next()?)?);
        super::signed::is_same(&self.button(request, via, &choice), data).then(|| (request.into(), choice))
    }
}

impl Gateway {
    /// Gives a few words for whoever pressed a button. If it fails, the update is to be delivered again.
    pub(super) async fn hear(&self, incoming: Incoming) -> Result<Option<String>, Error> {
        match self.transact(move |ledger| ledger.hear(incoming)).await {
            // It would fail each time, and hold up all that comes after it.
            Err(error) if !error.is_passing() => {
                tracing::error!("a message from a channel was dropped: {error}");
                Ok(None)
            }
            heard => heard,
        }
    }
}

impl Ledger<'_, '_> {
    fn hear(&mut self, incoming: Incoming) -> Result<Option<String>, Error> {
        let Incoming { from, name, is_private, delivery, act } = incoming;
        let (person, via) = (self.person_at(&from)?, from.channel);
        let code = if let Act::Write { text, .. } = &act { code_in(text) } else { None };
        // Six digits from someone known are an answer, not a code.
        let code = code.filter(|code| person.is_none() || code.starts_with(LINK_PREFIX));
        let open_link = match &code {
            Some(code) if self.is_open_link(via, code)? => Some(code),
            _ => None,
        };
        let is_chatter = matches!(&act, Act::Write { text, .. } if !is_private && !is_attempt(text));
        match open_link {
            Some(link) if !is_private => self.burn_link(via, link),
            Some(_) => {}
            None if is_chatter || person.is_none() && !self.has_ear_for_stranger(&from)? => return Ok(None),
            None => {}
        }
        if !self.is_first_hearing(&from, &delivery)? {
            return Ok(None);
        }
        let (text, at, quotes) = match act {
            Act::Press(data) => return self.press(&from, person.as_ref(), is_private, &data).map(Some),
            Act::Write { text, at, quotes } => (text, at, quotes),
        };
        let (reply, about) = match (person, code) {
            (_, Some(code)) if is_private => (Some(self.hear_code(&from, &code)?.to_owned()), None),
            (Some(person), _) if is_private => self.hear_person(&person, &from, &text, at, quotes)?,
            (None, _) if is_private && !is_attempt(&text) => {
                (self.ask_for_access(&from, &name, &text)?.map(str::to_owned), None)
            }
            (person, _) => self.record_refusal(person.as_ref(), via, Some(&from), None).map(|()| (None, None))?,
        };
        reply.map_or(Ok(()), |reply| self.post_text(&from, &reply, about, REPLY_LIFE)).map(|()| None)
    }

    /// A text is for the reply router first. What is about no request goes to the channel's agent, if it has one.
    fn hear_person(
        &mut self,
        person: &PersonId,
        from: &Identity,
        text: &str,
        at: Timestamp,
        quotes: Option<String>,
    ) -> Result<(Option<String>, Option<RequestId>), Error> {
        let quoted = quotes.as_ref().map(|message| self.find(&self.in_force.keys.message(from, message)));
        let (quoted, via) = (quoted.transpose()?.flatten().map(|Posted { request, .. }| request), from.channel);
        // A reply to some other message is in turn with no request, so it needs a code.
        let at = if quotes.is_some() && quoted.is_none() { Timestamp::default() } else { at };
        let is_named = quoted.is_some() || split_code(text).is_some();
        let Replied { status, reply, request } = self.converse(person, Written { text, via, at, quoted })?;
        let bundle = &self.in_force.clone().policy.bundle;
        let is_question = status == Status::Unclear
            && text.contains('?')
            && is_talk(&split_code(text).map_or(text.to_owned(), |it| it.1));
        let about = request.as_ref().filter(|_| is_question).map(|id| self.load::<Request>(id)).transpose()?;
        let about = about
            .filter(|it| it.display_on(via).is_some() && bundle.agents.get(&it.agent).is_some_and(|it| it.explains));
        let is_for_agent = !is_named && (status == Status::NoRequest || status == Status::Unclear && is_talk(text));
        Ok(match (about, bundle.channels.agent(via)) {
            (Some(about), agent) if is_named || agent.is_none() => {
                (self.queue_turn((person, from), about.agent, text, Some(about.id))?, None)
            }
            (_, Some(agent)) if is_for_agent => (self.queue_turn((person, from), agent.clone(), text, None)?, None),
            _ if status == Status::NoRequest && is_talk(text) && self.in_force.policy.admitted_to(person).is_some() => {
                (None, None)
            }
            _ => (Some(reply), request),
        })
    }

    fn press(&mut self, from: &Identity, by: Option<&PersonId>, is_private: bool, data: &str) -> Result<String, Error> {
        let (via, pressed) = (from.channel, self.in_force.keys.pressed(data, from.channel));
        let request = pressed.as_ref().map(|(id, _)| self.find::<Request>(id)).transpose()?.flatten();
        if let (Some(by), Some(request), Some((id, choice)), true) = (by, request.clone(), pressed, is_private) {
            match self.decide(request, by, via, &choice, false) {
                Ok(resolution) if resolution.applied => return Ok(resolution.reply),
                Ok(stale) => return self.post_text(from, &stale.reply, Some(id), REPLY_LIFE).map(|()| stale.reply),
                // Slack shows nothing in response to a click, and Telegram truncates what it shows.
                Err(refusal @ (Error::NotVouchedFor(_) | Error::Invalid(_))) => {
                    let reply = words::refused(&refusal);
                    return self.post_text(from, &reply, Some(id), REPLY_LIFE).map(|()| reply);
                }
                Err(Error::NotFound(_) | Error::Forbidden(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.record_refusal(by, via, Some(from), request).map(|()| words::NOT_YOURS.to_owned())
    }
}
