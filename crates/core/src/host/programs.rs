//! The preset: what each well-known program does with its arguments. Any other asks.

use super::places::Access;
use super::review::Review;
use super::shell::{self, Word};
use super::{git, prefix, starts_with};
use crate::class::Class;
use crate::text::is_among;

/// They open no file that an argument names.
const INERT: &str = ": [ basename clear date df dirname echo exit false free hostname id lsof mktemp nproc pgrep popd printf pwd seq set \
    sleep test tr true tty type uname uptime wait which whoami yes";
const LISTING: &str = "du fd file ls readlink realpath stat tree wc";
const READING: &str = "base64 cat cksum cmp column comm cut diff fold head hexdump join md5sum nl od paste rev sha1sum \
    sha256sum shasum sort strings tac tail";
/// Their first operand is a pattern or a program, not a file.
const SEARCHING: &str = "awk egrep fgrep gawk grep jq rg sed";
/// `uniq` and `xxd` write to a second operand.
const WRITING: &str = "chmod cp ln mkdir mv rmdir tee touch uniq xxd";
/// They run the command that follows their own options.
pub(super) const WRAPPING: &str = "builtin command env exec nice nohup stdbuf time timeout xargs";
pub(super) const ELEVATING: &str = "doas pkexec su sudo";
const SHELLS: &str = "bash dash sh zsh";
pub(super) const DESTROYING: &str = "chown dd kill killall mkfs pkill reboot rm shred shutdown truncate unlink";
pub(super) const OUTBOUND: &str = "apt apt-get aws az brew curl dig docker ftp gcloud gh helm http kubectl mail nc ncat nslookup \
    ping psql rsync scp sendmail sftp socat ssh telnet terraform wget";
/// They build, test or format the project. That runs the project's own code, which the preset takes on trust.
const BUILDING: &str = "cargo build, cargo check, cargo test, cargo nextest, cargo clippy, cargo fmt, cargo doc, \
    cargo bench, cargo clean, cargo insta, rustup show, playwright test, python -m json.tool, python3 -m json.tool, \
    python -m mypy, pnpm -r build, pnpm -r test, nvm use, cargo tree, cargo metadata, go build, go test, go vet, go fmt, gofmt, rustfmt, pytest, ruff, mypy, \
    black, pyright, python -m pytest, python3 -m pytest, python -m unittest, python3 -m unittest, \
    tsc, eslint, prettier, vitest, jest, npm test, npm ls, pnpm test, yarn test, bun test, mvn test, mvn compile, gradle test, gradle build, \
    ./gradlew test, ./gradlew build, dotnet build, dotnet test, cmake --build, ctest, shellcheck";
/// They only choose the environment for the build command that follows.
const ENVIRONMENTS: &str = "npx, bunx, uv run, poetry run, pipenv run, pnpm exec";
const PROJECT_FOLDERS: &str = ".venv/bin venv/bin node_modules/.bin";
/// Scripts that only put a toolchain on the path.
const ACTIVATORS: &str = "/.cargo/env /.nvm/nvm.sh venv/bin/activate";
const RUNNERS: &str = "make, just, npm run, pnpm run, pnpm, yarn run, yarn, bun run";
const ORDINARY_TARGETS: &str = "all build check fmt format lint test tests typecheck";
const GLOB_OPTIONS: &str = "-g --glob --iglob --include";
const SYSTEM_FOLDERS: &str = "/bin /usr/bin /usr/local/bin /opt/homebrew/bin";

/// The options that make a harmless program run another, write, or read a list of files.
const RISKY_OPTIONS: [(&str, &str); 14] = [
    ("sort", "-o --output --compress-program --files0-from"),
    ("tree", "-o"),
    ("rg", "--pre --hostname-bin"),
    ("fd", "-x -X --exec --exec-batch"),
    ("cp mv ln", "-t --target-directory"),
    ("chmod", "-R --recursive"),
    ("printf", "-v"),
    ("date", "-s --set -f --file"),
    ("file", "-f -C --files-from --compile"),
    ("wc du", "--files0-from"),
    ("base64", "-o --output"),
    ("awk gawk sed jq", "-f --file --from-file"),
    ("awk gawk", "-i -l -E --include --load --exec"),
    ("env", "-S -C --split-string --chdir"),
];

