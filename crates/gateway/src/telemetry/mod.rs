//! Metrics and traces. Neither holds an argument, a result or a person's name.

mod metrics;
mod traces;

pub use metrics::Metrics;
pub use traces::Tracer;
