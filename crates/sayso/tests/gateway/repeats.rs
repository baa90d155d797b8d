//! An agent cannot get round a rejection or an unknown outcome by rewording, re-keying or splitting.

use sayso_gateway::{Changes, Human, Span};
use serde_json::{Value, json};

use crate::support::*;

fn build_refund(policy: &str, amount: u64, note: &str) -> Value {
    json!({"policy": policy, "amount": amount, "currency": "USD", "note": note})
}

async fn decide_in_new_task(world: &World, person: &str, tool: &str, arguments: Value) -> String {
    ruling(&world.act(&world.open_for(person, "").await, tool, arguments).await)
}

async fn settle_as_not_happened(world: &World, action: &Value) {
    let path = format!("/v1/actions/{}/settle", text(&action["id"]));
    ok(world.post_as("laurent", &path, json!({"happened": false})).await);
}

fn list_upstream_keys(world: &World) -> Vec<String> {
    world.upstream().calls().iter().map(|call| call.header("idempotency-key").to_owned()).collect()
}

#[tokio::test]
async fn rejected_payment_cannot_be_split_for_24_hours() {
    let world = World::new().await;
    let rejected = world.act(&world.open().await, "refund", build_refund("PL-99312", 900, "taken twice")).await;
    world.decide(&rejected, "reject").await;
    let world = world.crash().await;
    world.advance("23h");
    for (person, tool, policy, expected) in [
        ("priya", "refund", "PL-99312", "escalate duplicate"),
        ("priya", "refund", " pl 99312", "escalate duplicate"),
        ("priya", "refund", "", "escalate duplicate"),
        ("priya", "refund", "PL-10001", "allow"),
        ("noor", "refund", "PL-99312", "allow"),
    ] {
        let arguments = build_refund(policy, 400, "taken twice");
        assert_eq!(decide_in_new_task(&world, person, tool, arguments).await, expected, "{person} {policy}");
    }
    world.advance("61m");
    assert_eq!(decide_in_new_task(&world, "priya", "refund", build_refund("PL-99312", 400, "")).await, "allow");
}

#[tokio::test]
async fn rejection_with_no_identifier_covers_every_payment_of_its_tool() {
    let world = World::new().await;
    world.decide(&world.act(&world.open().await, "refund", build_refund("", 900, "")).await, "reject").await;
    let arguments = build_refund("PL-10001", 400, "");
    assert_eq!(decide_in_new_task(&world, "priya", "refund", arguments).await, "escalate duplicate");
}

#[tokio::test]
async fn reworded_retry_escalates_until_every_unknown_outcome_is_settled() {
    let world = World::new().await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Drop);
    let first = world.act(&task, "refund", build_refund("PL-99312", 100, "duplicate premium")).await;
    world.advance("48h");
    let task = world.open().await;
    let second = world.act(&task, "refund", build_refund("PL-99312", 99, "premium taken twice")).await;
    assert_eq!(ruling(&second), "escalate duplicate");
    assert!(text(&second["reason"]).contains(text(&first["id"])));
    assert_eq!(decide_in_new_task(&world, "priya", "refund", build_refund("PL-10001", 100, "")).await, "allow");

    world.upstream().next(Behaviour::Drop);
    assert_eq!(world.approve(&task, &second).await["state"], "unknown");
    for (unknown, expected) in [(&second, "escalate duplicate"), (&first, "allow")] {
        settle_as_not_happened(&world, unknown).await;
        assert_eq!(decide_in_new_task(&world, "priya", "refund", build_refund("PL-99312", 5, "")).await, expected);
    }
}

#[tokio::test]
async fn reworded_retry_of_a_side_effect_with_no_value_escalates() {
    let world = World::with(&[("scope = \"claims.close\"", "scope = 'claims.read'")]).await;
    world.upstream().next(Behaviour::Status(502));
    world.act(&world.open().await, "close_case", json!({"case": 7, "comment": "Done"})).await;
    for (case, expected) in [(7, "escalate duplicate"), (8, "allow")] {
        let arguments = json!({"case": case, "comment": "All done"});
        assert_eq!(decide_in_new_task(&world, "priya", "close_case", arguments).await, expected);
    }
}

#[tokio::test]
async fn reworded_retry_escalates_before_a_dead_nodes_lease_expires() {
    for is_restart in [true, false] {
        let world = World::new().await;
        let task = world.open().await;
        let _release = world.upstream().hold();
        let survivor = tokio::select! {
            _ = world.act(&task, "refund", build_refund("PL-99312", 100, "first")) => panic!("the call is held"),
            () = eventually(async || world.upstream().count() == 1) => world.crash().await,
        };
        if is_restart {
            survivor.gateway.restore_repeat_guards().await.unwrap();
        } else {
            survivor.advance("3100ms");
            survivor.sweep().await;
        }
        let retry = build_refund("PL-99312", 100, "second");
        assert_eq!(decide_in_new_task(&survivor, "priya", "refund", retry).await, "escalate duplicate");

        survivor.advance("7s");
        survivor.sweep().await;
        let first = json!({"id": recorded(&survivor.site, "dispatched").await[0]["action"]});
        settle_as_not_happened(&survivor, &first).await;
        assert_eq!(decide_in_new_task(&survivor, "priya", "refund", build_refund("PL-99312", 5, "")).await, "allow");
    }
}

