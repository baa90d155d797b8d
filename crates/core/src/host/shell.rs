//! Reading a shell command: every simple command in it and every redirection, wherever they are nested.

use std::collections::BTreeSet;

use tree_sitter::{Node, Parser};

use super::places::Access;
use super::programs;
use super::review::Review;
use crate::class::Class;
use crate::secrets::names_a_secret;
use crate::text::is_among;

const MAX_BYTES: usize = 128 * 1024;
pub const MAX_DEPTH: usize = 200;
const MAX_ALTERNATIVES: usize = 64;
/// Setting one of these changes what a harmless command runs or reads.
const STEERING_NAMES: &str = "PATH HOME PWD IFS ENV BASH_ENV CDPATH SHELL SHELLOPTS PS4 PROMPT_COMMAND EDITOR VISUAL \
    NODE_OPTIONS PYTHONSTARTUP RUSTC_WRAPPER LESSOPEN RIPGREP_CONFIG_PATH GLOBIGNORE";
const STEERING_PARTS: &str = "LD_ DYLD_ GIT_ SAYSO_ PAGER PROXY";

/// One argument, as the program will get it.
#[derive(Clone, Debug, Default)]
pub struct Word {
    pub text: String,
    /// Part of it is known only when the command runs.
    pub unknown: bool,
    pub pattern: bool,
}

struct Reader<'r, 'a> {
    source: &'r str,
    review: &'r mut Review<'a>,
    /// The variables of the enclosing `for` loops, with their values.
    loops: Vec<(&'r str, Vec<Word>)>,
    repeating: bool,
    /// Within arithmetic, or what may hold an index.
    computing: bool,
    /// Where a substitution may start or end, until the parser has accounted for that place. It overlooks some.
    unexplained: BTreeSet<usize>,
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    /// A path as a client's file tool takes it. A pattern gives a word for each choice in its braces.
    pub fn paths(text: &str, home: &str, may_be_pattern: bool) -> Vec<Self> {
        let braces = text.split_once('}').and_then(|(start, after)| Some((start.rsplit_once('{')?, after)));
        match braces.filter(|_| may_be_pattern) {
            Some(_) if text.matches('{').count() > 3 || text.matches(',').count() > 24 => vec![Self::unknown(text)],
            Some(((before, choices), after)) => choices
                .split(',')
                .flat_map(|choice| Self::paths(&[before, choice, after].concat(), home, true))
                .collect(),
            None => {
                let pattern = may_be_pattern && text.contains(['*', '?', '[']);
                vec![Self { text: from_home(text.trim(), home), unknown: false, pattern }]
            }
        }
    }

    fn unknown(written: &str) -> Self {
        Self { unknown: true, ..Self::plain(written) }
    }
}

pub fn read(source: &str, review: &mut Review<'_>) {
    let mut parser = Parser::new();
    let ready = parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok() && source.len() <= MAX_BYTES;
    let tree = ready.then(|| parser.parse(source, None)).flatten();
    // The parser and the shell disagree on these: a word that goes on in the next line, and stray control characters.
    let splits_a_word = source
        .split("\\\n")
        .zip(source.split("\\\n").skip(1))
        .any(|(before, after)| !before.ends_with(char::is_whitespace) && !after.starts_with(char::is_whitespace));
    let has_controls = source.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
    if splits_a_word || has_controls || tree.as_ref().is_none_or(|tree| tree.root_node().has_error()) {
        unreadable(review);
    }
    if let Some(tree) = &tree {
        let unexplained = substitution_marks(source);
        let mut reader = Reader { source, review, loops: Vec::new(), repeating: false, computing: false, unexplained };
        reader.visit(tree.root_node());
        if !reader.unexplained.is_empty() {
            unreadable(review);
        }
        if review.arithmetic.may_run_command() {
            review.ask(Class::A5, "it evaluates text as arithmetic, which can run a command");
        }
    }
}

pub fn unreadable(review: &mut Review<'_>) {
    review.ask(Class::A5, "Sayso cannot parse all of this command");
}

pub fn note_assignment(name: &str, review: &mut Review<'_>) {
    if is_among(name, STEERING_NAMES) || STEERING_PARTS.split(' ').any(|part| name.to_uppercase().contains(part)) {
        review.ask(Class::A5, &format!("setting {} changes what commands do", crate::text::excerpt(name, 40)));
    }
}

impl<'r> Reader<'r, '_> {
    fn visit(&mut self, node: Node<'_>) {
        if self.review.depth >= MAX_DEPTH {
            return unreadable(self.review);
        }
        let (loops, repeating, computing) = (self.loops.len(), self.repeating, self.computing);
        self.explain(node);
        self.inspect(node);
        self.collect_arithmetic_inputs(node);
        self.review.depth += 1;
        node.named_children(&mut node.walk()).for_each(|child| self.visit(child));
        self.review.depth -= 1;
        self.loops.truncate(loops);
        (self.repeating, self.computing) = (repeating, computing);
    }

