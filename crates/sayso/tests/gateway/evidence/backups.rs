//! Backups and exports that are interrupted, corrupt, or from before manifests.

use std::path::{Path, PathBuf};

use sayso_evidence::line;
use sayso_gateway::{Changes, Database, Gateway, TABLES, restore};
use serde_json::{Value, json};

use super::high_water_mark::copy_files;
use super::{SAMPLE, verify_offline};
use crate::support::binary::{sayso, succeeds};
use crate::support::*;

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn create_backup(world: &World) -> PathBuf {
    world.refund(&world.open().await, 100).await;
    let backup = world.site.folder.path().join("backup");
    world.gateway.back_up(&backup).await.unwrap();
    backup
}

async fn assert_restore_is_refused(backup: &Path, case: &str) {
    let site = Site::new(&[]).await;
    assert!(restore(backup, &site.settings()).await.is_err(), "{case}");
    assert_eq!(list_file_names(&site.data_directory()), [""; 0], "{case}");
}

#[tokio::test]
async fn backup_with_a_missing_truncated_or_changed_file_is_refused() {
    let world = World::new().await;
    let backup = create_backup(&world).await;
    assert_eq!(list_file_names(&backup), ["backup-manifest.json", "keys.json", "sayso.db"]);
    for name in list_file_names(&backup) {
        let path = backup.join(&name);
        let original = std::fs::read(&path).unwrap();
        let mut changed = original.clone();
        changed[original.len() - 20] ^= 1;
        std::fs::remove_file(&path).unwrap();
        assert_restore_is_refused(&backup, &format!("{name} is missing")).await;
        for content in [&[], &original[..original.len() / 2], &changed] {
            std::fs::write(&path, content).unwrap();
            assert_restore_is_refused(&backup, &format!("{name} has {} bytes", content.len())).await;
        }
        std::fs::write(&path, original).unwrap();
    }
    restore(&backup, &Site::new(&[]).await.settings()).await.unwrap();
}

#[tokio::test]
async fn backup_without_a_manifest_is_refused_if_it_was_interrupted() {
    let site = Site::on("", &[]).await;
    let backup = site.folder.path().join("backup");
    copy_files(&Path::new(SAMPLE).join("data"), &backup);
    let database = backup.join("sayso.db");
    let complete = std::fs::read(&database).unwrap();
    for byte_count in [0, complete.len() / 2, complete.len() - 8192] {
        std::fs::write(&database, &complete[..byte_count]).unwrap();
        assert_restore_is_refused(&backup, &format!("{byte_count} bytes")).await;
    }
    std::fs::remove_file(&database).unwrap();
    drop(Database::Sqlite(database).connector(TABLES)().unwrap());
    assert_restore_is_refused(&backup, "the copy's transaction did not commit").await;
}

#[tokio::test]
async fn backup_directory_cannot_be_served() {
    let world = World::new().await;
    let backup = create_backup(&world).await;
    let settings = world.site.settings().in_folder(&backup);
    let get_open_error = async || Gateway::open(settings.clone()).await.err().unwrap().to_string();
    assert!(get_open_error().await.contains(&format!("sayso restore {}", backup.display())));
    assert_eq!(list_file_names(&backup).len(), 3);

    // The layout that backups had before manifests.
    std::fs::remove_file(backup.join("backup-manifest.json")).unwrap();
    std::fs::write(backup.join("sayso.journal"), [1; 8]).unwrap();
    rusqlite::Connection::open(backup.join("sayso.db")).unwrap().execute_batch("DROP TABLE log_generation").unwrap();
    assert!(get_open_error().await.contains("is a backup"));
    restore(&backup, &Site::new(&[]).await.settings()).await.unwrap();
}

#[tokio::test]
async fn failed_export_keeps_the_previous_one_and_a_rerun_removes_partial_output() {
    let world = World::new().await;
    let root = world.site.folder.path();
    std::fs::create_dir(root.join(".export.partial")).unwrap();
    std::fs::write(root.join(".export.partial/records.jsonl"), "left by a killed export").unwrap();
    world.refund(&world.open().await, 100).await;
    world.why("TXN-1").await;
    let export = world.export("export").await;
    assert_eq!(list_file_names(root), ["data", "export", "sayso.toml"]);

    world.site.execute_sql("DELETE FROM $records WHERE id = 3").await;
    for destination in ["export", "new"] {
        assert!(world.gateway.export(root.join(destination)).await.is_err());
    }
    assert_eq!(list_file_names(root), ["data", "export", "sayso.toml"]);
    assert_eq!(list_file_names(&export), ["checkpoint", "export-manifest.json", "records.jsonl"]);
    let keys = world.keys().await;
    verify_offline(&export, &keys, None).unwrap();

    std::fs::write(export.join("export-manifest.json"), "{").unwrap();
    let (has_succeeded, stderr) = sayso(root, &format!("evidence verify export --key {keys}"), "").await;
    assert!(!has_succeeded && stderr.contains("incomplete or corrupt"), "{stderr}");
}

/// Activates a copy of the bundle with a key that only a newer build would know.
async fn store_bundle_with_unknown_key(site: &Site) {
    let mut record = recorded(site, "bundle_applied").await.pop().unwrap();
    let fields = record.as_object_mut().unwrap();
    let mut content = fields["private"]["content"].clone();
    content["future_setting"] = true.into();
    fields.retain(|name, _| !["id", "commitment", "leaf_check", "private"].contains(&name.as_str()));
    site.directly(move |store| {
        let id = store.begin().unwrap().last_record + 1;
        let key = ("in_force", "only".into());
        let mut current: Value = store.rows(std::slice::from_ref(&key)).unwrap()[0].as_ref().unwrap().parse().unwrap();
        current["bundle"] = id.into();
        current["version"] = 1.into();
        let line = line::encode(id, &record, Some(([0; 16], &json!({"content": content})))).unwrap();
        let rows = vec![(key, Some(current.to_string()))];
        store.write(&Changes { appended: vec![(id, line)], rows, ..Changes::default() }, true).unwrap();
    })
    .await;
}

#[tokio::test]
async fn unloadable_policy_fails_readiness_but_not_backup_export_restore_or_apply() {
    let world = World::new().await;
    let task = world.open().await;
    let root = world.site.folder.path();
    store_bundle_with_unknown_key(&world.site).await;
    assert_eq!(world.get("/readyz", "").await.0, 503);
    world.try_act(&task, "refund", refund(5, None)).await;
    assert_eq!(world.upstream().count(), 0);

    for command in ["backup --out backup", "evidence export --out export", "evidence verify"] {
        succeeds(root, command).await;
    }
    verify_offline(&root.join("export"), &world.keys().await, None).unwrap();
    restore(&root.join("backup"), &Site::new(&[]).await.settings()).await.unwrap();

    succeeds(root, "apply --yes").await;
    assert_eq!(world.get("/readyz", "").await.0, 200);
    assert_eq!(world.refund(&world.open().await, 5).await["state"], "succeeded");
}
