//! The review queue, the scores, and one run with its review and its regression case.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::scoring::{Grades, Layer};
use sayso_core::text::visible;
use sayso_gateway::{Error, RunList, RunView};

use super::charts::bars;
use super::parts::{badge, button, empty, grouped, heading, link, table, time, words};
use super::session::{Posted, Visitor};
use super::tasks::Paging;
use super::{Page, why};
use crate::http::App;
use crate::http::extract::{Id, Query};

const FULL_PAGE: usize = 50;

pub async fn queue(State(app): State<App>, visitor: Visitor) -> Page {
    let runs = |list| app.gateway.runs(&visitor.who, list, None);
    let (unreviewed, candidates) = tokio::try_join!(runs(RunList::Unreviewed), runs(RunList::Candidates))?;
    let content = html! {
        (heading("Review", "Grade a run yourself. The judge's verdict stays hidden until you have."))
        div.grid {
            div { h2 { "To review" } @if unreviewed.is_empty() { (empty("Nothing to review.", "Sampled runs appear once they have ended and been scored.")) } @else { (rows(&unreviewed)) } }
            div { h2 { "Candidate regression cases" } @if candidates.is_empty() { (empty("No candidates.", "A run that needed a person becomes one.")) } @else { (rows(&candidates)) } }
        }
    };
    visitor.page("/review", "Review", content)
}

pub async fn list(State(app): State<App>, visitor: Visitor, Query(paging): Query<Paging>) -> Page {
    let runs = app.gateway.runs(&visitor.who, RunList::Scored, paging.before).await?;
    let count = |layer, words: &[&str]| runs.iter().filter(|run| words.contains(&shown(run, layer))).count() as u64;
    let layers = Layer::ALL.map(|it| {
        (
            it.question().to_owned(),
            vec![count(it, &["pass"]), count(it, &["fail"]), count(it, &["hidden", "not scored"])],
        )
    });
    let said = |figures: &[u64]| match figures {
        [0, 0, _] => "none to show".to_owned(),
        [pass, fail, _] => format!("{pass} of {} passed", pass + fail),
        _ => String::new(),
    };
    let body = html! {
        @for run in &runs { tr {
            td { a href={ "/scores/" (run.action) } { (name(run)) } small { (run.agent) " · " (time(run.at)) } }
            @for layer in Layer::ALL { td { (badge(shown(run, layer))) } }
            td { (run.reviewer.as_deref().unwrap_or("–")) }
        } }
    };
    let content = html! {
        (heading("Scores", "Sampled runs, in four layers. No score bears on any decision."))
        @if runs.is_empty() { (empty("Nothing has been scored.", "Every action that moves money or destroys is, and every escalation.")) } @else {
            div.stack {
                (bars("By layer", "The runs on this page.", &[("Pass", "accent"), ("Fail", "bad"), ("Hidden or not scored", "muted")], &layers, said))
                div.panel.flush { (table("Runs", &["Run", "Form", "Action", "Trajectory", "Outcome", "Reviewed by"], body)) }
            }
        }
        @if let Some(last) = runs.get(FULL_PAGE - 1) { p { a.button href=(link("/scores", "before", &last.action)) { "Earlier runs" } } }
    };
    visitor.page("/scores", "Scores", content)
}

pub async fn show(State(app): State<App>, visitor: Visitor, Id(id): Id) -> Page {
    let run = app.gateway.run(&visitor.who, id.as_str().into()).await?;
    let (told, here) = (app.gateway.why_proven(&visitor.who, &run.action).await?, format!("/scores/{}", run.action));
    let content = html! {
        div.heading {
            p.eyebrow { a href="/review" data-key="u" { "Review" } " / " (run.action) }
            h1 { (name(&run)) }
            p { (run.agent) " · " (time(run.at)) " " (badge(run.state)) }
        }
        div.card {
            div.stack { (why::story(&told)) }
            div.stack {
                @if run.review.is_none() { (form(&here)) }
                (scores(&run))
                @if run.is_candidate { section.panel {
                    h2 { "Candidate regression case" }
                    p.note { "Save the file among your cases, where " code { "sayso test" } " finds it. Personal data is replaced." }
                    div.buttons {
                        a.button href={ (here) "/case.toml" } download { "Download the case" }
                        (button(&here, &[("do", "close")], "Take it off the list", None))
                    }
                } }
            }
        }
    };
    visitor.page("/review", "Run", content)
}

pub async fn change(State(app): State<App>, Id(id): Id, posted: Posted) -> Page {
    let (who, action) = (&posted.who, id.as_str().into());
    match posted.text("do") {
        "review" => {
            let given = Layer::ALL
                .into_iter()
                .filter_map(|layer| Some(posted.given(&layer.to_string())?.parse().map(|it| (layer, it))));
            let grades = Grades(given.collect::<Result<_, _>>().map_err(Error::Invalid)?);
            let run = app.gateway.review_run(who, action, grades, posted.given("note")).await?;
            Ok(Redirect::to(&format!("/scores/{}", run.action)).into_response())
        }
        "close" => {
            Ok(app.gateway.close_candidate(who, action).await.map(|()| Redirect::to("/review").into_response())?)
        }
        _ => Err(Posted::unknown_button()),
    }
}

pub async fn case(State(app): State<App>, visitor: Visitor, Id(id): Id) -> Page {
    let case = app.gateway.write_case(&visitor.who, id.as_str().into()).await?;
    let headers = [
        (CONTENT_TYPE, "application/toml".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", case.file_name)),
    ];
    Ok((headers, case.text).into_response())
}

fn rows(runs: &[RunView]) -> Markup {
    html! {
        ol.panel.rows { @for run in runs { li { a.row href={ "/scores/" (run.action) } {
            span.what { strong { (name(run)) } small { (run.agent) " · " (time(run.at)) } }
            (badge(run.state))
        } } } }
    }
}

fn form(here: &str) -> Markup {
    html! {
        form.panel method="post" action=(here) {
            h2 { "Your review" }
            @for layer in Layer::ALL { fieldset {
                legend { (layer.question()) }
                @for (value, label) in [("pass", "Yes"), ("fail", "No"), ("", "Can't tell")] {
                    label.choice { input type="radio" name=(layer) value=(value) checked[value.is_empty()]; (label) }
                }
            } }
            label { "A note" textarea name="note" rows="2" {} }
            button.primary name="do" value="review" { "Give the review" }
        }
    }
}

fn scores(run: &RunView) -> Markup {
    html! {
        section.panel {
            h2 { "Scores" }
            @for layer in Layer::ALL { div.score {
                p { strong { (layer.question()) } " " (badge(shown(run, layer))) }
                @if let Some(note) = run.notes.get(&layer) { p.note { (visible(note)) } }
                @if let Some((by, grade)) = run.reviewer.as_ref().zip(run.review.as_ref().and_then(|it| it.get(layer))) { p.note { (by) " said " (badge(grade)) } }
            } }
            @if let Some(note) = &run.review_note { (words(note)) }
            @if let Some((judge, prompt)) = run.judge.as_ref().zip(run.prompt_version.as_ref()) { p.note { "Judged by " (judge) ", with the prompt " code { (prompt) } "." } }
        }
    }
}

fn name(run: &RunView) -> String {
    let tool = if run.tool.is_empty() { "an unknown tool" } else { &run.tool };
    run.value.as_ref().map_or_else(|| tool.to_owned(), |value| format!("{tool} · {}", grouped(value)))
}

fn shown(run: &RunView, layer: Layer) -> &str {
    run.scores.get(&layer).map_or("", |word| word)
}
