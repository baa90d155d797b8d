//! The `provenance` check. It assumes that the model obeys all that it reads.

use super::{Checks, Step};
use crate::class::Class;
use crate::config::ScreeningMode;
use crate::provenance::screening::is_instruction;
use crate::provenance::{Part, origin};
use crate::text::excerpt;

const MAX_REASONS: usize = 5;

impl Checks<'_> {
    pub(super) fn provenance(&self) -> Step {
        let (case, declares) = (self.case, self.tool.settings.grounded.is_some());
        let (call, trace, sensitive) = (case.call, &case.facts.trace, &case.call.sensitive);
        let is_outside = |(_, host): &&(_, String)| case.envelopes().any(|it| it.bounds_urls && !it.reaches(host));
        if let Some((argument, host)) = sensitive.hosts.iter().find(is_outside) {
            let why = format!("{argument} names {:?}, which is outside this task's egress", excerpt(host, 80));
            return Step::Deny(call.secrets.hide_in_text(&why));
        }
        // A fetch sends its URL out, whatever its class.
        let is_outbound = call.class == Class::A3 || !sensitive.hosts.is_empty() && !call.class.is_side_effect();
        let has_declared_target = sensitive.claims.iter().any(|claim| claim.part != Part::InText);
        let is_target_grounded = has_declared_target && trace.of(&sensitive.claims).all(|(_, basis)| basis.grounds());
        let flag = trace.flagged.as_ref().filter(|flag| {
            case.policy.bundle.screening.mode == ScreeningMode::Escalate
                && (is_outbound || call.class.is_side_effect())
                && (is_instruction(&flag.why) || !is_target_grounded)
        });
        if !case.is_fresh() || !(declares || is_outbound || flag.is_some()) {
            return Step::Skip;
        }
        let matters =
            trace.of(&sensitive.claims).filter(|(claim, _)| claim.part != Part::InText || trace.untrusted.is_some());
        let mut reasons: Vec<_> = matters.filter(|(_, basis)| !basis.grounds()).take(MAX_REASONS).map(origin).collect();
        for claim in trace.outsiders.iter().filter_map(|at| sensitive.claims.get(*at)).take(MAX_REASONS) {
            reasons.push(format!(
                "{}: {:?} may not read all that this task has read",
                claim.argument,
                excerpt(&claim.written, 120)
            ));
        }
        let undeclared =
            trace.untrusted.as_ref().filter(|_| is_outbound && !declares && case.facts.permission.is_none());
        let others = [
            undeclared.map(|source| {
                format!("it sends something outside, after the task read untrusted content from {source}")
            }),
            (trace.holds_secret || sensitive.holds_credential)
                .then(|| "its text holds what looks like a secret".to_owned()),
            sensitive.is_too_large().then(|| "it has too many sensitive values to trace".to_owned()),
            flag.map(|flag| format!("screening flagged the result of {}, which {}", flag.read.tool, flag.why)),
        ];
        reasons.extend(others.into_iter().flatten());
        if reasons.is_empty() { Step::Pass } else { Step::Escalate(call.secrets.hide_in_text(&reasons.join("; "))) }
    }
}
