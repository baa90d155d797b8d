//! Several nodes on one store, and what only PostgreSQL has.

mod clocks;
mod slow_links;

use futures_util::future::join_all;
use sayso_gateway::{Gateway, Settings};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn nodes_share_budgets_keys_and_one_policy() {
    let (first, second) = World::pair().await;
    let (task, nodes) = (first.open().await, [&first, &second]);
    let calls =
        (0..24).map(|number| nodes[number % 2].act(&task, "refund", refund(120, Some(&format!("k{}", number / 2)))));
    let actions = join_all(calls).await;
    assert!(actions.chunks(2).all(|pair| pair[0]["id"] == pair[1]["id"]));
    assert_eq!(first.upstream().count(), 4);

    nodes[0].apply(&[(r#""get_case", "refund","#, r#""refund","#)]).await;
    assert_eq!(ruling(&nodes[1].read(&task).await), "deny tool_allowlisted");
    nodes[1].gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn a_waiter_on_one_node_wakes_when_another_decides() {
    let (waiting, deciding) = World::pair().await;
    let task = waiting.open().await;
    let action = waiting.refund(&task, 600).await;
    let path = format!("/v1/actions/{}?wait=300", text(&action["id"]));
    let (woken, _) = tokio::join!(waiting.get(&path, &task.token), deciding.decide(&action, "approve"));
    assert_eq!((&ok(woken)["state"], waiting.upstream().count()), (&json!("succeeded"), 1));
}

#[tokio::test]
async fn a_live_node_keeps_its_lease_and_a_dead_ones_work_is_taken_over() {
    let first = World::new().await;
    let (task, second, _held) = (first.open().await, first.site.start().await, first.upstream().hold());
    let takeover = async {
        eventually(async || first.upstream().count() == 1).await;
        for _ in 0..5 {
            first.advance("3s");
            first.sweep().await;
            second.sweep().await;
        }
        assert_eq!(first.upstream().count(), 1);
        first.disk.fail(true);
        first.advance("7s");
        second.sweep().await;
    };
    tokio::select! {
        _ = first.act(&task, "refund_safely", refund(5, Some("k"))) => panic!("the call is held"),
        () = takeover => {}
    }
    assert_eq!(second.act(&task, "refund_safely", refund(5, Some("k"))).await["state"], "succeeded");
    assert_eq!(first.upstream().count(), 2);
}

#[tokio::test]
async fn a_late_answer_outweighs_what_was_guessed_meanwhile() {
    let first = World::new().await;
    let (task, second, held) = (first.open().await, first.site.start().await, first.upstream().hold());
    let impatient = async {
        eventually(async || first.upstream().count() == 1).await;
        first.advance("7s");
        second.sweep().await;
        let unknown = second.refund(&task, 300).await;
        ok(second
            .post_as("laurent", &format!("/v1/actions/{}/settle", text(&unknown["id"])), json!({"happened": false}))
            .await);
        drop(held);
    };
    assert_eq!(tokio::join!(first.refund(&task, 300), impatient).0["state"], "succeeded");
    assert!(second.notices("laurent").await.contains("did take effect"));
    assert_eq!(ruling(&second.refund(&task, 201).await), "escalate value_envelope");
}

#[tokio::test]
async fn a_node_without_the_deployments_keys_does_not_start() {
    let world = World::new().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let error = Gateway::open(Settings { data: elsewhere.path().into(), ..world.site.settings() }).await.err().unwrap();
    assert!(error.to_string().contains("the same on every node"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn a_starting_node_does_not_undo_the_clusters_policy() {
    let world = World::new().await;
    world.apply(&[("500.00 USD", "50.00 USD")]).await;
    let started = world.site.start().await;
    assert_eq!(ruling(&started.refund(&started.open().await, 100).await), "escalate value_envelope");
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn broken_database_connections_are_replaced() {
    let user = format!("user_{:x}", rand::random::<u64>());
    sql(&format!("CREATE ROLE {user} LOGIN; CREATE SCHEMA AUTHORIZATION {user}")).await;
    let url = std::env::var("SAYSO_POSTGRES").unwrap().replace("sayso@", &format!("{user}@"));
    let world = Site::on(&format!("database = {url:?}"), &[]).await.start().await;
    let task = world.open().await;
    world.refund(&task, 400).await;
    sql(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{user}'")).await;
    assert_eq!(ruling(&world.refund(&task, 101).await), "escalate value_envelope");
    world.why("TXN-1").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn tls_verifies_the_certificate_and_the_name() {
    let url = format!("{}&sslmode=verify-full", new_postgres_schema().await.unwrap());
    let trusted = format!("database_ca = '{}/server.crt'", std::env::var("SAYSO_POSTGRES_DIR").unwrap());
    for (url, ca, opens) in
        [(url.clone(), "", false), (url.replace("localhost", "127.0.0.1"), &trusted, false), (url, &trusted, true)]
    {
        let site = Site::on(&format!("database = {url:?}\n{ca}"), &[]).await;
        let error = Gateway::open(site.settings()).await.err().map(|error| error.to_string());
        assert_eq!(error.as_ref().map(|error| error.contains("certificate")), (!opens).then_some(true), "{error:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn migrate_moves_a_deployment_whole() {
    let old = Site::on("# database", &[]).await.start().await;
    let task = old.open().await;
    let (paid, pending) = (old.act(&task, "refund", refund(400, Some("k"))).await, old.refund(&task, 600).await);
    let (lines, database) = (old.site.lines().await, format!("database = {:?}", new_postgres_schema().await.unwrap()));
    let site = old.site.edited(&[("# database", &database)]);
    let refused = Gateway::open(site.settings()).await.err().unwrap();
    assert!(refused.to_string().contains("sayso migrate"), "{refused}");

    sayso_gateway::migrate(&site.settings()).await.unwrap();
    let new = site.start().await;
    assert_eq!(site.lines().await, lines);
    assert_eq!(new.act(&task, "refund", refund(400, Some("k"))).await, paid);
    assert_eq!(ruling(&new.refund(&task, 101).await), "escalate value_envelope");
    assert_eq!(new.approve(&task, &pending).await["state"], "succeeded");
    new.why("TXN-1").await;
}
