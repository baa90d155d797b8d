//! JSON as it was written, and a reading of it that no upstream can read differently.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};
use utoipa::ToSchema;

use crate::text::{excerpt, serde_as_text};

pub const MAX_DEPTH: usize = 64;
/// The longest number, and the largest exponent: exact arithmetic on `1e999999999` would not finish.
pub const MAX_DIGITS: usize = 1000;

/// The text of one JSON value, cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = Object)]
pub struct Json(Arc<RawValue>);

/// An RFC 6901 pointer, such as `/amount`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer(String);

serde_as_text!(Pointer);

impl Json {
    /// Keeps every token as written. Only line breaks change, because a record is one line.
    pub fn from_raw(raw: &RawValue) -> Self {
        const BREAKS: [(char, &str); 5] =
            [('\n', " "), ('\r', " "), ('\u{85}', r"\u0085"), ('\u{2028}', r"\u2028"), ('\u{2029}', r"\u2029")];
        let mut text = std::borrow::Cow::Borrowed(raw.get());
        let is_plain = text.bytes().fold(true, |plain, byte| plain & (b' '..0x80).contains(&byte));
        for (found, replacement) in BREAKS {
            if !is_plain && text.contains(found) {
                text = text.replace(found, replacement).into();
            }
        }
        match text {
            std::borrow::Cow::Borrowed(_) => Self(raw.to_owned().into()),
            std::borrow::Cow::Owned(text) => Self(RawValue::from_string(text).unwrap_or_default().into()),
        }
    }

    pub fn of(value: &Value) -> Self {
        Self::from_raw(&serde_json::value::to_raw_value(value).unwrap_or_default())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn digest(&self) -> crate::ids::Digest {
        crate::ids::Digest::of(self.text().as_bytes())
    }

    /// A member to a line, for people.
    pub fn pretty(&self) -> String {
        self.parse().map_or_else(|_| self.text().to_owned(), |value| format!("{value:#}\n"))
    }

    /// Refuses what readers disagree on (repeated keys) and what is costly (deep nesting, huge numbers).
    pub fn parse(&self) -> Result<Value, String> {
        let mut reader = serde_json::Deserializer::from_str(self.text());
        Strict { depth: 0 }.deserialize(&mut reader).map_err(|error| error.to_string())
    }
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text).map(Self::from_raw)
    }
}

impl Pointer {
    pub fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        value.pointer(&self.0)
    }

    /// All that it points at, where a step of `*` is every item or member. Each comes with what holds it.
    pub fn select<'a>(&self, value: &'a Value) -> Vec<(&'a Value, &'a Value)> {
        self.steps().fold(vec![(value, value)], |found, step| {
            let inside = |(_, holder): (_, &'a Value)| -> Vec<_> {
                match holder {
                    Value::Array(items) if step == "*" => items.iter().map(|item| (holder, item)).collect(),
                    Value::Object(members) if step == "*" => members.values().map(|member| (holder, member)).collect(),
                    Value::Array(items) => step
                        .parse()
                        .ok()
                        .and_then(|at: usize| items.get(at))
                        .map(|it| (holder, it))
                        .into_iter()
                        .collect(),
                    _ => holder.get(&step).map(|member| (holder, member)).into_iter().collect(),
                }
            };
            found.into_iter().flat_map(inside).collect()
        })
    }

    /// The part before any `*`.
    pub fn fixed_start(&self) -> Self {
        Self(self.0.split("/*").next().unwrap_or_default().to_owned())
    }

    pub fn find_mut<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        value.pointer_mut(&self.0)
    }

    /// A copy of `value` that lacks the member pointed at.
    pub fn without(&self, value: &Value) -> Value {
        let mut copy = value.clone();
        let parent = self.0.rsplit_once('/').and_then(|(parent, _)| copy.pointer_mut(parent)?.as_object_mut());
        if let Some((parent, key)) = parent.zip(self.steps().last()) {
            parent.shift_remove(&key);
        }
        copy
    }

    /// Whether one of the two is the other, or lies inside it.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.steps().zip(other.steps()).all(|(one, other)| one == other)
    }

    pub fn steps(&self) -> impl Iterator<Item = String> {
        self.0.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Pointer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.starts_with('/') {
            return Err(format!("`{text}` is not a JSON Pointer; write \"/{text}\""));
        }
        Ok(Self(text.to_owned()))
    }
}

pub fn decimal(number: &Number) -> Option<BigDecimal> {
    number.as_str().parse().ok()
}

/// The same text for values that mean the same: keys sorted, and `100` equal to `100.00`.
pub fn canonical(value: &Value) -> String {
    fn write(value: &Value, out: &mut String) -> fmt::Result {
        match value {
            Value::Number(number) => match decimal(number) {
                Some(exact) => exact.normalized().write_scientific_notation(out)?,
                None => out.push_str(number.as_str()),
            },
            Value::Array(items) => {
                out.push('[');
                items.iter().try_for_each(|item| write(item, out))?;
                out.push(']');
            }
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_unstable_by_key(|(key, _)| *key);
                out.push('{');
                for (key, member) in members {
                    write!(out, "{}:{key}", key.len())?;
                    write(member, out)?;
                }
                out.push('}');
            }
            Value::String(text) => write!(out, "\"{}:{text}", text.len())?,
            Value::Null | Value::Bool(_) => write!(out, "{value}")?,
        }
        out.write_char(',')
    }
    let mut out = String::with_capacity(128);
    let _ = write(value, &mut out);
    out
}

