//! Pooled HTTP that follows no redirect, uses no proxy, and can tell whether a request left.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::request::Builder;
use http::response::Parts;
use http::{Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::RootCertStore;
use tokio::time::{Instant, timeout_at};

pub const MAX_RESULT_BYTES: usize = 16 << 20;
pub const AGENT: &str = concat!("sayso/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the idle limits of common servers, the shortest of which is 2 s.
const READ_IDLE: Duration = Duration::from_millis(1500);
/// A server may close an idle connection just as a request is written, and that looks like a lost reply. So a side
/// effect reuses only a connection that was busy a moment ago, far inside any server's idle limit.
const EFFECT_IDLE: Duration = Duration::from_millis(20);

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Clone)]
pub struct Transport {
    pub uri: Uri,
    /// The most bytes that a response may have.
    pub limit: usize,
    reads: Pool,
    effects: Pool,
}

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;
type Pool = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    NeverLeft(String),
    #[error("{0}")]
    Lost(String),
}

impl Transport {
    pub fn new(url: &url::Url) -> Result<Self, String> {
        let roots = if url.scheme() == "https" { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| causes(&error))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls.with_root_certificates(roots).with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let pool = |idle| {
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(idle)
                .build(connector.clone())
        };
        Ok(Self {
            uri: url.as_str().parse().map_err(|error| causes(&error))?,
            limit: MAX_RESULT_BYTES,
            reads: pool(READ_IDLE),
            effects: pool(EFFECT_IDLE),
        })
    }

    /// One request that is safe to repeat, and all of its response.
    pub async fn fetch(
        &self,
        request: Builder,
        body: impl Into<Bytes>,
        limit: Duration,
    ) -> Result<(Parts, Bytes), Failure> {
        let request = request.header(USER_AGENT, AGENT).body(Full::new(body.into()));
        let (request, deadline) =
            (request.map_err(|error| Failure::NeverLeft(error.to_string()))?, Instant::now() + limit);
        let (head, body) = self.send(request, false, deadline).await?.into_parts();
        let body = timeout_at(deadline, body.collect())
            .await
            .map_err(|_| Failure::Lost("it did not answer in time".into()))?;
        Ok((head, body.map_err(|error| Failure::Lost(causes(&error)))?.to_bytes()))
    }

    pub async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        is_side_effect: bool,
        deadline: Instant,
    ) -> Result<Response<Body>, Failure> {
        let connection = is_side_effect.then(|| capture_connection(&mut request));
        let pool = if is_side_effect { &self.effects } else { &self.reads };
        let (why, not_connected) = match timeout_at(deadline, pool.request(request)).await {
            Ok(Ok(response)) => return Ok(response.map(|body| bounded(body, self.limit))),
            Ok(Err(error)) => (causes(&error), error.is_connect()),
            Err(_) => ("it did not answer in time".to_owned(), false),
        };
        let never_left =
            not_connected || connection.is_some_and(|connection| connection.connection_metadata().is_none());
        Err(if never_left { Failure::NeverLeft(why) } else { Failure::Lost(why) })
    }
}

fn bounded(body: Incoming, limit: usize) -> Body {
    Limited::new(body, limit).map_err(|error| std::io::Error::other(causes(&*error))).boxed_unsync()
}

/// The innermost cause, which is the one that says something.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    match innermost.is::<http_body_util::LengthLimitError>() {
        true => format!("its reply is larger than the limit of {} MiB", MAX_RESULT_BYTES >> 20),
        false => innermost.to_string(),
    }
}
