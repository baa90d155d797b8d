//! OpenAPI upstreams, and each kind of credential.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::Engine;
use serde_json::{Value, json};

use crate::support::*;

const DOCUMENT: &str = "\u{feff}openapi: 3.1.0\r
paths:\r
  /accounts/{id}:\r
    get:\r
      operationId: get_account\r
      parameters: [{name: id, in: path, schema: {type: string}}, {name: on, in: query, schema: {enum: [yes, no]}}]\r
      responses: {200: {description: fine}}\r
  /refunds:\r
    post:\r
      operationId: refund\r
      requestBody:\r
        content:\r
          application/x-www-form-urlencoded:\r
            schema: {properties: {amount: {type: number}, note: {type: string}}, required: [amount]}\r
";

/// It answers with the status that a request names, else with the request's own headers.
async fn api() -> Service {
    Service::start(async |seen: Seen| match seen.line.rsplit('/').next().unwrap() {
        "picture" => ([("content-type", "image/png")], vec![0x89_u8, 0xff]).into_response(),
        last => match seen.form().get("note").map_or(last, |note| note).parse() {
            Ok(status) => {
                (StatusCode::from_u16(status).unwrap(), [("location", "/v2/elsewhere")], "because").into_response()
            }
            Err(_) => format!(r#"{{"price": 10.10, "headers": {:?}}}"#, format!("{:?}", seen.headers)).into_response(),
        },
    })
    .await
}

async fn world_with(api: &Service, credential: &str) -> (World, Task) {
    let tools = "tools.get_account.class = 'A1'\ntools.refund.class = 'A2'";
    let site = Site::personal(&format!(
        "[upstreams.bank]\nopenapi = 'bank.yaml'\nurl = '{}/v2/'\n{tools}\n{credential}",
        api.url
    ))
    .await;
    std::fs::write(site.folder.path().join("bank.yaml"), DOCUMENT).unwrap();
    std::fs::write(site.folder.path().join("secret.txt"), "the+stored/secret\n").unwrap();
    let world = site.start().await;
    let task = world.connection("me").await;
    (world, task)
}

fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).unwrap();
    serde_json::from_slice(&base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(payload).unwrap()).unwrap()
}

