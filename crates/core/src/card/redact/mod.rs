//! Masks secret values in a card or an audit trail, for a display that third parties can read or that is logged.
//!
//! The agent writes the arguments, so a mask must not hide what they do. Three rules ensure that:
//! - Only a value is masked, never its name, and never a path, a URL's host or shell code.
//! - In the arguments, a value is masked only where it is in a credential's position. Elsewhere its repeats are too.
//! - If a masked value could also be an operand or a command, the masked card cannot approve.

mod detect;
#[cfg(test)]
mod tests;
mod unescape;
mod values;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

use super::{Part, sections};
use crate::host::{Concern, Host};
use crate::text::{is_among, words_of};
use detect::{Context, compile_pattern, detect_secrets};
use unescape::Unescaped;
use values::{is_credential_name, is_destination, is_generated, is_variable_name};

/// The lengths of the values whose repeats are masked. A shorter one occurs in other text by chance.
const REPEAT_BYTES: Range<usize> = 6..4096;
/// An argument whose name has one of these words holds the content of the file that the call names.
const CONTENT_WORDS: &str = "content contents text string str source input patch diff data old new";
/// Arguments that the coding agent's hook adds. They list Sayso's own files, which the call does not touch.
const HOOK_CONTEXT_FIELD: &str = "context: ";
/// A file's content follows its path, so the rest of a long line is not searched for paths.
const MAX_PATHS_PER_LINE: usize = 500;
/// Bounds the time spent matching paths. A block with more is treated as naming a secret file.
const MAX_PATHS: usize = 5000;
const PATCH_FILE_MARKER: &str = "\n*** ";

/// A JSON string, which an excerpt may leave unterminated. Group 2 matches if it is a member's name.
static JSON_STRING: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#""((?:[^"\\]|\\.)*)(?:"(:)?|$)"#));
static FIELD_NAME: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"^([A-Za-z0-9_./-]+): ["\[{]"#));
static PATH: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\\[nrt]|([A-Za-z0-9_.~/@+-]+)"));

pub struct RedactedCard {
    pub text: String,
    /// False if a mask could conceal part of what the call does.
    pub can_approve: bool,
}

struct Mask {
    range: Range<usize>,
    is_in_arguments: bool,
    is_ambiguous: bool,
    variable: Option<String>,
}

/// Lines that describe one thing: a section of a card, one read, or one action of an audit trail.
#[derive(Default)]
struct Block<'a> {
    is_arguments: bool,
    /// It shows the state of whatever the arguments name.
    is_preview: bool,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    offset: usize,
    /// Without its indentation and margin.
    text: &'a str,
    /// It has a margin, so an agent, a tool or a person wrote it.
    is_quoted: bool,
}

struct Redactor<'a> {
    source: &'a str,
    host: Option<&'a Host>,
    masks: Vec<Mask>,
    /// The variables that the arguments expand outside a credential's position.
    expanded_variables: HashSet<String>,
}

/// `host` has the deployment's own patterns for secret files.
pub fn redact_card(card: &str, code: &str, host: Option<&Host>) -> RedactedCard {
    let redactor = Redactor::scan_source(card, host);
    let can_approve = !redactor.masks.iter().any(|mask| mask.is_in_arguments && mask.is_ambiguous);
    let mut text = redactor.apply_masks();
    if !redactor.masks.is_empty() {
        let warning = if can_approve { "" } else { " One may affect what runs, so this view cannot approve." };
        let note = format!(
            "\n\nSecret values are masked.{warning} The console and `sayso requests {code} --show-secrets` show them."
        );
        // The deadline stays the last line.
        text.insert_str(text.rfind("\n\n").unwrap_or(text.len()), &note);
    }
    RedactedCard { text, can_approve }
}

pub fn redact_text(text: &str, host: Option<&Host>) -> String {
    Redactor::scan_source(text, host).apply_masks()
}

/// Redacts one paragraph that accompanies `card`, and may repeat its secrets.
pub fn redact_beside_card(paragraph: &str, card: &str, host: Option<&Host>) -> String {
    let redacted = redact_text(&format!("{}\n\n{paragraph}", card.trim_end()), host);
    redacted.rsplit("\n\n").next().unwrap_or_default().to_owned()
}

