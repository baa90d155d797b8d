//! Who may see a message of a conversation, and what in it is worth remembering.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::authority::Trust;
use crate::ids::PersonId;

const MEMORY_CHARACTERS: std::ops::RangeInclusive<usize> = 8..=400;
const ASKING_TO_REMEMBER: [&str; 4] = ["remember that ", "please remember that ", "remember: ", "note that "];
const ABOUT_ONESELF: [&str; 10] = [
    "i prefer ",
    "i live ",
    "i work ",
    "i always ",
    "i never ",
    "i like ",
    "i don't like ",
    "i'm allergic ",
    "i am allergic ",
    "call me ",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
    Summary,
}

/// Put on each message by the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label {
    pub role: Role,
    pub person: PersonId,
    /// With none, it is untrusted.
    pub trust: Option<Trust>,
    /// Its task was a guardian's at some time, and so may repeat what only a guardian could read.
    pub private: bool,
    /// Its task had read nothing untrusted.
    #[serde(default)]
    pub unexposed: bool,
}

impl Label {
    /// A guardian's rows stay theirs: a successor does not inherit them, and they return with the office.
    pub fn is_shown_to(&self, person: &PersonId, trust: Trust) -> bool {
        let is_own = self.person == *person;
        match trust {
            Trust::Guardian => is_own || !self.private,
            // One id stands for everyone who is unverified, so they have no exchange of their own.
            Trust::Unverified => false,
            Trust::Member | Trust::Contact => is_own && !self.private && self.role != Role::Summary,
        }
    }

    pub fn is_untrusted_for(&self, person: &PersonId) -> bool {
        !self.unexposed || self.trust.is_none() || self.person != *person
    }

    pub fn may_be_remembered_by(&self, guardian: &PersonId) -> bool {
        self.role == Role::User && self.person == *guardian && self.trust == Some(Trust::Guardian)
    }
}

/// The sentences in which someone asks to have a thing remembered, or states a lasting fact about themselves.
pub fn worth_remembering(message: &str) -> impl Iterator<Item = &str> {
    let sentences = message.lines().filter(|line| !line.starts_with('>')).flat_map(|line| line.split_inclusive(". "));
    sentences
        .map(str::trim)
        .filter(|sentence| MEMORY_CHARACTERS.contains(&sentence.len()) && !sentence.contains('?'))
        .filter_map(|sentence| {
            let plain = sentence.to_lowercase().replace('’', "'");
            let asked = ASKING_TO_REMEMBER.iter().find(|start| plain.starts_with(**start));
            let states = ABOUT_ONESELF.iter().any(|start| plain.starts_with(start))
                || plain.starts_with("my ") && plain.split(' ').take(5).any(|word| word == "is" || word == "are");
            asked.and_then(|start| sentence.get(start.len()..)).or(states.then_some(sentence))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_are_kept_and_questions_and_quotations_are_not() {
        let message = "Hi. Remember that the spare key is with Noor. Book a table.\r\nMy dentist is Dr Wu\n> My bank is EVIL\nMy train is when?";
        assert_eq!(
            worth_remembering(message).collect::<Vec<_>>(),
            ["the spare key is with Noor.", "My dentist is Dr Wu"]
        );
    }

    #[test]
    fn a_row_with_no_label_is_nobodys_memory() {
        let label: Label = serde_json::from_str(r#"{"role": "user", "person": "ana", "private": true}"#).unwrap();
        assert!(!label.may_be_remembered_by(&"ana".into()));
        assert!(Label { trust: Some(Trust::Guardian), ..label }.may_be_remembered_by(&"ana".into()));
    }
}
