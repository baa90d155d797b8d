//! What Sayso says in a conversation. It reports what happened, never what was meant to.

use super::{Doubt, Subject};
use crate::card;
use crate::request::{Choice, Extent, Request, RequestKind, RequestState, Via};

pub const NOTHING: &str = "Nothing is waiting for your decision.";
pub const NO_SUCH_CODE: &str = "Nothing is decided: no request of yours has that code.";
pub const IN_FILE: &str = "All of it is in the file above. Read that first.";
pub const AGENT_AWAY: &str = "The agent cannot answer you at the moment.";
pub const TURN_WAITING: &str = "That needs a decision first. You will hear here how it ends.";
pub const TURN_UNANSWERED: &str = "A message of yours has had no answer, so the agent was probably interrupted. It may have done a part of what you asked.";
pub const MODELS_READING: &str = "A model's reading, not checked. Only the card says what will run:";
pub const NOT_YOURS: &str = "Nothing is decided.";
pub const ACCESS_WAITING: &str = "Your request is waiting for a decision. You will hear here how it ends.";
pub const ACCESS_GRANTED: &str = "Your request was approved.";
/// Also for someone who is blocked.
pub const ACCESS_DECLINED: &str = "Your request was declined.";
pub const ACCESS_LAPSED: &str = "Your request got no answer. You may ask again later.";
/// For every way in which a code can fail.
pub const CODE_REFUSED: &str = "That code did not work.";
pub const PAIRED: &str = "You are paired. Sayso will ask you here when something needs your decision.";
pub const VERIFIED: &str = "Thank you. You are verified.";

/// `agent` is the one that the code makes a contact of.
pub fn code_message(code: &str, by: &str, agent: Option<&str>, channel: Via) -> String {
    let how = match agent {
        None => "Enter it where you asked for it. If you did not ask, ignore this.".to_owned(),
        Some(agent) if channel == Via::Email => format!("Give it to {by} to become a contact of {agent}."),
        Some(agent) => format!("Send it back here to become a contact of {agent}, as {by} asked."),
    };
    format!("Your Sayso code is {code}\n{how} It works once, for ten minutes.")
}

pub fn link(url: &str) -> String {
    format!(
        "To decide, open this page. Opening it decides nothing. Whoever has the link can decide, so do not forward it.\n{url}"
    )
}

pub fn too_many(wait: crate::time::Period) -> String {
    format!("That is too many messages. Please write again in {}.", wait.rounded())
}

/// A model's words as messages of `room` UTF-16 units, each under `heading`, so that none passes for Sayso's.
pub fn in_parts(heading: &str, text: &str, room: usize, most: usize) -> Vec<String> {
    let (mut parts, mut left) = (Vec::<String>::new(), 0);
    let shown: Vec<_> = text
        .trim()
        .lines()
        .map(|line| line.replace(|c| c != '\u{200d}' && c != '\t' && crate::text::is_hidden(c), ""))
        .collect();
    for character in shown.join("\n").chars() {
        if left < character.len_utf16() {
            parts.push(format!("{heading}\n"));
            left = room.saturating_sub(heading.len() + 1).max(2);
        }
        left -= character.len_utf16();
        parts.last_mut().into_iter().for_each(|part| part.push(character));
    }
    if parts.len() > most {
        parts.splice(most.., [format!("The rest of the answer does not fit in {most} messages.")]);
    }
    parts
}

pub fn refused(why: &impl std::fmt::Display) -> String {
    format!("Nothing is decided: {why}.")
}

/// How to answer in plain text.
pub fn instructions(request: &Request, has_options: bool, extent: Extent) -> String {
    let code = &request.code;
    match request.kind {
        RequestKind::Approval | RequestKind::Access if extent == Extent::Cut => format!(
            "This view is incomplete, so it cannot approve. `sayso approve {code}` shows all of it. \"{code} no\" rejects it."
        ),
        RequestKind::Approval => format!("Reply \"{code} yes\" to approve, or \"{code} no, your reason\" to reject."),
        RequestKind::Access => format!("Reply \"{code} yes\", \"{code} no\" or \"{code} block\"."),
        RequestKind::Question if has_options => {
            format!("Reply \"{code}\" and an option or your own words, or \"{code} skip\".")
        }
        RequestKind::Question => format!("Reply \"{code}\" and your answer, or \"{code} skip\"."),
        RequestKind::Outcome => {
            format!("Reply \"{code} 1\" if it happened, \"{code} 2\" if it did not, or \"{code} skip\".")
        }
    }
}

