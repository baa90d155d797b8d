//! Routes for outcomes, scores, reviews and advice.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use sayso_core::scoring::Grades;
use sayso_gateway::{AdviceView, Drift, RunList, RunView};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::extract::{Id, JsonBody, Person, Query};
use crate::http::{App, Problem};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BusinessOutcome {
    /// Whether the action had the effect that was wanted.
    landed: bool,
    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewReview {
    /// By layer (`form`, `action`, `trajectory`, `outcome`): `pass` or `fail`.
    grades: Grades,
    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Adopting {
    why: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    #[serde(default)]
    #[param(inline)]
    list: RunList,
    /// Only runs before this action.
    before: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Runs {
    runs: Vec<RunView>,
}

#[derive(Serialize, ToSchema)]
struct Agreements {
    tenants: Vec<Drift>,
}

#[derive(Serialize, ToSchema)]
struct AllAdvice {
    advice: Vec<AdviceView>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(report_outcome))
        .routes(routes!(list_runs))
        .routes(routes!(read_run))
        .routes(routes!(review_run))
        .routes(routes!(agreement))
        .routes(routes!(list_advice))
        .routes(routes!(adopt))
}

/// Says whether an action's business outcome landed. For its guardian, its agent's owner, an admin or an auditor.
#[utoipa::path(post, path = "/v1/actions/{id}/outcome", params(("id" = String, Path)), request_body = BusinessOutcome,
    security(("person" = [])), responses((status = NO_CONTENT, description = "It is on record")))]
async fn report_outcome(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(said): JsonBody<BusinessOutcome>,
) -> Result<StatusCode, Problem> {
    Ok(app
        .gateway
        .report_outcome(&who, id.as_str().into(), said.landed, said.note)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}

/// Scored runs that the caller may read as an auditor or a guardian.
#[utoipa::path(get, path = "/v1/runs", params(Wanted), security(("person" = [])),
    responses((status = OK, description = "The latest 50", body = Runs)))]
async fn list_runs(State(app): State<App>, Person(who): Person, Query(wanted): Query<Wanted>) -> Reply<Runs> {
    Ok(Json(Runs { runs: app.gateway.runs(&who, wanted.list, wanted.before).await? }))
}

/// One run, by its action's id. The judge's layers are hidden until it has been reviewed.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The run", body = RunView)))]
async fn read_run(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<RunView> {
    Ok(Json(app.gateway.run(&who, id.as_str().into()).await?))
}

/// Gives a run its one review.
#[utoipa::path(post, path = "/v1/runs/{id}/review", params(("id" = String, Path)), request_body = NewReview,
    security(("person" = [])), responses((status = OK, description = "The run, with the judge's verdict", body = RunView)))]
async fn review_run(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(new): JsonBody<NewReview>,
) -> Reply<RunView> {
    Ok(Json(app.gateway.review_run(&who, id.as_str().into(), new.grades, new.note).await?))
}

/// Agreement between scores and reviews in the caller's tenant, for anyone who looks after an agent there.
#[utoipa::path(get, path = "/v1/agreement", security(("person" = [])),
    responses((status = OK, description = "By layer", body = Agreements)))]
async fn agreement(State(app): State<App>, Person(who): Person) -> Reply<Agreements> {
    Ok(Json(Agreements { tenants: app.gateway.agreement(&who).await? }))
}

/// Higher caps that the evidence supports, for the agents that the caller looks after.
#[utoipa::path(get, path = "/v1/advice", security(("person" = [])),
    responses((status = OK, description = "The advice", body = AllAdvice)))]
async fn list_advice(State(app): State<App>, Person(who): Person) -> Reply<AllAdvice> {
    Ok(Json(AllAdvice { advice: app.gateway.advice(&who).await? }))
}

/// Records a decision to adopt advice. The cap changes only once a configuration that has it is applied.
#[utoipa::path(post, path = "/v1/advice/{id}/adopt", params(("id" = String, Path)), request_body = Adopting,
    security(("person" = [])), responses((status = OK, description = "The advice", body = AdviceView)))]
async fn adopt(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(said): JsonBody<Adopting>,
) -> Reply<AdviceView> {
    Ok(Json(app.gateway.adopt(&who, &id, said.why).await?))
}
