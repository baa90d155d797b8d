//! Routes for standing permissions.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use sayso_gateway::{NewPermission, PermissionView};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::extract::{Id, JsonBody, Person};
use crate::http::{App, Problem};

#[derive(Serialize, ToSchema)]
struct Permissions {
    permissions: Vec<PermissionView>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(grant_permission, list_permissions)).routes(routes!(revoke_permission))
}

/// Lets some calls of one tool run without asking, for a time. For the agent's guardian.
#[utoipa::path(post, path = "/v1/permissions", request_body = NewPermission, security(("person" = [])),
    responses((status = CREATED, description = "The permission", body = PermissionView)))]
async fn grant_permission(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(new): JsonBody<NewPermission>,
) -> Result<(StatusCode, Json<PermissionView>), Problem> {
    Ok((StatusCode::CREATED, Json(app.gateway.grant_permission(&who, new).await?)))
}

/// The standing permissions that the caller may revoke.
#[utoipa::path(get, path = "/v1/permissions", security(("person" = [])),
    responses((status = OK, description = "Those in force", body = Permissions)))]
async fn list_permissions(State(app): State<App>, Person(who): Person) -> Reply<Permissions> {
    Ok(Json(Permissions { permissions: app.gateway.permissions(&who).await? }))
}

/// Ends a standing permission at once. For its guardian, the agent's owner or an admin.
#[utoipa::path(post, path = "/v1/permissions/{id}/revoke", params(("id" = String, Path)), security(("person" = [])),
    responses((status = NO_CONTENT, description = "It is revoked")))]
async fn revoke_permission(State(app): State<App>, Person(who): Person, Id(id): Id) -> Result<StatusCode, Problem> {
    app.gateway.revoke_permission(&who, id.as_str().into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
