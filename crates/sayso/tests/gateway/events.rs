//! The stream of a person's events.

use serde_json::Value;

use crate::support::*;

async fn follow(world: &World, token: &str, after: &str) -> Events {
    Events::of(world.request("GET", "/v1/events", token).header("last-event-id", after)).await
}

async fn next(events: &mut Events) -> (String, Value) {
    let event = events.next_event().await.unwrap();
    let (id, data) = event.trim_start_matches("id: ").split_once("\ndata: ").unwrap();
    (id.to_owned(), serde_json::from_str(data).unwrap())
}

#[tokio::test]
async fn each_person_gets_only_their_own_from_any_node_and_can_resume() {
    let (one, other) = World::pair().await;
    let tokens = [one.token("laurent").await, one.token("priya").await, one.token("noor").await];
    let (mut guardian, mut requester, mut bystander) = (
        follow(&other, &tokens[0], "").await,
        follow(&other, &tokens[1], "").await,
        follow(&other, &tokens[2], "0").await,
    );
    let action = one.refund(&one.open().await, 900).await;
    let (position, created) = next(&mut guardian).await;
    assert_eq!((text(&created["type"]), &created["data"]["request"]), ("request.created", &action["request"]));
    drop(guardian);
    one.decide(&action, "approve").await;
    for wanted in ["pending", "succeeded"] {
        let (_, event) = next(&mut requester).await;
        assert!(event["data"]["state"] == wanted && !event.to_string().contains("req_"), "{event}");
    }
    assert_eq!(next(&mut follow(&one, &tokens[0], &position).await).await.1["data"]["state"], "approved");
    let own = one.refund(&one.open_for("noor", "Refund").await, 901).await;
    assert_eq!(next(&mut bystander).await.1["data"]["action"], own["id"], "nothing of anyone else's came first");
    assert_eq!(answer(one.request("GET", "/v1/events", &tokens[0]).header("last-event-id", "x")).await.0, 400);
}

#[tokio::test]
async fn who_may_hear_is_asked_at_delivery() {
    let world = World::with(&[("[people.laurent]", "[people.laurent]\nscopes = ['claims.refund']")]).await;
    let (token, revoked) = (world.token("laurent").await, world.token("laurent").await);
    let mut doomed = follow(&world, &revoked, "").await;
    world.gateway.revoke_token(&revoked).await.unwrap();
    world.refund(&world.open().await, 900).await;
    world.sweep().await;
    assert_eq!(doomed.next_event().await, None);
    let mandate = ("[people.noor]", "[people.noor]\nmandates = [{ scope = 'claims.refund', up_to = '2000 USD' }]");
    world.apply(&[("guardian = \"laurent\"", "guardian = \"noor\""), mandate]).await;
    let mut former = follow(&world, &token, "0").await;
    world.refund(&world.open_for("laurent", "Refund").await, 901).await;
    world.sweep().await;
    assert_eq!(next(&mut former).await.1["type"], "action.waiting");
}

#[tokio::test]
async fn a_reader_that_falls_behind_holds_nothing_up_and_misses_nothing() {
    let world = World::with(&[("steps = 100", "steps = 1000")]).await;
    let (task, token) = (world.open().await, world.token("laurent").await);
    let who = world.gateway.authenticate(&token).await.unwrap().human(sayso_core::request::Via::Rest).unwrap();
    let mut idle = world.gateway.feed(&who, None).await.unwrap();
    assert!(idle.next().await.unwrap().is_empty());
    for round in 0..26 {
        for amount in 0..10 {
            world.refund(&task, 600 + round * 10 + amount).await;
        }
        world.advance("31m");
        world.sweep().await;
    }
    let (first, second) = (idle.next().await.unwrap(), idle.next().await.unwrap());
    assert_eq!((first.len(), second.len()), (500, 20));
    assert!(first.iter().chain(&second).map(|(number, _)| number).is_sorted_by(|one, next| one < next));
    world.advance("8d");
    world.gateway.tidy().await.unwrap();
    assert!(world.gateway.feed(&who, Some(0)).await.unwrap().next().await.unwrap().is_empty());
}
