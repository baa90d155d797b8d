//! How well scores agree with people's reviews, by layer and over time.

use axum::extract::State;
use maud::{Markup, html};
use sayso_core::scoring::agreement::{Agreement, WINDOW};
use sayso_gateway::LayerAgreement;

use super::Page;
use super::charts::{figure, kappas};
use super::parts::{empty, facts, heading};
use super::session::Visitor;
use crate::http::App;

pub async fn show(State(app): State<App>, visitor: Visitor) -> Page {
    let mut layers: Vec<_> =
        app.gateway.agreement(&visitor.who).await?.into_iter().flat_map(|tenant| tenant.layers).collect();
    layers.retain(|it| it.overall.pairs > 0);
    layers.sort_by_key(|it| !it.layer.is_judged());
    let content = html! {
        (heading("Drift", "Cohen's kappa between scores and blind reviews: 1 is full agreement, and 0 is chance."))
        @for it in layers.iter().filter(|it| it.is_drifting) {
            p.banner.alarm role="alert" { strong { "The judge has drifted" } " on the layer " (it.layer) ". Its last " (WINDOW) " verdicts disagree with reviewers more than chance explains." }
        }
        @if layers.is_empty() { (empty("No reviews yet.", "Agreement appears once people have reviewed scored runs.")) }
        div.grid { @for it in &layers { (layer(it)) } }
    };
    visitor.page("/drift", "Drift", content)
}

fn layer(it: &LayerAgreement) -> Markup {
    let points: Vec<_> =
        it.over_time.iter().filter_map(|(at, then)| Some((at.date().to_string(), then.kappa?))).collect();
    let chart = html! {
        @if points.len() > 1 { (kappas(&points)) }
        (facts([("All reviews", said(&it.overall)), ("The latest", said(&it.recent))]))
    };
    let note = match points.len() {
        0 | 1 => format!("A chart needs more than {WINDOW} reviews, with both grades among them."),
        _ => format!("Over the last {WINDOW} reviews at each time, with the 95% interval."),
    };
    figure(it.layer.question(), &note, &[], chart)
}

fn said(Agreement { pairs, agreed, kappa }: &Agreement) -> Markup {
    html! {
        @if let Some(it) = kappa { strong { (format!("{:.2}", it.value)) } (format!(" ({:.2} to {:.2})", it.low, it.high)) } @else { "undefined" }
        " · " (agreed) " of " (pairs) " agree"
    }
}
