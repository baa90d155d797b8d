//! Where Telegram, Slack and bridges post. Each channel's adapter checks its own signature.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::extract::{Id, MAX_OPEN_BODY_BYTES, read_up_to};
use super::{App, Problem};

pub async fn accept(
    State(app): State<App>,
    Id(channel): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    app.check_ready()?;
    Ok(match app.gateway.accept(&channel, &headers, &read_up_to(body, MAX_OPEN_BODY_BYTES).await?).await? {
        Value::Null => ().into_response(),
        answer => Json(answer).into_response(),
    })
}
