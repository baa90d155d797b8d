//! The route that streams a person's events.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use sayso_gateway::Happening;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::extract::Person;
use crate::http::{App, Problem};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(follow))
}

/// Server-sent events about the caller's requests, held actions and notices.
#[utoipa::path(get, path = "/v1/events", security(("person" = [])),
    params(("Last-Event-ID" = Option<u64>, Header, description = "Start after this event, up to 7 days back")),
    responses((status = OK, description = "Each event's data", body = Happening, content_type = "text/event-stream")))]
async fn follow(State(app): State<App>, Person(who): Person, headers: HeaderMap) -> Result<Response, Problem> {
    let after = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let number = id.to_str().ok().and_then(|id| id.trim().parse().ok());
        number.ok_or_else(|| Problem::bad_request("`Last-Event-ID` is the `id` of an event from this route"))
    });
    Ok(crate::http::sse::follow(app.gateway.feed(&who, after.transpose()?).await?))
}
