//! An MCP client for both eras and both transports. Arguments and results pass through as raw JSON.

mod http;
mod message;
mod stdio;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ::http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use sayso_core::action::Outcome;
use sayso_core::authority::Party;
use sayso_core::config;
use sayso_core::json::Json;
use sayso_core::policy::ToolKind;
use sayso_core::text::excerpt;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::http::header_text;
pub use message::{Listener, Note};

use super::credentials::{Auth, Credentials, Subject};
use super::problem::{METHOD_NOT_FOUND, Problem, RpcError};
use super::{Catalog, Listing, Sending};
use crate::web::Failure;
use message::{Outgoing, STATELESS};

/// Where a result keeps the JSON-RPC error that stood in its place, for a door to give back.
pub const ERROR_META: &str = "dev.sayso/error";

const WITH_HANDSHAKE: &str = "2025-11-25";
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
/// A launcher such as npx may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 10_000;
const MAX_ITEMS: usize = 20_000;
const MAX_SESSIONS: usize = 4096;
const MISSING_CAPABILITY: i64 = -32021;
const LISTEN: &str = r#""notifications":{"toolsListChanged":true}"#;

pub struct Client {
    wire: Wire,
    next_id: AtomicU64,
    announcements: Arc<AtomicU64>,
    /// Sayso's own, used for listing. If the server gave it no id, it serves every caller.
    own: Mutex<Option<Session>>,
    connecting: tokio::sync::Mutex<()>,
    /// A server that keeps state gets a session for each party, so that none sees another's.
    sessions: Mutex<HashMap<Party, Session>>,
}

enum Wire {
    Http(Box<http::Wire>),
    Stdio(Box<stdio::Wire>),
}

#[derive(Clone)]
struct Session {
    version: HeaderValue,
    id: Option<HeaderValue>,
    /// It says that it announces changes to its tools.
    announces: bool,
}

impl Client {
    pub fn new(config: &config::Upstream, base: &Path, announcements: Arc<AtomicU64>) -> Result<Self, String> {
        let wire = match &config.mcp {
            Some(url) => Wire::Http(http::Wire::new(url, announcements.clone())?.into()),
            None => Wire::Stdio(stdio::Wire::new(config, base, announcements.clone()).into()),
        };
        let (next_id, own, connecting, sessions) = Default::default();
        Ok(Self { wire, next_id, announcements, own, connecting, sessions })
    }

    pub async fn list(&self, auth: &Auth) -> Result<Listing, Problem> {
        let _connecting = self.connecting.lock().await;
        let started = if let Wire::Stdio(child) = &self.wire { child.start().await? } else { false };
        let deadline = Instant::now() + if started { START_TIMEOUT } else { LISTING_TIMEOUT };
        let asking = Outgoing { method: "tools/list", params: "", auth, session: None, call: None, deadline };
        let known = self.own.lock().clone().filter(|_| !started);
        if let Some(session) = known {
            let listed = self.tools(Outgoing { session: Some(&session), ..asking }).await;
            match (&listed, &self.wire) {
                // An HTTP server may have restarted, or been replaced by one of the other era.
                (Err(_), Wire::Http(_)) => {}
                // It hangs. The next listing starts a new one.
                (Err(Problem::Transport(_)), Wire::Stdio(child)) if !child.is_busy() => {
                    child.stop().await;
                    return listed;
                }
                _ => return listed,
            }
        }
        let connected = async {
            let session = self.connect(asking).await?;
            *self.own.lock() = Some(session.clone());
            Ok((self.tools(Outgoing { session: Some(&session), ..asking }).await?, session))
        };
        let connected: Result<_, Problem> = connected.await;
        match (&self.wire, &connected) {
            (Wire::Stdio(child), Ok((_, session))) => {
                child.mark_ready();
                let listen =
                    Outgoing { method: "subscriptions/listen", params: LISTEN, session: Some(session), ..asking };
                if session.announces && listen.is_stateless() {
                    child.post(&listen, Some(self.new_id()));
                }
            }
            (Wire::Stdio(child), Err(_)) => child.stop().await,
            (Wire::Http(_), _) => {}
        }
        connected.map(|(listing, _)| listing)
    }

    /// Hears an HTTP server's announcements until its stream ends. A child's arrive by themselves.
    pub async fn listen(&self, auth: &Auth) {
        let session = self.own.lock().clone().filter(|session| session.announces);
        if let (Wire::Http(wire), Some(session)) = (&self.wire, &session) {
            let (method, deadline) = ("subscriptions/listen", Instant::now() + LISTING_TIMEOUT);
            let listen = Outgoing { method, params: LISTEN, auth, session: Some(session), call: None, deadline };
            let _ = wire.listen(&listen, self.new_id()).await;
        }
    }

