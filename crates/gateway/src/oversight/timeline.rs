//! Tasks, and what each did. What anyone wrote in one is shown only to its person and to those who may read evidence.

use sayso_core::action::{Action, ActionState};
use sayso_core::checks::Origin;
use sayso_core::config::Limits;
use sayso_core::ids::{ActionId, TaskId, made_at};
use sayso_core::money::Totals;
use sayso_core::policy::Policy;
use sayso_core::record::Record;
use sayso_core::task::{Envelope, Task};
use sayso_core::text::excerpt;
use sayso_core::time::Timestamp;
use sayso_store::Reader;

use crate::evidence::may_read;
use crate::listings::{Circle, List};
use crate::rows::Look;
use crate::{ActionView, Error, Gateway, Human, TaskView};

const TASKS_PER_PAGE: usize = 50;
const ACTIONS_PER_PAGE: usize = 100;
const PROMPT_CHARACTERS: usize = 2000;

#[derive(Debug)]
pub struct TaskLine {
    pub task: TaskView,
    pub opened: Timestamp,
    pub prompt: Option<String>,
    /// The caller may resume and close it.
    pub may_change: bool,
}

#[derive(Debug)]
pub struct Timeline {
    pub line: TaskLine,
    pub limits: Limits,
    pub unapproved: Totals,
    pub spent: Option<Totals>,
    /// Its opening, halts, resumptions and closing, without their private parts.
    pub records: Vec<Record>,
    /// Oldest first, each with who wanted it.
    pub actions: Vec<(Origin, ActionView)>,
    /// Where the page before this one starts.
    pub earlier: Option<ActionId>,
    pub may_read: bool,
}

impl Gateway {
    /// The latest of the caller's own, and of the agents that they look after.
    pub async fn tasks(&self, who: &Human, before: Option<String>) -> Result<Vec<TaskLine>, Error> {
        let (in_force, who, now) = (self.confirm(who).await?, who.clone(), self.now());
        self.store
            .read(move |reader| {
                let policy = &in_force.policy;
                let mut circles = Circle::overseen(policy, &who);
                circles.extend(who.person.as_deref().map(Circle::person));
                let tasks =
                    List::Tasks.latest::<Task>(reader, &circles, before.as_deref(), TASKS_PER_PAGE)?.into_iter();
                tasks
                    .filter(|task| may_see(policy, &who, task))
                    .map(|task| TaskLine::read(reader, policy, &who, task, now))
                    .collect()
            })
            .await
    }

    /// Its last 100 actions, or those up to `until`.
    pub async fn timeline(&self, who: &Human, id: TaskId, until: Option<ActionId>) -> Result<Timeline, Error> {
        let (in_force, who, now) = (self.confirm(who).await?, who.clone(), self.now());
        self.store
            .read(move |reader| {
                let policy = &in_force.policy;
                let task = reader.find::<Task>(&id)?.filter(|task| may_see(policy, &who, task));
                let task = task.ok_or_else(|| Error::NotFound("that task".into()))?;
                let (mut earlier, mut actions) = (until.or(task.last_action.clone()), Vec::new());
                while let Some(next) = earlier.take_if(|_| actions.len() < ACTIONS_PER_PAGE) {
                    let Some(action) = reader.find::<Action>(&next)?.filter(|action| action.task == id) else { break };
                    let updated = made_at(&action.id)
                        .filter(|_| action.state() != ActionState::Denied)
                        .unwrap_or(action.recorded_at);
                    actions.push((action.origin, ActionView { updated, ..ActionView::new(&action, None, None) }));
                    earlier = action.previous;
                }
                actions.reverse();
                let records = task.records.iter().rev().take(ACTIONS_PER_PAGE).rev();
                let records =
                    records.map(|id| reader.read(*id).map(|record| Record { private: Default::default(), ..record }));
                Ok(Timeline {
                    records: records.collect::<Result<_, _>>()?,
                    limits: reader.load::<Envelope>(&id)?.limits,
                    unapproved: task.unapproved.clone(),
                    spent: task.meter.as_ref().map(|meter| meter.spend.clone()),
                    may_read: may_read(policy, &who, &task.party),
                    line: TaskLine::read(reader, policy, &who, task, now)?,
                    actions,
                    earlier,
                })
            })
            .await
    }
}

impl TaskLine {
    pub(super) fn read(
        reader: &mut Reader<'_>,
        policy: &Policy,
        who: &Human,
        task: Task,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let is_own = who.passes(|person| *person == task.party.person);
        let opening = task.records.first().filter(|_| !task.implicit && (is_own || may_read(policy, who, &task.party)));
        let prompt = opening.map(|id| reader.read(*id)).transpose()?.and_then(|opening| opening.private.prompt);
        Ok(Self {
            opened: made_at(&task.id).unwrap_or_default(),
            prompt: prompt.map(|prompt| excerpt(&prompt, PROMPT_CHARACTERS)),
            may_change: is_own || who.passes(|person| policy.is_owner(person, &task.party.agent)),
            task: TaskView::new(&task, &reader.load(&task.id)?, now),
        })
    }
}

fn may_see(policy: &Policy, who: &Human, Task { party, .. }: &Task) -> bool {
    let is_placed = policy.agent(&party.agent).is_some_and(|agent| agent.tenant == party.tenant);
    may_read(policy, who, party)
        || who.passes(|person| *person == party.person || is_placed && policy.oversees(person, &party.agent))
}