    fn explain(&mut self, node: Node<'_>) {
        match node.kind() {
            "command_substitution" | "arithmetic_expansion" => {
                self.unexplained.remove(&(node.end_byte() - self.text(node).trim_start().len()));
                self.unexplained.remove(&node.end_byte().saturating_sub(1));
            }
            // Nothing runs in these, but for a here-document that expands, which `heredoc` sees to.
            "raw_string" | "ansi_c_string" | "comment" | "heredoc_body" => {
                self.unexplained.extract_if(node.byte_range(), |_| true).for_each(drop);
            }
            _ => {}
        }
    }

    fn inspect(&mut self, node: Node<'_>) {
        let text = self.text(node);
        let hides_a_command = || text.contains('`') || text.contains("$(") || text.contains("<(");
        match node.kind() {
            "command" => {
                let words = [self.field(node, "name"), self.field(node, "argument")].concat();
                if self.repeating && words.first().is_some_and(|program| is_among(&program.text, "cd pushd")) {
                    self.review.enter(&Word::unknown(text));
                }
                programs::judge(&words, self.review);
            }
            "file_redirect" => self.redirect(node),
            "heredoc_redirect" => self.heredoc(node),
            "for_statement" => {
                let name = node.child_by_field_name("variable").map_or("", |name| self.text(name));
                note_assignment(name, self.review);
                let values = self.field(node, "value");
                self.loops.push((name, values));
                self.repeating = true;
            }
            "while_statement" => self.repeating = true,
            "c_style_for_statement" => (self.repeating, self.computing) = (true, true),
            "variable_assignment" => {
                let name = node.child_by_field_name("name").map_or("", |name| self.text(name));
                note_assignment(name, self.review);
                if self.loops.iter().any(|(variable, _)| *variable == name) {
                    unreadable(self.review);
                }
            }
            "declaration_command"
                if !node.named_children(&mut node.walk()).all(|it| it.kind() == "variable_assignment")
                    || node.named_child_count() == 0 =>
            {
                self.review.ask(Class::A5, "it shows variables, which may hold secrets, or changes what they mean");
            }
            "simple_expansion" | "expansion" if names_a_secret(text) => {
                self.review.ask_always(Class::A1, format!("{} may hold a secret", crate::text::excerpt(text, 40)));
            }
            // The parser reads `$ $NAME` as `$$` and plain text.
            "simple_expansion" if text.ends_with('$') && text.trim() != "$$" => unreadable(self.review),
            // Arithmetic runs a substitution even from within quotes.
            "raw_string" | "ansi_c_string" | "string_content"
                if hides_a_command() && (self.computing || has_subscript(text)) =>
            {
                unreadable(self.review)
            }
            "arithmetic_expansion" | "subscript" | "array" => self.computing = true,
            "compound_statement" if text.starts_with("((") => self.computing = true,
            "expansion" if hides_a_command() || text.contains(['!', '@', '=']) => unreadable(self.review),
            "regex" | "extglob_pattern" | "word" if hides_a_command() => unreadable(self.review),
            "command_substitution" if text.starts_with('`') && text.contains('\\') => unreadable(self.review),
            "comment" if !self.source.get(..node.start_byte()).is_some_and(ends_a_word) => unreadable(self.review),
            "function_definition" => {
                self.review.ask(Class::A5, "it defines a function, which can stand for any command")
            }
            _ => {}
        }
    }

