//! One record as one line of JSON:
//!
//! ```text
//! {"id":7,"kind":…,"commitment":"…","leaf_check":"…","private":{"salt":"…",…}}
//! ```
//!
//! The tree's leaf is the text before `,"leaf_check"`, closed with `}`. The commitment is the SHA-256 of the private
//! object, which can therefore be removed. The check is the start of the leaf's hash; it proves nothing, but lets
//! the verifier say which record was edited.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Fault;
use crate::tree::{Hash, leaf_hash};

const ID: &str = "{\"id\":";
const KIND: &str = ",\"kind\":\"";
const COMMITMENT: &str = ",\"commitment\":\"";
const CHECK: &str = ",\"leaf_check\":\"";
const PRIVATE: &str = ",\"private\":";
const CHECK_DIGITS: usize = 16;

static CHECK_FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(CHECK));

/// A line taken apart. Nothing in it is verified yet.
pub struct Line<'a> {
    pub id: u64,
    pub kind: &'a str,
    /// The leaf without its closing brace.
    public: &'a str,
    check: &'a str,
    private: Option<&'a str>,
}

/// `public` must serialise as an object that starts with `kind`.
pub fn encode(id: u64, public: &impl Serialize, private: Option<([u8; 16], &impl Serialize)>) -> Result<String, Fault> {
    #[derive(Serialize)]
    struct Leaf<'a, T> {
        id: u64,
        #[serde(flatten)]
        public: &'a T,
    }
    #[derive(Serialize)]
    struct Salted<'a, T> {
        salt: String,
        #[serde(flatten)]
        private: &'a T,
    }
    let unwritable = |error: &dyn std::fmt::Display| Fault::record(id, format!("cannot be written: {error}"));
    let private = private.map(|(salt, private)| serde_json::to_vec(&Salted { salt: hex::encode(salt), private }));
    let private = private.transpose().map_err(|error| unwritable(&error))?;
    let mut line = Vec::with_capacity(640 + private.as_ref().map_or(0, Vec::len));
    serde_json::to_writer(&mut line, &Leaf { id, public }).map_err(|error| unwritable(&error))?;
    line.pop();
    if CHECK_FINDER.find(&line).is_some() {
        return Err(unwritable(&"it has a field named leaf_check"));
    }
    if let Some(private) = &private {
        for part in [COMMITMENT.as_bytes(), &digits(&Sha256::digest(private).into()), b"\""] {
            line.extend_from_slice(part);
        }
    }
    let hash = digits(&leaf_hash(&[&line, b"}"]));
    for part in [CHECK.as_bytes(), hash.split_at(CHECK_DIGITS).0, b"\""] {
        line.extend_from_slice(part);
    }
    if let Some(private) = &private {
        line.extend_from_slice(PRIVATE.as_bytes());
        line.extend_from_slice(private);
    }
    line.push(b'}');
    String::from_utf8(line).map_err(|error| unwritable(&error))
}

impl<'a> Line<'a> {
    pub fn split(text: &'a str) -> Option<Self> {
        let (public, rest) = text.split_at_checked(CHECK_FINDER.find(text.as_bytes())?)?;
        let (check, rest) = rest.strip_prefix(CHECK)?.split_at_checked(CHECK_DIGITS)?;
        let private = match rest.strip_circumfix('"', '}')? {
            "" => None,
            rest => Some(rest.strip_prefix(PRIVATE)?),
        };
        let head = public.strip_prefix(ID)?;
        let (id, rest) = head.split_at_checked(head.find(',')?)?;
        let (kind, _) = rest.strip_prefix(KIND)?.split_once('"')?;
        Some(Self { id: id.parse().ok()?, kind, public, check, private })
    }

    /// The public part, as text. Enough to rule a record out without parsing it.
    pub fn public(&self) -> &'a str {
        self.public
    }

    /// The first text in the public part that follows `key`, which is written like `"agent":"`.
    pub fn text_after(&self, key: &str) -> Option<&'a str> {
        let start = memchr::memmem::find(self.public.as_bytes(), key.as_bytes())? + key.len();
        Some(self.public.get(start..)?.split_once('"')?.0)
    }

    pub fn private(&self) -> Option<&'a str> {
        self.private
    }

    pub fn is_erased(&self) -> bool {
        self.private.is_none() && self.commitment().is_some()
    }

    pub fn without_private(&self) -> String {
        format!("{}{CHECK}{}\"}}", self.public, self.check)
    }

    /// The leaf's hash, provided that the line agrees with itself.
    pub fn hash(&self) -> Result<Hash, &'static str> {
        let hash = leaf_hash(&[self.public.as_bytes(), b"}"]);
        if !digits(&hash).starts_with(self.check.as_bytes()) {
            return Err("was edited");
        }
        match self.private {
            Some(private) if self.commitment() != Some(&digits(&Sha256::digest(private).into())) => {
                Err("was edited: its private part is not the one it commits to")
            }
            _ => Ok(hash),
        }
    }

    fn commitment(&self) -> Option<&'a [u8; 64]> {
        let (before, commitment) = self.public.strip_suffix('"')?.as_bytes().split_last_chunk()?;
        before.ends_with(COMMITMENT.as_bytes()).then_some(commitment)
    }
}

fn digits(hash: &Hash) -> [u8; 64] {
    let mut digits = [0; 64];
    // The lengths match, which is the only way for this to fail.
    let _ = hex::encode_to_slice(hash, &mut digits);
    digits
}
