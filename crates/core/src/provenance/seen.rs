//! What one result means for its task: the values that it grounds, and the secrets and private things in it.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::MAX_MARKS;
use super::forms::{loose, normal, tokens, values_in};
use super::sensitive::{walk, words_in};
use crate::call::Call;
use crate::config::{Names, ToolSettings};
use crate::json::{Json, each_scalar, result_content};
use crate::policy::Policy;
use crate::text::{is_among, words_of};

/// A side effect's result that says no more than this, in ids and flags, is a receipt and carries no instruction.
const RECEIPT_BYTES: usize = 96;
const MAX_LABEL_BYTES: usize = 64;
const MAX_LABEL_WORDS: usize = 3;
const RECEIPT_WORDS: &str =
    "ok done success successfully sent created updated deleted queued message email was has been";
const SECRET_WORDS: &str = "password passcode passphrase secret token pin otp passport card cvv ssn";
const SECRET_KINDS: &str = "your the api secret private access security verification login reset recovery confirmation";
/// A secret stands at most this many words after one of those.
const SECRET_WITHIN: usize = 4;

#[derive(Default)]
pub struct Seen {
    /// For a side effect. A read counts from the moment that it is sent.
    pub is_untrusted: bool,
    pub found: Vec<Found>,
    /// In their loose form.
    pub secrets: BTreeSet<String>,
    pub readers: Option<BTreeSet<String>>,
    pub flag: Option<String>,
}

pub struct Found {
    pub kind: String,
    pub value: String,
    /// It is grounded only if the prompt has these words.
    pub named_by: Option<String>,
}

impl Seen {
    pub fn in_result(policy: &Policy, call: &Call, result: &Json, is_error: bool) -> Self {
        let Some(settings) = call.tool.as_ref().map(|tool| &tool.settings) else { return Self::default() };
        let mut seen = Self {
            is_untrusted: call.class.is_side_effect() && !settings.trusted_result && !is_receipt(call, result),
            ..Self::default()
        };
        if !policy.has_declarations {
            return seen;
        }
        let content = result_content(result);
        if !is_error {
            seen.find_trusted(policy, settings, &content, &Self::written(call));
        }
        // Text blocks may say more than the structured content does.
        let whole = result.parse().unwrap_or_default();
        let blocks = whole.get("content").filter(|_| whole.get("structuredContent").is_some());
        blocks.into_iter().chain([&content]).for_each(|part| seen.find_secrets(part));
        seen.found.iter().for_each(|found| _ = seen.secrets.remove(&loose(&found.value)));
        for (_, field) in settings.secret_result.iter().flat_map(|pointer| pointer.select(&content)) {
            each_scalar(field, &mut |secret| {
                seen.secrets.extend((!call.kind().is_some_and(|it| it.is_own())).then(|| loose(secret)))
            });
        }
        for (item, fields) in settings
            .readers
            .iter()
            .flat_map(|(at, fields)| at.select(&content).into_iter().map(move |it| (it.1, fields)))
        {
            let readers = readers_of(item, fields);
            seen.readers = Some(seen.readers.as_ref().map_or(readers.clone(), |so_far| so_far & &readers));
        }
        // A result that cannot be read for its labels may be anyone's private text.
        if !settings.readers.is_empty() && !is_error && !content.is_object() && !content.is_array() {
            seen.readers = Some(BTreeSet::new());
        }
        seen
    }

    /// For text outside a tool's result, such as an error message, a notification or a listing. It is never trusted.
    pub fn in_text(policy: &Policy, text: &str) -> Self {
        let mut seen = Self { is_untrusted: true, ..Self::default() };
        if policy.has_declarations {
            seen.find_secrets(&text.into());
        }
        seen
    }

    /// The loose forms of all that a call sends. None of them is grounded by coming back.
    pub fn written(call: &Call) -> BTreeSet<String> {
        let mut written = BTreeSet::new();
        walk("", &call.proposal.parsed, false, &HashSet::new(), &mut |_, text, _| {
            let is_value = |word: &String| word.contains(|c: char| c.is_ascii_digit());
            written.extend(
                words_in(text).filter(is_value).chain(tokens(text).filter(|it| it.contains(['@', '.'])).map(loose)),
            );
            written.extend((text.len() < 256).then(|| loose(text)));
        });
        written
    }

    pub fn has_instruction_flag(&self) -> bool {
        self.flag.as_deref().is_some_and(super::screening::is_instruction)
    }

    /// Whether the task's next decision could depend on it.
    pub fn matters(&self) -> bool {
        self.is_untrusted
            || !self.found.is_empty()
            || !self.secrets.is_empty()
            || self.readers.is_some()
            || self.flag.is_some()
    }

    fn find_trusted(&mut self, policy: &Policy, settings: &ToolSettings, content: &Value, echoes: &BTreeSet<String>) {
        for (pointer, trusted) in &settings.trusted {
            for (holder, field) in pointer.select(content) {
                let beside =
                    |name: &str| holder.get(name).map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
                let holds = |(name, allowed): (&String, &Names)| {
                    beside(name).is_some_and(|it| allowed.0.iter().any(|one| normal(one) == normal(&it)))
                };
                let named_by = trusted.named_by.as_ref().map(|name| beside(name).unwrap_or_default());
                for kind in trusted.kind.0.iter().filter(|_| trusted.only_where.iter().all(holds)) {
                    let form = policy.bundle.kind(kind).form(kind);
                    let values = texts(field).flat_map(|text| {
                        if trusted.within { values_in(text, form).collect() } else { vec![normal(text)] }
                    });
                    let fresh = values.filter(|value| !loose(value).is_empty() && !echoes.contains(&loose(value)));
                    let room = (MAX_MARKS as usize).saturating_sub(self.found.len());
                    self.found.extend(fresh.take(room).map(|value| Found {
                        kind: kind.clone(),
                        value,
                        named_by: named_by.clone(),
                    }));
                }
            }
        }
    }

