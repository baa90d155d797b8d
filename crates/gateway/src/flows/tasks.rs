//! Opening, halting, resuming and closing tasks, and suspending agents.

use std::collections::BTreeMap;

use sayso_core::authority::{Authority, Party};
use sayso_core::ids::{AgentId, PersonId, TaskId, ToolName};
use sayso_core::json::{Json, Pointer};
use sayso_core::provenance::Exposure;
use sayso_core::record::{Event, Private};
use sayso_core::task::{Envelope, Narrowing, Task, TaskState};
use sayso_core::time::Period;
use sayso_store::Span;

use crate::callers::{Token, TokenKind};
use crate::ledger::Ledger;
use crate::rows::{Connection, Look, Notice, Suspension, pair};
use crate::{AgentCaller, Error, Gateway, Human, OpenedTask, TaskView};

const MAX_PROMPT_BYTES: usize = 256 * 1024;
const MAX_NOTICES: usize = 200;
/// A task's token outlasts its longest wait for an approval by this much.
const TOKEN_LIFE: Period = Period::hours(24);

impl Gateway {
    pub async fn open_task(
        &self,
        who: &Human,
        agent: AgentId,
        prompt: String,
        narrowing: Narrowing,
    ) -> Result<OpenedTask, Error> {
        if prompt.len() > MAX_PROMPT_BYTES {
            return Err(Error::Invalid(format!("the prompt is longer than {MAX_PROMPT_BYTES} bytes")));
        }
        self.transact_as(who, move |ledger, who| ledger.open_for(who.named()?, agent, prompt, narrowing)).await
    }

    pub async fn task(&self, who: &Human, id: TaskId) -> Result<TaskView, Error> {
        self.change_task(who, id, |_, _, _| Ok(())).await
    }

    /// Pending actions stay pending, and run if approved.
    pub async fn close_task(&self, who: &Human, id: TaskId) -> Result<TaskView, Error> {
        self.change_task(who, id, |ledger, task, who| {
            if task.state == TaskState::Closed {
                return Ok(());
            }
            task.close(ledger.now);
            ledger.record_task(task, Event::TaskClosed { by: who.person.clone() }, None)
        })
        .await
    }

    pub async fn resume_task(&self, who: &Human, id: TaskId) -> Result<TaskView, Error> {
        self.change_task(who, id, |ledger, task, who| {
            if task.state != TaskState::Halted {
                return Err(Error::Conflict(format!(
                    "only a halted task can be resumed, and this one is {}",
                    task.state
                )));
            }
            task.resume(ledger.now);
            ledger.record_task(task, Event::TaskResumed { by: who.person.clone() }, None)
        })
        .await
    }

    /// For when the agent starts afresh. With no id, each connection's task that is the caller's to clear.
    pub async fn clear_tasks(&self, who: &Human, id: Option<TaskId>) -> Result<Vec<TaskView>, Error> {
        let connections = self.store.read(|reader| reader.list::<Connection>(Span::all(), usize::MAX));
        let all = if id.is_some() { Vec::new() } else { connections.await? };
        let mut cleared = Vec::new();
        for task in all.into_iter().map(|(_, Connection(task))| task).chain(id.clone()) {
            let clearing = self.change_task(who, task, |ledger, task, who| {
                task.exposure = Exposure::default();
                task.exposure.lineage = Some(ledger.new_id("tsk"));
                ledger.record_task(task, Event::TaskCleared { by: who.person.clone() }, None)
            });
            match clearing.await {
                Err(Error::NotFound(_)) if id.is_none() => {}
                view => cleared.push(view?),
            }
        }
        Ok(cleared)
    }

