//! Idempotency keys, joining, unknown outcomes and settling.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_key_names_one_action_across_tasks_but_not_across_people() {
    let world = World::new().await;
    let (task, later, others) = (world.open().await, world.open().await, world.open_for("noor", "").await);
    let racing = join_all((0..8).map(|_| world.act(&task, "refund", refund(100, Some("k"))))).await;
    assert!(racing.iter().all(|action| action["id"] == racing[0]["id"] && action["state"] == "succeeded"));
    assert_eq!(world.get(&format!("/v1/actions/{}", text(&racing[0]["id"])), &later.token).await.0, 404);

    let reordered = r#"{"tool": "refund", "arguments": {"currency": "USD", "amount": 100.00, "policy": "PL-99312"}}"#;
    let by_header =
        world.request("POST", "/v1/actions", &later.token).header("idempotency-key", "\"k\"").body(reordered);
    assert_eq!(ok(answer(by_header).await)["result"], racing[0]["result"]);
    assert_eq!(world.try_act(&task, "refund", refund(200, Some("k"))).await.0, 409);
    assert_eq!(world.try_act(&others, "refund", refund(100, Some("k"))).await.0, 409);
    world.apply(&[(r#""claims.read", "claims.refund", "claims.close""#, "")]).await;
    assert_eq!(ruling(&world.act(&task, "refund", refund(100, Some("k"))).await), "deny scope_delegated");
    assert!(matches!(world.upstream().calls().as_slice(), [only] if only.header("idempotency-key") == racing[0]["id"]));
}

#[tokio::test]
async fn an_action_that_never_ran_frees_its_key() {
    let world = World::new().await;
    let task = world.open().await;
    assert_eq!(ruling(&world.act(&task, "refund", refund(20_000, Some("k"))).await), "deny mandate");
    world.decide(&world.act(&task, "refund", refund(600, Some("k"))).await, "reject").await;
    let other_policy = json!({"policy": "PL-10001", "amount": 100, "currency": "USD", "key": "k"});
    assert_eq!(world.act(&task, "refund", other_policy).await["state"], "succeeded");
}

#[tokio::test]
async fn with_no_key_a_retry_collects_the_one_result_and_a_later_call_is_new() {
    let world = World::new().await;
    let task = world.open().await;
    let action = world.refund(&task, 600).await;
    world.decide(&action, "approve").await;
    world.sweep().await;
    let retry = world.refund(&task, 600).await;
    assert_eq!((&retry["id"], &retry["result"]["structuredContent"]), (&action["id"], &json!({"txn": "TXN-1"})));
    assert_eq!(world.refund(&task, 600).await["state"], "pending", "an approval covers one action");
    assert_ne!(world.refund(&task, 5).await["id"], world.refund(&task, 5).await["id"]);
}

#[tokio::test]
async fn a_caller_who_hangs_up_neither_stops_the_call_nor_loses_its_result() {
    let world = World::new().await;
    let task = world.open().await;
    let (held, caller) = (world.upstream().hold(), world.gateway.authenticate(&task.token).await.unwrap());
    let caller = caller.agent(sayso_core::request::Via::Rest).unwrap();
    let proposal =
        sayso_core::call::Proposal::new("refund", sayso_core::json::Json::of(&refund(100, None)), None, None);
    tokio::select! {
        _ = world.gateway.propose(&caller, proposal.unwrap(), None) => panic!("the call is held"),
        () = eventually(async || world.upstream().count() == 1) => drop(held),
    }
    eventually(async || world.site.lines().await.last().unwrap().contains("TXN-1")).await;
    assert_eq!(world.refund(&task, 100).await["result"]["structuredContent"]["txn"], "TXN-1");
    assert_eq!(world.upstream().count(), 1);
}

#[tokio::test]
async fn a_possible_duplicate_escalates_until_the_unknown_is_settled() {
    let world = World::new().await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Drop);
    let unknown = world.act(&task, "refund", refund(400, Some("a"))).await;
    assert_eq!(ruling(&world.act(&world.open().await, "refund", refund(400, Some("b"))).await), "escalate duplicate");
    assert_eq!(ruling(&world.refund(&task, 101).await), "escalate value_envelope", "an unknown keeps its value");

    let path = format!("/v1/actions/{}/settle", text(&unknown["id"]));
    assert_eq!(world.post_as("priya", &path, json!({"happened": false})).await.0, 404);
    assert_eq!(ok(world.post_as("okonkwo", &path, json!({"happened": false})).await)["state"], "failed");
    assert_eq!(world.post_as("laurent", &path, json!({"happened": true})).await.0, 409);
    assert_eq!(world.act(&task, "refund", refund(400, Some("a"))).await["state"], "succeeded");
}

#[tokio::test]
async fn an_unknown_that_happened_can_be_found_and_reversed() {
    let world = World::new().await;
    world.upstream().next(Behaviour::Status(502));
    let path = format!("/v1/actions/{}", text(&world.refund(&world.open().await, 400).await["id"]));
    assert_eq!(world.post_as("laurent", &format!("{path}/compensate"), json!({})).await.0, 409);
    ok(world
        .post_as("laurent", &format!("{path}/settle"), json!({"happened": true, "result": {"txn": "TXN-77"}}))
        .await);
    assert!(text(&world.why("txn-77").await["text"]).contains("laurent confirmed that it took effect"));
    assert_eq!(ok(world.post_as("laurent", &format!("{path}/compensate"), json!({})).await)["state"], "succeeded");
    assert_eq!(world.upstream().calls()[1].arguments, json!({"txn": "TXN-77"}));
}

#[tokio::test]
async fn only_an_idempotent_tool_is_sent_again_and_with_the_same_key() {
    let world = World::new().await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Drop);
    assert_eq!(world.act(&task, "refund_safely", refund(300, None)).await["state"], "succeeded");
    let calls = world.upstream().calls();
    assert_eq!((calls.len(), calls[0].header("idempotency-key")), (2, calls[1].header("idempotency-key")));

    [Behaviour::Drop, Behaviour::Status(429), Behaviour::ToolError]
        .into_iter()
        .for_each(|step| world.upstream().next(step));
    let doubtful = world.act(&task, "refund_safely", refund(200, None)).await;
    assert_eq!(
        (ruling(&doubtful).as_str(), text(&doubtful["state"]), world.upstream().count()),
        ("allow", "unknown", 5)
    );
}

