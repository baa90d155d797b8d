//! Every way of deciding at once, over two nodes. `SAYSO_RACES` sets the number of rounds.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_all_channels_at_once_one_wins_and_each_other_is_told_so() {
    let rounds = std::env::var("SAYSO_RACES").map_or(40, |rounds| rounds.parse().unwrap());
    let (reach, mut random) = (Reach::new(&[]).await, StdRng::seed_from_u64(5));
    let (other, token, mut approvals) = (reach.site.start().await, reach.token("laurent").await, 0);
    for _ in 0..rounds {
        let action = reach.escalate(&reach.open().await, 900).await;
        let path = format!("/v1/requests/{}", text(&action["request"]));
        let (request, link) = (ok(reach.get(&path, &token).await), reach.mail.link());
        let ways: [_; 6] = std::array::from_fn(|_| {
            (*[&reach.world, &other].choose(&mut random).unwrap(), if random.random() { "Approve" } else { "Reject" })
        });
        let typed = |word| format!("{} {word}", text(&request["code"]));
        let decision = json!({"decision": ways[4].1, "card_digest": request["card"]["digest"]});
        let mut racers = [
            reach.as_telegram(ways[0].0, &reach.telegram.pressing(LAURENT, &reach.telegram.last(LAURENT), ways[0].1)),
            reach.as_slack(ways[1].0, &reach.slack.clicking(SLACK_ID, &reach.slack.last(), ways[1].1)),
            reach.as_bridge(ways[2].0, PHONE, &typed(ways[2].1)),
            ways[3].0.request("POST", &link, "").body(format!("choice={}", ways[3].1[..1].to_lowercase())),
            ways[4].0.request("POST", &format!("{path}/decision"), &token).json(&decision),
            ways[5].0.request("POST", "/v1/replies", &token).json(&json!({"text": typed(ways[5].1)})),
        ];
        racers.shuffle(&mut random);
        let send = async |racer: reqwest::RequestBuilder| racer.send().await?.error_for_status()?.text().await;
        let answers = join_all(racers.map(|racer| tokio::spawn(send(racer)))).await;
        let mut told: Vec<_> = answers.into_iter().map(|answer| answer.unwrap().unwrap()).collect();
        tokio::join!(reach.sweep(), other.sweep());
        reach.sweep().await;
        told.extend(
            reach
                .telegram
                .bot()
                .messages
                .drain(..)
                .chain(reach.slack.team().messages.drain(..))
                .map(|it| it.to_string()),
        );
        told.extend(reach.bridge.take_seen().into_iter().map(|seen| seen.body));
        let state = reach.state(&action).await;
        assert_eq!(
            told.iter().filter(|words| words.contains(&format!("already resolved. It was {state}"))).count(),
            5,
            "{told:#?}"
        );
        approvals += usize::from(state == "approved");
        assert_eq!(reach.upstream().script().calls.len(), approvals);
        let _ = (
            reach.telegram.service.take_seen(),
            reach.slack.service.take_seen(),
            reach.mail.received.lock().split_off(0),
        );
    }
    let (resolved, mut winners) = (recorded(&reach.site, "resolved").await, BTreeMap::<_, usize>::new());
    resolved.iter().for_each(|record| *winners.entry(text(&record["via"])).or_default() += 1);
    println!("{rounds} races, {approvals} approved; won by {winners:?}");
    assert_eq!(resolved.len(), rounds);
}
