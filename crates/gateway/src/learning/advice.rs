//! Advice on caps, and the record of a person adopting it. Nothing here changes the policy.

use std::collections::BTreeSet;

use sayso_core::action::{Action, ActionState};
use sayso_core::advice::{Advice, LOOKS_BACK, Ruled, Ruling};
use sayso_core::checks::{Check, CheckResult};
use sayso_core::config::ToolSettings;
use sayso_core::ids::{AgentId, PersonId, RecordId, newest_first};
use sayso_core::money::Money;
use sayso_core::policy::Policy;
use sayso_core::record::{Event, Private, Record};
use sayso_core::request::RequestState;
use sayso_core::task::Envelope;
use sayso_core::time::Timestamp;
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scoring::check_note;
use crate::rows::{Look, pair};
use crate::{Error, Gateway, Human};

/// The latest, for each agent.
const RULINGS_READ: usize = 2000;

/// By agent and record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adoption {
    record: RecordId,
    by: PersonId,
    advice: Advice,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AdviceView {
    #[serde(flatten)]
    pub advice: Advice,
    /// Who has adopted it, while the policy in force does not have the new cap yet.
    pub adopted_by: Option<PersonId>,
    /// The agent's whole `value_cap` for this class, with the change.
    pub caps: Vec<String>,
    /// The cap that each decision would have needed, and whether it was upheld.
    #[serde(skip)]
    pub amounts: Vec<(Money, bool)>,
    pub may_adopt: bool,
}

impl Gateway {
    pub async fn advice(&self, who: &Human) -> Result<Vec<AdviceView>, Error> {
        let (in_force, who, now) = (self.confirm(who).await?, who.clone(), self.now());
        self.store
            .read(move |reader| {
                let (policy, mut all) = (&in_force.policy, Vec::new());
                let own = policy.agents().filter(|(id, it)| {
                    it.envelope.limits.value_cap.currencies().count() > 0
                        && who.passes(|person| policy.oversees(person, id))
                });
                for (agent, _) in own {
                    all.extend(advice_for(reader, policy, agent, &who, now)?);
                }
                Ok(all)
            })
            .await
    }

    /// Records who adopts the advice `id`, why, and on what evidence. For the agent's owner or an admin.
    pub async fn adopt(&self, who: &Human, id: &str, reason: String) -> Result<AdviceView, Error> {
        check_note(Some(&reason))?;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("say why you adopt it; that goes on record".into()));
        }
        let found = self.advice(who).await?.into_iter().find(|view| *view.advice.id == *id.trim());
        let view = found.ok_or_else(|| Error::NotFound("current advice with that id".into()))?;
        self.transact_as(who, move |ledger, who| {
            let (by, advice) = (who.named()?.clone(), view.advice.clone());
            if !ledger.in_force.policy.operates(&by, &advice.agent) {
                return Err(Error::Forbidden(format!("only the owner of {} or an admin may adopt it", advice.agent)));
            }
            let event = Event::CapAdopted { by: by.clone(), advice: advice.clone().into() };
            let record = ledger.record(event, Private::reason(Some(reason)))?;
            ledger.put(&pair(&advice.agent, &format!("{record:016x}")), Adoption { record, by: by.clone(), advice });
            Ok(AdviceView { adopted_by: Some(by), ..view })
        })
        .await
    }
}

/// The row for a record that resolves or reverses an action which escalated for its value alone.
pub fn ruling(store: &mut impl Look, record: &Record, action: &Action) -> Result<Option<(String, Ruling)>, Error> {
    let ruled = match &record.entry.event {
        // Such as the question about an unknown outcome.
        Event::Resolved { request, .. } if action.request.as_ref() != Some(request) => return Ok(None),
        Event::Resolved { .. } | Event::Compensated { .. } if action.state() == ActionState::Compensated => {
            Ruled::Refused
        }
        Event::Resolved { outcome: RequestState::Approved, fatigue: false, .. } => Ruled::Upheld,
        Event::Resolved { outcome: RequestState::Approved, .. } => Ruled::Hasty,
        Event::Resolved { outcome: RequestState::Rejected, .. } => Ruled::Refused,
        Event::Resolved { .. } => Ruled::Undecided,
        _ => return Ok(None),
    };
    let failed = action.checks.iter().filter(|(_, result)| *result == CheckResult::Fail);
    let decided = action.records.get(1).filter(|_| failed.map(|(check, _)| check).eq([Check::ValueEnvelope]));
    let Some(Event::Decided { facts, value: Some(value), .. }) =
        decided.map(|id| store.read(*id)).transpose()?.map(|it| it.entry.event)
    else {
        return Ok(None);
    };
    let least = facts.unapproved.with(&value);
    let ruling =
        Ruling { at: record.entry.at, class: action.class, value, needed: facts.approved.with(&least), least, ruled };
    Ok(Some((pair(&action.party.agent, &newest_first(&action.id)), ruling)))
}

