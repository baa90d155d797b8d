//! Conversations: messages that the server labels, and the view of them that each person may have.

use std::collections::HashSet;
use std::sync::Arc;

use sayso_core::action::ActionState;
use sayso_core::authority::{Authority, Trust};
use sayso_core::call::Proposal;
use sayso_core::history::{Label, Role, worth_remembering};
use sayso_core::ids::{PersonId, TaskId};
use sayso_core::json::Json;
use sayso_core::task::{Task, TaskState};
use sayso_core::time::Timestamp;
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use serde_json::json;
use smol_str::SmolStr;
use utoipa::ToSchema;

use crate::catalog::InForce;
use crate::evidence::IdentifierMatcher;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{ActionView, AgentCaller, Error, Gateway, Subject};

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_ID_BYTES: usize = 256;
const MAX_FROM_A_TASK: u32 = 10_000;
const PAGE: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
/// Each is a step of the task, so no further message is begun after this many.
const MAX_EXTRACTED: usize = 5;

/// By the fingerprint of agent and conversation, then newest first.
#[derive(Clone, Serialize, Deserialize)]
pub struct Said {
    number: u64,
    pub at: Timestamp,
    label: Label,
    sealed: String,
    /// The conversation's id, encrypted, for erasure. Like `task`, it is absent from older messages.
    #[serde(default)]
    encrypted_conversation_id: Option<String>,
    #[serde(default)]
    task: Option<TaskId>,
}

/// By conversation and guardian: the last message that memories were taken from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extracted(u64);

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Message)]
pub struct MessageView {
    pub id: u64,
    pub role: Role,
    pub text: String,
    pub person: PersonId,
    pub trust: Trust,
    pub at: Timestamp,
}

/// Someone in a conversation, as of one transaction.
struct Seat {
    task: Task,
    trust: Trust,
    conversation: String,
}

