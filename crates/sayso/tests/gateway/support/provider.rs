//! A model provider that answers from a script.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Service;

pub struct Provider {
    pub service: Service,
    script: Arc<Mutex<VecDeque<Response>>>,
}

impl Provider {
    /// Past the end of its script it says "hello", for 20 tokens of input and 380 of output or its limit.
    pub async fn start() -> Self {
        let script = Arc::new(Mutex::new(VecDeque::new()));
        let next = script.clone();
        let service = Service::start(move |seen| {
            let limit = serde_json::from_str::<Value>(&seen.body).unwrap()["max_completion_tokens"].as_u64();
            let mut usual = saying("hello");
            usual["usage"]["completion_tokens"] = limit.unwrap_or(380).min(380).into();
            std::future::ready(next.lock().pop_front().unwrap_or_else(|| Json(usual).into_response()))
        });
        Self { service: service.await, script }
    }

    /// `main` is OpenAI's kind and `claude` is Anthropic's.
    pub fn tables(&self) -> String {
        let table = |name: &str, kind: &str, prices: &str| {
            format!(
                "[models.{name}]\nkind = '{kind}'\nurl = '{}/v1'\nkey = 'the-provider-key'\nprices.small = {{ input = '1 USD', output = '4 USD'{prices} }}\n",
                self.service.url
            )
        };
        table("main", "openai", ", cache_read = '0.25 USD'") + &table("claude", "anthropic", "") + "# more"
    }

    pub fn then(&self, answer: impl IntoResponse) {
        self.script.lock().push_back(answer.into_response());
    }

    /// The next answer is a stream of what the test sends. It ends when the sender is dropped.
    pub fn then_stream(&self) -> mpsc::UnboundedSender<String> {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
            pieces.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>))
        }));
        self.then(([("content-type", "text/event-stream")], body));
        sender
    }

    pub fn asked(&self) -> Vec<Value> {
        self.service.seen().iter().map(|seen| serde_json::from_str(&seen.body).unwrap()).collect()
    }
}

pub fn saying(words: &str) -> Value {
    json!({"choices": [{"message": {"role": "assistant", "content": words}}], "usage": {"prompt_tokens": 20, "completion_tokens": 380}})
}

pub fn calling(words: &str, tool: &str, arguments: &Value) -> Value {
    let mut answer = saying(words);
    answer["choices"][0]["message"]["tool_calls"] =
        json!([{"id": "c1", "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}}]);
    answer
}
