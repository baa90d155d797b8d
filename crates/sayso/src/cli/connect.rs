//! `sayso connect` and `wrap`: the MCP door on standard input and output. Each message goes to the HTTP door.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{HeaderValue, Response};
use clap::Args;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sayso_core::text::list;
use sayso_gateway::header_text;
use sayso_gateway::lines::{Line, Lines};
use sayso_gateway::web::Body;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::client::Refusal;
use crate::http::{FROM_STDIO, MAX_BODY_BYTES, STATELESS_VERSION, subject_of};
use crate::local::link::{Link, Target};
use crate::local::presence::Presence;
use crate::local::wraps::Launch;

const MAX_IN_FLIGHT: usize = 1024;
const QUEUED_LINES: usize = 16;
const RECONNECT_PAUSE: Duration = Duration::from_secs(2);
/// After the client closes its end, how long answers that are still to come are waited for.
const LAST_ANSWERS: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Connect {
    /// Offer this upstream alone, with its tools under their own names
    upstream: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Wrap {
    /// What to call the server in the configuration
    #[arg(long)]
    name: Option<String>,
    /// The server's own command
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

struct Bridge {
    link: Link,
    path: String,
    session: Mutex<Option<HeaderValue>>,
    output: mpsc::Sender<Vec<u8>>,
}

/// What of a message decides how it is carried. The gateway judges the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    id: Value,
    method: String,
    params: Option<Params>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    name: Value,
    uri: Value,
    task_id: Value,
    request_id: Value,
    #[serde(rename = "_meta")]
    meta: Value,
}

impl Connect {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let link = Link::new(&self.target, config)?;
        if let Some((name, deployment)) = self.upstream.as_deref().zip(link.deployment.as_ref()) {
            let upstreams = &deployment.config.bundle.upstreams;
            ensure!(
                upstreams.contains_key(name),
                "{} has no upstream `{name}`; it has: {}",
                deployment.name,
                list(upstreams.keys())
            );
        }
        Bridge::serve(link, self.upstream.as_deref()).await
    }
}

impl Wrap {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let file = crate::local::clients_file(config)?;
        let (upstream, _wanted) = Launch::here(self.command)?.register(&file, self.name.as_deref()).await?;
        eprintln!("Sayso guards {upstream}. `sayso approve` shows what is waiting for you.");
        Bridge::serve(Link::new(&Target::default(), Some(&file))?, Some(&upstream)).await
    }
}

impl Bridge {
    async fn serve(link: Link, upstream: Option<&str>) -> Result<()> {
        link.address_and_token().await?;
        let path = upstream.map_or("/mcp".to_owned(), |name| {
            format!("/mcp/{}", url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>())
        });
        let (output, queued) = mpsc::channel(QUEUED_LINES);
        let writing = tokio::spawn(write_lines(queued));
        // A stateless client is assigned no session id, and its reads must not appear on another client's cards.
        let session = Mutex::new(Some(HeaderValue::from(rand::random::<u64>())));
        let bridge = Arc::new(Self { link, path, session, output });
        let (mut lines, mut requests, mut streams) =
            (Lines::new(tokio::io::stdin(), MAX_BODY_BYTES), JoinSet::new(), JoinSet::new());
        let mut in_flight = HashMap::<String, AbortHandle>::new();
        while let Some(line) = lines.next().await {
            while requests.try_join_next().is_some() {}
            in_flight.retain(|_, request| !request.is_finished());
            let message = match line {
                Line::Whole(message) => Bytes::from(message),
                Line::TooLong(id) => {
                    let id = id.and_then(|id| id.parse().ok()).unwrap_or_default();
                    bridge.fail(&id, &format!("the message is larger than {} MiB", MAX_BODY_BYTES >> 20)).await;
                    continue;
                }
            };
            let envelope: Envelope = serde_json::from_slice(&message).unwrap_or_default();
            let (id, bridge) = (envelope.id.to_string(), bridge.clone());
            match envelope.method.as_str() {
                // Hanging up is how the HTTP door hears of it, in either era.
                "notifications/cancelled" => {
                    let cancelled = envelope.params.and_then(|params| in_flight.remove(&params.request_id.to_string()));
                    cancelled.inspect(AbortHandle::abort);
                }
                "notifications/initialized" if streams.is_empty() => _ = streams.spawn(bridge.hear_of_changes()),
                _ if in_flight.len() >= MAX_IN_FLIGHT => bridge.fail(&envelope.id, "too many requests are open").await,
                "subscriptions/listen" => _ = in_flight.insert(id, streams.spawn(bridge.carry(envelope, message))),
                _ => _ = in_flight.insert(id, requests.spawn(bridge.carry(envelope, message))),
            }
        }
        let _ = tokio::time::timeout(LAST_ANSWERS, async { while requests.join_next().await.is_some() {} }).await;
        drop((bridge, requests, streams));
        Ok(writing.await?)
    }

