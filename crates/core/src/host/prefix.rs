//! Decides which commands a configured prefix covers, for both `host.allow` and standing permissions.
//!
//! A prefix of a harmless command covers any further arguments. A prefix that names the target of a destructive command
//! covers that target only, and no prefix covers a destructive subcommand or option that it does not contain.

use super::programs::{DESTROYING, ELEVATING, OUTBOUND, WRAPPING};
use super::starts_with;
use crate::text::is_among;

/// Programs that replace the files that their operands name.
const OVERWRITING_PROGRAMS: &str = "chmod cp ln mv rmdir rsync scp tee";
const DESTRUCTIVE_SUBCOMMANDS: &str = "clean clear del delete destroy down drop kill prune purge rb remove rm rmi \
    terminate truncate uninstall wipe";
const DESTRUCTIVE_GIT_WORDS: &str = "checkout reset restore -D -d -f --discard-changes --hard --mirror --prune";
/// Matched as prefixes, to include forms such as `--force-with-lease` and `--delete-after`.
const DESTRUCTIVE_OPTIONS: [&str; 5] = ["--delete", "--force", "--remove", "-delete", "-exec"];
const HARMLESS_OPTIONS: &str = "-- -v -q --verbose --quiet";

/// Whether one of `prefixes` covers `command`. Extra operands of a destructive command may be covered by other prefixes.
pub fn is_covered(prefixes: &[impl AsRef<str>], command: &[&str]) -> bool {
    let prefixes: Vec<_> = prefixes.iter().map(AsRef::as_ref).collect();
    let is_covered_alone = |command: &[&str]| {
        prefixes.iter().any(|prefix| list_uncovered_commands(prefix, command).is_some_and(|rest| rest.is_empty()))
    };
    let mut candidates = prefixes.iter().filter_map(|prefix| list_uncovered_commands(prefix, command));
    candidates.any(|uncovered| uncovered.iter().all(|command| is_covered_alone(command)))
}

/// Returns the index of the first file operand, if `command` runs a program that deletes or replaces files.
pub fn find_file_operands(command: &[&str]) -> Option<usize> {
    let is_wrapper_word = |word: &&&str| {
        is_wrapper(get_program_name(word)) || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    };
    let index = command.iter().take_while(is_wrapper_word).count();
    is_among(get_program_name(command.get(index)?), DESTROYING).then_some(index + 1)
}

/// Returns `None` if `prefix` does not apply to `command`, and otherwise one command for each operand left to judge.
fn list_uncovered_commands<'a>(prefix: &str, command: &[&'a str]) -> Option<Vec<Vec<&'a str>>> {
    if !starts_with(command.iter().copied(), prefix) {
        return None;
    }
    let (head, extra) = command.split_at_checked(prefix.split_whitespace().count())?;
    let program = get_program_name(head.first()?);
    // The arguments of a project's own script mean nothing to the preset.
    let is_known_program = is_among(program, "find git") || is_among(program, OUTBOUND) || is_wrapper(program);
    if is_known_program && extra.iter().any(|word| is_destructive_word(program, word)) {
        return None;
    }
    let Some(target_index) = find_first_target(program, head) else { return Some(Vec::new()) };
    let operands = extra.iter().filter(|word| !is_among(word, HARMLESS_OPTIONS));
    if operands.clone().any(|word| word.starts_with('-')) {
        return None;
    }
    let without_target = head.get(..target_index)?;
    Some(operands.map(|operand| [without_target, &[*operand]].concat()).collect())
}

/// Returns the index of the first operand that a destructive `prefix` acts on.
fn find_first_target(program: &str, prefix: &[&str]) -> Option<usize> {
    let marker_index = prefix.iter().position(|word| is_destructive_word(program, word))?;
    let is_option_marker = prefix.get(marker_index)?.starts_with('-');
    let search_start = match program {
        // The operands may precede a destructive option, as in `git push origin old --delete`.
        "git" if is_option_marker => 2,
        _ if is_option_marker => 1,
        _ => marker_index + 1,
    };
    let mut candidates = prefix.iter().enumerate().skip(search_start);
    candidates.find(|(_, word)| !word.starts_with('-')).map(|(index, _)| index)
}

fn is_destructive_word(program: &str, word: &str) -> bool {
    let name = get_program_name(word);
    let is_program = name == program || is_wrapper(program);
    let verb = word.split(['-', ':']).next().unwrap_or_default();
    let is_git_flag_group = !word.starts_with("--") && word.starts_with('-') && word.contains(['D', 'f']);
    let is_forced_refspec = word.starts_with(['+', ':']);
    is_program && (is_among(name, DESTROYING) || is_among(name, OVERWRITING_PROGRAMS))
        || is_among(verb, DESTRUCTIVE_SUBCOMMANDS)
        || DESTRUCTIVE_OPTIONS.iter().any(|option| word.starts_with(option))
        || program == "git" && (is_among(word, DESTRUCTIVE_GIT_WORDS) || is_git_flag_group || is_forced_refspec)
}

fn is_wrapper(program: &str) -> bool {
    is_among(program, WRAPPING) || is_among(program, ELEVATING)
}

fn get_program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
