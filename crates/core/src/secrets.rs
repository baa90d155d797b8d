//! Keeping declared secrets out of records and cards, wherever they are echoed.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use crate::json::{Json, Pointer, each_scalar, result_content};

pub const HIDDEN: &str = "[secret]";
/// A shorter secret occurs by chance in most text, so it is hidden only in its own field.
const SHORTEST_ECHO: usize = 3;
/// Names of fields and runs of digits repeat by chance far more than text does.
const SHORTEST_IN_NAME: usize = 6;
const LONGEST_WORD: usize = 12;
/// With more than this to look for, everything is hidden instead.
const MAX_BYTES: usize = 64 * 1024;

#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    /// None when there is nothing to look for, or too much.
    finder: Option<AhoCorasick>,
}

/// Whether a variable or a header of this name is likely to hold a credential.
pub fn names_a_secret(name: &str) -> bool {
    const WORDS: &str = "key apikey token secret password passwd pass passphrase auth authorization credential \
        credentials cookie pat dsn";
    let ends_like_one = |word: &String| ["token", "secret", "password"].iter().any(|ending| word.ends_with(ending));
    let words = crate::text::words_of(name);
    // These say where a secret is or how it is used, as in SSH_AUTH_SOCK.
    let is_a_place = words
        .last()
        .is_some_and(|word| crate::text::is_among(word, "sock file path dir mode method type user username host"));
    !is_a_place && words.iter().any(|word| crate::text::is_among(word, WORDS) || ends_like_one(word))
}

impl Secrets {
    pub fn at(pointers: &[Pointer], value: &Value) -> Self {
        Self::default().and(pointers, value)
    }

    pub fn and(mut self, pointers: &[Pointer], value: &Value) -> Self {
        let known = self.values.len();
        for found in pointers.iter().filter_map(|pointer| pointer.find(value)) {
            each_scalar(found, &mut |secret| {
                self.values.extend((secret.len() >= SHORTEST_ECHO).then(|| secret.to_owned()))
            });
        }
        if self.values.len() > known {
            // In text that quotes JSON, a secret stands escaped.
            let escaped = |secret: &String| Value::from(secret.as_str()).to_string().trim_matches('"').to_owned();
            let forms = self.values.iter().flat_map(|secret| [secret.clone(), escaped(secret)]);
            let fits = self.values.iter().map(String::len).sum::<usize>() <= MAX_BYTES;
            self.finder =
                fits.then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms).ok()).flatten();
        }
        self
    }

    /// The arguments as a record may hold them, and whether a secret stood outside its field. None if nothing is hidden.
    pub fn hide_in_arguments(&self, pointers: &[Pointer], arguments: &Value) -> Option<(Value, bool)> {
        if self.values.is_empty() && pointers.iter().all(|pointer| pointer.find(arguments).is_none()) {
            return None;
        }
        let mut copy = arguments.clone();
        set_fields(pointers, &mut copy, &Value::Null);
        let echoed = self.hide_in_value(&mut copy);
        set_fields(pointers, &mut copy, &HIDDEN.into());
        Some((copy, echoed))
    }

    /// A tool result as a record may hold it, with the fields at `pointers` hidden too. None if nothing is hidden.
    pub fn hide_in_result(&self, pointers: &[Pointer], result: &Json) -> Option<Json> {
        if self.values.is_empty() && pointers.is_empty() {
            return None;
        }
        let of = |content: Value| Json::of(&serde_json::json!({"content": [], "structuredContent": content}));
        let Ok(mut whole) = result.parse() else { return Some(of(HIDDEN.into())) };
        if pointers.is_empty() {
            return self.hide_in_value(&mut whole).then(|| Json::of(&whole));
        }
        // Only what the pointers can read is kept: any other part of the result may say the same in other words.
        let mut content = result_content(result);
        if !content.is_object() && !content.is_array() {
            return Some(of(HIDDEN.into()));
        }
        self.clone().and(pointers, &content).hide_in_value(&mut content);
        set_fields(pointers, &mut content, &HIDDEN.into());
        Some(of(content))
    }

    pub fn hide_in_text(&self, text: &str) -> String {
        self.hidden(text).unwrap_or_else(|| text.to_owned())
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.hidden(text).is_some()
    }

    /// For a key or a number. A secret such as `password` is there by chance, and hiding it would give it away.
    fn are_in_name(&self, name: &str) -> bool {
        let is_word = |found: &str| found.len() <= LONGEST_WORD && found.bytes().all(|it| it.is_ascii_alphabetic());
        let mut found = self.finder.iter().flat_map(|finder| finder.find_iter(name));
        found.any(|at| at.len() >= SHORTEST_IN_NAME && !name.get(at.range()).is_some_and(is_word))
    }

    fn hidden(&self, text: &str) -> Option<String> {
        let Some(finder) = &self.finder else { return (!self.values.is_empty()).then(|| HIDDEN.to_owned()) };
        // JSON inside a string may escape a secret in ways that only parsing undoes.
        if text.starts_with(['{', '['])
            && let Some(mut inner) = text.parse::<Json>().ok().and_then(|json| json.parse().ok())
            && self.hide_in_value(&mut inner)
        {
            return Some(inner.to_string());
        }
        let mut hidden = String::new();
        finder.replace_all_with(finder.is_match(text).then_some(text)?, &mut hidden, |_, _, out| {
            out.push_str(HIDDEN);
            true
        });
        Some(hidden)
    }

    /// Says whether it changed anything.
    fn hide_in_value(&self, value: &mut Value) -> bool {
        let hidden = match value {
            Value::Array(items) => return items.iter_mut().fold(false, |any, item| self.hide_in_value(item) | any),
            Value::Object(members) => {
                let in_keys = members.keys().any(|key| self.are_in_name(key));
                if in_keys {
                    // Numbered, so that two hidden keys stay two members.
                    let hide = |at, key: String| if self.are_in_name(&key) { format!("{HIDDEN} {at}") } else { key };
                    let numbered = std::mem::take(members).into_iter().zip(1_usize..);
                    *members = numbered.map(|((key, member), at)| (hide(at, key), member)).collect();
                }
                return members.values_mut().fold(in_keys, |any, member| self.hide_in_value(member) | any);
            }
            Value::String(text) => self.hidden(text),
            Value::Number(number) => {
                (self.values.contains(number.as_str()) || self.are_in_name(number.as_str())).then(|| HIDDEN.to_owned())
            }
            Value::Null | Value::Bool(_) => None,
        };
        hidden.map(|hidden| *value = hidden.into()).is_some()
    }
}

