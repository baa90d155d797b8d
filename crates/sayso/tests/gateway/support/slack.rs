//! A fake Slack, with Block Kit's limits, errors that come as a 200, and a socket.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_util::sync::CancellationToken;

use super::{Seen, Service, text};

pub struct Slack {
    pub service: Service,
    state: Arc<Mutex<Team>>,
    sockets: TcpListener,
}

#[derive(Default)]
pub struct Team {
    pub messages: Vec<Value>,
    pub files: Vec<String>,
    pub seconds: i64,
    pub refuses_blocks: bool,
    pub retry_after: Option<u64>,
    /// `chat.update` answers only once this is cancelled.
    pub slow_updates: Option<CancellationToken>,
    uploaded: String,
    socket_url: String,
    last_id: u32,
}

impl Slack {
    pub async fn start() -> Self {
        let sockets = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket_url = format!("ws://{}/link?ticket=1", sockets.local_addr().unwrap());
        let state = Arc::new(Mutex::new(Team { socket_url, ..Team::default() }));
        let team = state.clone();
        Self { service: Service::start(move |seen| answer(team.clone(), seen)).await, state, sockets }
    }

    pub fn team(&self) -> MutexGuard<'_, Team> {
        self.state.lock()
    }

    pub fn last(&self) -> Value {
        self.team().messages.last().cloned().unwrap_or_default()
    }

    pub async fn next_socket(&self) -> WebSocketStream<TcpStream> {
        tokio_tungstenite::accept_async(self.sockets.accept().await.unwrap().0).await.unwrap()
    }

    pub fn clicking(&self, user: &str, card: &Value, label: &str) -> Value {
        let buttons = card["blocks"].as_array().unwrap().last().unwrap()["elements"].as_array().unwrap();
        let value = &buttons.iter().find(|button| text(&button["text"]["text"]).contains(label)).unwrap()["value"];
        let actions = json!([{"value": value, "action_ts": self.team().next_ts()}]);
        json!({"type": "block_actions", "user": {"id": user}, "channel": {"id": card["channel"]}, "actions": actions})
    }

    pub fn writing(&self, user: &str, words: &str) -> Value {
        let (ts, channel) = (self.team().next_ts(), format!("D{user}"));
        let event =
            json!({"type": "message", "user": user, "text": words, "ts": ts, "channel": channel, "channel_type": "im"});
        json!({"type": "event_callback", "event": event})
    }
}

impl Team {
    fn next_ts(&mut self) -> String {
        self.last_id += 1;
        format!("{}.{:06}", self.seconds, self.last_id)
    }

    fn write(&mut self, mut message: Value) -> Result<Value, &'static str> {
        let old = self.messages.iter().position(|old| old["ts"] == message["ts"]);
        let kept = old.map_or(json!([]), |at| self.messages[at]["blocks"].clone());
        message["blocks"] = message["blocks"].as_str().map_or(kept, |blocks| serde_json::from_str(blocks).unwrap());
        let fits = |it: &Value, most| {
            it["type"] == "plain_text" && (1..=most).contains(&text(&it["text"]).encode_utf16().count())
        };
        let is_valid = |block: &Value| match block["elements"].as_array() {
            Some(buttons) => {
                buttons.len() <= 25
                    && buttons.iter().all(|it| fits(&it["text"], 75) && text(&it["value"]).len() <= 2000)
            }
            None => fits(&block["text"], 3000),
        };
        let blocks = message["blocks"].as_array().unwrap();
        if blocks.len() > 50 || blocks.iter().any(|block| self.refuses_blocks || !is_valid(block)) {
            return Err("invalid_blocks");
        }
        assert!(!text(&message["text"]).contains(['<', '>']) && message["mrkdwn"] == "false");
        match old {
            Some(_) if text(&message["text"]).len() > 4000 => return Err("msg_too_long"),
            Some(at) => self.messages[at] = message.clone(),
            None if message.get("ts").is_some() => return Err("message_not_found"),
            None => {
                message["ts"] = self.next_ts().into();
                self.messages.push(message.clone());
            }
        }
        Ok(json!({"ts": message["ts"]}))
    }
}

async fn answer(state: Arc<Mutex<Team>>, seen: Seen) -> Response {
    let (method, form) = (seen.line.trim_start_matches("POST /"), json!(seen.form()));
    let slow = state.lock().slow_updates.clone().filter(|_| method == "chat.update");
    if let Some(slow) = slow {
        slow.cancelled().await;
    }
    let (mut team, token) = (state.lock(), if method.starts_with("apps.") { "Bearer xapp-1" } else { "Bearer xoxb-1" });
    let answer = match method {
        "upload" => {
            team.uploaded = seen.body;
            return "OK".into_response();
        }
        _ if seen.header("authorization") != token => Err("invalid_auth"),
        "chat.postMessage" if team.retry_after.is_some() => {
            let seconds = team.retry_after.take().unwrap().to_string();
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds)]).into_response();
        }
        "chat.postMessage" | "chat.update" => team.write(form),
        "conversations.open" => Ok(json!({"channel": {"id": format!("D{}", text(&form["users"]))}})),
        "apps.connections.open" => Ok(json!({"url": team.socket_url})),
        "auth.test" => Ok(json!({"user": "sayso", "team": "Acme"})),
        "files.getUploadURLExternal" => {
            Ok(json!({"upload_url": format!("http://{}/upload", seen.header("host")), "file_id": "F1"}))
        }
        "files.completeUploadExternal"
            if text(&form["files"]).contains("F1") && text(&form["channel_id"]).starts_with('D') =>
        {
            let file = std::mem::take(&mut team.uploaded);
            team.files.push(file);
            Ok(json!({}))
        }
        _ => Err("unknown_method"),
    };
    let mut body = answer.clone().unwrap_or_else(|error| json!({"error": error}));
    body["ok"] = answer.is_ok().into();
    Json(body).into_response()
}
