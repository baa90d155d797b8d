//! Finding actions by person, agent, tool, decision and time.

use sayso_core::action::{Action, ActionState};
use sayso_core::checks::{Check, Decision};
use sayso_core::ids::{ActionId, AgentId, PersonId, RecordId, TaskId, Tenant, ToolName};
use sayso_core::json::Json;
use sayso_core::record::Record;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Reader;
use serde::Serialize;
use serde_json::Value;

use super::split;
use super::why::may_read;
use crate::rows::{Kept, Look, parse};
use crate::{Error, Gateway, Human};

/// Records are in order of commit, and their times nearly so: nodes' clocks differ a little.
const CLOCK_SLACK: Period = Period::minutes(10);
const RECORDS_PER_PAGE: u64 = 16_384;
const BYTES_PER_PAGE: usize = 8 << 20;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub person: Option<PersonId>,
    pub agent: Option<AgentId>,
    pub tool: Option<ToolName>,
    pub decision: Option<Decision>,
    pub state: Option<ActionState>,
    pub since: Option<Timestamp>,
    /// Not included.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Found {
    pub at: Timestamp,
    pub action: ActionId,
    pub task: TaskId,
    pub tenant: Tenant,
    pub person: PersonId,
    pub agent: AgentId,
    pub tool: ToolName,
    pub decision: Decision,
    pub rule: Option<Check>,
    pub state: ActionState,
    pub value: Option<String>,
    pub approved_by: Option<PersonId>,
    pub key: Option<String>,
    pub rationale: Option<String>,
    pub arguments: Option<Json>,
}

impl Gateway {
    /// Streams the matching actions that the caller may read, oldest first, for as long as `each` gives `true`.
    pub async fn search(
        &self,
        who: &Human,
        filter: Filter,
        mut each: impl FnMut(Found) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let (in_force, who) = (self.confirm(who).await?, who.clone());
        self.store
            .read(move |reader| {
                let end = reader.last_record()? + 1;
                let mut next = filter.since.map_or(Ok(1), |since| first_from(reader, since - CLOCK_SLACK, end))?;
                let end = filter.until.map_or(Ok(end), |until| first_from(reader, until + CLOCK_SLACK, end))?;
                while next < end {
                    let proposals = filter.proposals(reader, &mut next, end)?;
                    let ids = proposals.iter().map(|record| record.entry.action.as_deref().unwrap_or_default());
                    let actions = reader.get_many::<Kept<Action>>(ids)?;
                    for (record, action) in proposals.into_iter().zip(actions) {
                        let action = action
                            .filter(|action| filter.admits(action) && may_read(&in_force.policy, &who, &action.party));
                        if action.is_some_and(|action| !each(Found::new(record, action.0))) {
                            return Ok(());
                        }
                    }
                }
                Ok(())
            })
            .await
    }
}

impl Filter {
    /// The next page of proposals that can match, judged by their text and their time.
    fn proposals(&self, reader: &mut Reader<'_>, next: &mut RecordId, end: RecordId) -> Result<Vec<Record>, Error> {
        let named = [("person", self.person.as_deref()), ("agent", self.agent.as_deref())];
        let needles: Vec<_> =
            named.iter().filter_map(|(key, name)| Some(format!("\"{key}\":{}", Value::from((*name)?)))).collect();
        let tool = self.tool.as_deref().map(|tool| format!("\"tool\":{}", Value::from(tool)));
        let (first, last) = (*next, end.min(*next + RECORDS_PER_PAGE) - 1);
        let (mut proposals, mut bytes) = (Vec::new(), 0);
        *next = last + 1;
        reader.records(first, last, |id, text| {
            let line = split(id, text)?;
            if line.kind == "proposed"
                && needles.iter().all(|n| line.public().contains(n))
                && tool.iter().all(|n| text.contains(n))
            {
                let record = parse(id, text)?;
                let at = record.entry.at;
                let named_tool =
                    record.private.tool.as_ref().is_none_or(|name| self.tool.as_ref().is_none_or(|tool| tool == name));
                if named_tool && self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at < until)
                {
                    proposals.push(record);
                    bytes += text.len();
                }
            }
            if bytes >= BYTES_PER_PAGE {
                *next = id + 1;
            }
            Ok::<_, Error>(bytes < BYTES_PER_PAGE)
        })?;
        Ok(proposals)
    }

    fn admits(&self, action: &Action) -> bool {
        self.decision.is_none_or(|decision| decision == action.decision)
            && self.state.is_none_or(|state| state == action.state())
            && self.tool.as_ref().is_none_or(|tool| action.tool.is_empty() || *tool == action.tool)
    }
}

impl Found {
    fn new(Record { entry, private, .. }: Record, action: Action) -> Self {
        Self {
            at: entry.at,
            state: action.state(),
            approved_by: action.approval().map(|approval| approval.by.clone()),
            value: action.value.map(|value| value.to_string()),
            action: action.id,
            task: action.task,
            tenant: action.party.tenant,
            person: action.party.person,
            agent: action.party.agent,
            tool: private.tool.unwrap_or(action.tool),
            decision: action.decision,
            rule: action.rule,
            key: private.key,
            rationale: private.rationale,
            arguments: private.arguments,
        }
    }
}

/// The first record written at `time` or later, by bisection.
pub fn first_from(reader: &mut Reader<'_>, time: Timestamp, end: RecordId) -> Result<RecordId, Error> {
    let (mut low, mut high) = (1, end);
    while low < high {
        let middle = low.midpoint(high);
        if reader.read(middle)?.entry.at < time { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}
