//! The ways to reach people, and the addresses that hear of requests and outcomes.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::Secret;
use crate::ids::AgentId;
use crate::request::Via;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Channels {
    pub telegram: Option<Telegram>,
    pub slack: Option<Slack>,
    pub email: Option<Email>,
    pub bridge: Option<Bridge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Telegram {
    pub token: Secret,
    pub api: Option<Url>,
    /// With it, Telegram posts its updates to the gateway, which then does not poll.
    pub webhook_secret: Option<Secret>,
    /// The agent whose guardian is asked about strangers who write here.
    pub access: Option<AgentId>,
    /// The agent that answers people who write here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    pub token: Secret,
    /// For Socket Mode.
    pub app_token: Option<Secret>,
    /// For requests over HTTP.
    pub signing_secret: Option<Secret>,
    pub api: Option<Url>,
    pub access: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    pub smtp: Secret,
    pub from: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bridge {
    pub url: Secret,
    pub secret: Secret,
    /// The longest text that it carries whole.
    pub max_length: Option<usize>,
    pub access: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Secret,
    pub secret: Secret,
    /// Only these agents' events; all if absent.
    pub agents: Option<Vec<AgentId>>,
}

/// Someone's id on a channel as a file has it, where a Telegram id may be a number.
#[derive(Clone, Debug, Serialize)]
pub struct WrittenId(pub String);

impl Channels {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn configured(&self) -> impl Iterator<Item = Via> {
        let given = [self.telegram.is_some(), self.slack.is_some(), self.email.is_some(), self.bridge.is_some()];
        Via::CHANNELS.into_iter().zip(given).filter_map(|(channel, given)| given.then_some(channel))
    }

    pub fn access(&self, channel: Via) -> Option<&AgentId> {
        match channel {
            Via::Telegram => self.telegram.as_ref()?.access.as_ref(),
            Via::Slack => self.slack.as_ref()?.access.as_ref(),
            Via::Bridge => self.bridge.as_ref()?.access.as_ref(),
            _ => None,
        }
    }

    pub fn agent(&self, channel: Via) -> Option<&AgentId> {
        match channel {
            Via::Telegram => self.telegram.as_ref()?.agent.as_ref(),
            Via::Slack => self.slack.as_ref()?.agent.as_ref(),
            Via::Bridge => self.bridge.as_ref()?.agent.as_ref(),
            _ => None,
        }
    }

    pub(super) fn secrets(&mut self) -> impl Iterator<Item = &mut Secret> {
        let telegram = self.telegram.iter_mut().flat_map(|it| [Some(&mut it.token), it.webhook_secret.as_mut()]);
        let slack = self
            .slack
            .iter_mut()
            .flat_map(|it| [Some(&mut it.token), it.app_token.as_mut(), it.signing_secret.as_mut()]);
        let bridge = self.bridge.iter_mut().flat_map(|it| [&mut it.url, &mut it.secret]);
        telegram.chain(slack).flatten().chain(bridge).chain(self.email.iter_mut().map(|it| &mut it.smtp))
    }
}

impl<'de> Deserialize<'de> for WrittenId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        }))
    }
}

crate::text::written_as!(WrittenId, { "type": ["string", "integer"] });
