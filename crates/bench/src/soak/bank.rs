//! The upstream of the soak. It remembers every call that reaches it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::post;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::Scene;
use crate::upstream::Message;

#[derive(Default)]
pub struct Bank {
    pub calls: Mutex<Vec<Call>>,
    trap: Mutex<Option<oneshot::Sender<Held>>>,
}

/// The call is answered when this is dropped.
pub type Held = oneshot::Sender<()>;

#[derive(Deserialize)]
pub struct Call {
    pub name: String,
    pub arguments: Payment,
    /// Its `Idempotency-Key`, which is the action's id.
    #[serde(skip)]
    pub action: String,
    #[serde(skip)]
    pub arrived_micros: i64,
}

#[derive(Deserialize)]
pub struct Payment {
    pub key: String,
    pub task: String,
    pub amount: u64,
}

impl Bank {
    pub async fn hold_next_call(&self) -> Option<Held> {
        let (trap, sprung) = oneshot::channel();
        *self.trap.lock() = Some(trap);
        tokio::time::timeout(Duration::from_millis(200), sprung).await.ok()?.ok()
    }
}

pub async fn serve(scene: Arc<Scene>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", scene.rig.upstream)).await?;
    tokio::spawn(axum::serve(listener, Router::new().route("/mcp", post(answer)).with_state(scene)).into_future());
    Ok(())
}

async fn answer(State(scene): State<Arc<Scene>>, headers: HeaderMap, body: Bytes) -> Result<Response, StatusCode> {
    let message: Message<'_> = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    if message.method != "tools/call" {
        return Ok(message.answer(0));
    }
    let mut call: Call =
        serde_json::from_str(message.params.map_or("", |params| params.get())).map_err(|_| StatusCode::BAD_REQUEST)?;
    call.action = headers.get("idempotency-key").and_then(|key| key.to_str().ok()).unwrap_or_default().to_owned();
    call.arrived_micros = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64);
    let (number, trap) = (scene.bank.calls.lock().len(), scene.bank.trap.lock().take());
    scene.bank.calls.lock().push(call);
    let (held, released) = oneshot::channel();
    drop(trap.ok_or(()).map(|trap| trap.send(held)));
    let _ = released.await;
    Ok(message.answer(number as u64))
}
