//! A seeded run of the whole lifecycle, compared with a small model, with a fault at every step in turn.

use std::collections::HashMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

const CAP: u64 = 500;

#[derive(Clone, Copy, Debug)]
enum Ending {
    Approve,
    Reject,
    Expire,
    /// Approved, but the agent is suspended before it runs.
    Withdraw,
}

#[derive(Clone, Copy, Debug)]
struct Payment {
    tool: &'static str,
    amount: u64,
    ending: Ending,
    reversed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    None,
    AtCommit(usize, Fault),
    /// The upstream acts on its nth call; then the reply is lost, or the gateway dies.
    AtCall {
        nth: usize,
        fatal: bool,
    },
}

struct Run {
    world: World,
    guardian: String,
    owner: String,
    task: Task,
    is_outbox_paused: bool,
}

/// Two that fit under the cap and one of each ending, in an order and with tools that the seed chooses.
fn payments(seed: u64) -> Vec<Payment> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let endings = [Ending::Approve, Ending::Approve, Ending::Approve, Ending::Reject, Ending::Expire, Ending::Withdraw];
    let mut payments = Vec::new();
    for (place, ending) in endings.into_iter().enumerate() {
        let amount = if place < 2 { random.random_range(200..300) } else { random.random_range(501..900) };
        let tool = ["refund", "refund_safely"][(place + seed as usize) % 2];
        payments.insert(random.random_range(0..=place), Payment { tool, amount, ending, reversed: place == 0 });
    }
    payments
}

/// The decision and the final state of each payment, had nothing gone wrong.
fn expected(payments: &[Payment]) -> Vec<(&'static str, &'static str)> {
    let mut unapproved = 0;
    let outcome = |payment: &Payment| {
        let ran = if payment.reversed { "compensated" } else { "succeeded" };
        if unapproved + payment.amount <= CAP {
            unapproved += payment.amount;
            return ("allow", ran);
        }
        match payment.ending {
            Ending::Approve => ("escalate", ran),
            Ending::Reject => ("escalate", "rejected"),
            Ending::Expire => ("escalate", "expired"),
            Ending::Withdraw => ("escalate", "withdrawn"),
        }
    };
    payments.iter().map(outcome).collect()
}

impl Run {
    /// Gives how many commits and upstream calls the run took.
    async fn play(payments: &[Payment], trouble: Trouble) -> (usize, usize) {
        let world = World::with(&[("wall = \"120s\"", "wall = \"1h\"")]).await;
        let (guardian, owner, task) = (world.token("laurent").await, world.token("okonkwo").await, world.open().await);
        let (disk, before, mut calls) = (world.disk.clone(), world.disk.commits(), 0);
        match trouble {
            Trouble::None => {}
            Trouble::AtCommit(spared, fault) => disk.plan(spared, fault),
            Trouble::AtCall { nth, fatal } => {
                world.upstream().script().on_call = Some(Box::new(move |_| {
                    calls += 1;
                    (calls == nth + 1 && fatal).then(|| disk.fail(true));
                    (calls == nth + 1).then_some(Behaviour::Drop)
                }));
            }
        }
        let mut run = Self { world, guardian, owner, task, is_outbox_paused: false };
        for (number, (payment, expected)) in payments.iter().zip(expected(payments)).enumerate() {
            let action = run.pay(payment, &format!("key-{number}")).await;
            assert_eq!((text(&action["decision"]), text(&action["state"])), expected, "{payment:?} under {trouble:?}");
        }
        let counts = (run.world.disk.commits().saturating_sub(before), run.world.upstream().count());
        run.audit(payments, trouble).await;
        counts
    }

    async fn pay(&mut self, payment: &Payment, key: &str) -> Value {
        let (agent, guardian, owner) = (self.task.token.clone(), self.guardian.clone(), self.owner.clone());
        // A policy of its own, because a payment that shares an identifier with a rejected one escalates.
        let arguments = json!({"policy": format!("PL-{key}"), "amount": payment.amount, "currency": "USD", "key": key});
        let proposal = json!({"tool": payment.tool, "arguments": arguments});
        let action = self.insist("/v1/actions", &agent, Some(proposal.clone())).await;
        if action["state"] == "pending" {
            let path = format!("/v1/requests/{}", text(&action["request"]));
            let digest = self.insist(&path, &guardian, None).await["card"]["digest"].clone();
            let choice = if matches!(payment.ending, Ending::Reject) { "reject" } else { "approve" };
            if matches!(payment.ending, Ending::Expire) {
                self.world.advance("30m");
            }
            // To be withdrawn, the action must be approved and its agent suspended before the outbox runs it.
            self.is_outbox_paused = matches!(payment.ending, Ending::Withdraw);
            self.insist(
                &format!("{path}/decision"),
                &guardian,
                Some(json!({"decision": choice, "card_digest": digest})),
            )
            .await;
            if self.is_outbox_paused {
                self.insist("/v1/agents/resolver/suspend", &owner, Some(json!({}))).await;
                self.is_outbox_paused = false;
            }
            self.recover().await;
            self.insist("/v1/agents/resolver/resume", &owner, Some(json!({}))).await;
        }
        let path = format!("/v1/actions/{}", text(&action["id"]));
        if self.insist(&path, &agent, None).await["state"] == "unknown" {
            assert_eq!(payment.tool, "refund", "an idempotent tool is sent again instead");
            if !self.settle(&action).await {
                return Box::pin(self.pay(payment, key)).await;
            }
        }
        while payment.reversed && self.insist(&path, &agent, None).await["state"] == "succeeded" {
            let reversal = self.insist(&format!("{path}/compensate"), &guardian, Some(json!({}))).await;
            if reversal["state"] == "unknown" {
                self.settle(&reversal).await;
            }
        }
        self.insist(&path, &agent, None).await
    }

