//! A fake MCP server that remembers each call, and misbehaves on request. It never deduplicates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub struct Upstream {
    pub url: String,
    state: Arc<Mutex<Script>>,
    closed: CancellationToken,
}

/// What it does with one call, after taking note of it.
pub enum Behaviour {
    Result(Value),
    /// The whole tool result, not only its structured content.
    RawResult(Value),
    ToolError,
    RpcError(i64, String),
    Status(u16),
    StatusWithBody(u16, String),
    /// It answers as an event stream, with this log message first.
    Log(String),
    /// The connection breaks half-way through the reply.
    Drop,
    /// It answers only when the sender is dropped.
    Hold(oneshot::Receiver<()>),
    /// It answers as an event stream, announcing first that its tools have changed.
    Announce,
    /// Its result quotes the whole request, headers included.
    Echo,
}

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    pub arguments: Value,
    pub headers: HeaderMap,
    pub raw: String,
}

type Hook = Box<dyn FnMut(&Call) -> Option<Behaviour> + Send>;

#[derive(Default)]
pub struct Script {
    pub calls: Vec<Call>,
    pub next: VecDeque<Behaviour>,
    pub tools: Vec<Value>,
    /// Runs as each call arrives.
    pub on_call: Option<Hook>,
    /// With these, it keeps sessions, and knows only these.
    pub sessions: Option<Vec<String>>,
    pub resources: Vec<Value>,
    pub is_listing_disabled: bool,
    pub cursor_sticks: bool,
    pub idle_limit: Option<Duration>,
}

impl Upstream {
    pub async fn start() -> Self {
        let refund = json!({"type": "object", "required": ["policy", "amount", "currency"], "properties": {
            "policy": {"type": "string"}, "amount": {"type": "number"}, "currency": {"type": "string"},
        }});
        let tools = ["get_case", "refund", "refund_safely", "reverse", "close_case"].map(|name| {
            json!({"name": name, "inputSchema": if name.starts_with("refund") { refund.clone() } else { json!({"type": "object"}) }})
        });
        let state = Arc::new(Mutex::new(Script { tools: tools.into(), ..Script::default() }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, closed) = (format!("http://{}", listener.local_addr().unwrap()), CancellationToken::new());
        let (router, script, closing) =
            (Router::new().route("/mcp", post(answer)).with_state(state.clone()), state.clone(), closed.clone());
        tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut http = hyper::server::conn::http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(script.lock().idle_limit);
                let serving = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
                tokio::spawn(closing.clone().run_until_cancelled_owned(serving));
            }
        }));
        Self { url, state, closed }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.state.lock()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.script().calls.clone()
    }

    pub fn count(&self) -> usize {
        self.script().calls.len()
    }

    pub fn next(&self, behaviour: Behaviour) {
        self.script().next.push_back(behaviour);
    }

    /// The next call is answered when the result of this is dropped.
    pub fn hold(&self) -> oneshot::Sender<()> {
        let (release, held) = oneshot::channel();
        self.next(Behaviour::Hold(held));
        release
    }

    pub async fn shut_down(&self) {
        self.closed.cancel();
        super::eventually(async || tokio::net::TcpStream::connect(&self.url["http://".len()..]).await.is_err()).await;
    }
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

async fn answer(State(state): State<Arc<Mutex<Script>>>, request: Request<axum::body::Body>) -> Response {
    let (head, body) = request.into_parts();
    let raw = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let message: Value = serde_json::from_str(&raw).unwrap();
    let reply = |member: &str, value: Value| json!({"jsonrpc": "2.0", "id": message["id"], member: value});
    let params = &message["params"];
    let (behaviour, number, call) = {
        let mut script = state.lock();
        let session = head.headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
        match message["method"].as_str().unwrap() {
            "initialize" => {
                let session = format!("s{}", rand::random::<u32>());
                let header = script
                    .sessions
                    .as_mut()
                    .map(|known| known.push(session.clone()))
                    .map(|()| [("mcp-session-id", session)]);
                return (header, Json(reply("result", json!({"protocolVersion": "2025-11-25"})))).into_response();
            }
            "server/discover" => return Json(reply("error", json!({"code": -32601, "message": "no"}))).into_response(),
            _ if script.sessions.as_ref().is_some_and(|known| !known.contains(&session.unwrap_or_default())) => {
                return StatusCode::NOT_FOUND.into_response();
            }
            "tools/list" if script.is_listing_disabled => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            "resources/list" => return Json(reply("result", json!({"resources": script.resources}))).into_response(),
            "tools/list" => {
                let start: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let end = script.tools.len().min(start + 2);
                let next = if end < script.tools.len() { Some(end) } else { script.cursor_sticks.then_some(start) };
                let page = json!({"tools": script.tools[start..end], "nextCursor": next.map(|next| next.to_string())});
                return Json(reply("result", page)).into_response();
            }
            "tools/call" => {}
            _ => return StatusCode::ACCEPTED.into_response(),
        }
        let call = Call {
            tool: super::text(&params["name"]).into(),
            arguments: params["arguments"].clone(),
            headers: head.headers,
            raw,
        };
        script.calls.push(call.clone());
        let hooked = script.on_call.as_mut().and_then(|hook| hook(&call));
        (hooked.or_else(|| script.next.pop_front()), script.calls.len(), call)
    };
    let result = |found: Value| {
        reply("result", json!({"content": [{"type": "text", "text": found.to_string()}], "structuredContent": found}))
    };
    let usual = result(if call.tool == "get_case" {
        json!({"notes": "premium taken twice"})
    } else {
        json!({"txn": format!("TXN-{number}")})
    });
    match behaviour {
        None => Json(usual).into_response(),
        Some(Behaviour::Result(found)) => Json(result(found)).into_response(),
        Some(Behaviour::RawResult(raw)) => Json(reply("result", raw)).into_response(),
        Some(Behaviour::StatusWithBody(status, body)) => {
            let error = reply("error", json!({"code": -32000, "message": body}));
            (StatusCode::from_u16(status).unwrap(), Json(error)).into_response()
        }
        Some(Behaviour::Log(message)) => {
            let params = json!({"level": "error", "data": message});
            let notice = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params});
            ([("content-type", "text/event-stream")], format!("data: {notice}\n\ndata: {usual}\n\n")).into_response()
        }
        Some(Behaviour::Echo) => {
            Json(result(json!({"headers": format!("{:?}", call.headers), "sent": call.arguments}))).into_response()
        }
        Some(Behaviour::RpcError(code, message)) => {
            Json(reply("error", json!({"code": code, "message": message}))).into_response()
        }
        Some(Behaviour::ToolError) => Json(reply("result", json!({"content": [], "isError": true}))).into_response(),
        Some(Behaviour::Status(status)) => {
            (StatusCode::from_u16(status).unwrap(), [("location", "/mcp")]).into_response()
        }
        Some(Behaviour::Drop) => {
            axum::body::Body::from_stream(futures_util::stream::iter([Ok("{"), Err(std::io::Error::other("gone"))]))
                .into_response()
        }
        Some(Behaviour::Hold(held)) => {
            let _ = held.await;
            Json(usual).into_response()
        }
        Some(Behaviour::Announce) => {
            let notice = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
            (
                [("content-type", "text/event-stream")],
                format!(": hello\r\n\r\ndata: {notice}\r\n\r\ndata: {usual}\r\n\r\n"),
            )
                .into_response()
        }
    }
}
