//! Verifies a whole log against its checkpoint, a record at a time.

use std::io::BufRead;

use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Note, VerifierKey};
use crate::line::Line;
use crate::tree::{Frontier, Hash};
use crate::{FORMAT, Fault};

pub struct Verifier {
    note: Note,
    since: Option<(Note, Option<Hash>)>,
    /// The keys given, and those that they endorsed.
    trusted: Vec<VerifierKey>,
    /// Every key that the log names. They are trusted once the log is.
    named: Vec<VerifierKey>,
    tree: Frontier,
    /// One bit for each record whose private part is missing, until a later record accounts for that.
    unaccounted: Vec<u64>,
    erased: u64,
}

#[derive(Debug)]
pub struct Verified {
    pub checkpoint: Checkpoint,
    pub erased: u64,
}

impl Verifier {
    /// With `since`, the log must also extend that earlier checkpoint.
    pub fn new(note: Note, keys: Vec<VerifierKey>, since: Option<Note>) -> Self {
        let (named, tree, unaccounted) = Default::default();
        Self { note, since: since.map(|since| (since, None)), trusted: keys, named, tree, unaccounted, erased: 0 }
    }

    pub fn read(mut self, mut records: impl BufRead) -> Result<Verified, Fault> {
        let mut line = Vec::new();
        while records.read_until(b'\n', &mut line).map_err(|error| Fault::Unreadable(error.to_string()))? > 0 {
            let text = std::str::from_utf8(&line).map_err(|_| Fault::record(self.tree.size() + 1, "is not UTF-8"))?;
            let text = text.trim_start_matches('\u{feff}').trim_ascii();
            if !text.is_empty() {
                self.push(text)?;
            }
            line.clear();
        }
        self.finish()
    }

    pub fn push(&mut self, text: &str) -> Result<(), Fault> {
        let id = self.tree.size() + 1;
        if id > self.note.claimed().size {
            return Err(Fault::record(id, format!("was appended: the checkpoint ends at record {}", id - 1)));
        }
        let line = Line::split(text).ok_or_else(|| Fault::record(id, "was edited: it is not laid out as a record"))?;
        self.tree.push(line.hash().map_err(|what| Fault::record(id, what))?);
        if line.id != id {
            return Err(Fault::record(
                id,
                format!("is missing or out of order: record {} stands in its place", line.id),
            ));
        }
        if line.is_erased() {
            self.unaccounted.resize(word(id) + 1, 0);
            self.unaccounted.last_mut().into_iter().for_each(|bits| *bits |= bit(id));
            self.erased += 1;
        }
        match line.kind {
            "key_added" => self.key_added(id, text)?,
            "erased" => {
                #[derive(Deserialize)]
                struct Erased {
                    records: Vec<u64>,
                }
                for id in parse::<Erased>(id, text)?.records {
                    self.unaccounted.get_mut(word(id)).into_iter().for_each(|bits| *bits &= !bit(id));
                }
            }
            _ => {}
        }
        if let Some((_, root)) = self.since.as_mut().filter(|(since, _)| since.claimed().size == id) {
            *root = Some(self.tree.root());
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Verified, Fault> {
        let (size, claimed) = (self.tree.size(), self.note.claimed().size);
        if size < claimed {
            return Err(Fault::record(size + 1, format!("is missing: the log is cut short of its {claimed} records")));
        }
        let checkpoint = self.note.verify(&self.trusted)?.clone();
        if checkpoint.root != self.tree.root() {
            return Err(Fault::Checkpoint(
                "records were rewritten, with their checks: they do not give the signed root".into(),
            ));
        }
        if let Some((word, bits)) = self.unaccounted.iter().enumerate().find(|(_, bits)| **bits != 0) {
            let id = word as u64 * 64 + u64::from(bits.trailing_zeros());
            return Err(Fault::record(id, "lost its private part, and no erasure is on record"));
        }
        if let Some((since, root)) = &self.since {
            let keys = [self.trusted, self.named].concat();
            let since = since.verify(&keys).map_err(|fault| {
                Fault::Checkpoint(format!(
                    "given --since, {fault}: it is forged, of another log, or this log was rolled back"
                ))
            })?;
            if since.size > size {
                return Err(Fault::record(
                    size + 1,
                    format!("was rolled back: the log once had {} records", since.size),
                ));
            }
            if *root != Some(since.root) {
                let what =
                    format!("the log was rolled back: its first {} records are not those signed earlier", since.size);
                return Err(Fault::Checkpoint(what));
            }
        }
        Ok(Verified { checkpoint, erased: self.erased })
    }

    fn key_added(&mut self, id: u64, text: &str) -> Result<(), Fault> {
        self.named.push(follow_key(id, text, &mut self.trusted)?);
        Ok(())
    }
}

/// Reads a `key_added` record, and trusts its key if a trusted one endorsed it.
pub(crate) fn follow_key(id: u64, text: &str, trusted: &mut Vec<VerifierKey>) -> Result<VerifierKey, Fault> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    #[derive(Deserialize)]
    struct KeyAdded {
        key: String,
        endorsement: Option<String>,
    }
    match parse::<Versioned>(id, text)?.format {
        format if format > FORMAT => return Err(Fault::Newer(format)),
        _ => {}
    }
    let KeyAdded { key, endorsement } = parse(id, text)?;
    let key: VerifierKey = key.parse()?;
    if endorsement.is_some_and(|endorsement| trusted.iter().any(|old| old.endorsed(&key, &endorsement))) {
        trusted.push(key.clone());
    }
    Ok(key)
}

fn parse<'a, T: Deserialize<'a>>(id: u64, text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| Fault::record(id, format!("cannot be read: {error}")))
}

