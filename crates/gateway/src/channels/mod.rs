//! Reaching people. An adapter renders and transports; every rule is in `carry.rs`, `inbound.rs` or the flows.
//!
//! To add a channel: its settings and its `Via` in the core, one `Adapter`, and its line in `build`.

mod bridge;
mod carry;
mod courier;
mod email;
mod inbound;
mod lead;
mod links;
mod outbox;
mod signed;
mod slack;
mod telegram;
mod turns;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use http::request::Builder;
use parking_lot::Mutex;
use sayso_core::config::{Bundle, Channels, Problem, Secret};
use sayso_core::request::Via;
use sayso_core::time::{Period, Timestamp};
use serde_json::Value;
use tokio::sync::Notify;

pub use lead::Lead;
pub use links::{CardPage, redact_approval_links};
pub use outbox::{CardStage, Parcel, Posted};
pub use signed::is_same;
pub use turns::{AgentSpoke, Queued, Turn};

use crate::settings::reveal;
use crate::web::Transport;
use crate::{Error, Gateway, Settings};

const TIMEOUT: Duration = Duration::from_secs(15);
/// For a 429 that does not say how long.
const USUAL_WAIT: Period = Period::seconds(5);
const LONGEST_WAIT_SECONDS: i64 = 24 * 3600;

#[async_trait]
trait Adapter: Send + Sync {
    fn controls(&self) -> Controls;

    /// The UTF-16 units of text that one message holds.
    fn room(&self, rich: bool) -> usize;

    async fn send(&self, message: &Message<'_>) -> Result<Sent, Trouble>;

    async fn attach(&self, _to: &str, _name: &str, _text: &str) -> Result<(), Trouble> {
        Err(Trouble::Refused("it carries no files".into()))
    }

    /// Puts `message` in the place of the one that was sent as `earlier`, or after it if that cannot be changed.
    async fn revise(&self, earlier: &str, message: &Message<'_>) -> Result<(), Trouble>;

    /// Hands what people write to `Gateway::hear`, until its connection ends.
    async fn listen(&self, _gateway: &Gateway) -> Result<(), Trouble> {
        std::future::pending().await
    }

    /// Checks that a request to the gateway is the channel's own, hands it to `Gateway::hear`, and gives the response.
    async fn accept(&self, _gateway: &Gateway, _headers: &HeaderMap, _body: &[u8]) -> Result<Value, Error> {
        Err(not_from_channel())
    }

    /// Tries its credential, and says whom people write to.
    async fn examine(&self) -> Result<String, Trouble>;
}

type Adapters = HashMap<Via, Arc<dyn Adapter>>;

/// How a card is answered, besides in words.
#[derive(Clone, Copy, PartialEq)]
enum Controls {
    Buttons,
    Link,
    None,
}

struct Message<'a> {
    /// The same each time that it is tried.
    id: &'a str,
    to: &'a str,
    text: &'a str,
    /// Without this it is the plainest message that the channel has.
    rich: bool,
    /// Each one's label, and what comes back when it is pressed.
    buttons: &'a [(String, String)],
    now: Timestamp,
}

struct Sent {
    message: String,
    /// By the channel's clock, if it has one.
    at: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error("it asks to wait {0}")]
    Wait(Period),
    /// This message, as it is.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Down(String),
}

/// This node's part in delivery.
#[derive(Default)]
pub struct Post {
    adapters: Mutex<(Channels, Adapters)>,
    /// The lanes and destinations that something is being sent to.
    busy: Mutex<HashSet<(String, String)>>,
    paused: Mutex<HashMap<String, Timestamp>>,
    leading: lead::Leading,
    parcels: Notify,
}

impl Post {
    pub fn wake(&self) {
        self.parcels.notify_one();
    }

    pub async fn woken(&self) {
        self.parcels.notified().await;
    }
}

