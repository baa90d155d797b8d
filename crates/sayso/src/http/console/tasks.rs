//! The list of tasks, and one task's timeline with its budgets.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::checks::{Decision, Origin};
use sayso_core::class::Class;
use sayso_core::money::Money;
use sayso_core::story::{passage, subject};
use sayso_core::task::TaskState;
use sayso_core::text::{list as listed, visible};
use sayso_gateway::{ActionView, TaskLine, Timeline};
use serde::Deserialize;

use super::Page;
use super::parts::{badge, button, empty, facts, grouped, heading, link, table, time, why_link, words};
use super::session::{Posted, Visitor};
use crate::http::App;
use crate::http::extract::{Id, Query};

const FULL_PAGE: usize = 50;

#[derive(Deserialize)]
pub struct Paging {
    pub before: Option<String>,
}

pub async fn list(State(app): State<App>, visitor: Visitor, Query(paging): Query<Paging>) -> Page {
    let tasks = app.gateway.tasks(&visitor.who, paging.before).await?;
    let content = html! {
        (heading("Tasks", "Yours, and those of the agents that you look after."))
        @if tasks.is_empty() { (empty("No tasks.", "One appears when a person opens it, or an agent first connects.")) }
        @else { div.panel.flush { (lines("Tasks", &tasks)) } }
        @if let Some(last) = tasks.get(FULL_PAGE - 1) { p { a.button href=(link("/tasks", "before", &last.task.id)) { "Earlier tasks" } } }
    };
    visitor.page("/tasks", "Tasks", content)
}

pub fn lines(name: &str, tasks: &[TaskLine]) -> Markup {
    let rows = html! {
        @for line @ TaskLine { task, opened, .. } in tasks { tr {
            td { a href={ "/tasks/" (task.id) } { (name_of(line)) } small { (task.agent) " for " (task.person) } }
            td { (badge(task.state)) }
            td { (grouped(task.steps)) " of " (grouped(task.max_steps)) }
            td { (time(*opened)) }
        } }
    };
    table(name, &["Task", "State", "Steps", "Opened"], rows)
}

pub async fn show(State(app): State<App>, visitor: Visitor, Id(id): Id, Query(paging): Query<Paging>) -> Page {
    let timeline =
        app.gateway.timeline(&visitor.who, id.as_str().into(), paging.before.as_deref().map(Into::into)).await?;
    let (line, here) = (&timeline.line, format!("/tasks/{}", timeline.line.task.id));
    let task = &line.task;
    let own = timeline.records.iter().map(|record| {
        (record.entry.at, html! { li { small { (time(record.entry.at)) } p { (passage(record).sentence) } } })
    });
    let actions =
        timeline.actions.iter().map(|(origin, action)| (action.updated, step(*origin, action, timeline.may_read)));
    let mut entries: Vec<_> = own.chain(actions).collect();
    // An action's time is known to the millisecond, and a task's opening comes before its first action.
    entries.sort_by_key(|(at, _)| at.micros() / 1000);
    let content = html! {
        div.heading {
            p.eyebrow { a href="/tasks" data-key="u" { "Tasks" } " / " (task.id) }
            h1 { (name_of(line)) }
            p { (task.agent) " for " (task.person) " " (badge(task.state)) }
        }
        div.card {
            div.stack {
                @if let Some(prompt) = line.prompt.as_ref().filter(|it| it.len() > 80) { section.panel { h2 { "The prompt" } (words(prompt)) } }
                section.panel {
                    h2 { "Timeline" }
                    @if let Some(earlier) = &timeline.earlier { p { a href=(link(&here, "before", earlier)) { "Earlier actions" } } }
                    ol.timeline { @for (_, entry) in entries { (entry) } }
                }
            }
            aside.panel aria-label="Budgets" {
                h2 { "Budgets" }
                (meters(&timeline))
                (facts([
                    ("Scopes", html! { (listed(&task.scopes)) }),
                    ("Approved value", html! { (listed(task.approved_value.iter().map(grouped))) }),
                    ("Untrusted content", html! { @if let Some(source) = &task.exposed_by { "first from " (source) } @else { "none" } }),
                ]))
                @if line.may_change { div.buttons {
                    @if task.state == TaskState::Halted { (button(&here, &[("do", "resume")], "Resume", None)) }
                    @if task.state != TaskState::Closed { (button(&here, &[("do", "close")], "Close the task", Some("Close this task? Its agent can propose nothing more in it."))) }
                } }
            }
        }
    };
    visitor.page("/tasks", "Task", content)
}

