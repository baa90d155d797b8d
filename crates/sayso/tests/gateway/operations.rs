//! Probes, metrics, traces, the log, TLS, and the limits on one caller.

use std::sync::Arc;

use axum::response::IntoResponse;
use sayso_core::config::Config;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::binary::{Home, Running, command, succeeds};
use crate::support::*;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async fn traced(world: &World, task: &Task, amount: u64, traceparent: &str) -> Value {
    let request = world.request("POST", "/v1/actions", &task.token).header("traceparent", traceparent);
    ok(answer(request.json(&json!({"tool": "refund", "arguments": refund(amount, None)}))).await)
}

#[tokio::test]
async fn readiness_follows_the_store_and_metrics_count_without_naming_anyone() {
    let world = World::new().await;
    let task = world.open().await;
    for amount in [5, 900, 20_000] {
        world.refund(&task, amount).await;
    }
    let metrics = world.request("GET", "/metrics", "").send().await.unwrap().text().await.unwrap();
    for line in [
        "calls_total{decision=\"allow\"} 1",
        "calls_total{decision=\"deny\"} 1",
        "requests_pending 1",
        "sending_seconds_count 1",
    ] {
        assert!(metrics.contains(&format!("\nsayso_{line}\n")), "{line} in {metrics}");
    }
    assert!(["priya", "resolver", "refund"].iter().all(|name| !metrics.contains(name)));
    let probes = async || [world.get("/livez", "").await.0, world.get("/readyz", "").await.0];
    assert_eq!(probes().await, [200, 200]);
    world.disk.fail(true);
    world.try_act(&task, "get_case", json!({})).await;
    assert_eq!(probes().await, [200, 503]);
    world.disk.fail(false);
    assert_eq!(probes().await, [200, 200]);
}

#[tokio::test]
async fn a_traceparent_reaches_the_upstream_also_after_an_approval_and_nothing_else_does() {
    let world = World::new().await;
    let task = world.open().await;
    world.approve(&task, &traced(&world, &task, 900, PARENT).await).await;
    traced(&world, &task, 5, "00-please-pass-this").await;
    let calls = world.upstream().calls();
    assert!(calls[0].header("traceparent") == PARENT && calls[0].raw.contains(PARENT));
    assert!(!calls[1].headers.contains_key("traceparent"));
}

#[tokio::test]
async fn a_span_is_the_child_of_the_callers_and_the_parent_of_the_upstreams() {
    let collector = Service::start(async |_| ().into_response()).await;
    let world = World::with(&[("[server]", &format!("[server]\ntraces.url = '{}'", collector.url))]).await;
    let task = world.open().await;
    traced(&world, &task, 5, PARENT).await;
    traced(&world, &task, 6, &PARENT.replace("-01", "-00")).await;
    world.gateway.export_spans().await.unwrap();
    let sent = collector.last();
    let spans = sent.body.parse::<Value>().unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"].clone();
    let [span] = spans.as_array().unwrap().as_slice() else { panic!("{spans}") };
    assert_eq!(
        (&*sent.line, &span["name"], &span["parentSpanId"]),
        ("POST /v1/traces", &json!("tools/call refund"), &json!("b7ad6b7169203331"))
    );
    assert_eq!(
        world.upstream().calls()[0].header("traceparent"),
        PARENT.replace("b7ad6b7169203331", text(&span["spanId"]))
    );
    assert!(!sent.body.contains("PL-99312") && !sent.body.contains("priya"));
}

#[tokio::test]
async fn past_its_rate_one_token_is_refused_and_others_are_served() {
    let world = World::with(&[("[server]", "[server]\nrate_per_token = 3")]).await;
    let (task, other) = (world.open().await, world.open().await);
    for _ in 0..3 {
        world.read(&task).await;
    }
    let refused = world.request("POST", "/v1/actions", &task.token).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    world.read(&other).await;
    world.advance("1s");
    world.read(&task).await;
}

#[test]
fn no_setting_sends_a_token_over_a_network_in_the_clear_unless_it_says_so() {
    let model = "[models.m]\nkind = 'openai'\nurl = 'http://models.test'";
    for (refused, accepted) in [
        ("[server]\nlisten = '0.0.0.0:80'", "\nbehind_proxy = true\nurl = 'https://sayso.test'"),
        ("[upstreams.a]\nmcp = 'http://10.1.2.3/mcp'", "\nclear_text = true"),
        ("[upstreams.a]\nmcp = 'http://10.1.2.3/mcp'", "\njwt = false"),
        ("[upstreams.a]\nmcp = 'http://10.1.2.3/mcp?api_key=k'\njwt = false", "\nclear_text = true"),
        (&format!("{model}\nkey = 'k'"), "\nclear_text = true"),
    ] {
        assert!(format!("{:?}", Config::parse(refused).unwrap_err()).contains("in the clear"), "{refused}");
        Config::parse(&format!("{refused}{accepted}")).unwrap();
    }
    for refused in ["[oidc]\nissuer = 'http://login.test'\nclient_id = 'a'", "[server]\nurl = 'http://sayso.test'"] {
        assert!(format!("{:?}", Config::parse(refused).unwrap_err()).contains("in the clear"), "{refused}");
    }
}

/// Writes a new certificate, and gives a client that trusts it alone.
fn certify(home: &Home) -> tokio_rustls::TlsConnector {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    home.write("tls.crt", &made.cert.pem());
    home.write("tls.key", &made.signing_key.serialize_pem());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Arc::new(config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
        .into()
}

#[tokio::test]
async fn it_serves_tls_with_secure_cookies_renews_on_a_hangup_and_logs_json_with_no_secret() {
    let (home, port) = (Home::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let tls = "tls = { certificate = 'tls.crt', key = 'tls.key' }";
    home.write(
        "sayso.toml",
        &format!("[server]\nlisten = '127.0.0.1:{port}'\nurl = 'https://localhost:{port}'\nlog = 'json'\n{tls}"),
    );
    let (client, log) = (certify(&home), std::fs::File::create(home.join("log")).unwrap());
    let server = Running(command(&home, &["serve"]).stderr(log).spawn().unwrap());
    let get = async |client: &tokio_rustls::TlsConnector, path: &str| {
        let tcp = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
        let (mut stream, mut answer) = (client.connect("localhost".try_into().unwrap(), tcp).await?, String::new());
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").as_bytes())
            .await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    eventually(async || get(&client, "/readyz").await.is_ok_and(|answer| answer.contains("200 OK"))).await;
    let link = succeeds(&home, "login").await;
    let answer = get(&client, link.strip_prefix(&format!("https://localhost:{port}")).unwrap()).await.unwrap();
    assert!(answer.contains("set-cookie: __Host-sayso-session=") && answer.contains("Secure"), "{answer}");

    let renewed = certify(&home);
    assert!(get(&renewed, "/livez").await.is_err());
    std::process::Command::new("sh").args(["-c", &format!("kill -s HUP {}", server.0.id())]).status().unwrap();
    eventually(async || get(&renewed, "/livez").await.is_ok()).await;
    let log = home.read("log");
    assert!(
        !log.is_empty()
            && !log.contains("sayso_")
            && log.lines().all(|line| line.parse::<Value>().unwrap()["level"].is_string()),
        "{log}"
    );
}
