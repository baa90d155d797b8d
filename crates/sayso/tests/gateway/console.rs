//! The console's sessions, forms and pages.

use sayso_gateway::Human;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_link_signs_in_once_and_neither_it_nor_its_cookie_is_a_token() {
    let world = World::new().await;
    let (link, late) = (
        world.gateway.login_link("laurent".into()).await.unwrap(),
        world.gateway.login_link("laurent".into()).await.unwrap(),
    );
    let open = async |method, link: &str| {
        world.request(method, &format!("/login?link={link}&next=//elsewhere.test"), "").send().await.unwrap()
    };
    assert_eq!(world.get("/v1/requests", &link).await.0, 403);
    open("HEAD", &link).await;
    let response = open("GET", &link).await;
    let (browser, header) = (Browser::after(&response), |name| response.headers()[name].to_str().unwrap());
    assert!(header("location").starts_with("/#") && header("set-cookie").contains("HttpOnly; SameSite=Lax"));
    assert_eq!(open("GET", &link).await.status(), 401);
    assert_eq!(world.get("/v1/requests", browser.cookie.split_once('=').unwrap().1).await.0, 403);
    assert_eq!(open("GET", &world.token("laurent").await).await.status(), 401);

    world.advance("11m");
    assert_eq!(open("GET", &late).await.status(), 401);
    assert!(world.page(&browser, "/").await.1.contains("laurent"));
    assert_eq!(world.submit(&browser, "/logout", "").await, 303);
    let (status, page) = world.page(&browser, "/").await;
    assert!(status == 401 && !page.contains("laurent") && page.contains("sayso login"));
}

#[tokio::test]
async fn sign_in_is_limited_by_address_and_recovers() {
    let world = World::new().await;
    let attempt = async || world.request("GET", "/login?link=sayso_l_x", "").send().await.unwrap().status().as_u16();
    for _ in 0..120 {
        assert_eq!(attempt().await, 401);
    }
    assert_eq!(attempt().await, 429);
    world.advance("1m");
    assert_eq!(attempt().await, 401);
}

#[tokio::test]
async fn a_cookie_alone_decides_nothing() {
    let world = World::new().await;
    let (task, browser) = (world.open().await, world.browser("laurent").await);
    let action = world.refund(&task, 900).await;
    let (path, digest) =
        (format!("/requests/{}", text(&action["request"])), world.card(&action).await["digest"].clone());
    let approval = format!("decision=approve&card_digest={}", text(&digest));
    assert!(!world.page(&browser, &path).await.1.contains(&browser.proof));
    for proof in [String::new(), world.browser("laurent").await.proof] {
        assert_eq!(world.submit(&Browser { proof, ..browser.clone() }, &path, &approval).await, 403);
    }
    assert_eq!(
        world.form(&browser, &path, &approval).header("sec-fetch-site", "same-site").send().await.unwrap().status(),
        403
    );
    assert_eq!(world.submit(&browser, &path, &format!("{approval}&reason=only+500")).await, 422);
    assert_eq!(world.submit(&browser, &path, "decision=approve&card_digest=another").await, 409);
    assert_eq!(world.action(&task, &action).await["state"], "pending");
    assert_eq!(
        [world.submit(&browser, &path, &approval).await, world.submit(&browser, &path, &approval).await],
        [303, 409]
    );
    assert_eq!(recorded(&world.site, "resolved").await[0]["via"], "console");
}

#[tokio::test]
async fn cookie_without_its_proof_reads_nothing() {
    let world = World::new().await;
    let task = world.open_for("priya", "A private prompt").await;
    let pending = world.refund(&task, 900).await;
    let run = world.refund(&task, 5).await;
    world.gateway.score().await.unwrap();
    let browser = world.browser("laurent").await;
    let other_proof = world.browser("laurent").await.proof;
    for route in sayso::http::paths().iter().filter(|path| !path.starts_with("/assets") && *path != "/openapi.json") {
        let id = match route.trim_start_matches("/v1").split('/').nth(1).unwrap() {
            "requests" => text(&pending["request"]),
            "tasks" => &task.id,
            "agents" => "resolver",
            _ => text(&run["id"]),
        };
        let path = format!("{}?ref=PL-99312", route.replace("{id}", id).replace(['{', '}'], ""));
        for (name, value) in [("accept", "*/*"), ("accept", "text/html"), ("sayso-proof", &other_proof)] {
            let request = world.request("GET", &path, "").header("cookie", &browser.cookie).header(name, value);
            let response = request.send().await.unwrap();
            assert!(response.headers().get("content-type").is_none_or(|it| it != "text/event-stream"), "{path}");
            let body = response.text().await.unwrap();
            let private_parts = ["laurent", "priya", "PL-99312", "private prompt", "USD", browser.proof.split_at(12).0];
            assert!(!private_parts.iter().any(|part| body.contains(part)), "{path}: {body}");
        }
    }
    assert!(recorded(&world.site, "displayed").await.is_empty());
}

