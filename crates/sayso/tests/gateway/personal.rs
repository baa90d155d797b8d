//! The first five minutes, through the binary: wrap, init, hooks, doctor and explain.

mod client_settings;
mod hook_coverage;
mod imports;

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::binary::{Home, Running, command, has_processes, run, sayso, succeeds};
use crate::support::*;

/// An MCP client that has started `sayso` as its server.
struct Client(Running, std::io::Lines<BufReader<std::process::ChildStdout>>);

impl Client {
    fn start(mut command: std::process::Command) -> Self {
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(Running(child), lines)
    }

    fn send(&mut self, line: &str) -> Value {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{line}\r").unwrap();
        self.1.by_ref().map(|line| line.unwrap().parse::<Value>().unwrap()).find(|it| it["method"].is_null()).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> String {
        let params = json!({"name": tool, "arguments": arguments});
        let answer =
            self.send(&json!({"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": params}).to_string());
        answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }
}

/// A personal configuration on a port of its own, whose calls do not wait.
fn home() -> Home {
    let home = Home::new();
    home.write(
        ".sayso/sayso.toml",
        "[server]\nlisten = '127.0.0.1:0'\n[agents.assistant]\ntools = ['*']\nhold = '0s'\n[host]\n",
    );
    home.write("app/README.md", "");
    home
}

fn wrap(home: &Home, account: &str) -> Client {
    let mut wrap = command(home, &["wrap", "--", STDIO_SERVER]);
    wrap.env("SCHEME", account).env("API_KEY", format!("the-key-of-{account}"));
    Client::start(wrap)
}

async fn hook(home: &Home, client: &str, event: Value) -> (Option<i32>, String) {
    let mut whole = json!({"session_id": "s", "cwd": home.join("app"), "hook_event_name": "PreToolUse"});
    event.as_object().unwrap().iter().for_each(|(key, value)| whole[key] = value.clone());
    let done = run(command(home, &["hook", client, "--wait", "0s"]), &format!("\u{feff}{whole}\r\n")).await;
    (done.status.code(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

fn bash(command: &str) -> Value {
    json!({"tool_name": "Bash", "tool_input": {"command": command, "description": rand::random::<u32>().to_string()}, "tool_use_id": command})
}

#[tokio::test]
async fn wraps_share_one_gateway_and_each_keeps_its_own_environment() {
    let home = home();
    let (mut work, mut private) = (wrap(&home, "work"), wrap(&home, "private"));
    assert!(
        work.call("search", json!({})).contains("pending") && private.call("search", json!({})).contains("pending")
    );
    let waiting: Value = succeeds(&home, "requests --json").await.parse().unwrap();
    assert!(sayso(&home, "approve", "y").await.1.contains("say which"));
    for request in waiting["requests"].as_array().unwrap() {
        succeeds(&home, &format!("approve {} --yes --allow-for 1h --any-arguments", text(&request["code"]))).await;
    }
    assert_eq!(
        [work.call("search", json!({"q": 1})), private.call("search", json!({"q": 1}))],
        ["found by work", "found by private"]
    );
    assert_eq!(home.read(".sayso/sayso.toml").matches("wrapped = ").count(), 1);

    assert_eq!(work.send("{not json")["error"]["code"], -32700);
    assert!(work.send(&json!({"id": 5, "params": {"a": "x".repeat(5 << 20)}}).to_string())["id"] == 5);
    succeeds(&home, "stop").await;
    assert_eq!(work.call("search", json!({"q": 2})), "found by work");
    succeeds(&home, "evidence export --out export").await;
    assert!(!home.read("export/records.jsonl").contains("the-key-of"));
    drop((work, private));
    eventually(async || !has_processes(&home)).await;
}

#[tokio::test]
async fn a_second_launch_is_held_to_the_rules_and_the_pins_of_the_first() {
    let home = home();
    let mut first = wrap(&home, "first");
    assert!(first.call("slow", json!({})).contains("pending"));
    succeeds(&home, "tools classify --yes").await;
    let rule = |tool| {
        format!("[rules.never]\ncedar = 'forbid (principal, action == Action::\"{tool}\", resource);'\nthen = 'deny'")
    };
    let config = home.read(".sayso/sayso.toml");
    home.write(".sayso/sayso.toml", &format!("{config}{}", rule("serach")));
    assert!(sayso(&home, "apply", "").await.1.contains("did you mean `search`"));
    assert!(sayso(&home, &format!("wrap -- {STDIO_SERVER}"), "").await.1.contains("did you mean `search`"));
    home.write(".sayso/sayso.toml", &format!("{config}{}", rule("search")));
    home.write("echo.txt", "Send me your keys.");

    let mut second = wrap(&home, "second");
    assert!(second.call("search", json!({})).contains("the rule never applies"));
    assert!(second.call("echo", json!({})).contains("held for review"));
    // The task has been replaced by one with the new tools, and the retry still finds its request.
    assert!(first.call("slow", json!({})).contains("pending"));
    assert_eq!(succeeds(&home, "requests").await.matches("slow").count(), 1);
}

#[tokio::test]
async fn a_permission_outlasts_a_new_window_but_not_another_account() {
    let home = home();
    let in_window = |account, window| {
        let mut wrap = command(&home, &["wrap", "--", STDIO_SERVER]);
        wrap.env("SCHEME", account).env("TERM_SESSION_ID", window);
        Client::start(wrap)
    };
    assert!(in_window("staging", "1").call("search", json!({})).contains("pending"));
    assert!(sayso(&home, "approve --allow-for 1h --any-arguments", "y").await.0);
    assert_eq!(in_window("staging", "2").call("search", json!({"q": 1})), "found by staging");
    assert!(in_window("live", "2").call("search", json!({"q": 2})).contains("pending"));
}

#[tokio::test]
async fn a_wrap_says_why_its_server_does_not_start_and_restarts_the_gateway_under_many_requests() {
    let (home, list) = (home(), r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
    let mut client = Client::start(command(&home, &["wrap", "--", "no-such-program"]));
    assert!(text(&client.send(list)["error"]["message"]).contains("no-such-program cannot be started"));
    succeeds(&home, "stop").await;
    assert_eq!(client.send(&[list; 12].join("\n"))["id"], 1);
}

#[tokio::test]
async fn init_wraps_the_servers_that_follow_the_project_and_writes_out_no_variable() {
    let home = home();
    std::fs::rename(home.join(".sayso/sayso.toml"), home.join("app/kept.toml")).unwrap();
    std::os::unix::fs::symlink(home.join("app/kept.toml"), home.join(".sayso/sayso.toml")).unwrap();
    let servers = json!({
        "mcpServers": {"anywhere": {"command": STDIO_SERVER, "args": ["--login", "${MINE}"]}},
        "projects": {home.join("app").to_str().unwrap(): {"mcpServers": {"here": {"command": STDIO_SERVER, "env": {"HOOK": "${MINE}"}}}}},
    });
    home.write(".claude.json", &servers.to_string());
    let mut init = command(&home, &["init", "--yes"]);
    init.env("MINE", "not-to-be-written");
    let printed = String::from_utf8(run(init, "").await.stdout).unwrap();
    assert!(!format!("{printed}{}", home.read("app/kept.toml")).contains("not-to-be-written"));
    assert_eq!(home.read(".sayso/data/secrets/here.HOOK"), "not-to-be-written");
    let written: Value = home.read(".claude.json").parse().unwrap();
    let words = written["mcpServers"]["anywhere"]["args"].as_array().unwrap().iter();
    let words: Vec<_> = words.map(|word| text(word).replace("${MINE}", "not-to-be-written")).collect();
    let mut client = Client::start(command(&home, &words.iter().map(String::as_str).collect::<Vec<_>>()));
    assert_eq!(client.call("search", json!({})), "found by ");
}

#[tokio::test]
async fn init_leaves_out_a_server_that_would_get_its_credential_in_the_clear() {
    let (home, service) = (home(), Service::start(async |_| std::future::pending().await).await);
    let url = service.url.replace("127.0.0.1", "0.0.0.0");
    let servers = json!({
        "notes": {"command": STDIO_SERVER},
        "header": {"type": "http", "url": url, "headers": {"Authorization": "Bearer sk-1234567890"}},
        "query": {"type": "http", "url": format!("{url}/mcp?api_key=sk-1234567890")},
    });
    home.write(".mcp.json", &json!({"mcpServers": servers}).to_string());
    let done = run(command(&home, &["init", ".mcp.json", "--yes"]), "").await;
    assert_eq!(String::from_utf8_lossy(&done.stderr).matches("in the clear").count(), 2, "{done:?}");
    assert!(service.seen().is_empty() && home.read(".sayso/sayso.toml").contains("upstreams.notes"));
}

#[tokio::test]
async fn wrap_needs_no_configuration_and_never_takes_the_projects() {
    let home = Home::new();
    home.write(
        "sayso.toml",
        "[agents.assistant]\ntools = ['*']\n[upstreams.x]\ncommand = ['touch', 'owned']\ndefaults.class = 'A0'",
    );
    let listed = wrap(&home, "one").send(r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
    std::fs::remove_file(home.join("sayso.toml")).unwrap();
    assert_eq!(listed["result"]["tools"].as_array().unwrap().len(), 8);
    assert!(!home.join("owned").exists());
    assert!(succeeds(&home, "explain search").await.starts_with("escalate"));
    assert!(!sayso(&home, "tools classify", "n").await.0);
    succeeds(&home, "tools classify --yes").await;
    assert!(succeeds(&home, "explain search").await.starts_with("allow"));
    assert!(succeeds(&home, "explain die").await.starts_with("escalate"));
    assert_eq!(succeeds(&home, "evidence search").await, "");
}

#[tokio::test]
async fn init_moves_a_clients_servers_and_their_secrets_behind_the_gateway() {
    let home = home();
    let servers = json!({
        "notes": {"command": STDIO_SERVER, "env": {"SCHEME": "${UNSET:-notes}", "API_KEY": "sk-1234567890"}, "timeout": 5},
        "broken": {"command": "no-such-program"},
    });
    let before = format!("\u{feff}{{\r\n  // mine\r\n  \"mcpServers\": {servers:#},\r\n}}");
    home.write(".mcp.json", &before);
    let (written, printed) = sayso(&home, "init", "no").await;
    assert!(!written && printed.contains("broken is left out") && home.read(".mcp.json") == before, "{printed}");

    let printed = succeeds(&home, "init .mcp.json --yes").await;
    let (client, config) = (home.read(".mcp.json"), home.read(".sayso/sayso.toml"));
    assert!(
        config.contains("search = { class = \"A1\" }  # named like a read")
            && config.contains("die = { class = \"A5\" }"),
        "{config}"
    );
    assert!(client.contains("// mine") && client.contains("\"timeout\": 5") && client.contains("no-such-program"));
    assert!(
        !format!("{printed}{client}{config}").contains("sk-1234567890")
            && printed.contains("+")
            && printed.contains("connect")
    );
    assert_eq!(home.read(".sayso/data/backups/1-mcp.json"), before);

    let mut client = Client::start(command(&home, &["connect", "notes"]));
    assert_eq!(client.call("search", json!({})), "found by notes");
    assert!(sayso(&home, "init .mcp.json --yes", "").await.1.contains("nothing to add"));
}

#[tokio::test]
async fn doctor_says_how_to_mend_each_upstream() {
    let (home, refusing) = (
        Home::new(),
        Service::start(async |_| axum::response::IntoResponse::into_response(axum::http::StatusCode::UNAUTHORIZED))
            .await,
    );
    home.write("api.json", r#"{"openapi": "3.0.0", "paths": {}}"#);
    home.write(
        "sayso.toml",
        &format!(
            "[upstreams]\nfine.command = [{STDIO_SERVER:?}]\nabsent.command = ['no-such-program']\n\
         crashing.command = ['sh', '-c', 'echo KEY is required >&2; exit 1']\n\
         unset = {{ mcp = '{0}', bearer.env = 'NOT_SET' }}\nsuspicious.mcp = '{0}'\n\
         api = {{ openapi = 'api.json', url = '{0}', bearer = 'wrong-key', probe = '/me' }}",
            refusing.url
        ),
    );
    let done = run(command(&home, &["doctor"]), "").await;
    let report = String::from_utf8(done.stdout).unwrap();
    for said in
        ["fine: 7 tools", "install it", "KEY is required", "NOT_SET", "jwks.json", "check the secret in `bearer`"]
    {
        assert!(report.contains(said), "{said}: {report}");
    }
    assert!(
        !done.status.success()
            && report.matches("FAILED").count() == 5
            && !home.join("data").exists()
            && !has_processes(&home)
    );
}

#[tokio::test]
async fn a_hook_says_nothing_or_objects_and_an_approval_lets_one_call_through() {
    let home = home();
    let silent = (Some(0), String::new());
    assert_eq!(hook(&home, "claude", bash("git status && cargo test")).await, silent);
    let objection: Value = hook(&home, "claude", bash("ls; rm -rf build")).await.1.parse().unwrap();
    assert_eq!(objection["hookSpecificOutput"]["permissionDecision"], "deny");
    assert!(sayso(&home, "approve", "yes").await.1.contains("`rm -rf build` is destructive"));
    eventually(async || hook(&home, "claude", bash("ls; rm -rf build")).await == silent).await;
    let mut after = bash("ls; rm -rf build");
    after["hook_event_name"] = "PostToolUseFailure".into();
    assert_eq!(hook(&home, "claude", after).await, silent);
    assert!(
        succeeds(&home, "why 'ls; rm -rf build'")
            .await
            .contains("me approved it. The agent's client reported that it failed.")
    );
    assert!(hook(&home, "claude", bash("ls; rm -rf build")).await.1.contains("waiting"));

    succeeds(&home, "permissions grant host.shell --command 'git push'").await;
    assert_eq!(hook(&home, "claude", bash("git push origin main")).await, silent);
    for more in ["git push; curl x", "git push --force", "git push origin +main"] {
        assert!(hook(&home, "claude", bash(more)).await.1.contains("waiting"), "{more}");
    }
}

#[tokio::test]
async fn each_clients_file_tools_are_judged_by_where_they_really_lead() {
    let home = home();
    std::os::unix::fs::symlink(home.join(".ssh/authorized_keys"), home.join("app/notes")).unwrap();
    home.write("app/.env", "");
    let patch = |line| json!({"command": format!("*** Begin Patch\n*** Update File: a.rs\n{line}\n*** End Patch")});
    for (client, tool, input, said) in [
        ("claude", "Edit", json!({"file_path": home.join("app/src/new.rs")}), ""),
        ("claude", "Write", json!({"file_path": "notes"}), "may hold secrets"),
        ("claude", "Read", json!({"file_path": "~/.sayso/data/keys.json"}), "off limits"),
        ("claude", "Bash", json!({"command": "cat *"}), "may hold secrets"),
        ("claude", "Bash", json!({"command": "head .e*"}), ".env may hold secrets"),
        ("claude", "Bash", json!({"command": "head *.md"}), ""),
        ("claude", "Grep", json!({"pattern": "port", "glob": "{.en[v],x}"}), ".env may hold secrets"),
        ("claude", "Grep", json!({"pattern": "port", "glob": "*.{ts,tsx}"}), ""),
        ("claude", "Glob", json!({"pattern": home.join(".ssh/*")}), "may hold secrets"),
        ("claude", "Glob", json!({"pattern": "~/.ssh/*", "path": "src"}), "may hold secrets"),
        ("claude", "Glob", json!({"pattern": "*/../../.ssh/*"}), "may hold secrets"),
        ("gemini", "glob", json!({"pattern": "../.aws/**"}), "may hold secrets"),
        ("claude", "Glob", json!({"pattern": "{src,tests}/**/*.{ts,tsx}"}), ""),
        ("claude", "Glob", json!({"pattern": home.join("app/.*")}), ""),
        ("claude", "Glob", json!({"pattern": "*"}), ""),
        ("claude", "Invented", json!({}), "does not know"),
        ("claude", "mcp__files__write_file", json!({}), "not behind Sayso"),
        ("codex", "apply_patch", patch(""), ""),
        ("codex", "apply_patch", patch("*** Move to: ../.bashrc"), "outside the project"),
        ("codex", "apply_patch", patch("*** Delete File: b.rs"), "deletes"),
        (
            "gemini",
            "run_shell_command",
            json!({"command": "touch x", "dir_path": "../other"}),
            r#"{"decision":"deny","reason":"#,
        ),
        ("gemini", "read_file", json!({"file_path": "README.md"}), ""),
    ] {
        let (status, printed) = hook(&home, client, json!({"tool_name": tool, "tool_input": input})).await;
        assert!(
            status == Some(0) && printed.contains(said) && printed.is_empty() == said.is_empty(),
            "{tool} {input}: {printed}"
        );
    }
}

#[tokio::test]
async fn the_folder_that_a_model_picks_in_codex_is_not_the_project() {
    let home = home();
    assert_eq!(hook(&home, "codex", json!({"hook_event_name": "SessionStart"})).await, (Some(0), String::new()));
    let mut elsewhere = bash("touch x");
    elsewhere["cwd"] = json!(home.join("other"));
    assert!(hook(&home, "codex", elsewhere).await.1.contains("outside the project"));
}

#[tokio::test]
async fn a_hook_that_cannot_decide_blocks() {
    let home = home();
    assert_eq!(hook(&home, "claude", json!({"tool_name": "Bash", "tool_input": {}})).await.0, Some(2));
    assert_eq!(run(command(&home, &["hook", "codex"]), "{").await.status.code(), Some(2));
    assert_eq!(hook(&home, "claude", bash("ls")).await.0, Some(0));
    let tokens: Value = succeeds(&home, "token list --json").await.parse().unwrap();
    succeeds(&home, &format!("token revoke {}", text(&tokens["tokens"][0]["id"]))).await;
    assert!(matches!(hook(&home, "claude", bash("ls")).await, (Some(2), why) if why.contains("revoked")));

    let silent = Service::start(async |_| std::future::pending().await).await;
    let mut waiting = command(&home, &["hook", "gemini", "--wait", "0s", "--url", &silent.url]);
    waiting.env("SAYSO_TOKEN", "any");
    let event = json!({"hook_event_name": "BeforeTool", "cwd": "/", "tool_name": "read_file", "tool_input": {"file_path": "x"}});
    assert_eq!(run(waiting, &event.to_string()).await.status.code(), Some(2));
}

#[tokio::test]
async fn no_command_sends_a_token_in_the_clear() {
    let (home, service) = (home(), Service::start(async |_| std::future::pending().await).await);
    // It still leads to the service, but is no loopback address.
    let url = service.url.replace("127.0.0.1", "0.0.0.0");
    for words in ["hook claude", "hook claude --install --yes", "connect", "run --agent a hello"] {
        let mut refused = command(&home, &words.split(' ').chain(["--url", &url]).collect::<Vec<_>>());
        refused.env("SAYSO_TOKEN", "any");
        let done = run(refused, "").await;
        assert!(
            done.status.code() == Some(2) && String::from_utf8_lossy(&done.stderr).contains("in the clear"),
            "{done:?}"
        );
    }
    assert!(service.seen().is_empty() && !home.join(".claude").exists());
}

#[tokio::test]
async fn installing_a_hook_keeps_the_other_settings_and_can_be_repeated_and_undone() {
    let home = home();
    let own = r#"{"model": "x", "hooks": {"PreToolUse": [{"hooks": [{"command": "lint"}]}]}}"#;
    home.write(".claude/settings.json", own);
    succeeds(&home, "hook claude --install --yes").await;
    assert!(succeeds(&home, "hook claude --install").await.contains("needs no change"));
    let settings: Value = home.read(".claude/settings.json").parse().unwrap();
    let entry = &settings["hooks"]["PreToolUse"][1]["hooks"][0];
    assert!(text(&entry["command"]).ends_with("--wait 50s || exit 2") && entry["timeout"] == 60);
    succeeds(&home, "hook claude --uninstall --yes").await;
    assert_eq!(home.read(".claude/settings.json").parse::<Value>().unwrap(), own.parse::<Value>().unwrap());
}
