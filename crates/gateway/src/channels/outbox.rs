//! What is to be sent. A parcel is stored by the transaction that makes it necessary, and stays until it is delivered.

use sayso_core::action::{Action, ActionState};
use sayso_core::identity::Identity;
use sayso_core::ids::{Digest, RequestId};
use sayso_core::reply::words;
use sayso_core::request::{Display, Request, RequestState, Via};
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::people::addresses_of;
use crate::rows::{Due, pair};
use crate::{Error, Happening};

const CLOSING_LIFE: Period = Period::days(1);
const QUOTABLE_FOR: Period = Period::days(30);
const EVENT_LIFE: Period = Period::days(3);

/// By lane, the time that it is due, and number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parcel {
    pub(super) id: SmolStr,
    /// Parcels of one lane with the same value here go one after another.
    pub(super) destination: Digest,
    pub(super) load: Load,
    pub(super) failures: u32,
    pub(super) until: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    Card {
        via: Via,
        request: RequestId,
        attached: bool,
    },
    Closing {
        via: Via,
        request: RequestId,
        place: String,
        ending: String,
        /// The outcome follows at once, so a channel that cannot edit its messages sends only that.
        #[serde(default)]
        is_interim: bool,
    },
    /// The recipient and the text are encrypted.
    Text {
        via: Via,
        to: String,
        text: String,
        about: Option<RequestId>,
    },
    Event {
        webhook: String,
        happening: Box<Happening>,
    },
}

/// How much more a card that has ended will have to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CardStage {
    /// Its action is approved, and about to run.
    Interim,
    /// Its outcome may still change.
    Provisional,
    Final,
}

impl CardStage {
    pub fn of_request(request: &Request, action: Option<&Action>) -> Self {
        action.filter(|_| request.state == RequestState::Approved).map_or(Self::Final, Self::of_approved)
    }

    pub fn of_approved(action: &Action) -> Self {
        match action.state() {
            ActionState::Pending | ActionState::Running => Self::Interim,
            ActionState::Unknown => Self::Provisional,
            ActionState::Released if !action.reported => Self::Provisional,
            _ => Self::Final,
        }
    }
}

/// By the fingerprint of a message that Sayso sent: the request that it is about.
#[derive(Clone, Serialize, Deserialize)]
pub struct Posted {
    pub request: RequestId,
    pub at: Timestamp,
}

impl Posted {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        now - self.at > QUOTABLE_FOR
    }
}

impl Parcel {
    pub fn is_spent(&self, now: Timestamp) -> bool {
        now >= self.until
    }
}

impl Load {
    /// A slow or limited update of old cards never holds up a new one.
    pub fn lane(&self) -> String {
        match self {
            Self::Card { via, .. } | Self::Text { via, .. } => via.to_string(),
            Self::Closing { via, .. } => closing_lane(*via),
            Self::Event { webhook, .. } => webhook_lane(webhook),
        }
    }
}

impl Keys {
    pub(super) fn message(&self, to: &Identity, message: &str) -> Digest {
        self.fingerprint(&["message", &self.identity(to), message])
    }
}

impl Ledger<'_, '_> {
    /// Sends a pending request's card wherever its guardian may decide and has not had it. Says if anything changed.
    pub fn post_cards(&mut self, request: &mut Request) -> Result<bool, Error> {
        let in_force = self.in_force.clone();
        let mut addresses = addresses_of(self, &in_force, &request.guardian)?;
        addresses.retain(|address| in_force.policy.may_decide_via(&request.agent, address.channel));
        let wanted: Vec<_> = addresses.iter().map(|it| (it.channel, in_force.keys.identity(it))).collect();
        let before = std::mem::replace(&mut request.posted, wanted.clone());
        for (via, _) in before.iter().filter(|posted| !wanted.contains(posted)) {
            for mut display in request.displays.extract_if(.., |display| display.via == *via) {
                self.post_closing(
                    &request.id,
                    &mut display,
                    words::ending(RequestState::Withdrawn, None),
                    CardStage::Final,
                )?;
            }
        }
        for (via, address) in wanted.iter().filter(|posted| !before.contains(posted)) {
            let load = Load::Card { via: *via, request: request.id.clone(), attached: false };
            self.post(address.clone(), load, request.expires)?;
        }
        Ok(before != wanted)
    }

    /// Takes the buttons off a card that was delivered, and shows how it ended.
    pub fn post_closing(
        &mut self,
        request: &RequestId,
        display: &mut Display,
        ending: String,
        stage: CardStage,
    ) -> Result<(), Error> {
        let place = if stage == CardStage::Final { display.place.take() } else { display.place.clone() };
        let Some(place) = place else { return Ok(()) };
        let is_interim = stage == CardStage::Interim;
        let load = Load::Closing { via: display.via, request: request.clone(), place, ending, is_interim };
        self.post((**request).into(), load, self.now + CLOSING_LIFE)
    }

    pub fn post_text(
        &mut self,
        to: &Identity,
        text: &str,
        about: Option<RequestId>,
        life: Period,
    ) -> Result<(), Error> {
        self.post_text_at(self.now, to, text, about, life).map(drop)
    }

    /// Gives the parcel's key, by which it can be struck off until it is due.
    pub(super) fn post_text_at(
        &mut self,
        due: Timestamp,
        to: &Identity,
        text: &str,
        about: Option<RequestId>,
        life: Period,
    ) -> Result<String, Error> {
        let (keys, destination) = (&self.in_force.keys, self.in_force.keys.identity(to));
        let (via, to, text) = (to.channel, keys.seal(&destination, &to.id)?, keys.seal(&destination, text)?);
        self.queue(self.parcel(destination, Load::Text { via, to, text, about }, due + life), due)
    }

    pub fn post_to_webhooks(&mut self, happening: &Happening) -> Result<(), Error> {
        let is_among = |agents: &Vec<_>| happening.data.agent.iter().any(|agent| agents.contains(agent));
        for (name, webhook) in &self.in_force.clone().policy.bundle.webhooks {
            if webhook.agents.as_ref().is_none_or(is_among) {
                let load = Load::Event { webhook: name.clone(), happening: happening.clone().into() };
                self.post("".into(), load, self.now + EVENT_LIFE)?;
            }
        }
        Ok(())
    }

    pub(super) fn queue(&mut self, parcel: Parcel, due: Timestamp) -> Result<String, Error> {
        let number = format!("{:016x}", self.next_serial()?);
        let key = pair(&parcel.load.lane(), &Due::at(due, &number));
        self.put(&key, parcel);
        self.effects.has_parcels = true;
        Ok(key)
    }

    fn post(&mut self, destination: Digest, load: Load, until: Timestamp) -> Result<(), Error> {
        self.queue(self.parcel(destination, load, until), self.now).map(drop)
    }

    fn parcel(&self, destination: Digest, load: Load, until: Timestamp) -> Parcel {
        Parcel { id: self.new_id("msg"), destination, load, failures: 0, until }
    }
}

pub fn closing_lane(via: Via) -> String {
    format!("{via}:closing")
}

pub fn webhook_lane(name: &str) -> String {
    format!("webhook:{name}")
}
