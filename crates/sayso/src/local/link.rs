//! An agent's way to a gateway: one on this machine, started if need be, or one elsewhere.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{Response, StatusCode};
use clap::Args;
use sayso_core::ids::Digest;
use sayso_core::time::Period;
use sayso_gateway::web::Body;
use serde_json::Value;

use super::presence::Presence;
use super::{Deployment, take_turn, write_private};
use crate::client::{Client, Refusal, answer, encoded, gateway_url};

const TOKEN_LIFE: Period = Period::days(365);

#[derive(Args, Clone, Default)]
pub struct Target {
    /// The agent to act as; may be left out when there is only one
    #[arg(long, value_name = "ID")]
    pub agent: Option<String>,
    /// The person to act for; may be left out when there is only one
    #[arg(long, value_name = "ID")]
    pub person: Option<String>,
    /// A gateway elsewhere. Its connection token is read from SAYSO_TOKEN
    #[arg(long, value_name = "URL", value_parser = gateway_url, conflicts_with_all = ["agent", "person"])]
    pub url: Option<url::Url>,
}

pub struct Link {
    /// None for a gateway elsewhere.
    pub deployment: Option<Deployment>,
    target: Target,
    client: Client,
}

impl Link {
    pub fn new(target: &Target, config: Option<&Path>) -> Result<Self> {
        let deployment = target.url.is_none().then(|| Deployment::load(&super::clients_file(config)?)).transpose()?;
        let client = Client::new(target.url.as_ref().map_or("http://127.0.0.1", url::Url::as_str), "")?;
        Ok(Self { deployment, target: target.clone(), client })
    }

    /// As `Client::send`, to wherever the gateway is now, and with a new token if the old one has run out.
    pub async fn send(&self, path: &str, prepare: impl Fn(Builder) -> Builder, body: Bytes) -> Result<Response<Body>> {
        let mut renewed = false;
        loop {
            let (base, token) = self.address_and_token().await?;
            let response = self.client.at(&base, &token).send(path, &prepare, body.clone()).await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            let (why, file) = (Refusal::of(response).await.why, self.token_file()?);
            match file {
                // A revoked token must stay revoked, so only one that ran out is replaced unasked.
                Some(file) if why.contains("expired") && !std::mem::replace(&mut renewed, true) => {
                    _ = std::fs::remove_file(file)
                }
                Some(file) => bail!("{why}; delete {} to have a new one issued", file.display()),
                None => bail!("SAYSO_TOKEN: {why}"),
            }
        }
    }

    /// With no body, a GET.
    pub async fn json(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        answer(self.send(path, |request| request, encoded(body)).await?).await
    }

    pub async fn address_and_token(&self) -> Result<(String, String)> {
        let (Some(deployment), Some(file)) = (&self.deployment, self.token_file()?) else {
            let token = std::env::var("SAYSO_TOKEN").context("--url needs a connection token in SAYSO_TOKEN")?;
            let url =
                self.target.url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/').trim_end_matches("/mcp"));
            return Ok((url.to_owned(), token.trim().to_owned()));
        };
        let url = Presence::find_or_start(deployment).await?.url();
        if !file.exists() {
            let (_turn, bundle) = (take_turn(&deployment.data()).await?, &deployment.config.bundle);
            if !file.exists() {
                let (person, agent) = (
                    super::person(bundle, self.target.person.as_deref())?,
                    super::agent(bundle, self.target.agent.as_deref())?,
                );
                let token =
                    deployment.open().await?.issue_token(person, Some(agent), TOKEN_LIFE, bundle.clone()).await?;
                write_private(&file, &token)?;
            }
        }
        Ok((url, std::fs::read_to_string(&file)?.trim().to_owned()))
    }

    /// One token for each agent and person, so that all of their wraps and hooks work in one task.
    fn token_file(&self) -> Result<Option<PathBuf>> {
        let Some(deployment) = &self.deployment else { return Ok(None) };
        let bundle = &deployment.config.bundle;
        let (person, agent) = (
            super::person(bundle, self.target.person.as_deref())?,
            super::agent(bundle, self.target.agent.as_deref())?,
        );
        let name = Digest::short(format!("{agent}/{person}").as_bytes());
        Ok(Some(deployment.data().join(format!("connection-{name}.token"))))
    }
}
