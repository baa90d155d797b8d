//! A class to propose for a tool. What a server says of itself is a hint for a person, and never read at run time.

mod output_paths;

use serde_json::Value;

use crate::class::Class;
use crate::openapi::BINDING;
use crate::text::is_among;
use output_paths::find_output_arguments;

const READING: &str = "get list read search find query describe show view fetch retrieve lookup count check inspect";
const DESTROYING: &str = "delete remove drop destroy purge truncate reset revoke kill terminate exec execute run \
    eval shell command overwrite wipe";
const PAYING: &str = "pay payment payments payout payouts refund refunds charge charges transfer transfers purchase \
    invoice invoices subscription subscriptions grant";
const SENDING: &str = "send publish email mail message notify reply comment share invite push upload tweet";
const SECRET: &str = "secret secrets password passwords credential credentials token tokens env environment key keys";

pub struct ClassProposal {
    pub class: Class,
    pub reason: &'static str,
    /// The JSON Pointer of the tool's only output path, and the class of a call that omits it.
    pub class_without_output: Option<(String, Class)>,
}

/// Proposes the most cautious class that the definition suggests. A call that can write to a path is never a read.
pub fn propose_class(definition: &Value) -> ClassProposal {
    let (class, reason) = infer_class_from_hints(definition);
    let outputs = find_output_arguments(definition);
    if outputs.is_empty() || class >= Class::A4 {
        return ClassProposal { class, reason, class_without_output: None };
    }
    let class_without_output = match outputs.as_slice() {
        [output] if output.is_opt_in => Some((format_pointer(&output.name), class)),
        _ => None,
    };
    ClassProposal { class: Class::A5, reason: "can overwrite a file at a path that it is given", class_without_output }
}

pub fn can_write_path(definition: &Value) -> bool {
    !find_output_arguments(definition).is_empty()
}

fn format_pointer(argument: &str) -> String {
    format!("/{}", argument.replace('~', "~0").replace('/', "~1"))
}

/// The most cautious class that the name, the annotations or the HTTP method suggest, with the reason.
fn infer_class_from_hints(definition: &Value) -> (Class, &'static str) {
    let words = crate::text::words_of(definition.get("name").and_then(Value::as_str).unwrap_or_default());
    let named = |list: &str| words.iter().any(|word| is_among(word, list));
    let hint = |name: &str| definition.get("annotations").and_then(|hints| hints.get(name)?.as_bool());
    let method = definition.get(BINDING).and_then(|binding| binding.get("method")?.as_str());
    let starts_reading = words.first().is_some_and(|word| is_among(word, READING));
    let read = match (method, hint("readOnlyHint")) {
        (Some("GET" | "HEAD"), _) => Some("a GET"),
        (Some(_), _) | (None, Some(false)) => None,
        (None, Some(true)) => (starts_reading || !named(DESTROYING)).then_some("the server says that it only reads"),
        (None, None) => (starts_reading && !named(DESTROYING)).then_some("named like a read"),
    };
    let takes_url = definition.pointer("/inputSchema/properties/url").is_some() && method.is_none();
    match read {
        Some(_) if named(SECRET) => (Class::A5, "may reveal secrets"),
        Some(_) if takes_url => (Class::A3, "reaches any URL that it is given"),
        Some(why) => (Class::A1, why),
        None if named(PAYING) => (Class::A4, "named like moving money"),
        None if method == Some("DELETE") => (Class::A5, "a DELETE"),
        None if hint("destructiveHint") == Some(true) => (Class::A5, "the server says that it can destroy"),
        None if named(DESTROYING) => (Class::A5, "named like something destructive"),
        None if hint("destructiveHint") != Some(false) => (Class::A5, "nothing says that it can be undone"),
        None if named(SENDING) || hint("openWorldHint") != Some(false) => (Class::A3, "may reach outside"),
        None => (Class::A2, "the server says that it only adds"),
    }
}

