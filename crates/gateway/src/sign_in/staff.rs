//! What the identity provider last said of each person, and keeping that fresh.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use sayso_core::config::{Membership, Oidc, Subject};
use sayso_core::ids::PersonId;
use sayso_core::policy::Policy;
use sayso_core::record::Event;
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::provider::Granted;
use crate::callers::{Token, TokenKind};
use crate::ledger::Ledger;
use crate::rows::{Current, Look, ONLY};
use crate::{Error, Gateway};

const FRESH_FOR: Period = Period::minutes(15);
/// A minute early, so that what is fresh at the door is still so in its transaction.
const REFRESH_AFTER: Period = Period::minutes(14);
const ASKING_TAKES: Period = Period::seconds(40);
const AFTER_FAILURE: Period = Period::seconds(5);
const WAIT_PAUSE: Duration = Duration::from_millis(50);
const WAITS: usize = 200;
const CHANGES_KEPT: usize = 64;

/// By person.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Staff {
    pub membership: Membership,
    as_of: Timestamp,
    /// The means to ask again, encrypted.
    refresh_token: Option<String>,
    access_token: Option<String>,
    /// One node asks at a time: a refresh token that is used twice may be revoked.
    asking_until: Timestamp,
    resting_until: Timestamp,
    /// When the provider last refused the refresh token. Sessions from before then stay ended.
    disowned: Timestamp,
    /// The provider's stable id of the human who holds this person id, if the provider has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stable_id: Option<PersonId>,
}

/// The provider's word on a person.
pub struct Word {
    pub person: PersonId,
    stable_id: Option<PersonId>,
    membership: Membership,
    /// It may not tell of all their groups, so it yields to any fresh word.
    pub is_vague: bool,
    as_of: Timestamp,
    refresh_token: Option<String>,
    access_token: Option<String>,
}

impl Word {
    pub fn in_token(
        oidc: &Oidc,
        subject: Subject,
        claims: &Value,
        as_of: Timestamp,
        token: &str,
    ) -> Result<Self, Error> {
        Ok(Self {
            person: subject.person,
            stable_id: subject.stable_id,
            membership: oidc.membership_in(claims).map_err(Error::NotVouchedFor)?,
            is_vague: false,
            as_of,
            refresh_token: None,
            access_token: Some(token.to_owned()),
        })
    }
}

impl Gateway {
    /// Reads the answer of the token endpoint. Many providers keep claims out of the ID token, and give them as user info
    /// or in the access token.
    pub(super) async fn word_in(&self, oidc: &Oidc, granted: Granted, nonce: Option<&str>) -> Result<Word, Error> {
        let mut claims = serde_json::json!({});
        if let Some(token) = &granted.id_token {
            let verified = self.verify_token(oidc, token).await?;
            let is_ours = verified.claims.get("azp").is_none_or(|client| *client == *oidc.client_id);
            if !verified.is_for(&oidc.client_id) || !is_ours {
                return Err(Error::Unauthenticated("the ID token is for another client"));
            }
            claims = verified.claims;
        }
        if nonce.is_some() && claims.get("nonce").and_then(Value::as_str) != nonce {
            return Err(Error::Unauthenticated("the ID token is not for this sign-in"));
        }
        if !oidc.names_groups(&claims) || oidc.read_subject(&claims).is_err() || oidc.claims.tenant.is_some() {
            claims = self.with_user_info(oidc, claims, &granted.access_token).await?;
        }
        if !oidc.names_groups(&claims)
            && let Ok(access) = self.verify_token(oidc, &granted.access_token).await
        {
            claims = filled(claims, access.claims);
        }
        let subject = self.resolve_subject(oidc, &claims).await?;
        let word = Word::in_token(oidc, subject, &claims, self.now(), &granted.access_token)?;
        Ok(Word { refresh_token: granted.refresh_token, ..word })
    }

    pub(super) async fn with_user_info(&self, oidc: &Oidc, claims: Value, token: &str) -> Result<Value, Error> {
        let info = self.user_info(oidc, token).await?;
        let info = info.filter(|info| claims.get("sub").is_none_or(|subject| info.get("sub") == Some(subject)));
        Ok(filled(claims, info.unwrap_or_default()))
    }

    /// With no refresh token, user info is all there is. Its silence on groups confirms none.
    async fn word_from_user_info(
        &self,
        oidc: &Oidc,
        token: &str,
        person: &PersonId,
        staff: &Staff,
    ) -> Result<Word, Error> {
        let claims = self.user_info(oidc, token).await?.unwrap_or_default();
        if !oidc.names_groups(&claims) && !staff.membership.groups.is_empty() {
            return Err(Error::Unauthenticated("the identity provider does not say which groups this person has now"));
        }
        let subject = match &staff.stable_id {
            // User info omits the stable id. It describes the holder of `token`, who is `person`.
            Some(_) if claims.get("sub").is_some() => Subject { person: person.clone(), stable_id: None },
            _ => self.resolve_subject(oidc, &claims).await?,
        };
        Word::in_token(oidc, subject, &claims, self.now(), token)
    }

