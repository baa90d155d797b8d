//! JSON-RPC framing, and what each era of MCP requires of a request.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use sayso_core::text::excerpt;
use sayso_gateway::{ActionView, Error};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tasks::EXTENSION;
use super::tools::Summary;
use crate::http::Problem;
use crate::http::extract::is_object;

pub const STATELESS_VERSION: &str = "2026-07-28";
/// Newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const SESSION: &str = "mcp-session-id";
/// Marks a message that came over stdio, which has no headers to mirror arguments into.
pub const FROM_STDIO: &str = "sayso-stdio";

const NO_RESOURCE: i32 = -32002;
const MISSING_CAPABILITY: i32 = -32021;
/// Sayso's own, and so outside the range that JSON-RPC reserves.
const NOT_DONE: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    Handshake,
    Stateless,
}

#[derive(Deserialize)]
pub struct Incoming<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    pub id: Option<&'a RawValue>,
    pub method: Option<Cow<'a, str>>,
    #[serde(default, deserialize_with = "or_default")]
    pub params: Params<'a>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

/// The parameters of every method that the door serves.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params<'a> {
    #[serde(borrow)]
    pub name: Option<Cow<'a, str>>,
    pub arguments: Option<&'a RawValue>,
    pub uri: Option<Cow<'a, str>>,
    pub r#ref: Option<&'a RawValue>,
    pub argument: Option<&'a RawValue>,
    pub context: Option<&'a RawValue>,
    pub task_id: Option<Cow<'a, str>>,
    pub request_id: Option<&'a RawValue>,
    pub level: Option<Cow<'a, str>>,
    pub protocol_version: Option<Cow<'a, str>>,
    notifications: Option<Value>,
    #[serde(rename = "_meta", default, deserialize_with = "or_default")]
    pub meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
pub struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<Cow<'a, str>>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<Capabilities>,
    #[serde(rename = "io.modelcontextprotocol/logLevel")]
    pub log_level: Option<Cow<'a, str>>,
    #[serde(rename = "progressToken")]
    pub progress_token: Option<Value>,
    pub traceparent: Option<Value>,
}

#[derive(Deserialize)]
struct Capabilities {
    #[serde(default, deserialize_with = "or_default")]
    extensions: BTreeMap<String, IgnoredAny>,
}

pub enum Failure {
    Rpc(StatusCode, RpcError),
    /// A client acts on the status itself: it signs in again, or backs off.
    Http(Problem),
}

#[derive(Serialize, Deserialize)]
pub struct RpcError {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<Value>>,
}

impl<'a> Incoming<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
        let invalid = |why: &str| Failure::new(StatusCode::BAD_REQUEST, -32600, why);
        if bytes.trim_ascii_start().starts_with(b"[") {
            return Err(invalid("batches are not part of MCP; send one message"));
        }
        let message: Self =
            serde_json::from_slice(bytes).map_err(|error| match error.is_data() && is_object(bytes) {
                true => invalid(&format!("this is not a JSON-RPC request: {error}")),
                false => {
                    Failure::new(StatusCode::BAD_REQUEST, -32700, &format!("the body is not a JSON object: {error}"))
                }
            })?;
        let id_fits =
            message.id.is_none_or(|id| id.get().starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit()));
        let kind_fits = match (&message.method, message.id) {
            (Some(method), None) => method.starts_with("notifications/"),
            (Some(_), Some(_)) => true,
            (None, _) => message.result.is_some() || message.error.is_some(),
        };
        if message.jsonrpc != "2.0" || !id_fits || !kind_fits {
            return Err(invalid("a request needs `jsonrpc` 2.0, a `method`, and an `id` that is a string or a number"));
        }
        Ok(message)
    }

    pub fn era(&self, headers: &HeaderMap) -> Result<Era, Failure> {
        let header = |name: &str| headers.get(name).map(header_text);
        let (named, meta) = (header("mcp-protocol-version"), &self.params.meta);
        let version = match meta.version.as_deref().or(named.as_deref()) {
            None => return Ok(Era::Handshake),
            Some(_) if meta.version.is_none() && self.method.as_deref() == Some("initialize") => {
                return Ok(Era::Handshake);
            }
            Some(version) => version,
        };
        let refuse = |code, why: &str| Err(Failure::new(StatusCode::BAD_REQUEST, code, why));
        if named.as_deref() != Some(version) {
            return refuse(-32020, "the MCP-Protocol-Version header is missing or differs from the body");
        }
        if HANDSHAKE_VERSIONS.contains(&version) {
            return Ok(Era::Handshake);
        }
        if version != STATELESS_VERSION {
            let supported = [&[STATELESS_VERSION], &HANDSHAKE_VERSIONS[..]].concat();
            let data = Some(json!({"requested": excerpt(version, 40), "supported": supported}).into());
            let error = RpcError { code: -32022, message: "this protocol version is not supported".into(), data };
            return Err(Failure::Rpc(StatusCode::BAD_REQUEST, error));
        }
        if meta.version.is_none() || meta.capabilities.is_none() {
            return refuse(-32602, "`_meta` needs the protocol version and the client's capabilities");
        }
        let Params { name, uri, task_id, .. } = &self.params;
        let subject = subject_of(self.method.as_deref().unwrap_or_default(), [name, uri, task_id]);
        let subject = subject.filter(|subject| subject.is_some());
        if header("mcp-method") != self.method || subject.is_some_and(|subject| header("mcp-name") != *subject) {
            return refuse(-32020, "the Mcp-Method or Mcp-Name header is missing or differs from the body");
        }
        Ok(Era::Stateless)
    }
}

