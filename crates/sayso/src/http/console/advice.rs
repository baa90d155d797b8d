//! Advice on caps, and the form that records a decision to adopt it.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use sayso_core::advice::Advice;
use sayso_core::money::Money;
use sayso_core::text::list;
use sayso_gateway::AdviceView;

use super::Page;
use super::charts::{Stack, columns};
use super::parts::{empty, facts, grouped, heading};
use super::session::{Posted, Visitor};
use crate::http::App;

const BINS: u32 = 6;

pub async fn show(State(app): State<App>, visitor: Visitor) -> Page {
    let all = app.gateway.advice(&visitor.who).await?;
    let content = html! {
        (heading("Advice", "Higher caps that guardians' own decisions support. Sayso never applies one."))
        @if all.is_empty() { (empty("No advice.", "It takes at least 20 careful decisions over one cap in 90 days, nine in ten of them approvals.")) }
        div.stack { @for view in &all { (proposal(view)) } }
    };
    visitor.page("/advice", "Advice", content)
}

pub async fn adopt(State(app): State<App>, posted: Posted) -> Page {
    app.gateway.adopt(&posted.who, posted.text("advice"), posted.text("why").to_owned()).await?;
    Ok(Redirect::to("/advice").into_response())
}

fn proposal(view @ AdviceView { advice, .. }: &AdviceView) -> Markup {
    let series = [("Would pass unreviewed", "accent"), ("Would still ask", "muted"), ("Rejected or reversed", "bad")];
    html! {
        div.grid {
            section.panel {
                h2.large { "Raise " (advice.agent) " from " (grouped(&advice.from)) " to " (grouped(&advice.to)) }
                p.note { "Its cap for a task, in class " (advice.class) ", which covers " (list(&advice.tools)) ". From decisions since " (advice.since.date()) "." }
                (facts([
                    ("Approved unchanged", html! { (advice.approved) " (median " (grouped(&advice.median)) ")" }),
                    ("Rejected or reversed", html! { (advice.rejected) }),
                    ("Very fast approvals left out", html! { (advice.left_out) }),
                    ("Reviews saved", html! { strong { (advice.reviews_saved) } }),
                    ("Added unreviewed value", html! { strong { (grouped(&advice.added_unreviewed)) } }),
                ]))
                @if let Some(by) = &view.adopted_by {
                    p { strong { (by) " has adopted this." } " It takes effect when a configuration with this is applied:" }
                    pre { "[agents.\"" (advice.agent) "\"]\nvalue_cap." (advice.class) " = " (format!("{:?}", view.caps)) }
                } @else if view.may_adopt {
                    form method="post" {
                        input type="hidden" name="advice" value=(advice.id);
                        label { "Why you adopt it, for the record" textarea name="why" rows="2" required {} }
                        div.buttons { button.primary { "Record my decision" } }
                    }
                } @else { p.note { "The agent's owner or an admin can adopt it." } }
            }
            (columns("What was over the cap", &format!("Decisions, by the cap in {} that they needed.", advice.to.currency), &series, &bins(advice, &view.amounts)))
        }
    }
}

/// Equal steps from the cap to half as far again as the advice, and one for the rest.
fn bins(Advice { from, to, .. }: &Advice, amounts: &[(Money, bool)]) -> Vec<Stack> {
    let ends: Vec<_> = (1..=BINS).map(|step| &from.amount + (&to.amount - &from.amount) * step / 4_u32).collect();
    let labels =
        ends.iter().map(|end| format!("≤{}", grouped(end.round(0).to_plain_string()))).chain(["more".to_owned()]);
    let mut bins: Vec<Stack> = labels.map(|label| (label, vec![0; 3])).collect();
    for (needed, upheld) in amounts {
        let series = if *upheld { usize::from(needed.amount > to.amount) } else { 2 };
        let bin = bins.get_mut(ends.partition_point(|end| *end < needed.amount));
        bin.and_then(|(_, figures)| figures.get_mut(series)).into_iter().for_each(|count| *count += 1);
    }
    bins
}
