//! The model proxy and its budgets.

use axum::Json;
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/models/main/v1/chat/completions";

async fn start(edits: Edits<'_>) -> (World, Provider, Task) {
    let provider = Provider::start().await;
    let world = World::with(&[&[("# more", &*provider.tables())], edits].concat()).await;
    let task = world.open().await;
    (world, provider, task)
}

fn asking(more: Value) -> Value {
    let mut body =
        json!({"model": "small", "messages": [{"role": "user", "content": "Say hello to the team. ".repeat(8)}]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// The task, once `calls` have been settled.
async fn settled(world: &World, task: &Task, calls: usize) -> Value {
    eventually(async || recorded(&world.site, "model_settled").await.len() == calls).await;
    ok(world.get_as("priya", &format!("/v1/tasks/{}", task.id)).await)
}

#[tokio::test]
async fn each_protocol_streams_unbuffered_and_prices_its_cache_rightly() {
    let chat = json!({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}});
    let responses = json!({"type": "response.completed", "response": {"usage": {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 400}}}});
    let cache = json!({"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 600, "cache_creation": {"ephemeral_1h_input_tokens": 200}});
    let delta = |count: u64| json!({"type": "message_delta", "usage": {"output_tokens": count, "input_tokens": null}});
    let messages = vec![
        json!({"type": "message_start", "message": {"usage": cache}}),
        delta(40),
        delta(100),
        json!({"type": "message_stop"}),
    ];
    for (path, events, hidden, tokens, spend) in [
        (CHAT, vec![json!({"choices": [{"delta": {"content": "é"}}], "usage": null}), chat], 1, 1100, "0.0008 USD"),
        (
            "/models/main/v1/responses",
            vec![json!({"type": "response.created", "response": {"usage": null}}), responses],
            0,
            1100,
            "0.0011 USD",
        ),
        ("/models/claude/v1/messages?beta=true", messages, 0, 1800, "0.0015 USD"),
    ] {
        let (world, provider, task) = start(&[]).await;
        let (stream, request) =
            (provider.then_stream(), world.request("POST", path, "").header("x-api-key", &task.token));
        let mut heard = Events::of(request.header("anthropic-beta", "b1").json(&asking(json!({"stream": true})))).await;
        for (at, event) in events.iter().enumerate() {
            let sent = format!("event: e\ndata: {event}");
            format!("{sent}\n\n").chars().for_each(|piece| stream.send(piece.into()).unwrap());
            if at + hidden < events.len() {
                assert_eq!(heard.next_event().await.unwrap(), sent);
            }
        }
        drop(stream);
        assert_eq!(heard.next_event().await, None, "a chunk of usage that the client did not ask for is kept from it");
        let (used, seen) = (settled(&world, &task, 1).await, provider.service.last());
        assert_eq!((&used["tokens"], &used["spend"]), (&json!(tokens), &json!(spend)), "{path}");
        assert!(seen.line.ends_with(path.split_once("/v1").unwrap().1) && seen.header("anthropic-beta") == "b1");
        assert!(
            format!("{:?}", seen.headers).contains("the-provider-key")
                && !format!("{:?}", seen.headers).contains("sayso_")
        );
        assert!(!world.site.everything_stored().await.contains("the-provider-key"));
    }
}

#[tokio::test]
async fn parallel_calls_cannot_overshoot_and_a_breach_halts_the_task_and_tells_the_owner() {
    for (budget, limit) in
        [("tokens = 2000", json!(380)), ("tokens = 2000", Value::Null), ("spend = '0.007 USD'", json!(380))]
    {
        let (world, provider, task) = start(&[("steps = 100", budget)]).await;
        assert_eq!(settled(&world, &task, 0).await["tokens"], "unmetered");
        let calls = (0..12).map(|_| world.post(CHAT, &task.token, asking(json!({"max_completion_tokens": limit}))));
        let statuses: Vec<_> = join_all(calls).await.into_iter().map(|(status, _)| status).collect();
        assert!(statuses.iter().all(|status| [200, 403].contains(status)), "{statuses:?}");
        let used = settled(&world, &task, provider.asked().len()).await;
        assert!((1600..=2000).contains(&used["tokens"].as_u64().unwrap()) && used["state"] == "halted", "{used}");
        assert!(world.notices("okonkwo").await.contains("halted") && ruling(&world.read(&task).await) == "deny budget");
        ok(world.post_as("okonkwo", &format!("/v1/tasks/{}/resume", task.id), json!({})).await);
        ok(world.post(CHAT, &task.token, asking(json!({}))).await);
        for (later, is_kept) in [("89d", true), ("2d", false)] {
            world.advance(later);
            world.gateway.tidy().await.unwrap();
            assert_eq!(world.notices("okonkwo").await.contains("halted"), is_kept);
        }
    }
}

#[tokio::test]
async fn what_is_not_known_to_be_free_is_charged_its_reservation() {
    let (world, provider, task) = start(&[]).await;
    let body = asking(json!({"stream": true, "max_tokens": 1000}));
    let reservation = body.to_string().len() as u64 + 1000;
    provider.then((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")], "slow down, the-provider-key"));
    let refused = world.request("POST", CHAT, &task.token).json(&body).send().await.unwrap();
    assert!(refused.status() == 429 && refused.headers()["retry-after"] == "3");
    assert!(!refused.text().await.unwrap().contains("the-provider-key"));
    assert_eq!(settled(&world, &task, 1).await["tokens"], 0);
    for (calls, client_leaves) in [(1, false), (2, true)] {
        let stream = provider.then_stream();
        stream.send("data: {\"choices\": [{}]}\n\n".into()).unwrap();
        let mut heard = Events::of(world.request("POST", CHAT, &task.token).json(&body)).await;
        heard.next_event().await.unwrap();
        let _kept = (client_leaves.then_some(stream), (!client_leaves).then_some(heard));
        assert_eq!(settled(&world, &task, 1 + calls as usize).await["tokens"], calls * reservation);
    }
    let _open = provider.then_stream();
    let _heard = Events::of(world.request("POST", CHAT, &task.token).json(&body)).await;
    assert_eq!(settled(&world.crash().await, &task, 3).await["tokens"], 3 * reservation);
}

#[tokio::test]
async fn a_key_that_a_refusal_quotes_is_hidden_however_it_is_escaped() {
    let (world, provider, task) = start(&[("the-provider-key", "the/provider+key")]).await;
    provider.then((StatusCode::FORBIDDEN, r#"{"error": "the\/provider+key, the%2Fprovider%2Bkey"}"#));
    assert_eq!(world.post(CHAT, &task.token, asking(json!({}))).await.1["error"], "[secret], [secret]");
}

#[tokio::test]
async fn what_cannot_be_metered_or_checked_never_leaves() {
    let (world, provider, task) = start(&[("hold = ", "models = ['main']\nhold = ")]).await;
    for (path, more, status) in [
        (CHAT, json!({"model": "unpriced"}), 403),
        (CHAT, json!({"max_tokens": -1}), 422),
        (CHAT, json!({"web_search_options": {}}), 403),
        (CHAT, json!({"service_tier": "priority"}), 422),
        (CHAT, json!({"speed": "fast"}), 422),
        ("/models/main/v1/responses", json!({"prompt": {"id": "pmpt_1"}}), 403),
        ("/models/main/v1/responses", json!({"background": true}), 422),
        ("/models/main/v1/responses", json!({"tools": [{"type": "function"}, {"type": "mcp"}]}), 403),
        ("/models/main/v1/messages", json!({}), 404),
        ("/models/claude/v1/messages", json!({}), 404),
    ] {
        let (got, problem) = world.post(path, &task.token, asking(more)).await;
        assert!(got == status && text(&problem["error"]["message"]).ends_with(text(&problem["detail"])), "{problem}");
    }
    world.disk.fail(true);
    assert_eq!(world.post(CHAT, &task.token, asking(json!({}))).await.0, 503);
    world.disk.fail(false);
    assert!(provider.asked().is_empty() && settled(&world, &task, 0).await["state"] == "open");
    provider.then(Json(json!({"usage": {"prompt_tokens": 10, "completion_tokens": 300_000}})));
    ok(world.post(CHAT, &task.token, asking(json!({"max_tokens": 10, "service_tier": "auto"}))).await);
    assert_eq!(settled(&world, &task, 1).await["state"], "halted", "the provider went past the limit");
}

#[tokio::test]
async fn provider_tools_are_refused_on_every_route() {
    let (world, provider, task) = start(&[]).await;
    let definition = json!({"type": "tool_definition", "definition": {"type": "web_search_20260318"}});
    let messages = json!([{"role": "system", "content": [{"type": "tool_addition", "tool": definition}]}]);
    let input = json!([{"type": "additional_tools", "tools": [{"type": "web_search"}]}]);
    for (path, members) in [
        ("/models/main/v1/responses", json!({"input": input})),
        ("/models/claude/v1/messages", json!({"messages": messages})),
        ("/models/claude/v1/messages/count_tokens", json!({"mcp_servers": [{"type": "url", "name": "notes"}]})),
        (CHAT, json!({"search_parameters": {"mode": "on"}})),
    ] {
        assert_eq!(world.post(path, &task.token, asking(members)).await.0, 403, "{path}");
    }
    assert!(provider.asked().is_empty());
    let text_only = json!({"input": input.to_string(), "tools": [{"type": "function", "name": "web_search"}]});
    ok(world.post("/models/main/v1/responses", &task.token, asking(text_only)).await);
}

#[tokio::test]
async fn all_billed_tokens_are_charged_with_and_without_streaming() {
    const MESSAGES: &str = "/models/claude/v1/messages";
    let build_iteration = |kind: &str, input: u64, output: u64| json!({"type": kind, "model": "large", "input_tokens": input, "output_tokens": output});
    let build_usage = |first_iteration: Value| {
        let iterations = [first_iteration, build_iteration("message", 2000, 100)];
        json!({"input_tokens": 2000, "output_tokens": 100, "iterations": iterations})
    };
    let compaction = json!({"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500});
    let build_reasoning_usage = |completion: u64, reasoning: Value, total: Value| {
        let details = json!({"reasoning_tokens": reasoning});
        json!({"prompt_tokens": 1000, "completion_tokens": completion, "completion_tokens_details": details, "total_tokens": total})
    };
    for (path, usage, expected_tokens, expected_spend) in [
        (MESSAGES, build_usage(compaction), 185_600, "0.1964 USD"),
        (MESSAGES, build_usage(build_iteration("advisor_message", 1000, 10)), 3110, "0.0128 USD"),
        (CHAT, build_reasoning_usage(500, json!(200), json!(1700)), 1700, "0.0038 USD"),
        (CHAT, build_reasoning_usage(500, json!(200), json!(1500)), 1500, "0.003 USD"),
        (CHAT, build_reasoning_usage(100, json!(900), Value::Null), 2000, "0.005 USD"),
        (CHAT, build_reasoning_usage(100, Value::Null, json!(2000)), 2000, "0.005 USD"),
    ] {
        for is_streaming in [false, true] {
            let large_price = "kind = 'anthropic'\nprices.large = { input = '10 USD', output = '40 USD' }";
            let (world, provider, task) = start(&[("kind = 'anthropic'", large_price)]).await;
            let early_usage = json!({"prompt_tokens": 1000, "completion_tokens": 0});
            let events = match path {
                MESSAGES => [
                    json!({"type": "message_start", "message": {"usage": {"input_tokens": 2000, "output_tokens": 1}}}),
                    json!({"type": "message_delta", "usage": usage}),
                    json!({"type": "message_stop"}),
                ],
                _ => [
                    json!({"choices": [], "usage": early_usage}),
                    json!({"choices": [{"delta": {"content": "hello"}}]}),
                    json!({"choices": [], "usage": usage}),
                ],
            };
            if is_streaming {
                let stream = provider.then_stream();
                events.iter().for_each(|event| stream.send(format!("data: {event}\n\n")).unwrap());
            } else {
                provider.then(Json(json!({"usage": usage})));
            }
            let request = world.request("POST", path, &task.token).json(&asking(json!({"stream": is_streaming})));
            request.send().await.unwrap().bytes().await.unwrap();
            let used = settled(&world, &task, 1).await;
            assert_eq!(used["tokens"], expected_tokens, "{usage}, streaming: {is_streaming}");
            assert_eq!(used["spend"], expected_spend, "{usage}, streaming: {is_streaming}");
        }
    }
}
