//! Slack's clicks and messages, over Socket Mode or as signed requests.

use std::time::Duration;

use aws_lc_rs::hmac;
use futures_util::stream::FuturesOrdered;
use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use sayso_core::identity::Identity;
use sayso_core::json::text_at;
use sayso_core::request::Via;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message as Frame;

use super::moment;
use crate::channels::inbound::{Act, Incoming};
use crate::channels::signed::{header, is_fresh, is_same};
use crate::channels::{TIMEOUT, Trouble, not_from_channel};
use crate::{Error, Gateway};

/// Slack gives up after 3 s.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(2);
/// After this much silence the socket is pinged, and after as much again it is given up.
const QUIET: Duration = Duration::from_secs(20);
const ESCAPES: [(&str, &str); 9] = [
    (":+1:", "👍"),
    (":thumbsup:", "👍"),
    (":-1:", "👎"),
    (":thumbsdown:", "👎"),
    (":white_check_mark:", "✅"),
    (":x:", "❌"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&amp;", "&"),
];

pub async fn read_request(
    gateway: &Gateway,
    key: Option<&hmac::Key>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Value, Error> {
    let time = header(headers, "x-slack-request-timestamp");
    let signature = hmac::sign(key.ok_or_else(not_from_channel)?, &[format!("v0:{time}:").as_bytes(), body].concat());
    let is_signed = is_same(&format!("v0={}", hex::encode(signature)), header(headers, "x-slack-signature"));
    if !is_signed || !is_fresh(time, gateway.now()) {
        return Err(not_from_channel());
    }
    // A click comes as a form, an event as JSON.
    let click = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload" && !body.starts_with(b"{"));
    let payload = click.as_ref().map_or(body, |(_, payload)| payload.as_bytes());
    let payload: Value = serde_json::from_slice(payload).map_err(|_| Error::Invalid("the body is not JSON".into()))?;
    if text_at(&payload, "/type") == "url_verification" {
        return Ok(json!({"challenge": payload.get("challenge")}));
    }
    take(gateway.clone(), incoming(&payload)).await.map(|()| Value::Null)
}

/// Ends well when Slack asks for a new connection.
pub async fn read_socket(gateway: &Gateway, url: &str) -> Result<(), Trouble> {
    let down = |error: &dyn std::fmt::Display| Trouble::Down(format!("its socket failed: {error}"));
    let connecting = tokio::time::timeout(TIMEOUT, tokio_tungstenite::connect_async(url));
    let (mut socket, _) = connecting.await.map_err(|error| down(&error))?.map_err(|error| down(&error))?;
    let (mut taking, mut was_quiet) = (FuturesOrdered::new(), false);
    loop {
        let outgoing = tokio::select! {
            Some(taken) = taking.next() => match taken {
                Ok(id) => Frame::text(json!({"envelope_id": id}).to_string()),
                // With no acknowledgement, Slack delivers it again.
                Err(_) => continue,
            },
            frame = tokio::time::timeout(QUIET, socket.next()) => match frame {
                Err(silence) if std::mem::replace(&mut was_quiet, true) => return Err(down(&silence)),
                Err(_) => Frame::Ping(Default::default()),
                Ok(None) => return Ok(()),
                Ok(Some(frame)) => {
                    was_quiet = false;
                    let envelope: Value = serde_json::from_slice(&frame.map_err(|error| down(&error))?.into_data()).unwrap_or_default();
                    if let Some(id) = envelope.get("envelope_id").cloned() {
                        let taken = take(gateway.clone(), envelope.get("payload").and_then(incoming));
                        taking.push_back(async move { taken.await.map(|()| id) });
                    } else if text_at(&envelope, "/type") == "disconnect" {
                        return Ok(());
                    }
                    continue;
                }
            },
        };
        socket.send(outgoing).await.map_err(|error| down(&error))?;
    }
}

/// Waits for the store for as long as Slack will wait. A slower store still gets to finish.
async fn take(gateway: Gateway, incoming: Option<Incoming>) -> Result<(), Error> {
    let Some(incoming) = incoming else { return Ok(()) };
    let is_press = matches!(incoming.act, Act::Press(_));
    match tokio::time::timeout(ACKNOWLEDGE_WITHIN, gateway.hear(incoming)).await {
        Ok(heard) => heard.map(drop),
        // Slack never repeats a click, and the card shows whether it counted.
        Err(_) if is_press => Ok(()),
        // The commit may yet fail. Slack delivers it again, and a repeat is dropped.
        Err(_) => Err(Error::Overloaded),
    }
}

fn incoming(payload: &Value) -> Option<Incoming> {
    let at = |pointer| text_at(payload, pointer);
    let (member, is_private, delivery, act) = match (at("/type"), at("/event/type"), at("/event/subtype")) {
        ("block_actions", ..) => {
            let (data, channel) = (at("/actions/0/value"), at("/channel/id"));
            let delivery = format!("{} {data}", at("/actions/0/action_ts"));
            (at("/user/id"), channel.starts_with('D'), delivery, Act::Press(data.to_owned()))
        }
        ("event_callback", "message", "" | "thread_broadcast") if at("/event/bot_id").is_empty() => {
            let (channel, thread) = (at("/event/channel"), at("/event/thread_ts"));
            let text = as_typed(at("/event/text"));
            let quotes = (!thread.is_empty()).then(|| format!("{channel}/{thread}"));
            let act = Act::Write { text, at: moment(at("/event/ts"))?, quotes };
            (at("/event/user"), at("/event/channel_type") == "im", format!("{channel}/{}", at("/event/ts")), act)
        }
        _ => return None,
    };
    let name = at("/event/user_profile/real_name").to_owned();
    Some(Incoming { from: Identity::new(Via::Slack, member).ok()?, name, is_private, delivery, act })
}

/// Slack sends an emoji by its name, and wraps each link as `<target|label>`. A target that the label omits is kept.
fn as_typed(text: &str) -> String {
    let unwrapped = text.split('<').enumerate().map(|(at, part)| match part.split_once('>').filter(|_| at > 0) {
        Some((link, rest)) => match link.split_once('|') {
            Some((target, label)) if target.starts_with("http") && !target.contains(label) => {
                format!("{label} ({target}){rest}")
            }
            Some((_, label)) => format!("{label}{rest}"),
            None => format!("{link}{rest}"),
        },
        None => part.to_owned(),
    });
    let untoned =
        (2..=6).fold(unwrapped.collect::<String>(), |text, tone| text.replace(&format!(":skin-tone-{tone}:"), ""));
    ESCAPES.iter().fold(untoned, |text, (escape, character)| text.replace(escape, character))
}
