//! `sayso init` and `sayso tools classify`: a configuration proposed from what servers say, for a person to confirm.

mod client_file;
mod discovery;
mod found;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::future::join_all;
use sayso_core::class::Class;
use sayso_core::config::Config;
use sayso_core::hints::{can_write_path, propose_class, proposed_grounding};
use sayso_core::json::Json;
use sayso_core::text::visible;
use sayso_gateway::{Ailment, Gateway, Settings};
use toml_edit::{InlineTable, Table};

use super::Deployment;
use super::output::{ask, print};
use super::pair::Pair;
use crate::local;
use crate::local::draft::{Draft, classed, table};
use crate::local::presence::Presence;
use client_file::ClientFile;
use found::Found;

#[derive(Args)]
pub struct Options {
    /// A client's file with `mcpServers`, an MCP server's URL, or an OpenAPI document [default: look for a client's]
    source: Option<String>,
    /// What to call the upstream of a URL or a document
    #[arg(long)]
    name: Option<String>,
    /// An API's address, if it is not the document's first server
    #[arg(long)]
    url: Option<url::Url>,
    /// The environment variable that will hold the upstream's bearer token
    #[arg(long, value_name = "VARIABLE")]
    bearer_env: Option<String>,
    /// Offer only the tools that match, as in 'issues_*'. May be repeated
    #[arg(long, value_name = "PATTERN")]
    only: Vec<glob::Pattern>,
    /// Accept the proposal without asking
    #[arg(long, short)]
    yes: bool,
}

impl Options {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let (client, found) = self.read_source().await?;
        // A client's servers join the wraps and hooks in the personal gateway. A service gets a file of its own here.
        let personal = client.is_some() && config.is_none() && !Path::new(local::FILE_NAME).exists();
        let path = if personal {
            local::personal_folder()?.join(local::FILE_NAME)
        } else {
            config.unwrap_or(local::FILE_NAME.as_ref()).to_owned()
        };
        let mut draft = Draft::open(&path)?;
        if draft.after.trim().is_empty() {
            draft.after =
                local::new_file()? + &if personal { format!("\n{}", local::HOST_TABLE) } else { String::new() };
        }
        let present = Deployment::parse(&draft.path, draft.after.clone())?;
        let added = self.propose(found, &present, &mut draft).await?;
        ensure!(!added.is_empty(), "there is nothing to add");
        let deployment = Deployment::parse(&draft.path, draft.after.clone())?;
        let rewritten = client.map(|client| client.pointed_at(&deployment.path, &added)).transpose()?;
        let secrets: Vec<_> = added.iter().flat_map(Found::secrets).collect();
        [&draft].into_iter().chain(&rewritten).try_for_each(|draft| print(&format!("{}\n ", draft.show(&secrets))))?;
        confirm(self.yes).await?;

        added.iter().try_for_each(|found| found.write_files(&deployment))?;
        for draft in [&draft].into_iter().chain(&rewritten) {
            let backup = draft.save(&deployment.data())?.map(|path| format!(" The old one is at {}.", path.display()));
            print(&format!("Wrote {}.{}", draft.path.display(), backup.unwrap_or_default()))?;
        }
        if Presence::find(&deployment.data()).is_some() {
            deployment.put_in_force(&deployment.open().await?).await?;
        }
        let agent = local::agent(&deployment.config.bundle, None).map_or("ID".to_owned(), |agent| agent.to_string());
        print(&match rewritten {
            Some(_) => "Restart the client. When a call waits for you, run `sayso approve`.".to_owned(),
            None => format!(
                "Next: `sayso token issue --agent {agent}` prints your agent's token, and `sayso serve` serves http://{}/mcp.",
                deployment.config.server.listen.0
            ),
        })?;
        if !deployment.config.bundle.channels.is_empty() {
            return Ok(());
        }
        match !self.yes && ask("Get those requests on your phone, through Telegram?").await? == Some(true) {
            true => Pair::telegram().run(Some(&deployment.path)).await,
            false => print("`sayso pair telegram` sends requests to your phone."),
        }
    }

    async fn read_source(&self) -> Result<(Option<ClientFile>, Vec<Found>)> {
        let source = self.source.as_deref().map(str::trim);
        let url =
            source.and_then(|source| source.parse::<url::Url>().ok()).filter(|url| url.scheme().starts_with("http"));
        let path = match (source, url) {
            (_, Some(url)) => return Ok((None, vec![Found::at_url(url, self).await?])),
            (Some(path), None) => PathBuf::from(path),
            (None, None) => discovery::find_client_file()?,
        };
        ensure!(path.is_file(), "{} is neither a file nor a URL that starts with http:// or https://", path.display());
        let names_openapi =
            || std::fs::read_to_string(&path).is_ok_and(|it| it.contains("\"paths\"") && it.contains("\"openapi\""));
        match sayso_gateway::read_document(&path) {
            Ok(document) if document.get("openapi").or(document.get("swagger")).is_some() => {
                Ok((None, vec![Found::in_document(&path, &document, self)?]))
            }
            Err(why) if path.extension().is_some_and(|it| it == "yaml" || it == "yml") || names_openapi() => {
                bail!("{}: {why}", path.display())
            }
            _ => ClientFile::open(&path).map(|(client, found)| (Some(client), found)),
        }
    }

    /// Adds each server that answers to `draft`, and says why any other is left as it is.
    async fn propose(&self, mut found: Vec<Found>, present: &Deployment, draft: &mut Draft) -> Result<Vec<Found>> {
        found.retain(|found| {
            let unfit = found.wrapped.is_some() && !present.config.bundle.is_personal();
            let why = "it depends on its client's folder or variables, so only a personal gateway can run it";
            unfit.then(|| eprintln!("warning: {} is left out, and so is NOT guarded: {why}", found.name)).is_none()
        });
        let scratch = tempfile::tempdir()?;
        let config = Config { bundle: Default::default(), ..present.config.clone() };
        let gateway = Gateway::open(Settings::scratch(&config, &std::env::current_dir()?, scratch.path())).await?;
        let mut taken: Vec<_> =
            present.config.bundle.upstreams.keys().map(ToString::to_string).chain(["host".into()]).collect();
        for found in &mut found {
            let mut names =
                [found.name.clone()].into_iter().chain((2..).map(|number| format!("{}-{number}", found.name)));
            found.name = names.find(|name| !taken.contains(name)).unwrap_or_default();
            taken.push(found.name.clone());
        }
        eprintln!("Asking {} for tools…", sayso_core::text::list(found.iter().map(|found| &found.name)));
        let listings =
            join_all(found.iter().map(async |it| gateway.examine(&it.name.as_str().into(), &it.upstream, false).await))
                .await;
        gateway.stop_upstreams().await;
        let mut added = Vec::new();
        for (found, listing) in found.into_iter().zip(listings) {
            let mut tools = match listing {
                Ok(examined) => examined.tools,
                Err(Ailment { why, remedy }) => {
                    eprintln!(
                        "warning: {} is left out, and so is NOT guarded: {}\n  hint: {remedy}",
                        found.name,
                        visible(&why)
                    );
                    continue;
                }
            };
            tools.retain(|name, _| self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(name)));
            ensure!(self.only.is_empty() || !tools.is_empty(), "--only matches no tool of {}", found.name);
            draft.edit_toml(|root| {
                found.describe(table(root, &["upstreams", &found.name])?, present, self.only.is_empty());
                tools.iter().try_for_each(|(tool, definition)| add_class(root, &found.name, tool, definition))
            })?;
            added.push(found);
        }
        Ok(added)
    }
}

