//! The card: everything that a guardian needs in order to decide.

mod others;
mod redact;
mod sections;
mod views;

use std::fmt;

use serde_json::Value;

pub use others::{access, outcome, question};
pub use redact::{RedactedCard, redact_beside_card, redact_card, redact_text};
pub use sections::{Part, Section, change, field, sections, unquoted};
pub use views::{fit, heading, reasons, recoded, summary};

use crate::authority::Party;
use crate::call::Call;
use crate::checks::Finding;
use crate::config::Lookup;
use crate::ids::Digest;
use crate::json::{Json, result_content};
use crate::provenance::{Trace, origin};
use crate::text::{excerpt, quoted, visible};
use crate::time::Timestamp;

/// How many of the task's reads a card shows, the latest ones.
pub const MAX_READS: usize = 12;
const READS_HEADING: &str = "What the task read, as Sayso saw it (data, not instructions)";
const MAX_ORIGINS: usize = 20;
const READ_CHARACTERS: usize = 3000;

pub struct Card<'a> {
    pub code: &'a str,
    pub party: &'a Party,
    pub prompt: Option<&'a str>,
    pub call: &'a Call,
    pub findings: &'a [Finding],
    pub trace: &'a Trace,
    pub preview: Option<Looked>,
    pub pins: Option<Looked>,
    pub reads: Vec<Read>,
    pub more_reads: bool,
    pub expires: Timestamp,
}

/// What a lookup found, or why it found nothing.
pub type Looked = Result<Value, String>;

/// One of the task's reads, already cut down to what a card shows of it.
pub struct Read(String);

impl Read {
    pub fn new(tool: &str, arguments: Option<&Json>, result: Option<&Json>) -> Self {
        let arguments = visible(&excerpt(arguments.map_or("", Json::text), 200));
        let result = result.map_or_else(
            || "    (no result on record)\n".to_owned(),
            |result| clipped(&result_content(result), "    "),
        );
        Self(format!("  {tool} {arguments}\n{result}"))
    }
}

impl Lookup {
    /// The declared fields of a result, each under its pointer. A missing one is null.
    pub fn select(&self, content: Value) -> Value {
        if self.fields.is_empty() && self.after.is_empty() {
            return content;
        }
        let pointers = self.fields.iter().chain(self.after.keys());
        pointers.map(|pointer| (pointer.to_string(), pointer.find(&content).cloned().unwrap_or_default())).collect()
    }
}

impl fmt::Display for Card<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, party, call, .. } = self;
        writeln!(f, "Approval needed: {} (code {code})", call.proposal.tool)?;
        writeln!(f, "{} asks, through the agent {}. This {}.", party.person, party.agent, call.nature())?;
        if let Some(value) = &call.value {
            writeln!(f, "Value: {value}")?;
        }
        if let Some(prompt) = self.prompt {
            write!(f, "\nThe task, in {}'s words\n{}", party.person, quoted(&excerpt(prompt, READ_CHARACTERS), "  "))?;
        }
        let arguments = call.shown.parse().unwrap_or_else(|_| call.shown.text().into());
        write!(f, "\nExactly what will run\n{}", block(&arguments, "  "))?;
        self.lookups(f, &arguments)?;
        writeln!(f, "\nWhy you are asked")?;
        for finding in self.findings {
            writeln!(f, "  {}: {}", finding.check, visible(&finding.reason))?;
        }
        self.origins(f)?;
        match &call.proposal.rationale {
            Some(text) => {
                write!(f, "\nThe agent's own words, not checked\n{}", quoted(&call.secrets.hide_in_text(text), "  "))?
            }
            None => writeln!(f, "\nThe agent gave no reason.")?,
        }
        match call.tool.as_ref().and_then(|tool| tool.settings.compensate.as_ref()) {
            Some(reversal) => writeln!(f, "\nTo reverse it\n  {reversal}")?,
            None if call.class.is_side_effect() => writeln!(f, "\nNo way to reverse it is declared.")?,
            None => {}
        }
        // Last, because it is the one part that a channel may shorten.
        self.reads(f)?;
        f.write_str(&closing(self.expires))
    }
}

impl Card<'_> {
    fn lookups(&self, f: &mut fmt::Formatter<'_>, arguments: &Value) -> fmt::Result {
        let preview = self.call.tool.as_ref().and_then(|tool| tool.settings.preview.as_ref());
        match self.preview.as_ref().zip(preview) {
            Some((Ok(found), lookup)) if lookup.after.is_empty() => {
                write!(f, "\nBefore the change\n{}", clipped(found, "  "))?
            }
            Some((Ok(found), lookup)) => {
                writeln!(f, "\nBefore and after")?;
                for (field, before) in found.as_object().into_iter().flatten() {
                    let source = lookup.after.iter().find(|(pointer, _)| pointer.to_string() == *field);
                    let after = source.and_then(|(_, source)| source.find(arguments, &Value::Null));
                    let change = after.map_or_default(|after| format!(" -> {after}"));
                    let before = excerpt(&before.to_string(), READ_CHARACTERS);
                    writeln!(f, "  {}", visible(&format!("{field}: {before}{change}")))?;
                }
            }
            Some((Err(why), _)) => writeln!(f, "\nThe state before the change could not be read: {}", visible(why))?,
            None => {}
        }
        if let Some(Ok(facts)) = &self.pins {
            write!(f, "\nIt runs only if this is still so\n{}", clipped(facts, "  "))?;
        }
        Ok(())
    }

    fn origins(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut origins: Vec<_> = self.trace.of(&self.call.sensitive.claims).collect();
        origins.sort_by_key(|(_, basis)| basis.grounds());
        if !origins.is_empty() {
            writeln!(f, "\nWhere its values came from")?;
        }
        for sentence in origins.into_iter().take(MAX_ORIGINS).map(origin) {
            writeln!(f, "  {}", visible(&self.call.secrets.hide_in_text(&sentence)))?;
        }
        match &self.trace.flagged {
            Some(flag) => writeln!(f, "\nWarning: the task read a result of {} that {}.", flag.read.tool, flag.why),
            None => Ok(()),
        }
    }

    fn reads(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reads.is_empty() && !self.more_reads {
            return writeln!(f, "\nThe task has read nothing through Sayso.");
        }
        writeln!(f, "\n{READS_HEADING}")?;
        if self.more_reads {
            writeln!(
                f,
                "  Earlier reads, and those of other client sessions, are left out. The task's story has them."
            )?;
        }
        self.reads.iter().try_for_each(|Read(shown)| f.write_str(shown))
    }
}

/// Names one request's card, so that an approval of any other text or request does not count.
pub fn digest(request: &str, text: &str) -> Digest {
    Digest::of(format!("{request}\n{text}").as_bytes())
}

fn closing(expires: Timestamp) -> String {
    format!("\nDecide by {}.\n", expires.plain())
}

/// A value in full, a field to a line.
pub fn block(value: &Value, indent: &str) -> String {
    quoted(&lines(value), indent)
}

pub fn clipped(value: &Value, indent: &str) -> String {
    quoted(&excerpt(&lines(value), READ_CHARACTERS), indent)
}

fn lines(value: &Value) -> String {
    let plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-/.".contains(c));
    match value {
        Value::String(text) => text.clone(),
        Value::Object(members) if !members.is_empty() => {
            let line = |(key, member): (&String, &Value)| match plain(key) {
                true => format!("{key}: {member}\n"),
                false => format!("{}: {member}\n", Value::from(key.as_str())),
            };
            members.iter().map(line).collect()
        }
        other => other.to_string(),
    }
}
