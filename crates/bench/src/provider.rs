//! An identity provider that gives anyone a token, for timing what such tokens cost. The upstream serves it.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::Result;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::routing::{get, post};
use axum::{Json, Router};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::client::text;
use crate::rig::Rig;
use crate::timing::spread;

static KEY: LazyLock<Option<EncodingKey>> = LazyLock::new(|| {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).ok()?;
    Some(EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref()))
});

pub fn routes(port: u16) -> Router {
    let issuer = format!("http://127.0.0.1:{port}");
    let document = json!({"issuer": issuer, "authorization_endpoint": issuer, "token_endpoint": issuer, "jwks_uri": format!("{issuer}/keys")});
    let keys = async || {
        Json(json!({"keys": [KEY.as_ref().and_then(|key| Jwk::from_encoding_key(key, Algorithm::ES256).ok())]}))
    };
    let sign = async |claims: String| {
        let signed =
            |key| jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims.parse::<Value>().ok()?, key).ok();
        Json(json!({"token": KEY.as_ref().and_then(signed)}))
    };
    Router::new()
        .route("/.well-known/openid-configuration", get(async move || Json(document)))
        .route("/keys", get(keys))
        .route("/sign", post(sign))
}

pub fn configure(rig: &Rig) -> Result<()> {
    rig.configure(&format!(
        "[oidc]\nissuer = 'http://127.0.0.1:{}'\nclient_id = 'sayso'\ngroups.staff.scopes = ['read', 'pay']",
        rig.upstream
    ))
}

/// Has the load come from this many people, each with the provider's token for the agent. Says what a first use took.
pub async fn sign_in(rig: &Rig, people: usize) -> Result<String> {
    let (mut tokens, mut times, now) = (String::new(), Vec::new(), jsonwebtoken::get_current_timestamp());
    for person in 0..people {
        let (issuer, audience) = (
            format!("http://127.0.0.1:{}", rig.upstream),
            format!("http://127.0.0.1:{}/agents/agent/mcp", rig.port(0)),
        );
        let claims = json!({"iss": issuer, "aud": audience, "sub": format!("p{person}"), "groups": ["staff"], "iat": now, "exp": now + 3600});
        let (token, began) =
            (text(&rig.client.send(rig.upstream, "/sign", "", Some(&claims)).await?, "/token")?, Instant::now());
        rig.client
            .send(rig.port(0), "/mcp", &token, Some(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})))
            .await?;
        times.push(began.elapsed());
        tokens.extend([&token, "\n"]);
    }
    std::fs::write(rig.path("tokens"), tokens)?;
    let (median, p99) = spread(times);
    Ok(format!("The first use of a token, which creates its person: median {median:.2} ms, p99 {p99:.2} ms."))
}