impl Gateway {
    pub async fn add_message(
        &self,
        caller: &AgentCaller,
        id: String,
        role: Role,
        text: String,
    ) -> Result<MessageView, Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Invalid(format!("a message has at most {MAX_TEXT_BYTES} bytes")));
        }
        let caller = caller.clone();
        self.transact(move |ledger| {
            let Seat { mut task, trust, conversation } = ledger.seat(&caller, &id)?;
            if task.messages >= MAX_FROM_A_TASK {
                return Err(Error::Forbidden(format!("a task adds at most {MAX_FROM_A_TASK} messages")));
            }
            let (person, unexposed) = (task.party.person.clone(), task.exposure.untrusted.is_none());
            let label = Label { role, person, trust: Some(trust), private: task.private, unexposed };
            let (number, sealed) = (ledger.next_serial()?, ledger.in_force.keys.seal(&conversation, &text)?);
            let encrypted_conversation_id = Some(ledger.in_force.keys.seal(&conversation, &id)?);
            let said =
                Said { number, at: ledger.now, label, sealed, encrypted_conversation_id, task: Some(task.id.clone()) };
            let said = ledger.put(&key(&conversation, number), said);
            task.messages += 1;
            ledger.save_task(task);
            Ok(said.view(text))
        })
        .await
    }

    /// The latest that the task's person may see, oldest first.
    pub async fn messages(
        &self,
        caller: &AgentCaller,
        id: String,
        before: Option<u64>,
    ) -> Result<Vec<MessageView>, Error> {
        let asking = caller.clone();
        let Seat { task, trust, conversation } = self.transact(move |ledger| ledger.seat(&asking, &id)).await?;
        let person = task.party.person.clone();
        let is_shown = move |said: &Said| said.label.is_shown_to(&person, trust);
        let found = self.read_back(conversation, 0, before.unwrap_or(u64::MAX), is_shown).await?;
        let untrusted_texts: Vec<_> = (found.iter())
            .filter(|(said, _)| said.label.is_untrusted_for(&task.party.person))
            .map(|(_, text)| text.as_str())
            .collect();
        if !untrusted_texts.is_empty() {
            self.taint_task(task.id, "history", &untrusted_texts.join("\n")).await?;
        }
        Ok(found.into_iter().map(|(said, text)| said.view(text)).collect())
    }

    /// Proposes `remember` for the lasting facts in the guardian's own messages since the last time.
    pub async fn extract_memories(&self, caller: &AgentCaller, id: String) -> Result<Vec<ActionView>, Error> {
        let asking = caller.clone();
        let seating = self.transact(move |ledger| match ledger.seat(&asking, &id)? {
            Seat { trust: Trust::Guardian, task, conversation } => {
                let Extracted(after) = ledger.find(&pair(&conversation, &task.party.person))?.unwrap_or_default();
                Ok((conversation, task.id, task.party.person, after))
            }
            _ => Err(Error::Forbidden("only the guardian's turn writes memory".into())),
        });
        let (conversation, task, guardian, mut done) = seating.await?;
        let (cursor, mut actions) = (pair(&conversation, &guardian), Vec::new());
        let is_source = move |said: &Said| said.label.may_be_remembered_by(&guardian);
        'messages: for (said, text) in self.read_back(conversation, done, u64::MAX, is_source).await? {
            if !said.label.unexposed {
                self.taint_task(task.clone(), "history", &text).await?;
            }
            for fact in worth_remembering(&text) {
                let proposal = Proposal::new("remember", Json::of(&json!({ "text": fact })), None, None);
                actions.push(self.propose(caller, proposal.map_err(Error::Invalid)?, None).await?);
                // That message is read again next time.
                if actions.last().is_some_and(|it: &ActionView| it.state == ActionState::Denied) {
                    break 'messages;
                }
            }
            done = said.number;
            if actions.len() >= MAX_EXTRACTED {
                break;
            }
        }
        self.transact(move |ledger| ledger.update(&cursor, |Extracted(last)| *last = done.max(*last))).await?;
        Ok(actions)
    }

    /// Deletes the messages of `subject`, and the summaries of their conversations. Returns how many.
    ///
    /// An identifier selects the messages that contain it, and every message of a conversation whose id contains it.
    pub(crate) async fn erase_messages(
        &self,
        subject: Subject,
        matcher: Arc<IdentifierMatcher>,
        rehearse: bool,
    ) -> Result<usize, Error> {
        let in_force = self.refreshed().await?;
        let finding = self.store.read(move |reader| {
            let mut matching_conversations = match &subject {
                Subject::Identifier(identifier) => list_conversation_keys(&in_force, identifier.trim()),
                Subject::Person(_) | Subject::Tasks(_) => HashSet::new(),
            };
            // The newest message of a conversation comes first, so a stored id also selects the older ones.
            let mut is_selected = |conversation: &str, said: &Said| match &subject {
                Subject::Person(person) => Ok::<_, Error>(said.label.person == *person),
                Subject::Tasks(tasks) => Ok(said.task.as_ref().is_some_and(|task| tasks.contains(task))),
                Subject::Identifier(_) => {
                    let matches = |encrypted| {
                        in_force.keys.unseal(conversation, encrypted).map(|text| matcher.matches_text(&text))
                    };
                    if let Some(id) = &said.encrypted_conversation_id
                        && matches(id)?
                    {
                        matching_conversations.insert(conversation.to_owned());
                    }
                    Ok(matching_conversations.contains(conversation) || matches(&said.sealed)?)
                }
            };
            let (mut found, mut summaries, mut rest) = (Vec::new(), Vec::new(), Span::all());
            while let page @ [.., (last, _)] = reader.list::<Said>(rest.clone(), PAGE)?.as_slice() {
                for (key, said) in page {
                    if is_selected(conversation_of(key), said)? {
                        found.push(key.clone());
                    } else if said.label.role == Role::Summary {
                        summaries.push(key.clone());
                    }
                }
                rest = Span::all().after(last);
            }
            summaries.retain(|summary| {
                found.binary_search_by_key(&conversation_of(summary), |key| conversation_of(key)).is_ok()
            });
            Ok::<Vec<SmolStr>, Error>([found, summaries].concat())
        });
        let found = finding.await?;
        for page in found.chunks(PAGE).filter(|_| !rehearse).map(<[_]>::to_vec) {
            self.transact(move |ledger| {
                page.iter().for_each(|key| ledger.delete::<Said>(key));
                Ok(())
            })
            .await?;
        }
        Ok(found.len())
    }

    /// A page of the latest between two numbers that `is_wanted` picks, oldest first.
    async fn read_back(
        &self,
        conversation: String,
        after: u64,
        before: u64,
        is_wanted: impl Fn(&Said) -> bool + Send + 'static,
    ) -> Result<Vec<(Said, String)>, Error> {
        let keys = self.known().keys.clone();
        self.store
            .read(move |reader| {
                let (mut found, mut bytes, mut before) = (Vec::new(), 0, before);
                while found.len() < PAGE && bytes < PAGE_BYTES && before > after {
                    let span = Span { start: key(&conversation, before - 1), end: key(&conversation, after) };
                    let page = reader.list::<Said>(span, PAGE / 10)?;
                    before = page.last().map_or(0, |(_, said)| said.number);
                    for said in page.into_iter().map(|(_, said)| said).filter(&is_wanted).take(PAGE - found.len()) {
                        let text = keys.unseal(&conversation, &said.sealed)?;
                        bytes += text.len();
                        found.push((said, text));
                    }
                }
                found.reverse();
                Ok(found)
            })
            .await
    }
}

