//! What is wrong with a configuration, and where in the file.

use std::fmt;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

use crate::text::{closest, excerpt, list};

/// A mistake in a bundle, at a path of keys.
#[derive(Clone, Debug)]
pub struct Problem {
    path: Vec<String>,
    pub message: String,
    pub hint: String,
}

/// A mistake at a place in the file.
#[derive(Clone, Debug)]
pub struct Located {
    span: Range<usize>,
    message: String,
    hint: String,
}

impl Problem {
    pub fn new(path: &[&str], message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), message: message.into(), hint: hint.into() }
    }

    /// `name` should have been one of `known`.
    pub fn dangling<'a>(path: &[&str], kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(path, format!("there is no {kind} `{name}`"), suggest(name, &known.into_iter().collect::<Vec<_>>()))
    }

    pub fn place(&self) -> String {
        self.path.join(".")
    }

    /// Points at the deepest part of the path that the file has. In a list, a key stands for an equal item.
    pub fn locate(self, text: &str) -> Located {
        let mut span = 0..0;
        if let Ok(root) = DeTable::parse(text) {
            let root = DeValue::Table(root.into_inner());
            let mut here = &root;
            for key in &self.path {
                let item = || here.as_array()?.iter().find(|item| item.get_ref().as_str() == Some(key));
                let Some(next) = here.get(key.as_str()).or_else(item) else { break };
                (span, here) = (next.span(), next.get_ref());
            }
        }
        Located { span, message: self.message, hint: self.hint }
    }
}

impl Located {
    pub(crate) fn from_toml(error: &toml::de::Error, text: &str) -> Self {
        let (span, whole) = (error.span().unwrap_or(0..0), error.message().trim());
        let (message, hint) = match whole.split_once(", expected ") {
            Some((found, expected)) if whole.starts_with("unknown ") => {
                let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
                let typed = found.split('`').nth(1).or(text.get(span.clone())).unwrap_or_default();
                (found.replace("field", "setting").replace("variant", "choice"), suggest(typed, &known))
            }
            Some((found, expected)) => {
                (found.to_owned(), format!("expected {}", expected.replace("u64", "a whole number")))
            }
            None => (whole.to_owned(), "every setting is described in docs/configuration.md".to_owned()),
        };
        Self { span, message, hint }
    }

    /// In the form that editors can jump to, with the line itself.
    pub fn render(&self, file: &str, text: &str) -> String {
        let before = text.get(..self.span.start).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let source = excerpt(text.lines().nth(line - 1).unwrap_or_default().trim(), 160);
        format!("{file}:{line}:{column}: {}\n  {line} | {source}\n  hint: {}", self.message, self.hint)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ({})", self.place(), self.message, self.hint)
    }
}

fn suggest(typed: &str, known: &[&str]) -> String {
    match closest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the choices are: {}", list(known.iter().take(30))),
    }
}
