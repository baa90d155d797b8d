//! The HTTP server that carries the doors for REST, MCP, models, channels and the console.

mod card_page;
mod channels;
mod console;
mod extract;
mod listen;
mod mcp;
mod models;
mod operations;
mod problem;
mod rest;
mod sse;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use sayso_gateway::{Error, Gateway};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use extract::MAX_BODY_BYTES;
pub use listen::{MAX_CONNECTIONS, Tls};
pub(crate) use mcp::{FROM_STDIO, STATELESS_VERSION, subject_of};
pub use rest::openapi;

use problem::Problem;

/// After the last call has been recorded, how long its reply has to get out.
const LAST_REPLIES: Duration = Duration::from_secs(2);
const STARTING: Duration = Duration::from_secs(20);

pub struct Server {
    app: App,
    closing: CancellationToken,
    listeners: TaskTracker,
}

#[derive(Clone)]
struct App(Arc<Shared>);

struct Shared {
    gateway: Gateway,
    ready: AtomicBool,
    /// Cancelled when it first opens.
    started: CancellationToken,
    /// The gateway's own web origin.
    origin: String,
    sessions: Arc<mcp::Sessions>,
}

impl Server {
    /// Until `open`, it serves only its key set, which upstreams need in order to answer the first listing.
    pub fn listen(gateway: Gateway, listener: TcpListener, url: &str) -> Self {
        let origin = url.parse::<url::Url>().map_or_default(|url| url.origin().ascii_serialization());
        let (ready, started, sessions, closing, listeners) = Default::default();
        let server =
            Self { app: App(Arc::new(Shared { gateway, ready, started, origin, sessions })), closing, listeners };
        server.also_listen(listener, None);
        server
    }

    pub fn also_listen(&self, listener: TcpListener, tls: Option<Tls>) {
        let router = routes()
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json"))
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
            })
            .with_state(self.app.clone());
        self.listeners.spawn(listen::accept(listener, tls, router, self.closing.clone()));
    }

    pub fn open(&self) {
        self.app.ready.store(true, Ordering::Release);
        self.app.started.cancel();
    }

    /// Refuses new calls, and lets those that are out finish. It keeps listening meanwhile, for the key set.
    pub async fn stop(self) -> Result<(), Error> {
        self.app.ready.store(false, Ordering::Release);
        let stopped = self.app.gateway.stop().await;
        self.closing.cancel();
        self.listeners.close();
        let _ = tokio::time::timeout(LAST_REPLIES, self.listeners.wait()).await;
        stopped
    }
}

fn routes() -> Router<App> {
    Router::new()
        .route("/mcp", post(mcp::post).get(mcp::get))
        .route("/mcp/{upstream}", post(mcp::post).get(mcp::get))
        .route("/agents/{id}/mcp", post(mcp::sign_in::post).get(mcp::sign_in::get))
        .route("/.well-known/oauth-protected-resource/agents/{id}/mcp", get(mcp::sign_in::metadata))
        .route("/channels/{channel}", post(channels::accept))
        .route("/cards/{link}", post(card_page::decide).get(card_page::show))
        .merge(models::router())
        .merge(rest::router())
        .merge(operations::router())
        .merge(console::router())
}

/// Every path that is served, from the router itself. It tells them only in its debug form.
pub fn paths() -> Vec<String> {
    let described = format!("{:?}", routes());
    let quoted = described.split('"').skip(1).step_by(2);
    let paths = quoted.filter(|text| text.starts_with('/') && !text.contains("__private__"));
    paths.map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl std::ops::Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl App {
    /// Clients give up on a 503, so one that comes while the gateway starts is kept waiting instead.
    async fn wait_until_ready(&self) -> Result<(), Problem> {
        if self.check_ready().is_err() {
            let _ = tokio::time::timeout(STARTING, self.started.cancelled()).await;
        }
        self.check_ready()
    }

    fn check_ready(&self) -> Result<(), Problem> {
        if self.ready.load(Ordering::Acquire) {
            return Ok(());
        }
        Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway is starting or stopping"))
    }
}
