//! Scoring the runs that were sampled. The queue is in the store, so a restart loses none and a cluster scores each once.

use futures_util::{StreamExt, TryStreamExt, stream};
use sayso_core::action::{Action, ActionState};
use sayso_core::authority::Party;
use sayso_core::checks::{Decision, Origin};
use sayso_core::config::{Lookup, Scoring};
use sayso_core::ids::{ActionId, PersonId, ToolName};
use sayso_core::json::Json;
use sayso_core::policy::Policy;
use sayso_core::record::{Event, Private};
use sayso_core::scoring::{Grade, Grades, Judging, Layer, Score};
use sayso_core::time::{Period, Timestamp};
use sayso_evidence::line::Line;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::trajectory::{trajectory, with_results};
use crate::evidence::{action_of, may_read};
use crate::ledger::Ledger;
use crate::listings::List;
use crate::rows::{Due, Look};
use crate::{Error, Gateway, Human};

const ENTRIES_PER_BATCH: usize = 256;
const RUNS_PER_BATCH: usize = 16;
const JUDGED_AT_ONCE: usize = 4;
const STEPS_SCORED: usize = 25;
/// A node that takes a run has it for this long. Then it is taken for lost.
const CLAIM: Period = Period::minutes(10);
const WHILE_OPEN: Period = Period::seconds(5);
const AFTER_FAILURE: Period = Period::minutes(1);
const MAX_TRIES: u32 = 3;
const MAX_NOTE_BYTES: usize = 8 * 1024;

/// By time, then action: one that may have ended and be sampled, or whose outcome is to be read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unscored {
    action: ActionId,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_for_outcome: bool,
    /// Present once a scorer has taken it.
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<u32>,
}

/// By action. What was said of it is in the action's records, where it can be erased.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub action: ActionId,
    pub party: Party,
    pub tool: ToolName,
    pub grades: Grades,
    pub judge: Option<Judging>,
    pub review: Option<(PersonId, Grades)>,
    pub is_scored: bool,
    pub is_candidate: bool,
    /// A scorer has begun on it. Before that, it holds at most a reported outcome.
    pub is_taken: bool,
    /// The read of its outcome has been queued.
    pub is_followed_up: bool,
}

impl Unscored {
    /// The entry for a record that may end a sampled action. The scorer has the last word on both.
    pub fn after(line: &Line<'_>, scoring: &Scoring) -> Option<(String, Self)> {
        let action = || action_of(line);
        let may_be_sampled = match line.kind {
            "resolved" | "withdrawn" | "reported" | "settled" => true,
            "decided" => line.text_after("\"decision\":\"") == Some("deny"),
            "outcome" => {
                line.public().contains("\"side_effect\":true")
                    || scoring.classes.first().is_some_and(|class| !class.is_side_effect())
                    || scoring.share != Default::default() && scoring.draws(&action()?)
            }
            _ => false,
        };
        let action = may_be_sampled.then(action)??;
        let at = line.text_after(",\"at\":\"")?.parse().ok()?;
        let entry = Self { action, is_for_outcome: false, failures: None };
        Some((entry.key(at), entry))
    }

    /// An action's two kinds of entry may be due at once.
    fn key(&self, due: Timestamp) -> String {
        Due::at(due, &self.action) + if self.is_for_outcome { "+" } else { "" }
    }
}

impl Gateway {
    /// Seals, then scores all that is due. A started gateway does this by itself.
    pub async fn score(&self) -> Result<(), Error> {
        self.seal().await?;
        while self.score_due().await? {}
        Ok(())
    }

    /// One batch. Says whether there was anything to do.
    pub(crate) async fn score_due(&self) -> Result<bool, Error> {
        let now = self.now();
        let due = self.store.read(move |reader| reader.list::<Unscored>(Due::by("", now), ENTRIES_PER_BATCH)).await?;
        if due.is_empty() {
            return Ok(false);
        }
        let claimed = self.transact(move |ledger| ledger.claim_runs(&due)).await?;
        let at_once = if self.known().policy.bundle.scoring.judge.is_some() { JUDGED_AT_ONCE } else { 2 };
        let scoring = stream::iter(claimed).map(Ok);
        scoring
            .try_for_each_concurrent(at_once, |(key, entry, action)| self.score_run(key, entry, action))
            .await
            .map(|()| true)
    }

