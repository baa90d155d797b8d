//! Reading a run back from its records, so without its secrets.

use sayso_core::action::Action;
use sayso_core::checks::Origin;
use sayso_core::ids::RecordId;
use sayso_core::json::result_content;
use sayso_core::record::Private;
use sayso_core::scoring::{Step, Trajectory};
use sayso_core::task::Task;

use crate::Error;
use crate::rows::Look;

/// An action with the agent's steps before it. Their results, which can be large, are left to `with_results`.
pub fn trajectory(store: &mut impl Look, action: Action, most_steps: usize) -> Result<Trajectory, Error> {
    let opened = store.load::<Task>(&action.task)?.records.first().copied();
    let (mut steps, mut next) = (Vec::new(), Some(action));
    while let Some(action) = next.take() {
        next =
            action.previous.as_ref().filter(|_| steps.len() + 1 < most_steps).map(|id| store.load(id)).transpose()?;
        if action.origin == Origin::Agent {
            let proposed = private(store, action.records.first().copied())?;
            steps.push(Step {
                tool: proposed.tool.as_ref().unwrap_or(&action.tool).to_string(),
                arguments: proposed.arguments.and_then(|it| it.parse().ok()).unwrap_or_default(),
                rationale: proposed.rationale,
                result: None,
                action,
            });
        }
    }
    steps.reverse();
    Ok(Trajectory { prompt: private(store, opened)?.prompt, steps })
}

pub fn with_results(store: &mut impl Look, mut run: Trajectory) -> Result<Trajectory, Error> {
    for step in &mut run.steps {
        step.result = private(store, step.action.told)?.result.as_ref().map(result_content);
    }
    Ok(run)
}

fn private(store: &mut impl Look, record: Option<RecordId>) -> Result<Private, Error> {
    record.map_or(Ok(Private::default()), |id| store.read(id).map(|record| record.private))
}
