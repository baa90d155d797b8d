//! An upstream that echoes its request or its environment must not hand a credential to the agent or the evidence.

use std::borrow::Cow;

use memchr::memmem;
use sayso_core::secrets::HIDDEN;

use crate::channels::redact_approval_links;

/// A shorter value occurs by chance, and hiding it would damage results.
const SHORTEST: usize = 8;
/// Below this, a word or a number is taken to occur by chance too.
const SHORTEST_WORD: usize = 16;
/// What stands between a name and its value in a listing of variables, plain or as JSON within JSON.
const SEPARATORS: [&str; 7] = ["=", " ", ": ", r#"":""#, r#"": ""#, r#"\":\""#, r#"\": \""#];

/// What to look for, each with what takes its place.
#[derive(Clone, Default)]
pub struct Hidden(Vec<(String, String)>);

impl Hidden {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hidden = Self::default();
        secrets.into_iter().for_each(|secret| hidden.add(secret));
        hidden
    }

    /// A password such as `postgres` is hidden only beside its name or in a URL, so that it changes no other text.
    pub fn add_named(&mut self, name: &str, value: &str) {
        let is_word = value.chars().skip(1).all(|c| c.is_ascii_lowercase()) || value.parse::<f64>().is_ok();
        if !is_word || value.len() >= SHORTEST_WORD {
            return self.add(value);
        }
        let places =
            SEPARATORS.map(|separator| (format!("{name}{separator}"), "")).into_iter().chain([(":".into(), "@")]);
        let around = |(before, after)| (format!("{before}{value}{after}"), format!("{before}{HIDDEN}{after}"));
        self.0.extend(places.filter(|_| value.len() >= SHORTEST).map(around));
    }

    pub fn add(&mut self, value: &str) {
        // The password in a URL may be echoed alone, and so may what follows a scheme such as `Bearer`.
        if let Some(url) = value.contains('@').then(|| value.parse::<url::Url>().ok()).flatten() {
            url.password().inspect(|password| self.add_named("password", password));
        }
        let parts = [Some(value), value.rsplit_once(' ').map(|(_, last)| last)];
        for secret in parts.into_iter().flatten().filter(|secret| secret.len() >= SHORTEST) {
            self.0.push((secret.to_owned(), HIDDEN.to_owned()));
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'_' | b'.' | b' ');
            // With no early exit this is done many bytes at a time, which matters as each side effect has a new token.
            if secret.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
                continue;
            }
            let in_json = |text: &str| serde_json::Value::from(text).to_string().trim_matches('"').to_owned();
            let (once, slashed) = (in_json(secret), in_json(secret).replace('/', "\\/"));
            let in_url = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            let encoded = [in_json(&once), in_json(&slashed), once, slashed, in_url].into_iter();
            self.0.extend(encoded.filter(|it| it != secret).map(|it| (it, HIDDEN.to_owned())));
        }
    }

    pub fn in_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.iter().fold(redact_approval_links(bytes), |bytes, (secret, mask)| {
            // Preparing a search for a whole token costs more than searching a usual reply for its end.
            if memmem::find(&bytes, secret.as_bytes().rchunks(SHORTEST_WORD).next().unwrap_or_default()).is_none() {
                return bytes;
            }
            let (mut replaced, mut copied) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, secret) {
                replaced.extend_from_slice(bytes.get(copied..start).unwrap_or_default());
                replaced.extend_from_slice(mask.as_bytes());
                copied = start + secret.len();
            }
            if copied == 0 { bytes } else { [&replaced, bytes.get(copied..).unwrap_or_default()].concat().into() }
        })
    }

    pub fn in_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.in_bytes(text.as_bytes())).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_is_a_word_or_a_number_changes_no_other_text() {
        let mut hidden = Hidden::default();
        for (name, value) in [("DB_PASSWORD", "postgres"), ("PIN", "12345678"), ("KEY", "k3y-of-ours")] {
            hidden.add_named(name, value);
        }
        let innocent = r#"{"image":"postgres:16","count":9123456789}"#;
        assert_eq!(hidden.in_text(innocent), innocent);
        assert_eq!(
            hidden.in_text(r#"DB_PASSWORD=postgres {\"PIN\": \"12345678\"} db://me:postgres@host k3y-of-ours"#),
            r#"DB_PASSWORD=[secret] {\"PIN\": \"[secret]\"} db://me:[secret]@host [secret]"#
        );
    }
}
