//! What a guardian's presses and words decide, and what anyone else's do not.

use serde_json::{Value, json};

use crate::support::*;

async fn reply(world: &World, person: &str, words: &str) -> String {
    text(&ok(world.post_as(person, "/v1/replies", json!({"text": words})).await)["status"]).to_owned()
}

/// Escalates a refund, reads its card over the API, and gives the action with the request's code.
async fn shown(world: &World, task: &Task, amount: u64) -> (Value, String) {
    let action = world.refund(task, amount).await;
    let request = ok(world.get_as("laurent", &format!("/v1/requests/{}", text(&action["request"]))).await);
    (action, text(&request["code"]).to_owned())
}

#[tokio::test]
async fn only_an_explicit_yes_approves_however_it_is_formatted() {
    let world = World::new().await;
    let task = world.open().await;
    let (_, code) = shown(&world, &task, 600).await;
    for words in
        ["CODE don't", "CODE what is this?", "yes but only 500", "not yet", "yes?", "CODE", "", "no problem", "why?"]
    {
        assert_eq!(reply(&world, "laurent", &words.replace("CODE", &code)).await, "unclear", "{words}");
    }
    assert_eq!(reply(&world, "laurent", "no").await, "applied");
    for (amount, words) in
        (601..).zip(["YES", " yes! ", "*code* approve", "\u{feff}Go ahead.\r\n", "approve code", "👍"])
    {
        let (action, code) = shown(&world, &task, amount).await;
        assert_eq!(reply(&world, "laurent", &words.replace("code", &code.to_lowercase())).await, "applied", "{words}");
        world.sweep().await;
        assert_eq!(world.action(&task, &action).await["state"], "succeeded");
    }
}

#[tokio::test]
async fn a_bare_yes_decides_only_when_it_can_mean_just_one_request() {
    let world = World::new().await;
    let task = world.open().await;
    assert_eq!(reply(&world, "laurent", "yes").await, "no_request");
    let unread = world.refund(&task, 600).await;
    assert_eq!(reply(&world, "laurent", "yes").await, "unclear");
    shown(&world, &task, 600).await;
    let (second, _) = shown(&world, &task, 700).await;
    assert_eq!(reply(&world, "laurent", "yes").await, "unclear");
    world.decide(&unread, "reject").await;
    assert_eq!(reply(&world, "laurent", "yes").await, "unclear", "another was resolved elsewhere just now");
    // The second runs out, and is not swept.
    world.advance("40m");
    let (third, code) = shown(&world, &task, 800).await;
    assert_eq!(reply(&world, "laurent", "yes").await, "applied");
    assert_eq!(reply(&world, "laurent", &format!("{code} no")).await, "stale_ignored");
    world.sweep().await;
    assert_eq!(world.action(&task, &second).await["state"], "expired");
    assert_eq!(world.action(&task, &third).await["state"], "succeeded");
    assert_eq!(world.upstream().count(), 1);
}

#[tokio::test]
async fn the_reader_explains_and_passes_on_a_reason() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 1250).await;
    assert!(reach.write(LAURENT, "why?").await.contains("500.00 USD"));
    assert!(reach.write(LAURENT, "what is this?").await.contains("PL-99312"));
    assert!(reach.write(LAURENT, "/yes").await.contains("PL-99312"), "a command is one stray tap");
    assert!(reach.write(LAURENT, "hmm, perhaps").await.contains("decides nothing"));
    assert!(reach.write(LAURENT, "No, it was paid in May").await.starts_with("Rejected"));
    assert_eq!(reach.action(&task, &action).await["reason"], "it was paid in May");
    assert!(reach.write(LAURENT, "yes").await.contains("already resolved. It was rejected"));
}

