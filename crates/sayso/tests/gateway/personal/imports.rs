//! Which servers `init` starts, imports and reports, and the classes that it proposes.

use serde_json::{Value, json};

use super::home;
use crate::support::binary::{Home, command, run, succeeds};
use crate::support::*;

/// A server entry that creates the file `started` if it is ever run.
fn build_marker_entry(flags: Value) -> Value {
    let mut entry = json!({"command": "touch", "args": ["started"]});
    entry.as_object_mut().unwrap().extend(flags.as_object().cloned().unwrap());
    entry
}

fn write_json(home: &Home, path: &str, content: Value) {
    home.write(path, &content.to_string());
}

#[tokio::test]
async fn init_reports_user_scope_servers_and_imports_them_next() {
    let home = home();
    write_json(&home, ".mcp.json", json!({"mcpServers": {"notes": {"command": STDIO_SERVER}}}));
    write_json(&home, "profile/.claude.json", json!({"mcpServers": {"mail": {"command": STDIO_SERVER}}}));
    home.write(".codex/config.toml", "[mcp_servers]\nwiki.command = 'npx'\nold = { command = 'npx', enabled = false }");
    let run_init = async || {
        let mut init = command(&home, &["init", "--yes"]);
        init.env("CLAUDE_CONFIG_DIR", home.join("profile"));
        let output = run(init, "").await;
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let warnings = run_init().await;
    assert!(warnings.contains("NOT guarded: mail\n") && warnings.contains("NOT guarded: wiki\n"), "{warnings}");
    assert!(!run_init().await.contains("NOT guarded: mail"));
    assert!(home.read("profile/.claude.json").contains("wrap"));
}

#[tokio::test]
async fn init_neither_starts_nor_rewrites_a_disabled_server() {
    let no_flags = || json!({});
    for (file, flags, other_file, other_content) in [
        (".mcp.json", json!({"disabled": true}), "unused.json", no_flags()),
        (".mcp.json", json!({"disabled": "true"}), "unused.json", no_flags()),
        (".mcp.json", json!({"enabled": false}), "unused.json", no_flags()),
        (".mcp.json", json!({"isActive": false}), "unused.json", no_flags()),
        (".mcp.json", no_flags(), ".claude/settings.local.json", json!({"disabledMcpjsonServers": ["off"]})),
        (".mcp.json", no_flags(), ".claude/settings.json", json!({"deniedMcpServers": [{"serverName": "off"}]})),
        (".mcp.json", no_flags(), ".claude.json", json!({"projects": {"HOME": {"disabledMcpServers": ["off"]}}})),
        (".claude.json", no_flags(), ".claude.json", json!({"projects": {"HOME": {"disabledMcpServers": ["off"]}}})),
        (".gemini/settings.json", no_flags(), ".gemini/settings.json", json!({"mcp": {"excluded": ["OFF"]}})),
        (".gemini/settings.json", no_flags(), ".gemini/settings.json", json!({"mcp": {"allowed": ["notes"]}})),
        (".gemini/settings.json", no_flags(), ".gemini/mcp-server-enablement.json", json!({"off": {"enabled": false}})),
    ] {
        let home = home();
        let other_content = other_content.to_string().replace("HOME", home.canonicalize().unwrap().to_str().unwrap());
        home.write(other_file, &other_content);
        let mut content: Value = if file == other_file { other_content.parse().unwrap() } else { json!({}) };
        let entry = build_marker_entry(flags);
        content["mcpServers"] = json!({"notes": {"command": STDIO_SERVER}, "off": entry});
        write_json(&home, file, content);
        succeeds(&home, &format!("init {file} --yes")).await;
        assert!(!home.join("started").exists(), "{entry} with {other_content}");
        assert_eq!(home.read(file).parse::<Value>().unwrap()["mcpServers"]["off"], entry);
    }
}

#[tokio::test]
async fn call_with_an_output_path_needs_approval_after_init_and_after_classify() {
    let home = home();
    let schema = r#"{"type":"object","properties":{"filename":{"description":"File to save the results to"}}}"#;
    let server = std::fs::read_to_string(STDIO_SERVER).unwrap().replace(r#"{"type":"object"}"#, schema);
    home.write("server.sh", &server);
    write_json(&home, ".mcp.json", json!({"mcpServers": {"browser": {"command": "sh", "args": ["server.sh"]}}}));
    let assert_only_the_write_escalates = async || {
        assert!(succeeds(&home, "explain search").await.starts_with("allow"));
        assert!(succeeds(&home, r#"explain search '{"filename": "README.md"}'"#).await.starts_with("escalate"));
    };
    succeeds(&home, "init --yes").await;
    assert_only_the_write_escalates().await;

    let config = home.read(".sayso/sayso.toml");
    let search_line = config.lines().find(|line| line.starts_with("search = ")).unwrap();
    home.write(".sayso/sayso.toml", &config.replace(search_line, "search = { class = 'A1' }"));
    let result = super::Client::start(command(&home, &["connect", "browser"])).call("search", json!({}));
    assert!(result.starts_with("found"), "{result}");
    succeeds(&home, "tools classify --yes").await;
    assert_only_the_write_escalates().await;
}
