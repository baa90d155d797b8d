//! Reads a request's card on each interface.

use sayso_gateway::Human;
use serde_json::{Value, json};

use crate::support::*;

pub fn get_request_path(action: &Value) -> String {
    format!("/requests/{}", text(&action["request"]))
}

pub async fn post_decision(world: &World, action: &Value, body: Value) -> (u16, Value) {
    world.post_as("laurent", &format!("/v1{}/decision", get_request_path(action)), body).await
}

pub async fn try_approve(world: &World, person: &str, request_id: &Value) -> (u16, Value) {
    let path = format!("/v1/requests/{}", text(request_id));
    let digest = ok(world.get_as(person, &path).await)["card"]["digest"].clone();
    world.post_as(person, &format!("{path}/decision"), json!({"decision": "approve", "card_digest": digest})).await
}

pub async fn post_email_form(reach: &Reach, form: &str) -> u16 {
    reach.request("POST", &reach.mail.link(), "").body(form.to_owned()).send().await.unwrap().status().as_u16()
}

pub async fn read_email_page(reach: &Reach, link: &str) -> String {
    reach.request("GET", link, "").send().await.unwrap().text().await.unwrap()
}

pub async fn read_terminal_card(world: &World, action: &Value) -> String {
    let guardian = Human::operator(Some("laurent".into()));
    world.gateway.show_request(&guardian, text(&action["request"]).into()).await.unwrap().card.unwrap().text
}

/// Everything that was sent to each channel, as it now reads.
pub fn read_channels(reach: &Reach) -> [String; 4] {
    [
        json!(reach.telegram.chat(LAURENT)).to_string(),
        json!(reach.slack.team().messages).to_string(),
        json!(reach.signed("/sms")).to_string(),
        reach.mail.received.lock().concat(),
    ]
}

/// Every copy of the card of the only request so far.
pub async fn read_all_copies(reach: &Reach, action: &Value) -> Vec<String> {
    let [_, _, bridge, email] = read_channels(reach);
    let telegram = reach.telegram.chat(LAURENT)[0].to_string();
    let slack = reach.slack.team().messages[0].to_string();
    let first_link = format!("/cards/{}", email.split("/cards/").nth(1).unwrap().split_whitespace().next().unwrap());
    vec![
        telegram,
        slack,
        bridge,
        email,
        read_email_page(reach, &first_link).await,
        read_terminal_card(reach, action).await,
        reach.card(action).await["text"].to_string(),
        reach.page(&reach.browser("laurent").await, &get_request_path(action)).await.1,
    ]
}
