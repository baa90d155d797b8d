//! The identity provider's tokens and sign-ins, on a clock that the test moves.

mod person_ids;

use futures_util::future::join_all;
use sayso_gateway::{Human, Wish};
use serde_json::{Value, json};

use crate::support::*;

async fn open(world: &World, token: &str) -> (u16, Value) {
    world.post("/v1/tasks", token, json!({"agent": "resolver", "prompt": "Go"})).await
}

fn task(opened: &Value) -> Task {
    Task { id: text(&opened["id"]).into(), token: text(&opened["token"]).into() }
}

#[tokio::test]
async fn only_a_token_for_this_audience_from_a_listed_client_is_a_persons() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let now = world.site.now().seconds();
    for (changes, status) in [
        (json!({}), 201),
        (json!({"aud": ["account", AUDIENCE]}), 201),
        (json!({"aud": "account"}), 401),
        (json!({"aud": null}), 401),
        (json!({"aud": "console"}), 401),
        (json!({"azp": "an-agents-client"}), 401),
        (json!({"azp": null}), 401),
        (json!({"azp": "console"}), 401),
        (json!({"act": {"sub": "an-agent"}}), 401),
        (json!({"iss": "https://elsewhere.test"}), 401),
        (json!({"exp": now - 1}), 401),
        (json!({"exp": null}), 401),
        (json!({"nbf": now + 600}), 401),
        (json!({"sub": "a/b"}), 401),
        (json!({"sub": "outsider", "groups": ["choir"]}), 403),
        (json!({"sub": "foreigner", "groups": ["abroad"]}), 403),
    ] {
        assert_eq!(
            open(&world, &issuer.token(&world.site, "ada", "handlers", changes.clone())).await.0,
            status,
            "{changes}"
        );
    }
    let good = issuer.token(&world.site, "ada", "handlers", json!({}));
    let payload = good.split('.').nth(1).unwrap();
    let other = Issuer::start().await.token(&world.site, "ada", "handlers", json!({"iss": issuer.service.url}));
    let shared = jsonwebtoken::encode(
        &Default::default(),
        &issuer.claims(&world.site, "ada", "handlers", json!({})),
        &jsonwebtoken::EncodingKey::from_secret(b"a secret that anyone could think of").unwrap(),
    );
    for forged in [format!("eyJhbGciOiJub25lIn0.{payload}."), other, shared.unwrap()] {
        assert_eq!(open(&world, &forged).await.0, 401);
    }
    let people: Vec<_> = recorded(&world.site, "person_mapped").await.iter().map(|it| it["person"].clone()).collect();
    assert_eq!(people, ["ada", "foreigner"]);
    assert!(!world.site.everything_stored().await.contains(payload));
}

#[tokio::test]
async fn a_new_key_is_followed_and_unknown_ones_do_not_flood_the_provider() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let token = |person| issuer.token(&world.site, person, "handlers", json!({}));
    let (used, unused) = (token("ada"), token("ben"));
    ok(open(&world, &used).await);
    issuer.rotate();
    world.advance("6s");
    ok(open(&world, &token("cy")).await);
    for _ in 0..10 {
        assert_eq!(open(&world, &unused).await.0, 401);
    }
    assert_eq!(issuer.times_asked("GET /keys"), 2);
}

