//! The door for model calls, in the providers' own protocols.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use sayso_core::metering::Api;
use sayso_core::request::Via;
use sayso_gateway::{AgentCaller, Sent};
use serde_json::json;

use super::extract::{Id, bearer, read_up_to};
use super::{App, Problem};

/// Anthropic's own limit.
const MAX_REQUEST_BYTES: usize = 32 << 20;

pub fn router() -> Router<App> {
    let door = |api| {
        post(async move |State(app): State<App>, Id(name): Id, request| in_kind(call(app, name, api, request).await))
    };
    let metered = [Api::Chat, Api::Responses, Api::Messages].into_iter();
    metered
        .fold(Router::new(), |router, api| {
            router.route(&format!("/models/{{name}}/v1/{}", api.path()), door(Some(api)))
        })
        .route("/models/{name}/v1/messages/count_tokens", door(None))
        .route("/models/{name}/v1/models", get(async |app, name, headers| in_kind(list(app, name, headers).await)))
}

async fn call(app: App, name: String, api: Option<Api>, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let (caller, body) = (caller(&app, &head.headers).await?, read_up_to(body, MAX_REQUEST_BYTES).await?);
    let body = std::str::from_utf8(&body).map_err(|_| Problem::bad_request("the body is not UTF-8"))?;
    let sent = Sent { headers: &head.headers, query: head.uri.query(), body };
    let response = match api {
        Some(api) => app.gateway.call_model(&caller, &name, api, sent).await?,
        None => app.gateway.count_tokens(&caller, &name, sent).await?,
    };
    Ok(([("x-accel-buffering", "no")], response.map(Body::new)).into_response())
}

async fn list(State(app): State<App>, Id(name): Id, headers: HeaderMap) -> Result<Response, Problem> {
    let models = app.gateway.priced_models(&caller(&app, &headers).await?, &name).await?;
    let entry = |id: &String| json!({"id": id, "object": "model", "type": "model", "display_name": id, "created": 0, "owned_by": name});
    Ok(Json(json!({"object": "list", "data": models.iter().map(entry).collect::<Vec<_>>(), "has_more": false}))
        .into_response())
}

/// Anthropic's SDKs send their key in a header of its own.
async fn caller(app: &App, headers: &HeaderMap) -> Result<AgentCaller, Problem> {
    let key = headers
        .get("x-api-key")
        .and_then(|key| key.to_str().ok())
        .filter(|key| key.starts_with("sayso_") || !headers.contains_key("authorization"));
    let bearer = match key {
        Some(key) => app.wait_until_ready().await.map(|()| app.gateway.authenticate(key))?.await?,
        None => bearer(app, headers).await?,
    };
    Ok(bearer.agent(Via::Rest)?)
}

/// A problem document that also has the member that both providers' SDKs take their message from.
fn in_kind(answer: Result<Response, Problem>) -> Response {
    answer.unwrap_or_else(|problem| {
        let kind = match StatusCode::from_u16(problem.status).unwrap_or_default() {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "api_error",
        };
        let (error, mut document) =
            (json!({"type": kind, "message": format!("Sayso: {}", problem.detail)}), json!(problem));
        document.as_object_mut().map(|members| members.insert("error".into(), error));
        problem.into_response().map(|_| Body::from(document.to_string()))
    })
}
