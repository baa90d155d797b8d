//! What spares a held call its wait: the Tasks extension, and standing permissions.

use serde_json::{Value, json};

use crate::support::*;

/// `close_case` is reviewed for its class.
const REVIEWED: Edits<'_> = &[
    ("class = \"A2\"\nscope = \"claims.close\"", "class = \"A5\"\nscope = \"claims.refund\""),
    ("steps = 100", "steps = 100\nmax_class = \"A5\""),
];

async fn grant(world: &World, by: &str, tool: &str, conditions: Value) -> (u16, Value) {
    let new = json!({"agent": "resolver", "person": "priya", "tool": tool, "conditions": conditions, "lasts": "1m"});
    world.post_as(by, "/v1/permissions", new).await
}

#[tokio::test]
async fn a_held_call_is_a_task_only_for_a_client_that_declares_them() {
    let world = World::new().await;
    let (task, tasks) = (world.open().await, json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}));
    let ask = async |task: &Task, method: &str, params: Value| {
        answer(world.stateless(task, method, params, tasks.clone())).await.1
    };
    let call = |amount| json!({"name": "refund", "arguments": refund(amount, None)});
    let held = ask(&task, "tools/call", call(1250)).await["result"].clone();
    assert_eq!(json!([held["resultType"], held["status"]]), json!(["task", "working"]));
    let id = json!({"taskId": held["taskId"]});
    assert_eq!(answer(world.stateless(&task, "tasks/get", id.clone(), json!({}))).await.1["error"]["code"], -32021);
    for method in ["tasks/get", "tasks/cancel", "tasks/update"] {
        assert_eq!(ask(&world.open().await, method, id.clone()).await["error"]["code"], -32602);
    }
    let plain = answer(world.stateless(&task, "tools/call", call(1250), json!({}))).await.1;
    assert_eq!(plain["result"]["_meta"]["dev.sayso/action"]["id"], held["taskId"]);

    world.decide(&world.action(&task, &json!({"id": held["taskId"]})).await, "approve").await;
    world.sweep().await;
    let done = ask(&task, "tasks/get", id).await["result"].clone();
    assert_eq!(json!([done["status"], done["result"]["structuredContent"]]), json!(["completed", {"txn": "TXN-1"}]));

    let id = json!({"taskId": ask(&task, "tools/call", call(900)).await["result"]["taskId"]});
    ask(&task, "tasks/cancel", id.clone()).await;
    assert_eq!(ask(&task, "tasks/get", id).await["result"]["status"], "cancelled");
    assert_eq!(ok(world.get_as("laurent", "/v1/requests").await)["requests"], json!([]));
    assert_eq!(world.upstream().count(), 1);
}

#[tokio::test]
async fn a_permission_covers_only_its_person_its_arguments_and_its_time() {
    let world = World::with(REVIEWED).await;
    let conditions = json!([{"under": {"at": "/path", "place": "/cases/eu/"}}, {"is": {"at": "/kind", "value": 1}}]);
    let granted = ok(grant(&world, "laurent", "close_case", conditions).await);
    let close = async |task: &Task, path: &str, kind: Value| {
        world.act(task, "close_case", json!({"path": path, "kind": kind})).await
    };
    let task = world.open().await;
    let allowed = close(&task, "/cases/eu/1", json!(1)).await;
    assert!(
        text(&world.why(text(&allowed["id"])).await["text"]).contains(text(&granted["id"]))
            && ruling(&allowed) == "allow"
    );
    for (path, kind) in [
        ("/cases/europe", json!(1)),
        ("/cases/eu/../us", json!(1)),
        ("/cases/eu/%2e%2e/us", json!(1)),
        ("/cases/eu", json!("1")),
    ] {
        assert_eq!(ruling(&close(&world.open().await, path, kind).await), "escalate class", "{path}");
    }
    assert_eq!(ruling(&close(&world.open_for("noor", "x").await, "/cases/eu/2", json!(1)).await), "escalate class");
    assert_eq!(ok(world.get_as("okonkwo", "/v1/permissions").await)["permissions"][0], granted);
    assert_eq!(ok(world.get_as("priya", "/v1/permissions").await)["permissions"], json!([]));
    world.advance("61s");
    assert_eq!(ruling(&close(&task, "/cases/eu/3", json!(1)).await), "escalate class");
}

