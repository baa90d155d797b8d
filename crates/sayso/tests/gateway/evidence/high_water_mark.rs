//! Edited, rolled-back and lost stores, and the recovery from each.

use std::path::{Path, PathBuf};

use sayso_evidence::line;
use sayso_gateway::{Gateway, Settings, TABLES, restore, restore_in_place};
use serde_json::json;

use super::{SAMPLE, verify_offline};
use crate::support::binary::{sayso, succeeds};
use crate::support::*;

const MARK_FILE: &str = "high-water-mark";

async fn execute_for_each_table(site: &Site, template: &str) {
    let statements: Vec<_> = TABLES.iter().chain(&["records"]).map(|table| template.replace("NAME", table)).collect();
    site.execute_sql(&statements.join("; ")).await;
}

async fn save_snapshot(site: &Site) {
    execute_for_each_table(site, "CREATE TABLE $snapshot_NAME AS SELECT * FROM $NAME").await;
}

async fn roll_back_to_snapshot(site: &Site) {
    execute_for_each_table(site, "DELETE FROM $NAME; INSERT INTO $NAME SELECT * FROM $snapshot_NAME").await;
}

async fn get_open_error(settings: Settings) -> String {
    Gateway::open(settings).await.err().expect("the store opened").to_string()
}

pub fn copy_files(source: &Path, destination: &Path) {
    std::fs::create_dir_all(destination).unwrap();
    for entry in std::fs::read_dir(source).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), destination.join(entry.file_name())).unwrap();
    }
}

/// Replaces a record with one whose own checks are consistent.
async fn forge_record(world: &World, id: u64) {
    world.overwrite(id, line::encode(id, &json!({"kind": "restored"}), None::<([u8; 16], &())>).unwrap()).await;
}

async fn find_first_decision(site: &Site) -> u64 {
    recorded(site, "decided").await[0]["id"].as_u64().unwrap()
}

/// The settings of a cluster node that has a copy of the keys and nothing else.
fn create_node_settings(site: &Site, name: &str) -> Settings {
    let data = site.folder.path().join(name);
    std::fs::create_dir_all(&data).unwrap();
    std::fs::copy(site.data_directory().join("keys.json"), data.join("keys.json")).unwrap();
    Settings { data, ..site.settings() }
}

/// Returns the data directory as a kill would leave it while a paid refund is in the journal alone.
async fn capture_crash_image(world: &World) -> PathBuf {
    let task = world.open().await;
    let data_directory = world.site.data_directory();
    let image = world.site.folder.path().join("image");
    let destination = image.clone();
    world.disk.set_before_held_commit(Some(Box::new(move || copy_files(&data_directory, &destination))));
    for amount in 1..=3 {
        world.refund(&task, amount).await;
    }
    world.site.lines().await;
    world.disk.set_before_held_commit(None);
    image
}

#[tokio::test]
async fn edited_log_is_never_signed_after_its_tree_is_deleted() {
    let world = World::new().await;
    world.refund(&world.open().await, 100).await;
    world.why("TXN-1").await;
    let id = find_first_decision(&world.site).await;
    forge_record(&world, id).await;
    world.site.execute_sql("DELETE FROM $sealed").await;

    let restarted = world.site.start().await;
    assert_eq!(restarted.get("/readyz", "").await.0, 503);
    world.gateway.start();
    eventually(async || world.get("/readyz", "").await.0 == 503).await;
    let output = world.site.folder.path().join("output");
    for error in [
        restarted.gateway.verify(None).await.err(),
        restarted.gateway.export(output.clone()).await.err(),
        restarted.gateway.back_up(&output).await.err(),
        restore_in_place(&world.site.settings()).await.err(),
    ] {
        assert!(error.unwrap().to_string().contains("not those that were signed"));
    }
    assert!(!output.exists());
    assert!(world.site.directly(|store| store.rows(&[("sealed", "only".into())]).unwrap()[0].is_none()).await);
}

#[tokio::test]
async fn record_that_only_an_export_signed_cannot_be_edited() {
    let world = World::new().await;
    world.refund(&world.open().await, 100).await;
    world.export("export").await;
    forge_record(&world, find_first_decision(&world.site).await).await;
    assert!(world.gateway.score().await.is_err());
    assert_eq!(world.get("/readyz", "").await.0, 503);
}

#[tokio::test]
async fn deleted_tree_of_an_intact_log_is_rebuilt() {
    let world = World::new().await;
    world.refund(&world.open().await, 100).await;
    world.why("TXN-1").await;
    let earlier_export = world.export("earlier").await;
    world.site.execute_sql("DELETE FROM $sealed").await;
    world.gateway.score().await.unwrap();
    assert_eq!(world.get("/readyz", "").await.0, 200);
    verify_offline(&world.export("later").await, &world.keys().await, Some(&earlier_export)).unwrap();
}

