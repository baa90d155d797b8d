//! Showing other people's text safely, and small helpers for wording.

use std::fmt::{Display, Write};

use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// Writes a type with `Display` and reads it with `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                smol_str::SmolStr::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        $crate::text::written_as!($type, { "type": "string" });
    };
}
pub(crate) use serde_as_text;

/// The JSON Schema of a type that reads itself by hand.
macro_rules! written_as {
    ($type:ty, $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use written_as;

/// Displays a unit variant under its serialised name.
macro_rules! display_as_serialized {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}
pub(crate) use display_as_serialized;

/// One line in which nothing is hidden: invisible, control and direction-changing characters become escapes.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hidden(character) {
            let _ = write!(shown, "{}", character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Someone else's text behind a margin, so that no line of it can pass for Sayso's own.
pub fn quoted(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}| {}\n", visible(line))).collect()
}

/// The start of `text`, with a note of how much is left out.
pub fn excerpt(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters).and_then(|(end, _)| text.split_at_checked(end)) {
        Some((start, rest)) => format!("{start}… ({} more characters)", rest.chars().count()),
        None => text.to_owned(),
    }
}

pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// Whether `word` is in a list that is written with spaces between.
pub fn is_among(word: &str, list: &str) -> bool {
    list.contains(word) && list.split_whitespace().any(|listed| listed == word)
}

/// The words of a name such as `getUser_v2`, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    let (mut spaced, mut after_small) = (String::new(), false);
    for character in name.chars() {
        spaced.extend((after_small && character.is_uppercase()).then_some(' '));
        spaced.extend(if character.is_alphanumeric() { character } else { ' ' }.to_lowercase());
        after_small = character.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether a path has a step that some server would read as `..`, however it is encoded.
pub fn climbs(path: &str) -> bool {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let plain = decoded(&decoded(path)).replace(char::is_control, "");
    plain.split(['/', '\\']).any(|step| step.split([';', '?', '#']).next().is_some_and(|step| step.trim() == ".."))
}

/// The candidate that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.trim().to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

pub(crate) fn is_hidden(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    // Letters and marks by category, yet they draw nothing: fillers, joiners, variation selectors, blank braille.
    let blank = matches!(character,
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}'
        | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    blank
        || character.general_category() == GeneralCategory::SpaceSeparator
        || matches!(character.general_category_group(), GeneralCategoryGroup::Other | GeneralCategoryGroup::Separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_shown_and_ordinary_ones_kept() {
        assert_eq!(visible("a\u{202e}b\u{200b}\x1b[2J\r\u{e0041}"), r"a\u{202e}b\u{200b}\u{1b}[2J\u{d}\u{e0041}");
        assert_eq!(visible("Zoë paid 5 € 日本語"), "Zoë paid 5 € 日本語");
    }

    #[test]
    fn quoted_text_cannot_start_a_line_of_its_own() {
        assert_eq!(quoted("fine\r\nReversal: none needed", "  "), "  | fine\n  | Reversal: none needed\n");
    }
}
