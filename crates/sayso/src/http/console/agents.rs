//! The agents that a person looks after, and what they can do about each.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::class::Class;
use sayso_core::json::Json;
use sayso_core::text::{list as listed, visible};
use sayso_core::time::{Period, Timestamp};
use sayso_gateway::{AgentDetail, AgentSummary, ToolRight};
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use super::parts::{badge, button, capped, empty, facts, grouped, heading, table, time};
use super::session::{Posted, Visitor};
use super::{Page, tasks};
use crate::http::App;
use crate::http::extract::{Id, Query};

#[derive(Deserialize)]
pub struct Filter {
    #[serde(default)]
    name: String,
}

pub async fn list(State(app): State<App>, visitor: Visitor, Query(filter): Query<Filter>) -> Page {
    let ((agents, count), now) = (app.gateway.agents(&visitor.who, &filter.name).await?, app.gateway.now());
    let rows = html! {
        @for agent in &agents { tr {
            td { a href={ "/agents/" (agent.id) } { (agent.id) } small { "owned by " (agent.owner) } }
            td { (state(agent, now)) }
            td { (agent.guardian) }
            td { (expiry(agent)) }
            td {
                @let needs = [(agent.halted, "halted"), (agent.unknown, "unknown"), (agent.held, "held")];
                @for (count, what) in needs.iter().filter(|(count, _)| *count > 0) { span.badge.warn { (capped(*count)) " " (what) } " " }
                @if needs.iter().all(|(count, _)| *count == 0) { span.note { "nothing" } }
            }
        } }
    };
    let content = html! {
        (heading("Agents", "Those that you guard, own, administer or audit."))
        @if count > 10 || !filter.name.is_empty() {
            form.search method="get" role="search" {
                input type="search" name="name" value=(filter.name) aria-label="Part of a name" data-focus="/";
                button { "Filter" }
            }
        }
        @if agents.is_empty() { (empty("No agents.", "None that you look after matches.")) }
        @else { div.panel.flush { (table("Agents", &["Agent", "State", "Guardian", "Expires", "Needs attention"], rows)) } }
        @if count > agents.len() { p.note { "These are the first " (agents.len()) " of " (grouped(count)) "." } }
    };
    visitor.page("/agents", "Agents", content)
}

pub async fn show(State(app): State<App>, visitor: Visitor, Id(id): Id) -> Page {
    let agent = app.gateway.agent_detail(&visitor.who, id.as_str().into()).await?;
    let here = format!("/agents/{}", agent.summary.id);
    let content = html! {
        div.heading {
            p.eyebrow { a href="/agents" data-key="u" { "Agents" } }
            h1 { (agent.summary.id) }
            p { (state(&agent.summary, app.gateway.now())) }
        }
        div.card {
            div.stack {
                @for tool in &agent.tools { @if let Some((pinned, changed)) = &tool.held { (held(tool, pinned, changed, &here)) } }
                (unknown(&agent))
                @if !agent.halted.is_empty() { section.panel.flush { h2 { "Halted tasks" } (tasks::lines("Halted tasks", &agent.halted)) } }
                section.panel.flush {
                    h2 { "Effective permissions" }
                    p.note { "A task gets only those scopes that its person holds too." }
                    (table("Tools", &["Tool", "What it does", "Scope"], html! { @for tool in &agent.tools { (right(tool)) } }))
                }
                (permissions(&agent, &here))
                @if !agent.tasks.is_empty() { section.panel.flush { h2 { "Latest tasks" } (tasks::lines("Latest tasks", &agent.tasks)) } }
            }
            aside.panel aria-label="About this agent" { (about(&agent)) (controls(&agent, &here)) }
        }
    };
    visitor.page("/agents", &agent.summary.id, content)
}

pub async fn change(State(app): State<App>, Id(id): Id, posted: Posted) -> Page {
    let (gateway, who, agent) = (&app.gateway, &posted.who, id.as_str().into());
    match posted.text("do") {
        wish @ ("suspend" | "resume") => gateway.set_suspended(who, agent, wish == "suspend").await?,
        "accept" => gateway.accept_tool(who, posted.text("tool").into(), posted.text("digest").into()).await?,
        "revoke" => gateway.revoke_permission(who, posted.text("permission").into()).await?,
        "hand-over" => {
            gateway.hand_over(who, agent, posted.text("to").into()).await?;
            // A guardian who hands over may no longer see the agent.
            return Ok(Redirect::to("/agents").into_response());
        }
        _ => return Err(Posted::unknown_button()),
    }
    Ok(Redirect::to(&format!("/agents/{}", url::form_urlencoded::byte_serialize(id.as_bytes()).collect::<String>()))
        .into_response())
}

fn state(agent: &AgentSummary, now: Timestamp) -> Markup {
    let has_expired = agent.expires.is_some_and(|expires| now >= expires);
    html! {
        (badge(if agent.is_suspended { "suspended" } else if has_expired { "expired" } else { "active" }))
        @if agent.is_synthetic { " " (badge("synthetic")) }
    }
}

