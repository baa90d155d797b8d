//! Sending one parcel. A card goes rich, else plain; whole, else with a file, else cut so that it cannot approve.

use sayso_core::card;
use sayso_core::identity::Identity;
use sayso_core::ids::RequestId;
use sayso_core::reply::words;
use sayso_core::request::{Display, Extent, Request, RequestKind, RequestState, Via};
use sayso_core::text::excerpt;
use serde_json::json;

use super::outbox::Load;
use super::signed::Endpoint;
use super::{Adapter, CardStage, Controls, Message, Parcel, Posted, Sent, Trouble};
use crate::events::OutcomeView;
use crate::ledger::Ledger;
use crate::people::address_of;
use crate::rows::Look;
use crate::{CardView, Error, Gateway};

/// Kept free in a card's message, for the lines that say how to answer or how it ended.
const FOOTER_ROOM: usize = 220;

pub enum Delivered {
    Card {
        to: Identity,
        request: RequestId,
        sent: Sent,
        extent: Extent,
    },
    Text {
        to: Identity,
        about: RequestId,
        sent: Sent,
    },
    /// Or no longer needed.
    Done,
}

/// A pending request's card, and where it goes.
struct Outgoing {
    request: Request,
    to: Identity,
    card: CardView,
}

/// What remains of a card once its request has ended.
struct ClosedCard {
    name: String,
    summary: String,
    /// Empty if there is none to show.
    outcome: String,
}

impl Gateway {
    pub(super) async fn carry_parcel(
        &self,
        Parcel { id, destination, load, failures, .. }: &mut Parcel,
    ) -> Result<Delivered, Trouble> {
        let (in_force, now) = (self.known(), self.now());
        let plain = |to, text| Message { id, to, text, rich: false, buttons: &[], now };
        let adapter = |via: &Via| self.adapter(*via).map_err(Trouble::Down);
        match load {
            Load::Card { via, request, attached } => match self.card_for(request.clone(), *via, destination).await? {
                Some(card) => self.carry_card(&*adapter(via)?, id, card, attached, *failures).await,
                None => Ok(Delivered::Done),
            },
            Load::Text { via, to, text, about } => {
                let (to, adapter) = (in_force.keys.unseal(destination, to)?, adapter(via)?);
                let (text, _) = card::fit(&in_force.keys.unseal(destination, text)?, adapter.room(false));
                let sent = adapter.send(&plain(&to, &text)).await?;
                let to = Identity { channel: *via, id: to };
                Ok(about.clone().map_or(Delivered::Done, |about| Delivered::Text { to, about, sent }))
            }
            Load::Closing { via, request, place, ending, is_interim } => {
                let place = in_force.keys.unseal(request, place)?;
                let ((to, earlier), adapter) = (place.split_once(' ').unwrap_or_default(), adapter(via)?);
                if *is_interim && adapter.controls() != Controls::Buttons {
                    return Ok(Delivered::Done);
                }
                let recipient = Identity { channel: *via, id: to.to_owned() };
                let ClosedCard { name, summary, outcome } = self.load_closed_card(request.clone(), recipient).await?;
                let ending = format!("{ending} {outcome}");
                let ending = ending.trim_end();
                let summary_room = adapter.room(true).saturating_sub(FOOTER_ROOM + ending.encode_utf16().count());
                let full = format!("{}\n{ending}", card::fit(&summary, summary_room).0);
                let short = excerpt(&format!("{name}: {ending}"), adapter.room(false) / 2);
                let revised = match adapter.controls() {
                    Controls::Buttons => adapter.revise(earlier, &Message { rich: true, ..plain(to, &full) }).await,
                    _ => Err(Trouble::Refused("only a short note follows a card that cannot change".into())),
                };
                let revised = match revised {
                    Err(Trouble::Refused(_)) => adapter.revise(earlier, &plain(to, &short)).await,
                    revised => revised,
                };
                match revised {
                    // The person has deleted the message, or the chat.
                    Err(Trouble::Refused(_)) if adapter.controls() == Controls::Buttons => Ok(Delivered::Done),
                    revised => revised.map(|()| Delivered::Done),
                }
            }
            Load::Event { webhook, happening } => {
                if let Some(it) = in_force.policy.bundle.webhooks.get(webhook) {
                    let endpoint = Endpoint::new(&it.url, &it.secret, &self.settings).map_err(Trouble::Down)?;
                    endpoint.post(id, now, &json!(happening)).await?;
                }
                Ok(Delivered::Done)
            }
        }
    }