/// The decisions that set the cap which an action was measured against.
pub fn adoptions_behind(store: &mut impl Look, action: &Action) -> Result<Vec<RecordId>, Error> {
    let Some(value) = &action.value else { return Ok(Vec::new()) };
    let mut earlier = store.list::<Adoption>(Span::prefix(&pair(&action.party.agent, "")), usize::MAX)?;
    earlier.retain(|(_, it)| {
        action.records.first().is_some_and(|first| it.record < *first) && it.advice.class == action.class
    });
    let envelope = (!earlier.is_empty()).then(|| store.load::<Envelope>(&action.task)).transpose()?;
    let cap = envelope.and_then(|envelope| envelope.limits.value_cap.get(action.class, &value.currency));
    Ok(earlier.into_iter().filter(|(_, it)| Some(&it.advice.to) == cap.as_ref()).map(|(_, it)| it.record).collect())
}

fn advice_for(
    store: &mut impl Look,
    policy: &Policy,
    id: &AgentId,
    who: &Human,
    now: Timestamp,
) -> Result<Vec<AdviceView>, Error> {
    let rulings =
        store.list::<Ruling>(Span::prefix(&pair(id, "")), RULINGS_READ)?.into_iter().map(|(_, ruling)| ruling);
    let rulings: Vec<_> = rulings.filter(|ruling| now - ruling.at <= LOOKS_BACK).collect();
    let Some(agent) = policy.agent(id).filter(|_| !rulings.is_empty()) else { return Ok(Vec::new()) };
    let (adoptions, mut views) = (store.list::<Adoption>(Span::prefix(&pair(id, "")), usize::MAX)?, Vec::new());
    for class in rulings.iter().map(|ruling| ruling.class).collect::<BTreeSet<_>>() {
        let is_capped = |it: &ToolSettings| {
            it.value.is_some()
                && (it.class == class || it.class_by.iter().any(|by| by.list_classes().any(|it| *it == class)))
        };
        let capped =
            agent.envelope.tools.iter().filter_map(|name| policy.tool(name)).filter(|tool| is_capped(&tool.settings));
        let tools = capped.clone().map(|tool| tool.name.clone()).collect();
        let caps = || agent.envelope.limits.value_cap.of_class(class);
        for cap in caps() {
            let scopes = capped.clone().filter_map(|tool| tool.settings.scope.as_ref());
            let mandate =
                scopes.filter_map(|scope| policy.mandate(&agent.guardian, scope, &cap)).min_by_key(|it| &it.amount);
            let Some(advice) = Advice::of(id, class, &tools, &cap, mandate, &rulings) else { continue };
            let counted = rulings
                .iter()
                .filter(|it| it.is_over(class, &cap) && matches!(it.ruled, Ruled::Upheld | Ruled::Refused));
            views.push(AdviceView {
                adopted_by: adoptions.iter().rfind(|(_, it)| it.advice.id == advice.id).map(|(_, it)| it.by.clone()),
                caps: caps().map(|it| if it == cap { advice.to.to_string() } else { it.to_string() }).collect(),
                amounts: counted
                    .map(
                        |it| {
                            if it.ruled == Ruled::Upheld {
                                (it.needed.clone(), true)
                            } else {
                                (it.least.clone(), false)
                            }
                        },
                    )
                    .collect(),
                may_adopt: who.passes(|person| policy.operates(person, id)),
                advice,
            });
        }
    }
    Ok(views)
}
