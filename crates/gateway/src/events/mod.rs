//! What has happened to requests and held actions, for the people concerned and for webhooks.
//!
//! An event names things and never holds what anyone wrote, so there is nothing in it to erase.

mod feed;
mod outcome;

use sayso_core::action::Action;
use sayso_core::ids::{ActionId, AgentId, PersonId, RequestId, TaskId, ToolName};
use sayso_core::policy::Policy;
use sayso_core::request::{Request, RequestKind};
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use feed::{Feed, Feeds};
pub use outcome::OutcomeView;

use crate::ledger::Ledger;
use crate::rows::{Look, Notice, pair};
use crate::{Error, Gateway};

const KEPT: Period = Period::days(7);
const PAGE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Topic {
    #[serde(rename = "request.created")]
    RequestCreated,
    #[serde(rename = "request.resolved")]
    RequestResolved,
    /// The outcome of an approved request's action has changed.
    #[serde(rename = "request.updated")]
    RequestUpdated,
    #[serde(rename = "action.waiting")]
    ActionWaiting,
    #[serde(rename = "action.ended")]
    ActionEnded,
    #[serde(rename = "notice")]
    Notice,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct Happening {
    #[serde(rename = "type")]
    pub topic: Topic,
    pub timestamp: Timestamp,
    pub data: Particulars,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Particulars {
    pub agent: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<RequestKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<ActionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolName>,
    /// The request's or the action's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// A notice's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// By person, then number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Addressed {
    number: u64,
    to: PersonId,
    happening: Happening,
}

/// By number: whose event it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Addressee {
    to: PersonId,
    at: Timestamp,
}

impl Ledger<'_, '_> {
    pub fn announce_request(&mut self, topic: Topic, request: &Request) -> Result<(), Error> {
        let Request { id, kind, agent, action, tool, state, expires, guardian, .. } = request.clone();
        let (request, kind, state, expires) = (Some(id), Some(kind), Some(state.to_string()), Some(expires));
        let data =
            Particulars { agent: Some(agent), request, kind, action, tool, state, expires, ..Default::default() };
        self.announce(topic, &guardian, data)
    }

    pub fn announce_action(&mut self, topic: Topic, action: &Action) -> Result<(), Error> {
        let data = Particulars {
            agent: Some(action.party.agent.clone()),
            action: Some(action.id.clone()),
            task: Some(action.task.clone()),
            tool: Some(action.tool.clone()),
            state: Some(action.state().to_string()),
            ..Particulars::default()
        };
        self.announce(topic, &action.party.person, data)
    }

    pub fn announce_notice(&mut self, Notice { to, agent, task, action, text, .. }: Notice) -> Result<(), Error> {
        let data = Particulars { agent: Some(agent), task: Some(task), action, text: Some(text), ..Default::default() };
        self.announce(Topic::Notice, &to, data)
    }

    fn announce(&mut self, topic: Topic, to: &PersonId, data: Particulars) -> Result<(), Error> {
        let (number, happening) = (self.next_serial()?, Happening { topic, timestamp: self.now, data });
        if !matches!(topic, Topic::RequestUpdated | Topic::ActionWaiting | Topic::Notice) {
            self.post_to_webhooks(&happening)?;
        }
        self.put(&numbered(number), Addressee { to: to.clone(), at: self.now });
        self.put(&pair(to, &numbered(number)), Addressed { number, to: to.clone(), happening });
        Ok(())
    }
}

impl Addressed {
    /// Asked when it is delivered, since a guardian may have been replaced meanwhile.
    fn is_still_theirs(&self, policy: &Policy) -> bool {
        let Particulars { request, agent, .. } = &self.happening.data;
        request.is_none() || agent.as_ref().is_some_and(|agent| policy.is_guardian(&self.to, agent))
    }
}

impl Gateway {
    pub(crate) async fn drop_old_events(&self) -> Result<(), Error> {
        let drop_page = |ledger: &mut Ledger<'_, '_>| {
            let mut old = ledger.list::<Addressee>(Span::all(), PAGE)?;
            old.retain(|(_, event)| ledger.now - event.at > KEPT);
            for (number, Addressee { to, .. }) in &old {
                ledger.delete::<Addressee>(number);
                ledger.delete::<Addressed>(&pair(to, number));
            }
            Ok(old.len())
        };
        while self.transact(drop_page).await? == PAGE {}
        Ok(())
    }
}

fn numbered(number: u64) -> String {
    format!("{number:016x}")
}