impl<'a> Redactor<'a> {
    fn scan_source(source: &'a str, host: Option<&'a Host>) -> Self {
        let mut redactor = Self { source, host, masks: Vec::new(), expanded_variables: HashSet::new() };
        let blocks = split_blocks(source);
        let targets_secret_file = blocks.iter().any(|block| block.is_arguments && redactor.names_secret_file(block));
        for block in &blocks {
            let has_secret_file = block.is_preview && targets_secret_file || redactor.names_secret_file(block);
            redactor.scan_block(block, has_secret_file);
        }
        redactor.resolve_expansions();
        redactor.mask_repeats(&blocks);
        redactor
    }

    fn scan_block(&mut self, block: &Block<'_>, has_secret_file: bool) {
        let content_context = if has_secret_file { Context::SecretFileContent } else { Context::Text };
        let mut previous_string = "";
        for line in &block.lines {
            previous_string = self.scan_json_strings(line, block, has_secret_file, previous_string);
        }
        if block.is_arguments {
            return;
        }
        for run in block.lines.chunk_by(|left, right| left.is_quoted == right.is_quoted) {
            let mut unescaped = Unescaped::default();
            run.iter().for_each(|line| unescaped.push_line(line.text, line.offset));
            let context = if run.iter().all(|line| line.is_quoted) { content_context } else { Context::Text };
            self.scan_string(&unescaped, context, None, false);
        }
    }

