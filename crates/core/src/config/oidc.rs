//! The company's identity provider, and what its claims entitle a person to.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Bundle, Mandate, Names, Person, Role, Secret};
use crate::ids::{AgentId, Digest, PersonId, Scope, Tenant, is_name};

/// The group that everyone whom the provider signs in is in.
const EVERYONE: &str = "*";
const OKTA_DOMAINS: [&str; 5] = ["okta.com", "oktapreview.com", "okta-emea.com", "okta-gov.com", "okta.mil"];
const ENTRA_DOMAINS: [&str; 5] =
    ["microsoftonline.com", "microsoftonline.us", "microsoftonline.cn", "sts.windows.net", "ciamlogin.com"];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The rest is discovered from it.
    pub issuer: Url,
    /// The console's client. Its redirect URI is the gateway's `url` with `/login/callback`.
    pub client_id: String,
    /// Left out for a public client.
    pub client_secret: Option<Secret>,
    /// What the console asks for; `openid profile email offline_access`, as far as the provider has them, if absent.
    pub scopes: Option<Vec<String>>,
    /// More for the provider's sign-in page, such as `prompt = "consent"` where a refresh token needs it.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// The audience of the access tokens that work as person tokens. With none, no such token does.
    pub audience: Option<String>,
    /// The clients whose tokens may be a person's. Never list one that an agent runs.
    #[serde(default)]
    pub clients: BTreeSet<String>,
    #[serde(default)]
    pub claims: Claims,
    /// What each group gives. `*` is everyone.
    #[serde(default)]
    pub groups: BTreeMap<String, Group>,
    /// By agent: how its MCP clients sign in, where the provider needs more than the agent's URL.
    #[serde(default)]
    pub agents: BTreeMap<AgentId, AgentSignIn>,
}

/// Each is a claim's name, or a JSON Pointer such as `/realm_access/roles`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Claims {
    /// The person's id. Choose one that people cannot edit. Of several, the first that is present counts.
    /// If absent: `uid` at Okta, `oid` at Entra, and otherwise `sub`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<Names>,
    /// The tenant, unless groups give it.
    pub tenant: Option<String>,
    /// One claim or several, whose values are groups.
    pub groups: Names,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Group {
    /// Its members' tenant. With a tenant claim, the group counts only in this one.
    pub tenant: Option<Tenant>,
    pub scopes: BTreeSet<Scope>,
    pub roles: BTreeSet<Role>,
    pub mandates: Vec<Mandate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AgentSignIn {
    /// The audience of its tokens, in place of its URL.
    pub audience: Option<String>,
    /// The scopes that its clients are told to ask for.
    pub scopes: Vec<String>,
}

/// What the provider says of a person, as far as the policy has a use for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub tenant: Option<Tenant>,
    pub groups: BTreeSet<String>,
    /// Set when this id is a second id of another person, whose membership applies instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<PersonId>,
}

/// The ids that one token gives a human.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub person: PersonId,
    /// The id that is the same in all of the human's tokens, at a provider whose `sub` is not.
    pub stable_id: Option<PersonId>,
}

impl Oidc {
    /// Reads who `claims` are about. Without `claims.person`, Okta and Entra tokens also yield a stable id.
    pub fn read_subject(&self, claims: &Value) -> Result<Subject, String> {
        let person = self.read_person_claim(claims)?;
        if self.claims.person.is_some() {
            return Ok(Subject { person, stable_id: None });
        }
        let stable_id = self.find_stable_claim(claims).map(|name| {
            let id = text(claims, name).filter(|id| is_person_id(id));
            id.ok_or_else(|| format!("the token has no usable `{name}` claim; request the `profile` scope"))
        });
        Ok(Subject { person, stable_id: stable_id.transpose()?.map(|id| id.as_str().into()) })
    }

