//! Finds the secret values in one unescaped string.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::values::{
    has_shell_operator, is_ambiguous_name, is_credential_name, is_generated, is_never_secret, is_setting,
    is_variable_name,
};
use crate::text::is_among;

/// Bounds the scan for the end of one value, which keeps detection linear in the length of the text.
const MAX_VALUE_BYTES: usize = 1024;
/// Bounds the values read in one string. The rest of a string with more is masked whole, and cannot be approved.
const MAX_VALUE_COUNT: usize = 500;
const AUTHORIZATION_SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "bot "];
const CREDENTIAL_QUERY_PARAMETERS: &str = "key sig signature x-amz-signature x-goog-signature";

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(r#"(?<name>[A-Za-z_][A-Za-z0-9_.-]*)(?<quote>\\?["'])?(?<separator>[ \t]*(?::=|=>|==|=|:)[ \t]*)"#)
});
/// A long option, or a setting as in `aws configure set NAME VALUE`.
static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    let setting = r"(?:^|[;|&\n] *)(?:aws configure|npm config) set +(?<setting>[^ \n]+) +";
    compile_pattern(&format!(r"{setting}|(?:^|[ \t])--(?<name>[A-Za-z-]+)"))
});
/// Group 1 is a word that is written to a file, or piped to a program that reads a credential.
static ECHOED_WORD: LazyLock<Regex> = LazyLock::new(|| {
    let destination = r"(?<redirect>>)|\|[^|;&\n]*(?:--password-stdin|--with-token)";
    compile_pattern(&format!(r#"(?-u:\b)(?:echo|printf) +(?:-n +)?["']?([A-Za-z0-9_+/=.-]+)["']? *(?:{destination})"#))
});
/// Text that a credential follows directly.
static CREDENTIAL_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r#"(?-u:\b)(?:curl|wget)[^\n;|&]*? (?:-u|--user|--proxy-user)[ =]?["']?[^ \n:;|&]*:"#,
        r"(?-u:\b)(?:mysql|mysqldump|mysqladmin|mariadb)[^\n;|&]*? -p",
        r"(?-u:\b)(?:sshpass|login|mongosh)(?: [^\n;|&]*?)?? -p *",
        r"(?-u:\b)redis-cli[^\n;|&]*? -a +",
        r"(?-u:\b)secret set [^\n;|&]*? (?:-b|--body)[ =]",
        r"(?i-u:\b(?:identified by|with password|encrypted password) +(?-u:\B))",
    ];
    compile_pattern(&patterns.join("|"))
});
/// Group 1 or 2 is the secret: a password, or a token in place of the user name.
static URL_USERINFO: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#"://(?:[^/?#\\ \t\n:@"']*:([^/?#\\ \t\n"']+)|([A-Za-z0-9_-]{16,}))@"#));
/// The groups are a URL's user name, and all that follows its host.
static URL_PARTS: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"://(?:([^/@\s"']+)@)?[^/?\s"']+([^\s"']*)"#));
/// The groups are the pattern and the replacement of a `sed` or `perl` substitution.
static SUBSTITUTION: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(r#"["' ;]s(?:/([^/\n]*)/([^/\n]*)/|\|([^|\n]*)\|([^|\n]*)\||#([^#\n]*)#([^#\n]*)#)"#)
});
static WORD: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"[A-Za-z0-9_+.-]+"));
/// Tokens whose issuer gives them a recognizable format. Where a group matches, only it is the secret.
static KNOWN_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(?:gh[pousr]_|github_pat_|glpat-|npm_|hf_|pypi-|whsec_|sayso_[a-z]_)[A-Za-z0-9_-]{20,}",
        r"(?:sk-|[sr]k_live_|[sr]k_test_|xox[a-z]-|xapp-|AIza|ya29\.)[A-Za-z0-9_-]{16,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        r"(?:bot)?[0-9]{8,10}:([A-Za-z0-9_-]{35,})",
        r"hooks\.slack\.com/services/[A-Z0-9]+/[A-Z0-9]+/([A-Za-z0-9]+)",
        r"discord\.com/api/webhooks/[0-9]+/([A-Za-z0-9_-]+)",
    ];
    compile_pattern(&format!(r"(?-u:\b)(?:{})", patterns.join("|")))
});
/// Group 1 is the body: consecutive lines, or long space-separated runs, of Base64.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let line_break = r"(?:[ \t]*(?:\r?\n|\\r|\\n)[ \t]*)+";
    let header = format!(r"(?:{line_break}(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*");
    let body = format!(r"(?:{line_break}-?[A-Za-z0-9+/=][A-Za-z0-9+/=_-]*| ?[A-Za-z0-9+/=]{{16,}})+");
    compile_pattern(&format!(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----{header}({body})"))
});
static KEY_LINE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\\[nr]|([A-Za-z0-9+/=][A-Za-z0-9+/=_-]*)"));
static NETRC_PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"(?-u:\b)password +([^= \t\r\n][^ \t\r\n]*)"));
static BEARER: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"(?-u:\b)Bearer "));
static COOKIE_PAIR: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"^; ?[A-Za-z0-9_.-]+=([^; \n"'`$(|&<>]+)"#));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?"));
static LONG_TOKEN: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"[A-Za-z0-9_+-]{20,}=*\.?"));

