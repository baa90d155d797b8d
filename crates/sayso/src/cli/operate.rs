//! `sayso task`, `agent` and `notices`.

use anyhow::Result;
use clap::{Args, Subcommand};
use sayso_core::text::list;
use sayso_gateway::{Gateway, Human, TaskView};
use serde_json::json;

use super::output::{Output, table};

#[derive(Args)]
pub struct Who {
    /// Act as this person, with their rights and under their name
    #[arg(id = "as", long = "as", env = "SAYSO_AS", value_name = "PERSON")]
    pub person: Option<String>,
}

#[derive(Args)]
pub struct Target {
    id: String,
    #[command(flatten)]
    who: Who,
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Show a task and what it has used
    Show(Target),
    /// Close a task. Its pending actions stay pending
    Close(Target),
    /// Give a halted task a new allowance of steps, time, tokens and spend
    Resume(Target),
    /// After your agent has started a new conversation: what it read before no longer counts
    Clear {
        /// Left out, the task of each connection
        id: Option<String>,
        #[command(flatten)]
        who: Who,
    },
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Stop an agent at once, in all of its tasks
    Suspend(Target),
    /// Let a suspended agent work again
    Resume(Target),
    /// Give an agent another guardian until it is handed back. Pending requests move, and the old cards die
    HandOver {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "PERSON")]
        to: String,
    },
}

impl Who {
    /// For what is recorded under a name. It may be left out when there is only one person.
    pub fn named(&self, bundle: &sayso_core::config::Bundle) -> Human {
        Human::operator(self.person.as_deref().map(|person| person.trim().into()).or(bundle.sole_person().cloned()))
    }

    pub fn human(&self) -> Human {
        Human::operator(self.person.as_deref().map(|person| person.trim().into()))
    }
}

impl TaskCommand {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let task = match self {
            Self::Show(Target { id, who }) => gateway.task(&who.human(), id.trim().into()).await?,
            Self::Close(Target { id, who }) => gateway.close_task(&who.human(), id.trim().into()).await?,
            Self::Resume(Target { id, who }) => gateway.resume_task(&who.human(), id.trim().into()).await?,
            Self::Clear { id, who } => {
                let tasks = gateway.clear_tasks(&who.human(), id.map(|id| id.trim().into())).await?;
                return out
                    .report(&json!({ "tasks": tasks }), format!("Cleared: {}.", list(tasks.iter().map(|it| &it.id))));
            }
        };
        let TaskView { id, state, person, agent, steps, max_steps, wall, max_wall, tokens, max_tokens, spend, .. } =
            &task;
        let words = [
            format!("{id} is {state}: {agent}, for {person}"),
            format!("  Scopes: {}", list(&task.scopes)),
            format!("  Tools: {}", list(&task.tools)),
            format!("  Used: {steps} of {max_steps} steps, {wall} of {max_wall}"),
            tokens.as_u64().map_or("  Models: unmetered".into(), |used| {
                format!("  Models: {used} of {max_tokens} tokens, {spend}")
            }),
            format!(
                "  Untrusted content: {}",
                task.exposed_by.as_ref().map_or("none".into(), |it| format!("first from {it}"))
            ),
            format!("  Value: {} unapproved, {} approved", list(&task.unapproved_value), list(&task.approved_value)),
        ];
        out.report(&task, words.join("\n"))
    }
}

impl AgentCommand {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let (Target { id, who }, suspended) = match self {
            Self::Suspend(target) => (target, true),
            Self::Resume(target) => (target, false),
            Self::HandOver { target: Target { id, who }, to } => {
                gateway.hand_over(&who.human(), id.trim().into(), to.trim().into()).await?;
                return out.report(&json!({"id": id, "guardian": to}), format!("{to} is now the guardian of {id}."));
            }
        };
        gateway.set_suspended(&who.human(), id.trim().into(), suspended).await?;
        out.report(
            &json!({"id": id, "suspended": suspended}),
            format!("{id} {}.", if suspended { "is suspended" } else { "may work" }),
        )
    }
}

pub async fn notices(gateway: &Gateway, who: Who, out: Output) -> Result<()> {
    let notices = gateway.notices(&who.human()).await?;
    let rows = notices.iter().map(|notice| [notice.at.plain().to_string(), notice.to.to_string(), notice.text.clone()]);
    out.report(&json!({ "notices": notices }), table(["WHEN", "TO", "WHAT"], rows, "There are no notices."))
}