    fn collect_arithmetic_inputs(&mut self, node: Node<'_>) {
        let text = self.text(node);
        let get_field_text = |name| node.child_by_field_name(name).map_or("", |child| self.text(child));
        let before_body = text.strip_suffix(get_field_text("body")).unwrap_or(text);
        let has_operator = |operators| text.split_whitespace().any(|word| is_among(word, operators));
        let expression = match node.kind() {
            "variable_assignment" => {
                return self.review.arithmetic.add_assignment(get_field_text("name"), get_field_text("value"));
            }
            "for_statement" => {
                let values = before_body.split_once(" in ").map_or("$@", |(_, values)| values);
                let values = values.trim_end_matches([';', ' ', '\n']);
                return self.review.arithmetic.add_assignment(get_field_text("variable"), values);
            }
            "arithmetic_expansion" | "unset_command" => text,
            "compound_statement" if text.starts_with("((") => text,
            "c_style_for_statement" => before_body,
            "subscript" => get_field_text("index"),
            "array" if text.contains("]=") => text,
            "test_command" if text.starts_with("[[") && has_operator("-eq -ne -lt -le -gt -ge") => text,
            "test_command" if has_operator("-v") => text,
            "command" if get_field_text("name") == "test" && has_operator("-v") => text,
            // A substring's offset and length, as opposed to a default value such as `${name:-text}`.
            "expansion" => {
                text.split_once(':').map_or("", |(_, rest)| if rest.starts_with(['-', '+', '?']) { "" } else { rest })
            }
            _ => return,
        };
        self.review.arithmetic.add_expression(expression);
    }

    fn redirect(&mut self, node: Node<'_>) {
        let operator = node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |it| self.text(it));
        // The parser takes arguments that follow a redirection for more destinations.
        if node.children_by_field_name("destination", &mut node.walk()).count() > 1 {
            unreadable(self.review);
        }
        for target in self.field(node, "destination") {
            let is_descriptor = operator.ends_with('&') && (target.text == "-" || target.text.parse::<u8>().is_ok());
            if !is_descriptor {
                self.review.touch(&target, if operator.contains('>') { Access::Write } else { Access::Read });
            }
        }
    }

    fn heredoc(&mut self, node: Node<'_>) {
        let part = |kind| node.children(&mut node.walk()).find(|it| it.kind() == kind).map_or("", |it| self.text(it));
        let expands = !part("heredoc_start").contains(['\'', '"', '\\']);
        let runs = expands && ["`", "$("].iter().any(|start| part("heredoc_body").contains(start));
        if runs || node.child_by_field_name("argument").is_some() {
            unreadable(self.review);
        }
    }

    fn field(&self, node: Node<'_>, name: &str) -> Vec<Word> {
        node.children_by_field_name(name, &mut node.walk()).flat_map(|child| self.words(child)).collect()
    }

    /// More than one where braces or a loop's variable stand for several.
    fn words(&self, node: Node<'_>) -> Vec<Word> {
        let text = self.text(node);
        let mut words = self.pieces(node);
        let is_bare = !text.contains(['\'', '"', '\\', '$', '`']);
        let has_braces = node.kind() != "string"
            && node.kind() != "raw_string"
            && text.contains('{')
            && (text.contains(',') || text.contains(".."));
        if has_braces {
            let expanded = braces(text).filter(|_| is_bare);
            let word = |text: String| Word { pattern: text.contains(['*', '?', '[']), unknown: false, text };
            words = expanded.map_or_else(|| vec![Word::unknown(text)], |all| all.into_iter().map(word).collect());
        }
        for word in words.iter_mut().filter(|word| word.text.starts_with('~') && !text.starts_with(['\'', '"'])) {
            word.text = from_home(&word.text, &self.review.context.home);
            word.unknown |= word.text.starts_with('~');
        }
        words
    }

    fn pieces(&self, node: Node<'_>) -> Vec<Word> {
        let text = self.text(node);
        let word = match node.kind() {
            "word" | "number" => Word { pattern: text.contains(['*', '?', '[']), ..Word::plain(&unescaped(text, "")) },
            "string_content" => Word::plain(&unescaped(text, "$`\"\\")),
            "raw_string" => Word::plain(text.get(1..text.len().saturating_sub(1)).unwrap_or_default()),
            "\"" => Word::default(),
            "$" => Word::plain(text),
            "simple_expansion" | "expansion" => return self.variable(text),
            "command_name" | "concatenation" | "string" => {
                let (mut words, mut end) = (vec![Word::default()], node.start_byte());
                for child in node.children(&mut node.walk()) {
                    let gap = self.source.get(end..child.start_byte()).unwrap_or_default();
                    let pieces = self.pieces(child);
                    if words.len() * pieces.len() > MAX_ALTERNATIVES {
                        return vec![Word::unknown(text)];
                    }
                    words = words
                        .iter()
                        .flat_map(|start| pieces.iter().map(move |piece| joined(start, gap, piece)))
                        .collect();
                    end = child.end_byte();
                }
                return words;
            }
            "command_substitution" if text == "$(git rev-parse --show-toplevel)" => {
                Word::plain(&self.review.context.project)
            }
            "command_substitution" if text == "$(pwd)" => Word::plain("."),
            // The command inside is judged by itself; the program gets only a pipe.
            "process_substitution" => Word::plain("/dev/stdin"),
            _ => Word::unknown(text),
        };
        vec![word]
    }

    fn variable(&self, written: &str) -> Vec<Word> {
        let name = written.trim().trim_start_matches(['$', '{']).trim_end_matches('}');
        let is_simple = |word: &Word| !word.text.contains(char::is_whitespace);
        match self.loops.iter().rev().find(|(variable, _)| *variable == name) {
            Some((_, values)) if !values.is_empty() && values.iter().all(is_simple) => values.clone(),
            _ if written.trim() != written => vec![Word::unknown(written)],
            _ if name == "HOME" => vec![Word::plain(&self.review.context.home)],
            _ if name == "PWD" => vec![Word::plain(".")],
            _ => vec![Word::unknown(written)],
        }
    }

    fn text(&self, node: Node<'_>) -> &'r str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }
}

