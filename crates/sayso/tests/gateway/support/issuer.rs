//! An identity provider whose keys, claims and refusals the test sets. A real one is in the interop tests.

use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{Browser, Service, Site, World};

pub const AUDIENCE: &str = "0f3c1a52-7d1e-4c0b-9a57-2b8e6f4d9c10";

pub struct Issuer {
    pub service: Service,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    url: String,
    keys: Vec<(String, EncodingKey)>,
    /// The claims of the next ID token. With none, the grant is refused.
    pub next: Option<Value>,
    pub is_down: bool,
}

impl Issuer {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let service = Service::start(move |seen| {
            let state = shared.lock();
            let url = &state.url;
            std::future::ready(match (seen.line.as_str(), &state.next) {
                _ if state.is_down => StatusCode::BAD_GATEWAY.into_response(),
                ("GET /.well-known/openid-configuration", _) => Json(json!({
                    "issuer": url, "authorization_endpoint": format!("{url}/auth"), "token_endpoint": format!("{url}/token"),
                    "jwks_uri": format!("{url}/keys"),
                }))
                .into_response(),
                ("GET /keys", _) => Json(state.key_set()).into_response(),
                (_, Some(claims)) => {
                    let refresh = format!("refresh-{}", rand::random::<u32>());
                    Json(json!({"access_token": "opaque", "refresh_token": refresh, "id_token": state.sign(claims)})).into_response()
                }
                (_, None) => (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response(),
            })
        });
        let issuer = Self { service: service.await, state };
        issuer.state().url = issuer.service.url.clone();
        issuer.rotate();
        issuer
    }

    pub async fn world(&self, edits: super::Edits<'_>) -> World {
        let table = format!(
            "[oidc]\nissuer = '{}'\nclient_id = 'console'\nclient_secret = 'the-client-secret'\naudience = '{AUDIENCE}'\nclients = ['portal']\n\
             groups.handlers = {{ tenant = 'eu', scopes = ['claims.read', 'claims.refund'] }}\n\
             groups.readers = {{ tenant = 'eu', scopes = ['claims.read'] }}\n\
             groups.abroad = {{ tenant = 'us', mandates = [{{ scope = 'claims.refund', up_to = '9000 USD' }}] }}\n\
             groups.leads = {{ tenant = 'eu', mandates = [{{ scope = 'claims.refund', up_to = '9000 USD' }}] }}\n# more",
            self.service.url
        );
        World::with(&[&[("# more", table.as_str())], edits].concat()).await
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The old key is withdrawn.
    pub fn rotate(&self) {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        self.state().keys =
            vec![(rand::random::<u32>().to_string(), EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref()))];
    }

    /// Those of a person's access token, with `changes`. A null takes a claim out.
    pub fn claims(&self, site: &Site, person: &str, group: &str, changes: Value) -> Value {
        let now = site.now().seconds();
        let mut claims = json!({"iss": self.service.url, "aud": AUDIENCE, "azp": "portal", "sub": person, "groups": [group], "iat": now, "exp": now + 3600});
        claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, site: &Site, person: &str, group: &str, changes: Value) -> String {
        self.state().sign(&self.claims(site, person, group, changes))
    }

    pub fn will_say(&self, site: &Site, person: &str, group: &str) {
        self.state().next = Some(self.claims(site, person, group, json!({"aud": "console", "azp": null})));
    }

    /// Goes through the console's sign-in. `changes` are to the ID token, and `state` stands in for the right one.
    pub async fn sign_in(
        &self,
        world: &World,
        person: &str,
        group: &str,
        changes: Value,
        state: Option<&str>,
    ) -> Browser {
        let begun = world.request("GET", "/login", "").send().await.unwrap();
        let url: url::Url = begun.headers()["location"].to_str().unwrap().parse().unwrap();
        let asked: std::collections::HashMap<_, _> = url.query_pairs().collect();
        let mut claims =
            self.claims(&world.site, person, group, json!({"aud": "console", "azp": null, "nonce": asked["nonce"]}));
        claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        self.state().next = Some(claims);
        let back =
            world.request("GET", &format!("/login/callback?code=c&state={}", state.unwrap_or(&asked["state"])), "");
        Browser::after(&back.header("cookie", Browser::after(&begun).cookie).send().await.unwrap())
    }

    pub fn times_asked(&self, line: &str) -> usize {
        self.service.seen().iter().filter(|seen| seen.line == line).count()
    }
}

impl State {
    fn sign(&self, claims: &Value) -> String {
        let (id, key) = &self.keys[0];
        jsonwebtoken::encode(&Header { kid: Some(id.clone()), ..Header::new(Algorithm::ES256) }, claims, key).unwrap()
    }

    fn key_set(&self) -> Value {
        let mut published = json!(Jwk::from_encoding_key(&self.keys[0].1, Algorithm::ES256).unwrap());
        published["kid"] = self.keys[0].0.clone().into();
        json!({"keys": [{"kty": "of the future"}, published]})
    }
}
