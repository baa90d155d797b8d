//! What the targets on evidence share.

use sayso_evidence::checkpoint::SigningKey;

pub fn key() -> SigningKey {
    SigningKey::from_seed("sayso/fuzz", &[7; 32]).unwrap()
}

/// `genuine` after the edits in `script`, one to a line: `PLACE LENGTH TEXT`, where `⏎` is a line break.
///
/// A fuzzer cannot make hashes and signatures, so it edits evidence that has them.
pub fn edited(genuine: &str, script: &str) -> Vec<u8> {
    let mut bytes = genuine.as_bytes().to_vec();
    for line in script.split('\n') {
        let mut parts = line.splitn(3, ' ');
        let mut number = || parts.next()?.parse::<usize>().ok();
        let (Some(place), Some(length)) = (number(), number()) else { continue };
        let start = place % (bytes.len() + 1);
        let end = start.saturating_add(length).min(bytes.len());
        bytes.splice(start..end, parts.next().unwrap_or_default().replace('⏎', "\n").into_bytes());
    }
    bytes
}
