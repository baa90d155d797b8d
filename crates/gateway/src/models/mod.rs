//! The model proxy: reserve, call with the provider's key, relay, settle.

mod budget;
mod consult;
mod relay;
mod screen;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use sayso_core::authority::Trust;
use sayso_core::config::{Provider, ProviderKind};
use sayso_core::ids::{AgentId, PersonId};
use sayso_core::metering::{Api, ModelRequest, Reading};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

pub use consult::LONGEST_ANSWER;

use crate::ledger::Ledger;
use crate::settings::reveal;
use crate::upstream::hidden::Hidden;
use crate::web::{AGENT, Body, Failure, Transport};
use crate::{AgentCaller, Error, Gateway};

/// The official SDKs wait as long.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const PASSED_ON: [&str; 4] = ["accept", "anthropic-version", "anthropic-beta", "openai-beta"];
const PASSED_BACK: [&str; 6] =
    ["content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id"];

/// By address.
#[derive(Default)]
pub struct Providers(Mutex<HashMap<url::Url, Transport>>);

/// What the built-in agent, or any other, needs to know of itself.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Agent)]
pub struct AgentView {
    pub id: AgentId,
    pub person: PersonId,
    pub trust: Trust,
    pub provider: String,
    pub kind: ProviderKind,
    pub model: String,
    pub instructions: Option<String>,
}

impl Gateway {
    /// The response is the provider's own. Its body settles the call when it ends, or is dropped.
    pub async fn call_model(
        &self,
        caller: &AgentCaller,
        name: &str,
        api: Api,
        sent: Sent<'_>,
    ) -> Result<Response<Body>, Error> {
        let request = ModelRequest::read(api, sent.body).map_err(Error::Invalid)?;
        let mut held = self.reserve(caller, name, api, &request).await?;
        let (provider, body) = (held.provider.clone(), request.limited_to(held.output).map_err(Error::internal)?);
        held.has_left = true;
        let response = self.ask_provider(&provider, api.path(), Sent { body: &body, ..sent }).await;
        // Providers charge nothing for a request that they refuse.
        held.has_left =
            response.as_ref().map_or_else(|it| matches!(it, Failure::Lost(_)), |it| it.status().is_success());
        let response = response.map_err(|why| unanswered(name, &why))?;
        let is_stream =
            response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        if is_stream && response.status().is_success() {
            return Ok(response.map(|body| relay::events(body, held, Reading::new(api), request.lacks_usage())));
        }
        let (head, body) = response.into_parts();
        let (body, mut reading) = (whole(body).await.map_err(|why| unanswered(name, &why))?, Reading::new(api));
        reading.body(&body);
        held.usage = reading.report();
        Ok(Response::from_parts(head, full(body)))
    }

    /// Anthropic's count of a request's tokens, which costs nothing.
    pub async fn count_tokens(
        &self,
        caller: &AgentCaller,
        name: &str,
        sent: Sent<'_>,
    ) -> Result<Response<Body>, Error> {
        let provider_tool = ModelRequest::read(Api::Messages, sent.body).map_err(Error::Invalid)?.find_provider_tool();
        let provider = self.provider(caller, name).await?;
        authorize_provider_tool(&provider, provider_tool.as_deref())?;
        self.ask_provider(&provider, "messages/count_tokens", sent).await.map_err(|why| unanswered(name, &why))
    }

    /// The models that have a price of their own.
    pub async fn priced_models(&self, caller: &AgentCaller, name: &str) -> Result<Vec<String>, Error> {
        Ok(self.provider(caller, name).await?.prices.into_keys().filter(|model| !model.contains('*')).collect())
    }

    pub async fn agent_view(&self, caller: &AgentCaller, model: Option<String>) -> Result<AgentView, Error> {
        let caller = caller.clone();
        self.transact(move |ledger| {
            let (task, trust) = ledger.working_task(&caller)?;
            let (bundle, id) = (&ledger.in_force.policy.bundle, task.party.agent);
            let (name, provider, model) = bundle.model_of(&id, model.as_deref()).map_err(Error::Invalid)?;
            let instructions = bundle.agents.get(&id).and_then(|agent| agent.instructions.clone());
            let (kind, provider, model) = (provider.kind, name.to_owned(), model.to_owned());
            Ok(AgentView { id, person: task.party.person, trust, provider, kind, model, instructions })
        })
        .await
    }