#[tokio::test]
async fn store_from_before_the_guards_gains_them_at_start() {
    let world = World::new().await;
    let task = world.open().await;
    world.decide(&world.act(&task, "refund", build_refund("PL-1A", 900, "")).await, "reject").await;
    world.upstream().next(Behaviour::Drop);
    world.act(&task, "refund", build_refund("PL-2B", 100, "")).await;
    let deleting = world.site.directly(|store| {
        store.begin().unwrap();
        let mut changes = Changes::default();
        for table in ["guard_keys", "repeat_guards"] {
            let rows = store.scan(table, &[Span::all()], usize::MAX).unwrap();
            changes.rows.extend(rows.into_iter().map(|(key, _)| ((table, key), None)));
        }
        store.write(&changes, true).unwrap();
    });
    deleting.await;
    for expected in ["allow", "escalate duplicate"] {
        for policy in ["PL-1A", "PL-2B"] {
            assert_eq!(decide_in_new_task(&world, "priya", "refund", build_refund(policy, 5, "")).await, expected);
        }
        world.gateway.restore_repeat_guards().await.unwrap();
    }
}

#[tokio::test]
async fn retries_of_one_call_share_one_upstream_key() {
    for caller_key in [Some("refund-1"), None] {
        let world = World::new().await;
        let propose = async |amount| world.act(&world.open().await, "refund", refund(amount, caller_key)).await;
        world.upstream().next(Behaviour::Status(429));
        let first = propose(100).await;
        world.upstream().next(Behaviour::Status(429));
        let other_arguments = propose(200).await;
        world.upstream().next(Behaviour::Drop);
        settle_as_not_happened(&world, &propose(100).await).await;
        assert_eq!(propose(100).await["state"], "succeeded");
        let expected = [&first, &other_arguments, &first, &first].map(|action| text(&action["id"]));
        assert_eq!(list_upstream_keys(&world), expected);
        assert_eq!(recorded(&world.site, "dispatched").await.last().unwrap()["upstream_key"], first["id"]);

        if caller_key.is_none() {
            let new_call = propose(100).await;
            assert_eq!(list_upstream_keys(&world).last().unwrap(), text(&new_call["id"]));
        }
    }
}

#[tokio::test]
async fn repeated_reversal_keeps_its_upstream_key() {
    let world = World::new().await;
    let path = format!("/v1/actions/{}/compensate", text(&world.refund(&world.open().await, 5).await["id"]));
    world.upstream().next(Behaviour::Drop);
    let reversal = ok(world.post_as("laurent", &path, json!({})).await);
    settle_as_not_happened(&world, &reversal).await;
    assert_eq!(ok(world.post_as("laurent", &path, json!({})).await)["state"], "succeeded");
    assert_eq!(list_upstream_keys(&world)[1..], [text(&reversal["id"]); 2]);
}

#[tokio::test]
async fn pending_limit_is_per_person_and_notifies_the_owner_once() {
    let world = World::with(&[("steps = 100", "steps = 100\nmax_pending = 2")]).await;
    let task = world.open().await;
    for (amount, expected) in
        [(601, "escalate value_envelope"), (602, "escalate value_envelope"), (603, "deny budget"), (604, "deny budget")]
    {
        assert_eq!(ruling(&world.refund(&task, amount).await), expected);
    }
    assert_eq!(decide_in_new_task(&world, "noor", "refund", refund(600, None)).await, "escalate value_envelope");
    assert_eq!(world.notices("okonkwo").await.matches("max_pending").count(), 1);
}

#[tokio::test]
async fn outcome_that_cannot_be_recorded_is_counted_and_releases_its_lease() {
    let world = World::new().await;
    let task = world.open().await;
    let row_key = ("tasks", task.id.as_str().into());
    let replace_task_row = async |value: Option<String>| {
        let row_key: sayso_gateway::Key = row_key.clone();
        let replacing = world.site.directly(move |store| {
            store.begin().unwrap();
            let previous = store.rows(std::slice::from_ref(&row_key)).unwrap().remove(0);
            store.write(&Changes { rows: vec![(row_key, value)], ..Changes::default() }, true).unwrap();
            previous
        });
        replacing.await
    };
    let release = world.upstream().hold();
    let damage_task_row = async {
        eventually(async || world.upstream().count() == 1).await;
        let original = replace_task_row(Some("not JSON".into())).await;
        drop(release);
        original
    };
    let ((status, _), original) = tokio::join!(world.try_act(&task, "refund", refund(5, Some("k"))), damage_task_row);
    assert_eq!(status, 503);
    let get_metrics = async || world.gateway.metrics(&Human::operator(None)).await.unwrap();
    eventually(async || get_metrics().await.contains("sayso_outcome_write_failures_total 1")).await;

    replace_task_row(original).await;
    world.advance("7s");
    world.sweep().await;
    assert_eq!(world.act(&task, "refund", refund(5, Some("k"))).await["state"], "unknown");
}
