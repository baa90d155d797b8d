//! One node of a cluster delivers and listens, for as long as it renews its lease.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use parking_lot::Mutex;
use sayso_core::config::Channels;
use sayso_core::request::Via;
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::Trouble;
use crate::rows::{Look, ONLY};
use crate::{Error, Gateway};

const TERM: Period = Period::seconds(4);
const RENEW_WITHIN: Period = Period::millis(2500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone, Serialize, Deserialize)]
pub struct Lead {
    node: u64,
    until: Timestamp,
}

pub struct Leading {
    node: u64,
    until: Mutex<Timestamp>,
    /// On SQLite all nodes are on one machine, where a lock shows at once that the last leader is dead.
    lock: Mutex<Option<File>>,
    /// The settings that the listeners were started for. Dropping the guard ends them.
    listeners: Mutex<Option<(Channels, DropGuard)>>,
}

impl Default for Leading {
    fn default() -> Self {
        Self { node: rand::random(), until: Mutex::default(), lock: Mutex::default(), listeners: Mutex::default() }
    }
}

impl Gateway {
    pub(super) fn leads(&self) -> bool {
        self.now() < *self.post.leading.until.lock() && !self.stopping.is_cancelled()
    }

    /// Takes or renews the lease, if there is anything to lead.
    pub(crate) async fn lead(&self) -> Result<(), Error> {
        let (bundle, node) = (&self.known().policy.bundle, self.post.leading.node);
        let is_idle = bundle.channels.is_empty() && bundle.webhooks.is_empty();
        if is_idle || self.now() + RENEW_WITHIN < *self.post.leading.until.lock() {
            return Ok(());
        }
        let is_heir = self.takes_lock();
        let is_free =
            move |lead: Option<Lead>, now| is_heir || lead.is_none_or(|lead| lead.node == node || now >= lead.until);
        if is_free(self.store.read(|reader| reader.find(ONLY)).await?, self.now()) {
            let taking = self.transact(move |ledger| {
                let is_free = is_free(ledger.find(ONLY)?, ledger.now);
                Ok(is_free.then(|| ledger.put(ONLY, Lead { node, until: ledger.now + TERM }).until))
            });
            *self.post.leading.until.lock() = taking.await?.unwrap_or_default();
        }
        Ok(())
    }

    pub(crate) async fn lead_and_listen(&self) -> Result<(), Error> {
        let led = self.lead().await;
        let (channels, mut listeners) = (&self.known().policy.bundle.channels, self.post.leading.listeners.lock());
        listeners.take_if(|(started_for, _)| !self.leads() || started_for != channels);
        if listeners.is_none() && self.leads() {
            let ending = self.stopping.child_token();
            for via in channels.configured() {
                tokio::spawn(ending.clone().run_until_cancelled_owned(self.clone().keep_listening(via)));
            }
            *listeners = Some((channels.clone(), ending.drop_guard()));
        }
        led
    }

    /// Lets another node take over at once.
    pub(crate) async fn resign(&self) -> Result<(), Error> {
        let (node, until) = (self.post.leading.node, std::mem::take(&mut *self.post.leading.until.lock()));
        let _lock = self.post.leading.lock.lock().take();
        if until <= self.now() {
            return Ok(());
        }
        self.transact(move |ledger| {
            if ledger.find::<Lead>(ONLY)?.is_some_and(|lead| lead.node == node) {
                ledger.delete::<Lead>(ONLY);
            }
            Ok(())
        })
        .await
    }

    /// True only at the moment that it gets it.
    fn takes_lock(&self) -> bool {
        let mut held = self.post.leading.lock.lock();
        if held.is_some() || self.settings.shared {
            return false;
        }
        let file = File::options().append(true).create(true).mode(0o600).open(self.settings.data.join("lead.lock"));
        *held = file.ok().filter(|file| file.try_lock().is_ok());
        held.is_some()
    }

    async fn keep_listening(self, via: Via) {
        let mut pause = Duration::ZERO;
        loop {
            while !self.leads() {
                tokio::time::sleep(SHORTEST_PAUSE).await;
            }
            let began = Instant::now();
            let listening = async { self.adapter(via).map_err(Trouble::Down)?.listen(&self).await };
            let ended = tokio::select! {
                ended = listening => ended,
                // A node whose renewal hangs must stop by itself, since another will start.
                () = async { while self.leads() { tokio::time::sleep(SHORTEST_PAUSE).await } } => continue,
            };
            let is_first = pause.is_zero() || began.elapsed() > LONGEST_PAUSE;
            pause = if is_first { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            if let Err(trouble) = &ended {
                self.forget_adapter(via);
                if is_first {
                    tracing::warn!("{via} cannot be heard, and will be tried again: {trouble}");
                }
            }
            tokio::time::sleep(if let Err(Trouble::Wait(wait)) = ended { wait.into() } else { pause }).await;
        }
    }
}
