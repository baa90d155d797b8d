//! The outline of a JSON Schema: which fields exist, and of what type.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::Pointer;

/// References can make a small schema describe an endless or enormous outline.
const MAX_DEPTH: usize = 12;
const MAX_NODES: usize = 20_000;

#[derive(Clone, Debug)]
pub enum Shape {
    Text,
    Integer,
    Number,
    Boolean,
    List(Box<Shape>),
    Object {
        fields: BTreeMap<String, Field>,
        closed: bool,
    },
    /// Anything else, such as a choice between types.
    Other,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub shape: Shape,
    /// Always present, and never null.
    pub required: bool,
}

impl Shape {
    pub fn of(schema: &Value) -> Self {
        Outliner { root: schema, nodes: 0 }.outline(schema, 0).shape
    }

    pub fn at(&self, pointer: &Pointer) -> Option<&Self> {
        pointer.steps().try_fold(self, |shape, step| shape.child(&step))
    }

    /// The step of `pointer` that is a mistake, with the names it could have been. An open object may hold
    /// anything, so there only a near miss counts.
    pub fn misses(&self, pointer: &Pointer) -> Option<(String, Vec<&str>)> {
        let mut shape = self;
        for step in pointer.steps() {
            if let Self::Object { fields, closed } = shape
                && !fields.contains_key(&step)
            {
                let known: Vec<_> = fields.keys().map(String::as_str).collect();
                let near = known.iter().any(|name| strsim::osa_distance(name, &step) == 1);
                return (*closed || near).then_some((step, known));
            }
            shape = shape.child(&step)?;
        }
        None
    }

    /// An undeclared key that differs from a declared one only in case. Some servers read the two as one.
    pub fn lookalike<'a>(&self, value: &'a Value) -> Option<&'a str> {
        match (self, value) {
            (Self::List(shape), Value::Array(items)) => items.iter().find_map(|item| shape.lookalike(item)),
            (Self::Object { fields, .. }, Value::Object(members)) => {
                members.iter().find_map(|(key, member)| match fields.get(key) {
                    Some(field) => field.shape.lookalike(member),
                    None => fields.keys().any(|name| Self::alike(name, key)).then_some(key.as_str()),
                })
            }
            _ => None,
        }
    }

    pub fn alike(one: &str, other: &str) -> bool {
        let folded = |c: char| c.to_uppercase().flat_map(char::to_lowercase);
        one != other && one.chars().flat_map(folded).eq(other.chars().flat_map(folded))
    }

    fn child(&self, step: &str) -> Option<&Self> {
        match self {
            Self::Object { fields, .. } => fields.get(step).map(|field| &field.shape),
            Self::List(shape) => Some(shape),
            _ => None,
        }
    }
}

struct Outliner<'a> {
    root: &'a Value,
    nodes: usize,
}

impl Outliner<'_> {
    /// `required` here says that the value is never null.
    fn outline(&mut self, schema: &Value, depth: usize) -> Field {
        let other = Field { shape: Shape::Other, required: false };
        self.nodes += 1;
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return other;
        }
        let reference = schema.get("$ref").and_then(Value::as_str).and_then(|target| target.strip_prefix('#'));
        if let Some(target) = reference.and_then(|target| self.root.pointer(target)) {
            return self.outline(target, depth + 1);
        }
        let choices = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema.get(key)?.as_array());
        if let Some(choices) = choices.filter(|_| schema.get("type").is_none()) {
            let real: Vec<_> = choices.iter().filter(|choice| choice.get("type").is_none_or(|t| t != "null")).collect();
            let [only] = real.as_slice() else { return other };
            let field = self.outline(only, depth + 1);
            return Field { required: field.required && choices.len() == 1, ..field };
        }
        let types: Vec<_> = match schema.get("type") {
            Some(Value::Array(types)) => types.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(name)) => vec![name],
            _ if schema.get("properties").is_some() => vec!["object", "null"],
            _ => return other,
        };
        let shape = match types.iter().filter(|name| **name != "null").copied().collect::<Vec<_>>().as_slice() {
            ["string"] => Shape::Text,
            ["integer"] => Shape::Integer,
            ["number"] | ["integer", "number"] | ["number", "integer"] => Shape::Number,
            ["boolean"] => Shape::Boolean,
            ["array"] => Shape::List(self.outline(schema.get("items").unwrap_or(&Value::Null), depth + 1).shape.into()),
            ["object"] => self.object(schema, depth),
            _ => Shape::Other,
        };
        Field { shape, required: !types.contains(&"null") }
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Shape {
        let required = schema.get("required").and_then(Value::as_array).map_or_default(Vec::as_slice);
        let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let fields = properties.map(|(name, schema)| {
            let field = self.outline(schema, depth + 1);
            (name.clone(), Field { required: field.required && required.iter().any(|key| key == name), ..field })
        });
        let closed = schema.get("additionalProperties") == Some(&Value::Bool(false));
        Shape::Object { fields: fields.collect(), closed: closed && schema.get("patternProperties").is_none() }
    }
}