#[tokio::test]
async fn rollback_past_an_unsealed_payment_is_refused_until_restore() {
    let world = World::new().await;
    let task = world.open().await;
    let action = world.refund(&task, 1250).await;
    save_snapshot(&world.site).await;
    assert_eq!(world.approve(&task, &action).await["state"], "succeeded");
    roll_back_to_snapshot(&world.site).await;

    assert_eq!(world.try_act(&task, "refund", refund(5, None)).await.0, 503, "a running node notices");
    assert_eq!(world.get("/readyz", "").await.0, 503);
    for command in ["serve".into(), format!("approve {}", text(&action["request"])), "evidence verify".into()] {
        let (has_succeeded, stderr) = sayso(world.site.folder.path(), &command, "").await;
        assert!(!has_succeeded && stderr.contains("sayso restore --in-place"), "{command}: {stderr}");
    }

    assert!(succeeds(world.site.folder.path(), "restore --in-place").await.contains("Later records that are lost"));
    let restored = world.site.start().await;
    assert_eq!(restored.action(&task, &action).await["state"], "withdrawn");
    assert_eq!(restored.get("/readyz", "").await.0, 200);
    assert_eq!(recorded(&world.site, "restored").await.len(), 1);
    assert_eq!(world.upstream().count(), 1);

    roll_back_to_snapshot(&world.site).await;
    assert!(get_open_error(world.site.settings()).await.contains("predates this deployment's last restore"));
}

#[tokio::test]
async fn rolled_back_log_that_has_regrown_is_refused() {
    let world = World::new().await;
    world.refund(&world.open().await, 100).await;
    forge_record(&world, world.site.lines().await.len() as u64).await;
    assert!(get_open_error(world.site.settings()).await.contains("is not the one at the high-water mark"));
}

#[tokio::test]
async fn emptied_database_is_refused_until_a_backup_is_restored() {
    let world = World::new().await;
    let task = world.open().await;
    let backup = world.site.folder.path().join("backup");
    world.gateway.back_up(&backup).await.unwrap();
    world.refund(&task, 100).await;
    execute_for_each_table(&world.site, "DELETE FROM $NAME").await;
    assert!(get_open_error(world.site.settings()).await.contains("sayso restore BACKUP"));
    assert!(restore_in_place(&world.site.settings()).await.is_err());

    assert_eq!(restore(&backup, &world.site.settings()).await.unwrap().lost_records, Some(4));
    assert_eq!(world.site.start().await.read(&task).await["state"], "succeeded");
}

#[tokio::test]
async fn deleted_database_file_is_refused_and_not_recreated() {
    for deleted_files in [&["sayso.db"][..], &["sayso.db", MARK_FILE], &["sayso.db", "keys.json"]] {
        let site = Site::on("", &[]).await;
        succeeds(site.folder.path(), "token issue --person priya").await;
        for name in deleted_files {
            std::fs::remove_file(site.data_directory().join(name)).unwrap();
        }
        assert!(get_open_error(site.settings()).await.contains("sayso restore BACKUP"), "{deleted_files:?}");
        assert!(!site.data_directory().join("sayso.db").exists());
    }
}

#[tokio::test]
async fn missing_or_damaged_journal_is_refused_and_recoverable() {
    let world = Site::on("", &[]).await.start().await;
    let image = capture_crash_image(&world).await;
    type Damage = fn(&Path);
    let damages: [(&str, Damage); 3] = [
        ("missing", |journal| std::fs::remove_file(journal).unwrap()),
        ("emptied", |journal| std::fs::write(journal, "").unwrap()),
        ("first header", |journal| {
            let mut bytes = std::fs::read(journal).unwrap();
            bytes[4096] ^= 1;
            std::fs::write(journal, bytes).unwrap();
        }),
    ];
    for (name, damage) in damages {
        let directory = world.site.folder.path().join(name);
        copy_files(&image, &directory);
        damage(&directory.join("sayso.journal"));
        let settings = world.site.settings().in_folder(&directory);
        assert!(get_open_error(settings.clone()).await.contains("sayso restore --in-place"), "{name}");
        assert!(restore_in_place(&settings).await.unwrap().lost_records > Some(0), "{name}");
        Gateway::open(settings).await.unwrap().verify(None).await.unwrap();
    }
    Gateway::open(world.site.settings().in_folder(&image)).await.expect("the undamaged image opens");
}