#[tokio::test]
async fn a_yes_written_before_the_card_asks_and_a_quoted_card_decides_its_own_request() {
    let reach = Reach::new(&[]).await;
    let (task, early) = (reach.open().await, reach.telegram.writing(LAURENT, "yes"));
    let (first, card) = (reach.escalate(&task, 600).await, reach.telegram.last(LAURENT));
    reach.tell(early).await;
    assert!(text(&reach.telegram.last(LAURENT)["text"]).starts_with("Nothing is decided"));
    let quoting = |id: &Value| {
        let mut update = reach.telegram.writing(LAURENT, "yes");
        update["message"]["reply_to_message"] = json!({"message_id": id});
        update
    };
    reach.tell(quoting(&json!(99_999))).await;
    let mut forwarded = reach.telegram.writing(LAURENT, "yes");
    forwarded["message"]["forward_origin"] = json!({"type": "hidden_user"});
    reach.tell(forwarded).await;
    assert_eq!(reach.state(&first).await, "pending");
    let second = reach.escalate(&task, 700).await;
    reach.tell(quoting(&card["message_id"])).await;
    reach.tell(quoting(&card["message_id"])).await;
    reach.press(LAURENT, &card, "Reject").await;
    assert!(text(&reach.telegram.last(LAURENT)["text"]).contains("already resolved. It was approved"));
    assert_eq!([reach.state(&first).await, reach.state(&second).await], ["approved", "pending"]);
}

#[tokio::test]
async fn nobody_else_decides_or_learns_anything_and_the_attempt_is_recorded() {
    let reach = Reach::new(&[]).await;
    let action = reach.escalate(&reach.open().await, 1250).await;
    let (card, code) = (reach.telegram.last(LAURENT), reach.code(&action).await);
    for user in [555, 666] {
        reach.press(user, &card, "Approve").await;
        for words in ["yes", "no", &format!("{code} yes")] {
            let said = reach.write(user, words).await;
            assert!(!said.contains("refund") && !said.contains("1250"), "{said}");
        }
    }
    assert!(reach.telegram.chat(666).is_empty());
    // The guardian's number on one channel is nobody on another.
    ok(answer(reach.as_bridge(&reach, &format!("+{LAURENT}0"), &format!("{code} yes"))).await);
    assert_eq!(reply(&reach, "priya", &format!("{code} yes")).await, "no_request");
    let path = format!("/v1/requests/{}/decision", text(&action["request"]));
    assert_eq!(reach.post_as("okonkwo", &path, json!({"decision": "reject"})).await.0, 404);
    let mut in_group = reach.telegram.writing(LAURENT, &format!("{code} yes"));
    in_group["message"]["chat"] = json!({"id": -100, "type": "supergroup"});
    reach.tell(in_group).await;
    let mut forged = reach.telegram.pressing(LAURENT, &card, "Reject");
    forged["callback_query"]["data"] = text(&forged["callback_query"]["data"]).replace(".r.", ".a.").into();
    reach.tell(forged).await;
    assert_eq!((reach.state(&action).await.as_str(), reach.telegram.chat(-100).len()), ("pending", 0));
    assert_eq!(recorded(&reach.site, "refused").await.len(), 13);
    assert!(text(&reach.why(text(&action["id"])).await["text"]).contains("priya tried to decide on Telegram"));
    for _ in 0..40 {
        reach.write(666, "yes").await;
    }
    assert_eq!(recorded(&reach.site, "refused").await.len(), 13 + 26, "a stranger cannot fill the log");
}

#[tokio::test]
async fn an_update_counts_once_and_again_only_if_the_store_failed() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let first = reach.escalate(&task, 600).await;
    let yes = reach.telegram.writing(LAURENT, "yes");
    reach.disk.fail(true);
    assert!(answer(reach.as_telegram(&reach, &yes)).await.0 >= 400);
    reach.disk.fail(false);
    assert_eq!(reach.state(&first).await, "pending");
    reach.tell(yes.clone()).await;
    let (second, messages) = (reach.escalate(&task, 700).await, reach.telegram.chat(LAURENT).len());
    reach.tell(yes).await;
    assert_eq!([reach.state(&first).await, reach.state(&second).await], ["approved", "pending"]);
    assert_eq!((reach.upstream().count(), reach.telegram.chat(LAURENT).len()), (1, messages));
}

