//! Printing for people or for programs, and asking at the terminal.

use std::io::Write;

use anyhow::Result;
use sayso_core::text::visible;
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn report(self, data: &impl Serialize, words: impl AsRef<str>) -> Result<()> {
        if self.json { print(&serde_json::to_string_pretty(data)?) } else { print(words.as_ref()) }
    }
}

/// Unlike `println!`, it does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'))?)
}

/// Aligned columns, or `empty` if there are no rows.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>, empty: &str) -> String {
    let rows: Vec<_> =
        [headings.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(|cell| visible(&cell))).collect();
    if rows.len() == 1 {
        return empty.to_owned();
    }
    let mut widths = [0; N];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// Only an explicit yes counts. None if there is nobody to answer.
pub async fn ask(question: &str) -> Result<Option<bool>> {
    Ok(read_line(&format!("{question} [y/N]")).await?.as_deref().map(is_yes))
}

pub fn is_yes(line: &str) -> bool {
    matches!(line.trim().trim_matches(['.', '!', ' ', '\u{feff}']).to_lowercase().as_str(), "y" | "yes" | "approve")
}

/// None if there is nobody to answer.
pub async fn read_line(prompt: &str) -> Result<Option<String>> {
    eprint!("{prompt} ");
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
    if line.is_none() {
        eprintln!();
    }
    Ok(line.map(|line| line.trim_start_matches('\u{feff}').trim().to_owned()))
}
