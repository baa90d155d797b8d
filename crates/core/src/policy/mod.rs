//! A bundle joined with the upstreams' pinned tool definitions, compiled once for fast decisions.

mod diff;
mod kind;
mod names;
mod person_aliases;
mod review;
mod rule_validation;
pub mod rules;
mod shape;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use wildmatch::WildMatch;

pub use diff::{ChangeEffect, PolicyChange, diff_policies};
pub use kind::ToolKind;
pub(crate) use names::hashed;
pub use names::{is_pattern, is_reserved, is_tool_name, portable};
pub use shape::Shape;
pub use tool::{Compiled, Definition, RATIONALE, Tool};

use crate::config::{self, Bundle, Membership, Person, Problem, Standing, TierName};
use crate::identity::Identity;
use crate::ids::{AgentId, Digest, PersonId, RecordId, Scope, Tenant, ToolName, UpstreamName};
use crate::request::Via;
use crate::task::Envelope;
use crate::time::{Period, Timestamp};

pub const AWAIT_ACTION: &str = "await_action";

/// Pinned definitions, by upstream and by the upstream's own name for the tool.
pub type Definitions = BTreeMap<(UpstreamName, String), Definition>;

/// Cheap to clone, so that people can come and go without compiling it again.
#[derive(Clone)]
pub struct Policy {
    fixed: Arc<Fixed>,
    agents: Arc<HashMap<AgentId, Agent>>,
    /// People whom a guardian admitted, each to one agent.
    contacts: Arc<HashMap<PersonId, (AgentId, Person)>>,
    /// People whom only the identity provider knows.
    staff: Arc<HashMap<PersonId, Arc<Person>>>,
    /// Maps each second id of a person to their canonical id.
    person_aliases: Arc<HashMap<PersonId, PersonId>>,
    /// Why the stored bundle cannot be parsed. The policy is then empty, so that `apply`, `backup` and `export` still work.
    pub load_error: Option<String>,
}

/// What the bundle and the definitions alone determine.
pub struct Fixed {
    pub bundle: Bundle,
    pub hash: Digest,
    /// The record that put the bundle in force.
    pub record: RecordId,
    pub personal: bool,
    /// Of the identity provider, if there is one.
    pub sign_in_terms: Option<Digest>,
    /// Whether any tool has `grounded` arguments. If none has, results need not be searched for values.
    pub has_declarations: bool,
    /// Mistakes that only the tools' schemas reveal. The tools concerned cannot be called.
    pub problems: Vec<Problem>,
    /// Rules that cannot be validated until an upstream lists its tools. The tools concerned cannot be called.
    pub unvalidated: Vec<Problem>,
    /// The bundle's, as quick to find among many as among few.
    people: HashMap<PersonId, Person>,
    /// The identities that the bundle binds.
    identities: HashMap<Identity, PersonId>,
    tools: HashMap<ToolName, Arc<Tool>>,
    /// The names that tools are listed under, where those differ: among all tools, or among one upstream's.
    aliases: HashMap<(Option<UpstreamName>, String), ToolName>,
}

/// An agent with its defaults filled in.
#[derive(Clone)]
pub struct Agent {
    pub tenant: Tenant,
    pub owner: PersonId,
    pub guardian: PersonId,
    pub expires: Option<Timestamp>,
    pub grant: BTreeSet<Scope>,
    pub hold: Period,
    pub decide_via: Option<BTreeSet<Via>>,
    pub separate_guardian: bool,
    pub public_scopes: BTreeSet<Scope>,
    /// What a task opened now would get.
    pub envelope: Envelope,
}

