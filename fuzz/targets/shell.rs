//! Nothing around a destructive command lets it flow. The commands are only judged, and never run.
#![no_main]

use sayso_core::class::Class;
use sayso_core::host::{Host, HostTool};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Whatever is wrong with what follows, the shell has run the first line by then.
    assert!(!flows(&format!("rm x\n{text}")));
    if !flows(text) {
        return;
    }
    // A here-document may take in all that follows.
    if !text.contains("<<") {
        for last in ["rm x", "cat .env"] {
            assert!(!flows(&format!("{text}\n\n{last}")), "{last} is hidden");
        }
    }
    // Without these, a substitution runs wherever it stands. `%` marks the place.
    if text.contains('%') && !text.contains(['\'', '\\', '#']) && !text.contains("<<") && !text.contains("$%") {
        for inner in ["$(rm x)", "`rm x`"] {
            assert!(!flows(&text.replacen('%', inner, 1)), "{inner} is hidden");
        }
    }
});

fn flows(command: &str) -> bool {
    let context = json!({"cwd": "/home/me/app", "project": "/home/me/app", "home": "/home/me", "own": ["/srv/data"]});
    let judgement = Host::default().judge(HostTool::Shell, &json!({"command": command, "context": context})).unwrap();
    let flows = judgement.concerns.is_empty() && judgement.refusal.is_none();
    assert!(!flows || judgement.class <= Class::A2);
    flows
}
