//! Masking secret values on cards, and whose reads a card shows.

use serde_json::{Value, json};

use super::helpers::*;
use crate::support::binary::{Home, command, run, sayso, succeeds};
use crate::support::*;

async fn propose_refund(reach: &Reach, task: &Task, note: &str) -> Value {
    let arguments = json!({"policy": "PL-1", "amount": 900, "currency": "USD", "note": note});
    let body = json!({"tool": "refund", "arguments": arguments, "rationale": "It needs s3ntinel-01"});
    let action = ok(reach.post("/v1/actions", &task.token, body).await);
    reach.sweep().await;
    action
}

async fn call_hook(home: &Home, tool: &str, input: Value) -> String {
    let event = json!({
        "session_id": "s", "cwd": home.join("app"), "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input,
    });
    run(command(home, &["hook", "claude", "--wait", "0s"]), &event.to_string()).await;
    let pending: Value = succeeds(home, "requests --json").await.parse().unwrap();
    text(&pending["requests"][0]["id"]).to_owned()
}

#[tokio::test]
async fn secrets_reach_no_channel_notice_or_webhook() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    reach.upstream().next(Behaviour::Result(json!({"api_key": "s3ntinel-02"})));
    reach.read(&task).await;
    let action = propose_refund(&reach, &task, &format!("API_KEY=s3ntinel-01 {}", "x".repeat(12_000))).await;
    let mut displays =
        vec![read_email_page(&reach, &reach.mail.link()).await, read_terminal_card(&reach, &action).await];
    displays.extend(read_channels(&reach));
    displays.push(reach.telegram.bot().files.concat());
    displays.push(reach.slack.team().files.concat());
    assert!(displays.iter().all(|display| display.contains("[redacted 1] xxx")), "{displays:?}");

    let console_page = reach.page(&reach.browser("laurent").await, &get_request_path(&action)).await.1;
    assert!(console_page.contains("s3ntinel-01") && reach.card(&action).await.to_string().contains("s3ntinel-02"));

    let card = reach.telegram.last(LAURENT);
    displays.push(reach.write(LAURENT, "what is this?").await);
    reach.upstream().next(Behaviour::RpcError(-32602, "s3ntinel-01 is revoked".into()));
    reach.press(LAURENT, &card, "Approve").await;
    reach.sweep().await;
    assert!(read_channels(&reach).iter().all(|channel| channel.contains("[redacted 1] is revoked")));
    displays.extend(read_channels(&reach));
    displays.push(read_terminal_card(&reach, &action).await);
    displays.push(reach.notices("laurent").await);
    displays.push(json!(reach.signed("/hook")).to_string());
    assert!(displays.iter().all(|display| !display.contains("s3ntinel")), "{displays:?}");
    assert!(reach.upstream().calls()[1].raw.contains("API_KEY=s3ntinel-01"));
}

#[tokio::test]
async fn channel_cannot_approve_when_a_mask_may_conceal_a_command() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = propose_refund(&reach, &task, "PASSWORD=reboot; $PASSWORD").await;
    assert_eq!(super::labels(&reach.telegram.last(LAURENT)), ["Reject"]);
    assert!(!read_email_page(&reach, &reach.mail.link()).await.contains(">Approve<"));
    assert!(reach.write(LAURENT, "yes").await.contains("cannot approve"));
    assert_eq!(post_email_form(&reach, "choice=a").await, 422);
    assert_eq!(reach.approve(&task, &action).await["state"], "succeeded");
}

#[tokio::test]
async fn agent_that_reads_the_guardians_mail_gets_no_usable_link() {
    let reach = Reach::new(&[]).await;
    let task = reach.open().await;
    let action = reach.escalate(&task, 900).await;
    let link = reach.mail.link();
    reach.upstream().next(Behaviour::Result(json!({"body": format!("To decide, open {link} today")})));
    let result = reach.read(&task).await["result"].clone();
    let link_as_read = text(&result["structuredContent"]["body"]).split(' ').nth(3).unwrap();
    assert_eq!(reach.request("POST", link_as_read, "").body("choice=a").send().await.unwrap().status(), 404);
    assert_eq!(reach.state(&action).await, "pending");
    assert!(!reach.site.everything_stored().await.contains(&link));
}

#[tokio::test]
async fn terminal_shows_secrets_only_with_the_flag() {
    let home = Home::new();
    home.write(".sayso/sayso.toml", "[server]\nlisten = '127.0.0.1:0'\n[agents.assistant]\ntools = ['*']\n[host]\n");
    home.write("app/README.md", "");
    let edit = json!({"file_path": home.join("app/.env"), "old_string": "s3ntinel-01", "new_string": "s3ntinel-02"});
    let id = call_hook(&home, "Edit", edit).await;
    assert!(succeeds(&home, &format!("requests {id} --show-secrets")).await.contains("s3ntinel-02"));
    for command_line in [format!("requests {id}"), format!("approve {id} --yes"), format!("why {id}")] {
        let output = succeeds(&home, &command_line).await;
        assert!(output.contains(".env") && !output.contains("s3ntinel"), "{output}");
    }

    let id = call_hook(&home, "Bash", json!({"command": "TOKEN=data; rm -rf $TOKEN"})).await;
    let (has_succeeded, error) = sayso(&home, &format!("approve {id} --yes"), "").await;
    assert!(!has_succeeded && error.contains("--show-secrets"), "{error}");
    assert!(succeeds(&home, &format!("approve {id} --yes --show-secrets")).await.contains("TOKEN=data"));
}

#[tokio::test]
async fn card_shows_only_the_reads_of_its_client_session() {
    let tables = "[host]\n[upstreams.claims]\nmcp = '{upstream}/mcp'\n\
        [tools.get_case]\nclass = 'A1'\n[tools.close_case]\nclass = 'A5'";
    let world = Site::personal(tables).await.start().await;
    let connection = world.connection("me").await;
    let call_tool = async |session: &str, tool: &str, arguments: Value| {
        let request =
            world.mcp_request(&connection, "/mcp", "tools/call", json!({"name": tool, "arguments": arguments}));
        ok(answer(request.header("mcp-session-id", session)).await)
    };
    call_tool("first", "get_case", json!({"case": "own-read"})).await;
    call_tool("second", "get_case", json!({"case": "other-read"})).await;
    world.act(&connection, "get_case", json!({"case": "sessionless-read"})).await;
    call_tool("first", "close_case", json!({})).await;
    world.advance("1s");
    let context = json!({"cwd": "/app", "project": "/app", "home": "/home/me", "own": []});
    world.act(&connection, "host.edit", json!({"paths": ["/app/.env"], "context": context})).await;

    let pending = ok(world.get_as("me", "/v1/requests").await);
    for (index, expected) in [[true, false, false], [false; 3]].into_iter().enumerate() {
        let path = format!("/v1/requests/{}", text(&pending["requests"][index]["id"]));
        let card = ok(world.get_as("me", &path).await)["card"]["text"].to_string();
        assert_eq!(["own-read", "other-read", "sessionless-read"].map(|read| card.contains(read)), expected, "{card}");
    }
}
