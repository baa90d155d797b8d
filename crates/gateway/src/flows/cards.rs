//! Raising a request: gathering what its card shows, and filing it for the guardian.

use sayso_core::action::Action;
use sayso_core::call::Proposal;
use sayso_core::card::{self, Card, MAX_READS, Read};
use sayso_core::checks::Verdict;
use sayso_core::ids::{ActionId, AgentId, Digest, PersonId, RecordId, RequestId};
use sayso_core::json::Json;
use sayso_core::policy::ToolKind;
use sayso_core::record::{Event, Private};
use sayso_core::request::{OUTCOME_OPTIONS, Request, RequestKind, RequestState, code};
use sayso_core::task::{Envelope, Task};
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde_json::{Value, json};

use super::decide::Gathered;
use super::lookups::Lookups;
use super::{Answer, options_of};
use crate::Error;
use crate::events::Topic;
use crate::ledger::Ledger;
use crate::rows::{Code, Deadline, Due, Inbox, Look, Waiting, pair};

/// A code is not given out again until its last request has been over for this long.
const CODE_REST: Period = Period::days(30);
/// Per agent, for each kind of request that Sayso raises itself.
const MAX_STANDING_ALONE: u32 = 20;
/// Bounds the search for one session's reads among those of a shared task.
const MAX_SCANNED_READS: usize = 200;

/// What a card tells of its task.
pub struct History {
    prompt: Option<String>,
    reads: Vec<Read>,
    more_reads: bool,
}

/// A request with its guardian, its code and its deadline, which its card has yet to be written for.
pub struct Draft {
    kind: RequestKind,
    agent: AgentId,
    guardian: PersonId,
    pub code: String,
    pub expires: Timestamp,
    pub options: Vec<String>,
    pub stranger: Option<Digest>,
}

impl Ledger<'_, '_> {
    /// For an action that escalated.
    pub fn raise_request(
        &mut self,
        task: &mut Task,
        action: &mut Action,
        case: &Gathered,
        verdict: &Verdict,
        lookups: Lookups,
    ) -> Result<(), Error> {
        let (call, party) = (&case.prepared.call, &action.party);
        let asks = call.kind() == Some(ToolKind::AskGuardian);
        let kind = if asks { RequestKind::Question } else { RequestKind::Approval };
        let mut draft = self.draft(kind, &party.agent)?.ok_or_else(|| Error::internal("the agent is gone"))?;
        draft.expires = draft.expires.min(self.now + self.need::<Envelope>(&task.id)?.limits.approval_ttl);
        let (code, expires) = (&draft.code, draft.expires);
        let text = if asks {
            let options = call.proposal.parsed.get("options").and_then(Value::as_array).into_iter().flatten();
            draft.options = options.filter_map(Value::as_str).map(str::to_owned).collect();
            card::question(code, party, call.text("question"), &draft.options, expires)
        } else {
            let Lookups { preview, pins, history: History { prompt, reads, more_reads }, .. } = lookups;
            let (prompt, findings) = (prompt.as_deref(), verdict.findings());
            Card {
                code,
                party,
                prompt,
                call,
                findings,
                trace: &case.facts.trace,
                preview,
                pins,
                reads,
                more_reads,
                expires,
            }
            .to_string()
        };
        (action.lookups, action.pinned, action.due) = (lookups.actions, lookups.pinned, Some(expires));
        task.start_waiting(action.id.clone(), self.now);
        self.file_request(draft, text, Some(action))?;
        self.announce_action(Topic::ActionWaiting, action)
    }

    /// Past the limit the guardian has only the notice.
    pub fn ask_about_outcome(&mut self, action: &mut Action, why: &str) -> Result<(), Error> {
        let draft = self.draft(RequestKind::Outcome, &action.party.agent)?.filter(|_| !action.erased);
        let Some((mut draft, proposed)) = draft.zip(action.records.first().copied()) else { return Ok(()) };
        let arguments = self.read(proposed)?.private.arguments.and_then(|json| json.parse().ok());
        let text = card::outcome(&draft.code, action, arguments.as_ref(), why, draft.expires);
        draft.options = OUTCOME_OPTIONS.map(str::to_owned).into();
        self.file_request(draft, text, Some(action))
    }

