//! What a provider says that a call used, and what that costs.

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Api, Charge, UsageReport};
use crate::config::{Prices, ProviderKind};
use crate::money::{Currency, Money};

/// No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Anthropic's cache that lasts an hour.
    pub long_cache_write: u64,
    pub output: u64,
}

/// The price of one token.
#[derive(Clone)]
pub struct Tariff {
    pub currency: Currency,
    pub(super) input: BigDecimal,
    pub(super) output: BigDecimal,
    cache_read: BigDecimal,
    cache_write: BigDecimal,
    long_cache_write: BigDecimal,
}

/// The usage in a response, or in the events of one so far.
pub struct Reading {
    api: Api,
    counts: serde_json::Map<String, Value>,
    has_ended: bool,
    /// Some providers send several usage-only chunks, so one is final only if nothing follows it.
    last_event_is_usage: bool,
    /// A Chat Completions stream has produced output since its last usage.
    has_unreported_output: bool,
}

impl Tariff {
    /// Anthropic prices its cache as multiples of input. OpenAI's discount varies, so none is assumed.
    pub fn new(kind: ProviderKind, prices: &Prices) -> Self {
        let each = |price: &Money| &price.amount * BigDecimal::new(1.into(), 6);
        let input = each(&prices.input);
        let [read, write, long] = if kind == ProviderKind::Anthropic { [10, 125, 200] } else { [100; 3] }
            .map(|percent| &input * BigDecimal::new(percent.into(), 2));
        let cache_write = prices.cache_write.as_ref().map_or(write, each);
        Self {
            currency: prices.input.currency.clone(),
            output: each(&prices.output),
            cache_read: prices.cache_read.as_ref().map_or(read, each),
            long_cache_write: long.max(cache_write.clone()),
            cache_write,
            input,
        }
    }

    pub fn charge(&self, usage: Usage) -> Charge {
        let parts = [
            (usage.input, &self.input),
            (usage.cache_read, &self.cache_read),
            (usage.cache_write, &self.cache_write),
            (usage.long_cache_write, &self.long_cache_write),
            (usage.output, &self.output),
        ];
        let amount: BigDecimal = parts.iter().map(|(count, price)| *price * BigDecimal::from(*count)).sum();
        let tokens = parts.iter().fold(0, |sum: u64, (count, _)| sum.saturating_add(*count));
        Charge { tokens, cost: Money { amount: amount.normalized(), currency: self.currency.clone() } }
    }

    pub(super) fn dearest_input(&self) -> &BigDecimal {
        (&self.long_cache_write).max(&self.input)
    }
}

impl Reading {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            counts: serde_json::Map::new(),
            has_ended: false,
            last_event_is_usage: false,
            has_unreported_output: false,
        }
    }

    /// Takes a whole response.
    pub fn body(&mut self, body: &[u8]) {
        #[derive(Deserialize)]
        struct Whole {
            usage: Option<Value>,
        }
        self.note(serde_json::from_slice::<Whole>(body).ok().and_then(|whole| whole.usage).as_ref());
        self.has_ended = true;
    }

    /// Takes one event's data. Says whether it holds nothing but usage.
    pub fn event(&mut self, data: &str) -> bool {
        self.has_ended |= data.trim() == "[DONE]";
        self.has_unreported_output |= self.api == Api::Chat && data.contains("\"delta\"");
        if !["\"usage\"", "message_stop", "response.completed"].iter().any(|mark| data.contains(mark)) {
            return false;
        }
        let event: Value = serde_json::from_str(data).unwrap_or_default();
        let kind = event.get("type").and_then(Value::as_str).unwrap_or_default();
        let usage = ["/usage", "/message/usage", "/response/usage"]
            .iter()
            .find_map(|at| event.pointer(at).filter(|it| it.is_object()));
        let is_only_usage =
            usage.is_some() && event.get("choices").and_then(Value::as_array).is_some_and(Vec::is_empty);
        self.last_event_is_usage = is_only_usage;
        self.has_ended |=
            matches!(kind, "message_stop" | "response.completed" | "response.incomplete" | "response.failed");
        self.note(usage);
        is_only_usage
    }

    /// Returns `None` unless the response so far ends with its usage.
    pub fn report(&self) -> Option<UsageReport> {
        let is_current = self.has_ended || self.last_event_is_usage;
        UsageReport::parse(self.api, &self.counts).filter(|_| is_current && !self.has_unreported_output)
    }

    /// Whether the response's terminal event has arrived, so that its usage cannot change.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Later counts are totals. They may omit those that have not changed, or give them as null, zero or empty.
    fn note(&mut self, usage: Option<&Value>) {
        for (name, count) in usage.and_then(Value::as_object).into_iter().flatten() {
            let is_placeholder = count.as_u64() == Some(0) || count.as_array().is_some_and(Vec::is_empty);
            if !count.is_null() && !(is_placeholder && self.counts.contains_key(name)) {
                self.counts.insert(name.clone(), count.clone());
            }
            self.has_unreported_output = false;
        }
    }
}
