//! The one path to a decision. A new check is a variant of `Check` and a method here.

mod case;
mod provenance;
#[cfg(test)]
mod tests;
mod verdict;

pub use case::{Case, Facts, Origin, Stage};
pub use verdict::{Check, CheckResult, Decision, Finding, Results, Verdict};

use crate::authority::{Authority, Refusal, Trust};
use crate::class::Class;
use crate::config::{Linked, RuleEffect};
use crate::money::{Money, Totals};
use crate::policy::rules::{Question, Standing};
use crate::policy::{Tool, ToolKind};

/// The default for a tier's `max_pending`.
pub const MAX_PENDING: u32 = 50;

enum Step {
    Pass,
    Skip,
    Escalate(String),
    Deny(String),
}

pub fn decide(case: &Case<'_>) -> Verdict {
    let mut verdict = Verdict::new();
    if let Some(reason) = case.stopped() {
        verdict.fail(Check::Budget, Decision::Deny, reason);
        return verdict;
    }
    let tool = match case.tool() {
        Ok(tool) => tool,
        Err(reason) => {
            verdict.fail(Check::ToolAllowlisted, Decision::Deny, reason);
            return verdict;
        }
    };
    let authority = Authority::derive(case.policy, case.party, case.facts.suspended, case.now);
    let checks = Checks { case, tool, authority };
    for check in Check::IN_ORDER {
        match checks.run(check, verdict.decision()) {
            Step::Pass => verdict.pass(check),
            Step::Skip => {}
            Step::Escalate(reason) => verdict.fail(check, Decision::Escalate, reason),
            Step::Deny(reason) => {
                verdict.fail(check, Decision::Deny, reason);
                return verdict;
            }
        }
    }
    if let Some(most) = case.envelope.max_writes.filter(|most| case.is_write() && case.facts.writes >= *most) {
        verdict.fail(Check::Budget, Decision::Deny, format!("this task was opened for at most {most} changes"));
    } else if verdict.decision() == Decision::Escalate
        && let Some(reason) = case.check_pending_limit()
    {
        verdict.fail(Check::Budget, Decision::Deny, reason);
    }
    verdict
}

struct Checks<'a> {
    case: &'a Case<'a>,
    tool: &'a Tool,
    authority: Result<Authority<'a>, Refusal>,
}

