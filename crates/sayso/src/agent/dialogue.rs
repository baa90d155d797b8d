//! A dialogue with a model, in Chat Completions or in Anthropic's Messages. Data goes in only as a tool's result.

use anyhow::{Result, ensure};
use sayso_core::json::text_at;
use serde_json::{Value, json};

use crate::client::{Client, items};

pub struct Dialogue {
    is_anthropic: bool,
    path: String,
    model: String,
    instructions: String,
    tools: Vec<Value>,
    messages: Vec<Value>,
}

pub struct Thought {
    pub text: String,
    /// What the model thought before it spoke, where the provider shows that.
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub is_cut: bool,
}

pub struct ToolCall {
    pub id: String,
    pub tool: String,
    /// None if the model wrote something other than JSON.
    pub arguments: Option<Value>,
}

impl Dialogue {
    /// `agent` is the gateway's view of it, and `tools` are MCP definitions.
    pub fn new(agent: &Value, instructions: String, tools: &[Value]) -> Self {
        let is_anthropic = text_at(agent, "/kind") == "anthropic";
        let declare = |tool: &Value| {
            let (name, about, schema) =
                (text_at(tool, "/name"), text_at(tool, "/description"), tool.get("inputSchema"));
            match is_anthropic {
                true => json!({"name": name, "description": about, "input_schema": schema}),
                false => {
                    json!({"type": "function", "function": {"name": name, "description": about, "parameters": schema}})
                }
            }
        };
        let path = format!(
            "/models/{}/v1/{}",
            text_at(agent, "/provider"),
            if is_anthropic { "messages" } else { "chat/completions" }
        );
        let (model, tools) = (text_at(agent, "/model").to_owned(), tools.iter().map(declare).collect());
        Self { is_anthropic, path, model, instructions, tools, messages: Vec::new() }
    }

    pub fn say(&mut self, role: &str, words: &str) {
        // Providers refuse an empty message, and some a dialogue that the person does not start.
        if !words.trim().is_empty() && (role == "user" || !self.messages.is_empty()) {
            self.messages.push(json!({"role": role, "content": words}));
        }
    }

    /// Adds a call that the loop made by itself, with its result.
    pub fn recount(&mut self, tool: &str, arguments: &Value, result: String) {
        let id = format!("sayso{:04}", self.messages.len());
        self.messages.push(match self.is_anthropic {
            true => json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": tool, "input": arguments}]}),
            false => {
                let call = json!({"id": id, "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
                json!({"role": "assistant", "content": "", "tool_calls": [call]})
            }
        });
        self.give_results(vec![(id, result)]);
    }

    pub fn give_results(&mut self, results: Vec<(String, String)>) {
        let results = results.into_iter();
        if self.is_anthropic {
            let blocks =
                results.map(|(id, result)| json!({"type": "tool_result", "tool_use_id": id, "content": result}));
            self.messages.push(json!({"role": "user", "content": blocks.collect::<Vec<_>>()}));
        } else {
            self.messages
                .extend(results.map(|(id, result)| json!({"role": "tool", "tool_call_id": id, "content": result})));
        }
    }

    /// It sets no output limit: the gateway gives one that fits the budget.
    pub async fn think(&mut self, client: &Client) -> Result<Thought> {
        let system = (!self.is_anthropic).then(|| json!({"role": "system", "content": self.instructions}));
        let members = [
            ("model", Some(json!(self.model))),
            ("system", self.is_anthropic.then(|| json!(self.instructions))),
            ("messages", Some(system.iter().chain(&self.messages).cloned().collect())),
            ("tools", (!self.tools.is_empty()).then(|| json!(self.tools))),
        ];
        let body = members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let answer = client.post(&self.path, &body).await?;
        let (message, thought) = if self.is_anthropic { from_messages(&answer) } else { from_chat(&answer) };
        ensure!(!thought.calls.is_empty() || !thought.text.trim().is_empty(), "the model answered with nothing");
        self.messages.push(message);
        Ok(thought)
    }
}

fn from_chat(answer: &Value) -> (Value, Thought) {
    let message = answer.pointer("/choices/0/message").cloned().unwrap_or_default();
    let call = |call: &Value| {
        let written = Some(text_at(call, "/function/arguments")).filter(|it| !it.trim().is_empty()).unwrap_or("{}");
        ToolCall {
            id: text_at(call, "/id").into(),
            tool: text_at(call, "/function/name").into(),
            arguments: serde_json::from_str(written).ok(),
        }
    };
    let thought = Thought {
        text: [text_at(&message, "/content"), text_at(&message, "/refusal")].concat(),
        reasoning: text_at(&message, "/reasoning_content").into(),
        calls: items(&message, "/tool_calls").iter().map(call).collect(),
        is_cut: text_at(answer, "/choices/0/finish_reason") == "length",
    };
    (message, thought)
}

fn from_messages(answer: &Value) -> (Value, Thought) {
    let blocks = items(answer, "/content");
    let call = |block: &Value| ToolCall {
        id: text_at(block, "/id").into(),
        tool: text_at(block, "/name").into(),
        arguments: block.get("input").cloned(),
    };
    let thought = Thought {
        text: blocks.iter().map(|block| text_at(block, "/text")).collect(),
        reasoning: blocks.iter().map(|block| text_at(block, "/thinking")).collect(),
        calls: blocks.iter().filter(|block| text_at(block, "/type") == "tool_use").map(call).collect(),
        is_cut: text_at(answer, "/stop_reason") == "max_tokens",
    };
    (json!({"role": "assistant", "content": blocks}), thought)
}
