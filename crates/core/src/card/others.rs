//! The cards of the requests that are not approvals.

use serde_json::Value;

use super::{clipped, closing};
use crate::action::Action;
use crate::authority::Party;
use crate::identity::Identity;
use crate::request::OUTCOME_OPTIONS;
use crate::text::{excerpt, quoted};
use crate::time::Timestamp;

const INTRODUCTION_CHARACTERS: usize = 500;

pub fn question(code: &str, party: &Party, question: &str, options: &[String], expires: Timestamp) -> String {
    format!(
        "Question from {} (code {code})\nIt is working for {}, who may see your answer.\n\n\
         The agent's own words, not checked\n{}{}{}",
        party.agent,
        party.person,
        quoted(question, "  "),
        numbered(options),
        closing(expires)
    )
}

pub fn outcome(code: &str, action: &Action, arguments: Option<&Value>, why: &str, expires: Timestamp) -> String {
    let Action { tool, party, id, .. } = action;
    format!(
        "Did {tool} take effect? (code {code})\n{} asked for it through the agent {}, and nobody knows how it ended. \
         Please look at the upstream.\n\nWhat was sent\n{}\nWhy you are asked\n{}{}\n\
         You can also say so later, with `sayso settle {id}`.\n{}",
        party.person,
        party.agent,
        arguments.map_or_else(|| "  (erased)\n".to_owned(), |arguments| clipped(arguments, "  ")),
        quoted(&excerpt(why, INTRODUCTION_CHARACTERS), "  "),
        numbered(&OUTCOME_OPTIONS.map(str::to_owned)),
        closing(expires)
    )
}

pub fn access(code: &str, agent: &str, who: &Identity, name: &str, message: &str, expires: Timestamp) -> String {
    let own_words = |text| quoted(&excerpt(text, INTRODUCTION_CHARACTERS), "  ");
    format!(
        "Someone asks to talk to {agent} (code {code})\nThey are {who}. Approving makes them a contact, whose changes \
         are all reviewed.\n\nTheir own words, not checked\n{}{}{}",
        own_words(name),
        own_words(message),
        closing(expires)
    )
}

fn numbered(options: &[String]) -> String {
    let lines =
        options.iter().zip(1..).map(|(option, number)| quoted(&option.replace('\n', " "), &format!("  {number} ")));
    if options.is_empty() { String::new() } else { format!("\nOptions\n{}", lines.collect::<String>()) }
}
