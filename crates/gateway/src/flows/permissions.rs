//! Granting, listing and revoking standing permissions, and finding the one that covers a call.

use sayso_core::action::Action;
use sayso_core::checks::{Check, Decision, Verdict};
use sayso_core::ids::{AgentId, PermissionId, PersonId, ToolName};
use sayso_core::json::Json;
use sayso_core::permission::{Condition, Permission, obstacle};
use sayso_core::policy::Policy;
use sayso_core::record::{Event, Private};
use sayso_core::request::RequestKind;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::collect::arguments;
use super::decide::Gathered;
use crate::callers::known;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{Error, Gateway, Human};

/// For one agent and tool. Each is read whenever such a call would otherwise ask.
const MAX_STANDING: usize = 100;
const MAX_CONDITION_BYTES: usize = 64 * 1024;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPermission {
    pub agent: AgentId,
    /// Whose tasks it covers; the guardian's own if left out.
    pub person: Option<PersonId>,
    pub tool: ToolName,
    /// With none, it covers any arguments.
    pub conditions: Vec<Condition>,
    /// 30 days at most.
    pub lasts: Period,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Permission)]
pub struct PermissionView {
    pub id: PermissionId,
    pub guardian: PersonId,
    pub agent: AgentId,
    pub person: PersonId,
    pub tool: ToolName,
    pub conditions: Vec<Condition>,
    pub expires: Timestamp,
}

impl Gateway {
    pub async fn grant_permission(&self, who: &Human, new: NewPermission) -> Result<PermissionView, Error> {
        self.transact_as(who, move |ledger, who| ledger.grant(who, new)).await
    }

    /// A permission for calls like the one that a request is about. With no conditions given, for the very same.
    pub async fn permission_like(
        &self,
        who: &Human,
        request: String,
        conditions: Option<Vec<Condition>>,
        lasts: Period,
    ) -> Result<NewPermission, Error> {
        self.transact_as(who, move |ledger, who| {
            let request = ledger.guarded_request(who, &request)?;
            let id = request.action.filter(|_| request.kind == RequestKind::Approval);
            let id = id.ok_or_else(|| Error::Invalid("only an approval can become a permission".into()))?;
            let (action, in_force) = (ledger.load::<Action>(&id)?, ledger.in_force.clone());
            let same =
                arguments(ledger, &action, &in_force.keys)?.map(|arguments| vec![Condition::Arguments(arguments)]);
            let conditions = conditions.or(same).ok_or_else(|| Error::Conflict("its arguments were erased".into()))?;
            let (agent, person) = (action.party.agent, Some(action.party.person));
            let new = NewPermission { agent, person, tool: action.tool, conditions, lasts };
            new.check(&in_force.policy, who.named()?).map(|_| new)
        })
        .await
    }

    /// Those in force that the caller may revoke.
    pub async fn permissions(&self, who: &Human) -> Result<Vec<PermissionView>, Error> {
        self.transact_as(who, |ledger, who| {
            let standing = ledger.standing(Span::all())?.into_iter();
            let own = standing.filter(|(permission, _)| may_revoke(&ledger.in_force.policy, who, permission));
            Ok(own.map(|(permission, conditions)| PermissionView::new(permission, conditions)).collect())
        })
        .await
    }

    pub async fn revoke_permission(&self, who: &Human, id: PermissionId) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let mut all = ledger.list::<Permission>(Span::all(), usize::MAX)?.into_iter();
            let found = all.find(|(_, it)| it.id == id && may_revoke(&ledger.in_force.policy, who, it));
            let (key, _) = found.ok_or_else(|| Error::NotFound("a permission of yours with that id (prm_…)".into()))?;
            ledger.delete::<Permission>(&key);
            ledger.record(Event::PermissionRevoked { permission: id, by: who.person.clone() }, None).map(drop)
        })
        .await
    }
}

impl Ledger<'_, '_> {
    /// Decides a proposal. Permissions are looked for only if it would be reviewed for its class or its provenance.
    pub fn decide_proposal(&mut self, case: &mut Gathered) -> Result<Verdict, Error> {
        let verdict = case.decide();
        if verdict.decision() != Decision::Escalate
            || verdict.findings().iter().all(|it| !matches!(it.check, Check::Class | Check::Provenance))
        {
            return Ok(verdict);
        }
        let call = &case.prepared.call;
        let mut standing = self.standing(Span::prefix(&key(&case.party.agent, &call.proposal.tool, "")))?.into_iter();
        let covering = standing.find(|(permission, conditions)| permission.covers(conditions, &case.party, call));
        if let Some((permission, _)) = covering
            && !self.is_stale(&permission.guardian)?
        {
            case.facts.permission = Some(permission.id);
        }
        Ok(if case.facts.permission.is_some() { case.decide() } else { verdict })
    }

