//! Sealing: records become leaves of the tree, and the tree gets a signed checkpoint. It runs off the request path.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sayso_core::ids::RecordId;
use sayso_evidence::checkpoint::Note;
use sayso_evidence::line::Line;
use sayso_evidence::tree::{Frontier, Hash, Subtree, inclusion_proof, proves_inclusion};
use sayso_store::{Error as StoreError, Reader};

use super::derive::Derived;
use super::signer::TreeSigner;
use super::split;
use crate::catalog::InForce;
use crate::ledger::Ledger;
use crate::rows::{Current, Look, ONLY, Sealed, SubtreeHash};
use crate::{Error, Gateway};

/// Subtrees of 2^8 leaves and more are stored. Smaller ones are quick to compute from their records.
const STORED_LEVEL: u32 = 8;
const RECORDS_PER_PASS: u64 = 65_536;

struct Pass {
    from: RecordId,
    sealed: Sealed,
    subtrees: Vec<(Subtree, Hash)>,
    derived: Derived,
}

impl Gateway {
    /// Seals and indexes at least all that is committed now, and gives the checkpoint.
    pub(crate) async fn seal(&self) -> Result<Sealed, Error> {
        self.seal_through(None).await
    }

    /// The same, for no more than the records up to `target`.
    pub(crate) async fn seal_through(&self, target: Option<RecordId>) -> Result<Sealed, Error> {
        if let Some(target) = target {
            let stored = self.store.read(|reader| stored(reader)).await?;
            if stored.tree.size() >= target {
                return Ok(stored);
            }
        }
        let _alone = self.sealing.lock().await;
        let outcome = self.run_seal_passes(target).await;
        self.note_evidence_status(&outcome);
        outcome
    }

    /// Compares the stored tree with the high-water mark, and raises the mark to it.
    pub(crate) async fn adopt_stored_tree(&self, in_force: Arc<InForce>) -> Result<(), Error> {
        let signer = self.signer.clone();
        self.store.read_through(0, move |reader| signer.adopt_stored_tree(reader, &in_force)).await
    }

    /// Readiness fails from a fault in the evidence until the next success. An outage changes nothing.
    pub(crate) fn note_evidence_status<T>(&self, outcome: &Result<T, Error>) {
        match outcome {
            Ok(_) => *self.evidence_error.lock() = None,
            Err(Error::Overloaded | Error::Stopping | Error::Store(StoreError::Unavailable(_))) => {}
            Err(error) => *self.evidence_error.lock() = Some(error.clone()),
        }
    }

    async fn run_seal_passes(&self, mut target: Option<RecordId>) -> Result<Sealed, Error> {
        loop {
            let reading = self
                .store
                .read(|reader| Ok::<_, Error>((stored(reader)?, reader.last_record()?, reader.find::<Current>(ONLY)?)));
            let (before, last, current) = reading.await?;
            let (size, target) = (before.tree.size(), *target.get_or_insert(last));
            if size > last {
                return Err(Error::Evidence(format!(
                    "record {} is missing: the log is shorter than its checkpoint",
                    last + 1
                )));
            }
            let in_force = self.caught_up_with(current).await?;
            if size >= target {
                return self.adopt_stored_tree(in_force).await.map(|()| before);
            }
            let last = last.min(size + RECORDS_PER_PASS);
            let signer = self.signer.clone();
            let pass = self
                .store
                .read_through(last, move |reader| Pass::make(reader, &signer, &in_force, before, last))
                .await?;
            let after = self.transact(move |ledger| pass.store(ledger)).await?;
            if after.tree.size() >= target {
                return Ok(after);
            }
        }
    }
}

impl Pass {
    fn make(
        reader: &mut Reader<'_>,
        signer: &TreeSigner,
        in_force: &InForce,
        stored: Sealed,
        last: RecordId,
    ) -> Result<Self, Error> {
        let mark = signer.load_mark(reader)?;
        let last = last.max(mark.tree_size);
        let mut tree = signer.load_tree(reader, mark, stored, in_force)?;
        let (from, mut subtrees, mut derived) = (tree.size(), Vec::new(), Derived::after(reader, tree.size())?);
        reader.records(from + 1, last, |_, text| {
            let line = split(tree.size() + 1, text)?;
            tree.push_leaf(hash(&line)?, |subtree, hash| {
                subtrees.extend((subtree.level >= STORED_LEVEL).then_some((subtree, *hash)));
            })?;
            // A tree can be signed only once it has been compared with the mark, however large the pass gets.
            Ok::<_, Error>(derived.note(&line, in_force)? || !tree.has_reached_mark())
        })?;
        if tree.size() == from {
            return Err(Error::Evidence(format!("record {} is missing", from + 1)));
        }
        Ok(Self { from, sealed: signer.sign_tree(tree, in_force)?, subtrees, derived: derived.finish(reader)? })
    }

