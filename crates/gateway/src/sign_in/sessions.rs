//! Signing in to the console: by a one-time link, or at the identity provider.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use sayso_core::ids::PersonId;
use sayso_core::request::Via;
use sayso_core::time::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use crate::callers::{Token, TokenKind, key_of, known};
use crate::channels::is_same;
use crate::keys::{Keys, random_text};
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{Bearer, Error, Gateway, Human};

const LINK_LIFE: Period = Period::minutes(10);
const SESSION_LIFE: Period = Period::hours(12);
const USUAL_SCOPES: [&str; 4] = ["openid", "profile", "email", "offline_access"];
const SESSION_PREFIX: &str = "sayso_s_";
const SEALED_FOR: &str = "a sign-in";

pub struct Session {
    pub cookie: String,
    /// Every request must bring it. A browser sends a cookie to all ports of a host, so it is kept apart from that.
    pub proof: String,
    pub life: Period,
    /// Where the person was going.
    pub next: String,
}

/// A sign-in at the provider that has just begun.
pub struct Login {
    pub url: url::Url,
    /// For the browser to bring back, so that any node can finish it, and no other browser.
    pub cookie: String,
    pub life: Period,
}

#[derive(Serialize, Deserialize)]
struct Begun {
    state: String,
    nonce: String,
    verifier: String,
    next: String,
    until: Timestamp,
}

impl Gateway {
    /// Gives the link's secret.
    pub async fn login_link(&self, person: PersonId) -> Result<String, Error> {
        self.transact(move |ledger| {
            if ledger.in_force.policy.is_staff(&person) {
                return Err(Error::Forbidden(format!("{person} signs in at the identity provider, and gets no link")));
            }
            known("person", &person, ledger.in_force.policy.bundle.people.keys().map(|id| &**id))?;
            ledger.mint(&mut Token::new(TokenKind::Link, person, ledger.now, LINK_LIFE))
        })
        .await
    }

    pub async fn sign_in_by_link(&self, secret: &str, next: String, from: IpAddr) -> Result<Session, Error> {
        self.admit_sign_in(from)?;
        let key = key_of(secret.trim()).unwrap_or_default();
        self.transact(move |ledger| {
            let link =
                ledger.find::<Token>(&key)?.filter(|it| it.kind == TokenKind::Link && it.check(ledger.now).is_ok());
            let link = link.ok_or(Error::Unauthenticated("this link has been used, or is over 10 minutes old"))?;
            ledger.delete::<Token>(&key);
            ledger.start_session(link.person, false, next)
        })
        .await
    }

    pub async fn begin_login(&self, next: String, from: IpAddr) -> Result<Login, Error> {
        self.admit_sign_in(from)?;
        let in_force = self.refreshed().await?;
        let oidc =
            in_force.policy.bundle.oidc.as_ref().ok_or_else(|| Error::NotFound("an identity provider".into()))?;
        let found = self.discover(oidc, None).await?;
        let is_offered =
            |scope: &&str| found.scopes_supported.as_ref().is_none_or(|all| all.iter().any(|it| it == scope));
        let usual = USUAL_SCOPES.into_iter().filter(is_offered).map(str::to_owned);
        let mut scopes: std::collections::BTreeSet<_> =
            oidc.scopes.clone().map_or_else(|| usual.collect(), FromIterator::from_iter);
        scopes.insert("openid".into());
        let (state, nonce, verifier) = (random_text(), random_text(), random_text());
        let challenge = BASE64.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, verifier.as_bytes()));
        let mut url = found.authorization_endpoint.clone();
        let own = [
            ("response_type", "code"),
            ("client_id", &oidc.client_id),
            ("redirect_uri", &self.redirect_uri()),
            ("scope", &Vec::from_iter(scopes).join(" ")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let more = oidc.parameters.iter().filter(|(name, _)| own.iter().all(|(taken, _)| taken != name));
        url.query_pairs_mut().extend_pairs(own).extend_pairs(more);
        let begun = Begun { state, nonce, verifier, next, until: self.now() + LINK_LIFE };
        let cookie = in_force.keys.seal(SEALED_FOR, &serde_json::to_string(&begun).map_err(Error::internal)?)?;
        Ok(Login { url, cookie, life: LINK_LIFE })
    }

    pub async fn finish_login(&self, cookie: &str, state: &str, code: &str, from: IpAddr) -> Result<Session, Error> {
        self.admit_sign_in(from)?;
        let in_force = self.refreshed().await?;
        let begun =
            in_force.keys.unseal(SEALED_FOR, cookie).ok().and_then(|text| serde_json::from_str::<Begun>(&text).ok());
        let begun = begun.filter(|begun| self.now() < begun.until && is_same(&begun.state, state));
        let (begun, oidc) = (begun.zip(in_force.policy.bundle.oidc.as_ref()))
            .ok_or(Error::Unauthenticated("this sign-in did not begin in this browser, or took too long"))?;
        let back = self.redirect_uri();
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &back),
            ("code_verifier", &begun.verifier),
        ];
        let word = self.word_in(oidc, self.ask_for_tokens(oidc, &form).await?, Some(&begun.nonce)).await?;
        let starting = self.transact(move |ledger| {
            let person = word.person.clone();
            Ok(ledger.take_word(word)?.and_then(|()| ledger.start_session(person, true, begun.next)))
        });
        starting.await?
    }

    /// Whose session it is. The cookie alone identifies nobody.
    pub async fn session(&self, cookie: &str, proof: &str) -> Result<Human, Error> {
        if cookie.starts_with(SESSION_PREFIX) && !is_same(proof, &proof_of(&self.known().keys, cookie)) {
            return Err(Error::Forbidden(
                "this did not come from the console in the browser that signed in; sign in again".into(),
            ));
        }
        let presented = self.authenticate_cookie(cookie).await?.0;
        Ok(Human { person: Some(presented.token.person.clone()), via: Via::Console, key: Some(presented.key.clone()) })
    }

    /// Fails unless `cookie` belongs to a session. That justifies reading a request's body, and grants nothing else.
    pub async fn check_session_cookie(&self, cookie: &str) -> Result<(), Error> {
        self.authenticate_cookie(cookie).await.map(drop)
    }

    async fn authenticate_cookie(&self, cookie: &str) -> Result<Bearer, Error> {
        if !cookie.starts_with(SESSION_PREFIX) {
            return Err(Error::Unauthenticated("you are not signed in"));
        }
        self.authenticate(cookie).await
    }

    pub async fn sign_out(&self, who: &Human) -> Result<(), Error> {
        let key = who.key.clone().ok_or(Error::Unauthenticated("you are not signed in"))?;
        self.transact(move |ledger| ledger.mark_revoked(&key).map(drop)).await
    }

    fn redirect_uri(&self) -> String {
        format!("{}/login/callback", self.settings.issuer)
    }
}

impl Ledger<'_, '_> {
    fn start_session(&mut self, person: PersonId, is_vouched: bool, next: String) -> Result<Session, Error> {
        let vouched = self.in_force.policy.sign_in_terms.clone().filter(|_| is_vouched);
        let cookie = self.issue(Token { vouched, ..Token::new(TokenKind::Session, person, self.now, SESSION_LIFE) })?;
        Ok(Session { proof: proof_of(&self.in_force.keys, &cookie), cookie, life: SESSION_LIFE, next })
    }
}

fn proof_of(keys: &Keys, cookie: &str) -> String {
    format!("{:.12}{}", keys.fingerprint(&["mark", cookie]), keys.fingerprint(&["proof", cookie]))
}
