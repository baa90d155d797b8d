//! Delivering cards, and keeping them true.

mod decisions;
mod helpers;
mod outcomes;
mod secrets;

use serde_json::{Value, json};

use crate::support::*;

async fn with_note(reach: &Reach, task: &Task, note: &str) -> Value {
    let action =
        reach.act(task, "refund", json!({"policy": "PL-1", "amount": 900, "currency": "USD", "note": note})).await;
    reach.sweep().await;
    action
}

fn labels(card: &Value) -> Vec<String> {
    buttons(card).iter().map(|button| text(&button["text"]).to_owned()).collect()
}

#[tokio::test]
async fn a_card_goes_to_every_channel_and_shows_its_outcome_on_all() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 1250).await;
    assert_eq!(labels(&reach.telegram.last(LAURENT)), ["Approve", "Reject"]);
    assert!(reach.telegram.chat(555).is_empty(), "the requester gets no card");
    reach.advance("20s");
    ok(answer(reach.as_slack(&reach, &reach.slack.clicking(SLACK_ID, &reach.slack.last(), "Approve"))).await);
    reach.sweep().await;
    let (telegram, slack) = (reach.telegram.last(LAURENT), reach.slack.last()["blocks"].to_string());
    assert!(labels(&telegram).is_empty() && !slack.contains("button"));
    let (sms, email) = (reach.signed("/sms").pop().unwrap(), reach.mail.received.lock().pop().unwrap());
    for shown in [text(&telegram["text"]), &slack, text(&sms["data"]["text"]), &email] {
        assert!(shown.contains("It was approved in Slack."), "{shown}");
    }
    let story = reach.why(text(&action["id"])).await;
    assert_eq!(kinds(&story).iter().filter(|kind| **kind == "displayed").count(), 4);
    assert_eq!(recorded(&reach.site, "resolved").await[0]["fatigue"], false);

    let (late, card) = (reach.escalate(&task, 1300).await, reach.telegram.last(LAURENT));
    reach.advance("31m");
    reach.press(LAURENT, &card, "Approve").await;
    let edited = reach.telegram.chat(LAURENT).into_iter().find(|it| it["message_id"] == card["message_id"]).unwrap();
    assert!(text(&edited["text"]).ends_with("It expired, undecided.") && labels(&edited).is_empty());
    assert_eq!((reach.state(&late).await.as_str(), reach.upstream().count()), ("expired", 1));
    let stored = reach.site.everything_stored().await;
    assert!([PHONE, "laurent@example.com", BOT_TOKEN, "xoxb-1"].iter().all(|private| !stored.contains(private)));
}

#[tokio::test]
async fn a_long_argument_is_attached_whole_or_its_view_cannot_approve() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let attached = with_note(&reach, &task, &format!("{}TAIL", "😀x".repeat(6000))).await;
    assert!(reach.telegram.bot().files[0].contains("xTAIL") && reach.slack.team().files[0].contains("xTAIL"));
    assert!(text(&reach.telegram.last(LAURENT)["text"]).contains("in the file"));
    assert_eq!(labels(&reach.telegram.last(LAURENT)), ["Approve", "Reject"]);
    ok(answer(reach.as_bridge(&reach, PHONE, "yes")).await);
    assert_eq!(reach.state(&attached).await, "pending", "the bridge carries no file");
    reach.write(LAURENT, "yes").await;
    assert_eq!(reach.state(&attached).await, "approved");

    reach.telegram.bot().refuses_files = true;
    let cut = with_note(&reach, &task, &format!("{}TAIL", "y".repeat(6000))).await;
    assert_eq!(labels(&reach.telegram.last(LAURENT)), ["Reject"]);
    assert!(reach.write(LAURENT, &format!("{} yes", reach.code(&cut).await)).await.contains("cannot approve"));
    assert_eq!(reach.state(&cut).await, "pending");
    assert!(reach.slack.last()["blocks"].to_string().contains("yTAIL"));
}

