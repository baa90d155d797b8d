//! Who may call each route. A route with no entry here fails the test.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const PEOPLE: &str = "priya noor laurent okonkwo stranger";
const AGENTS: &str = "task other-task connection";
const ANYONE: &str = "nobody priya noor laurent okonkwo stranger task other-task connection";

/// priya asks, laurent guards, okonkwo owns and audits, noor is a colleague, and stranger is another tenant's admin.
/// `task` is the token of priya's task, and `connection` is laurent's. Whoever is not named must be refused.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET /healthz", "", ANYONE),
    ("GET /livez", "", ANYONE),
    ("GET /readyz", "", ANYONE),
    ("GET /metrics", "", "okonkwo stranger"),
    ("GET /openapi.json", "", ANYONE),
    ("GET /.well-known/oauth-protected-resource/agents/{id}/mcp", "", ""),
    ("POST /agents/{id}/mcp", PING, AGENTS),
    ("GET /agents/{id}/mcp", "", AGENTS),
    ("POST /v1/agents/{id}/hand-over", r#"{"to": "laurent"}"#, "laurent okonkwo"),
    ("POST /v1/actions/{id}/outcome", r#"{"landed": true}"#, "laurent okonkwo"),
    ("GET /v1/runs", "", PEOPLE),
    ("GET /v1/runs/{id}", "", "laurent okonkwo"),
    ("POST /v1/runs/{id}/review", r#"{"grades": {"form": "pass"}}"#, "laurent okonkwo"),
    ("GET /v1/agreement", "", PEOPLE),
    ("GET /v1/advice", "", PEOPLE),
    ("POST /v1/advice/{id}/adopt", r#"{"why": "x"}"#, ""),
    ("GET /.well-known/jwks.json", "", ANYONE),
    ("POST /mcp", PING, AGENTS),
    ("GET /mcp", "", AGENTS),
    ("POST /mcp/{upstream}", PING, AGENTS),
    ("GET /mcp/{upstream}", "", AGENTS),
    ("POST /channels/{channel}", "{}", ""),
    ("GET /cards/{link}", "", ""),
    ("POST /cards/{link}", "choice=a", ""),
    ("POST /v1/tasks", r#"{"agent": "resolver", "prompt": "Go"}"#, "priya noor laurent okonkwo"),
    ("GET /v1/tasks/{id}", "", "priya okonkwo"),
    ("POST /v1/tasks/{id}/close", "{}", "priya okonkwo"),
    ("POST /v1/tasks/{id}/clear", "{}", "priya okonkwo"),
    ("POST /v1/tasks/{id}/resume", "{}", "priya okonkwo"),
    ("POST /v1/agents/{id}/suspend", "{}", "laurent okonkwo"),
    ("POST /v1/agents/{id}/resume", "{}", "okonkwo"),
    ("GET /v1/notices", "", PEOPLE),
    ("POST /v1/actions", r#"{"tool": "get_case"}"#, AGENTS),
    ("GET /v1/actions/{id}", "", "task"),
    ("POST /v1/actions/{id}/report", r#"{"failed": false}"#, "task"),
    ("POST /v1/actions/{id}/settle", r#"{"happened": true}"#, "laurent okonkwo"),
    ("POST /v1/actions/{id}/compensate", "{}", "laurent"),
    ("GET /v1/requests", "", PEOPLE),
    ("GET /v1/requests/{id}", "", "laurent"),
    ("POST /v1/requests/{id}/decision", r#"{"decision": "reject"}"#, "laurent"),
    ("POST /v1/replies", r#"{"text": "yes"}"#, PEOPLE),
    ("GET /v1/events", "", PEOPLE),
    ("GET /v1/why", "", "laurent okonkwo"),
    ("GET /v1/permissions", "", PEOPLE),
    ("POST /v1/permissions", PERMISSION, "laurent"),
    ("POST /v1/permissions/{id}/revoke", "{}", "laurent okonkwo"),
    ("GET /v1/knowledge", "", "okonkwo stranger"),
    ("PUT /v1/knowledge/{id}", r#"{"tenant": "eu", "chunks": []}"#, "okonkwo"),
    ("DELETE /v1/knowledge/{id}", "", "okonkwo"),
    ("GET /v1/conversations/{id}/messages", "", AGENTS),
    ("POST /v1/conversations/{id}/messages", r#"{"role": "user", "text": "Hi"}"#, AGENTS),
    ("POST /v1/conversations/{id}/memories", "{}", "connection"),
    ("GET /v1/agent", "", AGENTS),
    ("GET /models/{name}/v1/models", "", AGENTS),
    ("POST /models/{name}/v1/chat/completions", MODEL, AGENTS),
    ("POST /models/{name}/v1/responses", MODEL, AGENTS),
    ("POST /models/{name}/v1/messages", MODEL, AGENTS),
    ("POST /models/{name}/v1/messages/count_tokens", MODEL, AGENTS),
    ("GET /v1/identities", "", PEOPLE),
    ("POST /v1/verifications", r#"{"for": "contact", "channel": "telegram", "identity": "1001"}"#, "laurent"),
    ("POST /v1/verifications/confirm", r#"{"channel": "telegram", "identity": "1001", "code": "x"}"#, "laurent"),
    ("POST /v1/verifications/resend", NAMED, "laurent"),
    ("POST /v1/verifications/revoke", NAMED, "laurent"),
];
/// The same for sessions. An agent's token is tried in the cookie, and as a bearer token.
const CONSOLE: &[(&str, &str, &str)] = &[
    ("GET /", "", PEOPLE),
    ("GET /login", "", ANYONE),
    ("GET /login/callback", "", ""),
    ("GET /assets/console.css", "", ANYONE),
    ("GET /assets/console.js", "", ANYONE),
    ("GET /assets/icon.svg", "", ANYONE),
    ("GET /live", "", PEOPLE),
    ("GET /requests/{id}", "", "laurent"),
    ("POST /requests/{id}", "decision=reject", "laurent"),
    ("GET /tasks", "", PEOPLE),
    ("GET /tasks/{id}", "", "priya laurent okonkwo"),
    ("POST /tasks/{id}", "do=resume", "priya okonkwo"),
    ("GET /why", "", PEOPLE),
    ("POST /actions/{id}", "do=happened", "laurent okonkwo"),
    ("GET /actions/{id}/report.html", "", "laurent okonkwo"),
    ("GET /actions/{id}/case.json", "", "laurent okonkwo"),
    ("GET /agents", "", PEOPLE),
    ("GET /agents/{id}", "", "laurent okonkwo"),
    ("POST /agents/{id}", "do=resume", "okonkwo"),
    ("GET /overview", "", PEOPLE),
    ("GET /review", "", PEOPLE),
    ("GET /scores", "", PEOPLE),
    ("GET /scores/{id}", "", "laurent okonkwo"),
    ("POST /scores/{id}", "do=review&form=pass", "laurent okonkwo"),
    ("GET /scores/{id}/case.toml", "", "laurent okonkwo"),
    ("GET /drift", "", PEOPLE),
    ("GET /replay", "", "okonkwo stranger"),
    ("POST /replay", "candidate=", "okonkwo stranger"),
    ("GET /advice", "", PEOPLE),
    ("POST /advice", "advice=x&why=x", ""),
    ("POST /logout", "", PEOPLE),
];
const PING: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;
const MODEL: &str = r#"{"model": "small", "max_tokens": 10}"#;
const NAMED: &str = r#"{"channel": "telegram", "identity": "1001"}"#;
const PERMISSION: &str = r#"{"agent": "resolver", "tool": "close_case", "conditions": [], "lasts": "1h"}"#;

#[tokio::test]
async fn every_route_admits_exactly_those_that_its_entry_names() {
    let provider = Provider::start().await;
    let reach = Reach::new(&[("# more", &provider.tables())]).await;
    let mut served = BTreeSet::new();
    for path in sayso::http::paths() {
        let refused = reach.request("TRACE", &path.replace(['{', '}'], ""), "").send().await.unwrap();
        let methods = refused.headers()["allow"].to_str().unwrap().split(',').filter(|method| *method != "HEAD");
        served.extend(methods.map(|method| format!("{method} {path}")));
    }
    assert_eq!(served, ROUTES.iter().chain(CONSOLE).map(|(route, ..)| route.to_string()).collect());

    let (task, mut tokens) = (reach.open().await, vec![String::new()]);
    for person in PEOPLE.split(' ') {
        tokens.push(reach.token(person).await);
    }
    tokens.extend([task.token.clone(), reach.open().await.token, reach.connection("laurent").await.token]);
    let (action, run) = (reach.escalate(&task, 900).await, reach.refund(&task, 5).await);
    reach.gateway.score().await.unwrap();
    // Closing the task comes last, since a closed one is refused much else.
    let (closing, others): (Vec<_>, Vec<_>) = ROUTES.iter().copied().partition(|(route, ..)| route.ends_with("/close"));
    for (route, body, allowed) in others.into_iter().chain(closing) {
        let mut admitted = Vec::new();
        for (caller, token) in ANYONE.split(' ').zip(&tokens) {
            let (method, path) = route.split_once(' ').unwrap();
            let id = match path.split('/').nth(2).unwrap_or_default() {
                "tasks" => json!(task.id),
                "agents" | "{id}" => json!("resolver"),
                "runs" => run["id"].clone(),
                "requests" => action["request"].clone(),
                "permissions" => {
                    ok(reach.post_as("laurent", "/v1/permissions", PERMISSION.parse::<Value>().unwrap()).await)["id"]
                        .clone()
                }
                _ => action["id"].clone(),
            };
            let path = path.replace("{id}", text(&id)).replace("{upstream}", "claims").replace("{channel}", "telegram");
            let path =
                path.replace("{link}", text(&action["request"])).replace("/why", &format!("/why?ref={}", text(&id)));
            let path = path.replace("{name}", if path.contains("/v1/messages") { "claude" } else { "main" });
            let request = reach
                .request(method, &path, token)
                .header("content-type", "application/json")
                .header("x-forwarded-for", "192.0.2.1");
            let status = request
                .header("accept", "application/json, text/event-stream")
                .body(body)
                .send()
                .await
                .unwrap()
                .status();
            assert!(!status.is_server_error(), "{route} for {caller}: {status}");
            admitted.extend((![401, 403, 404].contains(&status.as_u16())).then_some(caller));
        }
        assert_eq!(admitted.join(" "), allowed, "{route}");
    }
}

#[tokio::test]
async fn every_page_admits_exactly_those_that_its_entry_names() {
    let world = World::new().await;
    let (task, mut browsers) = (world.open().await, vec![(Browser::default(), String::new())]);
    for person in PEOPLE.split(' ') {
        browsers.push((world.browser(person).await, String::new()));
    }
    for token in [task.token.clone(), world.open().await.token, world.connection("laurent").await.token] {
        let cookie = format!("{}={token}", browsers[1].0.cookie.split('=').next().unwrap());
        browsers.push((Browser { cookie, ..browsers[3].0.clone() }, token));
    }
    let (pending, run) = (world.refund(&task, 900).await, world.refund(&task, 5).await);
    world.gateway.score().await.unwrap();
    for (route, fields, allowed) in CONSOLE {
        let (method, path) = route.split_once(' ').unwrap();
        let id = match path.split('/').nth(1).unwrap() {
            "tasks" => &task.id,
            "agents" => "resolver",
            "requests" => text(&pending["request"]),
            _ => text(&run["id"]),
        };
        let mut admitted = Vec::new();
        for (caller, (browser, token)) in ANYONE.split(' ').zip(&browsers) {
            let request = world.request(method, &path.replace("{id}", id), token).header("cookie", &browser.cookie);
            let request = request.header("sayso-proof", &browser.proof);
            let response = request.body(format!("{fields}&proof={}", browser.proof)).send().await.unwrap();
            let (status, policy) = (response.status(), response.headers()["content-security-policy"].to_str().unwrap());
            assert!(
                !status.is_server_error() && policy.contains("frame-ancestors 'none'"),
                "{route} for {caller}: {status}"
            );
            admitted.extend((![401, 403, 404].contains(&status.as_u16())).then_some(caller));
        }
        assert_eq!(admitted.join(" "), *allowed, "{route}");
    }
}
