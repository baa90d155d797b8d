//! Figures over time for all that a person looks after.

use axum::extract::State;
use maud::html;
use sayso_gateway::{Overview, WAITS};
use serde::Deserialize;

use super::Page;
use super::charts::{Stack, bars, columns};
use super::parts::{grouped, heading};
use super::session::Visitor;
use crate::http::App;
use crate::http::extract::Query;

const SPANS: [u16; 3] = [7, 30, 90];
const MAX_GUARDIANS: usize = 12;

#[derive(Deserialize)]
pub struct Span {
    days: Option<u16>,
}

pub async fn show(State(app): State<App>, visitor: Visitor, Query(span): Query<Span>) -> Page {
    let length = span.days.unwrap_or(30);
    let Overview { days, total } = app.gateway.overview(&visitor.who, length).await?;
    let label = |day: &sayso_core::time::Timestamp| day.date().to_string().split_off(5);
    let decisions: Vec<_> =
        days.iter().map(|(day, it)| (label(day), vec![it.allowed, it.escalated, it.denied])).collect();
    let mut rules: Vec<Stack> =
        total.escalated_by.iter().map(|(rule, count)| (rule.to_string(), vec![*count])).collect();
    rules.sort_by(|one, other| other.1.cmp(&one.1));
    let ends = WAITS.iter().map(|end| format!("≤{end}")).chain(["more".to_owned()]);
    let waits: Vec<_> = ends.zip(total.waits).map(|(end, count)| (end, vec![count])).collect();
    let mut guardians: Vec<Stack> =
        total.guardians.iter().map(|(id, it)| (id.to_string(), vec![it.hasty, it.approved - it.hasty])).collect();
    guardians.sort_by(|one, other| other.1.cmp(&one.1));
    guardians.truncate(MAX_GUARDIANS);
    let hasty = total.guardians.values().map(|it| it.hasty).sum();
    let tiles = [
        ("Allowed", total.allowed),
        ("Escalated", total.escalated),
        ("Denied", total.denied),
        ("Very fast approvals", hasty),
    ];
    let share = |figures: &[u64]| format!("{} of {}", figures.first().unwrap_or(&0), figures.iter().sum::<u64>());
    let content = html! {
        (heading("Overview", "Agents' calls and guardians' decisions, by day in UTC."))
        nav.tabs aria-label="Period" { @for days in SPANS { a href={ "?days=" (days) } aria-current=[(days == length).then_some("true")] { (days) " days" } } }
        dl.tiles { @for (name, count) in tiles { div.panel { dt { (name) } dd { (grouped(count)) } } } }
        div.grid {
            (columns("Decisions over time", "Every call that an agent proposed.", &[("Allowed", "accent"), ("Escalated", "warn"), ("Denied", "bad")], &decisions))
            (columns("Time to decide", "From the request to the guardian's decision.", &[("Decisions", "accent")], &waits))
            (bars("Escalations by rule", "The first check that asked for a person.", &[("Escalations", "warn")], &rules, |it| grouped(it.iter().sum::<u64>())))
            (bars("Fatigue by guardian", "Approvals given within 2 seconds of first seeing the card.", &[("Very fast", "bad"), ("Others", "muted")], &guardians, share))
        }
    };
    visitor.page("/overview", "Overview", content)
}
