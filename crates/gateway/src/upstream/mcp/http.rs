//! MCP's Streamable HTTP transport.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use sayso_core::json::Json;
use tokio::time::{Instant, timeout_at};

use super::Sending;
use super::message::{Incoming, Outgoing, cancellation};
use crate::upstream::problem::Problem;
use crate::web::{Body, Failure, Transport, causes};

const COURTESY: Duration = Duration::from_secs(1);

pub struct Wire {
    transport: Transport,
    announcements: Arc<AtomicU64>,
}

/// Before 2026 a dropped stream is no cancellation, so a read that is given up on has to say so.
struct Unanswered<'a>(Option<(&'a Wire, &'a Outgoing<'a>, u64)>);

impl Wire {
    pub fn new(url: &url::Url, announcements: Arc<AtomicU64>) -> Result<Self, String> {
        Ok(Self { transport: Transport::new(url)?, announcements })
    }

    /// One request, and its result with any session id that came with it.
    pub async fn exchange(&self, outgoing: &Outgoing<'_>, id: u64) -> Result<(Json, Option<HeaderValue>), Problem> {
        let cancellable = outgoing.call.is_some() && !outgoing.is_side_effect() && !outgoing.is_stateless();
        let mut unanswered = Unanswered(cancellable.then_some((self, outgoing, id)));
        let request = self.request(Method::POST, outgoing, outgoing.body(Some(id)))?;
        let (head, body) =
            self.transport.send(request, outgoing.is_side_effect(), outgoing.deadline).await?.into_parts();
        let streamed =
            head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let answer = timeout_at(outgoing.deadline, self.receive(outgoing, body, streamed, id)).await;
        unanswered.0.take_if(|_| answer.is_ok());
        match answer.unwrap_or_else(|_| Err(Problem::lost("it did not answer in time"))) {
            Ok(result) if head.status.is_success() => Ok((result, head.headers.get("mcp-session-id").cloned())),
            Err(problem) if head.status.is_success() => Err(problem),
            // In 2026 the protocol's own errors come with these statuses.
            Err(Problem::Rpc(error)) if outgoing.is_stateless() && matches!(head.status.as_u16(), 400 | 404) => {
                Err(Problem::Rpc(error))
            }
            Err(Problem::Rpc(error)) => Err(Problem::Status(head.status, error.message)),
            _ => Err(Problem::Status(head.status, String::new())),
        }
    }

    pub async fn notify(&self, outgoing: &Outgoing<'_>) -> Result<(), Problem> {
        let request = self.request(Method::POST, outgoing, outgoing.body(None))?;
        Ok(self.transport.send(request, false, outgoing.deadline).await.map(drop)?)
    }

    /// Reads the stream on which the server announces changes, until that ends.
    pub async fn listen(&self, outgoing: &Outgoing<'_>, id: u64) -> Result<(), Problem> {
        let request = match outgoing.is_stateless() {
            true => self.request(Method::POST, outgoing, outgoing.body(Some(id)))?,
            false => self.request(Method::GET, outgoing, String::new())?,
        };
        let response = self.transport.send(request, false, outgoing.deadline).await?;
        if response.status() != StatusCode::OK {
            return Err(Problem::Status(response.status(), String::new()));
        }
        self.receive(outgoing, response.into_body(), true, id).await.map(drop)
    }

    async fn receive(&self, outgoing: &Outgoing<'_>, body: Body, streamed: bool, id: u64) -> Result<Json, Problem> {
        if !streamed {
            let bytes = body.collect().await.map_err(|error| Problem::lost(causes(&error)))?.to_bytes();
            return self
                .take(outgoing, &bytes, id)
                .unwrap_or_else(|| Err(Problem::lost("its reply is not an answer to the call")));
        }
        let mut events = Box::pin(sse_stream::SseStream::new(body));
        while let Some(event) = events.next().await {
            let data = event.map_err(|error| Problem::lost(causes(&error)))?.data.unwrap_or_default();
            if let Some(answer) = self.take(outgoing, data.as_bytes(), id) {
                // Reading on to the stream's end lets the connection be used again.
                tokio::spawn(tokio::time::timeout(COURTESY, events.count()));
                return answer;
            }
        }
        Err(Problem::lost("its stream ended with no answer"))
    }

    /// Acts on one message, and gives the answer to the request `id` if it is that.
    fn take(&self, outgoing: &Outgoing<'_>, bytes: &[u8], id: u64) -> Option<Result<Json, Problem>> {
        match Incoming::parse(&outgoing.auth.hidden.in_bytes(bytes), &self.announcements) {
            Incoming::Answer(to, answer) if to.is_none_or(|to| to == id) => return Some(answer),
            Incoming::Note(_, note) => outgoing.listener()?.tell(note),
            Incoming::Asked(reply) => self.post_aside(outgoing, reply),
            Incoming::Answer(..) | Incoming::Other => {}
        }
        None
    }

    fn post_aside(&self, outgoing: &Outgoing<'_>, body: String) {
        let request = self.request(Method::POST, &Outgoing { call: None, ..*outgoing }, body);
        if let (Ok(request), Ok(runtime)) = (request, tokio::runtime::Handle::try_current()) {
            let transport = self.transport.clone();
            runtime.spawn(async move { transport.send(request, false, Instant::now() + COURTESY).await });
        }
    }

    fn request(&self, method: Method, outgoing: &Outgoing<'_>, body: String) -> Result<Request<Full<Bytes>>, Failure> {
        let mut request = outgoing
            .auth
            .sign(Request::builder().method(method).uri(self.transport.uri.clone()))
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if let Some(session) = outgoing.session {
            request = request.header("mcp-protocol-version", &session.version);
            request = session.id.iter().fold(request, |request, id| request.header("mcp-session-id", id));
        }
        if outgoing.is_stateless() {
            request = request.header("mcp-method", HeaderValue::from_static(outgoing.method));
            let mirrored = outgoing.call.into_iter().flat_map(mirrored);
            request = mirrored.fold(request, |request, (name, value)| request.header(name, value));
        }
        let (key, traceparent) = outgoing.call.map_or_default(|it| (it.key, it.call.proposal.traceparent));
        request = key.into_iter().fold(request, |request, key| request.header("idempotency-key", key));
        request = traceparent.into_iter().fold(request, |request, it| request.header("traceparent", it.to_string()));
        request.body(body.into()).map_err(|error| Failure::NeverLeft(error.to_string()))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some((wire, outgoing, id)) = self.0 {
            let notice =
                Outgoing { method: "notifications/cancelled", params: &cancellation(id), call: None, ..*outgoing };
            wire.post_aside(outgoing, notice.body(None));
        }
    }
}

/// What the stateless revision repeats in headers, so that proxies can route without reading the body.
fn mirrored<'a>(sending: &'a Sending<'_>) -> impl Iterator<Item = (String, String)> + 'a {
    let arguments = sending.compiled.mirrored.iter().filter_map(|(header, argument)| {
        let value = sending.call.proposal.parsed.get(argument).filter(|value| !value.is_null())?;
        Some((format!("mcp-param-{header}"), header_text(value.as_str().unwrap_or(&value.to_string()))))
    });
    sending.name().map(|name| ("mcp-name".to_owned(), header_text(name))).into_iter().chain(arguments)
}

pub fn header_text(text: &str) -> String {
    let plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !text.starts_with("=?");
    if plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(text))
    }
}
