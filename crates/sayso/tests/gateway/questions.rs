//! Questions for the guardian: the agent's own, and Sayso's about an unknown outcome.

use serde_json::{Value, json};

use crate::support::*;

const ASKS: (&str, &str) = ("tools = [", "tools = ['ask_guardian', ");

async fn ask(reach: &Reach, task: &Task, question: &str, options: Value) -> Value {
    let action = reach.act(task, "ask_guardian", json!({"question": question, "options": options})).await;
    reach.sweep().await;
    action
}

async fn answer_to(reach: &Reach, task: &Task, action: &Value) -> Value {
    reach.action(task, action).await["result"]["structuredContent"].clone()
}

#[tokio::test]
async fn a_question_takes_an_option_free_text_or_a_skip() {
    let reach = Reach::new(&[ASKS]).await;
    let task = reach.open().await;
    assert!(reach.tool_names(&task, "/mcp").await.contains(&"ask_guardian".to_owned()));
    let pressed = ask(&reach, &task, "Which account?", json!(["Savings", "Current"])).await;
    reach.press(LAURENT, &reach.telegram.last(LAURENT), "Current").await;
    assert_eq!(answer_to(&reach, &task, &pressed).await, json!({"answer": "Current"}));

    let (approval, typed) = (reach.escalate(&task, 900).await, ask(&reach, &task, "Which policy?", Value::Null).await);
    reach.advance("1m");
    assert!(reach.write(LAURENT, "yes").await.contains("Which one?"));
    assert!(reach.write(LAURENT, "123456").await.starts_with("Answered"));
    assert_eq!(answer_to(&reach, &task, &typed).await, json!({"answer": "123456"}));
    assert_eq!(reach.state(&approval).await, "pending");

    let skipped = ask(&reach, &task, "May I?", json!([])).await;
    let path = format!("/v1/requests/{}/decision", text(&skipped["request"]));
    let approving = json!({"decision": "approve", "card_digest": reach.card(&skipped).await["digest"]});
    assert_eq!(reach.post_as("laurent", &path, approving).await.0, 422);
    assert_eq!(ok(reach.post_as("laurent", &path, json!({"decision": "skip"})).await)["state"], "answered");
    assert_eq!(answer_to(&reach, &task, &skipped).await, json!({"skipped": true}));

    let ignored = ask(&reach, &task, "Anyone?", json!([])).await;
    reach.advance("31m");
    reach.sweep().await;
    assert_eq!((text(&reach.action(&task, &ignored).await["state"]), reach.upstream().count()), ("expired", 0));
    assert_eq!(reach.act(&reach.open().await, "ask_guardian", json!({"question": " "})).await["decision"], "deny");
}

#[tokio::test]
async fn an_unknown_outcome_is_put_to_the_guardian_and_only_their_answer_settles_it() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let lose = async |amount| {
        reach.upstream().next(Behaviour::Drop);
        // Each call has its own policy, or an unsettled one would make the next escalate.
        let arguments = json!({"policy": format!("PL-100{amount}"), "amount": amount, "currency": "USD"});
        let action = reach.act(&task, "refund", arguments).await;
        reach.sweep().await;
        (action, reach.telegram.last(LAURENT))
    };
    for (amount, label, state) in [(10, "It happened", "succeeded"), (11, "did not", "failed"), (12, "Skip", "unknown")]
    {
        let (action, card) = lose(amount).await;
        assert!(text(&card["text"]).starts_with("Did refund take effect?"));
        reach.press(LAURENT, &card, label).await;
        assert_eq!(reach.action(&task, &action).await["state"], state);
    }
    let (settled, card) = lose(13).await;
    ok(reach
        .post_as("okonkwo", &format!("/v1/actions/{}/settle", text(&settled["id"])), json!({"happened": true}))
        .await);
    reach.press(LAURENT, &card, "did not").await;
    assert_eq!(reach.action(&task, &settled).await["state"], "succeeded");
    let (unanswered, _) = lose(14).await;
    reach.advance("31m");
    reach.sweep().await;
    assert!(text(&reach.telegram.last(LAURENT)["text"]).ends_with("It expired, undecided."));
    assert_eq!((text(&reach.action(&task, &unanswered).await["state"]), reach.upstream().count()), ("unknown", 5));
}

#[tokio::test]
async fn hesitation_and_thumbs_are_not_taken_for_answers() {
    let reach = Reach::new(&[ASKS]).await;
    let task = reach.open().await;
    let question = ask(&reach, &task, "Whom?", json!(["Ana", "Bo"])).await;
    for words in ["what do you mean by that?", "wait", "/start"] {
        reach.write(LAURENT, words).await;
    }
    ok(answer(reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, "<mailto:a@b.co|a@b.co> &amp; -1"))).await);
    assert_eq!(answer_to(&reach, &task, &question).await, json!({"answer": "a@b.co & -1"}));
    reach.advance("1m");
    reach.upstream().next(Behaviour::Drop);
    let lost = reach.escalate(&task, 10).await;
    for words in ["No, I don't know yet", ":-1:", "-1", ":+1::skin-tone-3:"] {
        ok(answer(reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, words))).await);
        assert_eq!(reach.action(&task, &lost).await["state"], "unknown", "{words}");
    }
}
