//! A stranger asks to talk to an agent.

use sayso_core::card;
use sayso_core::identity::Identity;
use sayso_core::record::IdentityChange;
use sayso_core::reply::words;
use sayso_core::request::{Choice, Request, RequestKind};
use sayso_core::time::Period;

use super::{Binding, Standing};
use crate::Error;
use crate::ledger::Ledger;
use crate::rows::Look;

const AFTER_DECLINE: Period = Period::days(1);
/// Otherwise a stranger could put a new card before the guardian whenever the last ran out.
const AFTER_SILENCE: Period = Period::hours(1);
const TELL_FOR: Period = Period::days(1);

impl Ledger<'_, '_> {
    /// Gives what to tell the stranger. On a channel that is not open to strangers, they hear nothing.
    pub fn ask_for_access(&mut self, who: &Identity, name: &str, message: &str) -> Result<Option<&'static str>, Error> {
        let Some(agent) = self.in_force.policy.bundle.channels.access(who.channel).cloned() else { return Ok(None) };
        match self.standing_of(who)? {
            Some(Standing::Asking) => return Ok(Some(words::ACCESS_WAITING)),
            Some(Standing::Declined(_) | Standing::Blocked) => return Ok(Some(words::ACCESS_DECLINED)),
            Some(Standing::Person(_)) | None => {}
        }
        let Some(mut draft) = self.draft(RequestKind::Access, &agent)? else { return Ok(Some(words::ACCESS_LAPSED)) };
        let text = card::access(&draft.code, &agent, who, name, message, draft.expires);
        draft.stranger = Some(self.in_force.keys.identity(who));
        self.set_standing(who, Some(agent), Standing::Asking)?;
        self.file_request(draft, text, None).map(|()| Some(words::ACCESS_WAITING))
    }

    /// What follows from a request for access. There is no choice if it ended undecided.
    pub fn settle_access(&mut self, request: &mut Request, choice: Option<&Choice>) -> Result<(), Error> {
        let first = self.transaction.next_record();
        self.admit_or_decline(request, choice)?;
        // Whom it bound or blocked is a part of its story.
        request.records.extend(first..self.transaction.next_record());
        self.put(&request.id, request.clone());
        Ok(())
    }

    fn admit_or_decline(&mut self, request: &Request, choice: Option<&Choice>) -> Result<(), Error> {
        let (key, agent) = (request.stranger.as_deref().unwrap_or_default(), Some(request.agent.clone()));
        let Some(binding) = self.find::<Binding>(key)? else { return Ok(()) };
        let who = binding.identity(key, &self.in_force.keys)?;
        let (standing, said) = match choice {
            Some(Choice::Block) if binding.agent == agent => {
                self.record_identity(IdentityChange::Blocked, &who, None, Some(&request.guardian))?;
                (Standing::Blocked, words::ACCESS_DECLINED)
            }
            // They were verified meanwhile.
            _ if binding.standing != Standing::Asking => return Ok(()),
            Some(Choice::Approve) => {
                self.bind(&who, &request.guardian, agent)?;
                return self.post_text(&who, words::ACCESS_GRANTED, None, TELL_FOR);
            }
            Some(_) => (Standing::Declined(self.now + AFTER_DECLINE), words::ACCESS_DECLINED),
            None => (Standing::Declined(self.now + AFTER_SILENCE), words::ACCESS_LAPSED),
        };
        self.set_standing(&who, agent, standing)?;
        self.post_text(&who, said, None, TELL_FOR)
    }
}
