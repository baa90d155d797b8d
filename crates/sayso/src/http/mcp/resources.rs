//! Resources, prompts and completions. Each read is an action; one that does not succeed is a JSON-RPC error.

use axum::response::Response;
use sayso_core::action::ActionState;
use sayso_core::json::Json;
use sayso_core::policy::ToolKind;
use sayso_gateway::{Catalog, Error};
use serde_json::{Value, json};

use super::tools::{act, explain, render, upstream_error};
use super::wire::{Era, Failure};
use super::{Asked, stream};

pub async fn list(asked: &Asked<'_>, catalog: Catalog) -> Result<String, Failure> {
    let items = asked.app.gateway.browse(&asked.caller, catalog).await?;
    Ok(asked.era.list(catalog.method_and_member().1, items.iter().map(Value::to_string)))
}

pub async fn read(asked: Asked<'_>, kind: ToolKind) -> Result<Response, Failure> {
    let (gateway, params, era) = (asked.app.gateway.clone(), asked.params, asked.era);
    let nested = |raw: Option<_>| {
        raw.map(|raw| Json::from_raw(raw).parse()).transpose().map_err(|why| Failure::invalid_params(&why, era))
    };
    let members = match kind {
        ToolKind::Resource => vec![("uri", params.uri.as_deref().map(Value::from))],
        ToolKind::Prompt => {
            vec![("name", params.name.as_deref().map(Value::from)), ("arguments", nested(params.arguments)?)]
        }
        _ => vec![
            ("ref", nested(params.r#ref)?),
            ("argument", nested(params.argument)?),
            ("context", nested(params.context)?),
        ],
    };
    let arguments = members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let proposal = gateway.addressed(&asked.caller, kind, arguments).await.map_err(|error| match error {
        Error::NotFound(_) if kind == ToolKind::Resource => Failure::no_resource(json!({"uri": params.uri}), era),
        Error::NotFound(_) | Error::Conflict(_) | Error::Invalid(_) => Failure::invalid_params(&error.to_string(), era),
        other => other.into(),
    })?;
    let work = move |caller, listener| async move {
        let action = act(&gateway, &caller, proposal, listener, true).await?;
        match (&action.result, action.state) {
            (Some(result), ActionState::Succeeded) => {
                let cacheable = era == Era::Stateless && kind == ToolKind::Resource;
                render(result.text(), Some(&action), era, cacheable)
            }
            (_, ActionState::Pending) => {
                let reason = action.reason.as_ref().map_or_default(|reason| format!(" ({reason})"));
                let message = format!("This read is pending a person's approval{reason}. Ask again for its result.");
                Err(Failure::not_done(&message, &action))
            }
            _ => Err(upstream_error(&action, era).unwrap_or_else(|| Failure::not_done(&explain(&action), &action))),
        }
    };
    Ok(stream::relay(asked, work).await)
}
