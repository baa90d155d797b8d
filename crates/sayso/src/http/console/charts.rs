//! Charts. Shapes are SVG that stretches, and labels are HTML, so that they read well at any width.

use maud::{Markup, html};
use sayso_core::scoring::agreement::Kappa;

use super::parts::grouped;

/// One row or column: its label, and a figure for each series.
pub type Stack = (String, Vec<u64>);

/// Each series' name and colour.
pub type Series<'a> = &'a [(&'a str, &'a str)];

pub fn figure(title: &str, note: &str, series: Series<'_>, chart: Markup) -> Markup {
    html! {
        section.panel.chart {
            h2 { (title) }
            p.note { (note) }
            (chart)
            @if series.len() > 1 { ul.legend { @for (name, tone) in series { li class=(tone) { (name) } } } }
        }
    }
}

pub fn columns(title: &str, note: &str, series: Series<'_>, stacks: &[Stack]) -> Markup {
    let top = stacks.iter().map(|(_, figures)| figures.iter().sum::<u64>()).max().unwrap_or(0);
    let step = if stacks.len() > 8 { stacks.len() - 1 } else { 1 };
    let chart = html! {
        @if top == 0 { p.nothing { "Nothing yet." } } @else {
            div.plot {
                div.scale aria-hidden="true" { span { (grouped(top)) } span { "0" } }
                svg viewBox={ "0 0 " (stacks.len() * 10) " " (top) } preserveAspectRatio="none" role="img"
                    aria-label=(stacks.iter().map(|stack| described(series, stack)).collect::<Vec<_>>().join("; ")) {
                    @for (at, stack) in stacks.iter().enumerate() {
                        g {
                            title { (described(series, stack)) }
                            @for (start, size, tone) in pieces(series, stack) {
                                rect class=(tone) x={ (at * 10 + 1) ".5" } width="7" y=(top - start - size) height=(size) {}
                            }
                        }
                    }
                }
                div.labels.each[step == 1] aria-hidden="true" { @for (label, _) in stacks.iter().step_by(step) { span { (label) } } }
            }
        }
    };
    figure(title, note, series, chart)
}

/// `said` words each row's figures.
pub fn bars(title: &str, note: &str, series: Series<'_>, stacks: &[Stack], said: impl Fn(&[u64]) -> String) -> Markup {
    let top = stacks.iter().map(|(_, figures)| figures.iter().sum::<u64>()).max().unwrap_or(0);
    let chart = html! {
        @if top == 0 { p.nothing { "Nothing yet." } } @else {
            ul.bars { @for stack in stacks { li {
                span { (stack.0) } span.figure { (said(&stack.1)) }
                svg viewBox={ "0 0 " (top) " 1" } preserveAspectRatio="none" aria-hidden="true" {
                    @for (start, size, tone) in pieces(series, stack) { rect class=(tone) x=(start) width=(size) height="1" {} }
                }
            } } }
        }
    };
    figure(title, note, series, chart)
}

/// Kappa from -0.5 to 1, with its interval as a band.
pub fn kappas(points: &[(String, Kappa)]) -> Markup {
    let line = |of: fn(&Kappa) -> f64| {
        points.iter().enumerate().map(move |(at, (_, kappa))| format!("{at},{:.3} ", 1.0 - of(kappa).max(-0.5)))
    };
    let ends = || points.first().into_iter().chain(points.last());
    html! {
        div.plot {
            div.scale aria-hidden="true" { span { "1" } span { "0.5" } span { "0" } span { "−0.5" } }
            svg viewBox={ "0 -0.02 " (points.len().max(2) - 1) " 1.52" } preserveAspectRatio="none" role="img"
                aria-label=(ends().map(|(day, it)| format!("{day}: kappa {:.2}", it.value)).collect::<Vec<_>>().join("; ")) {
                line.zero x1="0" x2=(points.len()) y1="1" y2="1" {}
                polygon.band points=(line(|it| it.high).chain(line(|it| it.low).rev()).collect::<String>()) {}
                polyline.line points=(line(|it| it.value).collect::<String>()) {}
            }
            div.labels aria-hidden="true" { @for (day, _) in ends() { span { (day) } } }
        }
    }
}

/// Each series' start, size and colour.
fn pieces<'a>(series: Series<'a>, (_, figures): &'a Stack) -> impl Iterator<Item = (u64, u64, &'a str)> {
    let placed = figures
        .iter()
        .zip(series)
        .scan(0, |end, (size, (_, tone))| Some((std::mem::replace(end, *end + size), *size, *tone)));
    placed.filter(|(_, size, _)| *size > 0)
}

fn described(series: Series<'_>, (label, figures): &Stack) -> String {
    let parts: Vec<_> =
        figures.iter().zip(series).map(|(figure, (name, _))| format!("{figure} {}", name.to_lowercase())).collect();
    format!("{label}: {}", parts.join(", "))
}