#[tokio::test]
async fn lists_and_figures_hold_only_what_a_role_and_tenant_allow() {
    let world = World::with(&[("# more", "[people.admin]\ntenant = 'eu'\nroles = ['admin']")]).await;
    let task = world.open_for("priya", "A private prompt").await;
    world.refund(&task, 900).await;
    world.refund(&task, 5).await;
    world.gateway.score().await.unwrap();
    for (path, shown, to) in [
        ("/", "900.00 USD", "laurent"),
        ("/tasks", &*task.id, "priya laurent okonkwo admin"),
        ("/tasks", "A private prompt", "priya laurent okonkwo"),
        ("/agents", "resolver", "laurent okonkwo admin"),
        ("/overview", "value_envelope", "laurent okonkwo admin"),
        ("/scores", "5.00 USD", "laurent okonkwo"),
        ("/why?ref=PL-99312", "Verified.", "laurent okonkwo"),
    ] {
        let mut seen_by = Vec::new();
        for person in ["priya", "noor", "laurent", "okonkwo", "admin", "stranger"] {
            seen_by.extend(world.page(&world.browser(person).await, path).await.1.contains(shown).then_some(person));
        }
        assert_eq!(seen_by.join(" "), to, "{path}");
    }
    let total = world.gateway.overview(&Human::operator(None), 7).await.unwrap().total;
    assert_eq!((total.allowed, total.escalated, total.denied), (1, 1, 0));
}

#[tokio::test]
async fn why_says_when_a_record_is_not_what_was_signed() {
    let world = World::new().await;
    let (action, browser) = (world.refund(&world.open().await, 5).await, world.browser("okonkwo").await);
    let path = format!("/why?ref={}", text(&action["id"]));
    assert!(world.page(&browser, &path).await.1.contains("Verified."));
    let lines = world.site.lines().await;
    let (id, line) = (1..).zip(&lines).find(|(_, line)| line.contains("\"kind\":\"proposed\"")).unwrap();
    let changes =
        sayso_gateway::Changes { replaced: [(id, line.replace("PL-99312", "PL-11111"))].into(), ..Default::default() };
    world.site.directly(move |store| store.begin().and_then(|_| store.write(&changes, true)).unwrap()).await;
    assert!(world.page(&browser, &path).await.1.contains("Not verified."));
}

#[tokio::test]
async fn an_agents_page_settles_accepts_resumes_and_reverses() {
    let world = World::with(&[("steps = 100", "steps = 2")]).await;
    let (task, guardian, owner) = (world.open().await, world.browser("laurent").await, world.browser("okonkwo").await);
    let paid = world.refund(&task, 5).await;
    world.upstream().next(Behaviour::Drop);
    let lost = world.refund(&task, 6).await;
    world.read(&task).await;
    world.upstream().script().tools[0]["description"] = "<b>Now different</b>".into();
    world.apply(&[]).await;
    let held = world
        .gateway
        .tools()
        .await
        .unwrap()
        .into_iter()
        .find_map(|it| Some((it.name, it.definition?.changed?)))
        .unwrap();
    let needs = async || {
        let page = world.page(&owner, "/agents/resolver").await.1;
        ["Unknown outcome", "Halted tasks", "&lt;b&gt;Now different"].map(|shown| page.contains(shown))
    };
    assert_eq!(needs().await, [true; 3]);

    let accept = |digest: &str| format!("do=accept&tool={}&digest={digest}", held.0);
    assert_eq!(world.submit(&guardian, "/agents/resolver", &accept(&held.1.digest())).await, 404);
    assert_eq!(world.submit(&owner, "/agents/resolver", &accept("an-older-one")).await, 409);
    assert_eq!(world.submit(&owner, "/agents/resolver", &accept(&held.1.digest())).await, 303);
    assert_eq!(world.submit(&owner, &format!("/tasks/{}", task.id), "do=resume").await, 303);
    assert_eq!(world.submit(&guardian, &format!("/actions/{}", text(&lost["id"])), "do=did-not").await, 303);
    assert_eq!(needs().await, [false; 3]);
    assert_eq!(world.submit(&guardian, &format!("/actions/{}", text(&paid["id"])), "do=reverse").await, 303);
    assert_eq!(world.action(&task, &paid).await["state"], "compensated");
}

#[tokio::test]
async fn a_hand_over_outlasts_a_restart_and_ends_when_the_file_names_another_guardian() {
    let mandate = "[people.noor]\nmandates = [{ scope = 'claims.refund', up_to = '2000 USD' }]";
    let world = World::with(&[("[people.noor]", mandate)]).await;
    world.refund(&world.open().await, 900).await;
    let hand_over = async |by, to| world.post_as(by, "/v1/agents/resolver/hand-over", json!({ "to": to })).await.0;
    assert_eq!(
        [
            hand_over("laurent", "stranger").await,
            hand_over("laurent", "noor").await,
            hand_over("laurent", "laurent").await
        ],
        [422, 204, 404]
    );
    let world = world.crash().await;
    assert_eq!(world.post_as("okonkwo", "/v1/agents/resolver/hand-over", json!({"to": "okonkwo"})).await.0, 403);
    let waiting = async |person| ok(world.get_as(person, "/v1/requests").await)["requests"].as_array().unwrap().len();
    assert_eq!([waiting("laurent").await, waiting("noor").await], [0, 1]);
    world.apply(&[("guardian = \"laurent\"", "guardian = 'okonkwo'")]).await;
    world.apply(&[]).await;
    assert_eq!([waiting("laurent").await, waiting("noor").await], [1, 0]);
}