pub async fn classify(deployment: &Deployment, gateway: &Gateway, yes: bool) -> Result<()> {
    gateway.compare_unseen().await;
    gateway.stop_upstreams().await;
    let tools = gateway.tools().await?;
    let (bundle, mut draft) = (&deployment.config.bundle, Draft::open(&deployment.path)?);
    draft.edit_toml(|root| {
        for tool in tools.iter().filter(|tool| tool.unavailable.is_none()) {
            let Some((upstream, definition)) = bundle.upstreams.get(&tool.upstream).zip(tool.definition.as_ref())
            else {
                continue;
            };
            // Its own entry would replace the defaults whole, and so drop a scope or a secret that they set.
            let is_unclassified = tool.on_defaults && upstream.defaults.as_ref().is_some_and(|it| it.is_only_a_class());
            let is_classed_as_read = (upstream.tools.get(&tool.remote_name))
                .is_some_and(|settings| settings.is_only_a_class() && !settings.class.is_side_effect());
            let writes_path = || definition.pinned.parse().is_ok_and(|definition| can_write_path(&definition));
            if is_unclassified || is_classed_as_read && writes_path() {
                add_class(root, bundle.entry_of(&tool.upstream), &tool.remote_name, &definition.pinned)?;
            }
        }
        Ok(())
    })?;
    if !draft.is_change() {
        return print("No tool that the gateway has seen is running on a default class.");
    }
    print(&draft.show(&[]))?;
    confirm(yes).await?;
    let changed = Deployment::parse(&draft.path, draft.after.clone())?;
    draft.save(&deployment.data())?;
    changed.put_in_force(gateway).await?;
    print("These classes are in force.")
}

fn add_class(root: &mut Table, upstream: &str, tool: &str, definition: &Json) -> Result<()> {
    let definition = definition.parse().unwrap_or_default();
    let proposal = propose_class(&definition);
    let grounded = proposed_grounding(&definition);
    let mut entry = classed(proposal.class, proposal.reason);
    if let Some(settings) = entry.as_inline_table_mut() {
        if let Some((argument, class)) = proposal.class_without_output {
            let class_by = InlineTable::from_iter([("argument", argument), ("absent", class.to_string())]);
            settings.insert("class_by", class_by.into());
        }
        if proposal.class >= Class::A3 && !grounded.is_empty() {
            settings.insert("grounded", grounded.into_iter().collect::<InlineTable>().into());
        }
    }
    table(root, &["upstreams", upstream, "tools"])?.insert(tool, entry);
    Ok(())
}

async fn confirm(yes: bool) -> Result<()> {
    print(
        "The classes come from names and from what each server says of itself. A0 to A2 run without asking you.\nA3 asks unless its `grounded` arguments are known; with none, once the agent has read anything.",
    )?;
    ensure!(yes || ask("Write this?").await? == Some(true), "nothing was written; --yes writes without asking");
    Ok(())
}
