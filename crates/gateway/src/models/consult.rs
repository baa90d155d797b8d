//! One question of Sayso's own to a model, for screening or judging. The model is given no tool.

use http::{HeaderMap, HeaderName, HeaderValue};
use sayso_core::config::{Bundle, ProviderKind};
use sayso_core::metering::{Api, Reading, Usage};
use serde_json::{Value, json};

use super::{Sent, whole};
use crate::Gateway;
use crate::web::Failure;

/// In tokens.
pub const LONGEST_ANSWER: u64 = 1000;

impl Gateway {
    /// A request that the provider refuses counts as one that never left, since neither is charged for.
    pub(crate) async fn consult(
        &self,
        bundle: &Bundle,
        model: &str,
        instructions: Option<&str>,
        question: &str,
    ) -> Result<(String, Option<Usage>), Failure> {
        let (_, provider, model) = bundle.model_of("", Some(model)).map_err(Failure::NeverLeft)?;
        let asked = json!({"role": "user", "content": question});
        let (api, body, answer) = match provider.kind {
            ProviderKind::Openai => {
                let system = instructions.map(|text| json!({"role": "system", "content": text}));
                let messages: Vec<_> = system.into_iter().chain([asked]).collect();
                let body = json!({"model": model, "max_completion_tokens": LONGEST_ANSWER, "messages": messages});
                (Api::Chat, body, "/choices/0/message/content")
            }
            ProviderKind::Anthropic => {
                let members =
                    [("model", json!(model)), ("max_tokens", json!(LONGEST_ANSWER)), ("messages", json!([asked]))];
                let system = instructions.map(|text| ("system", json!(text)));
                (Api::Messages, members.into_iter().chain(system).collect(), "/content/0/text")
            }
        };
        let version = (HeaderName::from_static("anthropic-version"), HeaderValue::from_static("2023-06-01"));
        let sent = Sent { headers: &HeaderMap::from_iter([version]), query: None, body: &body.to_string() };
        let response = self.ask_provider(provider, api.path(), sent).await?;
        if !response.status().is_success() {
            return Err(Failure::NeverLeft(format!("its provider said {}", response.status())));
        }
        let (body, mut reading) = (whole(response.into_body()).await?, Reading::new(api));
        reading.body(&body);
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok((
            body.pointer(answer).and_then(Value::as_str).unwrap_or_default().to_owned(),
            reading.report().map(|report| report.total()),
        ))
    }
}
