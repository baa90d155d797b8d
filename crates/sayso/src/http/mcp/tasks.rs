//! The Tasks extension: a held action, as a task that its client polls. The task's id is the action's.

use std::time::Duration;

use sayso_core::action::ActionState;
use sayso_core::ids::made_at;
use sayso_gateway::{ActionView, Error};
use serde_json::json;

use super::Asked;
use super::tools::{as_tool_result, upstream_error};
use super::wire::{Era, Failure};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";

const POLL_MILLIS: u64 = 1000;

pub async fn answer(asked: &Asked<'_>, method: &str) -> Result<String, Failure> {
    let (gateway, caller) = (&asked.app.gateway, &asked.caller);
    if !asked.params.takes_tasks() {
        return Err(Failure::missing_capability(
            "this needs the Tasks extension",
            json!({"extensions": {EXTENSION: {}}}),
        ));
    }
    let id = asked.params.task_id.as_deref().unwrap_or_default().into();
    let found = match method {
        "tasks/cancel" => gateway.cancel(caller, id).await.map(|()| None),
        "tasks/get" => gateway.action(caller, id, Duration::ZERO).await.map(Some),
        // Sayso asks the agent for no input, so there is nothing to update.
        _ => gateway.check_holds(caller, id).await.map(|()| None),
    };
    match found {
        Ok(Some(action)) => render(&action, "complete"),
        Ok(None) => Ok(json!({"resultType": "complete"}).to_string()),
        Err(Error::NotFound(_)) => Err(Failure::invalid_params("there is no task with this id", Era::Stateless)),
        Err(error) => Err(error.into()),
    }
}

/// A refusal is a tool result that the model should read, so its task is `completed` too.
pub fn render(action: &ActionView, result_type: &str) -> Result<String, Failure> {
    let error = upstream_error(action, Era::Stateless);
    let (status, message) = match action.state {
        _ if error.is_some() => ("failed", "the upstream answered with an error".to_owned()),
        ActionState::Pending => {
            let reason = action.reason.as_ref().map_or_default(|reason| format!(": {reason}"));
            ("working", format!("waiting for a person's approval{reason}"))
        }
        ActionState::Running => ("working", "running".to_owned()),
        ActionState::Withdrawn => ("cancelled", action.reason.clone().unwrap_or_default()),
        state => ("completed", state.to_string()),
    };
    let task = json!({
        "resultType": result_type,
        "taskId": action.id,
        "status": status,
        "statusMessage": message,
        "createdAt": made_at(&action.id).unwrap_or(action.updated),
        "lastUpdatedAt": action.updated,
        "ttlMs": null,
        "pollIntervalMs": POLL_MILLIS,
    });
    let task = task.to_string();
    let start = task.strip_suffix('}').unwrap_or_default();
    match error {
        Some(Failure::Rpc(_, error)) => Ok(format!(r#"{start},"error":{}}}"#, json!(error))),
        _ if status == "completed" => Ok(format!(r#"{start},"result":{}}}"#, as_tool_result(action, Era::Stateless)?)),
        _ => Ok(task),
    }
}
