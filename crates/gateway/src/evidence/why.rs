//! The story of an action: on whose say-so, under which policy, and with what result.

use std::collections::{BTreeMap, BTreeSet};

use sayso_core::action::{Action, ActionState};
use sayso_core::authority::Party;
use sayso_core::config::Role;
use sayso_core::ids::{ActionId, RecordId};
use sayso_core::json::Json;
use sayso_core::policy::Policy;
use sayso_core::record::Record;
use sayso_core::request::{Request, as_code};
use sayso_core::story::tell;
use sayso_core::task::Task;
use sayso_store::Reader;
use serde::Serialize;
use utoipa::ToSchema;

use super::index;
use super::seal::prove;
use crate::flows::reads_from;
use crate::learning::adoptions_behind;
use crate::rows::{Code, Look, pair, parse};
use crate::{ActionView, Error, Gateway, Human};

const MAX_ACTIONS: usize = 200;
const ACTIONS_ON_A_PAGE: usize = 20;
const MAX_CANDIDATES: usize = 5000;

#[derive(Debug, Serialize, ToSchema)]
pub struct Story {
    /// The records of the actions found and of their tasks, in order.
    pub records: Vec<Json>,
    /// For a single action: the records of what its task had read before it.
    pub reads: Vec<Json>,
    /// The same, in words.
    pub text: String,
    /// More actions match than the latest 200 that are told.
    pub truncated: bool,
}

/// A story for a page: its records, and whether they hold against the signed checkpoint.
#[derive(Debug)]
pub struct Told {
    pub records: Vec<Record>,
    /// Each action found, and whether the caller may reverse it now.
    pub actions: Vec<(ActionView, bool)>,
    pub truncated: bool,
    /// The size of the log at the checkpoint that all of them are proven under, or why they are not.
    pub verified: Result<u64, String>,
}

/// What a reference leads to, of what the caller may read.
#[derive(Default)]
pub(super) struct Matches {
    pub actions: Vec<Action>,
    task: Option<Task>,
    /// The records of a request for access, which has no action.
    access: Vec<RecordId>,
    truncated: bool,
}

impl Gateway {
    /// `reference` is an action, task or request id, an idempotency key, or an identifier in a side effect.
    pub async fn why(&self, who: &Human, reference: &str) -> Result<Story, Error> {
        let found = self.matches(who, reference).await?;
        self.store
            .read(move |reader| {
                let (lines, own) = found.lines(reader)?;
                let mut story =
                    Story { records: Vec::new(), reads: Vec::new(), text: String::new(), truncated: found.truncated };
                for (id, line) in &lines {
                    let part = if own.contains(id) { &mut story.records } else { &mut story.reads };
                    part.push(line.parse().map_err(Error::internal)?);
                }
                story.text = tell(&lines.iter().map(|(id, line)| parse(*id, line)).collect::<Result<Vec<_>, _>>()?);
                Ok(story)
            })
            .await
    }

    /// `why` for the latest 20 actions that match, with each record proven.
    pub async fn why_proven(&self, who: &Human, reference: &str) -> Result<Told, Error> {
        let (mut found, in_force, who) = (self.matches(who, reference).await?, self.known(), who.clone());
        found.truncated |= found.actions.len() > ACTIONS_ON_A_PAGE;
        found.actions.truncate(ACTIONS_ON_A_PAGE);
        let (lines, found) =
            self.store.read(move |reader| found.lines(reader).map(|(lines, _)| (lines, found))).await?;
        let sealed = self.seal_through(lines.keys().last().copied()).await;
        self.store
            .read(move |reader| {
                let policy = &in_force.policy;
                let may_reverse = |action: &Action| {
                    action.state() == ActionState::Succeeded
                        && policy.tool(&action.tool).is_some_and(|tool| tool.settings.compensate.is_some())
                        && who.passes(|person| policy.is_guardian(person, &action.party.agent))
                };
                Ok(Told {
                    records: lines.iter().map(|(id, line)| parse(*id, line)).collect::<Result<_, _>>()?,
                    actions: found
                        .actions
                        .iter()
                        .map(|it| (ActionView::new(it, None, None), may_reverse(it)))
                        .collect(),
                    truncated: found.truncated,
                    verified: sealed
                        .and_then(|sealed| prove(reader, sealed, &in_force, &lines))
                        .map_err(|why| why.to_string()),
                })
            })
            .await
    }

