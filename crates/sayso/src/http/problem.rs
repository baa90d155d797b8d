//! Errors as RFC 9457 problem documents.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use sayso_core::text::excerpt;
use sayso_gateway::Error;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    pub status: u16,
    pub detail: String,
    #[serde(skip)]
    retry_seconds: u64,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl AsRef<str>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: excerpt(detail.as_ref(), 600),
            retry_seconds: 1,
        }
    }

    pub fn bad_request(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Unauthenticated(_) | Error::NotVouchedFor(_) => StatusCode::UNAUTHORIZED,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) | Error::Configuration(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Provider(_) => StatusCode::BAD_GATEWAY,
            Error::TooSoon(wait) => {
                let retry_seconds = wait.micros().unsigned_abs().div_ceil(1_000_000).max(1);
                return Self { retry_seconds, ..Self::new(StatusCode::TOO_MANY_REQUESTS, error.to_string()) };
            }
            Error::Overloaded | Error::Stopping | Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Evidence(_) | Error::Internal(_) => {
                tracing::error!("{error}");
                return Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the gateway failed; its log says why");
            }
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let retry = HeaderValue::from(self.retry_seconds);
        let mut response = (status, [(CONTENT_TYPE, "application/problem+json")], Json(self)).into_response();
        response.headers_mut().extend(match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, retry)),
            _ => None,
        });
        response
    }
}
