//! A guardian's requests at the doors that have tokens: listing them, reading a card, and saying what they wish.

use sayso_core::card;
use sayso_core::record::Event;
use sayso_core::reply::{Selection, Submission};
use sayso_core::request::{Choice, Extent, Request, RequestState, Via};
use sayso_store::Span;

use super::Resolution;
use crate::events::OutcomeView;
use crate::ledger::Ledger;
use crate::rows::{Code, Inbox, Kept, Look, pair};
use crate::{CardView, Error, Gateway, Human, RequestView};

const MAX_LISTED: usize = 1000;

/// A decision as an interface received it.
pub struct Wish {
    submission: Submission,
    /// Identifies the card that was read. An approval needs it.
    card_digest: Option<String>,
}

impl Wish {
    pub fn new(selection: Selection, texts: impl IntoIterator<Item = String>) -> Self {
        Self { submission: Submission { selection, texts: texts.into_iter().collect() }, card_digest: None }
    }

    pub fn approve(card_digest: String) -> Self {
        Self { card_digest: Some(card_digest), ..Self::new(Selection::Button(Choice::Approve), None) }
    }

    pub fn reject(reason: Option<String>) -> Self {
        Self::new(Selection::Button(Choice::Reject(None)), reason)
    }

    /// From the word for it, as a body or a form has it.
    pub fn named(
        word: &str,
        card_digest: Option<String>,
        reason: Option<String>,
        answer: Option<String>,
    ) -> Result<Self, Error> {
        let selection = match word.trim().to_lowercase().as_str() {
            "approve" if card_digest.is_none() => {
                return Err(Error::Invalid("an approval needs the `card_digest` of the card that was read".into()));
            }
            "approve" => Selection::Button(Choice::Approve),
            "reject" => Selection::Button(Choice::Reject(None)),
            "block" => Selection::Button(Choice::Block),
            "skip" => Selection::Button(Choice::Skip),
            "answer" => Selection::OptionOrOwnWords,
            _ => return Err(Error::Invalid("`decision` is `approve`, `reject`, `block`, `answer` or `skip`".into())),
        };
        Ok(Self { card_digest, ..Self::new(selection, reason.into_iter().chain(answer)) })
    }
}

impl Gateway {
    /// The pending requests that are the caller's to decide, soonest deadline first.
    pub async fn requests(&self, who: &Human) -> Result<Vec<RequestView>, Error> {
        let in_force = self.confirm(who).await?;
        let span = who.person.as_ref().map_or_else(Span::all, |guardian| Span::prefix(&pair(guardian, "")));
        let now = self.now();
        self.store
            .read(move |reader| {
                let inbox = reader.list::<Inbox>(span, MAX_LISTED)?;
                let requests = reader.get_many::<Kept<Request>>(inbox.iter().map(|(_, Inbox(id))| &**id))?;
                let views = requests
                    .into_iter()
                    .flatten()
                    .filter(|it| in_force.policy.still_guards(it))
                    .map(|request| RequestView::new(request.0, now));
                let mut views: Vec<_> = views.filter(|view| view.state == RequestState::Pending).collect();
                views.sort_by_key(|view| view.expires);
                Ok(views)
            })
            .await
    }

    /// A request with its card, by id or by code. The display is on record before the card is given out.
    pub async fn show_request(&self, who: &Human, reference: String) -> Result<RequestView, Error> {
        self.display_request(who, reference, who.via.shows_secrets()).await
    }

    /// `show_request`, with the caller's explicit choice of whether secret values are shown.
    pub async fn display_request(
        &self,
        who: &Human,
        reference: String,
        show_secrets: bool,
    ) -> Result<RequestView, Error> {
        self.transact_as(who, move |ledger, who| {
            let mut request = ledger.guarded_request(who, &reference)?;
            let mut card = ledger.load_card(&request, show_secrets)?;
            let outcome = ledger.load_outcome(&request, show_secrets)?;
            if let Some(card) = &card
                && request.display(who.via, ledger.now)
            {
                let extent = if card.can_approve { Extent::Whole } else { Extent::Cut };
                ledger.record_display(&mut request, who.via, extent)?;
            }
            let state = request.state_at(ledger.now);
            if let Some(card) = card.as_mut().filter(|_| state != RequestState::Pending) {
                card.text.push_str(&format!("\nThis request is {state}.\n"));
                card.text.extend(outcome.as_ref().map(OutcomeView::format_lines));
            }
            Ok(RequestView { card, outcome, ..RequestView::new(request, ledger.now) })
        })
        .await
    }

