//! An OpenAPI 3.0 or 3.1 document, read as MCP tools: one for each operation.

mod binding;
mod schema;
mod style;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

pub use binding::{Binding, HttpRequest};

use crate::json::Json;
use crate::policy::{hashed, portable};
use crate::text::is_among;
use binding::{Body, Encoding, Parameter, Place};
use schema::Schemas;
use style::Style;

/// The member of a definition that says how to make its request. It is pinned with the rest, and no agent sees it.
pub const BINDING: &str = "dev.sayso/http";

const METHODS: &str = "get head post put patch delete options";
/// These belong to the gateway or to HTTP itself, so no argument sets them.
const RESERVED_HEADERS: &str = "accept authorization connection content-encoding content-length content-type cookie \
    expect forwarded host idempotency-key proxy-authorization te trailer transfer-encoding upgrade x-forwarded-for \
    x-forwarded-host x-forwarded-proto x-http-method x-http-method-override x-method-override x-original-url \
    x-rewrite-url";

#[derive(Default)]
pub struct Operations {
    pub tools: BTreeMap<String, Json>,
    /// Those that cannot be offered, each with the reason.
    pub left_out: Vec<String>,
}

/// One operation's input schema and binding, as they are gathered.
struct Inputs<'a> {
    schemas: Schemas<'a>,
    properties: Map<String, Value>,
    required: Vec<String>,
    /// For a body that may be left out: the members that any one of its members needs beside it.
    together: Map<String, Value>,
    binding: Binding,
}

/// `own_headers` and `own_query` are those that the configuration sets.
pub fn operations(document: &Value, own_headers: &[&str], own_query: &str) -> Result<Operations, String> {
    let version = document.get("openapi").map(|version| version.to_string().replace('"', ""));
    let version = version.filter(|version| version.starts_with('3'));
    let version = version.ok_or("it is not an OpenAPI 3.0 or 3.1 document; convert a Swagger 2.0 one first")?;
    let (mut found, mut names) = (Operations::default(), HashSet::new());
    for (path, item) in document.get("paths").and_then(Value::as_object).into_iter().flatten() {
        let item = Schemas::new(document, false).resolve(item).map_err(|why| format!("{path}: {why}"))?;
        for (method, operation) in METHODS.split(' ').filter_map(|method| Some((method, item.get(method)?))) {
            let place = format!("{} {path}", method.to_uppercase());
            let id = operation.get("operationId").and_then(Value::as_str).map(str::to_owned);
            let id = id.unwrap_or_else(|| crate::text::words_of(&place).join("_"));
            let name = if names.insert(portable(&id)) { portable(&id) } else { hashed(&id, &place) };
            let inputs = Inputs::new(Schemas::new(document, version.starts_with("3.0")), method, path, own_query);
            match inputs.and_then(|inputs| inputs.tool(&name, item, operation, own_headers)) {
                Ok(tool) => _ = found.tools.insert(name, Json::of(&tool)),
                Err(why) => found.left_out.push(format!("{name} ({place}): {why}")),
            }
        }
    }
    Ok(found)
}

/// The first server that the document names, with its variables at their defaults.
pub fn server(document: &Value) -> Option<String> {
    let server = document.pointer("/servers/0")?;
    let variables = server.get("variables").and_then(Value::as_object).into_iter().flatten();
    let defaults = variables.filter_map(|(name, variable)| Some((name, variable.get("default")?.as_str()?)));
    let url = server.get("url")?.as_str()?.to_owned();
    Some(defaults.fold(url, |url, (name, default)| url.replace(&format!("{{{name}}}"), default)))
}

impl<'a> Inputs<'a> {
    fn new(schemas: Schemas<'a>, method: &str, path: &str, own_query: &str) -> Result<Self, String> {
        if !path.starts_with('/') || crate::text::climbs(path) {
            return Err("its path does not stay below the API's address".into());
        }
        // Some documents tell operations on one path apart by a fragment.
        let (method, path) = (method.to_uppercase(), path.split('#').next().unwrap_or(path).to_owned());
        let queries = [own_query, path.split_once('?').map_or("", |(_, query)| query)];
        let pairs = queries.into_iter().flat_map(|query| url::form_urlencoded::parse(query.as_bytes()));
        let fixed = pairs.map(|(name, _)| name.into_owned()).collect();
        let binding = Binding { method, path, parameters: Vec::new(), body: None, fixed };
        Ok(Self { schemas, properties: Map::new(), required: Vec::new(), together: Map::new(), binding })
    }