#[tokio::test]
async fn only_the_guardian_grants_and_never_for_a_value() {
    let world = World::with(REVIEWED).await;
    for (by, tool, status) in [
        ("priya", "close_case", 404),
        ("okonkwo", "close_case", 404),
        ("laurent", "refund", 422),
        ("laurent", "reverse", 422),
    ] {
        assert_eq!(grant(&world, by, tool, json!([])).await.0, status, "{by} {tool}");
    }
    let forever = json!({"agent": "resolver", "tool": "close_case", "conditions": [], "lasts": "31d"});
    assert_eq!(world.post_as("laurent", "/v1/permissions", forever).await.0, 422);
}

#[tokio::test]
async fn a_permission_waives_no_rule_and_ends_with_revocation_its_guardian_or_its_tool() {
    let rule =
        "[rules.r]\nthen = 'escalate'\ncedar = 'forbid (principal, action, resource) when { context.steps > 0 };'";
    let world = World::with(&[REVIEWED, &[("# more", rule)]].concat()).await;
    let first_call = async || ruling(&world.act(&world.open().await, "close_case", json!({})).await);
    let granted = ok(grant(&world, "laurent", "close_case", json!([])).await);
    let task = world.open().await;
    assert_eq!(ruling(&world.act(&task, "close_case", json!({})).await), "allow");
    assert_eq!(ruling(&world.act(&task, "close_case", json!({})).await), "escalate rules");
    let revoke = format!("/v1/permissions/{}/revoke", text(&granted["id"]));
    assert_eq!(
        (world.post_as("priya", &revoke, json!({})).await.0, world.post_as("okonkwo", &revoke, json!({})).await.0),
        (404, 204)
    );
    assert_eq!(first_call().await, "escalate class");

    ok(grant(&world, "laurent", "close_case", json!([])).await);
    world.apply(&[("guardian = \"laurent\"", "guardian = \"noor\"")]).await;
    world.apply(&[]).await;
    assert_eq!(first_call().await, "escalate class");
    ok(grant(&world, "laurent", "close_case", json!([])).await);
    world.apply(&[("[tools.close_case]", "[tools.close_case]\nidempotent = true")]).await;
    assert_eq!(first_call().await, "escalate class");
    assert_eq!(world.site.lines().await.concat().matches("\"permission_revoked\"").count(), 2);
}

#[tokio::test]
async fn a_released_call_goes_to_one_caller_and_only_while_its_approval_is_fresh() {
    let world = Site::personal("[host]").await.start().await;
    let task = world.connection("me").await;
    let context = json!({"cwd": "/p", "project": "/p", "home": "/h", "own": []});
    let propose = async || world.act(&task, "host.shell", json!({"command": "rm x", "context": context})).await;
    for (delay, runs) in [("29m", 1), ("31m", 0)] {
        let held = propose().await;
        let request = format!("/v1/requests/{}", text(&held["request"]));
        let digest = ok(world.get_as("me", &request).await)["card"]["digest"].clone();
        ok(world
            .post_as("me", &format!("{request}/decision"), json!({"decision": "approve", "card_digest": digest}))
            .await);
        world.sweep().await;
        world.advance(delay);
        let collected = futures_util::future::join_all((0..8).map(|_| world.action(&task, &held))).await;
        assert!(collected.iter().all(|action| action["state"] == "released"));
        assert_eq!(collected.iter().filter(|action| action["may_run"] == true).count(), runs);
    }
    assert_eq!(propose().await["state"], "pending");
}
