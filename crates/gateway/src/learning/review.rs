//! People's reviews of scored runs, how well the judge agrees with them, and the alert when that falls.

use std::collections::{BTreeMap, BTreeSet};

use sayso_core::action::{Action, ActionState};
use sayso_core::checks::Decision;
use sayso_core::ids::{ActionId, AgentId, PersonId, Tenant, ToolName, made_at, newest_first};
use sayso_core::policy::Policy;
use sayso_core::record::{Event, Private};
use sayso_core::scoring::agreement::{Agreement, Pair, WINDOW, has_drifted};
use sayso_core::scoring::{Grades, Layer};
use sayso_core::time::Timestamp;
use sayso_store::{Reader, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scoring::{Run, check_note};
use crate::evidence::may_read;
use crate::ledger::Ledger;
use crate::listings::{Circle, List};
use crate::rows::Look;
use crate::{Error, Gateway, Human};

const RUNS_PER_PAGE: usize = 50;
const REVIEWS_READ: usize = 1000;
const MAX_POINTS: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunList {
    #[default]
    Scored,
    Unreviewed,
    Candidates,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Run)]
pub struct RunView {
    pub action: ActionId,
    pub at: Timestamp,
    pub agent: AgentId,
    pub tool: ToolName,
    pub value: Option<String>,
    pub decision: Decision,
    pub state: ActionState,
    /// By layer: `pass`, `fail`, `not scored`, or `hidden` until the run has been reviewed.
    pub scores: BTreeMap<Layer, String>,
    /// What was said of each layer that is not hidden.
    pub notes: BTreeMap<Layer, String>,
    pub judge: Option<String>,
    pub prompt_version: Option<String>,
    pub reviewer: Option<PersonId>,
    pub review: Option<Grades>,
    pub review_note: Option<String>,
    /// It needed a person, and nobody has accepted or dismissed it as a regression case yet.
    pub is_candidate: bool,
}

/// By tenant and run, newest first. Drift follows when runs were judged, in whatever order people review them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Review {
    at: Timestamp,
    machine: Grades,
    person: Grades,
}

/// By tenant: the layers whose alert stands.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Drifting(BTreeSet<Layer>);

#[derive(Debug, Serialize, ToSchema)]
pub struct Drift {
    pub tenant: Tenant,
    pub layers: Vec<LayerAgreement>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct LayerAgreement {
    pub layer: Layer,
    /// Over the latest 1,000 runs that were reviewed.
    pub overall: Agreement,
    /// Over the last 30.
    pub recent: Agreement,
    pub is_drifting: bool,
    /// Over the 30 reviews up to each of some times.
    #[schema(value_type = Vec<Object>)]
    pub over_time: Vec<(Timestamp, Agreement)>,
}

impl Gateway {
    /// The latest 50 of a list, before the action `before`, for auditors and guardians.
    pub async fn runs(&self, who: &Human, list: RunList, before: Option<String>) -> Result<Vec<RunView>, Error> {
        let (in_force, who) = (self.confirm(who).await?, who.clone());
        let list = match list {
            RunList::Scored => List::Scored,
            RunList::Unreviewed => List::Unreviewed,
            RunList::Candidates => List::Candidates,
        };
        self.store
            .read(move |reader| {
                let runs = list.latest::<Run>(
                    reader,
                    &Circle::readable(&in_force.policy, &who),
                    before.as_deref(),
                    RUNS_PER_PAGE,
                )?;
                let own = runs.into_iter().filter(|run| may_read(&in_force.policy, &who, &run.party));
                own.map(|run| RunView::read(reader, run, &who)).collect()
            })
            .await
    }

    pub async fn run(&self, who: &Human, id: ActionId) -> Result<RunView, Error> {
        let (in_force, who) = (self.confirm(who).await?, who.clone());
        self.store
            .read(move |reader| {
                readable_run(reader, &in_force.policy, &who, &id).and_then(|run| RunView::read(reader, run, &who))
            })
            .await
    }

