//! Agents that pay and retry, and guardians who race each other. Each picks a node at random for every request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::Scene;
use crate::client::text;

const PAUSE: Duration = Duration::from_millis(5);
/// An agent gives up on a call after this, as real clients do, and tries it again later.
const PATIENCE: Duration = Duration::from_millis(400);
const CALLS_PER_TASK: usize = 6;

/// What the gateways acknowledged.
#[derive(Default)]
pub struct Told {
    /// An action, its decision and its state.
    pub actions: Vec<[String; 3]>,
    /// A request, and what it became through an applied decision.
    pub decisions: Vec<[String; 2]>,
}

pub async fn agent(scene: Arc<Scene>, person: String) {
    let mut unanswered = VecDeque::new();
    while !scene.over.load(Ordering::Relaxed) {
        tokio::time::sleep(PAUSE).await;
        let Ok((task, token)) = scene.rig.open_task(any_node(&scene), &person).await else { continue };
        // Together, so that they race for the task's cap; and one of them twice, so that it races with itself.
        let mut calls: Vec<_> = (0..CALLS_PER_TASK).map(|number| (token.clone(), payment(&task, number))).collect();
        calls.extend(calls.first().cloned());
        calls.extend(unanswered.drain(..unanswered.len().min(CALLS_PER_TASK)));
        let answers = join_all(calls.iter().map(|(token, call)| propose(&scene, token, call))).await;
        unanswered.extend(calls.into_iter().zip(answers).filter(|(_, answer)| answer.is_err()).map(|(call, _)| call));
    }
}

pub async fn guardian(scene: Arc<Scene>, token: String) {
    while !scene.over.load(Ordering::Relaxed) {
        tokio::time::sleep(PAUSE).await;
        let _ = decide_pending(&scene, &token).await;
    }
}

pub async fn decide_pending(scene: &Scene, token: &str) -> Result<()> {
    let send = async |path: &str, body: Option<&Value>| scene.rig.client.send(any_node(scene), path, token, body).await;
    let listed = send("/v1/requests", None).await?;
    let requests = listed.get("requests").and_then(Value::as_array).into_iter().flatten();
    for request in requests.filter(|request| request.get("kind") == Some(&json!("approval"))) {
        let id = text(request, "/id")?;
        let card_digest = text(&send(&format!("/v1/requests/{id}"), None).await?, "/card/digest")?;
        let answer =
            json!({"decision": if rand::random_bool(0.8) { "approve" } else { "reject" }, "card_digest": card_digest});
        let path = format!("/v1/requests/{id}/decision");
        let resolution = match send(&path, Some(&answer)).await {
            Ok(resolution) => resolution,
            // An approval above the mandate is refused, and its request stays pending.
            Err(_) => send(&path, Some(&json!({"decision": "reject"}))).await?,
        };
        if resolution.get("applied") == Some(&Value::Bool(true)) {
            scene.told.lock().decisions.push([id, text(&resolution, "/state")?]);
        }
    }
    Ok(())
}

async fn propose(scene: &Scene, token: &str, call: &Value) -> Result<()> {
    let action =
        tokio::time::timeout(PATIENCE, scene.rig.client.send(any_node(scene), "/v1/actions", token, Some(call)))
            .await??;
    let told = [text(&action, "/id")?, text(&action, "/decision")?, text(&action, "/state")?];
    scene.told.lock().actions.push(told);
    Ok(())
}

fn payment(task: &str, number: usize) -> Value {
    let tool = ["pay", "pay_idempotent"].choose(&mut rand::rng());
    let amount = [20, 40, 60, 100, 150, 200, 1800].choose(&mut rand::rng());
    let key = format!("{task}-{number}");
    json!({"tool": tool, "arguments": {"policy": key, "amount": amount, "currency": "USD", "key": key, "task": task}})
}

fn any_node(scene: &Scene) -> u16 {
    scene.rig.port(rand::random_range(0..scene.rig.ports.len()))
}