pub fn judge(words: &[Word], review: &mut Review<'_>) {
    let Some((first, arguments)) = words.split_first() else { return };
    let name = first.text.rsplit('/').next().unwrap_or_default();
    let command: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    let names_sayso = || arguments.iter().any(|word| word.text.to_lowercase().contains("sayso"));
    if name.eq_ignore_ascii_case("sayso") || is_among(name, "kill killall launchctl pkill systemctl") && names_sayso() {
        return review.refuse("Sayso's own commands are off limits".to_owned());
    }
    if review.depth >= shell::MAX_DEPTH {
        shell::unreadable(review);
    } else if first.unknown || first.pattern {
        review.ask(Class::A5, "Sayso cannot tell which program it runs");
    } else if review.settings.ask.iter().any(|prefix| starts_with(command.iter().copied(), prefix)) {
        unusual(words, Class::A2, "is set to ask", review);
        review.keep_refusal(|trial| judge_by_preset(words, trial));
    } else if prefix::is_covered(&review.settings.allow, &command) {
        judge_allowed_command(words, &command, review);
    } else {
        judge_by_preset(words, review);
    }
}

/// `host.allow` waives the review of the program. It lifts no refusal, and covers no path that it does not name.
fn judge_allowed_command(words: &[Word], command: &[&str], review: &mut Review<'_>) {
    review.at_least(Class::A2);
    words.iter().skip(1).for_each(|word| review.mention(word));
    review.keep_refusal(|trial| judge_by_preset(words, trial));
    let arguments = prefix::find_file_operands(command).and_then(|index| words.get(index..)).unwrap_or_default();
    for operand in operands(arguments) {
        let is_named = review.settings.allow.iter().any(|prefix| is_among(&operand.text, prefix));
        let is_fixed_path = operand.text.starts_with('/') || review.is_in_project_directory();
        if is_named && is_fixed_path {
            review.refuse_protected_directory(operand);
        } else {
            review.touch(operand, Access::Write);
        }
    }
}

fn judge_by_preset(words: &[Word], review: &mut Review<'_>) {
    let Some((first, arguments)) = words.split_first() else { return };
    let (directory, name) = first.text.rsplit_once('/').unwrap_or(("", &first.text));
    let program = if is_among(directory, SYSTEM_FOLDERS) { name } else { &first.text };
    let is_risky = |(programs, options): &(&str, &str)| is_among(program, programs) && has_option(arguments, options);
    match program {
        _ if RISKY_OPTIONS.iter().any(is_risky) => unusual(words, Class::A5, "has an option that does more", review),
        "git" => git::judge(words, review),
        "cd" | "pushd" => match operands(arguments).next() {
            Some(folder) if folder.text != "-" => review.enter(folder),
            Some(_) => {}
            None => review.enter(&Word::plain(&review.context.home.clone())),
        },
        "source" | "." if matches!(arguments, [script] if !script.unknown && ACTIVATORS.split(' ').any(|it| script.text.ends_with(it))) =>
            {}
        // With `e` it shows each process's environment.
        "ps" if !operands(arguments).any(|flags| flags.text.contains('e') && !flags.text.contains(','))
            && !has_option(arguments, "-E") => {}
        "find" => find(words, review),
        "printenv" | "env" | "set" if arguments.is_empty() || program == "printenv" => {
            review.ask_about(words, Class::A1, "shows the environment, which may hold secrets");
        }
        _ if is_among(program, INERT) => {}
        _ if is_among(program, LISTING) => files(arguments).for_each(|file| review.touch(&file, Access::List)),
        _ if is_among(program, READING) => files(arguments).for_each(|file| review.touch(&file, Access::Read)),
        _ if is_among(program, SEARCHING) => search(program, words, review),
        _ if is_among(program, WRITING) => write(program, arguments, review),
        _ if is_among(program, WRAPPING) || is_among(program, ELEVATING) => wrapped(program, words, review),
        _ if is_among(program, SHELLS) || program == "eval" => script(program, words, review),
        _ if is_among(program, DESTROYING) => {
            unusual(words, Class::A5, "is destructive", review);
            files(arguments).for_each(|file| refuse_if_off_limits(&file, review));
        }
        _ if is_among(program, OUTBOUND) => unusual(words, Class::A3, "reaches the network", review),
        _ if matches!(arguments, [only] if is_among(&only.text, "--version --help")) && !program.contains('/') => {}
        _ if builds(words) || runs_an_ordinary_target(words) => {
            review.touch(&Word::plain("."), Access::Write);
            arguments.iter().for_each(|word| review.mention(word));
            let leaves = |word: &Word| word.text.starts_with('/') || word.text.contains("../") || word.unknown;
            files(arguments).filter(leaves).for_each(|file| review.touch(&file, Access::Write));
        }
        _ => unusual(words, Class::A5, "is not among the commands that flow", review),
    }
}

