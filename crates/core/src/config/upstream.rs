//! Where tools come from, and the credential that Sayso presents there.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Secret, ToolSettings, is_clear_text};
use crate::ids::UpstreamName;
use crate::is_default;
use crate::secrets::{HIDDEN, names_a_secret};
use crate::time::Period;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Upstream {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<Url>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Secret>,
    /// Set by `sayso wrap`, which supplies the command: a hash of the command line that this entry is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrapped: Option<String>,
    /// Set by `sayso wrap` on a further launch: the entry whose rules, settings and pins hold for it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<UpstreamName>,
    /// Set by `sayso wrap`: variables that only say which window or editor it runs in, and so void no approval.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ambient: BTreeMap<String, String>,
    /// The command is kept running only while another process has this file locked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub while_locked: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openapi: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Url>,
    /// A path of the API that `sayso doctor` may get, to try the credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
    pub audience: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwt: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer: Option<Secret>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// Its credential may go over plain HTTP to another machine, as inside a mesh that encrypts by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub clear_text: bool,
    pub timeout: Period,
    /// Settings for each of its tools that nothing else configures.
    pub defaults: Option<ToolSettings>,
    /// Settings by the upstream's own name for a tool.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, ToolSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ToolSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<ToolSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    /// RFC 8693: trade Sayso's token, which names the person and the agent, for the provider's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exchange: bool,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
    /// For providers that do not take HTTP Basic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_in_body: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Jwt,
    Header,
    Environment,
    ClientCredentials,
    Exchange,
    None,
}

impl Upstream {
    /// None for a child process.
    pub fn address(&self) -> Option<&Url> {
        self.mcp.as_ref().or(self.url.as_ref())
    }

    pub fn audience(&self) -> String {
        let address = || self.address().map_or("", |url| &url[..url::Position::AfterPath]).to_owned();
        self.audience.clone().unwrap_or_else(address)
    }

    pub fn credential(&self) -> Credential {
        match &self.oauth {
            _ if self.address().is_none() && self.env.is_empty() => Credential::None,
            _ if self.address().is_none() => Credential::Environment,
            Some(oauth) if oauth.exchange => Credential::Exchange,
            Some(_) => Credential::ClientCredentials,
            None if self.jwt.unwrap_or(self.bearer.is_none() && self.headers.is_empty()) => Credential::Jwt,
            None if self.bearer.is_none() && self.headers.is_empty() => Credential::None,
            None => Credential::Header,
        }
    }

    /// Each address that is sent anything, with its setting.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, &Url)> {
        let token_url = self.oauth.as_ref().map(|oauth| &oauth.token_url);
        let all = [("mcp", self.mcp.as_ref()), ("url", self.url.as_ref()), ("oauth", token_url)];
        all.into_iter().filter_map(|(key, url)| Some((key, url?)))
    }

    /// The values in its address's query that are named like credentials.
    pub fn queried_secrets(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let pairs = self.address().into_iter().flat_map(Url::query_pairs);
        pairs.filter(|(name, _)| names_a_secret(name)).map(|(_, value)| value)
    }

    /// The setting of an address to which a credential would go unencrypted, unless `clear_text` allows that.
    pub fn exposed_at(&self) -> Option<&'static str> {
        let has_credential = self.credential() != Credential::None || self.queried_secrets().next().is_some();
        let exposed = self.addresses().find(|(_, url)| has_credential && !self.clear_text && is_clear_text(url));
        exposed.map(|(key, _)| key)
    }

    /// All that decides where a call goes and as whom.
    pub fn destination(&self) -> impl PartialEq + Serialize {
        let Self { mcp, command, cwd, env, openapi, url, audience, jwt, bearer, headers, oauth, .. } = self;
        (mcp, command, cwd, env, openapi, url, audience, jwt, bearer, headers, oauth)
    }

    /// A credential can stand in any argument, variable, header or query, so evidence holds none that is written out.
    pub(super) fn redact(&mut self) {
        self.command.iter_mut().skip(1).for_each(|argument| *argument = HIDDEN.to_owned());
        self.ambient.clear();
        let client_secret = self.oauth.as_mut().map(|oauth| &mut oauth.client_secret);
        let secrets = self.env.values_mut().chain(self.headers.values_mut()).chain(&mut self.bearer);
        secrets.chain(client_secret).for_each(Secret::redact);
        for url in self.mcp.iter_mut().chain(&mut self.url).filter(|url| url.query().is_some()) {
            url.set_query(Some("secret"));
        }
    }
}

impl Default for Upstream {
    fn default() -> Self {
        let (mcp, command, cwd, env, wrapped, while_locked, openapi, url, probe) = Default::default();
        let (audience, jwt, bearer, headers, oauth, defaults, tools, resources, prompts) = Default::default();
        let (copy_of, ambient) = Default::default();
        Self {
            mcp,
            command,
            cwd,
            env,
            wrapped,
            copy_of,
            ambient,
            while_locked,
            openapi,
            url,
            probe,
            audience,
            jwt,
            bearer,
            headers,
            oauth,
            clear_text: false,
            timeout: Period::seconds(60),
            defaults,
            tools,
            resources,
            prompts,
        }
    }
}

impl Secret {
    /// Whether the variable or header `name` holds something that no agent may see, unlike a path or a log level.
    pub fn is_credential(&self, name: &str) -> bool {
        match self {
            Self::Text(text) => names_a_secret(name) || text.parse().is_ok_and(|url: Url| url.password().is_some()),
            Self::Env { .. } | Self::File { .. } => !matches!(name, "PATH" | "HOME" | "LANG" | "TMPDIR"),
        }
    }

    pub(super) fn redact(&mut self) {
        if let Self::Text(text) = self {
            *text = HIDDEN.to_owned();
        }
    }
}
