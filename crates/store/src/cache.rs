//! The rows that the writer used lately, decoded. Valid only while no other connection commits.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Key, Row};

const GENERATION: usize = 6000;

/// A row of any table.
pub trait Stored: Any + Send + Sync {
    fn encode(&self) -> serde_json::Result<String>;
    fn is_hot(&self) -> bool;
}

/// A row, or the knowledge that there is none.
pub type Slot = Option<Arc<dyn Stored>>;

/// Two generations: what goes unused for a whole one is dropped.
#[derive(Default)]
pub struct Cache {
    young: HashMap<Key, Slot>,
    old: HashMap<Key, Slot>,
}

impl<R: Row> Stored for R {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    fn is_hot(&self) -> bool {
        Row::is_hot(self)
    }
}

impl Cache {
    pub fn get(&mut self, key: &Key) -> Option<Slot> {
        if let Some(slot) = self.young.get(key) {
            return Some(slot.clone());
        }
        let slot = self.old.remove(key)?;
        self.insert(key.clone(), slot.clone());
        Some(slot)
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.young.contains_key(key) || self.old.contains_key(key)
    }

    pub fn insert(&mut self, key: Key, slot: Slot) {
        if slot.as_ref().is_some_and(|row| !row.is_hot()) {
            return self.remove(&key);
        }
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, slot);
    }

    pub fn remove(&mut self, key: &Key) {
        self.young.remove(key);
        self.old.remove(key);
    }

    pub fn clear(&mut self) {
        self.young.clear();
        self.old.clear();
    }
}