/// How the string relates to a file that holds secrets.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    Text,
    /// It is part of a call that names such a file, as in `echo NAME=value >> .env`.
    NamesSecretFile,
    SecretFileContent,
}

pub struct Secret {
    pub range: Range<usize>,
    /// The value could also be an operand or a command, so a mask over it could conceal what the call does.
    pub is_ambiguous: bool,
    /// The variable that the value is assigned to.
    pub variable: Option<String>,
}

/// The secrets of a string, and the variables that it expands anywhere but in a credential's position.
#[derive(Default)]
pub struct Detection {
    pub secrets: Vec<Secret>,
    pub expanded_variables: HashSet<String>,
}

/// A value, without its quotes and its authorization scheme.
struct Operand<'a> {
    start: usize,
    text: &'a str,
    is_quoted: bool,
    has_scheme: bool,
}

struct Detector<'a> {
    text: &'a str,
    context: Context,
    secrets: Vec<Secret>,
    value_count: usize,
    /// The offsets at which a variable is expanded as a credential.
    credential_variables: HashSet<usize>,
}

/// `field_name` is the name of the JSON member whose whole value is `text`.
pub fn detect_secrets(text: &str, context: Context, field_name: Option<&str>) -> Detection {
    let mut detector =
        Detector { text, context, secrets: Vec::new(), value_count: 0, credential_variables: HashSet::new() };
    if let Some(name) = field_name.filter(|name| is_credential_name(name)) {
        detector.scan_field(name);
    }
    detector.scan_assignments();
    detector.scan_options();
    detector.scan_bearer_tokens();
    detector.scan_echoed_words();
    detector.scan_formats();
    detector.scan_private_keys();
    if context != Context::Text {
        detector.scan_generated_values(&SUBSTITUTION);
    }
    if context == Context::SecretFileContent {
        detector.scan_unnamed_values();
        detector.scan_generated_values(&URL_PARTS);
    }
    let expansions = VARIABLE.captures_iter(text);
    let expanded_variables = expansions
        .filter(|expansion| !detector.credential_variables.contains(&expansion.get_match().start()))
        .filter_map(|expansion| Some(expansion.get(1)?.as_str().to_owned()))
        .collect();
    Detection { secrets: detector.secrets, expanded_variables }
}

impl<'a> Detector<'a> {
    fn scan_field(&mut self, name: &str) {
        let start = get_scheme_length(self.text);
        let text = self.get_slice(start..self.text.len());
        let may_be_operand = is_ambiguous_name(name) || name.starts_with('-');
        let is_ambiguous = may_be_operand && !is_generated(text) || text.contains('\n');
        self.add_secret(start, text, is_ambiguous, Some(name));
    }

    fn scan_assignments(&mut self) {
        let mut masked_until = 0;
        for assignment in ASSIGNMENT.captures_iter(self.text) {
            let (Some(name), Some(separator)) = (assignment.name("name"), assignment.name("separator")) else {
                continue;
            };
            let is_name_quoted = assignment.name("quote").is_some();
            if name.start() >= masked_until {
                masked_until = self.scan_assignment(name, separator, is_name_quoted).unwrap_or(masked_until);
            }
        }
    }

