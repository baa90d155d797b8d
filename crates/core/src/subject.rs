//! The identifiers that say what a call acts on, such as a policy number or a payee.
//!
//! Two calls that share one may be the same call, reworded or split. A false match only causes a review, so every short
//! argument counts unless its name marks it as prose, a category or a quantity.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::ToolSettings;
use crate::provenance::loose;
use crate::text::{is_among, words_of};

/// A call with more identifiers is treated as having none, and so matches every call of its tool.
const MAX_IDENTIFIERS: usize = 256;
const MAX_VALUE_BYTES: usize = 256;
const MIN_TOKEN_LENGTH: usize = 4;
/// Shorter numbers in prose are mostly years and amounts.
const MIN_PROSE_NUMBER_LENGTH: usize = 5;
const PROSE_FIELDS: &str = "note notes reason rationale description memo comment comments message text body subject \
    title summary content details explanation justification descriptor";
const ATTRIBUTE_FIELDS: &str = "amount total price currency quantity qty count type kind status method mode category \
    priority unit language locale country format speed date time at version";

/// The identifiers in `arguments`, normalized for letter case, spacing and punctuation.
pub fn extract_identifiers(settings: &ToolSettings, arguments: &Value) -> BTreeSet<String> {
    let mut arguments = arguments.clone();
    for (setting, pointer) in settings.checked_arguments() {
        if setting != "ranges"
            && let Some(value) = pointer.find_mut(&mut arguments)
        {
            value.take();
        }
    }
    let mut identifiers = BTreeSet::new();
    collect_identifiers("", &arguments, &mut identifiers);
    identifiers.remove("");
    if identifiers.len() > MAX_IDENTIFIERS { BTreeSet::new() } else { identifiers }
}

fn collect_identifiers(field: &str, value: &Value, identifiers: &mut BTreeSet<String>) {
    match value {
        _ if identifiers.len() > MAX_IDENTIFIERS + 1 => {}
        Value::Array(items) => items.iter().for_each(|item| collect_identifiers(field, item, identifiers)),
        Value::Object(members) => members.iter().for_each(|(key, it)| collect_identifiers(key, it, identifiers)),
        Value::String(text) => collect_from_text(field, text, identifiers),
        Value::Number(number) => {
            let text = crate::json::decimal(number).map_or_default(|it| it.normalized().to_plain_string());
            collect_from_text(field, &text, identifiers);
        }
        Value::Null | Value::Bool(_) => {}
    }
}

fn collect_from_text(field: &str, text: &str, identifiers: &mut BTreeSet<String>) {
    let last_word = words_of(field).pop().unwrap_or_default();
    if is_among(&last_word, ATTRIBUTE_FIELDS) {
        return;
    }
    if !is_among(&last_word, PROSE_FIELDS) && text.trim().len() <= MAX_VALUE_BYTES {
        identifiers.insert(loose(text.trim()));
    }
    let tokens = text.split(|c: char| c.is_whitespace() || "\"'(),;<>[]{}=/".contains(c));
    identifiers.extend(tokens.filter(|token| is_identifier_token(token)).map(loose).take(MAX_IDENTIFIERS + 2));
}

/// Whether a word in running text is an address, a long number, or a mix of letters and digits.
fn is_identifier_token(token: &str) -> bool {
    let token = token.trim_matches(|c: char| !c.is_alphanumeric());
    let has_digit = token.contains(|c: char| c.is_ascii_digit());
    let is_long_number = token.len() >= MIN_PROSE_NUMBER_LENGTH && token.bytes().all(|byte| byte.is_ascii_digit());
    (MIN_TOKEN_LENGTH..=MAX_VALUE_BYTES).contains(&token.len())
        && (token.contains('@') || is_long_number || has_digit && token.contains(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{CONFIG, policy};

    fn share_identifier(one: &Value, other: &Value) -> bool {
        let policy = policy(CONFIG);
        let settings = &policy.tool("refund").unwrap().settings;
        !extract_identifiers(settings, one).is_disjoint(&extract_identifiers(settings, other))
    }

    #[test]
    fn rewording_keeps_a_shared_identifier() {
        for (one, other) in [
            (json!({"policy": "PL-99312", "note": "duplicate"}), json!({"policy": " pl 99312", "note": "twice"})),
            (json!({"policy": "PL-99312"}), json!({"reference": "x", "memo": "Second half, for PL-99312."})),
            (json!({"case": 4471902}), json!({"case": "4471902"})),
            (json!({"case": 7}), "{\"case\": 7.0}".parse().unwrap()),
            (json!({"payee": "Acme Ltd"}), json!({"payee": "ACME Ltd."})),
            (json!({"to": [{"email": "Ana <ana@x.com>"}]}), json!({"to": [{"email": "ANA@x.com"}]})),
        ] {
            assert!(share_identifier(&one, &other), "{one} {other}");
        }
    }

    #[test]
    fn amounts_tenants_categories_and_prose_identify_nothing() {
        let build_call = |policy: &str| {
            json!({
                "policy": policy, "amount": 900, "currency": "USD", "tenant": "tnt_1", "refund_type": "full",
                "quantity": 1, "notify": true, "note": "Premium of 900.00 taken twice on 2026-03-01", "reference": "",
            })
        };
        assert!(!share_identifier(&build_call("PL-99312"), &build_call("PL-99312-B")));
    }

    #[test]
    fn padding_with_identifiers_gives_the_empty_set() {
        let padding: Vec<_> = (0..1000).map(|index| format!("ID-{index}")).collect();
        assert!(extract_identifiers(&ToolSettings::default(), &json!({"ids": padding})).is_empty());
    }
}
