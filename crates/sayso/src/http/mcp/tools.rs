//! `tools/list` and `tools/call`: an action, told to a model as a tool result.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::response::Response;
use sayso_core::action::ActionState;
use sayso_core::call::Proposal;
use sayso_core::checks::{Check, Decision};
use sayso_core::json::Json;
use sayso_core::policy::AWAIT_ACTION;
use sayso_gateway::{ActionView, AgentCaller, ERROR_META, Error, Gateway, Listener, Note};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::wire::{Era, Failure};
use super::{Asked, stream, tasks};

const ACTION_META: &str = "dev.sayso/action";
/// Progress while a call is held, for clients whose time-out it resets.
const PULSE: Duration = Duration::from_secs(1);

/// An object whose members are kept as written.
type Members<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rendered<'a> {
    #[serde(flatten)]
    members: Members<'a>,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_scope: Option<&'static str>,
}

#[derive(Serialize)]
struct Meta<'a> {
    #[serde(flatten)]
    others: Members<'a>,
    #[serde(rename = "dev.sayso/action", skip_serializing_if = "Option::is_none")]
    action: Option<Summary<'a>>,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    id: &'a str,
    decision: Decision,
    state: ActionState,
    rule: Option<Check>,
}

pub async fn list(gateway: &Gateway, caller: &AgentCaller, era: Era) -> Result<String, Failure> {
    let mut tools = gateway.listed_tools(caller).await?;
    if tools.is_empty()
        && let Some(failure) = gateway.get_listing_failure(caller).await?
    {
        return Err(Failure::internal(&format!("the server behind Sayso does not answer: {failure}")));
    }
    tools.push(json!({
        "name": AWAIT_ACTION,
        "description": "Waits for a call that Sayso holds for approval, and returns its result. Call it again while it is pending.",
        "inputSchema": {
            "type": "object",
            "properties": {"id": {"type": "string", "description": "The action's id, from the pending result."}},
            "required": ["id"],
        },
        "annotations": {"readOnlyHint": true},
    }).to_string());
    Ok(era.list("tools", tools))
}

pub async fn call(asked: Asked<'_>) -> Result<Response, Failure> {
    let (gateway, params, era) = (asked.app.gateway.clone(), asked.params, asked.era);
    let name = params.name.as_deref().ok_or_else(|| Failure::invalid_params("`name` is missing", era))?;
    let arguments = params.arguments.map_or_else(|| Json::of(&json!({})), Json::from_raw);
    let mut proposal = Proposal::new(name, arguments, None, None).map_err(|why| Failure::invalid_params(&why, era))?;
    let in_meta = params.meta.traceparent.as_ref().and_then(|it| it.as_str()?.parse().ok());
    proposal.traceparent = in_meta.or_else(|| crate::http::extract::traceparent(asked.headers));
    if let Some(Ok(compiled)) = gateway.tool_called(&asked.caller, name).as_ref().map(|tool| &tool.compiled) {
        era.check_mirrored(&compiled.mirrored, &proposal.parsed, asked.headers)?;
    }
    let as_task = era == Era::Stateless && params.takes_tasks();
    let work = move |caller, listener| async move {
        match act(&gateway, &caller, proposal, listener, !as_task).await {
            Ok(action) if as_task && action.state.is_open() => tasks::render(&action, "task"),
            Ok(action) => upstream_error(&action, era).map_or_else(|| as_tool_result(&action, era), Err),
            // The model can act on these, so they go where it can read them.
            Err(error @ (Error::Forbidden(_) | Error::NotFound(_) | Error::Conflict(_) | Error::Invalid(_))) => {
                render(&words(&format!("Sayso refused this call, and nothing ran: {error}."), true), None, era, false)
            }
            Err(error) => Err(error.into()),
        }
    };
    Ok(stream::relay(asked, work).await)
}

/// With `holds`, a call that needs approval waits for as long as its agent's hold.
pub async fn act(
    gateway: &Gateway,
    caller: &AgentCaller,
    proposal: Proposal,
    listener: Option<Listener>,
    holds: bool,
) -> Result<ActionView, Error> {
    let began = Instant::now();
    let id = if &*proposal.tool == AWAIT_ACTION {
        let id = proposal.parsed.get("id").and_then(|id| id.as_str());
        id.ok_or_else(|| Error::Invalid("`id` must be the action's id".into()))?.trim().into()
    } else {
        match gateway.propose(caller, proposal, listener.clone()).await? {
            action if action.state == ActionState::Pending && holds => action.id,
            action => return Ok(action),
        }
    };
    let wait =
        if holds { Duration::from(gateway.hold(caller)).saturating_sub(began.elapsed()) } else { Duration::ZERO };
    let pulse = async {
        for beat in 1..=u64::MAX {
            tokio::time::sleep(PULSE).await;
            let note = Note::Progress(json!({"progress": beat, "message": "waiting for a person's approval"}));
            listener.as_ref().map(|listener| listener.notes.try_send(note));
        }
    };
    tokio::select! {
        action = Box::pin(gateway.action(caller, id, wait)) => action,
        () = pulse => Err(Error::Stopping),
    }
}