#[tokio::test]
async fn a_result_that_was_stored_but_not_delivered_is_still_there_to_collect() {
    let world = World::new().await;
    let task = world.open().await;
    let commits = world.disk.commits();
    world.disk.plan(1, Fault { lands: true, fatal: false });
    assert_eq!(world.try_act(&task, "refund", refund(100, None)).await.0, 503);
    eventually(async || world.disk.commits() == commits + 3).await;
    assert_eq!((&world.refund(&task, 100).await["state"], world.upstream().count()), (&json!("succeeded"), 1));
}

#[tokio::test]
async fn after_a_long_outage_even_an_idempotent_call_is_not_sent_again() {
    let world = World::new().await;
    let task = world.open().await;
    world.disk.plan(0, Fault { lands: true, fatal: true });
    assert_eq!(world.try_act(&task, "refund_safely", refund(5, Some("k"))).await.0, 503);
    let world = world.crash().await;
    world.advance("2h");
    world.sweep().await;
    assert_eq!(world.act(&task, "refund_safely", refund(5, Some("k"))).await["state"], "unknown");
    assert_eq!(world.upstream().count(), 0);
}

#[tokio::test]
async fn a_reversal_that_may_have_acted_is_repeated_only_on_purpose() {
    let world = World::new().await;
    let path = format!("/v1/actions/{}/compensate", text(&world.refund(&world.open().await, 5).await["id"]));
    world.upstream().next(Behaviour::ToolError);
    for (query, state, calls) in
        [("", "failed", 2), ("", "failed", 2), ("?again=true", "succeeded", 3), ("?again=true", "succeeded", 3)]
    {
        let reversal = ok(world.post_as("laurent", &format!("{path}{query}"), json!({})).await);
        assert_eq!((text(&reversal["state"]), world.upstream().count()), (state, calls));
    }
}

#[tokio::test]
async fn a_suspended_agent_is_told_the_state_but_not_the_result() {
    let world = World::new().await;
    let task = world.open().await;
    let read = world.read(&task).await;
    ok(world.post_as("okonkwo", "/v1/agents/resolver/suspend", json!({})).await);
    let later = world.action(&task, &read).await;
    assert_eq!((text(&later["state"]), &later["result"]), ("succeeded", &json!(null)));
}
