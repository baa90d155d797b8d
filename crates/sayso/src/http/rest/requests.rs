//! Routes for the guardian's requests.

use axum::Json;
use axum::extract::State;
use sayso_gateway::{Replied, RequestView, Resolution, Wish};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::App;
use crate::http::extract::{Id, JsonBody, Person};

#[derive(Serialize, ToSchema)]
struct Requests {
    requests: Vec<RequestView>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    /// `approve` or `reject`; for access also `block`; for a question `answer` or `skip`.
    decision: String,
    /// The digest of the card that was read. Needed to approve.
    card_digest: Option<String>,
    /// Why it is rejected. The agent is told. With `approve`, `block` or `skip` it is refused.
    reason: Option<String>,
    /// For a question: an option's text or number, or the guardian's own words.
    answer: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Text {
    text: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_requests))
        .routes(routes!(read_request))
        .routes(routes!(decide))
        .routes(routes!(reply))
}

/// The pending requests that are the caller's to decide.
#[utoipa::path(get, path = "/v1/requests", security(("person" = [])),
    responses((status = OK, description = "Soonest deadline first", body = Requests)))]
async fn list_requests(State(app): State<App>, Person(who): Person) -> Reply<Requests> {
    Ok(Json(Requests { requests: app.gateway.requests(&who).await? }))
}

/// A request with its card, for its guardian. The display is recorded.
#[utoipa::path(get, path = "/v1/requests/{id}", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The request", body = RequestView)))]
async fn read_request(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<RequestView> {
    Ok(Json(app.gateway.show_request(&who, id).await?))
}

/// Decides or answers a request. Only the first decision is applied.
#[utoipa::path(post, path = "/v1/requests/{id}/decision", params(("id" = String, Path)), request_body = Answer,
    security(("person" = [])), responses((status = OK, description = "Whether it was applied", body = Resolution)))]
async fn decide(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(answer): JsonBody<Answer>,
) -> Reply<Resolution> {
    let wish = Wish::named(&answer.decision, answer.card_digest, answer.reason, answer.answer)?;
    Ok(Json(app.gateway.decide_request(&who, id, wish).await?))
}

/// The plain-text channel. Text decides only a request whose card the caller has read over this API.
#[utoipa::path(post, path = "/v1/replies", request_body = Text, security(("person" = [])),
    responses((status = OK, description = "What came of it", body = Replied)))]
async fn reply(State(app): State<App>, Person(who): Person, JsonBody(Text { text }): JsonBody<Text>) -> Reply<Replied> {
    Ok(Json(app.gateway.reply(&who, text).await?))
}