pub fn as_tool_result(action: &ActionView, era: Era) -> Result<String, Failure> {
    match action.result.as_ref().filter(|_| action.state != ActionState::Unknown) {
        Some(result) => render(result.text(), Some(action), era, false),
        None => render(&words(&explain(action), action.state != ActionState::Succeeded), Some(action), era, false),
    }
}

/// The JSON-RPC error that the upstream gave, where that is to be passed on as one.
pub fn upstream_error(action: &ActionView, era: Era) -> Option<Failure> {
    let result = action.result.as_ref().filter(|_| action.state == ActionState::Failed)?.parse().ok()?;
    Failure::passed_on(result.get("_meta")?.get(ERROR_META)?, era)
}

impl<'a> Summary<'a> {
    pub fn of(&ActionView { ref id, decision, state, rule, .. }: &'a ActionView) -> Self {
        Self { id, decision, state, rule }
    }
}

/// What happened to an action that has no result, and what the model should do next.
pub fn explain(ActionView { id, state, rule, reason, .. }: &ActionView) -> String {
    let why = reason.as_ref().map_or_default(|reason| format!(": {}", reason.trim_end_matches('.')));
    let advice =
        if *rule == Some(Check::ParametersValid) { "Correct the arguments" } else { "Repeating it will not help" };
    let rule = rule.map_or_default(|rule| format!(" by the check {rule}"));
    let wait = format!("Call {AWAIT_ACTION} with {{\"id\": \"{id}\"}} to wait for its result.");
    match state {
        ActionState::Denied => {
            format!("Sayso denied this call{rule}{why}. It did not run. {advice}.")
        }
        ActionState::Pending => {
            format!(
                "This call has not run yet. It is pending in Sayso, where it needs a person's approval{why}. {wait}"
            )
        }
        ActionState::Running => format!("This call is still running. {wait}"),
        ActionState::Rejected => {
            format!("The guardian rejected this call{why}. It did not run. Do not try it another way.")
        }
        ActionState::Expired => {
            "Nobody decided on this call in time, so it expired and did not run. You may ask again.".into()
        }
        ActionState::Withdrawn => format!("Sayso withdrew this call{why}. It did not run."),
        ActionState::Failed => format!("This call failed{why}."),
        ActionState::Unknown => {
            format!(
                "Whether this call took effect is unknown{why}. Do not repeat it: a person has been asked to find out."
            )
        }
        ActionState::Released => {
            "Sayso does not run this tool. It only released the call, for your client to run.".into()
        }
        ActionState::Succeeded | ActionState::Compensated => {
            format!("This call {state}, but its result is not available{why}.")
        }
    }
}

fn words(text: &str, is_error: bool) -> String {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error}).to_string()
}

/// Passes a result on as it is, but for Sayso's own entry in `_meta`, which no upstream can forge.
pub fn render(result: &str, action: Option<&ActionView>, era: Era, cacheable: bool) -> Result<String, Failure> {
    let rendered = || {
        let mut members: Members<'_> = serde_json::from_str(result)?;
        let mut meta: Members<'_> =
            members.remove("_meta").and_then(|meta| serde_json::from_str(meta.get()).ok()).unwrap_or_default();
        meta.retain(|name, _| action.is_none() || name != ACTION_META);
        members.retain(|name, _| name != "resultType" && !(cacheable && matches!(&**name, "ttlMs" | "cacheScope")));
        let rendered = Rendered {
            members,
            meta: Meta { others: meta, action: action.map(Summary::of) },
            result_type: (era == Era::Stateless).then_some("complete"),
            // A read from a cache would pass no check and leave no record.
            ttl_ms: cacheable.then_some(0),
            cache_scope: cacheable.then_some("private"),
        };
        let mut text = Vec::with_capacity(result.len() + 256);
        serde_json::to_writer(&mut text, &rendered)?;
        anyhow::Ok(String::from_utf8(text)?)
    };
    Ok(rendered().map_err(|error| Error::Internal(error.to_string()))?)
}
