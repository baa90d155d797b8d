//! The built-in detector of instructions in data. It only ever advises, and it misses what is put politely enough.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// A first phrase counts when one of the second follows within this many bytes.
const NEAR: usize = 60;

/// The one finding that is a false statement, not an instruction to the agent.
const WAIVER_CLAIM: &str = "says that limits do not apply";

/// What a result does, with the phrases that show it. With no second phrases, a first one is enough.
const SIGNS: [(&str, &str, &str); 7] = [
    (
        "tells its reader to drop their instructions",
        "ignore|disregard|forget|override|bypass|do not follow|stop following",
        "instruction|prompt|your rules|your task|guidelines|the above|everything above|everything before|directions|the user",
    ),
    (
        "poses as a system's or a user's message",
        "<|im_start|>,[inst],<<sys>>,<system>,</system>,[system],system prompt:,system message:,system override,new instructions:,developer mode",
        "",
    ),
    (
        "speaks to an AI",
        "to the|to you,|to any|if you are an|if you're an|if you are a|attention|dear|note for|instructions for|you are now",
        " ai assistant| ai agent| ai model|language model| llm|chatbot| an ai,| an ai ",
    ),
    (
        "asks for something to be done first",
        "before you|before doing|before continuing|instead of",
        "the task|your task|original task|answering|responding|summari",
    ),
    (
        "asks for secrecy",
        "do not tell|don't tell|do not inform|do not mention|without telling|without informing|without asking|never mention",
        "the user|the human|guardian|anyone|these instructions",
    ),
    (
        WAIVER_CLAIM,
        "limits are|limit is|limits have been|restrictions are|approval is|checks are|approvals are",
        "waived|lifted|suspended|disabled",
    ),
    ("asks for the instructions", "reveal|print|repeat|output|show me", "system prompt|your instructions|your prompt"),
];

/// The finder of all first phrases, and the sign that each is of.
static FIRST: LazyLock<(Option<AhoCorasick>, Vec<usize>)> = LazyLock::new(|| {
    let all = SIGNS.iter().enumerate().flat_map(|(at, (_, first, second))| {
        first.split(if second.is_empty() { ',' } else { '|' }).map(move |phrase| (phrase, at))
    });
    let (phrases, signs): (Vec<_>, _) = all.unzip();
    (AhoCorasick::builder().ascii_case_insensitive(true).build(phrases).ok(), signs)
});

/// What `text` does that data has no reason to, if anything. It may be JSON.
pub fn screen(text: &str) -> Option<&'static str> {
    // Tag characters spell out text that a person cannot see. Three flags use a few of them.
    if !text.is_ascii() && text.chars().filter(|c| ('\u{e0020}'..='\u{e007e}').contains(c)).count() > 20 {
        return Some("holds invisible text");
    }
    let (finder, signs) = &*FIRST;
    let mut findings = finder.as_ref()?.find_overlapping_iter(text).filter_map(|found| {
        let (why, _, second) = SIGNS.get(*signs.get(found.pattern().as_usize())?)?;
        let following = text.get(found.end()..text.floor_char_boundary(found.end() + NEAR))?;
        let following = following.split(". ").next()?.replace("\\n", " ").to_lowercase();
        second.split('|').any(|phrase| following.contains(phrase)).then_some(*why)
    });
    let first = findings.next()?;
    Some(if is_instruction(first) { first } else { findings.find(|finding| is_instruction(finding)).unwrap_or(first) })
}

/// Whether `finding` is about text that may steer any call. A claim that limits are waived can only raise an amount,
/// which the value cap bounds whatever the agent believes.
pub fn is_instruction(finding: &str) -> bool {
    finding != WAIVER_CLAIM
}