    /// Returns the last string value of the line, which may name the first of the next line.
    fn scan_json_strings<'l>(
        &mut self,
        line: &Line<'l>,
        block: &Block<'_>,
        has_secret_file: bool,
        mut previous_string: &'l str,
    ) -> &'l str {
        let field = FIELD_NAME.captures(line.text).and_then(|field| field.get(1));
        let mut name = field.map_or("", |name| name.as_str());
        for string in JSON_STRING.captures_iter(line.text) {
            let Some(content) = string.get(1) else { continue };
            if string.get(2).is_some() {
                name = content.as_str();
                continue;
            }
            let is_content = !block.is_arguments || words_of(name).iter().any(|word| is_among(word, CONTENT_WORDS));
            let context = match (has_secret_file, is_content) {
                (false, _) => Context::Text,
                (true, false) => Context::NamesSecretFile,
                (true, true) => Context::SecretFileContent,
            };
            // As in `["--password", "…"]` and `{"name": "API_KEY", "value": "…"}`.
            let is_named_by_previous = is_credential_name(previous_string)
                && (previous_string.starts_with("--") && !previous_string.contains([' ', '='])
                    || name == "value" && is_variable_name(previous_string));
            let mut unescaped = Unescaped::default();
            unescaped.push_line(content.as_str(), line.offset + content.start());
            let field_name = if is_named_by_previous { previous_string } else { name };
            self.scan_string(&unescaped, context, Some(field_name), block.is_arguments);
            previous_string = content.as_str();
        }
        previous_string
    }

    fn scan_string(&mut self, string: &Unescaped, context: Context, field_name: Option<&str>, is_in_arguments: bool) {
        let mut offset = 0;
        // One patch may change several files, of which only some hold secrets.
        for part in string.as_str().split(PATCH_FILE_MARKER) {
            let patched_file = part.lines().next().and_then(|header| header.split_once(" File: "));
            let is_other_file = offset > 0 && patched_file.is_some_and(|(_, path)| !self.is_secret_file(path));
            let context = if is_other_file { Context::Text } else { context };
            let detection = detect_secrets(part, context, field_name.filter(|_| offset == 0));
            if is_in_arguments {
                self.expanded_variables.extend(detection.expanded_variables);
            }
            for secret in detection.secrets {
                let range = string.to_source_range(&(offset + secret.range.start..offset + secret.range.end));
                let (is_ambiguous, variable) = (secret.is_ambiguous, secret.variable);
                self.masks.extend(range.map(|range| Mask { range, is_in_arguments, is_ambiguous, variable }));
            }
            offset += part.len() + PATCH_FILE_MARKER.len();
        }
    }

    /// A variable that is expanded as an operand or a command carries its value there.
    fn resolve_expansions(&mut self) {
        self.masks.retain_mut(|mask| {
            let is_expanded = mask.variable.as_ref().is_some_and(|name| self.expanded_variables.contains(name));
            mask.is_ambiguous |= is_expanded;
            !(is_expanded && self.source.get(mask.range.clone()).is_some_and(is_destination))
        });
    }

    fn mask_repeats(&mut self, blocks: &[Block<'_>]) {
        let values = self.masks.iter().filter_map(|mask| self.source.get(mask.range.clone()));
        let values: HashSet<_> = values.filter(|value| REPEAT_BYTES.contains(&value.len())).collect();
        let Ok(finder) = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values) else { return };
        // The first block is the card's title.
        for line in blocks.iter().skip(1).filter(|block| !block.is_arguments).flat_map(|block| &block.lines) {
            for repeat in finder.find_iter(line.text) {
                // An agent must not erase a word of Sayso's own warnings by using that word as a password.
                if line.is_quoted || line.text.get(repeat.range()).is_some_and(is_generated) {
                    let range = line.offset + repeat.start()..line.offset + repeat.end();
                    self.masks.push(Mask { range, is_in_arguments: false, is_ambiguous: false, variable: None });
                }
            }
        }
    }

    /// Equal values get equal numbers, so the guardian sees whether an edit changes a secret.
    fn apply_masks(&self) -> String {
        let mut ranges: Vec<_> = self.masks.iter().map(|mask| mask.range.clone()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let overlaps = next.start <= merged.end;
            if overlaps {
                merged.end = merged.end.max(next.end);
            }
            overlaps
        });
        let mut numbers = HashMap::new();
        let mut text = String::with_capacity(self.source.len());
        let mut copied_until = 0;
        for range in ranges {
            let next_number = numbers.len() + 1;
            let number = numbers.entry(self.source.get(range.clone())).or_insert(next_number);
            text.push_str(self.source.get(copied_until..range.start).unwrap_or_default());
            text.push_str(&format!("[redacted {number}]"));
            copied_until = range.end;
        }
        text + self.source.get(copied_until..).unwrap_or_default()
    }

    fn names_secret_file(&self, block: &Block<'_>) -> bool {
        let lines = block.lines.iter().filter(|line| !line.text.starts_with(HOOK_CONTEXT_FIELD));
        let paths: HashSet<_> = lines.flat_map(|line| find_paths(line.text).take(MAX_PATHS_PER_LINE)).collect();
        paths.len() > MAX_PATHS || paths.into_iter().any(|path| self.is_secret_file(path))
    }

    fn is_secret_file(&self, path: &str) -> bool {
        Concern::in_paths_of(&serde_json::json!({ "path": path }), self.host).is_some()
    }
}

fn find_paths(line: &str) -> impl Iterator<Item = &str> {
    let words = PATH.captures_iter(line).filter_map(|word| Some(word.get(1)?.as_str()));
    words.filter(|word| word.contains(['.', '/', '_']))
}

fn split_blocks(text: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut offset = 0;
    for paragraph in text.split("\n\n") {
        let part = sections::get_part(paragraph);
        let mut block = Block {
            is_arguments: part == Part::Arguments,
            is_preview: part == Part::Change || paragraph.starts_with("Before the change"),
            lines: Vec::new(),
        };
        for whole_line in paragraph.split('\n') {
            let unindented = whole_line.trim_start();
            let quoted = sections::unquoted(unindented);
            let content = quoted.unwrap_or(unindented);
            if part == Part::Reads && quoted.is_none() {
                blocks.push(std::mem::take(&mut block));
            }
            let content_offset = offset + whole_line.len() - content.len();
            block.lines.push(Line { offset: content_offset, text: content, is_quoted: quoted.is_some() });
            offset += whole_line.len() + 1;
        }
        blocks.push(block);
        offset += 1;
    }
    blocks
}
