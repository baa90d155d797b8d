//! The one client of a gateway's HTTP doors: for hooks and connections, the built-in agent, and the demo.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use sayso_core::config::is_clear_text;
use sayso_core::text::visible;
use sayso_gateway::web::{AGENT, Body, MAX_RESULT_BYTES, Transport};
use serde_json::Value;
use url::Url;

/// Longer than any hold or upstream time-out that makes sense. Callers set their own limits.
const PATIENCE: Duration = Duration::from_secs(86_400);
/// Longer than the gateway waits for a model, or for an action.
const ANSWER_WITHIN: Duration = Duration::from_secs(3700);
const BUSY_PAUSES: [u64; 4] = [1, 2, 4, 8];

#[derive(Clone)]
pub struct Client {
    transport: Transport,
    base: String,
    token: String,
}

/// An answer that is no success. Its words may be a model provider's, and quote what was asked.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
}

impl Client {
    pub fn new(base: &str, token: &str) -> Result<Self> {
        let mut transport = Transport::new(&base.parse()?).map_err(anyhow::Error::msg)?;
        // Room for the largest result, and for what the gateway wraps it in.
        transport.limit = 8 * MAX_RESULT_BYTES;
        Ok(Self { transport, base: String::new(), token: String::new() }.at(base, token))
    }

    /// It shares this one's connections, so `base` must have the same scheme.
    pub fn at(&self, base: &str, token: &str) -> Self {
        let (base, token) = (base.trim_end_matches('/').to_owned(), token.trim().to_owned());
        Self { transport: self.transport.clone(), base, token }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.ask(path, None, true).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.ask(path, Some(body), path.starts_with("/models/")).await
    }

    /// Sends it once: with no body, a GET. `prepare` adds any headers.
    pub async fn send(&self, path: &str, prepare: impl Fn(Builder) -> Builder, body: Bytes) -> Result<Response<Body>> {
        let request = Request::builder()
            .method(if body.is_empty() { "GET" } else { "POST" })
            .uri(format!("{}{path}", self.base))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .header("user-agent", AGENT);
        let (request, deadline) = (prepare(request).body(body.into())?, tokio::time::Instant::now() + PATIENCE);
        let sent = self.transport.send(request, true, deadline).await;
        sent.with_context(|| format!("the gateway at {} did not answer", self.base))
    }

    async fn ask(&self, path: &str, body: Option<&Value>, may_repeat: bool) -> Result<Value> {
        let mut pauses = BUSY_PAUSES.iter().filter(|_| may_repeat);
        let prepare =
            |request: Builder| request.header("accept", "application/json").header("anthropic-version", "2023-06-01");
        loop {
            let asking = async { answer(self.send(path, prepare, encoded(body)).await?).await };
            let answered = tokio::time::timeout(ANSWER_WITHIN, asking).await.context("there was no answer in time")?;
            let is_busy = answered.as_ref().is_err_and(|error| match error.downcast_ref::<Refusal>() {
                Some(refusal) => matches!(refusal.status.as_u16(), 429 | 503 | 529),
                None => body.is_none(),
            });
            match pauses.next().filter(|_| is_busy) {
                Some(seconds) => tokio::time::sleep(Duration::from_secs(*seconds)).await,
                None => return answered,
            }
        }
    }
}

impl Refusal {
    pub async fn of(response: Response<Body>) -> Self {
        let (status, problem) = (response.status(), decoded(response).await.unwrap_or_default());
        let why = ["/detail", "/error/message"].iter().find_map(|at| problem.pointer(at)?.as_str());
        Self { status, why: why.map_or_else(|| format!("the gateway answered {status}"), visible) }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Refusal {}

/// Reads the `--url` of a gateway elsewhere, which will be sent a token.
pub fn gateway_url(text: &str) -> Result<Url> {
    let url = text.parse()?;
    ensure!(!is_clear_text(&url), "SAYSO_TOKEN would cross the network in the clear; use https");
    Ok(url)
}

/// The body of a success. Anything else is a `Refusal`.
pub async fn answer(response: Response<Body>) -> Result<Value> {
    if response.status().is_success() { decoded(response).await } else { Err(Refusal::of(response).await.into()) }
}

pub fn encoded(body: Option<&Value>) -> Bytes {
    body.map_or_default(Value::to_string).into()
}

/// Null for a body that is not JSON.
pub async fn decoded(response: Response<Body>) -> Result<Value> {
    Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes()).unwrap_or_default())
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// For a path segment or a query's value.
pub fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
