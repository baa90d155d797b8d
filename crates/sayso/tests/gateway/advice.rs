//! Advice on a cap, and its adoption.

use serde_json::json;

use crate::support::binary::{sayso, succeeds};
use crate::support::*;

/// The usual daily cap would hold back most of what a higher cap for a task lets through.
const DAILY: (&str, &str) = ("steps = 100", "steps = 100\ndaily_cap = { A4 = '1000000 USD' }");

async fn approve_some(world: &World, count: u64, reading: &str) {
    for number in 0..count {
        let (task, amount) = (world.open().await, 600 + number * 10);
        let action = world.refund(&task, amount).await;
        world.card(&action).await;
        world.advance(reading);
        world.approve(&task, &action).await;
    }
    world.gateway.score().await.unwrap();
}

#[tokio::test]
async fn advice_needs_careful_approvals_and_a_persons_adoption_shows_in_later_stories() {
    let world = World::with(&[DAILY]).await;
    let (folder, advice) =
        (world.site.folder.path(), async || ok(world.get_as("laurent", "/v1/advice").await)["advice"].clone());
    approve_some(&world, 22, "1s").await;
    assert_eq!(advice().await, json!([]));
    approve_some(&world, 20, "10s").await;
    let found = advice().await[0].clone();
    let figures = ["to", "approved", "left_out", "reviews_saved", "added_unreviewed"].map(|name| found[name].clone());
    assert_eq!(json!(figures), json!(["770.00 USD", 20, 22, 18, "24660.00 USD"]));
    assert_eq!(ok(world.get_as("stranger", "/v1/advice").await)["advice"], json!([]));

    let adopt = |person| format!("advice adopt {} --as {person} --why 'Twenty clean reviews'", text(&found["id"]));
    assert!(sayso(folder, &adopt("laurent"), "").await.1.contains("only the owner"));
    succeeds(folder, &adopt("okonkwo")).await;
    let before = world.refund(&world.open().await, 700).await;
    assert_eq!(ruling(&before), "escalate value_envelope");
    assert!(succeeds(folder, "apply --yes").await.contains("37 would change"));
    let after = world.refund(&world.open().await, 700).await;
    assert_eq!(ruling(&after), "allow");
    let story = world.why(text(&after["id"])).await;
    assert!(
        ["okonkwo decided to raise the cap", "Twenty clean reviews", "saved 18 reviews"]
            .iter()
            .all(|said| text(&story["text"]).contains(said))
    );
    assert!(!kinds(&world.why(text(&before["id"])).await).contains(&"cap_adopted"));
}

#[tokio::test]
async fn advice_counts_all_that_the_cap_would_let_through_and_stays_below_a_refusal() {
    let world = World::new().await;
    let advice = async || {
        world.gateway.score().await.unwrap();
        ok(world.get_as("laurent", "/v1/advice").await)["advice"].clone()
    };
    approve_some(&world, 20, "10s").await;
    world.refund(&world.open().await, 650).await;
    world.advance("31m");
    world.sweep().await;
    let found = advice().await[0].clone();
    let figures = ["to", "rejected", "added_unreviewed", "tools"].map(|name| found[name].clone());
    assert_eq!(json!(figures), json!(["770.00 USD", 0, "12980.00 USD", ["refund", "refund_safely"]]));

    let task = world.open().await;
    world.approve(&task, &world.refund(&task, 1000).await).await;
    world.decide(&world.refund(&task, 600).await, "reject").await;
    assert_eq!(advice().await, json!([]));
}
