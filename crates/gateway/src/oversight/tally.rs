//! Daily counts for the overview. Sealing keeps them, since it reads every record once anyway.

use std::collections::BTreeMap;

use sayso_core::action::Action;
use sayso_core::checks::Check;
use sayso_core::ids::{AgentId, PersonId, Tenant};
use sayso_core::record::{Event, Record};
use sayso_core::request::{Request, RequestKind, RequestState};
use sayso_core::time::{Period, Timestamp};
use sayso_evidence::line::Line;
use sayso_store::{Reader, Span};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::ledger::Ledger;
use crate::listings::Circle;
use crate::rows::{Kept, Look};
use crate::{Error, Gateway, Human};

/// The upper ends of the bins for the time to decide. One more bin takes the rest.
pub const WAITS: [Period; 6] = [
    Period::seconds(10),
    Period::minutes(1),
    Period::minutes(5),
    Period::minutes(15),
    Period::hours(1),
    Period::hours(8),
];

/// By circle and day. Only agents' own calls count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub allowed: u64,
    pub escalated: u64,
    pub denied: u64,
    pub escalated_by: BTreeMap<Check, u64>,
    pub waits: [u64; 7],
    pub guardians: BTreeMap<PersonId, Habits>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Habits {
    pub approved: u64,
    pub rejected: u64,
    /// Those of the approvals that came too fast to have been read.
    pub hasty: u64,
}

#[derive(Debug)]
pub struct Overview {
    /// Each day's start, oldest first, with no day left out.
    pub days: Vec<(Timestamp, Tally)>,
    pub total: Tally,
}

/// The counts of one pass over some records.
#[derive(Default)]
pub struct Counting {
    /// Whose proposal the last record was. Its decision is always the next one.
    proposer: Option<(AgentId, Tenant)>,
    counts: BTreeMap<(AgentId, Tenant, SmolStr), Tally>,
}

impl Counting {
    /// It reads only the text, since parsing every record would cost more than sealing it.
    pub fn note(&mut self, line: &Line<'_>) {
        match (line.kind, self.proposer.take()) {
            ("proposed", _) if !line.public().contains("\"origin\":") => {
                self.proposer = line
                    .text_after("\"agent\":\"")
                    .map(Into::into)
                    .zip(line.text_after("\"tenant\":\"").map(Into::into));
            }
            ("decided", Some((agent, tenant))) => {
                let day = line.text_after(",\"at\":\"").and_then(|at| at.get(..10)).unwrap_or_default();
                let tally = self.counts.entry((agent, tenant, day.into())).or_default();
                match line.text_after("\"decision\":\"") {
                    Some("allow") => tally.allowed += 1,
                    Some("deny") => tally.denied += 1,
                    _ => {
                        let rule = line.text_after("\"rule\":\"").unwrap_or_default().into_deserializer();
                        let rule: Result<_, serde::de::value::Error> = Check::deserialize(rule);
                        rule.into_iter().for_each(|rule| *tally.escalated_by.entry(rule).or_default() += 1);
                        tally.escalated += 1;
                    }
                }
            }
            _ => {}
        }
    }

    pub fn note_resolution(&mut self, reader: &mut Reader<'_>, record: &Record, action: &Action) -> Result<(), Error> {
        let Event::Resolved { request, outcome, by: Some(by), fatigue, .. } = &record.entry.event else {
            return Ok(());
        };
        let request: Request = reader.load(request)?;
        if request.kind == RequestKind::Approval {
            let (party, at) = (action.party.clone(), record.entry.at);
            let tally = self.counts.entry((party.agent, party.tenant, at.date().to_string().into())).or_default();
            let bin = WAITS.partition_point(|end| *end < at - request.created);
            tally.waits.get_mut(bin).into_iter().for_each(|count| *count += 1);
            let (habits, is_approved) =
                (tally.guardians.entry(by.clone()).or_default(), *outcome == RequestState::Approved);
            *(if is_approved { &mut habits.approved } else { &mut habits.rejected }) += 1;
            habits.hasty += u64::from(*fatigue);
        }
        Ok(())
    }

    pub fn store(self, ledger: &mut Ledger<'_, '_>) -> Result<(), Error> {
        for ((agent, tenant, day), counted) in self.counts {
            for circle in [Circle::agent(&agent), Circle::tenant(&tenant)] {
                ledger.update(&circle.key(&day), |tally: &mut Tally| tally.add(&counted))?;
            }
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, other: &Self) {
        (self.allowed, self.escalated, self.denied) =
            (self.allowed + other.allowed, self.escalated + other.escalated, self.denied + other.denied);
        other.escalated_by.iter().for_each(|(rule, count)| *self.escalated_by.entry(*rule).or_default() += count);
        self.waits.iter_mut().zip(other.waits).for_each(|(own, count)| *own += count);
        for (guardian, more) in &other.guardians {
            let own = self.guardians.entry(guardian.clone()).or_default();
            *own = Habits {
                approved: own.approved + more.approved,
                rejected: own.rejected + more.rejected,
                hasty: own.hasty + more.hasty,
            };
        }
    }
}

impl Gateway {
    /// The last `days` days, in UTC, of all that the caller looks after.
    pub async fn overview(&self, who: &Human, days: u16) -> Result<Overview, Error> {
        let (circles, today) = (Circle::overseen(&self.confirm(who).await?.policy, who), self.now().day());
        let starts =
            (today + 1 - i64::from(days.clamp(1, 366))..=today).map(|day| Timestamp::default() + Period::days(day));
        let mut days: BTreeMap<_, _> =
            starts.map(|start| (start.date().to_string(), (start, Tally::default()))).collect();
        let first = days.keys().next().cloned().unwrap_or_default();
        let spans: Vec<_> =
            circles.iter().map(|it| Span { start: it.key(&first), ..Span::prefix(&it.key("")) }).collect();
        let mut total = Tally::default();
        for (key, Kept(tally)) in self.store.read(move |reader| reader.scan::<Kept<Tally>>(&spans, usize::MAX)).await? {
            if let Some((_, day)) = key.rsplit('/').next().and_then(|day| days.get_mut(day)) {
                day.add(&tally);
                total.add(&tally);
            }
        }
        Ok(Overview { days: days.into_values().collect(), total })
    }
}
