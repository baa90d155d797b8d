//! What kind of place a path is.

use wildmatch::WildMatch;

use super::Context;
use crate::text::is_among;

const SECRET_FOLDERS: &str = ".ssh .aws .azure .gnupg .kube .docker .password-store gcloud keychains keyrings .secrets";
const SECRET_FILES: &str = ".env .env.* *.env .envrc .netrc .npmrc .pypirc .pgpass .git-credentials .htpasswd *.pem \
    *.key *.p12 *.pfx *.jks *.keystore *.kdbx *.tfstate *.tfvars id_rsa* id_ecdsa* id_ed25519* credentials \
    credentials.json credentials.toml .credentials.json secrets.json secrets.toml secrets.y*ml service-account*.json \
    .*_history";
const HARMLESS_FILES: &str = "*.example *.sample *.template *.dist *.pub";
const SECRET_PATHS: &str = "/etc/shadow* /etc/gshadow* /etc/sudoers* /proc/*environ /proc/*/mem /proc/*/root* \
    /proc/*/cwd* /proc/*/fd/* /run/secrets*";
/// They say whether the client runs the hook at all.
const HOOK_SETTINGS: &str = "*/.claude/settings*.json */.claude.json */managed-settings.json */.codex/hooks.json \
    */.codex/config.toml */.gemini/settings.json */.claude */.codex */.gemini";
/// What is written in these runs later, outside any check.
const SELF_RUNNING: &str = ".git .husky .claude .codex .gemini .cursor .vscode .mcp.json";
const PUBLIC: &str = "/usr /bin /sbin /lib /lib64 /opt /etc /nix /proc /sys /System /Library /Applications";
const TOOLCHAINS: &str = ".cargo/registry .cargo/git .rustup .npm/_npx .nvm .pyenv .local/lib go/pkg .m2/repository";
/// Where the clients have their agents keep notes.
const CLIENT_NOTES: &str = ".claude/plans .gemini/tmp";
const CLIENT_MEMORY: &str = ".claude/projects/*/memory/*.md";
const TEMPORARY: &str = "/tmp /var/tmp /private/tmp /var/folders /private/var/folders";
const SINKS: &str = "/dev/null /dev/stdin /dev/stdout /dev/stderr /dev/zero /dev/urandom";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Names and sizes only.
    List,
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Own,
    HookSettings,
    Secret,
    Network,
    /// A folder that holds Sayso's files or the whole home folder.
    Above,
    SelfRunning,
    Project,
    Scratch,
    Public,
    Elsewhere,
}

impl Context {
    pub(super) fn zone(&self, path: &str, more_secrets: &[String]) -> Zone {
        // Some file systems take any letter case for the same name.
        let lower = path.to_lowercase();
        let in_home = below(path, &self.home);
        // Where the project is the home folder itself, its dot files are still the person's own settings.
        let is_dot_file = below(&self.home, &self.project).is_some() && in_home.is_some_and(|it| it.starts_with('.'));
        let under = |path: &str, list: &str| list.split_whitespace().any(|folder| below(path, folder).is_some());
        // A project may be, or be inside, a client's directory. Only the settings files in it are protected then.
        let client_paths = || self.hook_settings.iter().filter(|settings| below(&self.project, settings).is_none());
        match below(path, &self.project).filter(|_| !is_dot_file && self.project != "/") {
            _ if self.own.iter().any(|own| below(&lower, &own.to_lowercase()).is_some()) => Zone::Own,
            _ if has_folder(&lower, ".sayso") => Zone::Own,
            _ if matches(&lower, HOOK_SETTINGS) => Zone::HookSettings,
            _ if client_paths().any(|settings| settings.to_lowercase() == lower) => Zone::HookSettings,
            _ if is_secret(&lower, more_secrets) => Zone::Secret,
            _ if under(path, "/dev/tcp /dev/udp") => Zone::Network,
            _ if below(&self.home, path).is_some() => Zone::Above,
            Some(inside) if has_folder(&inside.to_lowercase(), SELF_RUNNING) => Zone::SelfRunning,
            Some(_) if client_paths().any(|directory| below(path, directory).is_some()) => Zone::SelfRunning,
            Some(_) => Zone::Project,
            None if in_home.is_some_and(|inside| under(inside, TOOLCHAINS)) => Zone::Public,
            None if in_home.is_some_and(|inside| under(inside, CLIENT_NOTES) || matches(inside, CLIENT_MEMORY)) => {
                Zone::Scratch
            }
            None if in_home.is_some() => Zone::Elsewhere,
            None if is_among(path, SINKS) || under(path, TEMPORARY) => Zone::Scratch,
            None if under(path, PUBLIC) => Zone::Public,
            None => Zone::Elsewhere,
        }
    }

    pub(super) fn contains_hook_settings(&self, directory: &str) -> bool {
        self.hook_settings.iter().any(|settings| below(settings, directory).is_some())
    }

    /// Whether `path` is recognized as a client's hook settings by its name alone.
    pub fn is_hook_settings_name(path: &str) -> bool {
        matches(&path.to_lowercase(), HOOK_SETTINGS)
    }

    pub(super) fn holds_own(&self, folder: &str) -> bool {
        self.own.iter().any(|own| below(own, folder).is_some())
    }
}

/// Whether a file is one to ask about by its name alone, wherever the agent works.
pub(super) fn is_guarded(path: &str, more_secrets: &[String]) -> bool {
    let lower = tidy(path).to_lowercase();
    is_secret(&lower, more_secrets) || has_folder(&lower, ".sayso") || matches(&lower, HOOK_SETTINGS)
}

fn is_secret(lower: &str, more_secrets: &[String]) -> bool {
    let name = lower.rsplit('/').next().unwrap_or_default();
    has_folder(lower, SECRET_FOLDERS)
        || matches(lower, SECRET_PATHS)
        || matches(name, SECRET_FILES) && !matches(name, HARMLESS_FILES)
        || more_secrets.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}

fn has_folder(path: &str, list: &str) -> bool {
    path.split('/').any(|part| is_among(part, list))
}

/// An absolute path with `.` and `..` worked out from the names alone.
pub fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !part.is_empty() && *part != ".") {
        if part == ".." {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("/{}", parts.join("/"))
}

/// What is left of `path` if it is `folder` or lies in it.
fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

fn matches(text: &str, patterns: &str) -> bool {
    // A search checks every file name, so only patterns whose literal parts all occur are compiled.
    let has_literal_parts = |pattern: &&str| pattern.split('*').all(|part| text.contains(part));
    patterns.split_whitespace().filter(has_literal_parts).any(|pattern| WildMatch::new(pattern).matches(text))
}
