//! Erasing personal data. The records stay, with their commitments, so the log still verifies.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sayso_core::action::{Action, ActionState};
use sayso_core::ids::{ActionId, PersonId, RecordId, TaskId};
use sayso_core::record::{Event, Ground};
use sayso_core::request::RequestState;
use sayso_core::secrets::HIDDEN;
use sayso_core::task::Task;
use sayso_core::time::Timestamp;
use sayso_evidence::line::Line;
use sayso_store::{Reader, Span};

use super::erasure_report::{ErasedRecord, Erasure, RelatedTask};
use super::identifier::IdentifierMatcher;
use super::restore::{DAMAGED_JOURNAL_FILE, STAGING_DIRECTORY};
use super::search::first_from;
use super::{index, is_of_read, split};
use crate::channels::Queued;
use crate::flows::Answer;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, Retained, Vault, parse};
use crate::{Error, Gateway};

const RECORDS_PER_PAGE: u64 = 65_536;
/// Keeps each transaction short, since calls queue behind it.
const TARGETS_PER_PAGE: usize = 256;
const SHORTEST_IDENTIFIER: usize = 3;

#[derive(Clone, Debug)]
pub enum Subject {
    /// All that was written in this person's tasks, and the reasons and notes that they gave.
    Person(PersonId),
    /// Every action and prompt that holds this value, and every card or note that may quote one of them.
    Identifier(String),
    /// All that was written in these tasks.
    Tasks(BTreeSet<TaskId>),
}

#[derive(Default)]
struct Targets {
    records: BTreeSet<RecordId>,
    /// All of their records, also those written since the search, or later.
    actions: BTreeSet<ActionId>,
}

/// What erasing some targets changes. The preview and the erasure both compute it with `Targets::expand`.
#[derive(Default)]
struct ErasurePlan {
    /// The records that still have a private part.
    records: BTreeMap<RecordId, ErasedRecord>,
    /// The actions that are not yet flagged as erased.
    actions: BTreeSet<ActionId>,
    withdrawn_actions: BTreeSet<ActionId>,
}

struct Search {
    subject: Subject,
    matcher: Arc<IdentifierMatcher>,
    next: RecordId,
    tasks: BTreeSet<TaskId>,
    /// By record that did not match.
    longer_identifiers: BTreeMap<RecordId, BTreeSet<String>>,
}

impl Gateway {
    /// Erases the personal data of `subject`. With `is_preview` it changes nothing, and returns the same report.
    pub async fn erase(&self, subject: Subject, is_preview: bool) -> Result<Erasure, Error> {
        self.check_subject(&subject).await?;
        let search = Search::new(subject.clone());
        let matcher = search.matcher.clone();
        // These go first, or a search meanwhile would put them on record again.
        let mut erasure = self.erase_texts(&subject, &matcher, is_preview).await?;
        erasure.longer_identifiers = matcher.take_longer_identifiers();

        let (search, plan) = self.erase_records(search, is_preview).await?;
        if let Subject::Person(person) = &subject
            && search.tasks.is_empty()
            && plan.records.is_empty()
            && erasure.is_empty()
        {
            // A misspelt id must not pass for a person who had no data.
            crate::callers::known("person", person, self.refreshed().await?.policy.people())?;
        }
        if matches!(subject, Subject::Identifier(_)) {
            erasure.related_tasks = self.list_related_tasks(search.tasks, &plan).await?;
        }
        let remaining = search.longer_identifiers.into_iter().filter(|(id, _)| !plan.records.contains_key(id));
        erasure.longer_identifiers.extend(remaining.flat_map(|(_, identifiers)| identifiers));
        erasure.records = plan.records.len();
        erasure.record_list = plan.records.into_values().collect();
        erasure.withdrawn_actions = plan.withdrawn_actions;
        erasure.identities = self.erase_identities(subject, matcher, is_preview).await?;
        erasure.files = self.list_store_copies();
        if !is_preview {
            self.purge_copies().await?;
        }
        Ok(erasure)
    }