    /// The guardian looks at the upstream, and says truthfully whether it happened.
    async fn settle(&mut self, action: &Value) -> bool {
        let happened = self.world.upstream().calls().iter().any(|call| call.header("idempotency-key") == action["id"]);
        let body = json!({"happened": happened, "result": {"txn": "found"}});
        self.insist(&format!("/v1/actions/{}/settle", text(&action["id"])), &self.guardian.clone(), Some(body)).await;
        happened
    }

    /// Retries as a client would, for as long as the gateway says that its store is down.
    async fn insist(&mut self, path: &str, token: &str, body: Option<Value>) -> Value {
        for retried in (0..10).map(|attempt| attempt > 0) {
            let answer = match &body {
                Some(body) => self.world.post(path, token, body.clone()).await,
                None => self.world.get(path, token).await,
            };
            match answer {
                (503, _) => self.recover().await,
                // Our own earlier attempt landed.
                (409, _) if retried && path.ends_with("/settle") => return Value::Null,
                answer => return ok(answer),
            }
        }
        panic!("{path} never succeeded");
    }

    /// Restarts the gateway if it died, lets leases lapse, and works the outbox until it is empty.
    async fn recover(&mut self) {
        let outbox =
            |store: &mut dyn sayso_gateway::Backend| store.scan("outbox", &[sayso_gateway::Span::all()], 9).unwrap();
        loop {
            if self.world.disk.is_failing() {
                self.world = self.world.crash().await;
            }
            let soon = format!("{:014x}", (self.world.gateway.now() + sayso_core::time::Period::minutes(1)).micros());
            if self.is_outbox_paused || !self.world.site.directly(outbox).await.iter().any(|(due, _)| **due < *soon) {
                return;
            }
            self.world.advance("1s");
            let (gateway, disk) = (&self.world.gateway, &self.world.disk);
            tokio::select! {
                _ = gateway.sweep() => {}
                () = eventually(async || disk.is_failing()) => {}
            }
        }
    }

    async fn audit(&self, payments: &[Payment], trouble: Trouble) {
        let (log, mut sendings, mut effects) = (self.world.site.lines().await, HashMap::new(), HashMap::new());
        for call in self.world.upstream().calls() {
            let action = call.header("idempotency-key").to_owned();
            let dispatches =
                log.iter().filter(|line| line.contains("\"kind\":\"dispatched\"") && line.contains(&action)).count();
            let sent: &mut usize = sendings.entry(action).or_default();
            *sent += 1;
            assert!(*sent <= dispatches, "a call with no record, under {trouble:?}");
            if *sent == 1 || call.tool != "refund_safely" {
                *effects.entry(call.arguments["key"].as_str().unwrap_or("reversal").to_owned()).or_insert(0) += 1;
            }
        }
        let ran = expected(payments)
            .into_iter()
            .enumerate()
            .filter(|(_, (_, state))| matches!(*state, "succeeded" | "compensated"));
        let once: HashMap<_, _> =
            ran.map(|(number, _)| format!("key-{number}")).chain(["reversal".into()]).map(|key| (key, 1)).collect();
        assert_eq!(effects, once, "under {trouble:?}");
        self.world.gateway.verify(None).await.unwrap();
    }
}

async fn with_a_fault_at_every_step(seed: u64) {
    let payments = payments(seed);
    let (commits, calls) = Run::play(&payments, Trouble::None).await;
    assert!(commits > 20 && calls > 3);
    let faults =
        [(false, false), (true, false), (false, true), (true, true)].map(|(lands, fatal)| Fault { lands, fatal });
    let at_commits = (0..commits).flat_map(|spared| faults.map(|fault| Trouble::AtCommit(spared, fault)));
    let at_calls = (0..calls).flat_map(|nth| [false, true].map(|fatal| Trouble::AtCall { nth, fatal }));
    for trouble in at_commits.chain(at_calls) {
        // A runtime for each run, so that its servers and connections end with it.
        let payments = payments.clone();
        let run = move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(Run::play(&payments, trouble))
        };
        tokio::task::spawn_blocking(run).await.unwrap();
    }
}

#[tokio::test]
async fn the_lifecycle_survives_a_fault_at_every_step() {
    with_a_fault_at_every_step(1).await;
}

#[tokio::test]
async fn and_so_it_does_with_the_tools_swapped() {
    with_a_fault_at_every_step(2).await;
}
