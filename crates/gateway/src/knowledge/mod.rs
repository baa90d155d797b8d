//! Documents and memories. The store holds them, encrypted; each node keeps an index of them in memory.

mod index;
mod memory;
mod rank;
mod search;

use std::collections::BTreeSet;

use sayso_core::config::Role;
use sayso_core::ids::{AgentId, Digest, PersonId, Scope, Tenant};
use sayso_core::json::Json;
use sayso_core::record::{Event, Private};
use sayso_core::time::Timestamp;
use sayso_store::Span;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use index::Library;

use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, pair};
use crate::{ErasedDocument, Error, Gateway, Human};

const MAX_NAME_BYTES: usize = 1024;
const MAX_CHUNK_BYTES: usize = 64 << 10;
const MAX_DOCUMENT_BYTES: usize = 32 << 20;
const MAX_CHUNKS: usize = 100_000;
const MAX_SCOPES: usize = 64;
/// A chunk's place is its document's version, then its number in this many bits.
const NUMBER_BITS: u32 = 20;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDocument {
    pub tenant: Tenant,
    #[serde(default)]
    pub title: String,
    pub chunks: Vec<NewChunk>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewChunk {
    pub text: String,
    /// A reader needs all of them.
    pub scopes: BTreeSet<Scope>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Document)]
pub struct DocumentView {
    pub id: String,
    pub title: String,
    pub chunks: usize,
    pub changed: Timestamp,
}

/// By shelf, then the fingerprint of its id. A shelf is a tenant's documents, or one guardian's memories.
#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    /// Its id and title, encrypted.
    names: String,
    version: u64,
    chunks: usize,
    digest: Digest,
    changed: Timestamp,
    /// For a memory: its task had read untrusted content.
    #[serde(default)]
    untrusted: bool,
}

/// By place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk {
    document: String,
    scopes: BTreeSet<Scope>,
    sealed: String,
}

/// By version: the document that changed. Only its latest change is kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change(String);

impl Gateway {
    /// Replaces the document with this id, if there is one.
    pub async fn put_document(&self, who: &Human, id: String, document: NewDocument) -> Result<DocumentView, Error> {
        document.check(&id).map_err(Error::Invalid)?;
        self.transact_as(who, move |ledger, who| {
            let NewDocument { tenant, title, chunks } = document;
            ledger.check_librarian(who, &tenant)?;
            let (count, scopes) = (chunks.len(), chunks.iter().flat_map(|chunk| chunk.scopes.clone()).collect());
            if ledger.shelve(&tenant_shelf(&tenant), &id, &title, chunks, false)? {
                ledger.record_document(who, tenant, &id, count, scopes)?;
            }
            Ok(DocumentView { id, title, chunks: count, changed: ledger.now })
        })
        .await
    }

    /// With no tenant, the caller's own.
    pub async fn remove_document(&self, who: &Human, tenant: Option<Tenant>, id: String) -> Result<(), Error> {
        self.transact_as(who, move |ledger, who| {
            let tenant = ledger.library_of(who, tenant)?;
            if !ledger.unshelve(&ledger.in_force.keys.document(&tenant_shelf(&tenant), &id))? {
                return Err(Error::NotFound("a document with that id".into()));
            }
            ledger.record_document(who, tenant, &id, 0, BTreeSet::new())
        })
        .await
    }

    pub async fn documents(&self, who: &Human, tenant: Option<Tenant>) -> Result<Vec<DocumentView>, Error> {
        let (tenant, keys) =
            (self.transact_as(who, |ledger, who| ledger.library_of(who, tenant)).await?, self.known().keys.clone());
        let listing = self.store.read(move |reader| {
            let all = reader.list::<Document>(Span::prefix(&pair(&tenant_shelf(&tenant), "")), usize::MAX)?.into_iter();
            let view = |(key, it): (smol_str::SmolStr, Document)| {
                it.names(&key, &keys).map(|(id, title)| DocumentView {
                    id,
                    title,
                    chunks: it.chunks,
                    changed: it.changed,
                })
            };
            all.map(view).collect::<Result<Vec<_>, _>>()
        });
        let mut views = listing.await?;
        views.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(views)
    }