    /// Returns the end of the value if it is a secret.
    fn scan_assignment(&mut self, name: regex::Match, separator: regex::Match, is_name_quoted: bool) -> Option<usize> {
        let prefix = self.get_slice(0..name.start());
        let lower_name = name.as_str().to_ascii_lowercase();
        // Without a space, a colon also joins the parts of an image tag, an ARN or a URL.
        let is_header = lower_name.starts_with("x-") || is_among(&lower_name, "authorization cookie");
        if separator.as_str() == ":" && !is_name_quoted && !is_header {
            return None;
        }
        let is_query_credential = prefix.ends_with(['?', '&']) && is_among(&lower_name, CREDENTIAL_QUERY_PARAMETERS);
        let is_credential = is_query_credential || is_credential_name(name.as_str());
        let starts_line = is_line_start(prefix);
        let is_file_entry = self.context == Context::SecretFileContent && (starts_line || is_name_quoted);
        let may_be_file_entry = self.context != Context::Text && is_variable_name(name.as_str());
        if !is_credential && !is_file_entry && !may_be_file_entry {
            return None;
        }
        let value = self.read_operand(separator.end(), is_file_entry && starts_line);
        let end = value.start + value.text.len();
        let is_spaced = separator.as_str().ends_with([' ', '\t']) || value.has_scheme;
        let is_source_code = !is_file_entry && !value.has_scheme && self.is_expression(&value, is_spaced);
        if is_source_code || !is_credential && is_setting(value.text) {
            return None;
        }
        let is_json_member = is_name_quoted && prefix.trim_end_matches([' ', '"', '\'', '\\']).ends_with(['{', ',']);
        let is_delimited = starts_line || is_json_member || self.is_enclosed(name.start()..end);
        let may_be_operand = is_spaced && !is_delimited;
        let may_be_setting = !is_credential && !is_file_entry && !is_generated(value.text);
        let may_be_words = value.text.contains([' ', '\t']) && !(is_file_entry && value.is_quoted);
        let is_ambiguous = may_be_operand || may_be_setting || may_be_words || has_shell_operator(value.text);
        if lower_name.ends_with("cookie") {
            self.scan_cookie_pairs(end);
        }
        self.add_secret(value.start, value.text, is_ambiguous, Some(name.as_str())).then_some(end)
    }

    fn scan_cookie_pairs(&mut self, mut offset: usize) {
        while let Some(value) =
            COOKIE_PAIR.captures(self.get_slice(offset..self.text.len())).and_then(|pair| pair.get(1))
        {
            if !is_generated(value.as_str()) && !is_setting(value.as_str()) {
                return;
            }
            if is_generated(value.as_str()) {
                self.add_secret(offset + value.start(), value.as_str(), false, None);
            }
            offset += value.end();
        }
    }

    fn scan_options(&mut self) {
        let text = self.text;
        let options = OPTION.captures_iter(text).filter_map(|option| {
            let name = option.name("name").or(option.name("setting"))?;
            let value = text.get(name.end()..)?.strip_prefix(' ')?.trim_start_matches(' ');
            is_credential_name(name.as_str()).then(|| text.len() - value.len())
        });
        // After `--`, what looks like an option is an operand.
        let options_end = text.find(" -- ").unwrap_or(text.len());
        for start in options.chain(CREDENTIAL_PREFIX.find_iter(text).map(|prefix| prefix.end())) {
            let value = self.read_operand(start, false);
            let is_separate_word = self.get_slice(0..start).ends_with(' ');
            let may_be_operand = is_separate_word && (start > options_end || !is_generated(value.text));
            let is_ambiguous = may_be_operand || value.text.contains([' ', '\t']) || has_shell_operator(value.text);
            if !value.text.starts_with('-') {
                self.add_secret(value.start, value.text, is_ambiguous, None);
            }
        }
    }

    /// A token after a header's name was found as an assignment. This finds those without one.
    fn scan_bearer_tokens(&mut self) {
        let known_starts: HashSet<_> = self.secrets.iter().map(|secret| secret.range.start).collect();
        for scheme in BEARER.find_iter(self.text) {
            let value = self.read_operand(scheme.start(), false);
            let is_delimited = scheme.start() == 0 || self.is_enclosed(scheme.start()..value.start + value.text.len());
            if !known_starts.contains(&value.start) {
                self.add_secret(value.start, value.text, !is_delimited, None);
            }
        }
    }