#[tokio::test]
async fn missing_journal_is_refused_after_a_crash_even_if_the_mark_lags() {
    let world = Site::on("", &[]).await.start().await;
    let lagging_mark = std::fs::read(world.site.data_directory().join(MARK_FILE)).unwrap();
    let image = capture_crash_image(&world).await;
    std::fs::write(image.join(MARK_FILE), lagging_mark).unwrap();
    std::fs::remove_file(image.join("sayso.journal")).unwrap();
    for _attempt in 0..2 {
        assert!(get_open_error(world.site.settings().in_folder(&image)).await.contains("sayso.journal is missing"));
    }
}

#[tokio::test]
async fn journal_is_not_needed_after_a_clean_exit() {
    let site = Site::on("", &[]).await;
    succeeds(site.folder.path(), "token issue --person priya").await;
    std::fs::remove_file(site.data_directory().join("sayso.journal")).unwrap();
    succeeds(site.folder.path(), "evidence verify").await;
}

#[tokio::test]
async fn deleted_or_edited_mark_is_refused_until_restore() {
    let world = Site::on("", &[]).await.start().await;
    let path = world.site.data_directory().join(MARK_FILE);
    let edited = std::fs::read_to_string(&path).unwrap().replace("\"generation\":0", "\"generation\":1");
    for content in [Some(edited.as_str()), Some(""), None] {
        content.map_or_else(|| std::fs::remove_file(&path), |content| std::fs::write(&path, content)).unwrap();
        let error = get_open_error(world.site.settings()).await;
        assert!(error.contains(MARK_FILE) && error.contains("sayso restore --in-place"), "{error}");
        restore_in_place(&world.site.settings()).await.unwrap();
        Gateway::open(world.site.settings()).await.unwrap();
    }
}

#[tokio::test]
async fn forged_generation_does_not_supersede_the_mark() {
    let world = World::new().await;
    world.site.execute_sql("UPDATE $log_generation SET value = replace(value, ':0,', ':7,')").await;
    assert!(get_open_error(world.site.settings()).await.contains("generation was edited"));
}

#[tokio::test]
async fn deployment_without_a_mark_gains_one() {
    let site = Site::on("", &[]).await;
    copy_files(&Path::new(SAMPLE).join("data"), &site.data_directory());
    let gateway = Gateway::open(site.settings()).await.unwrap();
    gateway.check_readiness().await.unwrap();
    site.execute_sql("DELETE FROM $sealed; DELETE FROM $records WHERE id > 80").await;
    assert!(get_open_error(site.settings()).await.contains("high-water mark is at record 90"));
}

#[tokio::test]
async fn concurrent_first_starts_all_open() {
    let site = Site::new(&[]).await;
    let command = || succeeds(site.folder.path(), "evidence key");
    let keys = futures_util::future::join_all((0..4).map(|_| command())).await;
    assert!(keys.iter().all(|key| *key == keys[0]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn restore_on_one_node_supersedes_the_marks_of_the_others() {
    let first = World::new().await;
    let second_settings = create_node_settings(&first.site, "second");
    let second = first.site.start_with(second_settings.clone()).await;
    let task = first.open().await;
    save_snapshot(&first.site).await;
    second.refund(&task, 100).await;
    first.why("TXN-1").await;
    roll_back_to_snapshot(&first.site).await;
    for settings in [first.site.settings(), second_settings.clone()] {
        assert!(get_open_error(settings).await.contains("sayso restore"));
    }
    restore_in_place(&first.site.settings()).await.unwrap();
    first.site.start_with(second_settings).await.gateway.check_readiness().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn tree_of_another_node_is_accepted_only_if_it_extends_the_mark() {
    let first = World::new().await;
    let second = first.site.start_with(create_node_settings(&first.site, "second")).await;
    let task = first.open().await;
    for (amount, node) in (1..).zip([&first, &second, &second, &first, &second]) {
        node.refund(&task, amount).await;
        node.gateway.score().await.unwrap();
    }
    first.site.start().await.gateway.check_readiness().await.unwrap();

    forge_record(&first, find_first_decision(&first.site).await).await;
    first.site.execute_sql("DELETE FROM $sealed").await;
    let unmarked = first.site.start_with(create_node_settings(&first.site, "third")).await;
    unmarked.read(&task).await;
    unmarked
        .gateway
        .back_up(&first.site.folder.path().join("backup"))
        .await
        .expect("nothing stops a node without a mark");
    assert!(first.gateway.score().await.is_err());
    assert!(first.site.start().await.gateway.check_readiness().await.is_err());
}
