//! The little that a client with a handshake expects a node to remember. Losing it loses nothing that matters.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use sayso_core::ids::TokenId;
use sayso_gateway::AgentCaller;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::wire::SESSION;

const MAX_LEVELS: usize = 10_000;
const MAX_SESSION_BYTES: usize = 64;

type Session = (TokenId, Option<Vec<u8>>);

#[derive(Default)]
pub struct Sessions {
    waiting: Mutex<HashMap<(Session, String), oneshot::Sender<()>>>,
    log_levels: Mutex<HashMap<Session, &'static str>>,
}

/// A request that its client can still cancel.
pub struct Cancellable {
    sessions: Arc<Sessions>,
    key: (Session, String),
    cancelled: oneshot::Receiver<()>,
}

impl Sessions {
    pub fn track(self: &Arc<Self>, caller: &AgentCaller, headers: &HeaderMap, id: &RawValue) -> Cancellable {
        let (key, (cancel, cancelled)) = ((session(caller, headers), id.get().to_owned()), oneshot::channel());
        self.waiting.lock().insert(key.clone(), cancel);
        Cancellable { sessions: self.clone(), key, cancelled }
    }

    pub fn cancel(&self, caller: &AgentCaller, headers: &HeaderMap, id: &RawValue) {
        let waiting = self.waiting.lock().remove(&(session(caller, headers), id.get().to_owned()));
        waiting.map(|cancel| cancel.send(()));
    }

    pub fn log_level(&self, caller: &AgentCaller, headers: &HeaderMap) -> Option<&'static str> {
        self.log_levels.lock().get(&session(caller, headers)).copied()
    }

    pub fn set_log_level(&self, caller: &AgentCaller, headers: &HeaderMap, level: &'static str) {
        let mut levels = self.log_levels.lock();
        if levels.len() >= MAX_LEVELS {
            levels.clear();
        }
        levels.insert(session(caller, headers), level);
    }
}

impl Cancellable {
    pub async fn cancelled(&mut self) {
        // Another request with the same id took its place, which is no cancellation.
        if (&mut self.cancelled).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        self.sessions.waiting.lock().remove(&self.key);
    }
}

fn session(caller: &AgentCaller, headers: &HeaderMap) -> Session {
    let id = headers.get(SESSION).map(HeaderValue::as_bytes).filter(|id| id.len() <= MAX_SESSION_BYTES);
    (caller.token().clone(), id.map(<[u8]>::to_vec))
}