pub fn unusual(words: &[Word], class: Class, what: &str, review: &mut Review<'_>) {
    review.ask_about(words, class, what);
    words.iter().for_each(|word| review.mention(word));
    let is_own =
        |word: &Word| word.text.split_whitespace().next().is_some_and(|it| it == "sayso" || it.ends_with("/bin/sayso"));
    if words
        .iter()
        .zip(words.iter().skip(1))
        .any(|(word, next)| is_own(word) && is_among(&next.text, "advice agent approve login permissions token"))
    {
        review.refuse("Sayso's own commands are off limits".to_owned());
    }
}

/// Short options may be run together, and long ones may be cut short or carry a value.
pub fn has_option(arguments: &[Word], options: &str) -> bool {
    arguments.iter().take_while(|word| word.text != "--").any(|word| {
        let given = word.text.split('=').next().unwrap_or_default();
        options.split_whitespace().any(|option| match (option.strip_prefix("--"), given.strip_prefix("--")) {
            (Some(long), Some(start)) => !start.is_empty() && long.starts_with(start),
            (None, None) => given.starts_with('-') && given.contains(option.trim_start_matches('-')),
            _ => false,
        })
    })
}

pub fn operands(arguments: &[Word]) -> impl Iterator<Item = &Word> {
    let end = arguments.iter().position(|word| word.text == "--").unwrap_or(arguments.len());
    let is_operand = move |at: usize, word: &Word| at > end || word.text == "-" || !word.text.starts_with('-');
    arguments.iter().enumerate().filter(move |(at, word)| is_operand(*at, word)).map(|(_, word)| word)
}

/// The operands, and the values of options written with `=`.
pub fn files(arguments: &[Word]) -> impl Iterator<Item = Word> {
    let options = arguments.iter().filter(|word| word.text.starts_with('-'));
    let values = options.filter_map(|word| match word.text.split_once('=') {
        Some((_, value)) => Some(Word { text: value.to_owned(), ..word.clone() }),
        None => word.unknown.then(|| word.clone()),
    });
    operands(arguments).cloned().chain(values)
}

fn refuse_if_off_limits(file: &Word, review: &mut Review<'_>) {
    let known = review.judgement.concerns.len();
    review.refuse_protected_directory(file);
    review.touch(file, Access::Write);
    // The card already says that it is destructive, but a permission for the command must not reach other places.
    review.judgement.concerns.iter_mut().skip(known).for_each(|concern| concern.always = true);
}

fn builds(words: &[Word]) -> bool {
    let texts = || words.iter().map(|word| word.text.as_str());
    let skipped =
        ENVIRONMENTS.split(',').find(|it| starts_with(texts(), it)).map_or(0, |it| it.split_whitespace().count());
    let bare = |text| match str::rsplit_once(text, '/') {
        Some((folder, name)) if is_among(folder.trim_start_matches("./"), PROJECT_FOLDERS) => name,
        _ => text,
    };
    BUILDING.split(',').any(|command| starts_with(texts().skip(skipped).map(bare), command))
}

fn runs_an_ordinary_target(words: &[Word]) -> bool {
    RUNNERS.split(',').any(|runner| {
        let rest = words.get(runner.split_whitespace().count()..).unwrap_or_default();
        let own = rest.iter().take_while(|word| word.text != "--");
        let is_ordinary = |word: &Word| {
            is_among(word.text.split([':', '-']).next().unwrap_or_default(), ORDINARY_TARGETS)
                && !word.text.contains('=')
                || word.text.starts_with("-j")
        };
        starts_with(words.iter().map(|word| word.text.as_str()), runner)
            && own.clone().all(is_ordinary)
            && (own.count() > 0 || runner == "make")
    })
}

