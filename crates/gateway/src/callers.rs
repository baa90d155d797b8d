//! Tokens, and the two kinds of caller that they make. An agent's token can never become a `Human`.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use sayso_core::config::Bundle;
use sayso_core::ids::{AgentId, Digest, PersonId, TaskId, TokenId, UpstreamName};
use sayso_core::policy::Policy;
use sayso_core::record::Event;
use sayso_core::request::Via;
use sayso_core::text::closest;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::sync::Semaphore;

use crate::catalog::InForce;
use crate::ledger::Ledger;
use crate::limits::{MAX_CALLS_PER_TOKEN, Window};
use crate::rows::Look;
use crate::{Error, Gateway};

const CACHED_TOKENS: usize = 10_000;
/// An id is the start of the row's key: the kind's letter, then some of the hash.
const ID_LENGTH: usize = 17;
/// In place of a kind's letter, for the identity provider's tokens.
const PROVIDERS: &str = "j";

/// Stored under the hash of its secret, which is kept nowhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub kind: TokenKind,
    pub person: PersonId,
    pub agent: Option<AgentId>,
    pub task: Option<TaskId>,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub revoked: bool,
    /// It came of the identity provider's word, under these terms. It holds while they do, and that word is fresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vouched: Option<Digest>,
}

pub type TokenView = Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    Person,
    Task,
    Connection,
    /// A console's cookie.
    Session,
    /// Starts one session.
    Link,
}

/// A token that exists. Each transaction checks again that it is still good.
#[derive(Clone)]
pub struct Bearer(pub(crate) Arc<Presented>);

pub(crate) struct Presented {
    pub key: SmolStr,
    pub token: Token,
    /// Only a guess at which rows to fetch early.
    pub likely_task: Mutex<Option<TaskId>>,
    pub calls: Arc<Semaphore>,
    rate: Mutex<Window>,
    fresh_until: Mutex<Timestamp>,
}

/// A task token or a connection token.
#[derive(Clone)]
pub struct AgentCaller {
    pub(crate) presented: Arc<Presented>,
    pub(crate) agent: AgentId,
    pub(crate) via: Via,
    /// It sees this upstream alone, with the tools under their own names.
    pub(crate) view: Option<UpstreamName>,
    /// A hash of the MCP session id, which distinguishes the clients that share a connection token.
    client_session: Option<Digest>,
}

/// A person with a token of their own, or whoever runs a command with access to the store.
#[derive(Clone)]
pub struct Human {
    pub(crate) person: Option<PersonId>,
    pub(crate) via: Via,
    pub(crate) key: Option<SmolStr>,
}

#[derive(Default)]
pub struct Cache(RwLock<HashMap<SmolStr, Bearer>>);

impl Bearer {
    pub fn human(&self, via: Via) -> Result<Human, Error> {
        let Presented { key, token, .. } = &*self.0;
        if token.kind != TokenKind::Person {
            return Err(Error::Forbidden("this needs a person's own token, not one that an agent holds".into()));
        }
        Ok(Human { person: Some(token.person.clone()), via, key: Some(key.clone()) })
    }

    pub fn agent(&self, via: Via) -> Result<AgentCaller, Error> {
        let needed = "this needs a task token, or a connection token from `sayso token issue --person ID --agent ID`";
        let agent = self.0.token.agent.clone().ok_or_else(|| Error::Forbidden(needed.into()))?;
        Ok(AgentCaller { presented: self.0.clone(), agent, via, view: None, client_session: None })
    }
}

impl AgentCaller {
    pub fn in_view(self, view: Option<UpstreamName>) -> Self {
        Self { view, ..self }
    }

    pub fn with_client_session(self, session_id: Option<&[u8]>) -> Self {
        Self { client_session: session_id.map(Digest::short), ..self }
    }

    pub fn client_session(&self) -> Option<&Digest> {
        self.client_session.as_ref()
    }

    pub fn agent(&self) -> &AgentId {
        &self.agent
    }

    pub fn token(&self) -> &TokenId {
        &self.presented.token.id
    }
}

impl Human {
    /// With a person, the operator has that person's rights and no more.
    pub fn operator(acting_as: Option<PersonId>) -> Self {
        Self { person: acting_as, via: Via::Terminal, key: None }
    }

    pub(crate) fn named(&self) -> Result<&PersonId, Error> {
        self.person.as_ref().ok_or_else(|| Error::Forbidden("say who you are with `--as PERSON`".into()))
    }

    /// The nameless operator passes every such test: they hold the store itself.
    pub(crate) fn passes(&self, test: impl FnOnce(&PersonId) -> bool) -> bool {
        self.person.as_ref().is_none_or(test)
    }
}

