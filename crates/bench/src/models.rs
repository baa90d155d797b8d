//! A stream's first byte from a provider that answers at once: directly and through the proxy, in turns.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use axum::serve::ListenerExt;
use clap::Args;
use http_body_util::BodyExt;
use serde_json::json;

use crate::rig::{Rig, free_port};
use crate::timing::spread;
use crate::upstream::Service;

const STREAM: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"hello\"}}]}\n\n\
    data: {\"choices\":[],\"usage\":{\"prompt_tokens\":20,\"completion_tokens\":5}}\n\ndata: [DONE]\n\n";
/// So that a call does not queue behind the settling of the one before it, as it would not behind a real model's.
const BETWEEN_CALLS: Duration = Duration::from_millis(2);

#[derive(Args)]
pub struct Options {
    /// The sizes of the requests, in bytes
    #[arg(long, value_delimiter = ',', default_value = "2000,100000,1000000")]
    bytes: Vec<usize>,
    #[arg(long, default_value_t = 1000)]
    repeats: usize,
    #[arg(long)]
    postgres: bool,
}

pub async fn run(Options { bytes, repeats, postgres }: Options) -> Result<()> {
    let (rig, provider) = (Rig::new(1, postgres, 1, Service::default())?, free_port()?);
    let answer = post(async |_: Bytes| ([("content-type", "text/event-stream")], STREAM));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", provider)).await?.tap_io(|it| _ = it.set_nodelay(true));
    let router = Router::new().route("/v1/chat/completions", answer).layer(axum::extract::DefaultBodyLimit::disable());
    tokio::spawn(axum::serve(listener, router).into_future());
    let prices = "prices.small = { input = '1 USD', output = '4 USD' }";
    rig.configure(&format!(
        "[models.main]\nkind = 'openai'\nurl = 'http://127.0.0.1:{provider}/v1'\nkey = 'key'\n{prices}"
    ))?;
    let (_upstream, _node) = (rig.serve_fast_upstream().await?, rig.serve(0).await?);
    let (_, token) = rig.open_task(rig.port(0), &rig.token("priya")?).await?;
    println!("| Request | Direct, median ms | Through Sayso | Added | Added at p99 |\n|---|---|---|---|---|");
    for size in bytes {
        let messages = vec![json!({"role": "user", "content": "A line of text. ".repeat(60)}); size.div_ceil(1000)];
        let body = json!({"model": "small", "stream": true, "max_tokens": 100, "messages": messages}).to_string();
        let mut ways = [
            (provider, "/v1/chat/completions", Vec::new()),
            (rig.port(0), "/models/main/v1/chat/completions", Vec::new()),
        ];
        for _ in 0..repeats {
            for (port, path, times) in &mut ways {
                tokio::time::sleep(BETWEEN_CALLS).await;
                let (body, began) = (body.clone(), Instant::now());
                let mut stream = rig.client.open("POST", *port, path, &token, body).await?.into_body();
                let first = stream.frame().await.context("there was no body")??.into_data().unwrap_or_default();
                times.push(began.elapsed());
                ensure!(first.starts_with(b"data:"), "{}", String::from_utf8_lossy(&first));
                stream.collect().await?;
            }
        }
        let [direct, through] = ways.map(|(.., times)| spread(times));
        println!(
            "| {} kB | {:.2} | {:.2} | {:.2} | {:.2} |",
            size / 1000,
            direct.0,
            through.0,
            through.0 - direct.0,
            through.1 - direct.1
        );
    }
    Ok(())
}
