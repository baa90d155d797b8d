//! Sayso's flows. Every door calls these functions, and decides nothing itself.
//!
//! To follow one call: `flows/propose.rs` decides and records it, `commit.rs` turns the committed dispatch into a
//! permit, `flows/execute.rs` spends the permit and records the outcome.

mod background;
mod callers;
mod catalog;
mod channels;
mod clock;
mod commit;
mod conversations;
mod error;
mod events;
mod evidence;
mod flows;
mod keys;
mod knowledge;
mod learning;
mod ledger;
mod limits;
pub mod lines;
mod listings;
mod models;
mod oversight;
mod people;
mod pinning;
mod rows;
mod settings;
mod sign_in;
mod telemetry;
mod upstream;
mod views;
mod watchers;
pub mod web;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use sayso_core::ids::ActionId;
use sayso_core::time::Timestamp;
use sayso_store::Store;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use callers::{AgentCaller, Bearer, Human, TokenKind, TokenView};
pub use catalog::{Applied, Examined, Review, ToolView};
pub use channels::{CardPage, Turn};
pub use conversations::MessageView;
pub use error::Error;
pub use events::{Feed, Happening};
pub use evidence::{
    CaseReport, EXPORT_MANIFEST, ErasedDocument, ErasedRecord, Erasure, Filter, Found, Manifest, RelatedTask,
    RestoreReport, Story, Subject, Told, migrate, restore, restore_in_place,
};
pub use flows::{Asker, Explanation, NewPermission, PermissionView, Replied, Resolution, Status, Wish};
pub use keys::create_private_folder;
pub use knowledge::{DocumentView, NewChunk, NewDocument};
pub use learning::{
    AdviceView, Change, Drift, Finding, LayerAgreement, Rehearsal, Replay, ReplayJob, RunList, RunView, Shift,
    WrittenCase,
};
pub use limits::{MAX_CALLS, MAX_CALLS_PER_TOKEN};
pub use models::{AgentView, Sent};
pub use oversight::{AgentDetail, AgentSummary, Overview, Tally, TaskLine, Timeline, ToolRight, Viewer, WAITS};
pub use people::{IdentityView, NewVerification, Started, Whose};
pub use rows::{Notice, TABLES};
pub use sayso_store::{Backend, Changes, Connect, Database, Error as StoreError, Key, Opened, Span};
pub use settings::{Clock, Settings, system_clock};
pub use sign_in::{Login, ResourceMetadata, Session};
pub use upstream::{Ailment, Catalog, ERROR_META, Listener, Note, header_text, read_document};
pub use views::{ActionView, CardView, CheckView, OpenedTask, RequestView, TaskView};

/// A handle on one node of a deployment. Cheap to clone.
#[derive(Clone)]
pub struct Gateway(Arc<Node>);

pub struct Node {
    settings: Settings,
    started: Timestamp,
    store: Store,
    /// `settings.clock` reads it too.
    clock: Arc<clock::TrustedClock>,
    signer: Arc<evidence::TreeSigner>,
    /// Why the log cannot be sealed, while it cannot.
    evidence_error: Mutex<Option<Error>>,
    /// Held while this node waits to take over calls whose leases have expired.
    takeover_lock: Arc<tokio::sync::Mutex<()>>,
    /// What was in force at this node's last transaction. Each transaction checks that it still is.
    in_force: Arc<RwLock<Arc<catalog::InForce>>>,
    bearers: callers::Cache,
    upstreams: upstream::Upstreams,
    watchers: watchers::Watchers,
    post: channels::Post,
    feeds: events::Feeds,
    library: knowledge::Library,
    providers: models::Providers,
    identity_provider: sign_in::Provider,
    sign_ins: limits::SignIns,
    metrics: telemetry::Metrics,
    tracer: telemetry::Tracer,
    /// One replay at a time for the console.
    replaying: Arc<Semaphore>,
    /// The actions that this node is sending, with the ends of their leases.
    sending: Mutex<HashMap<ActionId, Timestamp>>,
    attending: Mutex<std::collections::HashSet<ActionId>>,
    /// Outbox entries whose lasting failure has been logged.
    stuck: Mutex<std::collections::HashSet<ActionId>>,
    sealing: tokio::sync::Mutex<()>,
    /// The size of the last checkpoint that this node pushed.
    pushed: AtomicU64,
    calls: Arc<Semaphore>,
    /// A command-line process shares the store with the server, but leaves the outbox to it.
    serving: AtomicBool,
    stopping: CancellationToken,
    work: TaskTracker,
}

impl Gateway {
    /// Assembles a node that has not run a transaction yet. `evidence/open.rs` has the public constructor.
    fn new(mut settings: Settings, store: Store, keys: keys::Keys, mark_file: evidence::MarkFile) -> Self {
        let mark_file = Arc::new(mark_file);
        store.set_guard(mark_file.clone());
        let clock = Arc::new(clock::TrustedClock::new(&settings, store.database_clock()));
        let trusted_clock = clock.clone();
        settings.clock = Arc::new(move || trusted_clock.now());
        Self(Arc::new(Node {
            clock,
            signer: Arc::new(evidence::TreeSigner::new(mark_file)),
            evidence_error: Default::default(),
            takeover_lock: Default::default(),
            store,
            started: (settings.clock)(),
            in_force: Arc::new(RwLock::new(Arc::new(catalog::InForce::nothing(keys)))),
            bearers: Default::default(),
            upstreams: upstream::Upstreams::new(&settings),
            watchers: Default::default(),
            post: Default::default(),
            feeds: Default::default(),
            library: Default::default(),
            providers: Default::default(),
            identity_provider: Default::default(),
            sign_ins: Default::default(),
            metrics: Default::default(),
            tracer: Default::default(),
            replaying: Arc::new(Semaphore::new(1)),
            sending: Default::default(),
            attending: Default::default(),
            stuck: Default::default(),
            sealing: Default::default(),
            pushed: Default::default(),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            serving: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            work: TaskTracker::new(),
            settings,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }
}

impl std::ops::Deref for Gateway {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}