impl Gateway {
    /// Takes a token of Sayso's own, or one of the identity provider's.
    pub async fn authenticate(&self, secret: &str) -> Result<Bearer, Error> {
        let (secret, now) = (secret.trim(), self.now());
        let key = key_of(secret).ok_or(Error::Unauthenticated("this is not a Sayso token"))?;
        let cached = self.bearers.0.read().get(&key).cloned();
        let bearer =
            match cached.filter(|it| it.0.token.vouched.is_none() || it.0.token.holds_under(&self.known().policy)) {
                Some(bearer) => bearer,
                None => Box::pin(self.look_up_token(key, secret)).await?,
            };
        bearer.0.rate.lock().admit(self.settings.rate_per_token, Period::seconds(1), now)?;
        self.keep_fresh(&bearer.0).await?;
        Ok(bearer)
    }

    /// Has a person's entitlements refreshed, if they are the provider's and about to be too old.
    pub(crate) async fn keep_fresh(&self, presented: &Presented) -> Result<(), Error> {
        if self.now() >= *presented.fresh_until.lock() && presented.token.rests_on_provider(&self.known().policy) {
            let until = Box::pin(self.freshen(&presented.token.person)).await?;
            *presented.fresh_until.lock() = until;
        }
        Ok(())
    }

    async fn look_up_token(&self, key: SmolStr, secret: &str) -> Result<Bearer, Error> {
        let wanted = key.clone();
        let stored = self.store.read(move |reader| reader.find::<Token>(&wanted)).await?;
        let is_admitted = stored.as_ref().is_some_and(|token| token.holds_under(&self.known().policy));
        let token = match key.starts_with(PROVIDERS) && !is_admitted {
            true => self.admit_providers_token(key.clone(), secret).await?,
            false => stored.ok_or(Error::Unauthenticated("this token was not issued here"))?,
        };
        token.check(self.now())?;
        // Its person may have come in at another node a moment ago.
        if self.known().policy.person(&token.person).is_none() {
            self.refreshed().await?;
        }
        let bearer = Bearer(Arc::new(Presented {
            key: key.clone(),
            likely_task: Mutex::new(token.task.clone()),
            token,
            calls: Arc::new(Semaphore::new(MAX_CALLS_PER_TOKEN)),
            rate: Mutex::default(),
            fresh_until: Mutex::default(),
        }));
        let mut cache = self.bearers.0.write();
        if cache.len() >= CACHED_TOKENS {
            cache.clear();
        }
        let cached = cache.entry(key).or_insert_with(|| bearer.clone());
        if cached.0.token.vouched != bearer.0.token.vouched {
            *cached = bearer;
        }
        Ok(cached.clone())
    }

    /// Gives the secret, once. The names may be of `file`, a bundle that is not applied yet.
    pub async fn issue_token(
        &self,
        person: PersonId,
        agent: Option<AgentId>,
        life: Period,
        file: Bundle,
    ) -> Result<String, Error> {
        self.transact(move |ledger| {
            let bundles = [&file, &ledger.in_force.policy.bundle];
            known("person", &person, file.people.keys().map(|id| &**id).chain(ledger.in_force.policy.people()))?;
            if let Some(agent) = &agent {
                known("agent", agent, bundles.iter().flat_map(|bundle| bundle.agents.keys().map(|id| &**id)))?;
            }
            let kind = if agent.is_some() { TokenKind::Connection } else { TokenKind::Person };
            ledger.issue(Token { agent, ..Token::new(kind, person, ledger.now, life) })
        })
        .await
    }

    pub async fn tokens(&self, kinds: Vec<TokenKind>) -> Result<Vec<TokenView>, Error> {
        self.store
            .read(move |reader| {
                let mut tokens = Vec::new();
                for kind in kinds {
                    tokens.extend(
                        reader.list::<Token>(Span::prefix(kind.letter()), usize::MAX)?.into_iter().map(|row| row.1),
                    );
                }
                tokens.sort_by_key(|token| token.issued);
                Ok(tokens)
            })
            .await
    }

    /// Takes a token's id, or the token itself.
    pub async fn revoke_token(&self, reference: &str) -> Result<TokenView, Error> {
        let reference = reference.trim();
        let id = reference.strip_prefix("tok_").filter(|id| id.len() == ID_LENGTH).map(SmolStr::from);
        let start = id.or_else(|| key_of(reference)).ok_or_else(|| Error::NotFound("that token".into()))?;
        self.transact(move |ledger| {
            let found = ledger.list::<Token>(Span::prefix(&start), 1)?.pop();
            ledger.mark_revoked(&found.ok_or_else(|| Error::NotFound("that token".into()))?.0)
        })
        .await
    }