fn joined(start: &Word, gap: &str, piece: &Word) -> Word {
    let text = format!("{}{gap}{}", start.text, piece.text);
    Word { text, unknown: start.unknown || piece.unknown, pattern: start.pattern || piece.pattern }
}

/// Each `$(` and backtick that no backslash escapes.
fn substitution_marks(source: &str) -> BTreeSet<usize> {
    let is_escaped = |at: usize| source.bytes().take(at).rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    source
        .match_indices("$(")
        .chain(source.match_indices('`'))
        .map(|(at, _)| at)
        .filter(|at| !is_escaped(*at))
        .collect()
}

/// As in `a[$(x)]`, which runs `x` wherever the text is later taken for a number or a variable's name.
fn has_subscript(text: &str) -> bool {
    let is_name = |before: &str| before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let opens = text.match_indices('[').map(|(at, _)| at).find(|at| text.get(..*at).is_some_and(is_name));
    opens.is_some() && opens < text.rfind("$(").max(text.rfind('`'))
}

fn ends_a_word(before: &str) -> bool {
    before.is_empty() || before.ends_with([' ', '\t', '\n', ';']) && !before.ends_with("\\ ")
}

fn from_home(path: &str, home: &str) -> String {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
        _ => path.to_owned(),
    }
}

/// Drops the backslash before any of `special`, or before anything if that is empty.
fn unescaped(text: &str, special: &str) -> String {
    let (mut out, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        let escaped =
            (character == '\\').then(|| characters.next_if(|next| special.is_empty() || special.contains(*next)));
        out.push(escaped.flatten().unwrap_or(character));
    }
    out
}

/// `a/{b,c}` as `a/b` and `a/c`. None for ranges, nested braces, or too many.
fn braces(text: &str) -> Option<Vec<String>> {
    let Some((before, rest)) = text.split_once('{') else { return Some(vec![text.to_owned()]) };
    let (list, after) = rest.split_once('}').filter(|(list, _)| list.contains(',') && !list.contains('{'))?;
    let endings = (after.matches('{').count() < 6).then(|| braces(after))??;
    let all = list.split(',').flat_map(|item| endings.iter().map(move |ending| format!("{before}{item}{ending}")));
    Some(all.take(MAX_ALTERNATIVES + 1).collect::<Vec<_>>()).filter(|all| all.len() <= MAX_ALTERNATIVES)
}