    /// Masks the secret values in text for a terminal.
    pub fn redact_secrets(&self, text: &str) -> String {
        card::redact_text(text, self.known().policy.bundle.host.as_ref())
    }

    pub async fn decide_request(&self, who: &Human, reference: String, wish: Wish) -> Result<Resolution, Error> {
        let deciding = self.transact_as(who, move |ledger, who| {
            let decided = ledger.guarded_request(who, &reference).and_then(|request| {
                let choice = ledger.choice_of(&request, wish)?;
                ledger.decide(request, who.named()?, who.via, &choice, false)
            });
            match decided {
                // The record of the attempt must outlive the refusal.
                Err(refusal @ (Error::NotFound(_) | Error::Forbidden(_))) => {
                    let request = ledger.find(reference.trim())?;
                    ledger.record_refusal(who.person.as_ref(), who.via, None, request).map(|()| Err(refusal))
                }
                decided => decided.map(Ok),
            }
        });
        deciding.await?
    }
}

impl Ledger<'_, '_> {
    /// To anyone but its guardian, a request does not exist.
    pub(super) fn guarded_request(&mut self, who: &Human, reference: &str) -> Result<Request, Error> {
        let (guardian, reference) = (who.named()?, reference.trim());
        let by_code = self.find(&pair(guardian, &reference.to_uppercase()))?.map(|Code(id)| id);
        let request = self.find::<Request>(by_code.as_deref().unwrap_or(reference))?;
        request
            .filter(|request| request.guardian == *guardian)
            .ok_or_else(|| Error::NotFound("a request of yours with that code or id (req_…)".into()))
    }

    pub fn record_display(&mut self, request: &mut Request, via: Via, extent: Extent) -> Result<(), Error> {
        let event = Event::Displayed { request: request.id.clone(), to: request.guardian.clone(), via, extent };
        self.change_request(request, |ledger, request, action| ledger.record_request(request, action, event, None))
            .map(drop)
    }

    /// None once it is erased, or its agent has another guardian.
    pub fn load_card(&mut self, request: &Request, show_secrets: bool) -> Result<Option<CardView>, Error> {
        if !self.in_force.policy.still_guards(request) {
            return Ok(None);
        }
        let card = CardView::load(self, request)?;
        Ok(if show_secrets { card } else { card.map(|card| card.redact(request, &self.in_force.policy.bundle)) })
    }

    /// It has no detail once the card is erased, or the agent has another guardian.
    pub fn load_outcome(&mut self, request: &Request, show_secrets: bool) -> Result<Option<OutcomeView>, Error> {
        let Some(mut outcome) = OutcomeView::load(self, request)? else { return Ok(None) };
        match self.load_card(request, true)? {
            None => outcome.detail = None,
            Some(card) if !show_secrets => outcome.redact(&card.text, &self.in_force.policy.bundle),
            Some(_) => {}
        }
        Ok(Some(outcome))
    }

    fn choice_of(&mut self, request: &Request, wish: Wish) -> Result<Choice, Error> {
        let choice = wish.submission.to_choice(&options_of(self, request)?).map_err(Error::Invalid)?;
        if choice == Choice::Approve && request.state_at(self.now) == RequestState::Pending {
            let card_digest = wish.card_digest.unwrap_or_default();
            let is_same_card = |card: CardView| card.digest.eq_ignore_ascii_case(card_digest.trim());
            if !self.load_card(request, true)?.is_some_and(is_same_card) {
                return Err(Error::Conflict(
                    "this is not the digest of the request's card; read the card again".into(),
                ));
            }
        }
        Ok(choice)
    }
}

pub fn options_of(store: &mut impl Look, request: &Request) -> Result<Vec<String>, Error> {
    let content = if request.kind.is_question() { store.read(request.card)?.private.content } else { None };
    content.map_or(Ok(Vec::new()), |options| serde_json::from_str(options.text()).map_err(Error::internal))
}
