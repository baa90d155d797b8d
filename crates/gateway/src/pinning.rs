//! Pinning tool definitions when first seen, and holding a tool whose definition changes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sayso_core::ids::{Digest, RecordId, ToolName, UpstreamName};
use sayso_core::policy::{ChangeEffect, Definition, diff_policies, portable};
use sayso_core::record::{DefinitionChange, Event, Private};
use tokio::time::Instant;

use crate::catalog::InForce;
use crate::ledger::Ledger;
use crate::rows::{AwaitedListing, Look, Pinned, pair};
use crate::upstream::{Ailment, Listing, Upstream};
use crate::{Error, Gateway, Human};

/// How long a listing, or a call to an unknown name, waits for upstreams that have not been compared.
const PATIENCE: Duration = Duration::from_secs(3);
/// A stream of announcements that lasted this long was real, so one may have been missed when it ended.
const REAL_STREAM: Duration = Duration::from_secs(5);

/// What an upstream listed, with its count of announcements from before it was asked.
pub struct Listed {
    pub upstream: Arc<Upstream>,
    pub tools: Listing,
    announced: u64,
}

impl Gateway {
    /// Pins the changed definition whose text has the digest `shown`, and so releases the tool for all who have it.
    pub async fn accept_tool(&self, who: &Human, name: ToolName, shown: Digest) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let in_force = ledger.in_force.clone();
            let tool =
                in_force.policy.tool(&name).filter(|_| who.passes(|it| in_force.policy.operates_tool(it, &name)));
            let tool =
                tool.ok_or_else(|| Error::NotFound(format!("a tool {name} whose agents you all own or administer")))?;
            let held = in_force.definitions.get(&(tool.upstream.clone(), tool.remote_name.clone()));
            let held = held.and_then(|held| Some((held, held.changed.clone().filter(|it| it.digest() == shown)?)));
            let (held, pinned) =
                held.ok_or_else(|| Error::Conflict(format!("{name} is not held with that definition any more")))?;
            let definition = Definition { pinned, changed: None, ..held.clone() };
            ledger.define(&tool.upstream, &tool.remote_name, definition, DefinitionChange::Accepted)
        })
        .await
    }

    /// Pins the tools of each running upstream that has never listed any.
    pub async fn compare_unseen(&self) {
        let in_force = self.known();
        let mut unseen = self.upstreams.all(&in_force);
        unseen.retain(|it| it.is_wanted() && in_force.definitions.keys().all(|(seen, _)| *seen != it.name));
        join_all(unseen.iter().map(|upstream| self.ensure_compared(&in_force, &upstream.name))).await;
    }

    /// Compares an upstream's tools with those pinned, if this node has not since it started or anything changed.
    pub(crate) async fn ensure_compared(&self, in_force: &InForce, name: &UpstreamName) {
        let Ok(upstream) = self.upstreams.of(in_force, name) else { return };
        if !upstream.comparison.is_current(in_force.policy.record) {
            // In a task of its own, so that a caller who hangs up does not leave a handshake half done.
            let _ = tokio::spawn(self.clone().compare(upstream)).await;
        }
    }

    /// The same for the upstream of a view, or else for all that are not known to be down, within a time limit.
    pub(crate) async fn ensure_all_compared(&self, view: Option<&UpstreamName>) {
        let in_force = self.refreshed().await.unwrap_or_else(|_| self.known());
        if let Some(view) = view {
            return self.ensure_compared(&in_force, view).await;
        }
        let all = self.upstreams.all(&in_force);
        let hopeful = all.iter().filter(|upstream| upstream.is_wanted() && !upstream.comparison.is_failing());
        let comparing = join_all(hopeful.map(|upstream| self.ensure_compared(&in_force, &upstream.name)));
        let _ = tokio::time::timeout(PATIENCE, comparing).await;
    }

    /// Starts, restarts and compares the upstreams that are due, and stops the children that nobody wants.
    pub(crate) fn supervise(&self) {
        let in_force = self.known();
        self.upstreams.keep_only(&in_force.policy.bundle);
        for upstream in self.upstreams.all(&in_force) {
            if upstream.is_wanted() {
                if upstream.comparison.is_due(in_force.policy.record) {
                    tokio::spawn(self.clone().compare(upstream));
                }
            } else if self.sending.lock().is_empty() && self.attending.lock().is_empty() {
                tokio::spawn(async move { upstream.stop(true).await });
            }
        }
    }

    pub(crate) async fn list(&self, upstream: Arc<Upstream>) -> Result<Listed, Ailment> {
        let announced = upstream.comparison.announced();
        Ok(Listed { tools: upstream.list(&self.known(), self.now()).await?, upstream, announced })
    }

    /// In one transaction, so that tools of one name that arrive together are all told apart by their upstreams.
    pub(crate) async fn pin(&self, listings: Vec<Listed>) -> Result<(), Error> {
        let sources: Vec<_> = listings.iter().map(|listed| (listed.upstream.clone(), listed.announced)).collect();
        let pinning = self.transact(move |ledger| {
            let since = ledger.transaction.next_record();
            listings.into_iter().try_for_each(|listed| ledger.pin(listed, since))?;
            Ok(ledger.in_force.clone())
        });
        let before = pinning.await?;
        log_policy_changes(&before, &*self.refreshed().await?);
        for (upstream, announced) in sources {
            upstream.comparison.note(&upstream.name, Ok((before.policy.record, announced)));
            tokio::spawn(upstream.retired.clone().run_until_cancelled_owned(self.clone().listen(upstream)));
        }
        Ok(())
    }

    /// Callers that arrive during a comparison share its result, so a slow upstream is asked once.
    async fn compare(self, upstream: Arc<Upstream>) {
        let comparison = &upstream.comparison;
        let (arrived, _running) = (Instant::now(), comparison.running.lock().await);
        if comparison.was_settled_since(arrived, self.known().policy.record) {
            return;
        }
        let compared = async {
            let listed = self.list(upstream.clone()).await?;
            self.pin(vec![listed]).await.map_err(|error| Ailment::new(error, "see the gateway's log"))
        };
        if let Err(ailment) = compared.await {
            comparison.note(&upstream.name, Err(ailment));
        }
    }

    async fn listen(self, upstream: Arc<Upstream>) {
        let (Ok(_listening), began) = (upstream.comparison.listening.try_lock(), Instant::now()) else { return };
        let (in_force, now) = (self.known(), self.now());
        drop(self);
        upstream.listen(&in_force, now).await;
        let missed = began.elapsed() > REAL_STREAM;
        upstream.comparison.announcements.fetch_add(missed.into(), std::sync::atomic::Ordering::Relaxed);
    }
}

