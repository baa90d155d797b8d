//! What the operator declares about where values may come from, and about screening.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// A role that values play, such as a payee. One that is not declared has the defaults for its name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Kind {
    pub form: Option<Form>,
    /// A prompt grounds a value only after one of these words, in the same sentence.
    pub after: Vec<String>,
    /// Values, or patterns, that are always grounded.
    pub known: Vec<String>,
}

/// How a value of a kind is recognised in running text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// A whole token that mixes letters and digits, or an address.
    Id,
    Email,
    Url,
    /// Whole words with a capital, or in quotes.
    Name,
    Quoted,
    None,
}

/// A result field that grounds values. Written as its kind alone, or as a table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct Trusted {
    pub kind: Names,
    /// Only where each of these fields beside it has one of these values: trust follows the author.
    #[serde(default, rename = "where")]
    pub only_where: BTreeMap<String, Names>,
    /// Only where the prompt names the value of this field beside it.
    pub named_by: Option<String>,
    /// The field is running text, and grounds the values in it.
    #[serde(default)]
    pub within: bool,
}

/// Written as one, or as a list.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Names(pub Vec<String>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Screening {
    pub mode: ScreeningMode,
    /// `PROVIDER/MODEL`, asked about each result that the built-in detector passes.
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScreeningMode {
    Off,
    Flag,
    #[default]
    Escalate,
}

impl Kind {
    pub fn form(&self, name: &str) -> Form {
        self.form.unwrap_or(match name {
            "url" => Form::Url,
            "email" => Form::Email,
            _ => Form::Id,
        })
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Array(names) => names,
            one => vec![one],
        };
        let text =
            |name: &serde_json::Value| name.as_str().map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned);
        let names = names.iter().map(text).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty());
        names.map(Self).ok_or_else(|| D::Error::custom("expected a name in quotes, or a list of them"))
    }
}

impl Serialize for Trusted {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Trusted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = match serde_json::Value::deserialize(deserializer)? {
            table @ serde_json::Value::Object(_) => Self::deserialize(table),
            kind => Names::deserialize(kind).map(|kind| Self { kind, ..Self::default() }),
        };
        read.map_err(D::Error::custom)
    }
}

crate::text::written_as!(Names, { "type": ["string", "array"], "items": { "type": "string" } });
crate::text::written_as!(Trusted, {
    "type": ["string", "array", "object"],
    "properties": { "kind": true, "where": { "type": "object" }, "named_by": { "type": "string" }, "within": { "type": "boolean" } },
    "additionalProperties": false,
});
