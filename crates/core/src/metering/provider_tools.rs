//! Finds the tools in a model request that the provider would run itself.
//!
//! Only recognized client tools and content types pass, so a declaration in a new location or of a new type is found
//! too. Text, schemas, tool arguments and tool outputs are data, and are neither decoded nor inspected.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::text::{excerpt, is_among, words_of};

const MAX_DEPTH: usize = 32;
/// Tool types without their version date. The `tool_search` types only search the request's own declarations.
const CLIENT_TOOL_TYPES: &str = "apply_patch bash browser_toolset computer computer_toolset computer_use \
    computer_use_preview custom function local_shell memory namespace text_editor tool_search tool_search_tool_bm25 \
    tool_search_tool_regex wait";
/// Types that select or wrap other declarations.
const SELECTOR_TYPES: &str = "allowed_tools any auto none required tool tool_definition tool_reference";
const CONTENT_TYPES: &str = "additional_tools agent_message audio audio_url browser_state compaction \
    compaction_summary compaction_trigger computer_screenshot configuration_update content_part_buffer_reference \
    current_time_reminder document encrypted_content fallback file image image_url input_audio input_file input_image \
    input_text input_video input_video_reference item_reference message output_audio output_text program \
    program_output reasoning reasoning_deadline reasoning_text redacted_thinking refusal screenshot summary_text text \
    thinking tool_addition tool_reference tool_removal tool_search_output video video_url";
/// Suffixes of the content types that record an earlier call or its output.
const CALL_SUFFIXES: [&str; 2] = ["_call", "tool_use"];
const OUTPUT_SUFFIXES: [&str; 3] = ["_call_output", "_result", "code_execution_output"];
const CONTENT_KEYS: &str = "content input instructions messages output system tool_changes";
/// A key whose last word is one of these holds tool declarations.
const DECLARATION_WORDS: &str = "definition definitions plugins servers tool tools toolset toolsets";
/// Keys whose values the caller defines freely.
const DATA_KEYS: &str = "arguments format input_examples input_schema metadata output_schema parameters schema";
/// Request settings that cannot declare a tool, although they may mention one.
const INERT_SETTINGS: &str = "chat_template_kwargs client_metadata context_management function_call functions include \
    logit_bias max_tool_calls output_config output_format parallel_tool_calls prediction response_format text \
    tool_stream use_beam_search";
/// A setting whose name has one of these words enables a provider-side capability.
const CAPABILITY_WORDS: &str = "browse browsing compound connector connectors container execution grounding \
    interpreter mcp plugin plugins retrieval search skills sources web";
/// A stored `prompt` can have tools of its own.
const CAPABILITY_SETTINGS: &str = "multi_agent prompt";

/// The name of the provider tool or unrecognized shape that stopped the scan.
type ScanResult = Result<(), String>;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Setting,
    Declaration,
    /// A message, an input item or a content block.
    Content,
    /// Any other value inside content.
    ContentDetail,
}

/// A JSON object with its duplicate keys preserved, because providers differ in which duplicate they use.
struct Object<'a>(Vec<(String, &'a RawValue)>);

/// Returns the name of the first provider tool, or unrecognized shape, in the request's top-level `members`.
pub fn find_provider_tool(members: &BTreeMap<String, &RawValue>) -> Option<String> {
    let scan_top_level_member = |(key, value): (&String, &&RawValue)| match key.to_lowercase().as_str() {
        key if is_among(key, INERT_SETTINGS) => Ok(()),
        key if is_among(key, CONTENT_KEYS) => scan_value(value, Role::Content, 0),
        key if is_among(key, CAPABILITY_SETTINGS) && is_enabled(value) => Err(key.to_owned()),
        _ => scan_member(key, value, Role::Setting, 0),
    };
    members.iter().try_for_each(scan_top_level_member).err().map(|name| excerpt(&name, 60))
}

