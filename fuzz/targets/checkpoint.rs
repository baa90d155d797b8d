//! No edit makes a checkpoint vouch for anything else, and no other key vouches for it.
#![no_main]

use std::sync::LazyLock;

use sayso_evidence::checkpoint::{Checkpoint, Note, VerifierKey};
use sayso_fuzz::{edited, key};

static GENUINE: LazyLock<(String, VerifierKey)> =
    LazyLock::new(|| (key().sign(42, &[9; 32]), key().verifier().clone()));

libfuzzer_sys::fuzz_target!(|script: &str| {
    let (signed, key) = &*GENUINE;
    let after = |genuine: &str| String::from_utf8_lossy(&edited(genuine, script)).into_owned();
    for text in [script, &after(signed)] {
        let Ok(note) = text.parse::<Note>() else { continue };
        assert!(note.verify(&[]).is_err());
        if let Ok(checkpoint) = note.verify(std::slice::from_ref(key)) {
            assert_eq!(*checkpoint, Checkpoint { origin: "sayso/fuzz".into(), size: 42, root: [9; 32] });
        }
    }
    for text in [script, &after(&key.to_string())] {
        for read in VerifierKey::list(text).unwrap_or_default() {
            assert_eq!(read.to_string().parse().as_ref(), Ok(&read));
            assert!(!key.endorsed(&read, script));
            let is_genuine = read == *key;
            assert_eq!(signed.parse::<Note>().unwrap().verify(&[read]).is_ok(), is_genuine);
        }
    }
});
