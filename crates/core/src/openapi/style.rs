//! Serializes one value in an OpenAPI style. A value that the server could read back differently is an error.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::binding::{Encoding, Place};

pub(super) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// For `allowReserved`. The characters that delimit a query's pairs, and `%` itself, stay encoded.
pub(super) const ESCAPED_UNLESS_RESERVED: &AsciiSet = &ESCAPED
    .remove(b':')
    .remove(b'/')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',');
const NO_ESCAPES: &AsciiSet = &AsciiSet::EMPTY;

type SerializeResult<T> = Result<T, &'static str>;

/// The serialized names are part of pinned tool definitions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Style {
    /// `a=1&a=2`, and an object's members under their own names.
    Exploded,
    /// `1,2`, or `key,1,other,2` for an object.
    Joined(char),
    /// `1,2`, or `key=1,other=2` for an object.
    SimpleExploded,
    Label {
        explode: bool,
    },
    Matrix {
        explode: bool,
    },
    /// `a[0]=1&a[b][c]=2`
    Deep,
    Json,
    /// A scalar, or a list of them, in a media type other than JSON.
    Text,
    /// A form field with no encoding: an object is JSON, and each item of an array is a field of its own.
    ByValueType,
}

/// The encoded `name=value` pairs of a query or a form.
pub(super) struct Pairs<'a> {
    pub encoded: Vec<String>,
    /// Tests for a name that belongs to another argument, which the checks may have read.
    is_taken: &'a dyn Fn(&str) -> bool,
    /// The keys of the objects exploded so far.
    exploded_keys: Vec<String>,
}

impl Style {
    /// Reads the style of a Parameter Object.
    pub fn of_parameter(declared: &Value, location: Place) -> Result<Self, String> {
        if let Some(media_type) = declared.get("content").and_then(|content| content.as_object()?.keys().next()) {
            return Ok(Self::of_media_type(media_type));
        }
        let default_style = if location == Place::Query { "form" } else { "simple" };
        let style = declared.get("style").and_then(Value::as_str).unwrap_or(default_style);
        let explode = declared.get("explode").and_then(Value::as_bool).unwrap_or(style == "form");
        let schema_type = declared.pointer("/schema/type").and_then(Value::as_str);
        let may_be_object = schema_type.is_none_or(|schema_type| schema_type == "object");
        Ok(match (style, location) {
            ("simple", Place::Path | Place::Header) if explode && may_be_object => Self::SimpleExploded,
            ("simple", Place::Path | Place::Header) => Self::Joined(','),
            ("label", Place::Path) => Self::Label { explode },
            ("matrix", Place::Path) => Self::Matrix { explode },
            ("form" | "spaceDelimited" | "pipeDelimited", Place::Query) if explode => Self::Exploded,
            ("form", Place::Query) => Self::Joined(','),
            ("spaceDelimited", Place::Query) => Self::Joined(' '),
            ("pipeDelimited", Place::Query) => Self::Joined('|'),
            ("deepObject", Place::Query) => Self::Deep,
            // A query style is undefined here, but a scalar has only one possible serialization.
            ("form" | "spaceDelimited" | "pipeDelimited" | "deepObject", _) => Self::Text,
            _ => return Err(format!("the style `{style}` is not defined for the location of one of its parameters")),
        })
    }

    /// Reads the style of a form field's Encoding Object, in which any style keyword overrides `contentType`.
    pub fn of_form_field(declared: &Value) -> Result<Self, String> {
        if ["style", "explode", "allowReserved"].iter().any(|key| declared.get(key).is_some()) {
            return Self::of_parameter(declared, Place::Query);
        }
        Ok(declared.get("contentType").and_then(Value::as_str).map_or(Self::ByValueType, Self::of_media_type))
    }

    /// Whether an explicit null is sent. Every other style treats null as undefined, and omits it.
    pub fn represents_null(self) -> bool {
        matches!(self, Self::Json)
    }

    /// Servers and proxies may decode `%2F` before they route, so even an encoded `..` is refused.
    pub fn serialize_path_parameter(
        self,
        name: &str,
        value: &Value,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> SerializeResult<String> {
        let name = encode(name, ESCAPED);
        let segment = match self {
            Self::Label { explode: false } => format!(".{}", join_items(value, ',', ',', ESCAPED)?),
            Self::Label { explode: true } => format!(".{}", join_items(value, '.', '=', ESCAPED)?),
            Self::Matrix { explode: true } if value.is_array() || value.is_object() => {
                let mut pairs = Pairs::new(is_taken);
                pairs.add_exploded(&name, value, ESCAPED)?;
                pairs.encoded.iter().map(|pair| format!(";{pair}")).collect()
            }
            Self::Matrix { .. } if value == "" => format!(";{name}"),
            Self::Matrix { .. } => format!(";{name}={}", join_items(value, ',', ',', ESCAPED)?),
            _ => self.serialize_value(value, ESCAPED)?,
        };
        let decoded = percent_encoding::percent_decode_str(&segment).decode_utf8_lossy();
        if decoded.is_empty() || decoded.starts_with(['/', '\\']) || decoded == "." || crate::text::climbs(&decoded) {
            return Err("would lead out of its place in the path");
        }
        Ok(segment)
    }

    pub fn serialize_header(self, value: &Value) -> SerializeResult<String> {
        let text = self.serialize_value(value, NO_ESCAPES)?;
        if !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err("is a header, so it must be plain ASCII");
        }
        if text.trim() != text {
            return Err("is a header, so it would lose its leading or trailing spaces");
        }
        Ok(text)
    }

