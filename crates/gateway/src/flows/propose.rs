//! An agent proposes a call.

use std::sync::Arc;
use std::time::Duration;

use sayso_core::action::{Action, ActionState};
use sayso_core::call::Proposal;
use sayso_core::checks::{Decision, Origin, Stage};
use sayso_core::ids::{ActionId, AgentId, PersonId, ToolName};
use sayso_core::provenance::Basis;
use sayso_core::task::{DailyValue, Envelope, Task};
use sayso_core::time::{Period, Timestamp};
use sayso_store::{Key, Urgency};
use tokio::sync::oneshot;

use super::decide::{Arrival, Prepared, build_pending_key};
use super::execute::{Finished, Reply};
use super::lookups::Lookups;
use super::repeats::build_guard_key;
use super::retries::join_retry_key;
use super::{Mark, RepeatGuard};
use crate::callers::Token;
use crate::ledger::Ledger;
use crate::limits::BYTES_PER_CALL;
use crate::rows::{
    Connection, Joinable, Kept, Keyed, LimitNotice, Look, Suspension, Table, Unknowns, UpstreamKey, Waiting, pair,
};
use crate::{ActionView, AgentCaller, Error, Gateway, Listener};

/// A retry waits this long at most for the action that it joined; that one's own time-out comes first.
const JOINED_WAIT: Duration = Duration::from_secs(3600);
/// An agent's owner is notified at most this often that one person has reached `max_pending`.
const LIMIT_NOTICE_INTERVAL: Period = Period::hours(1);

enum Proposed {
    New(Arc<Kept<Action>>, Option<String>),
    Joined(ActionId),
    /// It will escalate, and its card needs reads that would hold up every other transaction.
    NeedsLookups(Box<Task>),
    /// Another bundle came into force while it queued, so its upstream must be compared again first.
    Outdated,
}

impl Gateway {
    /// Waits for an allowed call, and returns a pending or denied one at once.
    pub async fn propose(
        &self,
        caller: &AgentCaller,
        mut proposal: Proposal,
        listener: Option<Listener>,
    ) -> Result<ActionView, Error> {
        proposal.client_session = caller.client_session().cloned();
        let weight = u32::try_from(1 + proposal.arguments.text().len() / BYTES_PER_CALL).map_err(Error::internal)?;
        let slot = caller
            .presented
            .calls
            .clone()
            .try_acquire_many_owned(weight)
            .map_err(|_| Error::TooSoon(Period::seconds(1)))?;
        let (gateway, caller, began) = (self.clone(), caller.clone(), self.now());
        let span = self.begin_span(&mut proposal, &caller.agent);
        let carried = self.detached(weight, move |mut reply| async move {
            reply.1 = listener;
            gateway.carry(caller, proposal, reply).await;
            drop(slot);
        });
        let answer = carried.await.map(|done| done.view);
        self.metrics.count_call(&answer, self.now() - began);
        span.into_iter().for_each(|span| self.end_span(span, &answer));
        answer
    }

