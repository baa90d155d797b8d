//! What a serving node does by itself, and how it stops.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use sayso_core::action::{Action, ActionState, LEASE};
use sayso_core::ids::ActionId;
use sayso_core::time::{Period, Timestamp};
use sayso_store::{Reader, Span, Urgency};

use crate::callers::Token;
use crate::channels::{Parcel, Posted, Queued};
use crate::clock::are_close;
use crate::conversations::Said;
use crate::flows::RepeatGuard;
use crate::people::{Binding, Sender, Verification};
use crate::rows::{Deadline, Due, Kept, Look, Notice, ONLY, Probed, Table};
use crate::{Error, Gateway};

/// Often, since every sync waits while it has the disk.
const UPKEEP_EVERY: Duration = Duration::from_millis(15);
const SWEEP_EVERY: Duration = Duration::from_millis(100);
const LEAD_EVERY: Duration = Duration::from_millis(200);
const INDEX_EVERY: Duration = Duration::from_secs(1);
const SEAL_EVERY: Duration = Duration::from_millis(300);
const SCORE_EVERY: Duration = Duration::from_millis(500);
const FRESHEN_EVERY: Duration = Duration::from_secs(20);
const RETAIN_EVERY: Duration = Duration::from_secs(600);
const SUPERVISE_EVERY: Duration = Duration::from_millis(250);
const RENEW_EVERY: Duration = Duration::from_millis(500);
const RENEW_WITHIN: Period = Period::seconds(4);
const CLOCK_READ_INTERVAL: Duration = Duration::from_secs(5);
/// This many of the latest records may have been written under the clock jump that they are to reveal.
const UNTRUSTED_RECORD_COUNT: u64 = 1000;
const TAKEOVER_PROBE_COUNT: usize = 3;
const DUE_PER_SWEEP: usize = 512;
/// How long stopping waits for calls that are out. What is left is taken over by lease.
const DRAIN: Duration = Duration::from_secs(30);

struct DueActions {
    pending: Vec<ActionId>,
    /// Running actions.
    expired_leases: Vec<ActionId>,
}

impl Gateway {
    /// Starts working the outbox and the channels, sealing the log and applying retention.
    pub fn start(&self) {
        self.serving.store(true, Ordering::Relaxed);
        self.repeat("the sweep", SWEEP_EVERY, async |gateway| {
            let DueActions { pending, expired_leases } = gateway.due().await?;
            pending.into_iter().for_each(|action| gateway.attend_soon(action));
            gateway.spawn_takeover(expired_leases);
            Ok(())
        });
        if self.settings.shared {
            self.repeat("reading the database's clock", CLOCK_READ_INTERVAL, async |gateway| {
                gateway.acquire_write_lock().await?;
                gateway.clock.check_skew()
            });
        }
        self.repeat("guarding overdue calls", RENEW_EVERY, async |gateway| gateway.guard_overdue_calls().await);
        self.repeat("leading", LEAD_EVERY, async |gateway| gateway.lead_and_listen().await);
        self.repeat("delivery", Duration::ZERO, async |gateway| {
            let _ = tokio::time::timeout(SWEEP_EVERY, gateway.post.woken()).await;
            gateway.deliveries().await?.into_iter().for_each(|delivery| _ = gateway.work.spawn(delivery));
            Ok(())
        });
        self.repeat("passing on events", SWEEP_EVERY, async |gateway| gateway.pass_on_events().await);
        self.repeat("indexing", INDEX_EVERY, async |gateway| gateway.indexed().await.map(drop));
        self.repeat("refreshing guardians", FRESHEN_EVERY, async |gateway| gateway.freshen_guardians().await);
        self.repeat("tidying", RETAIN_EVERY, async |gateway| gateway.tidy().await);
        self.repeat("sealing", SEAL_EVERY, async |gateway| {
            gateway.seal().await?;
            gateway.summarise_index().await
        });
        self.repeat("scoring", SCORE_EVERY, async |gateway| {
            // Calls come first: while any is in progress, one small batch is scored between pauses.
            while gateway.score_due().await? && gateway.calls.available_permits() == crate::MAX_CALLS {}
            Ok(())
        });
        self.repeat("exporting spans", INDEX_EVERY, async |gateway| gateway.export_spans().await);
        self.repeat("upkeep", UPKEEP_EVERY, async |gateway| Ok(gateway.store.keep_up().await?));
        self.repeat("retention", RETAIN_EVERY, async |gateway| gateway.apply_retention().await.map(drop));
        self.repeat("pushing checkpoints", Duration::from(self.settings.push_every).max(SEAL_EVERY), async |gateway| {
            gateway.push_checkpoint().await
        });
        self.repeat("supervising upstreams", SUPERVISE_EVERY, async |gateway| {
            gateway.supervise();
            Ok(())
        });
        // Leases outlast the other loops: a call that is still out while the node stops is still its own.
        let gateway = self.clone();
        tokio::spawn(async move { gateway.keep_leases().await });
    }

