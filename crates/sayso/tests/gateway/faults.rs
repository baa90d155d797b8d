//! Upstreams and disks that fail, overload, and stopping.

use std::time::Duration;

use futures_util::future::join_all;
use sayso_core::call::Proposal;
use sayso_core::json::Json;
use sayso_core::request::Via;
use sayso_gateway::web::MAX_RESULT_BYTES;
use sayso_gateway::{Error, MAX_CALLS_PER_TOKEN};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn only_proof_of_no_effect_gives_value_back() {
    let world = World::new().await;
    for (behaviour, state, given_back) in [
        (Behaviour::Status(401), "failed", true),
        (Behaviour::RpcError(-32601, "no such method".into()), "failed", true),
        (Behaviour::RpcError(-32000, "declined".into()), "failed", false),
        (Behaviour::RpcError(-32603, "it blew up".into()), "unknown", false),
        (Behaviour::ToolError, "failed", false),
        (Behaviour::Status(504), "unknown", false),
        (Behaviour::Status(200), "unknown", false),
    ] {
        let task = world.open().await;
        world.upstream().next(behaviour);
        // A policy for each call, because one that shares an identifier with an unknown outcome escalates.
        let refund_new_policy = async |amount: u64| {
            let policy = format!("PL-{:05}", world.upstream().count());
            world.act(&task, "refund", json!({"policy": policy, "amount": amount, "currency": "USD"})).await
        };
        assert_eq!(refund_new_policy(400).await["state"], state);
        let expected_decision = if given_back { "allow" } else { "escalate value_envelope" };
        assert_eq!(ruling(&refund_new_policy(300).await), expected_decision, "{state}");
    }
}

#[tokio::test]
async fn a_call_that_never_left_is_failed_and_frees_its_key() {
    let world = World::new().await;
    let task = world.open().await;
    world.upstream().shut_down().await;
    for world in [&world, &world.site.start().await] {
        let [first, second] = [
            world.act(&task, "refund", refund(400, Some("k"))).await,
            world.act(&task, "refund", refund(450, Some("k"))).await,
        ];
        assert_eq!([&first["state"], &second["state"], &second["decision"]], ["failed", "failed", "allow"]);
    }
}

#[tokio::test]
async fn a_time_out_fails_a_read_and_leaves_a_side_effect_unknown() {
    let world = World::with(&[("audience =", "timeout = '300ms'\naudience =")]).await;
    let (task, _held) = (world.open().await, [world.upstream().hold(), world.upstream().hold()]);
    let (read, paid) = tokio::join!(world.read(&task), world.refund(&task, 5));
    assert_eq!([&read["state"], &paid["state"]], ["failed", "unknown"]);
}

#[tokio::test]
async fn an_upstream_that_closes_idle_connections_causes_no_unknowns() {
    const IDLE_MICROS: u64 = 150_000;
    let site = Site::new(&[]).await;
    site.upstream.script().idle_limit = Some(Duration::from_micros(IDLE_MICROS));
    let world = site.start().await;
    let task = world.open().await;
    // Real pauses, because the sockets' own timers are under test: each call lands around the moment of closing.
    for (amount, early) in (0..12_000).step_by(800).enumerate() {
        assert_eq!(world.refund(&task, 1 + amount as u64).await["state"], "succeeded");
        tokio::time::sleep(Duration::from_micros(IDLE_MICROS - early)).await;
    }
}

#[tokio::test]
async fn each_party_has_its_own_session_and_a_forgotten_one_is_renewed() {
    let site = Site::new(&[]).await;
    (site.upstream.script().sessions, site.upstream.script().cursor_sticks) = (Some(Vec::new()), true);
    let world = site.start().await;
    let (priya, noor) = (world.open().await, world.open_for("noor", "").await);
    for task in [&priya, &noor, &priya] {
        world.read(task).await;
    }
    let sessions: Vec<_> =
        world.upstream().calls().iter().map(|call| call.header("mcp-session-id").to_owned()).collect();
    assert!(sessions[0] == sessions[2] && sessions[0] != sessions[1]);
    world.upstream().script().sessions = Some(Vec::new());
    assert_eq!((&world.refund(&priya, 5).await["state"], world.upstream().count()), (&json!("succeeded"), 4));
}

