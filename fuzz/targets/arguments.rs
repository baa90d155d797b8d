//! What is checked is what is sent, a secret is never shown, and no recipient goes without a claim.
#![no_main]

use std::sync::{Arc, LazyLock};

use sayso_core::call::{Call, Proposal};
use sayso_core::config::{Config, Kind};
use sayso_core::json::{Json, canonical, decimal, each_scalar, tool_result};
use sayso_core::policy::{Definition, Policy, RATIONALE};
use sayso_core::provenance::{Basis, Named, Seen, origin, screening};
use sayso_core::secrets::HIDDEN;
use serde_json::{Value, json};

const CONFIG: &str = r#"
[upstreams.claims]
mcp = "http://127.0.0.1:9001/mcp"

[tools.refund]
class = "A4"
scope = "claims.refund"
value = { amount = "/amount", currency = "/currency" }
ranges = { "/amount" = { max = 5000 } }
idempotency_key = "/key"
secret = ["/password"]
grounded = { "/policy" = "policy", "/to" = "email" }
recipients = ["/to"]
trusted = { "/policy" = "policy" }
"#;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let properties = json!({"amount": {"type": "number"}, "currency": {"type": "string"}, "key": {"type": "string"},
        "policy": {"type": "string"}, "to": {}, "password": {}, "note": {}});
    let tool = Json::of(&json!({"name": "refund", "inputSchema": {"type": "object", "properties": properties}}));
    let definitions = [(("claims".into(), "refund".to_owned()), Definition::first_seen(tool, 0))];
    let policy = Policy::compile(Config::parse(CONFIG).unwrap().bundle, 1, &definitions.into_iter().collect());
    assert!(policy.tool("refund").unwrap().compiled.is_ok());
    policy
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    screening::screen(text);
    let Ok(json) = text.parse::<Json>() else { return };
    assert!(!json.text().contains(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']));
    let Ok(proposal) = Proposal::new("refund", json, None, None) else { return };
    let mut sent: Value = serde_json::from_str(text).unwrap();
    sent.as_object_mut().and_then(|members| members.shift_remove(RATIONALE));
    assert_eq!(proposal.parsed, sent);
    assert_eq!(canonical(&proposal.arguments.parse().unwrap()), canonical(&sent));

    let call = Call::read(&POLICY, Arc::new(proposal));
    if call.flaw.is_none() {
        let amount = decimal(sent["amount"].as_number().unwrap()).unwrap();
        assert!(amount > 0 && amount <= 5000 && call.value.as_ref().unwrap().amount == amount);
        let mut shown = call.shown.parse().unwrap();
        sent.get("password").inspect(|secret| shown["password"] = (*secret).clone());
        assert_eq!(shown, sent, "the card leaves out more than the secret");
    }
    if let Some(to) = sent["to"].as_str().filter(|to| !call.secrets.are_in(to)) {
        assert!(call.sensitive.claims.iter().any(|claim| claim.argument == "/to" && claim.written == to));
    }
    for (claim, note) in call.sensitive.claims.iter().take(4).zip(std::iter::repeat(sent["note"].to_string())) {
        let is_named = Named::new(&note, &claim.kinds[0], &Kind::default()).has(&claim.value);
        assert!(!is_named || !claim.value.is_empty(), "a prompt names nothing at all");
    }

    let echo = Json::of(&tool_result(sent.clone()));
    assert!(
        Seen::in_result(&POLICY, &call, &echo, false)
            .found
            .iter()
            .all(|found| Some(&*found.value) != sent["policy"].as_str() || found.value.len() >= 256),
        "an echo grounds itself"
    );
    let recorded = call.secrets.hide_in_result(&[], &echo).unwrap_or(echo);
    each_scalar(&sent["password"], &mut |secret| {
        // Any other secret may also be a field's name, a part of the mask, or JSON's own punctuation.
        let is_plain = secret.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
        if is_plain && secret.len() >= 8 && secret.contains(char::is_numeric) {
            let hides = |json: &Json| json.parse().is_ok_and(|value| !holds(&value, secret));
            assert!(hides(&call.shown), "shown: {}", call.shown.text());
            assert!(!holds(&serde_json::from_str(recorded.text()).unwrap(), secret), "recorded: {}", recorded.text());
            assert!(!call.secrets.hide_in_text(text).contains(secret));
        }
    });
    // A part of a secret is not recognised as one when the sentence is searched.
    let is_text = sent["password"].is_string();
    for claim in call.sensitive.claims.iter().filter(|claim| is_text && claim.argument == "/password") {
        let sentence = call.secrets.hide_in_text(&origin((claim, &Basis::Nowhere)));
        assert!(call.flaw.is_some() || sentence.contains(HIDDEN), "{sentence}");
    }
    assert!(sent.get("password").is_none() || call.shown.text().contains(HIDDEN));
});

fn holds(value: &Value, secret: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| holds(item, secret)),
        Value::Object(members) => members.iter().any(|(key, member)| key.contains(secret) || holds(member, secret)),
        Value::String(text) => text.contains(secret),
        other => other.to_string().contains(secret),
    }
}
