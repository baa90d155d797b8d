//! Routes for proposing, collecting, settling and reversing actions.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use sayso_core::call::Proposal;
use sayso_core::json;
use sayso_gateway::ActionView;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::extract::{Agent, Id, JsonBody, Person, Query, traceparent};
use crate::http::{App, Problem};

const LONGEST_WAIT_SECONDS: f64 = 300.0;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAction {
    tool: String,
    #[serde(default = "no_arguments")]
    #[schema(value_type = Object, required = false)]
    arguments: Box<RawValue>,
    /// The agent's reasoning, for the guardian. The checks ignore it.
    rationale: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// Seconds to wait while the action is pending or running; more than 300 counts as 300.
    wait: Option<f64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Again {
    /// Repeat a reversal that failed with no proof that it changed nothing.
    #[serde(default)]
    again: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Settlement {
    /// Whether the action took effect.
    happened: bool,
    /// The result as found at the upstream, which a reversal may need.
    result: Option<json::Json>,
    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Report {
    failed: bool,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(propose))
        .routes(routes!(read_action))
        .routes(routes!(report))
        .routes(routes!(settle))
        .routes(routes!(compensate))
}

/// Proposes a call. Waits for an allowed one; a pending or denied one is returned at once.
#[utoipa::path(post, path = "/v1/actions", request_body = NewAction, security(("agent" = [])),
    params(("Idempotency-Key" = Option<String>, Header, description = "The same key gives the same action")),
    responses((status = OK, description = "The action, also when it is denied", body = ActionView)))]
async fn propose(
    State(app): State<App>,
    Agent(caller): Agent,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewAction>,
) -> Reply<ActionView> {
    let proposal =
        Proposal::new(&new.tool, json::Json::from_raw(&new.arguments), new.rationale, idempotency_key(&headers)?);
    let proposal = Proposal { traceparent: traceparent(&headers), ..proposal.map_err(Problem::bad_request)? };
    Ok(Json(app.gateway.propose(&caller, proposal, None).await?))
}

/// An action, as soon as it is neither pending nor running, or when the wait ends.
#[utoipa::path(get, path = "/v1/actions/{id}", params(("id" = String, Path), Wait), security(("agent" = [])),
    responses((status = OK, description = "The action", body = ActionView)))]
async fn read_action(
    State(app): State<App>,
    Agent(caller): Agent,
    Id(id): Id,
    Query(query): Query<Wait>,
) -> Reply<ActionView> {
    let wait = Duration::try_from_secs_f64(query.wait.unwrap_or(0.0).clamp(-1.0, LONGEST_WAIT_SECONDS));
    let wait = wait.map_err(|_| Problem::bad_request("`wait` is a number of seconds, zero or more"))?;
    Ok(Json(app.gateway.action(&caller, id.as_str().into(), wait).await?))
}

/// Says how a released call went, once the agent's client has run it.
#[utoipa::path(post, path = "/v1/actions/{id}/report", params(("id" = String, Path)), request_body = Report,
    security(("agent" = [])), responses((status = OK, description = "The action", body = ActionView)))]
async fn report(
    State(app): State<App>,
    Agent(caller): Agent,
    Id(id): Id,
    JsonBody(said): JsonBody<Report>,
) -> Reply<ActionView> {
    Ok(Json(app.gateway.report(&caller, id.as_str().into(), said.failed).await?))
}

/// Says how an unknown action ended. For the guardian or an admin.
#[utoipa::path(post, path = "/v1/actions/{id}/settle", params(("id" = String, Path)), request_body = Settlement,
    security(("person" = [])), responses((status = OK, description = "The action", body = ActionView)))]
async fn settle(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(said): JsonBody<Settlement>,
) -> Reply<ActionView> {
    Ok(Json(app.gateway.settle(&who, id.as_str().into(), said.happened, said.result, said.note).await?))
}

/// Runs the reversal that was recorded before the action left. For the guardian.
#[utoipa::path(post, path = "/v1/actions/{id}/compensate", params(("id" = String, Path), Again), security(("person" = [])),
    responses((status = OK, description = "The reversal, an action of its own", body = ActionView)))]
async fn compensate(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    Query(query): Query<Again>,
) -> Reply<ActionView> {
    Ok(Json(app.gateway.compensate(&who, id.as_str().into(), query.again).await?))
}

/// The IETF draft puts the key in quotes, and most clients do not.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let Some(header) = headers.get("idempotency-key") else { return Ok(None) };
    let key =
        std::str::from_utf8(header.as_bytes()).map_err(|_| Problem::bad_request("the idempotency key is not UTF-8"))?;
    Ok(Some(key.strip_circumfix('"', '"').unwrap_or(key).trim().to_owned()))
}

fn no_arguments() -> Box<RawValue> {
    RawValue::from_string("{}".to_owned()).unwrap_or_default()
}
