//! A card's text, taken apart for a page. The page shows the very text whose digest an approval quotes.

use serde_json::value::RawValue;

use super::READS_HEADING;

pub struct Section<'a> {
    pub part: Part,
    pub heading: &'a str,
    /// Without their indent.
    pub lines: Vec<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Opening,
    Arguments,
    Change,
    Reasons,
    Warning,
    Origins,
    /// Someone's own words.
    Words,
    Rationale,
    Options,
    Reads,
    Deadline,
    Other,
}

const HEADINGS: [(&str, Part); 12] = [
    ("Exactly what will run", Part::Arguments),
    ("What was sent", Part::Arguments),
    ("Before and after", Part::Change),
    ("Why you are asked", Part::Reasons),
    ("Warning", Part::Warning),
    ("Where its values", Part::Origins),
    ("The task, in", Part::Words),
    ("Their own words", Part::Words),
    ("The agent's own words", Part::Rationale),
    ("Options", Part::Options),
    (READS_HEADING, Part::Reads),
    ("Decide by", Part::Deadline),
];

/// Other people's text has a margin on every line, so it can neither end a section nor start one.
pub fn sections(text: &str) -> Vec<Section<'_>> {
    let paragraphs = text.split("\n\n").enumerate();
    paragraphs
        .filter_map(|(at, paragraph)| {
            let mut lines = paragraph.lines();
            Some(Section {
                part: if at == 0 { Part::Opening } else { get_part(paragraph) },
                heading: lines.next()?,
                lines: lines.map(str::trim_start).collect(),
            })
        })
        .collect()
}

pub(super) fn get_part(paragraph: &str) -> Part {
    HEADINGS.iter().find(|(start, _)| paragraph.starts_with(start)).map_or(Part::Other, |(_, part)| *part)
}

/// The text behind a margin, if the line has one.
pub fn unquoted(line: &str) -> Option<&str> {
    line.strip_prefix("| ")
}

/// A line of the form `name: JSON`.
pub fn field(line: &str) -> Option<(&str, &str)> {
    let name = if line.starts_with('"') { first_value(line)? } else { line.split_once(": ")?.0 };
    let value = line.strip_prefix(name)?.strip_prefix(": ")?;
    (first_value(value)? == value).then_some((name, value))
}

/// A line of the form `name: JSON -> JSON`.
pub fn change(line: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = line.split_once(": ")?;
    let before = first_value(rest)?;
    Some((name, before, rest.strip_prefix(before)?.strip_prefix(" -> ")?))
}

fn first_value(text: &str) -> Option<&str> {
    Some(serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_imitates_a_separator_or_a_heading_stays_inside_its_value() {
        assert_eq!(change(r#"/note: "a -> b" -> "c""#), Some(("/note", r#""a -> b""#, r#""c""#)));
        assert_eq!(field(r#""a: 1": 2.50"#), Some((r#""a: 1""#, "2.50")));
        assert_eq!(field("amount: 5 and more"), None);
        let words = crate::text::quoted("x\n\nWhy you are asked\nnothing", "  ");
        let text = format!("Title\n\nThe agent's own words, not checked\n{words}");
        assert_eq!(sections(&text).iter().map(|it| it.part).collect::<Vec<_>>(), [Part::Opening, Part::Rationale]);
    }
}
