//! This node's tantivy index, which follows the store's changes. It is never on disk, so it holds nothing to erase.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use sayso_core::ids::Scope;
use sayso_store::{Reader, Span};
use tantivy::schema::{FAST, Field, IndexRecordOption, STRING, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{
    AsciiFoldingFilter, Language, LowerCaser, RemoveLongFilter, SimpleTokenizer, Stemmer, StopWordFilter, TextAnalyzer,
};
use tantivy::{Index, IndexReader, IndexWriter, ReloadPolicy, TantivyDocument, Term};

use super::rank::{Segment, View};
use super::{Change, Document, hexadecimal};
use crate::keys::Keys;
use crate::rows::Look;
use crate::{Error, Gateway};

const WRITER_BYTES: usize = 64 << 20;
const CHANGES_PER_PAGE: usize = 256;
const LONGEST_WORD_BYTES: usize = 64;

/// A shelf, and the scopes that a reader needs.
pub type Audience = (String, BTreeSet<Scope>);

#[derive(Default)]
pub struct Library {
    /// Whoever waits to write waits here, and not on one of the store's connections.
    turn: tokio::sync::Mutex<()>,
    writing: Mutex<Option<Writing>>,
    view: RwLock<Arc<View>>,
}

struct Writing {
    writer: IndexWriter,
    reader: IndexReader,
    /// The document's key, the words, the audience's number, the length and the place.
    fields: [Field; 5],
    audiences: HashMap<Audience, u32>,
}

impl Gateway {
    /// The index, with every change that was committed before this call.
    pub(crate) async fn indexed(&self) -> Result<Arc<View>, Error> {
        let view = self.library.view.read().clone();
        let after = Span::all().after(&hexadecimal(view.version));
        if self.store.read(|reader| reader.list::<Change>(after, 1)).await?.is_empty() {
            return Ok(view);
        }
        let (_turn, gateway) = (self.library.turn.lock().await, self.clone());
        self.store.read(move |reader| gateway.library.catch_up(reader, &gateway.known().keys)).await
    }
}

impl Library {
    fn catch_up(&self, reader: &mut Reader<'_>, keys: &Keys) -> Result<Arc<View>, Error> {
        let (mut slot, before) = (self.writing.lock(), self.view.read().clone());
        // Put back only if all goes well. Otherwise the next search starts again from nothing.
        let (mut writing, mut version) = match slot.take() {
            Some(writing) => (writing, before.version),
            None => (Writing::new().map_err(Error::internal)?, 0),
        };
        let start = version;
        while let Some(last) = reader.snapshot(|reader| writing.take_page(reader, keys, version))? {
            version = last;
        }
        if version != start {
            *self.view.write() = Arc::new(writing.publish(version, &before).map_err(Error::internal)?);
        }
        *slot = Some(writing);
        Ok(self.view.read().clone())
    }
}

impl Writing {
    fn new() -> tantivy::Result<Self> {
        let mut schema = Schema::builder();
        let words = TextFieldIndexing::default().set_tokenizer("words").set_index_option(IndexRecordOption::WithFreqs);
        let fields = [
            schema.add_text_field("document", STRING),
            schema.add_text_field("words", TextOptions::default().set_indexing_options(words.set_fieldnorms(false))),
            schema.add_u64_field("audience", FAST),
            schema.add_u64_field("length", FAST),
            schema.add_u64_field("place", FAST),
        ];
        let index = Index::create_in_ram(schema.build());
        index.tokenizers().register("words", analyzer(false));
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { writer: index.writer_with_num_threads(1, WRITER_BYTES)?, reader, fields, audiences: HashMap::new() })
    }

    /// Gives the last version that it took, if there was any after `after`.
    fn take_page(&mut self, reader: &mut Reader<'_>, keys: &Keys, after: u64) -> Result<Option<u64>, Error> {
        let [document_key, words, audience, length, place] = self.fields;
        let changes = reader.list::<Change>(Span::all().after(&hexadecimal(after)), CHANGES_PER_PAGE)?;
        for (_, Change(key)) in &changes {
            self.writer.delete_term(Term::from_field_text(document_key, key));
            let Some(document) = reader.find::<Document>(key)? else { continue };
            let (shelf, (_, title)) = (key.split('/').next().unwrap_or_default(), document.names(key, keys)?);
            for (at, chunk) in document.read(reader, key, keys)? {
                let (next, text) = (self.audiences.len() as u32, spaced(&format!("{title}\n{}", chunk.text)));
                let mut entry = TantivyDocument::new();
                entry.add_text(document_key, key);
                entry.add_u64(
                    audience,
                    (*self.audiences.entry((shelf.to_owned(), chunk.scopes)).or_insert(next)).into(),
                );
                entry.add_u64(length, text.split_whitespace().count() as u64);
                entry.add_u64(place, at);
                entry.add_text(words, text);
                self.writer.add_document(entry).map_err(Error::internal)?;
            }
        }
        Ok(changes.last().and_then(|(version, _)| u64::from_str_radix(version, 16).ok()))
    }

    fn publish(&mut self, version: u64, before: &View) -> tantivy::Result<View> {
        self.writer.commit()?;
        self.reader.reload()?;
        let ([_, words, ..], searcher) = (self.fields, self.reader.searcher());
        let segments = searcher.segment_readers().iter().map(|reader| {
            let unchanged = before.segments.iter().find(|segment| segment.is(reader));
            unchanged.cloned().map_or_else(|| Segment::new(reader, words).map(Arc::new), Ok)
        });
        let mut shelves = HashMap::<_, Vec<_>>::new();
        for ((shelf, scopes), number) in &self.audiences {
            shelves.entry(shelf.clone()).or_default().push((scopes.clone(), *number));
        }
        Ok(View { version, segments: segments.collect::<Result<_, _>>()?, audiences: self.audiences.len(), shelves })
    }
}

/// The distinct words of a query, as the index holds them. Common ones count only if there are no others.
pub fn words_of(query: &str) -> BTreeSet<String> {
    let words = |drops_common| {
        let mut found = BTreeSet::new();
        analyzer(drops_common).token_stream(&spaced(query)).process(&mut |word| _ = found.insert(word.text.clone()));
        Some(found).filter(|found| !found.is_empty())
    };
    words(true).or_else(|| words(false)).unwrap_or_default()
}

fn analyzer(drops_common: bool) -> TextAnalyzer {
    let plain = TextAnalyzer::builder(SimpleTokenizer::default()).filter(RemoveLongFilter::limit(LONGEST_WORD_BYTES));
    let common = StopWordFilter::new(Language::English).filter(|_| drops_common);
    let folded = plain
        .filter(LowerCaser)
        .filter(AsciiFoldingFilter)
        .filter(common.unwrap_or_else(|| StopWordFilter::remove([])));
    folded.filter(Stemmer::new(Language::English)).build()
}

/// Chinese and Japanese have no spaces, so each of their characters is taken for a word.
fn spaced(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{3040}'..='\u{9fff}' => spaced.extend([' ', character, ' ']),
            _ => spaced.push(character),
        }
    }
    spaced
}
