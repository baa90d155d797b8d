//! A change to one of a person's files: shown first, and written with a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use sayso_core::secrets::HIDDEN;
use sayso_core::text::visible;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use super::write_private;

pub struct Draft {
    pub path: PathBuf,
    /// None if there is no such file yet.
    before: Option<String>,
    pub after: String,
}

impl Draft {
    pub fn open(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let read =
            || std::fs::read_to_string(&path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()));
        let before = path.exists().then(read).transpose()?;
        Ok(Self {
            after: before.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').to_owned(),
            before,
            path,
        })
    }

    /// Comments and layout survive an edit.
    pub fn json(&self) -> Result<CstRootNode> {
        CstRootNode::parse(&self.after, &ParseOptions::default())
            .map_err(|error| anyhow!("{} is not JSON: {error}", self.path.display()))
    }

    pub fn edit_toml(&mut self, edit: impl FnOnce(&mut Table) -> Result<()>) -> Result<()> {
        let mut document: DocumentMut = self.after.parse().with_context(|| self.path.display().to_string())?;
        edit(document.as_table_mut())?;
        self.after = document.to_string();
        Ok(())
    }

    pub fn is_change(&self) -> bool {
        self.before.as_deref().unwrap_or_default().trim_start_matches('\u{feff}') != self.after
    }

    /// `secrets` are left out of what is shown.
    pub fn show(&self, secrets: &[String]) -> String {
        let changes =
            difference(self.before.as_deref().unwrap_or_default().trim_start_matches('\u{feff}'), &self.after);
        let changes = secrets.iter().fold(changes, |text, secret| text.replace(secret, HIDDEN));
        format!("{} {}\n{changes}", if self.before.is_some() { "Changes to" } else { "New file" }, self.path.display())
    }

    /// Gives the backup. It goes to the private data folder, since the file may hold secrets or be in a repository.
    pub fn save(&self, data: &Path) -> Result<Option<PathBuf>> {
        let unchanged = std::fs::read_to_string(&self.path).ok() == self.before;
        anyhow::ensure!(unchanged, "{} changed meanwhile, and was left as it is; try again", self.path.display());
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let mut free =
            (1..).map(|number| data.join("backups").join(format!("{number}-{}", name.trim_start_matches('.'))));
        let backup = self.before.as_ref().and_then(|before| Some((free.find(|path| !path.exists())?, before)));
        backup.iter().try_for_each(|(path, before)| write_private(path, before))?;
        let mode = std::fs::metadata(&self.path).map(|file| file.permissions());
        // Through any link, so that a file kept among someone's dotfiles stays there.
        write_private(&self.path.canonicalize().unwrap_or_else(|_| self.path.clone()), &self.after)?;
        mode.into_iter().try_for_each(|mode| std::fs::set_permissions(&self.path, mode))?;
        Ok(backup.map(|(path, _)| path))
    }
}

/// The table at `keys`, made if it is missing. Those on the way to it get no heading of their own.
pub fn table<'a>(root: &'a mut Table, keys: &[&str]) -> Result<&'a mut Table> {
    keys.iter().try_fold(root, |parent, key| {
        let item = parent.entry(key).or_insert_with(|| {
            let mut new = Table::new();
            new.set_implicit(true);
            Item::Table(new)
        });
        *item = std::mem::take(item).into_table().map_or_else(|other| other, Item::Table);
        item.as_table_mut().with_context(|| format!("`{key}` is not a table"))
    })
}

/// `{ class = "A1" }`, with a comment after it.
pub fn classed(class: impl ToString, comment: &str) -> Item {
    let settings: toml_edit::InlineTable = [("class", class.to_string())].into_iter().collect();
    commented(settings, comment)
}

pub fn commented(value: impl Into<toml_edit::Value>, comment: &str) -> Item {
    Item::Value(value.into().decorated(" ", format!("  # {comment}")))
}

pub fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, it)| (key.clone(), json_input(it))).collect())
        }
    }
}

/// What any MCP server that Sayso adds to a file starts out with.
pub fn add_usual_settings(upstream: &mut Table) {
    upstream.insert("defaults", classed("A5", "a tool with no class of its own asks you"));
    upstream.insert("resources", classed("A1", "reads"));
    upstream.insert("prompts", classed("A1", "reads"));
}

/// The lines that differ, with a little around them.
pub fn difference(before: &str, after: &str) -> String {
    let unified = similar::TextDiff::from_lines(before, after).unified_diff().missing_newline_hint(false).to_string();
    let shown =
        |line: &str| if line.starts_with("@@") { "  …".to_owned() } else { visible(&line.replace('\t', "  ")) };
    unified.lines().map(|line| shown(line) + "\n").collect()
}
