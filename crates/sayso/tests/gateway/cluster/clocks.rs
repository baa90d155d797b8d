//! Clocks that jump, or disagree with the database's.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use sayso_core::time::{Period, Timestamp};
use sayso_gateway::{Settings, system_clock};
use serde_json::json;

use crate::support::*;

const RETENTION: Edits<'_> = &[("# more", "[evidence]\nretention = '30d'")];

/// Shifts a node's wall clock, and leaves its monotonic clock alone.
#[derive(Clone, Default)]
struct ClockOffset(Arc<AtomicI64>);

impl ClockOffset {
    fn set_days(&self, days: i64) {
        self.0.store(Period::days(days).micros(), Ordering::SeqCst);
    }

    fn apply_to(&self, settings: Settings) -> Settings {
        let offset = self.0.clone();
        let clock = settings.clock.clone();
        let clock = Arc::new(move || Timestamp::from_micros(clock().micros() + offset.load(Ordering::SeqCst)));
        Settings { clock, ..settings }
    }
}

async fn count_erased_by_retention(world: &World) -> usize {
    world.gateway.tidy().await.unwrap();
    world.gateway.apply_retention().await.unwrap().records
}

#[tokio::test]
async fn brief_clock_jump_erases_nothing_and_a_lasting_one_does() {
    let site = Site::new(RETENTION).await;
    let offset = ClockOffset::default();
    let world = site.start_with(offset.apply_to(site.settings())).await;
    let task = world.open().await;
    let messages_path = "/v1/conversations/room/messages";
    world.refund(&task, 5).await;
    ok(world.post(messages_path, &task.token, json!({"role": "user", "text": "hello"})).await);
    assert_eq!(count_erased_by_retention(&world).await, 0);

    offset.set_days(100);
    let started_during_jump = site.start_with(offset.apply_to(site.settings())).await;
    started_during_jump.token("priya").await;
    for node in [&world, &started_during_jump, &world] {
        assert_eq!(count_erased_by_retention(node).await, 0);
        world.advance("1s");
    }
    offset.set_days(0);
    assert_eq!(ok(world.get(messages_path, &task.token).await)["messages"][0]["text"], "hello");
    world.advance("10m");
    assert_eq!(count_erased_by_retention(&world).await, 0);

    offset.set_days(100);
    assert_eq!(count_erased_by_retention(&world).await, 0);
    world.advance("10m");
    assert!(count_erased_by_retention(&world).await > 0);
}

#[tokio::test]
async fn records_from_a_clock_that_was_behind_do_not_expire_earlier_records() {
    let site = Site::new(RETENTION).await;
    let offset = ClockOffset::default();
    let world = site.start_with(offset.apply_to(site.settings())).await;
    world.refund(&world.open().await, 5).await;
    offset.set_days(-100);
    for _ in 0..40 {
        world.token("priya").await;
    }
    offset.set_days(0);
    assert_eq!(count_erased_by_retention(&world).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn skewed_node_is_not_ready_erases_nothing_and_takes_over_no_lease() {
    let site = Site::new(RETENTION).await;
    let settings = Settings { clock: system_clock(), uses_database_clock: true, ..site.settings() };
    let offset = ClockOffset::default();
    let healthy = site.start_with(settings.clone()).await;
    let skewed = site.start_with(offset.apply_to(settings)).await;
    let task = healthy.open().await;
    let pending = healthy.refund(&task, 600).await;
    let held_call = healthy.upstream().hold();
    let run_skewed_node = async {
        eventually(async || healthy.upstream().count() == 1).await;
        offset.set_days(100);
        skewed.sweep().await;
        drop(held_call);
    };
    assert_eq!(tokio::join!(healthy.refund(&task, 5), run_skewed_node).0["state"], "succeeded");
    assert_eq!(recorded(&site, "outcome").await.len(), 1);
    assert_eq!(healthy.action(&task, &pending).await["state"], "pending");
    assert!(skewed.gateway.apply_retention().await.is_err() && skewed.gateway.tidy().await.is_err());
    assert_eq!(skewed.get("/readyz", "").await.0, 503);
    assert_eq!(healthy.get("/readyz", "").await.0, 200);
    offset.set_days(0);
    assert_eq!(skewed.get("/readyz", "").await.0, 200);
}
