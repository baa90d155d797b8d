//! Resolves the path arguments of a local server's call on disk, which the pure checks cannot do.

use std::path::{Path, PathBuf};

use sayso_core::call::Call;
use sayso_core::host::{Concern, list_path_arguments};
use sayso_core::policy::Policy;
use serde_json::json;

/// Whether a path argument of `call` resolves to a file that the call would be reviewed for naming.
pub(super) fn has_link_to_secret(policy: &Policy, call: &Call) -> bool {
    let Some(server) = call.tool.as_ref().and_then(|tool| policy.get_local_server(tool)) else { return false };
    // A server resolves a relative path against its working directory, or against a directory on its command line.
    let working_directory = server.cwd.clone().unwrap_or_default();
    let arguments = server.command.iter().skip(1).map(|argument| working_directory.join(argument));
    let base_directories = arguments.chain([working_directory.clone()]);
    let paths = list_path_arguments(&call.proposal.parsed).map(expand_home);
    let candidates = paths.flat_map(|path| base_directories.clone().map(move |base| base.join(&path)));
    let mut targets = candidates.filter_map(|path| resolve_symlinks(&path));
    targets.any(|target| Concern::in_paths_of(&json!({ "path": target }), policy.bundle.host.as_ref()).is_some())
}

fn expand_home(path: &str) -> PathBuf {
    let relative_to_home = path.trim().strip_prefix("~/").zip(std::env::home_dir());
    relative_to_home.map_or_else(|| path.trim().into(), |(rest, home)| home.join(rest))
}

/// Resolves the longest part of `path` that exists, so that a new file in a linked directory is found too.
fn resolve_symlinks(path: &Path) -> Option<String> {
    let (existing, target) = path.ancestors().find_map(|ancestor| Some((ancestor, ancestor.canonicalize().ok()?)))?;
    let remainder = path.strip_prefix(existing).ok()?;
    let resolved: PathBuf = target.components().chain(remainder.components()).collect();
    (std::path::absolute(path).ok()? != resolved).then(|| resolved.to_string_lossy().into_owned())
}
