//! What is in force: the bundle, and the tool definitions pinned from the upstreams.

mod activation;
mod review;

use std::sync::Arc;

use sayso_core::config::{self, Bundle};
use sayso_core::ids::{PersonId, ToolName, UpstreamName};
use sayso_core::policy::{Definition, Definitions, Policy, ToolKind};
use sayso_store::Span;
use serde::Serialize;

pub use activation::Applied;
pub use review::Review;

use crate::keys::{Generation, Keys};
use crate::ledger::Ledger;
use crate::oversight::HandOver;
use crate::people::Contact;
use crate::rows::{Current, Look, ONLY, Pinned, WholeBundle};
use crate::sign_in::Staff;
use crate::upstream::{Ailment, Listing};
use crate::{Error, Gateway};

pub struct InForce {
    pub current: Current,
    pub policy: Policy,
    pub keys: Arc<Keys>,
    pub definitions: Arc<Definitions>,
}

pub struct Examined {
    pub tools: Listing,
    /// An API's operations that cannot be offered, each with the reason.
    pub left_out: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ToolView {
    pub name: ToolName,
    pub upstream: UpstreamName,
    pub remote_name: String,
    pub class: String,
    /// Only its upstream's `defaults` configure it.
    pub on_defaults: bool,
    /// Why it cannot be called, if it cannot.
    pub unavailable: Option<String>,
    pub definition: Option<Definition>,
}

impl InForce {
    pub fn nothing(keys: Keys) -> Self {
        let (current, definitions): (_, Arc<Definitions>) = Default::default();
        let policy = Policy::compile(Bundle::default(), 0, &definitions);
        Self { current, policy, keys: Arc::new(keys), definitions }
    }

    pub fn load(store: &mut impl Look, current: Current, mut keys: Arc<Keys>) -> Result<Self, Error> {
        if let Some(newest) = current.keys.last().filter(|key| keys.generation(&key.name).is_err()) {
            keys = Arc::new(Keys::load(&keys.folder)?);
            keys.generation(&newest.name)?;
        }
        let parsed = match current.bundle {
            Some(id) => {
                let whole = store.find(ONLY)?.map(|WholeBundle(sealed)| keys.unseal(&id.to_string(), &sealed));
                let recorded = store.read(id)?.private.content.map(|content| content.text().to_owned());
                let text = whole.transpose()?.or(recorded).ok_or_else(|| Error::internal("the bundle is missing"))?;
                serde_json::from_str(&text)
            }
            None => Ok(Bundle::default()),
        };
        let load_error = parsed.as_ref().err().map(|error| {
            format!(
                "this build cannot load the stored policy ({error}); upgrade sayso, or replace it with `sayso apply`"
            )
        });
        let bundle = parsed.unwrap_or_default();
        let pinned = store.list::<Pinned>(Span::all(), usize::MAX)?.into_iter();
        let definitions = Arc::new(pinned.map(|(_, row)| ((row.upstream, row.name), row.definition)).collect());
        let mut policy = Policy::compile(bundle, current.bundle.unwrap_or(0), &definitions);
        policy.load_error = load_error;
        for (person, Contact(agent)) in store.list(Span::all(), usize::MAX)? {
            policy.admit(person.into(), agent);
        }
        for (agent, HandOver { in_place_of, to }) in store.list(Span::all(), usize::MAX)? {
            policy.hand_over(&agent, &in_place_of, &to);
        }
        for (person, staff) in store.list::<Staff>(Span::all(), usize::MAX)? {
            policy.employ(person.into(), Some(&staff.membership));
        }
        Ok(Self { policy, current, keys, definitions })
    }

    /// The same policy, with the people whose entitlements have changed since.
    pub fn with_staff(&self, store: &mut impl Look, current: Current) -> Result<Self, Error> {
        let Some(known) = current.staff.iter().position(|change| Some(change) == self.current.staff.last()) else {
            return Self::load(store, current, self.keys.clone());
        };
        let mut policy = self.policy.clone();
        for (_, person) in current.staff.iter().skip(known + 1) {
            policy.employ(person.clone(), store.find::<Staff>(person)?.as_ref().map(|staff| &staff.membership));
        }
        Ok(Self { policy, current, keys: self.keys.clone(), definitions: self.definitions.clone() })
    }

