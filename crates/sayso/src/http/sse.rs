//! A response of server-sent events.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{iter, unfold};
use futures_util::{Stream, StreamExt};
use sayso_gateway::{Feed, Happening};
use serde_json::json;

pub const KEEP_ALIVE: &str = ": \n\n";

pub fn events(stream: impl Stream<Item = String> + Send + 'static) -> Response {
    let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")];
    (headers, [("x-accel-buffering", "no")], Body::from_stream(stream.map(Ok::<_, Infallible>))).into_response()
}

pub fn follow(feed: Feed) -> Response {
    // A client that loses the connection before any event can resume from here.
    let opening = format!("id: {}\n\n", feed.position);
    let rest = unfold(feed, async |mut feed| {
        let happenings = feed.next().await.ok()?;
        let event = |(number, happening): &(u64, Happening)| format!("id: {number}\ndata: {}\n\n", json!(happening));
        Some((if happenings.is_empty() { KEEP_ALIVE.to_owned() } else { happenings.iter().map(event).collect() }, feed))
    });
    events(iter([opening]).chain(rest))
}
