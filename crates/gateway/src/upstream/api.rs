//! An HTTP API that an OpenAPI document describes. A call is made from its tool's pinned definition alone.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::{ACCEPT, CONTENT_TYPE, LINK, USER_AGENT};
use http::response::Parts;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sayso_core::action::Outcome;
use sayso_core::config;
use sayso_core::json::Json;
use sayso_core::openapi::{self, BINDING, HttpRequest};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::credentials::Auth;
use super::problem::{Ailment, Problem};
use super::{Listing, Sending};
use crate::web::{AGENT, Failure, Transport, causes};

const MAX_DOCUMENT_BYTES: usize = 128 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    transport: Transport,
    url: Url,
    document: PathBuf,
    own_headers: Vec<String>,
    /// The operations, and when the file that they came from was written.
    read: Mutex<Option<(SystemTime, Listing, Vec<String>)>>,
}

impl Client {
    pub fn new(config: &config::Upstream, document: PathBuf) -> Result<Self, String> {
        let url = config.url.clone().ok_or("it has no `url`")?;
        let own_headers = config.headers.keys().cloned().collect();
        Ok(Self { transport: Transport::new(&url)?, url, document, own_headers, read: Mutex::default() })
    }

    pub async fn list(&self) -> Result<Listing, Problem> {
        let unfit = |why: String| Ailment::new(format!("{}: {why}", self.document.display()), "correct `openapi`");
        let written = std::fs::metadata(&self.document).and_then(|file| file.modified());
        let written = written.map_err(|error| unfit(error.to_string()))?;
        if let Some((_, listing, _)) = self.read.lock().as_ref().filter(|(then, ..)| *then == written) {
            return Ok(listing.clone());
        }
        let (path, own, url) = (self.document.clone(), self.own_headers.clone(), self.url.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let headers: Vec<_> = own.iter().map(String::as_str).collect();
            openapi::operations(&read_document(&path)?, &headers, url.query().unwrap_or_default())
        });
        let found = reading.await.unwrap_or_else(|error| Err(error.to_string())).map_err(unfit)?;
        *self.read.lock() = Some((written, found.tools.clone(), found.left_out));
        Ok(found.tools)
    }

    /// The operations of the last listing that cannot be offered, each with the reason.
    pub fn left_out(&self) -> Vec<String> {
        self.read.lock().as_ref().map_or_default(|(_, _, left_out)| left_out.clone())
    }

    /// Gets `path` with the credential. With none, it only sees whether the host answers at all.
    pub async fn probe(&self, path: Option<&str>, auth: &Auth) -> Result<(), Problem> {
        let (deadline, request) = (Instant::now() + PROBE_TIMEOUT, HttpRequest::default());
        let Some(path) = path else {
            return self.send(Method::HEAD, request, &Auth::default(), None, deadline).await.map(drop);
        };
        let (head, _) =
            self.send(Method::GET, HttpRequest { path: path.into(), ..request }, auth, None, deadline).await?;
        if head.status.is_success() { Ok(()) } else { Err(Problem::Status(head.status, String::new())) }
    }

    pub async fn call(&self, sending: &Sending<'_>, auth: &Auth) -> Result<Outcome, Problem> {
        let method = sending.compiled.binding.as_ref().and_then(|binding| binding.method.parse().ok());
        let Some((method, Ok(request))) = method.zip(sending.call.http_request(sending.compiled)) else {
            return Err(Failure::NeverLeft("its request cannot be made".into()).into());
        };
        let (head, body) = self.send(method, request, auth, Some(sending), sending.deadline).await?;
        let body = auth.hidden.in_bytes(&body);
        // An API turns a request down with these, and its body tells the model what to correct.
        let is_answer = matches!(head.status.as_u16(), 200..300 | 400 | 402 | 409 | 410 | 412 | 422);
        if !is_answer {
            return Err(Problem::Status(head.status, String::from_utf8_lossy(&body).trim().to_owned()));
        }
        let result = result(&head, &body, &sending.tool.name, auth).parse().map_err(Problem::lost)?;
        Ok(Outcome::Answered { result, is_error: !head.status.is_success() })
    }

    async fn send(
        &self,
        method: Method,
        HttpRequest { path, query, headers, body }: HttpRequest<'_>,
        auth: &Auth,
        sending: Option<&Sending<'_>>,
        deadline: Instant,
    ) -> Result<(Parts, bytes::Bytes), Problem> {
        let query = self.url.query().into_iter().chain([query.as_str()]).filter(|part| !part.is_empty());
        let query = query.collect::<Vec<_>>().join("&");
        let (base, mark) =
            (self.url[..Position::AfterPath].trim_end_matches('/'), if query.is_empty() { "" } else { "?" });
        let mut request = auth.sign(Request::builder().method(method).uri(format!("{base}{path}{mark}{query}")));
        let (media_type, body) = body.unzip();
        let (key, traceparent) =
            (sending.and_then(|it| it.key), sending.and_then(|it| Some(it.call.proposal.traceparent?.to_string())));
        let usual = [(ACCEPT.as_str(), Some("application/json, */*;q=0.5")), (USER_AGENT.as_str(), Some(AGENT))];
        let given = headers.iter().map(|(name, value)| (*name, Some(value.as_str())));
        for (name, value) in given
            .chain([
                (CONTENT_TYPE.as_str(), media_type),
                ("idempotency-key", key),
                ("traceparent", traceparent.as_deref()),
            ])
            .chain(usual)
        {
            if let Some(value) = value.filter(|_| request.headers_ref().is_some_and(|set| !set.contains_key(name))) {
                request = request.header(name, value);
            }
        }
        let request =
            request.body(body.unwrap_or_default().into()).map_err(|error| Failure::NeverLeft(error.to_string()))?;
        let (head, body) = self.transport.send(request, key.is_some(), deadline).await?.into_parts();
        let body =
            timeout_at(deadline, body.collect()).await.map_err(|_| Problem::lost("it did not answer in time"))?;
        Ok((head, body.map_err(|error| Problem::lost(causes(&error)))?.to_bytes()))
    }
}