    /// Gives what is sealed then.
    fn store(self, ledger: &mut Ledger<'_, '_>) -> Result<Sealed, Error> {
        // Another node may have sealed the same records meanwhile.
        if stored(ledger)?.tree.size() == self.from {
            for (subtree, hash) in self.subtrees {
                ledger.put(&key(subtree), SubtreeHash(hex::encode(hash)));
            }
            self.derived.store(ledger)?;
            ledger.put(ONLY, self.sealed);
        }
        stored(ledger)
    }
}

pub fn stored(store: &mut impl Look) -> Result<Sealed, Error> {
    Ok(store.find(ONLY)?.unwrap_or_default())
}

/// The stored tree, if one of our keys signed it. So whoever edits the database cannot get their version signed.
pub fn vouched_for(Sealed { tree, checkpoint }: Sealed, in_force: &InForce) -> Result<Frontier, Error> {
    if tree.size() == 0 {
        return Ok(Frontier::default());
    }
    let note: Note = checkpoint.parse()?;
    let signed = note.verify(&in_force.keys.verifiers())?;
    if !tree.is_well_formed() || (signed.size, signed.root) != (tree.size(), tree.root()) {
        return Err(Error::Evidence("the stored tree is not the one that its checkpoint signs".into()));
    }
    Ok(tree)
}

/// Checks that each of `lines` is in the tree that `sealed` signs. Gives the size of that tree.
pub fn prove(
    reader: &mut Reader<'_>,
    sealed: Sealed,
    in_force: &InForce,
    lines: &BTreeMap<RecordId, String>,
) -> Result<u64, Error> {
    let (tree, mut hashes) = (vouched_for(sealed, in_force)?, HashMap::new());
    for (id, line) in lines {
        if !is_included(reader, &mut hashes, *id, &leaf(*id, line)?, tree.size(), &tree.root())? {
            return Err(Error::Evidence(format!("record {id}, or one near it, is not what was signed")));
        }
    }
    Ok(tree.size())
}

/// Whether `leaf_hash` is record `id` of the tree with `size` and `root`. `hashes` caches the subtrees that it reads.
pub fn is_included(
    reader: &mut Reader<'_>,
    hashes: &mut HashMap<Subtree, Hash>,
    id: RecordId,
    leaf_hash: &Hash,
    size: u64,
    root: &Hash,
) -> Result<bool, Error> {
    let proof = inclusion_proof(id - 1, size, |subtree| match hashes.entry(subtree) {
        Entry::Occupied(entry) => Ok(*entry.get()),
        Entry::Vacant(entry) => subtree_hash(reader, subtree).map(|hash| *entry.insert(hash)),
    })?;
    Ok(proves_inclusion(leaf_hash, id - 1, size, &proof, root))
}

pub fn leaf(id: RecordId, text: &str) -> Result<Hash, Error> {
    hash(&split(id, text)?)
}

fn hash(line: &Line<'_>) -> Result<Hash, Error> {
    line.hash().map_err(|what| Error::Evidence(format!("record {} {what}", line.id)))
}

pub fn subtree_hash(reader: &mut Reader<'_>, subtree: Subtree) -> Result<Hash, Error> {
    if subtree.level >= STORED_LEVEL {
        let SubtreeHash(hash) = reader.load(&key(subtree))?;
        return hex::FromHex::from_hex(hash).map_err(Error::internal);
    }
    let (mut tree, before) = (Frontier::default(), subtree.index << subtree.level);
    reader.records(before + 1, before + (1 << subtree.level), |id, text| {
        leaf(id, text).map(|leaf| tree.push(leaf)).map(|()| true)
    })?;
    Ok(tree.root())
}

fn key(Subtree { level, index }: Subtree) -> String {
    format!("{level:02}/{index:012x}")
}
