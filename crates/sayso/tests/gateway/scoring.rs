//! Sampling, the four layers, blind review, and the alert on drift.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use sayso_gateway::Subject;
use serde_json::{Value, json};

use crate::support::*;

const DAILY: (&str, &str) = ("steps = 100", "steps = 100\ndaily_cap = { A4 = '1000000 USD' }");

/// It passes refunds on `GOOD` policies, until it is told to say the opposite.
async fn judged_world(more: &str) -> (World, Service, Arc<AtomicBool>) {
    let is_bad = Arc::new(AtomicBool::new(false));
    let flag = is_bad.clone();
    let judge = Service::start(move |seen| {
        let verdict = json!({"verdict": if seen.body.contains("GOOD") != flag.load(Ordering::SeqCst) { "PASS" } else { "fail" }, "reason": "As the judge sees it."});
        std::future::ready(
            Json(saying(&format!("```json\n{}\n```", json!({"action": verdict, "trajectory": verdict}))))
                .into_response(),
        )
    });
    let judge = judge.await;
    let tables = format!(
        "[models.main]\nkind = 'openai'\nurl = '{}'\nprices.small = {{ input = '1 USD', output = '4 USD' }}\n[scoring]\njudge = 'main/small'\n{more}",
        judge.url
    );
    (World::with(&[("# more", &tables), DAILY]).await, judge, is_bad)
}

async fn pay(world: &World, policy: &str) -> Value {
    // Runs are in order of time.
    world.advance("1s");
    let action =
        world.act(&world.open().await, "refund", json!({"policy": policy, "amount": 5, "currency": "USD"})).await;
    world.gateway.score().await.unwrap();
    action
}

async fn run_of(world: &World, action: &Value) -> Value {
    // A read is answered before its outcome is stored, and this write comes after that one.
    let token = world.token("okonkwo").await;
    world.gateway.score().await.unwrap();
    ok(world.get(&format!("/v1/runs/{}", text(&action["id"])), &token).await)
}

async fn review(world: &World, action: &Value, grade: &str) -> (u16, Value) {
    world
        .post_as("okonkwo", &format!("/v1/runs/{}/review", text(&action["id"])), json!({"grades": {"action": grade}}))
        .await
}