    /// Okta's access tokens have a login as `sub`, and Entra's `sub` differs for each application.
    ///
    /// Both providers can have a custom domain, so each is also recognized by a pair of its reserved claims. A `uid`
    /// alone is not enough: other providers fill it from a directory attribute that users may be able to edit.
    fn find_stable_claim(&self, claims: &Value) -> Option<&'static str> {
        let has_claim = |name: &str| claims.get(name).is_some();
        let host = self.issuer.host_str().unwrap_or_default();
        let is_hosted_at = |domains: &[&str]| {
            let mut prefixes = domains.iter().filter_map(|domain| host.strip_suffix(domain));
            prefixes.any(|prefix| prefix.is_empty() || prefix.ends_with('.'))
        };
        if is_hosted_at(&OKTA_DOMAINS) || has_claim("cid") && has_claim("uid") {
            // An ID token has no `uid`, and its `sub` is that value already.
            has_claim("uid").then_some("uid")
        } else {
            (is_hosted_at(&ENTRA_DOMAINS) || has_claim("tid") && has_claim("oid")).then_some("oid")
        }
    }

    fn list_person_claims(&self) -> Vec<&str> {
        self.claims.person.as_ref().map_or(vec!["sub"], |names| names.0.iter().map(String::as_str).collect())
    }

    /// Reads the claim that `claims.person` names, or `sub`.
    pub fn read_person_claim(&self, claims: &Value) -> Result<PersonId, String> {
        let names = self.list_person_claims();
        let found = names.iter().find_map(|name| Some((*name, text(claims, name)?)));
        let (name, id) = found.ok_or_else(|| format!("the provider gave no `{}` claim", names.join("` or `")))?;
        if name == "email" && text(claims, "email_verified").as_deref() != Some("true") {
            return Err("the provider has not verified this email address".into());
        }
        let id = spelt(name, id);
        let unfit =
            || format!("the `{name}` claim cannot be a person's id: it needs 1 to 128 letters, digits and _-.@+:|");
        is_person_id(&id).then(|| id.as_str().into()).ok_or_else(unfit)
    }

    /// Whether someone could sign in as `id`, spelt just so.
    pub fn may_name(&self, id: &str) -> bool {
        is_name(id) && self.list_person_claims().iter().any(|name| spelt(name, id.to_owned()) == id)
    }

    /// Changes with whatever decides which tokens are admitted, and as whom.
    pub fn terms(&self) -> Digest {
        let Self { issuer, client_id, audience, clients, claims, agents, .. } = self;
        let audiences: Vec<_> = agents.iter().filter_map(|(id, it)| Some((id, it.audience.as_ref()?))).collect();
        let terms = serde_json::json!([issuer, client_id, audience, clients, claims.person, audiences]);
        Digest::short(terms.to_string().as_bytes())
    }

    /// Providers leave the claim out for someone with no groups, and also out of tokens that never carry any.
    pub fn names_groups(&self, claims: &Value) -> bool {
        self.claims.groups.0.iter().any(|name| claim(claims, name).is_some())
    }

    pub fn membership_in(&self, claims: &Value) -> Result<Membership, String> {
        let mut groups = BTreeSet::new();
        for name in &self.claims.groups.0 {
            if claims.get("_claim_names").is_some_and(|elsewhere| elsewhere.get(name).is_some()) {
                return Err("this person has more groups than the provider puts in a token; use app roles".into());
            }
            let named: Vec<_> = match claim(claims, name) {
                Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
                Some(Value::String(list)) if matches!(name.as_str(), "scope" | "scp") => list.split(' ').collect(),
                other => other.and_then(Value::as_str).into_iter().collect(),
            };
            groups.extend(named.into_iter().filter(|group| self.groups.contains_key(*group)).map(str::to_owned));
        }
        let tenant = self.claims.tenant.as_ref().and_then(|name| text(claims, name));
        Ok(Membership { tenant: tenant.filter(|it| is_name(it)).map(|it| it.as_str().into()), groups, alias_of: None })
    }
}

impl Bundle {
    /// A person of the file stays as the file has them. Anyone else gets the sum of their groups.
    pub fn entitle(&self, id: &PersonId, membership: &Membership) -> Result<Person, String> {
        let oidc = self.oidc.as_ref().ok_or("no identity provider is configured")?;
        if let Some(person) = self.people.get(id) {
            return Ok(person.clone());
        }
        if let (Some(name), None) = (&oidc.claims.tenant, &membership.tenant) {
            return Err(format!("the provider gave no `{name}` claim, so {id} has no tenant"));
        }
        let claimed = membership.tenant.as_ref().filter(|_| oidc.claims.tenant.is_some());
        let names = membership.groups.iter().map(String::as_str).chain([EVERYONE]);
        let counts = |group: &&Group| claimed.zip(group.tenant.as_ref()).is_none_or(|(one, other)| one == other);
        let groups: Vec<_> = names.filter_map(|name| oidc.groups.get(name)).filter(counts).collect();
        let tenants: BTreeSet<_> = groups.iter().filter_map(|group| group.tenant.as_ref()).chain(claimed).collect();
        if groups.is_empty() {
            return Err(format!("{id} is in no group that Sayso's configuration names"));
        }
        if tenants.len() > 1 {
            return Err(format!("the groups of {id} are of several tenants"));
        }
        let mut person = Person::default();
        person.tenant = tenants.into_iter().next().unwrap_or(&person.tenant).clone();
        for group in groups {
            person.scopes.extend(group.scopes.iter().cloned());
            person.roles.extend(&group.roles);
            person.mandates.extend(group.mandates.iter().cloned());
        }
        Ok(person)
    }
}

