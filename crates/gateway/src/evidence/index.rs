//! The index from business identifiers, such as `TXN-77410`, to the actions that mention them.
//!
//! Its keys start with the leg of 2^13 records that they fall in, so inserts touch few pages however long the log is.
//! Sixteen legs are a stretch. A finished stretch is summarised: the start of each fingerprint (its bucket) lists the
//! next characters (tags). One scan of a bucket then says which stretches are worth probing.

use std::collections::{BTreeMap, BTreeSet};

use sayso_core::ids::ActionId;
use sayso_core::json::{each_scalar, result_content};
use sayso_core::record::Private;
use sayso_evidence::line::Line;
use sayso_store::{Reader, Span};
use serde_json::Value;

use super::{is_of_read, seal};
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Kept, Look, Mention, ONLY, Summarised, Summary};
use crate::{Error, Gateway};

const STRETCH_BITS: u32 = 17;
/// In hexadecimal: the stretch, then one digit for the leg.
const LEG_CHARACTERS: usize = 6;
const LEG_BITS: u32 = STRETCH_BITS - 4;
const BUCKET_CHARACTERS: usize = 2;
const TAG_CHARACTERS: usize = 3;
const ROWS_PER_PAGE: usize = 2048;
const MAX_IDENTIFIER_BYTES: usize = 256;
const MAX_PER_RECORD: usize = 10_000;
const FINGERPRINT_CHARACTERS: usize = 11;

/// The index's rows for one record: its idempotency key, and the identifiers of a side effect.
pub fn mentions(line: &Line<'_>, keys: &Keys) -> Result<Vec<(String, Mention)>, Error> {
    if !may_mention(line) {
        return Ok(Vec::new());
    }
    let unreadable = |error| Error::Evidence(format!("record {} cannot be read: {error}", line.id));
    let private: Private = serde_json::from_str(line.private().unwrap_or_default()).map_err(unreadable)?;
    let arguments = private.arguments.filter(|_| !is_of_read(line)).and_then(|arguments| arguments.parse().ok());
    let mut found: BTreeSet<_> = private.key.iter().map(|key| normal(key)).collect();
    for value in arguments.into_iter().chain(private.result.as_ref().map(result_content)) {
        identifiers(&value, &mut found);
    }
    let Some(action) = super::action_of(line) else { return Ok(Vec::new()) };
    // Newest first within a stretch.
    let place = !line.id & ((1 << STRETCH_BITS) - 1);
    let key = |identifier: &String| {
        format!("{:0LEG_CHARACTERS$x}{}{place:05x}", line.id >> LEG_BITS, fingerprint(identifier, keys))
    };
    Ok(found.iter().map(|identifier| (key(identifier), Mention(action.clone()))).collect())
}

/// The actions that mention `identifier`, newest first, up to about `limit`.
pub fn search(reader: &mut Reader<'_>, keys: &Keys, identifier: &str, limit: usize) -> Result<Vec<ActionId>, Error> {
    let fingerprint = fingerprint(&normal(identifier), keys);
    let (bucket, tag) = bucket_and_tag(&fingerprint);
    let Summarised(summarised) = reader.find(ONLY)?.unwrap_or_default();
    let summaries = reader.list::<Summary>(Span::prefix(bucket), usize::MAX)?.into_iter();
    let likely = summaries.filter(|(_, summary)| summary.tags().any(|known| known == tag));
    let mut stretches: Vec<_> = likely.filter_map(|(key, _)| Some(key.strip_prefix(bucket)?.to_owned())).collect();
    stretches.extend((summarised..=reader.last_record()? >> STRETCH_BITS).map(stretch_name));
    let mut actions = Vec::new();
    for stretches in stretches.rchunks(2) {
        let spans: Vec<_> = stretches.iter().flat_map(|stretch| legs(stretch, &fingerprint)).collect();
        actions.extend(reader.scan::<Kept<Mention>>(&spans, limit)?.into_iter().map(|(_, mention)| mention.0.0));
        if actions.len() >= limit {
            break;
        }
    }
    actions.sort_unstable_by(|one, other| other.cmp(one));
    actions.dedup();
    Ok(actions)
}

impl Gateway {
    /// Seals, unless that would add nothing to the index.
    pub(super) async fn complete_index(&self) -> Result<(), Error> {
        let reading = self.store.read(|reader| {
            let (first, last, mut is_complete) = (seal::stored(reader)?.tree.size() + 1, reader.last_record()?, true);
            reader.records(first, last, |id, text| {
                is_complete = !may_mention(&super::split(id, text)?);
                Ok::<_, Error>(is_complete)
            })?;
            Ok::<_, Error>(is_complete)
        });
        if reading.await? { Ok(()) } else { self.seal().await.map(drop) }
    }

