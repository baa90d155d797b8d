//! Sayso's own short-lived token, bound to one audience.

use sayso_core::time::Period;
use serde::Serialize;

use super::credentials::Subject;

pub const LIFE: Period = Period::seconds(120);

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    client_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Actor<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a str>,
    jti: String,
    iat: i64,
    exp: i64,
}

#[derive(Serialize)]
struct Actor<'a> {
    sub: &'a str,
}

pub fn mint(issuer: &str, audience: &str, subject: &Subject<'_>) -> Result<String, crate::Error> {
    let Subject { in_force, party, scope, now, .. } = *subject;
    in_force.signer()?.jwt(&Claims {
        iss: issuer,
        aud: audience,
        sub: party.map_or("sayso", |party| &party.person),
        client_id: "sayso",
        act: party.map(|party| Actor { sub: &party.agent }),
        tenant: party.map(|party| &*party.tenant),
        scope: scope.map(|scope| &**scope),
        jti: hex::encode(rand::random::<[u8; 16]>()),
        iat: now.seconds(),
        exp: (now + LIFE).seconds(),
    })
}
