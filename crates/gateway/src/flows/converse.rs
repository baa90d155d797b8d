//! A person writes in plain text. The core's router reads it; this gathers what the router needs, and acts.

use sayso_core::ids::{PersonId, RequestId};
use sayso_core::reply::{self, JUST_AFTER, Route, Scene, Subject, words};
use sayso_core::request::{Request, RequestState, Via};
use sayso_core::time::Timestamp;
use sayso_store::Span;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Status, options_of};
use crate::channels::AgentSpoke;
use crate::ledger::Ledger;
use crate::rows::{Code, Inbox, JustEnded, Look, pair};
use crate::{Error, Gateway, Human};

/// With more than this pending, only a code or a quoted card says which is meant.
const MAX_CONSIDERED: usize = 40;
const MAX_NAMED: usize = 10;
const MAX_TEXT_BYTES: usize = 16 * 1024;

pub struct Written<'a> {
    pub text: &'a str,
    pub via: Via,
    pub at: Timestamp,
    /// The request that the message it quotes is about.
    pub quoted: Option<RequestId>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Replied {
    pub status: Status,
    /// What to show the person.
    pub reply: String,
    /// The request that it is about.
    pub request: Option<RequestId>,
}

impl Gateway {
    /// The plain-text channel.
    pub async fn reply(&self, who: &Human, text: String) -> Result<Replied, Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Invalid(format!("the text is longer than {MAX_TEXT_BYTES} bytes")));
        }
        self.transact_as(who, move |ledger, who| {
            ledger.converse(who.named()?, Written { text: &text, via: who.via, at: ledger.now, quoted: None })
        })
        .await
    }
}

impl Ledger<'_, '_> {
    pub fn converse(&mut self, person: &PersonId, written: Written<'_>) -> Result<Replied, Error> {
        let (via, coded) = (written.via, reply::split_code(written.text));
        let by_code = coded.as_ref().map(|(code, _)| self.find(&pair(person, code))).transpose()?.flatten();
        let by_code = by_code.map(|Code(id)| id);
        let named = written.quoted.or(by_code.clone()).map(|id| self.subject(&id)).transpose()?;
        let named = named.filter(|named| named.request.guardian == *person);
        let text = match (&coded, &named) {
            (Some((_, rest)), Some(named)) if by_code.as_ref() == Some(&named.request.id) => rest.as_str(),
            (Some(_), None) => return self.nothing_for(person, via, written.text, words::NO_SUCH_CODE),
            _ => written.text,
        };
        if let Some(Err(why)) = named.as_ref().map(|named| self.check_way(&named.request.agent, via)) {
            return self.nothing_for(person, via, written.text, &words::refused(&why));
        }
        let (pending, is_all) = if named.is_some() { (Vec::new(), true) } else { self.pending_on(person, via)? };
        let ended = self.find::<JustEnded>(&pair(person, &via.to_string()))?.filter(|it| self.now - it.at < JUST_AFTER);
        let ended = ended.map(|it| self.subject(&it.request).map(|subject| (subject, it.elsewhere))).transpose()?;
        let just_ended = ended.as_ref().map(|(subject, elsewhere)| (subject, *elsewhere));
        // Once a model has spoken after a card, a bare `yes` may be meant for the model.
        let spoke = self.find::<AgentSpoke>(&pair(person, &via.to_string()))?;
        let is_interrupted = spoke.is_some_and(|AgentSpoke(at)| pending.iter().any(|it| it.request.created <= at));
        let written =
            Written { at: if is_interrupted { Timestamp::default() } else { written.at }, quoted: None, ..written };
        let scene =
            Scene { via, written: written.at, now: self.now, named: named.as_ref(), pending: &pending, just_ended };
        let (status, reply, about) = match if is_all { reply::route(text, &scene) } else { Route::Which } {
            Route::Decide(Subject { request, .. }, choice) => {
                match self.decide(request.clone(), person, via, &choice, true) {
                    Ok(resolution) => (resolution.status, resolution.reply, Some(request)),
                    Err(why @ (Error::Invalid(_) | Error::NotVouchedFor(_))) => {
                        (Status::Unclear, words::refused(&why), Some(request))
                    }
                    Err(error) => return Err(error),
                }
            }
            Route::AlreadyOver(Subject { request, .. }) => {
                (Status::StaleIgnored, words::already(request, request.state_at(self.now)), Some(request))
            }
            Route::Ask(subject, doubt) => {
                let card = self.load_card(&subject.request, via.shows_secrets())?.map_or_default(|card| card.text);
                (Status::Unclear, words::doubt(subject, doubt, &card, via), Some(&subject.request))
            }
            Route::Which => {
                let live =
                    pending.iter().map(|it| &it.request).filter(|it| it.state_at(self.now) == RequestState::Pending);
                let live: Vec<_> = live.take(MAX_NAMED).collect();
                (Status::Unclear, words::which(&live, !is_all || pending.len() > MAX_NAMED), None)
            }
            Route::Nothing => return self.nothing_for(person, via, written.text, words::NOTHING),
        };
        Ok(Replied { status, reply, request: about.map(|request| request.id.clone()) })
    }

    fn nothing_for(&mut self, person: &PersonId, via: Via, text: &str, reply: &str) -> Result<Replied, Error> {
        if reply::is_attempt(text) {
            self.record_refusal(Some(person), via, None, None)?;
        }
        Ok(Replied { status: Status::NoRequest, reply: reply.to_owned(), request: None })
    }

    /// Those that may be decided here, and whether that is all of them.
    fn pending_on(&mut self, person: &PersonId, via: Via) -> Result<(Vec<Subject>, bool), Error> {
        let inbox = self.list::<Inbox>(Span::prefix(&pair(person, "")), MAX_CONSIDERED + 1)?;
        let mut pending = inbox.iter().map(|(_, Inbox(id))| self.subject(id)).collect::<Result<Vec<_>, _>>()?;
        pending.retain(|subject| self.check_way(&subject.request.agent, via).is_ok());
        Ok((pending, inbox.len() <= MAX_CONSIDERED))
    }

    fn subject(&mut self, id: &RequestId) -> Result<Subject, Error> {
        let request: Request = self.load(id)?;
        Ok(Subject { options: options_of(self, &request)?, request })
    }
}
