//! Verification, and strangers who ask for access.

use sayso_gateway::Subject;
use serde_json::{Value, json};

use crate::support::binary::{Home, command, succeeds};
use crate::support::*;

const UNPAIRED: (&str, &str) = ("telegram = 700100\n", "");
const OPEN: [(&str, &str); 2] = [
    ("webhook_secret", "access = 'resolver'\nwebhook_secret"),
    ("hold = ", "contact_scopes = ['claims.read', 'claims.refund']\nhold = "),
];
const REFUSED: &str = "That code did not work.";

async fn verify(reach: &Reach, by: &str, step: &str, mut body: Value) -> (u16, Value) {
    body["channel"] = "Telegram".into();
    let answer = reach.post_as(by, &format!("/v1/verifications{step}"), body).await;
    reach.sweep().await;
    answer
}

fn code_sent_to(reach: &Reach, user: i64) -> String {
    text(&reach.telegram.last(user)["text"]).chars().filter(char::is_ascii_digit).collect()
}

async fn invite(reach: &Reach, user: i64) -> String {
    let started = ok(verify(reach, "laurent", "", json!({"for": "contact", "identity": user.to_string()})).await);
    assert!(started.get("code").is_none());
    code_sent_to(reach, user)
}

async fn bound(reach: &Reach) -> Vec<Value> {
    let all = ok(reach.get_as("laurent", "/v1/identities").await)["identities"].as_array().unwrap().clone();
    all.into_iter().filter(|identity| identity["standing"] != "file").collect()
}

#[tokio::test]
async fn a_link_pairs_once_in_private_and_never_displaces_the_guardian() {
    let reach = Reach::new(&[UNPAIRED]).await;
    reach.escalate(&reach.open().await, 900).await;
    let link =
        async || format!("/start {}", text(&ok(verify(&reach, "laurent", "", json!({"for": "me"})).await)["code"]));
    let (replaced, seen_by_group) = (link().await, link().await);
    let mut in_group = reach.telegram.writing(LAURENT, &seen_by_group);
    in_group["message"]["chat"] = json!({"id": -100, "type": "group"});
    reach.tell(in_group).await;
    assert_eq!([reach.write(666, &seen_by_group).await, reach.write(666, &replaced).await], [REFUSED; 2]);
    let late = link().await;
    reach.advance("10m");
    assert_eq!(reach.write(LAURENT, &late).await, REFUSED);
    let good = link().await;
    assert!(!reach.site.everything_stored().await.contains(&good[7..]));
    assert_eq!(reach.write(555, &good).await, REFUSED, "that identity is someone else's");
    reach.write(LAURENT, &good).await;
    let card =
        reach.telegram.chat(LAURENT).into_iter().find(|it| !buttons(it).is_empty()).expect("what waited is sent");
    assert_eq!(reach.write(666, &good).await, REFUSED);
    assert_eq!(verify(&reach, "laurent", "", json!({"for": "me"})).await.0, 409);
    assert_eq!(verify(&reach, "laurent", "", json!({"for": "contact", "identity": "700100"})).await.0, 409);
    ok(verify(&reach, "laurent", "/revoke", json!({"identity": "700100"})).await);
    reach.press(LAURENT, &card, "Approve").await;
    assert!(reach.telegram.chat(LAURENT).iter().all(|it| buttons(it).is_empty()) && reach.upstream().count() == 0);
}

#[tokio::test]
async fn a_guardians_own_code_is_confirmed_by_the_guardian_and_not_by_whoever_got_it() {
    let reach = Reach::new(&[UNPAIRED]).await;
    ok(verify(&reach, "laurent", "", json!({"for": "me", "identity": "700100"})).await);
    let code = code_sent_to(&reach, LAURENT);
    assert_eq!(reach.write(LAURENT, &code).await, REFUSED);
    let confirmation = json!({"identity": "700100", "code": format!(" {} {}\n", &code[..3], &code[3..])});
    assert_eq!(verify(&reach, "priya", "/confirm", confirmation.clone()).await.0, 403);
    assert_eq!(ok(verify(&reach, "laurent", "/confirm", confirmation.clone()).await)["person"], "laurent");
    assert_eq!(verify(&reach, "laurent", "/confirm", confirmation).await.0, 422);
}

