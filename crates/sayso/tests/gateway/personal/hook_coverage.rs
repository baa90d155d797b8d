//! The hook asks about MCP servers outside Sayso, remote sub-agents, and searches that reach secret files.

use serde_json::{Value, json};

use super::{bash, home, hook};
use crate::support::binary::{Home, succeeds};

async fn assert_decision(home: &Home, client: &str, event: Value, expects_request: bool) {
    let (status, output) = hook(home, client, event.clone()).await;
    let is_expected = if expects_request { output.contains("waiting") } else { output.is_empty() };
    assert!(status == Some(0) && is_expected, "{client} {event}: {output}");
}

#[tokio::test]
async fn mcp_tool_asks_unless_its_server_is_behind_sayso() {
    let home = home();
    let guarded = json!({"command": env!("CARGO_BIN_EXE_sayso"), "args": ["connect", "notes"]});
    let direct = json!({"command": "npx", "args": ["server"]});
    let impostor = json!({"command": "./sayso", "args": ["connect"]});
    let project_servers = json!({"my.notes": guarded, "shadowed": direct, "impostor": impostor});
    home.write("app/.mcp.json", &json!({"mcpServers": project_servers}).to_string());
    home.write(".claude.json", &json!({"mcpServers": {"mail": direct, "shadowed": guarded}}).to_string());
    home.write(
        ".codex/config.toml",
        "[mcp_servers]\nmy-notes = { command = 'sayso', args = ['wrap'] }\nmail.command = 'npx'",
    );
    let build_scoped_call =
        |source| json!({"tool_name": "mcp__shadowed__get", "mcp_server": {"name": "shadowed", "source": source}});
    let build_resource_read = |server| json!({"tool_name": "ReadMcpResourceTool", "tool_input": {"server": server}});
    for (client, event, expects_request) in [
        ("claude", json!({"tool_name": "mcp__my_notes__search"}), false),
        ("claude", json!({"tool_name": "mcp__mail__send"}), true),
        ("claude", json!({"tool_name": "mcp__shadowed__send"}), true),
        ("claude", json!({"tool_name": "mcp__impostor__send"}), true),
        ("claude", build_scoped_call("user"), false),
        ("claude", build_scoped_call("plugin"), true),
        ("claude", build_resource_read("my.notes"), false),
        ("claude", build_resource_read("mail"), true),
        ("codex", json!({"tool_name": "mcp__my_notes__search"}), false),
        ("codex", json!({"tool_name": "mcp__mail__draft"}), true),
        ("gemini", json!({"tool_name": "mcp_notes_search", "mcp_context": guarded}), false),
        ("gemini", json!({"tool_name": "mcp_mail_send", "mcp_context": direct}), true),
    ] {
        assert_decision(&home, client, event, expects_request).await;
    }
    succeeds(&home, "permissions grant host.other --is name=mcp__mail__list").await;
    assert_decision(&home, "claude", json!({"tool_name": "mcp__mail__list"}), false).await;
    let read_of_keys = json!({"tool_name": "mcp__mail__list", "tool_input": {"path": "~/.sayso/data/keys.json"}});
    assert!(hook(&home, "claude", read_of_keys).await.1.contains("off limits"));
}

#[tokio::test]
async fn remote_subagent_asks_and_local_subagent_does_not() {
    let home = home();
    home.write("app/.claude/agents/cloud.md", "---\nname: cloud\nisolation: remote\n---\n");
    home.write("app/.gemini/agents/reviewer.md", "---\r\nname: reviewer\r\ndescription: Reviews\r\n---\r\n");
    home.write(".gemini/agents/list.md", "---\n- name: generalist\n  agent_card_url: https://agents.test\n---\n");
    for (client, tool, input, expects_request) in [
        ("claude", "Agent", json!({"subagent_type": "Explore"}), false),
        ("claude", "Agent", json!({"isolation": "worktree"}), false),
        ("claude", "Agent", json!({"isolation": "remote"}), true),
        ("claude", "Task", json!({"subagent_type": "cloud"}), true),
        ("gemini", "invoke_agent", json!({"agent_name": "codebase_investigator"}), false),
        ("gemini", "invoke_agent", json!({"agent_name": "reviewer"}), false),
        ("gemini", "invoke_agent", json!({"agent_name": "generalist"}), true),
        ("gemini", "invoke_agent", json!({"agent_name": "unknown"}), true),
    ] {
        assert_decision(&home, client, json!({"tool_name": tool, "tool_input": input}), expects_request).await;
    }
}

#[tokio::test]
async fn search_asks_when_it_would_read_a_secret_file() {
    let home = home();
    home.write("app/.git/HEAD", "");
    home.write("app/.gitignore", ".env.local\nvendor/");
    home.write("app/api/config/.env.local", "PORT=80");
    home.write("app/deploy/prod.tfvars", "region = 'eu'");
    home.write("app/vendor/library/credentials.json", "{}");
    for (client, tool, input, expects_request) in [
        ("claude", "Grep", json!({"pattern": "port", "glob": ".env,*.md"}), true),
        ("claude", "Grep", json!({"pattern": "port", "glob": "*.md .env"}), true),
        ("claude", "Grep", json!({"pattern": "port", "glob": "*.local"}), true),
        ("claude", "Grep", json!({"pattern": "port", "glob": "**/.e??.*", "path": "api"}), true),
        ("claude", "Grep", json!({"pattern": "port", "glob": "*.{md,json},!.env"}), false),
        ("claude", "Grep", json!({"pattern": "reg.on", "output_mode": "content"}), true),
        ("claude", "Grep", json!({"pattern": "port", "output_mode": "content"}), false),
        ("gemini", "grep_search", json!({"pattern": "port", "no_ignore": true}), true),
        ("gemini", "grep_search", json!({"pattern": "port", "include_pattern": "*.local"}), true),
        ("gemini", "read_many_files", json!({"include": ["deploy/"]}), true),
        ("gemini", "read_many_files", json!({"include": ["**/*.md"]}), false),
    ] {
        assert_decision(&home, client, json!({"tool_name": tool, "tool_input": input}), expects_request).await;
    }
    assert_decision(&home, "claude", bash("rg port -g '{.env,*.md}'"), true).await;
}

#[tokio::test]
async fn permission_for_a_deletion_does_not_cover_more_operands() {
    let home = home();
    assert_decision(&home, "claude", bash("ls"), false).await;
    succeeds(&home, "permissions grant host.shell --command 'rm -rf dist'").await;
    assert_decision(&home, "claude", bash("rm -rf dist"), false).await;
    assert_decision(&home, "claude", bash("rm -rf dist data"), true).await;
}
