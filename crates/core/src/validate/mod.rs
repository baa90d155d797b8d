//! The mistakes that a bundle's types cannot rule out, and that need no upstream to find.

mod services;

use std::ops::Deref;

use wildmatch::WildMatch;

use crate::config::{Agent, Bundle, Config, Located, Problem, Source, Standing, ToolSettings, Upstream};
use crate::ids::{ToolName, UpstreamName, is_name};
use crate::policy::{AWAIT_ACTION, is_pattern, is_reserved, is_tool_name, portable, rules};
use crate::request::Via;
use crate::time::Period;

const CLEAR_TEXT: &str = "use https, or add `clear_text = true` if the network encrypts by itself";
const LONGEST_HOLD: Period = Period::hours(1);

impl Config {
    pub fn parse(text: &str) -> Result<Self, Vec<Located>> {
        let config = Self::parse_unchecked(text).map_err(|problem| vec![problem])?;
        let problems = [config.server.problems(), problems(&config.bundle)].concat();
        if problems.is_empty() { Ok(config) } else { Err(problems.into_iter().map(|it| it.locate(text)).collect()) }
    }
}

fn problems(bundle: &Bundle) -> Vec<Problem> {
    let mut review = Review { bundle, found: Vec::new() };
    review.names("people", bundle.people.keys());
    review.names("agents", bundle.agents.keys());
    review.names("upstreams", bundle.upstreams.keys());
    bundle.agents.iter().for_each(|(id, agent)| review.agent(id, agent));
    bundle.upstreams.iter().for_each(|(name, upstream)| review.upstream(name, upstream));
    bundle.tools.iter().for_each(|(name, tool)| review.tool(name, tool));
    bundle.host.iter().for_each(|host| review.settings(&["host", "defaults"], &host.defaults));
    review.names("webhooks", bundle.webhooks.keys());
    review.channels();
    review.names("models", bundle.models.keys());
    review.models();
    review.provenance();
    review.oidc();
    review.scoring();
    review.rules();
    review.found
}

struct Review<'a> {
    bundle: &'a Bundle,
    found: Vec<Problem>,
}

