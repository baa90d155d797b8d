//! MCP's messages, whichever transport carries them.

use std::sync::atomic::{AtomicU64, Ordering};

use sayso_core::json::Json;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Sending, Session};
use crate::upstream::credentials::Auth;
use crate::upstream::problem::{METHOD_NOT_FOUND, Problem, RpcError};

pub const STATELESS: &str = "2026-07-28";
const STATELESS_META: &str = concat!(
    r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},"#,
    r#""io.modelcontextprotocol/clientInfo":{"name":"sayso","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
);

/// A caller who wants to hear how its call is going.
#[derive(Clone)]
pub struct Listener {
    pub notes: mpsc::Sender<Note>,
    pub progress: bool,
    /// The least severe log messages that it wants, if any.
    pub log_level: Option<&'static str>,
}

/// The parameters of a notification.
pub enum Note {
    Progress(Value),
    Log(Value),
}

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub method: &'static str,
    /// The members of `params`, without braces.
    pub params: &'a str,
    pub auth: &'a Auth,
    pub session: Option<&'a Session>,
    pub call: Option<&'a Sending<'a>>,
    pub deadline: Instant,
}

pub enum Incoming {
    /// An error may have no id.
    Answer(Option<u64>, Result<Json, Problem>),
    /// With the id of the request that it is about, if it says.
    Note(Option<u64>, Note),
    /// The server asked for something, and this is the reply.
    Asked(String),
    Other,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<RpcError>,
}

impl Outgoing<'_> {
    pub fn is_stateless(&self) -> bool {
        self.session.is_some_and(|session| session.version == STATELESS)
    }

    pub fn is_side_effect(&self) -> bool {
        self.call.is_some_and(|call| call.key.is_some())
    }

    pub fn listener(&self) -> Option<&Listener> {
        self.call?.listener
    }

    /// With no id, a notification.
    pub fn body(&self, id: Option<u64>) -> String {
        let (stateless, listener) = (self.is_stateless(), self.listener());
        let progress =
            id.filter(|_| listener.is_some_and(|it| it.progress)).map(|id| format!(r#""progressToken":{id}"#));
        let level = listener.and_then(|listener| listener.log_level).filter(|_| stateless);
        let level = level.map(|level| format!(r#""io.modelcontextprotocol/logLevel":"{level}""#));
        let trace =
            self.call.and_then(|call| call.call.proposal.traceparent).map(|it| format!(r#""traceparent":"{it}""#));
        let meta = [stateless.then_some(STATELESS_META), progress.as_deref(), level.as_deref(), trace.as_deref()];
        let meta = meta.into_iter().flatten().collect::<Vec<_>>().join(",");
        let (method, params, id) = (self.method, self.params, id.map_or_default(|id| format!(r#""id":{id},"#)));
        let (open, close) = match (meta.is_empty(), params.is_empty()) {
            (true, _) => ("", ""),
            (false, true) => (r#""_meta":{"#, "}"),
            (false, false) => (r#","_meta":{"#, "}"),
        };
        format!(r#"{{"jsonrpc":"2.0",{id}"method":"{method}","params":{{{params}{open}{meta}{close}}}}}"#)
    }
}

impl Incoming {
    /// Counts an announced change of tools in `announcements`.
    pub fn parse(bytes: &[u8], announcements: &AtomicU64) -> Self {
        let Ok(Message { id, method, params, result, error }) = serde_json::from_slice(bytes) else {
            return Self::Other;
        };
        let params = || params.and_then(|params| Json::from_raw(params).parse().ok()).filter(Value::is_object);
        match (method.as_deref(), id) {
            (None, id) => match (result, error) {
                (_, Some(error)) => Self::Answer(id.and_then(|id| id.as_u64()), Err(Problem::Rpc(error))),
                (Some(result), _) if id.is_some() => {
                    Self::Answer(id.and_then(|id| id.as_u64()).or(Some(0)), Ok(Json::from_raw(result)))
                }
                _ => Self::Other,
            },
            (Some("ping"), Some(id)) => Self::Asked(json!({"jsonrpc": "2.0", "id": id, "result": {}}).to_string()),
            (Some(_), Some(id)) => {
                let error = json!({"code": METHOD_NOT_FOUND, "message": "Sayso passes no request on to the agent"});
                Self::Asked(json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string())
            }
            (Some("notifications/progress"), None) => params().map_or(Self::Other, |params| {
                Self::Note(params.get("progressToken").and_then(Value::as_u64), Note::Progress(params))
            }),
            (Some("notifications/message"), None) => params().map_or(Self::Other, |it| Self::Note(None, Note::Log(it))),
            (Some(method), None) => {
                announcements.fetch_add((method == "notifications/tools/list_changed").into(), Ordering::Relaxed);
                Self::Other
            }
        }
    }
}

impl Listener {
    /// A caller that falls behind misses notes; it never holds up the call.
    pub(super) fn tell(&self, note: Note) {
        let _ = self.notes.try_send(note);
    }
}

pub fn cancellation(id: u64) -> String {
    format!(r#""requestId":{id},"reason":"the caller is no longer waiting""#)
}
