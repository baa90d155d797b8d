//! The REST door. Routes and their OpenAPI document come from the same declarations.

mod actions;
mod context;
mod events;
mod identities;
mod learning;
mod permissions;
mod requests;
mod tasks;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use sayso_gateway::Story;
use serde::Deserialize;
use serde_json::Value;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Person, Query};
use super::{App, Problem};

type Reply<T> = Result<Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(info(title = "Sayso"), components(schemas(Problem)))]
struct Document;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reference {
    /// An action, task or request id, an idempotency key, or an identifier in a side effect's arguments or result.
    r#ref: String,
}

pub fn router() -> Router<App> {
    Router::from(routes()).route("/openapi.json", get(async || Json(openapi())))
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document = routes().into_openapi();
    let components = document.components.get_or_insert_default();
    for kind in ["person", "agent"] {
        components.add_security_scheme(kind, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    }
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("An RFC 9457 problem").content("application/problem+json", problem).build();
    for operation in document
        .paths
        .paths
        .values_mut()
        .flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.delete])
        .flatten()
    {
        operation.responses.responses.insert("default".into(), problem.clone().into());
    }
    document
}

fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Document::openapi())
        .merge(tasks::routes())
        .merge(actions::routes())
        .merge(requests::routes())
        .merge(permissions::routes())
        .merge(identities::routes())
        .merge(events::routes())
        .merge(context::routes())
        .merge(learning::routes())
        .routes(routes!(why))
        .routes(routes!(health))
        .routes(routes!(key_set))
}

/// The story of an action, for an auditor of its tenant or for its agent's guardian.
#[utoipa::path(get, path = "/v1/why", params(Reference), security(("person" = [])),
    responses((status = OK, description = "The story", body = Story)))]
async fn why(State(app): State<App>, Person(who): Person, Query(query): Query<Reference>) -> Reply<Story> {
    Ok(Json(app.gateway.why(&who, &query.r#ref).await?))
}

/// Whether the gateway takes calls.
#[utoipa::path(get, path = "/healthz", responses((status = OK, description = "It does", body = String)))]
async fn health(State(app): State<App>) -> Result<&'static str, Problem> {
    app.check_ready().map(|()| "ok\n")
}

/// The keys that verify the tokens that Sayso sends upstream.
#[utoipa::path(get, path = "/.well-known/jwks.json", responses((status = OK, description = "A JSON Web Key Set", body = Object)))]
async fn key_set(State(app): State<App>) -> Json<Value> {
    Json(app.gateway.token_keys().await)
}
