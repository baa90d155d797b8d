//! A replay that runs behind a page. Its progress is a row, so any node can show it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sayso_core::config::Bundle;
use sayso_core::policy::Policy;
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Change, Replay, audited_tenant};
use crate::rows::Look;
use crate::{Error, Gateway, Human};

const CHANGES_KEPT: usize = 100;
const SAVE_EVERY: Duration = Duration::from_millis(500);
const LOST_AFTER: Period = Period::seconds(30);

/// By person: their latest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplayJob {
    pub candidate: String,
    pub updated: Timestamp,
    pub so_far: Replay,
    /// The first 100, without their reasons, which may quote arguments.
    pub changes: Vec<Change>,
    pub is_done: bool,
    pub failure: Option<String>,
}

impl Gateway {
    pub async fn start_replay(&self, who: &Human, candidate: Bundle) -> Result<(), Error> {
        let (in_force, person) = (self.confirm(who).await?, who.named()?.clone());
        audited_tenant(&in_force.policy, who)?;
        let busy = |_| Error::Conflict("another replay is running; try again when it has ended".into());
        let (turn, name) = (self.replaying.clone().try_acquire_owned().map_err(busy)?, candidate.label.clone());
        let problems = Policy::compile(candidate.clone(), 0, &in_force.definitions).problems.clone();
        if !problems.is_empty() {
            return Err(Error::Configuration(problems));
        }
        let job = Arc::new(Mutex::new(ReplayJob {
            candidate: name.unwrap_or_else(|| candidate.hash().to_string()),
            ..Default::default()
        }));
        let (gateway, who, shared) = (self.clone(), who.clone(), job.clone());
        let save = move |gateway: Self| {
            let (job, person) = (shared.lock().clone(), person.clone());
            async move {
                gateway.transact(move |ledger| Ok(ledger.put(&person, ReplayJob { updated: ledger.now, ..job }))).await
            }
        };
        save(self.clone()).await?;
        tokio::spawn(async move {
            let (_turn, noted, stopping) = (turn, job.clone(), gateway.stopping.clone());
            let mut replaying =
                Box::pin(gateway.replay(&who, candidate, Default::default(), None, move |so_far, changes| {
                    let mut job = noted.lock();
                    let room = CHANGES_KEPT - job.changes.len();
                    job.changes.extend(changes.into_iter().take(room).map(|change| Change { reason: None, ..change }));
                    job.so_far = so_far.clone();
                    !stopping.is_cancelled()
                }));
            let ended = loop {
                match tokio::time::timeout(SAVE_EVERY, &mut replaying).await {
                    Ok(ended) => {
                        break ended.and_then(|it| {
                            if gateway.stopping.is_cancelled() { Err(Error::Stopping) } else { Ok(it) }
                        });
                    }
                    Err(_) => _ = save(gateway.clone()).await,
                }
            };
            match ended {
                Ok(replay) => job.lock().so_far = replay,
                Err(error) => job.lock().failure = Some(error.to_string()),
            }
            job.lock().is_done = true;
            let _ = save(gateway.clone()).await;
        });
        Ok(())
    }

    pub async fn last_replay(&self, who: &Human) -> Result<Option<ReplayJob>, Error> {
        let (in_force, person) = (self.confirm(who).await?, who.named()?.clone());
        audited_tenant(&in_force.policy, who)?;
        let mut job = self.store.read(move |reader| reader.find::<ReplayJob>(&person)).await?;
        if let Some(job) = job.as_mut().filter(|job| !job.is_done && self.now() - job.updated > LOST_AFTER) {
            (job.is_done, job.failure) = (true, Some("its node stopped".into()));
        }
        Ok(job)
    }
}
