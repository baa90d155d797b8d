//! What is particular to each channel's transport.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

use crate::support::binary::Running;
use crate::support::*;

#[tokio::test]
async fn a_cluster_has_one_poller_and_another_takes_over() {
    let reach = Reach::new(&[("webhook_secret = 'the-telegram-secret'", "")]).await;
    reach.telegram.bot().webhook = json!({"url": "http://127.0.0.1:0/channels/telegram"});
    reach.sweep().await;
    let other = reach.site.start().await;
    [&reach.world, &other].iter().for_each(|node| node.gateway.start());
    let task = other.open().await;
    for (calls, amount) in [(1, 600), (2, 700)] {
        other.refund(&task, amount).await;
        eventually(async || reach.telegram.chat(LAURENT).len() == calls).await;
        reach.telegram.queue(reach.telegram.pressing(LAURENT, &reach.telegram.last(LAURENT), "Approve"));
        eventually(async || reach.upstream().count() == calls && reach.telegram.bot().unconfirmed.is_empty()).await;
        eventually(async || reach.telegram.bot().toasts.len() == calls).await;
        if calls == 1 {
            assert_eq!(reach.telegram.bot().conflicts, 0);
            reach.gateway.stop().await.unwrap();
        }
    }
    assert!(reach.telegram.bot().toasts.iter().all(|toast| toast.starts_with("Approved")));
}

#[tokio::test]
async fn a_request_without_its_channels_signature_is_not_heard() {
    let reach = Reach::new(&[]).await;
    reach.gateway.start();
    eventually(async || reach.telegram.bot().webhook["secret_token"] == "the-telegram-secret").await;
    let action = reach.refund(&reach.open().await, 900).await;
    eventually(async || recorded(&reach.site, "displayed").await.len() == 4).await;
    let signed =
        || [reach.as_slack(&reach, &reach.slack.writing(SLACK_ID, "no")), reach.as_bridge(&reach, PHONE, "no")];
    for request in signed() {
        let body =
            String::from_utf8(request.try_clone().unwrap().build().unwrap().body().unwrap().as_bytes().unwrap().into());
        assert_eq!(answer(request.body(body.unwrap().replace("\"no\"", "\"yes\""))).await.0, 401);
    }
    let old = signed();
    reach.advance("301s");
    for request in old {
        assert_eq!(answer(request).await.0, 401);
    }
    for (channel, secret) in [("telegram", "the-telegram-secreT"), ("telegram", ""), ("email", ""), ("pigeon", "")] {
        let request =
            reach.request("POST", &format!("/channels/{channel}"), "").json(&reach.telegram.writing(LAURENT, "yes"));
        assert_eq!(answer(request.header("x-telegram-bot-api-secret-token", secret)).await.0, 401);
    }
    let challenge = json!({"type": "url_verification", "challenge": "c1"});
    assert_eq!(ok(answer(reach.as_slack(&reach, &challenge)).await)["challenge"], "c1");
    assert_eq!(reach.state(&action).await, "pending");
    ok(answer(reach.as_bridge(&reach, "+33 6 12 34 56 78", "Yes")).await);
    assert_eq!(reach.state(&action).await, "approved");
}

#[tokio::test]
async fn a_bridge_is_sent_nothing_in_the_clear() {
    let reach = Reach::new(&[]).await;
    let own = format!("{}/sms", reach.bridge.url);
    let channels = reach.bundle(&[(&own, &own.replace("127.0.0.1", "0.0.0.0"))]).channels;
    let examined = reach.gateway.examine_channel(&channels, sayso_core::request::Via::Bridge).await;
    assert!(examined.unwrap_err().contains("in the clear"));
}

#[tokio::test]
async fn a_text_that_does_not_say_when_it_was_written_needs_a_code() {
    let reach = Reach::new(&[]).await;
    let action = reach.escalate(&reach.open().await, 900).await;
    reach.advance("1s");
    for (words, state) in [("yes".to_owned(), "pending"), (format!("{} yes", reach.code(&action).await), "approved")] {
        ok(answer(reach.bridging(&reach, &json!({"from": PHONE, "text": words}))).await);
        assert_eq!(reach.state(&action).await, state);
    }
}

#[tokio::test]
async fn slack_is_acknowledged_while_its_update_hangs_and_a_double_click_decides_once() {
    let reach = Reach::new(&[("signing_secret = 'the-slack-secret'", "app_token = 'xapp-1'")]).await;
    let slow = CancellationToken::new();
    reach.slack.team().slow_updates = Some(slow.clone());
    reach.gateway.start();
    let mut socket = reach.slack.next_socket().await;
    socket.send(Message::text(json!({"type": "disconnect", "reason": "refresh_requested"}).to_string())).await.unwrap();
    let mut socket = reach.slack.next_socket().await;
    let task = reach.open().await;
    reach.refund(&task, 900).await;
    eventually(async || recorded(&reach.site, "displayed").await.len() == 4).await;
    let (card, click) = (reach.slack.last(), reach.slack.clicking(SLACK_ID, &reach.slack.last(), "Approve"));
    for (id, payload) in [("e1", &click), ("e2", &click), ("e3", &reach.slack.clicking(SLACK_ID, &card, "Reject"))] {
        socket
            .send(Message::text(json!({"envelope_id": id, "type": "interactive", "payload": payload}).to_string()))
            .await
            .unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap().into_text().unwrap(), json!({"envelope_id": id}).to_string());
    }
    eventually(async || {
        reach.upstream().count() == 1 && text(&reach.slack.last()["text"]).contains("already resolved")
    })
    .await;
    assert_eq!(recorded(&reach.site, "resolved").await.len(), 1);
    assert_eq!(reach.slack.team().messages.len(), 2);
    slow.cancel();
    eventually(async || !reach.slack.team().messages[0].to_string().contains("button")).await;
}