impl Review<'_> {
    fn require(&mut self, holds: bool, path: &[&str], message: &str, hint: &str) {
        if !holds {
            self.found.push(Problem::new(path, message, hint));
        }
    }

    fn names<'a, T: Deref<Target = str> + 'a>(&mut self, table: &str, names: impl Iterator<Item = &'a T>) {
        for name in names {
            self.require(
                is_name(name),
                &[table, name],
                "this name cannot be used",
                "use 1 to 128 letters, digits and _-.@+:|",
            );
        }
    }

    fn agent(&mut self, id: &str, agent: &Agent) {
        let people = &self.bundle.people;
        let owner = agent.owner.as_ref().or(self.bundle.sole_person());
        self.require(owner.is_some(), &["agents", id], "this agent has no owner", "add `owner = \"<person>\"`");
        for (key, person) in [("owner", &agent.owner), ("guardian", &agent.guardian)] {
            // The provider's people are known only once they have signed in.
            let may_come = |person: &str| self.bundle.oidc.as_ref().is_some_and(|oidc| oidc.may_name(person));
            if let Some(person) = person.as_ref().filter(|person| !people.contains_key(*person) && !may_come(person)) {
                self.found.push(Problem::dangling(
                    &["agents", id, key],
                    "person",
                    person,
                    people.keys().map(|id| &**id),
                ));
            }
        }
        if let Some(guardian) = agent.guardian.as_ref().or(owner).and_then(|id| people.get(id)) {
            let path = ["agents", id, "guardian"];
            let hint = format!("the agent is in `{}` and its guardian in `{}`", agent.tenant, guardian.tenant);
            self.require(guardian.tenant == agent.tenant, &path, "the guardian is in another tenant", &hint);
            self.require(guardian.trust == Standing::Member, &path, "only a member can be a guardian", "name a member");
        }
        for tool in agent.tools.iter().filter(|tool| !is_pattern(tool) && *tool != AWAIT_ACTION) {
            self.tool_exists(&["agents", id, "tools", tool], tool);
        }
        for host in agent.egress.iter().flatten() {
            let bare = url::Host::parse(&host.trim().replace('*', "x")).is_ok();
            let path = ["agents", id, "egress", host];
            self.require(bare, &path, "this is not a host", "write the host alone, like \"api.example.com\"");
        }
        if let Some(ways) = &agent.decide_via {
            let is_open = |via: &Via| {
                matches!(via, Via::Rest | Via::Terminal | Via::Console)
                    || self.bundle.channels.configured().any(|it| it == *via)
            };
            let hint = "name `console`, `rest`, `terminal`, or channels that are configured";
            self.require(
                !ways.is_empty() && ways.iter().all(is_open),
                &["agents", id, "decide_via"],
                "nobody could decide this way",
                hint,
            );
        }
        for (key, scopes) in [("public_scopes", &agent.public_scopes), ("contact_scopes", &agent.contact_scopes)] {
            self.require(
                scopes.is_subset(&agent.grant),
                &["agents", id, key],
                "this goes beyond the agent's grant",
                "add the scope to `grant`",
            );
        }
        self.require(agent.hold <= LONGEST_HOLD, &["agents", id, "hold"], "this hold is too long", "the most is 1h");
    }

    fn upstream(&mut self, name: &str, upstream: &Upstream) {
        let at = |key: &'static str| ["upstreams", name, key];
        let is_child = !upstream.command.is_empty() || upstream.wrapped.is_some();
        let is_api = upstream.openapi.is_some();
        let kinds = [upstream.mcp.is_some(), is_child, is_api].into_iter().filter(|given| *given).count();
        let hint = "give it exactly one of `mcp`, `command` and `openapi`";
        self.require(kinds == 1, &["upstreams", name], "it is not clear what this upstream is", hint);
        self.require(
            name != "host" || self.bundle.host.is_none(),
            &["upstreams", name],
            "this name is Sayso's own",
            "choose another",
        );
        self.require(
            !is_api || upstream.url.is_some(),
            &at("openapi"),
            "this API has no address",
            "add `url = \"https://…\"`",
        );
        let (child, web) = ("a `command`", "`mcp` or `openapi`");
        for (key, given, fits, owner) in [
            ("cwd", upstream.cwd.is_some(), is_child, child),
            ("env", !upstream.env.is_empty(), is_child, child),
            ("url", upstream.url.is_some(), is_api, "`openapi`; an MCP server's address is `mcp`"),
            ("probe", upstream.probe.is_some(), is_api, "`openapi`"),
            ("headers", !upstream.headers.is_empty(), !is_child, web),
            ("bearer", upstream.bearer.is_some(), !is_child, web),
            ("oauth", upstream.oauth.is_some(), !is_child, web),
            ("jwt", upstream.jwt.is_some(), !is_child, web),
            ("resources", upstream.resources.is_some(), !is_api, "an MCP server"),
            ("prompts", upstream.prompts.is_some(), !is_api, "an MCP server"),
        ] {
            self.require(fits || !given, &at(key), "this setting has no effect here", &format!("it goes with {owner}"));
        }
        self.credentials(name, upstream);
        self.require(upstream.timeout > Period::ZERO, &at("timeout"), "no call could finish", "the default is \"60s\"");
        let is_path = upstream.probe.as_ref().is_none_or(|path| path.starts_with('/'));
        self.require(is_path, &at("probe"), "this is not a path", "start it with /");
        let shared =
            [("defaults", &upstream.defaults), ("resources", &upstream.resources), ("prompts", &upstream.prompts)];
        let shared = shared.into_iter().filter_map(|(key, settings)| Some((at(key).to_vec(), settings.as_ref()?)));
        let own = upstream.tools.iter().map(|(tool, settings)| (vec!["upstreams", name, "tools", tool], settings));
        for (path, settings) in shared.chain(own) {
            let placed = settings.name.is_none() && settings.upstream.is_none();
            self.require(placed, &path, "`name` and `upstream` have no effect here", "they go under [tools.NAME]");
            self.settings(&path, settings);
        }
    }

    fn credentials(&mut self, name: &str, upstream: &Upstream) {
        for (key, url) in upstream.addresses() {
            let path = ["upstreams", name, key];
            let web = matches!(url.scheme(), "http" | "https");
            self.require(web, &path, "this is not an HTTP address", "start it with http:// or https://");
            let anonymous = url.username().is_empty() && url.password().is_none();
            self.require(anonymous, &path, "an address must not hold a password", "use `headers` or `bearer`");
            let is_safe = upstream.exposed_at() != Some(key);
            self.require(is_safe, &path, "its credential would cross the network in the clear", CLEAR_TEXT);
        }
        for header in upstream.headers.keys() {
            let plain =
                !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            self.require(
                plain,
                &["upstreams", name, "headers", header],
                "this is not a header's name",
                "use letters, digits and -",
            );
        }
        let written = upstream.headers.keys().any(|header| header.eq_ignore_ascii_case("authorization"));
        let given = [written, upstream.bearer.is_some(), upstream.oauth.is_some(), upstream.jwt == Some(true)];
        let hint = "keep one of `bearer`, `oauth`, `jwt = true` and an Authorization header";
        self.require(
            given.into_iter().filter(|it| *it).count() < 2,
            &["upstreams", name],
            "two credentials compete",
            hint,
        );
    }

    fn tool(&mut self, name: &str, tool: &ToolSettings) {
        let path = ["tools", name];
        let hint = "use 1 to 128 letters, digits and _-. ; set `name` to the upstream's own name";
        self.require(is_tool_name(&name.replace('*', "x")), &path, "this name cannot be used", hint);
        self.require(!is_reserved(name) && !name.starts_with("host."), &path, "this name is Sayso's own", hint);
        let renames_one = tool.name.is_none() || !is_pattern(name);
        self.require(renames_one, &["tools", name, "name"], "a pattern cannot rename", "give the tool its own entry");
        let upstreams = &self.bundle.upstreams;
        match &tool.upstream {
            Some(upstream) if !upstreams.contains_key(upstream) => {
                let known = upstreams.keys().map(|name| &**name);
                self.found.push(Problem::dangling(&["tools", name, "upstream"], "upstream", upstream, known));
            }
            Some(_) => {}
            None => {
                self.require(upstreams.len() == 1, &path, "this tool has no upstream", "add `upstream = \"<name>\"`")
            }
        }
        self.settings(&path, tool);
    }

    fn settings(&mut self, path: &[&str], tool: &ToolSettings) {
        let at = |keys: &[&'static str]| [path, keys].concat();
        for range in tool.ranges.values() {
            let ordered = range.min.as_ref().zip(range.max.as_ref()).is_none_or(|(min, max)| min.0 <= max.0);
            self.require(ordered, &at(&["ranges"]), "a range is empty", "`min` is above `max`");
        }
        let valued_read = tool.value.is_some() && !tool.class.is_side_effect();
        self.require(!valued_read, &at(&["value"]), "a read has no value", "a tool that moves money is class A4");
        let mut valued = tool.checked_arguments().filter(|(setting, _)| *setting == "value");
        let hides_value = valued.any(|(_, value)| tool.secret.iter().any(|secret| secret.overlaps(value)));
        self.require(
            !hides_value,
            &at(&["secret"]),
            "a value cannot be secret",
            "the guardian and the evidence need it",
        );
        if let Some(compensate) = &tool.compensate {
            self.tool_exists(&at(&["compensate", "tool"]), &compensate.tool);
        }
        for (key, lookup) in [("preview", &tool.preview), ("pins", &tool.pins), ("outcome", &tool.outcome)] {
            let Some(lookup) = lookup else { continue };
            self.tool_exists(&at(&[key, "tool"]), &lookup.tool);
            let writes = self.bundle.tools.get(&lookup.tool).is_some_and(ToolSettings::can_have_side_effects);
            self.require(!writes, &at(&[key, "tool"]), "this tool is not a read", "name one of class A0 or A1");
            let mut sources = lookup.arguments.values().chain(lookup.after.values());
            let expects = key != "outcome" || !lookup.after.is_empty();
            self.require(expects, &at(&[key]), "nothing says what a good outcome is", "name the fields in `after`");
            let early = key == "outcome" || !sources.any(|source| matches!(source, Source::Result(_)));
            self.require(early, &at(&[key]), "there is no result yet", "take it from an `argument` or a `value`");
        }
    }

    fn rules(&mut self) {
        for (name, rule) in &self.bundle.rules {
            match rules::Parsed::new(name, rule, self.bundle) {
                Ok(parsed) => {
                    parsed.named_tools().iter().for_each(|tool| self.tool_exists(&["rules", name, "cedar"], tool))
                }
                Err(problem) => self.found.push(problem),
            }
        }
    }

    /// Under a pattern or an upstream's defaults, only the upstream can say.
    fn tool_exists(&mut self, path: &[&str], name: &str) {
        let Bundle { tools, upstreams, .. } = self.bundle;
        let matches = |pattern: &ToolName| is_pattern(pattern) && WildMatch::new(pattern).matches(name);
        let is_own = |(upstream, config): (&UpstreamName, &Upstream)| {
            config
                .tools
                .keys()
                .any(|own| [portable(own), portable(&format!("{upstream}_{own}"))].contains(&name.to_owned()))
        };
        let by_default = || {
            upstreams.values().any(|upstream| upstream.defaults.is_some())
                || upstreams.iter().any(is_own)
                || self.bundle.built_in().iter().any(|(built_in, _)| **built_in == *name)
        };
        if !tools.contains_key(name) && !tools.keys().any(matches) && !by_default() {
            self.found.push(Problem::dangling(path, "tool", name, tools.keys().map(|name| &**name)));
        }
    }
}
