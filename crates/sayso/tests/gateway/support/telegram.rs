//! A fake Bot API, with Telegram's limits and its errors.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{Seen, Service, text};

pub const BOT_TOKEN: &str = "123:bot-token";

#[derive(Clone)]
pub struct Telegram {
    pub service: Service,
    state: Arc<Mutex<Bot>>,
}

#[derive(Default)]
pub struct Bot {
    /// Each message as it now looks, with its `message_id`.
    pub messages: Vec<Value>,
    pub files: Vec<String>,
    pub toasts: Vec<String>,
    pub date: i64,
    pub webhook: Value,
    pub refuses_buttons: bool,
    pub refuses_files: bool,
    pub is_down: bool,
    /// The next message is answered with a 429 and this many seconds.
    pub retry_after: Option<u64>,
    pub unconfirmed: Vec<Value>,
    /// Polls that were ended by a second one.
    pub conflicts: usize,
    polls: usize,
    last_id: i64,
}

impl Telegram {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(Bot::default()));
        let bot = state.clone();
        Self { service: Service::start(move |seen| answer(bot.clone(), seen)).await, state }
    }

    pub fn bot(&self) -> MutexGuard<'_, Bot> {
        self.state.lock()
    }

    pub fn chat(&self, id: i64) -> Vec<Value> {
        self.bot().messages.iter().filter(|message| message["chat_id"] == id).cloned().collect()
    }

    pub fn last(&self, chat: i64) -> Value {
        self.chat(chat).pop().unwrap_or_default()
    }

    /// An update in which `user` writes in private.
    pub fn writing(&self, user: i64, words: &str) -> Value {
        let mut bot = self.bot();
        let (id, chat, from) =
            (bot.next_id(), json!({"id": user, "type": "private"}), json!({"id": user, "first_name": "Ana"}));
        json!({"update_id": id, "message": {"message_id": id, "date": bot.date, "chat": chat, "from": from, "text": words}})
    }

    pub fn pressing(&self, user: i64, card: &Value, label: &str) -> Value {
        let button = buttons(card).into_iter().find(|button| text(&button["text"]).contains(label)).unwrap();
        let message = json!({"message_id": card["message_id"], "date": 1, "chat": {"id": user, "type": "private"}});
        let query = json!({"id": "q", "from": {"id": user}, "data": button["callback_data"], "message": message});
        json!({"update_id": self.bot().next_id(), "callback_query": query})
    }

    /// For the next poll.
    pub fn queue(&self, update: Value) {
        self.bot().unconfirmed.push(update);
    }
}

impl Bot {
    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn write(&mut self, mut message: Value) -> Result<Value, Box<Response>> {
        let (length, buttons) = (text(&message["text"]).encode_utf16().count() as u64, buttons(&message));
        let entities = message["entities"].as_array().cloned().unwrap_or_default();
        let refuse = |why: &str| Err(error(400, &format!("Bad Request: {why}")).into());
        if let Some(seconds) = self.retry_after.take() {
            let body = json!({"ok": false, "error_code": 429, "parameters": {"retry_after": seconds}});
            return Err((StatusCode::TOO_MANY_REQUESTS, Json(body)).into_response().into());
        } else if !(1..=4096).contains(&length) {
            return refuse("message is too long");
        } else if buttons.iter().any(|it| self.refuses_buttons || text(&it["callback_data"]).len() > 64) {
            return refuse("BUTTON_DATA_INVALID");
        } else if entities.iter().any(|it| it["offset"].as_u64().unwrap() + it["length"].as_u64().unwrap() > length) {
            return refuse("can't parse entities");
        }
        assert!(message.get("parse_mode").is_none() && message["link_preview_options"]["is_disabled"] == true);
        match self.messages.iter().position(|old| old["message_id"] == message["message_id"]) {
            Some(at) if self.messages[at] == message => return refuse("message is not modified"),
            Some(at) => self.messages[at] = message.clone(),
            None if message.get("message_id").is_some() => return refuse("message to edit not found"),
            None => {
                message["message_id"] = self.next_id().into();
                self.messages.push(message.clone());
            }
        }
        Ok(json!({"message_id": message["message_id"], "date": self.date}))
    }
}

pub fn buttons(message: &Value) -> Vec<Value> {
    let rows = message["reply_markup"]["inline_keyboard"].as_array().cloned().unwrap_or_default();
    rows.iter().flat_map(|row| row.as_array().unwrap().clone()).collect()
}

async fn answer(state: Arc<Mutex<Bot>>, seen: Seen) -> Response {
    let Some(method) = seen.line.strip_prefix(&format!("POST /bot{BOT_TOKEN}/")) else {
        return error(401, "Unauthorized");
    };
    let asked: Value = serde_json::from_str(&seen.body).unwrap_or_default();
    if method == "getUpdates" {
        return poll(state, asked["offset"].as_i64().unwrap()).await;
    }
    let mut bot = state.lock();
    let result = match method.split('?').next().unwrap() {
        _ if bot.is_down => return error(502, "Bad Gateway"),
        "sendMessage" | "editMessageText" => match bot.write(asked) {
            Ok(sent) => sent,
            Err(refusal) => return *refusal,
        },
        "sendDocument" if bot.refuses_files => return error(413, "Request Entity Too Large"),
        "sendDocument" => {
            let boundary = seen.header("content-type").split_once("boundary=").unwrap().1;
            let (_, file) = seen.body.split_once("\r\n\r\n").unwrap();
            bot.files.push(file.strip_suffix(&format!("\r\n--{boundary}--\r\n")).unwrap().to_owned());
            json!({"message_id": bot.next_id()})
        }
        "answerCallbackQuery" if text(&asked["text"]).chars().count() > 200 => return error(400, "MESSAGE_TOO_LONG"),
        "answerCallbackQuery" => {
            bot.toasts.push(text(&asked["text"]).into());
            json!(true)
        }
        "setWebhook" | "deleteWebhook" => {
            bot.webhook = asked;
            json!(true)
        }
        "getWebhookInfo" => json!({"url": bot.webhook["url"].as_str().unwrap_or_default()}),
        "getMe" => json!({"username": "test_bot"}),
        _ => return error(404, "Not Found"),
    };
    Json(json!({"ok": true, "result": result})).into_response()
}

async fn poll(state: Arc<Mutex<Bot>>, offset: i64) -> Response {
    let own = {
        let mut bot = state.lock();
        if bot.webhook.get("url").is_some() {
            return error(409, "Conflict: can't use getUpdates method while webhook is active");
        }
        bot.unconfirmed.retain(|update| update["update_id"].as_i64().unwrap() >= offset);
        bot.polls += 1;
        bot.polls
    };
    for _ in 0..100 {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let mut bot = state.lock();
        if bot.polls != own {
            bot.conflicts += 1;
            return error(409, "Conflict: terminated by other getUpdates request");
        } else if !bot.unconfirmed.is_empty() {
            return Json(json!({"ok": true, "result": bot.unconfirmed})).into_response();
        }
    }
    Json(json!({"ok": true, "result": []})).into_response()
}

fn error(code: u16, description: &str) -> Response {
    let body = json!({"ok": false, "error_code": code, "description": description});
    (StatusCode::from_u16(code).unwrap(), Json(body)).into_response()
}
