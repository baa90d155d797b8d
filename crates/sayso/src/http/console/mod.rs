//! The console: pages made on the server, with one small script for live updates and the keyboard.

mod advice;
mod agents;
mod card;
mod charts;
mod drift;
mod inbox;
mod layout;
mod overview;
mod parts;
mod replay;
mod scores;
mod session;
mod tasks;
mod why;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};

use super::App;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const STYLE: &str = concat!(include_str!("assets/frame.css"), include_str!("assets/parts.css"));
const SCRIPT: &str = include_str!("assets/console.js");

type Page = Result<Response, layout::Trouble>;

pub fn router() -> Router<App> {
    Router::new()
        .route("/", get(inbox::home))
        .route("/live", get(inbox::live))
        .route("/login", get(session::login))
        .route("/login/callback", get(session::callback))
        .route("/logout", post(session::logout))
        .route("/requests/{id}", get(card::show).post(card::decide))
        .route("/tasks", get(tasks::list))
        .route("/tasks/{id}", get(tasks::show).post(tasks::change))
        .route("/why", get(why::show))
        .route("/actions/{id}", post(why::repair))
        .route("/actions/{id}/report.html", get(why::report))
        .route("/actions/{id}/case.json", get(why::case_file))
        .route("/agents", get(agents::list))
        .route("/agents/{id}", get(agents::show).post(agents::change))
        .route("/overview", get(overview::show))
        .route("/review", get(scores::queue))
        .route("/scores", get(scores::list))
        .route("/scores/{id}", get(scores::show).post(scores::change))
        .route("/scores/{id}/case.toml", get(scores::case))
        .route("/drift", get(drift::show))
        .route("/replay", get(replay::show).post(replay::start))
        .route("/advice", get(advice::show).post(advice::adopt))
        .route("/assets/console.css", asset("text/css; charset=utf-8", STYLE))
        .route("/assets/console.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(map_response(guarded))
}

/// Pages name an asset with the hash of its content, so it can be kept for good.
fn asset(kind: &'static str, content: &'static str) -> MethodRouter<App> {
    get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=31536000, immutable")], content))
}

async fn guarded(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
