//! Holds the exported log against what the bank saw and what the callers were told.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use sayso_core::record::{Event, Record};
use sayso_core::request::RequestState;

use super::CAP;
use super::actors::Told;
use super::bank::Call;
use crate::rig::MANDATE;

#[derive(Default)]
struct History {
    decision: String,
    approved: bool,
    dispatched_micros: Vec<i64>,
    states: Vec<String>,
}

pub fn audit(export: &str, calls: &[Call], told: &Told) -> Result<()> {
    let (mut actions, mut resolutions) = (HashMap::<String, History>::new(), HashMap::<String, Vec<String>>::new());
    for line in export.lines() {
        let entry = Record::parse(line)?.entry;
        let Some(action) = entry.action.map(|id| actions.entry(id.to_string()).or_default()) else { continue };
        match entry.event {
            Event::Decided { decision, .. } => action.decision = decision.to_string(),
            Event::Dispatched { .. } => action.dispatched_micros.push(entry.at.micros()),
            Event::Outcome { state, .. } => action.states.push(state.to_string()),
            Event::Resolved { request, outcome, .. } => {
                action.approved |= outcome == RequestState::Approved;
                resolutions.entry(request.to_string()).or_default().push(outcome.to_string());
            }
            _ => {}
        }
    }
    check_calls(calls, &actions)?;
    let reached: HashSet<_> = calls.iter().map(|call| &call.action).collect();
    for [id, decision, state] in &told.actions {
        let logged = actions.get(id).filter(|action| action.decision == *decision);
        ensure!(
            logged.is_some_and(|action| state != "succeeded" || action.states.contains(state)),
            "{id} was acknowledged, then lost"
        );
    }
    for [request, outcome] in &told.decisions {
        ensure!(
            resolutions.get(request).is_some_and(|logged| logged == std::slice::from_ref(outcome)),
            "the decision on {request} was lost"
        );
    }
    ensure!(
        told.decisions.iter().map(|[request, _]| request).collect::<HashSet<_>>().len() == told.decisions.len(),
        "two decisions applied"
    );
    let mut endings = BTreeMap::<_, usize>::new();
    for (id, state) in actions.iter().filter_map(|(id, action)| Some((id, action.states.last()?.as_str()))) {
        ensure!(
            state == "unknown" || reached.contains(id) == (state == "succeeded"),
            "{id} is called {state}, which it is not"
        );
        *endings.entry(state).or_default() += 1;
    }
    let resent = actions.values().filter(|action| action.dispatched_micros.len() > 1).count();
    ensure!(
        resent > 0 && endings.contains_key("unknown") && !told.decisions.is_empty(),
        "the kills interrupted too little to prove anything"
    );
    println!(
        "{} calls reached the bank, and {} decisions were acknowledged. Outcomes: {endings:?}; {resent} resent.",
        calls.len(),
        told.decisions.len()
    );
    println!("No call without earlier evidence, no double effect, no acknowledged decision lost, no cap exceeded.");
    Ok(())
}

fn check_calls(calls: &[Call], actions: &HashMap<String, History>) -> Result<()> {
    let (mut arrivals, mut paid, mut totals) = (HashMap::new(), HashSet::new(), HashMap::new());
    for Call { name, arguments, action: id, arrived_micros } in calls {
        let arrival: &mut usize = arrivals.entry(id).or_default();
        let action = actions
            .get(id)
            .filter(|action| action.dispatched_micros.get(*arrival).is_some_and(|at| at <= arrived_micros));
        let Some(action) = action else {
            anyhow::bail!("{id} reached the bank with no earlier record of its dispatch")
        };
        ensure!(action.decision == "allow" || action.approved, "{id} ran, neither allowed nor approved");
        *arrival += 1;
        // The idempotent tool honours the key, so a second arrival of one action is no second effect.
        if *arrival > 1 && name == "pay_idempotent" {
            continue;
        }
        ensure!(paid.insert(&arguments.key), "{} was paid twice", arguments.key);
        let total: &mut u64 = totals.entry((&arguments.task, action.approved)).or_default();
        *total += arguments.amount;
        ensure!(
            *total <= if action.approved { MANDATE } else { CAP },
            "{} went past its cap or its mandate",
            arguments.task
        );
    }
    Ok(())
}