fn word(id: u64) -> usize {
    (id / 64) as usize
}

fn bit(id: u64) -> u64 {
    1 << (id % 64)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::checkpoint::SigningKey;
    use crate::line::encode;

    fn key(seed: u8) -> SigningKey {
        SigningKey::from_seed("sayso/test", &[seed; 32]).unwrap()
    }

    fn record(id: u64, public: Value) -> String {
        encode(id, &public, None::<([u8; 16], &())>).unwrap()
    }

    fn proposal(id: u64, name: &str) -> String {
        encode(id, &json!({"kind": "proposed", "n": id}), Some(([id as u8; 16], &json!({"name": name})))).unwrap()
    }

    fn log() -> Vec<String> {
        let first = record(1, json!({"kind": "key_added", "format": 1, "key": key(1).verifier().to_string()}));
        [first].into_iter().chain((2..=6).map(|id| proposal(id, "Zoë"))).collect()
    }

    fn signed(lines: &[String], key: &SigningKey) -> Note {
        let mut tree = Frontier::default();
        lines.iter().for_each(|line| tree.push(Line::split(line).unwrap().hash().unwrap()));
        key.sign(tree.size(), &tree.root()).parse().unwrap()
    }

    fn verify(lines: &[String], note: Note, since: Option<Note>) -> Result<Verified, Fault> {
        Verifier::new(note, vec![key(1).verifier().clone()], since).read(lines.join("\r\n").as_bytes())
    }

    fn first_bad(tamper: impl FnOnce(&mut Vec<String>)) -> u64 {
        let mut lines = log();
        tamper(&mut lines);
        match verify(&lines, signed(&log(), &key(1)), None) {
            Err(Fault::Record { id, .. }) => id,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn changing_any_byte_of_a_record_names_that_record() {
        assert_eq!(verify(&log(), signed(&log(), &key(1)), None).unwrap().checkpoint.size, 6);
        for (place, _) in log()[3].char_indices().filter(|(_, character)| character.is_ascii()) {
            assert_eq!(first_bad(|lines| lines[3].replace_range(place..=place, "~")), 4, "byte {place}");
        }
    }

    #[test]
    fn gaps_reordering_truncation_and_appending_are_named() {
        assert_eq!(first_bad(|lines| drop(lines.remove(2))), 3);
        assert_eq!(first_bad(|lines| lines.swap(3, 4)), 4);
        assert_eq!(first_bad(|lines| lines.truncate(4)), 5);
        assert_eq!(first_bad(|lines| lines.push(proposal(7, "Zoë"))), 7);
    }

    #[test]
    fn a_record_forged_whole_does_not_give_the_root() {
        let mut lines = log();
        lines[2] = proposal(3, "Mallory");
        assert!(matches!(verify(&lines, signed(&log(), &key(1)), None), Err(Fault::Checkpoint(_))));
    }

    #[test]
    fn a_private_part_may_be_missing_only_after_a_recorded_erasure() {
        let erase = |lines: &mut Vec<String>| lines[2] = Line::split(&lines[2]).unwrap().without_private();
        assert_eq!(first_bad(erase), 3);
        let mut lines = log();
        erase(&mut lines);
        lines.push(record(7, json!({"kind": "erased", "records": [3]})));
        assert_eq!(verify(&lines, signed(&lines, &key(1)), None).unwrap().erased, 1);
    }

    #[test]
    fn an_earlier_checkpoint_exposes_a_rollback() {
        let (whole, earlier) = (log(), || Some(signed(&log()[..5], &key(1))));
        assert!(verify(&whole, signed(&whole, &key(1)), earlier()).is_ok());
        let mut rewritten = log();
        rewritten[3] = proposal(4, "Mallory");
        for lines in [&whole[..4], &rewritten] {
            assert!(verify(lines, signed(lines, &key(1)), None).is_ok());
            assert!(verify(lines, signed(lines, &key(1)), earlier()).unwrap_err().to_string().contains("rolled back"));
        }
    }

    #[test]
    fn a_new_key_is_followed_only_if_the_old_one_endorsed_it() {
        for (endorser, follows) in [(1, true), (2, false)] {
            let (mut lines, new) = (log(), key(2).verifier().clone());
            let endorsement = key(endorser).endorse(&new);
            lines.push(record(
                7,
                json!({"kind": "key_added", "format": 1, "key": new.to_string(), "endorsement": endorsement}),
            ));
            assert_eq!(verify(&lines, signed(&lines, &key(2)), None).is_ok(), follows);
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let lines = [record(1, json!({"kind": "key_added", "format": FORMAT + 1}))];
        assert_eq!(verify(&lines, signed(&lines, &key(1)), None).unwrap_err(), Fault::Newer(FORMAT + 1));
    }
}
