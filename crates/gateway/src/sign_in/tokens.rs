//! The identity provider's access tokens. The audience alone says whether one is a person's or an agent's.

use sayso_core::config::{Bundle, Oidc};
use sayso_core::ids::AgentId;
use sayso_core::text::{excerpt, visible};
use serde::Serialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::provider::Verified;
use super::staff::Word;
use crate::callers::{Token, TokenKind};
use crate::rows::Look;
use crate::{Error, Gateway};

/// Where the providers name the client that a token was given to.
const CLIENT_CLAIMS: [&str; 4] = ["client_id", "azp", "appid", "cid"];

/// RFC 9728.
#[derive(Serialize)]
pub struct ResourceMetadata {
    resource: String,
    authorization_servers: [String; 1],
    bearer_methods_supported: [&'static str; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scopes_supported: Vec<String>,
}

impl Gateway {
    /// It answers for any name, so that it tells nobody which agents there are.
    pub async fn resource_metadata(&self, agent: &str) -> Result<ResourceMetadata, Error> {
        let in_force = self.known();
        let oidc =
            in_force.policy.bundle.oidc.as_ref().ok_or_else(|| Error::NotFound("an identity provider".into()))?;
        Ok(ResourceMetadata {
            resource: self.agent_url(agent),
            authorization_servers: [self.discover(oidc, None).await?.issuer.clone()],
            bearer_methods_supported: ["header"],
            scopes_supported: oidc.agents.get(agent).map_or_default(|it| it.scopes.clone()),
        })
    }

    pub fn has_identity_provider(&self) -> bool {
        self.known().policy.bundle.oidc.is_some()
    }

    pub fn agent_url(&self, agent: &str) -> String {
        format!("{}/agents/{agent}/mcp", self.settings.issuer)
    }

    /// Verifies a token on first sight, and stores it like one of Sayso's own.
    pub(crate) async fn admit_providers_token(&self, key: SmolStr, secret: &str) -> Result<Token, Error> {
        let in_force = self.refreshed().await?;
        let bundle = &in_force.policy.bundle;
        let oidc = bundle.oidc.as_ref().ok_or(Error::Unauthenticated("this is not a Sayso token"))?;
        let verified = self.verify_token(oidc, secret).await?;
        let agent = self.agent_of(bundle, oidc, &verified)?;
        let subject = self.resolve_subject(oidc, &verified.claims).await?;
        let mut word = Word::in_token(oidc, subject.clone(), &verified.claims, verified.issued, secret)?;
        // An agent's token may carry fewer groups than its person has.
        let is_vague = agent.is_some() || !oidc.names_groups(&verified.claims);
        if is_vague && self.freshen(&word.person).await? <= self.now() && !oidc.names_groups(&verified.claims) {
            let claims = self.with_user_info(oidc, verified.claims.clone(), secret).await?;
            word = Word::in_token(oidc, subject, &claims, verified.issued, secret)?;
        }
        word.is_vague = is_vague;
        let kind = if agent.is_some() { TokenKind::Connection } else { TokenKind::Person };
        // The same for every token of one person and agent, so that a new token resets no budget and ends no halt.
        let id = in_force.keys.fingerprint(&["holder", &word.person, agent.as_deref().unwrap_or_default()]);
        let token = Token::new(kind, word.person.clone(), verified.issued, verified.expires - verified.issued);
        let token = Token { id: format!("idp_{id}").as_str().into(), agent, vouched: Some(oidc.terms()), ..token };
        let admitting = self.transact(move |ledger| {
            let admitted = ledger.take_word(word)?;
            // It may be stored already, under other terms or by another request, and have been revoked since.
            let token = Token { revoked: ledger.find::<Token>(&key)?.is_some_and(|it| it.revoked), ..token };
            Ok(admitted.map(|()| ledger.put(&key, token).0.clone()))
        });
        admitting.await?
    }

    /// None for a person's token. One that names any agent is never that, whatever else it names.
    fn agent_of(&self, bundle: &Bundle, oidc: &Oidc, token: &Verified) -> Result<Option<AgentId>, Error> {
        let start = format!("{}/agents/", self.settings.issuer);
        let named = token.audiences().filter_map(|audience| {
            let own = oidc.agents.iter().find(|(_, it)| it.audience.as_deref() == Some(audience)).map(|(id, _)| &**id);
            own.or_else(|| Some(audience.strip_prefix(&start)?.trim_end_matches('/').trim_end_matches("/mcp")))
        });
        let client = CLIENT_CLAIMS.iter().find_map(|name| token.claims.get(name).and_then(Value::as_str));
        let client = client.unwrap_or_default();
        let flaw = match named.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().as_slice() {
            [agent] if bundle.agents.contains_key(*agent) => return Ok(Some((*agent).into())),
            [_, ..] => "this token's audience is not exactly one of the agents here".to_owned(),
            [] if !oidc.audience.as_ref().is_some_and(|ours| token.is_for(ours)) => {
                "this token is for another audience".into()
            }
            [] if token.claims.get("act").is_some() => "this token is held by someone who acts for the person".into(),
            [] if oidc.clients.contains(client) => return Ok(None),
            [] => format!(
                "this token was given to the client `{}`, which is not in `oidc.clients`; an agent's client needs a token for the agent's own URL",
                visible(&excerpt(client, 100))
            ),
        };
        Err(Error::NotVouchedFor(flaw))
    }
}