    /// The owner or an admin may do both; the guardian may only stop it.
    pub async fn set_suspended(&self, who: &Human, agent: AgentId, suspended: bool) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let policy = &ledger.in_force.policy;
            let allowed = policy.agent(&agent).is_some()
                && who.passes(|person| {
                    policy.operates(person, &agent) || suspended && policy.is_guardian(person, &agent)
                });
            if !allowed {
                let verb = if suspended { "suspend" } else { "resume (only its owner or an admin may)" };
                return Err(Error::NotFound(format!("an agent {agent} that you may {verb}")));
            }
            let by = who.person.clone();
            let event = match (ledger.is_suspended(&agent)?, suspended) {
                (false, true) => {
                    ledger.put(&agent, Suspension(ledger.now));
                    Event::AgentSuspended { agent, by }
                }
                (true, false) => {
                    ledger.delete::<Suspension>(&agent);
                    Event::AgentResumed { agent, by }
                }
                _ => return Ok(()),
            };
            ledger.record(event, None).map(drop)
        })
        .await
    }

    /// Halted tasks, withdrawn approvals and unknown outcomes, newest first.
    pub async fn notices(&self, who: &Human) -> Result<Vec<Notice>, Error> {
        let in_force = self.confirm(who).await?;
        let everyone = || in_force.policy.bundle.people.keys().cloned().collect();
        let people: Vec<_> = who.person.clone().map_or_else(everyone, |person| vec![person]);
        self.store
            .read(move |reader| {
                let mut notices = Vec::new();
                for person in people {
                    notices.extend(
                        reader
                            .list::<Notice>(Span::prefix(&pair(&person, "")), MAX_NOTICES)?
                            .into_iter()
                            .map(|row| row.1),
                    );
                }
                notices.sort_by_key(|notice| std::cmp::Reverse(notice.at));
                Ok(notices)
            })
            .await
    }

    /// Fails unless the token is still good.
    pub async fn confirm_agent(&self, caller: &AgentCaller) -> Result<(), Error> {
        let key = caller.presented.key.clone();
        self.transact(move |ledger| ledger.confirm_token(&key)).await
    }

    /// How long this caller's MCP calls wait for the guardian.
    pub fn hold(&self, caller: &AgentCaller) -> Period {
        self.known().policy.agent(&caller.agent).map_or(Period::ZERO, |agent| agent.hold)
    }

    async fn change_task(
        &self,
        who: &Human,
        id: TaskId,
        change: impl FnOnce(&mut Ledger<'_, '_>, &mut Task, &Human) -> Result<(), Error> + Send + 'static,
    ) -> Result<TaskView, Error> {
        self.transact_as(who, move |ledger, who| {
            let task = ledger.find::<Task>(&id)?.filter(|Task { party, .. }| {
                who.passes(|person| party.person == *person || ledger.in_force.policy.is_owner(person, &party.agent))
            });
            let mut task = task.ok_or_else(|| Error::NotFound(format!("the task {id}")))?;
            let records = task.records.len();
            change(ledger, &mut task, who)?;
            let view = TaskView::new(&task, &*ledger.need::<Envelope>(&id)?, ledger.now);
            if task.records.len() > records {
                ledger.save_task(task);
            }
            Ok(view)
        })
        .await
    }
}

impl Ledger<'_, '_> {
    /// It writes nothing before a refusal.
    pub fn open_for(
        &mut self,
        person: &PersonId,
        agent: AgentId,
        prompt: String,
        narrowing: Narrowing,
    ) -> Result<OpenedTask, Error> {
        let task = self.open_task(self.party(person, &agent)?, Some(prompt), narrowing)?;
        let envelope = self.need::<Envelope>(&task.id)?;
        let life = TOKEN_LIFE + envelope.limits.wall + envelope.limits.approval_ttl;
        let token = Token::new(TokenKind::Task, person.clone(), self.now, life);
        let token = self.mint(&mut Token { agent: Some(agent), task: Some(task.id.clone()), ..token })?;
        Ok(OpenedTask { task: TaskView::new(&task, &envelope, self.now), token })
    }

    /// The task that a caller acts in. A connection gets a new one only when the last was closed or went idle, or,
    /// in personal mode, when it wants a tool that the person has added since.
    pub fn task_of(&mut self, caller: &AgentCaller, wanted: Option<&ToolName>) -> Result<Task, Error> {
        let (token, mut earlier) = (&caller.presented.token, None);
        if let Some(mut task) = self.running_task(caller)? {
            let over = self.is_over(&task);
            if !over && !self.has_outgrown(&task, wanted)? {
                return Ok(task);
            }
            if task.state == TaskState::Open {
                task.close(self.now);
                self.record_task(&mut task, Event::TaskClosed { by: None }, None)?;
                self.save_task(task.clone());
            }
            earlier = Some((task, over));
        }
        let mut task = self.open_task(self.party(&token.person, &caller.agent)?, None, Narrowing::default())?;
        if let Some((earlier, was_over)) = earlier {
            if !was_over {
                task.carry_on_from(&earlier);
            }
            task.inherit_exposure(&earlier);
            self.save_task(task.clone());
        }
        self.put(&token.id, Connection(task.id.clone()));
        Ok(task)
    }

    pub(super) fn can_outgrow(&self, task: &Task) -> bool {
        self.in_force.policy.personal && task.implicit && task.state == TaskState::Open
    }