impl Ledger<'_, '_> {
    fn seat(&mut self, caller: &AgentCaller, id: &str) -> Result<Seat, Error> {
        if id.len() > MAX_ID_BYTES {
            return Err(Error::Invalid(format!("a conversation's id has at most {MAX_ID_BYTES} bytes")));
        }
        let (task, trust) = self.working_task(caller)?;
        let conversation = compute_conversation_key(&self.in_force.keys, &task.party.tenant, &task.party.agent, id);
        Ok(Seat { task, trust, conversation })
    }

    /// The caller's task, if it may still work, and what its person is to the agent now.
    pub fn working_task(&mut self, caller: &AgentCaller) -> Result<(Task, Trust), Error> {
        self.confirm_token(&caller.presented.key)?;
        let (mut task, in_force) = (self.task_of(caller, None)?, self.in_force.clone());
        let authority =
            Authority::derive(&in_force.policy, &task.party, self.is_suspended(&task.party.agent)?, self.now)?;
        if task.state != TaskState::Open {
            return Err(Error::Forbidden(format!("the task is {}", task.state)));
        }
        let was_private = task.private;
        task.narrow(&authority);
        if task.private != was_private {
            self.save_task(task.clone());
        }
        Ok((task, authority.trust))
    }
}

impl Said {
    fn view(&self, text: String) -> MessageView {
        let Label { role, person, trust, .. } = self.label.clone();
        MessageView { id: self.number, role, text, person, trust: trust.unwrap_or(Trust::Unverified), at: self.at }
    }
}

fn compute_conversation_key(keys: &Keys, tenant: &str, agent: &str, id: &str) -> String {
    keys.fingerprint(&["conversation", tenant, agent, id]).to_string()
}

/// Returns the keys that conversations called `id` have. Only they can find a message that does not store that id.
fn list_conversation_keys(in_force: &InForce, id: &str) -> HashSet<String> {
    let spellings = [id.to_owned(), id.to_lowercase(), id.to_uppercase()];
    let mut keys = HashSet::new();
    for (agent_id, agent) in in_force.policy.agents() {
        keys.extend(spellings.iter().map(|id| compute_conversation_key(&in_force.keys, &agent.tenant, agent_id, id)));
    }
    keys
}

fn key(conversation: &str, number: u64) -> String {
    pair(conversation, &format!("{:016x}", u64::MAX - number))
}

fn conversation_of(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}