impl Default for Claims {
    fn default() -> Self {
        Self { person: None, tenant: None, groups: Names(vec!["groups".into()]) }
    }
}

/// The prefix `con_` is reserved for contacts.
fn is_person_id(id: &str) -> bool {
    is_name(id) && !id.starts_with("con_")
}

/// Addresses and login names come in whatever case they were typed.
fn spelt(claim: &str, id: String) -> String {
    if claim != "sub" && id.contains('@') { id.to_lowercase() } else { id }
}

fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) }
}

fn text(claims: &Value, name: &str) -> Option<String> {
    match claim(claims, name)? {
        Value::String(text) => Some(text.clone()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::Config;

    const CONFIG: &str = r#"
        [oidc]
        issuer = "https://login.test"
        client_id = "sayso"
        claims = { person = "email", groups = ["groups", "/realm/roles"] }
        groups.readers = { tenant = "eu", scopes = ["read"] }
        groups.payers = { scopes = ["pay"], roles = ["auditor"] }
        groups.abroad = { tenant = "us" }
    "#;

    fn entitled(mut claims: serde_json::Value) -> Result<String, String> {
        claims.as_object_mut().unwrap().entry("email_verified").or_insert(true.into());
        claims["email"] = "Ada@Example.com".into();
        let bundle = Config::parse(CONFIG).unwrap().bundle;
        let oidc = bundle.oidc.as_ref().unwrap();
        let id = oidc.read_subject(&claims)?.person;
        let person = bundle.entitle(&id, &oidc.membership_in(&claims)?)?;
        Ok(format!("{id} {} {}", person.tenant, crate::text::list(person.scopes)))
    }

    #[test]
    fn stable_id_is_read_only_from_okta_and_entra_tokens_under_default_claims() {
        let okta_token = json!({"sub": "ada@example.com", "uid": "00u1", "cid": "0oa1"});
        for (settings, claims, expected) in [
            ("issuer = 'https://login.test'", okta_token.clone(), Ok(Some("00u1"))),
            ("issuer = 'https://login.test'\nclaims.person = 'sub'", okta_token, Ok(None)),
            ("issuer = 'https://acme.okta.com'", json!({"sub": "00u1"}), Ok(None)),
            ("issuer = 'https://login.test'", json!({"sub": "a", "oid": "o1", "tid": "t"}), Ok(Some("o1"))),
            ("issuer = 'https://not-okta.com'", json!({"sub": "a", "uid": "root", "oid": "o1"}), Ok(None)),
            ("issuer = 'https://login.microsoftonline.com/t/v2.0'", json!({"sub": "a"}), Err(())),
        ] {
            let oidc: super::Oidc = toml::from_str(&format!("client_id = 'sayso'\n{settings}")).unwrap();
            let stable_id = oidc.read_subject(&claims).map(|subject| subject.stable_id).map_err(drop);
            assert_eq!(stable_id, expected.map(|id| id.map(Into::into)), "{settings}: {claims}");
        }
    }

    #[test]
    fn groups_add_up_and_anything_doubtful_is_refused() {
        let both = json!({"groups": ["readers", "choir"], "realm": {"roles": "payers"}});
        assert_eq!(entitled(both).unwrap(), "ada@example.com eu pay, read");
        for (claims, cause) in [
            (json!({"groups": ["choir"]}), "no group"),
            (json!({"groups": ["readers", "abroad"]}), "several tenants"),
            (json!({"groups": ["readers"], "email_verified": false}), "not verified"),
            (json!({"_claim_names": {"groups": "src1"}}), "more groups"),
        ] {
            assert!(entitled(claims).unwrap_err().contains(cause));
        }
    }
}
