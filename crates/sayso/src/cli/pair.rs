//! `sayso pair` and `sayso identities`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use sayso_core::config::{Channels, Secret, Telegram};
use sayso_core::identity::Identity;
use sayso_core::request::Via;
use sayso_gateway::{Gateway, Human, NewVerification, Whose};
use serde_json::json;

use super::Deployment;
use super::guardian::guardian;
use super::operate::Who;
use super::output::{Output, print, read_line, table};
use crate::local::draft::{self, Draft};
use crate::local::presence::Presence;
use crate::local::{self, write_private};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const CODE_TRIES: usize = 3;

#[derive(Args)]
pub struct Pair {
    /// telegram, slack, email or bridge
    channel: Via,
    /// Send a code to this id, address or phone number. Left out, you get a code to send from your own account
    #[arg(allow_hyphen_values = true)]
    identity: Option<String>,
    /// It is someone else's, who becomes a contact of the agent
    #[arg(long, requires = "identity")]
    contact: bool,
    /// The contact's agent, if you guard several
    #[arg(long, requires = "contact")]
    agent: Option<String>,
    /// When adding Telegram: a Bot API server of your own
    #[arg(long, value_name = "URL")]
    api: Option<url::Url>,
    #[command(flatten)]
    who: Who,
}

#[derive(Subcommand)]
pub enum Identities {
    /// List who is bound or blocked on each channel
    List(Who),
    /// End an identity's binding, its open code or its block
    Revoke {
        channel: Via,
        identity: String,
        #[command(flatten)]
        who: Who,
    },
}

impl Pair {
    pub fn telegram() -> Self {
        let who = Who { person: None };
        Self { channel: Via::Telegram, identity: None, contact: false, agent: None, api: None, who }
    }

    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let (channel, file) = (self.channel, local::usual_file(config));
        let identity = self.identity.map(|id| Identity::new(channel, &id)).transpose().map_err(|why| anyhow!(why))?;
        let mut deployment = Deployment::load(&if file.exists() { file } else { local::clients_file(config)? })?;
        let gateway = deployment.create().await?;
        if !deployment.config.bundle.channels.configured().any(|it| it == channel) {
            ensure!(channel == Via::Telegram, "add [channels.{channel}] to {} first", deployment.name);
            deployment = add_telegram(&deployment, &gateway, self.api).await?;
        }
        let name = examined(&gateway, &deployment.config.bundle.channels, channel).await?;
        if gateway.bundle().await?.is_none_or(|it| it.channels != deployment.config.bundle.channels) {
            deployment.put_in_force(&gateway).await?;
        }
        if deployment.config.server.database.is_none() {
            Presence::find_or_start(&deployment).await?;
        }
        let (who, whose) = (guardian(&gateway, self.who).await?, if self.contact { Whose::Contact } else { Whose::Me });
        let new = NewVerification {
            whose,
            channel,
            identity: identity.clone(),
            agent: self.agent.map(|id| id.trim().into()),
        };
        let started = gateway.start_verification(&who, new).await?;
        if let Some(identity) = identity {
            return enter_code(&gateway, &who, identity, whose).await;
        }
        let code = started.code.unwrap_or_default();
        print(&match name.strip_prefix('@').filter(|_| channel == Via::Telegram) {
            Some(bot) => format!("Open this link, and press Start:\n\n  https://t.me/{bot}?start={code}\n "),
            None => format!("Send this to {name}, in private:\n\n  {code}\n "),
        })?;
        eprintln!("It works once, for ten minutes, for whoever has it. Waiting…");
        while gateway.now() < started.expires {
            let mut own = gateway.identities(&who).await?.into_iter();
            if let Some(own) = own.find(|it| it.channel == channel && it.standing == "guardian") {
                return print(&format!("Paired with {channel} {}. Requests reach you there now.", own.identity));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        bail!("the code did not arrive in time; `sayso doctor` checks the channel")
    }
}

impl Identities {
    pub async fn run(self, gateway: &Gateway, out: Output) -> Result<()> {
        match self {
            Self::List(who) => {
                let identities = gateway.identities(&who.human()).await?;
                let rows = identities.iter().map(|it| {
                    let (person, agent) = (it.person.as_deref().unwrap_or("-"), it.agent.as_deref().unwrap_or("-"));
                    [&it.channel.to_string(), &it.identity, it.standing, person, agent].map(str::to_owned)
                });
                let words = table(["CHANNEL", "IDENTITY", "STANDING", "PERSON", "AGENT"], rows, "Nobody is paired.");
                out.report(&json!({ "identities": identities }), words)
            }
            Self::Revoke { channel, identity, who } => {
                let identity = Identity::new(channel, &identity).map_err(|why| anyhow!(why))?;
                gateway.revoke_identity(&guardian(gateway, who).await?, identity.clone()).await?;
                out.report(&json!({ "revoked": identity }), format!("Sayso no longer knows {identity}."))
            }
        }
    }
}

async fn enter_code(gateway: &Gateway, who: &Human, identity: Identity, whose: Whose) -> Result<()> {
    print(&format!("A code is on its way to {identity}. It works for ten minutes."))?;
    if whose == Whose::Contact && identity.channel != Via::Email {
        return print("They become a contact when they send it back.");
    }
    for _ in 0..CODE_TRIES {
        let code = read_line("The code:").await?.context("no code was entered")?;
        match gateway.confirm_verification(who, identity.clone(), code).await {
            Ok(person) => return print(&format!("Paired: {identity} is {person}.")),
            Err(error) => eprintln!("{error}"),
        }
    }
    bail!("nothing was paired")
}

/// Asks for the bot's token, tries it, and only then writes anything.
async fn add_telegram(deployment: &Deployment, gateway: &Gateway, api: Option<url::Url>) -> Result<Deployment> {
    eprintln!("In Telegram, write /newbot to @BotFather. It gives you a token.");
    let token = read_line("Paste the token:").await?.context("no token was entered")?;
    let telegram = Telegram {
        token: Secret::Text(token.clone()),
        api: api.clone(),
        webhook_secret: None,
        access: None,
        agent: None,
    };
    examined(gateway, &Channels { telegram: Some(telegram), ..Channels::default() }, Via::Telegram).await?;
    let (file, mut draft) = (deployment.config.server.data.join("telegram.token"), Draft::open(&deployment.path)?);
    draft.edit_toml(|root| {
        let channel = draft::table(root, &["channels", "telegram"])?;
        let secret: toml_edit::InlineTable = [("file", file.display().to_string())].into_iter().collect();
        channel.insert("token", toml_edit::value(secret));
        channel.extend(api.map(|api| ("api", api.to_string())));
        Ok(())
    })?;
    let changed = Deployment::parse(&draft.path, draft.after.clone())?;
    write_private(&deployment.base.join(file), &token)?;
    draft.save(&deployment.data())?;
    print(&format!("Added [channels.telegram] to {}.", deployment.name)).map(|()| changed)
}

/// Whom to write to on that channel.
async fn examined(gateway: &Gateway, channels: &Channels, channel: Via) -> Result<String> {
    gateway.examine_channel(channels, channel).await.map_err(|why| anyhow!("{channel} cannot be used: {why}"))
}
