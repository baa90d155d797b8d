//! Accepting connections, with or without TLS, within limits.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub const MAX_CONNECTIONS: usize = 12_000;
/// For a request's head, and so also for an idle connection. Above the 60 s of common load balancers.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// After a failed accept, such as with no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 34\r\n\r\nthe gateway has too many clients.\n";

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// A certificate and its key, which can be replaced while serving.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<TlsAcceptor>>);

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read certificates from {}", certificate.display()))?;
        let key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a private key from {}", key.display()))?;
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
        let config = config.with_context(|| format!("{} and its key cannot be used", certificate.display()))?;
        Ok(Self(Arc::new(RwLock::new(Arc::new(config).into()))))
    }

    pub fn replace_with(&self, other: &Self) {
        *self.0.write() = other.0.read().clone();
    }
}

/// Ends once `closing` is cancelled and every open request has its answer.
pub async fn accept(listener: TcpListener, tls: Option<Tls>, router: Router, closing: CancellationToken) {
    let (places, open) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (acceptor, router, watcher) =
            (tls.as_ref().map(|tls| tls.0.read().clone()), router.clone(), open.watcher());
        let (place, peer) = (places.clone().try_acquire_owned(), Peer(peer.ip().to_canonical()));
        let _ = stream.set_nodelay(true);
        tokio::spawn(async move {
            match (&place, acceptor) {
                (Err(_), None) => refuse(stream).await,
                (Err(_), Some(_)) => {}
                (Ok(_), None) => serve(stream, peer, router, watcher).await,
                (Ok(_), Some(acceptor)) => {
                    if let Ok(Ok(stream)) =
                        Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))).await
                    {
                        Box::pin(serve(stream, peer, router, watcher)).await;
                    }
                }
            }
        });
    }
    open.shutdown().await;
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
    watcher: Watcher,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let _ = watcher.watch(server.serve_connection(TokioIo::new(stream), service)).await;
}

/// Closing with the request unread would reset the connection, and lose the client the answer.
async fn refuse(mut stream: TcpStream) {
    let refusing = async {
        stream.write_all(FULL).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(ACCEPT_PAUSE * 4, refusing).await;
}
