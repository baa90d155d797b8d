//! The agents that a person looks after, with what each may do and what needs attention.

use std::collections::BTreeSet;

use sayso_core::action::Action;
use sayso_core::class::Class;
use sayso_core::config::{Limits, Role};
use sayso_core::ids::{AgentId, PersonId, Scope, ToolName};
use sayso_core::json::Json;
use sayso_core::policy::{Agent, Policy};
use sayso_core::task::Task;
use sayso_core::time::Timestamp;
use sayso_store::Reader;

use super::{MOST_COUNTED, TaskLine};
use crate::listings::{Circle, List};
use crate::rows::{Look, Suspension};
use crate::{ActionView, Error, Gateway, Human, PermissionView};

const MAX_AGENTS: usize = 100;
const MAX_LISTED: usize = 20;

#[derive(Debug)]
pub struct AgentSummary {
    pub id: AgentId,
    pub owner: PersonId,
    pub guardian: PersonId,
    pub expires: Option<Timestamp>,
    pub is_suspended: bool,
    pub is_synthetic: bool,
    /// Counted up to 100.
    pub halted: usize,
    pub unknown: usize,
    pub held: usize,
}

#[derive(Debug)]
pub struct AgentDetail {
    pub summary: AgentSummary,
    /// The file's, where there has been a hand-over.
    pub usual_guardian: Option<PersonId>,
    pub grant: BTreeSet<Scope>,
    pub egress: BTreeSet<String>,
    pub limits: Limits,
    pub tools: Vec<ToolRight>,
    pub permissions: Vec<PermissionView>,
    pub halted: Vec<TaskLine>,
    pub unknown: Vec<ActionView>,
    pub tasks: Vec<TaskLine>,
    /// What the caller is to it.
    pub guards: bool,
    pub operates: bool,
    pub may_settle: bool,
}

#[derive(Debug)]
pub struct ToolRight {
    pub name: ToolName,
    /// None where it depends on the call.
    pub class: Option<Class>,
    pub scope: Option<Scope>,
    pub has_value: bool,
    pub reversal: Option<ToolName>,
    /// Why the agent cannot call it, if it cannot.
    pub obstacle: Option<String>,
    /// The pinned definition and the changed one, while it is held.
    pub held: Option<(Json, Json)>,
    pub may_accept: bool,
}

impl Gateway {
    /// The first 100 whose id holds `part`, and how many there are.
    pub async fn agents(&self, who: &Human, part: &str) -> Result<(Vec<AgentSummary>, usize), Error> {
        let (in_force, who, part) = (self.confirm(who).await?, who.clone(), part.trim().to_lowercase());
        self.store
            .read(move |reader| {
                let policy = &in_force.policy;
                let is_wanted =
                    |id: &AgentId| id.to_lowercase().contains(&part) && who.passes(|it| policy.oversees(it, id));
                let (all, held): (Vec<_>, _) =
                    (policy.agents().filter(|(id, _)| is_wanted(id)).collect(), in_force.held_tools());
                let first =
                    all.iter().take(MAX_AGENTS).map(|(id, agent)| AgentSummary::read(reader, policy, id, agent, &held));
                Ok((first.collect::<Result<_, Error>>()?, all.len()))
            })
            .await
    }

    pub async fn agent_detail(&self, who: &Human, id: AgentId) -> Result<AgentDetail, Error> {
        let (in_force, mut permissions, who) = (self.confirm(who).await?, self.permissions(who).await?, who.clone());
        permissions.retain(|permission| permission.agent == id);
        let now = self.now();
        self.store
            .read(move |reader| {
                let policy = &in_force.policy;
                let agent = policy.agent(&id).filter(|_| who.passes(|person| policy.oversees(person, &id)));
                let (agent, circle) =
                    (agent.ok_or_else(|| Error::NotFound("that agent".into()))?, [Circle::agent(&id)]);
                let tools = agent.envelope.tools.iter().filter_map(|name| policy.tool(name)).map(|tool| {
                    let (settings, pinned) =
                        (&tool.settings, in_force.definitions.get(&(tool.upstream.clone(), tool.remote_name.clone())));
                    let held = pinned.and_then(|it| Some((it.pinned.clone(), it.changed.clone()?)));
                    let obstacle = policy.obstacle(agent, tool).map(|(_, remedy)| remedy);
                    ToolRight {
                        name: tool.name.clone(),
                        class: (settings.class_by.is_none() && &*tool.upstream != "host").then_some(settings.class),
                        scope: settings.scope.clone(),
                        has_value: settings.value.is_some(),
                        reversal: settings.compensate.as_ref().map(|it| it.tool.clone()),
                        obstacle: tool.compiled.as_ref().err().cloned().or(obstacle),
                        may_accept: held.is_some() && who.passes(|person| policy.operates_tool(person, &tool.name)),
                        held,
                    }
                });
                let mut lines = |list: List| {
                    let tasks = list.latest::<Task>(reader, &circle, None, MAX_LISTED)?.into_iter();
                    let own = tasks.filter(|task| task.party.tenant == agent.tenant);
                    own.map(|task| TaskLine::read(reader, policy, &who, task, now)).collect::<Result<Vec<_>, Error>>()
                };
                let (halted, tasks) = (lines(List::Halted)?, lines(List::Tasks)?);
                let mut unknown = List::Unknown.latest::<Action>(reader, &circle, None, MAX_LISTED)?;
                unknown.retain(|action| action.party.tenant == agent.tenant);
                let guards = who.passes(|person| policy.is_guardian(person, &id));
                Ok(AgentDetail {
                    summary: AgentSummary::read(reader, policy, &id, agent, &in_force.held_tools())?,
                    usual_guardian: policy.written_guardian(&id).filter(|it| **it != agent.guardian).cloned(),
                    grant: agent.grant.clone(),
                    egress: agent.envelope.egress.clone(),
                    limits: agent.envelope.limits.clone(),
                    tools: tools.collect(),
                    unknown: unknown.iter().map(|action| ActionView::new(action, None, None)).collect(),
                    operates: who.passes(|person| policy.operates(person, &id)),
                    may_settle: guards || who.passes(|person| policy.has_role(person, Role::Admin, &agent.tenant)),
                    permissions,
                    halted,
                    tasks,
                    guards,
                })
            })
            .await
    }
}

impl crate::catalog::InForce {
    fn held_tools(&self) -> Vec<&ToolName> {
        let changed: Vec<_> =
            self.definitions.iter().filter(|(_, it)| it.changed.is_some()).map(|(key, _)| key).collect();
        let held = self
            .policy
            .tools()
            .filter(|tool| changed.iter().any(|(of, name)| *of == tool.upstream && *name == tool.remote_name));
        held.map(|tool| &tool.name).collect()
    }
}

impl AgentSummary {
    fn read(
        reader: &mut Reader<'_>,
        policy: &Policy,
        id: &AgentId,
        agent: &Agent,
        held: &[&ToolName],
    ) -> Result<Self, Error> {
        Ok(Self {
            id: id.clone(),
            owner: agent.owner.clone(),
            guardian: agent.guardian.clone(),
            expires: agent.expires,
            is_suspended: reader.find::<Suspension>(id)?.is_some(),
            is_synthetic: policy.bundle.agents.get(id).is_some_and(|it| it.synthetic),
            halted: List::Halted.count(reader, &Circle::agent(id), MOST_COUNTED)?,
            unknown: List::Unknown.count(reader, &Circle::agent(id), MOST_COUNTED)?,
            held: held.iter().filter(|tool| agent.envelope.tools.contains(**tool)).count(),
        })
    }
}
