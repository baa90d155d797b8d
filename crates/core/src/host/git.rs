//! The preset for git: looking and recording flow; losing work and reaching a remote ask.

use super::places::Access;
use super::programs::{files, has_option, operands, unusual};
use super::review::Review;
use super::shell::Word;
use crate::class::Class;
use crate::text::is_among;

const LOOKING: &str = "blame cat-file check-ignore describe diff grep log ls-files ls-tree merge-base rev-list \
    rev-parse shortlog show show-ref status version --version";
const RECORDING: &str = "add cherry-pick commit init merge mv revert";
const REMOTE: &str = "clone fetch ls-remote pull push send-email submodule";
/// With these, any subcommand can run a program or write a file.
const RISKY: &str =
    "--output --ext-diff --open-files-in-pager --exec --upload-pack --receive-pack --strategy --template -O";
const REWRITING: &str = "-f -d --force --force-with-lease --delete --mirror --prune";

pub fn judge(words: &[Word], review: &mut Review<'_>) {
    let mut rest = words.get(1..).unwrap_or_default();
    loop {
        match rest {
            [flag, after @ ..] if flag.text == "--no-pager" => rest = after,
            [flag, folder, after @ ..] if flag.text == "-C" => {
                review.enter(folder);
                rest = after;
            }
            _ => break,
        }
    }
    let Some((subcommand, arguments)) = rest.split_first() else { return };
    let (name, has) = (subcommand.text.as_str(), |options| has_option(arguments, options));
    let action = operands(arguments).next().map_or("", |word| word.text.as_str());
    let is_message = |at: usize| {
        let flag = at.checked_sub(1).and_then(|before| arguments.get(before));
        name == "commit" && flag.is_some_and(|flag| is_among(&flag.text, "-m -am --message"))
    };
    let named: Vec<_> =
        arguments.iter().enumerate().filter(|(at, _)| !is_message(*at)).map(|(_, it)| it.clone()).collect();
    let access = match name {
        _ if is_among(name, REMOTE) => {
            // A concern of its own, so that a permission for `git push` does not cover it.
            let rewrites = has(REWRITING) || operands(arguments).any(|word| word.text.starts_with(['+', ':']));
            if has(RISKY) || name == "push" && rewrites {
                review.ask(Class::A5, "it can overwrite work on the remote, or run a program");
            }
            return unusual(words, Class::A3, "reaches a remote", review);
        }
        _ if has_option(&named, RISKY) || named.iter().any(|word| word.unknown) => None,
        _ if is_among(name, LOOKING) => Some(Access::Read),
        _ if is_among(name, RECORDING) && !has_option(&named, "--force --abort") => Some(Access::Write),
        "clean" if has("-n --dry-run") => Some(Access::Read),
        "rm" if has("--cached") => Some(Access::Write),
        // Git itself refuses `branch -d` for work that is not merged.
        "branch" | "tag" if has("-D -f -M -C --force") || name == "tag" && has("-d --delete") => None,
        "branch" | "tag" => Some(if action.is_empty() { Access::Read } else { Access::Write }),
        "switch" if !has("-f -C --force --discard-changes --force-create") => Some(Access::Write),
        "checkout" if matches!(arguments, [flag, _] | [flag, _, _] if flag.text == "-b") => Some(Access::Write),
        "restore" if has("--staged") && !has("-W --worktree") => Some(Access::Write),
        "reset" if !has("--hard --merge --keep") => Some(Access::Write),
        "stash" if !is_among(action, "drop clear") => Some(Access::Write),
        "reflog" | "remote" if action.is_empty() => Some(Access::Read),
        "worktree" if action == "list" => Some(Access::Read),
        "config" if has("--get") || matches!(arguments, [key] if key.text.starts_with("user.")) => Some(Access::Read),
        _ => None,
    };
    let Some(access) = access else { return unusual(words, Class::A5, "can lose work or change settings", review) };
    review.touch(&Word::plain("."), access);
    for mut file in files(&named) {
        // As in `HEAD:.env`.
        file.text = file.text.rsplit(':').next().unwrap_or_default().to_owned();
        review.touch(&file, if name == "mv" { Access::Write } else { Access::Read });
    }
}
