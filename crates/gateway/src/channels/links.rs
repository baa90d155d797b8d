//! The page that an email links to. The link stands for the guardian at that address, for that one request.

use std::borrow::Cow;

use memchr::memmem;
use sayso_core::identity::Identity;
use sayso_core::reply::{Selection, Submission, words};
use sayso_core::request::{Choice, Extent, Request, RequestKind, RequestState, Via};

use super::signed::is_same;
use crate::events::OutcomeView;
use crate::flows::options_of;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::people::address_of;
use crate::rows::Look;
use crate::{Error, Gateway};

pub enum CardPage {
    Open {
        text: String,
        kind: RequestKind,
        /// Each one's label and mark.
        buttons: Vec<(String, String)>,
    },
    /// An old link shows no more than how it ended.
    Over { ending: String, outcome: String },
}

const LINK_PREFIX: &str = "req_";
/// The characters of a request's id after its prefix, and those of a link's signature.
const ID_LENGTH: usize = 19;
const SIGNATURE_LENGTH: usize = 22;

/// Masks the signature of each link in an upstream's reply. An agent that reads its guardian's mail, and an auditor
/// who reads that result, must not be able to decide as the guardian.
pub fn redact_approval_links(reply: &[u8]) -> Cow<'_, [u8]> {
    let is_link = |start: &usize| {
        let Some((id, rest)) = reply.get(*start..).and_then(|rest| rest.split_at_checked(ID_LENGTH)) else {
            return false;
        };
        let signature = rest.strip_prefix(b".").and_then(|rest| rest.get(..SIGNATURE_LENGTH));
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        id.iter().all(u8::is_ascii_alphanumeric) && signature.is_some_and(|signature| signature.iter().all(is_base64))
    };
    let mut redacted = Cow::Borrowed(reply);
    for id_start in memmem::find_iter(reply, LINK_PREFIX).map(|start| start + LINK_PREFIX.len()).filter(is_link) {
        redacted
            .to_mut()
            .iter_mut()
            .skip(id_start + ID_LENGTH + 1)
            .take(SIGNATURE_LENGTH)
            .for_each(|byte| *byte = b'*');
    }
    redacted
}

impl Keys {
    pub(super) fn link(&self, request: &str, to: &Identity) -> String {
        format!("{request}.{}", self.fingerprint(&["link", request, &self.identity(to)]))
    }
}

impl Gateway {
    /// Changes nothing: mail scanners open links too.
    pub async fn open_link(&self, link: String) -> Result<CardPage, Error> {
        self.transact(move |ledger| {
            let request = ledger.linked_request(&link)?;
            let state = request.state_at(ledger.now);
            let show_secrets = Via::Email.shows_secrets();
            let Some(card) = ledger.load_card(&request, show_secrets)?.filter(|_| state == RequestState::Pending)
            else {
                let ending = format!("{}: {}", words::name(&request), words::ending(state, None));
                let outcome = ledger.load_outcome(&request, show_secrets)?;
                return Ok(CardPage::Over {
                    ending,
                    outcome: outcome.as_ref().map_or_default(OutcomeView::format_lines),
                });
            };
            let extent = if card.can_approve { Extent::Whole } else { Extent::Cut };
            let buttons = request.kind.buttons(&card.options, extent).into_iter();
            let buttons = buttons.map(|(label, choice)| (label, choice.mark())).collect();
            Ok(CardPage::Open { text: card.text, kind: request.kind, buttons })
        })
        .await
    }

    /// `mark` is a button's, or absent when `text` answers a question. Gives what happened.
    pub async fn decide_by_link(&self, link: String, mark: Option<String>, text: String) -> Result<String, Error> {
        self.transact(move |ledger| {
            let request = ledger.linked_request(&link)?;
            let selection = match mark.as_deref().map(Choice::marked) {
                None => Selection::OwnWords,
                Some(Some(choice)) => Selection::Button(choice),
                Some(None) => return Err(Error::Invalid("that is not one of the card's buttons".into())),
            };
            let submission = Submission { selection, texts: vec![text.replace("\r\n", "\n")] };
            let choice = submission.to_choice(&options_of(ledger, &request)?).map_err(Error::Invalid)?;
            let guardian = request.guardian.clone();
            Ok(ledger.decide(request, &guardian, Via::Email, &choice, false)?.reply)
        })
        .await
    }
}

impl Ledger<'_, '_> {
    fn linked_request(&mut self, link: &str) -> Result<Request, Error> {
        let (in_force, unknown) = (self.in_force.clone(), || Error::NotFound("this link".into()));
        let request = self.find::<Request>(link.split('.').next().unwrap_or_default())?.ok_or_else(unknown)?;
        let to = address_of(self, &in_force, &request.guardian, Via::Email)?;
        let is_theirs = to.is_some_and(|to| is_same(&in_force.keys.link(&request.id, &to), link));
        if is_theirs && in_force.policy.may_decide_via(&request.agent, Via::Email) {
            Ok(request)
        } else {
            Err(unknown())
        }
    }
}
