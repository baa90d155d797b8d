//! The frame around every page, and the page that says what went wrong.

use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use sayso_core::ids::Digest;
use sayso_gateway::{Error, Viewer};

use super::parts::sentence;
use super::session::Visitor;
use super::{Page, SCRIPT, STYLE};
use crate::http::Problem;

static VERSION: LazyLock<Digest> = LazyLock::new(|| Digest::short([STYLE, SCRIPT].concat().as_bytes()));

/// Each place's address and name, and whether it has anything for a viewer.
type Place = (&'static str, &'static str, fn(&Viewer) -> bool);

const PLACES: [Place; 10] = [
    ("/", "Inbox", |_| true),
    ("/tasks", "Tasks", |_| true),
    ("/why", "Why", |it| it.reads_evidence),
    ("/agents", "Agents", |it| it.oversees),
    ("/overview", "Overview", |it| it.oversees),
    ("/review", "Review", |it| it.reads_evidence),
    ("/scores", "Scores", |it| it.reads_evidence),
    ("/drift", "Drift", |it| it.oversees),
    ("/replay", "Replay", |it| it.is_auditor),
    ("/advice", "Advice", |it| it.oversees),
];

pub struct Trouble(Problem);

impl Visitor {
    /// `place` is the address that the navigation marks.
    pub fn page(&self, place: &str, title: &str, content: Markup) -> Page {
        let viewer = &self.viewer;
        let shows_history = !matches!(place, "/" | "/why") && PLACES.iter().any(|(_, name, _)| *name == title);
        let body = html! {
            a.skip href="#content" { "Skip to the content" }
            header.frame {
                a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "Sayso" }
                nav aria-label="Console" {
                    @for (address, name, _) in PLACES.iter().filter(|(.., is_for)| is_for(viewer)) {
                        a href=(address) aria-current=[(*address == place).then_some("page")] {
                            (name)
                            @if *address == "/" { span #waiting.count data-live { @if viewer.waiting > 0 { (super::parts::capped(viewer.waiting)) } } }
                        }
                    }
                }
                form.person method="post" action="/logout" {
                    span { strong { (viewer.person) } @if &*viewer.tenant != "default" { small { (viewer.tenant) } } }
                    button.quiet { "Sign out" }
                }
            }
            main #content {
                @if viewer.sees_synthetic && shows_history {
                    p.banner { strong { "Synthetic sample." } " Agents marked synthetic, with their judge and reviews, were played by a script." }
                }
                (content)
            }
        };
        Ok(document(title, "signed-in", body).into_response())
    }
}

/// For someone who is not signed in, or has nowhere to be.
pub fn bare(title: &str, content: Markup) -> Html<String> {
    let body = html! { main.panel { p.brand { img src="/assets/icon.svg" alt="" width="26" height="26"; "Sayso" } (content) } };
    document(title, "bare", body)
}

/// Holds no data. The script replaces it with the page that it requests with the proof.
pub fn render_loader() -> Html<String> {
    document("Loading", "loading", html! { noscript { main { p { "The console needs JavaScript." } } } })
}

fn document(title: &str, class: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Sayso" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href={ "/assets/console.css?" (*VERSION) };
                script type="module" src={ "/assets/console.js?" (*VERSION) } {}
            }
            body class=(class) { (body) }
        }
    };
    Html(page.into_string())
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let title = match status {
            StatusCode::UNAUTHORIZED => "You are not signed in",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            _ if status.is_client_error() => "Nothing was changed",
            _ => "Something went wrong",
        };
        let content = html! {
            h1 { (title) }
            p { (sentence(&self.0.detail)) }
            p.buttons { button type="button" data-back { "Go back" } a.button href="/" { "Start page" }
                @if self.0.detail.contains("sign in again") { a.button href="/login" { "Sign in again" } }
            }
        };
        (status, bare(title, content)).into_response()
    }
}
