//! What only the agent's own machine knows: its folders, Sayso's files, and where links and patterns lead.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sayso_core::host::{Context, Host, HostTool};
use serde_json::{Value, json};

use super::file_search::FileSearch;
use super::protected_paths::{find_hard_link, list_hook_settings_paths, list_own_paths, resolve_symlinks};
use crate::local::Deployment;

const MAX_MATCHES: usize = 10_000;

pub struct Surroundings {
    settings: Host,
    context: Context,
    roots: [RootDirectory; 2],
    protected_paths: Vec<PathBuf>,
}

/// The project or the home directory, which may itself be reached through a symlink.
struct RootDirectory {
    given: PathBuf,
    resolved: PathBuf,
}

impl Surroundings {
    pub fn new(deployment: Option<&Deployment>, project: &Path, cwd: &Path) -> Result<Self> {
        Self::with_settings_file(deployment, project, cwd, None)
    }

    /// `custom_settings` is the file that holds the hook, if that is not one of the client's standard files.
    pub fn with_settings_file(
        deployment: Option<&Deployment>,
        project: &Path,
        cwd: &Path,
        custom_settings: Option<&Path>,
    ) -> Result<Self> {
        let home = crate::local::home()?;
        let roots =
            [project, &home].map(|root| RootDirectory { given: root.to_owned(), resolved: resolve_symlinks(root) });
        let own_paths = list_own_paths(deployment)?;
        let settings_paths = list_hook_settings_paths(project, custom_settings)?;
        let list_spellings = |paths: &[PathBuf]| -> BTreeSet<String> {
            paths.iter().flat_map(|path| [text(path), rebase_on_given_root(path, &roots)]).collect()
        };
        let mut hook_settings = list_spellings(&settings_paths);
        // The context is stored with every call, so it omits what the preset recognizes by name.
        hook_settings.retain(|path| !Context::is_hook_settings_name(path) || !is_standard_location(path, &roots));
        let context = Context {
            cwd: text(cwd),
            project: text(project),
            home: text(&home),
            own: list_spellings(&own_paths).into_iter().collect(),
            hook_settings: hook_settings.into_iter().collect(),
            ..Context::default()
        };
        let settings = deployment.and_then(|it| it.config.bundle.host.clone()).unwrap_or_default();
        Ok(Self { settings, context, roots, protected_paths: [own_paths, settings_paths].concat() })
    }

    /// Lists the secret files, and Sayso's own, whose content `search` would return.
    pub fn find_exposed_files(&self, search: &FileSearch) -> Result<Vec<String>> {
        let directory = match search.directory.strip_prefix("~/") {
            Some(relative) => Path::new(&self.context.home).join(relative),
            None => Path::new(&self.context.cwd).join(&search.directory),
        };
        let is_sensitive =
            |path: &Path| self.settings.is_sensitive_file(&rebase_on_given_root(path, &self.roots), &self.context);
        let files = search.find_files(&resolve_symlinks(&directory), is_sensitive)?;
        Ok(files.iter().map(|path| rebase_on_given_root(path, &self.roots)).collect())
    }

    /// Adds the context that the gateway needs in order to judge `arguments`.
    pub fn complete(self, tool: HostTool, mut arguments: Value) -> Value {
        let list_targets = |path: PathBuf| {
            let hard_link = find_hard_link(&path, &self.protected_paths).map(|protected| text(protected));
            [rebase_on_given_root(&resolve_symlinks(&path), &self.roots), text(&path)].into_iter().chain(hard_link)
        };
        let disk = |path: &str, is_pattern: bool| {
            let matches = if is_pattern { matching(path) } else { Vec::new() };
            // What was not looked at could be anything.
            let rest = (matches.len() >= MAX_MATCHES).then(|| self.context.home.clone());
            let paths = matches.into_iter().chain([path.into()]).filter(|path| !path.starts_with("/dev"));
            let is_normalized = |target: &String| target.split('/').all(|component| component != "..");
            paths.flat_map(list_targets).filter(is_normalized).chain(rest).collect()
        };
        let leads = self.settings.survey(tool, &arguments, &self.context, &disk);
        if let Some(members) = arguments.as_object_mut() {
            members.insert("context".into(), json!(Context { leads, ..self.context.clone() }));
        }
        arguments
    }
}

/// Spells a resolved `path` under the project or the home directory as the client spells that directory.
fn rebase_on_given_root(path: &Path, roots: &[RootDirectory]) -> String {
    let rebased = roots.iter().find_map(|root| Some(root.given.join(path.strip_prefix(&root.resolved).ok()?)));
    text(rebased.as_deref().unwrap_or(path))
}

/// Whether `path` is in a client's directory that is directly in the project or the home directory.
fn is_standard_location(path: &str, roots: &[RootDirectory]) -> bool {
    let mut relative_paths = roots.iter().filter_map(|root| Path::new(path).strip_prefix(&root.given).ok());
    relative_paths.any(|relative| {
        let first_component = relative.iter().next().unwrap_or_default().to_string_lossy();
        Context::is_hook_settings_name(&format!("/{first_component}"))
    })
}

fn matching(pattern: &str) -> Vec<PathBuf> {
    // The library's option hides every dot file, even from a pattern that starts with a dot.
    let wants_hidden = pattern.split('/').any(|step| step.starts_with('.') && step.contains(['*', '?', '[']));
    let options = glob::MatchOptions { require_literal_leading_dot: !wants_hidden, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.replace("**", "*"), options).into_iter().flatten().flatten().take(MAX_MATCHES).collect()
}

fn text(path: &Path) -> String {
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}
