//! A request to the guardian. Whatever its kind, it is resolved exactly once.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{ActionId, AgentId, Digest, PersonId, RecordId, RequestId, ToolName};
use crate::is_default;
use crate::money::Money;
use crate::text::{display_as_serialized, excerpt, visible};
use crate::time::{Period, Timestamp};

/// An approval this soon after the card first appeared is flagged: it was hardly read.
const FATIGUE: Period = Period::seconds(2);
/// A card shown again on the same channel within this time is the same display.
const SAME_DISPLAY: Period = Period::minutes(1);
const LABEL_CHARACTERS: usize = 36;
const LETTERS: &str = "ACDEFHJKMNPRTVWXY";
const DIGITS: &str = "34679";
const BOTH: &str = "ACDEFHJKMNPRTVWXY34679";
const CODE_PLACES: [&str; 5] = [LETTERS, DIGITS, BOTH, BOTH, BOTH];

/// The options of a question about an unknown outcome.
pub const OUTCOME_OPTIONS: [&str; 2] = ["It happened", "It did not happen"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub code: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: RequestKind,
    /// These three are absent from a request for access.
    pub action: Option<ActionId>,
    pub person: Option<PersonId>,
    pub tool: Option<ToolName>,
    pub agent: AgentId,
    pub value: Option<Money>,
    pub guardian: PersonId,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// The record that holds the card's text, and a question's options.
    pub card: RecordId,
    pub state: RequestState,
    /// The interface through which it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_via: Option<Via>,
    pub displays: Vec<Display>,
    /// The channels that its card was put in the outbox for, each with the fingerprint of the address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posted: Vec<(Via, Digest)>,
    /// For access: the fingerprint of who asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stranger: Option<Digest>,
    /// For access: its records, which no action holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<RecordId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    #[default]
    Approval,
    /// The agent's own.
    Question,
    /// Sayso's question about an action whose outcome is unknown.
    Outcome,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    Pending,
    Approved,
    Rejected,
    Answered,
    Expired,
    Withdrawn,
}

/// The door or channel that something came through.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Rest,
    Mcp,
    Terminal,
    /// Sayso's own doing.
    Gateway,
    Telegram,
    Slack,
    Email,
    Bridge,
    Console,
}

/// What a guardian can say to a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Approve,
    /// The agent is given the reason.
    Reject(Option<String>),
    Block,
    /// One of a question's options, counted from 0.
    Option(usize),
    Answer(String),
    Skip,
}

/// How much of a card a message held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    #[default]
    Whole,
    /// The start, with the whole as a file or behind a link.
    Attached,
    /// All but some of what the task read.
    Shortened,
    /// Not even all that will run: the arguments are truncated, or a mask could conceal their effect.
    Cut,
}

display_as_serialized!(RequestKind, RequestState, Via);

/// When the card was first and last shown on one channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Display {
    pub via: Via,
    first: Timestamp,
    last: Timestamp,
    /// By the channel's own clock, which also dates the replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extent: Extent,
    /// The message and its recipient, encrypted, until it has been updated with the final outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

impl Via {
    pub const CHANNELS: [Self; 4] = [Self::Telegram, Self::Slack, Self::Email, Self::Bridge];

    /// Whether cards show secret values here. A channel's provider can read its messages, and terminals are logged.
    pub fn shows_secrets(self) -> bool {
        matches!(self, Self::Console | Self::Rest)
    }

    /// As in "approved it …".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Rest => "over the API",
            Self::Mcp => "over MCP",
            Self::Terminal => "in the terminal",
            Self::Gateway => "by Sayso",
            Self::Telegram => "on Telegram",
            Self::Slack => "in Slack",
            Self::Email => "by email",
            Self::Bridge => "by phone",
            Self::Console => "in the console",
        }
    }
}

impl std::str::FromStr for Via {
    type Err = String;

    /// A channel, by name.
    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace("phone", "bridge");
        let found = Self::CHANNELS.into_iter().find(|channel| channel.to_string() == name);
        found.ok_or_else(|| format!("`{}` is not one of telegram, slack, email and bridge", excerpt(text, 40)))
    }
}

impl RequestKind {
    pub fn is_question(self) -> bool {
        matches!(self, Self::Question | Self::Outcome)
    }

    pub fn takes_words(self) -> bool {
        self == Self::Question
    }

    /// Sayso raises these itself, and no action waits for them.
    pub fn stands_alone(self) -> bool {
        matches!(self, Self::Outcome | Self::Access)
    }

    /// Each choice that needs no typing, with its label. A view that is cut cannot approve.
    pub fn buttons(self, options: &[String], extent: Extent) -> Vec<(String, Choice)> {
        let fixed = |label: &str, choice| (label.to_owned(), choice);
        let label = |at: usize, option: &String| {
            format!("{}. {}", at + 1, visible(option).chars().take(LABEL_CHARACTERS).collect::<String>())
        };
        let offered = options.iter().enumerate().map(|(at, option)| (label(at, option), Choice::Option(at)));
        let mut buttons = match self {
            Self::Approval => vec![fixed("Approve", Choice::Approve), fixed("Reject", Choice::Reject(None))],
            Self::Access => vec![
                fixed("Approve", Choice::Approve),
                fixed("Reject", Choice::Reject(None)),
                fixed("Block", Choice::Block),
            ],
            Self::Question | Self::Outcome => offered.chain([fixed("Skip", Choice::Skip)]).collect(),
        };
        buttons.retain(|(_, choice)| extent != Extent::Cut || *choice != Choice::Approve);
        buttons
    }

