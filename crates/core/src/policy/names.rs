//! Which entry configures each tool, and the name that it goes by.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use super::{AWAIT_ACTION, Definitions, ToolKind};
use crate::config::{Bundle, ToolSettings};
use crate::ids::{Digest, ToolName, UpstreamName};

/// The longest name that every model API takes.
const PORTABLE_LENGTH: usize = 64;
const HASH_LENGTH: usize = 8;

/// Where a tool comes from, and which entry configures it.
#[derive(Clone)]
pub(crate) struct Source<'a> {
    pub upstream: UpstreamName,
    pub remote_name: String,
    pub kind: ToolKind,
    pub settings: &'a ToolSettings,
    pub path: Vec<&'a str>,
    /// The entry is for this tool alone.
    pub exact: bool,
    /// For a further launch of a wrapped server: the first one's tool, and its upstream.
    pub original: Option<(ToolName, UpstreamName)>,
}

impl Bundle {
    /// A test of whether any entry reaches a tool of this upstream, by the upstream's name for it.
    pub fn configured<'a>(&'a self, upstream: &'a UpstreamName) -> impl Fn(&str) -> bool + 'a {
        let upstream = self.entry_of(upstream);
        let own = self.named().filter(|(_, source)| source.upstream == *upstream);
        let named: BTreeSet<_> = own.map(|(_, source)| source.remote_name).collect();
        move |name| named.contains(name) || self.by_remote_name(upstream, name).is_some()
    }

    /// Whether an upstream other than `upstream` has an entry of its own for a tool called `remote_name`.
    pub fn is_name_contested(&self, upstream: &UpstreamName, remote_name: &str) -> bool {
        let mut others = self.upstreams.iter().filter(|(name, _)| self.entry_of(name) != self.entry_of(upstream));
        others.any(|(_, config)| config.tools.contains_key(remote_name))
    }

    /// The upstream as the file and the rules name it.
    pub fn entry_of<'a>(&'a self, upstream: &'a UpstreamName) -> &'a UpstreamName {
        self.upstreams.get(upstream).and_then(|config| config.copy_of.as_ref()).unwrap_or(upstream)
    }

    fn upstream_of<'a>(&'a self, settings: &'a ToolSettings) -> Option<&'a UpstreamName> {
        settings.upstream.as_ref().or(self.upstreams.keys().next())
    }

    fn named(&self) -> impl Iterator<Item = (ToolName, Source<'_>)> {
        self.tools.iter().filter(|(name, _)| !is_pattern(name)).filter_map(|(name, settings)| {
            let remote_name = settings.name.clone().unwrap_or_else(|| name.to_string());
            let (upstream, path) = (self.upstream_of(settings)?.clone(), vec!["tools", &**name]);
            let kind = ToolKind::Listed;
            Some((name.clone(), Source { upstream, remote_name, kind, settings, path, exact: true, original: None }))
        })
    }

    /// The upstream's own entry for it, else the longest pattern that matches, else the upstream's defaults.
    fn by_remote_name(&self, upstream: &UpstreamName, remote_name: &str) -> Option<Source<'_>> {
        let (name, config) = self.upstreams.get_key_value(upstream)?;
        let patterns = self.tools.iter().filter(|(pattern, settings)| {
            is_pattern(pattern)
                && self.upstream_of(settings) == Some(upstream)
                && WildMatch::new(pattern).matches(remote_name)
        });
        let own = config.tools.get_key_value(remote_name);
        let (path, settings) = match (own, patterns.max_by_key(|(pattern, _)| pattern.len())) {
            (Some((key, settings)), _) => (vec!["upstreams", &**name, "tools", key], settings),
            (None, Some((pattern, settings))) => (vec!["tools", &**pattern], settings),
            (None, None) => (vec!["upstreams", name, "defaults"], config.defaults.as_ref()?),
        };
        let (upstream, remote_name) = (upstream.clone(), remote_name.to_owned());
        Some(Source {
            upstream,
            remote_name,
            kind: ToolKind::Listed,
            settings,
            path,
            exact: own.is_some(),
            original: None,
        })
    }

    /// Sayso's own tools, and those that stand for resources, prompts and a coding agent's own tools.
    pub(crate) fn built_in(&self) -> Vec<(ToolName, Source<'_>)> {
        let own = |kind: ToolKind| Source::built_in(&"sayso".into(), kind, kind.own_settings(), Vec::new());
        // Only those that an agent names, so that a rule on every tool need not fit the others.
        let named = |(name, _): &(ToolName, _)| {
            self.agents.values().any(|agent| agent.tools.iter().any(|tool| *tool == **name))
        };
        let mut found: Vec<_> = ToolKind::OWN.map(own).into_iter().filter(named).collect();
        for (name, upstream) in self.upstreams.iter().filter(|(_, upstream)| upstream.copy_of.is_none()) {
            let (resources, prompts) = (upstream.resources.as_ref(), upstream.prompts.as_ref());
            let completion = resources.map(|it| ("resources", it)).or(prompts.map(|it| ("prompts", it)));
            let entries = [
                (ToolKind::Resource, resources.map(|it| ("resources", it))),
                (ToolKind::Prompt, prompts.map(|it| ("prompts", it))),
                (ToolKind::Completion, completion),
            ];
            for (kind, (key, settings)) in entries.into_iter().filter_map(|(kind, entry)| Some((kind, entry?))) {
                found.push(Source::built_in(name, kind, settings, vec!["upstreams", name, key]));
            }
        }
        if let Some(host) = &self.host {
            let kinds = crate::host::HostTool::ALL.map(ToolKind::Host);
            found.extend(kinds.map(|kind| Source::built_in(&"host".into(), kind, &host.defaults, vec!["host"])));
        }
        found
    }
}

