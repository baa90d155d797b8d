//! `sayso test`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use maud::{PreEscaped, html};
use sayso_core::cases::{RegressionCase, ToolFile, definitions};
use sayso_core::text::visible;
use sayso_gateway::Rehearsal;
use serde::Serialize;
use serde_json::json;

use super::Deployment;
use super::cases::{FOLDER, TOOL_FILE};
use super::output::Output;

#[derive(Args)]
pub struct Options {
    /// Case files, or folders of them [default: cases, beside the configuration]
    paths: Vec<PathBuf>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

#[derive(Serialize)]
struct Played {
    case: String,
    failure: Option<String>,
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let paths = if self.paths.is_empty() { vec![deployment.base.join(FOLDER)] } else { self.paths };
        let files = case_files(&paths, &deployment.path)?;
        ensure!(!files.is_empty(), "there are no cases (*.toml) there; `sayso cases accept` writes one");
        let (cases, bundle): (Vec<_>, _) =
            (files.iter().map(|file| read_case(file)).collect(), &deployment.config.bundle);
        let known = definitions(bundle, tool_file(&files)?, &cases.iter().flatten().collect::<Vec<_>>());
        let hint = format!(
            "with no {TOOL_FILE} beside the cases, a tool has only the arguments that they give it; `sayso cases tools` writes one"
        );
        let rehearsal = Rehearsal::new(bundle.clone(), &known)
            .await
            .map_err(|error| anyhow::anyhow!("{}\n  note: {hint}", deployment.explain(error)))?;
        let (mut results, here) = (Vec::new(), std::env::current_dir()?);
        for (file, case) in files.iter().zip(cases) {
            let failure = match case {
                Ok(case) => rehearsal
                    .play(case.clone())
                    .await
                    .map_or_else(|error| Some(error.to_string()), |got| Rehearsal::mismatch(&case, &got)),
                Err(why) => Some(format!("{why:#}")),
            };
            let failure = failure.map(|why| why.lines().map(visible).collect::<Vec<_>>().join("\n"));
            results
                .push(Played { case: visible(&file.strip_prefix(&here).unwrap_or(file).to_string_lossy()), failure });
        }
        let failed = results.iter().filter(|it| it.failure.is_some()).count();
        if let Some(file) = &self.junit {
            file.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(file, junit(&results, failed))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let line = |it: &Played| {
            it.failure.as_ref().map_or(format!("ok      {}\n", it.case), |why| format!("FAILED  {}: {why}\n", it.case))
        };
        let words = format!(
            "{}{} of {} cases pass.",
            results.iter().map(line).collect::<String>(),
            results.len() - failed,
            results.len()
        );
        out.report(&json!({"passed": results.len() - failed, "failed": failed, "cases": results}), words)?;
        ensure!(failed == 0, "{failed} of the cases did not get the decisions that they expect");
        Ok(())
    }
}

fn case_files(paths: &[PathBuf], config: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let file = entry.with_context(|| format!("cannot read the cases in {}", path.display()))?.into_path();
            let is_case = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
                && std::path::absolute(&file)? != config;
            files.extend((is_case && file.is_file()).then_some(file));
        }
    }
    Ok(files)
}

fn read_case(file: &Path) -> Result<RegressionCase> {
    let text = std::fs::read_to_string(file).context("it cannot be read as UTF-8 text")?;
    let case = RegressionCase::parse(&text)
        .map_err(|problem| anyhow::anyhow!(problem.render("line", &text).replacen("line:", "line ", 1)))?;
    ensure!(!case.steps.is_empty(), "it has no steps");
    Ok(case)
}

/// The nearest to each case, in its folder or the one above.
fn tool_file(cases: &[PathBuf]) -> Result<ToolFile> {
    let nearest =
        |case: &PathBuf| case.ancestors().skip(1).take(2).map(|it| it.join(TOOL_FILE)).find(|file| file.exists());
    let mut all = ToolFile::new();
    for file in cases.iter().filter_map(nearest).collect::<std::collections::BTreeSet<_>>() {
        let read = || {
            anyhow::Ok(serde_json::from_str::<ToolFile>(
                std::fs::read_to_string(&file)?.trim_start_matches('\u{feff}'),
            )?)
        };
        all.extend(read().with_context(|| format!("cannot read {}", file.display()))?);
    }
    Ok(all)
}

fn junit(results: &[Played], failed: usize) -> String {
    let document = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites tests=(results.len()) failures=(failed) {
            testsuite name="sayso" tests=(results.len()) failures=(failed) errors="0" skipped="0" {
                @for Played { case, failure } in results {
                    testcase classname="sayso" name=(case) { @if let Some(why) = failure { failure message=(why) { (why) } } }
                }
            }
        }
    };
    document.into_string()
}