    /// Values under a telling name, and words with a digit that closely follow a telling word.
    fn find_secrets(&mut self, content: &Value) {
        walk("", content, false, &HashSet::new(), &mut |name, text, _| {
            if !text.contains(|c: char| c.is_ascii_digit()) {
                return;
            }
            let name = if name.len() < 100 { words_of(name).join(" ") } else { String::new() };
            let is_value = text.len() < 256 && !text.contains(char::is_alphabetic) || !text.contains(' ');
            let (mut before, mut cue) = ("", None::<(&str, usize)>);
            // A field's name says what a lone value is, unless more follows it, as in `token count`.
            let named = name.split(' ').filter(|word| is_value && !matches!(*word, "number" | "no" | "value"));
            for word in named {
                (cue, before) = (telling(before, word).map(|word| (word, 1)), word);
            }
            self.secrets.extend(cue.filter(|(cue, _)| is_secret(cue, text)).map(|_| loose(text)));
            (before, cue) = ("", None);
            for word in tokens(text).flat_map(|token| token.split(['=', ':'])) {
                self.secrets.extend(cue.filter(|(cue, _)| is_secret(cue, word)).map(|_| loose(word)));
                let (first, last) = word.rsplit_once('_').unwrap_or((before, word));
                let waning = cue.and_then(|(cue, left)| Some((cue, left.checked_sub(1).filter(|left| *left > 0)?)));
                (cue, before) = (telling(first, last).map(|word| (word, SECRET_WITHIN)).or(waning), word);
            }
        });
    }
}

/// The word that announces a secret, if `word` is one here. Most codes and keys are not secret.
fn telling(before: &str, word: &str) -> Option<&'static str> {
    let among = |list: &'static str, word: &str| list.split(' ').find(|it| it.eq_ignore_ascii_case(word));
    among(SECRET_WORDS, word).or_else(|| among("code key", word).filter(|_| among(SECRET_KINDS, before).is_some()))
}

fn is_secret(cue: &str, word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let is_amount = word.contains('.') && word.parse::<f64>().is_ok();
    word.len() >= 4 && !is_amount && digits >= if cue == "card" { 12 } else { 1 }
}

/// A value, the items of a list, or the keys of a table.
fn texts(field: &Value) -> impl Iterator<Item = &str> {
    let scalars = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice).iter();
    let scalars = scalars.filter_map(|it| it.as_str().or(it.as_number().map(|number| number.as_str())));
    scalars.chain(field.as_object().into_iter().flat_map(|members| members.keys().map(String::as_str)))
}

fn readers_of(item: &Value, fields: &Names) -> BTreeSet<String> {
    fields.0.iter().filter_map(|name| item.get(name)).flat_map(texts).map(normal).collect()
}

fn is_receipt(call: &Call, result: &Json) -> bool {
    let Some(result) = Some(result).filter(|it| it.text().len() < 64 * 1024).and_then(|it| it.parse().ok()) else {
        return false;
    };
    let is_small = |value: &Value| {
        let (mut weight, sent) = (0, call.proposal.parsed.as_object());
        walk("", value, false, &HashSet::new(), &mut |name, text, _| {
            let is_echo = sent.and_then(|sent| sent.get(name)?.as_str()) == Some(text);
            weight += if is_echo { 0 } else { receipt_weight(text) };
        });
        weight <= RECEIPT_BYTES
    };
    let is_plain = |text: &str| is_small(&serde_json::from_str(text).unwrap_or_else(|_| text.into()));
    let blocks = result.get("content").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    blocks.len() <= 1
        && blocks.iter().all(|block| block.get("text").and_then(Value::as_str).is_some_and(is_plain))
        && result.get("structuredContent").is_none_or(is_small)
        && has_only_labels(&result, &["content", "structuredContent"])
        && blocks.iter().all(|block| has_only_labels(block, &["text"]))
}

/// Whether the members of `object` other than `except`, such as `_meta`, hold no sentence, address or link.
fn has_only_labels(object: &Value, except: &[&str]) -> bool {
    let mut is_label = true;
    let mut check_label = |_: &str, text: &str, _| {
        is_label &= text.len() <= MAX_LABEL_BYTES
            && text.split_whitespace().count() <= MAX_LABEL_WORDS
            && !text.contains('@')
            && !text.contains("://");
    };
    for (name, member) in object.as_object().into_iter().flatten().filter(|(name, _)| !except.contains(&name.as_str()))
    {
        check_label("", name, false);
        walk(name, member, false, &HashSet::new(), &mut check_label);
    }
    is_label
}

/// Numbers, times and the usual words weigh little. Anything that could be a sentence is too heavy.
fn receipt_weight(text: &str) -> usize {
    let words = || text.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1);
    let is_id = text.len() <= 40 && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    match () {
        () if text.len() <= 64 && words().all(|word| is_among(&word.to_lowercase(), RECEIPT_WORDS)) => 2,
        () if is_id && words().filter(|word| !word.bytes().all(|it| it.is_ascii_hexdigit())).count() <= 3 => text.len(),
        () => RECEIPT_BYTES + 1,
    }
}
