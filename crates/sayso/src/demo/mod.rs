//! `sayso demo`: a sample claims service, a real gateway, and a scripted agent that goes through the MCP door.

mod claims;
mod client;
mod guardian;
mod sample;
mod script;

use anyhow::{Context, Result};
use clap::Args;
use sayso_core::config::Config;
use sayso_gateway::{Gateway, Settings, system_clock};
use tokio::net::TcpListener;

use crate::cli::output::print;
use crate::http::Server;
use claims::Claims;
use guardian::Guardian;
use sample::Sample;

/// A link to examples/claims/sayso.toml, so that a package of this crate has it too.
const CONFIG: &str = include_str!("sayso.toml");
const GATEWAY_ADDRESS: &str = "127.0.0.1:8787";
const SERVICE_ADDRESS: &str = "127.0.0.1:9001";

#[derive(Args)]
pub struct Options {
    /// Play the guardian too: approve the honest refund, and reject the hostile one
    #[arg(long)]
    approve: bool,
    /// Run only the sample claims service, for use with examples/claims/sayso.toml
    #[arg(long, conflicts_with = "approve")]
    service: bool,
}

pub async fn run(options: Options) -> Result<()> {
    if options.service {
        let listener =
            TcpListener::bind(SERVICE_ADDRESS).await.with_context(|| format!("cannot listen on {SERVICE_ADDRESS}"))?;
        print(&format!(
            "The claims service is at http://{SERVICE_ADDRESS}/mcp, and trusts the Sayso at {GATEWAY_ADDRESS}."
        ))?;
        return Ok(
            axum::serve(listener, Claims::new(&format!("http://{GATEWAY_ADDRESS}"), system_clock()).router()).await?
        );
    }
    let (service, door) = (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
    let (service_address, door_address) = (service.local_addr()?.to_string(), door.local_addr()?.to_string());
    let configure = |more: &str| {
        let text =
            [CONFIG, more].concat().replace(SERVICE_ADDRESS, &service_address).replace(GATEWAY_ADDRESS, &door_address);
        Config::parse(&text).ok().context("the example's configuration is not valid")
    };
    let (config, sample) =
        (configure(if options.approve { "" } else { sample::AGENT })?, Sample::new(!options.approve));
    let (folder, url) = (tempfile::tempdir()?, format!("http://{door_address}"));

    let claims = Claims::new(&url, sample.clock());
    tokio::spawn(axum::serve(service, claims.router().merge(sample::judge())).into_future());
    let gateway = Gateway::open(Settings { clock: sample.clock(), ..Settings::new(&config, folder.path())? }).await?;
    let server = Server::listen(gateway.clone(), door, &url);
    let playing = async {
        server.open();
        if !options.approve {
            print("Playing a month of synthetic history through the gateway, for the console's charts…")?;
            let mut bundle = configure(&[sample::AGENT, sample::JUDGE].concat())?.bundle;
            bundle.label = Some("synthetic-sample".into());
            sample.play(&gateway, bundle).await?;
        }
        gateway.apply(config.bundle.clone()).await?;
        gateway.start();
        let (guardian, service) =
            (Guardian::new(gateway.clone(), url.clone(), options.approve), format!("http://{service_address}/mcp"));
        let script = script::Script { gateway, bundle: config.bundle, url, service, claims, guardian };
        script.play().await?;
        script.guardian.linger().await
    };
    let played = tokio::select! {
        played = playing => played,
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    server.stop().await?;
    played
}
