//! The paths through which an agent could change Sayso's files or remove its hook, including symlink targets.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::Client;
use crate::local::Deployment;

/// Linux follows at most this many symlinks in one path.
const MAX_SYMLINKS: usize = 40;
/// Deep enough for `secrets/NAME` in the data directory.
const DATA_SCAN_DEPTH: usize = 2;

/// Lists Sayso's configuration, data and executable, with every path that they resolve through.
pub fn list_own_paths(deployment: Option<&Deployment>) -> Result<Vec<PathBuf>> {
    let mut paths = vec![std::env::current_exe()?];
    paths.extend(Some(crate::local::personal_folder()?).filter(|directory| directory.is_symlink()));
    if let Some(deployment) = deployment {
        paths.extend([deployment.path.clone(), deployment.data()]);
        let entries = walkdir::WalkDir::new(deployment.data()).min_depth(1).max_depth(DATA_SCAN_DEPTH).into_iter();
        let entries = entries.filter_entry(|entry| entry.file_name() != super::notes::DIRECTORY_NAME).flatten();
        paths.extend(entries.filter(walkdir::DirEntry::path_is_symlink).map(walkdir::DirEntry::into_path));
    }
    Ok(paths.iter().flat_map(|path| trace_symlinks(path)).collect())
}

/// Lists every client's settings files and directories, with every path that they resolve through.
pub fn list_hook_settings_paths(project: &Path, custom_settings: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = custom_settings.into_iter().map(Path::to_owned).collect();
    for client in Client::ALL {
        paths.extend([client.get_user_directory()?, client.get_directory_in(project)]);
        paths.extend(client.list_settings_files(project)?);
        paths.push(client.get_user_servers_file()?);
    }
    Ok(paths.iter().flat_map(|path| trace_symlinks(path)).collect())
}

/// Like `canonicalize`, but the file need not exist: a write through a dangling symlink creates its target.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    trace_symlinks(path).pop().unwrap_or_default()
}

/// Returns the one of `protected_paths` that `path` is a hard link to.
pub fn find_hard_link<'a>(path: &Path, protected_paths: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let file = path.metadata().ok().filter(|file| file.is_file() && file.nlink() > 1)?;
    let is_same_file = |other: std::fs::Metadata| other.dev() == file.dev() && other.ino() == file.ino();
    protected_paths.iter().find(|protected| protected.metadata().is_ok_and(is_same_file))
}

/// Returns `path`, then the path that results from following each symlink in turn. The last has no symlinks.
fn trace_symlinks(path: &Path) -> Vec<PathBuf> {
    let steps = std::iter::successors(Some(path.to_owned()), |path| follow_first_symlink(path));
    steps.take(MAX_SYMLINKS + 1).map(|step| normalize_path(&step)).collect()
}

fn follow_first_symlink(path: &Path) -> Option<PathBuf> {
    let mut prefix = PathBuf::new();
    let mut components = path.components();
    while let Some(component) = components.next() {
        push_component(&mut prefix, component);
        if let Ok(target) = prefix.read_link() {
            prefix.pop();
            return Some(prefix.join(target).components().chain(components).collect());
        }
    }
    None
}

/// Removes `.` and `..` without reading the file system.
fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    path.components().for_each(|component| push_component(&mut normalized, component));
    normalized
}

fn push_component(path: &mut PathBuf, component: Component<'_>) {
    match component {
        Component::ParentDir => _ = path.pop(),
        _ => path.push(component),
    }
}
