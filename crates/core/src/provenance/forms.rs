//! Recognising whole, typed values in text. Nothing here matches a part of a value.

use std::collections::HashSet;

use wildmatch::WildMatch;

use crate::config::{Form, Kind};
use crate::text::is_among;

const LONG_ENDINGS: &str = "com net org edu gov mil int info biz app dev xyz top site online shop store link click live \
    club tech email page cloud pro zip mov example test invalid onion";
/// Its scheme keeps it from being the normal form of anything.
const UNREADABLE: &str = "ftp://unreadable.invalid";
const NETWORK_SCHEMES: &str = "http https ws wss ftp ftps sftp ssh git smb gopher ldap";
/// Two letters that are far more often a file's ending, or a word, than a country's.
const FILE_ENDINGS: &str = "md py rs sh js ts rb cs db gz go on of or an if up";
const SPELLED_DOTS: [&str; 9] = [" dot ", " [dot] ", "[dot]", " (dot) ", "(dot)", "[.]", "(.)", "。", "．"];
const QUOTES: [(char, char); 5] = [('\'', '\''), ('"', '"'), ('`', '`'), ('‘', '’'), ('“', '”')];

/// The form in which two writings of one value are equal. Letter case counts, except in an address and a host.
pub fn normal(value: &str) -> String {
    let named =
        value.strip_suffix('>').and_then(|it| it.split_once('<')).filter(|(name, _)| !name.contains(['@', ',', ';']));
    let address = named.map_or(value, |(_, address)| address);
    match link(value) {
        _ if is_email(address) && !address.contains(['<', '>', ',', ';']) => address.to_ascii_lowercase(),
        Some(url) if matches!(url.scheme(), "http" | "https") && !value.contains(char::is_whitespace) => {
            url.as_str().split_once("://").unwrap_or_default().1.trim_end_matches('/').to_owned()
        }
        _ => value.to_owned(),
    }
}

