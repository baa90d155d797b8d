//! The story of an action, its case file, and what a person can do about it afterwards.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use sayso_core::action::ActionState;
use sayso_core::record::{Event, Record};
use sayso_core::story::{is_routine, passage, summary};
use sayso_core::text::visible;
use sayso_gateway::{ActionView, Error, Told};
use serde::Deserialize;

use super::Page;
use super::parts::{badge, button, empty, grouped, heading, sentence, time, why_link};
use super::session::{Posted, Visitor};
use crate::http::App;
use crate::http::extract::{Id, Query};

/// The report is one file, to be saved and printed, so its style is inside it. Only its loader has a script.
const REPORT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; \
    connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    r#ref: String,
}

pub async fn show(State(app): State<App>, visitor: Visitor, Query(search): Query<Search>) -> Page {
    let reference = search.r#ref.trim();
    let found = match reference {
        "" => empty(
            "Ask about anything that an agent did.",
            "A transaction or policy number, an idempotency key, a request's code, or any id of Sayso's.",
        ),
        _ => match app.gateway.why_proven(&visitor.who, reference).await {
            Ok(told) => {
                html! { (verification(&told)) div.stack { @for action in &told.actions { (in_short(action, &told.records)) } (story(&told)) } }
            }
            Err(Error::NotFound(_)) => empty(
                "Nothing that you may read matches.",
                "Reads are found by their id or their task, and side effects also by what they sent or got back.",
            ),
            Err(error) => return Err(error.into()),
        },
    };
    let content = html! {
        (heading("Why", "On whose say-so, under which policy, and with what result."))
        form.search method="get" action="/why" role="search" {
            input type="search" name="ref" value=(reference) aria-label="A reference" placeholder="TXN-77410" data-focus="/" autocomplete="off";
            button.primary { "Search" }
        }
        (found)
    };
    visitor.page("/why", "Why", content)
}

pub async fn report(State(app): State<App>, visitor: Result<Visitor, Response>, Id(id): Id) -> Page {
    let response = match visitor {
        Ok(visitor) => Html(app.gateway.case_file(&visitor.who, &id, false).await?.html).into_response(),
        Err(loader_or_refusal) => loader_or_refusal,
    };
    Ok(([(CONTENT_SECURITY_POLICY, REPORT_POLICY)], response).into_response())
}

pub async fn case_file(State(app): State<App>, visitor: Visitor, Id(id): Id) -> Page {
    let file = app.gateway.case_file(&visitor.who, &id, false).await?.file;
    Ok(([(CONTENT_DISPOSITION, "attachment; filename=case.json")], axum::Json(file)).into_response())
}

pub async fn repair(State(app): State<App>, Id(id): Id, posted: Posted) -> Page {
    let (who, action) = (&posted.who, id.as_str().into());
    match posted.text("do") {
        "reverse" => {
            let reversal = app.gateway.compensate(who, action, false).await?;
            if !matches!(reversal.state, ActionState::Succeeded | ActionState::Running) {
                let why = reversal.reason.unwrap_or_default();
                return Err(
                    Error::Provider(format!("the reversal {} is {}: {why}", reversal.id, reversal.state)).into()
                );
            }
            Ok(Redirect::to(&why_link(&id)).into_response())
        }
        said @ ("happened" | "did-not") => {
            let settled = app.gateway.settle(who, action, said == "happened", None, posted.given("note")).await?;
            Ok(Redirect::to(&format!("/tasks/{}", settled.task)).into_response())
        }
        _ => Err(Posted::unknown_button()),
    }
}

/// The records in order. A routine read takes one entry.
pub fn story(told: &Told) -> Markup {
    let mut runs: Vec<Vec<&Record>> = Vec::new();
    for record in &told.records {
        let own = of_action(&told.records, record.entry.action.as_deref());
        match own.first().filter(|_| {
            is_routine(&own) && told.actions.iter().any(|(it, _)| Some(&it.id) != record.entry.action.as_ref())
        }) {
            Some(first) if first.id == record.id => runs.push(own),
            Some(_) => {}
            None => runs.push(vec![record]),
        }
    }
    html! { section.panel { h2 { "The story, in order" } ol.timeline { @for records in runs { (entry(&records)) } } } }
}

fn entry(records: &[&Record]) -> Markup {
    let Some(first) = records.first() else { return html! {} };
    let (told, tone) = (
        passage(first),
        if let Event::Decided { decision, .. } = first.entry.event { decision.to_string() } else { String::new() },
    );
    html! {
        li class=(tone) {
            small { (time(first.entry.at)) " · record " (first.id) }
            p { (told.sentence) }
            @if let Some(outcome) = records.last().filter(|_| records.len() > 1) {
                details { summary { "It was allowed. What it read" } pre { (told.detail) (passage(outcome).detail) } }
            } @else if !told.detail.is_empty() { pre { (told.detail) } }
            @if let Some(card) = &first.private.card { details { summary { "The card, as it was shown" } pre { (card) } } }
        }
    }
}

fn in_short((action, may_reverse): &(ActionView, bool), records: &[Record]) -> Markup {
    let (said, here) = (summary(&of_action(records, Some(&action.id))), format!("/actions/{}", action.id));
    html! {
        section.panel {
            h2.large { (action.tool) @if let Some(value) = &action.value { " · " (grouped(value)) } " " (badge(action.state)) }
            @if let Some(said) = said { p { (sentence(&visible(said.trim_start_matches("In short: ")))) } }
            div.buttons {
                a.button href={ (here) "/report.html" } { "Printable case file" }
                a.button href={ (here) "/case.json" } download { "Download the proofs" }
                a.button href={ "/tasks/" (action.task) } { "Its task" }
                @if *may_reverse { (button(&here, &[("do", "reverse")], "Reverse it", Some("Run the reversal that is on record for this action?"))) }
            }
        }
    }
}

fn verification(told: &Told) -> Markup {
    html! {
        @match &told.verified {
            Ok(size) => p.banner.verified { strong { "Verified." } " These " (told.records.len()) " records are proven to be in the log, as signed at " (grouped(size)) " records." },
            Err(why) => p.banner.alarm role="alert" { strong { "Not verified." } " " (sentence(why)) },
        }
        @if told.truncated { p.note { "More actions match. These are the latest." } }
    }
}

fn of_action<'a>(records: &'a [Record], action: Option<&str>) -> Vec<&'a Record> {
    records.iter().filter(|record| action.is_some() && record.entry.action.as_deref() == action).collect()
}
