//! Deciding history again.

use std::sync::Arc;

use parking_lot::Mutex;
use sayso_gateway::{Human, Replay, Subject};
use serde_json::{Value, json};

use crate::support::binary::succeeds;
use crate::support::*;

const LOW_MANDATE: (&str, &str) =
    ("[people.noor]", "[people.noor]\nmandates = [{ scope = 'claims.refund', up_to = '1 USD' }]");

const CAP: &str = "A4 = \"500.00 USD\"";

/// Each change as `value from to rule`.
async fn replay(world: &World, who: Option<&str>, edits: Edits<'_>) -> (Replay, Vec<String>) {
    let (changes, who) = (Arc::new(Mutex::new(Vec::new())), Human::operator(who.map(Into::into)));
    let noted = changes.clone();
    let found = world.gateway.replay(&who, world.bundle(edits), Default::default(), None, move |_, more| {
        let words = more
            .into_iter()
            .map(|it| format!("{} {} {} {}", it.value.unwrap_or_default(), it.from, it.to, it.rule.unwrap()));
        noted.lock().extend(words);
        true
    });
    (found.await.unwrap(), changes.lock().clone())
}

#[tokio::test]
async fn under_the_same_bundle_every_decision_is_the_same() {
    let secret = ("[tools.refund]", "[tools.refund]\nsecret = ['/policy']");
    let world = World::with(&[("steps = 100", "steps = 12"), secret, LOW_MANDATE]).await;
    let (task, mut rulings) = (world.open().await, std::collections::BTreeSet::new());
    let mut note = |action: Value| rulings.insert(ruling(&action));
    for amount in [450, 40, 20, 20_000] {
        note(world.refund(&task, amount).await);
    }
    note(world.act(&task, "close_case", json!({})).await);
    note(world.act(&task, "no such tool", json!(null)).await);
    let keyed = world.request("POST", "/v1/actions", &task.token).header("idempotency-key", "one");
    note(ok(answer(keyed.json(&json!({"tool": "refund", "arguments": refund(1, Some("another"))}))).await));
    world.upstream().next(Behaviour::Drop);
    for _ in 0..2 {
        note(world.refund(&world.open().await, 7).await);
    }
    let narrow = ok(world.post_as("priya", "/v1/tasks", json!({"agent": "resolver", "tools": ["get_case"]})).await);
    note(world.refund(&Task { id: String::new(), token: text(&narrow["token"]).into() }, 5).await);
    ok(world.post_as("okonkwo", "/v1/agents/resolver/hand-over", json!({"to": "noor"})).await);
    note(world.refund(&task, 800).await);
    world.upstream().script().tools.iter_mut().for_each(|tool| tool["description"] = "Changed".into());
    world.apply(&[]).await;
    for _ in 0..6 {
        note(world.read(&task).await);
    }
    assert_eq!(rulings.len(), 8, "{rulings:?}");

    let (decided, lines) = (recorded(&world.site, "decided").await.len() as u64, world.site.lines().await);
    let (same, changes) = replay(&world, None, &[]).await;
    assert_eq!((same.replayed, same.unreplayable, changes), (decided, 0, vec![]));
    // Another label makes it another bundle, whose tasks are opened afresh.
    assert_eq!(replay(&world, None, &[("test-1", "test-2")]).await.1, [""; 0]);
    assert_eq!(world.site.lines().await, lines);
}

#[tokio::test]
async fn a_changed_decision_moves_the_totals_that_later_ones_see() {
    let world = World::new().await;
    let task = world.open().await;
    for amount in [100, 700, 600, 300] {
        world.refund(&task, amount).await;
    }
    let (found, changes) = replay(&world, Some("okonkwo"), &[(CAP, "A4 = '1000 USD'")]).await;
    assert_eq!(changes, ["700.00 USD escalate allow value_envelope", "300.00 USD allow escalate value_envelope"]);
    assert_eq!((found.replayed, found.by_rule.len()), (4, 2));
    assert_eq!(replay(&world, Some("stranger"), &[(CAP, "A4 = '1000 USD'")]).await.0.replayed, 0);

    world.gateway.erase(Subject::Person("priya".into()), false).await.unwrap();
    assert_eq!(replay(&world, None, &[]).await.0.unreplayable, 4);
}

#[tokio::test]
async fn a_changed_decision_moves_the_approved_total_too() {
    let world = World::new().await;
    let task = world.open().await;
    world.refund(&task, 400).await;
    world.approve(&task, &world.refund(&task, 900).await).await;
    for amount in [9000, 9500] {
        world.refund(&task, amount).await;
    }
    let (higher, lower) = ([(CAP, "A4 = '1500 USD'")], [(CAP, "A4 = '300 USD'")]);
    assert_eq!(
        replay(&world, None, &higher).await.1,
        ["900.00 USD escalate allow value_envelope", "9500.00 USD deny escalate mandate"]
    );
    assert_eq!(
        replay(&world, None, &lower).await.1,
        ["400.00 USD allow escalate value_envelope", "9000.00 USD escalate deny mandate"]
    );
}

