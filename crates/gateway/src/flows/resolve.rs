//! The one function that resolves a request, and what follows from each kind.

use sayso_core::action::{Action, ActionState, Approval};
use sayso_core::ids::{PersonId, RequestId};
use sayso_core::json::{Json, tool_result};
use sayso_core::record::{Event, Private};
use sayso_core::reply::words;
use sayso_core::request::{Choice, Request, RequestKind, RequestState, Via};
use sayso_core::task::Task;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::cards::waiting_key;
use super::options_of;
use crate::Error;
use crate::channels::CardStage;
use crate::events::Topic;
use crate::ledger::Ledger;
use crate::rows::{Deadline, Due, Inbox, JustEnded, Look, Waiting, pair};

const MAX_WORDS_BYTES: usize = 8 * 1024;

#[derive(Debug, Serialize, ToSchema)]
pub struct Resolution {
    pub applied: bool,
    pub status: Status,
    /// What the request is now, whoever made it so.
    pub state: RequestState,
    /// What happened, in words.
    pub reply: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Applied,
    /// The request was already resolved, or had expired.
    StaleIgnored,
    Unclear,
    NoRequest,
}

pub struct Answer {
    wanted: RequestState,
    by: Option<PersonId>,
    via: Via,
    /// A rejection's reason, or the answer to a question.
    words: Option<String>,
    choice: Option<Choice>,
    is_text: bool,
}

impl Answer {
    pub fn by_sayso(wanted: RequestState) -> Self {
        Self { wanted, by: None, via: Via::Gateway, words: None, choice: None, is_text: false }
    }
}

impl Ledger<'_, '_> {
    /// Every door and channel decides through this. It writes nothing before a refusal.
    pub fn decide(
        &mut self,
        request: Request,
        by: &PersonId,
        via: Via,
        choice: &Choice,
        is_text: bool,
    ) -> Result<Resolution, Error> {
        if request.guardian != *by
            || request.state == RequestState::Pending && !self.in_force.policy.still_guards(&request)
        {
            return Err(Error::NotFound("that request".into()));
        }
        let mut state = request.state;
        let mut applied = false;
        if state == RequestState::Pending {
            self.check_way(&request.agent, via)?;
            if self.is_stale(by)? {
                return Err(Error::NotVouchedFor("sign in to the console again first".into()));
            }
            let (wanted, words) = request.kind.outcome(choice, &options_of(self, &request)?).map_err(Error::Invalid)?;
            if words.as_ref().is_some_and(|words| words.len() > MAX_WORDS_BYTES) {
                return Err(Error::Invalid(format!("a reason or an answer has at most {MAX_WORDS_BYTES} bytes")));
            }
            if *choice == Choice::Approve && request.kind == RequestKind::Approval && self.now < request.expires {
                self.check_approval(&request, via)?;
            }
            let answer = Answer { wanted, by: Some(by.clone()), via, words, choice: Some(choice.clone()), is_text };
            state = self.end_request(request.clone(), answer)?;
            applied = state == wanted;
        }
        let (status, reply) = match &request.person {
            _ if !applied => (Status::StaleIgnored, words::already(&request, state)),
            Some(person) if state == RequestState::Approved && self.is_stale(person)? => {
                (Status::Applied, words::describe_deferred_approval(&request, person))
            }
            _ => (Status::Applied, words::applied(&request, choice)),
        };
        Ok(Resolution { applied, status, state, reply })
    }

    pub fn check_way(&self, agent: &str, via: Via) -> Result<(), Error> {
        let ways = self.in_force.policy.agent(agent).and_then(|agent| agent.decide_via.as_ref());
        match ways.filter(|ways| !ways.contains(&via)) {
            None => Ok(()),
            Some(ways) => {
                let ways: Vec<_> = ways.iter().map(|way| way.in_words()).collect();
                Err(Error::Forbidden(format!("the guardian of {agent} decides only {}", ways.join(" or "))))
            }
        }
    }

    /// Resolves a request of any kind, if it is still pending, and does what follows. Gives what it now is.
    pub fn end_request(&mut self, mut request: Request, answer: Answer) -> Result<RequestState, Error> {
        let Some(id) = request.action.clone() else {
            if self.close(&mut request, None, &answer)? {
                let choice = answer.choice.as_ref().filter(|_| request.state == answer.wanted);
                self.settle_access(&mut request, choice)?;
            }
            return Ok(request.state);
        };
        let mut action: Action = self.load(&id)?;
        let mut task = self.load(&action.task)?;
        if self.close(&mut request, Some(&mut action), &answer)? {
            self.follow(&request, &mut task, &mut action, answer)?;
            self.save_task(task);
            self.save_action(action)?;
        }
        Ok(request.state)
    }