    /// Summarises the next stretch, if all of it is sealed.
    pub(crate) async fn summarise_index(&self) -> Result<(), Error> {
        let Some((stretch, summaries)) = self.store.read_through(0, summarise).await? else { return Ok(()) };
        self.transact(move |ledger| {
            // Another node may have done the same meanwhile.
            if ledger.find(ONLY)?.map_or(0, |Summarised(done)| done) == stretch {
                summaries.into_iter().for_each(|(key, summary)| _ = ledger.put(&key, summary));
                ledger.put(ONLY, Summarised(stretch + 1));
            }
            Ok(())
        })
        .await
    }
}

impl Ledger<'_, '_> {
    /// Removes one row of the index, and its trace in the summary unless another row shares that.
    pub fn remove_mention(&mut self, key: &str) -> Result<(), Error> {
        self.delete::<Mention>(key);
        let (stretch, fingerprint) = (key.split_at(LEG_CHARACTERS - 1).0, key.split_at(LEG_CHARACTERS).1);
        let (bucket, tag) = bucket_and_tag(fingerprint);
        let place = format!("{bucket}{stretch}");
        let Some(summary) = self.get::<Summary>(&place)? else { return Ok(()) };
        for leg in legs(stretch, &format!("{bucket}{tag}")) {
            if !self.list::<Mention>(leg, 1)?.is_empty() {
                return Ok(());
            }
        }
        self.put(&place, Summary(summary.tags().filter(|known| *known != tag).collect()));
        Ok(())
    }
}

impl Summary {
    fn tags(&self) -> impl Iterator<Item = &str> {
        (0..self.0.len()).step_by(TAG_CHARACTERS).filter_map(|start| self.0.get(start..start + TAG_CHARACTERS))
    }
}

type Summaries = BTreeMap<String, Summary>;

fn summarise(reader: &mut Reader<'_>) -> Result<Option<(u64, Summaries)>, Error> {
    let Summarised(stretch) = reader.find(ONLY)?.unwrap_or_default();
    if seal::stored(reader)?.tree.size() >> STRETCH_BITS <= stretch {
        return Ok(None);
    }
    let (name, mut summaries) = (stretch_name(stretch), Summaries::new());
    let mut rows = reader.list::<Mention>(Span::prefix(&name), ROWS_PER_PAGE)?;
    while let Some(rest) = rows.last().map(|(key, _)| Span::prefix(&name).after(key)) {
        for (bucket, tag) in rows.iter().map(|(key, _)| bucket_and_tag(key.split_at(LEG_CHARACTERS).1)) {
            let summary = summaries.entry(format!("{bucket}{name}")).or_default();
            if summary.tags().all(|known| known != tag) {
                summary.0.push_str(tag);
            }
        }
        rows = reader.list(rest, ROWS_PER_PAGE)?;
    }
    Ok(Some((stretch, summaries)))
}

pub fn normal(identifier: &str) -> String {
    identifier.trim().to_lowercase()
}

/// Most records are of reads, and are ruled out without parsing.
fn may_mention(line: &Line<'_>) -> bool {
    line.private().is_some_and(|private| match line.kind {
        "proposed" => !is_of_read(line) || private.contains("\"key\":"),
        "outcome" => !is_of_read(line),
        kind => kind == "settled",
    })
}

/// Whole short values, and the words of longer text that have a digit or an `@` in them.
fn identifiers(value: &Value, found: &mut BTreeSet<String>) {
    each_scalar(value, &mut |scalar| {
        let is_currency = scalar.len() == 3 && scalar.bytes().all(|byte| byte.is_ascii_uppercase());
        // Amounts and currencies identify nothing, and would be most of the index.
        if is_currency
            || scalar.split_once('.').is_some_and(|(a, b)| [a, b].iter().all(|part| part.parse::<u64>().is_ok()))
        {
            return;
        }
        let words = scalar.split(|c: char| c.is_whitespace() || "\"'(),;<>[]{}=/".contains(c));
        let words = words.map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
        let words = words.filter(|word| word.len() >= 4 && word.contains(|c: char| c.is_ascii_digit() || c == '@'));
        let usable =
            [scalar].into_iter().chain(words).filter(|text| (1..=MAX_IDENTIFIER_BYTES).contains(&text.trim().len()));
        found.extend(usable.take(MAX_PER_RECORD.saturating_sub(found.len())).map(normal));
    });
}

fn fingerprint(identifier: &str, keys: &Keys) -> String {
    keys.fingerprint(&["mention", identifier]).split_at(FINGERPRINT_CHARACTERS).0.to_owned()
}

fn stretch_name(stretch: u64) -> String {
    format!("{stretch:0width$x}", width = LEG_CHARACTERS - 1)
}

/// In each leg of a stretch, the keys whose fingerprint starts with `start`.
fn legs(stretch: &str, start: &str) -> impl Iterator<Item = Span> {
    (0..16).map(move |leg| Span::prefix(&format!("{stretch}{leg:x}{start}")))
}

fn bucket_and_tag(fingerprint: &str) -> (&str, &str) {
    let (bucket, rest) = fingerprint.split_at(BUCKET_CHARACTERS);
    (bucket, rest.split_at(TAG_CHARACTERS).0)
}
