//! One human is one person at Okta and Entra, whose `sub` differs between tokens.

use serde_json::{Value, json};

use super::{open, task};
use crate::support::*;

/// Before this setting is removed, each `sub` is a separate person, as in a store that an earlier release wrote.
const BY_SUBJECT: (&str, &str) = ("clients = ['portal']", "clients = ['portal']\nclaims.person = 'sub'");
const DEFAULT_CLAIMS: (&str, &str) = ("claims.person = 'sub'", "");
const WEBHOOK_SECRET: &str = "the-telegram-secret";
const MEMORY_TOOLS: (&str, &str) = ("tools = [", "tools = ['remember', 'recall', ");

/// For each provider: the stable id, then the claims of one human's tokens from two applications.
fn list_provider_claims() -> [(&'static str, Value, Value); 2] {
    let build_entra_claims = |subject| json!({"sub": subject, "oid": "object-1", "tid": "tenant-1"});
    [
        ("00u1", json!({"sub": "lea@example.com", "uid": "00u1", "cid": "portal"}), json!({"sub": "00u1"})),
        ("object-1", build_entra_claims("pairwise-1"), build_entra_claims("pairwise-2")),
    ]
}

fn issue_token(issuer: &Issuer, world: &World, claims: &Value) -> String {
    let mut claims = claims.clone();
    claims["groups"] = json!(["handlers", "leads"]);
    issuer.token(&world.site, "", "", claims)
}

async fn open_task(issuer: &Issuer, world: &World, claims: &Value) -> Task {
    task(&ok(open(world, &issue_token(issuer, world, claims)).await))
}

async fn recall_texts(world: &World, task: &Task) -> Vec<String> {
    let action = world.act(task, "recall", json!({"query": "trains"})).await;
    let memories = action["result"]["structuredContent"]["memories"].as_array().unwrap_or_else(|| panic!("{action}"));
    memories.iter().map(|memory| text(&memory["text"]).to_owned()).collect()
}

#[tokio::test]
async fn separate_guardian_holds_whichever_id_the_configuration_names() {
    for (stable_id, first_claims, second_claims) in list_provider_claims() {
        for guardian in [stable_id, text(&first_claims["sub"])] {
            let issuer = Issuer::start().await;
            let setting = format!("guardian = '{guardian}'\nseparate_guardian = true");
            let world = issuer.world(&[("guardian = \"laurent\"", &setting)]).await;
            for claims in [&first_claims, &second_claims] {
                let action = world.refund(&open_task(&issuer, &world, claims).await, 900).await;
                assert!(text(&action["reason"]).contains("their own requests"), "{guardian}, {claims}: {action}");
            }
        }
    }
}

#[tokio::test]
async fn existing_guardian_keeps_memories_bindings_and_requests_under_either_id() {
    for (stable_id, first_claims, second_claims) in list_provider_claims() {
        let issuer = Issuer::start().await;
        let telegram = Telegram::start().await;
        let old_guardian = format!("guardian = '{}'", text(&first_claims["sub"]));
        let channel = format!(
            "[channels.telegram]\ntoken = '{BOT_TOKEN}'\napi = '{}'\nwebhook_secret = '{WEBHOOK_SECRET}'\n[people.priya]",
            telegram.service.url
        );
        let edits = [BY_SUBJECT, MEMORY_TOOLS, ("guardian = \"laurent\"", &old_guardian), ("[people.priya]", &channel)];
        let world = issuer.world(&edits).await;
        telegram.bot().date = world.site.now().seconds() + 1;
        let old_task = open_task(&issuer, &world, &first_claims).await;
        world.act(&old_task, "remember", json!({"text": "Prefers trains"})).await;
        let verification = json!({"for": "me", "channel": "telegram"});
        let started =
            ok(world.post("/v1/verifications", &issue_token(&issuer, &world, &first_claims), verification).await);
        let message = telegram.writing(LAURENT, &format!("/start {}", text(&started["code"])));
        let webhook =
            world.request("POST", "/channels/telegram", "").header("x-telegram-bot-api-secret-token", WEBHOOK_SECRET);
        ok(answer(webhook.json(&message)).await);
        let requester_task = world.open().await;
        let pending = world.refund(&requester_task, 900).await;
        let old_connection = world.connection(text(&first_claims["sub"])).await;
        open_task(&issuer, &world, &second_claims).await;

        // The second id was a person too, and the first loses the merge if the configuration now names that one.
        let second_guardian = format!("guardian = '{}'", text(&second_claims["sub"]));
        let stable_guardian = format!("guardian = '{stable_id}'");
        for guardian in [&second_guardian, &old_guardian, &stable_guardian] {
            world.apply(&[DEFAULT_CLAIMS, (&old_guardian, guardian)]).await;
            open_task(&issuer, &world, &first_claims).await;
            open_task(&issuer, &world, &second_claims).await;
            for claims in [&first_claims, &second_claims] {
                let task = open_task(&issuer, &world, claims).await;
                assert_eq!(recall_texts(&world, &task).await, ["Prefers trains"], "{guardian}, {claims}");
                let token = issue_token(&issuer, &world, claims);
                let identities = ok(world.get("/v1/identities", &token).await);
                assert_eq!(identities["identities"][0]["identity"], LAURENT.to_string(), "{guardian}, {claims}");
                let requests = ok(world.get("/v1/requests", &token).await);
                assert_eq!(requests["requests"][0]["action"], pending["id"], "{guardian}, {claims}");
            }
        }
        assert_eq!(recall_texts(&world, &old_connection).await, ["Prefers trains"]);
    }
}

#[tokio::test]
async fn request_made_under_an_old_id_cannot_be_approved_by_the_same_human() {
    for (_, first_claims, second_claims) in list_provider_claims() {
        let issuer = Issuer::start().await;
        let setting = format!("guardian = '{}'\nseparate_guardian = true", text(&second_claims["sub"]));
        let world = issuer.world(&[BY_SUBJECT, ("guardian = \"laurent\"", &setting)]).await;
        open_task(&issuer, &world, &second_claims).await;
        let pending = world.refund(&open_task(&issuer, &world, &first_claims).await, 900).await;
        assert_eq!(pending["state"], "pending");

        world.apply(&[DEFAULT_CLAIMS]).await;
        open_task(&issuer, &world, &first_claims).await;
        let token = issue_token(&issuer, &world, &second_claims);
        let request = format!("/v1/requests/{}", text(&pending["request"]));
        let digest = ok(world.get(&request, &token).await)["card"]["digest"].clone();
        world.post(&format!("{request}/decision"), &token, json!({"decision": "approve", "card_digest": digest})).await;
        world.sweep().await;
        assert_eq!(world.upstream().count(), 0, "{first_claims}");
    }
}

#[tokio::test]
async fn reassigned_okta_login_does_not_inherit_its_previous_holder() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[("guardian = \"laurent\"", "guardian = 'lea@example.com'")]).await;
    let issue_for_user =
        |user_id| issue_token(&issuer, &world, &json!({"sub": "lea@example.com", "uid": user_id, "cid": "portal"}));
    ok(world.get("/v1/requests", &issue_for_user("00u1")).await);
    world.refund(&world.open().await, 900).await;
    assert_eq!(ok(world.get("/v1/requests", &issue_for_user("00u2")).await)["requests"], json!([]));
    assert_eq!(ok(world.get("/v1/requests", &issue_for_user("00u1")).await)["requests"].as_array().unwrap().len(), 1);
}