    /// Does all that is due now, to its end. A started gateway does this by itself.
    pub async fn sweep(&self) -> Result<(), Error> {
        self.renew_leases().await?;
        self.guard_overdue_calls().await?;
        self.freshen_guardians().await?;
        let DueActions { pending, expired_leases } = self.due().await?;
        join_all(pending.into_iter().chain(expired_leases).map(|action| self.clone().attend(action))).await;
        self.lead().await?;
        while !join_all(self.deliveries().await?).await.is_empty() {}
        self.pass_on_events().await
    }

    /// Drops the rows that can no longer matter. A started gateway does this by itself.
    pub async fn tidy(&self) -> Result<(), Error> {
        let now = self.get_deletion_time().await?;
        self.drop_spent(now, Parcel::is_spent).await?;
        self.drop_spent(now, Posted::is_spent).await?;
        self.drop_spent(now, Sender::is_spent).await?;
        self.drop_spent(now, Verification::is_spent).await?;
        self.drop_spent(now, Binding::is_spent).await?;
        self.drop_spent(now, Queued::is_spent).await?;
        self.drop_spent(now, Token::is_spent).await?;
        self.drop_spent(now, Notice::is_spent).await?;
        self.drop_spent(now, RepeatGuard::is_expired).await?;
        if let Some(period) = self.settings.retention {
            self.drop_spent(now, move |said: &Said, now| now - said.at > period).await?;
        }
        if are_close(now, self.now()) { self.drop_old_events().await } else { Ok(()) }
    }

    /// Fails unless a write can be committed, the policy loads, the log can be sealed and the clock agrees with the database's.
    pub async fn check_readiness(&self) -> Result<(), Error> {
        self.transact(|ledger| Ok(_ = ledger.put(ONLY, Probed(ledger.now)))).await?;
        self.clock.check_skew()?;
        if let Some(policy_error) = self.get_policy_error() {
            return Err(Error::Conflict(policy_error));
        }
        self.evidence_error.lock().clone().map_or(Ok(()), Err)
    }

    /// Returns the time that ages are measured against for deletion. It ignores a brief forward jump of the clock.
    pub(crate) async fn get_deletion_time(&self) -> Result<Timestamp, Error> {
        self.acquire_write_lock().await?;
        let log_time = self.store.read(|reader| {
            let id = reader.last_record()?.saturating_sub(UNTRUSTED_RECORD_COUNT).max(1);
            reader.read(id).map(|record| record.entry.at)
        });
        self.clock.get_deletion_time(log_time.await?)
    }

    /// Refuses new calls, and ends the waits of those who watch an action.
    pub fn begin_stopping(&self) {
        self.stopping.cancel();
    }

    /// Lets the calls that are out finish and be recorded, then seals the log.
    pub async fn stop(&self) -> Result<(), Error> {
        self.begin_stopping();
        self.work.close();
        if tokio::time::timeout(DRAIN, self.work.wait()).await.is_err() {
            tracing::warn!(
                "{} calls were still out; another node, or the next start, takes them over",
                self.work.len()
            );
        }
        self.upstreams.stop().await;
        let _ = self.export_spans().await;
        self.resign().await?;
        self.seal().await?;
        self.push_checkpoint().await
    }

    /// Ends when the gateway begins to stop.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// The actions that need attention. It also notices what other processes have decided or applied.
    async fn due(&self) -> Result<DueActions, Error> {
        let (watched, now) = (self.watchers.watched(), self.now());
        let (due, overdue, ended, current) = (self.store)
            .read(move |reader| {
                let due = list_due_actions(reader, now)?;
                let overdue = reader.list::<Deadline>(Due::by("", now), DUE_PER_SWEEP)?;
                let actions = reader.get_many::<Kept<Action>>(watched.iter().map(|id| &**id))?.into_iter().flatten();
                let ended: Vec<_> =
                    actions.filter(|action| !action.state().is_open()).map(|action| action.0.id).collect();
                Ok::<_, Error>((due, overdue, ended, reader.find(ONLY)?))
            })
            .await?;
        ended.iter().for_each(|action| self.watchers.wake(action));
        self.caught_up_with(current).await?;
        if !overdue.is_empty() {
            // Listed again, because only a transaction has just read the database's clock.
            self.transact(|ledger| {
                let overdue = ledger.list::<Deadline>(Due::by("", ledger.now), DUE_PER_SWEEP)?;
                overdue.iter().try_for_each(|(_, Deadline(id))| ledger.expire(id))
            })
            .await?;
        }
        Ok(due)
    }

