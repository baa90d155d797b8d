//! Speaking MCP to the HTTP door, message by message.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Task, World, answer, ok};

pub const STDIO_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/support/stdio-server.sh");

/// The data of a response's events, as they arrive.
pub struct Events(pub reqwest::Response, pub String);

impl World {
    /// In the era with a handshake.
    pub fn mcp_request(&self, task: &Task, path: &str, method: &str, params: Value) -> reqwest::RequestBuilder {
        let message = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        self.request("POST", path, &task.token).header("accept", "application/json, text/event-stream").json(&message)
    }

    pub async fn mcp(&self, task: &Task, method: &str, params: Value) -> Value {
        ok(answer(self.mcp_request(task, "/mcp", method, params)).await)
    }

    pub fn stateless(
        &self,
        task: &Task,
        method: &str,
        mut params: Value,
        capabilities: Value,
    ) -> reqwest::RequestBuilder {
        let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()).unwrap_or("").to_owned();
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities;
        let request = self.mcp_request(task, "/mcp", method, params).header("mcp-protocol-version", "2026-07-28");
        request.header("mcp-method", method).header("mcp-name", name)
    }

    pub async fn tool_names(&self, task: &Task, path: &str) -> Vec<String> {
        let listed = ok(answer(self.mcp_request(task, path, "tools/list", json!({}))).await);
        listed["result"]["tools"].as_array().unwrap().iter().map(|tool| super::text(&tool["name"]).to_owned()).collect()
    }
}

impl Events {
    pub async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(response, String::new())
    }

    /// The whole text of the next event that has data. None when the stream ends.
    pub async fn next_event(&mut self) -> Option<String> {
        loop {
            while let Some((event, rest)) = self.1.clone().split_once("\n\n") {
                self.1 = rest.to_owned();
                if event.contains("data: ") {
                    return Some(event.to_owned());
                }
            }
            let chunk = tokio::time::timeout(Duration::from_secs(30), self.0.chunk()).await.unwrap().ok()??;
            self.1.push_str(std::str::from_utf8(&chunk).unwrap());
        }
    }

    pub async fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_str(self.next_event().await?.split_once("data: ")?.1.lines().next()?).unwrap())
    }
}
