//! A small claims deployment for the tests of this crate.

use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::json;

use crate::config::Config;
use crate::json::Json;
use crate::money::Money;
use crate::policy::{Definition, Definitions, Policy};

pub const CONFIG: &str = r#"
[tiers.R3]
steps = 25
value_cap = { A4 = "500.00 USD" }

[people.priya]
scopes = ["claims.read", "claims.refund", "claims.close"]

[people.laurent]
mandates = [{ scope = "claims.refund", up_to = "10000.00 USD" }]

[people.sam]
trust = "contact"
scopes = ["claims.read", "claims.refund"]

[agents.resolver]
owner = "priya"
guardian = "laurent"
tier = "R3"
expires = 2099-12-31
grant = ["claims.read", "claims.refund"]
tools = ["get_case", "refund"]

[upstreams.claims]
mcp = "http://127.0.0.1:9001/mcp"

[rules.no-test-policies]
cedar = '''
forbid (principal, action == Action::"refund", resource)
when { context.arguments.policy like "TEST-*" };
'''

[tools.get_case]
class = "A1"
scope = "claims.read"

[tools.reverse]
class = "A4"
scope = "claims.refund"

[tools.refund]
class = "A4"
scope = "claims.refund"
value = { amount = "/amount", currency = "/currency" }
tenant = "/tenant"
compensate = { tool = "reverse", arguments = { txn = { result = "/txn" } } }
"#;

pub fn policy(config: &str) -> Policy {
    let refund = json!({"required": ["policy", "amount", "currency"], "properties": {
        "policy": {"type": "string"}, "amount": {"type": "number"}, "currency": {"type": "string"},
        "tenant": {"type": "string"}, "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }, "type": "object"});
    let tools = [("get_case", json!({"type": "object"})), ("reverse", json!({"type": "object"})), ("refund", refund)];
    let definitions: Definitions = (tools.into_iter())
        .map(|(name, schema)| {
            let pinned = Json::of(&json!({"name": name, "inputSchema": schema}));
            (("claims".into(), name.to_owned()), Definition::first_seen(pinned, 0))
        })
        .collect();
    Policy::compile(Config::parse(config).unwrap().bundle, 1, &definitions)
}

pub fn money(text: &str) -> Money {
    text.parse().unwrap()
}

pub fn seeded() -> Cases {
    Cases { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Cases::default() }
}
