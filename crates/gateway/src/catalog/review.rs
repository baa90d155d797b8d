//! Validates a candidate bundle against the tools that its upstreams list. It changes nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sayso_core::config::{Bundle, Problem};
use sayso_core::ids::RecordId;
use sayso_core::policy::{Definition, Definitions, Policy, PolicyChange, Tool, diff_policies};

use crate::pinning::Listed;
use crate::upstream::{Ailment, Upstream};
use crate::{Error, Gateway};

/// How long activation waits for an upstream that has pinned definitions. A slower one is compared before its first call.
const RELISTING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long activation waits for an upstream that has never listed its tools.
const FIRST_LISTING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Review {
    /// Errors, which prevent activation.
    pub problems: Vec<Problem>,
    /// What could not be validated. The tools concerned cannot be called until it can.
    pub unvalidated: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The differences from the active policy. Empty if there is none yet.
    pub changes: Vec<PolicyChange>,
    /// Those that are pinned, and those that applying it would pin.
    pub definitions: Definitions,
    pub(super) listings: Vec<Listed>,
    /// The record of the bundle that `changes` is relative to.
    pub(super) base_record: Option<RecordId>,
}

impl Gateway {
    /// Reviews `bundle` for activation, which a slow upstream delays for a limited time.
    pub async fn review(&self, bundle: &Bundle) -> Result<Review, Error> {
        self.review_with_timeout(bundle, FIRST_LISTING_TIMEOUT, RELISTING_TIMEOUT).await
    }

    /// Reviews `bundle`, and waits for each upstream as long as a serving gateway does before it reports a failure.
    pub async fn review_completely(&self, bundle: &Bundle) -> Result<Review, Error> {
        self.review_with_timeout(bundle, Duration::MAX, Duration::MAX).await
    }

    /// Reviews `bundle` against the pinned definitions alone.
    pub(super) async fn review_offline(&self, bundle: &Bundle) -> Result<Review, Error> {
        let active = self.refreshed().await?;
        let mut review = Review { base_record: active.current.bundle, ..Review::default() };
        if !active.keeps(bundle, true) {
            let candidate = Policy::compile(bundle.clone(), 0, &active.definitions);
            review.problems.clone_from(&candidate.problems);
            review.changes = review.base_record.map_or_default(|_| diff_policies(&active.policy, &candidate));
        }
        Ok(review)
    }

    async fn review_with_timeout(
        &self,
        bundle: &Bundle,
        first_listing_timeout: Duration,
        relisting_timeout: Duration,
    ) -> Result<Review, Error> {
        let active = self.refreshed().await?;
        let mut review = Review {
            definitions: Definitions::clone(&active.definitions),
            base_record: active.current.bundle,
            ..Review::default()
        };
        let upstreams = bundle.upstreams.iter().map(|(name, config)| self.upstreams.get(name, config));
        let mut upstreams = upstreams.collect::<Result<Vec<_>, _>>().map_err(Error::Invalid)?;
        upstreams.retain(|upstream| upstream.is_wanted());
        let listings = upstreams.iter().map(|upstream| {
            let timeout = if bundle.upstreams.get(&upstream.name).is_some_and(|config| config.openapi.is_some()) {
                // Parsing a large document is slow, but always ends.
                Duration::MAX
            } else if active.definitions.keys().any(|(source, _)| *source == upstream.name) {
                relisting_timeout
            } else {
                first_listing_timeout
            };
            self.list_with_timeout(upstream.clone(), timeout)
        });
        for (upstream, listing) in upstreams.iter().zip(join_all(listings).await) {
            match listing {
                Ok(listed) => review.add_listing(bundle, listed),
                Err(Ailment { why, remedy }) => review.unvalidated.push(Problem::new(
                    &["upstreams", &upstream.name],
                    format!("{} did not list its tools: {why}", upstream.name),
                    format!("{remedy}; its tools cannot be validated or called before it answers"),
                )),
            }
        }

        let candidate = Policy::compile(bundle.clone(), 0, &review.definitions);
        review.problems.clone_from(&candidate.problems);
        review.unvalidated.extend(candidate.unvalidated.iter().cloned());
        review.changes = review.base_record.map_or_default(|_| diff_policies(&active.policy, &candidate));
        review.add_uncallable_tools(&candidate);
        review.warnings.extend(candidate.warnings(review.listings.len() == bundle.upstreams.len(), self.now()));
        review.warnings.extend(self.unusable_channels(bundle));
        review.warnings.extend(active.hand_overs_under(&candidate));
        Ok(review)
    }

    /// The listing continues in its own task after the timeout, so that a handshake is never left half done.
    async fn list_with_timeout(&self, upstream: Arc<Upstream>, timeout: Duration) -> Result<Listed, Ailment> {
        let gateway = self.clone();
        let listing = tokio::spawn(async move { gateway.list(upstream).await });
        match tokio::time::timeout(timeout, listing).await {
            Ok(Ok(listed)) => listed,
            Ok(Err(error)) => Err(Ailment::new(error, "see the gateway's log")),
            Err(_) => Err(Ailment::new(format!("no response within {timeout:?}"), "`sayso check` waits longer")),
        }
    }
}

impl Review {
    fn add_listing(&mut self, bundle: &Bundle, listed: Listed) {
        let upstream = &listed.upstream.name;
        for (tool, pinned) in &listed.tools {
            self.definitions.entry((upstream.clone(), tool.clone())).or_insert_with(|| Definition {
                is_qualified: bundle.is_name_contested(upstream, tool),
                ..Definition::first_seen(pinned.clone(), RecordId::MAX)
            });
        }
        let configured_tools = bundle.upstreams.get(upstream).into_iter().flat_map(|config| config.tools.keys());
        for tool in configured_tools.filter(|tool| !listed.tools.contains_key(*tool)) {
            let listed_names = listed.tools.keys().map(String::as_str);
            self.warnings.push(Problem::dangling(&["upstreams", upstream, "tools", tool], "tool", tool, listed_names));
        }
        self.listings.push(listed);
    }

    fn add_uncallable_tools(&mut self, candidate: &Policy) {
        let is_removed = |tool: &Tool| {
            self.definitions.get(&(tool.upstream.clone(), tool.remote_name.clone())).is_some_and(|it| it.removed)
        };
        let is_listed = |tool: &Tool| self.listings.iter().any(|listed| listed.upstream.name == tool.upstream);
        for tool in candidate.tools().filter(|tool| is_listed(tool) && !is_removed(tool)) {
            if let Err(reason) = &tool.compiled
                && candidate.problems.is_empty()
            {
                let message = format!("{} cannot be called: {reason}", tool.name);
                self.warnings.push(Problem::new(&["tools", &tool.name], message, "see `sayso tools list`"));
            }
        }
    }
}
