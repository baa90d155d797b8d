//! The upstreams: one connection each, and the only code that sends them anything.
//!
//! A new kind of upstream is a variant of `Remote` that can list its tools and make a call.

mod api;
mod child;
mod comparison;
mod credentials;
pub(crate) mod hidden;
mod jwt;
mod mcp;
mod oauth;
mod problem;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::RwLock;
use sayso_core::action::Outcome;
use sayso_core::authority::Party;
use sayso_core::call::Call;
use sayso_core::config::{self, Bundle};
use sayso_core::ids::UpstreamName;
use sayso_core::json::Json;
use sayso_core::policy::{Compiled, Tool, ToolKind};
use sayso_core::time::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use api::read_document;
pub use mcp::{ERROR_META, Listener, Note, header_text};
pub use oauth::token_request;
pub use problem::Ailment;

use crate::catalog::InForce;
use crate::commit::Permit;
use crate::{Clock, Settings};
use comparison::Comparison;
use credentials::{Credentials, Subject};
use problem::Problem;

/// An upstream's tools: its own name for each, and the definition.
pub type Listing = std::collections::BTreeMap<String, Json>;

/// What an MCP server lists beside its tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Catalog {
    Resources,
    Templates,
    Prompts,
}

pub struct Upstreams {
    issuer: String,
    base: PathBuf,
    open: RwLock<HashMap<UpstreamName, (Arc<Upstream>, DropGuard)>>,
}

pub struct Upstream {
    pub name: UpstreamName,
    pub comparison: Comparison,
    /// Cancelled when the bundle no longer has it.
    pub retired: CancellationToken,
    config: config::Upstream,
    remote: Remote,
    credentials: Credentials,
}

enum Remote {
    Mcp(Box<mcp::Client>),
    Api(Box<api::Client>),
}

/// One call on its way.
struct Sending<'a> {
    call: &'a Call,
    tool: &'a Tool,
    compiled: &'a Compiled,
    subject: Subject<'a>,
    /// Present for a side effect.
    key: Option<&'a str>,
    listener: Option<&'a Listener>,
    deadline: Instant,
}

impl Upstreams {
    pub fn new(settings: &Settings) -> Self {
        Self { issuer: settings.issuer.clone(), base: settings.base.clone(), open: RwLock::default() }
    }

    pub fn of(&self, in_force: &InForce, name: &UpstreamName) -> Result<Arc<Upstream>, String> {
        self.get(name, in_force.policy.bundle.upstreams.get(name).ok_or("it is not configured")?)
    }

    pub fn all(&self, in_force: &InForce) -> Vec<Arc<Upstream>> {
        in_force.policy.bundle.upstreams.iter().filter_map(|(name, config)| self.get(name, config).ok()).collect()
    }

    pub fn get(&self, name: &UpstreamName, config: &config::Upstream) -> Result<Arc<Upstream>, String> {
        if let Some((upstream, _)) = self.open.read().get(name).filter(|(upstream, _)| upstream.is(config)) {
            return Ok(upstream.clone());
        }
        // `sayso init` tries entries that no file has held yet.
        if config.exposed_at().is_some() {
            return Err("its credential would cross the network in the clear, which needs `clear_text = true`".into());
        }
        let (comparison, retired) = (Comparison::default(), CancellationToken::new());
        let remote = match &config.openapi {
            Some(document) => Remote::Api(api::Client::new(config, self.base.join(document))?.into()),
            None => Remote::Mcp(mcp::Client::new(config, &self.base, comparison.announcements.clone())?.into()),
        };
        let credentials = Credentials::new(config, &self.issuer, &self.base)?;
        let mut open = self.open.write();
        if let Some((upstream, _)) = open.get(name).filter(|(upstream, _)| upstream.is(config)) {
            return Ok(upstream.clone());
        }
        let upstream =
            Arc::new(Upstream { name: name.clone(), comparison, retired, config: config.clone(), remote, credentials });
        open.insert(name.clone(), (upstream.clone(), upstream.retired.clone().drop_guard()));
        Ok(upstream)
    }

    /// Lets go of those that `bundle` lacks. A child among them ends with its last call.
    pub fn keep_only(&self, bundle: &Bundle) {
        self.open.write().retain(|name, _| bundle.upstreams.contains_key(name));
    }

    /// Returns once no child is left.
    pub async fn stop(&self) {
        let open: Vec<_> = self.open.write().drain().map(|(_, (upstream, _))| upstream).collect();
        join_all(open.iter().map(|upstream| upstream.stop(false))).await;
    }

