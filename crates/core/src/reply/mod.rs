//! The reply router: which request a guardian's text is about, and what it says of it. It needs no model.

mod phrases;
mod submission;
#[cfg(test)]
mod tests;
pub mod words;

pub use phrases::{plain, split_code};
pub use submission::{Selection, Submission};

use crate::request::{Choice, Extent, Request, RequestKind, RequestState, Via};
use crate::time::{Period, Timestamp};
use phrases::{Meaning, codes_in, is_holding_off, meaning};

/// For this long after a request ends, a bare `yes` may still have been meant for it.
pub const JUST_AFTER: Period = Period::seconds(30);

/// A request with the options of its question, if it is one.
#[derive(Clone, Debug)]
pub struct Subject {
    pub request: Request,
    pub options: Vec<String>,
}

/// All that the router knows of one guardian's conversation on one channel.
pub struct Scene<'a> {
    pub via: Via,
    pub written: Timestamp,
    pub now: Timestamp,
    /// The request whose card the message quotes, or whose code it gives.
    pub named: Option<&'a Subject>,
    /// The first of the guardian's pending requests, enough to tell one from several.
    pub pending: &'a [Subject],
    /// One that was shown here and ended just now, and whether that was by anything but a text here.
    pub just_ended: Option<(&'a Subject, bool)>,
}

#[derive(Debug)]
pub enum Route<'a> {
    /// Perhaps in vain, if it is resolved already. Only the resolver can say.
    Decide(&'a Subject, Choice),
    AlreadyOver(&'a Subject),
    Ask(&'a Subject, Doubt),
    Which,
    Nothing,
}

/// Why a text about one request decides nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    WantsReason,
    WantsSummary,
    Unclear,
    NotShownHere,
    ViewIsCut,
    MayMeanAnother,
}

/// Whether someone who may not decide has tried to. A sentence that starts with `no` is only a sentence.
pub fn is_attempt(text: &str) -> bool {
    split_code(text).is_some() || matches!(meaning(text), Meaning::Yes | Meaning::No(None) | Meaning::Block)
}

/// Whether a text that decided nothing is talk for an agent, rather than a try at deciding or a question for Sayso.
pub fn is_talk(text: &str) -> bool {
    split_code(text).is_none() && meaning(text) == Meaning::Other
}

/// `text` is without any code.
pub fn route<'a>(text: &str, scene: &Scene<'a>) -> Route<'a> {
    if let Some(subject) = scene.named {
        return about(subject, text, scene);
    }
    let is_live = |subject: &&Subject| subject.request.state_at(scene.now) == RequestState::Pending;
    let live: Vec<_> = scene.pending.iter().filter(is_live).collect();
    let overdue =
        scene.pending.iter().find(|subject| !is_live(subject) && scene.now - subject.request.expires < JUST_AFTER);
    let just_ended = overdue.map(|subject| (subject, true)).or(scene.just_ended);
    let questions: Vec<_> =
        live.iter().copied().filter(|subject| subject.request.kind == RequestKind::Question).collect();
    let subject = match (live.as_slice(), questions.as_slice()) {
        ([], _) => {
            return just_ended.filter(|_| is_attempt(text)).map_or(Route::Nothing, |(it, _)| Route::AlreadyOver(it));
        }
        ([only], _) => *only,
        (_, [question]) if meaning(text) == Meaning::Other && !text.contains('?') => *question,
        _ => return Route::Which,
    };
    // One that ran out before this one was raised never stood beside it.
    let is_rival = |(ended, elsewhere): (&Subject, bool)| {
        elsewhere
            && !(ended.request.state_at(scene.now) == RequestState::Expired
                && ended.request.expires <= subject.request.created)
    };
    let has_rival = [just_ended, scene.just_ended].into_iter().flatten().any(is_rival);
    let is_in_turn = subject.request.display_on(scene.via).is_some_and(|shown| shown.precedes(scene.written))
        && codes_in(text).all(|code| code == subject.request.code);
    match about(subject, text, scene) {
        Route::Decide(_, Choice::Answer(_)) if is_holding_off(text) => Route::Ask(subject, Doubt::Unclear),
        Route::Decide(..) if !is_in_turn || has_rival && meaning(text) != Meaning::Other => {
            Route::Ask(subject, Doubt::MayMeanAnother)
        }
        route => route,
    }
}

fn about<'a>(subject: &'a Subject, text: &str, scene: &Scene<'_>) -> Route<'a> {
    let Subject { request, options } = subject;
    if request.state_at(scene.now) != RequestState::Pending {
        return Route::AlreadyOver(subject);
    }
    let typed = request.kind.is_question().then(|| Choice::answer(text, options));
    let choice = match (request.kind, meaning(text), typed) {
        (_, _, Some(option @ Choice::Option(_))) => option,
        (_, Meaning::Why, _) => return Route::Ask(subject, Doubt::WantsReason),
        (_, Meaning::What, _) => return Route::Ask(subject, Doubt::WantsSummary),
        (_, Meaning::Skip, Some(_)) => Choice::Skip,
        (RequestKind::Question, _, Some(answer)) => answer,
        (RequestKind::Outcome, Meaning::Yes, _) if plain(text).starts_with('y') => Choice::Option(0),
        (RequestKind::Outcome, Meaning::No(None), _) if plain(text).starts_with('n') => Choice::Option(1),
        (_, Meaning::Yes, None) => Choice::Approve,
        (_, Meaning::No(reason), None) => Choice::Reject(reason),
        (RequestKind::Access, Meaning::Block, _) => Choice::Block,
        _ => return Route::Ask(subject, Doubt::Unclear),
    };
    match request.display_on(scene.via) {
        None => Route::Ask(subject, Doubt::NotShownHere),
        Some(shown) if shown.extent == Extent::Cut && choice == Choice::Approve => {
            Route::Ask(subject, Doubt::ViewIsCut)
        }
        Some(_) => Route::Decide(subject, choice),
    }
}
