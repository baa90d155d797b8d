//! Parts of a card's text. Other people's words stand behind a margin, so a line without one is Sayso's own.

use super::READS_HEADING;
use crate::request::Extent;
use crate::text::excerpt;

const CUT_MARK: &str = "…\n[The rest does not fit here.]\n";
const PART_CHARACTERS: usize = 1200;

/// The card in at most `room` UTF-16 units, which is how chat services count. Its last line always stays.
pub fn fit(text: &str, room: usize) -> (String, Extent) {
    let units = |text: &str| text.encode_utf16().count();
    if units(text) <= room {
        return (text.to_owned(), Extent::Whole);
    }
    let last = text.trim_end().rsplit('\n').next().unwrap_or_default();
    let mut left = room.saturating_sub(units(CUT_MARK) + units(last) + 1);
    let fits = |c: &char| left.checked_sub(c.len_utf16()).map(|rest| left = rest).is_some();
    let start: String = text.chars().take_while(fits).collect();
    let extent = if start.contains(&format!("\n{READS_HEADING}")) { Extent::Shortened } else { Extent::Cut };
    (format!("{start}{CUT_MARK}{last}\n"), extent)
}

pub fn heading(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// The same card, for a request that moved to another guardian and so has another code.
pub fn recoded(text: &str, old: &str, new: &str) -> String {
    text.replacen(&format!("(code {old})"), &format!("(code {new})"), 1)
}

pub fn summary(text: &str) -> String {
    parts(text, &["Exactly what will run", "What was sent", "The agent's own words", "Their own words", "Options"])
}

pub fn reasons(text: &str) -> String {
    parts(
        text,
        &[
            "Why you are asked",
            "Where its values",
            "Warning",
            "The agent's own words",
            "The agent gave no reason",
            "Their own words",
        ],
    )
}

/// The first paragraph, and those with these headings.
fn parts(text: &str, headings: &[&str]) -> String {
    let wanted = |(at, part): &(usize, &str)| *at == 0 || headings.iter().any(|heading| part.starts_with(heading));
    text.split("\n\n")
        .enumerate()
        .filter(wanted)
        .map(|(_, part)| excerpt(part, PART_CHARACTERS) + "\n\n")
        .collect::<String>()
        .trim_end()
        .to_owned()
        + "\n"
}
