//! The manual, held against the code. With `SAYSO_WRITE_DOCS=1` the generated pages are written instead of compared.

use std::fmt::Write;
use std::path::PathBuf;

use sayso_core::config::Config;
use serde_json::Value;

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = walkdir::WalkDir::new(root().join("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    let pages = files.chain([root().join("README.md")]).filter(|file| file.extension().is_some_and(|it| it == "md"));
    pages.map(|file| (file.clone(), std::fs::read_to_string(file).unwrap())).collect()
}

/// Each fenced block of one language, with its page.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let fenced = |(file, text): (PathBuf, String)| {
        let own =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        own.map(|block| (file.clone(), block.to_owned())).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(fenced).collect()
}

fn is_current(name: &str, text: &str) {
    let file = root().join("docs/reference").join(name);
    if std::env::var_os("SAYSO_WRITE_DOCS").is_some() {
        std::fs::write(&file, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == text,
        "{name} is out of date; run this test with SAYSO_WRITE_DOCS=1"
    );
}

fn describe(command: &clap::Command, path: &str, page: &mut String) {
    let about = |text: Option<&clap::builder::StyledStr>| text.map_or_default(ToString::to_string);
    if !command.is_subcommand_required_set() || path == "sayso" {
        writeln!(page, "\n## {path}\n\n{}\n", about(command.get_about())).unwrap();
        let own = command.get_arguments().filter(|it| !it.is_hide_set() && (path == "sayso" || !it.is_global_set()));
        for argument in own.filter(|it| !matches!(it.get_id().as_str(), "help" | "version")) {
            let default = argument.get_default_values().first().filter(|_| argument.get_action().takes_values());
            let default = default.map_or_default(|it| format!(" [default: {}]", it.display()));
            writeln!(page, "{}", format!("- `{argument}` {}{default}", about(argument.get_help())).trim_end()).unwrap();
        }
    }
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    shown.for_each(|it| describe(it, &format!("{path} {}", it.get_name()), page));
}

#[test]
fn the_reference_is_generated_from_the_code() {
    let (mut command, mut page) = (sayso::cli::command(), "# Commands\n\nGenerated from the code.\n".to_owned());
    command.build();
    describe(&command, "sayso", &mut page);
    is_current("commands.md", &page.replace("\n\n\n", "\n\n"));
    is_current("sayso.schema.json", &format!("{:#}\n", Config::schema()));

    let mut page = "# Routes\n\nGenerated from the code. `sayso openapi` has the bodies.\n\n| Route | Token | Does |\n|---|---|---|\n".to_owned();
    for (path, methods) in serde_json::json!(sayso::http::openapi())["paths"].as_object().unwrap() {
        for (method, it) in methods.as_object().unwrap() {
            let token = it["security"][0].as_object().and_then(|kinds| kinds.keys().next()).map_or("none", |kind| kind);
            writeln!(
                page,
                "| `{} {path}` | {token} | {} |",
                method.to_uppercase(),
                it["summary"].as_str().unwrap().replace('\n', " ")
            )
            .unwrap();
        }
    }
    is_current("routes.md", &page);
}

#[test]
fn every_command_in_the_manual_is_one_that_sayso_takes() {
    let lines: Vec<_> = blocks("sh")
        .into_iter()
        .flat_map(|(file, block)| {
            block.replace("\\\n", " ").lines().map(|it| (file.clone(), it.to_owned())).collect::<Vec<_>>()
        })
        .collect();
    let own: Vec<_> = lines.iter().filter(|(_, line)| line.starts_with("sayso ")).collect();
    assert!(own.len() > 40);
    for (file, line) in own {
        let words =
            shlex::split(line).unwrap().into_iter().take_while(|word| !matches!(word.as_str(), "&" | "|" | ">" | "&&"));
        sayso::cli::command()
            .try_get_matches_from(words)
            .unwrap_or_else(|error| panic!("{}: {line}: {error}", file.display()));
    }
}

/// Most show a few tables of a file, so what they refer to may be missing. Their keys and types must hold.
#[test]
fn every_configuration_in_the_manual_fits_the_schema_and_is_read() {
    let (schema, all) = (jsonschema::validator_for(&Config::schema()).unwrap(), blocks("toml"));
    assert!(all.len() > 15 && !schema.is_valid(&serde_json::json!({"agents": {"a": {"gaurdian": "x"}}})));
    for (file, block) in all {
        if block.contains("[[steps]]") {
            sayso_core::cases::RegressionCase::parse(&block).unwrap();
            continue;
        }
        Config::parse_unchecked(&block)
            .unwrap_or_else(|problem| panic!("{}", problem.render(&file.display().to_string(), &block)));
        let mut value: Value = serde_json::json!(block.parse::<toml::Table>().unwrap());
        // Editors take a TOML date for a string.
        let agents = value.get_mut("agents").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut());
        agents.filter_map(|agent| agent.get_mut("expires")).for_each(|date| *date = "2099-12-31".into());
        schema.validate(&value).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}

#[test]
fn every_link_and_every_named_test_in_the_manual_exists() {
    let sources = walkdir::WalkDir::new(root().join("crates")).into_iter().map(|entry| entry.unwrap().into_path());
    let code: String = sources
        .filter(|it| it.extension().is_some_and(|it| it == "rs"))
        .map(|it| std::fs::read_to_string(it).unwrap())
        .collect();
    for (file, text) in pages() {
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let slug = |line: &str| {
                line.trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_anchor = || {
                std::fs::read_to_string(&target).unwrap().lines().any(|it| it.starts_with('#') && slug(it) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", file.display());
        }
        let named = text.split('`').skip(1).step_by(2).filter_map(|it| it.rsplit("::").next());
        for test in named.filter(|it| {
            it.matches('_').count() >= 4
                && !it.starts_with("sayso_")
                && it.chars().all(|c| c.is_ascii_lowercase() || c == '_')
        }) {
            assert!(code.contains(&format!("fn {test}(")), "{}: {test}", file.display());
        }
    }
}
