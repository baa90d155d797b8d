//! What a few typed words mean. Only an explicit affirmation, with nothing added, approves.

use crate::request::as_code;

const APPROVING: &str = "yes|y|yep|yeah|yup|yes please|approve|approved|approve it|i approve|yes approve|go ahead|\
    yes go ahead|do it|yes do it|confirm|confirmed|allow|allow it|proceed|👍|✅";
const REJECTING: &str = "no|n|nope|no thanks|no way|reject|rejected|reject it|i reject|deny|denied|decline|👎|❌";
/// A reason may follow these at once. After `no` it needs a pause, or `no problem` would reject.
const REJECTING_VERBS: &str = "reject|rejected|deny|denied|decline";
const SKIPPING: &str = "skip|skip it|pass";
const ASKING_WHY: &str = "why|how come|reason";
const ASKING_WHAT: &str = "what is this|what s this|whats this|what is it|what|explain|details|more|show|help|start|\
    status|list|pending";
/// A message that starts so is about a decision, and is never taken for the answer to a question beside it.
const WAVERING: &str =
    "yes|no|not|don|dont|do|wait|hold|later|maybe|ok|okay|sure|stop|cancel|approve|go|looks|sounds|lgtm|fine|+1";
const HOLDING_OFF: &str = "wait|hold on|later|not yet|one moment|one sec|hmm|let me check|let me think";

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    Yes,
    No(Option<String>),
    Block,
    Skip,
    Why,
    What,
    Wavering,
    Other,
}

/// Lower case words with one space between, and no punctuation or chat formatting.
pub fn plain(text: &str) -> String {
    let is_decoration = |c: char| {
        c.is_whitespace()
            || "*_`\"'.,!:;-–—()/“”‘’\u{feff}\u{fe0f}\u{200b}".contains(c)
            || ('\u{1f3fb}'..='\u{1f3ff}').contains(&c)
    };
    text.to_lowercase().split(is_decoration).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn meaning(text: &str) -> Meaning {
    let (asks, words) = (text.contains('?'), plain(&text.replace('?', " ")));
    let (first, is) =
        (words.split(' ').next().unwrap_or_default(), |words: &str, list: &str| list.split('|').any(|it| it == words));
    // A trailing `...` is a hesitation.
    let is_firm = !asks && !text.contains("..");
    match words.as_str() {
        words if is_firm && is(words, APPROVING) => Meaning::Yes,
        words if is_firm && is(words, REJECTING) => Meaning::No(None),
        "block" if is_firm => Meaning::Block,
        words if is_firm && is(words, SKIPPING) => Meaning::Skip,
        words if is(words, ASKING_WHY) || first == "why" && asks => Meaning::Why,
        words if is(words, ASKING_WHAT) || words.is_empty() && (asks || text.trim().is_empty()) => Meaning::What,
        _ => match reason_after(text, first).filter(|_| is_firm) {
            Some((reason, paused)) if is(first, REJECTING_VERBS) || paused && is(first, "no|nope") => {
                Meaning::No(Some(reason))
            }
            _ if is(first, WAVERING) || is(first, REJECTING_VERBS) => Meaning::Wavering,
            _ => Meaning::Other,
        },
    }
}

/// A request's code, at the start or straight after `approve` or `reject`, and the text without it.
pub fn split_code(text: &str) -> Option<(String, String)> {
    // Only decoration is dropped with the code. Any other mark, such as 👎 or `>`, is a part of what was said.
    let marks = |text: &str| plain(&text.replace(['#', '[', ']'], " "));
    let code = |word: &str| as_code(&marks(word));
    let text = text.trim_start_matches('\u{feff}').trim();
    let start = text.find(char::is_alphanumeric)?;
    let end = text.get(start..)?.find(|c: char| !c.is_alphanumeric()).map_or(text.len(), |length| start + length);
    if let Some(code) = code(text.get(start..end)?) {
        let rest = text.get(end..)?.trim_start_matches(|c: char| "*_`\"'”:,.)".contains(c)).trim_start();
        let rest = rest.strip_prefix(['-', '–', '—']).filter(|it| it.starts_with(' ')).unwrap_or(rest).trim();
        return Some((code, format!("{} {rest}", marks(text.get(..start)?)).trim().to_owned()));
    }
    let (verb, mut rest) = (text.get(..end)?, text.get(end..)?.trim_start().splitn(2, char::is_whitespace));
    if let (Some(code), Some(reason), true) =
        (rest.next().and_then(code), rest.next(), REJECTING_VERBS.split('|').any(|it| it == plain(verb)))
    {
        return Some((code, format!("{verb} {reason}")));
    }
    let (before, last) = text.rsplit_once(char::is_whitespace).filter(|_| !text.contains('?'))?;
    let is_bare = !matches!(meaning(before), Meaning::Other | Meaning::Wavering | Meaning::No(Some(_)));
    code(last).filter(|_| is_bare).map(|code| (code, before.to_owned()))
}

pub fn codes_in(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter_map(as_code)
}

/// Whether it asks back or asks for time, and so answers no question.
pub fn is_holding_off(text: &str) -> bool {
    text.trim_end().ends_with('?') || HOLDING_OFF.split('|').any(|it| it == plain(text))
}

/// What follows the first word as it was typed, and whether a pause or a `because` sets it off.
fn reason_after(text: &str, first: &str) -> Option<(String, bool)> {
    let rest = text.get(text.find(char::is_alphanumeric)? + first.len()..)?.trim_start_matches(['*', '_', '`', ' ']);
    let paused =
        rest.starts_with([',', ':', '.', ';', '!', '-', '–', '—', '\n']) || rest.to_lowercase().starts_with("because ");
    let reason = rest.trim_start_matches([',', ':', '.', ';', '!']).trim_start();
    // A dash that touches the next word is a minus sign or an option's prefix, and belongs to the reason.
    let undashed = reason.trim_start_matches(['-', '–', '—']);
    let is_separator = !reason.starts_with('-') || undashed.is_empty() || undashed.starts_with(char::is_whitespace);
    let reason = if is_separator { undashed } else { reason }.trim();
    (!reason.is_empty()).then(|| (reason.to_owned(), paused))
}
