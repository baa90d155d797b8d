//! Converts a provider's `usage` object into the tokens that the provider bills.

use serde_json::{Map, Value};

use super::{Api, Charge, Tariff, Usage};

/// The billed tokens of one response.
#[derive(Clone, Debug, Default)]
pub struct UsageReport {
    parts: Vec<UsagePart>,
}

#[derive(Clone, Debug)]
struct UsagePart {
    /// Set when an advisor or a fallback model, rather than the requested model, used the tokens.
    model: Option<String>,
    usage: Usage,
}

impl UsageReport {
    /// Returns `None` if a count is missing or malformed, so that the caller charges the whole reservation.
    pub(super) fn parse(api: Api, counts: &Map<String, Value>) -> Option<Self> {
        let top_level = parse_counts(api, counts)?;
        let iterations = match counts.get("iterations") {
            Some(iterations) => iterations.as_array()?.as_slice(),
            None => &[],
        };
        let mut parts = Vec::new();
        let mut sampled = Usage::default();
        for iteration in iterations {
            let usage = parse_counts(api, iteration.as_object()?)?;
            let iteration_type = iteration.get("type").and_then(Value::as_str).unwrap_or_default();
            // The top-level counts repeat these two types. They exclude compaction and advisor iterations.
            if matches!(iteration_type, "message" | "fallback_message") {
                sampled = add_usage(sampled, usage);
            }
            let model = iteration.get("model").and_then(Value::as_str).filter(|_| iteration_type != "message");
            parts.push(UsagePart { model: model.map(str::to_owned), usage });
        }
        parts.push(UsagePart { model: None, usage: subtract_usage(top_level, sampled) });
        Some(Self { parts })
    }

    pub fn total(&self) -> Usage {
        self.parts.iter().map(|part| part.usage).fold(Usage::default(), add_usage)
    }

    /// Prices another model's tokens with `find_tariff`, and all other tokens with `requested`.
    pub fn compute_charge(&self, requested: &Tariff, find_tariff: impl Fn(&str) -> Option<Tariff>) -> Charge {
        let mut total = requested.charge(Usage::default());
        for part in &self.parts {
            let tariff = part.model.as_deref().and_then(&find_tariff);
            let tariff = tariff.as_ref().filter(|tariff| tariff.currency == requested.currency).unwrap_or(requested);
            let charge = tariff.charge(part.usage);
            total.tokens = total.tokens.saturating_add(charge.tokens);
            total.cost.amount = (total.cost.amount + charge.cost.amount).normalized();
        }
        total
    }
}

fn parse_counts(api: Api, counts: &Map<String, Value>) -> Option<Usage> {
    let (input_key, output_key) = match api {
        Api::Chat => ("prompt_tokens", "completion_tokens"),
        Api::Responses | Api::Messages => ("input_tokens", "output_tokens"),
    };
    let get_count = |key: &str| parse_optional_count(counts.get(key));
    let get_detail = |parent: &str, key: &str| parse_optional_count(counts.get(parent).and_then(|it| it.get(key)));
    let input = counts.get(input_key)?.as_u64()?;
    let mut usage = Usage { input, output: counts.get(output_key)?.as_u64()?, ..Usage::default() };
    if api == Api::Messages {
        usage.cache_read = get_count("cache_read_input_tokens")?;
        usage.long_cache_write = get_detail("cache_creation", "ephemeral_1h_input_tokens")?;
        let remaining_writes = get_count("cache_creation_input_tokens")?.saturating_sub(usage.long_cache_write);
        usage.cache_write = remaining_writes.max(get_detail("cache_creation", "ephemeral_5m_input_tokens")?);
    } else {
        let details_key = format!("{input_key}_details");
        usage.cache_read = get_detail(&details_key, "cached_tokens")?.max(get_count("cache_read_input_tokens")?);
        usage.cache_write =
            get_detail(&details_key, "cache_write_tokens")?.max(get_count("cache_creation_input_tokens")?);
        // OpenAI counts cached tokens inside the input. A cache count that exceeds the input must be outside it.
        usage.input = input.checked_sub(usage.cache_read.saturating_add(usage.cache_write)).unwrap_or(input);
    }
    // Some compatible providers count reasoning only in `total_tokens`, or only as a detail that exceeds the output.
    let reasoning =
        get_detail(&format!("{output_key}_details"), "reasoning_tokens")?.max(get_count("reasoning_tokens")?);
    if reasoning > usage.output {
        usage.output = usage.output.saturating_add(reasoning);
    }
    let all_input = [usage.cache_read, usage.cache_write, usage.long_cache_write].into_iter();
    let all_input = all_input.fold(usage.input, u64::saturating_add);
    usage.output = usage.output.max(get_count("total_tokens")?.saturating_sub(all_input));
    Some(usage)
}

/// An absent or null count is zero. Returns `None` for a value that is not a non-negative integer.
fn parse_optional_count(count: Option<&Value>) -> Option<u64> {
    count.filter(|count| !count.is_null()).map_or(Some(0), Value::as_u64)
}

fn add_usage(first: Usage, second: Usage) -> Usage {
    Usage {
        input: first.input.saturating_add(second.input),
        cache_read: first.cache_read.saturating_add(second.cache_read),
        cache_write: first.cache_write.saturating_add(second.cache_write),
        long_cache_write: first.long_cache_write.saturating_add(second.long_cache_write),
        output: first.output.saturating_add(second.output),
    }
}

/// Streamed top-level counts lack the split by cache TTL, so both kinds of cache write are compared as one sum.
fn subtract_usage(total: Usage, part: Usage) -> Usage {
    let sum_writes = |usage: Usage| usage.cache_write.saturating_add(usage.long_cache_write);
    let writes = sum_writes(total).saturating_sub(sum_writes(part));
    let long_cache_write = total.long_cache_write.saturating_sub(part.long_cache_write).min(writes);
    Usage {
        input: total.input.saturating_sub(part.input),
        cache_read: total.cache_read.saturating_sub(part.cache_read),
        cache_write: writes - long_cache_write,
        long_cache_write,
        output: total.output.saturating_sub(part.output),
    }
}
