//! The parts of a call's arguments that say where it goes or what it carries out.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::forms::{is_email, link, links_in, loose, normal, tokens, with_scheme};
use crate::class::Class;
use crate::config::{Bundle, Form, ToolSettings};
use crate::secrets::{HIDDEN, Secrets};
use crate::text::{excerpt, is_among, words_of};

/// A call with more is reviewed.
pub const MAX_CLAIMS: usize = 1000;
const SHORTEST_WORD: usize = 4;
const URL_NAMES: &str = "url urls uri link links href endpoint website site webhook";
const RECIPIENT_NAMES: &str = "to cc bcc recipient recipients email emails address addresses attendees participants";
/// How the keys of well-known services begin.
const CREDENTIALS: [&str; 12] =
    ["AKIA", "ASIA", "AIza", "ghp_", "gho_", "github_pat_", "glpat-", "sk-", "sk_live_", "xoxb-", "xoxp-", "sayso_"];

#[derive(Default)]
pub struct Sensitive {
    pub claims: Vec<Claim>,
    /// Each argument that is a URL, with its host.
    pub hosts: Vec<(String, String)>,
    /// For a tool with declarations: the loose forms of the words in its other arguments.
    pub words: BTreeSet<String>,
    pub holds_credential: bool,
}

/// One value that needs a source.
pub struct Claim {
    pub argument: String,
    pub kinds: Vec<String>,
    pub part: Part,
    /// For showing. Hidden here if it is from a secret, which is not recognised once it is cut or taken apart.
    pub written: String,
    /// Its normal form. Empty for what can never be grounded.
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Declared,
    Recipient,
    /// A link or an address in an argument that is not declared. It matters once the task has read anything untrusted.
    InText,
}

impl Sensitive {
    pub fn of(bundle: &Bundle, settings: &ToolSettings, class: Class, arguments: &Value) -> Self {
        let (mut found, mut declared) = (Self::default(), HashSet::new());
        let secrets = Secrets::at(&settings.secret, arguments);
        for (pointer, kinds) in settings.grounded() {
            let part = if settings.recipients.contains(pointer) { Part::Recipient } else { Part::Declared };
            let is_url = kinds.0.iter().all(|name| bundle.kind(name).form(name) == Form::Url);
            // One value where the pointer expects a list of them.
            let lone = pointer.fixed_start().find(arguments).filter(|it| !it.is_array() && !it.is_object());
            for value in
                lone.map_or_else(|| pointer.select(arguments).into_iter().map(|it| it.1).collect(), |it| vec![it])
            {
                declared.insert(std::ptr::from_ref(value));
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
                for item in items.filter(|it| !it.is_null()).take((MAX_CLAIMS + 1).saturating_sub(found.claims.len())) {
                    let written = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                    let value = if item.is_string() || item.is_number() { normal(&written) } else { String::new() };
                    let host = is_url.then(|| host_of(&written, true).unwrap_or_default());
                    found.hosts.extend(host.map(|host| (pointer.to_string(), host)));
                    found.claims.push(Claim {
                        argument: pointer.to_string(),
                        kinds: kinds.0.clone(),
                        part,
                        written: if secrets.are_in(&written) { HIDDEN.to_owned() } else { written },
                        value,
                    });
                }
            }
        }
        for (top, value) in arguments.as_object().into_iter().flatten() {
            let argument = || format!("/{}", excerpt(top, 60));
            walk(top, value, false, &declared, &mut |name, text, is_declared| {
                // In a write, a text that only starts with a URL is not one.
                let is_address = || text.contains(['.', ':']) && is_named_like(name, URL_NAMES);
                if !class.is_side_effect() || !text.trim().contains(' ') || is_address() {
                    found.hosts.extend(host_of(text, is_address()).map(|host| (argument(), host)));
                }
                if settings.grounded.is_some() && !is_declared && !found.is_too_large() {
                    let known = found.claims.len();
                    found.scan(argument, name, text);
                    if found.claims.len() > known && secrets.are_in(text) {
                        found.claims.iter_mut().skip(known).for_each(|claim| claim.written = HIDDEN.to_owned());
                    }
                }
            });
        }
        found.claims.truncate(MAX_CLAIMS + 1);
        found
    }

    pub fn is_too_large(&self) -> bool {
        self.claims.len() > MAX_CLAIMS
    }

    fn scan(&mut self, argument: impl Fn() -> String, name: &str, text: &str) {
        // It may well be a `bcc` that nobody declared.
        let is_list = text.contains('@') && (tokens(text).all(is_email) || is_named_like(name, RECIPIENT_NAMES));
        let addresses = tokens(text).filter(|token| is_list && token.contains('@')).map(|it| ("email", it.to_owned()));
        for (kind, written) in
            addresses.chain(links_in(text).into_iter().map(|link| ("url", link))).take(MAX_CLAIMS + 1)
        {
            let (kinds, value) = (vec![kind.to_owned()], normal(&written));
            self.claims.push(Claim { argument: argument(), kinds, part: Part::InText, written, value });
        }
        let is_key = |token: &str| {
            token.len() >= 20
                && token.contains(|c: char| c.is_ascii_digit())
                && CREDENTIALS.iter().any(|start| token.starts_with(start))
        };
        self.holds_credential |=
            text.contains("PRIVATE KEY-----") || tokens(text).flat_map(|it| it.split(['=', ':'])).any(is_key);
        self.words.extend(words_in(text));
    }
}

/// Visits each key, string and number with the name that it stands under, and whether it is within one of `marked`.
pub fn walk(
    name: &str,
    value: &Value,
    is_within: bool,
    marked: &HashSet<*const Value>,
    visit: &mut impl FnMut(&str, &str, bool),
) {
    let is_within = is_within || marked.contains(&std::ptr::from_ref(value));
    match value {
        Value::Array(items) => items.iter().for_each(|item| walk(name, item, is_within, marked, visit)),
        Value::Object(members) => {
            for (key, member) in members {
                visit("", key, is_within);
                walk(key, member, is_within, marked, visit);
            }
        }
        Value::String(text) => visit(name, text, is_within),
        Value::Number(number) => visit(name, number.as_str(), is_within),
        Value::Null | Value::Bool(_) => {}
    }
}

/// The loose forms of a text and of each of its words, however those are set off.
pub fn words_in(text: &str) -> impl Iterator<Item = String> {
    let hyphenated = text.split(|c: char| !c.is_alphanumeric() && c != '-');
    let parts = hyphenated.flat_map(|word| word.split('-').chain([word, word.split_once('-').unwrap_or_default().1]));
    let whole = tokens(text).flat_map(|token| [token, token.rsplit(['=', ':', '/']).next().unwrap_or_default()]);
    parts.chain(whole).chain((text.len() < 256).then_some(text)).filter(|it| it.len() >= SHORTEST_WORD).map(loose)
}

/// Where a client could take `text` for an address even with no scheme, that counts too.
fn host_of(text: &str, is_address: bool) -> Option<String> {
    let start = || text.split_whitespace().next().unwrap_or_default().trim_start_matches("//");
    let url = with_scheme(text).or_else(|| is_address.then(|| link(start())).flatten())?;
    Some(url.host_str().unwrap_or_default().to_lowercase())
}

fn is_named_like(name: &str, names: &str) -> bool {
    name.len() < 100 && words_of(name).iter().any(|word| is_among(word, names))
}