    async fn carry_card(
        &self,
        adapter: &dyn Adapter,
        id: &str,
        card: Outgoing,
        attached: &mut bool,
        failures: u32,
    ) -> Result<Delivered, Trouble> {
        let (Outgoing { request, to, card: CardView { text, options, can_approve, .. } }, keys, controls) =
            (card, &self.known().keys, adapter.controls());
        let (mut rich, mut may_attach) = (controls != Controls::None, controls != Controls::Link);
        loop {
            let (shown, mut extent) = card::fit(&text, adapter.room(rich) - FOOTER_ROOM);
            if extent != Extent::Whole && !*attached && std::mem::take(&mut may_attach) {
                *attached = match adapter.attach(&to.id, &format!("request-{}.txt", request.code), &text).await {
                    Err(wait @ Trouble::Wait(_)) => return Err(wait),
                    attaching => attaching.is_ok(),
                };
            }
            if extent != Extent::Whole && (*attached || controls == Controls::Link) {
                extent = Extent::Attached;
            }
            if !can_approve && request.kind == RequestKind::Approval {
                extent = Extent::Cut;
            }
            let how = words::instructions(&request, !options.is_empty(), extent);
            let footer = match (controls, extent) {
                (Controls::Link, _) => {
                    words::link(&format!("{}/cards/{}", self.settings.issuer, keys.link(&request.id, &to)))
                }
                (_, Extent::Attached) => format!("{}\n{}", words::IN_FILE, if rich { "" } else { &how }),
                _ if rich && extent != Extent::Cut && !request.kind.takes_words() => String::new(),
                _ => how,
            };
            let buttons =
                request.kind.buttons(&options, extent).into_iter().filter(|_| rich && controls == Controls::Buttons);
            let buttons: Vec<_> =
                buttons.map(|(label, it)| (label, keys.button(&request.id, to.channel, &it))).collect();
            let text = format!("{shown}\n{footer}");
            match adapter
                .send(&Message { id, to: &to.id, text: text.trim_end(), rich, buttons: &buttons, now: self.now() })
                .await
            {
                Ok(sent) => return Ok(Delivered::Card { to, request: request.id, sent, extent }),
                Err(Trouble::Refused(_)) if !buttons.is_empty() => rich = false,
                // One lost answer is no reason to give up the buttons.
                Err(Trouble::Down(_)) if !buttons.is_empty() && failures > 0 => rich = false,
                Err(trouble) => return Err(trouble),
            }
        }
    }

    /// None if the request is over, or its guardian is no longer at `address`.
    async fn card_for(&self, id: RequestId, via: Via, address: &str) -> Result<Option<Outgoing>, Error> {
        let (in_force, now, address) = (self.refreshed().await?, self.now(), address.to_owned());
        self.store
            .read(move |reader| {
                let request: Request = reader.load(&id)?;
                let is_wanted = request.state_at(now) == RequestState::Pending
                    && request.display_on(via).is_none()
                    && in_force.policy.may_decide_via(&request.agent, via);
                let to = address_of(reader, &in_force, &request.guardian, via)?;
                let Some(to) = to.filter(|to| is_wanted && *in_force.keys.identity(to) == address) else {
                    return Ok(None);
                };
                if crate::sign_in::is_stale(reader, &in_force.policy, &request.guardian, now)? {
                    return Err(Error::NotVouchedFor(format!(
                        "{} must sign in to the console again",
                        request.guardian
                    )));
                }
                let card = CardView::load(reader, &request)?.map(|card| card.redact(&request, &in_force.policy.bundle));
                Ok(card.map(|card| Outgoing { request, to, card }))
            })
            .await
    }

    /// The summary of a request that was withdrawn or erased is only its name.
    async fn load_closed_card(&self, id: RequestId, recipient: Identity) -> Result<ClosedCard, Error> {
        let in_force = self.refreshed().await?;
        self.store
            .read(move |reader| {
                let bundle = &in_force.policy.bundle;
                let request: Request = reader.load(&id)?;
                let card = CardView::load(reader, &request)?;
                let is_addressee = request.posted.contains(&(recipient.channel, in_force.keys.identity(&recipient)));
                let is_guardian = in_force.policy.still_guards(&request)
                    && address_of(reader, &in_force, &request.guardian, recipient.channel)? == Some(recipient);
                let mut outcome = OutcomeView::load(reader, &request)?.filter(|_| is_addressee);
                match (&mut outcome, &card) {
                    (Some(outcome), Some(card)) if is_guardian => outcome.redact(&card.text, bundle),
                    (Some(outcome), _) => outcome.detail = None,
                    (None, _) => {}
                }
                let name = words::name(&request);
                let summary = match card {
                    Some(card) if !matches!(request.state, RequestState::Pending | RequestState::Withdrawn) => {
                        card::summary(&card.redact(&request, bundle).text)
                    }
                    _ => name.clone(),
                };
                Ok(ClosedCard { name, summary, outcome: outcome.as_ref().map_or_default(OutcomeView::format_lines) })
            })
            .await
    }
}

impl Ledger<'_, '_> {
    pub(super) fn note_delivery(&mut self, delivered: Delivered) -> Result<(), Error> {
        let keys = self.in_force.keys.clone();
        let (to, id, sent, extent) = match delivered {
            Delivered::Done => return Ok(()),
            Delivered::Text { to, about, sent } => {
                self.put(&keys.message(&to, &sent.message), Posted { request: about, at: self.now });
                return Ok(());
            }
            Delivered::Card { to, request, sent, extent } => (to, request, sent, extent),
        };
        self.put(&keys.message(&to, &sent.message), Posted { request: id.clone(), at: self.now });
        let mut request: Request = self.load(&id)?;
        let place = keys.seal(&id, &format!("{} {}", to.id, sent.message))?;
        let mut display = Display::sent(to.channel, self.now, sent.at, extent, place);
        // It may have ended, or been sent elsewhere, while it was on its way.
        let is_placed =
            request.posted.contains(&(to.channel, keys.identity(&to))) && request.display_on(to.channel).is_none();
        if request.state != RequestState::Pending || !is_placed {
            let state = if is_placed { request.state } else { RequestState::Withdrawn };
            let action = request.action.as_ref().filter(|_| is_placed).map(|id| self.load(id)).transpose()?;
            let stage = CardStage::of_request(&request, action.as_ref());
            self.post_closing(&id, &mut display, words::ending(state, request.resolved_via), stage)?;
        }
        request.displays.extend(is_placed.then_some(display));
        self.record_display(&mut request, to.channel, extent)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Down(error.to_string())
    }
}
