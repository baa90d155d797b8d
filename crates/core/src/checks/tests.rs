use std::sync::Arc;

use super::*;
use crate::authority::Party;
use crate::call::Call;
use crate::call::Proposal;
use crate::fixture::{CONFIG, money, policy};
use crate::policy::Policy;

const ALLOW: (Decision, Option<Check>) = (Decision::Allow, None);

/// A task opened under `opened`, deciding under `current`.
struct Trial {
    opened: Policy,
    current: Policy,
    person: &'static str,
    facts: Facts,
}

impl Trial {
    fn new(config: &str) -> Self {
        let facts = Facts { scopes: ["claims.read".into(), "claims.refund".into()].into(), ..Facts::default() };
        Self { opened: policy(config), current: policy(config), person: "priya", facts }
    }

    fn call(&self, tool: &str, arguments: &str) -> (Decision, Option<Check>) {
        let proposal = Proposal::new(tool, arguments.parse().unwrap(), None, None).unwrap();
        let verdict = decide(&Case {
            policy: &self.current,
            party: &Party { person: self.person.into(), agent: "resolver".into(), tenant: "default".into() },
            envelope: &self.opened.agent("resolver").unwrap().envelope,
            call: &Call::read(&self.current, Arc::new(proposal)),
            facts: &self.facts,
            now: "2027-01-01".parse().unwrap(),
        });
        (verdict.decision(), verdict.rule())
    }

