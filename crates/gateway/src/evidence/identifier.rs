//! Finding an identifier in text, as a whole and not as a part of a longer one.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use sayso_core::json::Json;
use serde_json::Value;

use super::index::normal;

/// Between two alphanumeric characters, these continue an identifier: `PL-1-B`, `PL-1.2`, `jo+ana@example.com`.
const CONNECTORS: [char; 8] = ['-', '\u{2010}', '\u{2011}', '_', '.', '+', '@', '~'];
/// These continue one too (`PL-1/2`, `2027/117`), except in a path or after a label (`/cases/PL-1/notes`, `id:PL-1`).
const SEPARATORS: [char; 3] = ['/', ':', '#'];
const MAX_LONGER_IDENTIFIERS: usize = 100;

/// Matches in any letter case. Without an identifier, as for a person or a task, it matches nothing.
#[derive(Default)]
pub struct IdentifierMatcher {
    /// Trimmed, and in lower case.
    identifier: Option<String>,
    /// The longer identifiers that contain it, from texts that did not match.
    longer_identifiers: Mutex<BTreeSet<String>>,
}

impl IdentifierMatcher {
    pub fn new(identifier: &str) -> Self {
        Self { identifier: Some(normal(identifier)), longer_identifiers: Mutex::default() }
    }

    pub fn matches_text(&self, text: &str) -> bool {
        let Some(identifier) = &self.identifier else { return false };
        let text = text.to_lowercase();
        let mut longer_identifiers = Vec::new();
        for (start, _) in text.match_indices(identifier) {
            let (before, rest) = text.split_at(start);
            let after = rest.split_at(identifier.len()).1;
            if before.ends_with(is_word_character) || after.starts_with(is_word_character) {
                continue;
            }
            let prefix = find_prefix(before);
            let suffix = find_suffix(before, identifier, after);
            if prefix.is_empty() && suffix.is_empty() {
                return true;
            }
            longer_identifiers.push(format!("{prefix}{identifier}{suffix}"));
        }
        let mut collected = self.longer_identifiers.lock();
        let capacity = MAX_LONGER_IDENTIFIERS.saturating_sub(collected.len());
        collected.extend(longer_identifiers.into_iter().take(capacity));
        false
    }

    /// Searches the keys and values of `json`, however they are escaped, and JSON inside its strings.
    pub fn matches_json(&self, json: &str) -> bool {
        let Some(identifier) = &self.identifier else { return false };
        if !json.contains('\\') && !json.to_lowercase().contains(identifier) {
            return false;
        }
        match json.parse::<Json>().ok().and_then(|json| json.parse().ok()) {
            // The names of the private part's own fields are not data.
            Some(Value::Object(members)) if members.contains_key("salt") => {
                members.values().any(|member| self.matches_value(member))
            }
            Some(value) => self.matches_value(&value),
            None => self.matches_text(json),
        }
    }

    /// Returns the longer identifiers that were seen since the last call.
    pub fn take_longer_identifiers(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.longer_identifiers.lock())
    }

    fn matches_value(&self, value: &Value) -> bool {
        match value {
            Value::Object(members) => {
                members.iter().any(|(key, member)| self.matches_text(key) || self.matches_value(member))
            }
            Value::Array(items) => items.iter().any(|item| self.matches_value(item)),
            Value::String(text) => self.matches_text(text) || text.starts_with(['{', '[']) && self.matches_json(text),
            Value::Number(number) => self.matches_text(number.as_str()),
            Value::Null | Value::Bool(_) => false,
        }
    }
}

/// Scripts from Thai onward, such as Chinese and Korean, put no space between an identifier and the next word.
fn is_word_character(character: char) -> bool {
    match character {
        '\u{300}'..='\u{36f}' => true,
        ..'\u{e00}' | '\u{1e00}'..='\u{1fff}' => character.is_alphanumeric(),
        _ => false,
    }
}

fn is_identifier_character(character: char) -> bool {
    is_word_character(character) || CONNECTORS.contains(&character)
}

/// Returns the end of `before` that belongs to the same identifier as the text after it.
fn find_prefix(before: &str) -> &str {
    let start = match before.strip_suffix(SEPARATORS) {
        Some(head) => {
            let rest = head.trim_end_matches(|character: char| character.is_ascii_digit());
            let is_number =
                rest.len() < head.len() && !rest.ends_with(is_identifier_character) && !rest.ends_with(SEPARATORS);
            if is_number { rest.len() } else { before.len() }
        }
        None if before.ends_with("..") => before.len(),
        None => before.trim_end_matches(is_identifier_character).len(),
    };
    before.split_at(start).1.trim_start_matches(CONNECTORS)
}

/// Returns the start of `after` that belongs to the same identifier as `identifier`.
fn find_suffix<'a>(before: &str, identifier: &str, after: &'a str) -> &'a str {
    // After a digit, a dot and a word are a file extension or the next sentence.
    let has_extension = identifier.ends_with(|character: char| character.is_ascii_digit())
        && after
            .strip_prefix('.')
            .is_some_and(|rest| rest.chars().take(2).filter(|next| next.is_alphabetic()).count() == 2);
    if has_extension || after.starts_with("..") {
        return "";
    }
    let rest = match after.strip_prefix(SEPARATORS) {
        Some(rest) if !before.ends_with('/') && rest.starts_with(is_word_character) => rest,
        _ => after,
    };
    let end = after.len() - rest.trim_start_matches(is_identifier_character).len();
    after.split_at(end).0.trim_end_matches(CONNECTORS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_identifier_matches_in_prose_paths_and_markup() {
        for text in [
            "pl-99312",
            "Refund PL-99312.",
            "(PL-99312), then",
            "PL-99312's holder",
            "PL-99312: paid",
            "PL-99312...and",
            "PL-99312 - paid",
            "- PL-99312",
            "_PL-99312_",
            "policy:PL-99312",
            "?policy=PL-99312&page=2",
            "https://claims.test/v1/PL-99312/refunds",
            "/customers/17/PL-99312",
            "/scans/PL-99312.pdf",
            "保单PL-99312的退款",
            "PL-99312-B replaces PL-99312",
        ] {
            assert!(IdentifierMatcher::new("PL-99312").matches_text(text), "{text}");
        }
    }

    #[test]
    fn longer_identifier_is_reported_and_does_not_match() {
        for (identifier, longer) in [
            ("pl-99312", "pl-99312-b"),
            ("pl-99312", "pl-99312_b"),
            ("pl-99312", "pl-99312.1"),
            ("pl-99312", "pl-99312.b"),
            ("pl-99312", "pl-99312/2"),
            ("pl-99312", "pl-99312:2"),
            ("pl-99312", "eu-pl-99312"),
            ("99312", "pl-99312"),
            ("117", "2027/117"),
            ("ana@example.com", "ana@example.com.au"),
            ("ana@example.com", "jo.ana@example.com"),
            ("ana@example.com", "jo+ana@example.com"),
        ] {
            let matcher = IdentifierMatcher::new(identifier);
            assert!(!matcher.matches_text(&format!("see {longer}.")), "{longer}");
            assert_eq!(matcher.take_longer_identifiers(), [longer.to_owned()].into());
        }
    }

    #[test]
    fn part_of_a_word_does_not_match() {
        for (identifier, text) in [("PL-99312", "PL-993120"), ("Ana", "Anaïs"), ("Иван", "Иванов")] {
            assert!(!IdentifierMatcher::new(identifier).matches_text(text), "{text}");
        }
    }
}