#[tokio::test]
async fn money_and_escalations_are_sampled_and_scored_once_across_nodes_and_a_crash() {
    let (world, judge, _) = judged_world("").await;
    let task = world.open().await;
    world.read(&task).await;
    let (pending, rejected) = (world.refund(&task, 800).await, world.refund(&task, 900).await);
    for amount in [1, 2, 20_000] {
        world.refund(&task, amount).await;
    }
    world.decide(&rejected, "reject").await;
    let (world, other) = (world.crash().await, world.site.start().await);
    let score = async || tokio::try_join!(world.gateway.score(), other.gateway.score()).unwrap();
    score().await;
    assert_eq!(recorded(&world.site, "scored").await.len(), 4);
    world.approve(&task, &pending).await;
    score().await;
    world.advance("1h");
    score().await;
    let scored = recorded(&world.site, "scored").await;
    assert_eq!((scored.len(), judge.seen().len()), (5, 5));
    assert_eq!((&scored[0]["judge"]["model"], text(&scored[0]["judge"]["prompt"]).len()), (&json!("main/small"), 16));
    assert_eq!(ok(world.get_as("laurent", "/v1/runs?list=candidates").await)["runs"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn code_fails_a_malformed_call_and_a_loop_and_with_no_judge_passes_no_trajectory() {
    let world = World::with(&[("# more", "[scoring]\nshare = 1")]).await;
    let task = world.open().await;
    let (first, malformed) = (world.read(&task).await, world.act(&task, "refund", json!({"amount": "much"})).await);
    let unscored = json!({"form": "pass", "action": "not scored", "trajectory": "not scored", "outcome": "not scored"});
    assert_eq!(run_of(&world, &first).await["scores"], unscored);
    assert_eq!(run_of(&world, &malformed).await["scores"]["form"], "fail");
    world.read(&task).await;
    assert!(text(&run_of(&world, &world.read(&task).await).await["notes"]["trajectory"]).contains("looped"));
    let task = world.open().await;
    for case in 0..2 {
        world.act(&task, "close_case", json!({ "case": case })).await;
    }
    assert_eq!(
        run_of(&world, &world.refund(&task, 20_000).await).await["notes"]["trajectory"],
        "It was denied 3 times."
    );
}

#[tokio::test]
async fn the_judge_sees_what_earlier_steps_were_told() {
    let (world, judge, _) = judged_world("").await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Result(json!({"status": "lapsed in March"})));
    world.read(&task).await;
    run_of(&world, &world.refund(&task, 5).await).await;
    assert!(judge.seen().iter().any(|seen| seen.body.contains("lapsed in March")));
}

#[tokio::test]
async fn polling_is_no_loop_while_the_answer_changes() {
    let world = World::with(&[("# more", "[scoring]\nshare = 1")]).await;
    let task = world.open().await;
    for status in ["queued", "running", "running", "done"] {
        world.upstream().next(Behaviour::Result(json!({ "status": status })));
        assert_eq!(run_of(&world, &world.read(&task).await).await["scores"]["trajectory"], "not scored");
    }
    world.upstream().next(Behaviour::Result(json!({"status": "running"})));
    assert_eq!(run_of(&world, &world.read(&task).await).await["scores"]["trajectory"], "fail");
}

#[tokio::test]
async fn an_outcome_is_read_when_it_is_due_or_reported() {
    let declared = "outcome = { tool = 'get_case', after = { '/paid/*' = { result = '/txn' } } }\noutcome_after = '1h'";
    let world = World::with(&[("# more", declared)]).await;
    for (paid, grade) in [("TXN-1", "pass"), ("TXN-0", "fail")] {
        let action = pay(&world, "PL-1").await;
        assert_eq!(run_of(&world, &action).await["scores"]["outcome"], "not scored");
        world.advance("61m");
        world.upstream().next(Behaviour::Result(json!({"paid": ["TXN-9", paid]})));
        assert_eq!(run_of(&world, &action).await["scores"]["outcome"], grade);
    }
    let read = world.read(&world.open().await).await;
    ok(world.post_as("okonkwo", &format!("/v1/actions/{}/outcome", text(&read["id"])), json!({"landed": false})).await);
    let scores = &run_of(&world, &read).await["scores"];
    assert_eq!([&scores["form"], &scores["outcome"]], ["pass", "fail"]);
}

#[tokio::test]
async fn a_read_never_overrules_a_report_and_follows_a_late_settlement() {
    let declared =
        "outcome = { tool = 'get_case', after = { '/paid' = { argument = '/policy' } } }\noutcome_after = '1h'";
    let world = World::with(&[("# more", declared)]).await;
    let tell = async |action: &Value, what: &str, body| {
        ok(world.post_as("okonkwo", &format!("/v1/actions/{}/{what}", text(&action["id"])), body).await)
    };
    let reported = pay(&world, "PL-1").await;
    tell(&reported, "outcome", json!({"landed": true, "note": "The bank confirmed it"})).await;
    world.advance("61m");
    assert_eq!(run_of(&world, &reported).await["notes"]["outcome"], "The bank confirmed it");
    assert_eq!(world.upstream().count(), 1);

    world.upstream().next(Behaviour::Drop);
    let unknown = pay(&world, "PL-2").await;
    tell(&unknown, "settle", json!({"happened": true})).await;
    world.advance("61m");
    world.upstream().next(Behaviour::Result(json!({"paid": "PL-2"})));
    assert_eq!(run_of(&world, &unknown).await["scores"]["outcome"], "pass");
}

#[tokio::test]
async fn calls_of_unknown_tools_and_in_a_halted_task_are_not_sampled_for_their_class() {
    let world = World::with(&[("steps = 100", "steps = 2")]).await;
    let task = world.open().await;
    world.act(&task, "refnud", json!({})).await;
    for amount in 1..5 {
        world.refund(&task, amount).await;
    }
    world.gateway.score().await.unwrap();
    assert_eq!(recorded(&world.site, "scored").await.len(), 1);
}

#[tokio::test]
async fn the_judge_stays_within_its_own_budget() {
    let (world, judge, _) = judged_world("judge_budget = '0.007 USD'").await;
    let actions = [pay(&world, "GOOD-1").await, pay(&world, "GOOD-2").await, pay(&world, "GOOD-3").await];
    assert_eq!(judge.seen().len(), 2);
    assert!(text(&run_of(&world, &actions[2]).await["notes"]["action"]).contains("budget"));
    assert!(actions.iter().all(|action| action["state"] == "succeeded"));
    world.advance("1d");
    assert_eq!(run_of(&world, &pay(&world, "GOOD-4").await).await["scores"]["action"], "hidden");
}

#[tokio::test]
async fn a_judge_that_fails_is_tried_three_times_passes_nothing_and_is_not_paid_for_refusing() {
    let (provider, scoring) = (Provider::start().await, "[scoring]\njudge = 'main/small'\njudge_budget = '0.007 USD'");
    let world = World::with(&[("# more", &provider.tables()), ("# more", scoring)]).await;
    provider.then(StatusCode::TOO_MANY_REQUESTS);
    provider.then(StatusCode::INTERNAL_SERVER_ERROR);
    let action = pay(&world, "PL-1").await;
    for _ in 0..4 {
        world.advance("2m");
        world.gateway.score().await.unwrap();
    }
    assert_eq!((provider.asked().len(), &run_of(&world, &action).await["scores"]["action"]), (3, &json!("not scored")));
}

#[tokio::test]
async fn a_reviewer_sees_the_verdict_only_after_giving_theirs_and_erasure_takes_its_words() {
    let (world, ..) = judged_world("").await;
    let (action, browser) = (pay(&world, "GOOD-1").await, world.browser("okonkwo").await);
    let id = text(&action["id"]);
    let shown = async || {
        let (page, run) = (world.page(&browser, &format!("/scores/{id}")).await.1, run_of(&world, &action).await);
        [page, run.to_string(), world.why(id).await.to_string()].map(|text| text.contains("As the judge sees it"))
    };
    assert_eq!((shown().await, &run_of(&world, &action).await["scores"]["action"]), ([false; 3], &json!("hidden")));
    assert_eq!(ok(review(&world, &action, "fail").await)["scores"]["action"], "pass");
    assert_eq!((shown().await, review(&world, &action, "pass").await.0), ([true, true, false], 409));
    world.gateway.erase(Subject::Identifier("GOOD-1".into()), false).await.unwrap();
    assert!(!world.site.lines().await.concat().contains("As the judge sees it"));
    world.gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn erasing_what_a_task_read_takes_the_notes_that_may_quote_it() {
    let (world, ..) = judged_world("").await;
    let task = world.open().await;
    world.upstream().next(Behaviour::Result(json!({"holder": "Halvorsen", "notes": "in hospital"})));
    world.read(&task).await;
    let action = world.refund(&task, 5).await;
    world.gateway.score().await.unwrap();
    let body = json!({"grades": {"action": "pass"}, "note": "She was in hospital"});
    ok(world.post_as("okonkwo", &format!("/v1/runs/{}/review", text(&action["id"])), body).await);
    world.gateway.erase(Subject::Identifier("Halvorsen".into()), false).await.unwrap();
    let lines = world.site.lines().await.concat();
    assert!(!lines.contains("As the judge sees it") && !lines.contains("hospital"));
}

/// Eighty reviews, of which every thirteenth disagrees with a good judge. Gives whether the owner was alerted.
async fn is_alerted(goes_bad_halfway: bool) -> bool {
    let (world, _judge, is_bad) = judged_world("").await;
    for number in 0..80 {
        is_bad.store(goes_bad_halfway && number >= 40 && number % 2 == 0, Ordering::SeqCst);
        let is_good = number % 3 != 0;
        let action = pay(&world, if is_good { "GOOD-1" } else { "POOR-1" }).await;
        ok(review(&world, &action, if is_good != (number % 13 == 12) { "pass" } else { "fail" }).await);
    }
    let layer = &ok(world.get_as("laurent", "/v1/agreement").await)["tenants"][0]["layers"][1];
    assert_eq!((&layer["layer"], &layer["overall"]["pairs"]), (&json!("action"), &json!(80)));
    let (is_told, alerts) =
        (world.notices("okonkwo").await.contains("judge"), recorded(&world.site, "judge_drifted").await.len());
    assert_eq!((layer["is_drifting"] == true, alerts), (is_told, is_told.into()));
    is_told
}

#[tokio::test]
async fn a_judge_that_goes_bad_halfway_raises_the_alert() {
    assert!(is_alerted(true).await);
}

#[tokio::test]
async fn a_steady_judge_raises_none() {
    assert!(!is_alerted(false).await);
}

#[tokio::test]
async fn a_backlog_reviewed_newest_first_shows_the_drift_too() {
    let ((world, _judge, is_bad), mut backlog) = (judged_world("").await, Vec::new());
    for number in 0..60 {
        is_bad.store(number >= 30, Ordering::SeqCst);
        let (policy, grade) = if number % 3 == 0 { ("POOR-1", "fail") } else { ("GOOD-1", "pass") };
        backlog.push((pay(&world, policy).await, grade));
    }
    for (action, grade) in backlog.iter().rev() {
        ok(review(&world, action, grade).await);
    }
    assert_eq!(recorded(&world.site, "judge_drifted").await.len(), 1);
}