    fn scan_echoed_words(&mut self) {
        for echo in ECHOED_WORD.captures_iter(self.text) {
            let is_credential = echo.name("redirect").is_none() || self.context != Context::Text;
            let is_unnamed = |word: &regex::Match| !word.as_str().trim_end_matches('=').contains('=');
            if let Some(word) =
                echo.get(1).filter(|word| is_credential && is_unnamed(word) && !is_setting(word.as_str()))
            {
                self.add_secret(word.start(), word.as_str(), false, None);
            }
        }
    }

    fn scan_formats(&mut self) {
        for found in URL_USERINFO.captures_iter(self.text).chain(KNOWN_TOKEN.captures_iter(self.text)) {
            let value = found.iter().skip(1).flatten().next().unwrap_or(found.get_match());
            self.add_secret(value.start(), value.as_str(), has_shell_operator(value.as_str()), None);
        }
    }

    /// Masks the generated words in the groups of `pattern`, except the names of variables.
    fn scan_generated_values(&mut self, pattern: &Regex) {
        for found in pattern.captures_iter(self.text) {
            for group in found.iter().skip(1).flatten() {
                for word in WORD.find_iter(group.as_str()).filter(|word| is_generated(word.as_str())) {
                    let start = group.start() + word.start();
                    if !self.get_slice(start + word.len()..self.text.len()).starts_with('=') {
                        self.add_secret(start, word.as_str(), false, None);
                    }
                }
            }
        }
    }

    fn scan_private_keys(&mut self) {
        for body in PRIVATE_KEY.captures_iter(self.text).filter_map(|key| key.get(1)) {
            for line in KEY_LINE.captures_iter(body.as_str()).filter_map(|line| line.get(1)) {
                let text = line.as_str().split("-----").next().unwrap_or_default();
                let start = body.start() + line.start();
                let is_followed_by_operand = self.get_slice(start + line.len()..self.text.len()).starts_with(' ');
                let is_key_data = is_generated(text) || text.ends_with('=');
                if is_key_data || !is_followed_by_operand {
                    self.add_secret(start, text, !is_key_data, None);
                }
            }
        }
    }

    /// An edit may replace a value without its name, and some secret files have no names at all.
    fn scan_unnamed_values(&mut self) {
        let mut line_start = 0;
        for line in self.text.split('\n') {
            let word = line.trim().trim_matches(['"', '\'', ',']);
            // The password is the last field in `.pgpass` and `.htpasswd`.
            let value = word.rsplit(':').next().unwrap_or_default();
            let is_assignment =
                word.trim_end_matches('=').contains('=') || is_variable_name(word.trim_end_matches('='));
            let is_unnamed = !is_assignment && !word.contains(' ') && !is_never_secret(word) && !is_setting(word);
            if is_unnamed && value.contains(char::is_alphanumeric) && !value.starts_with(['[', '#']) {
                let start = line_start + line.rfind(value).unwrap_or_default();
                self.add_secret(start, value, has_shell_operator(value), None);
            }
            line_start += line.len() + 1;
        }
        for password in NETRC_PASSWORD.captures_iter(self.text).filter_map(|entry| entry.get(1)) {
            self.add_secret(password.start(), password.as_str(), has_shell_operator(password.as_str()), None);
        }
        for token in LONG_TOKEN.find_iter(self.text) {
            let text = token.as_str();
            let is_name = is_variable_name(text.trim_start_matches(['+', '-']).trim_end_matches('='));
            let is_assigned =
                text.ends_with('=') && is_line_start(self.get_slice(0..token.start())) && text.contains('_');
            if !is_name && !is_assigned && !text.ends_with('.') && text.contains(|c: char| c.is_ascii_digit()) {
                self.add_secret(token.start(), text, false, None);
            }
        }
    }

    /// Whether `range` starts a quoted shell word that continues only with more cookies, if at all.
    fn is_enclosed(&self, range: Range<usize>) -> bool {
        let before = self.get_slice(0..range.start);
        let after = self.get_slice(range.end..self.text.len());
        ['"', '\''].into_iter().any(|quote| {
            let is_opened = before.strip_suffix(quote).is_some_and(|before| before.ends_with([' ', '=', '(', '[']));
            is_opened
                && !self.get_slice(range.clone()).contains(quote)
                && (after.starts_with(quote) || COOKIE_PAIR.is_match(after))
        })
    }

