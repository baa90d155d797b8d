//! What the checks concluded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text::display_as_serialized;

/// Ordered by severity: deny beats escalate beats allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Escalate,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    ToolAllowlisted,
    ParametersValid,
    TenantBoundary,
    ScopeDelegated,
    ValueEnvelope,
    Class,
    Trust,
    Duplicate,
    Provenance,
    Rules,
    Mandate,
    /// Stops a task before any other check runs, and is listed only then.
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Pass,
    Fail,
    Skipped,
}

display_as_serialized!(Decision, Check, CheckResult);

/// The result of every check, as two sets of bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results(u16, u16);

/// A check that failed, in words and with its figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub reason: String,
}

/// Only `decide` makes one, and nothing is dispatched without one.
#[derive(Clone, Debug)]
pub struct Verdict {
    decision: Decision,
    rule: Option<Check>,
    results: Results,
    findings: Vec<Finding>,
}

impl Check {
    pub const IN_ORDER: [Self; 11] = [
        Self::ToolAllowlisted,
        Self::ParametersValid,
        Self::TenantBoundary,
        Self::ScopeDelegated,
        Self::ValueEnvelope,
        Self::Class,
        Self::Trust,
        Self::Duplicate,
        Self::Provenance,
        Self::Rules,
        Self::Mandate,
    ];

    fn bit(self) -> u16 {
        1 << self as u16
    }
}

impl Results {
    pub fn iter(self) -> impl Iterator<Item = (Check, CheckResult)> {
        let budget = (self.get(Check::Budget) == CheckResult::Fail).then_some(Check::Budget);
        Check::IN_ORDER.into_iter().chain(budget).map(move |check| (check, self.get(check)))
    }

    pub fn get(self, check: Check) -> CheckResult {
        match (self.0 & check.bit(), self.1 & check.bit()) {
            (0, 0) => CheckResult::Skipped,
            (_, 0) => CheckResult::Pass,
            _ => CheckResult::Fail,
        }
    }

    fn set(&mut self, check: Check, result: CheckResult) {
        match result {
            CheckResult::Pass => self.0 |= check.bit(),
            CheckResult::Fail => self.1 |= check.bit(),
            CheckResult::Skipped => {}
        }
    }

    /// For records, which name each check.
    pub(crate) fn write_named<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }

    pub(crate) fn read_named<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut results = Self::default();
        BTreeMap::deserialize(deserializer)?.into_iter().for_each(|(check, result)| results.set(check, result));
        Ok(results)
    }
}

impl Verdict {
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The first check that made the decision what it is.
    pub fn rule(&self) -> Option<Check> {
        self.rule
    }

    pub fn results(&self) -> Results {
        self.results
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The reason of the check named by `rule`.
    pub fn reason(&self) -> Option<&str> {
        self.findings.iter().find(|finding| Some(finding.check) == self.rule).map(|finding| finding.reason.as_str())
    }

    pub(super) fn new() -> Self {
        Self { decision: Decision::Allow, rule: None, results: Results::default(), findings: Vec::new() }
    }

    pub(super) fn pass(&mut self, check: Check) {
        self.results.set(check, CheckResult::Pass);
    }

    pub(super) fn fail(&mut self, check: Check, consequence: Decision, reason: String) {
        self.results.set(check, CheckResult::Fail);
        self.findings.push(Finding { check, reason });
        if consequence > self.decision {
            (self.decision, self.rule) = (consequence, Some(check));
        }
    }
}
