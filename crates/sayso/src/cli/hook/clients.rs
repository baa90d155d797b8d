//! What each client sends and expects, and which host tool each of its own tools is.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use sayso_core::host::HostTool;
use sayso_core::text::is_among;
use serde_json::{Value, json};

use super::Objection;
use super::file_search::{FileSearch, split_globs};
use super::mcp_servers::ServerReference;

/// They plan, ask the user, start an agent whose own calls come here too, or go only to the model's provider.
const CLAUDE_HARMLESS: &str = "AskUserQuestion BashOutput CronDelete CronList EnterPlanMode ExitPlanMode \
    KillShell LSP ListAgents ListMcpResourcesTool ProposeGoal \
    ReadNotifications RefreshMcpTools ReportFindings ScheduleWakeup Skill StructuredOutput TaskCreate TaskGet \
    TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch WebSearch";
const CODEX_HARMLESS: &str = "close_agent create_goal curr_time followup_task get_goal interrupt_agent \
    list_agent_models list_agents list_mcp_resource_templates list_mcp_resources request_user_input \
    request_user_input_async resume_agent send_input send_message send_message_to_user_async send_user_message_async \
    sleep spawn_agent update_goal update_plan wait_agent web_search";
/// Codex writes a tool's namespace before its name, with nothing between.
const CODEX_NAMESPACES: [&str; 2] = ["collaboration", "clock"];
const GEMINI_HARMLESS: &str = "activate_skill ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs \
    google_web_search list_background_processes list_mcp_resources read_background_output \
    tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks \
    tracker_update_task tracker_visualize update_topic write_todos";
const RESOURCE_READERS: &str = "ReadMcpResourceDirTool ReadMcpResourceTool read_mcp_resource";
const SUBAGENT_LAUNCHERS: &str = "Agent Task invoke_agent";
pub const SESSION_START: &str = "SessionStart";
const PATCH_MARKERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Move to:", "*** Delete File:"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Client {
    /// Claude Code
    #[value(alias = "claude-code")]
    Claude,
    Codex,
    /// Gemini CLI
    #[value(alias = "gemini-cli")]
    Gemini,
}

/// The three clients agree on this much.
pub struct Event {
    pub cwd: PathBuf,
    pub session: String,
    /// None before the call runs.
    pub failed: Option<bool>,
    /// The same before and after one call.
    pub identity: String,
    tool: String,
    pub input: Value,
    /// Set for a call to an MCP server.
    pub server: Option<ServerReference>,
}

pub struct HostCall {
    pub tool: HostTool,
    pub arguments: Value,
    pub rationale: Option<String>,
    /// Where it runs, if not where the agent is.
    pub folder: Option<String>,
    /// Set for a tool that reads the files under a directory.
    pub search: Option<FileSearch>,
}

impl Event {
    pub fn read(event: &Value) -> Result<Self> {
        let text =
            |name: &str| event.get(name).and_then(Value::as_str).with_context(|| format!("its input has no `{name}`"));
        let starts = text("hook_event_name")? == SESSION_START;
        let (tool, input) = (
            if starts { SESSION_START } else { text("tool_name")? }.to_owned(),
            event.get("tool_input").cloned().unwrap_or_default(),
        );
        let has_error = event.pointer("/tool_response/error").is_some_and(|error| !error.is_null())
            || event
                .pointer("/tool_response/llmContent")
                .and_then(Value::as_str)
                .is_some_and(|it| it.contains("\nExit Code: "));
        let failed = match text("hook_event_name")? {
            "PreToolUse" | "BeforeTool" | SESSION_START => None,
            "PostToolUse" | "AfterTool" => Some(has_error),
            "PostToolUseFailure" => Some(true),
            other => bail!("it is not a hook for the event {other}"),
        };
        let call = event.get("tool_use_id").cloned().unwrap_or_else(|| json!([tool, input]));
        let server = read_server_reference(event, &tool);
        let identity = json!([event.get("session_id"), call]).to_string();
        let session = text("session_id").unwrap_or_default().to_owned();
        Ok(Self { cwd: text("cwd")?.into(), session, failed, identity, tool, input, server })
    }

