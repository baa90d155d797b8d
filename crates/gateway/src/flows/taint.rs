//! The one path by which untrusted text reaches an agent: it is screened, and its task is tainted on disk, first.
//!
//! That covers results, error messages, notifications, listings, and results that another task collects.

use std::sync::Arc;

use sayso_core::action::{Action, Outcome};
use sayso_core::call::Proposal;
use sayso_core::config::ScreeningMode;
use sayso_core::ids::{TaskId, ToolName};
use sayso_core::json::{Json, result_content};
use sayso_core::policy::Policy;
use sayso_core::provenance::screening::screen;
use sayso_core::provenance::{Read, Seen};
use sayso_core::task::Task;
use serde_json::Value;
use tokio::sync::mpsc;

use super::Prepared;
use super::collect::arguments;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{ActionView, AgentCaller, Error, Gateway, Listener, Note};

/// The members of a progress notification that are protocol numbers, not text.
const PROGRESS_COUNTERS: [&str; 3] = ["progressToken", "progress", "total"];

impl Gateway {
    /// Analyzes an outcome for its task, outside any transaction. None if no later decision can depend on it.
    pub(super) async fn analyze_outcome(&self, prepared: &Prepared, outcome: &Outcome) -> Option<Arc<Seen>> {
        let Prepared { in_force, call, .. } = prepared;
        let mut seen = analyze_without_model(prepared, outcome)?;
        if !seen.has_instruction_flag() && in_force.policy.bundle.screening.model.is_some() {
            let text = match outcome {
                Outcome::Answered { result, .. } if is_result_screened(prepared, &seen) => {
                    let declared = call.tool.as_ref().map(|tool| tool.settings.secret_result.as_slice());
                    let redacted = call.secrets.hide_in_result(declared.unwrap_or_default(), result);
                    result_content(redacted.as_ref().unwrap_or(result)).to_string()
                }
                Outcome::NoEffect(text) | Outcome::Failed(text) | Outcome::Lost(text) => text.clone(),
                Outcome::Answered { .. } | Outcome::Released => String::new(),
            };
            seen.flag = Box::pin(self.screen_with_model(&in_force.policy, &text)).await.or(seen.flag);
        }
        seen.matters().then(|| seen.into())
    }

    /// Taints `task` with `text` from `source`, which is a tool's name, `memory` or `history`.
    pub(crate) async fn taint_task(&self, task: TaskId, source: &str, text: &str) -> Result<(), Error> {
        let seen = self.analyze_text(text).await;
        let source = Read { tool: source.into(), action: "".into() };
        self.transact(move |ledger| {
            let task = ledger.load(&task)?;
            ledger.save_taint(task, &source, &seen)
        })
        .await
    }

    /// The same for a caller who may have no task yet.
    pub(super) async fn taint_caller(&self, caller: &AgentCaller, source: ToolName, text: &str) -> Result<(), Error> {
        let (seen, caller) = (self.analyze_text(text).await, caller.clone());
        self.transact(move |ledger| {
            ledger.confirm_token(&caller.presented.key)?;
            let task = ledger.task_of(&caller, None)?;
            ledger.save_taint(task, &Read { tool: source, action: "".into() }, &seen)
        })
        .await
    }

    /// Puts the restrictions of a stored outcome on the task that collects it, which need not be the action's own.
    pub(super) async fn taint_collector(
        &self,
        caller: &AgentCaller,
        action: &Action,
        view: &ActionView,
    ) -> Result<(), Error> {
        if action.attempts() == 0 || action.state().is_open() || action.erased {
            return Ok(());
        }
        let in_force = self.known();
        let (stored, keys) = (action.clone(), in_force.keys.clone());
        let arguments = self.store.read(move |reader| arguments(reader, &stored, &keys)).await?;
        let arguments = arguments.unwrap_or_else(|| Json::of(&Value::Null));
        let proposal = Proposal::new(&action.tool, arguments, None, None).map_err(Error::Internal)?;
        let prepared = Prepared::new(in_force, &action.party.person, &action.party.agent, proposal.into());
        let outcome = match (&view.result, &view.reason) {
            (Some(result), _) => Outcome::Answered { result: result.clone(), is_error: action.has_failed() },
            (None, Some(reason)) => Outcome::Failed(reason.clone()),
            (None, None) => Outcome::Released,
        };
        let mut seen = analyze_without_model(&prepared, &outcome).unwrap_or_default();
        seen.is_untrusted |= prepared.call.is_untrusted_read();
        seen.flag = action.flag.clone().or(seen.flag);
        // Only the action's own task knows whether it wrote a value that the result returns.
        seen.found.clear();
        if !seen.matters() {
            return Ok(());
        }
        let (caller, source) = (caller.clone(), Read { tool: action.tool.clone(), action: action.id.clone() });
        self.transact(move |ledger| match ledger.running_task(&caller)? {
            Some(task) => ledger.save_taint(task, &source, &seen),
            None => Err(Error::internal(format!("the token that holds {} has no task", source.action))),
        })
        .await
    }