    /// For erasure: removes `person`'s memories, and each chunk or memory that `holds` picks.
    pub(crate) async fn erase_shelved(
        &self,
        person: Option<PersonId>,
        holds: impl Fn(&str) -> bool + Clone + Send + 'static,
        rehearse: bool,
    ) -> Result<Vec<ErasedDocument>, Error> {
        let (keys, wanted) = (self.known().keys.clone(), holds.clone());
        let finding = self.store.read(move |reader| {
            let mut found = Vec::new();
            for (key, document) in reader.list::<Document>(Span::all(), usize::MAX)? {
                let count = match &person {
                    Some(person) => usize::from(
                        key.split('/')
                            .next()
                            .is_some_and(|it| it.starts_with('m') && it.ends_with(&format!(" {person}"))),
                    ),
                    None => document.chunks - document.without(reader, &key, &keys, &wanted)?.2.len(),
                };
                if count > 0 {
                    let (id, _) = document.names(&key, &keys)?;
                    found.push((key, ErasedDocument { id, chunks: count }, person.is_some()));
                }
            }
            Ok::<_, Error>(found)
        });
        let mut erased = Vec::new();
        for (key, document, whole) in finding.await? {
            let holds = holds.clone();
            let erasing = move |ledger: &mut Ledger<'_, '_>| {
                let (keys, Some(document)) = (ledger.in_force.keys.clone(), ledger.find::<Document>(&key)?) else {
                    return Ok(false);
                };
                match document.without(ledger, &key, &keys, &holds)? {
                    (id, title, kept) if !whole && !kept.is_empty() => {
                        ledger.shelve(key.split('/').next().unwrap_or_default(), &id, &title, kept, document.untrusted)
                    }
                    _ => ledger.unshelve(&key),
                }
            };
            if rehearse || self.transact(erasing).await? {
                erased.push(document);
            }
        }
        Ok(erased)
    }
}

impl Ledger<'_, '_> {
    /// Says whether anything changed.
    fn shelve(
        &mut self,
        shelf: &str,
        id: &str,
        title: &str,
        chunks: Vec<NewChunk>,
        untrusted: bool,
    ) -> Result<bool, Error> {
        let (keys, names) = (self.in_force.keys.clone(), serde_json::json!([id, title]).to_string());
        let key = keys.document(shelf, id);
        let digest = keys.fingerprint(&["document", title, &serde_json::to_string(&chunks).map_err(Error::internal)?]);
        if self.find::<Document>(&key)?.is_some_and(|old| old.digest == digest && (untrusted || !old.untrusted)) {
            return Ok(false);
        }
        self.clear(&key)?;
        let (version, count) = (self.note_change(&key)?, chunks.len());
        for (place, NewChunk { text, scopes }) in (version << NUMBER_BITS..).zip(chunks) {
            self.put(&hexadecimal(place), Chunk { document: key.clone(), scopes, sealed: keys.seal(&key, &text)? });
        }
        let names = keys.seal(&key, &names)?;
        self.put(&key, Document { names, version, chunks: count, digest, changed: self.now, untrusted });
        Ok(true)
    }

    fn unshelve(&mut self, key: &str) -> Result<bool, Error> {
        Ok(self.clear(key)? && self.note_change(key).map(|_| true)?)
    }

    fn clear(&mut self, key: &str) -> Result<bool, Error> {
        let Some(Document { version, chunks, .. }) = self.find(key)? else { return Ok(false) };
        (version << NUMBER_BITS..).take(chunks).for_each(|place| self.delete::<Chunk>(&hexadecimal(place)));
        self.delete::<Change>(&hexadecimal(version));
        self.delete::<Document>(key);
        Ok(true)
    }

    fn note_change(&mut self, key: &str) -> Result<u64, Error> {
        let version = self.next_serial()?;
        self.put(&hexadecimal(version), Change(key.to_owned()));
        Ok(version)
    }

    fn record_document(
        &mut self,
        who: &Human,
        tenant: Tenant,
        id: &str,
        chunks: usize,
        scopes: BTreeSet<Scope>,
    ) -> Result<(), Error> {
        let private = Private { content: Some(Json::of(&id.into())), ..Private::default() };
        self.record(Event::DocumentChanged { tenant, by: who.person.clone(), chunks, scopes }, Some(private)).map(drop)
    }

