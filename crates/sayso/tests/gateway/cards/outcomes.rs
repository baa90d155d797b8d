//! What cards and notices report after an approval.

use serde_json::{Value, json};

use super::helpers::*;
use crate::support::*;

async fn assert_every_copy_contains(reach: &Reach, action: &Value, expected: &[&str]) {
    reach.sweep().await;
    for copy in read_all_copies(reach, action).await {
        assert!(expected.iter().all(|part| copy.contains(part)), "expected {expected:?} in {copy}");
    }
}

#[tokio::test]
async fn every_copy_shows_a_success_and_email_gets_one_follow_up() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 900).await;
    reach.approve(&task, &action).await;
    assert_every_copy_contains(&reach, &action, &["It ran and succeeded."]).await;
    assert_eq!(reach.mail.received.lock().len(), 2);
    assert_eq!(reach.notices("laurent").await, "[]");
}

#[tokio::test]
async fn every_copy_shows_a_failure_and_the_guardian_is_notified() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 900).await;
    reach.upstream().next(Behaviour::RpcError(-32602, "the policy has lapsed".into()));
    assert_eq!(reach.approve(&task, &action).await["state"], "failed");
    assert_every_copy_contains(&reach, &action, &["The call failed.", "the policy has lapsed"]).await;
    assert!(reach.notices("laurent").await.contains("refund was approved, but it failed"));
    assert!(text(&reach.telegram.last(LAURENT)["text"]).starts_with("refund was approved, but it failed"));
    let request = ok(reach.get_as("laurent", &format!("/v1{}", get_request_path(&action))).await);
    assert_eq!((text(&request["state"]), text(&request["outcome"]["state"])), ("approved", "failed"));
}

#[tokio::test]
async fn every_copy_shows_a_withdrawal_and_its_reason() {
    for is_approved in [true, false] {
        let reach = Reach::new(&[]).await;
        let task = reach.open().await;
        let action = reach.escalate(&task, 900).await;
        if is_approved {
            reach.decide(&action, "approve").await;
            ok(reach.post_as("okonkwo", "/v1/agents/resolver/suspend", json!({})).await);
        } else {
            let agent = reach.gateway.authenticate(&task.token).await.unwrap().agent(sayso_core::request::Via::Rest);
            reach.gateway.cancel(&agent.unwrap(), text(&action["id"]).into()).await.unwrap();
        }
        reach.sweep().await;
        let reason = if is_approved { "suspended" } else { "the agent cancelled it" };
        assert_every_copy_contains(&reach, &action, &["withdrawn", reason]).await;
    }
}

#[tokio::test]
async fn every_copy_shows_an_unknown_outcome_and_then_its_settlement() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 900).await;
    reach.upstream().next(Behaviour::Drop);
    reach.approve(&task, &action).await;
    assert_every_copy_contains(&reach, &action, &["Its outcome is unknown"]).await;
    let path = format!("/v1/actions/{}/settle", text(&action["id"]));
    ok(reach.post_as("laurent", &path, json!({"happened": true})).await);
    assert_every_copy_contains(&reach, &action, &["It ran and succeeded."]).await;
}

#[tokio::test]
async fn failure_that_a_coding_agent_reports_is_shown_and_notified() {
    let world = Site::personal("[host]").await.start().await;
    let task = world.connection("me").await;
    let context = json!({"cwd": "/app", "project": "/app", "home": "/home/me", "own": []});
    let action = world.act(&task, "host.shell", json!({"command": "git push --force", "context": context})).await;
    ok(try_approve(&world, "me", &action["request"]).await);
    world.sweep().await;
    let path = format!("/v1{}", get_request_path(&action));
    let get_summary = async || ok(world.get_as("me", &path).await)["outcome"]["summary"].to_string();
    assert!(get_summary().await.contains("has not reported running it"));
    ok(world.post(&format!("/v1/actions/{}/report", text(&action["id"])), &task.token, json!({"failed": true})).await);
    assert!(get_summary().await.contains("reported that it failed"));
    assert!(world.notices("me").await.contains("host.shell was approved, but it failed"));
}

#[tokio::test]
async fn all_parties_are_told_when_an_approval_waits_for_entitlements() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let get_token = || issuer.token(&world.site, "ada", "handlers", json!({}));
    let opened = ok(world.post("/v1/tasks", &get_token(), json!({"agent": "resolver", "prompt": "Refund"})).await);
    let task = Task { id: text(&opened["id"]).into(), token: text(&opened["token"]).into() };
    let action = world.refund(&task, 900).await;
    world.advance("16m");
    let expected = "waiting for the identity provider to confirm the entitlements of ada";
    assert!(text(&world.decide(&action, "approve").await["reply"]).contains(expected));
    for _ in 0..3 {
        world.sweep().await;
        world.advance("6s");
    }
    assert_eq!(recorded(&world.site, "deferred").await.len(), 1);
    assert_eq!(world.notices("laurent").await.matches(expected).count(), 1);
    assert!(text(&world.card(&action).await["text"]).contains(expected));
    assert!(text(&world.action(&task, &action).await["reason"]).contains(expected));
    assert_eq!(world.try_act(&task, "get_case", json!({})).await.0, 401);

    assert!(ok(world.get("/v1/notices", &get_token()).await).to_string().contains(expected));
    world.sweep().await;
    assert_eq!(world.action(&task, &action).await["state"], "succeeded");
}