    /// Runs a flow that may dispatch in a task of its own, so that a caller who hangs up cannot stop it half-way.
    pub(super) async fn detached<F>(&self, weight: u32, flow: impl FnOnce(Reply) -> F) -> Result<Finished, Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.stopping.is_cancelled() {
            return Err(Error::Stopping);
        }
        let slot = self.calls.clone().try_acquire_many_owned(weight).map_err(|_| Error::Overloaded)?;
        let (sender, answer) = oneshot::channel();
        let flow = Box::pin(flow(Reply::to(sender)));
        self.work.spawn(async move {
            flow.await;
            drop(slot);
        });
        answer.await.map_err(|_| Error::internal("the call was interrupted"))?
    }

    /// The policy's name for the tool that a caller means, once its upstream's tools have been compared.
    async fn find_tool(&self, caller: &AgentCaller, name: &str) -> ToolName {
        if self.tool_called(caller, name).is_none() {
            Box::pin(self.ensure_all_compared(caller.view.as_ref())).await;
        }
        match (self.tool_called(caller, name), &caller.view) {
            (Some(tool), _) => {
                self.ensure_compared(&self.known(), &tool.upstream).await;
                tool.name.clone()
            }
            // Not to be taken for another upstream's tool of that name.
            (None, Some(view)) => pair(view, name).as_str().into(),
            (None, None) => name.into(),
        }
    }

    /// Reads a proposal under the policy in force, once its upstream's tools have been compared.
    pub(super) async fn prepare_compared(
        &self,
        person: &PersonId,
        agent: &AgentId,
        proposal: Arc<Proposal>,
    ) -> Arc<Prepared> {
        let in_force = self.refreshed().await.unwrap_or_else(|_| self.known());
        if let Some(tool) = in_force.policy.tool(&proposal.tool) {
            self.ensure_compared(&in_force, &tool.upstream).await;
        }
        Prepared::new(self.known(), person, agent, proposal)
    }

    async fn carry(&self, caller: AgentCaller, mut proposal: Proposal, mut reply: Reply) {
        let (received, person) = (self.now(), &caller.presented.token.person);
        proposal.tool = self.find_tool(&caller, &proposal.tool).await;
        let proposal = Arc::new(proposal);
        let mut prepared = Prepared::new(self.known(), person, &caller.agent, proposal.clone());
        let mut lookups = None;
        loop {
            let (proposer, call, looked) = (caller.clone(), prepared.clone(), lookups.take());
            let job = move |ledger: &mut Ledger<'_, '_>| ledger.propose(&proposer, call, looked, received);
            match self.commit(Urgency::Now, likely(&caller, &prepared), job).await {
                Ok((Proposed::New(action, _), Some(permit))) => return self.execute(permit, &action, reply).await,
                Ok((Proposed::New(action, reason), None)) => {
                    return reply.send(Ok(Finished::without_result(&action, reason)));
                }
                Ok((Proposed::NeedsLookups(task), _)) => match Box::pin(self.look_up(*task, &prepared)).await {
                    Ok(found) => lookups = Some(Box::new(found)),
                    Err(error) => return reply.send(Err(error)),
                },
                Ok((Proposed::Outdated, _)) => {
                    prepared = Box::pin(self.prepare_compared(person, &caller.agent, proposal.clone())).await;
                }
                Ok((Proposed::Joined(id), _)) => {
                    let joined = tokio::select! {
                        view = Box::pin(self.joined(&caller, id)) => view,
                        () = reply.abandoned() => return,
                    };
                    return reply.send(joined.map(|view| Finished { view, shown: None }));
                }
                Err(error) => return reply.send(Err(error)),
            }
        }
    }

    /// Waits for one that is running, which an approved one may have begun to do since it was joined.
    async fn joined(&self, caller: &AgentCaller, id: ActionId) -> Result<ActionView, Error> {
        match self.action(caller, id, Duration::ZERO).await? {
            view if view.state == ActionState::Running => self.action(caller, view.id, JOINED_WAIT).await,
            view => Ok(view),
        }
    }
}

