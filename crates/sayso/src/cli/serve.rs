//! `sayso serve` and `stop`.

use anyhow::{Context, Result};
use sayso_core::config::LogForm;
use sayso_gateway::Gateway;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::Deployment;
use super::output::print;
use crate::http::{Server, Tls};
use crate::local::presence::Presence;

const OPEN_FILES: u64 = 65_536;

pub async fn run(deployment: &Deployment) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match deployment.config.server.log {
        LogForm::Text => log.init(),
        LogForm::Json => log.json().flatten_event(true).init(),
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // With a handler, passing a file size limit is a failed write that the store recovers from, not the end.
    let _file_too_large = signal(SignalKind::from_raw(25))?;
    // The usual limit of 1,024 is less than the calls and event readers that a node admits.
    rlimit::increase_nofile_limit(OPEN_FILES)?;
    let (address, settings) = (deployment.config.server.listen.0, deployment.settings()?);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    // This machine's wraps and hooks come in by a plain port of their own.
    let (listener, secure) = match certificate(deployment).transpose()? {
        Some(tls) => (TcpListener::bind("127.0.0.1:0").await?, Some((listener, tls))),
        None => (listener, None),
    };
    let (_lock, address, url) = (settings.lock(false)?, listener.local_addr()?, settings.issuer.clone());
    let mut presence = Presence::claim(&settings.data).await?;
    let gateway = Gateway::open(settings).await?;
    let (server, tls) = (Server::listen(gateway.clone(), listener, &url), secure.as_ref().map(|(_, tls)| tls.clone()));
    secure.into_iter().for_each(|(listener, tls)| server.also_listen(listener, Some(tls)));
    let mut hangup = tls.as_ref().map(|_| signal(SignalKind::hangup())).transpose()?;

    let bundle = &deployment.config.bundle;
    let applied = gateway.apply_at_start(bundle.clone()).await.map_err(|error| deployment.explain(error))?;
    applied.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if applied.hash != bundle.hash() {
        tracing::warn!("the cluster's policy is not the one in {}; `sayso apply` would replace it", deployment.name);
    }
    gateway.restore_repeat_guards().await?;
    gateway.start();
    server.open();
    tokio::spawn(crate::agent::turns::serve(gateway.clone(), presence.announce(address)?.url()));
    let shown = if deployment.config.server.url.is_some() { url } else { format!("http://{address}") };
    tracing::info!(
        policy = super::policy::name(&applied),
        "serving {shown} (MCP at /mcp; `sayso login` opens the console)"
    );

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(()) = async { hangup.as_mut()?.recv().await } => match certificate(deployment).zip(tls.as_ref()) {
                Some((Ok(renewed), tls)) => tls.replace_with(&renewed),
                Some((Err(error), _)) => tracing::error!("the certificate in use stays: {error:#}"),
                None => {}
            },
        }
    }
    tracing::info!("stopping once the calls that are out have finished");
    tokio::select! {
        stopped = server.stop() => Ok(stopped?),
        _ = interrupt.recv() => anyhow::bail!("interrupted; the next start takes over the calls that were out"),
    }
}

pub fn certificate(deployment: &Deployment) -> Option<Result<Tls>> {
    let (files, base) = (deployment.config.server.tls.as_ref()?, &deployment.base);
    Some(Tls::load(&base.join(&files.certificate), &base.join(&files.key)))
}

pub async fn stop(deployment: &Deployment) -> Result<()> {
    let stopped = Presence::stop(&deployment.data()).await?;
    print(if stopped { "The gateway has stopped." } else { "No gateway is running here." })
}
