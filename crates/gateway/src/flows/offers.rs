//! What an agent is offered: tools, resources and prompts, and which upstream each of those belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use sayso_core::call::Proposal;
use sayso_core::checks::{Origin, Stage};
use sayso_core::ids::UpstreamName;
use sayso_core::json::Json;
use sayso_core::policy::{Tool, ToolKind};
use sayso_core::task::Envelope;
use serde_json::{Value, json};

use super::decide::Prepared;
use crate::upstream::Catalog;
use crate::{AgentCaller, Error, Gateway};

/// A resource, a template or a prompt, and the upstream that has it.
struct Item {
    /// The tool that reads it.
    tool: Arc<Tool>,
    /// A prompt's name there, where it differs here.
    remote_name: Option<Value>,
    listed: Value,
}

impl Gateway {
    /// The definitions, as JSON text, of the tools that this caller's next proposal may name. Listing opens no task.
    pub async fn listed_tools(&self, caller: &AgentCaller) -> Result<Vec<String>, Error> {
        self.ensure_all_compared(caller.view.as_ref()).await;
        let asking = caller.clone();
        let (in_force, fixed) = self
            .transact(move |ledger| {
                ledger.confirm_token(&asking.presented.key)?;
                let task =
                    ledger.running_task(&asking)?.filter(|task| !ledger.is_over(task) && !ledger.can_outgrow(task));
                Ok((ledger.in_force.clone(), task.map(|task| ledger.need::<Envelope>(&task.id)).transpose()?))
            })
            .await?;
        let (policy, view) = (&in_force.policy, caller.view.as_ref());
        let names = policy.agent(&caller.agent).into_iter().flat_map(|agent| &agent.envelope.tools);
        let tools = names.filter(|name| fixed.as_ref().is_none_or(|it| it.tools.contains(*name)));
        let tools = tools.filter_map(|name| policy.tool(name)).filter(|tool| tool.kind.is_in_tool_list());
        let tools = tools.filter(|tool| view.is_none_or(|view| tool.upstream == *view));
        Ok(tools
            .filter_map(|tool| Some(tool.compiled.as_ref().ok()?.listing(&policy.listed_name(tool, view))))
            .collect())
    }

    /// Why the upstream of the caller's view did not answer when it was last asked, if it did not.
    pub async fn get_listing_failure(&self, caller: &AgentCaller) -> Result<Option<String>, Error> {
        let upstream = caller.view.as_ref().and_then(|view| self.upstreams.of(&self.known(), view).ok());
        let Some((failure, upstream)) = upstream.and_then(|it| Some((it.comparison.failure()?, it))) else {
            return Ok(None);
        };
        self.taint_caller(caller, (*upstream.name).into(), &failure.why).await?;
        Ok(Some(failure.why))
    }

    /// Changes whenever what any caller is offered may have.
    pub fn offers_version(&self) -> u64 {
        self.known().current.version
    }

    /// The tool that a caller means by `name`, as far as this node knows.
    pub fn tool_called(&self, caller: &AgentCaller, name: &str) -> Option<Arc<Tool>> {
        self.known().policy.tool_called(name, caller.view.as_ref()).cloned()
    }

    /// Whether the caller's agent has any tool of this kind.
    pub fn offers(&self, caller: &AgentCaller, kind: ToolKind) -> bool {
        !self.candidates(caller, kind).is_empty()
    }

    /// The items of every upstream at which the caller could read one. An upstream that is down has none.
    pub async fn browse(&self, caller: &AgentCaller, catalog: Catalog) -> Result<Vec<Value>, Error> {
        let items = self.items(caller, catalog).await?;
        // Unlike a tool's definition, a listing is not pinned, so it is as untrusted as what it lists.
        for group in items.chunk_by(|one, other| one.tool.name == other.tool.name) {
            if let Some(Item { tool, .. }) = group.first().filter(|item| !item.tool.settings.trusted_result) {
                let text: String = group.iter().map(|item| format!("{}\n", item.listed)).collect();
                self.taint_caller(caller, tool.name.clone(), &text).await?;
            }
        }
        Ok(items.into_iter().map(|item| item.listed).collect())
    }

    /// The proposal to read a resource, get a prompt or complete an argument, at the upstream that has it.
    pub async fn addressed(&self, caller: &AgentCaller, kind: ToolKind, mut params: Value) -> Result<Proposal, Error> {
        let upstream = match self.candidates(caller, kind).as_slice() {
            [only] => only.upstream.clone(),
            _ => {
                let subject = if kind == ToolKind::Completion { params.get_mut("ref") } else { Some(&mut params) };
                self.owner_of(caller, subject.ok_or_else(|| Error::Invalid("`ref` is missing".into()))?).await?
            }
        };
        Proposal::new(&kind.name_at(&upstream), Json::of(&params), None, None).map_err(Error::Invalid)
    }

