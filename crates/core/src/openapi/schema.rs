//! An OpenAPI document's schemas as JSON Schema 2020-12, with what they refer to carried along.

use serde_json::{Map, Value, json};

use crate::text::is_among;

const MAX_HOPS: usize = 32;
const ONE_SCHEMA: &str = "items not additionalProperties contains propertyNames if then else unevaluatedProperties";
const LIST_OF_SCHEMAS: &str = "allOf anyOf oneOf prefixItems";
const MAP_OF_SCHEMAS: &str = "properties patternProperties dependentSchemas";
/// They say nothing about what is valid, or would change what a reference means.
const DROPPED: &str = "example examples xml externalDocs discriminator nullable $id $schema $defs definitions";

pub struct Schemas<'a> {
    pub document: &'a Value,
    is_3_0: bool,
    /// The references met so far. Each is known in the result by its place here.
    referred: Vec<String>,
}

/// The members of an object that has no other rules.
#[derive(Default)]
pub struct Fields {
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
    pub closed: bool,
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Value, is_3_0: bool) -> Self {
        Self { document, is_3_0, referred: Vec::new() }
    }

    pub fn resolve(&self, mut node: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_HOPS {
            let Some(reference) = node.get("$ref").and_then(Value::as_str) else { return Ok(node) };
            node = self.target(reference)?;
        }
        Err("its references go round in a circle".into())
    }

    pub fn convert(&mut self, schema: &'a Value) -> Value {
        let Some(members) = schema.as_object() else { return schema.clone() };
        let mut out = Map::new();
        for (key, member) in members.iter().filter(|(key, _)| !key.starts_with("x-") && !is_among(key, DROPPED)) {
            let converted = match member {
                Value::String(reference) if key == "$ref" => format!("#/$defs/{}", self.name_of(reference)).into(),
                Value::Array(list) if is_among(key, LIST_OF_SCHEMAS) => {
                    list.iter().map(|it| self.convert(it)).collect()
                }
                Value::Object(map) if is_among(key, MAP_OF_SCHEMAS) => {
                    map.iter().map(|(name, schema)| (name.clone(), self.convert(schema))).collect()
                }
                // Only the server writes a read-only member, so only a response must have it.
                Value::Array(names) if key == "required" => {
                    names.iter().filter(|name| !self.is_read_only(schema, name)).cloned().collect()
                }
                Value::Bool(_) if key == "required" => continue,
                _ if is_among(key, ONE_SCHEMA) => self.convert(member),
                _ => member.clone(),
            };
            out.insert(key.clone(), converted);
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(exclusive) = out.get(flag).and_then(Value::as_bool) {
                out.shift_remove(flag);
                let moved = exclusive.then(|| out.shift_remove(bound)).flatten();
                out.extend(moved.map(|limit| (flag.to_owned(), limit)));
            }
        }
        if self.is_3_0 && members.get("nullable") == Some(&Value::Bool(true)) { or_null(out) } else { out.into() }
    }

    /// None unless the schema is an object whose members can stand as arguments of their own.
    pub fn fields(&mut self, schema: &'a Value, depth: usize) -> Option<Fields> {
        let schema = self.resolve(schema).ok().filter(|_| depth < MAX_HOPS)?;
        let has_rules = "oneOf anyOf not if patternProperties".split(' ').any(|key| schema.get(key).is_some());
        let others = schema.get("additionalProperties");
        if has_rules || others.is_some_and(|it| it != false) || schema.get("type").is_some_and(|it| it != "object") {
            return None;
        }
        let mut fields = Fields { closed: others.is_some(), ..Fields::default() };
        for part in schema.get("allOf").and_then(Value::as_array).into_iter().flatten() {
            let Fields { properties, required, .. } = self.fields(part, depth + 1)?;
            properties.into_iter().for_each(|(name, schema)| fields.add(name, schema));
            fields.required.extend(required);
        }
        let own = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        for (name, property) in own {
            if !self.is_read_only(schema, &name.as_str().into()) {
                fields.add(name.clone(), self.convert(property));
            }
        }
        let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        fields.required.extend(required.filter_map(Value::as_str).map(str::to_owned));
        Some(fields)
    }

    /// Gives `root` all that was referred to, directly or not, and nothing else of the document.
    pub fn add_definitions(&mut self, root: &mut Value) -> Result<(), String> {
        let mut definitions = Map::new();
        while let Some(reference) = self.referred.get(definitions.len()).cloned() {
            let converted = self.convert(self.target(&reference)?);
            definitions.insert(self.name_of(&reference), converted);
        }
        if let Some(root) = root.as_object_mut().filter(|_| !definitions.is_empty()) {
            root.insert("$defs".into(), definitions.into());
        }
        Ok(())
    }

    fn target(&self, reference: &str) -> Result<&'a Value, String> {
        let pointer = reference.strip_prefix('#');
        let pointer =
            pointer.ok_or_else(|| format!("it refers to `{reference}`, outside the document; bundle it first"))?;
        let found = self.document.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
        found.ok_or_else(|| format!("it refers to `{reference}`, which is missing"))
    }

    fn name_of(&mut self, reference: &str) -> String {
        if !self.referred.iter().any(|known| known == reference) {
            self.referred.push(reference.to_owned());
        }
        let name = reference.strip_prefix("#/components/schemas/").filter(|name| crate::policy::is_tool_name(name));
        name.map_or_else(|| crate::policy::hashed(reference.rsplit('/').next().unwrap_or(""), reference), str::to_owned)
    }

    fn is_read_only(&self, object: &'a Value, name: &Value) -> bool {
        let property = object.get("properties").and_then(|properties| properties.get(name.as_str()?));
        property.and_then(|it| self.resolve(it).ok()?.get("readOnly")?.as_bool()).unwrap_or(false)
    }
}

impl Fields {
    /// A member that several parts describe must fit them all.
    fn add(&mut self, name: String, schema: Value) {
        let earlier = self.properties.get(&name).filter(|earlier| **earlier != schema);
        let both = earlier.map(|earlier| json!({"allOf": [earlier, schema]}));
        self.properties.insert(name, both.unwrap_or(schema));
    }
}

fn or_null(mut schema: Map<String, Value>) -> Value {
    let combined = ["allOf", "anyOf", "oneOf", "$ref"].iter().any(|key| schema.contains_key(*key));
    let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string() && !combined) else {
        return json!({"anyOf": [schema, {"type": "null"}]});
    };
    *kind = json!([kind, "null"]);
    if let Some(Value::Array(choices)) = schema.get_mut("enum")
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
    schema.into()
}
