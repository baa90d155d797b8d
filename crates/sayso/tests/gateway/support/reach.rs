//! A gateway whose guardian is on every channel. Updates come in over HTTP, and `sweep` delivers.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::mail::Mail;
use super::slack::Slack;
use super::{BOT_TOKEN, Edits, Seen, Service, Site, Task, Telegram, World, answer, ok, text};

pub const LAURENT: i64 = 700_100;
pub const SLACK_ID: &str = "U0LAURENT";
pub const PHONE: &str = "+33612345678";
const KEY: &[u8] = b"a key of more than twenty-four bytes";

pub struct Reach {
    pub world: World,
    pub telegram: Telegram,
    pub slack: Slack,
    pub mail: Mail,
    /// It also takes the webhook, at /hook.
    pub bridge: Service,
}

impl Reach {
    pub async fn new(edits: Edits<'_>) -> Self {
        let (telegram, slack, mail) = (Telegram::start().await, Slack::start().await, Mail::start().await);
        let (bridge, secret) = (Service::start(async |_| ().into_response()).await, BASE64.encode(KEY));
        let channels = format!(
            "[channels.telegram]\ntoken = '{BOT_TOKEN}'\napi = '{}'\nwebhook_secret = 'the-telegram-secret'\n\
             [channels.slack]\ntoken = 'xoxb-1'\napi = '{}'\nsigning_secret = 'the-slack-secret'\n\
             [channels.email]\nsmtp = '{}'\nfrom = 'Sayso <sayso@example.com>'\n\
             [channels.bridge]\nurl = '{}/sms'\nsecret = 'whsec_{secret}'\n\
             [webhooks.runtime]\nurl = '{3}/hook'\nsecret = '{secret}'\n# more",
            telegram.service.url, slack.service.url, mail.url, bridge.url
        );
        let laurent = format!(
            "[people.laurent]\ntelegram = {LAURENT}\nslack = '{SLACK_ID}'\nemail = 'laurent@example.com'\nphone = '{PHONE}'"
        );
        let usual = [
            ("# more", &*channels),
            ("[people.laurent]", &laurent),
            ("[people.priya]", "[people.priya]\ntelegram = 555"),
        ];
        let site: Arc<Site> = Site::new(&[&usual, edits].concat()).await;
        let reach = Self { world: site.start().await, telegram, slack, mail, bridge };
        reach.advance("1s");
        reach
    }

    pub fn advance(&self, period: &str) {
        self.world.advance(period);
        let now = self.site.now().seconds();
        (self.telegram.bot().date, self.slack.team().seconds) = (now, now);
    }

    /// A refund that needs approval, with its cards delivered.
    pub async fn escalate(&self, task: &Task, amount: u64) -> Value {
        let action = self.refund(task, amount).await;
        self.sweep().await;
        action
    }

    pub async fn state(&self, action: &Value) -> String {
        text(&self.request_of(action).await["state"]).to_owned()
    }

    pub async fn code(&self, action: &Value) -> String {
        text(&self.request_of(action).await["code"]).to_owned()
    }

    pub async fn tell(&self, update: Value) {
        ok(answer(self.as_telegram(&self.world, &update)).await);
        self.sweep().await;
    }

    /// Gives the last message in that chat afterwards.
    pub async fn write(&self, user: i64, words: &str) -> String {
        self.tell(self.telegram.writing(user, words)).await;
        self.telegram.last(user)["text"].as_str().unwrap_or_default().to_owned()
    }

    pub async fn press(&self, user: i64, card: &Value, label: &str) {
        self.tell(self.telegram.pressing(user, card, label)).await;
    }

    pub fn as_telegram(&self, node: &World, update: &Value) -> reqwest::RequestBuilder {
        node.request("POST", "/channels/telegram", "")
            .header("x-telegram-bot-api-secret-token", "the-telegram-secret")
            .json(update)
    }

    pub fn as_slack(&self, node: &World, payload: &Value) -> reqwest::RequestBuilder {
        let form =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &payload.to_string()).finish();
        let (body, time) =
            (if payload["type"] == "block_actions" { form } else { payload.to_string() }, self.site.now().seconds());
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"the-slack-secret"), format!("v0:{time}:{body}").as_bytes());
        let signature: String = signature.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let request = node.request("POST", "/channels/slack", "").header("x-slack-request-timestamp", time);
        request.header("x-slack-signature", format!("v0={signature}")).body(body)
    }

    pub fn as_bridge(&self, node: &World, from: &str, words: &str) -> reqwest::RequestBuilder {
        self.bridging(node, &json!({"from": from, "text": words, "written": self.site.now()}))
    }

    pub fn bridging(&self, node: &World, message: &Value) -> reqwest::RequestBuilder {
        let (id, time) = (rand::random::<u64>().to_string(), self.site.now().seconds().to_string());
        let body = message.to_string();
        let request =
            node.request("POST", "/channels/bridge", "").header("webhook-id", &id).header("webhook-timestamp", &time);
        request.header("webhook-signature", format!("v1,b2xk {}", signature(&id, &time, &body))).body(body)
    }

    /// The payloads that went to `/sms` or `/hook`.
    pub fn signed(&self, path: &str) -> Vec<Value> {
        let seen = self.bridge.seen().into_iter().filter(|seen| seen.line.ends_with(path));
        seen.inspect(|seen| assert!(is_signed(seen))).map(|seen| serde_json::from_str(&seen.body).unwrap()).collect()
    }

    /// From the store, since reading a card over the API would count as showing it there.
    async fn request_of(&self, action: &Value) -> Value {
        let key = ("requests", text(&action["request"]).into());
        serde_json::from_str(&self.site.directly(move |store| store.rows(&[key])).await.unwrap().remove(0).unwrap())
            .unwrap()
    }
}

impl std::ops::Deref for Reach {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn is_signed(seen: &Seen) -> bool {
    seen.header("webhook-signature")
        == signature(seen.header("webhook-id"), seen.header("webhook-timestamp"), &seen.body)
}

fn signature(id: &str, time: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, KEY);
    format!("v1,{}", BASE64.encode(hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes())))
}
