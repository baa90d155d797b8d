//! The guardian's commands: `requests`, `approve`, `reject`, `answer`, `settle` and `compensate`.

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use sayso_core::action::ActionState;
use sayso_core::json::Json;
use sayso_core::reply::Selection;
use sayso_core::request::{Choice, RequestKind, RequestState};
use sayso_core::text::{list, visible};
use sayso_core::time::Period;
use sayso_gateway::{ActionView, Gateway, Human, RequestView, Resolution, ToolView, Wish};
use serde_json::json;

use super::operate::Who;
use super::output::{Output, ask, print, read_line, table};
use super::permissions::{self, Narrowing};

#[derive(Args)]
pub struct Requests {
    /// A request's code or id, to show its card
    request: Option<String>,
    /// Show the secret values on the card instead of masking them
    #[arg(long, requires = "request")]
    show_secrets: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Approve {
    /// The request's code or id; may be left out when only one is waiting
    #[arg(required_if_eq("yes", "true"))]
    request: Option<String>,
    /// Also let the same call run without asking for this long, or calls like it under the conditions below
    #[arg(long, value_name = "TIME")]
    allow_for: Option<Period>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Approve the card with this digest, read before, without showing it or asking
    #[arg(long)]
    digest: Option<String>,
    /// Show the secret values on the card instead of masking them
    #[arg(long, conflicts_with = "digest")]
    show_secrets: bool,
    /// Show the card, but do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Reject {
    /// The request's code or id; may be left out when only one is waiting
    request: Option<String>,
    /// The agent is told this
    #[arg(long)]
    reason: Option<String>,
    /// For a request for access: never ask about this identity again
    #[arg(long, conflicts_with = "reason")]
    block: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Answer {
    /// The question's code or id; may be left out when only one request is waiting
    request: Option<String>,
    /// An option's number or text, or your own words. Left out, the question is shown and you are asked
    #[arg(allow_negative_numbers = true)]
    answer: Vec<String>,
    #[arg(long, conflicts_with = "answer")]
    skip: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
#[command(group = ArgGroup::new("finding").required(true).args(["happened", "did_not_happen"]))]
pub struct Settle {
    action: String,
    /// It took effect
    #[arg(long)]
    happened: bool,
    /// It had no effect, so its value and its idempotency key are free again
    #[arg(long)]
    did_not_happen: bool,
    /// The result that you found at the upstream, which a reversal may need
    #[arg(long, value_name = "JSON", conflicts_with = "did_not_happen")]
    result: Option<Json>,
    #[arg(long)]
    note: Option<String>,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Compensate {
    action: String,
    /// Repeat a reversal that failed with no proof that it changed nothing
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    who: Who,
}

impl Requests {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        if let Some(reference) = self.request {
            let request =
                gateway.display_request(&guardian(gateway, self.who).await?, reference, self.show_secrets).await?;
            let card = request.card.as_ref().map(|card| match card.can_approve {
                true => format!("{}Digest: {}", card.text, card.digest),
                false => card.text.clone(),
            });
            return out.report(
                &request,
                card.unwrap_or_else(|| format!("It is {}, and its card was erased.", request.state)),
            );
        }
        let requests = gateway.requests(&self.who.human()).await?;
        let rows = requests.iter().map(|request| {
            let (value, left) =
                (request.value.as_deref().unwrap_or("-"), (request.expires - gateway.now()).rounded().to_string());
            [
                &request.code,
                &*about(request),
                value,
                request.person.as_deref().unwrap_or("-"),
                &request.agent,
                &request.guardian,
                &left,
            ]
            .map(str::to_owned)
        });
        let words =
            table(["CODE", "ABOUT", "VALUE", "FOR", "AGENT", "GUARDIAN", "TIME LEFT"], rows, "Nothing is waiting.");
        out.report(&json!({ "requests": requests }), words)
    }
}

impl Approve {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let who = guardian(gateway, self.who).await?;
        let reference = meant(gateway, &who, self.request).await?;
        // Checked first, so that a permission that cannot be granted leaves the request as it is.
        let permission = match self.allow_for {
            Some(lasts) => {
                Some(gateway.permission_like(&who, reference.clone(), self.narrowing.conditions()?, lasts).await?)
            }
            None if self.narrowing.conditions()?.is_some() => bail!("say for how long with --allow-for, such as 8h"),
            None => None,
        };
        let mut shown = None;
        let card_digest = match self.digest {
            Some(digest) => digest,
            None => {
                let request = gateway.display_request(&who, reference.clone(), self.show_secrets).await?;
                ensure!(!request.kind.is_question(), "this is a question: `sayso answer {}`", request.code);
                shown = request.tool;
                let card = request.card.context("this request's card has been erased")?;
                if request.state == RequestState::Pending {
                    if out.json {
                        eprintln!("{}", card.text)
                    } else {
                        print(&card.text)?
                    }
                    ensure!(
                        card.can_approve,
                        "a masked value may affect what runs; read it with `sayso approve {} --show-secrets`",
                        request.code
                    );
                    ensure!(self.yes || ask("\nApprove?").await? == Some(true), "not approved; it is still pending");
                }
                card.digest.to_string()
            }
        };
        report(gateway.decide_request(&who, reference, Wish::approve(card_digest)).await?, out)?;
        let is_unclassified = |tool: &ToolView| tool.on_defaults && Some(&tool.name) == shown.as_ref();
        if !self.yes && permission.is_none() && gateway.tools().await?.iter().any(is_unclassified) {
            eprintln!("To be asked less: `sayso tools classify` proposes which tools only read.");
        }
        if let Some(permission) = permission {
            eprintln!("{}", permissions::describe(&gateway.grant_permission(&who, permission).await?));
        }
        Ok(())
    }
}

impl Reject {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let who = guardian(gateway, self.who).await?;
        let reference = meant(gateway, &who, self.request).await?;
        let wish = if self.block {
            Wish::new(Selection::Button(Choice::Block), self.reason)
        } else {
            Wish::reject(self.reason)
        };
        report(gateway.decide_request(&who, reference, wish).await?, out)
    }
}

impl Answer {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let who = guardian(gateway, self.who).await?;
        let reference = meant(gateway, &who, self.request).await?;
        let wish = if self.skip {
            Wish::new(Selection::Button(Choice::Skip), self.answer)
        } else if self.answer.is_empty() {
            let card = gateway.show_request(&who, reference.clone()).await?.card;
            eprintln!("{}", card.context("this request's card has been erased")?.text);
            Wish::new(Selection::OptionOrOwnWords, read_line("Your answer:").await?)
        } else {
            Wish::new(Selection::OptionOrOwnWords, [self.answer.join(" ")])
        };
        report(gateway.decide_request(&who, reference, wish).await?, out)
    }
}