    /// Says whether an action had the effect that the business wanted. It may be said again, and the last word counts.
    pub async fn report_outcome(
        &self,
        who: &Human,
        id: ActionId,
        landed: bool,
        note: Option<String>,
    ) -> Result<(), Error> {
        check_note(note.as_deref())?;
        self.transact_as(who, move |ledger, who| {
            let policy = &ledger.in_force.clone().policy;
            let may = |party: &Party| {
                may_read(policy, who, party) || who.passes(|person| policy.operates(person, &party.agent))
            };
            let action =
                ledger.find::<Action>(&id)?.filter(|action| action.origin == Origin::Agent && may(&action.party));
            let action = action.ok_or_else(|| Error::NotFound("an action of yours with that id (act_…)".into()))?;
            if action.attempts() == 0 || action.state().is_open() {
                return Err(Error::Conflict(format!(
                    "only an action that ran has an outcome, and this one is {}",
                    action.state()
                )));
            }
            if ledger.find::<Run>(&id)?.is_none() {
                ledger.queue_run(ledger.now, Unscored { action: id.clone(), is_for_outcome: false, failures: None });
            }
            let mut score = Score::default();
            score.set(Layer::Outcome, Some(Grade::of(landed)), note.unwrap_or_else(|| "It was reported.".into()));
            ledger.add_score(&action, score, None, who.person.clone())
        })
        .await
    }

    async fn score_run(&self, key: String, entry: Unscored, action: Action) -> Result<(), Error> {
        let in_force = self.known();
        let lookup = outcome_lookup(&in_force.policy, &action).map(|(lookup, _)| lookup);
        let (mut score, mut judge, mut failure) = (Score::default(), None, None);
        if !entry.is_for_outcome {
            let (scored, is_judged) = (action.clone(), in_force.policy.bundle.scoring.judge.is_some());
            let reading = self.store.read_through(action.records.last().copied().unwrap_or(0), move |reader| {
                let run = trajectory(reader, scored, STEPS_SCORED)?;
                if is_judged || run.repeats_a_call() { with_results(reader, run) } else { Ok(run) }
            });
            let run = reading.await?;
            match Box::pin(self.judge(&in_force.policy.bundle, &run)).await {
                Ok(judged) => (score, judge) = judged,
                Err(Error::Provider(why)) => failure = Some(why),
                Err(error) => return Err(error),
            }
            for (layer, why) in Layer::ALL.into_iter().filter(|it| it.is_judged()).zip(failure.iter().cycle()) {
                score.set(layer, None, format!("The judge failed: {why}."));
            }
            score = run.score(score);
        } else if let Some(lookup) = lookup {
            match Box::pin(self.read_outcome(&action, lookup)).await? {
                Ok(None) => score.set(Layer::Outcome, Some(Grade::Pass), format!("{} shows it.", lookup.tool)),
                Ok(Some(unmet)) => {
                    score.set(Layer::Outcome, Some(Grade::Fail), format!("In {}, {unmet}.", lookup.tool))
                }
                Err(why) => score.set(Layer::Outcome, None, format!("It could not be read: {}.", failure.insert(why))),
            }
        }
        self.transact(move |ledger| {
            // Past the claim, another node has it.
            if ledger.get::<Unscored>(&key)?.is_none() {
                return Ok(());
            }
            ledger.delete::<Unscored>(&key);
            // A person may have reported it during the read.
            if entry.is_for_outcome && ledger.load::<Run>(&action.id)?.has_outcome() {
                return Ok(());
            }
            let failures = entry.failures.unwrap_or(0) + 1;
            if failure.is_some() && failures < MAX_TRIES {
                ledger.queue_run(ledger.now + AFTER_FAILURE, Unscored { failures: Some(failures), ..entry });
                return Ok(());
            }
            ledger.add_score(&action, score, judge, None)?;
            if !entry.is_for_outcome {
                ledger.list_run(&action)?;
            }
            Ok(())
        })
        .await
    }
}

impl Ledger<'_, '_> {
    fn queue_run(&mut self, due: Timestamp, entry: Unscored) {
        self.put(&entry.key(due), entry);
    }

