//! From sending an approval until its call reaches the upstream: on an idle gateway, then on a crowded one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::post;
use axum::serve::ListenerExt;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use sayso_core::checks::MAX_PENDING;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::client::text;
use crate::rig::Rig;
use crate::timing::spread;
use crate::upstream::{Message, Service};

const CAP: u64 = 1;
const BETWEEN_DECISIONS: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Options {
    /// Requests that wait for the same guardian
    #[arg(long, default_value_t = 100_000)]
    pending: usize,
    /// Streams of that guardian's events, so that each gets every event
    #[arg(long, default_value_t = 1000)]
    readers: usize,
    #[arg(long, default_value_t = 1000)]
    repeats: usize,
    #[arg(long)]
    postgres: bool,
}

struct Run {
    rig: Rig,
    priya: String,
    guardian: String,
    arrivals: mpsc::UnboundedReceiver<Instant>,
}

pub async fn run(Options { pending, readers, repeats, postgres }: Options) -> Result<()> {
    rlimit::increase_nofile_limit(readers as u64 + 1024)?;
    let (rig, agents) = (Rig::new(1, postgres, CAP, Service::default())?, pending.div_ceil(MAX_PENDING as usize));
    for agent in 0..agents {
        rig.configure(&format!(
            "[agents.a{agent}]\nowner = 'guardian'\ntier = 'R3'\ngrant = ['pay']\ntools = ['pay']"
        ))?;
    }
    let arrivals = serve_upstream(rig.upstream).await?;
    let node = rig.serve(0).await?;
    let mut run = Run { priya: rig.token("priya")?, guardian: rig.token("guardian")?, rig, arrivals };
    println!(
        "| Pending | Readers | Median, ms | p99, ms | Median over idle | Gateway, MB |\n|---|---|---|---|---|---|"
    );
    let mut idle = None;
    let mut row = |pending: usize, readers: usize, (median, p99): (f64, f64)| {
        let (ratio, memory) = (median / *idle.get_or_insert(median), node.megabytes("VmRSS").unwrap_or_default());
        println!("| {pending} | {readers} | {median:.2} | {p99:.2} | {ratio:.2} | {memory:.0} |");
    };
    row(0, 0, run.time(repeats).await?);
    let filling = stream::iter(0..agents).map(|agent| run.fill(agent, pending)).buffer_unordered(32);
    filling.try_collect::<()>().await?;
    row(pending, 0, run.time(repeats).await?);
    let heard = start_readers(run.rig.port(0), run.guardian.clone(), readers).await?;
    row(pending, readers, run.time(repeats).await?);
    // A request is raised and resolved, and each of those events holds two objects.
    let (wanted, began) = (readers * repeats * 4, Instant::now());
    while heard.load(Ordering::Relaxed) != wanted {
        ensure!(
            began.elapsed().as_secs() < 30,
            "the readers got {} of {wanted} objects",
            heard.load(Ordering::Relaxed)
        );
        tokio::time::sleep(BETWEEN_DECISIONS).await;
    }
    Ok(())
}

impl Run {
    async fn post(&self, path: &str, token: &str, body: Value) -> Result<Value> {
        self.rig.client.send(self.rig.port(0), path, token, Some(&body)).await
    }

    async fn open(&self, agent: &str) -> Result<String> {
        text(&self.post("/v1/tasks", &self.priya, json!({"agent": agent, "prompt": "Pay"})).await?, "/token")
    }

    async fn escalate(&self, task: &str, number: usize) -> Result<String> {
        let arguments = json!({"policy": format!("PL-{number}"), "amount": CAP + 1, "currency": "USD"});
        text(&self.post("/v1/actions", task, json!({"tool": "pay", "arguments": arguments})).await?, "/request")
    }

    async fn fill(&self, agent: usize, pending: usize) -> Result<()> {
        let task = self.open(&format!("a{agent}")).await?;
        for number in (agent * MAX_PENDING as usize..pending).take(MAX_PENDING as usize) {
            self.escalate(&task, number).await?;
        }
        Ok(())
    }

    /// The median and the 99th percentile, in ms.
    async fn time(&mut self, repeats: usize) -> Result<(f64, f64)> {
        let mut times = Vec::new();
        for number in 0..repeats {
            let path = format!("/v1/requests/{}", self.escalate(&self.open("agent").await?, number).await?);
            let digest =
                text(&self.rig.client.send(self.rig.port(0), &path, &self.guardian, None).await?, "/card/digest")?;
            tokio::time::sleep(BETWEEN_DECISIONS).await;
            let began = Instant::now();
            self.post(
                &format!("{path}/decision"),
                &self.guardian,
                json!({"decision": "approve", "card_digest": digest}),
            )
            .await?;
            let arrived = tokio::time::timeout(Duration::from_secs(10), self.arrivals.recv()).await?;
            times.push(arrived.context("the upstream stopped")? - began);
        }
        Ok(spread(times))
    }
}

async fn serve_upstream(port: u16) -> Result<mpsc::UnboundedReceiver<Instant>> {
    let (arrived, arrivals) = mpsc::unbounded_channel();
    let answer = async move |body: Bytes| {
        let message: Message<'_> = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        if message.method == "tools/call" {
            let _ = arrived.send(Instant::now());
        }
        Ok::<_, StatusCode>(message.answer(0))
    };
    let listener = TcpListener::bind(("127.0.0.1", port)).await?.tap_io(|stream| _ = stream.set_nodelay(true));
    tokio::spawn(axum::serve(listener, Router::new().route("/mcp", post(answer))).into_future());
    Ok(arrivals)
}

/// On a thread of their own, so that they do not hold up the timing. Gives the count of the JSON objects that they get.
async fn start_readers(port: u16, token: String, readers: usize) -> Result<Arc<AtomicUsize>> {
    let (heard, mut streams) = (Arc::new(AtomicUsize::new(0)), Vec::new());
    for _ in 0..readers {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream
            .write_all(
                format!("GET /v1/events HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n\r\n").as_bytes(),
            )
            .await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await?;
        ensure!(status.ends_with(b"200"), "a reader was refused");
        streams.push(stream.into_std()?);
    }
    let (count, runtime) = (heard.clone(), tokio::runtime::Builder::new_current_thread().enable_io().build()?);
    std::thread::spawn(move || {
        let read = async |stream| {
            let (mut stream, mut buffer) = (TcpStream::from_std(stream)?, vec![0; 16 << 10]);
            while let length @ 1.. = stream.read(&mut buffer).await? {
                count.fetch_add(buffer.iter().take(length).filter(|byte| **byte == b'{').count(), Ordering::Relaxed);
            }
            std::io::Result::Ok(())
        };
        runtime.block_on(futures_util::future::join_all(streams.into_iter().map(read)))
    });
    Ok(heard)
}
