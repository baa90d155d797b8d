//! Records, told in words that someone who is not an engineer can follow.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use crate::action::ActionState;
use crate::card::{block, clipped};
use crate::checks::{Check, CheckResult, Decision, Origin};
use crate::config::Credential;
use crate::ids::PersonId;
use crate::json::result_content;
use crate::permission::Condition;
use crate::record::{DefinitionChange, Event, Ground, IdentityChange, Private, Record};
use crate::request::{Extent, RequestKind, RequestState};
use crate::text::{excerpt, list, quoted, visible};

/// One record: a sentence, then lines of detail in which other people's text stands behind a margin.
pub struct Passage {
    pub sentence: String,
    pub detail: String,
}

/// A summary of each action that mattered, then the records in order. Routine reads are told in brief.
pub fn tell(records: &[Record]) -> String {
    let mut actions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    records.iter().for_each(|record| actions.entry(&record.entry.action).or_default().push(record));
    let mut story: String = actions.values().filter_map(|own| summary(own)).map(|line| format!("{line}\n")).collect();
    let mut last_action = None;
    for record in records {
        if last_action.replace(&record.entry.action) != Some(&record.entry.action) {
            story.push('\n');
        }
        let routine = actions.len() > 2 && actions.get(&record.entry.action).is_some_and(|own| is_routine(own));
        let Passage { sentence, detail } = match &record.entry.event {
            Event::Proposed { tool: Some(tool), origin, .. } if routine => {
                let reader = if *origin == Origin::Agent { "The agent" } else { "Sayso itself" };
                let arguments = excerpt(record.private.arguments.as_ref().map_or("", |json| json.text()), 200);
                Passage {
                    sentence: visible(&format!("{reader} was allowed to read {tool} {arguments}")),
                    detail: String::new(),
                }
            }
            _ if routine => Passage { sentence: String::new(), detail: outcome_only(record) },
            _ => passage(record),
        };
        if !sentence.is_empty() {
            let _ = writeln!(story, "{}  {sentence} [record {}]", record.entry.at.plain(), record.id);
        }
        detail.lines().for_each(|line| story.extend(["      ", line, "\n"]));
    }
    story.trim_start().to_owned()
}

/// One action's records, in a sentence. None for a routine read.
pub fn summary(records: &[&Record]) -> Option<String> {
    let Event::Proposed { party, tool, origin, .. } = &records.first().filter(|_| !is_routine(records))?.entry.event
    else {
        return None;
    };
    let (mut worth, mut say_so, mut ending) = (String::new(), String::new(), "It has not finished.".to_owned());
    let mut asked_about_outcome = false;
    for record in records {
        match &record.entry.event {
            Event::Decided { decision, value, rule, facts, .. } => {
                worth = value.as_ref().map_or_default(|value| format!(" of {value}"));
                match (decision, rule) {
                    (Decision::Deny, Some(rule)) => ending = format!("Sayso denied it, because of {}.", subject(*rule)),
                    (Decision::Allow, _) if *origin == Origin::Agent => {
                        let standing =
                            facts.permission.as_ref().map(|id| format!(" The standing permission {id} covered it."));
                        say_so = standing.unwrap_or_else(|| " It needed no approval.".to_owned());
                    }
                    _ => {}
                }
            }
            Event::Requested { asks: RequestKind::Outcome, .. } => asked_about_outcome = true,
            Event::Resolved { .. } if asked_about_outcome => {}
            Event::Requested { guardian, .. } => ending = format!("It is waiting for {guardian}."),
            Event::Resolved { outcome, by: Some(by), .. } => {
                (say_so, ending) = (format!(" {by} {outcome} it."), String::new())
            }
            Event::Resolved { .. }
            | Event::Withdrawn {}
            | Event::Deferred { .. }
            | Event::Outcome { .. }
            | Event::Reported { .. }
            | Event::Settled { .. }
            | Event::Compensated { .. } => {
                ending = sentence(record);
            }
            _ => {}
        }
    }
    let tool = tool.as_deref().unwrap_or("an unknown tool");
    let asked = match origin {
        Origin::Agent => format!("for {}, the agent {} asked for {tool}", party.person, party.agent),
        Origin::Lookup => format!("Sayso tried to read {tool}"),
        Origin::Compensation => format!("{} ordered the reversal {tool}", party.person),
    };
    Some(format!("In short: {asked}{worth}.{say_so} {ending}").trim_end().to_owned())
}

