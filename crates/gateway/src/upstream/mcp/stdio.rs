//! MCP's stdio transport: one supervised child, whose one pair of pipes carries every caller's requests.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sayso_core::config;
use sayso_core::json::Json;
use sayso_core::text::{excerpt, visible};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::message::{Incoming, Listener, Outgoing, cancellation};
use crate::lines::{Line, Lines};
use crate::upstream::child::{Child, Pipes};
use crate::upstream::hidden::Hidden;
use crate::upstream::problem::{Ailment, Problem};
use crate::web::{Failure, MAX_RESULT_BYTES};

/// After a child exits, how long what it has already written is still read.
const DRAIN: Duration = Duration::from_millis(100);
/// A child that cannot start is not started again sooner than this.
const START_PAUSE: Duration = Duration::from_millis(500);
const LAST_WORDS: usize = 5;

pub struct Wire {
    config: config::Upstream,
    base: PathBuf,
    announcements: Arc<AtomicU64>,
    running: Mutex<Option<(Arc<Running>, DropGuard)>>,
}

struct Running {
    outgoing: mpsc::UnboundedSender<(Option<u64>, String)>,
    /// None once it has ended.
    waiting: Mutex<Option<HashMap<u64, Waiting>>>,
    hidden: Hidden,
    announcements: Arc<AtomicU64>,
    /// It has listed its tools, so it may be called.
    ready: AtomicBool,
    /// What it printed while it started. Later output could quote a call's arguments, so none of that is kept.
    last_words: Mutex<Vec<String>>,
    started: Instant,
    gone: CancellationToken,
}

struct Waiting {
    answer: oneshot::Sender<Result<Json, Problem>>,
    listener: Option<Listener>,
    written: bool,
}

/// Forgets a request that its caller has given up on, and cancels it if it is a read.
struct Asked<'a>(&'a Running, &'a Outgoing<'a>, u64);

impl Wire {
    pub fn new(config: &config::Upstream, base: &Path, announcements: Arc<AtomicU64>) -> Self {
        Self { config: config.clone(), base: base.to_owned(), announcements, running: Mutex::default() }
    }

    /// Starts the child unless it is running, and says whether it did.
    pub async fn start(&self) -> Result<bool, Ailment> {
        match self.current() {
            Some(running) if running.waiting.lock().is_some() => return Ok(false),
            Some(ended) => {
                tokio::time::sleep_until(ended.started + START_PAUSE).await;
                ended.gone.cancelled().await;
            }
            None => {}
        }
        let (child, Pipes { input, output, errors, hidden }) = Child::start(&self.config, &self.base)?;
        let ((outgoing, queued), stop) = (mpsc::unbounded_channel(), CancellationToken::new());
        let running = Arc::new(Running {
            outgoing,
            waiting: Mutex::new(Some(HashMap::new())),
            hidden,
            announcements: self.announcements.clone(),
            ready: AtomicBool::new(false),
            last_words: Mutex::default(),
            started: Instant::now(),
            gone: CancellationToken::new(),
        });
        tokio::spawn(running.clone().supervise(child, (input, output, errors), queued, stop.clone()));
        *self.running.lock() = Some((running, stop.drop_guard()));
        Ok(true)
    }

    pub fn mark_ready(&self) {
        self.current().inspect(|running| running.ready.store(true, Ordering::Relaxed));
    }

    pub fn is_busy(&self) -> bool {
        self.current().is_some_and(|running| running.waiting.lock().as_ref().is_some_and(|all| !all.is_empty()))
    }

    /// Returns once no process of it is left.
    pub async fn stop(&self) {
        let Some((running, stop)) = self.running.lock().take() else { return };
        drop(stop);
        running.gone.cancelled().await;
    }

    pub async fn exchange(&self, outgoing: &Outgoing<'_>, id: u64) -> Result<Json, Problem> {
        let not_running = || Problem::Transport(Failure::NeverLeft("its process is not running".into()));
        let running = self.current().filter(|it| outgoing.call.is_none() || it.ready.load(Ordering::Relaxed));
        let (running, (answer, answered)) = (running.ok_or_else(not_running)?, oneshot::channel());
        let waiting = Waiting { answer, listener: outgoing.listener().cloned(), written: false };
        // It may have died of a bad start before the first request came.
        let ended = || {
            if running.ready.load(Ordering::Relaxed) {
                not_running()
            } else {
                running.failed_start("its process ended")
            }
        };
        running.waiting.lock().as_mut().ok_or_else(ended)?.insert(id, waiting);
        let _asked = Asked(&running, outgoing, id);
        let _ = running.outgoing.send((Some(id), outgoing.body(Some(id))));
        match timeout_at(outgoing.deadline, answered).await {
            Ok(Ok(answer)) => answer,
            _ if !running.ready.load(Ordering::Relaxed) => Err(running.failed_start("it did not answer in time")),
            _ => Err(Problem::lost("it did not answer in time")),
        }
    }

    /// With an id, a request whose answer nobody waits for.
    pub fn post(&self, outgoing: &Outgoing<'_>, id: Option<u64>) {
        self.current().map(|running| running.outgoing.send((None, outgoing.body(id))));
    }

    fn current(&self) -> Option<Arc<Running>> {
        self.running.lock().as_ref().map(|(running, _)| running.clone())
    }
}