    fn library_of(&self, who: &Human, named: Option<Tenant>) -> Result<Tenant, Error> {
        let own = who.person.as_ref().and_then(|person| Some(self.in_force.policy.person(person)?.tenant.clone()));
        let tenant = named.or(own).ok_or_else(|| Error::Invalid("name the tenant".into()))?;
        self.check_librarian(who, &tenant).map(|()| tenant)
    }

    fn check_librarian(&self, who: &Human, tenant: &Tenant) -> Result<(), Error> {
        match who.passes(|person| self.in_force.policy.has_role(person, Role::Admin, tenant)) {
            true => Ok(()),
            false => Err(Error::Forbidden("only an admin of that tenant manages its documents".into())),
        }
    }
}

impl NewDocument {
    fn check(&self, id: &str) -> Result<(), String> {
        let sizes = || self.chunks.iter().map(|chunk| chunk.text.len());
        let limits = [
            (
                id.trim().is_empty() || id.len().max(self.title.len()) > MAX_NAME_BYTES,
                format!("an id or a title has 1 to {MAX_NAME_BYTES} bytes"),
            ),
            (self.chunks.len() > MAX_CHUNKS, format!("a document has at most {MAX_CHUNKS} chunks")),
            (sizes().any(|size| size > MAX_CHUNK_BYTES), format!("a chunk has at most {MAX_CHUNK_BYTES} bytes")),
            (
                sizes().sum::<usize>() > MAX_DOCUMENT_BYTES,
                format!("a document has at most {} MiB of text", MAX_DOCUMENT_BYTES >> 20),
            ),
            (
                self.chunks.iter().any(|chunk| chunk.scopes.len() > MAX_SCOPES),
                format!("a chunk has at most {MAX_SCOPES} scopes"),
            ),
        ];
        limits.into_iter().find(|(is_passed, _)| *is_passed).map_or(Ok(()), |(_, limit)| Err(limit))
    }
}

impl Document {
    /// Its id and its title.
    fn names(&self, key: &str, keys: &Keys) -> Result<(String, String), Error> {
        serde_json::from_str(&keys.unseal(key, &self.names)?).map_err(Error::internal)
    }

    /// Each chunk with its place.
    fn read(&self, store: &mut impl Look, key: &str, keys: &Keys) -> Result<Vec<(u64, NewChunk)>, Error> {
        let span = Span {
            start: hexadecimal(self.version << NUMBER_BITS),
            end: hexadecimal((self.version + 1) << NUMBER_BITS),
        };
        let chunks = (self.version << NUMBER_BITS..).zip(store.list::<Chunk>(span, self.chunks)?);
        chunks
            .map(|(place, (_, it))| Ok((place, NewChunk { text: keys.unseal(key, &it.sealed)?, scopes: it.scopes })))
            .collect()
    }

    /// Its id, its title, and the chunks that are left without those that `holds` picks. None are if it picks a name.
    fn without(
        &self,
        store: &mut impl Look,
        key: &str,
        keys: &Keys,
        holds: &impl Fn(&str) -> bool,
    ) -> Result<(String, String, Vec<NewChunk>), Error> {
        let (id, title) = self.names(key, keys)?;
        let (is_named, chunks) =
            (holds(&id) || holds(&title), self.read(store, key, keys)?.into_iter().map(|(_, it)| it));
        Ok((id, title, chunks.filter(|chunk| !is_named && !holds(&chunk.text)).collect()))
    }
}

impl Keys {
    fn document(&self, shelf: &str, id: &str) -> String {
        pair(shelf, &self.fingerprint(&["shelved", id]))
    }
}

/// A tenant's name may hold any character, so it is not a part of the key as it is.
fn tenant_shelf(tenant: &str) -> String {
    format!("t {}", hex::encode(tenant))
}

fn memory_shelf(agent: &AgentId, guardian: &PersonId) -> String {
    format!("m {agent} {guardian}")
}

fn hexadecimal(number: u64) -> String {
    format!("{number:016x}")
}