fn scan_value(value: &RawValue, role: Role, depth: usize) -> ScanResult {
    let text = value.get();
    if depth > MAX_DEPTH {
        return Err(format!("JSON nested more than {MAX_DEPTH} levels deep"));
    }
    let describe_error = |error: serde_json::Error| format!("unreadable JSON ({error})");
    if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text).map_err(describe_error)?;
        items.into_iter().try_for_each(|item| scan_value(item, role, depth + 1))
    } else if text.starts_with('{') {
        let object: Object<'_> = serde_json::from_str(text).map_err(describe_error)?;
        match role {
            Role::Declaration => scan_declaration(&object, depth + 1),
            Role::Content | Role::ContentDetail => scan_content(&object, role, depth + 1),
            Role::Setting => scan_setting(&object, depth + 1),
        }
    } else if role == Role::Declaration && is_enabled(value) && !is_among(text.trim_matches('"'), SELECTOR_TYPES) {
        Err(text.trim_matches('"').to_owned())
    } else {
        Ok(())
    }
}

/// Scans one member of an object that has the role `parent`.
fn scan_member(key: &str, value: &RawValue, parent: Role, depth: usize) -> ScanResult {
    let words = words_of(key);
    let name = words.join("_");
    let holds_declarations =
        name == "tool_choice" || words.last().is_some_and(|word| is_among(word, DECLARATION_WORDS));
    match parent {
        _ if is_among(&name, DATA_KEYS) || !is_enabled(value) => Ok(()),
        Role::Setting if names_capability(&words) => Err(key.to_owned()),
        _ if holds_declarations => scan_value(value, Role::Declaration, depth),
        Role::Content if is_among(&name, CONTENT_KEYS) => scan_value(value, Role::Content, depth),
        Role::Content | Role::ContentDetail => scan_value(value, Role::ContentDetail, depth),
        Role::Setting | Role::Declaration => scan_value(value, Role::Setting, depth),
    }
}

fn scan_setting(setting: &Object<'_>, depth: usize) -> ScanResult {
    let setting_type = setting.get_text("type").unwrap_or_default().unwrap_or_default();
    if names_capability(&words_of(&setting_type)) {
        return Err(setting_type);
    }
    setting.0.iter().try_for_each(|(key, value)| scan_member(key, value, Role::Setting, depth))
}

fn scan_declaration(declaration: &Object<'_>, depth: usize) -> ScanResult {
    let is_function = ["name", "function"].into_iter().any(|key| declaration.get(key).is_some());
    let tool_type = declaration.get_text("type")?;
    match &tool_type {
        Some(tool_type) if !is_client_tool(tool_type, declaration) => return Err(tool_type.clone()),
        Some(_) => {}
        None if is_function => {}
        None => return scan_tool_update(declaration, depth),
    }
    declaration.0.iter().try_for_each(|(key, value)| match key.as_str() {
        // `is_client_tool` has checked the first two, and the others hold the options of a client tool.
        "execution" | "environment" | "configs" | "allowed_callers" => Ok(()),
        _ => scan_member(key, value, Role::Setting, depth),
    })
}

/// Scans an object that has neither a `type` nor a `name`, and so can only be a change to the list of tools.
fn scan_tool_update(update: &Object<'_>, depth: usize) -> ScanResult {
    update.0.iter().try_for_each(|(key, value)| match key.as_str() {
        "add" | "replace" | "tools" => scan_value(value, Role::Declaration, depth),
        "remove" | "mode" => Ok(()),
        _ => Err(key.clone()),
    })
}

fn scan_content(content: &Object<'_>, role: Role, depth: usize) -> ScanResult {
    let content_type = if role == Role::Content { content.get_text("type")? } else { None };
    let content_type = content_type.unwrap_or_default();
    let is_call = CALL_SUFFIXES.iter().any(|suffix| content_type.ends_with(suffix));
    let is_output = OUTPUT_SUFFIXES.iter().any(|suffix| content_type.ends_with(suffix));
    if !(content_type.is_empty() || is_call || is_output || is_among(&content_type, CONTENT_TYPES)) {
        return Err(content_type);
    }
    let is_tool_message = content.get_text("role").is_ok_and(|role| role.as_deref() == Some("tool"));
    content.0.iter().try_for_each(|(key, value)| match key.as_str() {
        "input" | "output" | "action" if is_call => Ok(()),
        "tool" if content_type == "tool_removal" => Ok(()),
        // Anthropic's `tool_result` holds content blocks. Any other output is the tool's own data.
        "content" if content_type == "tool_result" && value.get().starts_with('[') => {
            scan_value(value, Role::Content, depth)
        }
        "content" | "output" if is_output || is_tool_message => Ok(()),
        _ => scan_member(key, value, role, depth),
    })
}