#[tokio::test]
async fn a_task_that_would_not_have_halted_goes_on() {
    let world = World::with(&[("steps = 100", "steps = 1")]).await;
    let task = world.open().await;
    for _ in 0..4 {
        world.read(&task).await;
    }
    assert_eq!(replay(&world, None, &[("steps = 1", "steps = 3")]).await.1, [" deny allow budget"; 2]);
}

#[tokio::test]
async fn a_late_start_takes_things_as_they_stood_then() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[LOW_MANDATE]).await;
    let mut tasks = Vec::new();
    for person in ["ada", "grace"] {
        let token = issuer.token(&world.site, person, "handlers", json!({}));
        let opened = ok(world.post("/v1/tasks", &token, json!({"agent": "resolver"})).await);
        tasks.push(Task { id: String::new(), token: text(&opened["token"]).into() });
    }
    world.refund(&tasks[0], 5).await;
    world.advance("1s");
    for task in &tasks {
        assert_eq!(ruling(&world.refund(task, 800).await), "escalate value_envelope");
    }
    ok(world.post_as("okonkwo", "/v1/agents/resolver/hand-over", json!({"to": "noor"})).await);
    let (who, since) = (Human::operator(None), Some(world.site.now()));
    let found = world.gateway.replay(&who, world.bundle(&[]), Default::default(), since, |_, _| true).await.unwrap();
    assert_eq!((found.replayed, found.by_rule.len()), (2, 0));
}

#[tokio::test]
async fn a_lookup_for_a_revoked_contact_stays_denied() {
    let reach = Reach::new(&[
        ("webhook_secret", "access = 'resolver'\nwebhook_secret"),
        ("hold = ", "contact_scopes = ['claims.read', 'claims.refund']\nhold = "),
        (
            "[tools.refund]",
            "[tools.refund]\noutcome = { tool = 'get_case', after = { '/paid' = { result = '/txn' } } }",
        ),
    ])
    .await;
    reach.write(2001, "hello").await;
    reach.press(LAURENT, &reach.telegram.last(LAURENT), "Approve").await;
    let task = reach.connection(text(&recorded(&reach.site, "identity").await[0]["person"])).await;
    reach.approve(&task, &reach.refund(&task, 5).await).await;
    ok(reach.post_as("laurent", "/v1/verifications/revoke", json!({"channel": "telegram", "identity": "2001"})).await);
    reach.gateway.score().await.unwrap();
    assert_eq!(recorded(&reach.site, "decided").await[1]["decision"], "deny");
    assert_eq!(replay(&reach, None, &[]).await.1, [""; 0]);
}

#[tokio::test]
async fn it_says_when_the_recorded_traces_may_not_fit_the_candidate() {
    let world = World::new().await;
    world.refund(&world.open().await, 5).await;
    let differs = async |edits: Edits<'_>| replay(&world, None, edits).await.0.provenance_differs;
    assert!(!differs(&[(CAP, "A4 = '1000 USD'")]).await);
    assert!(differs(&[("# more", "[screening]\nmode = 'off'")]).await);
    assert!(differs(&[("# more", "class_by = { argument = '/currency', values = { USD = 'A5' } }")]).await);
    let trusted = [("[tools.get_case]", "[tools.get_case]\ntrusted_result = true")];
    world.apply(&trusted).await;
    assert!(differs(&trusted).await && !differs(&[]).await);
}

#[tokio::test]
async fn a_wider_grant_shows_what_it_would_let_through() {
    let world = World::new().await;
    world.act(&world.open().await, "close_case", json!({})).await;
    assert_eq!(
        replay(&world, None, &[("grant = [", "grant = ['claims.close', ")]).await.1,
        [" deny allow scope_delegated"]
    );
}

#[tokio::test]
async fn the_command_reports_as_json_and_apply_shows_the_summary_first() {
    let world = World::new().await;
    let (action, folder) = (world.refund(&world.open().await, 700).await, world.site.folder.path());
    let higher = world.site.text.replace(CAP, "A4 = '1000 USD'");
    std::fs::write(folder.join("higher.toml"), format!("\u{feff}{}", higher.replace('\n', "\r\n"))).unwrap();
    let report =
        async |file| succeeds(folder, &format!("replay --candidate {file} --json")).await.parse::<Value>().unwrap();
    assert_eq!(
        (&report("sayso.toml").await["changed"], &report("higher.toml").await["changed"][0]["action"]),
        (&json!([]), &action["id"])
    );
    let applied = succeeds(folder, "apply --yes --config higher.toml").await;
    assert!(applied.find("1 would change").unwrap() < applied.find("is now in force").unwrap(), "{applied}");
}