    /// A transaction on a person's behalf, which starts by checking that they may still call at all.
    pub(crate) async fn transact_as<T: Send + 'static>(
        &self,
        who: &Human,
        job: impl FnOnce(&mut Ledger<'_, '_>, &Human) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let who = who.clone();
        self.transact(move |ledger| ledger.confirm_human(&who).and_then(|()| job(ledger, &who))).await
    }

    pub(crate) async fn confirm(&self, who: &Human) -> Result<Arc<InForce>, Error> {
        self.transact_as(who, |ledger, _| Ok(ledger.in_force.clone())).await
    }
}

impl Ledger<'_, '_> {
    pub fn confirm_human(&mut self, who: &Human) -> Result<(), Error> {
        match (&who.key, &who.person) {
            (Some(key), _) => self.confirm_token(key),
            (None, Some(person)) if self.in_force.policy.person(person).is_some() => Ok(()),
            (None, Some(person)) => known("person", person, self.in_force.policy.people()),
            (None, None) => Ok(()),
        }
    }

    pub fn confirm_token(&mut self, key: &str) -> Result<(), Error> {
        let token = self.get::<Token>(key)?.ok_or(Error::Unauthenticated("this token was not issued here"))?;
        token.check(self.now)?;
        if token.rests_on_provider(&self.in_force.policy) {
            self.confirm_word(&token)?;
        }
        let person = self.in_force.policy.person(&token.person);
        person.map(drop).ok_or(Error::Unauthenticated("this token's person is not in the policy in force"))
    }

    /// Gives its secret.
    pub fn mint(&mut self, token: &mut Token) -> Result<String, Error> {
        let secret = format!("sayso_{}_{}", token.kind.letter(), crate::keys::random_text());
        let key = key_of(&secret).ok_or_else(|| Error::internal("a new token is malformed"))?;
        token.id = format!("tok_{}", key.split_at(ID_LENGTH).0).as_str().into();
        self.put(&key, token.clone());
        Ok(secret)
    }

    /// `mint`, on record.
    pub fn issue(&mut self, mut token: Token) -> Result<String, Error> {
        let secret = self.mint(&mut token)?;
        let Token { id, person, agent, expires, .. } = token;
        self.record(Event::TokenIssued { token: id, person, agent, expires }, None).map(|_| secret)
    }

    pub fn mark_revoked(&mut self, key: &str) -> Result<Token, Error> {
        let mut token: Token = self.load(key)?;
        if !std::mem::replace(&mut token.revoked, true) {
            self.put(key, token.clone());
            self.record(Event::TokenRevoked { token: token.id.clone() }, None)?;
        }
        Ok(token)
    }
}

impl Token {
    /// It gets its id when it is minted.
    pub(crate) fn new(kind: TokenKind, person: PersonId, now: Timestamp, life: Period) -> Self {
        let (id, issued, expires) = ("".into(), now, now + life);
        Self { id, kind, person, agent: None, task: None, issued, expires, revoked: false, vouched: None }
    }

    /// Nothing reads these once they have expired, and there may be very many.
    pub(crate) fn is_spent(&self, now: Timestamp) -> bool {
        (self.vouched.is_some() || matches!(self.kind, TokenKind::Session | TokenKind::Link)) && now >= self.expires
    }

    fn rests_on_provider(&self, policy: &Policy) -> bool {
        self.vouched.is_some() || policy.is_staff(&self.person)
    }

    pub(crate) fn holds_under(&self, policy: &Policy) -> bool {
        self.vouched.is_none() || self.vouched == policy.sign_in_terms
    }

    pub fn check(&self, now: Timestamp) -> Result<(), Error> {
        match self {
            Self { revoked: true, .. } => Err(Error::Unauthenticated("this token was revoked")),
            Self { expires, .. } if now >= *expires => Err(Error::Unauthenticated("this token has expired")),
            _ => Ok(()),
        }
    }
}

impl TokenKind {
    fn letter(self) -> &'static str {
        match self {
            Self::Person => "p",
            Self::Task => "t",
            Self::Connection => "c",
            Self::Session => "s",
            Self::Link => "l",
        }
    }
}

pub(crate) fn key_of(secret: &str) -> Option<SmolStr> {
    let own = || Some(secret.strip_prefix("sayso_")?.split_once('_')?.0).filter(|letter| *letter != PROVIDERS);
    // A JWT starts with `{"` in Base64.
    let letter = if secret.starts_with("ey") { PROVIDERS } else { own()? };
    (letter.len() == 1).then(|| smol_str::format_smolstr!("{letter}{}", Digest::of(secret.as_bytes())))
}

pub(crate) fn known<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<(), Error> {
    if names.clone().any(|known| known == name) {
        return Ok(());
    }
    let hint = closest(name, names).map_or_default(|name| format!("; did you mean `{name}`?"));
    Err(Error::Invalid(format!("there is no {kind} `{name}`{hint}")))
}
