//! The few HTTP calls that the demo makes.

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::http::request::Builder;
use sayso_core::json::Json;
use serde_json::{Value, json};

use crate::client::{Client, decoded, encoded};

/// An agent's side of MCP 2025-11-25.
pub struct Mcp {
    pub url: String,
    pub token: String,
}

/// With no body, a GET.
pub async fn send(url: &str, token: &str, body: Option<Value>) -> Result<(StatusCode, Value)> {
    let prepare = |request: Builder| request.header("accept", "application/json, text/event-stream");
    let response = Client::new(url, token)?.send("", prepare, encoded(body.as_ref())).await?;
    Ok((response.status(), decoded(response).await?))
}

impl Mcp {
    /// Gives the names of the tools on offer.
    pub async fn connect(&self) -> Result<Vec<String>> {
        let info = json!({"name": "scripted-agent", "version": "1"});
        self.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}))
            .await?;
        send(&self.url, &self.token, Some(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))).await?;
        let listed = self.request("tools/list", json!({})).await?;
        let tools = listed.get("tools").and_then(Value::as_array).into_iter().flatten();
        Ok(tools.filter_map(|tool| Some(tool.get("name")?.as_str()?.to_owned())).collect())
    }

    /// The arguments are JSON text, so that an amount keeps its digits.
    pub async fn call(&self, tool: &str, arguments: &str) -> Result<Value> {
        let arguments = arguments.parse::<Json>()?.parse().map_err(anyhow::Error::msg)?;
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (status, reply) = send(&self.url, &self.token, Some(message)).await?;
        reply.get("result").cloned().with_context(|| format!("{method} was answered {status}: {reply}"))
    }
}