    /// Relays an upstream's notifications to `listener`, until `notes` closes. Text is dropped if its taint is not stored.
    pub(super) async fn relay_notes(
        &self,
        mut notes: mpsc::Receiver<Note>,
        listener: &Listener,
        task: &TaskId,
        prepared: &Prepared,
    ) {
        let (mut batch, batch_size) = (Vec::new(), notes.max_capacity());
        while notes.recv_many(&mut batch, batch_size).await > 0 {
            let text = prepared.call.secrets.hide_in_text(&batch.iter().map(extract_note_text).collect::<String>());
            let tool = &prepared.call.proposal.tool;
            let is_safe = text.is_empty() || Box::pin(self.taint_task(task.clone(), tool, &text)).await.is_ok();
            batch.drain(..).filter(|_| is_safe).for_each(|note| _ = listener.notes.try_send(note));
        }
    }

    async fn analyze_text(&self, text: &str) -> Seen {
        let in_force = self.known();
        let mut seen = analyze_text_without_model(&in_force.policy, text);
        if !seen.has_instruction_flag() {
            seen.flag = self.screen_with_model(&in_force.policy, text).await.or(seen.flag);
        }
        seen
    }

    async fn screen_with_model(&self, policy: &Policy, text: &str) -> Option<String> {
        let model = policy.bundle.screening.model.as_deref().filter(|_| is_screening_enabled(policy))?;
        self.screen_with(&policy.bundle, model, text).await.map(str::to_owned)
    }
}

impl Ledger<'_, '_> {
    fn save_taint(&mut self, mut task: Task, source: &Read, seen: &Seen) -> Result<(), Error> {
        let previous = task.exposure.clone();
        self.note_seen(&mut task, source, seen)?;
        if task.exposure != previous {
            self.save_task(task);
        }
        Ok(())
    }
}

/// All that code alone finds in an outcome.
pub(super) fn analyze_without_model(prepared: &Prepared, outcome: &Outcome) -> Option<Seen> {
    let Prepared { in_force, call, .. } = prepared;
    match outcome {
        Outcome::Answered { result, is_error } => {
            let mut seen = Seen::in_result(&in_force.policy, call, result, *is_error);
            if is_result_screened(prepared, &seen) {
                seen.flag = screen(result.text()).map(str::to_owned);
            }
            Some(seen)
        }
        Outcome::NoEffect(text) | Outcome::Failed(text) | Outcome::Lost(text) => {
            let is_from_upstream = !call.is_on_host() && !call.kind().is_some_and(|kind| kind.is_own());
            is_from_upstream.then(|| analyze_text_without_model(&in_force.policy, text))
        }
        Outcome::Released => None,
    }
}

fn analyze_text_without_model(policy: &Policy, text: &str) -> Seen {
    let flag = is_screening_enabled(policy).then(|| screen(text)).flatten();
    Seen { flag: flag.map(str::to_owned), ..Seen::in_text(policy, text) }
}

fn is_screening_enabled(policy: &Policy) -> bool {
    policy.bundle.screening.mode != ScreeningMode::Off
}

fn is_result_screened(Prepared { in_force, call, .. }: &Prepared, seen: &Seen) -> bool {
    call.tool.as_ref().is_some_and(|tool| !tool.settings.trusted_result && !tool.kind.is_memory())
        && is_screening_enabled(&in_force.policy)
        && (seen.is_untrusted || !call.class.is_side_effect())
}

fn extract_note_text(note: &Note) -> String {
    let (Note::Progress(parameters) | Note::Log(parameters)) = note;
    let members = parameters.as_object().into_iter().flatten();
    let text_members =
        members.filter(|(name, value)| !(PROGRESS_COUNTERS.contains(&name.as_str()) && value.is_number()));
    text_members.map(|(name, value)| format!("{name}: {value}\n")).collect()
}
