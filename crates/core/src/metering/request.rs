//! Reading a request to a model for what it may cost. All but its limit is passed on as written.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Demand;
use super::provider_tools::find_provider_tool;
use crate::config::ProviderKind;
use crate::text::is_among;

const BYTES_IN_A_LIKELY_TOKEN: u64 = 3;
/// About the most that providers count for one image.
const MEDIA_TOKENS: u64 = 5000;
/// Providers add text of their own for tools, and may hold context that a request only refers to.
const FOR_TOOLS: u64 = 1000;
const FOR_STORED_CONTEXT: u64 = 200_000;
const MAX_ANSWERS: u64 = 128;
/// Settings that can raise the price of a token, each with the values that do not.
const USUAL_RATES: [(&str, &str); 2] =
    [("service_tier", "auto default flex on_demand standard_only"), ("speed", "standard")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

pub struct ModelRequest<'a> {
    api: Api,
    members: BTreeMap<String, &'a RawValue>,
    pub model: String,
    pub streams: bool,
    pub demand: Demand,
}

impl Api {
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    pub fn kind(self) -> ProviderKind {
        if self == Self::Messages { ProviderKind::Anthropic } else { ProviderKind::Openai }
    }

    /// The first is the one that Sayso sets.
    fn limits(self) -> &'static [&'static str] {
        match self {
            Self::Chat => &["max_completion_tokens", "max_tokens"],
            Self::Responses => &["max_output_tokens"],
            Self::Messages => &["max_tokens"],
        }
    }
}

impl<'a> ModelRequest<'a> {
    pub fn read(api: Api, body: &'a str) -> Result<Self, String> {
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(body).map_err(|error| format!("the body is not a JSON object: {error}"))?;
        let limits = api.limits().iter().map(|name| member::<u64>(&members, name)).collect::<Result<Vec<_>, _>>()?;
        let (output, answers) = (limits.into_iter().flatten().max(), member(&members, "n")?.unwrap_or(1));
        if output == Some(0) || !(1..=MAX_ANSWERS).contains(&answers) {
            return Err(format!("the output limit is 1 or more, and `n` is from 1 to {MAX_ANSWERS}"));
        }
        if member(&members, "background")? == Some(true) {
            return Err("`background` responses cannot be metered".into());
        }
        let fallbacks = member::<Vec<BTreeMap<String, &RawValue>>>(&members, "fallbacks").ok().flatten();
        fallbacks.iter().flatten().chain([&members]).try_for_each(reject_premium_rates)?;
        let has = |name: &str| members.get(name).is_some_and(|value| value.get() != "null");
        let (text, media) = weigh(body);
        let hidden = if ["previous_response_id", "conversation", "prompt", "thread"].into_iter().any(has) {
            FOR_STORED_CONTEXT
        } else {
            0
        };
        let demand = Demand {
            most_input: text + media * MEDIA_TOKENS + hidden + if has("tools") { FOR_TOOLS } else { 0 },
            likely_input: text / BYTES_IN_A_LIKELY_TOKEN + media * MEDIA_TOKENS / BYTES_IN_A_LIKELY_TOKEN,
            writes_cache: api != Api::Messages || body.contains("cache_control"),
            output,
            answers,
        };
        let model = member(&members, "model")?.ok_or("`model` is missing")?;
        Ok(Self { api, model, streams: member(&members, "stream")?.unwrap_or(false), demand, members })
    }

    /// Returns the first tool that the provider would run itself, or the first shape that could declare one.
    pub fn find_provider_tool(&self) -> Option<String> {
        find_provider_tool(&self.members)
    }

    /// Whether Sayso must ask for a stream's usage, and so keep that chunk from a client that does not expect it.
    pub fn lacks_usage(&self) -> bool {
        self.api == Api::Chat && self.streams && self.stream_options().get("include_usage") != Some(&json!(true))
    }

    /// The body to send. A repeated key is sent once, as it was read here.
    pub fn limited_to(&self, output: u64) -> Result<String, serde_json::Error> {
        let (mut members, mut options): (BTreeMap<&str, &RawValue>, _) =
            (self.members.iter().map(|(name, value)| (&**name, *value)).collect(), self.stream_options());
        options.insert("include_usage".into(), true.into());
        let (output, options) = (to_raw_value(&output)?, to_raw_value(&options)?);
        members
            .extend(self.api.limits().first().filter(|_| self.demand.output.is_none()).map(|name| (*name, &*output)));
        members.extend(self.lacks_usage().then_some(("stream_options", &*options)));
        serde_json::to_string(&members)
    }

    fn stream_options(&self) -> serde_json::Map<String, Value> {
        member(&self.members, "stream_options").ok().flatten().unwrap_or_default()
    }
}

fn reject_premium_rates(members: &BTreeMap<String, &RawValue>) -> Result<(), String> {
    for (name, usual) in USUAL_RATES {
        if member::<String>(members, name)?.is_some_and(|rate| !is_among(&rate, usual)) {
            return Err(format!("this `{name}` has prices of its own, so it cannot be metered"));
        }
    }
    Ok(())
}

fn member<'a, T: Deserialize<'a>>(members: &BTreeMap<String, &'a RawValue>, name: &str) -> Result<Option<T>, String> {
    let read = |value: &&'a RawValue| {
        serde_json::from_str::<Option<T>>(value.get()).map_err(|_| format!("`{name}` has the wrong type"))
    };
    members.get(name).map_or(Ok(None), read)
}

/// The bytes of a body that are not images, and how many images it has. They cost far less than their encoding.
fn weigh(body: &str) -> (u64, u64) {
    fn images(value: &Value, found: &mut (usize, u64)) {
        let kind = value.get("type").and_then(Value::as_str).unwrap_or_default();
        match value {
            _ if matches!(kind, "image" | "image_url" | "input_image") => {
                let places = ["/source/data", "/image_url/url", "/image_url"].into_iter();
                let encoded = places.filter_map(|place| value.pointer(place)?.as_str()).next().unwrap_or_default();
                *found = (found.0 + encoded.len(), found.1 + 1);
            }
            Value::Array(items) => items.iter().for_each(|item| images(item, found)),
            // Only where providers look for images, so that text cannot hide as one in a schema.
            Value::Object(members) => {
                ["messages", "input", "content"]
                    .iter()
                    .filter_map(|key| members.get(*key))
                    .filter(|it| it.is_array())
                    .for_each(|it| images(it, found));
            }
            _ => {}
        }
    }
    let mut found = (0, 0);
    if body.contains("image\"") || body.contains("\"image_url\"") {
        images(&serde_json::from_str(body).unwrap_or_default(), &mut found);
    }
    (body.len().saturating_sub(found.0) as u64, found.1)
}
