//! From a tool's arguments to its HTTP request. An argument fills its own place and can reach no other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::style::{ESCAPED, ESCAPED_UNLESS_RESERVED, Pairs, Style, serialize_scalar, validate_key};
use crate::text::excerpt;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub method: String,
    pub(super) path: String,
    pub(super) parameters: Vec<Parameter>,
    pub(super) body: Option<Body>,
    /// The names in the query that the API's address or the operation's path fixes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) fixed: Vec<String>,
}

#[derive(Debug, Default)]
pub struct HttpRequest<'a> {
    /// It starts with a slash, and goes after the API's own path.
    pub path: String,
    pub query: String,
    pub headers: Vec<(&'a str, String)>,
    /// Its media type, and its text.
    pub body: Option<(&'a str, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Parameter {
    pub argument: String,
    pub name: String,
    pub place: Place,
    pub style: Style,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allow_reserved: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Body {
    pub media_type: String,
    pub encoding: Encoding,
    /// The argument that is the body. If none is, the body has each argument that is not a parameter.
    pub whole: Option<String>,
    pub styles: BTreeMap<String, Style>,
    /// It may be left out, but an empty one would lack required members.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub whole_or_nothing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    Path,
    Query,
    Header,
}

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    Json,
    Form,
    Text,
}

impl Binding {
    /// The error names an argument that cannot be sent faithfully. `declared` tests for an argument's name.
    pub fn request(&self, arguments: &Value, declared: &dyn Fn(&str) -> bool) -> Result<HttpRequest<'_>, String> {
        let is_parameter = |name: &str| self.parameters.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        let is_taken = &|name: &str| declared(name) || is_parameter(name) || self.fixes(name);
        let mut request = HttpRequest { path: self.path.clone(), ..HttpRequest::default() };
        let mut query = Pairs::new(is_taken);
        for Parameter { argument, name, place, style, allow_reserved } in &self.parameters {
            let value = arguments.get(argument).filter(|value| !value.is_null() || style.represents_null());
            let escaped = if *allow_reserved { ESCAPED_UNLESS_RESERVED } else { ESCAPED };
            let placed = match (place, value) {
                (Place::Path, None) => Err("is a path parameter, so it needs a value"),
                (Place::Path, Some(value)) => style
                    .serialize_path_parameter(name, value, is_taken)
                    .map(|segment| request.path = request.path.replace(&format!("{{{name}}}"), &segment)),
                (_, None) => Ok(()),
                (Place::Query, Some(value)) => query.add(name, value, *style, escaped),
                (Place::Header, Some(value)) => {
                    style.serialize_header(value).map(|text| request.headers.push((name, text)))
                }
            };
            placed.map_err(|why| format!("/{argument} {why}"))?;
        }
        if let Some((path, fixed)) = request.path.clone().split_once('?') {
            request.path = path.to_owned();
            query.encoded.insert(0, fixed.to_owned());
        }
        // Two arguments side by side could still make `..` between them.
        if request.path.split('/').any(|segment| segment == "." || segment == "..") {
            return Err("the arguments would lead out of their place in the path".into());
        }
        request.query = query.encoded.join("&");
        if let Some(body) = &self.body {
            request.body = self.body_text(body, arguments, is_taken)?.map(|text| (body.media_type.as_str(), text));
        }
        Ok(request)
    }

    pub(super) fn fixes(&self, name: &str) -> bool {
        self.fixed.iter().any(|fixed| fixed.eq_ignore_ascii_case(name))
    }

    pub(super) fn undeclared_in_path(&self) -> Option<&str> {
        let mut named = self.path.split('{').skip(1).filter_map(|rest| rest.split('}').next());
        named.find(|name| !self.parameters.iter().any(|it| it.place == Place::Path && it.name == *name))
    }

    fn body_text(
        &self,
        body: &Body,
        arguments: &Value,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> Result<Option<String>, String> {
        let is_parameter = |name: &str| self.parameters.iter().any(|parameter| parameter.argument == name);
        let members = arguments.as_object().into_iter().flatten().filter(|(name, _)| !is_parameter(name));
        let gathered = || members.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into();
        let content = body.whole.as_ref().map_or_else(|| Some(gathered()), |name| arguments.get(name).cloned());
        let content = content.filter(|content| !body.whole_or_nothing || *content != Value::Object(Map::new()));
        Ok(match (body.encoding, content) {
            (_, None) => None,
            (Encoding::Json, Some(content)) => Some(content.to_string()),
            (_, Some(content)) if !body.is_utf8() && !content.to_string().is_ascii() => {
                return Err(format!("the body must be ASCII, because its media type is `{}`", body.media_type));
            }
            (Encoding::Text, Some(content)) => {
                Some(serialize_scalar(&content).map_err(|why| format!("the body {why}"))?)
            }
            (Encoding::Form, Some(content)) => {
                let fields = content.as_object().ok_or("the body of a form must be an object")?;
                let is_taken = |name: &str| is_taken(name) || fields.contains_key(name);
                let mut form = Pairs::new(&is_taken);
                for (name, value) in fields {
                    let style = body.styles.get(name).copied().unwrap_or(Style::ByValueType);
                    if value.is_null() && !style.represents_null() {
                        continue;
                    }
                    // Many servers read a form and a query as one.
                    if self.fixes(name) {
                        return Err(format!("/{name} is fixed by the API's address"));
                    }
                    let added = validate_key(name).and_then(|name| form.add(name, value, style, ESCAPED));
                    added.map_err(|why| format!("/{} {why}", excerpt(name, 80)))?;
                }
                Some(form.encoded.join("&"))
            }
        })
    }
}

impl Body {
    fn is_utf8(&self) -> bool {
        let media_type = self.media_type.to_lowercase();
        media_type.split_once("charset=").is_none_or(|(_, charset)| charset.trim_matches('"').starts_with("utf-8"))
    }
}

impl Encoding {
    pub fn of(media_type: &str) -> Option<Self> {
        match media_type.split(';').next().unwrap_or_default().trim().to_lowercase().as_str() {
            "application/x-www-form-urlencoded" => Some(Self::Form),
            kind if kind.ends_with("ndjson") => Some(Self::Text),
            kind if kind.ends_with("json") || kind == "*/*" => Some(Self::Json),
            kind => kind.starts_with("text/").then_some(Self::Text),
        }
    }
}
