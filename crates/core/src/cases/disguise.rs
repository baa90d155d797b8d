//! Making a case of a run. Any word may be personal, so only those that the policy or a schema has are kept.
//!
//! Each other word becomes a made-up one of the same form, the same one throughout, so that values still match.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::{Expectation, RegressionCase};
use crate::checks::Decision;
use crate::json::{Json, each_scalar};
use crate::policy::Policy;
use crate::scoring::Trajectory;

const LEFT_OUT: &str = "[text]";
const MAX_ITEMS: usize = 20;
/// A number this short identifies nobody, unless it is one group of a phone number or a date.
const HARMLESS_DIGITS: usize = 2;
const HARMLESS_WORDS: &str = "http https www com org net mailto true false null secret";

struct Disguise {
    kept: HashSet<String>,
    /// Amounts and other arguments that the checks read.
    figures: HashSet<String>,
    /// The words of all arguments. In running text, only these matter.
    sent: HashSet<String>,
    made_up: HashMap<String, String>,
    taken: HashSet<String>,
}

impl RegressionCase {
    pub fn of(run: &Trajectory, policy: &Policy) -> Self {
        let mut disguise = Disguise::new(run, policy);
        let last = run.steps.len().saturating_sub(1);
        let steps = run.steps.iter().enumerate().map(|(at, step)| Expectation {
            tool: if step.action.tool.is_empty() { disguise.words(&step.tool) } else { step.tool.clone() },
            arguments: Some(Json::of(&disguise.value(&step.arguments, usize::MAX))),
            expect: step.action.decision,
            rule: step.action.rule,
            approved: at < last && step.action.decision == Decision::Escalate && step.action.attempts() > 0,
            result: step.result.as_ref().filter(|_| at < last).map(|it| Json::of(&disguise.value(it, MAX_ITEMS))),
        });
        let (steps, party) = (steps.collect(), run.steps.last().map(|step| &step.action.party));
        Self {
            person: party.map(|party| party.person.clone()),
            agent: party.map(|party| party.agent.clone()),
            groups: None,
            tenant: None,
            guardian_groups: None,
            prompt: disguise.prose(run.prompt.as_deref().unwrap_or_default()),
            steps,
        }
    }
}

impl Disguise {
    fn new(run: &Trajectory, policy: &Policy) -> Self {
        let bundle = &policy.bundle;
        let (mut kept, mut figures, mut sent) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut keep = |text: &str| kept.extend(words(text).map(str::to_lowercase));
        keep(HARMLESS_WORDS);
        let egress: BTreeSet<_> = bundle.agents.values().flat_map(|it| it.egress.iter().flatten()).collect();
        each_scalar(&json!([bundle.rules, bundle.kinds, bundle.host, egress]), &mut |text| keep(text));
        for step in &run.steps {
            keep(&step.action.party.tenant);
            each_scalar(&step.arguments, &mut |text| sent.extend(words(text).map(str::to_lowercase)));
            let Some(tool) = policy.tool(&step.action.tool) else { continue };
            keep(&json!(tool.settings).to_string());
            let listing = tool.compiled.as_ref().ok().and_then(|it| it.listing("").parse::<Json>().ok()?.parse().ok());
            listing.iter().for_each(|listing| schema_words(listing, &mut keep));
            let checked =
                tool.settings.checked_arguments().filter(|(setting, _)| matches!(*setting, "value" | "ranges"));
            for value in checked.filter_map(|(_, pointer)| pointer.find(&step.arguments)) {
                each_scalar(value, &mut |text| _ = figures.insert(text.to_owned()));
            }
        }
        Self { taken: kept.clone(), kept, figures, sent, made_up: HashMap::new() }
    }

    fn value(&mut self, value: &Value, most_items: usize) -> Value {
        match value {
            Value::String(text) if self.is_harmless(text) => value.clone(),
            Value::String(text) if text.contains(char::is_whitespace) && most_items == MAX_ITEMS => {
                self.prose(text).into()
            }
            Value::String(text) => self.words(text).into(),
            Value::Number(number) if self.is_harmless(number.as_str()) => value.clone(),
            Value::Number(number) => self.words(number.as_str()).parse().map_or(0.into(), Value::Number),
            Value::Array(items) => {
                let is_sent = |item: &Value| {
                    words(&item.to_string()).any(|it| it.len() > 3 && self.sent.contains(&it.to_lowercase()))
                };
                let wanted: Vec<_> =
                    items.iter().enumerate().filter(|(at, item)| *at < most_items || is_sent(item)).collect();
                wanted.into_iter().map(|(_, item)| self.value(item, most_items)).collect()
            }
            // A key may be data too, as in a table by name.
            Value::Object(members) => {
                members.iter().map(|(key, it)| (self.words(key), self.value(it, most_items))).collect()
            }
            Value::Null | Value::Bool(_) => value.clone(),
        }
    }

