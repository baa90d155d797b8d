//! JSON-RPC messages from a pipe, one to a line. One that is too long costs no memory, and the next is still read.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// How much of each end of a long line is searched for its id.
const EDGE: usize = 256;
const BUFFER: usize = 64 * 1024;

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
}

pub enum Line {
    Whole(Vec<u8>),
    /// With the JSON text of its `id`, if that stands before or after all that is nested, as it does in every SDK.
    TooLong(Option<String>),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER, reader), limit }
    }

    /// Skips blank lines. None at the end, or if the pipe fails.
    pub async fn next(&mut self) -> Option<Line> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            self.read(self.limit + 1, &mut line).await?;
        }
        if line.len() <= self.limit || line.ends_with(b"\n") {
            line.drain(..if line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
            return Some(Line::Whole(line));
        }
        let start = String::from_utf8_lossy(line.get(..EDGE).unwrap_or_default()).into_owned();
        while !line.ends_with(b"\n") {
            line.drain(..line.len().saturating_sub(EDGE));
            self.read(BUFFER, &mut line).await?;
        }
        let end = String::from_utf8_lossy(line.split_at(line.len().saturating_sub(EDGE)).1);
        let (before, after) = (start.split(['{', '[']).nth(1), end.rsplit(['}', ']']).nth(1));
        Some(Line::TooLong(before.and_then(id_in).or_else(|| id_in(after?))))
    }

    async fn read(&mut self, most: usize, line: &mut Vec<u8>) -> Option<usize> {
        (&mut self.reader).take(most as u64).read_until(b'\n', line).await.ok().filter(|read| *read > 0)
    }
}

fn id_in(members: &str) -> Option<String> {
    let id = members.split_once("\"id\"")?.1.trim_start().strip_prefix(':')?.split(',').next()?.trim();
    serde_json::from_str::<serde::de::IgnoredAny>(id).ok().map(|_| id.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_gives_its_id_from_either_end_and_never_a_nested_one() {
        let big = format!(r#"{{"id": 99, "text": "{}", "id": 98}}"#, "x".repeat(200_000));
        let text = format!(
            "{{\"id\": 1, \"result\": {big}}}\n\r\n{{\"result\":{big},\"id\":\"b\"}}\r\n{{\"result\":{big}}}\n\u{feff}{{}}"
        );
        let mut lines = Lines::new(text.as_bytes(), 1000);
        for wanted in [Some("1"), Some("\"b\""), None] {
            assert!(matches!(lines.next().await, Some(Line::TooLong(id)) if id.as_deref() == wanted), "{wanted:?}");
        }
        assert!(matches!(lines.next().await, Some(Line::Whole(line)) if line == b"{}"));
        assert!(lines.next().await.is_none());
    }
}
