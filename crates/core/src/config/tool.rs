//! What the operator declares about a tool. Its schema and description come from the upstream.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bigdecimal::BigDecimal;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;

use super::{Names, Trusted};
use crate::class::Class;
use crate::ids::{Scope, ToolName, UpstreamName};
use crate::is_default;
use crate::json::Pointer;
use crate::money::{Currency, plain_decimal};
use crate::text::serde_as_text;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ToolSettings {
    /// May be left out when there is only one.
    pub upstream: Option<UpstreamName>,
    /// The upstream's name for the tool, if it differs.
    pub name: Option<String>,
    pub class: Class,
    pub class_by: Option<ClassBy>,
    pub scope: Option<Scope>,
    pub value: Option<ValueSource>,
    pub ranges: BTreeMap<Pointer, Range>,
    pub tenant: Option<Pointer>,
    pub idempotency_key: Option<Pointer>,
    /// The upstream honours `Idempotency-Key`, so a resend is safe.
    pub idempotent: bool,
    pub compensate: Option<Linked>,
    /// A read that shows the guardian how things stand before the change.
    pub preview: Option<Lookup>,
    /// A read whose fields must be the same at dispatch as they were on the card.
    pub pins: Option<Lookup>,
    /// A read that shows, for scoring, whether the action landed: each field in its `after` must then have that value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Lookup>,
    /// How long after the action that read is made; at once if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome_after: Option<crate::time::Period>,
    /// Offer `sayso_rationale` even though the tool has no value.
    pub rationale: bool,
    /// Arguments that never enter a record or a card.
    pub secret: Vec<Pointer>,
    /// Result fields that never enter a record or a card.
    pub secret_result: Vec<Pointer>,
    /// Arguments that must come from the prompt, a trusted field or a known list, each with its kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grounded: Option<BTreeMap<Pointer, Names>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub trusted: BTreeMap<Pointer, Trusted>,
    /// Nobody outside has written any of its result, so reading it is no exposure.
    #[serde(skip_serializing_if = "is_default")]
    pub trusted_result: bool,
    /// Items of the result, each with its fields that name who may read it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub readers: BTreeMap<Pointer, Names>,
    /// The grounded arguments that name who gets to read what is sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<Pointer>,
}

/// Takes the class from an argument. Any other value keeps the tool's own class.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClassBy {
    pub argument: Pointer,
    #[serde(default)]
    pub values: BTreeMap<String, Class>,
    /// The class of a call that omits the argument.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent: Option<Class>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValueSource {
    pub amount: Pointer,
    pub currency: CurrencySource,
    /// The amount counts the currency's minor unit, such as cents.
    #[serde(default)]
    pub minor_units: bool,
}

#[derive(Clone, Debug)]
pub enum CurrencySource {
    Argument(Pointer),
    Fixed(Currency),
}

serde_as_text!(CurrencySource);

/// Both ends are included.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub min: Option<Bound>,
    pub max: Option<Bound>,
}

#[derive(Clone, Debug)]
pub struct Bound(pub BigDecimal);

/// A call to another tool, with arguments taken from an action.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Linked {
    pub tool: ToolName,
    #[serde(default)]
    pub arguments: BTreeMap<String, Source>,
}

/// A read that Sayso makes for the guardian's sake.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    pub tool: ToolName,
    #[serde(default)]
    pub arguments: BTreeMap<String, Source>,
    /// The fields of the result that matter; all of it if empty.
    #[serde(default)]
    pub fields: Vec<Pointer>,
    /// For a preview or an outcome: each field's value once the action has run.
    #[serde(default)]
    pub after: BTreeMap<Pointer, Source>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Argument(Pointer),
    Result(Pointer),
    Value(Value),
}