#[tokio::test]
async fn a_code_is_bound_to_its_identity_and_failures_lock() {
    let reach = Reach::new(&[]).await;
    let code = invite(&reach, 1001).await;
    assert_eq!(reach.write(666, &code).await, REFUSED);
    ok(answer(reach.as_bridge(&reach, "+10010000000", &code)).await);
    assert!(bound(&reach).await.is_empty() && reach.write(1001, &code).await.contains("verified"));

    let code = invite(&reach, 1002).await;
    for thief in 661..666 {
        reach.write(thief, &code).await;
    }
    assert_eq!(reach.write(1002, &code).await, REFUSED, "the code is locked");

    let code = invite(&reach, 1003).await;
    for _ in 0..5 {
        reach.write(1003, if code == "000000" { "111111" } else { "000000" }).await;
    }
    assert_eq!(verify(&reach, "laurent", "/resend", json!({"identity": "1003"})).await.0, 429);
    for (pause, works) in [("15s", false), ("30m", true)] {
        reach.advance(pause);
        ok(verify(&reach, "laurent", "/resend", json!({"identity": "1003"})).await);
        assert_eq!(reach.write(1003, &code_sent_to(&reach, 1003)).await != REFUSED, works);
    }
    let mut codes = Vec::new();
    for _ in 0..5 {
        codes.push(invite(&reach, 1004).await);
        reach.advance("15s");
    }
    assert_eq!(verify(&reach, "laurent", "/resend", json!({"identity": "1004"})).await.0, 429);
    assert_eq!(reach.write(1004, &codes[0]).await, REFUSED);
    assert_eq!(bound(&reach).await.len(), 2);
}

#[tokio::test]
async fn only_the_guardian_verifies_in_person_or_through_the_tool() {
    let reach = Reach::new(&[("tools = [", "tools = ['verify_identity', ")]).await;
    let (start, call) = (
        json!({"for": "contact", "identity": "1001", "agent": "resolver"}),
        json!({"channel": "telegram", "identity": "1001"}),
    );
    for person in ["priya", "okonkwo", "stranger"] {
        assert_eq!(verify(&reach, person, "", start.clone()).await.0, 403);
        assert_eq!(verify(&reach, person, "", json!({"for": "me"})).await.0, 403);
    }
    assert_eq!(ruling(&reach.act(&reach.open().await, "verify_identity", call.clone()).await), "deny trust");
    assert!(reach.telegram.chat(1001).is_empty());
    let task = reach.open_for("laurent", "Invite Ana").await;
    let through_tool = async |call: Value| match reach.act(&task, "verify_identity", call).await {
        held if held["state"] == "pending" => reach.approve(&task, &held).await,
        done => done,
    };
    let done = through_tool(call).await;
    reach.sweep().await;
    let code = code_sent_to(&reach, 1001);
    assert!(done["state"] == "succeeded" && code.len() == 6 && !done["result"].to_string().contains(&code));
    for step in ["/resend", "/revoke"] {
        assert_eq!(verify(&reach, "okonkwo", step, json!({"identity": "1001"})).await.0, 404);
    }
    reach.write(1001, &code).await;
    assert_eq!(bound(&reach).await[0]["standing"], "contact");
    through_tool(json!({"channel": "telegram", "identity": "1001", "step": "revoke"})).await;
    assert!(bound(&reach).await.is_empty());
}