fn is_client_tool(tool_type: &str, declaration: &Object<'_>) -> bool {
    let is_date = |suffix: &str| suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit());
    let family = tool_type.rsplit_once('_').filter(|(_, suffix)| is_date(suffix)).map_or(tool_type, |(name, _)| name);
    let runs_on_client =
        declaration.get_text("execution").is_ok_and(|execution| execution.as_deref() == Some("client"));
    match family {
        "shell" => has_local_environment(declaration),
        "video_read" => runs_on_client,
        "tool_search" => true,
        _ if declaration.get("execution").is_some() && !runs_on_client => false,
        _ => is_among(family, CLIENT_TOOL_TYPES) || is_among(family, SELECTOR_TYPES),
    }
}

fn has_local_environment(declaration: &Object<'_>) -> bool {
    let is_local = |environment: &RawValue| {
        let environment = serde_json::from_str::<Object<'_>>(environment.get());
        environment.is_ok_and(|object| object.get_text("type").is_ok_and(|kind| kind.as_deref() == Some("local")))
    };
    declaration.get("environment").is_some() && declaration.get_all("environment").all(is_local)
}

fn names_capability(words: &[String]) -> bool {
    words.iter().any(|word| is_among(word, CAPABILITY_WORDS))
}

fn is_enabled(value: &RawValue) -> bool {
    let is_empty_array = |items: &str| items.trim_start() == "]";
    !matches!(value.get(), "null" | "false") && !value.get().strip_prefix('[').is_some_and(is_empty_array)
}

