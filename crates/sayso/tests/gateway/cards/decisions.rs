//! Text that accompanies a decision, approvals that cannot run, and fatigue.

use serde_json::{Value, json};

use super::helpers::*;
use crate::support::*;

const NOOR_WITH_LOW_MANDATE: (&str, &str) =
    ("[people.noor]", "[people.noor]\nmandates = [{ scope = 'claims.refund', up_to = '1000 USD' }]");

async fn ask_question(reach: &Reach, task: &Task) -> Value {
    let question = json!({"question": "How many copies?", "options": ["All", "None\r\nat all"]});
    let action = reach.act(task, "ask_guardian", question).await;
    reach.sweep().await;
    action
}

async fn get_answer(reach: &Reach, task: &Task, action: &Value) -> Value {
    reach.action(task, action).await["result"]["structuredContent"]["answer"].clone()
}

async fn hand_over(world: &World, to: &str) -> (u16, Value) {
    world.post_as("okonkwo", "/v1/agents/resolver/hand-over", json!({ "to": to })).await
}

async fn get_pending_request_id(world: &World, person: &str) -> Value {
    ok(world.get_as(person, "/v1/requests").await)["requests"][0]["id"].clone()
}

#[tokio::test]
async fn text_typed_on_a_form_is_delivered_verbatim() {
    let reach = Reach::new(&[("tools = [", "tools = ['ask_guardian', ")]).await;
    let task = reach.open().await;
    let browser = reach.browser("laurent").await;
    for (form, expected) in [
        ("decision=answer&answer=1", "1"),
        ("decision=answer&answer=all.", "all."),
        ("option=None%0D%0Aat+all&answer=", "None\r\nat all"),
    ] {
        let action = ask_question(&reach, &task).await;
        assert_eq!(reach.submit(&browser, &get_request_path(&action), form).await, 303);
        assert_eq!(get_answer(&reach, &task, &action).await, expected);
    }
    let action = ask_question(&reach, &task).await;
    assert_eq!(post_email_form(&reach, "text=1").await, 200);
    assert_eq!(get_answer(&reach, &task, &action).await, "1");
}

#[tokio::test]
async fn text_beside_an_option_or_a_skip_is_refused() {
    let reach = Reach::new(&[("tools = [", "tools = ['ask_guardian', ")]).await;
    let task = reach.open().await;
    let browser = reach.browser("laurent").await;
    let action = ask_question(&reach, &task).await;
    for form in ["option=All&answer=if+signed", "decision=skip&answer=ask+Noor", "option=Another"] {
        assert_eq!(reach.submit(&browser, &get_request_path(&action), form).await, 422, "{form}");
    }
    for body in [
        json!({"decision": "answer", "answer": "All", "reason": "if signed"}),
        json!({"decision": "skip", "reason": "ask Noor"}),
        json!({"decision": "reject", "reason": "ask Noor"}),
    ] {
        assert_eq!(post_decision(&reach, &action, body.clone()).await.0, 422, "{body}");
    }
    for form in ["choice=0&text=if+signed", "choice=s&text=ask+Noor", "choice=r&text=ask+Noor"] {
        assert_eq!(post_email_form(&reach, form).await, 422, "{form}");
    }
    assert_eq!(reach.state(&action).await, "pending");
    reach.write(LAURENT, &format!("{} 1, if signed", reach.code(&action).await)).await;
    assert_eq!(get_answer(&reach, &task, &action).await, "1, if signed");
}

#[tokio::test]
async fn approval_with_a_condition_is_refused_on_every_interface() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 900).await;
    let digest = reach.card(&action).await["digest"].clone();
    let browser = reach.browser("laurent").await;
    for field in ["reason", "answer"] {
        let body = json!({"decision": "approve", "card_digest": digest, field: "only 500"});
        assert_eq!(post_decision(&reach, &action, body).await.0, 422);
        let form = format!("decision=approve&card_digest={}&{field}=only+500", text(&digest));
        assert_eq!(reach.submit(&browser, &get_request_path(&action), &form).await, 422);
    }
    assert_eq!(post_email_form(&reach, "choice=a&text=only+500").await, 422);
    reach.write(LAURENT, "yes, only 500").await;
    ok(answer(reach.as_bridge(&reach, PHONE, "yes, only 500")).await);
    ok(answer(reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, "yes, only 500"))).await);
    assert_eq!(reach.state(&action).await, "pending");

    let rejection = format!("{} no, see <https://wiki.test/limits|the limits>", reach.code(&action).await);
    ok(answer(reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, &rejection))).await);
    assert_eq!(reach.action(&task, &action).await["reason"], "see the limits (https://wiki.test/limits)");
}