    /// None if the agent is gone, or its guardian has enough of this kind waiting.
    pub fn draft(&mut self, kind: RequestKind, agent: &AgentId) -> Result<Option<Draft>, Error> {
        let in_force = self.in_force.clone();
        let Some(found) = in_force.policy.agent(agent) else { return Ok(None) };
        if kind.stands_alone() {
            let Waiting(pending_count) = self.find(&waiting_key(agent, kind, None))?.unwrap_or_default();
            if pending_count >= MAX_STANDING_ALONE {
                return Ok(None);
            }
        }
        let (guardian, expires) = (found.guardian.clone(), self.now + found.envelope.limits.approval_ttl);
        let code = self.free_code(&guardian)?;
        Ok(Some(Draft { kind, agent: agent.clone(), guardian, code, expires, options: Vec::new(), stranger: None }))
    }

    pub fn file_request(&mut self, draft: Draft, text: String, mut action: Option<&mut Action>) -> Result<(), Error> {
        let Draft { kind, agent, guardian, code, expires, options, stranger } = draft;
        let id: RequestId = self.new_id("req");
        self.put(&pair(&guardian, &code), Code(id.clone()));
        self.put(&pair(&guardian, &id), Inbox(id.clone()));
        let person = action.as_ref().map(|action| action.party.person.clone());
        self.update(&waiting_key(&agent, kind, person.as_ref()), |Waiting(count)| *count += 1)?;
        if kind.stands_alone() {
            self.put(&Due::at(expires, &id), Deadline(id.clone()));
        }
        if let Some(action) = &mut action {
            *(if kind.stands_alone() { &mut action.question } else { &mut action.request }) = Some(id.clone());
        }
        let event = Event::Requested { request: id.clone(), guardian: guardian.clone(), expires, asks: kind };
        let mut request = Request {
            id: id.clone(),
            code,
            kind,
            action: action.as_ref().map(|action| action.id.clone()),
            person,
            tool: action.as_ref().map(|action| action.tool.clone()),
            value: action.as_ref().and_then(|action| action.value.clone()),
            agent,
            guardian,
            created: self.now,
            expires,
            card: 0,
            state: RequestState::Pending,
            resolved_via: None,
            displays: Vec::new(),
            posted: Vec::new(),
            stranger,
            records: Vec::new(),
        };
        let content = (!options.is_empty()).then(|| Json::of(&json!(options)));
        let private = Private { card: Some(text), content, ..Private::default() };
        request.card = self.record_request(&mut request, action, event, Some(private))?;
        self.post_cards(&mut request)?;
        self.announce_request(Topic::RequestCreated, &request)?;
        self.put(&id, request);
        Ok(())
    }

    /// After a change of guardian, channel or address: the old cards die, and new ones go where they now belong.
    pub fn readdress_requests(&mut self, of: Option<&PersonId>) -> Result<(), Error> {
        let span = of.map_or_else(Span::all, |guardian| Span::prefix(&pair(guardian, "")));
        for (_, Inbox(id)) in self.list::<Inbox>(span, usize::MAX)? {
            let mut request: Request = self.load(&id)?;
            let agent = self.in_force.policy.agent(&request.agent);
            if agent.is_some_and(|agent| agent.guardian != request.guardian) {
                self.hand_over(request)?;
            } else if self.post_cards(&mut request)? {
                self.put(&id, request);
            }
        }
        Ok(())
    }