    pub(super) async fn matches(&self, who: &Human, reference: &str) -> Result<Matches, Error> {
        let in_force = self.confirm(who).await?;
        let (who, reference) = (who.clone(), reference.trim().to_owned());
        if !["act_", "tsk_", "req_"].iter().any(|prefix| reference.starts_with(prefix) && reference.len() == 23) {
            self.complete_index().await?;
        }
        self.store
            .read(move |reader| {
                let may_read = |party: &Party| may_read(&in_force.policy, &who, party);
                let mut found = Matches { task: reader.find(&reference)?, ..Matches::default() };
                found.task = found.task.filter(|task| may_read(&task.party));
                let guardians =
                    in_force.policy.bundle.agents.keys().filter_map(|id| Some(&in_force.policy.agent(id)?.guardian));
                let guardians: BTreeSet<_> = guardians.filter(|it| who.passes(|person| person == *it)).collect();
                let coded =
                    as_code(&reference).into_iter().flat_map(|code| guardians.iter().map(move |it| pair(it, &code)));
                let coded =
                    coded.filter_map(|key| reader.find(&key).transpose()).next().transpose()?.map(|Code(id)| id);
                let mut candidates =
                    match (&found.task, reader.find::<Request>(coded.as_deref().unwrap_or(&reference))?) {
                        (Some(task), _) => task.last_action.iter().cloned().collect(),
                        (_, Some(request)) => {
                            let tenant = in_force.policy.agent(&request.agent).map(|agent| agent.tenant.clone());
                            let party =
                                tenant.map(|tenant| Party { person: request.guardian, agent: request.agent, tenant });
                            found.access = party.filter(may_read).map_or_default(|_| request.records);
                            request.action.into_iter().collect()
                        }
                        _ if reader.find::<Action>(&reference)?.is_some() => vec![ActionId::from(reference.as_str())],
                        _ => reader
                            .snapshot(|reader| index::search(reader, &in_force.keys, &reference, MAX_CANDIDATES))?,
                    };
                candidates.reverse();
                while let Some(id) = candidates.pop_if(|_| found.actions.len() < MAX_ACTIONS) {
                    let action: Action = reader.load(&id)?;
                    candidates.extend(action.previous.clone().filter(|_| found.task.is_some()));
                    found.actions.extend(may_read(&action.party).then_some(action));
                }
                found.truncated = !candidates.is_empty();
                if found.actions.is_empty() && found.task.is_none() && found.access.is_empty() {
                    return Err(Error::NotFound("an action with that id, task, request id, key or identifier".into()));
                }
                Ok(found)
            })
            .await
    }
}

impl Matches {
    /// The lines to tell, and which of them are not merely what a single action's task had read.
    fn lines(&self, reader: &mut Reader<'_>) -> Result<(BTreeMap<RecordId, String>, BTreeSet<RecordId>), Error> {
        let mut own: BTreeSet<_> =
            self.task.iter().flat_map(|task| &task.records).chain(&self.access).copied().collect();
        for action in &self.actions {
            own.extend(records_around(reader, action)?);
        }
        let only = self.actions.first().filter(|_| self.actions.len() == 1);
        let (reads, _) = reads_from(reader, only.and_then(|only| only.previous_read.clone()))?;
        let all = reads.into_iter().flat_map(|read| read.records).chain(own.iter().copied());
        Ok((all.map(|id| Ok((id, reader.line(id)?))).collect::<Result<_, Error>>()?, own))
    }
}

/// An action's records, with those of its task and of the actions that serve it or that it reverses.
pub(super) fn records_around(reader: &mut Reader<'_>, action: &Action) -> Result<BTreeSet<RecordId>, Error> {
    let mut records: BTreeSet<_> = reader.load::<Task>(&action.task)?.records.into_iter().collect();
    records.extend(&action.records);
    records.extend(adoptions_behind(reader, action)?);
    for related in action.lookups.iter().chain(&action.compensations).chain(&action.serves) {
        records.extend(reader.load::<Action>(related)?.records);
    }
    Ok(records)
}

pub fn may_read(policy: &Policy, who: &Human, party: &Party) -> bool {
    who.passes(|person| {
        let in_tenant = policy.person(person).is_some_and(|found| found.tenant == party.tenant);
        in_tenant && policy.is_guardian(person, &party.agent) || policy.has_role(person, Role::Auditor, &party.tenant)
    })
}
