//! BM25 over the chunks that one reader may see, as if there were no others.
//!
//! tantivy's own scorer counts every chunk in its statistics, so a forbidden one could change the order of the rest.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::sync::Arc;

use sayso_core::ids::Scope;
use tantivy::columnar::Column;
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{SegmentReader, Term};

const K1: f32 = 1.2;
const B: f32 = 0.75;
/// Of a longer query, the rarest words count.
const MAX_WORDS: usize = 32;
const DELETED: u32 = u32::MAX;

#[derive(Default)]
pub struct View {
    /// The last change that it holds.
    pub version: u64,
    pub segments: Vec<Arc<Segment>>,
    pub audiences: usize,
    /// Each shelf's audiences: their scopes and numbers.
    pub shelves: HashMap<String, Vec<(BTreeSet<Scope>, u32)>>,
}

pub struct Segment {
    reader: SegmentReader,
    words: Field,
    /// Each chunk's audience and length.
    chunks: Vec<(u32, f32)>,
    /// By audience: how many chunks it has here, and their total length.
    totals: HashMap<u32, (u64, u64)>,
    places: Column<u64>,
}

/// In one segment: each visible chunk that has the word, and how often.
type Occurrences = Vec<(u32, u32)>;

impl View {
    /// The best chunks' scores and places. Of equal ones, the older comes first.
    pub fn rank(
        &self,
        shelf: &str,
        may_read: impl Fn(&BTreeSet<Scope>) -> bool,
        words: &BTreeSet<String>,
        limit: usize,
    ) -> tantivy::Result<Vec<(f32, u64)>> {
        let (mut visible, mut count, mut length) = (vec![false; self.audiences], 0, 0);
        for (_, number) in self.shelves.get(shelf).into_iter().flatten().filter(|(scopes, _)| may_read(scopes)) {
            visible.get_mut(*number as usize).into_iter().for_each(|visible| *visible = true);
            for (chunks, words) in self.segments.iter().filter_map(|segment| segment.totals.get(number)) {
                (count, length) = (count + chunks, length + words);
            }
        }
        let mut found = Vec::new();
        for word in words {
            let all = self.segments.iter().map(|segment| segment.occurrences(word, &visible));
            let all = all.collect::<Result<Vec<_>, _>>()?;
            found.extend(Some((all.iter().map(Vec::len).sum::<usize>(), all)).filter(|(chunks, _)| *chunks > 0));
        }
        found.sort_by_key(|(chunks, _)| *chunks);
        found.truncate(MAX_WORDS);
        let (per_length, mut best) = (K1 * B * count as f32 / length.max(1) as f32, BinaryHeap::new());
        for (at, segment) in self.segments.iter().enumerate() {
            let (mut scores, mut scored) = (vec![0.0_f32; segment.chunks.len()], Vec::new());
            for (chunks, all) in &found {
                let weight = (K1 + 1.0) * (1.0 + ((count - *chunks as u64) as f32 + 0.5) / (*chunks as f32 + 0.5)).ln();
                for (chunk, times) in all.get(at).into_iter().flatten().copied() {
                    let Some((score, (_, length))) =
                        scores.get_mut(chunk as usize).zip(segment.chunks.get(chunk as usize))
                    else {
                        continue;
                    };
                    scored.extend((*score == 0.0).then_some(chunk));
                    *score += (weight * times as f32 / (times as f32 + K1 * (1.0 - B) + per_length * length))
                        .max(f32::MIN_POSITIVE);
                }
            }
            // The bits of positive floats are in their order. The worst of the best is on top.
            for (chunk, score) in
                scored.into_iter().filter_map(|chunk| Some((chunk, scores.get(chunk as usize)?.to_bits())))
            {
                if best.len() < limit || best.peek().is_some_and(|(Reverse(worst), _)| score >= *worst) {
                    best.push((Reverse(score), segment.places.first(chunk).unwrap_or_default()));
                    (best.len() > limit).then(|| best.pop());
                }
            }
        }
        Ok(best.into_sorted_vec().into_iter().map(|(Reverse(score), place)| (f32::from_bits(score), place)).collect())
    }
}

impl Segment {
    pub fn new(reader: &SegmentReader, words: Field) -> tantivy::Result<Self> {
        let column = |name| reader.fast_fields().u64(name);
        let (audiences, lengths, mut totals) =
            (column("audience")?, column("length")?, HashMap::<_, (u64, u64)>::new());
        let chunk = |chunk| match audiences.first(chunk).zip(lengths.first(chunk)).filter(|_| !reader.is_deleted(chunk))
        {
            Some((audience, length)) => {
                let (count, total) = totals.entry(audience as u32).or_default();
                (*count, *total) = (*count + 1, *total + length);
                (audience as u32, length as f32)
            }
            None => (DELETED, 0.0),
        };
        let chunks = (0..reader.max_doc()).map(chunk).collect();
        Ok(Self { reader: reader.clone(), words, chunks, totals, places: column("place")? })
    }

    pub fn is(&self, reader: &SegmentReader) -> bool {
        (self.reader.segment_id(), self.reader.num_docs()) == (reader.segment_id(), reader.num_docs())
    }

    fn occurrences(&self, word: &str, visible: &[bool]) -> tantivy::Result<Occurrences> {
        let (index, term) = (self.reader.inverted_index(self.words)?, Term::from_field_text(self.words, word));
        let Some(mut blocks) = index.read_block_postings(&term, IndexRecordOption::WithFreqs)? else {
            return Ok(Vec::new());
        };
        let is_visible = |chunk: u32| {
            self.chunks.get(chunk as usize).is_some_and(|(it, _)| visible.get(*it as usize) == Some(&true))
        };
        let (mut found, mut count) = (vec![(0, 0); blocks.doc_freq() as usize + 1], 0);
        while !blocks.docs().is_empty() {
            // Written whether or not it is kept, since a branch here would be guessed wrong half of the time.
            for (chunk, times) in blocks.docs().iter().zip(blocks.freqs()) {
                found.get_mut(count).into_iter().for_each(|slot| *slot = (*chunk, *times));
                count += usize::from(is_visible(*chunk));
            }
            blocks.advance();
        }
        found.truncate(count);
        found.shrink_to_fit();
        Ok(found)
    }
}