    fn tool(
        mut self,
        name: &str,
        item: &'a Value,
        operation: &'a Value,
        own_headers: &[&str],
    ) -> Result<Value, String> {
        let own_server = [operation, item].into_iter().find_map(server);
        if let Some(url) = own_server.filter(|url| Some(url) != server(self.schemas.document).as_ref()) {
            return Err(format!("it is served from {url}, not from the API's address"));
        }
        let mut declared = Vec::<&Value>::new();
        for parameter in [item, operation].into_iter().filter_map(|owner| owner.get("parameters")?.as_array()).flatten()
        {
            let parameter = self.schemas.resolve(parameter)?;
            declared.retain(|earlier| ["name", "in"].iter().any(|key| earlier.get(key) != parameter.get(key)));
            declared.push(parameter);
        }
        declared.into_iter().try_for_each(|parameter| self.parameter(parameter, own_headers))?;
        if let Some(missing) = self.binding.undeclared_in_path() {
            return Err(format!("it does not declare the path parameter `{missing}`"));
        }
        let reads = matches!(self.binding.method.as_str(), "GET" | "HEAD");
        if let Some(body) = operation.get("requestBody").filter(|_| !reads) {
            self.body(self.schemas.resolve(body)?)?;
        }
        let mut input = json!({
            "type": "object", "properties": self.properties, "required": self.required, "additionalProperties": false,
        });
        if let Some(input) = input.as_object_mut().filter(|_| !self.together.is_empty()) {
            input.insert("dependentRequired".into(), self.together.into());
        }
        self.schemas.add_definitions(&mut input)?;
        let words = ["summary", "description"].iter().filter_map(|key| operation.get(key)?.as_str());
        let words = words.collect::<Vec<_>>().join("\n\n");
        let description =
            if words.is_empty() { format!("{} {}", self.binding.method, self.binding.path) } else { words };
        Ok(json!({"name": name, "description": description, "inputSchema": input, BINDING: self.binding}))
    }

    fn parameter(&mut self, declared: &'a Value, own_headers: &[&str]) -> Result<(), String> {
        let text = |key: &str| declared.get(key).and_then(Value::as_str);
        let (name, location) = text("name").zip(text("in")).ok_or("a parameter has no `name` or no `in`")?;
        let required = declared.get("required") == Some(&Value::Bool(true)) || location == "path";
        let reserved = is_among(&name.to_lowercase(), RESERVED_HEADERS)
            || own_headers.iter().any(|own| own.eq_ignore_ascii_case(name));
        let place = match location {
            "path" => Place::Path,
            "query" if self.binding.fixes(name) => return Ok(()),
            "query" => Place::Query,
            "header" if !reserved => Place::Header,
            _ if required && location != "header" => return Err(format!("it needs the {location} `{name}`")),
            _ => return Ok(()),
        };
        let content_schema =
            declared.get("content").and_then(|content| content.as_object()?.values().next()?.get("schema"));
        let mut schema =
            content_schema.or(declared.get("schema")).map_or(json!({}), |schema| self.schemas.convert(schema));
        if let Some((members, description)) = schema.as_object_mut().zip(text("description")) {
            members.insert("description".into(), description.into());
        }
        let style = Style::of_parameter(declared, place)?;
        let allow_reserved = place == Place::Query && declared.get("allowReserved") == Some(&Value::Bool(true));
        let argument = if self.properties.contains_key(name) { format!("{name}_{location}") } else { name.to_owned() };
        self.binding.parameters.push(Parameter {
            argument: argument.clone(),
            name: name.to_owned(),
            place,
            style,
            allow_reserved,
        });
        self.add(argument, schema, required);
        Ok(())
    }

    fn body(&mut self, declared: &'a Value) -> Result<(), String> {
        let required = declared.get("required") == Some(&Value::Bool(true));
        let offered = declared.get("content").and_then(Value::as_object).into_iter().flatten();
        let usable = offered.filter_map(|(media_type, content)| Some((Encoding::of(media_type)?, media_type, content)));
        let Some((encoding, media_type, content)) = usable.min_by_key(|(encoding, ..)| *encoding) else {
            return Err("its body is neither JSON, a form nor text".into());
        };
        let encodings = content.get("encoding").and_then(Value::as_object).into_iter().flatten();
        let styles = encodings.map(|(field, declared)| Ok((field.clone(), Style::of_form_field(declared)?)));
        let media_type = match encoding {
            _ if !media_type.contains('*') => media_type.clone(),
            Encoding::Text => "text/plain".to_owned(),
            _ => "application/json".to_owned(),
        };
        let styles = styles.collect::<Result<_, String>>()?;
        let mut body = Body { media_type, encoding, whole: None, styles, whole_or_nothing: false };
        let schema = content.get("schema");
        let fields = schema.and_then(|schema| self.schemas.fields(schema, 0));
        match fields.filter(|fields| fields.properties.keys().all(|name| !self.properties.contains_key(name))) {
            Some(fields) if !fields.properties.is_empty() || fields.closed => {
                let needed: Vec<_> = fields.required.iter().filter(|it| fields.properties.contains_key(*it)).collect();
                body.whole_or_nothing = !required && !needed.is_empty();
                for (name, schema) in fields.properties {
                    self.together.extend(body.whole_or_nothing.then(|| (name.clone(), json!(needed))));
                    let is_needed = required && needed.contains(&&name);
                    self.add(name, schema, is_needed);
                }
            }
            _ => {
                let name = if self.properties.contains_key("body") { "request_body" } else { "body" };
                let schema = schema.map_or(json!({}), |schema| self.schemas.convert(schema));
                self.add(body.whole.insert(name.to_owned()).clone(), schema, required);
            }
        }
        self.binding.body = Some(body);
        Ok(())
    }

    fn add(&mut self, argument: String, schema: Value, required: bool) {
        self.required.extend(required.then(|| argument.clone()));
        self.properties.insert(argument, schema);
    }
}