#[tokio::test]
async fn a_large_result_passes_and_one_past_the_limit_fails_clearly() {
    let world = World::new().await;
    let task = world.open().await;
    for (size, state) in [(3_500_000, "succeeded"), (MAX_RESULT_BYTES, "failed"), (1, "succeeded")] {
        world.upstream().next(Behaviour::Result(json!({"text": "x".repeat(size)})));
        let action = world.read(&task).await;
        assert_eq!(action["state"], state);
        assert_eq!(action["reason"].as_str().is_some_and(|why| why.contains("16 MiB")), state == "failed");
    }
}

#[tokio::test]
async fn a_failing_disk_stops_dispatch_loses_no_outcome_and_needs_no_restart() {
    let world = World::new().await;
    let (task, guardian) = (world.open().await, world.token("laurent").await);
    let pending = world.refund(&task, 600).await;
    let decision = json!({"decision": "approve", "card_digest": world.card(&pending).await["digest"]});
    let disk = world.disk.clone();
    world.upstream().script().on_call = Some(Box::new(move |_| {
        disk.fail(true);
        None
    }));
    let (status, problem) = world.try_act(&task, "refund", refund(100, None)).await;
    assert!(status == 503 && text(&problem["detail"]).contains("was sent"), "{problem}");
    assert_eq!(world.try_act(&task, "refund", refund(5, None)).await.0, 503);
    assert_eq!(
        world.post(&format!("/v1/requests/{}/decision", text(&pending["request"])), &guardian, decision).await.0,
        503
    );

    world.upstream().script().on_call = None;
    world.disk.fail(false);
    assert_eq!(world.refund(&task, 100).await["result"]["structuredContent"]["txn"], "TXN-1");
    assert_eq!(world.approve(&task, &pending).await["state"], "succeeded");
    assert_eq!(world.upstream().count(), 2);
    world.gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn past_the_limit_of_calls_in_progress_more_are_refused_at_once() {
    let world = World::new().await;
    let (task, other, held) = (world.open().await, world.open().await, world.upstream().hold());
    let caller = async |task: &Task| world.gateway.authenticate(&task.token).await.unwrap().agent(Via::Rest).unwrap();
    let (callers, last) = ([caller(&task).await, caller(&world.open().await).await], caller(&other).await);
    let propose = |caller| {
        world.gateway.propose(
            caller,
            Proposal::new("refund", Json::of(&refund(5, Some("k"))), None, None).unwrap(),
            None,
        )
    };
    let crowd =
        |caller| Box::pin(tokio::task::unconstrained(join_all((0..MAX_CALLS_PER_TOKEN).map(|_| propose(caller)))));
    let [mut crowd, mut second] = [crowd(&callers[0]), crowd(&callers[1])];
    tokio::select! {
        _ = &mut crowd => panic!("the call is held"),
        () = eventually(async || world.upstream().count() == 1) => {}
    }
    assert_eq!(world.try_act(&task, "get_case", json!({})).await.0, 429);
    assert_eq!(world.read(&other).await["state"], "succeeded");
    eventually(async || {
        world.gateway.metrics(&sayso_gateway::Human::operator(None)).await.unwrap().contains("in_progress 512")
    })
    .await;
    assert!(futures_util::poll!(&mut second).is_pending());
    assert!(matches!(propose(&last).await, Err(Error::Overloaded)));
    assert_eq!(world.try_act(&other, "get_case", json!({})).await.0, 503);
    drop(held);
    assert!(crowd.await.iter().chain(&second.await).all(Result::is_ok));
    assert_eq!(world.read(&task).await["state"], "succeeded");
}

#[tokio::test]
async fn stopping_finishes_the_calls_that_are_out_and_takes_no_more() {
    let mut world = World::new().await;
    let (task, held, server) = (world.open().await, world.upstream().hold(), world.server.take().unwrap());
    let stopping = async {
        eventually(async || world.upstream().count() == 1).await;
        let refusing = async {
            eventually(async || world.get("/healthz", "").await.0 == 503).await;
            assert_eq!(world.try_act(&task, "get_case", json!({})).await.0, 503);
            drop(held);
        };
        tokio::join!(server.stop(), refusing).0.unwrap();
    };
    assert_eq!(tokio::join!(world.refund(&task, 5), stopping).0["state"], "succeeded");
    assert!(world.site.lines().await.last().unwrap().contains("TXN-1"));
}