    /// Drops what is not sampled, and takes some of the rest for this node.
    fn claim_runs(&mut self, due: &[(SmolStr, Unscored)]) -> Result<Vec<(String, Unscored, Action)>, Error> {
        let (in_force, mut claimed) = (self.in_force.clone(), Vec::new());
        let likely = || due.iter().take(RUNS_PER_BATCH + 1);
        self.prefetch::<Unscored>(likely().map(|(key, _)| key))?;
        self.prefetch::<Action>(likely().map(|(_, entry)| &*entry.action))?;
        self.prefetch::<Run>(likely().map(|(_, entry)| &*entry.action))?;
        for (key, _) in due {
            let Some(mut entry) = self.find::<Unscored>(key)? else { continue };
            if claimed.len() == RUNS_PER_BATCH {
                break;
            }
            self.delete::<Unscored>(key);
            let (action, run): (Action, _) = (self.load(&entry.action)?, self.find::<Run>(&entry.action)?);
            if run.is_none() && !in_force.policy.bundle.scoring.samples(&action) {
                continue;
            }
            if action.state().is_open() {
                self.queue_run(self.now + WHILE_OPEN, entry);
                continue;
            }
            let mut run = run.unwrap_or_else(|| Run::of(&action));
            // Any entry may be the first to find that it succeeded, since an unknown outcome is settled later.
            if let Some((_, delay)) = outcome_lookup(&in_force.policy, &action).filter(|_| !run.is_followed_up) {
                let read = Unscored { action: action.id.clone(), is_for_outcome: true, failures: None };
                self.queue_run(action.recorded_at + delay, read);
                run.is_followed_up = true;
            }
            // An action has several entries. The first to get here takes its run, and carries it on from then.
            let is_wanted =
                if entry.is_for_outcome { !run.has_outcome() } else { !run.is_taken || entry.failures.is_some() };
            self.put(&action.id, Run { is_taken: true, ..run });
            if !is_wanted {
                continue;
            }
            entry.failures.get_or_insert(0);
            self.queue_run(self.now + CLAIM, entry.clone());
            claimed.push((entry.key(self.now + CLAIM), entry, action));
        }
        Ok(claimed)
    }

    fn add_score(
        &mut self,
        action: &Action,
        score: Score,
        judge: Option<Judging>,
        by: Option<PersonId>,
    ) -> Result<(), Error> {
        let mut run = self.find(&action.id)?.unwrap_or_else(|| Run::of(action));
        run.grades.0.extend(&score.grades.0);
        run.judge = judge.clone().or(run.judge);
        self.put(&action.id, run);
        let private = Private { content: Some(Json::of(&serde_json::json!(score.notes))), ..Private::default() };
        self.record_score(
            &action.id,
            Event::Scored { grades: score.grades, judge: judge.map(Box::new), by },
            Some(private),
        )
        .map(drop)
    }

    fn list_run(&mut self, action: &Action) -> Result<(), Error> {
        let is_candidate = action.decision == Decision::Escalate;
        let run = Run { is_scored: true, is_candidate, ..self.load(&action.id)? };
        self.put(&action.id, run);
        for list in [List::Scored, List::Unreviewed].into_iter().chain(is_candidate.then_some(List::Candidates)) {
            self.set_listed(list, &action.party, &action.id, true);
        }
        Ok(())
    }
}

impl Run {
    fn of(Action { id, party, tool, .. }: &Action) -> Self {
        let (action, party, tool) = (id.clone(), party.clone(), tool.clone());
        Self {
            action,
            party,
            tool,
            grades: Grades::default(),
            judge: None,
            review: None,
            is_scored: false,
            is_candidate: false,
            is_taken: false,
            is_followed_up: false,
        }
    }

    fn has_outcome(&self) -> bool {
        self.grades.get(Layer::Outcome).is_some()
    }
}

/// The read that shows whether an action landed, and how long after it that is made.
fn outcome_lookup<'a>(policy: &'a Policy, action: &Action) -> Option<(&'a Lookup, Period)> {
    let settings = &policy.tool(&action.tool).filter(|_| action.state() == ActionState::Succeeded)?.settings;
    Some((settings.outcome.as_ref()?, settings.outcome_after.unwrap_or_default()))
}

pub fn check_note(note: Option<&str>) -> Result<(), Error> {
    let too_long = note.is_some_and(|note| note.len() > MAX_NOTE_BYTES);
    if too_long { Err(Error::Invalid(format!("a note has at most {MAX_NOTE_BYTES} bytes"))) } else { Ok(()) }
}