    /// A run has one review. Nobody with a name has seen the judge's verdict before it.
    pub async fn review_run(
        &self,
        who: &Human,
        id: ActionId,
        grades: Grades,
        note: Option<String>,
    ) -> Result<RunView, Error> {
        let (note, action) = (note.filter(|note| !note.trim().is_empty()), id.clone());
        check_note(note.as_deref())?;
        if grades.0.is_empty() {
            return Err(Error::Invalid("a review grades at least one layer".into()));
        }
        self.transact_as(who, move |ledger, who| {
            let (by, mut run) =
                (who.named()?.clone(), readable_run(ledger, &ledger.in_force.clone().policy, who, &id)?);
            if let Some((earlier, _)) = run.review.replace((by.clone(), grades.clone())) {
                return Err(Error::Conflict(format!("{earlier} has reviewed this run already")));
            }
            ledger.record_score(&id, Event::Reviewed { by, grades: grades.clone() }, Private::reason(note))?;
            // The judge is measured by its own verdict, also where code overruled it.
            let mut machine = run.grades.clone();
            machine.0.retain(|layer, _| !layer.is_judged());
            machine.0.extend(run.judge.iter().flat_map(|judge| judge.grades.0.clone()));
            let key = Circle::tenant(&run.party.tenant).key(&newest_first(&run.action));
            ledger.put(&key, Review { at: made_at(&run.action).unwrap_or_default(), machine, person: grades });
            ledger.set_listed(List::Unreviewed, &run.party, &id, false);
            ledger.watch_for_drift(&run)?;
            ledger.put(&id, run);
            Ok(())
        })
        .await?;
        self.run(who, action).await
    }

    /// For the caller's tenant, or for each if the caller is the operator.
    pub async fn agreement(&self, who: &Human) -> Result<Vec<Drift>, Error> {
        let policy = &self.confirm(who).await?.policy;
        let own = policy
            .agents()
            .filter(|(id, agent)| who.passes(|it| policy.oversees(it, id) && policy.is_in(it, &agent.tenant)));
        let tenants: BTreeSet<_> = own.map(|(_, agent)| agent.tenant.clone()).collect();
        let of_tenant = |reader: &mut Reader<'_>, tenant: Tenant| {
            let (reviews, Drifting(drifting)) = (reviews(reader, &tenant)?, reader.find(&tenant)?.unwrap_or_default());
            let layers = Layer::ALL.map(|layer| LayerAgreement::of(layer, &reviews, drifting.contains(&layer))).into();
            Ok(Drift { tenant, layers })
        };
        self.store.read(move |reader| tenants.into_iter().map(|tenant| of_tenant(reader, tenant)).collect()).await
    }
}

impl Ledger<'_, '_> {
    /// An alert stands until recent agreement is back at what it was before, not just until the bad spell is the norm.
    fn watch_for_drift(&mut self, run: &Run) -> Result<(), Error> {
        let (tenant, in_force) = (&run.party.tenant, self.in_force.clone());
        let (reviews, Drifting(mut drifting)) = (reviews(self, tenant)?, self.find(tenant)?.unwrap_or_default());
        for layer in Layer::ALL.into_iter().filter(|layer| layer.is_judged()) {
            let pairs: Vec<_> = pairs(&reviews, layer).into_iter().map(|(_, pair)| pair).collect();
            let agreed = |pairs: &[Pair]| Agreement::of(pairs).agreed;
            let (mut windows, best) =
                (pairs.rchunks_exact(WINDOW).map(agreed), pairs.rchunks_exact(WINDOW).map(agreed).max());
            if !has_drifted(&pairs) {
                drifting.retain(|it| {
                    *it != layer || windows.next().zip(best).is_some_and(|(recent, best)| recent + WINDOW / 10 < best)
                });
            } else if drifting.insert(layer) {
                self.record(Event::JudgeDrifted { tenant: tenant.clone(), layer }, None)?;
                let text = format!(
                    "The judge agrees less with reviewers than it did, on the layer {layer}. `sayso scores drift` has the figures."
                );
                let task = self.load::<Action>(&run.action)?.task;
                let (task, policy) = (self.load(&task)?, &in_force.policy);
                let has_role =
                    |id: &&str| policy.person(id).is_some_and(|it| it.tenant == *tenant && !it.roles.is_empty());
                let owner = policy.agent(&run.party.agent).map(|agent| &*agent.owner);
                for person in policy.people().filter(has_role).chain(owner).collect::<BTreeSet<_>>() {
                    self.notify(&person.into(), &task, None, text.clone())?;
                }
            }
        }
        self.put(tenant, Drifting(drifting));
        Ok(())
    }
}