    async fn provider(&self, caller: &AgentCaller, name: &str) -> Result<Provider, Error> {
        let (caller, name) = (caller.clone(), name.to_owned());
        self.transact(move |ledger| ledger.working_task(&caller).and_then(|_| ledger.provider(&caller.agent, &name)))
            .await
    }

    async fn ask_provider(&self, provider: &Provider, path: &str, sent: Sent<'_>) -> Result<Response<Body>, Failure> {
        let never_left = |why: &dyn std::fmt::Display| Failure::NeverLeft(why.to_string());
        let key = provider
            .key
            .as_ref()
            .map(|key| reveal(key, &self.settings.base))
            .transpose()
            .map_err(|why| never_left(&why))?;
        let query = sent.query.map_or_default(|query| format!("?{query}"));
        let mut request = Request::post(provider.address(path) + &query)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, AGENT);
        for (name, value) in sent.headers.iter().filter(|(name, _)| PASSED_ON.contains(&name.as_str())) {
            request = request.header(name, value);
        }
        request = match (&key, provider.kind) {
            (Some(key), ProviderKind::Openai) => request.header(AUTHORIZATION, format!("Bearer {key}")),
            (Some(key), ProviderKind::Anthropic) => request.header("x-api-key", key),
            (None, _) => request,
        };
        let request = request.body(Full::new(sent.body.to_owned().into())).map_err(|why| never_left(&why))?;
        let transport = self.providers.transport(&provider.url).map_err(Failure::NeverLeft)?;
        let (mut head, body) = transport.send(request, false, Instant::now() + PATIENCE).await?.into_parts();
        head.headers = head
            .headers
            .iter()
            .filter(|(name, _)| PASSED_BACK.contains(&name.as_str()))
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        // Its words would quote a part of the key, and the client would take the status for its own token's.
        if head.status == StatusCode::UNAUTHORIZED {
            return Err(never_left(&"it refused the gateway's key"));
        }
        let said = whole(body).await.unwrap_or_default();
        Ok(Response::from_parts(head, full(Hidden::of(key.as_deref()).in_bytes(&said).into_owned().into())))
    }
}

/// A client's request, as it came.
#[derive(Clone, Copy)]
pub struct Sent<'a> {
    pub headers: &'a HeaderMap,
    pub query: Option<&'a str>,
    pub body: &'a str,
}

impl Providers {
    fn transport(&self, url: &url::Url) -> Result<Transport, String> {
        let mut known = self.0.lock();
        let mut transport = known.get(url).cloned().map_or_else(|| Transport::new(url), Ok)?;
        transport.limit = MAX_RESPONSE_BYTES;
        Ok(known.entry(url.clone()).or_insert(transport).clone())
    }
}

impl Ledger<'_, '_> {
    fn provider(&self, agent: &AgentId, name: &str) -> Result<Provider, Error> {
        let bundle = &self.in_force.policy.bundle;
        let may_call =
            bundle.agents.get(agent).is_some_and(|it| it.models.as_ref().is_none_or(|all| all.contains(name)));
        let found = bundle.models.get(name).filter(|_| may_call).cloned();
        found.ok_or_else(|| Error::NotFound("a provider of this agent's with that name".into()))
    }
}

/// Every route that forwards a client's body calls this with the result of `ModelRequest::find_provider_tool`.
fn authorize_provider_tool(provider: &Provider, tool: Option<&str>) -> Result<(), Error> {
    match tool {
        Some(tool) if !provider.provider_tools => Err(Error::Forbidden(format!(
            "`{tool}` is refused: it is neither a client-side tool nor known content, so the provider could run it \
             where Sayso cannot check it; remove it, or set `provider_tools = true`"
        ))),
        _ => Ok(()),
    }
}

async fn whole(body: Body) -> Result<Bytes, Failure> {
    let read = tokio::time::timeout(PATIENCE, body.collect()).await.map_err(std::io::Error::other).flatten();
    read.map(|body| body.to_bytes()).map_err(|why| Failure::Lost(why.to_string()))
}

fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn unanswered(name: &str, why: &Failure) -> Error {
    Error::Provider(format!("the provider {name} gave no answer: {why}"))
}
