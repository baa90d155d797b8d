//! Writers that are blocked by a frozen node, or slowed by their link to the database.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// Starts a proxy to the test database that limits each connection's uploads. Returns `database_url` through it.
async fn start_throttling_proxy(database_url: &str, bytes_per_second: usize) -> String {
    let mut url: url::Url = database_url.parse().unwrap();
    let database_port = url.port().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let relay_connection = move |mut client: TcpStream| async move {
        let mut server = TcpStream::connect(("127.0.0.1", database_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut client_reader, mut client_writer) = client.split();
        let (mut server_reader, mut server_writer) = server.split();
        let upload = async {
            let mut buffer = vec![0; 256 << 10];
            while let byte_count @ 1.. = client_reader.read(&mut buffer).await? {
                server_writer.write_all(&buffer[..byte_count]).await?;
                tokio::time::sleep(Duration::from_secs_f64(byte_count as f64 / bytes_per_second as f64)).await;
            }
            std::io::Result::Ok(())
        };
        tokio::select! {
            outcome = upload => outcome,
            outcome = tokio::io::copy(&mut server_reader, &mut client_writer) => outcome.map(drop),
        }
    };
    // A thread of its own, because opening a store blocks the test's runtime.
    let listener = listener.into_std().unwrap();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_connection(client));
            }
        });
    });
    url.into()
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn large_results_over_a_slow_link_are_recorded_as_callers_saw_them() {
    const CALL_COUNT: usize = 8;
    let url = start_throttling_proxy(&new_postgres_schema().await.unwrap(), 2 << 20).await;
    let world = Site::on(&format!("database = {url:?}"), &[]).await.start().await;
    let task = world.open().await;
    for _ in 0..CALL_COUNT {
        world.upstream().next(Behaviour::Result(json!({"text": " ".repeat(1 << 20)})));
    }
    let actions = join_all((0..CALL_COUNT).map(|_| world.read(&task))).await;
    assert!(actions.iter().all(|action| action["state"] == "succeeded"));
    let outcomes = recorded(&world.site, "outcome").await;
    assert_eq!(outcomes.iter().map(|outcome| text(&outcome["state"])).collect::<Vec<_>>(), ["succeeded"; CALL_COUNT]);
}

#[tokio::test]
async fn node_that_freezes_with_the_write_lock_loses_only_its_own_calls() {
    let site = Site::new(&[]).await;
    let frozen = site.start().await;
    let healthy = site.start().await;
    let observer = site.start().await;
    let tasks = [frozen.open().await, healthy.open().await];
    let _frozen_call = site.upstream.hold();
    let healthy_call = site.upstream.hold();

    let run_healthy_call = async {
        eventually(async || site.upstream.count() == 1).await;
        healthy.refund(&tasks[1], 6).await
    };
    let run_freeze = async {
        eventually(async || site.upstream.count() == 2).await;
        // No node could renew for 9 s. The observer then gets the lock first.
        frozen.advance("9s");
        observer.gateway.start();
        tokio::time::sleep(Duration::from_millis(300)).await;
        healthy.sweep().await;
        eventually(async || !recorded(&site, "outcome").await.is_empty()).await;
        drop(healthy_call);
    };
    let healthy_action = tokio::select! {
        _ = frozen.refund(&tasks[0], 5) => panic!("the frozen node's call is held"),
        (action, ()) = async { tokio::join!(run_healthy_call, run_freeze) } => action,
    };
    let outcomes = recorded(&site, "outcome").await;
    let list_states = |task: &Task| -> Vec<&str> {
        outcomes.iter().filter(|outcome| outcome["task"] == task.id).map(|outcome| text(&outcome["state"])).collect()
    };
    assert_eq!(healthy_action["state"], "succeeded");
    assert_eq!(list_states(&tasks[0]), ["unknown"]);
    assert_eq!(list_states(&tasks[1]), ["succeeded"]);
}