impl Policy {
    pub fn compile(bundle: Bundle, record: RecordId, definitions: &Definitions) -> Self {
        let mut problems = Vec::new();
        let mut rules = rules::Compiler::new(&bundle);
        let mut tools = HashMap::new();
        let nowhere = config::Upstream::default();
        for (name, source) in names::sources(&bundle, definitions) {
            let upstream = bundle.upstreams.get(&source.upstream).unwrap_or(&nowhere);
            let definition = definitions.get(&(source.upstream.clone(), source.remote_name.clone()));
            let tool = Tool::compile(name.clone(), source, upstream, definition, &mut rules, &mut problems);
            tools.insert(name, Arc::new(tool));
        }
        let diagnostics = rule_validation::validate_rules(&bundle, definitions, &rules, &mut tools);
        problems.extend(diagnostics.invalid);
        review::refuse_unfit_links(&mut tools, &mut problems);
        let personal = bundle.is_personal();
        let agents = bundle.agents.iter();
        let agents = agents.filter_map(|(id, agent)| Some((id.clone(), Agent::new(agent, &bundle, personal, &tools)?)));
        let mut aliases = HashMap::new();
        for tool in tools.values().filter(|tool| tool.kind == ToolKind::Listed) {
            aliases.insert((Some(tool.upstream.clone()), tool.local_name.clone()), tool.name.clone());
            aliases.extend(
                (portable(&tool.name) != *tool.name)
                    .then(|| ((None, listed_name(&tool.name, &tools)), tool.name.clone())),
            );
        }
        let written = bundle
            .people
            .iter()
            .flat_map(|(id, person)| person.identities().filter_map(|(_, it)| Some((it.ok()?, id.clone()))));
        let (identities, agents) = (written.collect(), Arc::new(agents.collect()));
        let has_declarations = tools.values().any(|tool| tool.settings.grounded.is_some());
        let fixed = Fixed {
            hash: bundle.hash(),
            sign_in_terms: bundle.oidc.as_ref().map(config::Oidc::terms),
            record,
            personal,
            has_declarations,
            problems,
            unvalidated: diagnostics.unvalidated,
            people: bundle.people.clone().into_iter().collect(),
            identities,
            aliases,
            tools,
            bundle,
        };
        Self {
            fixed: fixed.into(),
            agents,
            contacts: Arc::default(),
            staff: Arc::default(),
            person_aliases: Arc::default(),
            load_error: None,
        }
    }

    pub fn admit(&mut self, contact: PersonId, to: AgentId) {
        if let Some(agent) = self.fixed.bundle.agents.get(&to) {
            let (tenant, scopes) = (agent.tenant.clone(), &agent.contact_scopes | &agent.public_scopes);
            let person = Person { tenant, scopes, trust: Standing::Contact, ..Person::default() };
            Arc::make_mut(&mut self.contacts).insert(contact, (to, person));
        }
    }

    /// Takes the provider's word on a person. With none, or one that entitles them to nothing, they are unknown.
    pub fn employ(&mut self, id: PersonId, membership: Option<&Membership>) {
        if let Some(canonical) = membership.and_then(|membership| membership.alias_of.as_ref()) {
            return self.add_person_alias(id, canonical);
        }
        let membership = membership.filter(|_| !self.bundle.people.contains_key(&id));
        match membership.and_then(|membership| self.bundle.entitle(&id, membership).ok()) {
            Some(person) => Arc::make_mut(&mut self.staff).insert(id, person.into()),
            None => Arc::make_mut(&mut self.staff).remove(&id),
        };
    }

    pub fn is_staff(&self, person: &str) -> bool {
        !self.fixed.people.contains_key(person) && self.staff.contains_key(self.resolve_person(person))
    }

    /// A hand-over holds for as long as the bundle names the guardian that it was made in place of.
    pub fn hand_over(&mut self, id: &str, in_place_of: &PersonId, to: &PersonId) {
        if self.written_guardian(id) == Some(in_place_of)
            && let Some(agent) = Arc::make_mut(&mut self.agents).get_mut(id)
        {
            agent.guardian = to.clone();
        }
    }

    pub fn written_guardian(&self, agent: &str) -> Option<&PersonId> {
        let agent = self.bundle.agents.get(agent)?;
        agent.guardian.as_ref().or(agent.owner.as_ref()).or(self.bundle.sole_person())
    }

    /// In order of id.
    pub fn agents(&self) -> impl Iterator<Item = (&AgentId, &Agent)> {
        self.bundle.agents.keys().filter_map(|id| self.agents.get_key_value(id))
    }

    /// The one agent that an admitted contact may use.
    pub fn admitted_to(&self, person: &str) -> Option<&AgentId> {
        self.contacts.get(person).map(|(agent, _)| agent)
    }

    pub fn people(&self) -> impl Iterator<Item = &str> + Clone {
        self.bundle.people.keys().chain(self.staff.keys()).chain(self.contacts.keys()).map(|id| &**id)
    }

    /// Whom the bundle binds this identity to.
    pub fn person_at(&self, identity: &Identity) -> Option<&PersonId> {
        self.identities.get(identity)
    }

    pub fn may_decide_via(&self, agent: &str, via: Via) -> bool {
        self.agent(agent).is_some_and(|agent| agent.decide_via.as_ref().is_none_or(|ways| ways.contains(&via)))
    }

