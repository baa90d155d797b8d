//! Routes for whoever runs the gateway: probes and metrics.

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use sayso_core::request::Via;
use sayso_gateway::{Error, Human, StoreError};

use super::extract::bearer;
use super::listen::Peer;
use super::{App, Problem};

const STORE_PATIENCE: Duration = Duration::from_secs(2);

pub fn router() -> Router<App> {
    Router::new().route("/livez", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    app.check_ready()?;
    // The route needs no token, so it names only the kind of failure.
    let detail = match tokio::time::timeout(STORE_PATIENCE, app.gateway.check_readiness()).await {
        Ok(Ok(())) => return Ok("ok\n"),
        Ok(Err(Error::Evidence(_) | Error::Store(StoreError::Rejected(_)))) => {
            "the evidence log fails its integrity check; the gateway's log names the recovery"
        }
        Ok(Err(Error::Store(_) | Error::Overloaded)) | Err(_) => "the store does not answer",
        Ok(Err(_)) => "the node's clock or the stored policy is unusable; the gateway's log has the cause",
    };
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
}

/// A scraper on this machine needs no token. What a proxy here passes on is not from this machine.
async fn metrics(
    State(app): State<App>,
    Extension(Peer(peer)): Extension<Peer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let is_local =
        peer.is_loopback() && !app.gateway.settings().behind_proxy && !headers.contains_key("x-forwarded-for");
    let who = if is_local { Human::operator(None) } else { bearer(&app, &headers).await?.human(Via::Rest)? };
    Ok((
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        app.gateway.metrics(&who).await?,
    ))
}
