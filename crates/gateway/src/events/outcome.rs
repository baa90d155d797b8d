//! What happened to an action after its request ended, as every copy of its card reports it.

use std::collections::BTreeSet;

use sayso_core::action::{Action, ActionState};
use sayso_core::card;
use sayso_core::config::Bundle;
use sayso_core::json::result_content;
use sayso_core::record::Event;
use sayso_core::reply::words;
use sayso_core::request::{Request, RequestKind, RequestState};
use sayso_core::task::Task;
use sayso_core::text::{excerpt, quoted};
use serde::Serialize;
use utoipa::ToSchema;

use super::Topic;
use crate::Error;
use crate::channels::CardStage;
use crate::ledger::Ledger;
use crate::rows::Look;

const MAX_DETAIL_CHARACTERS: usize = 2000;
const MAX_CARD_DETAIL_CHARACTERS: usize = 400;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = RequestOutcome)]
pub struct OutcomeView {
    /// The action's state.
    pub state: ActionState,
    /// The outcome as a sentence.
    pub summary: String,
    /// Why it failed, was withdrawn or is unknown. It may quote the upstream.
    pub detail: Option<String>,
}

impl OutcomeView {
    /// None unless `request` is an approval request whose action was approved or withdrawn.
    pub(crate) fn load(store: &mut impl Look, request: &Request) -> Result<Option<Self>, Error> {
        let has_outcome = request.kind == RequestKind::Approval
            && matches!(request.state, RequestState::Approved | RequestState::Withdrawn);
        let Some(id) = request.action.as_ref().filter(|_| has_outcome) else { return Ok(None) };
        let action: Action = store.load(id)?;
        // After a change of guardian, the action belongs to a new request.
        if action.request.as_ref() != Some(&request.id) {
            return Ok(None);
        }
        let record = action.told.map(|id| store.read(id)).transpose()?;
        let summary = match (action.state(), record.as_ref().map(|record| &record.entry.event)) {
            (ActionState::Pending, Some(Event::Deferred { person })) => words::describe_deferral(person),
            (ActionState::Pending, _) => "It has not run yet.".into(),
            (ActionState::Running, _) => "It is running.".into(),
            (ActionState::Succeeded, _) => "It ran and succeeded.".into(),
            (ActionState::Compensated, _) => "It ran, and was later reversed.".into(),
            (ActionState::Failed, _) => "The call failed.".into(),
            (ActionState::Unknown, _) => "Its outcome is unknown: it may or may not have taken effect.".into(),
            (ActionState::Released, _) => match load_reported_failure(store, &action)? {
                None => "It was released to the agent's client, which has not reported running it.".into(),
                Some(false) => "The agent's client reported that it ran.".into(),
                Some(true) => "The agent's client reported that it failed.".into(),
            },
            (state, _) if action.approval().is_some() => format!("It was {state} before it ran."),
            _ => "It did not run.".into(),
        };
        let needs_detail =
            matches!(action.state(), ActionState::Failed | ActionState::Unknown | ActionState::Withdrawn);
        let detail = record.filter(|_| needs_detail).and_then(|record| {
            let tool_error = || Some(result_content(record.private.result.as_ref()?));
            let tool_error = tool_error().map(|error| error.as_str().map_or_else(|| error.to_string(), str::to_owned));
            record.private.reason.or(tool_error)
        });
        let detail = detail.map(|detail| excerpt(&detail, MAX_DETAIL_CHARACTERS));
        Ok(Some(Self { state: action.state(), summary, detail }))
    }

    /// An upstream's error may repeat a secret from `card_text`.
    pub(crate) fn redact(&mut self, card_text: &str, bundle: &Bundle) {
        if let Some(detail) = &mut self.detail {
            let redacted = card::redact_beside_card(&quoted(detail, ""), card_text, bundle.host.as_ref());
            *detail = redacted.lines().filter_map(card::unquoted).collect::<Vec<_>>().join("\n");
        }
    }

    /// The lines that follow the decision on a card.
    pub fn format_lines(&self) -> String {
        let detail = excerpt(self.detail.as_deref().unwrap_or_default(), MAX_CARD_DETAIL_CHARACTERS);
        format!("{}\n{}", self.summary, quoted(&detail, "  "))
    }
}

impl Ledger<'_, '_> {
    /// Called for every change of an action. When an approved one ends, it updates the cards and reports a failure.
    pub fn publish_outcome(&mut self, before: &Action, action: &Action) -> Result<(), Error> {
        let has_changed = before.state() != action.state() || before.reported != action.reported;
        let Some(approval) = action.approval().filter(|_| has_changed && !action.state().is_open()) else {
            return Ok(());
        };
        self.update_approved_cards(action, CardStage::of_approved(action))?;
        // A person who settles an unknown outcome as failed needs no notice of that.
        let has_failed = action.state() == ActionState::Failed && before.state() == ActionState::Running
            || load_reported_failure(self, action)? == Some(true);
        if has_failed {
            let task: Task = self.load(&action.task)?;
            let text =
                format!("{} was approved, but it failed. `sayso why {}` shows the error.", action.tool, action.id);
            let guardian = self.in_force.policy.agent(&action.party.agent).map(|agent| agent.guardian.clone());
            for person in guardian.iter().chain([&approval.by]).collect::<BTreeSet<_>>() {
                self.notify(person, &task, Some(&action.id), text.clone())?;
            }
        }
        Ok(())
    }

    /// Makes every copy of an approved action's card show its current outcome.
    pub fn update_approved_cards(&mut self, action: &Action, stage: CardStage) -> Result<(), Error> {
        let Some(id) = &action.request else { return Ok(()) };
        let mut request: Request = self.load(id)?;
        let ending = words::ending(request.state, request.resolved_via);
        for display in &mut request.displays {
            self.post_closing(id, display, ending.clone(), stage)?;
        }
        self.announce_request(Topic::RequestUpdated, &request)?;
        self.put(id, request);
        Ok(())
    }
}

/// Whether the agent's client reported that a released call failed. None if it has not reported.
fn load_reported_failure(store: &mut impl Look, action: &Action) -> Result<Option<bool>, Error> {
    for id in action.records.iter().rev().filter(|_| action.reported) {
        if let Event::Reported { failed } = store.read(*id)?.entry.event {
            return Ok(Some(failed));
        }
    }
    Ok(None)
}