impl LayerAgreement {
    fn of(layer: Layer, reviews: &[Review], is_drifting: bool) -> Self {
        let (times, pairs): (Vec<_>, Vec<_>) = pairs(reviews, layer).into_iter().unzip();
        let window = |end: usize| Agreement::of(pairs.get(end.saturating_sub(WINDOW)..end).unwrap_or_default());
        let ends = (WINDOW..=pairs.len()).rev().step_by(pairs.len().div_ceil(MAX_POINTS).max(1));
        let mut over_time: Vec<_> = ends.filter_map(|end| Some((*times.get(end - 1)?, window(end)))).collect();
        over_time.reverse();
        Self { layer, overall: Agreement::of(&pairs), recent: window(pairs.len()), is_drifting, over_time }
    }
}

impl RunView {
    fn read(reader: &mut Reader<'_>, run: Run, who: &Human) -> Result<Self, Error> {
        let action: Action = reader.load(&run.action)?;
        let (mut notes, mut review_note) = (BTreeMap::<Layer, String>::new(), None);
        for id in &action.scores {
            let Private { content, reason, .. } = reader.read(*id)?.private;
            notes.extend(
                content
                    .and_then(|it| serde_json::from_str::<BTreeMap<Layer, String>>(it.text()).ok())
                    .unwrap_or_default(),
            );
            review_note = reason.or(review_note);
        }
        let shown = |layer| run.grades.get(layer).map_or("not scored".into(), |grade| grade.to_string());
        let (scores, (reviewer, review)) = (Layer::ALL.map(|layer| (layer, shown(layer))).into(), run.review.unzip());
        let (judge, prompt_version) = run.judge.map(|judge| (judge.model, judge.prompt)).unzip();
        let view = Self {
            at: made_at(&run.action).unwrap_or_default(),
            value: action.value.as_ref().map(ToString::to_string),
            decision: action.decision,
            state: action.state(),
            action: run.action,
            agent: run.party.agent,
            tool: run.tool,
            is_candidate: run.is_candidate,
            scores,
            notes,
            judge,
            prompt_version,
            reviewer,
            review,
            review_note,
        };
        Ok(if who.person.is_some() { view.blind() } else { view })
    }

    /// Without the judge's verdict, unless the run has had its review.
    pub fn blind(mut self) -> Self {
        for layer in Layer::ALL.into_iter().filter(|it| it.is_judged() && self.judge.is_some() && self.review.is_none())
        {
            self.scores.insert(layer, "hidden".into());
            self.notes.remove(&layer);
        }
        self
    }
}

pub(super) fn readable_run(store: &mut impl Look, policy: &Policy, who: &Human, id: &str) -> Result<Run, Error> {
    let run = store.find::<Run>(id.trim())?.filter(|run| run.is_scored && may_read(policy, who, &run.party));
    run.ok_or_else(|| Error::NotFound("a scored run of yours with that action's id (act_…)".into()))
}

/// Oldest first.
fn reviews(store: &mut impl Look, tenant: &str) -> Result<Vec<Review>, Error> {
    let latest = store.list::<Review>(Span::prefix(&Circle::tenant(tenant).key("")), REVIEWS_READ)?;
    Ok(latest.into_iter().rev().map(|(_, review)| review).collect())
}

fn pairs(reviews: &[Review], layer: Layer) -> Vec<(Timestamp, Pair)> {
    reviews.iter().filter_map(|it| Some((it.at, (it.machine.get(layer)?, it.person.get(layer)?)))).collect()
}
