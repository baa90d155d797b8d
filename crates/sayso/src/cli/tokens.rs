//! `sayso token`.

use anyhow::Result;
use clap::Subcommand;
use sayso_core::time::Period;
use sayso_gateway::TokenKind;
use serde_json::json;

use super::Deployment;
use super::output::{Output, table};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. It is stored only as a hash, so it cannot be shown again
    Issue {
        /// May be left out when there is only one
        #[arg(long, value_name = "ID")]
        person: Option<String>,
        /// Make it a connection token, which acts as this agent for the person
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
        /// How long it lasts
        #[arg(long, default_value = "30d")]
        ttl: Period,
    },
    /// List the person and connection tokens
    List {
        /// List the tokens of tasks too
        #[arg(long)]
        all: bool,
    },
    /// Revoke a token at once
    Revoke {
        /// Its id, or the token itself
        token: String,
    },
}

pub async fn run(command: Command, deployment: &Deployment, out: Output) -> Result<()> {
    let gateway =
        if matches!(command, Command::Issue { .. }) { deployment.create().await? } else { deployment.open().await? };
    let bundle = &deployment.config.bundle;
    match command {
        Command::Issue { person, agent, ttl } => {
            let person = crate::local::person(bundle, person.as_deref())?;
            let token = gateway.issue_token(person, agent.map(|id| id.trim().into()), ttl, bundle.clone()).await?;
            out.report(&json!({ "token": token }), &token)
        }
        Command::List { all } => {
            let kinds = [TokenKind::Person, TokenKind::Connection].into_iter().chain(all.then_some(TokenKind::Task));
            let tokens = gateway.tokens(kinds.collect()).await?;
            let rows = tokens.iter().map(|token| {
                let state = match token.check(gateway.now()) {
                    Ok(()) => "valid",
                    Err(_) if token.revoked => "revoked",
                    Err(_) => "expired",
                };
                let (kind, agent) = (format!("{:?}", token.kind).to_lowercase(), token.agent.as_deref().unwrap_or("-"));
                [
                    token.id.to_string(),
                    kind,
                    token.person.to_string(),
                    agent.into(),
                    token.expires.plain().to_string(),
                    state.into(),
                ]
            });
            let words =
                table(["ID", "KIND", "PERSON", "AGENT", "EXPIRES", "STATE"], rows, "No tokens have been issued.");
            out.report(&json!({ "tokens": tokens }), words)
        }
        Command::Revoke { token } => {
            let token = gateway.revoke_token(&token).await?;
            out.report(&token, format!("{} of {} is revoked.", token.id, token.person))
        }
    }
}
