//! Keeping what a task has read and written, and tracing a call's values through it.

use std::collections::HashMap;

use sayso_core::action::Action;
use sayso_core::call::Call;
use sayso_core::checks::Facts;
use sayso_core::ids::{ActionId, Digest};
use sayso_core::json::{canonical, each_scalar, result_content};
use sayso_core::policy::ToolKind;
use sayso_core::provenance::{Basis, Claim, Flag, MAX_MARKS, Named, Part, Read, Seen, is_known, loose, mentions};
use sayso_core::task::{Envelope, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};

/// For a card: how far back, and in how many results, an ungrounded value is looked for.
const ACTIONS_SEARCHED: usize = 100;
const PLACES_NAMED: usize = 3;
const CLAIMS_SOUGHT: usize = 20;
/// A side effect that writes more words than this ends the grounding of new values, as a full task does.
const MAX_WRITTEN: usize = 10_000;

/// By lineage, then the keyed hash of a kind and a value, or of a value that the task wrote.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark(Basis);

impl Keys {
    pub(super) fn pinned(&self, value: &Value) -> Digest {
        self.fingerprint(&["pinned", &canonical(value)])
    }

    pub(super) fn mark(&self, lineage: &str, kind: &str, value: &str) -> String {
        pair(lineage, &self.fingerprint(&["mark", kind, value]))
    }

    /// No kind has the empty name.
    fn written(&self, lineage: &str, loose: &str) -> String {
        self.mark(lineage, "", loose)
    }
}

impl Ledger<'_, '_> {
    /// Fills in what the checks need of a new proposal's values.
    pub(super) fn trace(
        &mut self,
        task: &Task,
        envelope: &Envelope,
        call: &Call,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        let (keys, exposure, sensitive) = (self.in_force.keys.clone(), &task.exposure, &call.sensitive);
        let pins = envelope.pinned.get(&call.proposal.tool).into_iter().flatten();
        let mut broken =
            pins.filter(|(at, pin)| at.find(&call.proposal.parsed).is_none_or(|it| keys.pinned(it) != **pin));
        facts.unpinned = broken.next().map(|(pointer, _)| pointer.clone());
        facts.writes = envelope.max_writes.map_or(0, |_| task.writes);
        facts.trace.flagged.clone_from(&exposure.flagged);
        if !call.class.is_side_effect()
            && sensitive.hosts.is_empty()
            && sensitive.claims.is_empty()
            && sensitive.words.is_empty()
        {
            return Ok(());
        }
        facts.trace.untrusted.clone_from(&exposure.untrusted);
        facts.trace.holds_secret =
            exposure.may_leak(sensitive.words.iter().map(|word| keys.fingerprint(&["secret", word])));
        let mut named = HashMap::new();
        for (at, claim) in sensitive.claims.iter().enumerate() {
            let mut pins = envelope.pinned.get(&call.proposal.tool).into_iter().flatten();
            let is_outsider =
                claim.part == Part::Recipient && !exposure.is_readable_by(&keys.fingerprint(&["reader", &claim.value]));
            let basis = match pins.any(|(pointer, _)| pointer.to_string() == claim.argument) {
                true => Basis::Pinned,
                false => self.basis(task, claim, is_outsider, &mut named)?,
            };
            // Whom the person named may be sent anything. Whom a result or a list names may not.
            facts
                .trace
                .outsiders
                .extend((is_outsider && matches!(basis, Basis::Trusted(_) | Basis::Known)).then_some(at));
            facts.trace.bases.push(basis);
        }
        Ok(())
    }

    /// As a call leaves: a read is exposure from now on, and what a write sends can no longer be grounded by a result.
    pub(super) fn note_dispatch(&mut self, task: &mut Task, call: &Call) -> Result<(), Error> {
        let Some(tool) = &call.tool else { return Ok(()) };
        if call.is_untrusted_read() {
            task.exposure.expose(&tool.name);
        }
        if !call.class.is_side_effect() || !self.in_force.policy.has_declarations || tool.kind != ToolKind::Listed {
            return Ok(());
        }
        let written = Seen::written(call);
        if written.len() > MAX_WRITTEN {
            task.exposure.marks = MAX_MARKS;
        }
        written.iter().try_for_each(|value| {
            self.add_mark(task, self.in_force.keys.written(task.lineage(), value), Basis::Written)
        })
    }

