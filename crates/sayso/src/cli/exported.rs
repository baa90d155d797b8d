//! `sayso why --export`: the story from an export alone, with no configuration or store.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use sayso_core::card::redact_text;
use sayso_core::record::Record;
use sayso_core::story::tell;
use serde_json::json;

use super::evidence::verify_export;
use super::output::Output;

const MAX_ACTIONS: usize = 200;

pub fn why(folder: &Path, key: &str, reference: &str, out: Output) -> Result<()> {
    let (checkpoint, reference) = (verify_export(folder, key, None)?.checkpoint, reference.trim());
    // In a result's text, the quotes around a value are escaped.
    let spellings = [json!(reference).to_string(), format!("\\\"{reference}\\\"")];
    let (mut actions, mut truncated) = (VecDeque::new(), false);
    each_naming(folder, &spellings, |Record { entry, .. }| {
        actions.extend(entry.action.zip(entry.task).filter(|found| !actions.contains(found)));
        truncated |= actions.len() > MAX_ACTIONS && actions.pop_front().is_some();
    })?;
    ensure!(!actions.is_empty(), "no action in this export names {reference}");
    let (mut tasks, mut records) = (Vec::from_iter(actions.iter().map(|(_, task)| task.to_string())), Vec::new());
    tasks.sort();
    tasks.dedup();
    each_naming(folder, &tasks, |record| {
        let is_told = actions.iter().any(|(action, task)| {
            record.entry.task.as_ref() == Some(task) && record.entry.action.as_ref().is_none_or(|it| it == action)
        });
        records.extend(is_told.then_some(record));
    })?;
    if truncated {
        eprintln!("More actions match; these are the latest.");
    }
    let text = tell(&records);
    let redacted = redact_text(&text, None);
    let words =
        format!("{redacted}\nVerified: these records are among the {} of {}.", checkpoint.size, checkpoint.origin);
    out.report(&json!({"verified": true, "text": text, "truncated": truncated}), words)
}

fn each_naming(folder: &Path, names: &[String], mut each: impl FnMut(Record)) -> Result<()> {
    for line in BufReader::new(File::open(folder.join("records.jsonl"))?).lines() {
        let line = line?;
        if names.iter().any(|name| line.contains(name)) {
            each(Record::parse(line.trim_start_matches('\u{feff}').trim_ascii())?);
        }
    }
    Ok(())
}