#[tokio::test]
async fn one_call_makes_one_card_and_a_malformed_one_makes_none() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let malformed = reach.act(&task, "refund", json!({"policy": 1, "amount": 900, "currency": "USD"})).await;
    assert_eq!((malformed["decision"].as_str(), &malformed["request"]), (Some("deny"), &Value::Null));
    let first = reach.escalate(&task, 900).await;
    let reordered = json!({"currency": "USD", "amount": 900, "policy": "PL-99312"});
    assert_eq!(reach.act(&task, "refund", reordered.clone()).await["request"], first["request"]);
    reach.sweep().await;
    assert_eq!(reach.telegram.chat(LAURENT).len(), 1);
    // The caller has left, and comes back for the result.
    reach.press(LAURENT, &reach.telegram.last(LAURENT), "Approve").await;
    assert_eq!(reach.act(&task, "refund", reordered).await["state"], "succeeded");
    assert_eq!(
        (ruling(&reach.refund(&task, 9000).await).as_str(), reach.upstream().count()),
        ("escalate value_envelope", 1)
    );
}

#[tokio::test]
async fn decide_via_keeps_cards_decisions_and_permissions_off_other_ways() {
    let reach = Reach::new(&[("hold = ", "decide_via = ['slack']\nhold = ")]).await;
    let action = reach.escalate(&reach.open().await, 1250).await;
    let (code, path) = (reach.code(&action).await, format!("/v1/requests/{}/decision", text(&action["request"])));
    assert!(reach.telegram.chat(LAURENT).is_empty() && reach.mail.received.lock().is_empty());
    assert!(reach.write(LAURENT, &format!("{code} yes")).await.contains("only in Slack"));
    let approval = json!({"decision": "approve", "card_digest": reach.card(&action).await["digest"]});
    assert_eq!(reach.post_as("laurent", &path, approval).await.0, 403);
    assert_eq!(reply(&reach, "laurent", "yes").await, "no_request");
    let permission = json!({"agent": "resolver", "tool": "close_case", "conditions": [], "lasts": "1h"});
    assert_eq!(reach.post_as("laurent", "/v1/permissions", permission).await.0, 403);
    assert_eq!(reach.post_as("laurent", "/v1/verifications", json!({"for": "me", "channel": "slack"})).await.0, 403);
    ok(answer(reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, "Yes"))).await);
    assert_eq!(reach.state(&action).await, "approved");
}

#[tokio::test]
async fn a_separate_guardian_never_approves_their_own_call() {
    let own = [
        ("hold = ", "separate_guardian = true\nhold = "),
        ("[people.laurent]", "[people.laurent]\nscopes = ['claims.refund']"),
    ];
    let mandate = ("[people.priya]", "[people.priya]\nmandates = [{ scope = 'claims.refund', up_to = '9000 USD' }]");
    let world = World::with(&[own[0], own[1], mandate]).await;
    assert_eq!(world.refund(&world.open_for("laurent", "Refund").await, 900).await["decision"], "deny");
    let task = world.open().await;
    let action = world.refund(&task, 900).await;
    world.apply(&[("guardian = \"laurent\"", "guardian = \"priya\"")]).await;
    let moved = ok(world.get_as("priya", "/v1/requests").await)["requests"][0]["id"].clone();
    let path = format!("/v1/requests/{}", text(&moved));
    let digest = ok(world.get_as("priya", &path).await)["card"]["digest"].clone();
    let approval = json!({"decision": "approve", "card_digest": digest});
    assert_eq!(world.post_as("priya", &format!("{path}/decision"), approval).await.0, 422);
    world.sweep().await;
    assert_eq!((text(&world.action(&task, &action).await["state"]), world.upstream().count()), ("pending", 0));
}

#[tokio::test]
async fn a_code_in_a_reason_never_rejects_the_wrong_request() {
    let world = World::new().await;
    let task = world.open().await;
    let ((_, kept), (_, other)) = (shown(&world, &task, 600).await, shown(&world, &task, 700).await);
    assert_eq!(reply(&world, "laurent", &format!("no, duplicate of {kept}")).await, "unclear");
    assert_eq!(reply(&world, "laurent", &format!("reject {other} wrong amount")).await, "applied");
    assert_eq!(reply(&world, "laurent", &format!("reject {other} wrong amount")).await, "stale_ignored");
    assert_eq!(reply(&world, "laurent", &format!("no, as with {other} before")).await, "unclear");
    assert!(text(&ok(world.get_as("laurent", &format!("/v1/why?ref={kept}")).await)["text"]).contains("It is waiting"));
}
