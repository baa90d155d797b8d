//! The requests that wait for the person, and the stream that keeps open pages current.

use axum::extract::State;
use maud::html;
use sayso_core::request::RequestKind;
use sayso_core::text::visible;
use sayso_gateway::RequestView;

use super::Page;
use super::parts::{empty, grouped, heading, time, time_left, why_link};
use super::session::Visitor;
use crate::http::App;
use crate::http::sse::follow;

const MAX_SHOWN: usize = 100;
const MAX_NOTICES: usize = 5;

pub async fn home(State(app): State<App>, visitor: Visitor) -> Page {
    let (requests, notices) = tokio::try_join!(app.gateway.requests(&visitor.who), app.gateway.notices(&visitor.who))?;
    let content = html! {
        (heading("Inbox", "What waits for your decision, soonest deadline first."))
        div #requests data-live {
            @if requests.is_empty() { (empty("Nothing is waiting for you.", "A new request appears here by itself.")) } @else {
                ol.panel.rows {
                    @for request in requests.iter().take(MAX_SHOWN) { li {
                        a.row href={ "/requests/" (request.id) } {
                            span.what { strong { (title(request)) } small {
                                (request.agent) @if let Some(person) = &request.person { " for " (person) } " · " (request.code)
                            } }
                            @if let Some(value) = &request.value { span.value { (grouped(value)) } }
                            (time_left(request.expires, app.gateway.now()))
                        }
                    } }
                }
                @if requests.len() > MAX_SHOWN { p.note { "More are waiting. They appear as you decide these." } }
                p.note.keys { kbd { "j" } " and " kbd { "k" } " move, " kbd { "Enter" } " opens." }
            }
            @if !notices.is_empty() {
                h2 { "Notices" }
                ul.panel.rows { @for notice in notices.iter().take(MAX_NOTICES) { li {
                    @let action = notice.action.as_deref().filter(|_| visitor.viewer.reads_evidence);
                    a.row href=(action.map_or_else(|| format!("/tasks/{}", notice.task), why_link)) {
                        span.what { span { (visible(&notice.text)) } small { (time(notice.at)) } }
                    }
                } } }
            }
        }
    };
    visitor.page("/", "Inbox", content)
}

pub async fn live(State(app): State<App>, visitor: Visitor) -> Page {
    Ok(follow(app.gateway.feed(&visitor.who, None).await?))
}

pub fn title(request: &RequestView) -> String {
    let tool = request.tool.as_deref().unwrap_or_default();
    match request.kind {
        RequestKind::Approval => tool.to_owned(),
        RequestKind::Question => "A question".to_owned(),
        RequestKind::Outcome => format!("Did {tool} take effect?"),
        RequestKind::Access => "Someone asks for access".to_owned(),
    }
}