#[tokio::test]
async fn a_token_that_names_an_agent_is_a_connection_and_never_decides() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[("steps = 100", "steps = 2"), ("guardian = \"laurent\"", "guardian = 'lea'")]).await;
    let refused = world.request("POST", "/agents/resolver/mcp", "").send().await.unwrap();
    let challenge = refused.headers()["www-authenticate"].to_str().unwrap().to_owned();
    let metadata =
        ok(world.get(challenge.trim_end_matches('"').split_at(challenge.find("/.well-known").unwrap()).1, "").await);
    assert_eq!(metadata["authorization_servers"], json!([issuer.service.url]));

    let audience = json!({"aud": [AUDIENCE, metadata["resource"]], "groups": ["handlers", "leads"]});
    let connect = || Task { id: String::new(), token: issuer.token(&world.site, "lea", "", audience.clone()) };
    let (first, pending) = (connect(), world.refund(&connect(), 900).await);
    let request = format!("/v1/requests/{}", text(&pending["request"]));
    assert_eq!(world.get(&request, &first.token).await.0, 403);
    assert_eq!(world.post(&format!("{request}/decision"), &first.token, json!({"decision": "reject"})).await.0, 403);
    assert_eq!(open(&world, &first.token).await.0, 403);
    assert_eq!(
        world
            .page(
                &Browser {
                    cookie: world.browser("noor").await.cookie.split('=').next().unwrap().to_owned()
                        + "="
                        + &first.token,
                    ..Default::default()
                },
                "/tasks"
            )
            .await
            .0,
        401
    );
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    assert_eq!(world.post("/agents/resolver/mcp", &first.token, ping.clone()).await.0, 200);
    assert_eq!(world.post("/agents/another/mcp", &first.token, ping).await.0, 401);
    // A new token is the same connection: it can collect the action, and gets no new budget.
    assert_eq!(world.action(&connect(), &pending).await["state"], "pending");
    assert_eq!(
        [ruling(&world.read(&connect()).await), ruling(&world.read(&connect()).await)],
        ["allow", "deny budget"]
    );
}

#[tokio::test]
async fn entitlements_older_than_15_minutes_are_refreshed_once_before_use() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[("wall = \"120s\"", "wall = '9h'")]).await;
    let other = world.site.start().await;
    let browser = issuer.sign_in(&world, "ada", "handlers", json!({}), None).await;
    let task = task(&ok(open(&other, &issuer.token(&world.site, "ada", "handlers", json!({}))).await));
    assert_eq!(ruling(&world.refund(&task, 5).await), "allow");

    world.advance("16m");
    issuer.will_say(&world.site, "ada", "readers");
    let calls = join_all([&world, &other, &world, &other].map(|node| node.refund(&task, 6))).await;
    assert!(calls.iter().all(|action| ruling(action) == "deny scope_delegated"), "{calls:?}");
    assert_eq!(issuer.times_asked("POST /token"), 2);

    world.advance("16m");
    issuer.state().is_down = true;
    assert_eq!(world.try_act(&task, "get_case", json!({})).await.0, 401);
    world.advance("6s");
    issuer.state().is_down = false;
    issuer.will_say(&world.site, "ada", "readers");
    assert_eq!(world.page(&browser, "/tasks").await.0, 200);

    world.advance("16m");
    issuer.state().next = None;
    assert_eq!(world.page(&browser, "/tasks").await.0, 401);
    assert_eq!(other.try_act(&task, "get_case", json!({})).await.0, 401);
    world.advance("1s");
    let again = issuer.sign_in(&world, "ada", "handlers", json!({}), None).await;
    assert_eq!([world.page(&again, "/tasks").await.0, world.page(&browser, "/tasks").await.0], [200, 401]);
}

#[tokio::test]
async fn an_approval_waits_until_its_requester_can_be_confirmed() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let ada = || issuer.token(&world.site, "ada", "handlers", json!({}));
    let action = world.refund(&task(&ok(open(&world, &ada()).await)), 900).await;
    world.advance("16m");
    assert_eq!(world.decide(&action, "approve").await["applied"], true);
    world.sweep().await;
    assert_eq!(world.upstream().count(), 0);
    ok(open(&world, &ada()).await);
    world.advance("6s");
    world.sweep().await;
    assert_eq!(world.upstream().count(), 1);
}

#[tokio::test]
async fn a_guardian_whom_the_provider_no_longer_confirms_decides_nothing() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[("guardian = \"laurent\"", "guardian = 'lea'")]).await;
    issuer.sign_in(&world, "lea", "leads", json!({}), None).await;
    let task = task(&ok(open(&world, &issuer.token(&world.site, "ada", "handlers", json!({}))).await));
    let (first, second) = (world.refund(&task, 900).await, world.refund(&task, 901).await);
    let lea = Human::operator(Some("lea".into()));
    let reject = async |action: &Value| {
        let wish = Wish::named("reject", None, Some("No".into()), None).unwrap();
        world.gateway.decide_request(&lea, text(&action["request"]).into(), wish).await
    };
    world.advance("14m");
    issuer.will_say(&world.site, "lea", "leads");
    world.sweep().await;
    assert_eq!(issuer.times_asked("POST /token"), 2);
    assert!(reject(&first).await.unwrap().applied);
    world.advance("15m");
    world.advance("1s");
    issuer.state().next = None;
    world.sweep().await;
    assert!(reject(&second).await.unwrap_err().to_string().contains("sign in"));
}