    /// Ends, on record, each permission that the policy in force no longer bears out, so that none comes back later.
    pub fn revoke_lapsed_permissions(&mut self) -> Result<(), Error> {
        for (key, permission) in self.list::<Permission>(Span::all(), usize::MAX)? {
            if self.now >= permission.expires {
                self.delete::<Permission>(&key);
            } else if !self.in_force.policy.is_guardian(&permission.guardian, &permission.agent) {
                self.delete::<Permission>(&key);
                self.record(Event::PermissionRevoked { permission: permission.id, by: None }, None)?;
            }
        }
        Ok(())
    }

    fn grant(&mut self, who: &Human, new: NewPermission) -> Result<PermissionView, Error> {
        let guardian = who.named()?;
        let version = new.check(&self.in_force.policy, guardian)?;
        self.check_way(&new.agent, who.via)?;
        let NewPermission { agent, person, tool, conditions, lasts } = new;
        self.revoke_lapsed_permissions()?;
        if self.list::<Permission>(Span::prefix(&key(&agent, &tool, "")), MAX_STANDING)?.len() == MAX_STANDING {
            return Err(Error::Conflict(format!("{tool} already has {MAX_STANDING} permissions; revoke some")));
        }
        let (id, expires): (PermissionId, _) = (self.new_id("prm"), self.now + lasts);
        let person = person.unwrap_or_else(|| guardian.clone());
        let event = Event::PermissionGranted {
            permission: id.clone(),
            by: guardian.clone(),
            agent: agent.clone(),
            person: person.clone(),
            tool: tool.clone(),
            expires,
        };
        let content =
            serde_json::to_string(&conditions).and_then(|text| text.parse::<Json>()).map_err(Error::internal)?;
        if content.text().len() > MAX_CONDITION_BYTES {
            return Err(Error::Invalid(format!("the conditions are longer than {MAX_CONDITION_BYTES} bytes")));
        }
        let record = self.record(event, Some(Private { content: Some(content), ..Private::default() }))?;
        let permission = Permission { id, guardian: guardian.clone(), agent, person, tool, expires, version, record };
        self.put(&key(&permission.agent, &permission.tool, &permission.id), permission.clone());
        Ok(PermissionView::new(permission, conditions))
    }

    /// One whose conditions were erased covers nothing.
    fn standing(&mut self, span: Span) -> Result<Vec<(Permission, Vec<Condition>)>, Error> {
        let mut standing = Vec::new();
        for (_, permission) in self.list::<Permission>(span, usize::MAX)? {
            if permission.stands(&self.in_force.policy, self.now)
                && let Some(content) = self.read(permission.record)?.private.content
            {
                standing.push((permission, serde_json::from_str(content.text()).map_err(Error::internal)?));
            }
        }
        Ok(standing)
    }
}

impl NewPermission {
    /// Gives the version of the tool that it would be bound to.
    fn check(&self, policy: &Policy, guardian: &PersonId) -> Result<sayso_core::ids::Digest, Error> {
        let agent = policy.agent(&self.agent).filter(|_| policy.is_guardian(guardian, &self.agent));
        let agent =
            agent.ok_or_else(|| Error::NotFound(format!("an agent {} that you are guardian of", self.agent)))?;
        known("person", self.person.as_ref().unwrap_or(guardian), policy.people())?;
        known("tool", &self.tool, agent.envelope.tools.iter().map(|name| &**name))?;
        let tool = policy.tool(&self.tool).ok_or_else(|| Error::NotFound(format!("the tool {}", self.tool)))?;
        let compiled =
            tool.compiled.as_ref().map_err(|why| Error::Conflict(format!("{} cannot be called: {why}", tool.name)))?;
        obstacle(tool, &self.conditions, self.lasts).map_or(Ok(compiled.digest.clone()), |why| Err(Error::Invalid(why)))
    }
}

impl PermissionView {
    fn new(
        Permission { id, guardian, agent, person, tool, expires, .. }: Permission,
        conditions: Vec<Condition>,
    ) -> Self {
        Self { id, guardian, agent, person, tool, conditions, expires }
    }
}

fn may_revoke(policy: &Policy, who: &Human, permission: &Permission) -> bool {
    who.passes(|person| permission.guardian == *person || policy.operates(person, &permission.agent))
}

fn key(agent: &str, tool: &str, id: &str) -> String {
    pair(&pair(agent, tool), id)
}