pub async fn change(State(app): State<App>, Id(id): Id, posted: Posted) -> Page {
    let task = match posted.text("do") {
        "resume" => app.gateway.resume_task(&posted.who, id.as_str().into()).await?,
        "close" => app.gateway.close_task(&posted.who, id.as_str().into()).await?,
        _ => return Err(Posted::unknown_button()),
    };
    Ok(Redirect::to(&format!("/tasks/{}", task.id)).into_response())
}

fn name_of(TaskLine { prompt, task, .. }: &TaskLine) -> String {
    let start = prompt.as_deref().and_then(|prompt| prompt.trim().lines().next());
    start.map_or_else(
        || task.id.to_string(),
        |start| visible(&start.chars().take(80).chain(start.chars().nth(80).map(|_| '…')).collect::<String>()),
    )
}

fn step(origin: Origin, action: &ActionView, may_read: bool) -> Markup {
    let tool = if action.tool.is_empty() { "an unknown tool" } else { &action.tool };
    html! {
        li class=(action.decision) {
            small { (time(action.updated)) @match origin { Origin::Agent => {}, Origin::Lookup => " · read by Sayso", Origin::Compensation => " · a reversal" } }
            p {
                @if may_read { a href=(why_link(&action.id)) { (tool) } } @else { strong { (tool) } }
                @if let Some(value) = &action.value { " " (grouped(value)) }
                " " (badge(action.state))
            }
            @if let Some(rule) = action.rule {
                p.note { (if action.decision == Decision::Deny { "Denied" } else { "Held for approval" }) " because of " (subject(rule)) "." }
            }
        }
    }
}

fn meters(Timeline { line: TaskLine { task, .. }, limits, unapproved, spent, .. }: &Timeline) -> Markup {
    let meter = |name: &str, used: &dyn ToString, most: &dyn ToString, said: String| {
        html! { label.meter { span { (name) } span.figure { (said) } progress value=(used.to_string()) max=(most.to_string()) {} } }
    };
    let sum = |name: &str, used: Option<Money>, most: &Money| {
        let used = used.unwrap_or_else(|| most.times(0));
        let used = Money { amount: used.amount.normalized(), ..used };
        let said = format!("{} of {}", grouped(&used).replace(&format!(" {}", used.currency), ""), grouped(most));
        meter(name, &used.amount.to_plain_string(), &most.amount.to_plain_string(), said)
    };
    html! {
        (meter("Steps", &task.steps, &task.max_steps, format!("{} of {}", grouped(task.steps), grouped(task.max_steps))))
        (meter("Time", &task.wall.micros(), &task.max_wall.micros(), format!("{} of {}", task.wall, task.max_wall)))
        @for cap in [Class::A2, Class::A3, Class::A4, Class::A5].into_iter().flat_map(|class| limits.value_cap.of_class(class)) {
            (sum("Unapproved", unapproved.get(&cap.currency), &cap))
        }
        @match (task.tokens.as_u64(), spent) {
            (Some(tokens), Some(spent)) => {
                (meter("Tokens", &tokens, &task.max_tokens, format!("{} of {}", grouped(tokens), grouped(task.max_tokens))))
                @if let Some(most) = &limits.spend { (sum("Model spend", spent.get(&most.currency), most)) }
            },
            _ => p.meter { span { "Tokens and spend" } span.figure { "unmetered" } },
        }
    }
}
