//! An edited export or case file never verifies, and a record reads back as it was written.
#![no_main]

use std::sync::LazyLock;

use sayso_core::record::Record;
use sayso_evidence::case::{CaseFile, Proven};
use sayso_evidence::checkpoint::VerifierKey;
use sayso_evidence::line::{Line, encode};
use sayso_evidence::tree::{Frontier, node_hash};
use sayso_evidence::verify::Verifier;
use sayso_fuzz::{edited, key};
use serde_json::{Value, json};

struct Log {
    lines: [String; 4],
    checkpoint: String,
    case: String,
    keys: Vec<VerifierKey>,
}

static LOG: LazyLock<Log> = LazyLock::new(|| {
    let (key, name) = (key(), json!({"name": "Zoë"}));
    let record = |id, public: Value, private: Option<&Value>| encode(id, &public, private.map(|it| ([1; 16], it)));
    let proposed = |id| record(id, json!({"kind": "proposed"}), Some(&name)).unwrap();
    let lines = [
        record(1, json!({"kind": "key_added", "format": 1, "key": key.verifier().to_string()}), None).unwrap(),
        Line::split(&proposed(2)).unwrap().without_private(),
        proposed(3),
        record(4, json!({"kind": "erased", "records": [2]}), None).unwrap(),
    ];
    let (leaves, mut tree) = (lines.each_ref().map(|it| Line::split(it).unwrap().hash().unwrap()), Frontier::default());
    leaves.into_iter().for_each(|leaf| tree.push(leaf));
    let checkpoint = key.sign(4, &tree.root());
    let records = vec![Proven::new(lines[2].clone(), &[leaves[3], node_hash(&leaves[0], &leaves[1])])];
    let case = serde_json::to_string(&CaseFile { format: 1, checkpoint: checkpoint.clone(), records }).unwrap();
    Log { lines, checkpoint, case, keys: vec![key.verifier().clone()] }
});

libfuzzer_sys::fuzz_target!(|script: &str| {
    export(script);
    case(script);
    script.lines().for_each(record);
});

fn export(script: &str) {
    let genuine = LOG.lines.join("\n");
    let bytes = edited(&genuine, script);
    let verified = Verifier::new(LOG.checkpoint.parse().unwrap(), LOG.keys.clone(), None).read(bytes.as_slice());
    // An editor may add these on saving.
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_ascii()).filter(|it| !it.is_empty());
    assert_eq!(verified.is_ok(), lines.eq(&LOG.lines), "{verified:?}");
}

fn case(script: &str) {
    let bytes = edited(&LOG.case, script);
    let Ok(case) = serde_json::from_slice::<CaseFile>(&bytes) else { return };
    let Ok(checkpoint) = case.verify(LOG.keys.clone()) else { return assert_ne!(bytes, LOG.case.as_bytes()) };
    assert_eq!(checkpoint.size, 4);
    let is_genuine =
        |text: &str| LOG.lines.iter().any(|it| it == text || Line::split(it).unwrap().without_private() == text);
    assert!(case.records.iter().all(|record| is_genuine(&record.line)));
}

fn record(text: &str) {
    let Ok(record) = Record::parse(text) else { return };
    let write = |record: &Record| encode(7, &record.entry, Some(([1; 16], &record.private)));
    let Ok(written) = write(&record) else { return };
    assert_eq!(write(&Record::parse(&written).unwrap()).unwrap(), written);
    let line = Line::split(&written).unwrap();
    let erased = line.without_private();
    assert_eq!(Line::split(&erased).unwrap().hash().unwrap(), line.hash().unwrap());
    assert!(Record::parse(&erased).unwrap().erased && Line::split(&erased).unwrap().is_erased());
}
