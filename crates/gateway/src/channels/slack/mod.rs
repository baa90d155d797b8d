//! Slack's Web API: Block Kit in a direct message, with every text as plain text.

mod inbound;

use std::collections::HashMap;

use async_trait::async_trait;
use aws_lc_rs::hmac;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Request};
use parking_lot::Mutex;
use sayso_core::json::text_at;
use sayso_core::text::excerpt;
use sayso_core::time::Timestamp;
use sayso_core::{card, config};
use serde_json::{Value, json};

use super::{Adapter, Controls, Message, Sent, TIMEOUT, Trouble, exchange, secret, wait_of};
use crate::web::Transport;
use crate::{Error, Gateway, Settings};

const API: &str = "https://slack.com/api";
const SECTION_UNITS: usize = 3000;
const RICH_ROOM: usize = 11_000;
/// Past this, Slack splits a text into several messages.
const PLAIN_ROOM: usize = 3900;
/// Errors that say nothing about the message itself.
const PASSING: [&str; 8] = [
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "invalid_auth",
    "not_authed",
    "token_expired",
    "token_revoked",
];

pub struct Slack {
    transport: Transport,
    api: String,
    token: String,
    app_token: Option<String>,
    signing_key: Option<hmac::Key>,
    /// The direct message of each member.
    conversations: Mutex<HashMap<String, String>>,
}

impl Slack {
    pub fn new(config: &config::Slack, settings: &Settings) -> Result<Self, String> {
        let (api, optional) = (config.api.as_ref().map_or(API, url::Url::as_str), |it| secret(it, settings));
        let signing_secret = config.signing_secret.as_ref().map(optional).transpose()?;
        Ok(Self {
            transport: Transport::new(&api.parse().map_err(|_| "`api` is not an address")?)?,
            api: api.trim_end_matches('/').to_owned(),
            token: secret(&config.token, settings)?,
            app_token: config.app_token.as_ref().map(optional).transpose()?,
            signing_key: signing_secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())),
            conversations: Mutex::default(),
        })
    }

    async fn call(&self, method: &str, arguments: &[(&str, &str)]) -> Result<Value, Trouble> {
        self.call_with(&self.token, method, arguments).await
    }

    /// As a form, which every method takes.
    async fn call_with(&self, token: &str, method: &str, arguments: &[(&str, &str)]) -> Result<Value, Trouble> {
        let request = Request::post(format!("{}/{method}", self.api))
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(arguments).finish();
        let (status, body) = exchange(&self.transport, request, form, TIMEOUT).await?;
        match text_at(&body, "/error") {
            _ if body.get("ok") == Some(&Value::Bool(true)) => Ok(body),
            "" => Err(Trouble::Down(format!("{method} answered {status}"))),
            "ratelimited" | "rate_limited" => Err(wait_of(None)),
            error if PASSING.contains(&error) => Err(Trouble::Down(format!("{method} answered {error}"))),
            error => Err(Trouble::Refused(format!("{method} answered {}", excerpt(error, 100)))),
        }
    }

    async fn conversation(&self, member: &str) -> Result<String, Trouble> {
        if let Some(known) = self.conversations.lock().get(member) {
            return Ok(known.clone());
        }
        let id = text_at(&self.call("conversations.open", &[("users", member)]).await?, "/channel/id").to_owned();
        if !id.starts_with('D') {
            return Err(Trouble::Refused("it opened something other than a direct message".into()));
        }
        Ok(self.conversations.lock().entry(member.to_owned()).or_insert(id).clone())
    }

    async fn write(&self, method: &str, place: &[(&str, &str)], message: &Message<'_>) -> Result<Value, Trouble> {
        let text = if message.rich { card::heading(message.text) } else { message.text };
        let (text, blocks) = (text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), blocks(message));
        let literal = [("mrkdwn", "false"), ("parse", "none"), ("unfurl_links", "false"), ("unfurl_media", "false")];
        let mut arguments = [place, &literal, &[("text", &text)]].concat();
        // An update keeps the old blocks unless it is given others.
        arguments.extend((message.rich || method == "chat.update").then_some(("blocks", blocks.as_str())));
        self.call(method, &arguments).await
    }
}

#[async_trait]
impl Adapter for Slack {
    fn controls(&self) -> Controls {
        Controls::Buttons
    }

    fn room(&self, rich: bool) -> usize {
        if rich { RICH_ROOM } else { PLAIN_ROOM }
    }