/// A read that was allowed, and succeeded.
pub fn is_routine(records: &[&Record]) -> bool {
    let [_, _, _, last] = records else { return false };
    matches!(last.entry.event, Event::Outcome { state: ActionState::Succeeded, side_effect: false, .. })
}

fn outcome_only(record: &Record) -> String {
    if matches!(record.entry.event, Event::Outcome { .. }) { detail(record) } else { String::new() }
}

pub fn passage(record: &Record) -> Passage {
    Passage { sentence: visible(&sentence(record)), detail: detail(record) }
}

fn sentence(Record { entry, private, .. }: &Record) -> String {
    match &entry.event {
        Event::KeyAdded { key, .. } => format!("The key {key} began to sign the evidence."),
        Event::BundleApplied { label, hash, by } => {
            let actor = by.as_ref().map_or_default(|actor| format!(", applied by {actor}"));
            format!("The policy {} came into force{actor}.", policy(label, hash))
        }
        Event::ToolDefined { upstream, name, change } => {
            let change = match change {
                DefinitionChange::Pinned => "was pinned",
                DefinitionChange::Held => "changed, so the tool was held",
                DefinitionChange::Accepted => "was accepted as changed",
                DefinitionChange::Restored => "went back to what was pinned",
                DefinitionChange::Removed => "is no longer listed",
            };
            format!("The definition of {name} at {upstream} {change}.")
        }
        Event::TokenIssued { token, person, .. } => format!("The token {token} was issued for {person}."),
        Event::HandedOver { agent, to, by, .. } => format!("{} made {to} the guardian of {agent}.", who(by)),
        Event::PersonMapped { person, membership: crate::config::Membership { alias_of: Some(canonical), .. } } => {
            format!("The identity provider showed that {person} is another id of {canonical}.")
        }
        Event::PersonMapped { person, membership } => {
            format!("The identity provider put {person} in the groups: {}.", list(&membership.groups))
        }
        Event::CapAdopted { by, advice } => {
            format!("{by} decided to raise the cap of {} from {} to {}.", advice.agent, advice.from, advice.to)
        }
        Event::Scored { grades, .. } => format!("It was scored: {grades}."),
        Event::Reviewed { by, grades } => format!("{by} reviewed it: {grades}."),
        Event::JudgeDrifted { layer, .. } => {
            format!("The judge's agreement with reviewers fell, on the layer {layer}.")
        }
        Event::TokenRevoked { token } => format!("The token {token} was revoked."),
        Event::AgentSuspended { agent, by } => format!("{} suspended the agent {agent}.", who(by)),
        Event::AgentResumed { agent, by } => format!("{} let the agent {agent} work again.", who(by)),
        Event::PermissionGranted { permission, by, agent, tool, expires, .. } => {
            format!("{by} let {agent} use {tool} without asking, until {} ({permission}).", expires.plain())
        }
        Event::PermissionRevoked { permission, by } => format!("{} revoked the permission {permission}.", who(by)),
        Event::TaskOpened { party, implicit, scopes, .. } => {
            let how = if *implicit { "connected to" } else { "opened a task with" };
            format!("{} {how} the agent {}, delegating: {}.", party.person, party.agent, list(scopes))
        }
        Event::TaskHalted { breach, told } => format!("Sayso halted the task and told {told}: {breach}."),
        Event::TaskResumed { by } => format!("{} resumed the task.", who(by)),
        Event::TaskClosed { by: None } => "The task was closed.".to_owned(),
        Event::TaskClosed { by } => format!("{} closed the task.", who(by)),
        Event::Proposed { party, tool, class, origin, .. } => {
            let action = entry.action.as_deref().unwrap_or_default();
            let Some(tool) = tool else {
                return format!(
                    "The agent asked for {}, an unknown tool ({action}).",
                    private.tool.as_deref().unwrap_or("…")
                );
            };
            match origin {
                Origin::Agent => format!("The agent proposed {tool}, which {} ({action}).", class.meaning()),
                Origin::Lookup => format!("Sayso itself read {tool}, to check the facts ({action})."),
                Origin::Compensation => format!("{} ordered the reversal, {tool} ({action}).", party.person),
            }
        }
        Event::Decided { decision, bundle, bundle_hash, value, .. } => {
            let what = value.as_ref().map_or("it".to_owned(), |value| format!("it, worth {value},"));
            let policy = policy(bundle, bundle_hash);
            match decision {
                Decision::Allow => format!("Sayso allowed {what} under the policy {policy}."),
                Decision::Escalate => format!("Sayso held {what} for a person's approval, under the policy {policy}."),
                Decision::Deny => format!("Sayso denied {what} under the policy {policy}."),
            }
        }
        Event::Requested { guardian, expires, asks, .. } => {
            let what = match asks {
                RequestKind::Approval => "to decide",
                RequestKind::Question => "to answer",
                RequestKind::Outcome => "to say whether it took effect",
                RequestKind::Access => "to admit or decline a stranger",
            };
            format!("Sayso asked {guardian} {what} by {}.", expires.plain())
        }
        Event::Displayed { to, via, extent, .. } => {
            let what = match extent {
                Extent::Whole | Extent::Attached => "The full request",
                Extent::Shortened => "The request, without some of what the task had read,",
                Extent::Cut => "A cut view of the request, which could not approve it,",
            };
            format!("{what} was shown to {to} {}.", via.in_words())
        }
        Event::ModelCalled { provider, model, reserved } => {
            format!(
                "The task called {provider}/{model}, with {} tokens and {} reserved.",
                reserved.tokens, reserved.cost
            )
        }
        Event::ModelSettled { charged, .. } => {
            format!("It was charged {} tokens and {}.", charged.tokens, charged.cost)
        }
        Event::DocumentChanged { by, chunks: 0, .. } => format!("{} removed a document.", who(by)),
        Event::DocumentChanged { by, chunks, .. } => format!("{} stored a document of {chunks} chunks.", who(by)),
        Event::TaskCleared { by } => format!("{} cleared what the task had read.", who(by)),
        Event::Refused { by, via } => {
            format!("{} tried to decide {}, and was ignored.", by.as_deref().unwrap_or("A stranger"), via.in_words())
        }
        Event::Identity { change, via, person, by } => match change {
            IdentityChange::CodeIssued => {
                format!("{} had a code issued to verify an identity {}.", who(by), via.in_words())
            }
            IdentityChange::CodeRefused => format!("A code was refused {}.", via.in_words()),
            IdentityChange::Bound => format!("An identity {} was bound to {}.", via.in_words(), who(person)),
            IdentityChange::Blocked => format!("{} blocked an identity {}.", who(by), via.in_words()),
            IdentityChange::Revoked => format!("{} revoked an identity {}.", who(by), via.in_words()),
        },
        Event::Resolved { outcome: RequestState::Expired, .. } => {
            "Nobody decided in time, so the request expired.".to_owned()
        }
        Event::Resolved { outcome, by: None, .. } => format!("The request was {outcome}."),
        Event::Resolved { outcome, by, via, shown_for, fatigue, .. } => {
            let after = shown_for.map_or_default(|time| format!(", {} after first seeing it", time.rounded()));
            let flag = if *fatigue { " That is fast enough to be flagged as possibly unread." } else { "" };
            format!("{} {outcome} it {}{after}.{flag}", who(by), via.in_words())
        }
        Event::Withdrawn {} => "Sayso withdrew it, so it did not run.".to_owned(),
        Event::Deferred { person } => {
            format!("It waits for the identity provider to confirm the entitlements of {person}.")
        }
        Event::Dispatched { upstream, credential: Credential::None, attempt: 1, .. } => {
            format!("Sayso passed it to {upstream}.")
        }
        Event::Dispatched { upstream, credential, attempt: 1, scope, .. } => {
            let scope = scope.as_ref().filter(|_| matches!(credential, Credential::Jwt | Credential::Exchange));
            let limit = scope.map_or_default(|scope| format!(", good only for {scope}"));
            format!("Sayso sent it to {upstream} with a credential that the agent never sees{limit}.")
        }
        Event::Dispatched { upstream, .. } => format!("Sayso sent it to {upstream} again, under the same key."),
        Event::Outcome { state: ActionState::Unknown, .. } => "Whether it took effect is unknown.".to_owned(),
        Event::Outcome { state: ActionState::Released, .. } => {
            "It was released, for the agent's client to run.".to_owned()
        }
        Event::Reported { failed: true } => "The agent's client reported that it failed.".to_owned(),
        Event::Reported { .. } => "The agent's client reported that it ran.".to_owned(),
        Event::Outcome { no_effect: true, .. } => "It failed, and changed nothing.".to_owned(),
        Event::Outcome { state, .. } => format!("It {state}."),
        Event::Settled { state: ActionState::Succeeded, by } => format!("{} confirmed that it took effect.", who(by)),
        Event::Settled { by, .. } => format!("{} confirmed that it had no effect.", who(by)),
        Event::Compensated { through } => format!("It was reversed by {through}."),
        Event::Restored {} => "The store was restored from a backup.".to_owned(),
        Event::Erased { records, ground } => {
            let why = if *ground == Ground::Retention { "their retention period was over" } else { "it was asked for" };
            format!("Personal data was erased from {} records, because {why}.", records.len())
        }
    }
}

