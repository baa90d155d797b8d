//! Routes for verifying, listing and revoking identities on channels.

use axum::Json;
use axum::extract::State;
use sayso_core::identity::Identity;
use sayso_core::ids::{AgentId, PersonId};
use sayso_gateway::{Error, IdentityView, NewVerification, Started, Whose};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::http::App;
use crate::http::extract::{JsonBody, Person};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    #[serde(rename = "for")]
    whose: Whose,
    channel: String,
    /// Where to send a code. Left out, the guardian is given a long code to send from their own account.
    identity: Option<String>,
    /// For a contact, if the caller guards several agents.
    agent: Option<AgentId>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    channel: String,
    identity: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Confirmation {
    channel: String,
    identity: String,
    code: String,
}

#[derive(Serialize, ToSchema)]
struct Bound {
    person: PersonId,
}

#[derive(Serialize, ToSchema)]
struct Identities {
    identities: Vec<IdentityView>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(start_verification))
        .routes(routes!(resend_verification))
        .routes(routes!(confirm_verification))
        .routes(routes!(revoke_verification))
        .routes(routes!(list_identities))
}

/// Starts to bind an identity to the calling guardian, or to a new contact.
#[utoipa::path(post, path = "/v1/verifications", request_body = Start, security(("person" = [])),
    responses((status = OK, description = "It is open", body = Started)))]
async fn start_verification(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(start): JsonBody<Start>,
) -> Reply<Started> {
    let channel = start.channel.parse().map_err(Error::Invalid)?;
    let identity = start.identity.map(|id| identity(&start.channel, &id)).transpose()?;
    let new = NewVerification { whose: start.whose, channel, identity, agent: start.agent };
    Ok(Json(app.gateway.start_verification(&who, new).await?))
}

/// Sends a new code in place of the open one.
#[utoipa::path(post, path = "/v1/verifications/resend", request_body = Named, security(("person" = [])),
    responses((status = OK, description = "It is open", body = Started)))]
async fn resend_verification(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(named): JsonBody<Named>,
) -> Reply<Started> {
    Ok(Json(app.gateway.resend_verification(&who, identity(&named.channel, &named.identity)?).await?))
}

/// The guardian who started a verification gives the code that the identity was sent.
#[utoipa::path(post, path = "/v1/verifications/confirm", request_body = Confirmation, security(("person" = [])),
    responses((status = OK, description = "Whom it is bound to", body = Bound)))]
async fn confirm_verification(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(said): JsonBody<Confirmation>,
) -> Reply<Bound> {
    let person = app.gateway.confirm_verification(&who, identity(&said.channel, &said.identity)?, said.code).await?;
    Ok(Json(Bound { person }))
}

/// Ends an identity's open code, its binding or its block.
#[utoipa::path(post, path = "/v1/verifications/revoke", request_body = Named, security(("person" = [])),
    responses((status = OK, description = "Those that are left", body = Identities)))]
async fn revoke_verification(
    State(app): State<App>,
    Person(who): Person,
    JsonBody(named): JsonBody<Named>,
) -> Reply<Identities> {
    app.gateway.revoke_identity(&who, identity(&named.channel, &named.identity)?).await?;
    list_identities(State(app), Person(who)).await
}

/// The caller's own identities, and the contacts and blocked identities of the agents that they guard.
#[utoipa::path(get, path = "/v1/identities", security(("person" = [])),
    responses((status = OK, description = "The identities", body = Identities)))]
async fn list_identities(State(app): State<App>, Person(who): Person) -> Reply<Identities> {
    Ok(Json(Identities { identities: app.gateway.identities(&who).await? }))
}

fn identity(channel: &str, id: &str) -> Result<Identity, Error> {
    channel.parse().and_then(|channel| Identity::new(channel, id)).map_err(Error::Invalid)
}
