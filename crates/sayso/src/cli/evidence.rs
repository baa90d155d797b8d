//! `sayso why` and `sayso evidence`.

mod erase;

use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sayso_core::record::Record;
use sayso_core::story::tell;
use sayso_evidence::case::CaseFile;
use sayso_evidence::checkpoint::{Note, VerifierKey};
use sayso_evidence::verify::{Verified, Verifier};
use sayso_gateway::{EXPORT_MANIFEST, Gateway, Human, Manifest};
use serde_json::json;

use super::Deployment;
use super::output::Output;
use super::search::Search;

#[derive(Subcommand)]
pub enum Command {
    /// Print the verifier key, then any earlier ones
    Key,
    /// Replace the keys that sign checkpoints and upstream tokens
    Rotate,
    /// Write all records, a signed checkpoint and a manifest to a directory
    Export {
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Verify an export or a case file offline; with no folder, the live store
    Verify(Verify),
    /// Write one action's records with their proofs, and a report to read
    Case {
        /// Anything that `sayso why` takes, if it leads to one action
        reference: String,
        /// Include a card that quotes the task's reads, which may be about other people
        #[arg(long)]
        with_card: bool,
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Find actions, as JSON Lines or CSV
    Search(Search),
    /// Erase personal data for good. The log still verifies
    Erase(erase::Erase),
}

#[derive(Args)]
pub struct Verify {
    #[arg(value_name = "DIR", requires = "key")]
    folder: Option<PathBuf>,
    /// What `sayso evidence key` printed, or a file that holds it
    #[arg(long, requires = "folder")]
    key: Option<String>,
    /// The file of an earlier checkpoint, which the log must extend
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<PathBuf>,
}

pub async fn why(gateway: &Gateway, reference: &str, out: Output) -> Result<()> {
    let story = gateway.why(&Human::operator(None), reference).await?;
    if story.truncated {
        eprintln!("More actions match; these are the latest. `sayso evidence search` finds them all.");
    }
    out.report(&story, gateway.redact_secrets(&story.text))
}

impl Command {
    pub async fn run(self, deployment: impl Fn() -> Result<Deployment>, out: Output) -> Result<()> {
        let open = async || deployment()?.open().await;
        match self {
            Self::Key => {
                let keys = deployment()?.create().await?.verifier_keys().await?;
                out.report(&json!({ "keys": keys }), keys.join("\n"))
            }
            Self::Rotate => {
                let key = open().await?.rotate_keys().await?;
                out.report(&json!({ "key": key }), &key)
            }
            Self::Export { out: folder } => {
                let records = open().await?.export(folder.clone()).await?;
                out.report(&json!({ "records": records }), format!("Wrote {records} records to {}.", folder.display()))
            }
            Self::Verify(Verify { folder, key, since }) => {
                let since = since.as_deref().map(read_note).transpose()?;
                match folder.zip(key) {
                    Some((folder, key)) => verify_folder(&folder, &key, since, out),
                    None => report(open().await?.verify(since).await.context("the store does not verify")?, out),
                }
            }
            Self::Case { reference, with_card, out: folder } => {
                let case = open().await?.case_file(&Human::operator(None), &reference, with_card).await?;
                case.write(&folder)?;
                let words = format!("Wrote the case of {} to {}.", case.action, folder.join("report.html").display());
                out.report(&json!({"action": case.action, "records": case.file.records.len()}), words)
            }
            Self::Search(search) => search.run(&open().await?).await,
            Self::Erase(erase) => erase.run(&open().await?, out).await,
        }
    }
}

/// `key` is a file of keys, or the key itself.
fn read_keys(key: &str) -> Result<Vec<VerifierKey>> {
    Ok(VerifierKey::list(&if Path::new(key).is_file() { read(Path::new(key))? } else { key.to_owned() })?)
}

pub fn verify_export(folder: &Path, key: &str, since: Option<Note>) -> Result<Verified> {
    let (keys, records) = (read_keys(key)?, folder.join("records.jsonl"));
    let manifest = Manifest::read(folder, EXPORT_MANIFEST)?;
    let verifier = Verifier::new(read_note(&folder.join("checkpoint"))?, keys, since);
    let file = std::fs::File::open(&records).with_context(|| format!("cannot read {}", records.display()))?;
    // The signature is a stronger check than the manifest's hashes, and the verifier names the record at fault.
    let verified = verifier.read(BufReader::with_capacity(1 << 20, file)).context("the export does not verify")?;
    let record_count = verified.checkpoint.size;
    let expected_count = manifest.map_or(record_count, |manifest| manifest.records);
    ensure!(
        record_count == expected_count,
        "the export has {record_count} records, but {EXPORT_MANIFEST} lists {expected_count}; export it again"
    );
    Ok(verified)
}

fn verify_folder(folder: &Path, key: &str, since: Option<Note>, out: Output) -> Result<()> {
    let case = folder.join("case.json");
    if folder.join("records.jsonl").exists() || !case.exists() {
        return report(verify_export(folder, key, since)?, out);
    }
    ensure!(since.is_none(), "--since needs a whole export; a case file holds too little of the log");
    let case: CaseFile =
        serde_json::from_str(read(&case)?.trim_start_matches('\u{feff}')).context("this is not a case file")?;
    let checkpoint = case.verify(read_keys(key)?).context("the case file does not verify")?;
    let records = case.records.iter().map(|proven| Record::parse(&proven.line)).collect::<Result<Vec<_>, _>>()?;
    let told: Vec<_> = records.into_iter().filter(|record| record.entry.task.is_some()).collect();
    let words =
        format!("{}\nVerified: these records are among the {} of {}.", tell(&told), checkpoint.size, checkpoint.origin);
    out.report(&json!({"verified": true, "records": case.records.len(), "origin": checkpoint.origin}), words)
}

fn report(Verified { checkpoint, erased }: Verified, out: Output) -> Result<()> {
    let erasures =
        if erased > 0 { format!(" The personal data of {erased} was erased, on record.") } else { String::new() };
    let words = format!("Verified all {} records of {}.{erasures}", checkpoint.size, checkpoint.origin);
    out.report(
        &json!({"verified": true, "records": checkpoint.size, "erased": erased, "origin": checkpoint.origin}),
        words,
    )
}

fn read_note(file: &Path) -> Result<Note> {
    read(file)?.parse().with_context(|| file.display().to_string())
}

fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
