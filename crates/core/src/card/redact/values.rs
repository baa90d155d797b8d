//! Classifies names and values by their spelling.

use crate::secrets::names_a_secret;
use crate::text::{is_among, words_of};

/// A name that ends in one of these refers to a credential, or configures its use.
const METADATA_SUFFIXES: &str =
    "id ids name names arn ref url uri endpoint ttl length count limit address symbol version stdin enabled required";
/// A key or a token with one of these qualifiers is an identifier.
const IDENTIFIER_QUALIFIERS: &str = "public idempotency page next continuation sync cursor sort partition foreign";
const KEY_QUALIFIERS: &str =
    "api access private signing encryption license master client app account subscription admin service";
const MORE_CREDENTIAL_WORDS: &str = "pwd pw mnemonic salt";
/// As a whole name, these may also identify the object of a call: `delete_secret {"secret": "prod-db"}`.
const AMBIGUOUS_NAMES: &str = "secret token auth pass pat credential credentials";
const KEYWORDS: &str = "true false null none nil undefined yes no on off";
const MAX_WORD_LENGTH: usize = 11;

pub fn is_credential_name(name: &str) -> bool {
    let words = words_of(name);
    let has_word = |list: &str| words.iter().any(|word| is_among(word, list));
    let is_metadata = words.last().is_some_and(|word| is_among(word, METADATA_SUFFIXES));
    if is_metadata || has_word(IDENTIFIER_QUALIFIERS) {
        return false;
    }
    // A lower-case `key` alone is usually the key of a map, a cache or an object store.
    let is_credential_key = is_variable_name(name) || has_word(KEY_QUALIFIERS);
    let significant: Vec<_> = words.iter().map(String::as_str).filter(|w| *w != "key" || is_credential_key).collect();
    has_word(MORE_CREDENTIAL_WORDS) || names_a_secret(&significant.join("_"))
}

pub fn is_ambiguous_name(name: &str) -> bool {
    is_among(name, AMBIGUOUS_NAMES)
}

/// Whether `name` is spelled like an environment variable.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// Whether `value` looks like the output of a token generator, and so is unlikely to name a file, host or command.
pub fn is_generated(value: &str) -> bool {
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let has_letter = value.contains(|c: char| c.is_ascii_alphabetic());
    let is_token = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/=.".contains(c));
    is_token && !is_destination(value) && (value.len() >= 20 || value.len() >= 8 && has_digit && has_letter)
}

pub fn has_shell_operator(value: &str) -> bool {
    value.contains([';', '|', '&', '<', '>', '(', ')', '\n'])
}

/// Whether `value` stays visible even under a credential's name: it is code, a reference or a switch.
pub fn is_never_secret(value: &str) -> bool {
    let is_code = value.contains("$(") || value.contains('`') || has_shell_operator(value) && value.contains(' ');
    let is_small_number = value.len() <= 3 && value.chars().all(|c| c.is_ascii_digit());
    let is_contract_address = value.len() == 42 && value.starts_with("0x");
    is_code
        || is_small_number
        || is_contract_address
        || is_path(value)
        || value.contains("://")
        || value.contains("-----BEGIN")
        || value.starts_with(crate::secrets::HIDDEN)
        || is_among(&value.to_ascii_lowercase(), KEYWORDS)
}

/// Whether `value`, in a secret file and under a name that is no credential's, is ordinary configuration.
pub fn is_setting(value: &str) -> bool {
    let is_word = value.len() <= MAX_WORD_LENGTH && value.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let is_number = value.len() <= 6 && value.chars().all(|c| c.is_ascii_digit() || c == '.');
    let part_lengths: Vec<_> = value.split('-').map(str::len).collect();
    // As in `us-east-1`.
    let is_region = matches!(part_lengths.as_slice(), [2, ..=9, 1]);
    is_word || is_number || is_region || value.starts_with("--") || value.contains(' ') || is_destination(value)
}

/// Whether `value` is a host name, an IP address, a file name or an email address, with an optional port.
pub fn is_destination(value: &str) -> bool {
    let host = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(value, |(host, _)| host);
    let has_suffix = host.rsplit_once('.').is_some_and(|(_, suffix)| {
        (2..=MAX_WORD_LENGTH).contains(&suffix.len()) && suffix.chars().all(|c| c.is_ascii_lowercase())
    });
    let is_name = has_suffix && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    is_name || host == "localhost" || host.parse::<std::net::IpAddr>().is_ok()
}

fn is_path(value: &str) -> bool {
    // One Base64 secret in 64 starts with a slash.
    let is_base64 = value.len() >= 20
        && value.contains(|c: char| c.is_ascii_digit())
        && value.chars().filter(char::is_ascii_uppercase).count() >= 4
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
    !is_base64 && ["/", "~/", "./", "../"].iter().any(|prefix| value.starts_with(prefix))
}