impl<'a> Source<'a> {
    fn built_in(
        upstream: &UpstreamName,
        kind: ToolKind,
        settings: &'a ToolSettings,
        path: Vec<&'a str>,
    ) -> (ToolName, Self) {
        let name = kind.name_at(upstream);
        let remote_name = name.to_string();
        (name, Self { upstream: upstream.clone(), remote_name, kind, settings, path, exact: false, original: None })
    }
}

/// Every tool by its name at the gateway.
///
/// A name that several upstreams offer gets the upstream's in front. One that offered it before the others keeps it,
/// so that no upstream can rename another's tool, and with that switch off the rules that name it.
pub(super) fn sources<'a>(bundle: &'a Bundle, definitions: &Definitions) -> BTreeMap<ToolName, Source<'a>> {
    let mut sources: BTreeMap<_, _> = bundle.named().chain(bundle.built_in()).collect();
    let taken: BTreeSet<_> = sources.values().map(|s| (s.upstream.clone(), s.remote_name.clone())).collect();
    let by_entry: BTreeMap<_, _> =
        definitions.iter().map(|((of, name), it)| ((bundle.entry_of(of).clone(), name.clone()), it)).collect();
    let mut arrivals: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((upstream, name), definition) in by_entry.iter().filter(|(key, _)| !taken.contains(key)) {
        let source = bundle.by_remote_name(upstream, name).map(|source| (source, definition.is_qualified));
        arrivals.entry((definition.since, portable(name))).or_default().extend(source);
    }
    for ((_, plain), together) in arrivals {
        let alone = together.len() == 1 && !is_reserved(&plain);
        for (source, is_qualified) in together {
            let qualified = format!("{}_{}", source.upstream, source.remote_name);
            let unique = hashed(&qualified, &format!("{}/{}", source.upstream, source.remote_name));
            let bare_name = (alone && !is_qualified).then(|| plain.clone());
            let mut names = bare_name.into_iter().chain([qualify_name(&source.upstream, &source.remote_name), unique]);
            if let Some(name) = names.find(|name| !is_reserved(name) && !sources.contains_key(name.as_str())) {
                sources.insert(name.as_str().into(), source);
            }
        }
    }
    let copies: Vec<_> = copies(bundle, definitions, &sources).collect();
    sources.extend(copies);
    sources
}

/// The name of a tool with its upstream's prefix.
pub(super) fn qualify_name(upstream: &str, remote_name: &str) -> String {
    portable(&format!("{upstream}_{remote_name}"))
}

/// The name of `tool` at a further launch of its server.
pub(super) fn at_copy(copy: &UpstreamName, tool: &ToolName) -> ToolName {
    format!("{copy}.{tool}").as_str().into()
}

fn copies<'a>(
    bundle: &Bundle,
    definitions: &Definitions,
    originals: &BTreeMap<ToolName, Source<'a>>,
) -> impl Iterator<Item = (ToolName, Source<'a>)> {
    let copies = bundle.upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.copy_of.as_ref()?)));
    copies.flat_map(move |(copy, entry)| {
        originals.iter().filter(move |(_, source)| source.upstream == *entry).filter_map(move |(name, source)| {
            let (is_listed, original) = (source.kind == ToolKind::Listed, Some((name.clone(), entry.clone())));
            let name = if is_listed { at_copy(copy, name) } else { source.kind.name_at(copy) };
            (!is_listed || definitions.contains_key(&(copy.clone(), source.remote_name.clone())))
                .then(|| (name, Source { upstream: copy.clone(), original, ..source.clone() }))
        })
    })
}

/// At most 64 letters, digits, `_` and `-`. A longer name ends in a hash of the whole.
pub fn portable(name: &str) -> String {
    if (1..=PORTABLE_LENGTH).contains(&name.len()) { plain(name).collect() } else { hashed(name, name) }
}

pub(crate) fn hashed(name: &str, identity: &str) -> String {
    let start: String = plain(name).take(PORTABLE_LENGTH - HASH_LENGTH - 1).collect();
    format!("{start}_{:.HASH_LENGTH$}", Digest::of(identity.as_bytes()))
}

fn plain(name: &str) -> impl Iterator<Item = char> {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
}

pub fn is_reserved(name: &str) -> bool {
    name == AWAIT_ACTION || ToolKind::OWN.iter().any(|kind| &*kind.name_at(&"sayso".into()) == name)
}

pub fn is_pattern(name: &str) -> bool {
    name.contains('*')
}

pub fn is_tool_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}
