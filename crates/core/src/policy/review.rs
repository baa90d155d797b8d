//! Mistakes that show only when a bundle is seen whole, with its tools' schemas.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Agent, Policy, Shape, Tool, ToolKind};
use crate::config::Problem;
use crate::ids::ToolName;
use crate::time::Timestamp;

impl Policy {
    /// Settings that are allowed, but can hardly be meant. `all_listed` says that every upstream gave its tools.
    pub fn warnings(&self, all_listed: bool, now: Timestamp) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (id, agent) in self.bundle.agents.keys().filter_map(|id| Some((id, self.agent(id)?))) {
            let mut warn = |keys: &[&str], message: String, hint: String| {
                warnings.push(Problem::new(&[&["agents", id], keys].concat(), message, hint));
            };
            if agent.expires.is_some_and(|expires| expires <= now) {
                warn(&["expires"], format!("{id} has expired"), "it can open no task".into());
            }
            for currency in agent.envelope.limits.value_cap.currencies().filter(|code| code.minor_places().is_none()) {
                warn(&["tier"], format!("its tier has a cap in {currency}"), "that is not an ISO 4217 currency".into());
            }
            for name in &agent.envelope.tools {
                let Some(tool) = self.tool(name) else {
                    if all_listed && &**name != super::AWAIT_ACTION {
                        warn(&["tools", name], format!("no upstream has listed {name}"), "check its spelling".into());
                    }
                    continue;
                };
                if let Some((key, hint)) = self.obstacle(agent, tool) {
                    warn(&[key], format!("{id} can never call {name}"), hint);
                } else if let Some(scope) = tool.settings.scope.as_ref().filter(|_| tool.settings.value.is_some())
                    && self.person(&agent.guardian).is_some_and(|it| it.mandates.iter().all(|m| m.scope != *scope))
                    && !self.personal
                {
                    let hint = format!("{} has no mandate for {scope}", agent.guardian);
                    warn(&["guardian"], format!("{name} is denied whenever it needs approval"), hint);
                }
            }
        }
        warnings
    }

    /// The agent's setting that keeps it from the tool, and what to do about it.
    pub fn obstacle(&self, agent: &Agent, tool: &Tool) -> Option<(&'static str, String)> {
        let (scope, class) = (tool.settings.scope.as_ref(), tool.settings.class);
        if let Some(host) = tool.host.as_ref().filter(|host| !agent.envelope.reaches(host)) {
            Some(("egress", format!("add \"{host}\" to its egress")))
        } else if let Some(scope) = scope.filter(|scope| !agent.grant.contains(*scope)) {
            Some(("grant", format!("add \"{scope}\" to its grant")))
        } else if scope.is_none() && self.needs_scope(tool, class) {
            Some(("tools", "give the tool a `scope`".to_owned()))
        } else if tool.settings.class_by.is_none() && class > agent.envelope.limits.max_class {
            Some(("tier", format!("the tool is class {class}; choose a tier that allows it")))
        } else {
            None
        }
    }
}

/// A reversal or a lookup that its target's schema would refuse. The tool that relies on it cannot be called.
pub(super) fn refuse_unfit_links(tools: &mut HashMap<ToolName, Arc<Tool>>, problems: &mut Vec<Problem>) {
    let unfit: Vec<_> = tools.values().filter_map(|tool| Some((tool.name.clone(), unfit_link(tool, tools)?))).collect();
    for (name, problem) in unfit {
        if let Some(tool) = tools.get_mut(&name).and_then(Arc::get_mut) {
            tool.compiled = Err(format!("its configuration does not fit: {problem}"));
        }
        problems.push(problem);
    }
}

fn unfit_link(tool: &Tool, tools: &HashMap<ToolName, Arc<Tool>>) -> Option<Problem> {
    let settings = &tool.settings;
    let reversal = settings.compensate.iter().map(|call| ("compensate", &call.tool, &call.arguments));
    let lookups =
        [("preview", &settings.preview), ("pins", &settings.pins), ("outcome", &settings.outcome)].into_iter();
    let lookups =
        lookups.filter_map(|(key, lookup)| lookup.as_ref().map(|lookup| (key, &lookup.tool, &lookup.arguments)));
    reversal.chain(lookups).find_map(|(key, target, given)| {
        let path = ["tools", &tool.name, key];
        if tools.get(target).is_none_or(|found| found.kind.is_own()) {
            let renamed = tools.values().find(|it| it.kind == ToolKind::Listed && it.remote_name == **target)?;
            return Some(Problem::new(&path, format!("{target} is called {} here", renamed.name), "use that name"));
        }
        let Shape::Object { fields, closed } = &tools.get(target)?.compiled.as_ref().ok()?.shape else { return None };
        if let Some(name) = given.keys().find(|name| *closed && !fields.contains_key(*name)) {
            return Some(Problem::dangling(
                &path,
                &format!("argument of {target} called"),
                name,
                fields.keys().map(String::as_str),
            ));
        }
        let (name, _) = fields.iter().find(|(name, field)| field.required && !given.contains_key(*name))?;
        Some(Problem::new(&path, format!("{target} needs the argument `{name}`"), "add it to `arguments`"))
    })
}