/// The text at a JSON Pointer, or none.
pub fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Visits every string and number in `value`, as text.
pub fn each_scalar<'a>(value: &'a Value, visit: &mut impl FnMut(&'a str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Number(number) => visit(number.as_str()),
        Value::Array(items) => items.iter().for_each(|item| each_scalar(item, visit)),
        Value::Object(members) => members.values().for_each(|member| each_scalar(member, visit)),
        Value::Null | Value::Bool(_) => {}
    }
}

/// A tool result that holds `content`, as data and as text.
pub fn tool_result(content: Value) -> Value {
    serde_json::json!({"content": [{"type": "text", "text": content.to_string()}], "structuredContent": content})
}

/// What pointers into an MCP tool result read: its `structuredContent`, else its text, as JSON if it is that.
pub fn result_content(result: &Json) -> Value {
    let Ok(mut result) = result.parse() else { return Value::String(result.text().to_owned()) };
    if let Some(structured) = result.get_mut("structuredContent").filter(|content| !content.is_null()) {
        return structured.take();
    }
    // A resource has `contents`, and a prompt has `messages`.
    let blocks = ["content", "contents", "messages"].iter().filter_map(|key| result.get(key)?.as_array()).flatten();
    let text_of =
        |block: &Value| ["/text", "/resource/text", "/content/text"].iter().find_map(|at| block.pointer(at).cloned());
    let texts = blocks.map(|block| match text_of(block) {
        Some(Value::String(text)) => text,
        _ => format!("[{}]", block.get("type").and_then(Value::as_str).unwrap_or("content")),
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    text.parse::<Json>().ok().and_then(|json| json.parse().ok()).unwrap_or(Value::String(text))
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
}

/// serde_json hands an exact number over as a map with this one key.
const NUMBER_KEY: &str = "$serde_json::private::Number";

impl Strict {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut reader: A) -> Result<Value, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = reader.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut reader: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(key) = reader.next_key::<String>()? {
            if key == NUMBER_KEY {
                return reader.next_value_seed(ExactNumber);
            }
            if members.contains_key(&key) {
                return Err(de::Error::custom(format_args!("the key `{}` is repeated", excerpt(&key, 80))));
            }
            members.insert(key, reader.next_value_seed(self.deeper()?)?);
        }
        Ok(Value::Object(members))
    }
}

/// A real number arrives as an owned string. An object that only spells `NUMBER_KEY` does not, and is refused:
/// otherwise the checks would see a number where the upstream sees an object.
struct ExactNumber;

impl<'de> DeserializeSeed<'de> for ExactNumber {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl Visitor<'_> for ExactNumber {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no key named `{NUMBER_KEY}`")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Value, E> {
        Err(E::invalid_type(de::Unexpected::Map, &self))
    }

    fn visit_string<E: de::Error>(self, digits: String) -> Result<Value, E> {
        let exponent = digits.split_once(['e', 'E']).map_or(Ok(0), |(_, exponent)| exponent.parse::<isize>());
        if digits.len() > MAX_DIGITS || !exponent.is_ok_and(|exponent| exponent.unsigned_abs() <= MAX_DIGITS) {
            return Err(E::custom(format_args!("a number has more than {MAX_DIGITS} digits")));
        }
        digits.parse().map(Value::Number).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Value, String> {
        text.parse::<Json>().unwrap().parse()
    }

    #[test]
    fn numbers_keep_their_digits() {
        let text = r#"{"a":10.10,"b":9007199254740993,"c":123456789012345678901234567890}"#;
        assert_eq!(parse(text).unwrap().to_string(), text);
    }

    #[test]
    fn what_readers_could_disagree_on_is_refused() {
        for (text, cause) in [
            (r#"{"a":{"amount":1,"\u0061mount":2}}"#, "`amount` is repeated"),
            (r#"{"amount":{"$serde_json::private::Number":"5"}}"#, "no key named"),
            (r#"{"amount":{"$serde_json::private::Number":"\u0035"}}"#, "no key named"),
            (r#"{"amount":1e999999999}"#, "digits"),
            (&format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "deep"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn canonical_text_ignores_order_and_notation_only() {
        let text = |json| canonical(&parse(json).unwrap());
        assert_eq!(text(r#"{"a":100,"b":["x"]}"#), text(r#"{"b": ["x"], "a": 1.000e2}"#));
        assert_ne!(text("9007199254740993"), text("9007199254740992"));
        assert_ne!(text(r#"["a","b"]"#), text(r#"["a,\"1:b"]"#));
        assert_ne!(text(r#""1""#), text("1"));
    }

    #[test]
    fn text_is_one_line_with_the_same_meaning() {
        let json: Json = "{\r\n\"a\": \"x\u{2028}y\"\n}".parse().unwrap();
        assert_eq!(json.text(), r#"{  "a": "x\u2028y" }"#);
    }
}
