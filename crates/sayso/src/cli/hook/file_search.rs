//! Which sensitive files a client's recursive search would read. The clients search with ripgrep, so this uses its walker.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use regex::bytes::RegexBuilder;

/// One file is enough to ask, so more would only lengthen the card.
const MAX_REPORTED_FILES: usize = 5;
const MAX_INSPECTED_BYTES: u64 = 1 << 20;

pub struct FileSearch {
    pub directory: String,
    /// In ripgrep's syntax: a glob without a slash matches at any depth, and selects a file even if it is ignored.
    pub globs: Vec<String>,
    /// The regular expression, if the search returns matching lines.
    pub line_pattern: Option<String>,
    pub respects_ignore_files: bool,
}

impl FileSearch {
    /// Lists the sensitive files under `root` that a glob selects or, with no such glob, that have a matching line.
    pub fn find_files(&self, root: &Path, is_sensitive: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let selects_files = self.globs.iter().any(|glob| !glob.starts_with('!'));
        if !root.is_dir() || !selects_files && self.line_pattern.is_none() {
            return Ok(Vec::new());
        }
        let mut overrides = OverrideBuilder::new(root);
        for glob in &self.globs {
            overrides.add(glob).with_context(|| format!("`{glob}` is not a valid glob"))?;
        }
        let mut walker = WalkBuilder::new(root);
        walker.standard_filters(self.respects_ignore_files).hidden(false).overrides(overrides.build()?);
        walker.filter_entry(|entry| entry.file_name() != ".git");
        let files = walker.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let files = files.map(ignore::DirEntry::into_path).filter(|path| is_sensitive(path));
        Ok(files.filter(|path| selects_files || self.may_match_line(path)).take(MAX_REPORTED_FILES).collect())
    }

    /// Errs towards a match: it ignores case, spans lines, and is true when the pattern or the file cannot be read.
    fn may_match_line(&self, path: &Path) -> bool {
        let pattern = self.line_pattern.as_deref().unwrap_or_default();
        let mut builder = RegexBuilder::new(pattern);
        builder.unicode(false).case_insensitive(true).multi_line(true).crlf(true).dot_matches_new_line(true);
        let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_INSPECTED_BYTES);
        let Some(content) = is_small.then(|| std::fs::read(path).ok()).flatten() else { return true };
        let has_literal_match = String::from_utf8_lossy(&content).to_lowercase().contains(&pattern.to_lowercase());
        has_literal_match || builder.build().map_or(true, |regex| regex.is_match(&content))
    }
}

/// Splits a list of globs at whitespace, and at commas outside braces, as Claude Code does.
pub fn split_globs(globs: &str) -> Vec<String> {
    let mut brace_depth = 0_usize;
    let is_separator = |character: char| {
        match character {
            '{' => brace_depth += 1,
            '}' => brace_depth = brace_depth.saturating_sub(1),
            _ => {}
        }
        character.is_whitespace() || character == ',' && brace_depth == 0
    };
    globs.split(is_separator).filter(|glob| !glob.is_empty()).map(str::to_owned).collect()
}