    /// Sends the call that `permit` names, once.
    pub async fn call(&self, permit: Permit, clock: &Clock, listener: Option<&Listener>) -> Outcome {
        let order = permit.order();
        let (in_force, call, now) = (&order.prepared.in_force, &order.prepared.call, clock());
        let Some((tool, Ok(compiled))) = call.tool.as_ref().map(|tool| (tool, &tool.compiled)) else {
            return Outcome::NoEffect("the tool is gone".to_owned());
        };
        if call.is_on_host() {
            return Outcome::Released;
        }
        let ready = self.of(in_force, &tool.upstream).and_then(|upstream| match upstream.comparison.obstacle() {
            Some(why) => Err(why),
            // Past the lease another node may have called it unknown, and a person may have settled that.
            None if now >= order.lease => Err("the gateway stalled before sending".into()),
            None => Ok(upstream),
        });
        let upstream = match ready {
            Ok(upstream) => upstream,
            Err(why) => return Outcome::NoEffect(format!("nothing was sent to {}: {why}", tool.upstream)),
        };
        let (alone, scope) = (call.class.is_side_effect(), tool.settings.scope.as_ref());
        let sending = Sending {
            call,
            tool,
            compiled,
            subject: Subject { in_force, party: Some(&order.party), scope, alone, now },
            key: alone.then(|| order.dispatch.idempotency_key()),
            listener,
            deadline: Instant::now() + upstream.config.timeout.into(),
        };
        upstream.send(&sending).await.unwrap_or_else(|problem| upstream.noting(problem).outcome())
    }
}

impl Upstream {
    pub fn is(&self, config: &config::Upstream) -> bool {
        let own = &self.config;
        own.destination() == config.destination() && (own.timeout, &own.ambient) == (config.timeout, &config.ambient)
    }

    /// False for a wrapped server whose client is not running.
    pub fn is_wanted(&self) -> bool {
        match &self.config.while_locked {
            Some(path) => std::fs::File::open(path).is_ok_and(|file| file.try_lock().is_err()),
            None => self.config.wrapped.is_none(),
        }
    }

    pub async fn list(&self, in_force: &InForce, now: Timestamp) -> Result<Listing, Ailment> {
        let listing = async {
            match &self.remote {
                Remote::Mcp(client) => client.list(&*self.credentials.auth(Subject::sayso(in_force, now)).await?).await,
                Remote::Api(client) => client.list().await,
            }
        };
        listing.await.map_err(|problem| self.ailment(problem))
    }

    /// Resources or prompts, as `party` may see them through `tool`.
    pub async fn browse(
        &self,
        catalog: Catalog,
        in_force: &InForce,
        (party, tool): (&Party, &Tool),
        now: Timestamp,
    ) -> Result<Vec<Json>, Ailment> {
        let Remote::Mcp(client) = &self.remote else { return Ok(Vec::new()) };
        let subject = Subject { in_force, party: Some(party), scope: tool.settings.scope.as_ref(), alone: false, now };
        client.browse(catalog, &self.credentials, subject).await.map_err(|problem| self.ailment(problem))
    }

    /// Hears of changes to its tools, for as long as it keeps the stream open.
    pub async fn listen(&self, in_force: &InForce, now: Timestamp) {
        if let (Remote::Mcp(client), Ok(auth)) =
            (&self.remote, self.credentials.auth(Subject::sayso(in_force, now)).await)
        {
            client.listen(&auth).await;
        }
    }

    /// Tries what a listing does not: an API's address and credential. Gives the operations that are left out.
    pub async fn probe(&self, in_force: &InForce, now: Timestamp) -> Result<Vec<String>, Ailment> {
        let Remote::Api(client) = &self.remote else { return Ok(Vec::new()) };
        let auth = self.credentials.auth(Subject::sayso(in_force, now)).await?;
        client.probe(self.config.probe.as_deref(), &auth).await.map_err(|problem| self.ailment(problem))?;
        Ok(client.left_out())
    }

    pub async fn stop(&self, only_if_idle: bool) {
        if let Remote::Mcp(client) = &self.remote {
            client.stop(only_if_idle).await;
        }
    }

    async fn send(&self, sending: &Sending<'_>) -> Result<Outcome, Problem> {
        match &self.remote {
            Remote::Mcp(client) => client.call(sending, &self.credentials).await,
            Remote::Api(client) => client.call(sending, &*self.credentials.auth(sending.subject).await?).await,
        }
    }

    fn ailment(&self, problem: Problem) -> Ailment {
        let Ailment { why, remedy } = self.noting(problem).ailment(self.credentials.remedy());
        Ailment::new(sayso_core::text::excerpt(&why, 1500), remedy)
    }

    fn noting(&self, problem: Problem) -> Problem {
        if problem.is_refusal() {
            self.credentials.forget();
        }
        problem
    }
}

impl Sending<'_> {
    /// What MCP calls it by: a tool's or a prompt's name, or a resource's URI.
    fn name(&self) -> Option<&str> {
        let argument = |name| self.call.proposal.parsed.get(name)?.as_str();
        match self.tool.kind {
            ToolKind::Listed => Some(&self.tool.remote_name),
            ToolKind::Resource => argument("uri"),
            ToolKind::Prompt => argument("name"),
            _ => None,
        }
    }
}

impl<'a> Subject<'a> {
    fn sayso(in_force: &'a InForce, now: Timestamp) -> Self {
        Self { in_force, party: None, scope: None, alone: false, now }
    }
}

impl Catalog {
    /// The MCP method that lists it, and the member of the result that holds the list.
    pub fn method_and_member(self) -> (&'static str, &'static str) {
        match self {
            Self::Resources => ("resources/list", "resources"),
            Self::Templates => ("resources/templates/list", "resourceTemplates"),
            Self::Prompts => ("prompts/list", "prompts"),
        }
    }
}