impl<'a> Object<'a> {
    /// Keys are compared without case, as some providers' JSON decoders do.
    fn get_all(&self, key: &str) -> impl Iterator<Item = &'a RawValue> {
        self.0.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }

    fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.get_all(key).next()
    }

    /// Fails if `key` is repeated, or is neither a string nor null.
    fn get_text(&self, key: &str) -> Result<Option<String>, String> {
        if self.get_all(key).count() > 1 {
            return Err(format!("a repeated `{key}`"));
        }
        let text = self.get(key).map_or(Ok(None), |value| serde_json::from_str(value.get()));
        text.map_err(|_| format!("a `{key}` that is not a string"))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor)
    }
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Object<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line of `cases` holds the members of one request body.
    fn scan_each_line(cases: &str) -> Vec<(&str, Option<String>)> {
        let scan = |members| find_provider_tool(&serde_json::from_str(&format!("{{{members}}}")).unwrap());
        cases.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| (line, scan(line))).collect()
    }

    #[test]
    fn provider_tools_are_found_in_every_location() {
        let cases = r#"
            "tools": [{"type": "web_search"}]
            "Tools": [{"TYPE": "web_search", "name": "x"}]
            "tools": [{"type": "web_search", "type": "function"}]
            "tools": [{"t\u0079pe": "web\u005fsearch", "name": "x"}]
            "tools": [{"type": ["web_search"], "name": "x"}]
            "tools": ["web_search"]
            "tools": [{"url_context": {}}]
            "tools": [{"type": "function", "name": "x", "googleSearch": {}}]
            "tools": [{"type": "function_hosted"}]
            "tools": [{"type": "bash_code_execution_20270101"}]
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp"}]}]
            "tools": [{"type": "shell", "environment": {"type": "container_auto"}}]
            "tools": [{"type": "computer", "execution": "server"}]
            "tool_choice": {"type": "image_generation"}
            "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"type": "mcp"}]}}
            "input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]
            "input": [{"type": "tool_search_output", "tools": [{"type": "code_interpreter"}]}]
            "input": [{"type": "configuration_update", "tools": {"add": [{"type": "mcp"}]}}]
            "input": [{"type": "function_call_output", "output": "x", "tools": [{"type": "mcp"}]}]
            "input": [{"type": "mcp_approval_response", "approve": true}]
            "input": [{"type": "future_item"}]
            "messages": [{"role": "system", "tools": [{"type": "builtin_function"}]}]
            "messages": [{"content": [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"type": "web_fetch_20260309"}}}]}]
            "messages": [{"content": [{"type": "compaction", "tool_changes": [{"type": "tool_addition", "tool": {"type": "mcp_toolset_reference"}}]}]}]
            "messages": [{"content": [{"type": "tool_result", "content": [{"type": "web_search_20250305"}]}]}]
            "messages": [{"content": [{"type": "text", "extra": {"server_tools": [{"type": "web_search"}]}}]}]
            "system": [{"type": "web_search_20250305", "name": "web_search"}]
            "container": {"skills": [{"skill_id": "pdf"}]}
            "mcp_servers": [{"type": "url", "name": "x"}]
            "web_search_options": {}
            "search_parameters": {"mode": "on"}
            "enable_search": true
            "plugins": [{"id": "web"}]
            "extra_body": {"google": {"tools": [{"url_context": {}}]}}
            "extensions": [{"type": "web_search"}]
            "prompt": {"id": "pmpt_1"}
        "#;
        let missed: Vec<_> = scan_each_line(cases).into_iter().filter(|(_, found)| found.is_none()).collect();
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[test]
    fn client_tools_and_data_that_resembles_a_declaration_pass() {
        let cases = r#"
            "tools": [{"type": "function", "function": {"name": "web_search", "parameters": {"properties": {"tools": {"type": "array"}}}}}]
            "tools": [{"name": "search", "input_schema": {"properties": {"mcp_servers": {}}}, "input_examples": [{"tools": ["a"]}]}]
            "tools": [{"type": "text_editor_20250728", "name": "e"}, {"type": "shell", "environment": {"type": "local"}}]
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c", "format": {"definition": "x"}}]}]
            "tools": [{"type": "tool_search", "execution": "client"}], "tool_choice": "auto", "parallel_tool_calls": true
            "tools": [ ], "mcp_servers": [ ], "prompt": null, "enable_search": false, "prompt_cache_key": "k"
            "tool_choice": {"type": "tool", "name": "web_search", "disable_parallel_tool_use": true}
            "input": "{\"tools\": [{\"type\": \"web_search\"}]} \ud83d"
            "input": [{"type": "additional_tools", "tools": [{"type": "function", "name": "f"}]}]
            "input": [{"type": "configuration_update", "tools": {"remove": [{"type": "web_search"}]}}]
            "input": [{"type": "function_call_output", "output": {"tools": [{"type": "web_search"}]}}]
            "input": [{"type": "web_search_call", "action": {"type": "search", "sources": []}}]
            "messages": [{"role": "tool", "content": [{"tools": [{"type": "web_search"}]}]}]
            "messages": [{"role": "assistant", "tool_calls": [{"type": "function", "function": {"arguments": {"tools": ["a"]}}}]}]
            "messages": [{"content": [{"type": "tool_use", "input": {"tools": [{"type": "web_search"}]}}]}]
            "messages": [{"content": [{"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "a"}]}]}]
            "messages": [{"content": [{"type": "image", "source": {"type": "base64"}, "cache_control": {"type": "ephemeral"}}]}]
            "messages": [{"content": [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "f"}}}]}]
            "metadata": {"tools": "web_search"}, "response_format": {"json_schema": {"schema": {"tools": 1}}}
            "context_management": {"edits": [{"type": "clear_tool_uses_20250919", "exclude_tools": ["web_search"]}]}
            "thinking": {"type": "adaptive"}, "top_k": 5, "future_setting": {"type": "enabled"}
        "#;
        let refused: Vec<_> = scan_each_line(cases).into_iter().filter(|(_, found)| found.is_some()).collect();
        assert!(refused.is_empty(), "{refused:#?}");
    }

    #[test]
    fn excessive_nesting_is_reported() {
        let members = format!(r#""input": {}1{}"#, "[".repeat(100), "]".repeat(100));
        assert!(scan_each_line(&members)[0].1.as_ref().unwrap().contains("levels deep"));
    }
}