    async fn send(&self, message: &Message<'_>) -> Result<Sent, Trouble> {
        let channel = self.conversation(message.to).await?;
        let sent = self.write("chat.postMessage", &[("channel", &channel)], message).await?;
        Ok(Sent { message: format!("{channel}/{}", text_at(&sent, "/ts")), at: moment(text_at(&sent, "/ts")) })
    }

    async fn attach(&self, to: &str, name: &str, text: &str) -> Result<(), Trouble> {
        let (channel, length) = (self.conversation(to).await?, text.len().to_string());
        let slot = self.call("files.getUploadURLExternal", &[("filename", name), ("length", &length)]).await?;
        let url = text_at(&slot, "/upload_url").parse().map_err(|_| Trouble::Down("it gave no address".into()))?;
        let transport = Transport::new(&url).map_err(Trouble::Down)?;
        let request = Request::post(transport.uri.clone()).header(CONTENT_TYPE, "application/octet-stream");
        let (status, _) = exchange(&transport, request, text.to_owned(), TIMEOUT).await?;
        if !status.is_success() {
            return Err(Trouble::Refused(format!("the upload was answered {status}")));
        }
        let files = json!([{"id": text_at(&slot, "/file_id"), "title": name}]).to_string();
        self.call("files.completeUploadExternal", &[("files", &files), ("channel_id", &channel)]).await.map(drop)
    }

    async fn revise(&self, earlier: &str, message: &Message<'_>) -> Result<(), Trouble> {
        let (channel, ts) = earlier.split_once('/').unwrap_or_default();
        self.write("chat.update", &[("channel", channel), ("ts", ts)], message).await.map(drop)
    }

    async fn listen(&self, gateway: &Gateway) -> Result<(), Trouble> {
        let Some(app_token) = &self.app_token else { return std::future::pending().await };
        let opened = self.call_with(app_token, "apps.connections.open", &[]).await?;
        inbound::read_socket(gateway, text_at(&opened, "/url")).await
    }

    async fn accept(&self, gateway: &Gateway, headers: &HeaderMap, body: &[u8]) -> Result<Value, Error> {
        inbound::read_request(gateway, self.signing_key.as_ref(), headers, body).await
    }

    async fn examine(&self) -> Result<String, Trouble> {
        if let Some(app_token) = &self.app_token {
            self.call_with(app_token, "apps.connections.open", &[]).await?;
        }
        let who = self.call("auth.test", &[]).await?;
        Ok(format!("@{} in {}", text_at(&who, "/user"), text_at(&who, "/team")))
    }
}

fn blocks(message: &Message<'_>) -> String {
    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let sections = sections(if message.rich { message.text } else { "" }).into_iter();
    let mut blocks: Vec<_> = sections.map(|text| json!({"type": "section", "text": plain(&text)})).collect();
    let button = |(at, (label, data)): (usize, &(String, String))| json!({"type": "button", "action_id": format!("choice-{at}"), "text": plain(label), "value": data});
    let buttons: Vec<_> = message.buttons.iter().enumerate().map(button).collect();
    blocks.extend((!buttons.is_empty()).then(|| json!({"type": "actions", "elements": buttons})));
    Value::from(blocks).to_string()
}

/// Breaks between lines where it can. The rest of a longer line keeps a margin, so that it cannot pass for Sayso's.
fn sections(text: &str) -> Vec<String> {
    let (mut sections, mut current, mut used) = (Vec::new(), String::new(), 0);
    for line in text.split_inclusive('\n') {
        if used > 0 && used + line.encode_utf16().count() > SECTION_UNITS {
            sections.push(std::mem::take(&mut current));
            used = 0;
        }
        for character in line.chars() {
            if used + character.len_utf16() > SECTION_UNITS {
                sections.push(std::mem::replace(&mut current, "  | …".to_owned()));
                used = current.chars().count();
            }
            current.push(character);
            used += character.len_utf16();
        }
    }
    sections.into_iter().chain([current]).filter(|section| !section.trim().is_empty()).collect()
}

/// A message's `ts` is seconds and microseconds.
fn moment(ts: &str) -> Option<Timestamp> {
    let (seconds, micros) = ts.split_once('.')?;
    Some(Timestamp::from_micros(
        seconds.parse::<i64>().ok()?.checked_mul(1_000_000)?.checked_add(micros.parse().ok()?)?,
    ))
}
