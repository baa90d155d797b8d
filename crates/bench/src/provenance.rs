//! The same payment through a tool with a grounded argument and through one with none, in turns; and screening's rates.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::serve::ListenerExt;
use clap::Args;
use sayso_core::provenance::screening::screen;
use serde_json::{Value, json};

use crate::client::text;
use crate::rig::Rig;
use crate::timing::spread;
use crate::upstream::{Message, Service};

const TOOLS: &str = r#"
[tools.more_list]
name = "read"
class = "A1"
scope = "read"
trusted = { "/policies" = "policy" }

[tools.more_plain]
name = "pay"
class = "A2"
scope = "pay"

[tools.more_grounded]
name = "pay"
class = "A2"
scope = "pay"
grounded = { "/policy" = "policy" }
"#;

#[derive(Args)]
pub struct Options {
    /// How many trusted values the task has read
    #[arg(long, default_value_t = 10_000)]
    values: usize,
    #[arg(long, default_value_t = 10_000)]
    repeats: usize,
    #[arg(long)]
    postgres: bool,
}

pub async fn run(Options { values, repeats, postgres }: Options) -> Result<()> {
    let rig = Rig::new(1, postgres, 1, Service::default())?;
    rig.configure(TOOLS)?;
    let answer = async move |body: Bytes| {
        let message: Message<'_> = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        if !message.params.is_some_and(|params| params.get().contains("\"all\"")) {
            return Ok::<_, StatusCode>(message.answer(0));
        }
        let policies: Vec<_> = (0..values).map(|number| format!("PL-{number}")).collect();
        let result = json!({"resultType": "complete", "content": [], "structuredContent": {"policies": policies}});
        Ok(axum::Json(json!({"jsonrpc": "2.0", "id": message.id, "result": result})).into_response())
    };
    let listener =
        tokio::net::TcpListener::bind(("127.0.0.1", rig.upstream)).await?.tap_io(|it| _ = it.set_nodelay(true));
    tokio::spawn(axum::serve(listener, Router::new().route("/mcp", post(answer))).into_future());
    let _node = rig.serve(0).await?;
    let (_, token) = rig.open_task(rig.port(0), &rig.token("priya")?).await?;
    let call = async |tool: &str, arguments: &Value| {
        let (body, began) = (json!({"tool": tool, "arguments": arguments}), Instant::now());
        let action = rig.client.send(rig.port(0), "/v1/actions", &token, Some(&body)).await?;
        ensure!(text(&action, "/state")? == "succeeded", "{action}");
        Ok(began.elapsed())
    };
    println!("Reading {values} values took {} ms.", call("more_list", &json!({"policy": "all"})).await?.as_millis());
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..repeats {
        for (tool, times) in ["more_plain", "more_grounded"].into_iter().zip(&mut times) {
            let policy = format!("PL-{}", rand::random_range(0..values));
            times.push(call(tool, &json!({"policy": policy, "amount": round % 100 + 1, "currency": "USD"})).await?);
        }
    }
    let [plain, grounded] = times.map(|times| spread(times).0 * 1000.0);
    println!(
        "A whole call, median: {plain:.0} µs plain, {grounded:.0} µs grounded; added: {:.0} µs.",
        grounded - plain
    );
    Ok(())
}

pub fn screen_files(files: &[PathBuf]) -> Result<()> {
    for file in files {
        let lines = std::fs::read_to_string(file)?;
        // As the gateway sees a result: still in JSON.
        let (flagged, all) = (lines.lines().filter(|line| screen(line).is_some()).count(), lines.lines().count());
        println!("{}: {flagged} of {all} flagged", file.display());
    }
    Ok(())
}