    /// A guardian decides on channels and through standing permissions too, where no token of theirs is shown.
    pub(crate) async fn freshen_guardians(&self) -> Result<(), Error> {
        let policy = &self.known().policy;
        let guardians = policy.agents().map(|(_, agent)| &agent.guardian).filter(|id| policy.is_staff(id));
        try_join_all(BTreeSet::from_iter(guardians).into_iter().map(|id| self.freshen(id))).await.map(drop)
    }

    /// Asks the provider again if its word is about to be too old. Gives when that will next be so.
    ///
    /// It refuses nothing itself: each transaction does that, by the age of the row.
    pub(crate) async fn freshen(&self, person: &PersonId) -> Result<Timestamp, Error> {
        for _ in 0..WAITS {
            let requested = person.clone();
            let (id, staff, is_ours) = (self.transact(move |ledger| {
                let id = PersonId::from(ledger.in_force.policy.resolve_person(&requested));
                let staff: Staff = ledger.find(&id)?.unwrap_or_default();
                let is_ours = staff.is_due(ledger.now) && ledger.now >= staff.asking_until;
                if is_ours {
                    ledger.put(&id, Staff { asking_until: ledger.now + ASKING_TAKES, ..staff.clone() });
                }
                Ok((id, staff, is_ours))
            }))
            .await?;
            if is_ours {
                // In a task of its own, or a caller who hangs up could lose the next refresh token.
                self.work.spawn(self.clone().ask_again(id, staff)).await.map_err(Error::internal)??;
            } else if staff.is_due(self.now()) && !staff.is_fresh(self.now()) {
                tokio::time::sleep(WAIT_PAUSE).await;
            } else {
                return Ok(staff.as_of + REFRESH_AFTER);
            }
        }
        Ok(self.now())
    }

    async fn ask_again(self, person: PersonId, staff: Staff) -> Result<(), Error> {
        let (in_force, mut rotated) = (self.known(), None);
        let asking = async {
            let oidc =
                in_force.policy.bundle.oidc.as_ref().ok_or(Error::Unauthenticated("there is no identity provider"))?;
            let owner = sealed_for(&in_force.policy, &person);
            let open = |sealed: &Option<String>| in_force.keys.unseal(&owner, sealed.as_ref()?).ok();
            let word = match (open(&staff.refresh_token), open(&staff.access_token)) {
                (Some(token), _) => {
                    let form = [("grant_type", "refresh_token"), ("refresh_token", &token)];
                    let granted = self.ask_for_tokens(oidc, &form).await?;
                    rotated = granted.refresh_token.as_ref().map(|it| in_force.keys.seal(&owner, it)).transpose()?;
                    self.word_in(oidc, granted, None).await?
                }
                (None, Some(token)) => self.word_from_user_info(oidc, &token, &person, &staff).await?,
                (None, None) => return Err(Error::Unauthenticated("this sign-in was at another identity provider")),
            };
            let current = self.refreshed().await?;
            Some(word)
                .filter(|word| current.policy.is_same_person(&word.person, &person))
                .ok_or(Error::Unauthenticated("the identity provider now speaks of someone else"))
        };
        let answer = asking.await;
        self.transact(move |ledger| {
            let mut now: Staff = ledger.load(&person)?;
            (now.asking_until, now.resting_until) = (Timestamp::default(), ledger.now + AFTER_FAILURE);
            let is_unchanged = (&now.refresh_token, &now.access_token) == (&staff.refresh_token, &staff.access_token);
            match &answer {
                Err(Error::NotVouchedFor(_) | Error::Unauthenticated(_)) if is_unchanged => {
                    (now.refresh_token, now.access_token, now.disowned) = (None, None, ledger.now);
                }
                Err(error) => {
                    tracing::warn!("the entitlements of {person} could not be refreshed: {error}");
                    now.refresh_token = rotated.or(now.refresh_token);
                }
                Ok(_) => {}
            }
            ledger.put(&person, now);
            answer.map_or(Ok(()), |word| ledger.take_word(word).map(drop))
        })
        .await
    }
}

impl Staff {
    /// For a rehearsal, in which nobody is asked.
    pub fn as_of(now: Timestamp) -> Self {
        Self { as_of: now, ..Self::default() }
    }

    pub(super) fn new_alias(membership: Membership, stable_id: PersonId) -> Self {
        Self { membership, stable_id: Some(stable_id), ..Self::default() }
    }