    /// Whether applying `bundle` would change nothing.
    fn keeps(&self, bundle: &Bundle, replace: bool) -> bool {
        self.current.bundle.is_some()
            && (!replace || self.policy.load_error.is_none() && self.policy.bundle.text() == bundle.text())
    }

    pub fn signer(&self) -> Result<&Generation, Error> {
        match self.current.keys.last() {
            Some(key) => self.keys.generation(&key.name),
            None => self.keys.generations.last().ok_or_else(|| Error::internal("there are no keys")),
        }
    }
}

impl Gateway {
    pub(crate) fn known(&self) -> Arc<InForce> {
        self.in_force.read().clone()
    }

    /// What is in force now. It takes the write lock only if that is not what this node knows.
    pub(crate) async fn refreshed(&self) -> Result<Arc<InForce>, Error> {
        self.caught_up_with(self.store.read(|reader| reader.find(ONLY)).await?).await
    }

    /// The same, for a caller who has just read `current`.
    pub(crate) async fn caught_up_with(&self, current: Option<Current>) -> Result<Arc<InForce>, Error> {
        match self.known() {
            known if current.is_some_and(|current| current == known.current) => Ok(known),
            _ => self.transact(|ledger| Ok(ledger.in_force.clone())).await,
        }
    }

    /// The guardians of the bundle in force.
    pub async fn guardians(&self) -> Result<std::collections::BTreeSet<PersonId>, Error> {
        let policy = &self.refreshed().await?.policy;
        Ok(policy.agents().map(|(_, agent)| agent.guardian.clone()).collect())
    }

    /// As far as this node knows.
    pub fn guards(&self, person: &PersonId, agent: &sayso_core::ids::AgentId) -> bool {
        self.known().policy.is_guardian(person, agent)
    }

    /// Why the stored policy cannot be used by this build, if it cannot. No call is decided meanwhile.
    pub fn get_policy_error(&self) -> Option<String> {
        self.known().policy.load_error.clone()
    }

    /// Connects to one upstream with its credential, and waits for as long as it may take to start.
    pub async fn examine(
        &self,
        name: &UpstreamName,
        config: &config::Upstream,
        probe: bool,
    ) -> Result<Examined, Ailment> {
        let upstream = self.upstreams.get(name, config).map_err(|why| Ailment::new(why, "correct its address"))?;
        let tools = upstream.list(&self.known(), self.now()).await?;
        let left_out = if probe { upstream.probe(&self.known(), self.now()).await? } else { Vec::new() };
        Ok(Examined { tools, left_out })
    }

    /// Ends the children that this process started. One that exits without this leaves them a second's grace.
    pub async fn stop_upstreams(&self) {
        self.upstreams.stop().await;
    }

    /// The bundle in force, if there is one yet.
    pub async fn bundle(&self) -> Result<Option<Bundle>, Error> {
        let in_force = self.refreshed().await?;
        Ok(in_force.current.bundle.map(|_| in_force.policy.bundle.clone()))
    }

    pub async fn tools(&self) -> Result<Vec<ToolView>, Error> {
        let in_force = self.refreshed().await?;
        let views = in_force.policy.tools().map(|tool| ToolView {
            name: tool.name.clone(),
            upstream: tool.upstream.clone(),
            remote_name: tool.remote_name.clone(),
            on_defaults: tool.on_defaults,
            class: if matches!(tool.kind, ToolKind::Host(_)) {
                "by call".into()
            } else {
                tool.settings.class.to_string()
            },
            unavailable: tool.compiled.as_ref().err().cloned(),
            definition: in_force.definitions.get(&(tool.upstream.clone(), tool.remote_name.clone())).cloned(),
        });
        let mut views: Vec<_> = views.collect();
        views.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(views)
    }
}

impl Ledger<'_, '_> {
    pub fn change_current(&mut self, change: impl FnOnce(&mut Current)) -> Result<(), Error> {
        self.update(ONLY, |current: &mut Current| {
            change(current);
            current.version = rand::random_range(1..=u64::MAX);
        })
    }

    /// `change_current`, for a transaction that goes on under what it changed.
    pub fn reload(&mut self, change: impl FnOnce(&mut Current)) -> Result<(), Error> {
        self.change_current(change)?;
        let (current, keys) = (self.load(ONLY)?, self.in_force.keys.clone());
        self.in_force = Arc::new(InForce::load(self, current, keys)?);
        Ok(())
    }
}
