//! Any service that carries text to and from phone numbers, behind an adapter of the operator's own.

use async_trait::async_trait;
use http::HeaderMap;
use sayso_core::config;
use sayso_core::identity::Identity;
use sayso_core::request::Via;
use sayso_core::time::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::inbound::{Act, Incoming};
use super::signed::Endpoint;
use super::{Adapter, Controls, Message, Sent, Trouble, not_from_channel};
use crate::{Error, Gateway, Settings};

/// What SMS providers commonly take as one message.
const USUAL_ROOM: usize = 1600;

pub struct Bridge {
    endpoint: Endpoint,
    room: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Received {
    from: String,
    text: String,
    name: Option<String>,
    written: Option<Timestamp>,
    /// The `webhook-id` of the message that it replies to.
    quotes: Option<String>,
    #[serde(default)]
    group: bool,
}

impl Bridge {
    pub fn new(config: &config::Bridge, settings: &Settings) -> Result<Self, String> {
        let endpoint = Endpoint::new(&config.url, &config.secret, settings)?;
        if endpoint.is_clear_text {
            return Err("cards and codes would cross the network in the clear; use https".into());
        }
        Ok(Self { endpoint, room: config.max_length.unwrap_or(USUAL_ROOM) })
    }

    async fn post(&self, kind: &str, message: &Message<'_>, earlier: Option<&str>) -> Result<(), Trouble> {
        let data = json!({"to": message.to, "text": message.text, "closes": earlier});
        let payload = json!({"type": kind, "timestamp": message.now, "data": data});
        self.endpoint.post(message.id, message.now, &payload).await.map(drop)
    }
}

#[async_trait]
impl Adapter for Bridge {
    fn controls(&self) -> Controls {
        Controls::None
    }

    fn room(&self, _rich: bool) -> usize {
        self.room
    }

    async fn send(&self, message: &Message<'_>) -> Result<Sent, Trouble> {
        self.post("message", message, None).await.map(|()| Sent { message: message.id.to_owned(), at: None })
    }

    async fn revise(&self, earlier: &str, message: &Message<'_>) -> Result<(), Trouble> {
        self.post("message.closing", message, Some(earlier)).await
    }

    async fn accept(&self, gateway: &Gateway, headers: &HeaderMap, body: &[u8]) -> Result<Value, Error> {
        let delivery = self.endpoint.verify(headers, body, gateway.now()).ok_or_else(not_from_channel)?.to_owned();
        let Received { from, text, name, written, quotes, group } =
            serde_json::from_slice(body).map_err(|error| Error::Invalid(format!("the body does not fit: {error}")))?;
        let from = Identity::new(Via::Bridge, &from).map_err(Error::Invalid)?;
        // With no time it may be older than any card, so it needs a code or a quote.
        let act = Act::Write { text, at: written.unwrap_or_default(), quotes };
        gateway.hear(Incoming { from, name: name.unwrap_or_default(), is_private: !group, delivery, act }).await?;
        Ok(json!({}))
    }

    async fn examine(&self) -> Result<String, Trouble> {
        Ok("the bridge's number".to_owned())
    }
}
