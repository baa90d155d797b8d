//! Talking to the identity provider: discovery, its keys, its token endpoint and its user info.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION};
use http::request::Builder;
use http::{Request, StatusCode};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use sayso_core::config::{Oidc, is_clear_text};
use sayso_core::text::{excerpt, visible};
use sayso_core::time::{Period, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::settings::reveal;
use crate::upstream::token_request;
use crate::web::Transport;
use crate::{Error, Gateway};

const TIMEOUT: Duration = Duration::from_secs(10);
/// So that a key which the provider withdraws stops working.
const KEYS_KEPT: Period = Period::minutes(10);
/// Anyone can present a token with an unknown key, so the provider is asked no more often than this.
const ASK_AT_MOST_EVERY: Period = Period::seconds(5);
const CLOCK_SKEW: Period = Period::seconds(60);

/// What was last fetched for an issuer, and when.
#[derive(Default)]
pub struct Provider {
    known: parking_lot::Mutex<Option<Fetched>>,
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Fetched {
    issuer: Url,
    tried: Timestamp,
    outcome: Result<Arc<Discovery>, Error>,
}

#[derive(Deserialize)]
pub struct Discovery {
    pub issuer: String,
    pub authorization_endpoint: Url,
    token_endpoint: Url,
    userinfo_endpoint: Option<Url>,
    jwks_uri: Url,
    pub scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(skip)]
    keys: Vec<(Option<String>, DecodingKey)>,
    #[serde(skip)]
    fetched: Timestamp,
}

#[derive(Deserialize)]
pub struct Granted {
    pub access_token: String,
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

/// The claims of a token whose signature, issuer and times hold. Its audience is not checked yet.
pub struct Verified {
    pub claims: Value,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Gateway {
    /// With `key`, it looks again if the provider had no key of that id.
    pub(super) async fn discover(&self, oidc: &Oidc, key: Option<&str>) -> Result<Arc<Discovery>, Error> {
        let provider = &self.identity_provider;
        let known = || provider.known.lock().clone().filter(|known| known.issuer == oidc.issuer);
        let is_recent = |found: &Discovery| self.now() - found.fetched < KEYS_KEPT;
        let has_key =
            |found: &Discovery| key.is_none_or(|key| found.keys.iter().any(|(id, _)| id.as_deref() == Some(key)));
        let suffices = |known: &Fetched| {
            self.now() - known.tried < ASK_AT_MOST_EVERY
                || known.outcome.as_ref().is_ok_and(|it| is_recent(it) && has_key(it))
        };
        if let Some(known) = known().filter(suffices) {
            return known.outcome;
        }
        let _alone = provider.fetching.lock().await;
        if let Some(known) = known().filter(suffices) {
            return known.outcome;
        }
        let earlier = known().and_then(|known| known.outcome.ok()).filter(|it| is_recent(it));
        let outcome =
            Discovery::fetch(&oidc.issuer, self.now()).await.map(Arc::new).or_else(|error| earlier.ok_or(error));
        *provider.known.lock() =
            Some(Fetched { issuer: oidc.issuer.clone(), tried: self.now(), outcome: outcome.clone() });
        outcome
    }

    /// Fails unless the provider answers, and lists a key.
    pub async fn probe_identity_provider(&self, oidc: &Oidc) -> Result<(), Error> {
        oidc.client_secret.as_ref().map(|secret| reveal(secret, &self.settings.base)).transpose()?;
        self.discover(oidc, None).await.map(drop)
    }

    pub(super) async fn verify_token(&self, oidc: &Oidc, token: &str) -> Result<Verified, Error> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Error::Unauthenticated("this token is not a signed JWT"))?;
        let (found, mut validation) = (self.discover(oidc, header.kid.as_deref()).await?, Validation::new(header.alg));
        // The library would read the system's clock.
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let keys = found.keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
        let claims = keys.filter_map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &validation).ok()).next();
        let claims = claims.ok_or(Error::Unauthenticated("this token is not signed by the identity provider"))?.claims;
        let time = |name| Some(Timestamp::from_micros((claims.get(name)?.as_f64()? * 1e6) as i64));
        let (now, times) = (self.now(), time("iat").zip(time("exp")));
        let (issued, expires) = times.ok_or(Error::Unauthenticated("this token has no `iat` or no `exp`"))?;
        let flaw = match () {
            () if claims.get("iss").and_then(Value::as_str) != Some(&found.issuer) => {
                "this token is from another issuer"
            }
            () if now >= expires => "this token has expired",
            () if time("nbf").unwrap_or(issued).max(issued) > now + CLOCK_SKEW => "this token is not valid yet",
            () => return Ok(Verified { claims, issued: issued.min(now), expires }),
        };
        Err(Error::Unauthenticated(flaw))
    }

    /// `NotVouchedFor` if the provider refuses the grant itself, so that asking again is of no use.
    pub(super) async fn ask_for_tokens(&self, oidc: &Oidc, form: &[(&str, &str)]) -> Result<Granted, Error> {
        let found = self.discover(oidc, None).await?;
        let secret = oidc.client_secret.as_ref().map(|secret| reveal(secret, &self.settings.base)).transpose()?;
        let methods = found.token_endpoint_auth_methods_supported.as_ref();
        let in_body = methods.is_some_and(|methods| methods.iter().all(|it| it != "client_secret_basic"));
        let (request, body) = token_request(&oidc.client_id, secret.as_deref(), in_body, form);
        let (status, answer) = ask(request, &found.token_endpoint, body).await?;
        match answer.get("error").and_then(Value::as_str) {
            Some("invalid_grant") => {
                Err(Error::NotVouchedFor("the identity provider refused this sign-in; try again".into()))
            }
            said => Granted::deserialize(&answer).map_err(|_| {
                let said = visible(&excerpt(said.unwrap_or_default(), 80));
                Error::Provider(format!(
                    "the identity provider gave no token ({status}) {said}; check the client's id and secret"
                ))
            }),
        }
    }

    /// None if the provider has no such endpoint, or does not take this token there.
    pub(super) async fn user_info(&self, oidc: &Oidc, access_token: &str) -> Result<Option<Value>, Error> {
        let Some(url) = self.discover(oidc, None).await?.userinfo_endpoint.clone() else { return Ok(None) };
        let request = Request::builder().header(AUTHORIZATION, format!("Bearer {access_token}"));
        match ask(request, &url, String::new()).await? {
            (StatusCode::OK, info) if info.is_object() => Ok(Some(info)),
            (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Ok(None),
            (status, _) => {
                Err(Error::Provider(format!("the identity provider answered {status} when asked about a person")))
            }
        }
    }
}

