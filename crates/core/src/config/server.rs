//! The settings of one process. They are no part of the policy, and take effect at a start.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::{Problem, Secret, Share};
use crate::time::Period;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    /// An address and port. Beyond this machine it needs `tls` or `behind_proxy`.
    pub listen: Listen,
    /// Where others reach this gateway; the issuer of its upstream tokens.
    pub url: Option<Url>,
    /// The folder of the keys, and of the SQLite database.
    pub data: PathBuf,
    /// A PostgreSQL URL, in place of SQLite.
    pub database: Option<Secret>,
    /// Certificates to trust for PostgreSQL, in place of the system's.
    pub database_ca: Option<PathBuf>,
    /// Serve HTTPS.
    pub tls: Option<Tls>,
    /// A proxy of yours ends TLS, adds the client to `X-Forwarded-For`, and is the only way to `listen`.
    pub behind_proxy: bool,
    /// Requests a second that one token may make at this node.
    pub rate_per_token: NonZeroU32,
    /// The form of the log on standard error.
    pub log: LogForm,
    /// Send OpenTelemetry spans to a collector.
    pub traces: Option<Traces>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM file with the whole chain. It is read again on SIGHUP.
    pub certificate: PathBuf,
    /// A PEM file with the private key.
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogForm {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Traces {
    /// An OTLP/HTTP endpoint, such as `http://127.0.0.1:4318`.
    pub url: Url,
    /// Sent with each export.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The share of calls without a `traceparent` that start a trace; all if absent.
    pub share: Option<Share>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Evidence {
    /// A folder that receives checkpoints.
    pub checkpoint_folder: Option<PathBuf>,
    /// A URL that checkpoints are posted to.
    pub checkpoint_webhook: Option<Secret>,
    /// How often a new checkpoint is pushed; every 10 seconds if absent.
    pub push_every: Option<Period>,
    /// How long personal data is kept; for ever if absent.
    pub retention: Option<Period>,
    /// A shorter period for the arguments and results of reads.
    pub read_retention: Option<Period>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

crate::text::written_as!(Listen, { "type": "string" });

impl Server {
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let (is_remote, url) = (!self.listen.0.ip().is_loopback(), self.url.as_ref());
        let traces = self.traces.as_ref().filter(|it| !it.headers.is_empty());
        let mistakes = [
            (
                is_remote && self.tls.is_none() && !self.behind_proxy,
                "listen",
                "tokens would cross the network in the clear",
                "add `tls = { certificate = …, key = … }`, or `behind_proxy = true` if a proxy of yours ends TLS",
            ),
            (
                (self.behind_proxy || self.tls.is_some()) && url.is_none_or(|url| url.scheme() != "https"),
                if url.is_some() {
                    "url"
                } else if self.behind_proxy {
                    "behind_proxy"
                } else {
                    "tls"
                },
                "the gateway does not know its https address",
                "add `url = \"https://…\"`",
            ),
            (url.is_some_and(is_clear_text), "url", "tokens would cross the network in the clear", "use https"),
            (
                traces.is_some_and(|it| is_clear_text(&it.url)),
                "traces",
                "its headers would cross the network in the clear",
                "use https",
            ),
        ];
        let made = mistakes.into_iter().filter(|(made, ..)| *made);
        made.map(|(_, key, message, hint)| Problem::new(&["server", key], message, hint)).collect()
    }
}

/// Whether what is sent there leaves this machine unencrypted.
pub fn is_clear_text(url: &Url) -> bool {
    url.scheme() == "http"
        && !url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        })
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Listen(([127, 0, 0, 1], 8787).into()),
            url: None,
            data: "data".into(),
            database: None,
            database_ca: None,
            tls: None,
            behind_proxy: false,
            rate_per_token: NonZeroU32::new(50_000).unwrap_or(NonZeroU32::MAX),
            log: LogForm::Text,
            traces: None,
        }
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = text.trim().to_lowercase().replace("localhost", "127.0.0.1").parse();
        address.map(Self).map_err(|_| format!("`{text}` is not an address and port like \"127.0.0.1:8787\""))
    }
}
