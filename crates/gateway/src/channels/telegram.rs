//! Telegram's Bot API. No text is ever parsed as markup.

use std::time::Duration;

use async_trait::async_trait;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request};
use sayso_core::config;
use sayso_core::identity::Identity;
use sayso_core::json::text_at;
use sayso_core::request::Via;
use sayso_core::text::excerpt;
use sayso_core::time::Timestamp;
use serde_json::{Value, json};

use super::inbound::{Act, Incoming};
use super::signed::{header, is_same};
use super::{Adapter, Controls, Message, Sent, TIMEOUT, Trouble, exchange, not_from_channel, secret};
use crate::web::Transport;
use crate::{Error, Gateway, Settings};

const API: &str = "https://api.telegram.org";
const ROOM: usize = 4096;
const TOAST_CHARACTERS: usize = 190;
const MAX_ENTITIES: usize = 100;
const POLL: Duration = Duration::from_secs(25);
const UPDATES: [&str; 2] = ["message", "callback_query"];

#[derive(Clone)]
pub struct Telegram {
    transport: Transport,
    /// Holds the token.
    bot: String,
    own_webhook: String,
    webhook_secret: Option<String>,
}

impl Telegram {
    pub fn new(config: &config::Telegram, settings: &Settings) -> Result<Self, String> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let (api, token) = (config.api.as_ref().map_or(API, url::Url::as_str), secret(&config.token, settings)?);
        if !token.split_once(':').is_some_and(|(bot, key)| is_plain(bot) && is_plain(key)) {
            return Err("`token` is not a bot's token, which looks like 123456:ABC-DEF…".into());
        }
        let webhook_secret = config.webhook_secret.as_ref().map(|it| secret(it, settings)).transpose()?;
        if webhook_secret.as_ref().is_some_and(|it| !is_plain(it) || !(16..=256).contains(&it.len())) {
            return Err("`webhook_secret` is 16 to 256 letters, digits, `_` and `-`".into());
        }
        Ok(Self {
            transport: Transport::new(&api.parse().map_err(|_| "`api` is not an address")?)?,
            bot: format!("{}/bot{token}", api.trim_end_matches('/')),
            own_webhook: format!("{}/channels/telegram", settings.issuer),
            webhook_secret,
        })
    }

    async fn call(&self, method: &str, parameters: Value) -> Result<Value, Trouble> {
        self.post(method, "application/json", parameters.to_string()).await
    }

    async fn post(&self, method: &str, kind: &str, body: String) -> Result<Value, Trouble> {
        let request = Request::post(format!("{}/{method}", self.bot)).header(CONTENT_TYPE, kind);
        let limit = if method == "getUpdates" { POLL + TIMEOUT } else { TIMEOUT };
        let (status, mut body) = exchange(&self.transport, request, body, limit).await?;
        let why = format!("it answered {status}: {}", excerpt(text_at(&body, "/description"), 200));
        match body.get_mut("result").map(Value::take).filter(|_| status.is_success()) {
            Some(result) => Ok(result),
            None if matches!(status.as_u16(), 400 | 403 | 409 | 413) => Err(Trouble::Refused(why)),
            None => Err(Trouble::Down(why)),
        }
    }

    async fn take(&self, gateway: &Gateway, update: &Value) -> Result<(), Error> {
        let Some(incoming) = incoming(update) else { return Ok(()) };
        let toast = gateway.hear(incoming).await?;
        if let Some(id) = update.pointer("/callback_query/id") {
            let answer =
                json!({"callback_query_id": id, "text": excerpt(&toast.unwrap_or_default(), TOAST_CHARACTERS)});
            let telegram = self.clone();
            // It only stops the button's spinner, and Telegram refuses one that is late.
            tokio::spawn(async move { telegram.call("answerCallbackQuery", answer).await });
        }
        Ok(())
    }

    /// Polling is refused while a webhook is set. One that is another program's is left alone.
    async fn remove_own_webhook(&self) -> Result<(), Trouble> {
        if text_at(&self.call("getWebhookInfo", json!({})).await?, "/url") == self.own_webhook {
            self.call("deleteWebhook", json!({})).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Adapter for Telegram {
    fn controls(&self) -> Controls {
        Controls::Buttons
    }

    fn room(&self, _rich: bool) -> usize {
        ROOM
    }

    async fn send(&self, message: &Message<'_>) -> Result<Sent, Trouble> {
        let sent = self.call("sendMessage", parameters(message, None)).await?;
        let id = sent.get("message_id").ok_or_else(|| Trouble::Down("its answer names no message".into()))?;
        Ok(Sent { message: id.to_string(), at: moment(&sent) })
    }

    async fn attach(&self, to: &str, name: &str, text: &str) -> Result<(), Trouble> {
        let boundary = hex::encode(rand::random::<[u8; 16]>());
        let body = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"document\"; filename=\"{name}\"\r\n\
             Content-Type: text/plain; charset=utf-8\r\n\r\n{text}\r\n--{boundary}--\r\n"
        );
        let kind = format!("multipart/form-data; boundary={boundary}");
        self.post(&format!("sendDocument?chat_id={to}"), &kind, body).await.map(drop)
    }

    async fn revise(&self, earlier: &str, message: &Message<'_>) -> Result<(), Trouble> {
        match self.call("editMessageText", parameters(message, earlier.parse().ok())).await {
            Err(Trouble::Refused(why)) if why.contains("message is not modified") => Ok(()),
            edited => edited.map(drop),
        }
    }

    async fn listen(&self, gateway: &Gateway) -> Result<(), Trouble> {
        if let Some(secret) = &self.webhook_secret {
            // One connection keeps a person's messages in order.
            let webhook = json!({"url": self.own_webhook, "secret_token": secret, "allowed_updates": UPDATES, "max_connections": 1});
            self.call("setWebhook", webhook).await?;
            return std::future::pending().await;
        }
        let mut offset = 0;
        loop {
            let asking = json!({"offset": offset, "timeout": POLL.as_secs(), "allowed_updates": UPDATES});
            let updates = match self.call("getUpdates", asking).await {
                Err(conflict @ Trouble::Refused(_)) => return self.remove_own_webhook().await.and(Err(conflict)),
                updates => updates?,
            };
            // An offset confirms what is stored. It is sent only once, since ids start anew after an idle week.
            offset = 0;
            for update in updates.as_array().into_iter().flatten() {
                self.take(gateway, update).await?;
                offset = update.get("update_id").and_then(Value::as_i64).map_or(offset, |id| id.saturating_add(1));
            }
        }
    }

    async fn accept(&self, gateway: &Gateway, headers: &HeaderMap, body: &[u8]) -> Result<Value, Error> {
        let given = header(headers, "x-telegram-bot-api-secret-token");
        self.webhook_secret.as_ref().filter(|secret| is_same(secret, given)).ok_or_else(not_from_channel)?;
        let update = serde_json::from_slice(body).map_err(|_| Error::Invalid("the body is not JSON".into()))?;
        self.take(gateway, &update).await.map(|()| json!({}))
    }

    async fn examine(&self) -> Result<String, Trouble> {
        let (bot, webhook) = tokio::try_join!(self.call("getMe", json!({})), self.call("getWebhookInfo", json!({})))?;
        if self.webhook_secret.is_none() && !["", &self.own_webhook].contains(&text_at(&webhook, "/url")) {
            return Err(Trouble::Refused("another program has this bot's webhook; give Sayso a bot of its own".into()));
        }
        Ok(format!("@{}", text_at(&bot, "/username")))
    }
}

fn parameters(message: &Message<'_>, earlier: Option<i64>) -> Value {
    let buttons: Vec<_> =
        message.buttons.iter().map(|(text, data)| json!({"text": text, "callback_data": data})).collect();
    let is_narrow = message.buttons.iter().all(|(label, _)| label.len() < 10);
    let rows: Vec<_> = buttons.chunks(if is_narrow { 3 } else { 1 }).collect();
    let given = [
        ("chat_id", message.to.parse::<i64>().ok().map(Value::from)),
        ("message_id", earlier.map(Value::from)),
        ("text", Some(message.text.into())),
        ("link_preview_options", Some(json!({"is_disabled": true}))),
        ("entities", message.rich.then(|| verbatim(message.text))),
        ("reply_markup", (!rows.is_empty()).then(|| json!({"inline_keyboard": rows}))),
    ];
    given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Marks each run of indented lines, which hold other people's words, so that Telegram makes no link of anything there.
fn verbatim(text: &str) -> Value {
    let (mut runs, mut offset) = (Vec::<(usize, usize)>::new(), 0);
    for line in text.split('\n') {
        let end = offset + line.encode_utf16().count();
        match runs.last_mut() {
            _ if !line.starts_with(' ') => {}
            Some((_, last)) if *last + 1 == offset => *last = end,
            _ => runs.push((offset, end)),
        }
        offset = end + 1;
    }
    runs.iter()
        .take(MAX_ENTITIES)
        .map(|(start, end)| json!({"type": "pre", "offset": start, "length": end - start}))
        .collect()
}

fn incoming(update: &Value) -> Option<Incoming> {
    let (source, message, act) = match (update.get("callback_query"), update.get("message")) {
        (Some(query), _) => (query, query.get("message")?, Act::Press(query.get("data")?.as_str()?.to_owned())),
        // A forwarded `yes` is someone else's word.
        (_, Some(message)) if ["forward_origin", "via_bot"].iter().all(|key| message.get(key).is_none()) => {
            let quotes = message.pointer("/reply_to_message/message_id").map(Value::to_string);
            let quotes = quotes.or_else(|| message.get("external_reply").map(|_| String::new()));
            (message, message, Act::Write { text: typed(message.get("text")?.as_str()?), at: moment(message)?, quotes })
        }
        _ => return None,
    };
    let from = source.get("from").filter(|from| from.get("is_bot") != Some(&Value::Bool(true)))?;
    Some(Incoming {
        from: Identity::new(Via::Telegram, &from.get("id")?.to_string()).ok()?,
        name: ["/first_name", "/last_name", "/username"].map(|part| text_at(from, part)).join(" ").trim().to_owned(),
        is_private: text_at(message, "/chat/type") == "private" && message.pointer("/chat/id") == from.get("id"),
        delivery: update.get("update_id")?.to_string(),
        act,
    })
}

/// A command is sent by one tap on any text that holds it, so none but `/start` says anything.
fn typed(text: &str) -> String {
    let command =
        text.strip_prefix('/').filter(|rest| !rest.split(' ').next().unwrap_or_default().contains(['/', '.']));
    match command.map(|command| command.split_once(' ')) {
        None => text.to_owned(),
        Some(Some((name, payload)))
            if name.split('@').next() == Some("start") && sayso_core::identity::code_in(payload).is_some() =>
        {
            payload.to_owned()
        }
        Some(_) => "?".to_owned(),
    }
}

/// Dates have whole seconds, and within a chat the ids give the order.
fn moment(message: &Value) -> Option<Timestamp> {
    let (date, id) = (message.get("date")?.as_i64()?, message.get("message_id")?.as_i64()?);
    Some(Timestamp::from_micros(date.checked_mul(1_000_000)?.checked_add(id.rem_euclid(1_000_000))?))
}
