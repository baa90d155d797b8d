//! The only place that signs a tree. It signs none that does not extend the high-water mark.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sayso_evidence::tree::{Frontier, Hash, Subtree};
use sayso_store::Reader;

use super::mark::{HighWaterMark, MarkFile};
use super::seal::{is_included, leaf, stored, vouched_for};
use crate::Error;
use crate::catalog::InForce;
use crate::rows::{Look, ONLY, Sealed};

/// Up to this many records are hashed to compare two trees. A consistency proof can read as many.
const MAX_REHASHED_RECORDS: u64 = 512;

pub struct TreeSigner {
    pub mark_file: Arc<MarkFile>,
    /// The tree that this process last raised the mark to.
    last_tree: Mutex<Frontier>,
}

/// A tree whose signature is verified, and which is compared with the mark as it grows.
pub struct CheckedTree {
    tree: Frontier,
    mark: HighWaterMark,
}

impl TreeSigner {
    pub fn new(mark_file: Arc<MarkFile>) -> Self {
        Self { mark_file, last_tree: Mutex::default() }
    }

    /// Call it before a snapshot begins, so that the snapshot includes every record that the mark covers.
    pub fn load_mark(&self, reader: &mut Reader<'_>) -> Result<HighWaterMark, Error> {
        let mark = self.mark_file.read()?;
        let generation = self.mark_file.verify_generation(reader.find(ONLY)?.as_ref())?;
        Ok(mark.for_generation(generation)?)
    }

    /// Verifies the signature of `sealed`, and that it extends `mark` if it is at least as large.
    pub fn load_tree(
        &self,
        reader: &mut Reader<'_>,
        mark: HighWaterMark,
        sealed: Sealed,
        in_force: &InForce,
    ) -> Result<CheckedTree, Error> {
        let tree = vouched_for(sealed, in_force)?;
        if (1..=tree.size()).contains(&mark.tree_size) && !self.extends_mark(reader, &tree, &mark)? {
            return Err(build_mismatch_error(&mark));
        }
        Ok(CheckedTree { tree, mark })
    }

    /// Returns the stored tree, extended with stored records up to the size of `mark`.
    pub fn check_stored_tree(
        &self,
        reader: &mut Reader<'_>,
        mark: HighWaterMark,
        in_force: &InForce,
    ) -> Result<CheckedTree, Error> {
        let tree_size = mark.tree_size;
        let sealed = stored(reader)?;
        let mut tree = self.load_tree(reader, mark, sealed, in_force)?;
        tree.extend_through(reader, tree_size)?;
        Ok(tree)
    }

    /// Raises the mark to a tree that another node, or a build without marks, has signed.
    pub fn adopt_stored_tree(&self, reader: &mut Reader<'_>, in_force: &InForce) -> Result<(), Error> {
        let mark = self.load_mark(reader)?;
        let Sealed { tree, .. } = stored(reader)?;
        if tree.size() == mark.tree_size && (tree.size() == 0 || mark.has_tree_root(&tree.root())) {
            return Ok(());
        }
        let tree = self.check_stored_tree(reader, mark, in_force)?;
        self.raise_mark(&tree)
    }

    /// Raises the mark to `tree`, then signs it with the newest key that its own records introduce.
    pub fn sign_tree(&self, tree: CheckedTree, in_force: &InForce) -> Result<Sealed, Error> {
        let key = in_force.current.keys.iter().rfind(|key| key.record <= tree.size());
        let key = key.ok_or_else(|| Error::Evidence("the log names no key".into()))?;
        let signing_key = &in_force.keys.generation(&key.name)?.checkpoints;
        self.raise_mark(&tree)?;
        let tree = tree.tree;
        Ok(Sealed { checkpoint: signing_key.sign(tree.size(), &tree.root()), tree })
    }

    fn raise_mark(&self, checked: &CheckedTree) -> Result<(), Error> {
        if !checked.has_reached_mark() {
            return Err(build_mismatch_error(&checked.mark));
        }
        self.mark_file.raise_tree(checked.mark.generation, &checked.tree)?;
        *self.last_tree.lock() = checked.tree.clone();
        Ok(())
    }

    fn extends_mark(&self, reader: &mut Reader<'_>, tree: &Frontier, mark: &HighWaterMark) -> Result<bool, Error> {
        if tree.size() == mark.tree_size {
            return Ok(mark.has_tree_root(&tree.root()));
        }
        let mut last_tree = self.last_tree.lock().clone();
        if mark.has_tree_root(&last_tree.root()) && tree.size() - mark.tree_size <= MAX_REHASHED_RECORDS {
            reader.records(mark.tree_size + 1, tree.size(), |id, line| {
                last_tree.push(leaf(id, line)?);
                Ok::<_, Error>(true)
            })?;
            return Ok(last_tree == *tree);
        }
        // Both proofs take the subtrees before this record from `hashes`, so the two trees have them in common.
        let id = mark.tree_size;
        let leaf_hash = leaf(id, &reader.line(id)?)?;
        let mut hashes = HashMap::new();
        Ok(is_included(reader, &mut hashes, id, &leaf_hash, mark.tree_size, &mark.get_tree_root()?)?
            && is_included(reader, &mut hashes, id, &leaf_hash, tree.size(), &tree.root())?)
    }
}

impl CheckedTree {
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    pub fn has_reached_mark(&self) -> bool {
        self.size() >= self.mark.tree_size
    }

    /// Appends `leaf_hash`, and reports each subtree that it completes.
    pub fn push_leaf(&mut self, leaf_hash: Hash, on_subtree: impl FnMut(Subtree, &Hash)) -> Result<(), Error> {
        self.tree.push_noting(leaf_hash, on_subtree);
        if self.size() == self.mark.tree_size && !self.mark.has_tree_root(&self.tree.root()) {
            return Err(build_mismatch_error(&self.mark));
        }
        Ok(())
    }

    pub fn extend_through(&mut self, reader: &mut Reader<'_>, last_record: u64) -> Result<(), Error> {
        reader.records(self.size() + 1, last_record, |_, line| {
            self.push_leaf(leaf(self.size() + 1, line)?, |_, _| ())?;
            Ok(true)
        })
    }
}

fn build_mismatch_error(mark: &HighWaterMark) -> Error {
    Error::Evidence(format!(
        "the first {} records are not those that were signed, so no checkpoint is signed. Put the original records \
         back, or empty the store and run `sayso restore BACKUP`",
        mark.tree_size
    ))
}