impl ClassBy {
    /// Returns `None` when the tool's own class applies to `arguments`.
    pub fn select_class(&self, arguments: &serde_json::Value) -> Option<Class> {
        match self.argument.find(arguments) {
            None => self.absent,
            Some(serde_json::Value::String(text)) => self.values.get(text).copied(),
            Some(other) => self.values.get(&other.to_string()).copied(),
        }
    }

    /// Every class that `select_class` can return.
    pub fn list_classes(&self) -> impl Iterator<Item = &Class> {
        self.values.values().chain(&self.absent)
    }
}

impl ToolSettings {
    pub fn is_only_a_class(&self) -> bool {
        serde_json::json!(self) == serde_json::json!(Self { class: self.class, ..Self::default() })
    }

    pub fn can_have_side_effects(&self) -> bool {
        let by_argument = self.class_by.iter().flat_map(ClassBy::list_classes);
        by_argument.chain([&self.class]).any(|class| class.is_side_effect())
    }

    pub fn grounded(&self) -> impl Iterator<Item = (&Pointer, &Names)> {
        self.grounded.iter().flatten()
    }

    /// The arguments that the checks read.
    pub fn checked_arguments(&self) -> impl Iterator<Item = (&'static str, &Pointer)> {
        let currency = self.value.as_ref().and_then(|value| match &value.currency {
            CurrencySource::Argument(pointer) => Some(pointer),
            CurrencySource::Fixed(_) => None,
        });
        let single = [
            ("value", self.value.as_ref().map(|value| &value.amount)),
            ("value", currency),
            ("tenant", self.tenant.as_ref()),
            ("idempotency_key", self.idempotency_key.as_ref()),
            ("class_by", self.class_by.as_ref().map(|by| &by.argument)),
        ];
        let single = single.into_iter().filter_map(|(setting, pointer)| Some((setting, pointer?)));
        single.chain(self.ranges.keys().map(|pointer| ("ranges", pointer)))
    }
}

impl Source {
    pub fn find<'a>(&'a self, arguments: &'a Value, result: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Argument(pointer) => pointer.find(arguments),
            Self::Result(pointer) => pointer.find(result),
            Self::Value(value) => Some(value),
        }
    }

    /// The arguments of a linked call, or which of them could not be found.
    pub fn fill(sources: &BTreeMap<String, Self>, arguments: &Value, result: &Value) -> Result<Value, String> {
        let filled = sources.iter().map(|(name, source)| match source.find(arguments, result) {
            Some(value) => Ok((name.clone(), value.clone())),
            None => Err(format!("`{name}` should be {source}, which is missing")),
        });
        filled.collect::<Result<_, _>>().map(Value::Object)
    }
}

impl fmt::Display for Linked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.tool)?;
        for (place, (name, source)) in self.arguments.iter().enumerate() {
            write!(f, "{} {name} = {source}", if place == 0 { " with" } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(pointer) => write!(f, "the argument {pointer}"),
            Self::Result(pointer) => write!(f, "the result's {pointer}"),
            Self::Value(value) => write!(f, "{value}"),
        }
    }
}

impl fmt::Display for CurrencySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(pointer) => pointer.fmt(f),
            Self::Fixed(currency) => currency.fmt(f),
        }
    }
}

impl FromStr for CurrencySource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(pointer) = text.parse() {
            return Ok(Self::Argument(pointer));
        }
        // Only ISO codes pass in lower case, so that a pointer without its slash is not taken for a currency.
        let fixed = text.parse::<Currency>().ok();
        let fixed = fixed.filter(|currency| currency.minor_places().is_some() || currency.to_string() == text);
        fixed
            .map(Self::Fixed)
            .ok_or_else(|| format!("found `{text}`, expected a pointer like \"/currency\" or a code like \"USD\""))
    }
}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_plain_string())
    }
}

impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Float(number) => number.to_string(),
            other => other.to_string(),
        };
        plain_decimal(text.trim()).map(Self).ok_or_else(|| D::Error::custom(format!("`{text}` is not a number")))
    }
}

crate::text::written_as!(Bound, { "type": ["string", "number"] });