#[tokio::test]
async fn hand_over_to_a_person_without_a_mandate_is_refused() {
    let mandate_in_euros = "[people.priya]\nmandates = [{ scope = 'claims.refund', up_to = '9000 EUR' }]";
    let world = World::with(&[("[people.priya]", mandate_in_euros)]).await;
    for person in ["noor", "priya"] {
        let (status, problem) = hand_over(&world, person).await;
        let expected = format!("{person} holds no mandate for claims.refund in USD");
        assert!(status == 422 && text(&problem["detail"]).contains(&expected), "{problem}");
    }
    let action = world.refund(&world.open().await, 900).await;
    assert_eq!(get_pending_request_id(&world, "laurent").await, action["request"]);
}

#[tokio::test]
async fn approval_above_the_new_guardians_mandate_is_refused_and_stays_pending() {
    let world = World::with(&[NOOR_WITH_LOW_MANDATE]).await;
    let task = world.open().await;
    let action = world.refund(&task, 1250).await;
    ok(hand_over(&world, "noor").await);
    let (status, problem) = try_approve(&world, "noor", &get_pending_request_id(&world, "noor").await).await;
    assert!(status == 422 && text(&problem["detail"]).contains("noor may approve 1000"), "{problem}");

    ok(hand_over(&world, "laurent").await);
    ok(try_approve(&world, "laurent", &get_pending_request_id(&world, "laurent").await).await);
    world.sweep().await;
    assert_eq!(world.action(&task, &action).await["state"], "succeeded");
}

#[tokio::test]
async fn approval_that_a_policy_change_would_void_is_refused_and_stays_pending() {
    let world = World::new().await;
    let task = world.open().await;
    let action = world.refund(&task, 1250).await;
    for (from, to, guardian, expected) in [
        ("10000.00 USD", "1000.00 USD", "laurent", "may approve 1000.00 USD"),
        ("2099-12-31", "2020-01-01", "laurent", "has expired"),
        ("# more", "rationale = true", "laurent", "changed after it was decided"),
        (r#"guardian = "laurent""#, r#"guardian = "noor""#, "noor", "noor holds no mandate"),
    ] {
        world.apply(&[(from, to)]).await;
        let (status, problem) = try_approve(&world, guardian, &get_pending_request_id(&world, guardian).await).await;
        assert!(status == 422 && text(&problem["detail"]).contains(expected), "{problem}");
        world.sweep().await;
        assert_eq!(world.action(&task, &action).await["state"], "pending");
    }
    world.apply(&[]).await;
    ok(try_approve(&world, "laurent", &get_pending_request_id(&world, "laurent").await).await);
    world.sweep().await;
    assert_eq!(world.action(&task, &action).await["state"], "succeeded");
}

#[tokio::test]
async fn approvals_that_have_not_run_yet_count_against_the_mandate() {
    let world = World::new().await;
    let task = world.open().await;
    let first = world.refund(&task, 6000).await;
    let second = world.refund(&task, 6001).await;
    ok(try_approve(&world, "laurent", &first["request"]).await);
    assert_eq!(try_approve(&world, "laurent", &second["request"]).await.0, 422);
}

#[tokio::test]
async fn refused_button_press_is_explained_on_its_channel() {
    let reach = Reach::new(&[]).await;
    let action = reach.escalate(&reach.open().await, 1250).await;
    ok(reach.post_as("okonkwo", "/v1/agents/resolver/suspend", json!({})).await);
    ok(answer(reach.as_slack(&reach, &reach.slack.clicking(SLACK_ID, &reach.slack.last(), "Approve"))).await);
    reach.press(LAURENT, &reach.telegram.last(LAURENT), "Approve").await;
    for message in [reach.slack.last(), reach.telegram.last(LAURENT)] {
        assert!(text(&message["text"]).contains("stays pending") && text(&message["text"]).contains("suspended"));
    }
    assert_eq!(reach.state(&action).await, "pending");
}

#[tokio::test]
async fn fatigue_is_timed_from_the_display_on_the_deciding_channel() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let browser = reach.browser("laurent").await;
    for (index, (reading_time, is_fatigue)) in [("250ms", true), ("20s", false)].into_iter().enumerate() {
        let action = reach.escalate(&task, 900).await;
        let digest = reach.card(&action).await["digest"].clone();
        reach.advance("5m");
        reach.page(&browser, &get_request_path(&action)).await;
        reach.advance(reading_time);
        let form = format!("decision=approve&card_digest={}", text(&digest));
        assert_eq!(reach.submit(&browser, &get_request_path(&action), &form).await, 303);
        let record = &recorded(&reach.site, "resolved").await[index];
        assert_eq!((text(&record["shown_for"]), &record["fatigue"]), (reading_time, &json!(is_fatigue)));
        reach.sweep().await;
        reach.action(&task, &action).await;
    }
}
