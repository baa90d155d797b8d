//! The deployment's private keys, in one file that only its owner can read.

use std::io::Write;
use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use sayso_core::ids::Digest;
use sayso_evidence::checkpoint::{SigningKey, VerifierKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;

pub const KEYS_FILE: &str = "keys.json";

pub struct Keys {
    pub folder: PathBuf,
    /// Oldest first. Rotation adds one; none is ever dropped, so old checkpoints stay verifiable.
    pub generations: Vec<Generation>,
    fingerprints: hmac::Key,
    vault: RandomizedNonceKey,
}

pub struct Generation {
    /// Its verifier key, by which the log names it.
    pub name: String,
    pub checkpoints: SigningKey,
    tokens: EcdsaKeyPair,
    key_id: String,
}

#[derive(Serialize, Deserialize)]
struct File {
    origin: String,
    secret: String,
    generations: Vec<StoredGeneration>,
}

#[derive(Serialize, Deserialize)]
struct StoredGeneration {
    checkpoints: String,
    tokens: String,
}

impl Keys {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        if !file(folder).exists() {
            let (origin, secret) = (format!("sayso/{}", hex::encode(rand::random::<[u8; 8]>())), random_text());
            let draft = draft(folder, &File { origin, secret, generations: vec![StoredGeneration::new()?] })?;
            // Of two processes that start together, one wins and both use its keys.
            match draft.persist_noclobber(file(folder)) {
                Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => {
                    return Err(Error::file(folder, lost));
                }
                _ => sync_folder(folder)?,
            }
        }
        Self::load(folder)
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        Self::from_file(folder, &read(folder)?).ok_or_else(|| Error::file(&file(folder), "the keys are damaged"))
    }

    /// Adds a generation to the file. It signs nothing until the log names it.
    pub fn extended(&self) -> Result<Self, Error> {
        let mut stored = read(&self.folder)?;
        stored.generations.push(StoredGeneration::new()?);
        draft(&self.folder, &stored)?.persist(file(&self.folder)).map_err(|error| Error::file(&self.folder, error))?;
        sync_folder(&self.folder)?;
        Self::load(&self.folder)
    }

    /// Never replaces other keys: those may be all that verifies another log.
    pub fn copy(from: &Path, to: &Path) -> Result<(), Error> {
        let stored = read(from)?;
        if file(to).exists() {
            let present = read(to)?;
            if present.secret != stored.secret {
                return Err(Error::Conflict(format!(
                    "{} holds another deployment's keys; use an empty data folder",
                    file(to).display()
                )));
            }
            if present.generations.len() >= stored.generations.len() {
                return Ok(());
            }
        }
        draft(to, &stored)?.persist(file(to)).map_err(|error| Error::file(to, error))?;
        sync_folder(to)
    }

    pub fn generation(&self, verifier: &str) -> Result<&Generation, Error> {
        self.generations.iter().find(|generation| generation.name == verifier).ok_or_else(|| {
            Error::file(&file(&self.folder), "this store's signing key is not here; all nodes need the same keys file")
        })
    }

    pub fn verifiers(&self) -> Vec<VerifierKey> {
        self.generations.iter().map(|generation| generation.checkpoints.verifier().clone()).collect()
    }

    /// Keyed, so that the store alone does not confirm a guess at erased data.
    pub fn fingerprint(&self, parts: &[&str]) -> Digest {
        let mut context = hmac::Context::with_key(&self.fingerprints);
        for part in parts {
            context.update(&part.len().to_le_bytes());
            context.update(part.as_bytes());
        }
        BASE64.encode(context.sign().as_ref().split_at(16).0).as_str().into()
    }

    /// Encrypts `text` so that it opens only for the same `owner`.
    pub fn seal(&self, owner: &str, text: &str) -> Result<String, Error> {
        let mut bytes = text.as_bytes().to_vec();
        let nonce = self.vault.seal_in_place_append_tag(Aad::from(owner), &mut bytes).map_err(Error::internal)?;
        Ok(BASE64.encode([nonce.as_ref().as_slice(), &bytes].concat()))
    }

    pub fn unseal(&self, owner: &str, sealed: &str) -> Result<String, Error> {
        let opened = BASE64.decode(sealed).ok().and_then(|mut bytes| {
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let text = self.vault.open_in_place(Nonce::from(&*nonce), Aad::from(owner), rest).ok()?;
            String::from_utf8(text.to_vec()).ok()
        });
        opened.ok_or_else(|| Error::Internal(format!("the secret fields of {owner} cannot be decrypted")))
    }

    fn from_file(folder: &Path, stored: &File) -> Option<Self> {
        let root = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(&stored.secret).ok()?);
        let generations = stored.generations.iter().map(|generation| {
            let tokens = EcdsaKeyPair::from_pkcs8(&ES256, &BASE64.decode(&generation.tokens).ok()?).ok()?;
            let checkpoints =
                SigningKey::from_seed(&stored.origin, &BASE64.decode(&generation.checkpoints).ok()?).ok()?;
            let key_id = Digest::short(tokens.public_key().as_ref()).to_string();
            Some(Generation { name: checkpoints.verifier().to_string(), checkpoints, key_id, tokens })
        });
        Some(Self {
            folder: folder.to_owned(),
            generations: generations.collect::<Option<_>>()?,
            fingerprints: hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, b"fingerprints").as_ref()),
            vault: RandomizedNonceKey::new(&AES_256_GCM, hmac::sign(&root, b"vault").as_ref()).ok()?,
        })
    }
}