    async fn check_subject(&self, subject: &Subject) -> Result<(), Error> {
        match subject.clone() {
            Subject::Identifier(text) if text.trim().chars().count() < SHORTEST_IDENTIFIER => {
                Err(Error::Invalid(format!("an identifier has at least {SHORTEST_IDENTIFIER} characters")))
            }
            Subject::Tasks(tasks) => {
                let check_tasks = move |reader: &mut Reader<'_>| {
                    for id in tasks {
                        reader.find::<Task>(&id)?.ok_or_else(|| Error::NotFound(format!("the task {id}")))?;
                    }
                    Ok(())
                };
                self.store.read(check_tasks).await
            }
            Subject::Identifier(_) | Subject::Person(_) => Ok(()),
        }
    }

    /// Erases queued messages, conversations, memories and chunks of documents.
    async fn erase_texts(
        &self,
        subject: &Subject,
        matcher: &Arc<IdentifierMatcher>,
        is_preview: bool,
    ) -> Result<Erasure, Error> {
        let text_matcher = matcher.clone();
        let matches_text = move |text: &str| text_matcher.matches_text(text);
        let person = subject.as_person().cloned();
        let delete_queued_messages = {
            let person = person.clone();
            let matches_text = matches_text.clone();
            move |ledger: &mut Ledger<'_, '_>| {
                let initial_count = ledger.list::<Queued>(Span::all(), usize::MAX)?.len();
                ledger.forget_turns(person.as_ref(), matches_text)?;
                Ok(initial_count - ledger.list::<Queued>(Span::all(), usize::MAX)?.len())
            }
        };
        let queued_messages = self.transact_unless_preview(is_preview, delete_queued_messages).await?;
        let messages = self.erase_messages(subject.clone(), matcher.clone(), is_preview).await?;
        let documents = self.erase_shelved(person, matches_text, is_preview).await?;
        let texts = messages + documents.iter().map(|document| document.chunks).sum::<usize>();
        Ok(Erasure { texts, messages, documents, queued_messages, ..Erasure::default() })
    }

    async fn erase_records(&self, mut search: Search, is_preview: bool) -> Result<(Search, ErasurePlan), Error> {
        let ground = match search.subject {
            Subject::Person(_) => Ground::Person,
            Subject::Identifier(_) => Ground::Identifier,
            Subject::Tasks(_) => Ground::Task,
        };
        let mut plan = ErasurePlan::default();
        // The second round finds cards that quoted something before the first had erased it.
        for _round in 0..2 {
            let last = self.seal().await?.tree.size();
            while search.next <= last {
                let targets;
                let keys = self.known().keys.clone();
                let page =
                    move |reader: &mut Reader<'_>| search.page(reader, last, &keys).map(|targets| (search, targets));
                (search, targets) = self.store.read(page).await?;
                if targets.is_empty() {
                    continue;
                }
                let page_plan = if is_preview {
                    self.store.read(move |reader| targets.expand(reader)).await?
                } else {
                    // The index must have caught up, or it would add what is removed here.
                    self.seal().await?;
                    self.transact(move |ledger| ledger.erase(targets, ground)).await?
                };
                plan.records.extend(page_plan.records);
                plan.withdrawn_actions.extend(page_plan.withdrawn_actions);
            }
        }
        Ok((search, plan))
    }

    /// Returns those of `tasks` that have personal data outside `plan`.
    async fn list_related_tasks(&self, tasks: BTreeSet<TaskId>, plan: &ErasurePlan) -> Result<Vec<RelatedTask>, Error> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let (_, task_plan) = self.erase_records(Search::new(Subject::Tasks(tasks)), true).await?;
        let mut record_counts = BTreeMap::new();
        for record in task_plan.records.into_values() {
            // The erasure writes `withdrawn` records of its own, which the preview cannot count.
            if let Some(task) =
                record.task.filter(|_| !plan.records.contains_key(&record.id) && record.kind != "withdrawn")
            {
                *record_counts.entry(task).or_default() += 1;
            }
        }
        Ok(record_counts.into_iter().map(|(task, records)| RelatedTask { task, records }).collect())
    }

    async fn erase_identities(
        &self,
        subject: Subject,
        matcher: Arc<IdentifierMatcher>,
        is_preview: bool,
    ) -> Result<usize, Error> {
        self.transact_unless_preview(is_preview, move |ledger| {
            let identity_count = AtomicUsize::new(0);
            ledger.forget_identities(|id, person| {
                let is_match = matcher.matches_text(id) || person.is_some() && person == subject.as_person();
                identity_count.fetch_add(usize::from(is_match), Ordering::Relaxed);
                is_match
            })?;
            Ok(identity_count.into_inner())
        })
        .await
    }

    async fn transact_unless_preview<T: Send + 'static>(
        &self,
        is_preview: bool,
        job: impl FnOnce(&mut Ledger<'_, '_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if is_preview { self.rehearse(job).await } else { self.transact(job).await }
    }

    /// What `migrate` and `restore` leave in the data directory. Erasing inside such a copy would sign a second log.
    fn list_store_copies(&self) -> Vec<PathBuf> {
        let paths = [
            self.settings.migrated_file(),
            self.settings.data.join(DAMAGED_JOURNAL_FILE),
            self.settings.data.join(STAGING_DIRECTORY),
        ];
        paths.into_iter().filter(|path| path.exists()).collect()
    }

    /// Removes the copies of erased data that the database and the data directory hold.
    async fn purge_copies(&self) -> Result<(), Error> {
        for path in self.list_store_copies() {
            let outcome = if path.is_dir() { std::fs::remove_dir_all(&path) } else { std::fs::remove_file(&path) };
            outcome.map_err(|error| Error::file(&path, error))?;
        }
        Ok(self.store.read(|reader| reader.purge()).await?)
    }

    /// Erases what has outlived the configured periods. A started gateway does this by itself.
    pub async fn apply_retention(&self) -> Result<Erasure, Error> {
        let mut erasure = Erasure::default();
        for (name, period) in [("all", self.settings.retention), ("reads", self.settings.read_retention)] {
            let Some(period) = period else { continue };
            let now = self.get_deletion_time().await?;
            let cutoff = now - period;
            let sealed = self.seal().await?.tree.size();
            let end = self.store.read(move |reader| first_from(reader, cutoff, sealed + 1)).await?;
            while let Some((through, targets)) =
                self.store.read(move |reader| expired(reader, name, end, cutoff..=now)).await?
            {
                erasure.records += self
                    .transact(move |ledger| {
                        ledger.update(name, |Retained(done)| *done = through.max(*done))?;
                        Ok(ledger.erase(targets, Ground::Retention)?.records.len())
                    })
                    .await?;
            }
        }
        if erasure.records > 0 {
            self.purge_copies().await?;
        }
        Ok(erasure)
    }
}