    fn has_outgrown(&mut self, task: &Task, wanted: Option<&ToolName>) -> Result<bool, Error> {
        let Some(tool) = wanted.filter(|_| self.can_outgrow(task)) else { return Ok(false) };
        let offered = self.in_force.policy.agent(&task.party.agent).is_some_and(|it| it.envelope.tools.contains(tool));
        Ok(offered && !self.need::<Envelope>(&task.id)?.tools.contains(tool))
    }

    pub fn is_suspended(&mut self, agent: &AgentId) -> Result<bool, Error> {
        Ok(self.get::<Suspension>(agent)?.is_some())
    }

    pub fn halt(&mut self, task: &mut Task, breach: String) -> Result<(), Error> {
        let owner =
            self.in_force.policy.agent(&task.party.agent).map_or(&task.party.person, |agent| &agent.owner).clone();
        let text =
            format!("{} was halted in {}: {breach}. `sayso task resume {1}` resumes it.", task.party.agent, task.id);
        task.halt(self.now);
        self.record_task(task, Event::TaskHalted { breach, told: owner.clone() }, None)?;
        self.notify(&owner, task, None, text)?;
        for id in task.pending.clone() {
            let mut action = self.load(&id)?;
            self.withdraw(task, &mut action, "its task was halted")?;
            self.save_action(action)?;
        }
        Ok(())
    }

    pub(super) fn running_task(&mut self, caller: &AgentCaller) -> Result<Option<Task>, Error> {
        let token = &caller.presented.token;
        let id = match &token.task {
            Some(id) => Some(id.clone()),
            None => self.find(&token.id)?.map(|Connection(id)| id),
        };
        id.map(|id| self.load(&id)).transpose()
    }

    pub(super) fn is_over(&self, task: &Task) -> bool {
        let agent = self.in_force.policy.agent(&task.party.agent);
        let idle = agent.is_some_and(|agent| task.is_idle(&agent.envelope.limits, self.now));
        task.implicit && (idle || task.state == TaskState::Closed)
    }

    pub(super) fn party(&self, person: &PersonId, agent: &AgentId) -> Result<Party, Error> {
        let found =
            self.in_force.policy.person(person).ok_or_else(|| Error::NotFound(format!("the person {person}")))?;
        Ok(Party { person: person.clone(), agent: agent.clone(), tenant: found.tenant.clone() })
    }

    /// Asking for more than the agent has is refused, so that nobody takes a task for wider or narrower than it is.
    fn narrowed(&self, mut envelope: Envelope, narrowing: &Narrowing) -> Result<Envelope, Error> {
        for tool in narrowing.tools.iter().flatten().chain(narrowing.pinned.keys()) {
            crate::callers::known("tool of this agent's called", tool, envelope.tools.iter().map(|name| &**name))?;
        }
        envelope.tools.retain(|tool| narrowing.tools.as_ref().is_none_or(|only| only.contains(tool)));
        let pins = |arguments: &BTreeMap<_, _>| {
            arguments.iter().map(|(at, it)| (Pointer::clone(at), self.in_force.keys.pinned(it))).collect()
        };
        envelope.pinned = narrowing.pinned.iter().map(|(tool, arguments)| (tool.clone(), pins(arguments))).collect();
        Ok(Envelope { max_writes: narrowing.max_writes, has_chosen_tools: narrowing.tools.is_some(), ..envelope })
    }

    /// A task with no prompt is implicit.
    pub(super) fn open_task(
        &mut self,
        party: Party,
        prompt: Option<String>,
        narrowing: Narrowing,
    ) -> Result<Task, Error> {
        let (in_force, implicit) = (self.in_force.clone(), prompt.is_none());
        let authority = Authority::derive(&in_force.policy, &party, self.is_suspended(&party.agent)?, self.now)?;
        let mut task = Task::open(self.new_id("tsk"), party.clone(), &authority, implicit, self.now);
        let envelope = self.narrowed(authority.agent.envelope.clone(), &narrowing)?;
        let content = (!narrowing.pinned.is_empty()).then(|| Json::of(&serde_json::json!(narrowing.pinned)));
        self.put(&task.id, envelope.clone());
        let event = Event::TaskOpened { party, implicit, scopes: task.scopes.clone(), envelope: envelope.into() };
        self.record_task(&mut task, event, (!implicit).then(|| Private { prompt, content, ..Private::default() }))?;
        self.save_task(task.clone());
        Ok(task)
    }
}