/// What is left of a value however an upstream tidies it.
pub fn loose(value: &str) -> String {
    normal(value).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A `*` stands for a part of a name. Only a last one, after a slash, reaches into a path.
pub fn is_known(kind: &Kind, value: &str) -> bool {
    kind.known.iter().map(|known| known.trim()).any(|known| {
        let Some((before, after)) = known.split_once('*') else { return normal(known) == value };
        let pattern = known.split_once("://").map_or(known, |(_, rest)| rest);
        let (start, is_tree) = pattern.strip_suffix("/*").map_or((pattern, false), |start| (start, true));
        let parts = start.split('/').count();
        let head = if is_tree { value.split('/').take(parts).collect::<Vec<_>>().join("/") } else { value.to_owned() };
        let count = |text: &str, mark| text.matches(mark).count();
        let is_plain = !head.contains(|c: char| {
            c.is_whitespace() || ",;<>?#\\:".contains(c) && !before.contains(c) && !after.contains(c)
        });
        is_plain
            && ['/', '@'].iter().all(|mark| count(&head, *mark) == count(start, *mark))
            && WildMatch::new_case_insensitive(start).matches(&head)
    })
}

/// The parts of a person's prompt that can name a value of one kind, read once for all of a call's values.
pub struct Named {
    form: Form,
    parts: Vec<String>,
    values: HashSet<String>,
}

impl Named {
    pub fn new(prompt: &str, name: &str, kind: &Kind) -> Self {
        let after_cue = |sentence| kind.after.iter().filter_map(|cue| places(sentence, cue).next()).min();
        let parts = sentences(prompt).filter_map(|it| it.get(if kind.after.is_empty() { 0 } else { after_cue(it)? }..));
        let (form, parts) = (kind.form(name), parts.map(str::to_owned).collect::<Vec<_>>());
        Self { form, values: parts.iter().flat_map(|part| values_in(part, form)).collect(), parts }
    }

    /// `value` is in its normal form.
    pub fn has(&self, value: &str) -> bool {
        let mut holders = self.parts.iter().filter(|part| part.contains(value));
        match self.form {
            Form::Name => holders.any(|part| is_quoted(part, value) || has_capital(part, value)),
            Form::Quoted => holders.any(|part| is_quoted(part, value)),
            _ => self.values.contains(value),
        }
    }
}

/// Whether `text` holds these whole words, in any letter case.
pub fn mentions(text: &str, words: &str) -> bool {
    places(text, words).next().is_some()
}

/// Each value of this form in running text, in its normal form.
pub fn values_in(text: &str, form: Form) -> impl Iterator<Item = String> {
    let is_id = |token: &str| {
        let is_ordinal = is_among(token.trim_start_matches(|c: char| c.is_ascii_digit()), "st nd rd th am pm");
        token.contains(char::is_alphabetic) && token.contains(|c: char| c.is_ascii_digit()) && !is_ordinal
    };
    let found = tokens(text).flat_map(move |token| match form {
        Form::Id | Form::Email if is_email(token) => vec![token],
        Form::Id if link(token).is_none() => {
            let pieces = token
                .split("..")
                .flat_map(|it| it.split(|c: char| c == '=' || !c.is_ascii() && !c.is_alphanumeric() || c > '\u{2fff}'));
            let labelled = pieces.flat_map(|it| {
                [
                    it,
                    it.split_once(':')
                        .filter(|(label, _)| label.chars().all(char::is_alphabetic))
                        .unwrap_or_default()
                        .1,
                ]
            });
            labelled.flat_map(tokens).filter(|it| is_id(it)).collect()
        }
        Form::Url if link(token).is_some() => vec![token],
        _ => Vec::new(),
    });
    found.map(normal)
}

/// Each link that a reader of `text` could follow, also where it is spelled out or broken up by invisible characters.
pub fn links_in(text: &str) -> Vec<String> {
    if text.is_ascii()
        && !text.contains(['.', ':'])
        && !text.as_bytes().windows(3).any(|it| it.eq_ignore_ascii_case(b"dot"))
    {
        return Vec::new();
    }
    let shown = text.replace(|c: char| !c.is_whitespace() && crate::text::is_hidden(c), "");
    let dots = SPELLED_DOTS.iter().flat_map(|dot| [(*dot).to_owned(), dot.to_uppercase(), dot.replace("dot", "Dot")]);
    let joined =
        dots.fold(shown, |text, dot| text.replace(&dot, ".")).replace("hxxp", "http").replace("://[", "://v6.");
    let pieces = tokens(&joined).flat_map(|token| {
        // A link may be glued to the word before it.
        let start =
            ["https://", "http://", "www."].iter().filter_map(|start| token.to_ascii_lowercase().find(start)).min();
        match start.and_then(|start| token.get(start..)).or(token.contains("://").then_some(token)) {
            Some(link) => vec![link],
            None => token.split(['=', ':', '|']).filter(|piece| link(piece).is_some()).collect(),
        }
    });
    pieces.map(str::to_owned).collect()
}

/// The address that all of `value` is, with or without its scheme.
pub fn link(value: &str) -> Option<url::Url> {
    with_scheme(value).or_else(|| {
        let host = value.split(['/', '?', '#', ':']).next()?;
        let (name, ending) =
            host.rsplit_once('.').filter(|_| !value.contains(char::is_whitespace) && !host.contains('@'))?;
        let is_country =
            ending.len() == 2 && !is_among(ending, FILE_ENDINGS) && ending.bytes().all(|it| it.is_ascii_lowercase());
        let is_host = host.parse::<std::net::Ipv4Addr>().is_ok()
            || ending.chars().all(char::is_alphabetic)
                && ending.len() > 1
                && (is_country
                    || is_among(&ending.to_lowercase(), LONG_ENDINGS)
                    || name.to_lowercase().starts_with("www.")
                    || value.contains('/'));
        format!("https://{value}").parse().ok().filter(|_| is_host && !name.is_empty())
    })
}

/// As leniently as a client would read it.
pub fn with_scheme(value: &str) -> Option<url::Url> {
    let (scheme, rest) = value.split_once(':').filter(|(_, rest)| !rest.starts_with(' '))?;
    let letters = || scheme.chars().filter(|c| *c > ' ').map(|c| c.to_ascii_lowercase());
    NETWORK_SCHEMES
        .split(' ')
        .find(|known| letters().eq(known.chars()) && (known.starts_with("http") || rest.starts_with('/')))?;
    // One that no parser here takes may still be taken by the upstream's.
    [value, value.split_whitespace().next()?, UNREADABLE].into_iter().find_map(|it| it.parse().ok())
}

pub fn is_email(value: &str) -> bool {
    let parts =
        value.split_once('@').filter(|(user, host)| !user.is_empty() && host.contains('.') && !host.contains('@'));
    parts.is_some() && !value.contains(|c: char| c.is_whitespace() || "/:".contains(c))
}

/// Runs of text between spaces and brackets, without the punctuation around them.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.split(|c: char| c.is_whitespace() || ",;<>()[]{}\"`“”‘’".contains(c));
    runs.map(|run| run.trim_matches(|c: char| !c.is_alphanumeric()).trim_end_matches("'s")).filter(|it| !it.is_empty())
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .flat_map(|line| line.split_inclusive(". "))
        .flat_map(|it| it.split_inclusive("? "))
        .flat_map(|it| it.split_inclusive("! "))
}

fn is_quoted(text: &str, value: &str) -> bool {
    !value.trim().is_empty() && QUOTES.iter().any(|(open, close)| text.contains(&format!("{open}{value}{close}")))
}

/// The first word of a sentence has its capital whatever it is.
fn has_capital(sentence: &str, value: &str) -> bool {
    let is_name = |at: &usize| *at > 0 && sentence.get(*at..).is_some_and(|rest| rest.starts_with(value));
    value.contains(char::is_uppercase) && value.len() > 1 && places(sentence, value).any(|at| is_name(&at))
}

/// Where `words` stand in `text` as whole words, and not as a part of an address or a longer id.
fn places<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = usize> + 'a {
    let joins = |beside: &mut dyn Iterator<Item = char>| match (beside.next(), beside.next()) {
        (Some(next), _) if next.is_alphanumeric() => true,
        (Some(next), Some(then)) => "-_.@/".contains(next) && then.is_alphanumeric(),
        _ => false,
    };
    let (lower, sought) = (text.to_ascii_lowercase(), words.to_ascii_lowercase());
    let found: Vec<_> =
        lower.match_indices(&sought).map(|(at, _)| at).filter(|_| words.contains(char::is_alphanumeric)).collect();
    found.into_iter().filter(move |at| {
        let (before, after) = (text.get(..*at).unwrap_or_default(), text.get(at + words.len()..).unwrap_or_default());
        !joins(&mut before.chars().rev()) && !joins(&mut after.chars())
    })
}
