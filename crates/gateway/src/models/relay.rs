//! Passing on a provider's events as each arrives, byte for byte, while reading their usage.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use sayso_core::metering::Reading;

use super::PATIENCE;
use super::budget::Held;
use crate::web::Body;

struct Relay {
    upstream: Body,
    /// Dropped, and so settled, at the terminal event or with the relay.
    held: Option<Held>,
    reading: Reading,
    hides_usage: bool,
    /// The event that is not whole yet, and where its last line starts.
    partial: BytesMut,
    line: usize,
}

pub fn events(upstream: Body, held: Held, reading: Reading, hides_usage: bool) -> Body {
    let relay = Relay { upstream, held: Some(held), reading, hides_usage, partial: BytesMut::new(), line: 0 };
    let frames = try_unfold(relay, async |mut relay| Ok(relay.next().await?.map(|bytes| (Frame::data(bytes), relay))));
    StreamBody::new(frames).boxed_unsync()
}

impl Relay {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let mut ready = BytesMut::new();
        while ready.is_empty() {
            let Some(frame) = tokio::time::timeout(PATIENCE, self.upstream.frame()).await? else {
                let rest = self.partial.split();
                self.take(rest, &mut ready);
                return Ok(Some(ready.freeze()).filter(|rest| !rest.is_empty()));
            };
            for piece in frame?.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                self.partial.extend_from_slice(piece);
                if matches!(self.partial.get(self.line..), Some(b"\n" | b"\r\n")) {
                    let event = self.partial.split();
                    self.take(event, &mut ready);
                }
                if piece.ends_with(b"\n") {
                    self.line = self.partial.len();
                }
            }
        }
        Ok(Some(ready.freeze()))
    }

    fn take(&mut self, event: BytesMut, ready: &mut BytesMut) {
        let text = String::from_utf8_lossy(&event);
        let data: String = text.lines().filter_map(|line| line.strip_prefix("data:")).collect();
        if !(self.reading.event(&data) && self.hides_usage) {
            ready.extend_from_slice(&event);
        }
        if let Some(held) = &mut self.held {
            held.usage = self.reading.report();
        }
        self.held.take_if(|held| held.usage.is_some() && self.reading.has_ended());
    }
}