pub fn read_document(path: &Path) -> Result<Value, String> {
    if std::fs::metadata(path).is_ok_and(|file| file.len() > MAX_DOCUMENT_BYTES as u64) {
        return Err(format!("it is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20));
    }
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let text = text.trim_start_matches('\u{feff}');
    // YAML would read JSON too, but many times slower.
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"));
    }
    let budget = serde_saphyr::budget! {
        max_events: MAX_DOCUMENT_BYTES, max_nodes: MAX_DOCUMENT_BYTES, max_total_scalar_bytes: MAX_DOCUMENT_BYTES,
        max_depth: 127, enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! { budget: budget, strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("it is not valid YAML: {error}"))
}

/// The response as an MCP tool result. JSON passes through as it was written.
fn result(head: &Parts, body: &[u8], tool: &str, auth: &Auth) -> String {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let media_type =
        header(CONTENT_TYPE).and_then(|it| it.split(';').next()).unwrap_or("application/octet-stream").trim();
    let (kind, text) = (media_type.split('/').next().unwrap_or_default(), std::str::from_utf8(body).ok());
    let text = text.map(|text| text.trim_start_matches('\u{feff}')).filter(|text| !text.contains('\0'));
    let block = match text {
        _ if body.is_empty() => json!({"type": "text", "text": head.status.to_string()}),
        _ if matches!(kind, "image" | "audio") => {
            json!({"type": kind, "mimeType": media_type, "data": BASE64.encode(body)})
        }
        Some(text) => json!({"type": "text", "text": text}),
        None => {
            let resource = json!({"uri": format!("sayso:{tool}"), "mimeType": media_type, "blob": BASE64.encode(body)});
            json!({"type": "resource", "resource": resource})
        }
    };
    let object = text.filter(|text| text.trim_start().starts_with('{')).and_then(|text| text.parse::<Json>().ok());
    let structured = object.map_or_default(|object| format!(r#","structuredContent":{}"#, object.text()));
    let link = header(LINK).map(|link| auth.hidden.in_text(link));
    let meta = json!({BINDING: {"status": head.status.as_u16(), "link": link}});
    let is_error = head.status >= StatusCode::BAD_REQUEST;
    format!(r#"{{"content":[{block}]{structured},"isError":{is_error},"_meta":{meta}}}"#)
}