    fn is_fresh(&self, now: Timestamp) -> bool {
        now - self.as_of <= FRESH_FOR
    }

    fn is_due(&self, now: Timestamp) -> bool {
        now >= (self.as_of + REFRESH_AFTER).max(self.resting_until)
            && (self.refresh_token.is_some() || self.access_token.is_some())
    }
}

impl Ledger<'_, '_> {
    /// Fails unless the provider's word still bears out a token that rests on it.
    pub fn confirm_word(&mut self, token: &Token) -> Result<(), Error> {
        let in_force = self.in_force.clone();
        let staff =
            self.get::<Staff>(in_force.policy.resolve_person(&token.person))?.filter(|staff| staff.is_fresh(self.now));
        Err(Error::Unauthenticated(match staff {
            _ if !token.holds_under(&self.in_force.policy) => "the sign-in settings have changed: sign in again",
            None => {
                "this person's entitlements are over 15 minutes old, and cannot be refreshed: sign in again, or get a new token"
            }
            Some(staff) if token.kind == TokenKind::Session && token.issued < staff.disowned => {
                "the identity provider has ended this sign-in: sign in again"
            }
            Some(_) => return Ok(()),
        }))
    }

    pub fn is_stale(&mut self, person: &PersonId) -> Result<bool, Error> {
        let (in_force, now) = (self.in_force.clone(), self.now);
        is_stale(self, &in_force.policy, person, now)
    }

    /// Creates the person on first use. The inner error is why they may not come in, which must not undo a loss of groups.
    pub fn take_word(&mut self, word: Word) -> Result<Result<(), Error>, Error> {
        let in_force = self.in_force.clone();
        // Another request may have merged this id into another since `word` was read.
        let person = &PersonId::from(in_force.policy.resolve_person(&word.person));
        let membership = &word.membership;
        let entitled =
            |membership| in_force.policy.bundle.entitle(person, membership).map(drop).map_err(Error::Forbidden);
        let mut known = self.find::<Staff>(person)?;
        if let Some(staff) = known.as_mut().filter(|staff| staff.stable_id.is_none() && word.stable_id.is_some()) {
            staff.stable_id = word.stable_id.clone();
            self.put(person, staff.clone());
        }
        let is_news = known.as_ref().is_none_or(|known| {
            word.as_of.seconds() >= known.as_of.seconds() && (!word.is_vague || self.now - known.as_of > REFRESH_AFTER)
        });
        match &known {
            None if entitled(membership).is_err() => return Ok(entitled(membership)),
            Some(known) if !is_news => return Ok(entitled(&known.membership)),
            Some(known) if known.membership == *membership => {}
            _ => self.record_membership(person, membership)?,
        }
        let (known, seal) = (known.clone().unwrap_or_default(), |token: &Option<String>| {
            token.as_ref().map(|it| in_force.keys.seal(&sealed_for(&in_force.policy, person), it)).transpose()
        });
        let (refresh_token, access_token) =
            (seal(&word.refresh_token)?.or(known.refresh_token), seal(&word.access_token)?);
        let as_of = word.as_of.max(known.as_of);
        let stable_id = known.stable_id.or(word.stable_id);
        self.put(
            person,
            Staff { membership: membership.clone(), as_of, refresh_token, access_token, stable_id, ..known },
        );
        Ok(entitled(membership))
    }

    /// Records a changed membership, and adds `person` to the change list from which nodes update their policy.
    pub(super) fn record_membership(&mut self, person: &PersonId, membership: &Membership) -> Result<(), Error> {
        self.record(Event::PersonMapped { person: person.clone(), membership: membership.clone() }, None)?;
        self.update(ONLY, |current: &mut Current| {
            current.staff.push((rand::random(), person.clone()));
            current.staff.drain(..current.staff.len().saturating_sub(CHANGES_KEPT));
        })
    }
}

/// Never true of a person of the file.
pub fn is_stale(store: &mut impl Look, policy: &Policy, person: &str, now: Timestamp) -> Result<bool, Error> {
    let person = policy.resolve_person(person);
    Ok(policy.is_staff(person) && !store.find::<Staff>(person)?.is_some_and(|staff| staff.is_fresh(now)))
}

/// With the issuer in it, one provider's tokens are never shown to the next.
fn sealed_for(policy: &Policy, person: &str) -> String {
    format!("{} {person}", policy.bundle.oidc.as_ref().map_or("", |oidc| oidc.issuer.as_str()))
}

/// `claims`, with those of `more` that they lack.
fn filled(mut claims: Value, more: Value) -> Value {
    if let (Some(claims), Value::Object(more)) = (claims.as_object_mut(), more) {
        more.into_iter().for_each(|(name, value)| _ = claims.entry(name).or_insert(value));
    }
    claims
}
