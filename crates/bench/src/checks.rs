//! The decision alone, in this process: reading a call's arguments and running the checks, as the policy grows.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use sayso_core::authority::Party;
use sayso_core::call::{Call, Proposal};
use sayso_core::checks::{Case, Decision, Facts, decide};
use sayso_core::config::Config;
use sayso_core::json::Json;
use sayso_core::policy::{Definition, Policy};
use serde_json::json;

const DECISIONS: usize = 200_000;
/// Calls come from this many agents, spread over all of them, so that no one entry stays in the cache.
const CALLERS: usize = 1000;

pub fn run() -> Result<()> {
    println!(
        "| Agents, people and tools, each | Rules on other tools | Rules on this tool | µs a decision | Over the first row |\n|---|---|---|---|---|"
    );
    let mut first = None;
    for (size, others, own) in
        [(10, 0, false), (100, 0, false), (10_000, 0, false), (10_000, 100, false), (10, 0, true)]
    {
        let mut times = time(&policy(size, others, own)?, size)?;
        times.sort_by(f64::total_cmp);
        let micros = times[1];
        println!(
            "| {size} | {others} | {} | {micros:.2} | {:.2} |",
            u8::from(own),
            micros / *first.get_or_insert(micros)
        );
    }
    Ok(())
}

fn policy(size: usize, others: usize, own: bool) -> Result<Policy> {
    let mut text = "[upstreams.bank]\nmcp = 'http://127.0.0.1:1/mcp'\n".to_owned();
    let tools = (0..size).map(|at| format!("t{at}")).chain((0..others).map(|at| format!("other{at}")));
    let (rule, tools): (_, Vec<_>) = (
        |action: &str| {
            format!("forbid (principal, {action}, resource) when {{ context.arguments.policy like \"TEST-*\" }};")
        },
        tools.collect(),
    );
    for at in 0..size {
        text += &format!(
            "[people.p{at}]\nscopes = ['pay']\n[agents.a{at}]\nowner = 'p{at}'\ntier = 'R3'\ngrant = ['pay']\ntools = ['t{at}']\n"
        );
    }
    for tool in &tools {
        text += &format!(
            "[tools.{tool}]\nclass = 'A4'\nscope = 'pay'\nvalue = {{ amount = '/amount', currency = '/currency' }}\ncompensate = {{ tool = '{tool}' }}\n"
        );
    }
    text.extend(
        (0..others)
            .map(|at| format!("[rules.r{at}]\ncedar = '{}'\n", rule(&format!("action == Action::\"other{at}\"")))),
    );
    text.extend(own.then(|| {
        format!(
            "[rules.own]\ncedar = '{}'\n",
            rule("action").replace("when {", "when { context.arguments has policy &&")
        )
    }));
    text = text
        .replace("when { context.arguments.policy", "when { context.arguments has policy && context.arguments.policy");
    let fields = json!({"policy": {"type": "string"}, "amount": {"type": "number"}, "currency": {"type": "string"}});
    let definition =
        Definition::first_seen(Json::of(&json!({"inputSchema": {"type": "object", "properties": fields}})), 0);
    let definitions = tools.into_iter().map(|tool| (("bank".into(), tool), definition.clone())).collect();
    Ok(Policy::compile(Config::parse(&text).map_err(|problems| anyhow!("{problems:?}"))?.bundle, 1, &definitions))
}

fn time(policy: &Policy, size: usize) -> Result<[f64; 3]> {
    let mut callers = Vec::new();
    for at in (0..size).step_by(size.div_ceil(CALLERS)) {
        let party = Party {
            person: format!("p{at}").as_str().into(),
            agent: format!("a{at}").as_str().into(),
            tenant: "default".into(),
        };
        let arguments = r#"{"policy":"PL-1","amount":12.50,"currency":"USD"}"#.parse()?;
        let proposal = Arc::new(Proposal::new(&format!("t{at}"), arguments, None, None).map_err(anyhow::Error::msg)?);
        callers.push((policy.agent(&party.agent).context("no agent")?.envelope.clone(), party, proposal));
    }
    let (facts, mut times) = (Facts { scopes: ["pay".into()].into(), ..Facts::default() }, [0.0; 3]);
    for time in &mut times {
        let began = Instant::now();
        for (envelope, party, proposal) in callers.iter().cycle().take(DECISIONS) {
            let call = Call::read(policy, proposal.clone());
            let verdict = black_box(decide(&Case {
                policy,
                party,
                envelope,
                call: &call,
                facts: &facts,
                now: Default::default(),
            }));
            ensure!(verdict.decision() == Decision::Allow, "{:?}", verdict.reason());
        }
        *time = began.elapsed().as_secs_f64() * 1e6 / DECISIONS as f64;
    }
    Ok(times)
}
