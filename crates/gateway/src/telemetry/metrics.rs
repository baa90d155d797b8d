//! What this node counts, in Prometheus's terms.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sayso_core::action::Outcome;
use sayso_core::checks::Decision;
use sayso_core::config::Role;
use sayso_core::time::Period;
use sayso_store::Span;

use crate::learning::Unscored;
use crate::rows::{Due, Inbox, Kept, Look, ONLY, Sealed};
use crate::{ActionView, Error, Gateway, Human, MAX_CALLS};

/// Queues are counted up to here.
const MOST_COUNTED: usize = 10_000;

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    calls: Counters,
    call_errors: Counters,
    sendings: Counters,
    outcome_write_failures: Counter,
    call_seconds: Histogram,
    sending_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let (seconds, (calls, call_errors, sendings)) =
            (|| Histogram::new(exponential_buckets(0.00025, 2.0, 19)), Default::default());
        Self {
            calls,
            call_errors,
            sendings,
            outcome_write_failures: Counter::default(),
            call_seconds: seconds(),
            sending_seconds: seconds(),
        }
    }
}

impl Metrics {
    pub fn count_call(&self, answer: &Result<ActionView, Error>, took: Period) {
        let (counters, label) = match answer.as_ref().map(|action| action.decision) {
            Ok(Decision::Allow) => (&self.calls, ("decision", "allow")),
            Ok(Decision::Escalate) => (&self.calls, ("decision", "escalate")),
            Ok(Decision::Deny) => (&self.calls, ("decision", "deny")),
            Err(Error::Overloaded | Error::Stopping) => (&self.call_errors, ("cause", "overload")),
            Err(Error::Store(_)) => (&self.call_errors, ("cause", "store")),
            Err(Error::Internal(_) | Error::Evidence(_)) => (&self.call_errors, ("cause", "internal")),
            Err(_) => (&self.call_errors, ("cause", "caller")),
        };
        counters.get_or_create(&[label]).inc();
        self.call_seconds.observe(Duration::from(took).as_secs_f64());
    }

    pub fn count_outcome_write_failure(&self) {
        self.outcome_write_failures.inc();
    }

    pub fn count_sending(&self, outcome: &Outcome, took: Period) {
        let outcome = match outcome {
            Outcome::Answered { is_error: false, .. } => "succeeded",
            Outcome::Answered { .. } | Outcome::Failed(_) => "failed",
            Outcome::NoEffect(_) => "refused",
            Outcome::Lost(_) => "lost",
            Outcome::Released => "released",
        };
        self.sendings.get_or_create(&[("outcome", outcome)]).inc();
        self.sending_seconds.observe(Duration::from(took).as_secs_f64());
    }
}

impl Gateway {
    /// In the OpenMetrics text format, for an admin of any tenant. It still answers while the store is down.
    pub async fn metrics(&self, who: &Human) -> Result<String, Error> {
        if let Some(person) = &who.person
            && !self.confirm(who).await?.policy.person(person).is_some_and(|it| it.roles.contains(&Role::Admin))
        {
            return Err(Error::Forbidden("metrics are for an admin".into()));
        }
        let (mut registry, own, now) = (Registry::with_prefix("sayso"), &self.metrics, self.now());
        registry.register("calls", "Agents' calls that were answered with an action", own.calls.clone());
        registry.register("call_errors", "Agents' calls that got an error", own.call_errors.clone());
        registry.register("call_seconds", "From a call's arrival to its first answer", own.call_seconds.clone());
        registry.register("sendings", "Calls sent to upstreams", own.sendings.clone());
        registry.register("sending_seconds", "Time at the upstream", own.sending_seconds.clone());
        registry.register(
            "outcome_write_failures",
            "Outcomes that could not be recorded, whose leases were released",
            own.outcome_write_failures.clone(),
        );
        let stored = self.store.read(move |reader| {
            let (sealed, last) = (reader.find::<Sealed>(ONLY)?.unwrap_or_default().tree.size(), reader.last_record()?);
            let pending = reader.count::<Kept<Inbox>>(Span::all(), MOST_COUNTED)?;
            let unscored = reader.count::<Kept<Unscored>>(Due::by("", now), MOST_COUNTED)?;
            Ok::<_, Error>([
                ("records", "Records in the log", last),
                ("records_unsealed", "Records that no checkpoint covers yet", last.saturating_sub(sealed)),
                ("requests_pending", "Requests that wait for a guardian, up to 10000", pending as u64),
                ("runs_unscored", "Actions that wait to be sampled and scored, up to 10000", unscored as u64),
            ])
        });
        let (stored, in_force) = (stored.await.ok(), self.known());
        let failing = self.upstreams.all(&in_force).iter().filter(|it| it.comparison.is_failing()).count();
        let held = in_force.definitions.values().filter(|it| it.changed.is_some()).count();
        let gauges = [
            ("store_up", "Whether the store can be read", u64::from(stored.is_some())),
            (
                "calls_in_progress",
                "Calls in progress at this node",
                (MAX_CALLS - self.calls.available_permits()) as u64,
            ),
            ("upstreams_failing", "Upstreams that did not list their tools", failing as u64),
            ("tools_held", "Tools whose changed definition waits for review", held as u64),
        ];
        for (name, help, value) in gauges.into_iter().chain(stored.into_iter().flatten()) {
            registry.register(name, help, ConstGauge::new(value.cast_signed()));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).map_err(Error::internal)
    }
}