    /// Ends a pending action that Sayso will not run, approved or not, and says why to those concerned.
    pub fn withdraw(&mut self, task: &mut Task, action: &mut Action, why: &str) -> Result<(), Error> {
        self.take_back(action.request.clone(), action)?;
        action.told = Some(self.record_action(action, Event::Withdrawn {}, Private::reason(Some(why.to_owned())))?);
        if let Some(approval) = action.approval() {
            let text = format!(
                "{} was approved, but withdrawn before it ran. `sayso why {}` says why.",
                action.tool, action.id
            );
            for person in std::collections::BTreeSet::from([&approval.by, &action.party.person]) {
                self.notify(person, task, Some(&action.id), text.clone())?;
            }
        }
        self.abandon(task, action, ActionState::Withdrawn)
    }

    /// Withdraws one of an action's requests, if it is pending, and leaves the action as it is.
    pub fn take_back(&mut self, request: Option<RequestId>, action: &mut Action) -> Result<(), Error> {
        let Some(mut request) = request.map(|id| self.load(&id)).transpose()? else { return Ok(()) };
        self.close(&mut request, Some(action), &Answer::by_sayso(RequestState::Withdrawn)).map(drop)
    }

    /// The compare-and-swap, with its record. True only for the call that resolved it.
    pub(super) fn close(
        &mut self,
        request: &mut Request,
        action: Option<&mut Action>,
        answer: &Answer,
    ) -> Result<bool, Error> {
        let Some(outcome) = request.resolve(answer.wanted, self.now) else { return Ok(false) };
        let (id, heeded) = (request.id.clone(), outcome == answer.wanted);
        let event = Event::Resolved {
            request: id.clone(),
            outcome,
            by: answer.by.clone().filter(|_| heeded),
            via: answer.via,
            shown_for: request.shown_for(answer.via, self.now),
            fatigue: request.suggests_fatigue(answer.via, self.now),
        };
        request.resolved_via = Some(answer.via);
        let stage = CardStage::of_request(request, action.as_deref());
        self.record_request(request, action, event, Private::reason(answer.words.clone().filter(|_| heeded)))?;
        self.delete::<Inbox>(&pair(&request.guardian, &id));
        if request.kind.stands_alone() {
            self.delete::<Deadline>(&Due::at(request.expires, &id));
        }
        let counter_key = waiting_key(&request.agent, request.kind, request.person.as_ref());
        self.update(&counter_key, |Waiting(count)| *count = count.saturating_sub(1))?;
        for display in &mut request.displays {
            let (at, elsewhere) = (self.now.min(request.expires), !(answer.is_text && answer.via == display.via));
            let key = pair(&request.guardian, &display.via.to_string());
            self.put(&key, JustEnded { request: id.clone(), at, elsewhere });
            self.post_closing(&id, display, words::ending(outcome, request.resolved_via), stage)?;
        }
        self.put(&id, request.clone());
        self.announce_request(Topic::RequestResolved, request).map(|()| true)
    }

    fn follow(&mut self, request: &Request, task: &mut Task, action: &mut Action, answer: Answer) -> Result<(), Error> {
        let ended = match (request.kind, request.state, answer.by, answer.choice) {
            (RequestKind::Outcome, RequestState::Answered, by, Some(Choice::Option(at))) => {
                return self.settle(task, action, at == 0, by, Private::default());
            }
            (RequestKind::Outcome, ..) => return Ok(()),
            (_, RequestState::Approved, Some(by), _) => {
                action.approve(Approval { by, fresh_until: self.now + (request.expires - request.created) }, self.now);
                self.effects.due.push(action.id.clone());
                return Ok(());
            }
            (_, RequestState::Answered, ..) => {
                let said = answer.words.map_or_else(|| json!({"skipped": true}), |words| json!({"answer": words}));
                let private = Private { result: Some(Json::of(&tool_result(said))), ..Private::default() };
                let event = Event::Outcome { state: ActionState::Succeeded, no_effect: false, side_effect: false };
                action.told = Some(self.record_action(action, event, Some(private))?);
                action.end_unsent(ActionState::Succeeded);
                task.stop_waiting(&action.id, self.now);
                return Ok(());
            }
            (_, RequestState::Rejected, ..) => ActionState::Rejected,
            (_, RequestState::Expired, ..) => ActionState::Expired,
            _ => ActionState::Withdrawn,
        };
        action.told = action.records.last().copied();
        self.abandon(task, action, ended)
    }

    fn abandon(&mut self, task: &mut Task, action: &mut Action, state: ActionState) -> Result<(), Error> {
        action.end_unsent(state);
        task.stop_waiting(&action.id, self.now);
        self.release(task, action)
    }
}
