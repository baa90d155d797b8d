//! Budgets, halting, implicit tasks, suspension and tokens.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_breach_halts_the_task_withdraws_its_requests_and_tells_the_owner() {
    let world = World::with(&[("steps = 100", "steps = 2")]).await;
    let task = world.open().await;
    let (path, pending) = (format!("/v1/tasks/{}", task.id), world.refund(&task, 1250).await);
    assert_eq!(world.refund(&task, 1250).await["id"], pending["id"], "joining is not a step");
    assert_eq!(ruling(&world.act(&task, "nonsense", json!({})).await), "deny tool_allowlisted");
    assert_eq!(ruling(&world.read(&task).await), "deny budget", "a denied proposal is a step");
    assert_eq!(ok(world.get_as("priya", &path).await)["state"], "halted");
    assert_eq!(world.action(&task, &pending).await["state"], "withdrawn");
    assert_eq!(world.decide(&pending, "approve").await["status"], "stale_ignored");
    assert!(world.notices("okonkwo").await.contains("2 steps"));

    assert_eq!(world.post_as("noor", &format!("{path}/resume"), json!({})).await.0, 404);
    assert_eq!(ok(world.post_as("okonkwo", &format!("{path}/resume"), json!({})).await)["state"], "open");
    assert_eq!(ruling(&world.read(&task).await), "allow");
}

#[tokio::test]
async fn the_wall_clock_stops_while_a_person_decides() {
    let world = World::new().await;
    let task = world.open().await;
    world.advance("100s");
    let action = world.refund(&task, 1250).await;
    world.advance("20m");
    assert_eq!(world.approve(&task, &action).await["state"], "succeeded");
    world.advance("19s");
    assert_eq!(ruling(&world.read(&task).await), "allow");
    world.advance("1s");
    assert_eq!(ruling(&world.read(&task).await), "deny budget");
}

#[tokio::test]
async fn parallel_calls_cannot_overshoot_the_cap() {
    let world = World::new().await;
    let task = world.open().await;
    let actions =
        join_all((0..20).map(|number| world.act(&task, "refund", refund(120, Some(&format!("k{number}")))))).await;
    assert_eq!(actions.iter().filter(|action| action["decision"] == "allow").count(), 4);
    assert_eq!(world.upstream().count(), 4);
}

#[tokio::test]
async fn the_daily_cap_spans_tasks_and_the_last_24_hours() {
    let world = World::with(&[("steps = 100", "daily_cap = { A4 = '900 USD' }")]).await;
    for expected in ["allow", "allow", "escalate value_envelope"] {
        assert_eq!(ruling(&world.refund(&world.open().await, 450).await), expected);
        world.advance("7h");
    }
    assert_eq!(ruling(&world.refund(&world.open_for("noor", "").await, 450).await), "allow", "another person's day");
    world.advance("4h");
    assert_eq!(ruling(&world.refund(&world.open().await, 450).await), "allow");
}

#[tokio::test]
async fn a_connection_keeps_one_task_until_it_idles_and_cannot_escape_a_halt() {
    let world = World::with(&[("steps = 100", "steps = 2")]).await;
    let connection = world.connection("priya").await;
    let first = world.read(&connection).await;
    world.advance("29m");
    assert_eq!(world.read(&connection).await["task"], first["task"], "time between calls is not wall clock");
    world.advance("30m");
    let second = world.read(&connection).await;
    assert_ne!(second["task"], first["task"]);
    assert_eq!(world.action(&connection, &first).await["state"], "succeeded");

    world.read(&connection).await;
    assert_eq!(ruling(&world.read(&connection).await), "deny budget");
    world.advance("2d");
    let world = world.crash().await;
    assert_eq!(ruling(&world.read(&connection).await), "deny budget");
    ok(world.post_as("priya", &format!("/v1/tasks/{}/resume", text(&second["task"])), json!({})).await);
    assert_eq!(ruling(&world.read(&connection).await), "allow");
}

#[tokio::test]
async fn closing_a_task_withdraws_nothing() {
    let world = World::new().await;
    let task = world.open().await;
    let action = world.refund(&task, 1250).await;
    assert_eq!(ok(world.post_as("priya", &format!("/v1/tasks/{}/close", task.id), json!({})).await)["state"], "closed");
    assert_eq!(ruling(&world.read(&task).await), "deny budget");
    assert_eq!(world.approve(&task, &action).await["state"], "succeeded");
}

#[tokio::test]
async fn only_a_registered_unexpired_unsuspended_agent_of_the_tenant_works() {
    let world = World::new().await;
    let task = world.open().await;
    let opens = async |person, agent| world.post_as(person, "/v1/tasks", json!({"agent": agent})).await.0;
    assert_eq!([opens("priya", "nobody").await, opens("stranger", "resolver").await], [403, 403]);

    assert_eq!(world.post_as("stranger", "/v1/agents/resolver/suspend", json!({})).await.0, 404);
    ok(world.post_as("laurent", "/v1/agents/resolver/suspend", json!({})).await);
    assert_eq!(
        (ruling(&world.read(&task).await).as_str(), opens("priya", "resolver").await),
        ("deny scope_delegated", 403)
    );
    assert_eq!(world.post_as("laurent", "/v1/agents/resolver/resume", json!({})).await.0, 404);
    ok(world.post_as("okonkwo", "/v1/agents/resolver/resume", json!({})).await);
    assert_eq!(ruling(&world.read(&task).await), "allow");

    world.apply(&[("2099-12-31", "2020-01-01")]).await;
    assert_eq!(
        (ruling(&world.read(&task).await).as_str(), opens("priya", "resolver").await),
        ("deny scope_delegated", 403)
    );
}

#[tokio::test]
async fn egress_bounds_upstreams_and_redirects_are_not_followed() {
    let world = World::new().await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Status(307));
    assert_eq!((&world.read(&task).await["state"], world.upstream().count()), (&json!("failed"), 1));
    world.apply(&[(r#"egress = ["127.0.0.1"]"#, r#"egress = ["*.example.com"]"#)]).await;
    assert_eq!(ruling(&world.read(&task).await), "deny tool_allowlisted");
}

#[tokio::test]
async fn tokens_are_stored_hashed_expire_and_are_revoked_at_once() {
    let world = World::new().await;
    let (revoked, expiring) = (world.connection("priya").await, world.connection("priya").await);
    world.read(&revoked).await;
    world.read(&expiring).await;
    assert!(!world.site.everything_stored().await.contains(&revoked.token[8..]));
    world.site.start().await.gateway.revoke_token(&revoked.token).await.unwrap();
    assert_eq!(world.try_act(&revoked, "get_case", json!({})).await.0, 401);
    world.advance("30d");
    assert_eq!(world.try_act(&expiring, "get_case", json!({})).await.0, 401);
    assert_eq!(world.upstream().count(), 2);
}
