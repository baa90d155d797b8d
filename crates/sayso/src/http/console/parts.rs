//! Small pieces that several pages share.

use std::fmt::Display;

use maud::{Markup, html};
use sayso_core::text::visible;
use sayso_core::time::Timestamp;

pub fn heading(title: &str, lead: &str) -> Markup {
    html! { div.heading { h1 { (title) } p { (lead) } } }
}

pub fn empty(title: &str, words: &str) -> Markup {
    html! { div.panel.empty { p { strong { (title) } } p { (words) } } }
}

/// A state, a decision or a grade. Its colour repeats what its word says.
pub fn badge(word: impl Display) -> Markup {
    let word = word.to_string();
    let tone = match word.as_str() {
        "succeeded" | "approved" | "allow" | "pass" | "active" | "ready" | "answered" => "good",
        "denied" | "deny" | "failed" | "fail" | "rejected" | "halted" | "suspended" | "drifting" => "bad",
        "pending" | "escalate" | "unknown" | "held" | "running" => "warn",
        _ => "plain",
    };
    html! { span class={ "badge " (tone) } { (word) } }
}

/// The script puts it in the reader's time zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at.plain()) } }
}

/// The script counts it down.
pub fn time_left(until: Timestamp, now: Timestamp) -> Markup {
    html! { span.left data-left=((until - now).micros() / 1000) { ((until - now).rounded()) " left" } }
}

pub fn facts<'a>(pairs: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in pairs { div { dt { (name) } dd { (value) } } } } }
}

/// Where it does not fit it scrolls sideways, which the keyboard must be able to do too.
pub fn table(name: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scrolls tabindex="0" role="group" aria-label=(name) {
            table { thead { tr { @for column in columns { th scope="col" { (column) } } } } tbody { (rows) } }
        }
    }
}

/// A form of one button. With a question, the browser asks that first.
pub fn button(action: &str, fields: &[(&str, &str)], label: &str, question: Option<&str>) -> Markup {
    html! {
        form.inline method="post" action=(action) data-confirm=[question] {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button { (label) }
        }
    }
}

/// Someone else's words, with nothing in them invisible.
pub fn words(text: &str) -> Markup {
    html! { blockquote { @for line in text.lines() { p { (visible(line)) } } } }
}

pub fn link(path: &str, name: &str, value: &str) -> String {
    url::form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1).append_pair(name, value).finish()
}

pub fn why_link(reference: &str) -> String {
    link("/why", "ref", reference)
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let start = letters.next().into_iter().flat_map(char::to_uppercase);
    visible(&start.chain(letters).chain((!text.ends_with(['.', '?'])).then_some('.')).collect::<String>())
}

/// For what is counted only up to 100.
pub fn capped(count: usize) -> String {
    if count >= 100 { "99+".into() } else { count.to_string() }
}

/// With separators between thousands. Anything after the whole number stays as it is.
pub fn grouped(figure: impl Display) -> String {
    let figure = figure.to_string();
    let whole = figure.find(|c: char| !c.is_ascii_digit()).unwrap_or(figure.len());
    let marked =
        |(at, c): (usize, char)| (at > 0 && at < whole && (whole - at) % 3 == 0).then_some(',').into_iter().chain([c]);
    figure.char_indices().flat_map(marked).collect()
}
