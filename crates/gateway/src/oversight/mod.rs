//! What people who look after agents are shown: the agents, their tasks, and figures over time.

mod agents;
mod hand_over;
mod tally;
mod timeline;

use sayso_core::config::Role;
use sayso_core::ids::{PersonId, Tenant};
use sayso_store::Span;

pub use agents::{AgentDetail, AgentSummary, ToolRight};
pub use hand_over::HandOver;
pub use tally::{Counting, Overview, Tally, WAITS};
pub use timeline::{TaskLine, Timeline};

use crate::listings::Circle;
use crate::rows::{Inbox, Kept, pair};
use crate::{Error, Gateway, Human};

const MOST_COUNTED: usize = 100;

/// A person, and which parts of the console have anything for them.
#[derive(Clone, Debug)]
pub struct Viewer {
    pub person: PersonId,
    pub tenant: Tenant,
    /// Their pending requests, counted up to 100.
    pub waiting: usize,
    pub oversees: bool,
    pub reads_evidence: bool,
    pub is_auditor: bool,
    /// Some history that they see was made up.
    pub sees_synthetic: bool,
}

impl Gateway {
    pub async fn viewer(&self, who: &Human) -> Result<Viewer, Error> {
        let (policy, id) = (&self.confirm(who).await?.policy, who.named()?.clone());
        let person = policy.person(&id).ok_or(Error::Unauthenticated("this person is not in the policy in force"))?;
        let inbox = Span::prefix(&pair(&id, ""));
        Ok(Viewer {
            waiting: self.store.read(|reader| reader.count::<Kept<Inbox>>(inbox, MOST_COUNTED)).await?,
            oversees: !Circle::overseen(policy, who).is_empty(),
            reads_evidence: !Circle::readable(policy, who).is_empty(),
            is_auditor: person.roles.contains(&Role::Auditor),
            sees_synthetic: policy.bundle.agents.iter().any(|(agent, it)| it.synthetic && policy.oversees(&id, agent)),
            tenant: person.tenant.clone(),
            person: id,
        })
    }
}