    /// Whether an unquoted value is a call, an index expression, an identifier or a type, as in source code.
    fn is_expression(&self, value: &Operand<'_>, is_spaced: bool) -> bool {
        let rest = self.get_slice(value.start + value.text.len()..self.text.len());
        let is_identifier = value.text.chars().all(|c| c.is_ascii_alphabetic() || "_.:".contains(c));
        let is_yaml_scalar = value.text.len() > 6
            && self.get_slice(0..value.start).trim_end().ends_with(':')
            && (rest.is_empty() || rest.starts_with(['\n', '"', '\'']));
        let is_call = rest.starts_with('(') || value.text.contains('[');
        !value.is_quoted && (is_call || is_spaced && is_identifier && !is_yaml_scalar)
    }

    /// With `spans_line`, an unquoted value ends with its line, as in a dotenv file. Otherwise it is one shell word.
    fn read_operand(&mut self, offset: usize, spans_line: bool) -> Operand<'a> {
        self.value_count += 1;
        if self.value_count > MAX_VALUE_COUNT {
            self.secrets.push(Secret { range: offset..self.text.len(), is_ambiguous: true, variable: None });
            return Operand { start: offset, text: "", is_quoted: false, has_scheme: false };
        }
        let window = self.get_slice(offset..self.text.floor_char_boundary(offset + MAX_VALUE_BYTES));
        let line = window.split(['\n', '\r']).next().unwrap_or_default();
        let quote = ["\"", "'", "\\\""].into_iter().find(|quote| line.starts_with(quote)).unwrap_or_default();
        let scheme_length = get_scheme_length(line.get(quote.len()..).unwrap_or_default());
        let skipped = quote.len() + scheme_length;
        let rest = line.get(skipped..).unwrap_or_default();
        let quoted = rest.split_once(quote).filter(|_| !quote.is_empty()).map(|(quoted, _)| quoted);
        let uncommented = rest.split(" #").next().unwrap_or_default().trim_end();
        let whole_line = Some(uncommented).filter(|value| spans_line && !is_never_secret(value));
        let text = quoted.or(whole_line).unwrap_or_else(|| read_word(rest));
        Operand { start: offset + skipped, text, is_quoted: quoted.is_some(), has_scheme: scheme_length > 0 }
    }

    /// Returns whether `value` is a secret.
    fn add_secret(&mut self, start: usize, value: &str, is_ambiguous: bool, variable: Option<&str>) -> bool {
        let is_expansion = VARIABLE.find(value).is_some_and(|expansion| expansion.len() == value.len());
        if is_expansion {
            self.credential_variables.insert(start);
        }
        if is_expansion || is_never_secret(value) {
            return false;
        }
        let variable = variable.map(str::to_owned);
        self.secrets.push(Secret { range: start..start + value.len(), is_ambiguous, variable });
        true
    }

    fn get_slice(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }
}

/// The shell word at the start of `text`, without the punctuation of any list or sentence around it.
fn read_word(text: &str) -> &str {
    let word = text.split(|c: char| c.is_whitespace() || ";|&<>()\"'`\\…".contains(c)).next().unwrap_or_default();
    let first_item = word.split_once(',').filter(|(_, rest)| rest.contains('=')).map_or(word, |(first, _)| first);
    if first_item.starts_with("${") { first_item } else { first_item.trim_end_matches(['$', ',', '}', '.']) }
}

fn get_scheme_length(value: &str) -> usize {
    let is_prefix = |scheme: &&str| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    AUTHORIZATION_SCHEMES.into_iter().find(is_prefix).map_or(0, str::len)
}

/// Whether only indentation, a diff or comment marker, a quote or `export` follows the last line break of `prefix`.
fn is_line_start(prefix: &str) -> bool {
    let markers = [' ', '\t', '+', '-', '#', '"', '\''];
    let prefix = prefix.trim_end_matches(markers);
    let prefix = prefix.strip_suffix("export").unwrap_or(prefix).trim_end_matches(markers);
    prefix.is_empty() || prefix.ends_with('\n') && !prefix.ends_with("\\\n")
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile each of them")]
pub fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("invalid redaction pattern")
}