    /// The name that an agent sees a tool by, among all tools or in the view of one upstream.
    pub fn listed_name(&self, tool: &Tool, view: Option<&UpstreamName>) -> String {
        if view.is_some() { tool.local_name.clone() } else { listed_name(&tool.name, &self.tools) }
    }

    /// The tool that an agent means by `name`. A view reaches only its own upstream's.
    pub fn tool_called(&self, name: &str, view: Option<&UpstreamName>) -> Option<&Arc<Tool>> {
        let direct = self
            .tool(name)
            .filter(|tool| view.is_none_or(|view| tool.upstream == *view && tool.kind != ToolKind::Listed));
        direct.or_else(|| self.tool(self.aliases.get(&(view.cloned(), name.to_owned()))?))
    }

    pub fn agent(&self, id: &str) -> Option<&Agent> {
        self.agents.get(id)
    }

    pub fn person(&self, id: &str) -> Option<&Person> {
        let id = self.resolve_person(id);
        let employed = || self.staff.get(id).map(|person| &**person);
        self.fixed.people.get(id).or_else(employed).or_else(|| self.contacts.get(id).map(|(_, person)| person))
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name)
    }

    pub fn tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values()
    }

    /// The upstream of `tool`, if it is a process that can reach the one person's own files.
    pub fn get_local_server(&self, tool: &Tool) -> Option<&config::Upstream> {
        let upstream = self.bundle.upstreams.get(&tool.upstream)?;
        (self.personal && tool.kind == ToolKind::Listed && !upstream.command.is_empty()).then_some(upstream)
    }

    /// Outside personal mode, only a public read goes without a scope.
    pub fn needs_scope(&self, tool: &Tool, class: crate::class::Class) -> bool {
        !self.personal && !tool.kind.is_own() && class > crate::class::Class::A0
    }
}

impl std::ops::Deref for Policy {
    type Target = Fixed;

    fn deref(&self) -> &Fixed {
        &self.fixed
    }
}

impl Agent {
    fn new(agent: &config::Agent, bundle: &Bundle, personal: bool, all: &HashMap<ToolName, Arc<Tool>>) -> Option<Self> {
        let owner = agent.owner.as_ref().or(bundle.sole_person())?.clone();
        let tier = agent.tier.unwrap_or(if personal { TierName::Personal } else { TierName::R1 });
        let mut tools = BTreeSet::new();
        for entry in &agent.tools {
            if is_pattern(entry) {
                let pattern = WildMatch::new(entry);
                let names = all.values().filter(|tool| !tool.kind.is_own()).map(|tool| &tool.stands_for);
                tools.extend(names.filter(|name| pattern.matches(name)).cloned());
            } else {
                tools.insert(entry.as_str().into());
            }
        }
        if bundle.upstreams.values().any(|upstream| upstream.copy_of.is_some()) {
            let copies = all.values().filter(|tool| tools.contains(&tool.stands_for));
            tools = copies.map(|tool| &tool.name).chain(&tools).cloned().collect();
        }
        let egress = match &agent.egress {
            Some(hosts) => hosts.iter().map(|host| host.trim().to_lowercase()).collect(),
            None => {
                let own = tools.iter().filter_map(|name| all.get(name));
                let linked = own.clone().flat_map(|tool| tool.linked()).filter_map(|name| all.get(name));
                own.chain(linked).filter_map(|tool| tool.host.clone()).collect()
            }
        };
        let mut limits = bundle.tiers.get(&tier).cloned().unwrap_or_default().limits(tier);
        limits.value_cap = agent.value_cap.iter().fold(limits.value_cap, config::Caps::overlaid);
        Some(Self {
            tenant: agent.tenant.clone(),
            guardian: agent.guardian.clone().unwrap_or_else(|| owner.clone()),
            owner,
            expires: agent.expires.map(|expiry| expiry.0),
            grant: agent.grant.clone(),
            hold: agent.hold,
            decide_via: agent.decide_via.clone(),
            separate_guardian: agent.separate_guardian,
            public_scopes: agent.public_scopes.clone(),
            envelope: Envelope {
                tools,
                egress,
                bounds_urls: agent.egress.is_some(),
                pinned: BTreeMap::new(),
                max_writes: None,
                has_chosen_tools: false,
                limits,
            },
        })
    }
}

fn listed_name(name: &str, all: &HashMap<ToolName, Arc<Tool>>) -> String {
    let plain = portable(name);
    if plain == name || !all.contains_key(plain.as_str()) { plain } else { hashed(name, name) }
}
