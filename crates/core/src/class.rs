//! How much harm a call can do.

use std::fmt;
use std::str::FromStr;

use crate::text::serde_as_text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    A0,
    A1,
    A2,
    A3,
    A4,
    /// Also the class of a tool that declares none.
    #[default]
    A5,
}

serde_as_text!(Class);

impl Class {
    const ALL: [Self; 6] = [Self::A0, Self::A1, Self::A2, Self::A3, Self::A4, Self::A5];

    pub fn is_side_effect(self) -> bool {
        self >= Self::A2
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::A0 => "reads public data",
            Self::A1 => "reads private data",
            Self::A2 => "makes a reversible internal change",
            Self::A3 => "sends something outside",
            Self::A4 => "moves money or entitlements",
            Self::A5 => "is destructive or irreversible",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().strip_prefix(['A', 'a']).and_then(|number| number.parse::<usize>().ok());
        number
            .and_then(|number| Self::ALL.get(number).copied())
            .ok_or_else(|| format!("`{text}` is not a class from A0 to A5"))
    }
}
