//! MCP servers over stdio, and what passes through the gateway from them.

use serde_json::{Value, json};

use crate::support::binary::{Home, Running, command, has_processes};
use crate::support::*;

/// An upstream whose tools all read, but for `die`.
fn upstream(name: &str, more: &str) -> String {
    format!(
        "[upstreams.{name}]\ncommand = [{STDIO_SERVER:?}, '--api-key', 'argument-secret']\n\
         env = {{ SCHEME = '{name}', API_TOKEN = 'literal/secret', {more} }}\n\
         defaults.class = 'A1'\ntools.die.class = 'A2'\nresources.class = 'A1'\nprompts.class = 'A1'\n"
    )
}

async fn world_with(upstreams: &str) -> (World, Task) {
    let world = Site::personal(upstreams).await.start().await;
    let task = world.connection("me").await;
    (world, task)
}

fn received(world: &World) -> String {
    std::fs::read_to_string(world.site.folder.path().join("received")).unwrap_or_default()
}

fn said(action: &Value) -> &str {
    text(&action["result"]["content"][0]["text"])
}

#[tokio::test]
async fn both_eras_pass_numbers_and_unknown_fields_unchanged() {
    for (era, more) in [("2025-11-25", ""), ("2026-07-28", "MODERN = '1'")] {
        let (world, task) = world_with(&upstream("one", more)).await;
        let arguments: Value = r#"{"big": 9007199254740993, "price": 10.10, "line": "a\nb"}"#.parse().unwrap();
        let result = &world.mcp(&task, "tools/call", json!({"name": "echo", "arguments": arguments})).await["result"];
        assert_eq!(result["structuredContent"]["params"]["arguments"].to_string(), arguments.to_string());
        assert_eq!(result["unheardOf"].to_string(), "1.10");
        assert_eq!(result["structuredContent"]["params"]["_meta"].to_string().contains(era), era == "2026-07-28");
    }
}

