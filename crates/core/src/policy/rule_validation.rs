//! Disables each tool that an invalid or unvalidated rule may refer to, so that a rule is never skipped.

use std::sync::Arc;

use foldhash::HashMap;

use super::names::{portable, qualify_name};
use super::rules::{Compiler, Parsed};
use super::{Definitions, Tool, ToolKind};
use crate::config::{Bundle, Problem};
use crate::ids::{ToolName, UpstreamName};
use crate::text::{closest, list};

type Tools = HashMap<ToolName, Arc<Tool>>;

#[derive(Default)]
pub(super) struct RuleDiagnostics {
    /// Rules that no future tool listing can make valid.
    pub invalid: Vec<Problem>,
    /// Rules that depend on an upstream that has not listed its tools.
    pub unvalidated: Vec<Problem>,
}

/// A rule that failed validation, and the tools that must not be called without it.
struct Violation {
    problem: Problem,
    is_pending: bool,
    affected_tools: Vec<ToolName>,
}

struct Validator<'a> {
    bundle: &'a Bundle,
    tools: &'a Tools,
    /// The upstreams that have no pinned definition.
    unlisted_upstreams: Vec<&'a UpstreamName>,
}

pub(super) fn validate_rules(
    bundle: &Bundle,
    definitions: &Definitions,
    compiler: &Compiler,
    tools: &mut Tools,
) -> RuleDiagnostics {
    let mut diagnostics = RuleDiagnostics::default();
    if bundle.rules.is_empty() {
        return diagnostics;
    }
    let is_unlisted = |name: &&UpstreamName| definitions.keys().all(|(source, _)| bundle.entry_of(source) != *name);
    let entries = bundle.upstreams.keys().filter(|name| bundle.entry_of(name) == *name);
    let unlisted_upstreams: Vec<_> = entries.filter(is_unlisted).collect();
    let pending_hint = format!("the rule cannot be validated until {} lists its tools", list(&unlisted_upstreams));
    let violations = Validator { bundle, tools, unlisted_upstreams }.find_violations(compiler);

    for Violation { mut problem, is_pending, affected_tools } in violations {
        if is_pending {
            problem.hint.clone_from(&pending_hint);
        }
        for name in &affected_tools {
            if let Some(tool) = tools.get_mut(name).and_then(Arc::get_mut).filter(|tool| tool.compiled.is_ok()) {
                tool.compiled = Err(format!("a rule that may apply to it has not passed validation: {problem}"));
            }
        }
        if is_pending { diagnostics.unvalidated.push(problem) } else { diagnostics.invalid.push(problem) }
    }
    diagnostics
}

impl Validator<'_> {
    fn find_violations(&self, compiler: &Compiler) -> Vec<Violation> {
        let mut violations = Vec::new();
        for problem in compiler.parse_errors() {
            let affected_tools = self.select_tools(|_| true);
            violations.push(Violation { problem: problem.clone(), is_pending: false, affected_tools });
        }
        for (rule, field_problem) in compiler.check_fields() {
            violations.extend(rule.named_tools().iter().filter_map(|name| self.check_tool_name(rule, name)));
            violations.extend(field_problem.map(|problem| Violation {
                problem,
                is_pending: self.is_missing_schemas(rule),
                affected_tools: self.select_tools(|tool| {
                    rule.can_apply_to(&tool.stands_for) && rule.can_apply_at(self.bundle.entry_of(&tool.upstream))
                }),
            }));
        }
        violations
    }

    fn check_tool_name(&self, rule: &Parsed, name: &str) -> Option<Violation> {
        if self.tools.contains_key(name) {
            return None;
        }
        let known_names = || self.tools.keys().map(|name| &**name);
        let problem = Problem::dangling(&rule.config_path(), "tool", name, known_names());
        // The tools that have this name once a collision adds or removes their upstream's prefix.
        let mut affected_tools = self.select_tools(|tool| {
            let qualified_name = qualify_name(self.bundle.entry_of(&tool.upstream), &tool.remote_name);
            tool.kind == ToolKind::Listed && (portable(&tool.remote_name) == name || qualified_name == name)
        });
        let is_declared = self.unlisted_upstreams.iter().any(|upstream| self.is_declared_by(upstream, name));
        let may_be_listed = self.unlisted_upstreams.iter().any(|upstream| self.bundle.configured(upstream)(name));
        let may_be_renamed = !affected_tools.is_empty() && !self.unlisted_upstreams.is_empty();
        let is_pending = is_declared || may_be_listed || may_be_renamed;
        if affected_tools.is_empty() && !is_declared {
            let likely_name = closest(name, known_names());
            affected_tools = self.select_tools(|tool| !is_pending || Some(&*tool.stands_for) == likely_name);
        }
        Some(Violation { problem, is_pending, affected_tools })
    }

    /// Whether the configuration attributes `name` to `upstream`, by a tool entry or by the upstream's prefix.
    fn is_declared_by(&self, upstream: &UpstreamName, name: &str) -> bool {
        let entries = self.bundle.upstreams.get(upstream).into_iter().flat_map(|config| config.tools.keys());
        let mut entry_names = entries.flat_map(|tool| [portable(tool), qualify_name(upstream, tool)]);
        entry_names.any(|entry_name| entry_name == name)
            || name.strip_prefix(&qualify_name(upstream, "")).is_some_and(self.bundle.configured(upstream))
    }

    /// Whether `rule` may apply to a tool whose schema is not known yet.
    fn is_missing_schemas(&self, rule: &Parsed) -> bool {
        let is_unlisted = |name: &String| match self.tools.get(name.as_str()) {
            Some(tool) => self.unlisted_upstreams.contains(&&tool.upstream),
            None => true,
        };
        let named_tools = rule.named_tools();
        self.unlisted_upstreams.iter().any(|upstream| rule.can_apply_at(upstream))
            && (rule.applies_to_every_tool() || named_tools.iter().any(is_unlisted))
    }

    fn select_tools(&self, predicate: impl Fn(&Tool) -> bool) -> Vec<ToolName> {
        self.tools.values().filter(|tool| predicate(tool)).map(|tool| tool.name.clone()).collect()
    }
}