#[tokio::test]
async fn an_admitted_stranger_is_a_contact_until_revoked_or_erased() {
    let reach = Reach::new(&OPEN).await;
    for _ in 0..2 {
        assert!(reach.write(2_024_001, "No, I am the plumber, about job 447190").await.contains("waiting"));
    }
    let [card] = &reach.telegram.chat(LAURENT)[..] else { panic!("one card was expected") };
    assert!(text(&card["text"]).contains("| No, I am the plumber"));
    let request = ok(reach.get_as("laurent", "/v1/requests").await)["requests"][0].clone();
    reach.press(LAURENT, card, "Approve").await;
    assert_eq!(reach.telegram.last(2_024_001)["text"], "Your request was approved.");
    assert!(text(&reach.why(text(&request["id"])).await["text"]).contains("laurent approved it on Telegram"));
    let contact = text(&bound(&reach).await[0]["person"]).to_owned();
    let task = reach.connection(&contact).await;
    assert_eq!(
        [ruling(&reach.read(&task).await), ruling(&reach.escalate(&task, 5).await)],
        ["allow", "escalate trust"]
    );
    reach.write(2_024_001, "yes").await;
    assert_eq!(reach.upstream().count(), 1);
    reach.gateway.erase(Subject::Identifier("2024001".into()), false).await.unwrap();
    assert_eq!(reach.try_act(&task, "get_case", json!({})).await.0, 401);
    let stored = reach.site.everything_stored().await;
    assert!(!stored.contains("plumber") && !stored.contains("2024001"));
}

#[tokio::test]
async fn blocking_reads_as_a_decline_and_strangers_cannot_flood_the_guardian() {
    let reach = Reach::new(&OPEN).await;
    let code = invite(&reach, 2002).await;
    for (user, label) in [(2001, "Reject"), (2002, "Block")] {
        reach.write(user, "hello").await;
        reach.press(LAURENT, &reach.telegram.last(LAURENT), label).await;
        assert_eq!(reach.telegram.last(user)["text"], "Your request was declined.");
    }
    assert_eq!(reach.write(2002, &code).await, REFUSED);
    reach.advance("25h");
    reach.gateway.tidy().await.unwrap();
    assert!(
        reach.write(2001, "hello").await.contains("waiting") && reach.write(2002, "hello").await.contains("declined")
    );
    for user in 3000..3030 {
        reach.write(user, "hello").await;
    }
    assert_eq!(reach.telegram.chat(LAURENT).len(), 2 + 20);
    assert_eq!(
        reach.refund(&reach.open().await, 900).await["state"],
        "pending",
        "they take none of the agent's places"
    );
    reach.advance("31m");
    reach.sweep().await;
    assert!(text(&reach.telegram.last(2001)["text"]).contains("no answer"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_user_pairs_telegram_with_one_command() {
    use std::io::{BufRead, Write};
    let (home, telegram) = (Home::new(), Telegram::start().await);
    let words = format!("pair telegram --api {}", telegram.service.url);
    let (paired, said) = binary::sayso(&home, &words, "123:wrong\n").await;
    assert!(!paired && said.contains("401") && !home.read(".sayso/sayso.toml").contains("telegram"), "{said}");
    let mut pairing = binary::Running(command(&home, &words.split(' ').collect::<Vec<_>>()).spawn().unwrap());
    write!(pairing.0.stdin.take().unwrap(), " {BOT_TOKEN}\r\n").unwrap();
    let mut lines = std::io::BufReader::new(pairing.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let link =
        tokio::task::block_in_place(|| lines.find(|line| line.contains("https://t.me/test_bot?start=")).unwrap());
    telegram.queue(telegram.writing(LAURENT, &format!("/start {}", link.split_once('=').unwrap().1)));
    assert!(tokio::task::block_in_place(|| lines.any(|line| line.starts_with("Paired with telegram 700100"))));
    assert!(!home.read(".sayso/sayso.toml").contains(BOT_TOKEN));
    assert!(
        succeeds(&home, "doctor").await.contains("@test_bot")
            && succeeds(&home, "identities list").await.contains("700100")
    );
}
