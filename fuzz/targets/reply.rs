//! Only a plain yes approves, and only a card that was shown whole.
#![no_main]

use sayso_core::reply::{Route, Scene, Subject, is_attempt, is_talk, route, split_code, words};
use sayso_core::request::{Choice, Display, Extent, Request, RequestKind, Via, as_code};
use sayso_core::time::Timestamp;
use serde_json::json;

/// Kept apart from the router's own list, so that a new way to approve is a choice made twice.
const AFFIRMING: &str = "yes y yep yeah yup please approve approved i it go ahead do confirm confirmed allow proceed";
const NOW: Timestamp = Timestamp::from_micros(1_000_000);

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(!(is_attempt(text) && is_talk(text)));
    let split = split_code(text);
    if let Some((code, _)) = &split {
        assert!(as_code(code).as_ref() == Some(code) && text.to_uppercase().contains(code));
    }
    let rest = split.as_ref().map_or(text, |(_, rest)| rest);
    for (kind, extent) in [
        (RequestKind::Approval, Extent::Whole),
        (RequestKind::Approval, Extent::Cut),
        (RequestKind::Access, Extent::Whole),
        (RequestKind::Question, Extent::Whole),
        (RequestKind::Outcome, Extent::Whole),
    ] {
        let pending = [subject(kind, extent)];
        let named = split.as_ref().and(pending.first());
        let scene = Scene { via: Via::Slack, written: NOW, now: NOW, named, pending: &pending, just_ended: None };
        let Route::Decide(subject, choice) = route(rest, &scene) else { continue };
        assert!(kind.outcome(&choice, &subject.options).is_ok(), "{choice:?} does not fit {kind}");
        match choice {
            Choice::Approve => assert!(extent == Extent::Whole && affirms(text), "it approved"),
            Choice::Reject(Some(reason)) => assert!(text.contains(&reason), "the reason is not as typed"),
            _ => {}
        }
    }
    for part in words::in_parts("Agent:", text, 40, usize::MAX) {
        assert!(part.starts_with("Agent:\n") && part.encode_utf16().count() <= 40);
    }
});

fn affirms(text: &str) -> bool {
    let lower = text.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let others: Vec<_> = words.filter(|word| !AFFIRMING.split(' ').any(|it| it == *word)).collect();
    !text.contains(['?', '👎', '❌']) && others.len() <= 1 && others.iter().all(|word| as_code(word).is_some())
}

fn subject(kind: RequestKind, extent: Extent) -> Subject {
    let request = json!({
        "id": "req_1", "code": "K7FMX", "kind": kind, "agent": "resolver", "guardian": "laurent", "card": 1,
        "created": NOW, "expires": Timestamp::from_micros(9_000_000), "state": "pending", "displays": [],
    });
    let mut request: Request = serde_json::from_value(request).unwrap();
    request.displays.push(Display::sent(Via::Slack, NOW, None, extent, String::new()));
    Subject { request, options: vec!["Card".into(), "Bank transfer".into()] }
}