#[tokio::test]
async fn a_token_that_was_admitted_is_judged_again_when_the_clients_change() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let token = issuer.token(&world.site, "ada", "handlers", json!({}));
    ok(open(&world, &token).await);
    world.apply(&[("clients = ['portal']", "clients = ['portal', 'other']")]).await;
    ok(open(&world, &token).await);
    world.apply(&[("clients = ['portal']", "clients = ['other']")]).await;
    assert_eq!(open(&world, &token).await.0, 401);
}

#[tokio::test]
async fn an_older_token_brings_no_lost_group_back() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let older = issuer.token(&world.site, "ada", "handlers", json!({}));
    world.advance("1m");
    ok(open(&world, &issuer.token(&world.site, "ada", "readers", json!({}))).await);
    assert_eq!(ok(open(&world, &older).await)["scopes"], json!(["claims.read"]));
    world.advance("15m");
    assert_eq!(open(&world, &older).await.0, 401);
    let replay =
        world.gateway.replay(&Human::operator(None), world.bundle(&[]), Default::default(), None, |_, _| true).await;
    assert!(replay.unwrap().by_rule.is_empty());
}

#[tokio::test]
async fn an_approval_runs_only_on_fresh_entitlements_and_in_the_guardians_own_tenant() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[("guardian = \"laurent\"", "guardian = 'lea'")]).await;
    let lea = |group| issuer.token(&world.site, "lea", group, json!({}));
    ok(world.get("/v1/requests", &lea("leads")).await);
    let task = task(&ok(open(&world, &issuer.token(&world.site, "ada", "handlers", json!({}))).await));
    let action = world.refund(&task, 900).await;
    let request = format!("/v1/requests/{}", text(&action["request"]));

    world.advance("16m");
    assert_eq!(ok(world.get("/v1/requests", &lea("abroad")).await)["requests"], json!([]));
    assert!(world.get(&request, &lea("abroad")).await.1.get("card").is_none());
    assert_eq!(world.post(&format!("{request}/decision"), &lea("abroad"), json!({"decision": "reject"})).await.0, 404);
    world.advance("1s");
    let digest = ok(world.get(&request, &lea("leads")).await)["card"]["digest"].clone();
    ok(world
        .post(&format!("{request}/decision"), &lea("leads"), json!({"decision": "approve", "card_digest": digest}))
        .await);
    world.sweep().await;
    assert_eq!(world.why(text(&action["id"])).await["text"].as_str().map(|it| it.contains("withdrawn")), Some(false));
    world.advance("31m");
    ok(world.get("/v1/requests", &lea("leads")).await);
    world.sweep().await;
    assert!(text(&world.why(text(&action["id"])).await["text"]).contains("could not confirm what ada is entitled to"));
    assert_eq!(world.upstream().count(), 0);
}

#[tokio::test]
async fn a_sign_in_needs_its_own_state_nonce_and_audience_and_leaves_no_secret() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    for (changes, state, status) in [
        (json!({}), Some("another"), 401),
        (json!({"nonce": "another"}), None, 401),
        (json!({"aud": "portal"}), None, 401),
        (json!({"groups": []}), None, 401),
        (json!({}), None, 200),
    ] {
        let browser = issuer.sign_in(&world, "ada", "handlers", changes.clone(), state).await;
        assert_eq!(world.page(&browser, "/tasks").await.0, status, "{changes}");
    }
    assert_eq!(issuer.service.last().form()["code_verifier"].len(), 43);
    let stored = world.site.everything_stored().await;
    assert!(!stored.contains("refresh-") && !stored.contains("the-client-secret"));
}
