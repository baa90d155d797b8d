//! The MCP door over Streamable HTTP. No request depends on an earlier one, so any node answers any, in either era.

mod resources;
mod sessions;
pub mod sign_in;
mod stream;
mod tasks;
mod tools;
mod wire;

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header::ORIGIN;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use sayso_core::policy::ToolKind;
use sayso_core::request::Via;
use sayso_gateway::{AgentCaller, Catalog, Gateway};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use sessions::Sessions;
pub use wire::{FROM_STDIO, STATELESS_VERSION, subject_of};

use super::extract::{bearer, read_body};
use super::{App, Problem};
use wire::{Era, Failure, HANDSHAKE_VERSIONS, Incoming, Params, SESSION};

const INSTRUCTIONS: &str = "Calls pass through Sayso, which may deny one or hold it for a person's approval. \
    A held call has not run: use await_action with its id to get the result.";

/// One request, with all that its answer may depend on.
struct Asked<'a> {
    app: &'a App,
    caller: AgentCaller,
    headers: &'a HeaderMap,
    id: &'a RawValue,
    params: &'a Params<'a>,
    era: Era,
}

pub async fn post(State(app): State<App>, view: Option<Path<String>>, request: Request) -> Result<Response, Problem> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let caller = caller(&app, view, &headers).await?;
    answer(&app, caller, &headers, body).await
}

async fn answer(app: &App, caller: AgentCaller, headers: &HeaderMap, body: Body) -> Result<Response, Problem> {
    let caller = caller.with_client_session(headers.get(SESSION).map(|id| id.as_bytes()));
    let bytes = read_body(body).await?;
    let message = match Incoming::parse(&bytes) {
        Ok(message) => message,
        Err(failure) => return Ok(failure.respond(None)),
    };
    let (Some(id), Some(method)) = (message.id, &message.method) else {
        app.gateway.confirm_agent(&caller).await?;
        if let Some(cancelled) = message.params.request_id {
            app.sessions.cancel(&caller, headers, cancelled);
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let answer = async {
        let era = message.era(headers)?;
        Asked { app, caller, headers, id, params: &message.params, era }.answer(method).await
    };
    Ok(answer.await.unwrap_or_else(|failure| failure.respond(Some(id))))
}

/// The stream on which a client with a handshake hears that its tools have changed.
pub async fn get(State(app): State<App>, view: Option<Path<String>>, headers: HeaderMap) -> Result<Response, Problem> {
    let caller = caller(&app, view, &headers).await?;
    listen(&app, caller, &headers).await
}

async fn listen(app: &App, caller: AgentCaller, headers: &HeaderMap) -> Result<Response, Problem> {
    if !stream::is_accepted(headers) {
        return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "post a message, or accept text/event-stream"));
    }
    Ok(stream::changes(app.gateway.clone(), caller, None).await?)
}