#[tokio::test]
async fn a_child_gets_only_its_environment_and_its_credentials_reach_neither_agent_nor_evidence() {
    let site = Site::personal(&upstream("one", "FROM_FILE = { file = 'key.txt' }, LEVEL = 'information'")).await;
    std::fs::write(site.folder.path().join("key.txt"), "\u{feff}filed-secret\r\n").unwrap();
    let world = site.start().await;
    let action = world.act(&world.connection("me").await, "env", json!({})).await;
    let mut names: Vec<_> = said(&action).split(' ').filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
    names.retain(|name| !["PWD", "OLDPWD", "SHLVL", "_", "HOME"].contains(name));
    names.sort_unstable();
    assert_eq!(names, ["API_TOKEN", "FROM_FILE", "LEVEL", "PATH", "SCHEME"]);
    assert!(said(&action).contains("FROM_FILE=[secret] ") && said(&action).contains("LEVEL=information"));
    let everything = format!("{action}{}", site.everything_stored().await);
    assert!(!["filed-secret", "literal/secret", "argument-secret"].iter().any(|secret| everything.contains(secret)));
    assert!(everything.contains(r#""credential":"environment""#));

    let restarted = world.crash().await;
    assert!(said(&restarted.act(&restarted.connection("me").await, "env", json!({})).await).contains("SCHEME=one"));
}

#[tokio::test]
async fn a_child_that_dies_leaves_its_call_unknown_is_compared_again_and_takes_nothing_else_down() {
    let broken = "[upstreams.missing]\ncommand = ['no-such-program']\ndefaults.class = 'A1'\n";
    let (world, task) = world_with(&(upstream("one", "") + broken)).await;
    std::fs::write(world.site.folder.path().join("search.txt"), "now it says something else").unwrap();
    assert_eq!(world.act(&task, "die", json!({})).await["state"], "unknown");
    assert_eq!(ruling(&world.act(&task, "search", json!({})).await), "deny tool_allowlisted");
    assert_eq!(world.act(&task, "echo", json!({})).await["state"], "succeeded");
    assert_eq!(received(&world).matches(r#""name":"die""#).count(), 1);
    world.gateway.stop().await.unwrap();
    assert!(!has_processes(world.site.folder.path()));
}

#[tokio::test]
async fn path_argument_that_links_to_a_secret_file_needs_approval() {
    let project = tempfile::tempdir().unwrap();
    std::fs::create_dir(project.path().join(".ssh")).unwrap();
    for name in [".env", "plain.txt"] {
        std::fs::write(project.path().join(name), "").unwrap();
    }
    for (target, link) in [(".env", "notes.txt"), (".ssh", "docs"), ("plain.txt", "alias.txt")] {
        std::os::unix::fs::symlink(target, project.path().join(link)).unwrap();
    }
    let (world, task) = world_with(&format!("{}cwd = {:?}\n", upstream("one", ""), project.path())).await;
    let absolute_link = project.path().join("notes.txt").display().to_string();
    for (path, expected) in [
        (absolute_link.as_str(), "escalate class"),
        ("notes.txt", "escalate class"),
        ("docs/new_file", "escalate class"),
        ("alias.txt", "allow"),
    ] {
        assert_eq!(ruling(&world.act(&task, "echo", json!({ "path": path })).await), expected, "{path}");
    }
}

#[tokio::test]
async fn a_large_result_passes_and_one_past_the_limit_fails_alone() {
    let (world, task) = world_with(&upstream("one", "")).await;
    assert_eq!(said(&world.act(&task, "big", json!({"bytes": 3_500_000})).await).len(), 3_500_000);
    assert!(text(&world.act(&task, "big", json!({"bytes": 17 << 20})).await["reason"]).contains("limit of 16 MiB"));
    assert_eq!(said(&world.act(&task, "big", json!({"bytes": 2})).await), "xx");
    assert_eq!(received(&world).matches("\"initialize\"").count(), 1);
}

#[tokio::test]
async fn progress_is_relayed_live_and_cancelling_a_read_reaches_the_upstream_in_both_eras() {
    let (world, task) = world_with(&upstream("one", "")).await;
    let call = json!({"name": "slow", "_meta": {"progressToken": "mine"}});
    let mut events =
        Events::of(world.mcp_request(&task, "/mcp", "tools/call", call.clone()).header("mcp-session-id", "a")).await;
    assert_eq!(events.next().await.unwrap()["params"], json!({"progressToken": "mine", "progress": 1}));
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
    for session in ["b", "a"] {
        world.act(&task, "echo", json!({})).await;
        assert!(!received(&world).contains("notifications/cancelled"), "another client's id 7 is not this one");
        world
            .request("POST", "/mcp", &task.token)
            .header("mcp-session-id", session)
            .json(&cancel)
            .send()
            .await
            .unwrap();
    }
    assert_eq!(events.next().await, None);

    let mut events = Events::of(world.stateless(&task, "tools/call", call, json!({}))).await;
    assert_eq!(events.next().await.unwrap()["method"], "notifications/progress");
    drop(events);
    eventually(async || received(&world).matches("notifications/cancelled").count() == 2).await;
}

#[tokio::test]
async fn an_announced_change_holds_the_tool_and_clients_hear_of_it() {
    let (world, task) = world_with(&upstream("one", "")).await;
    world.gateway.start();
    let wanted = json!({"notifications": {"toolsListChanged": true}});
    let mut modern = Events::of(world.stateless(&task, "subscriptions/listen", wanted, json!({}))).await;
    assert_eq!(modern.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");
    let older = Events::of(world.request("GET", "/mcp", &task.token).header("accept", "text/event-stream")).await;
    std::fs::write(world.site.folder.path().join("search.txt"), "changed").unwrap();
    world.act(&task, "announce", json!({})).await;
    for mut events in [modern, older] {
        assert_eq!(events.next().await.unwrap()["method"], "notifications/tools/list_changed");
    }
    assert!(!world.tool_names(&task, "/mcp").await.contains(&"search".to_owned()));
}

#[tokio::test]
async fn colliding_names_are_distinct_and_a_newcomer_renames_nothing() {
    let (world, task) = world_with(&(upstream("one", "") + &upstream("two", ""))).await;
    let names = world.tool_names(&task, "/mcp").await;
    assert!(
        names.contains(&"one_search".into())
            && names.contains(&"two_search".into())
            && !names.contains(&"search".into())
    );

    let (world, task) = world_with(&upstream("two", "")).await;
    assert_eq!(said(&world.act(&task, "search", json!({})).await), "found by two");
    let long = "a-very.long_name".repeat(5);
    world.apply(&[("# more", &upstream(&format!("'{long}'"), "").replace("''", "'"))]).await;
    assert_eq!(said(&world.act(&task, "search", json!({})).await), "found by two");
    let names = world.tool_names(&task, "/mcp").await;
    assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), 15);
    assert!(names.iter().all(|name| name.len() <= 64 && !name.contains('.')), "{names:?}");

    let view = format!("/mcp/{long}");
    assert!(world.tool_names(&task, &view).await.contains(&"search".into()));
    let found = ok(answer(world.mcp_request(&task, &view, "tools/call", json!({"name": "search"}))).await);
    assert_eq!(said(&found), format!("found by {long}"));
    let nowhere = ok(answer(world.mcp_request(&task, "/mcp/other", "tools/call", json!({"name": "search"}))).await);
    assert!(said(&nowhere).contains("denied"));
}

#[tokio::test]
async fn resources_and_prompts_are_checked_recorded_reads_at_the_upstream_that_has_them() {
    let rule = "[rules.private]\ncedar = 'forbid (principal, action == Action::\"two.read_resource\", resource) \
        when { context.arguments.uri like \"*private*\" };'\n";
    let (world, task) = world_with(&(upstream("one", "") + &upstream("two", "") + rule)).await;
    assert_eq!(world.mcp(&task, "resources/list", json!({})).await["result"]["resources"][1]["uri"], "two://notes");
    let read = world.mcp(&task, "resources/read", json!({"uri": "two://notes"})).await;
    assert_eq!(read["result"]["contents"][0]["text"], "from two");
    let id = text(&read["result"]["_meta"]["dev.sayso/action"]["id"]);
    eventually(async || {
        world.get_as("me", &format!("/v1/why?ref={id}")).await.1["text"].to_string().contains("from two")
    })
    .await;

    let denied = world.mcp(&task, "resources/read", json!({"uri": "two://private"})).await;
    assert!(denied["error"]["data"]["rule"] == "rules" && !received(&world).contains("private"), "{denied}");
    assert_eq!(world.mcp(&task, "resources/read", json!({"uri": "one://missing"})).await["error"]["code"], -32002);
    assert_eq!(world.mcp(&task, "prompts/list", json!({})).await["result"]["prompts"][0]["name"], "one_greet");
    assert!(
        world.mcp(&task, "prompts/get", json!({"name": "two_greet"})).await["result"]
            .to_string()
            .contains("hi from two")
    );

    ok(world.post_as("me", "/v1/agents/resolver/suspend", json!({})).await);
    assert_eq!(world.mcp(&task, "resources/list", json!({})).await["result"]["resources"], json!([]));
    let team = World::new().await;
    assert_eq!(team.mcp(&team.open().await, "resources/list", json!({})).await["error"]["code"], -32601);
}

#[tokio::test]
async fn no_process_outlives_the_gateway_however_it_ends() {
    for signal in ["TERM", "KILL"] {
        let home = Home::new();
        let stubborn = format!("trap '' TERM; echo $$ >> pids; {STDIO_SERVER}; sleep 600");
        home.write(
            "sayso.toml",
            &format!("server.listen = '127.0.0.1:0'\n[upstreams.one]\ncommand = ['sh', '-c', {stubborn:?}]"),
        );
        let mut server = Running(command(&home, &["serve"]).spawn().unwrap());
        eventually(async || std::fs::read_to_string(home.join("data/serving.json")).is_ok_and(|text| !text.is_empty()))
            .await;
        assert!(has_processes(&home));
        std::process::Command::new("sh").args(["-c", &format!("kill -s {signal} {}", server.0.id())]).status().unwrap();
        eventually(async || server.0.try_wait().unwrap().is_some() && !has_processes(&home)).await;
    }
}
