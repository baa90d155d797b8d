//! The registry and policy, as written.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Caps, Channels, Kind, Oidc, Provider, Scoring, Screening, Secret, Tier, TierName, ToolSettings, Upstream, Webhook,
    WrittenId,
};
use crate::host::Host;
use crate::identity::Identity;
use crate::ids::{AgentId, Digest, PersonId, Scope, Tenant, ToolName, UpstreamName};
use crate::is_default;
use crate::money::Money;
use crate::request::Via;
use crate::time::{Period, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Bundle {
    pub label: Option<String>,
    pub tiers: BTreeMap<TierName, Tier>,
    pub people: BTreeMap<PersonId, Person>,
    pub agents: BTreeMap<AgentId, Agent>,
    pub upstreams: BTreeMap<UpstreamName, Upstream>,
    pub tools: BTreeMap<ToolName, ToolSettings>,
    pub rules: BTreeMap<String, Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    #[serde(skip_serializing_if = "Channels::is_empty")]
    pub channels: Channels,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub webhooks: BTreeMap<String, Webhook>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, Provider>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kinds: BTreeMap<String, Kind>,
    #[serde(skip_serializing_if = "is_default")]
    pub screening: Screening,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    #[serde(skip_serializing_if = "is_default")]
    pub scoring: Scoring,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Person {
    pub tenant: Tenant,
    pub scopes: BTreeSet<Scope>,
    pub mandates: Vec<Mandate>,
    pub roles: BTreeSet<Role>,
    pub trust: Standing,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub telegram: Option<WrittenId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slack: Option<WrittenId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<WrittenId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phone: Option<WrittenId>,
}

/// The right to approve actions of one scope, up to a total for each task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mandate {
    pub scope: Scope,
    pub up_to: Money,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    Auditor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Member,
    Contact,
    /// Stands for anyone who has not shown who they are.
    Unverified,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Agent {
    pub tenant: Tenant,
    pub owner: Option<PersonId>,
    pub guardian: Option<PersonId>,
    pub tier: Option<TierName>,
    /// By class: caps in place of its tier's, currency by currency. The daily cap stays the tier's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_cap: Option<Caps>,
    pub expires: Option<Expiry>,
    pub grant: BTreeSet<Scope>,
    /// Names, or patterns with `*`.
    pub tools: Vec<String>,
    /// Hosts, or patterns with `*`. If absent, the hosts of its tools' upstreams.
    pub egress: Option<Vec<String>>,
    /// How long an MCP call waits for the guardian before it returns as pending.
    pub hold: Period,
    /// The doors and channels through which its guardian may decide; all if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decide_via: Option<BTreeSet<Via>>,
    /// Its guardian may not approve what they asked for themselves.
    #[serde(skip_serializing_if = "is_default")]
    pub separate_guardian: bool,
    /// What an unverified person may delegate.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub public_scopes: BTreeSet<Scope>,
    /// What else a contact whom the guardian admitted may delegate.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub contact_scopes: BTreeSet<Scope>,
    /// The providers that it may call; all if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<BTreeSet<String>>,
    /// For the built-in agent: `PROVIDER/MODEL`, and what it is told to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Its model may be shown a card, to answer the guardian's question about it.
    #[serde(skip_serializing_if = "is_default")]
    pub explains: bool,
    /// Its history is made up, as in the demo, and the console says so.
    #[serde(skip_serializing_if = "is_default")]
    pub synthetic: bool,
}

/// The first instant at which an agent is no longer valid. A bare date lasts through that day, in UTC.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Expiry(pub Timestamp);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// One Cedar `forbid` policy.
    pub cedar: String,
    #[serde(default)]
    pub then: RuleEffect,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleEffect {
    #[default]
    Deny,
    Escalate,
}

impl Bundle {
    pub fn hash(&self) -> Digest {
        Digest::short(self.redacted().text().as_bytes())
    }

    pub fn kind(&self, name: &str) -> &Kind {
        static USUAL: Kind = Kind { form: None, after: Vec::new(), known: Vec::new() };
        self.kinds.get(name).unwrap_or(&USUAL)
    }

    /// The provider and the model that the built-in agent runs on: the one named, the agent's, or the only one.
    pub fn model_of<'a>(
        &'a self,
        agent: &str,
        named: Option<&'a str>,
    ) -> Result<(&'a str, &'a Provider, &'a str), String> {
        let mut all = self.models.iter().flat_map(|(name, it)| it.prices.keys().map(move |model| (&**name, &**model)));
        let only = all.next().filter(|(_, model)| all.next().is_none() && !model.contains('*'));
        let named = named.or(self.agents.get(agent).and_then(|agent| agent.model.as_deref()));
        let (name, model) =
            named.map_or(only, |named| named.trim().split_once('/')).ok_or("name a model, as PROVIDER/MODEL")?;
        Ok((name, self.models.get(name).ok_or_else(|| format!("there is no [models.{name}]"))?, model))
    }

    /// As the evidence holds it: with nothing that could be a credential, and no address that could not be erased.
    pub fn redacted(&self) -> Self {
        let mut copy = self.clone();
        copy.upstreams.values_mut().for_each(Upstream::redact);
        let webhooks = copy.webhooks.values_mut().flat_map(|webhook| [&mut webhook.url, &mut webhook.secret]);
        let keys = copy.models.values_mut().filter_map(|provider| provider.key.as_mut());
        let client = copy.oidc.iter_mut().filter_map(|oidc| oidc.client_secret.as_mut());
        copy.channels.secrets().chain(client).chain(webhooks).chain(keys).for_each(Secret::redact);
        let addresses = copy.people.values_mut().flat_map(|person| person.email.iter_mut().chain(&mut person.phone));
        addresses.for_each(|address| address.0 = crate::secrets::HIDDEN.to_owned());
        copy
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// One person, and no scope or mandate anywhere: there is nobody to delegate from or to.
    pub fn is_personal(&self) -> bool {
        self.sole_person().is_some()
            && self.people.values().all(|person| person.scopes.is_empty() && person.mandates.is_empty())
            && self.agents.values().all(|agent| agent.grant.is_empty())
    }

    pub fn sole_person(&self) -> Option<&PersonId> {
        self.people.keys().next().filter(|_| self.people.len() == 1 && self.oidc.is_none())
    }

    pub(super) fn with_default_person(mut self) -> Self {
        if self.people.is_empty() && self.oidc.is_none() {
            let roles = [Role::Admin, Role::Auditor].into();
            self.people.insert("me".into(), Person { roles, ..Person::default() });
        }
        self
    }
}

impl Person {
    /// Each identity that the file gives them, under its key there.
    pub fn identities(&self) -> impl Iterator<Item = (&'static str, Result<Identity, String>)> {
        let written =
            [("telegram", &self.telegram), ("slack", &self.slack), ("email", &self.email), ("phone", &self.phone)];
        let written = written.into_iter().zip(Via::CHANNELS);
        written.filter_map(|((key, id), channel)| Some((key, Identity::new(channel, &id.as_ref()?.0))))
    }
}

impl Default for Person {
    fn default() -> Self {
        let (scopes, mandates, roles, telegram, slack, email, phone) = Default::default();
        Self {
            tenant: "default".into(),
            scopes,
            mandates,
            roles,
            trust: Standing::Member,
            telegram,
            slack,
            email,
            phone,
        }
    }
}

impl Default for Agent {
    fn default() -> Self {
        let (owner, guardian, tier, expires, grant, tools, egress) = Default::default();
        let (decide_via, separate_guardian, public_scopes, contact_scopes) = Default::default();
        let (models, model, instructions, explains) = Default::default();
        // Under the shortest time-out among MCP clients, which is 5 s.
        let hold = Period::millis(3500);
        Self {
            tenant: "default".into(),
            owner,
            guardian,
            tier,
            value_cap: None,
            expires,
            grant,
            tools,
            egress,
            hold,
            decide_via,
            separate_guardian,
            public_scopes,
            contact_scopes,
            models,
            model,
            instructions,
            explains,
            synthetic: false,
        }
    }
}

impl<'de> Deserialize<'de> for Expiry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Datetime(date) => date.to_string(),
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        Timestamp::end_of(&text).map(Self).map_err(serde::de::Error::custom)
    }
}

crate::text::written_as!(Expiry, { "type": "string" });
