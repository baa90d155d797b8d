//! `sayso permissions`.

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use sayso_core::card::redact_text;
use sayso_core::json::{Json, Pointer};
use sayso_core::permission::Condition;
use sayso_core::text::visible;
use sayso_core::time::Period;
use sayso_gateway::{Gateway, NewPermission, PermissionView};
use serde_json::json;

use super::guardian::guardian;
use super::operate::Who;
use super::output::{Output, table};

#[derive(Subcommand)]
pub enum Command {
    /// Let some calls of one tool run without asking, for a time
    Grant {
        tool: String,
        /// 30 days at most
        #[arg(long = "for", value_name = "TIME", default_value = "8h")]
        lasts: Period,
        #[command(flatten)]
        narrowing: Narrowing,
        /// May be left out when there is only one
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
        /// Whose tasks it covers [default: the guardian's own]
        #[arg(long, value_name = "ID")]
        person: Option<String>,
        #[command(flatten)]
        who: Who,
    },
    /// List those in force
    List(Who),
    /// End one at once
    Revoke {
        id: String,
        #[command(flatten)]
        who: Who,
    },
}

#[derive(Args)]
pub struct Narrowing {
    /// Only if this argument has this value, as in branch=main
    #[arg(long, value_name = "ARGUMENT=VALUE")]
    is: Vec<String>,
    /// Only if this argument is a path or URL at or below this one, as in path=/home/me/notes
    #[arg(long, value_name = "ARGUMENT=PLACE")]
    under: Vec<String>,
    /// Only for shell commands that start with these words, as in "git push"
    #[arg(long, value_name = "WORDS")]
    command: Option<String>,
    /// Whatever the arguments
    #[arg(long, conflicts_with_all = ["is", "under", "command"])]
    any_arguments: bool,
}

impl Command {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        match self {
            Self::Grant { tool, lasts, narrowing, agent, person, who } => {
                let conditions = narrowing
                    .conditions()?
                    .context("narrow it with --is, --under or --command, or say --any-arguments")?;
                let agent = crate::local::agent(&gateway.bundle().await?.unwrap_or_default(), agent.as_deref())?;
                let person = person.map(|id| id.trim().into());
                let new = NewPermission { agent, person, tool: tool.trim().into(), conditions, lasts };
                let granted = gateway.grant_permission(&guardian(gateway, who).await?, new).await?;
                out.report(&granted, describe(&granted))
            }
            Self::List(who) => {
                let permissions = gateway.permissions(&who.human()).await?;
                let rows = permissions.iter().map(|it| {
                    [
                        it.id.to_string(),
                        it.agent.to_string(),
                        it.tool.to_string(),
                        it.expires.plain().to_string(),
                        when(it),
                    ]
                });
                let words = table(["ID", "AGENT", "TOOL", "UNTIL", "WHEN"], rows, "There are no standing permissions.");
                out.report(&json!({ "permissions": permissions }), words)
            }
            Self::Revoke { id, who } => {
                gateway.revoke_permission(&who.human(), id.trim().into()).await?;
                out.report(&json!({"id": id, "revoked": true}), format!("{id} is revoked."))
            }
        }
    }
}

impl Narrowing {
    /// None if nothing was said.
    pub fn conditions(&self) -> Result<Option<Vec<Condition>>> {
        let mut conditions: Vec<_> = self.command.iter().cloned().map(Condition::Command).collect();
        for written in &self.is {
            let (at, value) = pair(written)?;
            conditions.push(Condition::Is { at, value: value.parse().unwrap_or_else(|_| Json::of(&value.into())) });
        }
        for written in &self.under {
            let (at, place) = pair(written)?;
            conditions.push(Condition::Under { at, place: place.to_owned() });
        }
        Ok((self.any_arguments || !conditions.is_empty()).then_some(conditions))
    }
}

pub fn describe(permission: &PermissionView) -> String {
    let PermissionView { id, agent, tool, expires, .. } = permission;
    let (until, when) = (expires.plain(), visible(&when(permission)));
    format!("Until {until}, {agent} may use {tool} without asking, {when}.\n`sayso permissions revoke {id}` ends that.")
}

fn when(permission: &PermissionView) -> String {
    let conditions: Vec<_> = permission.conditions.iter().map(ToString::to_string).collect();
    if conditions.is_empty() {
        "with any arguments".to_owned()
    } else {
        redact_text(&format!("if {}", conditions.join(" and ")), None)
    }
}

fn pair(written: &str) -> Result<(Pointer, &str)> {
    let (argument, value) = written.split_once('=').with_context(|| format!("`{written}` should be ARGUMENT=VALUE"))?;
    let pointer =
        format!("/{}", argument.trim().trim_start_matches('/')).parse().map_err(|why: String| anyhow!(why))?;
    Ok((pointer, value.trim()))
}