fn set_fields(pointers: &[Pointer], value: &mut Value, to: &Value) {
    for pointer in pointers {
        pointer.find_mut(value).into_iter().for_each(|field| field.clone_from(to));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pointers(pointer: &str) -> [Pointer; 1] {
        [pointer.parse().unwrap()]
    }

    #[test]
    fn a_secret_is_hidden_in_its_field_and_in_every_echo() {
        let arguments = json!({"auth": {"password": "hü\"nter2", "pin": 4821}, "note": "use hü\"nter2", "n": 7});
        let secrets = Secrets::at(&pointers("/auth"), &arguments);
        let shown = json!({"auth": HIDDEN, "note": "use [secret]", "n": 7});
        assert_eq!(secrets.hide_in_arguments(&pointers("/auth"), &arguments), Some((shown, true)));
        let echo = json!({"content": [{"text": r#"{"bad": "h\u00fc\"nter2"}"#}], "pin": 4821});
        let hidden = secrets.hide_in_result(&[], &Json::of(&echo)).unwrap();
        assert!(!hidden.text().contains("nter2") && !hidden.text().contains("4821"), "{hidden:?}");
    }

    #[test]
    fn a_secret_is_hidden_in_keys_and_numbers_unless_it_is_there_by_chance() {
        let hide = |arguments: Value| {
            Secrets::at(&pointers("/password"), &arguments).hide_in_arguments(&pointers("/password"), &arguments)
        };
        let shown = json!({"password": HIDDEN, "[secret] 2": 1, "[secret] 3": 2, "n": HIDDEN});
        let echoes = json!({"password": "48214821", "48214821": 1, "pin 48214821": 2, "n": -48214821});
        assert_eq!(hide(echoes), Some((shown, true)));
        let shown = json!({"password": HIDDEN, "amount": 14820});
        assert_eq!(hide(json!({"password": ["password", 482], "amount": 14820})), Some((shown, false)));
    }

    #[test]
    fn the_mask_is_not_itself_searched() {
        let secrets = Secrets::at(&pointers("/p"), &json!({"p": ["sec", "ret", "ecr", "cre"]}));
        assert_eq!(secrets.hide_in_text("a secret"), "a [secret][secret]");
    }

    #[test]
    fn a_result_whose_secret_cannot_be_located_is_hidden_whole() {
        for result in [
            r#"{"content": [{"text": "{\"token\": \"s3cr3t\"}"}, {"text": "Done."}]}"#,
            r#"{"structuredContent": {"token": "s3cr3t", "a": 1, "a": 2}}"#,
            r#"{"structuredContent": {"token": "s3cr3t"}, "content": [{"text": "s3-cr3t"}]}"#,
        ] {
            let hidden = Secrets::default().hide_in_result(&pointers("/token"), &result.parse().unwrap()).unwrap();
            assert!(!hidden.text().contains("cr3t"), "{hidden:?}");
        }
    }
}
