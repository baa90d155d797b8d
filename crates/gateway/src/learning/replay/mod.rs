//! Deciding recorded history again, under a candidate bundle. It only reads.
//!
//! One thread reads the log a page at a time (`history.rs`), while another decides (`redecide.rs`).

mod history;
mod job;
mod redecide;

use std::sync::Arc;

use sayso_core::checks::{Check, Decision};
use sayso_core::config::{Bundle, Role};
use sayso_core::ids::{ActionId, AgentId, ToolName};
use sayso_core::money::Totals;
use sayso_core::policy::{Definitions, Policy};
use sayso_core::time::Timestamp;
use serde::{Deserialize, Serialize};

pub use job::ReplayJob;

use crate::evidence::first_from;
use crate::{Error, Gateway, Human};
use history::History;
use redecide::Redecider;

/// Pages that wait between the two threads.
const PAGES_AHEAD: usize = 2;

/// How far a replay has come, and what it has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    pub replayed: u64,
    /// Their arguments were erased, or were secret and are not kept.
    pub unreplayable: u64,
    /// The largest first.
    pub by_rule: Vec<Shift>,
    /// From 0 to 100.
    pub percent: u8,
    /// Some calls were traced under other provenance, screening or classes, and replay has only the recorded traces.
    pub provenance_differs: bool,
}

/// The changes of one kind. `rule` is the check behind the stricter of the two decisions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shift {
    pub from: Decision,
    pub to: Decision,
    pub rule: Option<Check>,
    pub count: u64,
    pub value: Totals,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub action: ActionId,
    pub from: Decision,
    pub to: Decision,
    pub rule: Option<Check>,
    pub at: Timestamp,
    pub agent: AgentId,
    pub tool: ToolName,
    pub value: Option<String>,
    pub reason: Option<String>,
}

impl Gateway {
    /// For an auditor, of their tenant. `each` gets the changes as they are found, and stops the replay by giving `false`.
    ///
    /// `listed` holds definitions for tools that nothing has pinned yet.
    pub async fn replay(
        &self,
        who: &Human,
        candidate: Bundle,
        listed: Definitions,
        since: Option<Timestamp>,
        mut each: impl FnMut(&Replay, Vec<Change>) -> bool + Send + 'static,
    ) -> Result<Replay, Error> {
        let (in_force, mut definitions) = (self.confirm(who).await?, listed);
        let tenant = audited_tenant(&in_force.policy, who)?;
        definitions.extend(in_force.definitions.iter().map(|(key, it)| (key.clone(), it.clone())));
        let policy = Policy::compile(candidate.clone(), 0, &definitions);
        if !policy.problems.is_empty() {
            return Err(Error::Configuration(policy.problems.clone()));
        }
        let mut redecider = Redecider::default();
        let (sender, pages) = std::sync::mpsc::sync_channel(PAGES_AHEAD);
        let deciding = tokio::task::spawn_blocking(move || {
            for page in pages {
                let changes = redecider.take(page);
                if !each(&redecider.so_far, changes) {
                    break;
                }
            }
            redecider.so_far
        });
        let reading = self.store.read(move |reader| {
            let last = reader.last_record()?;
            let first = since.map_or(Ok(1), |since| first_from(reader, since, last + 1))?;
            let mut history = History::new(candidate, definitions, Arc::clone(&in_force), tenant, first..=last);
            while history.next_page(reader)?.is_some_and(|page| sender.send(page).is_ok()) {}
            Ok::<_, Error>(())
        });
        reading.await?;
        Ok(Replay { percent: 100, ..deciding.await.map_err(Error::internal)? })
    }

    /// A time from which there are about `records` records, if there are more than that in all.
    pub async fn start_of_last(&self, records: u64) -> Result<Option<Timestamp>, Error> {
        use crate::rows::Look;
        let first = move |reader: &mut sayso_store::Reader<'_>| {
            let first = reader.last_record()?.checked_sub(records).filter(|first| *first > 0);
            first.map(|id| reader.read(id).map(|record| record.entry.at)).transpose()
        };
        self.store.read(first).await
    }
}

/// None for the operator, who sees all.
fn audited_tenant(policy: &Policy, who: &Human) -> Result<Option<sayso_core::ids::Tenant>, Error> {
    let audited = |id| policy.person(id).filter(|it| it.roles.contains(&Role::Auditor)).map(|it| it.tenant.clone());
    who.person
        .as_deref()
        .map(|id| audited(id).ok_or_else(|| Error::Forbidden("replay is for an auditor".into())))
        .transpose()
}
