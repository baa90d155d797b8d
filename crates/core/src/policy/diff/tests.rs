use super::ChangeEffect::{Adds, MayLoosen, Neutral, Overrides, Removes, Tightens};
use super::*;
use crate::fixture::{CONFIG, policy};

fn diff_configs(before: &str, after: &str) -> Vec<PolicyChange> {
    diff_policies(&policy(before), &policy(after))
}

fn get_effects(changes: &[PolicyChange]) -> Vec<ChangeEffect> {
    let mut effects: Vec<_> = changes.iter().map(|change| change.effect).collect();
    effects.dedup();
    effects
}

#[test]
fn each_edit_and_its_reverse_are_classified() {
    let grounded = "tenant = \"/tenant\"\ngrounded = { \"/policy\" = \"policy\" }";
    for (old, new, expected, expected_reverse) in [
        ("steps = 25", "steps = 10", Tightens, MayLoosen),
        ("steps = 25", "steps = 25\nreview_from = 'A4'", Tightens, MayLoosen),
        ("steps = 25", "steps = 25\nmax_pending = 5", Tightens, MayLoosen),
        ("steps = 25", "steps = 25\nwall = '1m'", Tightens, MayLoosen),
        ("\"500.00 USD\"", "'50 USD'", Tightens, MayLoosen),
        ("\"500.00 USD\"", "['500.00 USD', '5 EUR']", MayLoosen, Tightens),
        ("10000.00 USD", "100 USD", Tightens, MayLoosen),
        ("tier = \"R3\"", "tier = 'R2'", Tightens, MayLoosen),
        ("tier = \"R3\"", "tier = 'R3'\nvalue_cap = { A4 = '900 USD' }", MayLoosen, Tightens),
        ("tier = \"R3\"", "tier = 'R3'\nseparate_guardian = true", Tightens, MayLoosen),
        ("tier = \"R3\"", "tier = 'R3'\ndecide_via = ['console']", Tightens, MayLoosen),
        ("tier = \"R3\"", "tier = 'R3'\nhold = '10s'", Neutral, Neutral),
        ("2099-12-31", "2030-01-01", Tightens, MayLoosen),
        ("guardian = \"laurent\"", "guardian = 'priya'", MayLoosen, MayLoosen),
        ("[\"get_case\", \"refund\"]", "['get_case']", Removes, MayLoosen),
        ("class = \"A1\"", "class = 'A2'", Tightens, MayLoosen),
        ("tenant = \"/tenant\"", "tenant = \"/tenant\"\nidempotent = true", MayLoosen, Tightens),
        ("tenant = \"/tenant\"", "", MayLoosen, Tightens),
        ("tenant = \"/tenant\"", grounded, MayLoosen, MayLoosen),
        ("TEST-*", "TEST-1*", MayLoosen, MayLoosen),
        ("[tools.get_case]", "[agents.other]\nowner = 'priya'\n[tools.get_case]", Adds, Removes),
        ("[tools.get_case]", "[people.noor]\n[tools.get_case]", Adds, Removes),
        ("[tools.get_case]", "[people.noor]\nroles = ['admin']\n[tools.get_case]", MayLoosen, Removes),
        ("[tools.get_case]", "[screening]\nmode = 'flag'\n[tools.get_case]", MayLoosen, Tightens),
    ] {
        assert!(CONFIG.contains(old), "{old}");
        let edited = CONFIG.replacen(old, new, 1);
        assert_eq!(get_effects(&diff_configs(CONFIG, &edited)), [expected], "{new}");
        assert_eq!(get_effects(&diff_configs(&edited, CONFIG)), [expected_reverse], "reverse of {new}");
    }
}

#[test]
fn reordering_a_list_is_no_change() {
    let reordered = CONFIG.replace("[\"get_case\", \"refund\"]", "['refund', 'get_case']");
    assert!(diff_configs(CONFIG, &reordered).is_empty());
}

#[test]
fn new_entry_that_loosens_a_default_needs_confirmation() {
    let before = "[upstreams.claims]\nmcp = 'http://127.0.0.1:1/mcp'\ndefaults.class = 'A5'\n";
    let changes = diff_configs(before, &format!("{before}tools.refund.class = 'A1'"));
    assert_eq!(get_effects(&changes), [Adds, Overrides]);
    assert_eq!(changes[1].to_string(), r#"~ tools.refund.class: "A5" -> "A1"  (may loosen)"#);
}

#[test]
fn new_tool_that_an_existing_agent_can_reach_needs_confirmation() {
    let before = "agents.assistant.tools = ['*']\n[upstreams.claims]\nmcp = 'http://127.0.0.1:1/mcp'\n";
    let changes = diff_configs(before, &format!("{before}tools.refund.class = 'A2'"));
    assert_eq!(get_effects(&changes), [Adds, Overrides]);
    assert_eq!(changes[1].to_string(), r#"~ agents.assistant.tools: +"refund"  (may loosen)"#);
}

#[test]
fn credentials_are_compared_but_not_shown() {
    let build_config = |key: &str| format!("[upstreams.claims]\nmcp = 'http://127.0.0.1:1/mcp'\nbearer = '{key}'");
    let changes = diff_configs(&build_config("old-credential"), &build_config("new-credential"));
    assert_eq!(get_effects(&changes), [MayLoosen]);
    assert!(!json!(changes).to_string().contains("-credential"));
}