fn expiry(agent: &AgentSummary) -> Markup {
    html! { @if let Some(expires) = agent.expires { ((expires - Period::millis(1)).date()) } @else { "never" } }
}

fn about(AgentDetail { summary, usual_guardian, grant, egress, limits, .. }: &AgentDetail) -> Markup {
    let caps = |caps: &sayso_core::config::Caps| {
        let classes = [Class::A2, Class::A3, Class::A4, Class::A5].into_iter();
        html! { (listed(classes.flat_map(|class| caps.of_class(class).map(move |cap| format!("{} ({class})", grouped(cap)))))) }
    };
    facts([
        ("Owner", html! { (summary.owner) }),
        ("Guardian", html! { (summary.guardian) @if let Some(usual) = usual_guardian { ", in place of " (usual) } }),
        ("Expires", expiry(summary)),
        ("Grant", html! { (listed(grant)) }),
        ("Egress", html! { (listed(egress)) }),
        (
            "Classes",
            html! { "up to " (limits.max_class) @if limits.review_from <= limits.max_class { ", reviewed from " (limits.review_from) } },
        ),
        ("Cap for a task", caps(&limits.value_cap)),
        ("Cap for a day", caps(&limits.daily_cap)),
        (
            "Budget of a task",
            html! { (grouped(limits.steps)) " steps, " (limits.wall) ", " (grouped(limits.tokens)) " tokens" },
        ),
    ])
}

fn controls(agent: &AgentDetail, here: &str) -> Markup {
    html! {
        @if agent.guards || agent.operates {
            form method="post" action=(here) data-confirm="Hand this agent over? Its pending requests move to the new guardian." {
                input type="hidden" name="do" value="hand-over";
                label { "Hand over to" input name="to" required autocomplete="off" placeholder="A person's id"; }
                button { "Hand over" }
            }
            form method="post" action=(here) {
                @if !agent.summary.is_suspended { button.danger name="do" value="suspend" { "Suspend now" } }
                @else if agent.operates { button.primary name="do" value="resume" { "Let it work again" } }
            }
        }
    }
}

fn right(tool: &ToolRight) -> Markup {
    html! {
        tr {
            td { code { (tool.name) } @if let Some(obstacle) = &tool.obstacle { small.bad { "Cannot be called: " (visible(obstacle)) } } }
            td {
                @if let Some(class) = tool.class { (class) " · " (class.meaning()) } @else { "depends on the call" }
                @if tool.has_value { small { "Its value counts against the caps." } }
                @if let Some(reversal) = &tool.reversal { small { "Reversed by " (reversal) "." } }
            }
            td { (tool.scope.as_deref().unwrap_or("none")) }
        }
    }
}

fn held(tool: &ToolRight, pinned: &Json, changed: &Json, here: &str) -> Markup {
    let (before, after) = (pinned.pretty(), changed.pretty());
    let difference = TextDiff::configure().timeout(std::time::Duration::from_millis(20)).diff_lines(&before, &after);
    html! {
        section.panel.asked {
            h2 { "Held: the definition of " (tool.name) " changed" }
            pre.difference { @for line in difference.iter_all_changes() {
                @let text = format!("{} {}", line.tag(), visible(line.value().trim_end()));
                @match line.tag() { ChangeTag::Delete => del { (text) }, ChangeTag::Insert => ins { (text) }, ChangeTag::Equal => span { (text) } }
            } }
            @if tool.may_accept { (button(here, &[("do", "accept"), ("tool", &tool.name), ("digest", &changed.digest())], "Accept the new definition", None)) }
            @else { p.note { "An admin, or the owner of every agent that has it, can accept it." } }
        }
    }
}

fn unknown(agent: &AgentDetail) -> Markup {
    html! {
        @for action in &agent.unknown { section.panel.asked {
            h2 { "Unknown outcome: " (action.tool) @if let Some(value) = &action.value { " · " (grouped(value)) } }
            p { "It left, and no answer came back (" (time(action.updated)) "). Look for " code { (action.id) } " at the upstream, or see " a href={ "/tasks/" (action.task) } { "its task" } "." }
            @if agent.may_settle {
                form method="post" action={ "/actions/" (action.id) } {
                    label { "What you found" textarea name="note" rows="1" {} }
                    div.buttons { button name="do" value="happened" { "It happened" } button name="do" value="did-not" { "It did not happen" } }
                }
            }
        } }
    }
}

fn permissions(agent: &AgentDetail, here: &str) -> Markup {
    let rows = html! {
        @for it in &agent.permissions { tr {
            td { code { (it.tool) } small { "for " (it.person) ", by " (it.guardian) } }
            td { @if it.conditions.is_empty() { "any arguments" } @else { (visible(&listed(&it.conditions))) } }
            td { (time(it.expires)) }
            td { (button(here, &[("do", "revoke"), ("permission", &it.id)], "Revoke", None)) }
        } }
    };
    html! {
        @if agent.guards || agent.operates { section.panel.flush {
            h2 { "Standing permissions" }
            @if agent.permissions.is_empty() { p.note { "None is in force." } }
            @else { (table("Standing permissions", &["Tool", "Only if", "Until", "Action"], rows)) }
        } }
    }
}