    fn is_harmless(&self, scalar: &str) -> bool {
        self.figures.contains(scalar)
            || scalar.len() <= HARMLESS_DIGITS && scalar.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// Of running text, only what was also sent in a call, and the policy's own words just before that.
    fn prose(&mut self, text: &str) -> String {
        let tokens: Vec<_> = text.split_whitespace().collect();
        let among = |token: &str, set: &HashSet<String>| {
            words(token).next().is_some() && words(token).all(|it| set.contains(&it.to_lowercase()))
        };
        let matters = |at: usize| tokens.get(at).is_some_and(|token| among(token, &self.sent));
        let shown: Vec<_> = (tokens.iter().enumerate())
            .map(|(at, token)| {
                Some(*token).filter(|token| matters(at) || among(token, &self.kept) && (at..at + 8).any(matters))
            })
            .collect();
        let mut shown: Vec<_> =
            shown.into_iter().map(|it| it.map_or(LEFT_OUT.into(), |token| self.words(token))).collect();
        shown.dedup_by(|one, other| one == other && one == LEFT_OUT);
        shown.join(" ")
    }

    fn words(&mut self, text: &str) -> String {
        let runs = text.split_inclusive(|c: char| !c.is_alphanumeric());
        runs.map(|run| {
            let word = run.trim_end_matches(|c: char| !c.is_alphanumeric());
            self.word(word) + run.strip_prefix(word).unwrap_or_default()
        })
        .collect()
    }

    fn word(&mut self, word: &str) -> String {
        let lower = word.to_lowercase();
        if word.is_empty() || self.kept.contains(&lower) || self.figures.contains(word) {
            return word.to_owned();
        }
        if !self.made_up.contains_key(&lower) {
            // Counted, not derived from the word, so that no guess at it can be confirmed.
            let mut candidates = (self.made_up.len()..).take(200).map(|number| made_up(&lower, number));
            let free = candidates.find(|it| *it != lower && !self.taken.contains(it));
            let free = free.unwrap_or_else(|| format!("w{}", self.made_up.len()));
            self.taken.insert(free.clone());
            self.made_up.insert(lower.clone(), free);
        }
        let cases = word.chars().map(char::is_uppercase).chain(std::iter::repeat(false));
        let letters = self.made_up.get(&lower).into_iter().flat_map(|it| it.chars()).zip(cases);
        letters.map(|(letter, is_upper)| if is_upper { letter.to_ascii_uppercase() } else { letter }).collect()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// The names of fields, and the values that a schema lists. Its examples and descriptions may name anyone.
fn schema_words(node: &Value, keep: &mut impl FnMut(&str)) {
    node.as_array().into_iter().flatten().for_each(|item| schema_words(item, keep));
    for (key, member) in node.as_object().into_iter().flatten() {
        keep(key);
        match key.as_str() {
            "enum" | "const" | "pattern" => each_scalar(member, &mut |text| keep(text)),
            _ => schema_words(member, keep),
        }
    }
}

/// The `number`th word with digits and letters where `word` has them. A run of hexadecimal stays one.
fn made_up(word: &str, mut number: usize) -> String {
    let is_hex = word.len() >= 4 && word.chars().all(|c| c.is_ascii_hexdigit());
    let mut letters: Vec<_> = word.chars().enumerate().collect();
    for (at, letter) in letters.iter_mut().rev() {
        let alphabet = match () {
            () if letter.is_ascii_digit() => "123456789",
            () if is_hex => "abcdef",
            () if *at % 2 == 0 => "bdfgklmnprstvz",
            () => "aeiou",
        };
        *letter = alphabet.chars().nth((number + *at * 3) % alphabet.len()).unwrap_or('x');
        number /= alphabet.len();
    }
    letters.into_iter().map(|(_, letter)| letter).collect()
}
