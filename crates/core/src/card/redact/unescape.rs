//! Undoes the escapes in displayed text, and maps offsets back to that text.

use std::ops::Range;

const ESCAPES: [(&str, char); 8] = [
    ("\\n", '\n'),
    ("\\r", '\r'),
    ("\\t", '\t'),
    ("\\\"", '"'),
    ("\\\\", '\\'),
    ("\\/", '/'),
    ("\\u{9}", '\t'),
    ("\\u{d}", '\r'),
];

#[derive(Default)]
pub struct Unescaped {
    text: String,
    /// For each byte of `text`, the offset in the source at which its character starts.
    offsets: Vec<usize>,
}

impl Unescaped {
    /// Appends `line`, which starts at `source_offset`, and a line break.
    pub fn push_line(&mut self, line: &str, source_offset: usize) {
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            let escape = ESCAPES.iter().find(|(escape, _)| first == '\\' && rest.starts_with(escape));
            let (length, character) = escape.map_or((first.len_utf8(), first), |(from, to)| (from.len(), *to));
            self.push_character(character, source_offset + line.len() - rest.len());
            rest = rest.get(length..).unwrap_or_default();
        }
        self.push_character('\n', source_offset + line.len());
    }

    /// The text without its final line break.
    pub fn as_str(&self) -> &str {
        self.text.strip_suffix('\n').unwrap_or(&self.text)
    }

    pub fn to_source_range(&self, range: &Range<usize>) -> Option<Range<usize>> {
        Some(*self.offsets.get(range.start)?..*self.offsets.get(range.end)?)
    }

    fn push_character(&mut self, character: char, source_offset: usize) {
        self.text.push(character);
        self.offsets.resize(self.text.len(), source_offset);
    }
}