impl Discovery {
    async fn fetch(issuer: &Url, now: Timestamp) -> Result<Self, Error> {
        let base = issuer.as_str().trim_end_matches('/');
        let unfit = |why: &dyn std::fmt::Display| {
            Error::Provider(format!("the identity provider at {base} cannot be used: {why}"))
        };
        let address = format!("{base}/.well-known/openid-configuration").parse().map_err(|why| unfit(&why))?;
        let (status, document) = ask(Request::builder(), &address, String::new()).await?;
        let mut found = Self::deserialize(document)
            .map_err(|_| unfit(&format!("{address} is no discovery document ({status})")))?;
        if found.issuer.trim_end_matches('/') != base {
            return Err(unfit(&format!("it calls itself {}", visible(&excerpt(&found.issuer, 200)))));
        }
        let (_, published) = ask(Request::builder(), &found.jwks_uri, String::new()).await?;
        // One key of a kind that is unknown here must not spoil the others.
        let keys = published
            .get("keys")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(|it| Jwk::deserialize(it).ok());
        let keys = keys.filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys = keys.filter_map(|jwk| Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?)));
        (found.keys, found.fetched) = (keys.filter(|(_, key)| key.family() != AlgorithmFamily::Hmac).collect(), now);
        if found.keys.is_empty() { Err(unfit(&"it lists no signing key")) } else { Ok(found) }
    }
}

impl Verified {
    pub fn is_for(&self, audience: &str) -> bool {
        self.audiences().any(|it| it == audience)
    }

    pub fn audiences(&self) -> impl Iterator<Item = &str> {
        let named = self.claims.get("aud").map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        named.into_iter().flatten().filter_map(Value::as_str)
    }
}

async fn ask(request: Builder, url: &Url, body: String) -> Result<(StatusCode, Value), Error> {
    if is_clear_text(url) {
        return Err(Error::Provider(format!("the identity provider names {url}, which is not https")));
    }
    let request = request.uri(url.as_str()).header(ACCEPT, "application/json");
    let answer = Transport::new(url).map_err(Error::Provider)?.fetch(request, body, TIMEOUT).await;
    let (head, body) = answer.map_err(|why| Error::Provider(format!("the identity provider did not answer: {why}")))?;
    Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
}