fn search(program: &str, words: &[Word], review: &mut Review<'_>) {
    let arguments = words.get(1..).unwrap_or_default();
    let given_apart = has_option(arguments, "-e -f --regexp --file --expression") && program != "jq";
    let mut after_flag = arguments.iter().zip(arguments.iter().skip(1)).filter(|(flag, _)| flag.text == "-e");
    let first = operands(arguments).next().filter(|_| !given_apart);
    let mut scripts = first.into_iter().chain(after_flag.by_ref().map(|(_, script)| script)).peekable();
    let is_plain = match program {
        "sed" => scripts.peek().is_some() && !has_option(arguments, "--expression") && scripts.all(is_plain_sed),
        "awk" | "gawk" | "jq" => {
            let powers: &[&str] = if program == "jq" {
                &["env", "ENV", "import"]
            } else {
                &["system", "getline", "ENVIRON", "ARGV", "|", ">", "@"]
            };
            operands(arguments).all(|word| !word.unknown && !powers.iter().any(|power| word.text.contains(power)))
        }
        _ => first.is_none_or(|pattern| !pattern.unknown),
    };
    if !is_plain {
        unusual(words, Class::A5, "has a script or pattern that may do more than read", review);
    }
    let access = if program == "sed" && has_option(arguments, "-i --in-place") { Access::Write } else { Access::Read };
    let is_script = |at: usize, word: &Word| {
        at == 0 && first.is_some_and(|it| !it.pattern) || program == "sed" && is_plain_sed(word)
    };
    let named: Vec<_> = files(arguments).enumerate().filter(|(at, word)| !is_script(*at, word)).collect();
    // As in `-g '!.env'`, which leaves a file out.
    named.iter().filter(|(_, file)| !file.text.starts_with('!')).for_each(|(_, file)| review.touch(file, access));
    for glob in list_file_globs(arguments) {
        Word::paths(glob, &review.context.home, true).iter().for_each(|file| review.mention(file));
    }
    let descends = program == "rg" || has_option(arguments, "-r -R --recursive") && program.ends_with("grep");
    if descends && !named.iter().any(|(_, file)| file.text.contains('/')) {
        review.touch(&Word::plain("."), Access::Read);
    }
    if descends && !has_option(arguments, "-l --files --files-with-matches") {
        let sought = operands(arguments).map(|word| word.text.as_str()).take(if given_apart { 3 } else { 1 });
        let folders = named.iter().map(|(_, file)| file.text.as_str()).chain(named.is_empty().then_some("."));
        sought.for_each(|pattern| folders.clone().for_each(|folder| review.search(pattern, folder)));
    }
}

/// The values of the options that select files by a glob, which the program expands even if the shell does not.
fn list_file_globs(arguments: &[Word]) -> impl Iterator<Item = &str> {
    let globs = arguments.iter().enumerate().filter_map(|(index, word)| match word.text.split_once('=') {
        Some((option, glob)) => is_among(option, GLOB_OPTIONS).then_some(glob),
        None if is_among(&word.text, GLOB_OPTIONS) => Some(arguments.get(index + 1)?.text.as_str()),
        None => word.text.strip_prefix("-g"),
    });
    globs.filter(|glob| !glob.starts_with('!'))
}

/// Printing, deleting and substituting only. Its other commands can read, write and run.
fn is_plain_sed(script: &Word) -> bool {
    let mut rest = script.text.trim();
    while !rest.is_empty() {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ",$!~+; \n".contains(c));
        let mut characters = rest.chars();
        let next = match characters.next() {
            None => break,
            Some('/') => past(characters.as_str(), '/'),
            Some('p' | 'd' | 'q' | '=') => {
                Some(characters.as_str()).filter(|rest| rest.is_empty() || rest.starts_with([';', ' ', '\n']))
            }
            Some('s') => characters.next().filter(|c| "/|#,:@".contains(*c)).and_then(|end| {
                let flags = past(past(characters.as_str(), end)?, end)?;
                let rest = flags.trim_start_matches(|c: char| c.is_ascii_digit() || "gpiI".contains(c));
                (rest.is_empty() || rest.starts_with([';', '\n'])).then_some(rest)
            }),
            Some(_) => None,
        };
        let Some(next) = next else { return false };
        rest = next;
    }
    !script.unknown
}

/// What follows the next `end` that has no backslash before it.
fn past(text: &str, end: char) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '\\' => _ = characters.next(),
            found if found == end => return Some(characters.as_str()),
            _ => {}
        }
    }
}