impl Asked<'_> {
    async fn answer(self, method: &str) -> Result<Response, Failure> {
        let gateway = &self.app.gateway;
        let offers = |kind| gateway.offers(&self.caller, kind);
        let (resources, prompts) = (|| offers(ToolKind::Resource), || offers(ToolKind::Prompt));
        let result = match (method, self.era) {
            ("tools/call", _) => return tools::call(self).await,
            ("tools/list", _) => tools::list(gateway, &self.caller, self.era).await?,
            ("resources/read", _) if resources() => return Box::pin(resources::read(self, ToolKind::Resource)).await,
            ("prompts/get", _) if prompts() => return Box::pin(resources::read(self, ToolKind::Prompt)).await,
            ("completion/complete", _) if offers(ToolKind::Completion) => {
                return Box::pin(resources::read(self, ToolKind::Completion)).await;
            }
            ("resources/list", _) if resources() => Box::pin(resources::list(&self, Catalog::Resources)).await?,
            ("resources/templates/list", _) if resources() => {
                Box::pin(resources::list(&self, Catalog::Templates)).await?
            }
            ("prompts/list", _) if prompts() => Box::pin(resources::list(&self, Catalog::Prompts)).await?,
            ("tasks/get" | "tasks/update" | "tasks/cancel", Era::Stateless) => {
                Box::pin(tasks::answer(&self, method)).await?
            }
            ("subscriptions/listen", Era::Stateless) => {
                let subscription = stream::Subscription { id: json!(self.id), tools: self.params.wants_tool_changes() };
                return Ok(Box::pin(stream::changes(gateway.clone(), self.caller, Some(subscription))).await?);
            }
            _ => return Box::pin(self.about_the_connection(method)).await,
        };
        Ok(wire::respond(self.id, &result))
    }

    async fn about_the_connection(self, method: &str) -> Result<Response, Failure> {
        let gateway = &self.app.gateway;
        gateway.confirm_agent(&self.caller).await?;
        let info = json!({"name": "sayso", "version": env!("CARGO_PKG_VERSION")});
        let result = match (method, self.era) {
            ("initialize", Era::Handshake) => {
                let asked = self.params.protocol_version.as_deref();
                let [latest, ..] = HANDSHAKE_VERSIONS;
                let result = json!({
                    "protocolVersion": HANDSHAKE_VERSIONS.into_iter().find(|it| Some(*it) == asked).unwrap_or(latest),
                    "capabilities": capabilities(gateway, &self.caller, self.era),
                    "serverInfo": info,
                    "instructions": INSTRUCTIONS,
                });
                // It distinguishes the request ids and the reads of clients that share a token.
                let session = [(SESSION, format!("{:032x}", rand::random::<u128>()))];
                return Ok((session, wire::respond(self.id, &result.to_string())).into_response());
            }
            ("ping", Era::Handshake) => json!({}),
            ("logging/setLevel", Era::Handshake) => {
                let level = self.params.level.as_deref().and_then(stream::log_level);
                let level = level.ok_or_else(|| Failure::invalid_params("`level` is not a log level", self.era))?;
                self.app.sessions.set_log_level(&self.caller, self.headers, level);
                json!({})
            }
            ("server/discover", Era::Stateless) => json!({
                "resultType": "complete",
                "supportedVersions": ([&[STATELESS_VERSION], &HANDSHAKE_VERSIONS[..]].concat()),
                "capabilities": capabilities(gateway, &self.caller, self.era),
                "instructions": INSTRUCTIONS,
                "ttlMs": 0,
                "cacheScope": "private",
                "_meta": {"io.modelcontextprotocol/serverInfo": info},
            }),
            _ => return Err(Failure::unknown_method(self.era)),
        };
        Ok(wire::respond(self.id, &result.to_string()))
    }
}

fn capabilities(gateway: &Gateway, caller: &AgentCaller, era: Era) -> Value {
    let offered =
        [("resources", ToolKind::Resource), ("prompts", ToolKind::Prompt), ("completions", ToolKind::Completion)];
    let offered =
        offered.into_iter().filter(|(_, kind)| gateway.offers(caller, *kind)).map(|(name, _)| (name, json!({})));
    let extensions = (era == Era::Stateless).then(|| ("extensions", json!({tasks::EXTENSION: {}})));
    [("tools", json!({"listChanged": true})), ("logging", json!({}))]
        .into_iter()
        .chain(offered)
        .chain(extensions)
        .collect()
}

async fn caller(app: &App, view: Option<Path<String>>, headers: &HeaderMap) -> Result<AgentCaller, Problem> {
    check_origin(app, headers)?;
    let caller = bearer(app, headers).await?.agent(Via::Mcp)?;
    Ok(caller.in_view(view.map(|Path(upstream)| upstream.as_str().into())))
}

/// A browser may call only from the gateway's own origin, or from a page on the same machine.
fn check_origin(app: &App, headers: &HeaderMap) -> Result<(), Problem> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    let url = origin.to_str().ok().and_then(|origin| origin.parse::<url::Url>().ok());
    if *origin == *app.origin
        || url.is_some_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
    {
        return Ok(());
    }
    Err(Problem::new(StatusCode::FORBIDDEN, "this origin may not call the gateway"))
}
