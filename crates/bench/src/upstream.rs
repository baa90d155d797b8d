//! The service behind the gateway, over MCP, stdio and plain HTTP. It does as little as possible.

use std::io::{BufRead, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::{Args, ValueEnum};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::TcpListener;

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Args, Clone, Copy, Default)]
pub struct Service {
    /// How the gateway reaches the upstream
    #[arg(long = "upstream", value_enum, default_value_t)]
    pub kind: Kind,
    /// How many more tools it offers
    #[arg(long, default_value_t = 0)]
    pub tools: usize,
    /// Extra bytes in each result
    #[arg(long, default_value_t = 0)]
    pub result_padding: usize,
    /// It also takes the handshake of 2025, and gives text, which some gateways need
    #[arg(long)]
    pub handshake: bool,
    /// The port of an upstream that `scripts/bench upstream PORT` is running
    #[arg(id = "upstream-port", long = "upstream-port", value_name = "PORT")]
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Kind {
    #[default]
    Http,
    Stdio,
    Openapi,
}

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    pub id: &'a RawValue,
    pub method: &'a str,
    pub params: Option<&'a RawValue>,
}

impl Message<'_> {
    /// Answers a call with the transaction `number`, and anything else as a server of 2026-07-28 does.
    pub fn answer(&self, number: u64) -> Response {
        as_json(self.reply(number, Service::default()))
    }

    fn reply(&self, number: u64, service: Service) -> String {
        let (member, content) = match self.method {
            "initialize" if service.handshake => {
                let about = json!({"name": "bench", "version": "1"});
                (
                    "result",
                    json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about})
                        .to_string(),
                )
            }
            "initialize" => ("error", json!({"code": -32601}).to_string()),
            "tools/call" => {
                let (found, text) = (
                    service.found(number),
                    if service.handshake { r#"{"type":"text","text":"answered"}"# } else { "" },
                );
                ("result", format!(r#"{{"resultType":"complete","content":[{text}],"structuredContent":{found}}}"#))
            }
            "tools/list" => {
                let tools = service.schemas().map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
                ("result", json!({"tools": tools.collect::<Vec<_>>(), "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}).to_string())
            }
            _ => ("result", json!({"resultType": "complete", "supportedVersions": ["2026-07-28"]}).to_string()),
        };
        format!(r#"{{"jsonrpc":"2.0","id":{},"{member}":{content}}}"#, self.id)
    }
}

impl Service {
    pub async fn serve(self, port: u16) -> Result<()> {
        if self.kind == Kind::Stdio {
            std::thread::spawn(move || self.serve_stdio());
        }
        let router = Router::new()
            .route(
                "/mcp",
                post(async move |body: Bytes| {
                    self.reply_to(&body).map_or(StatusCode::ACCEPTED.into_response(), as_json)
                }),
            )
            .route(
                "/api/{tool}",
                post(async move |_: Bytes| as_json(self.found(CALLS.fetch_add(1, Ordering::Relaxed)))),
            )
            .merge(crate::provider::routes(port))
            .route("/calls", get(async || CALLS.load(Ordering::Relaxed).to_string()));
        let listener = TcpListener::bind(("127.0.0.1", port)).await?.tap_io(|stream| _ = stream.set_nodelay(true));
        Ok(axum::serve(listener, router).await?)
    }

    /// The command line that starts it.
    pub fn command(self, port: u16) -> Result<Vec<String>> {
        let kind = self.kind.to_possible_value().map_or_default(|kind| kind.get_name().to_owned());
        let words = format!(
            "upstream {port} --upstream {kind} --tools {} --result-padding {}",
            self.tools, self.result_padding
        );
        Ok([std::env::current_exe()?.display().to_string()]
            .into_iter()
            .chain(words.split(' ').chain(self.handshake.then_some("--handshake")).map(str::to_owned))
            .collect())
    }

    pub fn document(self) -> Value {
        let operation = |name: &str, schema| json!({"post": {"operationId": name, "requestBody": {"required": true, "content": {"application/json": {"schema": schema}}}}});
        let paths: Value =
            self.schemas().map(|(name, schema)| (format!("/{name}"), operation(&name, schema))).collect();
        json!({"openapi": "3.1.0", "paths": paths})
    }

    fn serve_stdio(self) -> std::io::Result<()> {
        for line in std::io::BufReader::with_capacity(1 << 16, std::io::stdin()).split(b'\n') {
            if let Some(reply) = self.reply_to(&line?) {
                std::io::stdout().write_all((reply + "\n").as_bytes())?;
            }
        }
        Ok(())
    }

    fn reply_to(self, body: &[u8]) -> Option<String> {
        let message: Message<'_> = serde_json::from_slice(body).ok()?;
        Some(message.reply(CALLS.fetch_add((message.method == "tools/call").into(), Ordering::Relaxed), self))
    }

    fn found(self, number: u64) -> String {
        format!(r#"{{"text":"answered","txn":"TXN-{number}","more":"{}"}}"#, "x".repeat(self.result_padding))
    }

    fn schemas(self) -> impl Iterator<Item = (String, Value)> {
        let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
        let read = json!({"type": "object", "properties": {"policy": text, "notes": text}, "required": ["policy"]});
        let pay = json!({"type": "object", "required": ["policy", "amount", "currency"], "properties": {
            "policy": text, "amount": number, "currency": text, "key": text, "task": text,
        }});
        let own = [
            ("read", read),
            ("pay", pay.clone()),
            ("pay_idempotent", pay.clone()),
            ("reverse", json!({"type": "object", "properties": {"txn": text}})),
        ];
        let more = (0..self.tools).map(move |number| (format!("more_{number}"), pay.clone()));
        own.map(|(name, schema)| (name.to_owned(), schema)).into_iter().chain(more)
    }
}

fn as_json(body: String) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
