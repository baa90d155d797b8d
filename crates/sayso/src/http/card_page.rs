//! The page behind an email's link. It has no script, and only its form decides.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sayso_core::request::RequestKind;
use sayso_gateway::CardPage;

use super::extract::{Id, MAX_OPEN_BODY_BYTES, read_up_to};
use super::{App, Problem};

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const STYLE: &str = include_str!("card_page.css");

pub async fn show(State(app): State<App>, Id(link): Id) -> Response {
    page(
        async {
            app.check_ready()?;
            Ok(match app.gateway.open_link(link).await? {
                CardPage::Over { ending, outcome } => html! { h1 { (ending) } (render_lines(&outcome)) },
                CardPage::Open { text, kind, buttons } => card(&text, kind, &buttons),
            })
        }
        .await,
    )
}

pub async fn decide(State(app): State<App>, Id(link): Id, body: Body) -> Response {
    page(
        async {
            app.check_ready()?;
            let body = read_up_to(body, MAX_OPEN_BODY_BYTES).await?;
            let field = |wanted| {
                url::form_urlencoded::parse(&body).find(|(name, _)| name == wanted).map(|it| it.1.into_owned())
            };
            let said = app.gateway.decide_by_link(link, field("choice"), field("text").unwrap_or_default()).await?;
            Ok(html! { h1 { (said) } p { a href="" { "See its outcome" } } })
        }
        .await,
    )
}

fn card(text: &str, kind: RequestKind, buttons: &[(String, String)]) -> Markup {
    let (heading, rest) = text.split_once('\n').unwrap_or((text, ""));
    let prompt = match kind {
        RequestKind::Approval => Some("If you reject it, a reason for the agent"),
        RequestKind::Question => Some("Or answer in your own words"),
        RequestKind::Outcome | RequestKind::Access => None,
    };
    html! {
        h1 { (heading) }
        (render_lines(rest))
        form method="post" {
            @if let Some(prompt) = prompt { label { (prompt) textarea name="text" rows="2" {} } }
            @if kind.takes_words() { button { "Send this answer" } }
            @for (label, mark) in buttons { button name="choice" value=(mark) { (label) } }
        }
    }
}

fn render_lines(text: &str) -> Markup {
    html! {
        @for line in text.lines() {
            p class=(if line.starts_with(' ') { "quoted" } else { "own" }) { (line.trim_start()) }
        }
    }
}

fn page(content: Result<Markup, Problem>) -> Response {
    let status = content.as_ref().err().and_then(|it| StatusCode::from_u16(it.status).ok()).unwrap_or(StatusCode::OK);
    let content = content.unwrap_or_else(|problem| html! { h1 { "Nothing is decided" } p { (problem.detail) "." } });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Sayso" }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (content) } }
        }
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (status, headers, Html(page.into_string())).into_response()
}