    pub async fn browse(
        &self,
        catalog: Catalog,
        credentials: &Credentials,
        subject: Subject<'_>,
    ) -> Result<Vec<Json>, Problem> {
        let (auth, deadline) = (credentials.auth(subject).await?, Instant::now() + LISTING_TIMEOUT);
        let (method, member) = catalog.method_and_member();
        let asking = Outgoing { method, params: "", auth: &auth, session: None, call: None, deadline };
        self.paged(member, async |params| {
            self.request(Outgoing { params: &params, ..asking }, credentials, subject).await
        })
        .await
    }

    pub async fn call(&self, sending: &Sending<'_>, credentials: &Credentials) -> Result<Outcome, Problem> {
        let (auth, arguments) = (credentials.auth(sending.subject).await?, sending.call.proposal.arguments.text());
        let members = || arguments.trim().strip_circumfix('{', '}').unwrap_or_default().to_owned();
        let (method, params) = match sending.tool.kind {
            ToolKind::Resource => ("resources/read", members()),
            ToolKind::Prompt => ("prompts/get", members()),
            ToolKind::Completion => ("completion/complete", members()),
            _ => ("tools/call", format!(r#""name":{},"arguments":{arguments}"#, Value::from(sending.name()))),
        };
        let outgoing = Outgoing {
            method,
            params: &params,
            auth: &auth,
            session: None,
            call: Some(sending),
            deadline: sending.deadline,
        };
        match self.request(outgoing, credentials, sending.subject).await {
            Ok(result) => Ok(answered(result)),
            // A program, not a model, acts on these, and needs the code.
            Err(Problem::Rpc(error)) if sending.tool.kind != ToolKind::Listed || error.code == MISSING_CAPABILITY => {
                let content = [json!({"type": "text", "text": error.message})];
                let result = Json::of(&json!({"content": content, "isError": true, "_meta": {ERROR_META: error}}));
                Ok(Outcome::Answered { result, is_error: true })
            }
            Err(problem) => Err(problem),
        }
    }

    /// With `only_if_idle`, a child that has a request out is left running.
    pub async fn stop(&self, only_if_idle: bool) {
        if let Wire::Stdio(child) = &self.wire
            && !(only_if_idle && child.is_busy())
        {
            child.stop().await;
        }
    }

    /// One request in the session of the subject's party.
    async fn request(
        &self,
        outgoing: Outgoing<'_>,
        credentials: &Credentials,
        subject: Subject<'_>,
    ) -> Result<Json, Problem> {
        let mut renewed = false;
        loop {
            let session = self.session(outgoing, credentials, subject).await.map_err(|problem| {
                Problem::Transport(Failure::NeverLeft(format!("no session could be opened: {problem}")))
            })?;
            let outgoing = Outgoing { session: Some(&session), ..outgoing };
            let answer = self.exchange(&outgoing).await.map_err(|problem| problem.in_revision(outgoing.is_stateless()));
            if let (Err(Problem::Status(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST, _)), Some(party)) =
                (&answer, subject.party)
            {
                self.sessions.lock().remove(party);
            }
            match answer {
                // A server that has forgotten the session has not run the call, so this is no second sending.
                Err(Problem::Status(StatusCode::NOT_FOUND, _)) if session.id.is_some() && !renewed => {
                    self.announcements.fetch_add(1, Ordering::Relaxed);
                    renewed = true;
                }
                answer => return answer.map(|(result, _)| result),
            }
        }
    }

    async fn session(
        &self,
        like: Outgoing<'_>,
        credentials: &Credentials,
        subject: Subject<'_>,
    ) -> Result<Session, Problem> {
        let own = self.own.lock().clone().ok_or_else(|| Problem::lost("it has not listed its tools"))?;
        let Some(party) = subject.party.filter(|_| own.id.is_some()) else { return Ok(own) };
        if let Some(session) = self.sessions.lock().get(party) {
            return Ok(session.clone());
        }
        let opening = Box::pin(async {
            let auth = credentials.auth(Subject { scope: None, alone: false, ..subject }).await?;
            self.initialize(Outgoing { auth: &auth, call: None, ..like }).await
        });
        let (session, mut sessions) = (opening.await?, self.sessions.lock());
        if sessions.len() >= MAX_SESSIONS {
            sessions.clear();
        }
        Ok(sessions.entry(party.clone()).or_insert(session).clone())
    }

    /// An old stdio server may crash on a first request that it does not know, or ignore it. So there the handshake
    /// comes first, which every server answers one way or the other.
    async fn connect(&self, like: Outgoing<'_>) -> Result<Session, Problem> {
        if let Wire::Stdio(_) = self.wire {
            return match self.initialize(like).await {
                Err(Problem::Rpc(refusal)) => self.discover(like).await.map_err(|_| Problem::Rpc(refusal)),
                other => other,
            };
        }
        match self.discover(like).await {
            Err(problem) if !matches!(problem, Problem::Transport(Failure::NeverLeft(_))) => {
                self.initialize(like).await
            }
            other => other,
        }
    }

    async fn discover(&self, like: Outgoing<'_>) -> Result<Session, Problem> {
        let session = Session { version: HeaderValue::from_static(STATELESS), id: None, announces: false };
        let probe = Outgoing { method: "server/discover", params: "", session: Some(&session), ..like };
        let found = self.exchange(&probe).await?.0.parse().unwrap_or_default();
        match found.get("supportedVersions").and_then(Value::as_array) {
            Some(versions) if versions.contains(&STATELESS.into()) => {
                Ok(Session { announces: announces(&found), ..session })
            }
            _ => Err(Problem::lost("it offers no version of MCP that Sayso speaks")),
        }
    }

    async fn initialize(&self, like: Outgoing<'_>) -> Result<Session, Problem> {
        let info = json!({"name": "sayso", "version": env!("CARGO_PKG_VERSION")});
        let params = &format!(r#""protocolVersion":"{WITH_HANDSHAKE}","capabilities":{{}},"clientInfo":{info}"#);
        let (result, id) = self.exchange(&Outgoing { method: "initialize", params, session: None, ..like }).await?;
        let found = result.parse().unwrap_or_default();
        let version = found.get("protocolVersion").and_then(|version| version.as_str()?.parse().ok());
        let version = version.ok_or_else(|| Problem::lost("it named no protocol version"))?;
        let session = Session { version, id, announces: announces(&found) };
        let done = Outgoing { method: "notifications/initialized", params: "", session: Some(&session), ..like };
        match &self.wire {
            Wire::Http(wire) => wire.notify(&done).await?,
            Wire::Stdio(child) => child.post(&done, None),
        }
        Ok(session)
    }

    async fn tools(&self, asking: Outgoing<'_>) -> Result<Listing, Problem> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let tools =
            self.paged("tools", async |params| Ok(self.exchange(&Outgoing { params: &params, ..asking }).await?.0));
        let named = |tool: Json| Some((serde_json::from_str::<Named>(tool.text()).ok()?.name, tool));
        // Reversed, so that of two with one name the first stays.
        Ok(tools.await?.into_iter().rev().filter_map(named).collect())
    }

    /// The items of every page. A server that lacks the method has none.
    async fn paged<F>(&self, member: &str, page: impl Fn(String) -> F) -> Result<Vec<Json>, Problem>
    where
        F: Future<Output = Result<Json, Problem>>,
    {
        let (mut items, mut cursors, mut params) = (Vec::new(), HashSet::new(), String::new());
        let mut seen = HashSet::new();
        while cursors.len() < MAX_PAGES && items.len() <= MAX_ITEMS {
            let result = match page(params).await {
                Err(Problem::Rpc(RpcError { code: METHOD_NOT_FOUND, .. })) if items.is_empty() => return Ok(items),
                result => result?,
            };
            let members: HashMap<String, &RawValue> = serde_json::from_str(result.text()).unwrap_or_default();
            let listed = members.get(member).and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
            let listed = listed.ok_or_else(|| Problem::lost(format!("its list of {member} is malformed")))?;
            let new = listed.into_iter().filter(|item| seen.insert(sayso_core::ids::Digest::of(item.get().as_bytes())));
            items.extend(new.map(Json::from_raw));
            let next = members.get("nextCursor").map(|cursor| cursor.get()).filter(|cursor| cursor.starts_with('"'));
            // A cursor that comes round again would lead to the same pages for ever.
            match next.filter(|cursor| cursors.insert((*cursor).to_owned())) {
                Some(cursor) => params = format!(r#""cursor":{cursor}"#),
                None => return Ok(items),
            }
        }
        Err(Problem::lost(format!("it lists more than {MAX_ITEMS} {member} or {MAX_PAGES} pages")))
    }

    async fn exchange(&self, outgoing: &Outgoing<'_>) -> Result<(Json, Option<HeaderValue>), Problem> {
        match &self.wire {
            Wire::Http(wire) => wire.exchange(outgoing, self.new_id()).await,
            Wire::Stdio(child) => Ok((child.exchange(outgoing, self.new_id()).await?, None)),
        }
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}

fn announces(greeting: &Value) -> bool {
    greeting.pointer("/capabilities/tools/listChanged") == Some(&Value::Bool(true))
}

fn answered(result: Json) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kind {
        is_error: Option<bool>,
        result_type: Option<String>,
    }
    match serde_json::from_str::<Kind>(result.text()).ok().filter(|_| result.text().starts_with('{')) {
        Some(Kind { result_type: Some(kind), .. }) if kind != "complete" => Outcome::Lost(format!(
            "the upstream answered `{}`, which Sayso did not offer to handle",
            excerpt(&kind, 40)
        )),
        Some(kind) => Outcome::Answered { result, is_error: kind.is_error.unwrap_or(false) },
        None => Outcome::Lost("the upstream's result is malformed".to_owned()),
    }
}
