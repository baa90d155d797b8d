//! Finds the arguments through which a tool can write to a path that the caller chooses.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::openapi::BINDING;
use crate::text::{is_among, words_of};

const PATH_NOUNS: &str =
    "dir directory dirname dirpath file filename filenames filepath files folder path pathname paths";
/// In an argument's name, one of these marks a path as an output.
const OUTPUT_WORDS: &str = "dest destination download dst dump export out output save write";
/// These name an output path without a path noun.
const OUTPUT_NAMES: &str = "dest download_to dst dump_to export_to out outdir outfile outpath output outputfile \
    outputpath save_as save_to savepath write_to";
const WRITE_VERBS: &str = "download downloaded dump export exported overwrite overwrites overwritten persist save saved \
    saves saving store write writes writing written";
/// In a tool's name, one of these means that its path arguments are written.
const MODIFYING_WORDS: &str = "append capture clone convert copy create download dump edit export extract fix generate \
    move patch record rename render replace save screenshot snapshot update write";
const INPUT_WORDS: &str = "exclude filter glob include input match pattern read search source src";

#[derive(Debug, PartialEq)]
pub struct OutputArgument {
    /// The top-level argument that is, or contains, the path.
    pub name: String,
    /// Whether a call that omits the argument writes to no path of the caller's choice.
    pub is_opt_in: bool,
}

struct ToolDefinition<'a> {
    input_schema: &'a Value,
    /// The tool's name or description says that it writes files.
    writes_files: bool,
    /// An HTTP API's paths are remote resources, so only an argument that is named as an output path counts.
    is_http: bool,
    /// The `$ref` targets followed for the current argument. Each is followed once, because schemas can be recursive.
    visited_references: RefCell<BTreeSet<&'a str>>,
}

pub fn find_output_arguments(definition: &Value) -> Vec<OutputArgument> {
    let input_schema = definition.get("inputSchema").unwrap_or(&Value::Null);
    let is_http = definition.get(BINDING).is_some();
    let has_modifying_name = contains_any(&split_words(definition, "name"), MODIFYING_WORDS);
    let get_hint = |name: &str| definition.get("annotations").and_then(|hints| hints.get(name)?.as_bool());
    // Such a tool, which may create a directory for example, is not a read, and its name adds nothing to that.
    let is_additive_write = get_hint("readOnlyHint") == Some(false) && get_hint("destructiveHint") == Some(false);
    let writes_files = !is_additive_write && (has_modifying_name || describes_file_output(definition));
    let tool = ToolDefinition { input_schema, writes_files, is_http, visited_references: RefCell::default() };
    let outputs = tool.list_properties(input_schema).into_iter().filter(|property| {
        tool.visited_references.borrow_mut().clear();
        tool.contains_output_path(property)
    });
    let describe = |property: Property<'_>| OutputArgument {
        name: property.name.to_owned(),
        is_opt_in: !property.is_required && property.schema.get("default").is_none_or(Value::is_null),
    };
    outputs.map(describe).collect()
}

struct Property<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

impl<'a> ToolDefinition<'a> {
    /// Lists the properties of `schema`, following local references, alternatives and array items.
    fn list_properties(&self, schema: &'a Value) -> Vec<Property<'a>> {
        let required = schema.get("required").and_then(Value::as_array);
        let is_required = |name: &str| required.is_some_and(|names| names.iter().any(|listed| listed == name));
        let own = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let own = own.map(|(name, schema)| Property { name, schema, is_required: is_required(name) });
        let reference = schema.get("$ref").and_then(Value::as_str);
        let reference = reference.filter(|target| self.visited_references.borrow_mut().insert(target));
        let reference = reference.and_then(|target| self.input_schema.pointer(target.strip_prefix('#')?));
        let alternatives = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
        let subschemas = alternatives.flatten().chain(reference).chain(schema.get("items"));
        own.chain(subschemas.flat_map(|subschema| self.list_properties(subschema))).collect()
    }

    fn contains_output_path(&self, property: &Property<'a>) -> bool {
        let is_output_group = contains_any(&words_of(property.name), OUTPUT_WORDS);
        let is_output = |member: &Property<'a>| {
            is_output_group && contains_any(&words_of(member.name), PATH_NOUNS) || self.contains_output_path(member)
        };
        self.is_output_path(property) || self.list_properties(property.schema).iter().any(is_output)
    }

    fn is_output_path(&self, property: &Property<'_>) -> bool {
        let schema_type = property.schema.get("type").and_then(Value::as_str);
        let is_free_text = !matches!(schema_type, Some("boolean" | "integer" | "number"));
        if !is_free_text || property.schema.get("enum").is_some() {
            return false;
        }
        let name = words_of(property.name);
        let description = split_words(property.schema, "description");
        let has_path_name = contains_any(&name, PATH_NOUNS);
        let is_path = has_path_name || contains_any(&description, PATH_NOUNS);
        if self.is_http {
            return has_path_name && contains_any(&name, OUTPUT_WORDS);
        }
        let is_named_as_output =
            is_path && contains_any(&name, OUTPUT_WORDS) || is_among(&name.join("_"), OUTPUT_NAMES);
        let is_described_as_output = is_path && contains_any(&description, WRITE_VERBS)
            || has_path_name && contains_any(&description, "destination output");
        // A tool that works without a file name does not need one to read from.
        let names_one_file =
            is_among(&name.concat(), "filename filepath") || has_path_name && contains_any(&name, "local target");
        let is_optional_file_name = !property.is_required && names_one_file && !contains_any(&description, INPUT_WORDS);
        let is_written_by_tool = has_path_name && self.writes_files && !contains_any(&name, INPUT_WORDS);
        is_named_as_output || is_described_as_output || is_optional_file_name || is_written_by_tool
    }
}

fn describes_file_output(definition: &Value) -> bool {
    let description = definition.get("description").and_then(Value::as_str).unwrap_or_default();
    let mut sentences = description.split(['.', '\n']).map(words_of);
    sentences.any(|words| contains_any(&words, WRITE_VERBS) && contains_any(&words, "disk file files path"))
}

fn split_words(object: &Value, key: &str) -> Vec<String> {
    words_of(object.get(key).and_then(Value::as_str).unwrap_or_default())
}

fn contains_any(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}
