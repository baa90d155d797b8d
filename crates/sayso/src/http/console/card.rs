//! One request's card, and its decision. Every line of the card's text is on the page.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::card::{Part, Section, change, field, sections, unquoted};
use sayso_core::checks::Check;
use sayso_core::reply::Selection;
use sayso_core::request::{RequestKind, RequestState};
use sayso_core::story::subject;
use sayso_core::text::visible;
use sayso_core::time::Timestamp;
use sayso_gateway::{CardView, Error, RequestView, Wish};
use serde_json::Value;

use super::Page;
use super::inbox::title;
use super::parts::{badge, grouped, sentence, time, time_left, why_link, words};
use super::session::{Posted, Visitor};
use crate::http::App;
use crate::http::extract::Id;

/// The main column, with what a guardian must not miss first. The rest stands beside it, in the card's order.
const FIRST: [Part; 6] = [Part::Warning, Part::Reasons, Part::Arguments, Part::Change, Part::Rationale, Part::Reads];

pub async fn show(State(app): State<App>, visitor: Visitor, Id(id): Id) -> Page {
    let request = app.gateway.show_request(&visitor.who, id).await?;
    let text = request.card.as_ref().map_or("", |card| &card.text);
    let mut all = sections(text);
    all.retain(|it| it.part != Part::Deadline && !it.heading.starts_with("This request is "));
    all.sort_by_key(|section| FIRST.iter().position(|part| *part == section.part).unwrap_or(FIRST.len()));
    let (of, cited) = (|part| all.iter().filter(move |it| it.part == part), cited(&all));
    let lead = of(Part::Opening).flat_map(|it| &it.lines).filter(|line| !line.starts_with("Value: "));
    let content = html! {
        div.heading {
            p.eyebrow { a href="/" data-key="u" { "Inbox" } " / " (request.code) }
            h1 { (title(&request)) }
            // The opening names the agent, which for these kinds no other line does.
            @if request.kind != RequestKind::Approval { @for it in of(Part::Opening) { p { (it.heading) } } }
            @for line in lead { p { (line) } }
        }
        div.card.request {
            div.stack.story {
                @if request.card.is_none() { p.panel { "This card's text has been erased, or its agent has another guardian now." } }
                @for it in all.iter().filter(|it| FIRST.contains(&it.part)) { (section(it, &cited)) }
            }
            div.stack.beside { @for it in all.iter().filter(|it| matches!(it.part, Part::Origins | Part::Words | Part::Other)) { (section(it, &cited)) } }
            (decision(&request, app.gateway.now()))
        }
    };
    visitor.page("/", &title(&request), content)
}

pub async fn decide(State(app): State<App>, Id(id): Id, posted: Posted) -> Page {
    let reason = posted.given("reason");
    let answer = posted.given("answer");
    let wish = match (posted.given("option"), posted.text("decision")) {
        (Some(option), _) => Wish::new(Selection::NamedOption(option), reason.into_iter().chain(answer)),
        (None, "answer") => Wish::new(Selection::OwnWords, reason.into_iter().chain(answer)),
        (None, decision) => Wish::named(decision, posted.given("card_digest"), reason, answer)?,
    };
    let resolution = app.gateway.decide_request(&posted.who, id.clone(), wish).await?;
    if !resolution.applied {
        return Err(Error::Conflict(resolution.reply).into());
    }
    Ok(Redirect::to(&format!("/requests/{}", id.trim())).into_response())
}

fn decision(request: &RequestView, now: Timestamp) -> Markup {
    let open = request.card.as_ref().filter(|_| request.state == RequestState::Pending);
    // The script replaces the panel when this changes.
    let live_state = format!("{} {}", request.state, request.outcome.as_ref().map_or("", |outcome| &outcome.summary));
    html! {
        aside #decision.panel.decision data-live data-state=(live_state.trim_end()) aria-label="Your decision" {
            @if let Some(value) = &request.value { p.amount { (grouped(value)) } }
            @if let Some(card) = open {
                p.deadline { (time_left(request.expires, now)) small { "Decide by " (time(request.expires)) } }
                form method="post" action={ "/requests/" (request.id) } { (choices(request.kind, card)) }
            } @else {
                @match request.outcome.as_ref().filter(|_| request.state == RequestState::Approved) {
                    // Only the outcome gets a badge: an approval is no success.
                    Some(_) => p role="status" { "This request is " (request.state) },
                    None => p role="status" { "This request is " (badge(request.state)) },
                }
                @if let Some(outcome) = &request.outcome {
                    p #outcome { (badge(outcome.state)) " " (outcome.summary) }
                    @if let Some(detail) = &outcome.detail { (words(detail)) }
                }
                p.buttons {
                    a.button.primary href="/" { "Back to the inbox" }
                    a.button href=(why_link(&request.id)) { "See what happened" }
                }
            }
        }
    }
}

