//! The Merkle tree of RFC 9162.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// A complete subtree: `2^level` leaves, starting at leaf `index << level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subtree {
    pub level: u32,
    pub index: u64,
}

/// The right edge of a tree: all that is needed to extend it and to compute its root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    /// The complete subtrees, largest first.
    peaks: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Hash) {
        self.push_noting(leaf, |_, _| ());
    }

    /// Also reports each subtree that this leaf completes.
    pub fn push_noting(&mut self, leaf: Hash, mut completed: impl FnMut(Subtree, &Hash)) {
        let mut hash = leaf;
        for level in 1..=self.size.trailing_ones() {
            hash = node_hash(&self.peaks.pop().unwrap_or_default(), &hash);
            completed(Subtree { level, index: self.size >> level }, &hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        fold(self.peaks.clone()).unwrap_or_else(|| Sha256::digest([]).into())
    }

    /// Whether it has the shape that its size calls for, as one read from storage may not.
    pub fn is_well_formed(&self) -> bool {
        self.peaks.len() == self.size.count_ones() as usize
    }
}

pub fn leaf_hash(parts: &[&[u8]]) -> Hash {
    parts.iter().fold(Sha256::new().chain_update([0]), Digest::chain_update).finalize().into()
}

pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

/// The proof that leaf `index` (from 0) is in the tree of `size` leaves, from the hashes of complete subtrees.
pub fn inclusion_proof<E>(
    index: u64,
    size: u64,
    mut hash_of: impl FnMut(Subtree) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    let mut proof = Vec::new();
    for Sibling { mut start, end, .. } in siblings(index, size) {
        let mut peaks = Vec::new();
        while start < end {
            let level = (end - start).ilog2();
            peaks.push(hash_of(Subtree { level, index: start >> level })?);
            start += 1 << level;
        }
        proof.extend(fold(peaks));
    }
    Ok(proof)
}

pub fn proves_inclusion(leaf: &Hash, index: u64, size: u64, proof: &[Hash], root: &Hash) -> bool {
    let siblings = siblings(index, size);
    let climb = |hash: Hash, (sibling, other): (&Sibling, &Hash)| {
        if sibling.is_left { node_hash(other, &hash) } else { node_hash(&hash, other) }
    };
    index < size && siblings.len() == proof.len() && siblings.iter().zip(proof).fold(*leaf, climb) == *root
}

struct Sibling {
    start: u64,
    end: u64,
    is_left: bool,
}

/// The runs of leaves beside the path from a leaf to the root, lowest first.
fn siblings(index: u64, size: u64) -> Vec<Sibling> {
    let (mut start, mut end, mut siblings) = (0, size, Vec::new());
    while end - start > 1 {
        let middle = start + (1 << (end - start - 1).ilog2());
        if index < middle {
            siblings.push(Sibling { start: middle, end, is_left: false });
            end = middle;
        } else {
            siblings.push(Sibling { start, end: middle, is_left: true });
            start = middle;
        }
    }
    siblings.reverse();
    siblings
}

fn fold(peaks: Vec<Hash>) -> Option<Hash> {
    peaks.into_iter().rev().reduce(|right, left| node_hash(&left, &right))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// The hashes of an independent implementation, a port of Go's `sumdb/tlog`.
    struct Theirs(Vec<tlog_tiles::Hash>);

    impl tlog_tiles::HashReader for Theirs {
        fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<tlog_tiles::Hash>, tlog_tiles::Error> {
            Ok(indexes.iter().map(|index| self.0[*index as usize]).collect())
        }
    }

    #[test]
    fn roots_and_proofs_match_an_independent_implementation() {
        let (mut ours, mut theirs, mut subtrees) = (Frontier::default(), Theirs(Vec::new()), HashMap::new());
        assert_eq!(hex::encode(ours.root()), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
        for last in 0..70 {
            let (data, size) = (format!("record {last}"), last + 1);
            let stored = tlog_tiles::stored_hashes(last, data.as_bytes(), &theirs).unwrap();
            theirs.0.extend(stored);
            subtrees.insert(Subtree { level: 0, index: last }, leaf_hash(&[data.as_bytes()]));
            ours.push_noting(leaf_hash(&[data.as_bytes()]), |subtree, hash| _ = subtrees.insert(subtree, *hash));
            assert_eq!(ours.root(), tlog_tiles::tree_hash(size, &theirs).unwrap().0);
            for index in 0..size {
                let proof = inclusion_proof(index, size, |subtree| Ok::<_, ()>(subtrees[&subtree])).unwrap();
                let expected = tlog_tiles::prove_record(size, index, &theirs).unwrap();
                assert_eq!(proof, expected.iter().map(|hash| hash.0).collect::<Vec<_>>());
                let leaf = subtrees[&Subtree { level: 0, index }];
                assert!(proves_inclusion(&leaf, index, size, &proof, &ours.root()));
                assert!(!proves_inclusion(&leaf, index + 1, size, &proof, &ours.root()));
            }
        }
    }
}
