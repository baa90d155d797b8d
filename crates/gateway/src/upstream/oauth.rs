//! Getting a token from the operator's identity provider: client credentials, or an RFC 8693 exchange.

use std::time::Duration;

use base64::Engine;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::request::Builder;
use http::{Method, Request};
use sayso_core::config::OAuth;
use sayso_core::text::excerpt;
use sayso_core::time::Period;
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::hidden::Hidden;
use super::problem::Ailment;
use crate::web::Transport;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Assumed of a token whose provider does not say.
const USUAL_LIFE: i64 = 60;
const LONGEST_LIFE: i64 = 86_400;

pub struct Grant<'a> {
    pub config: &'a OAuth,
    pub client_secret: &'a str,
    /// Sayso's own token, for an exchange.
    pub subject_token: Option<&'a str>,
    pub scope: Option<&'a str>,
}

impl Grant<'_> {
    /// The access token, and how long it lasts.
    pub async fn request(&self, provider: &Transport) -> Result<(String, Period), Ailment> {
        let OAuth { client_id, secret_in_body, .. } = self.config;
        let (request, form) = token_request(client_id, Some(self.client_secret), *secret_in_body, &self.form());
        let request = request.uri(provider.uri.clone()).header(ACCEPT, "application/json");
        let (head, body) = provider.fetch(request, form, TIMEOUT).await.map_err(|failure| {
            Ailment::new(format!("the identity provider did not answer: {failure}"), "check `token_url`")
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |name| answer.get(name).and_then(Value::as_str);
        let is_bearer = text("token_type").is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        if let Some(token) = text("access_token").filter(|_| head.status.is_success() && is_bearer) {
            // Some providers write the number as a string.
            let life = answer.get("expires_in").and_then(|life| life.to_string().trim_matches('"').parse().ok());
            return Ok((token.to_owned(), Period::seconds(life.unwrap_or(USUAL_LIFE).clamp(0, LONGEST_LIFE))));
        }
        let remedy = match text("error") {
            Some("invalid_client") => {
                "check `client_id` and `client_secret`; some providers need `secret_in_body = true`"
            }
            Some("invalid_scope") => "ask only for a `scope` that this client has",
            Some("invalid_target") => "check `audience` and `resource` under `oauth`",
            _ if self.subject_token.is_some() => "the provider must allow token exchange, and trust Sayso's key set",
            _ => "check `token_url`, and that this client may use client credentials",
        };
        let said = [text("error"), text("error_description")].into_iter().flatten().collect::<Vec<_>>().join(": ");
        let said = Hidden::of([self.client_secret].into_iter().chain(self.subject_token)).in_text(&said);
        Err(Ailment::new(
            format!("the identity provider gave no token ({}) {}", head.status, excerpt(&said, 300)),
            remedy,
        ))
    }

    fn form(&self) -> Vec<(&str, &str)> {
        let mut form = match self.subject_token {
            Some(token) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token),
                ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
                ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ],
            None => vec![("grant_type", "client_credentials")],
        };
        let OAuth { audience, resource, .. } = self.config;
        let optional = [("scope", self.scope), ("audience", audience.as_deref()), ("resource", resource.as_deref())];
        form.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        form
    }
}

/// A request to a token endpoint, as a client with or without a secret, and its body.
pub fn token_request(client: &str, secret: Option<&str>, in_body: bool, fields: &[(&str, &str)]) -> (Builder, String) {
    let mut request = Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let mut form = Serializer::new(String::new());
    form.extend_pairs(fields);
    match secret.filter(|_| !in_body) {
        Some(secret) => {
            let [id, secret] = [client, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>());
            let basic = base64::engine::general_purpose::STANDARD.encode(format!("{id}:{secret}"));
            request = request.header(AUTHORIZATION, format!("Basic {basic}"));
        }
        None => _ = form.append_pair("client_id", client).extend_pairs(secret.map(|secret| ("client_secret", secret))),
    }
    (request, form.finish())
}