impl Ledger<'_, '_> {
    fn pin(&mut self, Listed { upstream, tools, .. }: Listed, since: RecordId) -> Result<(), Error> {
        let in_force = self.in_force.clone();
        let (bundle, source) = (&in_force.policy.bundle, &upstream.name);
        if !bundle.upstreams.get(source).is_some_and(|config| upstream.is(config)) {
            return Ok(());
        }
        let own = in_force.definitions.iter().filter(|((of, _), known)| of == source && !known.removed);
        for ((_, name), known) in own.filter(|((_, name), _)| !tools.contains_key(name)) {
            self.define(source, name, Definition { removed: true, ..known.clone() }, DefinitionChange::Removed)?;
        }
        let awaited_since = self.find(source)?.map(|AwaitedListing(bundle_record)| bundle_record);
        if awaited_since.is_some() {
            self.delete::<AwaitedListing>(source);
        }
        // Tools in the first listings under one bundle count as arriving together, however slow each upstream was.
        let mut arrivals = std::collections::HashMap::new();
        for ((_, name), definition) in in_force.definitions.iter() {
            if awaited_since.is_some_and(|bundle_record| definition.since >= bundle_record) {
                let first = arrivals.entry(portable(name)).or_insert(definition.since);
                *first = definition.since.min(*first);
            }
        }
        let configured = bundle.configured(source);
        let launches: Vec<_> =
            bundle.upstreams.keys().filter(|it| bundle.entry_of(it) == bundle.entry_of(source)).collect();
        for (name, listed) in tools.into_iter().filter(|(name, _)| configured(name)) {
            let is_listed =
                |known: &Definition| Definition::same(known.changed.as_ref().unwrap_or(&known.pinned), &listed);
            let pinned_at = |upstream: &UpstreamName| in_force.definitions.get(&(upstream.clone(), name.clone()));
            let own = pinned_at(source);
            // Otherwise a second launch of a wrapped server would pin a changed tool as new.
            let (definition, change) = match own.or_else(|| launches.iter().copied().find_map(pinned_at)).cloned() {
                None => {
                    let since = arrivals.get(&portable(&name)).copied().or(awaited_since).unwrap_or(since);
                    let is_qualified = bundle.is_name_contested(source, &name);
                    (Definition { is_qualified, ..Definition::first_seen(listed, since) }, DefinitionChange::Pinned)
                }
                Some(known) if own.is_some() && !known.removed && is_listed(&known) => continue,
                Some(known) if Definition::same(&known.pinned, &listed) => {
                    let change = if own.is_some() { DefinitionChange::Restored } else { DefinitionChange::Pinned };
                    (Definition { changed: None, removed: false, ..known }, change)
                }
                Some(known) => {
                    tracing::warn!("{source} changed the tool {name:?}; it is held until `sayso tools accept`");
                    (Definition { changed: Some(listed), removed: false, ..known }, DefinitionChange::Held)
                }
            };
            self.define(source, &name, definition, change)?;
        }
        Ok(())
    }

    fn define(
        &mut self,
        upstream: &UpstreamName,
        name: &str,
        definition: Definition,
        change: DefinitionChange,
    ) -> Result<(), Error> {
        let content = Some(definition.changed.as_ref().unwrap_or(&definition.pinned).clone());
        let event = Event::ToolDefined { upstream: upstream.clone(), name: name.to_owned(), change };
        self.record(event, (!definition.removed).then(|| Private { content, ..Private::default() }))?;
        let row = Pinned { upstream: upstream.clone(), name: name.to_owned(), definition };
        self.put(&pair(upstream, &Digest::of(name.as_bytes())), row);
        self.change_current(|_| ())
    }
}

/// Logs the renamed tools and invalid rules that new definitions caused.
fn log_policy_changes(before: &InForce, after: &InForce) {
    if before.current.version == after.current.version || before.policy.record != after.policy.record {
        return;
    }
    let changes = diff_policies(&before.policy, &after.policy);
    for change in changes.iter().filter(|change| change.effect == ChangeEffect::Renames) {
        tracing::warn!("an upstream that listed its tools late offers the same name: {change}");
    }
    for problem in &after.policy.problems {
        tracing::error!("the tools that this setting may apply to cannot be called: {problem}");
    }
}
