//! The hook is installed where its client reads it, and the agent cannot reach those settings by another path.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{bash, home, hook};
use crate::support::binary::{Home, command, run, sayso, succeeds};

/// Runs `sayso` with `variable` set to the directory `profile`. Returns whether it succeeded, and its standard output.
async fn run_with_profile(home: &Home, variable: &str, arguments: &[&str], input: &str) -> (bool, String) {
    let mut command = command(home, arguments);
    command.env(variable, home.join("app/profile"));
    let output = run(command, input).await;
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

async fn assert_write_is_denied(home: &Home, path: &str) {
    let (_, output) = hook(home, "claude", json!({"tool_name": "Write", "tool_input": {"file_path": path}})).await;
    assert!(output.contains("off limits"), "{path}: {output}");
}

#[tokio::test]
async fn hook_is_installed_verified_and_protected_in_the_configured_directory() {
    for (client, variable, settings_file) in [
        ("claude", "CLAUDE_CONFIG_DIR", "app/profile/settings.json"),
        ("codex", "CODEX_HOME", "app/profile/hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", "app/profile/.gemini/settings.json"),
    ] {
        let home = home();
        succeeds(&home, &format!("hook {client} --install --yes")).await;
        let (is_healthy, report) = run_with_profile(&home, variable, &["doctor"], "").await;
        assert!(!is_healthy && report.contains(variable), "{report}");

        assert!(run_with_profile(&home, variable, &["hook", client, "--install", "--yes"], "").await.0);
        assert!(home.read(settings_file).contains(&format!(" hook {client}")));
        let (is_healthy, report) = run_with_profile(&home, variable, &["doctor"], "").await;
        assert!(is_healthy && report.contains(settings_file), "{report}");

        let event = json!({
            "hook_event_name": "PreToolUse", "cwd": home.join("app"), "tool_name": "Write",
            "tool_input": {"file_path": home.join(settings_file)},
        });
        let (_, output) =
            run_with_profile(&home, variable, &["hook", "claude", "--wait", "0s"], &event.to_string()).await;
        assert!(output.contains("off limits"), "{client}: {output}");
    }
}

#[tokio::test]
async fn install_and_doctor_fail_when_the_client_disables_hooks() {
    for (client, file, content) in [
        ("claude", ".claude/settings.json", r#"{"disableAllHooks": true}"#),
        ("codex", ".codex/config.toml", "[features]\nhooks = false"),
        ("gemini", ".gemini/settings.json", r#"{"hooksConfig": {"enabled": false}}"#),
    ] {
        let home = home();
        home.write(file, content);
        let (is_installed, error) = sayso(&home, &format!("hook {client} --install --yes"), "").await;
        assert!(!is_installed && error.contains("disables the hook"), "{error}");
        assert!(!sayso(&home, "doctor", "").await.0, "{client}");
    }
}

#[tokio::test]
async fn link_targets_of_settings_and_own_files_are_denied() {
    let home = home();
    home.write("app/dotfiles/claude.json", "{}");
    home.write("app/codex/hooks.json", "{}");
    home.write(".gemini/settings.json", "{}");
    home.write(".claude/CLAUDE.md", "");
    home.write(".sayso/data/secrets/other", "");
    symlink("../app/intermediate.json", home.join(".claude/settings.json")).unwrap();
    symlink("dotfiles/claude.json", home.join("app/intermediate.json")).unwrap();
    symlink(home.join("app/codex"), home.join(".codex")).unwrap();
    symlink(home.join("app/config"), home.join("app/.claude")).unwrap();
    symlink(home.join("app/token.txt"), home.join(".sayso/data/secrets/token")).unwrap();
    std::fs::hard_link(home.join(".gemini/settings.json"), home.join("app/gemini.json")).unwrap();
    for path in [
        "dotfiles/claude.json",
        "intermediate.json",
        "codex/hooks.json",
        "codex/config.toml",
        "config/settings.local.json",
        "token.txt",
        "gemini.json",
    ] {
        assert_write_is_denied(&home, path).await;
    }
    for command in ["echo {} > dotfiles/claude.json", "mv dotfiles old", "rm -r dotfiles"] {
        assert!(hook(&home, "claude", bash(command)).await.1.contains("off limits"), "{command}");
    }
    assert_eq!(hook(&home, "claude", bash("touch dotfiles/vimrc")).await.1, "");
}

#[tokio::test]
async fn own_file_is_denied_when_the_project_is_reached_through_a_symlink() {
    let home = home();
    std::fs::rename(home.join("app"), home.join("checkout")).unwrap();
    symlink(home.join("checkout"), home.join("app")).unwrap();
    std::fs::rename(home.join(".sayso/sayso.toml"), home.join("checkout/policy.toml")).unwrap();
    symlink(home.join("checkout/policy.toml"), home.join(".sayso/sayso.toml")).unwrap();
    assert_write_is_denied(&home, "policy.toml").await;
}

#[tokio::test]
async fn custom_settings_file_is_denied() {
    let home = home();
    succeeds(&home, "hook claude --install --yes --settings app/ci.json").await;
    let settings_file = home.join("app/ci.json").display().to_string();
    assert!(home.read("app/ci.json").contains(&format!("--settings {settings_file}")));
    let event = json!({
        "hook_event_name": "PreToolUse", "cwd": home.join("app"), "tool_name": "Write", "tool_input": {"file_path": "ci.json"},
    });
    let hook_command = command(&home, &["hook", "claude", "--wait", "0s", "--settings", &settings_file]);
    assert!(String::from_utf8(run(hook_command, &event.to_string()).await.stdout).unwrap().contains("off limits"));
}