impl Running {
    async fn supervise(
        self: Arc<Self>,
        mut child: Child,
        (input, output, errors): (ChildStdin, ChildStdout, ChildStderr),
        queued: mpsc::UnboundedReceiver<(Option<u64>, String)>,
        stop: CancellationToken,
    ) {
        let (mut reading, mut noting) = (Box::pin(self.read(output)), tokio::spawn(self.clone().note_errors(errors)));
        let (why, all_read) = tokio::select! {
            () = &mut reading => (timeout(DRAIN, child.exited()).await.unwrap_or_else(|_| "it closed its output".into()), true),
            () = self.write(input, queued) => (timeout(DRAIN, child.exited()).await.unwrap_or_else(|_| "it closed its input".into()), false),
            status = child.exited() => (status, false),
            () = stop.cancelled() => ("it was stopped".to_owned(), true),
        };
        if !all_read {
            let _ = timeout(DRAIN, &mut reading).await;
        }
        let ready = self.ready.load(Ordering::Relaxed);
        if !ready {
            let _ = timeout(DRAIN, &mut noting).await;
        } else if !stop.is_cancelled() {
            tracing::warn!("a stdio upstream's process ended ({why}), and will be started again");
        }
        // A new process may have other tools, so it is compared before its first call.
        self.announcements.fetch_add(1, Ordering::Relaxed);
        let (left, why) = (self.waiting.lock().take(), format!("its process ended ({why})"));
        for Waiting { answer, written, .. } in left.into_iter().flat_map(HashMap::into_values) {
            let _ = answer.send(Err(match written {
                _ if !ready => self.failed_start(&why),
                true => Problem::lost(&why),
                false => Failure::NeverLeft(why.clone()).into(),
            }));
        }
        child.end().await;
        noting.abort();
        self.gone.cancel();
    }

    async fn write(&self, input: ChildStdin, mut queued: mpsc::UnboundedReceiver<(Option<u64>, String)>) {
        let mut input = BufWriter::new(input);
        while let Some((id, mut line)) = queued.recv().await {
            // A request that timed out in the queue has been reported already, and must not run after that.
            if id.is_none_or(|id| self.with(id, |waiting| waiting.written = true).is_some()) {
                line.push('\n');
                if input.write_all(line.as_bytes()).await.is_err() {
                    return;
                }
            }
            if queued.is_empty() && input.flush().await.is_err() {
                return;
            }
        }
    }

    async fn read(&self, output: ChildStdout) {
        let mut lines = Lines::new(output, MAX_RESULT_BYTES);
        while let Some(line) = lines.next().await {
            let bytes = match line {
                Line::Whole(bytes) => bytes,
                Line::TooLong(id) => {
                    let why = format!("its reply is larger than the limit of {} MiB", MAX_RESULT_BYTES >> 20);
                    self.answer(id.and_then(|id| id.parse().ok()), Err(Problem::lost(why)));
                    continue;
                }
            };
            match Incoming::parse(&self.hidden.in_bytes(&bytes), &self.announcements) {
                Incoming::Answer(id, answer) => self.answer(id, answer),
                Incoming::Note(Some(id), note) => _ = self.with(id, |it| it.listener.as_ref().map(|it| it.tell(note))),
                Incoming::Asked(reply) => _ = self.outgoing.send((None, reply)),
                // A log message here belongs to no one call, so it may be about another person's.
                Incoming::Note(None, _) | Incoming::Other => {}
            }
        }
    }

    async fn note_errors(self: Arc<Self>, errors: ChildStderr) {
        let mut lines = Lines::new(errors, 16 * 1024);
        while let Some(line) = lines.next().await {
            if let (Line::Whole(bytes), false) = (line, self.ready.load(Ordering::Relaxed)) {
                let mut words = self.last_words.lock();
                words.push(excerpt(&visible(self.hidden.in_text(&String::from_utf8_lossy(&bytes)).trim()), 200));
                let surplus = words.len().saturating_sub(LAST_WORDS);
                words.drain(..surplus);
            }
        }
    }

    fn answer(&self, id: Option<u64>, answer: Result<Json, Problem>) {
        if let Some(waiting) = id.and_then(|id| self.waiting.lock().as_mut()?.remove(&id)) {
            let _ = waiting.answer.send(answer);
        }
    }

    fn with<T>(&self, id: u64, act: impl FnOnce(&mut Waiting) -> T) -> Option<T> {
        self.waiting.lock().as_mut()?.get_mut(&id).map(act)
    }

    fn failed_start(&self, why: &str) -> Problem {
        let words = self.last_words.lock().join(" / ");
        let why = if words.is_empty() { why.to_owned() } else { format!("{why}, and it printed: {words}") };
        Ailment::new(why, "run its command by hand; here it gets only PATH, HOME and its `env`").into()
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let Self(running, outgoing, id) = *self;
        let left = running.waiting.lock().as_mut().and_then(|waiting| waiting.remove(&id));
        if left.is_some_and(|waiting| waiting.written) && outgoing.call.is_some() && !outgoing.is_side_effect() {
            let notice =
                Outgoing { method: "notifications/cancelled", params: &cancellation(id), call: None, ..*outgoing };
            let _ = running.outgoing.send((None, notice.body(None)));
        }
    }
}