    fn hand_over(&mut self, mut old: Request) -> Result<(), Error> {
        let (in_force, withdrawn) = (self.in_force.clone(), Answer::by_sayso(RequestState::Withdrawn));
        let agent = in_force.policy.agent(&old.agent);
        let tenant = agent.map(|agent| &agent.tenant);
        let action = old.action.as_ref().map(|id| self.load::<Action>(id)).transpose()?;
        let may_move = self.now < old.expires && action.is_none_or(|action| Some(&action.party.tenant) == tenant);
        let Some(text) = self.read(old.card)?.private.card.filter(|_| may_move) else {
            return self.end_request(old, withdrawn).map(drop);
        };
        self.change_request(&mut old, |ledger, old, mut action| {
            ledger.close(old, action.as_deref_mut(), &withdrawn)?;
            let draft = ledger.draft(old.kind, &old.agent)?.ok_or_else(|| Error::internal("it has no place"))?;
            let (options, text) = (options_of(ledger, old)?, card::recoded(&text, &old.code, &draft.code));
            ledger.file_request(
                Draft { expires: old.expires, options, stranger: old.stranger.clone(), ..draft },
                text,
                action,
            )
        })
    }

    fn free_code(&mut self, guardian: &PersonId) -> Result<String, Error> {
        for candidate in std::iter::repeat_with(|| code(rand::random())).take(64) {
            let holder =
                self.find(&pair(guardian, &candidate))?.map(|Code(id)| self.load::<Request>(&id)).transpose()?;
            if holder.is_none_or(|holder| self.now - holder.expires > CODE_REST) {
                return Ok(candidate);
            }
        }
        Err(Error::Overloaded)
    }
}

impl History {
    pub fn read(store: &mut impl Look, task: &Task, proposal: &Proposal, is_on_host: bool) -> Result<Self, Error> {
        // All the clients of one connection share its implicit task. A coding agent's hook has no MCP session, so none
        // of that task's reads is known to come from its client.
        let is_same_session = |read: &Action| !is_on_host && read.client_session == proposal.client_session;
        let is_shown = |read: &Action| read.task == task.id && (!task.implicit || is_same_session(read));
        let (earlier, more_reads) = find_reads(store, task.last_read.clone(), is_shown)?;
        let mut private =
            |id: Option<RecordId>| id.map_or(Ok(Private::default()), |id| store.read(id).map(|record| record.private));
        let mut reads = Vec::new();
        for read in earlier {
            let (proposed, told) = (private(read.records.first().copied())?, private(read.told)?);
            reads.push(Read::new(&read.tool, proposed.arguments.as_ref(), told.result.as_ref()));
        }
        Ok(Self { prompt: private(task.records.first().copied())?.prompt, reads, more_reads })
    }
}

/// An agent's own requests are counted per person, and those that Sayso raises per kind.
pub fn waiting_key(agent: &str, kind: RequestKind, person: Option<&PersonId>) -> String {
    match person.filter(|_| !kind.stands_alone()) {
        Some(person) => pair(agent, &pair("person", person)),
        None => pair(agent, &kind.to_string()),
    }
}

/// The agent's last reads up to `next`, oldest first, and whether there are earlier ones.
pub fn reads_from(store: &mut impl Look, next: Option<ActionId>) -> Result<(Vec<Action>, bool), Error> {
    find_reads(store, next, |_| true)
}

/// The last reads up to `next` that match `is_included`, oldest first, and whether any read was left out.
fn find_reads(
    store: &mut impl Look,
    mut next: Option<ActionId>,
    is_included: impl Fn(&Action) -> bool,
) -> Result<(Vec<Action>, bool), Error> {
    let mut reads = Vec::new();
    let mut scanned_count = 0;
    while let Some(id) = next.take_if(|_| reads.len() < MAX_READS && scanned_count < MAX_SCANNED_READS) {
        let read: Action = store.load(&id)?;
        next.clone_from(&read.previous_read);
        scanned_count += 1;
        if is_included(&read) {
            reads.insert(0, read);
        }
    }
    let has_omissions = next.is_some() || scanned_count > reads.len();
    Ok((reads, has_omissions))
}
