//! The one commit path, and the only maker of permits.

use std::collections::BTreeSet;
use std::sync::Arc;

use sayso_core::action::Dispatch;
use sayso_core::authority::Party;
use sayso_core::ids::{Scope, TaskId};
use sayso_core::time::Timestamp;
use sayso_store::{Key, Urgency};

use crate::flows::Prepared;
use crate::ledger::{Effects, Ledger};
use crate::rows::{Current, ONLY, Table};
use crate::{Error, Gateway};

/// A call that a transaction wants sent. It is not yet on disk, so nothing accepts it.
pub struct Order {
    pub dispatch: Dispatch,
    pub party: Party,
    pub prepared: Arc<Prepared>,
    pub lease: Timestamp,
    pub task: TaskId,
    /// The task's, for one of Sayso's own tools.
    pub scopes: BTreeSet<Scope>,
}

/// Proof that one action's dispatch is on disk. It cannot be cloned, and sending consumes it.
pub struct Permit(Order);

impl Permit {
    pub fn order(&self) -> &Order {
        &self.0
    }
}

impl Gateway {
    /// Runs `job` as one transaction. Its records, rows and outbox entries are on disk, together, before this returns.
    pub(crate) fn commit<T, F>(
        &self,
        urgency: Urgency,
        mut likely: Vec<Key>,
        job: F,
    ) -> impl Future<Output = Result<(T, Option<Permit>), Error>> + use<'_, T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Ledger<'_, '_>) -> Result<T, Error> + Send + 'static,
    {
        likely.push(Current::key(ONLY));
        let (in_force, clock) = (self.in_force.clone(), self.settings.clock.clone());
        let committing = self.store.transact(urgency, likely, move |transaction| {
            let mut ledger = Ledger::begin(transaction, &in_force, clock())?;
            job(&mut ledger).map(|value| (value, ledger.effects))
        });
        async move {
            let (value, Effects { order, ended, due, notices, has_parcels }) = committing.await?;
            // If this future is dropped first, the sweeper finds the same work in the store.
            ended.iter().for_each(|action| self.watchers.wake(action));
            due.into_iter().for_each(|action| self.attend_soon(action));
            notices.iter().for_each(|notice| tracing::warn!("for {}: {}", notice.to, notice.text));
            if has_parcels {
                self.post.wake();
            }
            Ok((value, order.map(Permit)))
        }
    }

    /// Runs `job` on the current state, then undoes all that it wrote.
    pub(crate) async fn rehearse<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (keep, kept) = tokio::sync::oneshot::channel();
        let undone = self.transact(move |ledger| {
            let _ = keep.send(job(ledger)?);
            Err::<(), _>(Error::internal("it was only a rehearsal"))
        });
        let error = undone.await.err();
        kept.await.map_err(|dropped| error.unwrap_or_else(|| Error::internal(dropped)))
    }

    /// `commit`, for a job that dispatches nothing.
    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        Ok(self.commit(Urgency::Now, Vec::new(), job).await?.0)
    }
}