    pub(super) fn note_seen(&mut self, task: &mut Task, read: &Read, seen: &Seen) -> Result<(), Error> {
        let keys = self.in_force.keys.clone();
        if seen.is_untrusted {
            task.exposure.expose(&read.tool);
        }
        task.exposure.note_secrets(seen.secrets.iter().map(|secret| keys.fingerprint(&["secret", secret])));
        if let Some(readers) = &seen.readers {
            task.exposure.narrow_readers(readers.iter().map(|reader| keys.fingerprint(&["reader", reader])));
        }
        if let Some(why) = &seen.flag {
            task.exposure.add_flag(Flag { read: read.clone(), why: why.clone() });
        }
        let prompt =
            if seen.found.iter().any(|it| it.named_by.is_some()) { self.prompt_of(task)? } else { String::new() };
        let found = seen.found.iter().filter(|it| it.named_by.as_ref().is_none_or(|words| mentions(&prompt, words)));
        let keyed: Vec<_> = found
            .map(|it| [keys.written(task.lineage(), &loose(&it.value)), keys.mark(task.lineage(), &it.kind, &it.value)])
            .collect();
        self.prefetch::<Mark>(keyed.iter().flatten())?;
        for [written, key] in keyed {
            let basis =
                if self.get::<Mark>(&written)?.is_some() { Basis::Written } else { Basis::Trusted(read.clone()) };
            self.add_mark(task, key, basis)?;
        }
        Ok(())
    }

    /// The prompt costs a read of its record, so it is asked last, unless only it can vouch for this recipient.
    fn basis(
        &mut self,
        task: &Task,
        claim: &Claim,
        needs_prompt: bool,
        named: &mut HashMap<String, Named>,
    ) -> Result<Basis, Error> {
        let (in_force, marks) = (self.in_force.clone(), task.exposure.marks);
        let mut basis = if marks < MAX_MARKS { Basis::Nowhere } else { Basis::Untraced };
        let kinds = claim
            .kinds
            .iter()
            .filter(|_| !claim.value.is_empty())
            .map(|name| (name, in_force.policy.bundle.kind(name)));
        for (name, kind) in kinds.clone() {
            if is_known(kind, &claim.value) {
                basis = Basis::Known;
            } else if marks > 0 && !basis.grounds() {
                basis =
                    self.find(&in_force.keys.mark(task.lineage(), name, &claim.value))?.map_or(basis, |Mark(it)| it);
            }
        }
        for (name, kind) in kinds.filter(|_| needs_prompt || !basis.grounds()) {
            if !named.contains_key(name) {
                named.insert(name.clone(), Named::new(&self.prompt_of(task)?, name, kind));
            }
            if named.get(name).is_some_and(|named| named.has(&claim.value)) {
                return Ok(Basis::Prompt);
            }
        }
        Ok(basis)
    }

    fn prompt_of(&mut self, task: &Task) -> Result<String, Error> {
        let opened = task.records.first().filter(|_| !task.implicit).map(|id| self.read(*id)).transpose()?;
        Ok(opened.and_then(|opened| opened.private.prompt).unwrap_or_default())
    }

    /// The first mark of a value stands.
    fn add_mark(&mut self, task: &mut Task, key: String, basis: Basis) -> Result<(), Error> {
        if task.exposure.marks < MAX_MARKS && self.get::<Mark>(&key)?.is_none() {
            self.put(&key, Mark(basis));
            task.exposure.marks += 1;
        }
        Ok(())
    }
}

/// For a card: the results, up to the action `latest`, in which each of `values` appears.
pub fn locate(store: &mut impl Look, mut latest: Option<ActionId>, values: &[String]) -> Result<Vec<Vec<Read>>, Error> {
    let mut places = vec![Vec::new(); values.len().min(CLAIMS_SOUGHT)];
    for _ in 0..if places.is_empty() { 0 } else { ACTIONS_SEARCHED } {
        let Some(action) = latest.take().map(|id| store.load::<Action>(&id)).transpose()? else { break };
        let result = action.told.map(|told| store.read(told)).transpose()?.and_then(|told| told.private.result);
        let content = result.as_ref().map_or_default(result_content);
        for (value, places) in values.iter().zip(&mut places).filter(|(_, places)| places.len() < PLACES_NAMED) {
            let mut appears = false;
            each_scalar(&content, &mut |text| appears |= mentions(text, value));
            places.extend(appears.then(|| Read { tool: action.tool.clone(), action: action.id.clone() }));
        }
        latest = action.previous;
    }
    Ok(places)
}
