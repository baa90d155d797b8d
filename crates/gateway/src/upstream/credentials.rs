//! What Sayso presents to an HTTP upstream, in whichever mode it is configured for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use http::header::AUTHORIZATION;
use http::request::Builder;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use sayso_core::authority::Party;
use sayso_core::config::{self, Credential, OAuth, Secret};
use sayso_core::ids::Scope;
use sayso_core::time::{Period, Timestamp};

use super::hidden::Hidden;
use super::jwt;
use super::oauth::Grant;
use super::problem::Ailment;
use crate::catalog::InForce;
use crate::web::Transport;

/// A token that names a person is shared among their reads for this long, which leaves it most of its life.
const SHARED_FOR: Period = Period::seconds(30);
const MAX_SHARED: usize = 10_000;

pub struct Credentials {
    config: config::Upstream,
    issuer: String,
    audience: String,
    base: PathBuf,
    provider: Option<Transport>,
    shared: Mutex<HashMap<Holder, Shared>>,
    /// So that callers who all lack the one client token ask for it once.
    asking: tokio::sync::Mutex<()>,
}

/// On whose behalf a request is made.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub in_force: &'a InForce,
    /// With none, Sayso itself.
    pub party: Option<&'a Party>,
    pub scope: Option<&'a Scope>,
    /// It needs a token that no other request has had.
    pub alone: bool,
    pub now: Timestamp,
}

#[derive(Clone, Default)]
pub struct Auth {
    headers: Vec<(HeaderName, HeaderValue)>,
    pub hidden: Hidden,
}

/// Nobody in particular, for a credential that names no person.
type Holder = (Option<Party>, Option<Scope>);

struct Shared {
    auth: Arc<Auth>,
    usable: std::ops::Range<Timestamp>,
    version: u64,
}

impl Credentials {
    pub fn new(config: &config::Upstream, issuer: &str, base: &Path) -> Result<Self, String> {
        let token_url = config.oauth.as_ref().map(|oauth| &oauth.token_url);
        Ok(Self {
            // In an exchange, Sayso's token is for the provider.
            audience: config
                .audience
                .clone()
                .or(token_url.map(ToString::to_string))
                .unwrap_or_else(|| config.audience()),
            provider: token_url.map(Transport::new).transpose()?,
            config: config.clone(),
            issuer: issuer.to_owned(),
            base: base.to_owned(),
            shared: Mutex::default(),
            asking: Default::default(),
        })
    }

    pub async fn auth(&self, subject: Subject<'_>) -> Result<Arc<Auth>, Ailment> {
        let is_personal = matches!(self.config.credential(), Credential::Jwt | Credential::Exchange);
        if is_personal && subject.alone {
            return Ok(self.obtain(&subject).await?.0);
        }
        let key = if is_personal { (subject.party.cloned(), subject.scope.cloned()) } else { (None, None) };
        let (version, now) = (subject.in_force.current.version, subject.now);
        let known = || {
            let shared = self.shared.lock();
            shared.get(&key).filter(|it| it.version == version && it.usable.contains(&now)).map(|it| it.auth.clone())
        };
        if let Some(auth) = known() {
            return Ok(auth);
        }
        let _asking = if is_personal { None } else { Some(self.asking.lock().await) };
        if let Some(auth) = known() {
            return Ok(auth);
        }
        let (auth, life) = self.obtain(&subject).await?;
        let life = Period::millis(life.micros() / 2000);
        let usable = now - Period::seconds(1)..now + if is_personal { life.min(SHARED_FOR) } else { life };
        let mut shared = self.shared.lock();
        if shared.len() >= MAX_SHARED {
            shared.clear();
        }
        shared.insert(key, Shared { auth: auth.clone(), usable, version });
        Ok(auth)
    }

    /// After a refusal: the token may have been revoked, or the secret's file replaced.
    pub fn forget(&self) {
        self.shared.lock().clear();
    }

    /// What to do about an upstream that answers 401 or 403.
    pub fn remedy(&self) -> String {
        match self.config.credential() {
            Credential::Jwt => format!(
                "it was sent Sayso's own token: make it trust {}/.well-known/jwks.json for the audience {}, and keep \
                 the gateway running; or give it `bearer`, `headers` or `oauth`",
                self.issuer, self.audience
            ),
            Credential::Header => "check the secret in `bearer` or `headers`, and that it has not expired".into(),
            Credential::ClientCredentials | Credential::Exchange => {
                "it refuses the provider's token: check `scope`, `audience` and `resource` under `oauth`".into()
            }
            Credential::Environment | Credential::None => "give it `bearer`, `headers` or `oauth`".into(),
        }
    }

    async fn obtain(&self, subject: &Subject<'_>) -> Result<(Arc<Auth>, Period), Ailment> {
        let mut auth = Auth::default();
        for (name, secret) in &self.config.headers {
            auth.add(name, &reveal(secret, &self.base)?, secret.is_credential(name))?;
        }
        self.config.queried_secrets().for_each(|secret| auth.hidden.add(&secret));
        let (token, life) = match (&self.config.bearer, self.config.oauth.as_ref().zip(self.provider.as_ref())) {
            (Some(secret), _) => (Some(reveal(secret, &self.base)?), jwt::LIFE),
            // Boxed, so that it adds nothing to the size of every call's future.
            (_, Some((oauth, provider))) => {
                let (token, life) = Box::pin(self.ask(oauth, provider, subject)).await?;
                (Some(token), life)
            }
            _ => ((self.config.credential() == Credential::Jwt).then(|| self.mint(subject)).transpose()?, jwt::LIFE),
        };
        if let Some(token) = token {
            auth.add(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim_start_matches("Bearer ")), true)?;
        }
        Ok((auth.into(), life))
    }

    async fn ask(
        &self,
        config: &OAuth,
        provider: &Transport,
        subject: &Subject<'_>,
    ) -> Result<(String, Period), Ailment> {
        let client_secret = &reveal(&config.client_secret, &self.base)?;
        let own = config.exchange.then(|| self.mint(subject)).transpose()?;
        let scope = config.scope.as_deref().or(subject.scope.map(|scope| &**scope).filter(|_| config.exchange));
        Grant { config, client_secret, subject_token: own.as_deref(), scope }.request(provider).await
    }

    fn mint(&self, subject: &Subject<'_>) -> Result<String, Ailment> {
        jwt::mint(&self.issuer, &self.audience, subject).map_err(|error| Ailment::new(error, "check the data folder"))
    }
}

impl Auth {
    pub fn sign(&self, request: Builder) -> Builder {
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    fn add(&mut self, name: &str, value: &str, is_credential: bool) -> Result<(), Ailment> {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_str(value).ok());
        let unfit = || Ailment::new(format!("the value for {name} cannot stand in a header"), "remove any line break");
        self.headers.push(header.ok_or_else(unfit)?);
        if is_credential {
            self.hidden.add(value);
        }
        Ok(())
    }
}

pub fn reveal(secret: &Secret, base: &Path) -> Result<String, Ailment> {
    crate::settings::reveal(secret, base).map_err(|error| Ailment::new(error, "provide it where the gateway runs"))
}