    /// `media_types` may be a comma-separated list, of which the first is used.
    fn of_media_type(media_types: &str) -> Self {
        let media_type = media_types.split(',').next().unwrap_or_default();
        if Encoding::of(media_type) == Some(Encoding::Json) { Self::Json } else { Self::Text }
    }

    fn serialize_value(self, value: &Value, escaped: &'static AsciiSet) -> SerializeResult<String> {
        match self {
            Self::Joined(separator) => join_items(value, separator, separator, escaped),
            Self::SimpleExploded => join_items(value, ',', '=', escaped),
            Self::Json => Ok(encode(&value.to_string(), escaped)),
            Self::ByValueType if value.is_object() || value.is_array() => Self::Json.serialize_value(value, escaped),
            _ => Ok(encode(&serialize_scalar(value)?, escaped)),
        }
    }
}

impl<'a> Pairs<'a> {
    pub fn new(is_taken: &'a dyn Fn(&str) -> bool) -> Self {
        Self { encoded: Vec::new(), is_taken, exploded_keys: Vec::new() }
    }

    pub fn add(&mut self, name: &str, value: &Value, style: Style, escaped: &'static AsciiSet) -> SerializeResult<()> {
        let name = encode(name, ESCAPED);
        match (style, value) {
            (Style::Exploded, _) => self.add_exploded(&name, value, escaped),
            (Style::Deep, _) => self.add_deep(&name, value, escaped),
            (Style::ByValueType | Style::Text, Value::Array(items)) => {
                items.iter().try_for_each(|item| self.add_pair(&name, item, style, escaped))
            }
            _ => self.add_pair(&name, value, style, escaped),
        }
    }

    fn add_exploded(&mut self, encoded_name: &str, value: &Value, escaped: &'static AsciiSet) -> SerializeResult<()> {
        match value {
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.add_pair(encoded_name, item, Style::Text, escaped))
            }
            Value::Object(members) => members.iter().try_for_each(|(key, member)| {
                let is_repeated = self.exploded_keys.iter().any(|earlier| earlier.eq_ignore_ascii_case(key));
                if is_repeated || (self.is_taken)(validate_key(key)?) {
                    return Err("has a member that would stand in for another argument");
                }
                self.exploded_keys.push(key.clone());
                self.add_pair(&encode(key, ESCAPED), member, Style::Text, escaped)
            }),
            _ => self.add_pair(encoded_name, value, Style::Text, escaped),
        }
    }

    /// The specification defines one level of `deepObject`. Deeper levels follow the bracket convention of form APIs.
    fn add_deep(&mut self, encoded_name: &str, value: &Value, escaped: &'static AsciiSet) -> SerializeResult<()> {
        let members: Vec<(String, &Value)> = match value {
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), member)).collect(),
            _ => return self.add_pair(encoded_name, value, Style::Text, escaped),
        };
        if members.is_empty() {
            return Err("has an empty array or object, which `deepObject` cannot represent; omit it or use \"\"");
        }
        members.into_iter().try_for_each(|(key, member)| {
            self.add_deep(&format!("{encoded_name}%5B{}%5D", encode(validate_key(&key)?, ESCAPED)), member, escaped)
        })
    }

    fn add_pair(
        &mut self,
        encoded_name: &str,
        value: &Value,
        style: Style,
        escaped: &'static AsciiSet,
    ) -> SerializeResult<()> {
        self.encoded.push(format!("{encoded_name}={}", style.serialize_value(value, escaped)?));
        Ok(())
    }
}

pub(super) fn validate_key(key: &str) -> SerializeResult<&str> {
    if key.is_empty() || key.contains(['[', ']']) {
        return Err("has a name that is empty or holds a bracket");
    }
    Ok(key)
}

pub(super) fn serialize_scalar(value: &Value) -> SerializeResult<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("has a null, array or object where its style allows only a string, a number or a boolean"),
    }
}

/// Joins an array's items, or an object's members, with `separator`. `key_separator` follows each key.
///
/// Most servers percent-decode before they split, so an item that contains a separator is refused.
fn join_items(
    value: &Value,
    separator: char,
    key_separator: char,
    escaped: &'static AsciiSet,
) -> SerializeResult<String> {
    let encode_item = |text: &str, separators: &[char]| match text.contains(separators) {
        true => Err("has an item that holds its list's separator, and would arrive as two"),
        false => Ok(encode(text, escaped)),
    };
    let encode_value = |item: &Value| encode_item(&serialize_scalar(item)?, &[separator]);
    // RFC 6570 leaves its own delimiters literal. A space or a pipe is not valid in a URL.
    let encode_separator = |separator: char| match separator {
        ' ' | '|' => encode(&separator.to_string(), escaped),
        _ => separator.to_string(),
    };
    let encode_member = |(key, member): (&String, &Value)| {
        let key = encode_item(key, &[separator, key_separator])?;
        Ok(format!("{key}{}{}", encode_separator(key_separator), encode_value(member)?))
    };
    let items: SerializeResult<Vec<_>> = match value {
        Value::Array(items) => items.iter().map(encode_value).collect(),
        Value::Object(members) => members.iter().map(encode_member).collect(),
        _ => return Ok(encode(&serialize_scalar(value)?, escaped)),
    };
    Ok(items?.join(&encode_separator(separator)))
}

/// With `NO_ESCAPES`, non-ASCII characters are kept too, so that the header check sees them.
fn encode(text: &str, escaped: &'static AsciiSet) -> String {
    if escaped == NO_ESCAPES { text.to_owned() } else { utf8_percent_encode(text, escaped).to_string() }
}
