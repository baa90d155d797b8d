//! The configuration file: reading it, and saying exactly where it is wrong.

mod bundle;
mod channels;
mod model;
mod oidc;
mod problem;
mod provenance;
mod scoring;
mod server;
mod tier;
mod tool;
mod upstream;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use bundle::{Agent, Bundle, Expiry, Mandate, Person, Role, Rule, RuleEffect, Standing};
pub use channels::{Bridge, Channels, Email, Slack, Telegram, Webhook, WrittenId};
pub use model::{Prices, Provider, ProviderKind};
pub use oidc::{Group, Membership, Oidc, Subject};
pub use problem::{Located, Problem};
pub use provenance::{Form, Kind, Names, Screening, ScreeningMode, Trusted};
pub use scoring::{Scoring, Share};
pub use server::{Evidence, Listen, LogForm, Server, Tls, Traces, is_clear_text};
pub use tier::{Caps, Limits, Tier, TierName};
pub use tool::{Bound, ClassBy, CurrencySource, Linked, Lookup, Range, Source, ToolSettings, ValueSource};
pub use upstream::{Credential, OAuth, Upstream};

use crate::host::Host;
use crate::ids::{AgentId, PersonId, ToolName, UpstreamName};

/// One file: the settings of this process, and the bundle of registry and policy.
#[derive(Clone, Debug)]
pub struct Config {
    pub server: Server,
    pub evidence: Evidence,
    pub bundle: Bundle,
}

/// A setting that may hold a credential, and so can live outside the file.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "text, { env = \"NAME\" } or { file = \"path\" }")]
pub enum Secret {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
}

/// The configuration of a Sayso gateway.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "sayso.toml")]
struct File {
    /// A label for this policy, which the evidence carries beside its hash.
    bundle: Option<String>,
    server: Server,
    evidence: Evidence,
    tiers: BTreeMap<TierName, Tier>,
    people: BTreeMap<PersonId, Person>,
    agents: BTreeMap<AgentId, Agent>,
    upstreams: BTreeMap<UpstreamName, Upstream>,
    tools: BTreeMap<ToolName, ToolSettings>,
    rules: BTreeMap<String, Rule>,
    host: Option<Host>,
    channels: Channels,
    webhooks: BTreeMap<String, Webhook>,
    models: BTreeMap<String, Provider>,
    kinds: BTreeMap<String, Kind>,
    screening: Screening,
    oidc: Option<Oidc>,
    scoring: Scoring,
}

impl Config {
    /// The JSON Schema of the file, for editors.
    pub fn schema() -> serde_json::Value {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().into()
    }

    /// Only its keys and types are checked, and not what they refer to. `parse`, in `validate`, checks both.
    pub fn parse_unchecked(text: &str) -> Result<Self, Located> {
        let file: File = toml::from_str(text).map_err(|error| Located::from_toml(&error, text))?;
        let File {
            bundle: label,
            server,
            evidence,
            tiers,
            people,
            agents,
            upstreams,
            tools,
            mut rules,
            host,
            channels,
            webhooks,
            models,
            kinds,
            screening,
            oidc,
            scoring,
        } = file;
        // TOML keeps Windows line ends in multi-line strings, which would give the same policy another hash.
        rules.values_mut().for_each(|rule| rule.cedar = rule.cedar.replace("\r\n", "\n"));
        let bundle = Bundle {
            label,
            tiers,
            people,
            agents,
            upstreams,
            tools,
            rules,
            host,
            channels,
            webhooks,
            models,
            kinds,
            screening,
            oidc,
            scoring,
        }
        .with_default_person();
        Ok(Self { server, evidence, bundle })
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::CONFIG;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let hash = |text: &str| Config::parse(text).unwrap().bundle.hash();
        assert_eq!(hash(&format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"))), hash(CONFIG));
    }

    #[test]
    fn a_bundle_survives_being_stored() {
        let bundle = Config::parse(CONFIG).unwrap().bundle;
        let stored: Bundle = serde_json::from_str(&serde_json::to_string(&bundle).unwrap()).unwrap();
        assert_eq!(stored.hash(), bundle.hash());
    }

    #[test]
    fn mistakes_are_refused_with_their_line_and_a_hint() {
        for (right, wrong, said) in [
            ("value_cap =", "value_capp =", "did you mean `value_cap`"),
            ("guardian = \"laurent\"", "guardian = \"laurant\"", "did you mean `laurent`"),
            ("tenant = \"/tenant\"", "secret = [\"/amount\"]", "cannot be secret"),
            ("tier = \"R3\"", "tier = \"R9\"", "R0"),
            ("steps = 25", "steps = \"many\"", "invalid type"),
            ("\"500.00 USD\"", "\"500,00 USD\"", "a point for decimals"),
            ("tool = \"reverse\"", "tool = \"revers\"", "did you mean `reverse`"),
            ("tenant = \"/tenant\"", "tenant = \"tenant\"", "write \"/tenant\""),
            ("tools = [\"get_case\"", "tools = [\"get_cases\"", "did you mean `get_case`"),
            ("http://127.0.0.1:9001", "http://admin:pw@127.0.0.1:9001", "password"),
        ] {
            let text = CONFIG.replacen(right, wrong, 1);
            let line = text.lines().position(|line| line.contains(wrong)).unwrap() + 1;
            let shown = Config::parse(&text).unwrap_err()[0].render("sayso.toml", &text);
            assert!(shown.contains(&format!("sayso.toml:{line}:")) && shown.contains(said), "{shown}");
        }
    }
}