impl Subject {
    pub(crate) fn as_person(&self) -> Option<&PersonId> {
        if let Self::Person(person) = self { Some(person) } else { None }
    }
}

impl Targets {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.actions.is_empty()
    }

    /// Adds the records, lookups and compensations of each action, and drops what is erased already.
    fn expand(self, store: &mut impl Look) -> Result<ErasurePlan, Error> {
        let mut plan = ErasurePlan::default();
        let mut record_ids = self.records;
        let mut unvisited = Vec::from_iter(self.actions);
        while let Some(id) = unvisited.pop() {
            let action: Action = store.load(&id)?;
            if !action.erased && plan.actions.insert(id) {
                record_ids.extend(action.records.iter().chain(&action.scores));
                unvisited.extend(action.lookups.into_iter().chain(action.compensations));
            }
        }
        for id in record_ids {
            let text = store.line(id)?;
            let line = split(id, &text)?;
            if line.private().is_none() {
                continue;
            }
            let entry = parse(id, &text)?.entry;
            let action = entry.action.as_ref().map(|id| store.load::<Action>(id)).transpose()?;
            if let Some(action) = &action
                && action.state() == ActionState::Pending
                && line.kind != "refused"
            {
                plan.withdrawn_actions.insert(action.id.clone());
            }
            // The name of an unknown tool is text that the agent wrote, which is erased too.
            let tool =
                if let Event::Proposed { tool, .. } = entry.event { tool.map(|tool| tool.to_string()) } else { None };
            let record = ErasedRecord { id, kind: line.kind.to_owned(), task: entry.task, action: entry.action, tool };
            plan.records.insert(id, record);
        }
        Ok(plan)
    }
}