    pub fn starts_session(&self) -> bool {
        self.tool == SESSION_START
    }

    pub fn starts_subagent(&self) -> bool {
        self.server.is_none() && is_among(&self.tool, SUBAGENT_LAUNCHERS)
    }

    fn read_file_search(&self) -> Option<FileSearch> {
        let directory = self.needed("dir_path path").unwrap_or(".").to_owned();
        let line_pattern = self.text("pattern").map(str::to_owned);
        let respects_ignore_files = self.input.get("no_ignore") != Some(&Value::Bool(true));
        let (globs, line_pattern) = match self.tool.as_str() {
            "Grep" => {
                let returns_lines = self.text("output_mode") == Some("content");
                (split_globs(self.text("glob").unwrap_or_default()), line_pattern.filter(|_| returns_lines))
            }
            "grep_search" | "search_file_content" => {
                (self.needed("include_pattern include").into_iter().map(str::to_owned).collect(), line_pattern)
            }
            "read_many_files" => {
                let patterns = self.input.get("include")?.as_array()?.iter().filter_map(Value::as_str);
                // These patterns are relative to the project, and a directory stands for all that is in it.
                let anchored = patterns.map(|pattern| pattern.trim_start_matches("./").trim_matches('/'));
                let anchored = anchored.map(|pattern| if pattern == "." { "**" } else { pattern });
                (anchored.flat_map(|pattern| [format!("/{pattern}"), format!("/{pattern}/**")]).collect(), None)
            }
            _ => return None,
        };
        Some(FileSearch { directory, globs, line_pattern, respects_ignore_files })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.input.get(name)?.as_str()
    }

    fn needed(&self, names: &str) -> Result<&str> {
        let found = names.split(' ').find_map(|name| self.text(name));
        found.with_context(|| format!("{} has no text in `{}`", self.tool, names.replace(' ', "` or `")))
    }

    /// A folder to search, and with it any pattern for the files in it.
    fn searched(&self, folders: &str, patterns: &str) -> Value {
        let folder = self.needed(folders).unwrap_or(".");
        let is_glob = self.tool.eq_ignore_ascii_case("glob");
        let globs = match is_glob {
            true => self.text("pattern").map(listed).into_iter().map(str::to_owned).collect(),
            false => split_globs(self.needed(patterns).unwrap_or_default()),
        };
        let files =
            globs.into_iter().filter(|pattern| !pattern.is_empty() && !pattern.starts_with('!')).map(|pattern| {
                if folder == "." || pattern.starts_with(['/', '~']) { pattern } else { format!("{folder}/{pattern}") }
            });
        let paths = ("paths", [folder.to_owned()].into_iter().chain(files).collect::<Value>());
        let sought = self.text("pattern").filter(|_| !is_glob);
        [paths].into_iter().chain(sought.map(|pattern| ("sought", pattern.into()))).collect()
    }
}

