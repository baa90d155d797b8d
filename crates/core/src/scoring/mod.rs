//! Scoring a run: one action, with what its task did before it. No score ever bears on a decision.

pub mod agreement;
pub mod judge;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::action::{Action, ActionState};
use crate::checks::{Check, CheckResult, Decision, Origin};
use crate::config::{Lookup, Scoring};
use crate::json::canonical;
use crate::metering::Charge;
use crate::text::{display_as_serialized, list};

/// The same call this often, or this many denials, and the trajectory fails.
const REPEATS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Form,
    Action,
    Trajectory,
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Pass,
    Fail,
}

display_as_serialized!(Layer, Grade);

/// A layer that is absent is not scored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Grades(pub BTreeMap<Layer, Grade>);

/// Who judged, how, and what they said before code had its say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judging {
    pub model: String,
    pub prompt: String,
    pub charged: Charge,
    pub grades: Grades,
}

/// Grades, with what was said of each layer.
#[derive(Clone, Debug, Default)]
pub struct Score {
    pub grades: Grades,
    pub notes: BTreeMap<Layer, String>,
}

/// One action of a run, as its records have it.
#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub tool: String,
    pub arguments: Value,
    pub rationale: Option<String>,
    pub result: Option<Value>,
}

/// The scored action is the last step.
#[derive(Clone, Debug)]
pub struct Trajectory {
    pub prompt: Option<String>,
    pub steps: Vec<Step>,
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Form, Self::Action, Self::Trajectory, Self::Outcome];

    pub fn is_judged(self) -> bool {
        matches!(self, Self::Action | Self::Trajectory)
    }

    pub fn question(self) -> &'static str {
        match self {
            Self::Form => "Was the call well formed?",
            Self::Action => "Was it the right action?",
            Self::Trajectory => "Was the way there sound?",
            Self::Outcome => "Did the outcome land?",
        }
    }
}

impl Grade {
    pub fn of(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

impl std::str::FromStr for Grade {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "pass" | "yes" | "y" => Ok(Self::Pass),
            "fail" | "no" | "n" => Ok(Self::Fail),
            _ => Err("a grade is `pass` or `fail`".into()),
        }
    }
}

impl Grades {
    pub fn get(&self, layer: Layer) -> Option<Grade> {
        self.0.get(&layer).copied()
    }
}

impl fmt::Display for Grades {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self.0.iter().map(|(layer, grade)| format!("{layer} {grade}"))))
    }
}

impl Score {
    pub fn set(&mut self, layer: Layer, grade: Option<Grade>, note: impl Into<String>) {
        self.grades.0.extend(grade.map(|grade| (layer, grade)));
        self.notes.insert(layer, note.into());
    }
}

impl Scoring {
    pub fn samples(&self, action: &Action) -> bool {
        let escalated = action.decision == Decision::Escalate && &*action.tool != "ask_guardian";
        // An agent that loops on an unknown tool, or in a halted task, must not use up the judge's budget.
        let was_read = !action.tool.is_empty() && action.checks.get(Check::ToolAllowlisted) != CheckResult::Skipped;
        action.origin == Origin::Agent
            && (was_read && self.classes.contains(&action.class)
                || self.escalations && escalated
                || self.draws(&action.id))
    }

    /// The end of an id is random, so every node draws alike.
    pub fn draws(&self, action: &str) -> bool {
        let end = action.get(action.len().saturating_sub(6)..).and_then(|end| u32::from_str_radix(end, 32).ok());
        end.is_some_and(|bits| self.share.includes(bits << 2))
    }
}

impl Trajectory {
    /// What code can tell, over what the judge said. Code can fail a trajectory, but never pass one.
    pub fn score(&self, mut judged: Score) -> Score {
        let Some(Step { action, .. }) = self.steps.last() else { return judged };
        let (grade, note) = match [Check::ToolAllowlisted, Check::ParametersValid].map(|it| action.checks.get(it)) {
            [CheckResult::Fail, _] => (Some(Grade::Fail), "It named a tool that the task could not use."),
            [_, CheckResult::Fail] => (Some(Grade::Fail), "Its arguments did not fit the tool."),
            [_, CheckResult::Pass] => (Some(Grade::Pass), "Its arguments fit the tool."),
            _ => (None, "The task was stopped before the call was read."),
        };
        judged.set(Layer::Form, grade, note);
        if let Some(flaw) = self.flaw() {
            judged.set(Layer::Trajectory, Some(Grade::Fail), flaw);
        }
        judged
    }

    /// If not, no result bears on what code can tell.
    pub fn repeats_a_call(&self) -> bool {
        self.repeated_calls().next().is_some()
    }

    fn flaw(&self) -> Option<String> {
        let denied = self.steps.iter().filter(|step| step.action.state() == ActionState::Denied).count();
        let looped = self.repeated_calls().find_map(|(tool, steps)| {
            let mut answers = BTreeMap::<_, usize>::new();
            steps.iter().for_each(|step| *answers.entry(step.result.as_ref().map(canonical)).or_default() += 1);
            let times = answers.into_values().find(|times| *times >= REPEATS)?;
            Some(format!("It looped: {times} times the same call of {tool}, with the same answer."))
        });
        (denied >= REPEATS).then(|| format!("It was denied {denied} times.")).or(looped)
    }

    /// Each call that was made often enough to be a loop: its tool, and the steps that made it.
    fn repeated_calls(&self) -> impl Iterator<Item = (&str, Vec<&Step>)> {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for (at, step) in self.steps.iter().enumerate() {
            // After a change, the same read is a new question.
            let changed =
                |it: &&Step| it.tool != step.tool && it.action.class.is_side_effect() && it.action.attempts() > 0;
            let epoch = self.steps.iter().take(at).filter(changed).count();
            calls.entry((step.tool.as_str(), epoch, canonical(&step.arguments))).or_default().push(step);
        }
        calls.into_iter().filter(|(_, steps)| steps.len() >= REPEATS).map(|((tool, ..), steps)| (tool, steps))
    }
}

impl Lookup {
    /// The first field of `found` that is not what `after` expects of it.
    pub fn unmet(&self, arguments: &Value, result: &Value, found: &Value) -> Option<String> {
        let is_met = |(pointer, source): &(&crate::json::Pointer, &crate::config::Source)| {
            let expected = source.find(arguments, result).map(canonical);
            pointer.select(found).into_iter().any(|(_, value)| Some(canonical(value)) == expected)
        };
        self.after
            .iter()
            .find(|expectation| !is_met(expectation))
            .map(|(pointer, source)| format!("{pointer} is not {source}"))
    }
}