pub fn doubt(Subject { request, options }: &Subject, doubt: Doubt, card: &str, via: Via) -> String {
    let extent = request.display_on(via).map_or(Extent::Whole, |shown| shown.extent);
    let (name, how) = (name(request), instructions(request, !options.is_empty(), extent));
    match doubt {
        Doubt::WantsReason => format!("{}\n{how}", card::reasons(card)),
        Doubt::WantsSummary => format!("{}\n{how}", card::summary(card)),
        Doubt::Unclear if request.kind == RequestKind::Approval => {
            format!("That decides nothing: {name} runs exactly as shown, or not at all. {how} Or ask \"why?\"")
        }
        Doubt::Unclear => format!("That decides nothing: {name} is still waiting. {how}"),
        Doubt::NotShownHere if via == Via::Rest => {
            format!("Nothing is decided. Read the card of {name} first: GET /v1/requests/{}", request.id)
        }
        Doubt::NotShownHere => format!("Nothing is decided: the card of {name} has not been shown here."),
        Doubt::ViewIsCut => how,
        Doubt::MayMeanAnother => {
            format!("Nothing is decided, in case you meant another request. Now {name} is waiting. {how}")
        }
    }
}

pub fn which(pending: &[&Request], more: bool) -> String {
    let lines: String = pending.iter().map(|request| format!("  {}\n", name(request))).collect();
    let example = pending.first().map_or("", |request| &request.code);
    format!(
        "Nothing is decided. Which one?\n{lines}{}Start with its code, as in \"{example} yes\".",
        if more { "  …\n" } else { "" }
    )
}

pub fn applied(request: &Request, choice: &Choice) -> String {
    let name = name(request);
    match (request.kind, choice) {
        (RequestKind::Approval, Choice::Approve) => {
            format!("Approved: {name}. Sayso checks it once more, then runs it.")
        }
        (_, Choice::Approve) => format!("Approved: {name}. They are a contact now."),
        (_, Choice::Block) => format!("Blocked: {name}."),
        (RequestKind::Approval | RequestKind::Access, _) => format!("Rejected: {name}."),
        (_, Choice::Skip | Choice::Reject(_)) => format!("Skipped: {name}."),
        (_, Choice::Option(index)) => format!("Answered with option {}: {name}.", index + 1),
        _ => format!("Answered: {name}."),
    }
}

pub fn describe_deferred_approval(request: &Request, person: &str) -> String {
    format!("Approved: {}. {}", name(request), describe_deferral(person))
}

/// What an approved action waits for while the entitlements of `person` are stale.
pub fn describe_deferral(person: &str) -> String {
    format!(
        "It is waiting for the identity provider to confirm the entitlements of {person}, who may need to sign in again."
    )
}

pub fn already(request: &Request, state: RequestState) -> String {
    format!("Nothing changed: {} is already resolved. {}", name(request), ending(state, None))
}

/// The line that a card shows once it is over.
pub fn ending(state: RequestState, how: Option<Via>) -> String {
    match state {
        RequestState::Pending => "It is waiting.".to_owned(),
        RequestState::Expired => "It expired, undecided.".to_owned(),
        RequestState::Withdrawn => "It was withdrawn.".to_owned(),
        state => format!("It was {state}{}.", how.map_or_default(|via| format!(" {}", via.in_words()))),
    }
}

pub fn name(Request { code, kind, tool, value, agent, .. }: &Request) -> String {
    let (tool, worth) = (tool.as_deref().unwrap_or_default(), value.as_ref().map_or_default(|it| format!(", {it}")));
    match kind {
        RequestKind::Approval => format!("{code} ({tool}{worth})"),
        RequestKind::Question => format!("{code} (a question from {agent})"),
        RequestKind::Outcome => format!("{code} (whether {tool} took effect)"),
        RequestKind::Access => format!("{code} (access to {agent})"),
    }
}