impl Client {
    /// None for a call that is not the hook's concern.
    pub fn host_call(self, event: &Event) -> Result<Option<HostCall>> {
        let harmless = match self {
            Self::Claude => CLAUDE_HARMLESS,
            Self::Codex => CODEX_HARMLESS,
            Self::Gemini => GEMINI_HARMLESS,
        };
        let bare =
            CODEX_NAMESPACES.iter().find_map(|space| event.tool.strip_prefix(space).filter(|_| self == Self::Codex));
        if event.server.is_none() && is_among(bare.unwrap_or(&event.tool), harmless) {
            return Ok(None);
        }
        let path = || event.needed("file_path notebook_path absolute_path path");
        let describe_other = || (HostTool::Other, json!({"name": event.tool, "input": event.input}));
        let (tool, arguments) = match (self, event.tool.as_str()) {
            _ if event.server.is_some() => describe_other(),
            (Self::Claude | Self::Codex, "Bash") | (Self::Gemini, "run_shell_command") => {
                (HostTool::Shell, json!({"command": event.needed("command")?}))
            }
            (Self::Claude, "Monitor") if event.text("command").is_some() => {
                (HostTool::Shell, json!({"command": event.text("command")}))
            }
            (Self::Claude, "Read") | (Self::Codex, "view_image") | (Self::Gemini, "read_file") => {
                (HostTool::Read, json!({"paths": [path()?]}))
            }
            (Self::Claude, "Grep" | "Glob") => (HostTool::Read, event.searched("path", "glob")),
            (Self::Gemini, "grep_search" | "search_file_content" | "glob" | "list_directory") => {
                (HostTool::Read, event.searched("dir_path path", "include_pattern include"))
            }
            (Self::Gemini, "read_many_files") => (HostTool::Read, json!({"paths": event.input.get("include")})),
            (Self::Claude, "Write" | "Edit" | "MultiEdit" | "NotebookEdit")
            | (Self::Gemini, "write_file" | "replace") => {
                (HostTool::Edit, json!({"paths": [path()?], "input": event.input}))
            }
            (Self::Codex, "apply_patch") => (HostTool::Edit, patch(event.needed("command")?)),
            (Self::Claude, "WebFetch") => (HostTool::Fetch, json!({"url": event.needed("url")?})),
            (Self::Gemini, "web_fetch") => (HostTool::Fetch, json!({"url": "(in the input)", "input": event.input})),
            _ => describe_other(),
        };
        let folder = event.text("dir_path").filter(|_| tool == HostTool::Shell).map(str::to_owned);
        let rationale = event.text("description").filter(|_| tool == HostTool::Shell).map(str::to_owned);
        let search = event.read_file_search().filter(|_| tool == HostTool::Read);
        Ok(Some(HostCall { tool, arguments, rationale, folder, search }))
    }

    pub(super) fn refusal(self, Objection { reason, for_person }: &Objection) -> String {
        let denial =
            json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason});
        let members = match self {
            Self::Claude | Self::Codex => vec![("hookSpecificOutput", denial)],
            Self::Gemini => vec![("decision", json!("deny")), ("reason", json!(reason))],
        };
        let message = for_person.as_ref().map(|message| ("systemMessage", json!(message)));
        members.into_iter().chain(message).collect::<Value>().to_string()
    }
}

fn read_server_reference(event: &Value, tool: &str) -> Option<ServerReference> {
    let get_text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
    if let Some(definition) = event.get("mcp_context").filter(|context| context.is_object()) {
        let has_transport = get_text("/mcp_context/command").or(get_text("/mcp_context/url")).is_some();
        let name = get_text("/mcp_context/server_name").filter(|_| !has_transport);
        Some(name.map_or_else(|| ServerReference::Definition(definition.clone()), ServerReference::Name))
    } else if let Some((name, scope)) = get_text("/mcp_server/name").zip(get_text("/mcp_server/source")) {
        Some(ServerReference::Scoped { name, scope })
    } else if is_among(tool, RESOURCE_READERS) {
        Some(get_text("/tool_input/server").map_or(ServerReference::Any, ServerReference::Name))
    } else {
        tool.starts_with("mcp__").then(|| ServerReference::ToolName(tool.to_owned()))
    }
}

/// The folder that a glob lists. It gives only names, so a secret file among its matches is no reason to ask.
fn listed(pattern: &str) -> &str {
    let fixed = pattern.split(['*', '?', '[']).next().unwrap_or_default();
    let (folder, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let may_leave = ["..", ",/", ",~"].iter().any(|way| rest.contains(way));
    if may_leave || folder.matches('{').count() != folder.matches('}').count() { pattern } else { folder }
}

fn patch(text: &str) -> Value {
    let named =
        |marker: &'static str| text.lines().filter_map(move |line| line.trim().strip_prefix(marker)).map(str::trim);
    let [.., deleting] = PATCH_MARKERS;
    let paths: Vec<_> = PATCH_MARKERS.into_iter().flat_map(named).collect();
    json!({"paths": paths, "deletes": named(deleting).next().is_some(), "input": text})
}