fn choices(kind: RequestKind, card: &CardView) -> Markup {
    html! {
        @if kind.is_question() {
            @for option in &card.options { button name="option" value=(option) { (visible(option)) } }
            @if kind.takes_words() {
                label { "Your answer" textarea name="answer" rows="3" {} }
                button.primary name="decision" value="answer" { "Send the answer" }
            }
            button.quiet name="decision" value="skip" { "Skip" }
        } @else {
            input type="hidden" name="card_digest" value=(card.digest);
            button.primary name="decision" value="approve" data-focus="a" { "Approve" }
            @if kind == RequestKind::Approval {
                label { "Or reject it, with a reason for the agent" textarea name="reason" rows="2" data-focus="r" {} }
            }
            button.danger name="decision" value="reject" { "Reject" }
            @if kind == RequestKind::Access { button.danger name="decision" value="block" { "Reject and block" } }
            p.note.keys { kbd { "a" } " and " kbd { "r" } " go to these, " kbd { "u" } " to the inbox." }
        }
    }
}

fn section(Section { part, heading, lines }: &Section<'_>, cited: &BTreeSet<&str>) -> Markup {
    let texts = || lines.iter().map(|line| unquoted(line).unwrap_or(line));
    html! {
        @match part {
            _ if lines.is_empty() => p.panel.alarm[*part == Part::Warning] { (heading) },
            Part::Reasons => section.panel.asked { h2 { (heading) } @for line in lines { (reason(line)) } },
            Part::Arguments => section.panel { h2 { (heading) } (fields(texts(), &BTreeSet::new())) },
            Part::Change => section.panel { h2 { (heading) } div.changes { @for line in texts() { (before_and_after(line)) } } },
            Part::Rationale | Part::Words => section.panel.claimed[*part == Part::Rationale] {
                h2 { (heading) } blockquote { @for line in texts() { p { (line) } } }
            },
            Part::Reads => section.panel {
                h2 { (heading) }
                @if !cited.is_empty() { p.note { "Figures that the agent cites are " mark { "marked" } "." } }
                @for read in lines.chunk_by(|_, next| unquoted(next).is_some()) {
                    div.read {
                        @for line in read.iter().take(1) { h3 { code { (line) } } }
                        (fields(read.iter().skip(1).filter_map(|line| unquoted(line)), cited))
                    }
                }
            },
            _ => section.panel {
                h2 { (heading) }
                @if lines.iter().all(|line| unquoted(line).is_some()) { (fields(texts(), &BTreeSet::new())) }
                @else { @for line in lines { p { (line) } } }
            },
        }
    }
}

fn reason(line: &str) -> Markup {
    let named =
        line.split_once(": ").and_then(|(name, why)| Some((serde_json::from_value::<Check>(name.into()).ok()?, why)));
    html! {
        @match named {
            Some((check, why)) => div.reason { p { (why) } small { "The check on " (subject(check)) " failed · " code { (check) } } },
            None => p { (unquoted(line).map_or_else(|| sentence(line), str::to_owned)) },
        }
    }
}

fn before_and_after(line: &str) -> Markup {
    html! {
        @match change(line) {
            Some((name, before, after)) => div.change {
                code { (name) }
                div { small { "Before" } del { (before) } }
                div { small { "After" } ins { (after) } }
            },
            None => p { code { (line) } },
        }
    }
}

fn fields<'a>(lines: impl Iterator<Item = &'a str>, cited: &BTreeSet<&str>) -> Markup {
    html! {
        div.fields { @for line in lines {
            @match field(line) {
                Some((name, value)) => div { span.name { (name) } span { (value_of(value, cited)) } },
                None => div.whole { (marked(line, cited)) },
            }
        } }
    }
}

/// JSON stays as it is written, so that `"5"` is never taken for `5`. A list of texts gets a line for each.
fn value_of(json: &str, cited: &BTreeSet<&str>) -> Markup {
    let items = serde_json::from_str::<Vec<String>>(json).ok().filter(|items| items.len() > 1);
    html! {
        @match items {
            Some(items) => @for item in items { span.item { (marked(&visible(&Value::from(item).to_string()), cited)) } },
            None => (marked(json, cited)),
        }
    }
}

fn marked(text: &str, cited: &BTreeSet<&str>) -> Markup {
    html! {
        @for piece in text.split_inclusive(is_separator) {
            @match piece.strip_prefix(token(piece)).filter(|_| cited.contains(token(piece))) {
                Some(rest) => { mark { (token(piece)) } (rest) },
                None => (piece),
            }
        }
    }
}

/// The figures and ids in the agent's reasoning, such as a clause's number.
fn cited<'a>(all: &[Section<'a>]) -> BTreeSet<&'a str> {
    let lines = all.iter().filter(|it| it.part == Part::Rationale).flat_map(|it| &it.lines);
    lines
        .flat_map(|line| line.split(is_separator))
        .map(token)
        .filter(|it| it.len() > 1 && it.contains(|c: char| c.is_ascii_digit()))
        .collect()
}

fn token(piece: &str) -> &str {
    piece.trim_end_matches(|c: char| !c.is_alphanumeric())
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"()[],;:".contains(c)
}