#[tokio::test]
async fn slack_is_asked_to_repeat_a_message_that_is_not_stored_in_time() {
    let reach = Reach::new(&[]).await;
    let action = reach.escalate(&reach.open().await, 900).await;
    let message = reach.slack.writing(SLACK_ID, &format!("{} yes", reach.code(&action).await));
    reach.disk.delay_next(Duration::from_secs(3));
    reach.disk.plan(0, Fault { lands: false, fatal: false });
    assert_eq!(answer(reach.as_slack(&reach, &message)).await.0, 503);
    eventually(async || answer(reach.as_slack(&reach, &message)).await.0 == 200).await;
    assert_eq!(reach.state(&action).await, "approved");
}

#[tokio::test]
async fn a_webhook_hears_of_requests_and_outcomes_until_it_takes_them() {
    let failed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let flaky = Service::start(move |_| {
        let status = if failed.swap(true, std::sync::atomic::Ordering::SeqCst) {
            StatusCode::NO_CONTENT
        } else {
            StatusCode::FOUND
        };
        async move { status.into_response() }
    });
    let (flaky, reach) = (flaky.await, Reach::new(&[]).await);
    let secret = reach.site.text.rsplit_once("secret = ").unwrap().1.lines().next().unwrap().to_owned();
    reach.apply(&[("# more", &format!("[webhooks.flaky]\nurl = '{}'\nsecret = {secret}", flaky.url))]).await;
    let task = reach.open().await;
    reach.read(&task).await;
    let action = reach.escalate(&task, 900).await;
    reach.advance("1s");
    reach.approve(&task, &action).await;
    let heard = reach.signed("/hook");
    let told: Vec<_> = heard.iter().map(|it| format!("{} {}", text(&it["type"]), text(&it["data"]["state"]))).collect();
    assert_eq!(told, ["request.created pending", "request.resolved approved", "action.ended succeeded"]);
    assert!(heard.iter().all(|it| it["data"]["action"] == action["id"] && !it.to_string().contains("PL-99312")));
    let seen = flaky.seen();
    assert!(
        seen.len() == 4 && seen.iter().all(is_signed) && seen[0].header("webhook-id") == seen[1].header("webhook-id")
    );
}

#[tokio::test]
#[ignore = "needs mailpit, which scripts/test provides"]
async fn an_email_links_to_a_page_where_only_the_form_decides() {
    let free = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let (smtp, web, mut command) =
        (free(), free(), std::process::Command::new(std::env::var("SAYSO_MAILPIT").unwrap()));
    command.args(["--smtp", &smtp, "--listen", &web, "--quiet", "--disable-version-check", "--smtp-disable-rdns"]);
    let _mailpit =
        Running(command.args(["--smtp-auth-allow-insecure"]).env("MP_SMTP_AUTH", "sayso:p@ss").spawn().unwrap());
    let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    eventually(async || {
        tokio::net::TcpStream::connect(&smtp).await.is_ok()
            && http.get(format!("http://{web}/readyz")).send().await.is_ok()
    })
    .await;
    let latest = async || -> Value { ok(answer(http.get(format!("http://{web}/api/v1/message/latest"))).await) };
    let channel = format!("[channels.email]\nsmtp = 'smtp://sayso:p%40ss@{smtp}'\nfrom = 'Sayso <sayso@example.com>'");
    let world =
        World::with(&[("# more", &channel), ("[people.laurent]", "[people.laurent]\nemail = ' Laurent@Example.com'")])
            .await;
    let (task, note) = (world.open().await, "café <b>\r\n.\r\nBcc: x@example.com");
    let action = world.act(&task, "refund", json!({"policy": note, "amount": 900, "currency": "USD"})).await;
    world.sweep().await;
    let email = latest().await;
    assert_eq!((&email["To"][0]["Address"], &email["HTML"]), (&json!("laurent@example.com"), &json!("")));
    assert!(
        text(&email["Subject"]).starts_with("Approval needed: refund") && text(&email["Text"]).contains("café <b>")
    );
    let link = format!("/cards/{}", text(&email["Text"]).rsplit_once("/cards/").unwrap().1.trim());
    let visit = async |method, path: &str, form: &'static str| {
        let response = world.request(method, path, "").body(form).send().await.unwrap();
        assert!(response.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert!(visit("GET", &format!("{link}?choice=a"), "").await.1.contains("café &lt;b&gt;"));
    assert_eq!(visit("POST", &format!("{link}x"), "choice=a").await.0, 404);
    assert_eq!(visit("POST", &link, "text=only+500&choice=a").await.0, 422);
    assert_eq!(world.action(&task, &action).await["state"], "pending");
    assert!(visit("POST", &link, "text=&choice=a").await.1.contains("Approved"));
    assert!(visit("POST", &link, "choice=r").await.1.contains("already resolved"));
    world.sweep().await;
    assert!(text(&latest().await["Subject"]).ends_with("It was approved by email. It ran and succeeded."));
    assert_eq!(world.upstream().count(), 1);
}