impl Search {
    fn new(subject: Subject) -> Self {
        let matcher = match &subject {
            Subject::Identifier(identifier) => IdentifierMatcher::new(identifier),
            Subject::Person(_) | Subject::Tasks(_) => IdentifierMatcher::default(),
        };
        Self {
            subject,
            matcher: Arc::new(matcher),
            next: 1,
            tasks: BTreeSet::new(),
            longer_identifiers: BTreeMap::new(),
        }
    }

    fn page(&mut self, reader: &mut Reader<'_>, last: RecordId, keys: &Keys) -> Result<Targets, Error> {
        let (mut targets, mut masked) = (Targets::default(), None);
        let (first, last) = (self.next, last.min(self.next + RECORDS_PER_PAGE));
        self.next = last + 1;
        reader.records(first, last, |id, text| {
            let line = split(id, text)?;
            let has_vault = matches!(line.kind, "proposed" | "outcome" | "settled") && text.contains(HIDDEN);
            match &self.subject {
                Subject::Identifier(_) if has_vault => masked = Some((id, text.to_owned())),
                _ => self.consider(&line, text, false, &mut targets)?,
            }
            let full = masked.is_some() || targets.records.len().max(targets.actions.len()) >= TARGETS_PER_PAGE;
            if full {
                self.next = id + 1;
            }
            Ok::<_, Error>(!full)
        })?;
        // A record that hides secrets ends the page, because its vault cannot be read while records stream.
        if let Some((id, text)) = masked {
            let mut in_vault = false;
            if let Some(action) = parse(id, &text)?.entry.action {
                let Vault { arguments, result } = reader.find(&action)?.unwrap_or_default();
                for sealed in arguments.iter().chain(&result) {
                    in_vault |= self.matcher.matches_json(&keys.unseal(&action, sealed)?);
                }
                // Secret values are never reported.
                self.matcher.take_longer_identifiers();
            }
            self.consider(&split(id, &text)?, &text, in_vault, &mut targets)?;
        }
        Ok(targets)
    }

    fn consider(&mut self, line: &Line<'_>, text: &str, in_vault: bool, targets: &mut Targets) -> Result<(), Error> {
        let holds = match &self.subject {
            Subject::Identifier(_) => {
                in_vault || is_personal(line) && line.private().is_some_and(|text| self.matcher.matches_json(text))
            }
            Subject::Person(person) => line.public().contains(&**person),
            Subject::Tasks(tasks) => super::find_entry_field(line, "task").is_some_and(|task| tasks.contains(task)),
        };
        let longer_identifiers = self.matcher.take_longer_identifiers();
        if !holds && !longer_identifiers.is_empty() {
            self.longer_identifiers.insert(line.id, longer_identifiers);
        }
        // A card, a judge or a reviewer quotes the task's prompt and reads, perhaps without the identifier itself.
        let may_quote = matches!(line.kind, "requested" | "scored" | "reviewed") && !self.tasks.is_empty();
        if !holds && !may_quote {
            return Ok(());
        }
        let entry = parse(line.id, text)?.entry;
        let (whole, part) = match (&self.subject, &entry.event) {
            (Subject::Identifier(_), event) => {
                (holds && !matches!(event, Event::Requested { .. } | Event::Refused { .. }), holds)
            }
            (Subject::Person(person), Event::TaskOpened { party, .. } | Event::Proposed { party, .. }) => {
                (party.person == *person, false)
            }
            (
                Subject::Person(person),
                Event::Resolved { by, .. }
                | Event::Settled { by, .. }
                | Event::Refused { by, .. }
                | Event::Scored { by, .. }
                | Event::Identity { person: by, .. },
            ) => (false, by.as_ref() == Some(person)),
            (Subject::Person(person), Event::Reviewed { by, .. } | Event::CapAdopted { by, .. }) => {
                (false, by == person)
            }
            (Subject::Person(person), Event::PermissionGranted { by, person: covered, .. }) => {
                (false, by == person || covered == person)
            }
            (Subject::Person(_), _) => (false, false),
            (Subject::Tasks(_), _) => (holds, false),
        };
        let quotes = may_quote && entry.task.as_ref().is_some_and(|task| self.tasks.contains(task));
        if (whole || part || quotes) && line.private().is_some() {
            targets.records.insert(line.id);
        }
        if whole {
            self.tasks.extend(entry.task);
            targets.actions.extend(entry.action);
        }
        Ok(())
    }
}