    fn refund(&self, amount: &str, more: &str) -> (Decision, Option<Check>) {
        self.call("refund", &format!(r#"{{"policy": "PL-1", "amount": {amount}, "currency": "usd" {more}}}"#))
    }
}

fn deny(check: Check) -> (Decision, Option<Check>) {
    (Decision::Deny, Some(check))
}

fn escalate(check: Check) -> (Decision, Option<Check>) {
    (Decision::Escalate, Some(check))
}

fn with_rule(then: &str, condition: &str) -> String {
    let cedar = format!("forbid (principal, action == Action::\"refund\", resource) when {{ {condition} }};");
    format!("{CONFIG}\n[rules.extra]\nthen = \"{then}\"\ncedar = '{cedar}'")
}

#[test]
fn the_cap_is_exact() {
    let trial = Trial::new(CONFIG);
    for amount in ["500", "500.00", "5e2", "0.01"] {
        assert_eq!(trial.refund(amount, ""), ALLOW, "{amount}");
    }
    for amount in ["500.01", "500.00000000000000000000000000000000001", "10000"] {
        assert_eq!(trial.refund(amount, ""), escalate(Check::ValueEnvelope), "{amount}");
    }
    assert_eq!(trial.refund("10000.01", ""), deny(Check::Mandate));
}

#[test]
fn caps_and_mandates_count_totals() {
    let mut trial = Trial::new(CONFIG);
    trial.facts.unapproved.add(&money("450 USD"));
    assert_eq!((trial.refund("50", ""), trial.refund("50.01", "")), (ALLOW, escalate(Check::ValueEnvelope)));
    trial.facts.daily.add(&money("9990 USD"));
    assert_eq!((trial.refund("10", ""), trial.refund("11", "")), (ALLOW, escalate(Check::ValueEnvelope)));
    trial.facts.approved.add(&money("9000 USD"));
    assert_eq!(trial.refund("1001", ""), deny(Check::Mandate));
}

#[test]
fn a_currency_with_no_cap_is_over_it() {
    let euros = r#"{"policy": "PL-1", "amount": 1, "currency": "EUR"}"#;
    assert_eq!(Trial::new(CONFIG).call("refund", euros), deny(Check::Mandate));
    assert_eq!(
        Trial::new(&CONFIG.replace("10000.00 USD", "10 EUR")).call("refund", euros),
        escalate(Check::ValueEnvelope)
    );
}

#[test]
fn minor_units_follow_the_currency() {
    let config = CONFIG.replace("\"/currency\" }", "\"/currency\", minor_units = true }");
    let trial = Trial::new(&config.replace("\"500.00 USD\"", "[\"500 USD\", \"500 JPY\"]"));
    assert_eq!((trial.refund("50000", ""), trial.refund("50001", "")), (ALLOW, escalate(Check::ValueEnvelope)));
    assert_eq!(trial.refund("1.5", ""), deny(Check::ParametersValid));
    assert_ne!(trial.call("refund", r#"{"policy": "PL-1", "amount": 501, "currency": "jpy"}"#), ALLOW);
}

#[test]
fn malformed_arguments_are_denied() {
    let trial = Trial::new(&format!("{CONFIG}ranges = {{ \"/count\" = {{ min = 1, max = 3 }} }}"));
    for arguments in ["null", "[]", "7", r#"{"policy": "PL-1", "currency": "USD"}"#] {
        assert_eq!(trial.call("refund", arguments), deny(Check::ParametersValid), "{arguments}");
    }
    for (amount, more) in [
        ("\"1250\"", ""),
        ("0", ""),
        ("-5", ""),
        ("1e-900", ""),
        ("1e900", ""),
        ("5", r#", "Amount": 9000"#),
        ("5", r#", "TENANT": "other""#),
        ("5", r#", "count": 4"#),
        ("5", r#", "count": 0"#),
    ] {
        assert_eq!(trial.refund(amount, more), deny(Check::ParametersValid), "{amount} {more}");
    }
    assert_eq!(trial.refund("5", r#", "count": 3, "tenant": "default""#), ALLOW);
    assert_eq!(trial.refund("5", r#", "tenant": "other""#), deny(Check::TenantBoundary));
}

#[test]
fn classes_bound_and_review() {
    let changed = |from: &str, to: &str| Trial::new(&CONFIG.replace(from, to));
    assert_eq!(changed("class = \"A1\"", "").call("get_case", "{}"), deny(Check::Class));
    assert_eq!(changed("steps = 25", "review_from = \"A4\"").refund("5", ""), escalate(Check::Class));
    assert_eq!(changed("compensate =", "# ").refund("5", ""), escalate(Check::Class));
    assert_eq!(changed("value = {", "# ").refund("5", ""), escalate(Check::Class));
    let by_verb = changed("class = \"A1\"", "class_by = { argument = \"/verb\", values = { status = \"A1\" } }");
    assert_eq!(by_verb.call("get_case", r#"{"verb": "status"}"#), ALLOW);
    assert_eq!(by_verb.call("get_case", r#"{"verb": "rm"}"#), deny(Check::Class));
}

#[test]
fn a_contacts_side_effects_are_reviewed() {
    let trial = Trial { person: "sam", ..Trial::new(CONFIG) };
    assert_eq!((trial.call("get_case", "{}"), trial.refund("5", "")), (ALLOW, escalate(Check::Trust)));
}

#[test]
fn a_later_policy_narrows_a_task_but_never_widens_it() {
    let under = |from: &str, to: &str| Trial { current: policy(&CONFIG.replace(from, to)), ..Trial::new(CONFIG) };
    assert_eq!(under("500.00", "900.00").refund("600", ""), escalate(Check::ValueEnvelope));
    assert_eq!(under("500.00", "100.00").refund("200", ""), escalate(Check::ValueEnvelope));
    assert_eq!(under("\"refund\"]", "\"refund\", \"reverse\"]").call("reverse", "{}"), deny(Check::ToolAllowlisted));
    assert_eq!(under("127.0.0.1", "localhost").call("get_case", "{}"), deny(Check::ToolAllowlisted));
    assert_eq!(under("2099-12-31", "2026-12-31").call("get_case", "{}"), deny(Check::ScopeDelegated));
    assert_eq!(under("2099-12-31", "2027-01-01").call("get_case", "{}"), ALLOW);
}

#[test]
fn rules_tighten_and_deny_beats_escalate() {
    let trial = Trial::new(&with_rule("escalate", "context.arguments.amount.greaterThan(decimal(\"99.99\"))"));
    assert_eq!((trial.refund("99.99", ""), trial.refund("100", "")), (ALLOW, escalate(Check::Rules)));
    assert_eq!(trial.call("refund", r#"{"policy": "TEST-1", "amount": 600, "currency": "USD"}"#), deny(Check::Rules));
    assert_eq!(trial.call("get_case", "{}"), ALLOW);
}

#[test]
fn a_rule_that_cannot_be_evaluated_denies() {
    let trial = Trial::new(&with_rule("escalate", "context.arguments has count && context.arguments.count * 2 < 0"));
    assert_eq!((trial.refund("5", r#", "count": 2"#), trial.refund("5", r#", "count": null"#)), (ALLOW, ALLOW));
    for count in ["9223372036854775807", "99999999999999999999"] {
        assert_eq!(trial.refund("5", &format!(r#", "count": {count}"#)), deny(Check::Rules));
    }
}

#[test]
fn rules_and_pointers_that_do_not_fit_the_schema_are_refused_at_load() {
    assert!(policy(CONFIG).problems.is_empty());
    for (config, said) in [
        (with_rule("deny", "context.arguments.polcy == \"x\""), "polcy"),
        (with_rule("deny", "context.arguments has polcy || context.steps > 3"), "did you mean `policy`"),
        (with_rule("deny", "context.arguments.count > 1"), "count"),
        (with_rule("deny", "context.arguments.policy > 1"), "Long"),
        (CONFIG.replace("tool = \"reverse\"", "tool = \"refund\""), "needs the argument `amount`"),
        (CONFIG.replace("\"/tenant\"", "\"/tennant\""), "did you mean `tenant`"),
    ] {
        let problems = crate::text::list(policy(&config).problems.clone());
        assert!(problems.contains(said), "{said}: {problems}");
    }
    for (from, to) in [("forbid", "permit"), ("Action::\"refund\"", "Action::\"refnud\""), ("when", "wen")] {
        assert!(crate::config::Config::parse(&CONFIG.replace(from, to)).is_err(), "{to}");
    }
}

#[test]
fn personal_mode_needs_no_people_scopes_or_mandates() {
    let config = "[upstreams.claims]\nmcp = 'http://127.0.0.1:1'\n[tools.'get_*']\nclass = 'A1'\n\
                  [upstreams.claims.defaults]\n[agents.resolver]\ntools = ['*']";
    let trial = Trial { person: "me", ..Trial::new(config) };
    assert_eq!((trial.call("get_case", "{}"), trial.refund("5", "")), (ALLOW, escalate(Check::Class)));
}

#[test]
fn a_call_needs_the_scope_in_the_person_the_grant_and_the_task() {
    let without = |held: bool, config: &str, line: &str| {
        if held { config.to_owned() } else { config.replacen(line, &line.replace("refund", "other"), 1) }
    };
    for [person, grant, task] in (0..8).map(|bits| [bits & 1 > 0, bits & 2 > 0, bits & 4 > 0]) {
        let config = without(person, CONFIG, "scopes = [\"claims.read\", \"claims.refund\"");
        let mut trial = Trial::new(&without(grant, &config, "grant = [\"claims.read\", \"claims.refund\""));
        trial.facts.scopes.retain(|scope| task || &**scope != "claims.refund");
        assert_eq!(trial.refund("5", ""), if person && grant && task { ALLOW } else { deny(Check::ScopeDelegated) });
    }
}

#[test]
fn naming_an_argument_as_a_secret_does_not_hide_it() {
    let trial = Trial::new(&format!("{CONFIG}secret = [\"/auth\"]"));
    assert_eq!(trial.refund("5", r#", "auth": {"password": "hunter2", "tries": 5}"#), ALLOW);
    assert_eq!(trial.refund("5", r#", "auth": {"password": "hunter2", "x": "PL-1"}"#), deny(Check::ParametersValid));
}

#[test]
fn settings_that_can_hardly_be_meant_get_a_warning() {
    let warnings = |config: &str| crate::text::list(policy(config).warnings(true, "2027-01-01".parse().unwrap()));
    assert_eq!(warnings(CONFIG), "none");
    for (from, to, said) in [
        ("2099-12-31", "2020-01-01", "has expired"),
        ("500.00 USD", "500 UDS", "ISO 4217"),
        ("mandates =", "# ", "no mandate for claims.refund"),
        ("tier = \"R3\"", "tier = \"R1\"", "can never call refund"),
    ] {
        assert!(warnings(&CONFIG.replace(from, to)).contains(said), "{said}");
    }
}