    async fn carry(self: Arc<Self>, envelope: Envelope, message: Bytes) {
        let carried = async {
            let response =
                self.link.send(&self.path, |request| self.headers(request, &envelope).method("POST"), message).await?;
            if let Some(session) = response.headers().get("mcp-session-id") {
                *self.session.lock() = Some(session.clone());
            }
            self.relay(response).await
        };
        if let (Err(error), false) = (carried.await, envelope.id.is_null()) {
            self.fail(&envelope.id, &format!("{error:#}")).await;
        }
    }

    async fn hear_of_changes(self: Arc<Self>) {
        loop {
            // This alone is no reason to start a gateway that someone has stopped.
            if self.link.deployment.as_ref().is_none_or(|deployment| Presence::find(&deployment.data()).is_some()) {
                let asking = |request| self.headers(request, &Envelope::default());
                if let Ok(response) = self.link.send(&self.path, asking, Bytes::new()).await {
                    let _ = self.relay(response).await;
                }
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn relay(&self, response: Response<Body>) -> Result<()> {
        match response.headers().get("content-type").map(HeaderValue::as_bytes) {
            Some(b"application/json") => self.write(&response.into_body().collect().await?.to_bytes()).await,
            Some(b"text/event-stream") => {
                let mut events = Box::pin(sse_stream::SseStream::new(response.into_body()));
                while let Some(event) = events.next().await {
                    if let Some(data) = event?.data {
                        self.write(data.as_bytes()).await;
                    }
                }
            }
            _ if response.status().is_success() => {}
            _ => bail!(Refusal::of(response).await),
        }
        Ok(())
    }

    fn headers(&self, request: Builder, Envelope { method, params, .. }: &Envelope) -> Builder {
        let mut request = request.header("accept", "application/json, text/event-stream").header(FROM_STDIO, "1");
        request =
            self.session.lock().iter().fold(request, |request, session| request.header("mcp-session-id", session));
        let Some(Params { name, uri, task_id, meta, .. }) = params else { return request };
        let Some(version) = meta.get("io.modelcontextprotocol/protocolVersion").and_then(Value::as_str) else {
            return request;
        };
        request = request.header("mcp-protocol-version", header_text(version));
        let subject =
            subject_of(method, [name, uri, task_id]).and_then(Value::as_str).map(|subject| ("mcp-name", subject));
        let mirrored =
            subject.into_iter().chain([("mcp-method", method.as_str())]).filter(|_| version == STATELESS_VERSION);
        mirrored.fold(request, |request, (name, value)| request.header(name, header_text(value)))
    }

    async fn fail(&self, id: &Value, why: &str) {
        let error = json!({"code": -32603, "message": format!("Sayso: {why}")});
        self.write(json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string().as_bytes()).await;
    }

    async fn write(&self, message: &[u8]) {
        let _ = self.output.send([message, b"\n"].concat()).await;
    }
}

/// In a task of its own, so that a request that is cancelled never leaves half a line behind.
async fn write_lines(mut queued: mpsc::Receiver<Vec<u8>>) {
    let mut output = tokio::io::stdout();
    while let Some(line) = queued.recv().await {
        if output.write_all(&line).await.and(output.flush().await).is_err() {
            return;
        }
    }
}