impl Ledger<'_, '_> {
    fn erase(&mut self, targets: Targets, ground: Ground) -> Result<ErasurePlan, Error> {
        let plan = targets.expand(self)?;
        for id in &plan.actions {
            let mut action: Action = self.load(id)?;
            action.erased = true;
            self.save_action(action)?;
        }
        for &id in plan.records.keys() {
            let text = self.line(id)?;
            let line = split(id, &text)?;
            for (key, _) in index::mentions(&line, &self.in_force.keys)? {
                self.remove_mention(&key)?;
            }
            let entry = parse(id, &text)?.entry;
            if let Some(action) = entry.action.filter(|_| line.kind != "refused") {
                self.forget(&action, line.kind)?;
            }
            if let Event::Requested { request, .. } = entry.event {
                let request = self.load(&request)?;
                self.end_request(request, Answer::by_sayso(RequestState::Withdrawn))?;
            }
            self.transaction.replace(id, line.without_private());
        }
        if !plan.records.is_empty() {
            self.record(Event::Erased { records: plan.records.keys().copied().collect(), ground }, None)?;
        }
        Ok(plan)
    }

    /// What goes with an action's erased record: its encrypted copy, and its chance of running if it is pending.
    fn forget(&mut self, id: &ActionId, kind: &str) -> Result<(), Error> {
        let mut action: Action = self.load(id)?;
        if action.sealed && (action.erased || matches!(kind, "proposed" | "outcome" | "settled")) {
            self.delete::<Vault>(id);
        }
        if action.state() == ActionState::Pending {
            let mut task: Task = self.load(&action.task)?;
            self.withdraw(&mut task, &mut action, "its data was erased")?;
            self.save_task(task);
            self.save_action(action)?;
        }
        Ok(())
    }
}

/// The next page of records before `end` that the named retention period has not reached yet.
///
/// `end` comes from a binary search by time, which one record from a clock that was behind can mislead. So the page
/// also ends before the first record whose time is in `retained_times`.
fn expired(
    reader: &mut Reader<'_>,
    name: &str,
    end: RecordId,
    retained_times: RangeInclusive<Timestamp>,
) -> Result<Option<(RecordId, Targets)>, Error> {
    let Retained(done) = reader.find(name)?.unwrap_or_default();
    let mut through = done;
    let mut targets = Targets::default();
    reader.records(done + 1, (done + RECORDS_PER_PAGE).min(end - 1), |id, text| {
        let line = split(id, text)?;
        let time = super::find_entry_field(&line, "at").and_then(|time| time.parse().ok());
        if time.is_some_and(|time: Timestamp| retained_times.contains(&time)) {
            return Ok(false);
        }
        if line.private().is_some() && is_personal(&line) && (name == "all" || is_of_read(&line)) {
            targets.records.insert(id);
        }
        through = id;
        Ok::<_, Error>(targets.records.len() < TARGETS_PER_PAGE)
    })?;
    Ok((through > done).then_some((through, targets)))
}

/// Bundles and tool definitions are the operator's configuration, without which no decision can be explained.
fn is_personal(line: &Line<'_>) -> bool {
    !matches!(line.kind, "bundle_applied" | "tool_defined")
}
