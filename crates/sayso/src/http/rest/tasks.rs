//! Routes for tasks, agents and notices.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use sayso_core::ids::{AgentId, PersonId, ToolName};
use sayso_core::json::Pointer;
use sayso_core::task::Narrowing;
use sayso_gateway::{Notice, OpenedTask, TaskView};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::extract::{Id, JsonBody, Person};
use crate::http::{App, Problem};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTask {
    agent: AgentId,
    /// What the person wants done, in their own words.
    #[serde(default)]
    prompt: String,
    /// Only these of the agent's tools.
    tools: Option<BTreeSet<ToolName>>,
    /// By tool and JSON Pointer: the only value that an argument may have.
    #[serde(default)]
    #[schema(value_type = Object)]
    pinned: BTreeMap<ToolName, BTreeMap<Pointer, Value>>,
    /// The most side effects.
    max_writes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct AgentState {
    id: AgentId,
    suspended: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewGuardian {
    to: PersonId,
}

#[derive(Serialize, ToSchema)]
struct Notices {
    notices: Vec<Notice>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(open_task))
        .routes(routes!(read_task))
        .routes(routes!(close_task))
        .routes(routes!(resume_task))
        .routes(routes!(clear_task))
        .routes(routes!(suspend_agent))
        .routes(routes!(resume_agent))
        .routes(routes!(hand_over))
        .routes(routes!(list_notices))
}

/// Opens a task, and gives the token that its agent acts with.
#[utoipa::path(post, path = "/v1/tasks", request_body = NewTask, security(("person" = [])),
    responses((status = CREATED, description = "The task and its token", body = OpenedTask)))]
async fn open_task(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(task): JsonBody<NewTask>,
) -> Result<(StatusCode, Json<OpenedTask>), Problem> {
    let NewTask { agent, prompt, tools, pinned, max_writes } = task;
    let opened = app.gateway.open_task(&who, agent, prompt, Narrowing { tools, pinned, max_writes }).await?;
    Ok((StatusCode::CREATED, Json(opened)))
}

/// A task and what it has used, for its person or its agent's owner.
#[utoipa::path(get, path = "/v1/tasks/{id}", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The task", body = TaskView)))]
async fn read_task(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<TaskView> {
    Ok(Json(app.gateway.task(&who, id.as_str().into()).await?))
}

/// Closes a task. Its pending actions stay pending.
#[utoipa::path(post, path = "/v1/tasks/{id}/close", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The task", body = TaskView)))]
async fn close_task(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<TaskView> {
    Ok(Json(app.gateway.close_task(&who, id.as_str().into()).await?))
}

/// Gives a halted task a new allowance of steps, time, tokens and spend.
#[utoipa::path(post, path = "/v1/tasks/{id}/resume", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The task", body = TaskView)))]
async fn resume_task(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<TaskView> {
    Ok(Json(app.gateway.resume_task(&who, id.as_str().into()).await?))
}

/// Makes what a task has read count no longer, once its agent has started afresh.
#[utoipa::path(post, path = "/v1/tasks/{id}/clear", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The task", body = TaskView)))]
async fn clear_task(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<Option<TaskView>> {
    Ok(Json(app.gateway.clear_tasks(&who, Some(id.as_str().into())).await?.pop()))
}

/// Stops an agent at once. For its owner, its guardian or an admin.
#[utoipa::path(post, path = "/v1/agents/{id}/suspend", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The agent", body = AgentState)))]
async fn suspend_agent(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<AgentState> {
    app.gateway.set_suspended(&who, id.as_str().into(), true).await?;
    Ok(Json(AgentState { id: id.as_str().into(), suspended: true }))
}

/// Lets a suspended agent work again. For its owner or an admin.
#[utoipa::path(post, path = "/v1/agents/{id}/resume", params(("id" = String, Path)), security(("person" = [])),
    responses((status = OK, description = "The agent", body = AgentState)))]
async fn resume_agent(State(app): State<App>, Person(who): Person, Id(id): Id) -> Reply<AgentState> {
    app.gateway.set_suspended(&who, id.as_str().into(), false).await?;
    Ok(Json(AgentState { id: id.as_str().into(), suspended: false }))
}

/// Gives an agent another guardian. For its guardian, its owner or an admin.
#[utoipa::path(post, path = "/v1/agents/{id}/hand-over", params(("id" = String, Path)), request_body = NewGuardian,
    security(("person" = [])), responses((status = NO_CONTENT, description = "Its pending requests have moved")))]
async fn hand_over(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(new): JsonBody<NewGuardian>,
) -> Result<StatusCode, Problem> {
    Ok(app.gateway.hand_over(&who, id.as_str().into(), new.to).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// What the caller has been told: halted tasks, withdrawn approvals and unknown outcomes, newest first.
#[utoipa::path(get, path = "/v1/notices", security(("person" = [])),
    responses((status = OK, description = "The latest 200", body = Notices)))]
async fn list_notices(State(app): State<App>, Person(who): Person) -> Reply<Notices> {
    Ok(Json(Notices { notices: app.gateway.notices(&who).await? }))
}