    /// `subject` has a `uri` or a prompt's `name`, which is changed to the upstream's own.
    async fn owner_of(&self, caller: &AgentCaller, subject: &mut Value) -> Result<UpstreamName, Error> {
        let text = |value: &Value, key: &str| value.get(key).and_then(Value::as_str).map(str::to_owned);
        let Some(uri) = text(subject, "uri") else {
            let mut prompts = self.items(caller, Catalog::Prompts).await?.into_iter();
            let found = prompts.find(|item| item.listed.get("name") == subject.get("name"));
            let found = found.ok_or_else(|| Error::NotFound("that prompt".into()))?;
            subject.get_mut("name").into_iter().zip(found.remote_name).for_each(|(name, remote)| *name = remote);
            return Ok(found.tool.upstream.clone());
        };
        let (resources, templates) =
            tokio::try_join!(self.items(caller, Catalog::Resources), self.items(caller, Catalog::Templates))?;
        // The closest match wins: the URI itself, then the longest start of a template, then the scheme alone.
        let closeness = |item: &Item| {
            let listed = text(&item.listed, "uri").or_else(|| text(&item.listed, "uriTemplate"))?;
            let start = listed.split_once('{').map(|(start, _)| start).filter(|start| uri.starts_with(start));
            let same_scheme = listed.split(':').next() == uri.split(':').next();
            (listed == uri).then_some(usize::MAX).or(start.map(str::len)).or(same_scheme.then_some(0))
        };
        let matches: Vec<_> =
            resources.iter().chain(&templates).filter_map(|it| Some((closeness(it)?, &it.tool.upstream))).collect();
        let (best, owner) = matches.iter().max().ok_or_else(|| Error::NotFound("that resource".into()))?;
        match matches.iter().find(|(closeness, other)| closeness == best && other != owner) {
            Some((_, other)) => Err(Error::Conflict(format!(
                "both {owner} and {other} may have this resource; connect to /mcp/{owner} or /mcp/{other}"
            ))),
            None => Ok((*owner).clone()),
        }
    }

    async fn items(&self, caller: &AgentCaller, catalog: Catalog) -> Result<Vec<Item>, Error> {
        let kind = if catalog == Catalog::Prompts { ToolKind::Prompt } else { ToolKind::Resource };
        self.ensure_all_compared(caller.view.as_ref()).await;
        let (asking, candidates) = (caller.clone(), self.candidates(caller, kind));
        let (in_force, party, allowed) = self
            .rehearse(move |ledger| {
                ledger.confirm_token(&asking.presented.key)?;
                let (mut task, mut allowed) =
                    (ledger.task_of(&asking, candidates.first().map(|it| &it.name))?, Vec::new());
                let party = task.party.clone();
                for tool in candidates {
                    let proposal =
                        Proposal::new(&tool.name, Json::of(&json!({})), None, None).map_err(Error::Internal)?;
                    let prepared = Prepared::new(ledger.in_force.clone(), &party.person, &party.agent, proposal.into());
                    let case = ledger.gather(&mut task, &party, prepared, Origin::Agent, Stage::Proposed)?;
                    allowed.extend(case.case().may_browse().then_some(tool));
                }
                Ok((ledger.in_force.clone(), party, allowed))
            })
            .await?;
        let listings = allowed.iter().map(async |tool| {
            let upstream =
                self.upstreams.of(&in_force, &tool.upstream).ok().filter(|it| !it.comparison.is_failing())?;
            let listed = upstream.browse(catalog, &in_force, (&party, tool), self.now()).await.ok()?;
            let item = move |listed| Item { tool: tool.clone(), remote_name: None, listed };
            Some(listed.into_iter().filter_map(|json| json.parse().ok()).map(item))
        });
        let mut items: Vec<_> = join_all(listings.collect::<Vec<_>>()).await.into_iter().flatten().flatten().collect();
        if catalog == Catalog::Prompts {
            tell_apart(&mut items);
        }
        Ok(items)
    }

    fn candidates(&self, caller: &AgentCaller, kind: ToolKind) -> Vec<Arc<Tool>> {
        let policy = &self.known().policy;
        let upstreams =
            policy.bundle.upstreams.keys().filter(|name| caller.view.as_ref().is_none_or(|view| view == *name));
        let listed = |name: &_| policy.agent(&caller.agent).is_some_and(|agent| agent.envelope.tools.contains(name));
        upstreams.map(|name| kind.name_at(name)).filter(listed).filter_map(|name| policy.tool(&name).cloned()).collect()
    }
}

/// Prompts of one name get their upstreams' in front.
fn tell_apart(prompts: &mut [Item]) {
    let name = |item: &Item| item.listed.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
    let mut counts = HashMap::<_, usize>::new();
    prompts.iter().for_each(|prompt| *counts.entry(name(prompt)).or_default() += 1);
    for prompt in prompts.iter_mut().filter(|prompt| counts.get(&name(prompt)) > Some(&1)) {
        let qualified = format!("{}_{}", prompt.tool.upstream, name(prompt));
        prompt.remote_name = prompt.listed.get_mut("name").map(|name| std::mem::replace(name, qualified.into()));
    }
}
