//! Each agent's own MCP address, at which a client is told where to sign in.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use sayso_core::ids::is_name;
use sayso_gateway::AgentCaller;

use crate::http::extract::Id;
use crate::http::{App, Problem};

pub async fn metadata(State(app): State<App>, Id(agent): Id) -> Result<impl IntoResponse, Problem> {
    app.wait_until_ready().await?;
    Ok(([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(app.gateway.resource_metadata(&agent).await?)))
}

pub async fn post(State(app): State<App>, Id(agent): Id, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = async { super::answer(&app, caller(&app, &agent, &head.headers).await?, &head.headers, body).await };
    with_challenge(&app, &agent, answer.await.into_response())
}

pub async fn get(State(app): State<App>, Id(agent): Id, headers: HeaderMap) -> Response {
    let answer = async { super::listen(&app, caller(&app, &agent, &headers).await?, &headers).await };
    with_challenge(&app, &agent, answer.await.into_response())
}

async fn caller(app: &App, agent: &str, headers: &HeaderMap) -> Result<AgentCaller, Problem> {
    let caller = Some(super::caller(app, None, headers).await?).filter(|caller| **caller.agent() == *agent);
    caller.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this token is for another agent"))
}

fn with_challenge(app: &App, agent: &str, mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED && is_name(agent) && app.gateway.has_identity_provider() {
        let url = format!("{}/.well-known/oauth-protected-resource/agents/{agent}/mcp", app.gateway.settings().issuer);
        if let Ok(challenge) = HeaderValue::try_from(format!("Bearer resource_metadata=\"{url}\"")) {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
    }
    response
}
