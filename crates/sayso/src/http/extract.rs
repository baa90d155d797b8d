//! Reading callers, paths, queries and bodies from requests. Each failure is a problem document.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use sayso_core::request::Via;
use sayso_gateway::{AgentCaller, Bearer, Human};
use serde::de::DeserializeOwned;

use super::{App, Problem};

pub const MAX_BODY_BYTES: usize = 4 << 20;
/// For what anyone may post, with no token.
pub const MAX_OPEN_BODY_BYTES: usize = 1 << 20;
/// A body this small is always read. Larger ones that are still arriving share `ARRIVING`, which counts bytes.
const SMALL_BODY_BYTES: usize = 16 * 1024;
static ARRIVING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(256 << 20);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read and dropped. Closing at once would lose the client our answer.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Person(pub Human);
pub struct Agent(pub AgentCaller);
pub struct Id(pub String);
pub struct Query<T>(pub T);
pub struct JsonBody<T>(pub T);

pub async fn bearer(app: &App, headers: &HeaderMap) -> Result<Bearer, Problem> {
    app.wait_until_ready().await?;
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => Ok(app.gateway.authenticate(token).await?),
        None => Err(Problem::new(StatusCode::UNAUTHORIZED, "send a token as `Authorization: Bearer TOKEN`")),
    }
}

/// The whole body, without any byte order mark.
pub async fn read_body(body: Body) -> Result<Vec<u8>, Problem> {
    read_up_to(body, MAX_BODY_BYTES).await
}

pub async fn read_up_to(mut body: Body, most: usize) -> Result<Vec<u8>, Problem> {
    let (mut bytes, mut room) = (Vec::new(), Vec::new());
    let reading = async {
        while let Some(frame) = body.frame().await {
            let data =
                frame.map_err(|_| Problem::bad_request("the body was cut short"))?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > most {
                let _ = tokio::time::timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} })
                    .await;
                let limit = most >> 20;
                return Err(Problem::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is larger than {limit} MiB"),
                ));
            }
            if bytes.len() + data.len() > SMALL_BODY_BYTES {
                let more = ARRIVING.try_acquire_many(data.len().try_into().unwrap_or(u32::MAX));
                room.push(more.map_err(|_| sayso_gateway::Error::Overloaded)?);
            }
            bytes.extend_from_slice(&data);
        }
        Ok(())
    };
    let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
    tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(late)??;
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}

pub fn traceparent(headers: &HeaderMap) -> Option<sayso_core::traceparent::TraceParent> {
    headers.get("traceparent")?.to_str().ok()?.parse().ok()
}

/// Serde would also read a struct from an array, by position.
pub fn is_object(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"{")
}

impl FromRequestParts<App> for Person {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        Ok(Self(bearer(app, &parts.headers).await?.human(Via::Rest)?))
    }
}

impl FromRequestParts<App> for Agent {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        Ok(Self(bearer(app, &parts.headers).await?.agent(Via::Rest)?))
    }
}

impl FromRequestParts<App> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, app).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Problem::bad_request(rejection.body_text()))
    }
}

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Problem::bad_request(rejection.body_text()))
    }
}

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        let bytes = read_body(request.into_body()).await?;
        if !is_object(&bytes) {
            return Err(Problem::bad_request("the body must be a JSON object"));
        }
        serde_json::from_slice(&bytes).map(Self).map_err(|error| match error.is_data() {
            true => {
                Problem::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the body does not fit this route: {error}"))
            }
            false => Problem::bad_request(format!("the body is not valid JSON: {error}")),
        })
    }
}
