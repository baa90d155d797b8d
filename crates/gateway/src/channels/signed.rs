//! Standard Webhooks, sent and received, and the checks that other signed requests share with them.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, StatusCode};
use sayso_core::config::{Secret, is_clear_text};
use sayso_core::time::{Period, Timestamp};
use serde_json::Value;

use super::{TIMEOUT, Trouble, exchange, secret};
use crate::Settings;
use crate::web::Transport;

const TOLERANCE_SECONDS: u64 = 300;
/// An endpoint that answers 410 wants no more.
const AFTER_GONE: Period = Period::days(3);
const SHORTEST_KEY_BYTES: usize = 24;

pub struct Endpoint {
    pub is_clear_text: bool,
    transport: Transport,
    key: hmac::Key,
}

impl Endpoint {
    pub fn new(url: &Secret, key: &Secret, settings: &Settings) -> Result<Self, String> {
        let url =
            secret(url, settings)?.parse::<url::Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let key = BASE64.decode(secret(key, settings)?.trim_start_matches("whsec_")).ok();
        let key = key.filter(|key| key.len() >= SHORTEST_KEY_BYTES);
        let key = key.ok_or("`secret` is 24 bytes or more in base64, as from `openssl rand -base64 32`")?;
        let url = url.ok_or("`url` is not an HTTP address")?;
        let (is_clear_text, transport) = (is_clear_text(&url), Transport::new(&url)?);
        Ok(Self { is_clear_text, transport, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    pub async fn post(&self, id: &str, now: Timestamp, payload: &Value) -> Result<Value, Trouble> {
        let (body, time) = (payload.to_string(), now.seconds().to_string());
        let request = Request::post(self.transport.uri.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", &time)
            .header("webhook-signature", self.signature(id, &time, body.as_bytes()));
        match exchange(&self.transport, request, body, TIMEOUT).await? {
            (status, body) if status.is_success() => Ok(body),
            (StatusCode::GONE, _) => Err(Trouble::Wait(AFTER_GONE)),
            (status, _) => Err(Trouble::Refused(format!("it answered {status}"))),
        }
    }

    /// Gives the message's id if it is signed with this key, and fresh.
    pub fn verify<'a>(&self, headers: &'a HeaderMap, body: &[u8], now: Timestamp) -> Option<&'a str> {
        let (id, time) = (header(headers, "webhook-id"), header(headers, "webhook-timestamp"));
        let expected = self.signature(id, time, body);
        let is_signed = header(headers, "webhook-signature").split(' ').any(|given| is_same(given, &expected));
        (is_signed && !id.is_empty() && is_fresh(time, now)).then_some(id)
    }

    fn signature(&self, id: &str, time: &str, body: &[u8]) -> String {
        format!("v1,{}", BASE64.encode(hmac::sign(&self.key, &[format!("{id}.{time}.").as_bytes(), body].concat())))
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn is_fresh(seconds: &str, now: Timestamp) -> bool {
    seconds.parse::<i64>().is_ok_and(|seconds| seconds.abs_diff(now.seconds()) <= TOLERANCE_SECONDS)
}

/// In a time that does not tell how much of a secret was right.
pub fn is_same(one: &str, other: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(one.as_bytes(), other.as_bytes()).is_ok()
}
