use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::config::{Prices, ProviderKind, Tier, TierName};
use crate::fixture::{money, seeded};

fn tariff(kind: ProviderKind) -> Tariff {
    Tariff::new(kind, &Prices { input: money("2 USD"), output: money("10 USD"), cache_read: None, cache_write: None })
}

#[test]
fn an_image_counts_as_an_image_and_not_as_its_encoding() {
    let picture = json!({"type": "image", "source": {"type": "base64", "data": "A".repeat(900_000)}});
    let most =
        |body: serde_json::Value| ModelRequest::read(Api::Messages, &body.to_string()).unwrap().demand.most_input;
    assert!(most(json!({"model": "m", "messages": [{"role": "user", "content": [picture]}]})) < 6000);
    assert!(most(json!({"model": "m", "tools": [{"input_schema": picture}]})) > 900_000);
}

#[test]
fn a_repeated_limit_is_sent_as_it_was_read() {
    let request =
        ModelRequest::read(Api::Chat, r#"{"model": "m", "max_tokens": 9000, "max_tokens": 5, "top_p": 0.10}"#).unwrap();
    assert_eq!(request.limited_to(5).unwrap(), r#"{"max_tokens":5,"model":"m","top_p":0.10}"#);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn calls_in_any_order_never_pass_a_budget(calls in prop::collection::vec((1..3000_u64, prop::option::of(1..2000_u64), 1..4_u64, any::<bool>()), 1..60), cents in 1..20_u32) {
        let (mut limits, tariff) = (Tier::default().limits(TierName::R0), tariff(ProviderKind::Anthropic));
        (limits.tokens, limits.spend) = (20_000, Some(money(&format!("0.{cents:02} USD"))));
        let (mut meter, mut out, now) = (Meter::default(), Vec::new(), Timestamp::default());
        for (id, (input, output, answers, settles)) in (0..).zip(calls) {
            let demand = Demand { most_input: input * 3, likely_input: input, writes_cache: true, output, answers };
            if let Reservation::Made(charge, limit) = meter.plan(demand, &tariff, 1000, &[&limits], now) {
                meter.hold(id, charge, now);
                out.push((id, tariff.charge(Usage { long_cache_write: input, output: limit * answers, ..Usage::default() })));
            }
            if let Some((id, used)) = out.pop_if(|_| settles) {
                meter.settle(id, &used);
            }
        }
        out.iter().for_each(|(id, used)| meter.settle(*id, used));
        prop_assert_eq!(meter.overrun(&limits), None);
    }
}
