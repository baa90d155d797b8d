//! Answers that take the form of an event stream: a call with news on the way, and changes to the list of tools.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::Response;
use futures_util::stream::{StreamExt, iter, unfold};
use sayso_core::ids::Digest;
use sayso_gateway::{AgentCaller, Error, Gateway, Listener, Note};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Asked;
use super::wire::{self, Era, Failure};
use crate::http::sse::{KEEP_ALIVE, events};

/// After this much silence a comment goes out, so that no client or proxy takes the connection for dead.
const QUIET: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const QUEUED_NOTES: usize = 256;
const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// What a client of 2026 asked to hear.
pub struct Subscription {
    pub id: Value,
    pub tools: bool,
}

type Work = std::pin::Pin<Box<dyn Future<Output = Option<Result<String, Failure>>> + Send>>;

/// A request that is being worked on, and what is to be passed on meanwhile.
struct Relay {
    id: Box<RawValue>,
    /// It gives none if the client cancels.
    work: Work,
    notes: Option<mpsc::Receiver<Note>>,
    progress_token: Option<Value>,
    log_level: Option<&'static str>,
}

enum Step {
    Event(String),
    Done(Option<Result<String, Failure>>),
}

pub fn is_accepted(headers: &HeaderMap) -> bool {
    headers.get_all(ACCEPT).iter().any(|accept| accept.to_str().is_ok_and(|kinds| kinds.contains("text/event-stream")))
}

pub fn log_level(name: &str) -> Option<&'static str> {
    LOG_LEVELS.into_iter().find(|level| *level == name)
}

/// Answers with plain JSON if `work` ends before there is anything to say, else with a stream.
pub async fn relay<F>(asked: Asked<'_>, work: impl FnOnce(AgentCaller, Option<Listener>) -> F) -> Response
where
    F: Future<Output = Result<String, Failure>> + Send + 'static,
{
    let Asked { app, caller, headers, id, params, era } = asked;
    let (streams, progress_token) = (is_accepted(headers), params.meta.progress_token.clone());
    let log_level = match era {
        Era::Stateless => params.meta.log_level.as_deref().and_then(log_level),
        Era::Handshake => app.sessions.log_level(&caller, headers).or(Some("debug")),
    };
    let channel = (streams && (progress_token.is_some() || log_level.is_some())).then(|| mpsc::channel(QUEUED_NOTES));
    let (sender, notes) = channel.unzip();
    let listener = sender.map(|notes| Listener { notes, progress: progress_token.is_some(), log_level });
    let cancellable = (era == Era::Handshake).then(|| app.sessions.track(&caller, headers, id));
    let work = work(caller, listener);
    let work: Work = match cancellable {
        None => Box::pin(async { Some(work.await) }),
        Some(mut cancellable) => Box::pin(async move {
            tokio::select! {
                answer = work => Some(answer),
                () = cancellable.cancelled() => None,
            }
        }),
    };
    let mut relay = Relay { id: id.to_owned(), work, notes, progress_token, log_level };
    let first = if streams { relay.step().await } else { Step::Done((&mut relay.work).await) };
    match first {
        Step::Done(Some(Ok(result))) => wire::respond(id, &result),
        Step::Done(Some(Err(failure))) => failure.respond(Some(id)),
        Step::Done(None) => events(iter([])),
        Step::Event(first) => events(iter([first]).chain(unfold(Some(relay), async |relay| {
            let mut relay = relay?;
            Some(match relay.step().await {
                Step::Event(event) => (event, Some(relay)),
                Step::Done(answer) => (event(&wire::answer(&relay.id, answer?)), None),
            })
        }))),
    }
}

/// Tells a client each time that its own list of tools has changed. It ends with the token, or with the gateway.
pub async fn changes(
    gateway: Gateway,
    caller: AgentCaller,
    subscription: Option<Subscription>,
) -> Result<Response, Error> {
    let fingerprint = |tools: Vec<String>| Digest::short(tools.concat().as_bytes());
    let known = (gateway.offers_version(), fingerprint(gateway.listed_tools(&caller).await?));
    let meta = subscription.as_ref().map_or(json!({}), |it| json!({"io.modelcontextprotocol/subscriptionId": it.id}));
    let wanted = subscription.as_ref().is_none_or(|subscription| subscription.tools);
    let agreed = if wanted { json!({"toolsListChanged": true}) } else { json!({}) };
    let first = subscription.as_ref().map_or(KEEP_ALIVE.to_owned(), |_| {
        notification("subscriptions/acknowledged", json!({"_meta": meta, "notifications": agreed}))
    });
    let last = subscription.map(|Subscription { id, .. }| {
        event(&json!({"jsonrpc": "2.0", "id": id, "result": {"resultType": "complete", "_meta": meta}}).to_string())
    });
    let changed = notification("tools/list_changed", json!({ "_meta": meta }));
    let news = unfold(
        (gateway, caller, known, changed),
        move |(gateway, caller, (version, tools), changed)| async move {
            let moved = async {
                while gateway.offers_version() == version {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
            };
            let known = tokio::select! {
                () = gateway.stopping() => return None,
                () = moved => (gateway.offers_version(), fingerprint(gateway.listed_tools(&caller).await.ok()?)),
                () = tokio::time::sleep(QUIET) => gateway.confirm_agent(&caller).await.map(|()| (version, tools.clone())).ok()?,
            };
            let said = if wanted && known.1 != tools { changed.clone() } else { KEEP_ALIVE.to_owned() };
            Some((said, (gateway, caller, known, changed)))
        },
    );
    Ok(events(iter([first]).chain(news).chain(iter(last))))
}

impl Relay {
    async fn step(&mut self) -> Step {
        loop {
            let next = async { self.notes.as_mut()?.recv().await };
            // Notes first: all that came before the answer must go out before it.
            let note = tokio::select! {
                biased;
                Some(note) = next => note,
                answer = &mut self.work => return Step::Done(answer),
                () = tokio::time::sleep(QUIET) => return Step::Event(KEEP_ALIVE.to_owned()),
            };
            if let Some(event) = self.pass_on(note) {
                return Step::Event(event);
            }
        }
    }

    fn pass_on(&self, note: Note) -> Option<String> {
        let severity = |name: &str| LOG_LEVELS.iter().position(|level| *level == name);
        match note {
            Note::Progress(mut params) => {
                params.as_object_mut()?.insert("progressToken".into(), self.progress_token.clone()?);
                Some(notification("progress", params))
            }
            Note::Log(params) => (severity(params.get("level")?.as_str()?)? >= severity(self.log_level?)?)
                .then(|| notification("message", params)),
        }
    }
}

fn notification(name: &str, params: Value) -> String {
    event(&json!({"jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params}).to_string())
}

fn event(message: &str) -> String {
    format!("event: message\ndata: {message}\n\n")
}
