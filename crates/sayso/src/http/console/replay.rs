//! Replaying history under a pasted configuration.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::config::Config;
use sayso_core::text::{list, visible};
use sayso_gateway::{Error, ReplayJob};

use super::Page;
use super::charts::bars;
use super::parts::{badge, empty, grouped, heading, sentence, table, time, why_link};
use super::session::{Posted, Visitor};
use crate::http::App;

pub async fn show(State(app): State<App>, visitor: Visitor) -> Page {
    let job = app.gateway.last_replay(&visitor.who).await?;
    let content = html! {
        (heading("Replay", "Decide your tenant's history again under another configuration. Nothing runs, and nothing is applied."))
        div.stack {
            div #replay.stack data-live data-poll[job.as_ref().is_some_and(|job| !job.is_done)] {
                @if let Some(job) = &job { (result(job)) }
            }
            form.panel method="post" {
                h2 { "A candidate" }
                label { "Choose its file" input type="file" accept=".toml" data-into="candidate"; }
                label { "Or paste the whole configuration" textarea #candidate.code name="candidate" rows="8" required spellcheck="false" {} }
                div.buttons { button.primary { "Replay" } }
            }
        }
    };
    visitor.page("/replay", "Replay", content)
}

pub async fn start(State(app): State<App>, posted: Posted) -> Page {
    let text = posted.text("candidate");
    let render = |problems: Vec<sayso_core::config::Located>| {
        list(problems.iter().map(|it| it.render("the candidate", text).replace('\n', " ")))
    };
    app.gateway.start_replay(&posted.who, Config::parse(text).map_err(render).map_err(Error::Invalid)?.bundle).await?;
    Ok(Redirect::to("/replay").into_response())
}

fn result(ReplayJob { candidate, updated, so_far, changes, is_done, failure }: &ReplayJob) -> Markup {
    let changed: u64 = so_far.by_rule.iter().map(|shift| shift.count).sum();
    let shifts = so_far.by_rule.iter().map(|it| {
        let (rule, worth) =
            (list(it.rule), it.value.iter().map(|value| format!(" · {}", grouped(value))).collect::<String>());
        (
            format!("{} → {} · {rule}{worth}", it.from, it.to),
            if it.to < it.from { vec![it.count, 0] } else { vec![0, it.count] },
        )
    });
    let rows = html! {
        @for change in changes { tr {
            td { a href=(why_link(&change.action)) { (visible(&change.tool)) } small { (change.agent) " · " (time(change.at)) } }
            td { (change.value.as_ref().map_or_default(grouped)) }
            td { (badge(change.from)) " → " (badge(change.to)) }
            td { code { (list(change.rule)) } }
        } }
    };
    html! {
        p.note { "The candidate " strong { (visible(candidate)) } ", " (time(*updated)) }
        @if !is_done { label.meter { span { "Replaying" } span.figure { (so_far.percent) "%" } progress value=(so_far.percent) max="100" {} } }
        @if let Some(why) = failure { p.banner.alarm role="alert" { "The replay did not finish. " (sentence(why)) } }
        @if so_far.provenance_differs { p.banner { "Its provenance, screening or classes differ. Replay has only the recorded traces, so try those with " code { "sayso test" } "." } }
        dl.tiles { @for (name, count) in [("Replayed", so_far.replayed), ("Would change", changed), ("Cannot be replayed", so_far.unreplayable)] {
            div.panel { dt { (name) } dd { (grouped(count)) } }
        } }
        @if changed > 0 {
            (bars("What would change, by rule", "With the value of those actions.", &[("Looser", "warn"), ("Stricter", "accent")], &shifts.collect::<Vec<_>>(), |it| grouped(it.iter().sum::<u64>())))
            section.panel.flush { h2 { "The first " (changes.len()) " changes" } (table("Changes", &["Action", "Value", "Decision", "Rule"], rows)) }
        } @else if *is_done && failure.is_none() { (empty("No decision would change.", "The candidate decides all of this history as it was decided.")) }
    }
}