impl Generation {
    /// An ES256 access token. JWT libraries parse the key anew for each token, which costs more than signing.
    pub fn jwt(&self, claims: &impl Serialize) -> Result<String, Error> {
        let mut token = BASE64.encode(format!(r#"{{"alg":"ES256","typ":"at+jwt","kid":"{}"}}"#, self.key_id));
        token.push('.');
        BASE64.encode_string(serde_json::to_vec(claims).map_err(Error::internal)?, &mut token);
        let signature = self.tokens.sign(&SystemRandom::new(), token.as_bytes()).map_err(Error::internal)?;
        token.push('.');
        BASE64.encode_string(signature, &mut token);
        Ok(token)
    }

    pub fn jwk(&self) -> Value {
        // An uncompressed point: one marker byte, then both coordinates.
        let (x, y) = self.tokens.public_key().as_ref().split_at(1).1.split_at(32);
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": self.key_id, "x": x, "y": y})
    }
}

impl StoredGeneration {
    fn new() -> Result<Self, Error> {
        let tokens = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).map_err(Error::internal)?;
        Ok(Self { checkpoints: random_text(), tokens: BASE64.encode(tokens) })
    }
}

pub fn file(folder: &Path) -> PathBuf {
    folder.join(KEYS_FILE)
}

/// 256 bits from a cryptographic generator.
pub fn random_text() -> String {
    BASE64.encode(rand::random::<[u8; 32]>())
}

pub fn create_private_folder(folder: &Path) -> Result<(), Error> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| Error::file(folder, error))
}

fn read(folder: &Path) -> Result<File, Error> {
    let hint = "a store is used with its own keys file, the same on every node";
    let bytes = std::fs::read(file(folder)).map_err(|error| Error::file(&file(folder), format!("{error}; {hint}")))?;
    serde_json::from_slice(&bytes).map_err(|_| Error::file(&file(folder), "the keys are damaged"))
}

/// A temporary file is private from the start.
fn draft(folder: &Path, keys: &File) -> Result<tempfile::NamedTempFile, Error> {
    create_private_folder(folder)?;
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec_pretty(keys)?)?;
        draft.as_file().sync_all().map(|()| draft)
    };
    write().map_err(|error| Error::file(folder, error))
}

pub fn sync_folder(folder: &Path) -> Result<(), Error> {
    if cfg!(unix) {
        std::fs::File::open(folder).and_then(|handle| handle.sync_all()).map_err(|error| Error::file(folder, error))?;
    }
    Ok(())
}
