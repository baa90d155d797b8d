//! Signed checkpoints, in the C2SP `tlog-checkpoint` and `signed-note` formats, with Ed25519.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha2::{Digest, Sha256};

use crate::Fault;
use crate::tree::Hash;

const ED25519_TYPE: u8 = 1;

/// What a signature vouches for: the log named `origin` had `size` records, and this root.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

/// A checkpoint as read. `verify` is the only way to something that can be trusted.
pub struct Note {
    claimed: Checkpoint,
    text: String,
    signatures: Vec<(String, Vec<u8>)>,
}

pub struct SigningKey {
    pair: Ed25519KeyPair,
    verifier: VerifierKey,
}

/// Written `name+id+key`. The name is the log's origin.
#[derive(Clone, Debug, PartialEq)]
pub struct VerifierKey {
    name: String,
    public: Vec<u8>,
}

impl SigningKey {
    pub fn from_seed(origin: &str, seed: &[u8]) -> Result<Self, Fault> {
        let pair =
            Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| Fault::Key("the signing key is damaged".into()))?;
        Ok(Self {
            verifier: VerifierKey { name: origin.to_owned(), public: pair.public_key().as_ref().to_vec() },
            pair,
        })
    }

    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    pub fn sign(&self, size: u64, root: &Hash) -> String {
        let name = &self.verifier.name;
        let text = format!("{name}\n{size}\n{}\n", BASE64.encode(root));
        let signature = [&self.verifier.id(), self.pair.sign(text.as_bytes()).as_ref()].concat();
        format!("{text}\n— {name} {}\n", BASE64.encode(signature))
    }

    /// Vouches for the key that takes over, so that whoever trusts this one can follow the change.
    pub fn endorse(&self, successor: &VerifierKey) -> String {
        BASE64.encode(self.pair.sign(successor.succession().as_bytes()))
    }
}

impl VerifierKey {
    /// Reads keys separated by white space, as `sayso evidence key` prints them.
    pub fn list(text: &str) -> Result<Vec<Self>, Fault> {
        text.trim_start_matches('\u{feff}').split_whitespace().map(str::parse).collect()
    }

    pub fn endorsed(&self, successor: &Self, endorsement: &str) -> bool {
        BASE64.decode(endorsement).is_ok_and(|signature| self.signed(&successor.succession(), &signature))
    }

    /// Cannot be taken for a checkpoint, whose second line is a number.
    fn succession(&self) -> String {
        format!("sayso key succession\n{self}\n")
    }

    fn signed(&self, text: &str, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.public).verify(text.as_bytes(), signature).is_ok()
    }

    fn id(&self) -> [u8; 4] {
        let hash = Sha256::digest([self.name.as_bytes(), b"\n", &[ED25519_TYPE], &self.public].concat());
        hash.first_chunk().copied().unwrap_or_default()
    }
}

impl Note {
    /// What it says, before any signature is checked.
    pub fn claimed(&self) -> &Checkpoint {
        &self.claimed
    }

    /// Signatures of other keys, such as witnesses', are ignored. A bad one under a known key is a fault.
    pub fn verify(&self, keys: &[VerifierKey]) -> Result<&Checkpoint, Fault> {
        let mut signed = false;
        for key in keys.iter().filter(|key| key.name == self.claimed.origin) {
            let own = self.signatures.iter().filter(|(name, _)| *name == key.name);
            for signature in own.filter_map(|(_, bytes)| bytes.strip_prefix(&key.id())) {
                if !key.signed(&self.text, signature) {
                    return Err(Fault::Checkpoint("the checkpoint's signature is wrong".into()));
                }
                signed = true;
            }
        }
        signed
            .then_some(&self.claimed)
            .ok_or_else(|| Fault::Checkpoint("the checkpoint is not signed by this key".into()))
    }
}

impl FromStr for Note {
    type Err = Fault;

    fn from_str(saved: &str) -> Result<Self, Fault> {
        let saved = saved.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let parsed = saved.trim_end().rsplit_once("\n\n").and_then(|(text, signatures)| {
            let mut lines = text.lines();
            let (origin, size) = (lines.next()?.to_owned(), lines.next()?.parse().ok()?);
            let root = BASE64.decode(lines.next()?).ok()?.try_into().ok()?;
            let signatures = signatures.lines().map(|line| {
                let (name, signature) = line.strip_prefix("— ")?.split_once(' ')?;
                Some((name.to_owned(), BASE64.decode(signature).ok()?))
            });
            let claimed = Checkpoint { origin, size, root };
            Some(Self { claimed, text: format!("{text}\n"), signatures: signatures.collect::<Option<_>>()? })
        });
        parsed.ok_or_else(|| Fault::Checkpoint("this is not a signed checkpoint".into()))
    }
}

impl FromStr for VerifierKey {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let parsed = text.split_once('+').and_then(|(name, rest)| {
            let (id, key) = rest.split_once('+')?;
            let public = BASE64.decode(key).ok()?.strip_prefix(&[ED25519_TYPE])?.to_vec();
            Some(Self { name: name.to_owned(), public }).filter(|key| hex::encode(key.id()).eq_ignore_ascii_case(id))
        });
        parsed.ok_or_else(|| {
            Fault::Key(format!("`{text}` is neither a verifier key nor a file; `sayso evidence key` prints one"))
        })
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = BASE64.encode([&[ED25519_TYPE], self.public.as_slice()].concat());
        write!(f, "{}+{}+{key}", self.name, hex::encode(self.id()))
    }
}

#[cfg(test)]
mod tests {
    use signed_note::{StandardVerifier, VerifierList};

    use super::*;

    #[test]
    fn an_independent_implementation_accepts_key_and_checkpoint() {
        let key = SigningKey::from_seed("sayso/test", &[7; 32]).unwrap();
        let signed = key.sign(42, &[9; 32]);
        let verifiers = VerifierList::new(vec![Box::new(StandardVerifier::new(&key.verifier().to_string()).unwrap())]);
        let note = signed_note::Note::from_bytes(signed.as_bytes()).unwrap();
        assert_eq!(note.verify(&verifiers).unwrap().0.len(), 1);
        let read = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
        assert_eq!((read.origin(), read.size(), read.hash().0), ("sayso/test", 42, [9; 32]));
    }

    #[test]
    fn only_the_signed_text_under_the_right_key_verifies() {
        let [key, other] = [7, 8].map(|seed| SigningKey::from_seed("sayso/test", &[seed; 32]).unwrap());
        let signed = key.sign(42, &[9; 32]);
        let verifies = |text: &str, key: &SigningKey| {
            text.parse::<Note>()
                .unwrap()
                .verify(&VerifierKey::list(&format!(" {}\r\n", key.verifier())).unwrap())
                .is_ok()
        };
        assert!(verifies(&signed, &key) && verifies(&format!("\u{feff}{}", signed.replace('\n', "\r\n")), &key));
        assert!(!verifies(&signed, &other) && !verifies(&signed.replace("\n42\n", "\n41\n"), &key));
    }
}