/// The arguments that say where a call goes, each with its kind. None unless one of them is required, since declaring
/// any of them ends the review of the others.
pub fn proposed_grounding(definition: &Value) -> Vec<(String, &'static str)> {
    let properties = definition.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let outputs = find_output_arguments(definition);
    let properties = properties.filter(|(name, _)| outputs.iter().all(|output| output.name != **name));
    let found = properties.filter_map(|(name, schema)| {
        let (words, item) = (crate::text::words_of(name), schema.get("items").unwrap_or(schema));
        let named = |list: &str| words.last().is_some_and(|word| is_among(word, list));
        let kind = match item.get("format").and_then(Value::as_str).unwrap_or_default() {
            _ if matches!(item.get("type").and_then(Value::as_str), Some("object" | "boolean")) => return None,
            format
                if format == "email" || named("to cc bcc email emails recipient recipients attendees participants") =>
            {
                "email"
            }
            format if matches!(format, "uri" | "url") || named("url urls uri link endpoint webhook") => "url",
            _ if named("iban account payee beneficiary destination") => "account",
            _ if named("phone channel chat") => "destination",
            _ => return None,
        };
        Some((name, kind))
    });
    let (found, required) =
        (found.collect::<Vec<_>>(), definition.pointer("/inputSchema/required").and_then(Value::as_array));
    let is_sure = found.iter().any(|(name, _)| required.is_some_and(|all| all.iter().any(|it| it == *name)));
    found.into_iter().filter(|_| is_sure).map(|(name, kind)| (format_pointer(name), kind)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn destinations_are_proposed_for_grounding_only_if_one_is_required() {
        let tool = |required| json!({"inputSchema": {"required": [required], "properties": {"to": {}, "body": {}, "hook": {"format": "uri"}}}});
        assert_eq!(proposed_grounding(&tool("to")), [("/to".to_owned(), "email"), ("/hook".to_owned(), "url")]);
        assert!(proposed_grounding(&tool("body")).is_empty());
    }

    #[test]
    fn a_reassuring_annotation_never_outweighs_an_alarming_name() {
        for (definition, class) in [
            (json!({"name": "read_file", "annotations": {"readOnlyHint": true}}), Class::A1),
            (json!({"name": "listIssues"}), Class::A1),
            (json!({"name": "delete_all", "annotations": {"readOnlyHint": true}}), Class::A5),
            (json!({"name": "get_or_drop"}), Class::A5),
            (json!({"name": "get-env", "annotations": {"readOnlyHint": true}}), Class::A5),
            (json!({"name": "mkdir", "annotations": {"destructiveHint": false, "openWorldHint": false}}), Class::A2),
            (json!({"name": "fetch", "inputSchema": {"properties": {"url": {}}}}), Class::A3),
            (json!({"name": "PostRefunds", BINDING: {"method": "POST"}}), Class::A4),
            (json!({"name": "frobnicate"}), Class::A5),
        ] {
            assert_eq!(propose_class(&definition).class, class, "{definition}");
        }
    }

    fn propose_for_read_only_tool(name: &str, input_schema: Value) -> ClassProposal {
        propose_class(&json!({"name": name, "inputSchema": input_schema, "annotations": {"readOnlyHint": true}}))
    }

    #[test]
    fn undocumented_optional_file_argument_is_an_output_and_never_an_address() {
        for name in ["filePath", "local_path", "target_file", "save_to"] {
            let properties = json!({"url": {"type": "string"}, name: {"type": "string"}});
            let definition =
                json!({"name": "get_page", "inputSchema": {"required": ["url"], "properties": properties}});
            assert_eq!(find_output_arguments(&definition).len(), 1, "{name}");
            assert_eq!(proposed_grounding(&definition), [("/url".to_owned(), "url")], "{name}");
        }
    }

    #[test]
    fn tool_with_an_output_path_is_not_a_read() {
        let nested = json!({"anyOf": [{"$ref": "#/$defs/Options"}, {"type": "null"}]});
        let definitions = json!({"Options": {"properties": {"next": nested, "outputDir": {}}}});
        for (name, properties) in [
            ("browser_take_screenshot", json!({"path": {}})),
            ("browser_console_messages", json!({"filename": {}})),
            ("get_report", json!({"target": {"description": "File in which the report is saved"}})),
            ("get_report", json!({"save_to": {}})),
            ("get_report", json!({"output": {"type": "object", "properties": {"path": {}}}})),
            ("get_report", json!({"options": nested})),
            ("find_and_replace", json!({"file_path": {}})),
        ] {
            let proposal = propose_for_read_only_tool(name, json!({"properties": properties, "$defs": definitions}));
            assert_eq!(proposal.class, Class::A5, "{name} with {properties}");
        }
    }

    #[test]
    fn tool_with_only_input_paths_stays_a_read() {
        for (name, properties) in [
            ("read_text_file", json!({"path": {}})),
            ("directory_tree", json!({"path": {}, "excludePatterns": {}})),
            ("browser_cookie_list", json!({"path": {"description": "Filter cookies by path"}})),
            ("search_code", json!({"filename": {"description": "Filter by name"}, "output": {"enum": ["json"]}})),
        ] {
            assert_eq!(propose_for_read_only_tool(name, json!({"properties": properties})).class, Class::A1, "{name}");
        }
    }

    #[test]
    fn call_is_a_read_only_if_omitting_one_argument_avoids_the_write() {
        let propose = |input_schema| propose_for_read_only_tool("get_report", input_schema).class_without_output;
        assert_eq!(propose(json!({"properties": {"out_file": {}}})), Some(("/out_file".to_owned(), Class::A1)));
        assert_eq!(propose(json!({"properties": {"out_file": {}}, "required": ["out_file"]})), None);
        assert_eq!(propose(json!({"properties": {"out_file": {"default": "report.md"}}})), None);
        assert_eq!(propose(json!({"properties": {"out_file": {}, "out_dir": {}}})), None);
    }
}