impl Settle {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let action =
            gateway.settle(&self.who.human(), self.action.trim().into(), self.happened, self.result, self.note).await?;
        out.report(&action, format!("{} is settled: it {}.", action.id, action.state))
    }
}

impl Compensate {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        let reversal =
            gateway.compensate(&guardian(gateway, self.who).await?, self.action.trim().into(), self.again).await?;
        let ActionView { id, tool, state, reason, .. } = &reversal;
        let why = reason.as_deref().map_or_default(|reason| format!(" ({})", gateway.redact_secrets(&visible(reason))));
        out.report(&reversal, format!("The reversal, {tool} ({id}): {state}{why}."))?;
        ensure!(*state == ActionState::Succeeded, "{} is not reversed", self.action);
        Ok(())
    }
}

async fn meant(gateway: &Gateway, who: &Human, named: Option<String>) -> Result<String> {
    let Some(named) = named else {
        return match gateway.requests(who).await?.as_slice() {
            [] => bail!("nothing is waiting"),
            [only] => Ok(only.id.to_string()),
            all => bail!("say which: {}", list(all.iter().take(20).map(|it| format!("{} ({})", it.code, about(it))))),
        };
    };
    Ok(named)
}

/// Whoever was named, else the deployment's only guardian.
pub async fn guardian(gateway: &Gateway, who: Who) -> Result<Human> {
    if who.person.is_some() {
        return Ok(who.human());
    }
    match gateway.guardians().await? {
        mut only if only.len() == 1 => Ok(Human::operator(only.pop_first())),
        all => bail!("say which guardian you are with --as: {}", list(all.iter().take(20))),
    }
}

fn about(request: &RequestView) -> String {
    let tool = request.tool.as_deref().unwrap_or_default();
    match request.kind {
        RequestKind::Approval => tool.to_owned(),
        RequestKind::Question => "a question".to_owned(),
        RequestKind::Outcome => format!("did {tool} take effect?"),
        RequestKind::Access => "a stranger's access".to_owned(),
    }
}

fn report(resolution: Resolution, out: Output) -> Result<()> {
    out.report(&resolution, if resolution.applied { &resolution.reply } else { "stale_ignored" })?;
    ensure!(resolution.applied, "nothing was changed: this request was already {}", resolution.state);
    Ok(())
}
