//! The keys that sign a deployment's evidence and tokens, and their rotation.

use sayso_core::record::Event;
use sayso_core::time::Period;
use serde_json::{Value, json};

use super::seal::stored;
use crate::keys::Generation;
use crate::ledger::Ledger;
use crate::rows::KeyInUse;
use crate::{Error, Gateway};

/// A retired key stays published until the last token that it signed has long expired.
const RETIRED_KEY_GRACE: Period = Period::minutes(5);

impl Gateway {
    /// The keys that verify the evidence, the current one first.
    pub async fn verifier_keys(&self) -> Result<Vec<String>, Error> {
        Ok(self.refreshed().await?.current.keys.iter().rev().map(|key| key.name.clone()).collect())
    }

    /// The JSON Web Key Set that verifies upstream tokens.
    pub async fn token_keys(&self) -> Value {
        // Another node may just have rotated. If the store is down, what was last known is still right.
        let in_force = self.refreshed().await.unwrap_or_else(|_| self.known());
        let mut keys = Vec::new();
        for key in in_force.current.keys.iter().rev() {
            keys.extend(in_force.keys.generation(&key.name).map(Generation::jwk));
            if self.now() - key.since > RETIRED_KEY_GRACE {
                break;
            }
        }
        json!({ "keys": keys })
    }

    /// Replaces the keys that sign checkpoints and upstream tokens. Gives the new verifier key.
    pub async fn rotate_keys(&self) -> Result<String, Error> {
        // Inside the transaction, so that two rotations take turns at the file.
        let rotated = self.transact(|ledger| {
            let (in_force, keys) = (ledger.in_force.clone(), ledger.in_force.keys.extended()?);
            let new = keys.generations.last().ok_or_else(|| Error::internal("there are no keys"))?;
            let endorsement = in_force.signer()?.checkpoints.endorse(new.checkpoints.verifier());
            ledger.add_key(new.name.clone(), Some(endorsement)).map(|()| new.name.clone())
        });
        let name = rotated.await?;
        self.seal().await.map(|_| name)
    }
}

impl Ledger<'_, '_> {
    /// Gives a new log its first record, and refuses an old one that has lost its last.
    pub fn begin_log(&mut self) -> Result<(), Error> {
        let (sealed, next) = (stored(self)?.tree.size(), self.transaction.next_record());
        if sealed >= next {
            return Err(Error::Evidence(format!(
                "record {next} is missing: the log is cut short of its {sealed} sealed records. Empty the store and \
                 run `sayso restore BACKUP`"
            )));
        }
        if next > 1 {
            return Ok(());
        }
        let name = self.in_force.signer()?.name.clone();
        self.add_key(name, None)
    }

    fn add_key(&mut self, name: String, endorsement: Option<String>) -> Result<(), Error> {
        let record =
            self.record(Event::KeyAdded { format: sayso_evidence::FORMAT, key: name.clone(), endorsement }, None)?;
        let key = KeyInUse { name, record, since: self.now };
        self.change_current(|current| current.keys.push(key))
    }
}
