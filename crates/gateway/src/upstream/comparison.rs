//! Whether an upstream's tools have been compared with those pinned, and when to do so next.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sayso_core::ids::RecordId;
use tokio::time::Instant;

use super::Ailment;

/// Tools are listed again this often, for upstreams that change them without saying so.
const EVERY: Duration = Duration::from_secs(60);
/// After a failure. It doubles each time, up to `EVERY`.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Comparison {
    pub running: tokio::sync::Mutex<()>,
    pub listening: tokio::sync::Mutex<()>,
    /// Counts each reason to think that its tools have changed.
    pub announcements: Arc<AtomicU64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The bundle, and the count of announcements, at the last comparison.
    compared: Option<(RecordId, u64)>,
    failure: Option<Ailment>,
    failures: u32,
    tried: Option<Instant>,
}

impl Comparison {
    pub fn announced(&self) -> u64 {
        self.announcements.load(Ordering::Relaxed)
    }

    pub fn is_current(&self, bundle: RecordId) -> bool {
        self.state.lock().compared.is_some_and(|(under, seen)| under >= bundle && seen == self.announced())
    }

    pub fn is_failing(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    pub fn failure(&self) -> Option<Ailment> {
        self.state.lock().failure.clone()
    }

    /// Whether an attempt that ended since `then` left nothing to try again at once.
    pub fn was_settled_since(&self, then: Instant, bundle: RecordId) -> bool {
        let tried = self.state.lock().tried.is_some_and(|tried| tried >= then);
        tried && (self.is_failing() || self.is_current(bundle))
    }

    pub fn is_due(&self, bundle: RecordId) -> bool {
        let (current, state) = (self.is_current(bundle), self.state.lock());
        let pause = match state.failures.checked_sub(1) {
            Some(earlier) => FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(earlier)).min(EVERY),
            None if current => EVERY,
            None => Duration::ZERO,
        };
        state.tried.is_none_or(|tried| tried.elapsed() >= pause) && self.running.try_lock().is_ok()
    }

    /// Why no call may be sent yet, if that is so.
    pub fn obstacle(&self) -> Option<String> {
        let state = self.state.lock();
        let why = || state.failure.as_ref().map_or("its tools have not been compared yet", |it| &it.why).to_owned();
        state.compared.is_none().then(why)
    }

    /// Logs only a change, since a comparison that fails is tried again and again.
    pub fn note(&self, name: &str, outcome: Result<(RecordId, u64), Ailment>) {
        let mut state = self.state.lock();
        state.tried = Some(Instant::now());
        match outcome {
            Ok(compared) => {
                state.failure.take().inspect(|_| tracing::info!("{name} answers again"));
                (state.compared, state.failures) = (Some(compared), 0);
            }
            Err(ailment) => {
                if state.failure.is_none() {
                    tracing::warn!("{name} did not list its tools: {} ({})", ailment.why, ailment.remedy);
                }
                state.compared.take_if(|(_, seen)| *seen != self.announced());
                (state.failure, state.failures) = (Some(ailment), state.failures.saturating_add(1));
            }
        }
    }
}