fn write(program: &str, arguments: &[Word], review: &mut Review<'_>) {
    let named: Vec<_> = operands(arguments).collect();
    for (at, file) in named.iter().enumerate() {
        let is_source = program == "cp" && at + 1 < named.len() || is_among(program, "uniq xxd") && at == 0;
        review.touch(file, if is_source { Access::Read } else { Access::Write });
        if program == "mv" && at + 1 < named.len() {
            review.refuse_protected_directory(file);
        }
    }
    // Copied or moved into a folder, a file keeps its name there.
    if let Some((folder, sources)) = named.split_last().filter(|_| is_among(program, "cp mv ln")) {
        for source in sources {
            let name = source.text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            review.touch(&Word::plain(&format!("{}/{name}", folder.text)), Access::Write);
        }
    }
    if program == "mv" && named.last().is_some_and(|target| target.text.starts_with("/dev/")) {
        review.ask(Class::A5, "it moves a file onto a device");
    }
    files(arguments).filter(|word| word.unknown).for_each(|word| review.touch(&word, Access::Write));
}

fn find(words: &[Word], review: &mut Review<'_>) {
    let arguments = words.get(1..).unwrap_or_default();
    let paths = arguments.iter().skip_while(|word| is_among(&word.text, "-H -L -P"));
    let mut roots: Vec<_> = paths.take_while(|word| !word.text.starts_with(['-', '(', '!'])).cloned().collect();
    if roots.is_empty() {
        roots.push(Word::plain("."));
    }
    roots.iter().for_each(|root| review.touch(root, Access::List));
    let acts = "-delete -fls -fprint -fprint0 -fprintf -files0-from";
    if arguments.iter().any(|word| is_among(&word.text, acts) || word.unknown) {
        unusual(words, Class::A5, "may delete or write files", review);
    }
    let starts = |word: &Word| is_among(&word.text, "-exec -execdir -ok -okdir");
    for after in arguments.split(starts).skip(1) {
        let names =
            arguments.iter().zip(arguments.iter().skip(1)).filter(|(test, _)| is_among(&test.text, "-name -iname"));
        names.for_each(|(_, name)| review.mention(&Word::plain(name.text.trim_end_matches('*'))));
        let own = after.iter().take_while(|word| word.text != ";" && word.text != "+");
        let found = |word: &Word| match word.text.as_str() {
            "{}" => roots.clone(),
            text => vec![Word { unknown: word.unknown || text.contains("{}"), ..word.clone() }],
        };
        nested(review, |review| judge(&own.flat_map(found).collect::<Vec<_>>(), review));
    }
}

fn wrapped(program: &str, words: &[Word], review: &mut Review<'_>) {
    if is_among(program, ELEVATING) {
        review.ask(Class::A5, "it runs as another user");
    }
    let arguments = words.get(1..).unwrap_or_default();
    if program == "command" && arguments.first().is_some_and(|flag| is_among(&flag.text, "-v -V")) {
        return;
    }
    let is_own = |word: &&Word| {
        !word.unknown
            && (word.text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && !word.text.contains('/')
                || program == "env" && word.text.contains('='))
    };
    let (own, inner) = arguments.split_at(arguments.iter().take_while(is_own).count());
    for (name, value) in own.iter().filter_map(|word| word.text.split_once('=')) {
        shell::note_assignment(name, review);
        review.arithmetic.add_assignment(name, value);
    }
    // An option's value could be taken for the program, so only those known to take none, or a number, pass.
    let plain = "-- -0 -r -n -n1 -P -p -oL -eL -o0 --foreground";
    if own.iter().any(|word| word.text.starts_with('-') && !is_among(&word.text, plain)) || inner.is_empty() {
        unusual(words, Class::A5, "has options that Sayso does not follow", review);
    }
    let fed = (program == "xargs").then(|| Word { unknown: true, ..Word::plain("what xargs reads") });
    nested(review, |review| judge(&inner.iter().cloned().chain(fed).collect::<Vec<_>>(), review));
}

fn script(program: &str, words: &[Word], review: &mut Review<'_>) {
    let inline = match words {
        [_, flag, text] if program != "eval" && is_among(&flag.text, "-c -lc -ec") => Some(text),
        [_, text] if program == "eval" => Some(text),
        _ => None,
    };
    if inline.is_none_or(|text| text.unknown) {
        unusual(words, Class::A5, "runs commands that Sayso cannot see, now or later", review);
    }
    // Even where it asks anyway, a part that is off limits must be found.
    for text in operands(words.get(1..).unwrap_or_default()).filter(|word| inline.is_some() || word.text.contains(' '))
    {
        nested(review, |review| shell::read(&text.text, review));
    }
}

/// A command inside a command counts for much depth, since each level reads all of the rest again.
fn nested(review: &mut Review<'_>, judge: impl FnOnce(&mut Review<'_>)) {
    const COST: usize = shell::MAX_DEPTH / 8;
    review.depth += COST;
    judge(review);
    review.depth -= COST;
}
