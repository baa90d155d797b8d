//! `sayso doctor`.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use sayso_core::config::{Bundle, Upstream};
use sayso_core::ids::UpstreamName;
use sayso_core::text::visible;
use sayso_gateway::{Ailment, Gateway, Human};
use serde::Serialize;
use serde_json::json;

use super::Deployment;
use super::hook::{Client, Installation};
use super::output::Output;
use crate::local::presence::Presence;

const MAX_LEFT_OUT: usize = 10;

#[derive(Serialize)]
struct Finding {
    subject: String,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Note,
    Failed,
}

pub async fn run(deployment: &Deployment, out: Output) -> Result<()> {
    let (scratch, bundle) = (tempfile::tempdir()?, &deployment.config.bundle);
    let gateway = deployment.open_or_scratch(scratch.path()).await?;
    let mut findings = vec![match Presence::find(&deployment.data()) {
        Some(serving) => Finding::new("gateway", Status::Ok, format!("it is serving {}", serving.url()), None),
        None => Finding::new(
            "gateway",
            Status::Note,
            "it is not running here",
            Some("`sayso serve`; wrap, connect and hook start it too"),
        ),
    }];
    if gateway.bundle().await?.is_some_and(|in_force| in_force.text() != bundle.text()) {
        let detail = format!("the one in force is not the one in {}", deployment.name);
        findings.push(Finding::new("policy", Status::Note, detail, Some("`sayso apply`")));
    }
    let examined = join_all(bundle.upstreams.iter().map(|(name, config)| upstream(&gateway, name, config))).await;
    findings.extend(examined.into_iter().flatten());
    findings.extend(channels(&gateway, bundle).await?);
    if bundle.host.is_some() {
        let project = std::env::current_dir()?;
        findings.extend(Client::ALL.into_iter().filter_map(|client| check_hook(client, &project)));
    }
    if let Some(oidc) = &bundle.oidc {
        findings.push(match gateway.probe_identity_provider(oidc).await {
            Ok(()) => Finding::new(
                "oidc",
                Status::Ok,
                format!("{} answers; the redirect URI is {}/login/callback", oidc.issuer, gateway.settings().issuer),
                None,
            ),
            Err(error) => {
                Finding::new("oidc", Status::Failed, error.to_string(), Some("check `issuer` and `client_secret`"))
            }
        });
    }
    let review = gateway.review(bundle).await?;
    gateway.stop_upstreams().await;
    let problems = review.problems.iter().map(|problem| (Status::Failed, problem));
    let warnings = review
        .warnings
        .iter()
        .filter(|warning| !bundle.upstreams.keys().any(|name| warning.place() == format!("upstreams.{name}")))
        .filter(|warning| !warning.place().starts_with("channels."))
        .map(|it| (Status::Note, it));
    findings.extend(
        problems.chain(warnings).map(|(status, it)| Finding::new(&it.place(), status, &it.message, Some(&it.hint))),
    );
    for tool in gateway
        .tools()
        .await?
        .iter()
        .filter(|tool| tool.definition.as_ref().is_some_and(|it| it.changed.is_some() && !it.removed))
    {
        let remedy = format!("`sayso tools accept {}` shows the difference", tool.name);
        findings.push(Finding::new(&tool.name, Status::Failed, "its definition changed, so it is held", Some(&remedy)));
    }
    out.report(&json!({ "findings": findings }), findings.iter().map(Finding::words).collect::<String>())?;
    let failed = findings.iter().filter(|finding| finding.status == Status::Failed).count();
    ensure!(failed == 0, "{failed} of these must be mended");
    Ok(())
}

/// Returns `None` for a client that is not in use.
fn check_hook(client: Client, project: &std::path::Path) -> Option<Finding> {
    let subject = format!("hook {}", client.name());
    let installation = match Installation::inspect(client, project) {
        Ok(installation) => installation,
        Err(error) => {
            return Some(Finding::new(&subject, Status::Failed, format!("{error:#}"), Some("correct the file")));
        }
    };
    let status = match installation {
        Installation::ClientAbsent => return None,
        Installation::Active { .. } => Status::Ok,
        Installation::Missing { .. } => Status::Note,
        Installation::Misplaced { .. } | Installation::Disabled { .. } | Installation::ExecutableMissing { .. } => {
            Status::Failed
        }
    };
    let (detail, remedy) = installation.describe(client);
    Some(Finding::new(&subject, status, detail, remedy.as_deref()))
}

async fn upstream(gateway: &Gateway, name: &UpstreamName, config: &Upstream) -> Vec<Finding> {
    let examined = match gateway.examine(name, config, true).await {
        Ok(examined) => examined,
        Err(Ailment { why, remedy }) => return vec![Finding::new(name, Status::Failed, why, Some(&remedy))],
    };
    let credential = json!(config.credential()).as_str().unwrap_or_default().replace('_', " ");
    let mut findings =
        vec![Finding::new(name, Status::Ok, format!("{} tools; credential: {credential}", examined.tools.len()), None)];
    if config.openapi.is_some() && config.probe.is_none() {
        let remedy = "set `probe` to a path that is harmless to get";
        findings.push(Finding::new(
            name,
            Status::Note,
            "the API answers, but its credential was not tried on it",
            Some(remedy),
        ));
    }
    let more = examined.left_out.len().saturating_sub(MAX_LEFT_OUT);
    let left_out = examined.left_out.into_iter().take(MAX_LEFT_OUT).chain((more > 0).then(|| format!("{more} more")));
    findings
        .extend(left_out.map(|operation| Finding::new(name, Status::Note, format!("not offered: {operation}"), None)));
    findings
}

async fn channels(gateway: &Gateway, Bundle { channels, .. }: &Bundle) -> Result<Vec<Finding>> {
    let (identities, guardians) = (gateway.identities(&Human::operator(None)).await?, gateway.guardians().await?);
    let mut findings = Vec::new();
    for channel in channels.configured() {
        let (name, mend) = (channel.to_string(), format!("correct [channels.{channel}]"));
        findings.push(match gateway.examine_channel(channels, channel).await {
            Ok(sender) => Finding::new(&name, Status::Ok, format!("it writes as {sender}"), None),
            Err(why) => Finding::new(&name, Status::Failed, why, Some(&mend)),
        });
        let is_paired =
            |guardian: &&_| identities.iter().any(|it| it.channel == channel && it.person.as_ref() == Some(*guardian));
        for guardian in guardians.iter().filter(|guardian| !is_paired(guardian)).take(MAX_LEFT_OUT) {
            let (detail, remedy) =
                (format!("{guardian} gets no cards there"), format!("`sayso pair {channel} --as {guardian}`"));
            findings.push(Finding::new(&name, Status::Note, detail, Some(&remedy)));
        }
    }
    Ok(findings)
}

impl Finding {
    fn new(subject: &str, status: Status, detail: impl ToString, remedy: Option<&str>) -> Self {
        Self { subject: subject.to_owned(), status, detail: detail.to_string(), remedy: remedy.map(str::to_owned) }
    }

    fn words(&self) -> String {
        let mark = match self.status {
            Status::Ok => "ok",
            Status::Note => "note",
            Status::Failed => "FAILED",
        };
        let remedy = self.remedy.as_ref().map_or_default(|remedy| format!("        mend: {}\n", visible(remedy)));
        format!("{mark:8}{}\n{remedy}", visible(&format!("{}: {}", self.subject, self.detail)))
    }
}
