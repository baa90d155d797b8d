//! A model provider, and what its models cost.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use super::Secret;
use crate::money::Money;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub kind: ProviderKind,
    pub url: Url,
    pub key: Option<Secret>,
    /// By a model's name, or a pattern.
    #[serde(default)]
    pub prices: BTreeMap<String, Prices>,
    /// The output limit for a request that has none.
    pub max_output: Option<u64>,
    /// Allows tools that the provider runs itself, and so Sayso does not see.
    #[serde(default)]
    pub provider_tools: bool,
    /// Its key may go over plain HTTP to another machine.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub clear_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    #[serde(alias = "OpenAI", alias = "OPENAI", alias = "Openai")]
    Openai,
    #[serde(alias = "Anthropic", alias = "ANTHROPIC")]
    Anthropic,
}

/// For a million tokens.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: Money,
    pub output: Money,
    pub cache_read: Option<Money>,
    pub cache_write: Option<Money>,
}

impl Provider {
    /// The entry for this very name, else the longest pattern that matches.
    pub fn priced(&self, model: &str) -> Option<(&String, &Prices)> {
        let matching = self.prices.iter().filter(|(pattern, _)| WildMatch::new(pattern).matches(model));
        self.prices.get_key_value(model).or_else(|| matching.max_by_key(|(pattern, _)| pattern.len()))
    }

    /// Anthropic's own SDKs take a base with no version in it, so both forms are common.
    pub fn address(&self, path: &str) -> String {
        let base = self.url.as_str().trim_end_matches('/');
        let lacks_version = self.url.path() == "/" || self.kind == ProviderKind::Anthropic && !base.ends_with("/v1");
        format!("{base}{}/{path}", if lacks_version { "/v1" } else { "" })
    }
}