fn detail(record: &Record) -> String {
    let Private { prompt, arguments, rationale, key, findings, result, reason, .. } = &record.private;
    let mut detail = String::new();
    let mut words = |heading: &str, text: &Option<String>| {
        if let Some(text) = text {
            let _ = write!(detail, "{heading}\n{}", quoted(&excerpt(text, 3000), ""));
        }
    };
    words("Their words:", prompt);
    words("The agent's own words, not checked:", rationale);
    words(
        "Where its values came from:",
        &(!record.private.origins.is_empty()).then(|| record.private.origins.join("\n")),
    );
    words("Identity:", &record.private.identity);
    words(
        if matches!(record.entry.event, Event::Resolved { outcome: RequestState::Answered, .. }) {
            "Answer:"
        } else {
            "Reason:"
        },
        reason,
    );
    let in_arguments = |key: &String| arguments.as_ref().is_some_and(|arguments| arguments.text().contains(key));
    words("Idempotency key:", &key.clone().filter(|key| !in_arguments(key)));
    if let Some(arguments) = arguments {
        let arguments = arguments.parse().unwrap_or_else(|_| Value::from(arguments.text()));
        detail.insert_str(0, &block(&arguments, ""));
    }
    if let Some(result) = result {
        detail.push_str(&clipped(&result_content(result), ""));
    }
    match &record.entry.event {
        Event::Decided { checks, .. } => {
            let passed = checks.iter().filter(|(_, result)| *result == CheckResult::Pass);
            let _ = writeln!(detail, "Passed: {}.", list(passed.map(|(check, _)| subject(check))));
            for (check, _) in checks.iter().filter(|(_, result)| *result == CheckResult::Fail) {
                let finding = findings.iter().find(|finding| finding.check == check);
                let why = finding.map_or_default(|finding| format!(": {}", visible(&finding.reason)));
                let _ = writeln!(detail, "Failed on {} ({check}){why}.", subject(check));
            }
        }
        Event::PermissionGranted { .. } => {
            let conditions = record.private.content.as_ref().and_then(|json| serde_json::from_str(json.text()).ok());
            let conditions: Vec<Condition> = conditions.unwrap_or_default();
            detail.extend(conditions.iter().map(|condition| visible(&format!("Only if {condition}.")) + "\n"));
        }
        Event::CapAdopted { advice, .. } => _ = writeln!(detail, "The evidence: {}", advice.grounds()),
        Event::Dispatched { reversal: Some(reversal), attempt: 1, .. } => {
            let _ = writeln!(detail, "The way back was put on record first: {reversal}.");
        }
        _ => {}
    }
    if record.erased {
        detail.push_str("Its personal data has been erased, or left out of this copy.\n");
    }
    detail
}

/// What a check is about, in words.
pub fn subject(check: Check) -> &'static str {
    match check {
        Check::ToolAllowlisted => "the tool",
        Check::ParametersValid => "the arguments",
        Check::TenantBoundary => "the tenant",
        Check::ScopeDelegated => "the authority",
        Check::ValueEnvelope => "the amount",
        Check::Class => "the kind of action",
        Check::Trust => "who is asking",
        Check::Duplicate => "repetition",
        Check::Provenance => "where the values came from",
        Check::Rules => "the operator's rules",
        Check::Mandate => "the guardian's mandate",
        Check::Budget => "the task's budget",
    }
}

fn policy(label: &Option<String>, hash: &str) -> String {
    label.clone().unwrap_or_else(|| hash.to_owned())
}

fn who(person: &Option<PersonId>) -> &str {
    person.as_deref().unwrap_or("The operator")
}