impl Ledger<'_, '_> {
    fn propose(
        &mut self,
        caller: &AgentCaller,
        prepared: Arc<Prepared>,
        lookups: Option<Box<Lookups>>,
        received: Timestamp,
    ) -> Result<Proposed, Error> {
        self.confirm_token(&caller.presented.key)?;
        if prepared.in_force.policy.record != self.in_force.policy.record {
            return Ok(Proposed::Outdated);
        }
        let mut task = self.task_of(caller, Some(&prepared.call.proposal.tool))?;
        *caller.presented.likely_task.lock() = Some(task.id.clone());
        let party = task.party.clone();
        let mut case = self.gather(&mut task, &party, prepared, Origin::Agent, Stage::Proposed)?;
        if let Some(Err(why)) = lookups.as_ref().and_then(|lookups| lookups.pins.as_ref()) {
            (case.facts.pins_unreadable, case.facts.pins_failure) = (true, why.clone());
        }
        for (basis, places) in case.facts.trace.bases.iter_mut().zip(lookups.iter().flat_map(|it| &it.places)) {
            if *basis == Basis::Nowhere && !places.is_empty() {
                *basis = Basis::Untrusted(places.clone());
            }
        }
        let verdict = self.decide_proposal(&mut case)?;
        if let Some(joined) = self.join(caller, &task, &case, &verdict)? {
            return Ok(Proposed::Joined(joined.id.clone()));
        }
        if verdict.decision() == Decision::Escalate && lookups.is_none() {
            return Ok(Proposed::NeedsLookups(task.into()));
        }

        let arrival = Arrival { via: caller.via, at: received, serves: None };
        let mut action = self.record_decision(&mut task, &case, &verdict, arrival)?;
        action.holders.push(caller.presented.token.id.clone());
        task.step(self.now);
        self.index_for_retries(&mut action, &case.prepared);
        match (verdict.decision(), lookups) {
            (Decision::Allow, _) => self.dispatch(&mut task, &mut action, &case, &verdict)?.map_err(Error::Internal)?,
            (Decision::Escalate, Some(lookups)) => {
                self.raise_request(&mut task, &mut action, &case, &verdict, *lookups)?
            }
            _ => {
                if let Some(breach) = case.case().breach() {
                    self.halt(&mut task, breach)?;
                } else if let Some(reason) = case.case().check_pending_limit()
                    && verdict.reason() == Some(&reason)
                {
                    self.notify_pending_limit(&task, &reason)?;
                }
            }
        }
        self.save_task(task);
        Ok(Proposed::New(self.add_action(action)?, verdict.reason().map(str::to_owned)))
    }

    fn notify_pending_limit(&mut self, task: &Task, reason: &str) -> Result<(), Error> {
        let key = build_pending_key(&task.party);
        let is_recent = self.find(&key)?.is_some_and(|LimitNotice(at)| self.now - at < LIMIT_NOTICE_INTERVAL);
        let owner = self.in_force.policy.agent(&task.party.agent).map(|agent| agent.owner.clone());
        let Some(owner) = owner.filter(|_| !is_recent) else { return Ok(()) };
        self.put(&key, LimitNotice(self.now));
        let text = format!("{reason}, so their further calls that need approval are denied until some are decided.");
        self.notify(&owner, task, None, text)
    }
}

fn likely(caller: &AgentCaller, prepared: &Prepared) -> Vec<Key> {
    let (presented, agent) = (&caller.presented, &caller.agent);
    let task = presented.likely_task.lock().clone();
    let mut keys = Vec::with_capacity(12);
    keys.extend([
        Token::key(&presented.key),
        Suspension::key(agent),
        Waiting::key(&build_pending_key(&prepared.party)),
    ]);
    keys.extend(presented.token.task.is_none().then(|| Connection::key(&presented.token.id)));
    keys.extend(task.iter().flat_map(|task| [Task::key(task), Envelope::key(task)]));
    keys.extend(prepared.key.as_ref().map(|key| Keyed::key(key)));
    keys.extend(prepared.call.value.as_ref().map(|_| DailyValue::key(&pair(agent, &presented.token.person))));
    for claim in &prepared.call.sensitive.claims {
        let marks = task
            .iter()
            .flat_map(|task| claim.kinds.iter().map(|kind| prepared.in_force.keys.mark(task, kind, &claim.value)));
        keys.extend(marks.map(|key| Mark::key(&key)));
    }
    if prepared.call.class.is_side_effect() {
        keys.push(Unknowns::key(prepared.meaning()));
        keys.push(UpstreamKey::key(&join_retry_key(prepared.meaning(), prepared.key.as_ref())));
        keys.extend(prepared.call.tool.as_ref().map(|tool| RepeatGuard::key(&build_guard_key(&prepared.party, tool))));
        keys.extend(task.map(|task| Joinable::key(&pair(&task, prepared.meaning()))));
    }
    keys
}
