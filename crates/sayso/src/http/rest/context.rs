//! Routes for documents, conversations, and what an agent is told of itself.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use sayso_core::history::Role;
use sayso_gateway::{ActionView, AgentView, DocumentView, MessageView, NewDocument};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::extract::{Agent, Id, JsonBody, Person, Query};
use crate::http::{App, Problem};

#[derive(Serialize, ToSchema)]
struct Documents {
    documents: Vec<DocumentView>,
}

/// The server labels it with the task's person and their trust class.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    role: Role,
    text: String,
}

#[derive(Serialize, ToSchema)]
struct Messages {
    messages: Vec<MessageView>,
}

#[derive(Serialize, ToSchema)]
struct Remembered {
    actions: Vec<ActionView>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Before {
    /// Only messages before the one with this id.
    before: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Model {
    /// `PROVIDER/MODEL`, in place of the agent's own.
    model: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_documents))
        .routes(routes!(put_document, remove_document))
        .routes(routes!(add_message, list_messages))
        .routes(routes!(extract_memories))
        .routes(routes!(read_agent))
}

/// The documents of the calling admin's tenant.
#[utoipa::path(get, path = "/v1/knowledge", security(("person" = [])),
    responses((status = OK, description = "By id", body = Documents)))]
async fn list_documents(State(app): State<App>, Person(who): Person) -> Reply<Documents> {
    Ok(Json(Documents { documents: app.gateway.documents(&who, None).await? }))
}

/// Stores or replaces a document, for an admin of its tenant. The next search on any node finds it.
#[utoipa::path(put, path = "/v1/knowledge/{id}", params(("id" = String, Path)), request_body = NewDocument,
    security(("person" = [])), responses((status = OK, description = "The document", body = DocumentView)))]
async fn put_document(
    State(app): State<App>,
    Person(who): Person,
    Id(id): Id,
    JsonBody(document): JsonBody<NewDocument>,
) -> Reply<DocumentView> {
    Ok(Json(app.gateway.put_document(&who, id, document).await?))
}

/// Removes a document of the calling admin's tenant.
#[utoipa::path(delete, path = "/v1/knowledge/{id}", params(("id" = String, Path)), security(("person" = [])),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn remove_document(State(app): State<App>, Person(who): Person, Id(id): Id) -> Result<StatusCode, Problem> {
    Ok(app.gateway.remove_document(&who, None, id).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Adds a message to one of the agent's conversations.
#[utoipa::path(post, path = "/v1/conversations/{id}/messages", params(("id" = String, Path)), request_body = NewMessage,
    security(("agent" = [])), responses((status = OK, description = "The message, labelled", body = MessageView)))]
async fn add_message(
    State(app): State<App>,
    Agent(caller): Agent,
    Id(id): Id,
    JsonBody(new): JsonBody<NewMessage>,
) -> Reply<MessageView> {
    Ok(Json(app.gateway.add_message(&caller, id, new.role, new.text).await?))
}

/// The view of a conversation that the task's person may have.
#[utoipa::path(get, path = "/v1/conversations/{id}/messages", params(("id" = String, Path), Before),
    security(("agent" = [])), responses((status = OK, description = "The latest 1,000, oldest first", body = Messages)))]
async fn list_messages(
    State(app): State<App>,
    Agent(caller): Agent,
    Id(id): Id,
    Query(query): Query<Before>,
) -> Reply<Messages> {
    Ok(Json(Messages { messages: app.gateway.messages(&caller, id, query.before).await? }))
}

/// Remembers the lasting facts in the guardian's own new messages. Only in the guardian's task.
#[utoipa::path(post, path = "/v1/conversations/{id}/memories", params(("id" = String, Path)), security(("agent" = [])),
    responses((status = OK, description = "A call of `remember` for each", body = Remembered)))]
async fn extract_memories(State(app): State<App>, Agent(caller): Agent, Id(id): Id) -> Reply<Remembered> {
    Ok(Json(Remembered { actions: app.gateway.extract_memories(&caller, id).await? }))
}

/// The calling agent's model and instructions, and whom it is working for.
#[utoipa::path(get, path = "/v1/agent", params(Model), security(("agent" = [])),
    responses((status = OK, description = "The agent", body = AgentView)))]
async fn read_agent(State(app): State<App>, Agent(caller): Agent, Query(query): Query<Model>) -> Reply<AgentView> {
    Ok(Json(app.gateway.agent_view(&caller, query.model).await?))
}