#[tokio::test]
async fn markup_stays_text_and_refused_buttons_become_instructions() {
    let name = "r".repeat(100);
    let reach = Reach::new(&[
        ("[tools.refund]", &format!("[tools.{name}]\nname = 'refund'")),
        ("\"refund\",", &format!("'{name}',")),
    ])
    .await;
    let (task, note) = (reach.open().await, "a_b[c]*<d> <!channel> \u{202e}x");
    let arguments = |amount: u64| json!({"policy": "PL-1", "amount": amount, "currency": "USD", "note": note});
    reach.act(&task, &name, arguments(900)).await;
    reach.sweep().await;
    reach.press(LAURENT, &reach.telegram.last(LAURENT), "Reject").await;
    reach.advance("1m");
    (reach.telegram.bot().refuses_buttons, reach.slack.team().refuses_blocks) = (true, true);
    let action = reach.act(&task, &name, arguments(901)).await;
    reach.sweep().await;
    let (telegram, slack, code) = (reach.telegram.last(LAURENT), reach.slack.last(), reach.code(&action).await);
    assert!(text(&telegram["text"]).contains("a_b[c]*<d> <!channel> \\u{202e}x") && labels(&telegram).is_empty());
    assert!(text(&slack["text"]).contains("&lt;!channel&gt;") && text(&slack["text"]).contains(&format!("{code} yes")));
    let page = reach.request("GET", &reach.mail.link(), "").send().await.unwrap().text().await.unwrap();
    assert!(page.contains("*&lt;d&gt;"));
    assert_eq!(reach.state(&action).await, "pending");
    reach.write(LAURENT, "yes").await;
    assert_eq!(reach.upstream().count(), 1);
    assert!(text(&reach.slack.last()["text"]).ends_with("It was approved on Telegram. It ran and succeeded."));
}

#[tokio::test]
async fn a_channel_that_is_down_or_busy_is_tried_later_and_denies_nothing() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    (reach.telegram.bot().is_down, reach.slack.team().retry_after) = (true, Some(30));
    let action = reach.escalate(&task, 900).await;
    for _ in 0..20 {
        reach.advance("1s");
        reach.sweep().await;
    }
    assert_eq!(
        reach.telegram.service.seen().len(),
        1 + 2 * 4,
        "rich at once, then rich and plain after 1, 3, 7 and 15 s"
    );
    assert!(reach.slack.team().messages.is_empty() && reach.state(&action).await == "pending");
    (reach.telegram.bot().is_down, reach.telegram.bot().retry_after) = (false, Some(7));
    for (pause, cards) in [("11s", 0), ("6s", 0), ("1s", 1)] {
        reach.advance(pause);
        reach.sweep().await;
        assert_eq!(reach.telegram.chat(LAURENT).len(), cards);
    }
    assert_eq!((labels(&reach.telegram.last(LAURENT)).len(), reach.slack.team().messages.len()), (2, 1));
}

#[tokio::test]
async fn an_undelivered_card_and_an_old_button_both_survive_a_crash() {
    let mut reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let (first, card) = (reach.escalate(&task, 600).await, reach.telegram.last(LAURENT));
    reach.refund(&task, 700).await;
    reach.world = reach.crash().await;
    reach.advance("5s");
    reach.press(LAURENT, &card, "Approve").await;
    assert_eq!((text(&reach.action(&task, &first).await["state"]), reach.upstream().count()), ("succeeded", 1));
    assert!(text(&reach.telegram.last(LAURENT)["text"]).contains("700"));
}

#[tokio::test]
async fn after_a_hand_over_or_a_new_phone_the_old_card_is_dead() {
    let reach = Reach::new(&[(
        "[people.noor]",
        "[people.noor]\ntelegram = 777\nmandates = [{ scope = 'claims.refund', up_to = '2000 USD' }]",
    )])
    .await;
    let task = reach.open().await;
    let (action, old) = (reach.escalate(&task, 900).await, reach.telegram.last(LAURENT));
    reach.apply(&[("telegram = 700100", "telegram = 700200")]).await;
    reach.sweep().await;
    assert!(labels(&reach.telegram.last(LAURENT)).is_empty() && labels(&reach.telegram.last(700_200)).len() == 2);
    reach.press(LAURENT, &old, "Approve").await;
    reach.apply(&[("guardian = \"laurent\"", "guardian = \"noor\"")]).await;
    reach.press(LAURENT, &old, "Approve").await;
    assert_eq!((reach.card(&action).await, reach.upstream().count()), (Value::Null, 0));
    let page = reach.request("GET", &reach.mail.link(), "").send().await.unwrap().text().await.unwrap();
    assert!(page.contains("It was withdrawn") && !page.contains("PL-99312"));
    reach.press(777, &reach.telegram.last(777), "Approve").await;
    assert_eq!(reach.action(&task, &action).await["state"], "succeeded");
}

#[tokio::test]
async fn the_owner_hears_of_a_breach_on_their_channel() {
    let reach =
        Reach::new(&[("steps = 100", "steps = 1"), ("[people.okonkwo]", "[people.okonkwo]\ntelegram = 888")]).await;
    let task = reach.open().await;
    for _ in 0..5 {
        reach.read(&task).await;
    }
    reach.sweep().await;
    assert_eq!(reach.telegram.chat(888).len(), 1);
    assert!(text(&reach.telegram.last(888)["text"]).contains(&format!("halted in {}", task.id)));
}