impl Gateway {
    /// A channel's own request to the gateway.
    pub async fn accept(&self, channel: &str, headers: &HeaderMap, body: &[u8]) -> Result<Value, Error> {
        self.refreshed().await?;
        let adapter = channel.parse().and_then(|via| self.adapter(via)).map_err(|_| not_from_channel())?;
        adapter.accept(self, headers, body).await
    }

    /// Tries one of `channels`, which need not be in force. Gives whom people write to there.
    pub async fn examine_channel(&self, channels: &Channels, via: Via) -> Result<String, String> {
        build(channels, via, &self.settings)?.examine().await.map_err(|trouble| trouble.to_string())
    }

    /// What can be seen without asking anyone, such as a secret that is not set.
    pub(crate) fn unusable_channels(&self, bundle: &Bundle) -> Vec<Problem> {
        let (settings, hint) = (&self.settings, "nothing is delivered there until it is mended");
        let channels = bundle.channels.configured().filter_map(|via| {
            Some(Problem::new(&["channels", &via.to_string()], build(&bundle.channels, via, settings).err()?, hint))
        });
        let webhooks = bundle.webhooks.iter().filter_map(|(name, it)| {
            Some(Problem::new(&["webhooks", name], signed::Endpoint::new(&it.url, &it.secret, settings).err()?, hint))
        });
        channels.chain(webhooks).collect()
    }

    fn adapter(&self, via: Via) -> Result<Arc<dyn Adapter>, String> {
        let (channels, (built_for, adapters)) = (&self.known().policy.bundle.channels, &mut *self.post.adapters.lock());
        if built_for != channels {
            (*built_for, *adapters) = (channels.clone(), HashMap::new());
        }
        let adapter = adapters.get(&via).cloned().map_or_else(|| build(channels, via, &self.settings), Ok)?;
        Ok(adapters.entry(via).or_insert(adapter).clone())
    }

    /// Its secrets are read again for the next use.
    fn forget_adapter(&self, via: Via) {
        self.post.adapters.lock().1.remove(&via);
    }
}

fn build(channels: &Channels, via: Via, settings: &Settings) -> Result<Arc<dyn Adapter>, String> {
    Ok(match (via, channels) {
        (Via::Telegram, Channels { telegram: Some(it), .. }) => Arc::new(telegram::Telegram::new(it, settings)?),
        (Via::Slack, Channels { slack: Some(it), .. }) => Arc::new(slack::Slack::new(it, settings)?),
        (Via::Email, Channels { email: Some(it), .. }) => Arc::new(email::Email::new(it, settings)?),
        (Via::Bridge, Channels { bridge: Some(it), .. }) => Arc::new(bridge::Bridge::new(it, settings)?),
        _ => return Err(format!("the channel {via} is not configured")),
    })
}

fn secret(secret: &Secret, settings: &Settings) -> Result<String, String> {
    let revealed = reveal(secret, &settings.base).map_err(|error| error.to_string())?;
    if revealed.is_empty() { Err("one of its secrets is empty".into()) } else { Ok(revealed) }
}

fn not_from_channel() -> Error {
    Error::Unauthenticated("this request is not signed by a channel that is configured")
}

fn wait_of(seconds: Option<i64>) -> Trouble {
    Trouble::Wait(seconds.map_or(USUAL_WAIT, |seconds| Period::seconds(seconds.clamp(1, LONGEST_WAIT_SECONDS))))
}

/// One request. Gives the status and the body, unless the service is down or asks to wait.
async fn exchange(
    transport: &Transport,
    request: Builder,
    body: impl Into<Bytes>,
    limit: Duration,
) -> Result<(http::StatusCode, Value), Trouble> {
    let (head, body) = transport.fetch(request, body, limit).await.map_err(|it| Trouble::Down(it.to_string()))?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    match head.status.as_u16() {
        429 => Err(wait_of(body.pointer("/parameters/retry_after").and_then(Value::as_i64).or(header))),
        500.. => Err(Trouble::Down(format!("it answered {}", head.status))),
        _ => Ok((head.status, body)),
    }
}
