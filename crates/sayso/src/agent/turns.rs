//! Answering the people who write to an agent on a channel. One person's turns run in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use sayso_core::ids::PersonId;
use sayso_core::reply::words;
use sayso_gateway::{Gateway, Human, Turn};

use super::{Job, Progress};
use crate::client::{Client, Refusal};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const MAX_TURNS: usize = 32;

/// The people who have a turn that is at work.
type Busy = Arc<Mutex<HashSet<PersonId>>>;

/// `url` is this node's own. It ends when the gateway stops.
pub async fn serve(gateway: Gateway, url: String) {
    let busy = Busy::default();
    loop {
        let others = busy.lock().clone();
        let next = if others.len() < MAX_TURNS { gateway.next_turn(others).await.ok().flatten() } else { None };
        if let Some(turn) = next {
            busy.lock().insert(turn.task.task.person.clone());
            tokio::spawn(take(gateway.clone(), url.clone(), turn.into(), busy.clone()));
        } else if tokio::time::timeout(LOOK_EVERY, gateway.stopping()).await.is_ok() {
            return;
        }
    }
}

async fn take(gateway: Gateway, url: String, turn: Arc<Turn>, busy: Busy) {
    let (task, place) = (&turn.task.task, Mutex::new(Some(busy)));
    let make_way = || place.lock().take().map(|busy| busy.lock().remove(&task.person));
    let is_guardian = gateway.guards(&task.person, &task.agent);
    // An approval may take half an hour, and the person's next message need not wait for it.
    let tell = |progress: Progress<'_>| {
        if matches!(progress, Progress::Waiting(_)) && make_way().is_some() && !is_guardian {
            let (gateway, turn) = (gateway.clone(), turn.clone());
            tokio::spawn(async move { gateway.say_turn_waits(&turn).await });
        }
    };
    let answering = async {
        let (client, conversation) =
            (Client::new(&url, &turn.task.token)?, format!("{} {}", turn.from.channel, task.person));
        match turn.card.clone() {
            Some(card) => super::explain(&client, &turn.text, card).await,
            None => {
                super::run(&client, Job { prompt: &turn.text, model: None, conversation: Some(&conversation) }, tell)
                    .await
            }
        }
    };
    let answer: Result<String> = answering.await;
    let told = match answer.inspect_err(|error| tracing::warn!("a turn in {} failed: {}", task.id, for_log(error))) {
        Ok(answer) => gateway.answer_turn(&turn, &answer, true).await,
        Err(error) if is_guardian => {
            gateway.answer_turn(&turn, &format!("{} Why: {error:#}", words::AGENT_AWAY), false).await
        }
        Err(_) => gateway.answer_turn(&turn, words::AGENT_AWAY, false).await,
    };
    if let Err(error) = told.and(gateway.close_task(&Human::operator(None), task.id.clone()).await) {
        tracing::warn!("a turn in {} could not be ended: {error}", task.id);
    }
    make_way();
}

/// A provider's refusal may quote the person's words, and a log cannot be erased.
fn for_log(error: &anyhow::Error) -> String {
    error.downcast_ref::<Refusal>().map_or_else(|| format!("{error:#}"), |it| format!("it was answered {}", it.status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_status_of_a_refusal_is_logged() {
        let refusal =
            Refusal { status: axum::http::StatusCode::BAD_REQUEST, why: "cannot read `my PIN is 1234`".into() };
        assert_eq!(for_log(&refusal.into()), "it was answered 400 Bad Request");
    }
}