impl Params<'_> {
    pub fn takes_tasks(&self) -> bool {
        self.meta.capabilities.as_ref().is_some_and(|declared| declared.extensions.contains_key(EXTENSION))
    }

    pub fn wants_tool_changes(&self) -> bool {
        self.notifications.as_ref().and_then(|wanted| wanted.get("toolsListChanged")) == Some(&Value::Bool(true))
    }
}

impl Era {
    /// A whole list in one page, from the JSON text of its items.
    pub fn list(self, member: &str, items: impl IntoIterator<Item = String>) -> String {
        let caching =
            if self == Self::Stateless { r#","resultType":"complete","ttlMs":0,"cacheScope":"private""# } else { "" };
        format!(r#"{{"{member}":[{}]{caching}}}"#, items.into_iter().collect::<Vec<_>>().join(","))
    }

    /// A proxy in front may have routed by these headers, so they must say what the body says.
    pub fn check_mirrored(
        self,
        mirrored: &BTreeMap<String, String>,
        arguments: &Value,
        headers: &HeaderMap,
    ) -> Result<(), Failure> {
        for (suffix, argument) in
            mirrored.iter().filter(|_| self == Self::Stateless && !headers.contains_key(FROM_STDIO))
        {
            let value = arguments.get(argument).filter(|value| !value.is_null());
            let written = value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            if headers.get(format!("mcp-param-{suffix}")).map(header_text).as_deref() != written.as_deref() {
                let why = format!("the Mcp-Param-{suffix} header is missing or differs from the body");
                return Err(Failure::new(StatusCode::BAD_REQUEST, -32020, &why));
            }
        }
        Ok(())
    }
}

impl Failure {
    pub fn unknown_method(era: Era) -> Self {
        let status = if era == Era::Stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
        Self::new(status, -32601, "Method not found")
    }

    pub fn invalid_params(why: &str, era: Era) -> Self {
        Self::new(if era == Era::Stateless { StatusCode::BAD_REQUEST } else { StatusCode::OK }, -32602, why)
    }

    pub fn internal(why: &str) -> Self {
        Self::new(StatusCode::OK, -32603, why)
    }

    pub fn missing_capability(why: &str, required: Value) -> Self {
        Self::new(StatusCode::BAD_REQUEST, MISSING_CAPABILITY, why).with(json!({ "requiredCapabilities": required }))
    }

    pub fn no_resource(data: Value, era: Era) -> Self {
        let code = if era == Era::Stateless { -32602 } else { NO_RESOURCE };
        Self::new(StatusCode::OK, code, "Resource not found").with(data)
    }

    /// For an action that has no result to give, where only an error can say so.
    pub fn not_done(why: &str, action: &ActionView) -> Self {
        Self::new(StatusCode::OK, NOT_DONE, why).with(json!(Summary::of(action)))
    }

    pub fn passed_on(error: &Value, era: Era) -> Option<Self> {
        let RpcError { code, message, data } = RpcError::deserialize(error).ok()?;
        let data = data.map(|data| *data);
        Some(match (code, era) {
            (NO_RESOURCE, _) => Self::no_resource(data.unwrap_or_default(), era),
            (MISSING_CAPABILITY, _) => {
                let why = format!("{message} (Sayso passes no sampling, elicitation or roots request on)");
                let status = if era == Era::Stateless { StatusCode::BAD_REQUEST } else { StatusCode::OK };
                Self::new(status, code, &why).with(data.unwrap_or_default())
            }
            _ => Self::new(StatusCode::OK, code, &message).with(data.unwrap_or_default()),
        })
    }

    pub fn respond(self, id: Option<&RawValue>) -> Response {
        match self {
            Self::Rpc(status, error) => {
                (status, Json(json!({"jsonrpc": "2.0", "id": id, "error": error}))).into_response()
            }
            Self::Http(problem) => problem.into_response(),
        }
    }

    fn with(mut self, data: Value) -> Self {
        if let Self::Rpc(_, error) = &mut self {
            error.data = (!data.is_null()).then(|| data.into());
        }
        self
    }

    fn new(status: StatusCode, code: i32, why: &str) -> Self {
        Self::Rpc(status, RpcError { code, message: excerpt(why, 600), data: None })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Http(error.into())
    }
}

/// Of a request's name, URI and task id, the one that its `Mcp-Name` header repeats.
pub fn subject_of<T>(method: &str, [name, uri, task_id]: [T; 3]) -> Option<T> {
    match method {
        "tools/call" | "prompts/get" => Some(name),
        "resources/read" => Some(uri),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some(task_id),
        _ => None,
    }
}

pub fn respond(id: &RawValue, result: &str) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], success(id, result)).into_response()
}

/// The message that ends a stream, where it is too late for an HTTP status.
pub fn answer(id: &RawValue, answer: Result<String, Failure>) -> String {
    let error = match answer {
        Ok(result) => return success(id, &result),
        Err(Failure::Rpc(_, error)) => error,
        Err(Failure::Http(problem)) => RpcError { code: -32603, message: problem.detail, data: None },
    };
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
}

fn success(id: &RawValue, result: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id.get(), r#","result":"#, result, "}"].concat()
}

fn header_text(value: &HeaderValue) -> Cow<'_, str> {
    let encoded = value.as_bytes().strip_circumfix(b"=?base64?", b"?=");
    match encoded.and_then(|encoded| base64::engine::general_purpose::STANDARD.decode(encoded).ok()) {
        Some(decoded) => String::from_utf8_lossy_owned(decoded).into(),
        None => String::from_utf8_lossy(value.as_bytes()),
    }
}

/// Some clients write `null` for what they leave out.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