    /// Takes over `actions` unless their nodes renew the leases first.
    ///
    /// A lease also expires when a frozen node holds the write lock and so blocks the renewal. The lock is granted in
    /// order of arrival, so a healthy node has renewed by the time that this one has been granted it several times.
    fn spawn_takeover(&self, actions: Vec<ActionId>) {
        if actions.is_empty() {
            return;
        }
        let Ok(takeover_guard) = self.takeover_lock.clone().try_lock_owned() else { return };
        let gateway = self.clone();
        tokio::spawn(async move {
            let _takeover_guard = takeover_guard;
            for probe_index in 0..TAKEOVER_PROBE_COUNT {
                if probe_index > 0 {
                    tokio::time::sleep(RENEW_EVERY).await;
                }
                if gateway.acquire_write_lock().await.is_err() {
                    return;
                }
            }
            actions.into_iter().for_each(|action| gateway.attend_soon(action));
        });
    }

    /// Runs an empty transaction, which also reads the database's clock.
    async fn acquire_write_lock(&self) -> Result<(), Error> {
        self.store.transact(Urgency::Now, Vec::new(), |_| Ok(())).await
    }

    pub(crate) async fn keep_leases(&self) {
        while !(self.work.is_closed() && self.work.is_empty()) {
            tokio::time::sleep(RENEW_EVERY).await;
            let _ = self.renew_leases().await;
        }
    }

    async fn renew_leases(&self) -> Result<(), Error> {
        let soon = self.now() + RENEW_WITHIN;
        let ending: Vec<_> =
            self.sending.lock().iter().filter(|(_, lease)| **lease < soon).map(|(id, _)| id.clone()).collect();
        if ending.is_empty() {
            return Ok(());
        }
        let renewing = ending.clone();
        let lease = self.commit(Urgency::First, Vec::new(), move |ledger| {
            for id in renewing {
                let mut action: Action = ledger.load(&id)?;
                if action.state() == ActionState::Running {
                    action.due = Some(ledger.now + LEASE);
                    ledger.save_action(action)?;
                }
            }
            Ok(ledger.now + LEASE)
        });
        let (lease, mut sending) = (lease.await?.0, self.sending.lock());
        ending.iter().for_each(|id| sending.get_mut(id).into_iter().for_each(|held| *held = lease));
        Ok(())
    }

    async fn drop_spent<T: Table>(
        &self,
        now: Timestamp,
        is_spent: impl Fn(&T, Timestamp) -> bool + Copy + Send + 'static,
    ) -> Result<(), Error> {
        let mut rest = Span::all();
        loop {
            let mut page = self.store.read(move |reader| reader.list::<T>(rest, DUE_PER_SWEEP)).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            rest = Span::all().after(last);
            page.retain(|(_, row)| is_spent(row, now));
            if page.is_empty() {
                continue;
            }
            let dropping = self.transact(move |ledger| {
                for (key, _) in page {
                    if ledger.find(&key)?.is_some_and(|row| is_spent(&row, now)) {
                        ledger.delete::<T>(&key);
                    }
                }
                Ok(())
            });
            dropping.await?;
        }
    }

    fn repeat<F>(&self, name: &'static str, pause: Duration, chore: impl Fn(Self) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), Error>> + Send,
    {
        let gateway = self.clone();
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let mut failing = false;
            loop {
                let outcome = chore(gateway.clone()).await;
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::error!("{name} failed, and will be tried again: {error}");
                }
                failing = outcome.is_err();
                tokio::time::sleep(pause).await;
            }
        }));
    }
}

fn list_due_actions(reader: &mut Reader<'_>, now: Timestamp) -> Result<DueActions, Error> {
    let entries = reader.list::<Due>(Due::by("", now), DUE_PER_SWEEP)?;
    let actions = reader.get_many::<Kept<Action>>(entries.iter().map(|(_, Due(id))| &**id));
    // One unreadable row must not block the others, and attending to its action logs the error.
    let running: HashSet<ActionId> = match actions {
        Err(sayso_store::Error::Damaged(_)) => HashSet::new(),
        actions => (actions?.into_iter().flatten())
            .filter(|action| action.state() == ActionState::Running)
            .map(|action| action.0.id)
            .collect(),
    };
    let (expired_leases, pending) = entries.into_iter().map(|(_, Due(id))| id).partition(|id| running.contains(id));
    Ok(DueActions { pending, expired_leases })
}