#[tokio::test]
async fn operations_are_tools_whose_arguments_stay_in_their_places() {
    let api = api().await;
    let (world, task) = world_with(&api, "").await;
    assert!(!world.mcp(&task, "tools/list", json!({})).await.to_string().contains("dev.sayso/http"));
    let read = world.act(&task, "get_account", json!({"id": "@evil.example/x?y#z", "on": "yes"})).await;
    assert_eq!(api.last().line, "GET /v2/accounts/%40evil.example%2Fx%3Fy%23z?on=yes");
    assert_eq!(read["result"]["structuredContent"]["price"].to_string(), "10.10");
    assert_eq!(claims(api.last().header("authorization"))["act"]["sub"], "resolver");

    let paid = world.act(&task, "refund", r#"{"amount": 12.50, "note": "a&amount=9"}"#.parse().unwrap()).await;
    assert_eq!(
        (api.last().line.as_str(), api.last().body.as_str()),
        ("POST /v2/refunds", "amount=12.50&note=a%26amount%3D9")
    );
    assert_eq!(api.last().header("idempotency-key"), paid["id"]);
    let picture = world.act(&task, "get_account", json!({"id": "picture"})).await;
    assert_eq!(picture["result"]["content"][0], json!({"type": "image", "mimeType": "image/png", "data": "if8="}));

    for arguments in
        [json!({"id": ".."}), json!({"id": "a/../../admin"}), json!({"id": ""}), json!({"id": "1", "url": "x"})]
    {
        assert_eq!(ruling(&world.act(&task, "get_account", arguments).await), "deny parameters_valid");
    }
    assert_eq!(api.seen().len(), 3);
}

#[tokio::test]
async fn a_status_says_what_is_known_of_the_effect_and_no_redirect_is_followed() {
    let api = api().await;
    for (status, state) in
        [(201, "succeeded"), (422, "failed"), (429, "failed"), (307, "failed"), (303, "unknown"), (502, "unknown")]
    {
        // A separate gateway for each status, because an unknown outcome escalates later calls to the same tool.
        let (world, task) = world_with(&api, "").await;
        let action = world.act(&task, "refund", json!({"amount": 1, "note": status.to_string()})).await;
        assert_eq!(action["state"], state, "{status}");
        assert_eq!(action.to_string().contains("because"), !(300..400).contains(&status), "{action}");
    }
    assert_eq!(api.seen().len(), 6);
}

#[tokio::test]
async fn an_operation_that_moves_is_held() {
    let api = api().await;
    let (world, _) = world_with(&api, "").await;
    std::fs::write(world.site.folder.path().join("bank.yaml"), DOCUMENT.replace("/refunds", "/payouts")).unwrap();
    let world = world.crash().await;
    let task = world.connection("me").await;
    assert_eq!(ruling(&world.act(&task, "refund", json!({"amount": 1})).await), "deny tool_allowlisted");
    assert_eq!(world.act(&task, "get_account", json!({"id": "a"})).await["state"], "succeeded");
}

#[tokio::test]
async fn a_stored_secret_goes_upstream_and_nowhere_else() {
    for (credential, header, sent) in [
        ("bearer = { file = 'secret.txt' }", "authorization", "Bearer the+stored/secret"),
        ("headers.X-Api-Key = 'the+stored/secret'", "x-api-key", "the+stored/secret"),
    ] {
        let api = api().await;
        let (world, task) = world_with(&api, credential).await;
        let action = world.act(&task, "refund", json!({"amount": 1})).await;
        assert_eq!(api.last().header(header), sent);
        assert_eq!(api.last().headers.contains_key("authorization"), header == "authorization");
        let stored = world.site.everything_stored().await;
        assert!(action.to_string().contains("[secret]") && !format!("{action}{stored}").contains("stored/secret"));
        assert!(stored.contains(r#""credential":"header""#));
    }
}

async fn provider() -> Service {
    Service::start(async |seen: Seen| match seen.header("authorization") {
        // `gateway:the%2Bstored%2Fsecret`: each part is form-encoded first.
        "Basic Z2F0ZXdheTp0aGUlMkJzdG9yZWQlMkZzZWNyZXQ=" => {
            let token = format!("issued-{:x}", rand::random::<u64>());
            Json(json!({"access_token": token, "token_type": "bearer", "expires_in": "600"})).into_response()
        }
        _ => (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))).into_response(),
    })
    .await
}

fn oauth(provider: &Service, more: &str) -> String {
    format!(
        "oauth = {{ token_url = '{}/token', client_id = 'gateway', client_secret.file = 'secret.txt', {more} }}",
        provider.url
    )
}

#[tokio::test]
async fn a_client_token_is_reused_until_it_ages_or_is_refused() {
    let (api, provider) = (api().await, provider().await);
    let (world, task) = world_with(&api, &oauth(&provider, "scope = 'a b'")).await;
    let call = async |id| world.act(&task, "get_account", json!({ "id": id })).await;
    let (first, _) = tokio::join!(call("a"), call("b"));
    assert!(api.last().header("authorization").starts_with("Bearer issued-") && !first.to_string().contains("issued-"));
    assert_eq!((provider.seen().len(), provider.last().body.as_str()), (1, "grant_type=client_credentials&scope=a+b"));
    world.advance("6m");
    call("401").await;
    call("c").await;
    assert_eq!(provider.seen().len(), 3);

    std::fs::write(world.site.folder.path().join("secret.txt"), "no longer right").unwrap();
    world.advance("6m");
    let refused = world.act(&task, "refund", json!({"amount": 1})).await;
    assert!(
        refused["state"] == "failed" && text(&refused["reason"]).contains("invalid_client") && api.seen().len() == 4
    );
}

#[tokio::test]
async fn an_exchange_trades_a_token_that_names_the_person_and_the_agent() {
    let (api, provider) = (api().await, provider().await);
    let (world, task) = world_with(&api, &oauth(&provider, "exchange = true, audience = 'bank'")).await;
    for amount in [1, 2] {
        assert_eq!(world.act(&task, "refund", json!({ "amount": amount })).await["state"], "succeeded");
    }
    let form = provider.last().form();
    assert_eq!((&*form["grant_type"], &*form["audience"]), ("urn:ietf:params:oauth:grant-type:token-exchange", "bank"));
    let subject = claims(&form["subject_token"]);
    assert_eq!(
        json!([subject["sub"], subject["act"]["sub"], subject["aud"]]),
        json!(["me", "resolver", provider.url.clone() + "/token"])
    );
    assert_ne!(api.seen()[0].header("authorization"), api.seen()[1].header("authorization"));
    assert!(world.site.lines().await.concat().contains(r#""credential":"exchange""#));
}