    /// What `choice` makes of a request of this kind, with the words that go on record.
    pub fn outcome(self, choice: &Choice, options: &[String]) -> Result<(RequestState, Option<String>), String> {
        Ok(match (self, choice) {
            (Self::Approval | Self::Access, Choice::Approve) => (RequestState::Approved, None),
            (Self::Approval | Self::Access, Choice::Reject(reason)) => (RequestState::Rejected, reason.clone()),
            (Self::Access, Choice::Block) => (RequestState::Rejected, Some("blocked".to_owned())),
            (Self::Question | Self::Outcome, Choice::Skip | Choice::Reject(None)) => (RequestState::Answered, None),
            (Self::Question | Self::Outcome, Choice::Option(at)) if *at < options.len() => {
                (RequestState::Answered, options.get(*at).cloned())
            }
            (Self::Question, Choice::Answer(text)) if !text.trim().is_empty() => {
                (RequestState::Answered, Some(text.trim().to_owned()))
            }
            (Self::Approval, _) => return Err("this is not a question: approve or reject it".into()),
            (Self::Access, _) => {
                return Err("this is not a question: approve it, or reject it with or without a block".into());
            }
            (Self::Question, _) => return Err("this is a question: answer it, or skip it".into()),
            (Self::Outcome, _) => return Err(format!("answer `{}`, or skip it", OUTCOME_OPTIONS.join("` or `"))),
        })
    }
}

impl Choice {
    /// A typed answer is the option that it names, by its text or by its number.
    pub fn answer(text: &str, options: &[String]) -> Self {
        let (plain, is_number) = (crate::reply::plain(text), |text: &str| text.trim().parse::<f64>().is_ok());
        let digits =
            text.trim_matches(|c: char| c.is_whitespace() || "*_`()\u{feff}".contains(c)).trim_end_matches(['.', '!']);
        let numbered = Some(digits)
            .filter(|it| !it.starts_with('+'))
            .unwrap_or_default()
            .parse::<usize>()
            .ok()
            .filter(|_| !options.iter().any(|option| is_number(option)));
        let exact = options.iter().position(|option| option.trim() == text.trim());
        // Signs and separators are not plain, and `-5` is not `5`.
        let named = || {
            options
                .iter()
                .position(|option| !is_number(option) && !plain.is_empty() && crate::reply::plain(option) == plain)
        };
        let found =
            exact.or_else(named).or(numbered.and_then(|number| number.checked_sub(1)).filter(|at| *at < options.len()));
        found.map_or_else(|| Self::Answer(text.trim().to_owned()), Self::Option)
    }

    /// A few characters that stand for it on a button.
    pub fn mark(&self) -> String {
        match self {
            Self::Approve => "a".into(),
            Self::Reject(_) => "r".into(),
            Self::Block => "b".into(),
            Self::Skip | Self::Answer(_) => "s".into(),
            Self::Option(at) => at.to_string(),
        }
    }

    pub fn marked(mark: &str) -> Option<Self> {
        let fixed = [Self::Approve, Self::Reject(None), Self::Block, Self::Skip].into_iter();
        fixed.chain(mark.parse().ok().map(Self::Option)).find(|choice| choice.mark() == mark)
    }
}

impl Request {
    /// The state as of `now`: a request past its deadline is expired, swept or not.
    pub fn state_at(&self, now: Timestamp) -> RequestState {
        if self.state == RequestState::Pending && now >= self.expires { RequestState::Expired } else { self.state }
    }

    /// Compare and swap: gives the new state, or none if the request was resolved before.
    pub fn resolve(&mut self, wanted: RequestState, now: Timestamp) -> Option<RequestState> {
        if self.state != RequestState::Pending {
            return None;
        }
        self.state = if now >= self.expires { RequestState::Expired } else { wanted };
        Some(self.state)
    }

    /// Notes a display, and says whether it is a new one.
    pub fn display(&mut self, via: Via, now: Timestamp) -> bool {
        match self.displays.iter_mut().find(|display| display.via == via) {
            Some(display) if now - display.last < SAME_DISPLAY => return false,
            Some(display) => display.last = now,
            None => self.displays.push(Display {
                via,
                first: now,
                last: now,
                sent: None,
                extent: Extent::Whole,
                place: None,
            }),
        }
        true
    }

    pub fn display_on(&self, via: Via) -> Option<&Display> {
        self.displays.iter().find(|display| display.via == via)
    }

    /// The time since the card first appeared on `via`. A delivery on another channel may never have been opened.
    pub fn shown_for(&self, via: Via, now: Timestamp) -> Option<Period> {
        self.display_on(via).map(|display| now - display.first)
    }

    pub fn suggests_fatigue(&self, via: Via, now: Timestamp) -> bool {
        self.state == RequestState::Approved && self.shown_for(via, now).is_none_or(|shown| shown < FATIGUE)
    }
}

impl Display {
    /// A message on a channel.
    pub fn sent(via: Via, now: Timestamp, sent: Option<Timestamp>, extent: Extent, place: String) -> Self {
        Self { via, first: now, last: now, sent, extent, place: Some(place) }
    }

    pub fn precedes(&self, written: Timestamp) -> bool {
        self.sent.unwrap_or(self.first) <= written
    }
}

/// A letter, a digit, then three of either. The digit keeps it from being a word; look-alikes are left out.
pub fn code(mut random: u64) -> String {
    let pick = |alphabet: &str| {
        let size = alphabet.len() as u64;
        let place = random % size;
        random /= size;
        alphabet.chars().nth(place as usize)
    };
    CODE_PLACES.into_iter().filter_map(pick).collect()
}

/// `word` in capitals, if it has the form of a code.
pub fn as_code(word: &str) -> Option<String> {
    let word = word.to_uppercase();
    let fits =
        word.len() == CODE_PLACES.len() && word.chars().zip(CODE_PLACES).all(|(c, alphabet)| alphabet.contains(c));
    fits.then_some(word)
}
