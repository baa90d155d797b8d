//! MCP with the official Rust SDK, and bad input at both doors.

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use sayso::http::MAX_BODY_BYTES;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn the_official_client_lives_through_an_approval_in_both_eras() {
    let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, stateless] {
        let world = World::new().await;
        let config = StreamableHttpClientTransportConfig::with_uri(format!("{}/mcp", world.url));
        let config = config.auth_header(world.connection("priya").await.token);
        let transport =
            StreamableHttpClientTransport::with_client(reqwest::Client::builder().no_proxy().build().unwrap(), config);
        let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
        let call = async |name: &'static str, arguments: Value| {
            let request = CallToolRequestParams::new(name).with_arguments(arguments.as_object().unwrap().clone());
            serde_json::to_value(client.call_tool(request).await.unwrap()).unwrap()
        };

        let tools = client.list_all_tools().await.unwrap();
        let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
        assert_eq!(names, ["close_case", "get_case", "refund", "refund_safely", "await_action"]);
        assert_eq!(json!(tools[1].input_schema), json!({"type": "object"}));
        assert_eq!(tools[2].input_schema["properties"]["sayso_rationale"]["type"], "string");

        let denied = call("reverse", json!({})).await;
        assert!(
            denied["isError"] == true
                && text(&denied["content"][0]["text"]).contains("denied this call by the check tool_allowlisted")
        );
        let held = call("refund", refund(1250, None)).await;
        let summary = &held["_meta"]["dev.sayso/action"];
        assert!(held["isError"] == true && summary["state"] == "pending" && summary["rule"] == "value_envelope");
        let request = ok(world.get_as("laurent", "/v1/requests").await)["requests"][0]["id"].clone();
        world.decide(&json!({ "request": request }), "approve").await;
        world.sweep().await;
        let done = call("await_action", json!({"id": summary["id"]})).await;
        assert!(done["isError"] != true && done["structuredContent"] == json!({"txn": "TXN-1"}));
    }
}

#[tokio::test]
async fn bad_rest_input_gets_a_problem_and_reaches_no_upstream() {
    let world = World::new().await;
    let task = world.open().await;
    let call = |arguments: &str| format!(r#"{{"tool": "get_case", "arguments": {arguments}}}"#);
    for (body, status, cause) in [
        ("{\"tool\": ".to_owned(), 400, "not valid JSON"),
        (String::new(), 400, "JSON object"),
        (r#"["get_case", {}]"#.to_owned(), 400, "JSON object"),
        (r#"{"tool": "get_case", "tool": "refund"}"#.to_owned(), 422, "duplicate field"),
        (r#"{"tool": "get_case", "argumnts": {}}"#.to_owned(), 422, "argumnts"),
        (call(r#"{"a": [{"b": 1, "b": 2}]}"#), 400, "`b` is repeated"),
        (call(&format!("{}{}", "[".repeat(1_000_000), "]".repeat(1_000_000))), 400, "deep"),
        (call(r#"{"a": 1e99999999}"#), 400, "digits"),
        (call(r#"{"a": "\ud800"}"#), 400, "escape"),
        (call(&format!(r#"{{"a": "{}"}}"#, "x".repeat(MAX_BODY_BYTES))), 413, "4 MiB"),
    ] {
        let response = world.request("POST", "/v1/actions", &task.token).body(body).send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (status, "application/problem+json"),
            "{cause}"
        );
        let problem = response.text().await.unwrap();
        assert!(problem.contains(cause), "{problem}");
    }
    for token in ["", "nonsense", "sayso_t_forged", &task.token[..task.token.len() - 1]] {
        assert_eq!(world.post("/v1/actions", token, json!({"tool": "get_case"})).await.0, 401);
    }
    for (path, status) in
        [("/v1/actions/%00", 404), ("/v1/actions/x?wait=soon", 400), ("/v1/actions/x?wait=NaN", 400), ("/nothing", 404)]
    {
        assert_eq!(world.get(path, &task.token).await.1["status"], status, "{path}");
    }
    assert_eq!(ruling(&world.act(&task, "get_case", Value::Null).await), "deny parameters_valid");
    assert_eq!(world.upstream().count(), 0);

    let saved_on_windows = format!("\u{feff}{}\r\n", call("{\r\n\"case\": \"\\u0000\"\r\n}"));
    assert_eq!(
        ok(answer(world.request("POST", "/v1/actions", &task.token).body(saved_on_windows)).await)["state"],
        "succeeded"
    );
    world.gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn bad_mcp_input_gets_the_protocols_error_and_reaches_no_upstream() {
    let world = World::new().await;
    let task = world.open().await;
    let meta = |version| {
        format!(
            r#""_meta": {{"io.modelcontextprotocol/protocolVersion": "{version}", "io.modelcontextprotocol/clientCapabilities": {{}}}}"#
        )
    };
    let call = |more: &str| {
        format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{"name": "get_case", {more}}}}}"#)
    };
    let stateless =
        |name| vec![("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"), ("mcp-name", name)];
    for (body, headers, status, code) in [
        ("{".to_owned(), vec![], 400, json!(-32700)),
        (format!("[{}]", call(r#""arguments": {}"#)), vec![], 400, json!(-32600)),
        (call(r#""name": "refund""#), vec![], 400, json!(-32600)),
        (call(r#""arguments": {}"#).replace(r#""id": 1, "#, ""), vec![], 400, json!(-32600)),
        (call(r#""arguments": {"a": 1, "a": 2}"#), vec![], 200, json!(-32602)),
        (call(r#""arguments": {}"#), stateless("get_case"), 400, json!(-32602)),
        (call(&meta("2026-07-28")), stateless("refund"), 400, json!(-32020)),
        (call(&meta("2026-07-28")), vec![], 400, json!(-32020)),
        (call(&meta("2031-01-01")), vec![("mcp-protocol-version", "2031-01-01")], 400, json!(-32022)),
        (call(r#""arguments": {}"#), vec![("origin", "https://elsewhere.example")], 403, Value::Null),
    ] {
        let request = world.request("POST", "/mcp", &task.token).body(body.clone());
        let (got, reply) =
            answer(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await;
        assert_eq!((got, &reply["error"]["code"]), (status, &code), "{body}");
    }
    assert_eq!(world.post_as("priya", "/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).await.0, 403);
    assert_eq!(world.get("/mcp", &task.token).await.0, 405);
    assert_eq!(world.upstream().count(), 0);
}

#[tokio::test]
async fn every_documented_route_exists_and_admits_only_its_kind_of_token() {
    let world = World::new().await;
    let (document, person, agent) =
        (ok(world.get("/openapi.json", "").await), world.token("priya").await, world.open().await.token);
    let mut guarded = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let status =
                async |token| answer(world.request(&method.to_uppercase(), &path.replace("{id}", "x"), token)).await.0;
            let Some(scheme) = operation["security"][0].as_object() else {
                assert!(!path.starts_with("/v1") && status("").await == 200, "{path}");
                continue;
            };
            let wrong = if scheme.contains_key("person") { &agent } else { &person };
            assert_eq!((status("").await, status(wrong).await), (401, 403), "{method} {path}");
            guarded += 1;
        }
    }
    assert!(guarded >= 15);
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{}", &reference[..40]);
    }
}
