//! `sayso apply`, and the other commands that activate the file.

use sayso_gateway::Error;
use serde_json::Value;

use crate::support::binary::{sayso, succeeds};
use crate::support::*;

const OTHER_TEAM: (&str, &str) = ("# more", "[agents.other_team]\ntenant = 'eu'\nowner = 'okonkwo'");
const REVIEW_REQUIREMENT: (&str, &str) = ("steps = 100", "steps = 100\nreview_from = 'A4'");

/// The active policy has another team's agent and a review requirement, and the file has neither.
async fn start_with_stale_file() -> World {
    let world = World::new().await;
    world.apply(&[OTHER_TEAM, REVIEW_REQUIREMENT]).await;
    world
}

async fn has_other_team(world: &World) -> bool {
    world.gateway.bundle().await.unwrap().unwrap().agents.contains_key("other_team")
}

async fn get_last_actor(world: &World) -> String {
    text(&recorded(&world.site, "bundle_applied").await.last().unwrap()["by"]).to_owned()
}

#[tokio::test]
async fn stale_file_is_applied_only_with_confirmation() {
    let world = start_with_stale_file().await;
    let directory = world.site.folder.path();
    let diff = succeeds(directory, "apply --dry-run").await;
    assert!(diff.contains("- agents.other_team  (removes)"), "{diff}");
    assert!(diff.contains(r#"~ tiers.R3.review_from: "A4" -> "A5"  (may loosen)"#), "{diff}");
    let report: Value = serde_json::from_str(&succeeds(directory, "apply --dry-run --json").await).unwrap();
    assert_eq!(report["needs_confirmation"], true);
    assert_eq!(report["changes"][0]["effect"], "removes");

    for input in ["", "y\n"] {
        let (succeeded, output) = sayso(directory, "apply", input).await;
        assert!(!succeeded && output.contains("agents.other_team") && output.contains("--yes"), "{output}");
    }
    assert!(!sayso(directory, "apply --yes --as priya", "").await.0, "priya is not an admin");
    assert!(has_other_team(&world).await);

    succeeds(directory, "apply --yes --as okonkwo").await;
    assert!(!has_other_team(&world).await);
    assert_eq!(get_last_actor(&world).await, "okonkwo");
}

#[tokio::test]
async fn additions_and_tightenings_need_no_confirmation() {
    let world = World::new().await;
    let directory = world.site.folder.path();
    std::fs::write(directory.join("sayso.toml"), &world.site.edited(&[OTHER_TEAM, REVIEW_REQUIREMENT]).text).unwrap();
    assert!(succeeds(directory, "apply").await.contains("+ agents.other_team"));
    assert!(has_other_team(&world).await);
    let actor = get_last_actor(&world).await;
    assert!(actor.starts_with("user:") && actor != "user:unknown", "{actor}");
}

#[tokio::test]
async fn dry_run_creates_no_deployment() {
    let site = Site::new(&[]).await;
    succeeds(site.folder.path(), "apply --dry-run").await;
    assert!(!site.folder.path().join("data").exists());
}

#[tokio::test]
async fn confirmation_is_void_once_another_policy_is_applied() {
    let world = World::new().await;
    let bundle = world.bundle(&[REVIEW_REQUIREMENT]);
    let review = world.gateway.review(&bundle).await.unwrap();
    world.apply(&[OTHER_TEAM]).await;
    assert!(matches!(world.gateway.apply_reviewed(bundle, review, None).await, Err(Error::Conflict(_))));
    assert!(has_other_team(&world).await);
}

#[tokio::test]
async fn command_that_edits_a_stale_team_file_does_not_activate_it() {
    let world = start_with_stale_file().await;
    assert!(matches!(world.gateway.apply_edit(world.bundle(&[])).await, Err(Error::Conflict(_))));
    assert!(has_other_team(&world).await);
}

#[tokio::test]
async fn renaming_a_tool_needs_confirmation() {
    let second_upstream = "[upstreams.staging]\nmcp = '{upstream}/mcp'\ndefaults.class = 'A2'";
    let tables = format!("[upstreams.prod]\nmcp = '{{upstream}}/mcp'\ndefaults.class = 'A2'\n{second_upstream}");
    let site = Site::personal(&tables).await;
    let _world = site.start().await;
    std::fs::write(site.folder.path().join("sayso.toml"), site.text.split("[upstreams.staging]").next().unwrap())
        .unwrap();
    let diff = succeeds(site.folder.path(), "apply --dry-run").await;
    assert!(diff.contains(r#""prod_close_case" -> "close_case"  (renames a tool)"#), "{diff}");
}