impl Checks<'_> {
    fn run(&self, check: Check, so_far: Decision) -> Step {
        match check {
            Check::ToolAllowlisted | Check::Budget => Step::Pass,
            Check::ParametersValid => self.parameters(),
            Check::TenantBoundary => self.tenant(),
            Check::ScopeDelegated => self.scope(),
            Check::ValueEnvelope => self.value(),
            Check::Class => self.class(),
            Check::Trust => self.trust(),
            Check::Duplicate => self.duplicate(),
            Check::Provenance => self.provenance(),
            Check::Rules => self.rules(),
            Check::Mandate => self.mandate(so_far),
        }
    }

    fn parameters(&self) -> Step {
        if let Some(pointer) = &self.case.facts.unpinned {
            return Step::Deny(format!("{pointer} is not the value that was pinned when this task opened"));
        }
        match &self.case.call.flaw {
            Some(flaw) => Step::Deny(flaw.clone()),
            None if self.case.facts.pins_unreadable => {
                Step::Deny(format!("the facts that this tool pins could not be read: {}", self.case.facts.pins_failure))
            }
            None => Step::Pass,
        }
    }

    fn tenant(&self) -> Step {
        let Case { call, party, .. } = self.case;
        let Some(pointer) = &self.tool.settings.tenant else { return Step::Pass };
        match pointer.find(&call.proposal.parsed) {
            Some(named)
                if named != &*party.tenant && named.as_number().is_none_or(|n| n.as_str() != &*party.tenant) =>
            {
                Step::Deny(format!("{pointer} is not this task's tenant, {}", party.tenant))
            }
            _ => Step::Pass,
        }
    }

    fn scope(&self) -> Step {
        let Case { policy, party, facts, call, .. } = self.case;
        // A reversal is the guardian's own act, and is needed most when the agent has been suspended.
        let held = |scope| match (facts.origin, &self.authority) {
            (Origin::Compensation, _) => policy.commands(&party.person, scope),
            (_, authority) => facts.scopes.contains(scope) && authority.as_ref().is_ok_and(|a| a.holds(scope)),
        };
        match (&self.authority, &self.tool.settings.scope) {
            (Err(refusal), _) if facts.origin != Origin::Compensation => Step::Deny(refusal.to_string()),
            (_, Some(scope)) if !held(scope) => {
                Step::Deny(format!("it needs the scope {scope}, which {} has not delegated to this task", party.person))
            }
            (_, None) if policy.needs_scope(self.tool, call.class) => {
                Step::Deny(format!("{} declares no scope", self.tool.name))
            }
            _ => Step::Pass,
        }
    }

    fn value(&self) -> Step {
        let Case { call, facts, .. } = self.case;
        let Some(value) = call.value.as_ref().filter(|_| self.case.is_fresh()) else { return Step::Skip };
        let over = |caps: &crate::config::Caps, used: &Totals, whose: &str| match caps.get(call.class, &value.currency)
        {
            None => Some(format!("{whose} has no cap in {}, so {value} is over it", value.currency)),
            Some(cap) if used.with(value).amount <= cap.amount => None,
            Some(cap) => Some(match used.get(&value.currency) {
                None => format!("{value} is over {whose}'s cap of {cap}"),
                Some(before) => format!("{value}, with {before} already unapproved, is over {whose}'s cap of {cap}"),
            }),
        };
        let breach = self.case.limits().find_map(|limits| {
            over(&limits.value_cap, &facts.unapproved, "the task")
                .or_else(|| over(&limits.daily_cap, &facts.daily, "the day"))
        });
        breach.map_or(Step::Pass, Step::Escalate)
    }

    fn class(&self) -> Step {
        let (call, settings) = (self.case.call, &self.tool.settings);
        let class = call.class;
        let what = || format!("{} {} (class {class})", self.tool.name, call.nature());
        match self.case.facts.origin {
            Origin::Compensation => return Step::Skip,
            Origin::Lookup if class.is_side_effect() => {
                return Step::Deny(format!("{}, but a lookup only reads", what()));
            }
            Origin::Lookup | Origin::Agent => {}
        }
        if let Some(refusal) = &call.refusal {
            return Step::Deny(refusal.clone());
        }
        if let Some(limits) = self.case.limits().find(|limits| class > limits.max_class) {
            return Step::Deny(format!("{}, and this task may go no higher than {}", what(), limits.max_class));
        }
        let is_callable = |link: &Linked| self.case.policy.tool(&link.tool).is_some_and(|it| it.compiled.is_ok());
        if self.case.is_fresh() && self.case.facts.links_to_secret && call.concerns.is_empty() {
            return Step::Escalate("a path argument is a symlink to a file that may hold secrets".to_owned());
        }
        let permitted = self.case.facts.permission.is_some() && settings.value.is_none() && class != Class::A4;
        let reviewed = if !self.case.is_fresh() || permitted {
            return Step::Pass;
        } else if self.tool.kind == ToolKind::AskGuardian {
            return Step::Escalate("it is a question for the guardian".to_owned());
        } else if !call.concerns.is_empty() {
            let reasons: Vec<_> = call.concerns.iter().map(|concern| concern.reason.as_str()).collect();
            return Step::Escalate(call.secrets.hide_in_text(&reasons.join("; ")));
        } else if self.case.limits().any(|limits| class >= limits.review_from) {
            "every such call is reviewed"
        } else if class == Class::A4 && settings.value.is_none() {
            "declares no value"
        } else if class == Class::A4 && settings.compensate.is_none() {
            "declares no way to reverse it"
        } else if class == Class::A4 && !settings.compensate.iter().all(is_callable) {
            "its reversal cannot be called now"
        } else {
            return Step::Pass;
        };
        Step::Escalate(format!("{}, and {reviewed}", what()))
    }

    fn trust(&self) -> Step {
        let Case { policy, party, call, facts, .. } = self.case;
        let (person, trust) = (&party.person, self.authority.as_ref().map_or(Trust::Unverified, |it| it.trust));
        let is_outsider = matches!(trust, Trust::Contact | Trust::Unverified);
        let barred = match self.tool.kind {
            kind if kind.is_memory() || kind == ToolKind::VerifyIdentity => trust != Trust::Guardian,
            ToolKind::Host(_) | ToolKind::AskGuardian => trust == Trust::Unverified,
            _ => false,
        };
        let reviewed = if barred && facts.origin == Origin::Agent {
            return Step::Deny(format!("{} is not for someone whose trust class is {}", self.tool.name, trust.name()));
        } else if !self.case.is_fresh() {
            return Step::Skip;
        } else if trust != Trust::Guardian && call.is_on_host() {
            "is not the guardian, and this runs on the agent's machine"
        } else if is_outsider && call.class.is_side_effect() {
            "is an outsider, whose changes are all reviewed"
        } else if is_outsider && policy.personal && call.class > Class::A0 {
            "is an outsider, and no scope says what they may read"
        } else {
            return Step::Pass;
        };
        Step::Escalate(format!("{person} {reviewed}"))
    }

    fn duplicate(&self) -> Step {
        let facts = self.case.facts;
        if !self.case.is_fresh() || !self.case.call.class.is_side_effect() {
            Step::Skip
        } else if let Some(earlier) = &facts.duplicate_of {
            Step::Escalate(format!("it may repeat {earlier}, whose outcome is unknown"))
        } else if let Some(earlier) = &facts.rejected {
            Step::Escalate(format!("it may repeat all or part of {earlier}, which the guardian rejected"))
        } else {
            Step::Pass
        }
    }

    fn rules(&self) -> Step {
        let Case { call, party, facts, .. } = self.case;
        let Some(compiled) = self.tool.compiled.as_ref().ok().filter(|c| !c.rules.is_empty()) else {
            return Step::Skip;
        };
        let trust = self.authority.as_ref().map_or(Trust::Unverified, |authority| authority.trust).name();
        let standing = Some(Standing { trust, scopes: &facts.scopes, steps: facts.steps });
        let matching = match &call.matched {
            Some((asked_for, matching)) if asked_for == *party => matching.clone(),
            _ => compiled.rules.matching(&Question { party, call, shape: &compiled.shape, standing }),
        };
        let matching = match matching {
            Ok(matching) => matching,
            Err(error) => {
                return Step::Deny(format!("a rule could not be evaluated: {}", call.secrets.hide_in_text(&error)));
            }
        };
        let reasons = |wanted| {
            let reasons: Vec<_> = matching.iter().filter(|(then, _)| *then == wanted).map(|(_, why)| &**why).collect();
            (!reasons.is_empty()).then(|| reasons.join("; "))
        };
        let review = || reasons(RuleEffect::Escalate).filter(|_| self.case.is_fresh()).map(Step::Escalate);
        reasons(RuleEffect::Deny).map(Step::Deny).or_else(review).unwrap_or(Step::Pass)
    }

    fn mandate(&self, so_far: Decision) -> Step {
        let Case { policy, call, facts, .. } = self.case;
        let reviewed = so_far == Decision::Escalate || facts.stage == Stage::Approved;
        let is_own = |it: &Authority<'_>| it.agent.separate_guardian && it.trust == Trust::Guardian;
        if (reviewed || facts.permission.is_some())
            && self.tool.kind != ToolKind::AskGuardian
            && self.authority.as_ref().is_ok_and(is_own)
        {
            return Step::Deny(
                "it needs approval, and this agent's guardian may not approve their own requests".into(),
            );
        }
        let Some(value) = call.value.as_ref().filter(|_| reviewed && !policy.personal) else { return Step::Skip };
        let (Ok(authority), Some(scope)) = (&self.authority, &self.tool.settings.scope) else {
            return Step::Deny("nobody holds a mandate for it".to_owned());
        };
        let (guardian, total): (_, Money) = (&authority.agent.guardian, facts.approved.with(value));
        match policy.mandate(guardian, scope, &total) {
            Some(up_to) if total.amount <= up_to.amount => Step::Pass,
            Some(up_to) => Step::Deny(format!(
                "it would bring the task's approved total to {total}; {guardian} may approve {up_to}"
            )),
            None if policy.person(guardian).is_none() => Step::Deny(format!(
                "the guardian {guardian} holds no mandate: they have not signed in, or are in no group"
            )),
            None => Step::Deny(format!("{guardian} holds no mandate for {scope} in {}", total.currency)),
        }
    }
}
