//! Makes a reviewed bundle the active policy on every node.

use sayso_core::config::{Bundle, Problem, Role};
use sayso_core::ids::{Digest, PersonId};
use sayso_core::json::Json;
use sayso_core::policy::ChangeEffect;
use sayso_core::record::{Event, Private};
use sayso_core::text::list;
use serde::Serialize;

use super::Review;
use crate::ledger::Ledger;
use crate::rows::{AwaitedListing, ONLY, WholeBundle};
use crate::{Error, Gateway};

#[derive(Debug, Serialize)]
pub struct Applied {
    pub changed: bool,
    pub label: Option<String>,
    pub hash: Digest,
    #[serde(skip)]
    pub warnings: Vec<Problem>,
}

impl Gateway {
    /// Activates `bundle` unless it has problems. The caller has confirmed whatever it removes or loosens.
    pub async fn apply(&self, bundle: Bundle) -> Result<Applied, Error> {
        let review = self.review(&bundle).await?;
        self.apply_reviewed(bundle, review, None).await
    }

    /// Fails if the active policy is no longer the one that `review` was compared with. `admin` is named as the actor.
    pub async fn apply_reviewed(
        &self,
        bundle: Bundle,
        review: Review,
        admin: Option<PersonId>,
    ) -> Result<Applied, Error> {
        self.activate_bundle(bundle, review, true, admin).await
    }

    /// Activates a file that a command has just edited, without asking any upstream.
    ///
    /// A team's file may be a stale checkout, so its removals and loosenings are left to `sayso apply`, which confirms them.
    pub async fn apply_edit(&self, bundle: Bundle) -> Result<Applied, Error> {
        let review = self.review_offline(&bundle).await?;
        let unconfirmed = review.changes.iter().filter(|change| change.effect != ChangeEffect::Overrides);
        let paths: Vec<_> = unconfirmed.filter(|it| it.effect.needs_confirmation()).map(|it| &it.path).collect();
        if !paths.is_empty() && review.problems.is_empty() && !self.known().policy.personal {
            return Err(Error::Conflict(format!(
                "the file was not activated, because it also removes or may loosen {}; review that with `sayso apply`",
                list(paths)
            )));
        }
        self.activate_bundle(bundle, review, true, None).await
    }

    /// What a starting server does with its file. In a cluster, one node's old file must not undo an `apply`.
    pub async fn apply_at_start(&self, bundle: Bundle) -> Result<Applied, Error> {
        let is_kept = self.refreshed().await?.keeps(&bundle, !self.settings.shared);
        let review = if is_kept { self.review_unchanged() } else { self.review(&bundle).await? };
        self.activate_at_start(bundle, review).await
    }

    /// `apply_at_start` without asking any upstream, so that the server that is started next responds at once.
    pub async fn apply_before_start(&self, bundle: Bundle) -> Result<Applied, Error> {
        let review = self.review_offline(&bundle).await?;
        self.activate_at_start(bundle, review).await
    }

    fn review_unchanged(&self) -> Review {
        let active = self.known();
        let diagnostics = active.policy.problems.iter().chain(&active.policy.unvalidated);
        Review { unvalidated: diagnostics.cloned().collect(), base_record: active.current.bundle, ..Review::default() }
    }

    async fn activate_at_start(&self, bundle: Bundle, review: Review) -> Result<Applied, Error> {
        let changes = review.changes.clone();
        let applied = self.activate_bundle(bundle, review, !self.settings.shared, None).await?;
        for change in changes.iter().filter(|change| applied.changed && change.effect.needs_confirmation()) {
            tracing::warn!("the configuration file changed the policy: {change}");
        }
        self.get_policy_error().map_or(Ok(applied), |error| Err(Error::Conflict(error)))
    }

    async fn activate_bundle(
        &self,
        bundle: Bundle,
        review: Review,
        replace: bool,
        admin: Option<PersonId>,
    ) -> Result<Applied, Error> {
        let Review { problems, unvalidated, warnings, listings, base_record, .. } = review;
        if !problems.is_empty() {
            return Err(Error::Configuration(problems));
        }
        let actor = admin.as_ref().map_or_else(get_system_user, PersonId::to_string);
        let activating = self.transact(move |ledger| {
            let active = ledger.in_force.clone();
            if active.keeps(&bundle, replace) {
                return Ok(false);
            }
            if active.current.bundle != base_record {
                return Err(Error::Conflict("another policy was applied meanwhile; run the command again".into()));
            }
            if bundle.agents.is_empty() && bundle.upstreams.is_empty() && !active.policy.bundle.agents.is_empty() {
                return Err(Error::Invalid(
                    "the file has no agents and no upstreams, so it would wipe the policy".into(),
                ));
            }
            if let Some(admin) = &admin {
                // With no usable policy yet, the new one says who its admins are.
                let has_policy = base_record.is_some() && active.policy.load_error.is_none();
                let person = if has_policy { active.policy.person(admin) } else { bundle.people.get(admin) };
                if !person.is_some_and(|person| person.roles.contains(&Role::Admin)) {
                    return Err(Error::Forbidden(format!("{admin} cannot apply a policy without the role `admin`")));
                }
            }
            ledger.store_bundle(&bundle, actor).map(|()| true)
        });
        let changed = activating.await?;
        self.pin(listings).await?;
        let policy = &self.refreshed().await?.policy;
        let warnings = [unvalidated, warnings].concat();
        Ok(Applied { changed, label: policy.bundle.label.clone(), hash: policy.hash.clone(), warnings })
    }
}

impl Ledger<'_, '_> {
    fn store_bundle(&mut self, bundle: &Bundle, actor: String) -> Result<(), Error> {
        let (whole, redacted) = (bundle.text(), bundle.redacted().text());
        let content = Some(redacted.parse::<Json>().map_err(Error::internal)?);
        let event = Event::BundleApplied { label: bundle.label.clone(), hash: bundle.hash(), by: Some(actor) };
        let record = self.record(event, Some(Private { content, ..Private::default() }))?;
        self.delete::<WholeBundle>(ONLY);
        if whole != redacted {
            self.put(ONLY, WholeBundle(self.in_force.keys.seal(&record.to_string(), &whole)?));
        }
        let previous = self.in_force.clone();
        for upstream in previous.policy.bundle.upstreams.keys() {
            self.delete::<AwaitedListing>(upstream);
        }
        for upstream in bundle.upstreams.keys() {
            self.put(upstream, AwaitedListing(record));
        }
        let reach = |it: &Bundle| serde_json::to_string(&(&it.people, &it.agents, &it.channels)).ok();
        let reaches_others = reach(bundle) != reach(&previous.policy.bundle);
        self.reload(|current| current.bundle = Some(record))?;
        self.end_lapsed_hand_overs()?;
        self.revoke_lapsed_permissions()?;
        if reaches_others { self.readdress_requests(None) } else { Ok(()) }
    }
}

fn get_system_user() -> String {
    format!("user:{}", whoami::username().as_deref().unwrap_or("unknown"))
}
