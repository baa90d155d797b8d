//! One OpenTelemetry span for each call, sent to a collector as OTLP/HTTP JSON.

use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use sayso_core::action::ActionState;
use sayso_core::call::Proposal;
use sayso_core::config::Share;
use sayso_core::ids::AgentId;
use sayso_core::time::Timestamp;
use sayso_core::traceparent::TraceParent;
use serde_json::{Value, json};

use crate::settings::reveal;
use crate::web::Transport;
use crate::{ActionView, Error, Gateway};

/// Past this, spans are dropped. A collector never holds up a call.
const MAX_QUEUED: usize = 16_384;
const SPANS_PER_EXPORT: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(5);
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

#[derive(Default)]
pub struct Tracer(Mutex<Vec<Span>>);

pub struct Span {
    own: TraceParent,
    parent: Option<u64>,
    agent: AgentId,
    began: Timestamp,
    ended: Timestamp,
    /// Without its result and its reason.
    action: Option<ActionView>,
}

impl Gateway {
    /// Makes the call's span the parent of the upstream's. With no collector, the caller's `traceparent` passes as it is.
    pub(crate) fn begin_span(&self, proposal: &mut Proposal, agent: &AgentId) -> Option<Box<Span>> {
        let (share, parent) = (self.settings.traces.as_ref()?.share.unwrap_or(Share::ALL), proposal.traceparent);
        if !parent.map_or_else(|| share.includes(rand::random()), |parent| parent.is_sampled) {
            return None;
        }
        let trace = parent.map_or_else(|| rand::random_range(1..=u128::MAX), |parent| parent.trace);
        let own = *proposal.traceparent.insert(TraceParent {
            trace,
            span: rand::random_range(1..=u64::MAX),
            is_sampled: true,
        });
        let (parent, began) = (parent.map(|parent| parent.span), self.now());
        Some(Box::new(Span { own, parent, agent: agent.clone(), began, ended: began, action: None }))
    }

    pub(crate) fn end_span(&self, span: Box<Span>, answer: &Result<ActionView, Error>) {
        let action = answer.as_ref().ok().map(|action| ActionView { result: None, reason: None, ..action.clone() });
        let mut queued = self.tracer.0.lock();
        if queued.len() < MAX_QUEUED {
            queued.push(Span { ended: self.now(), action, ..*span });
        }
    }

    /// A started gateway does this by itself.
    pub async fn export_spans(&self) -> Result<(), Error> {
        let spans = std::mem::take(&mut *self.tracer.0.lock());
        let Some(traces) = self.settings.traces.as_ref().filter(|_| !spans.is_empty()) else { return Ok(()) };
        let transport = Transport::new(&traces.url).map_err(Error::Invalid)?;
        let url = format!("{}/v1/traces", traces.url.as_str().trim_end_matches('/').trim_end_matches("/v1/traces"));
        for spans in spans.chunks(SPANS_PER_EXPORT) {
            let mut request = Request::post(&url).header(CONTENT_TYPE, "application/json");
            for (name, secret) in &traces.headers {
                request = request.header(name, reveal(secret, &self.settings.base)?);
            }
            let scope = json!({"name": "sayso", "version": env!("CARGO_PKG_VERSION")});
            let body = json!({"resourceSpans": [{
                "resource": {"attributes": [attribute("service.name", "sayso")]},
                "scopeSpans": [{"scope": scope, "spans": spans.iter().map(Span::encode).collect::<Vec<_>>()}],
            }]});
            let (head, _) = transport.fetch(request, body.to_string(), TIMEOUT).await.map_err(Error::internal)?;
            if !head.status.is_success() {
                return Err(Error::Provider(format!("the collector answered {}", head.status)));
            }
        }
        Ok(())
    }
}

impl Span {
    fn encode(&self) -> Value {
        let action = self.action.as_ref();
        let tool = action.map(|action| &*action.tool).filter(|tool| !tool.is_empty());
        let error = match action.map(|action| action.state) {
            None => Some("gateway_error"),
            Some(ActionState::Failed | ActionState::Unknown) => Some("tool_error"),
            Some(_) => None,
        };
        let attributes = [
            ("gen_ai.operation.name", Some("execute_tool".to_owned())),
            ("gen_ai.tool.name", tool.map(str::to_owned)),
            ("gen_ai.agent.id", Some(self.agent.to_string())),
            ("error.type", error.map(str::to_owned)),
            ("sayso.action", action.map(|it| it.id.to_string())),
            ("sayso.task", action.map(|it| it.task.to_string())),
            ("sayso.decision", action.map(|it| it.decision.to_string())),
            ("sayso.rule", action.and_then(|it| Some(it.rule?.to_string()))),
            ("sayso.state", action.map(|it| it.state.to_string())),
        ];
        let attributes: Vec<_> =
            attributes.into_iter().filter_map(|(key, value)| Some(attribute(key, &value?))).collect();
        json!({
            "traceId": format!("{:032x}", self.own.trace),
            "spanId": format!("{:016x}", self.own.span),
            "parentSpanId": self.parent.map_or_default(|span| format!("{span:016x}")),
            "name": format!("tools/call {}", tool.unwrap_or_default()).trim_end(),
            "kind": KIND_SERVER,
            "startTimeUnixNano": format!("{}000", self.began.micros()),
            "endTimeUnixNano": format!("{}000", self.ended.micros()),
            "attributes": attributes,
            "status": {"code": error.map_or(0, |_| STATUS_ERROR)},
        })
    }
}

fn attribute(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}
