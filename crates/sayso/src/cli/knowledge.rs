//! `sayso knowledge`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use sayso_core::ids::{Scope, Tenant};
use sayso_core::text::{closest, list, visible};
use sayso_gateway::{Human, NewChunk, NewDocument};
use serde_json::json;
use text_splitter::TextSplitter;
use walkdir::WalkDir;

use super::Deployment;
use super::output::{Output, table};

const CHUNK_CHARACTERS: std::ops::Range<usize> = 500..1500;
const MAX_FILE_BYTES: u64 = 256 << 20;
const TITLE_CHARACTERS: usize = 200;
const KINDS: [&str; 7] = ["txt", "text", "md", "markdown", "html", "htm", "pdf"];

#[derive(Subcommand)]
pub enum Command {
    /// Load files and folders of text, Markdown, HTML and PDF. A file that was loaded before is replaced
    Add(Add),
    /// List the documents
    List(Whose),
    /// Remove a document, or all of those in a folder
    Remove {
        id: String,
        #[command(flatten)]
        whose: Whose,
    },
}

#[derive(Args)]
pub struct Add {
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// A scope that readers need. May be repeated
    #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',')]
    scopes: Vec<String>,
    /// Anyone in the tenant may read them, contacts too
    #[arg(long, conflicts_with = "scopes")]
    unscoped: bool,
    #[command(flatten)]
    whose: Whose,
}

#[derive(Args)]
pub struct Whose {
    /// May be left out when there is only one
    #[arg(long)]
    tenant: Option<String>,
}

impl Command {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let operator = Human::operator(None);
        match self {
            Self::Add(add) => add.run(deployment, out).await,
            Self::List(whose) => {
                let documents = deployment.open().await?.documents(&operator, Some(whose.tenant(deployment)?)).await?;
                let rows = documents
                    .iter()
                    .map(|it| [it.id.clone(), it.title.clone(), it.chunks.to_string(), it.changed.plain().to_string()]);
                out.report(
                    &json!({ "documents": documents }),
                    table(["ID", "TITLE", "CHUNKS", "CHANGED"], rows, "There are no documents."),
                )
            }
            Self::Remove { id, whose } => {
                let (gateway, tenant) = (deployment.open().await?, Some(whose.tenant(deployment)?));
                let mut documents = gateway.documents(&operator, tenant.clone()).await?;
                let (base, path) = (deployment.base.canonicalize()?, std::path::absolute(id.trim())?);
                let path = path.canonicalize().unwrap_or(path);
                let folder = Some(path.strip_prefix(&base).unwrap_or(&path)).filter(|it| it.file_name().is_some());
                documents.retain(|it| it.id == id.trim() || folder.is_some_and(|at| Path::new(&it.id).starts_with(at)));
                ensure!(!documents.is_empty(), "no document has that id; see `sayso knowledge list`");
                for document in &documents {
                    gateway.remove_document(&operator, tenant.clone(), document.id.clone()).await?;
                }
                out.report(&json!({"removed": documents.len()}), format!("Removed {}.", documents.len()))
            }
        }
    }
}

impl Add {
    async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let (bundle, tenant) = (&deployment.config.bundle, self.whose.tenant(deployment)?);
        ensure!(
            bundle.is_personal() || self.unscoped || !self.scopes.is_empty(),
            "say who may read them, with --scope or --unscoped"
        );
        let scopes: BTreeSet<Scope> = self.scopes.iter().map(|scope| scope.trim().into()).collect();
        let granted = || bundle.agents.values().flat_map(|agent| &agent.grant).map(|scope| &**scope);
        for scope in scopes.iter().filter(|scope| !granted().any(|granted| granted == &***scope)) {
            let hint = closest(scope, granted()).map_or_default(|it| format!("; did you mean {it}?"));
            eprintln!("warning: no agent is granted {scope}, so none finds these yet{hint}");
        }
        let (files, gateway, base) =
            (self.files(&deployment.data())?, deployment.create().await?, deployment.base.canonicalize()?);
        let (mut chunks, mut failed) = (0, 0);
        for (number, file) in (1..).zip(&files) {
            let (id, path) = (file.strip_prefix(&base).unwrap_or(file).display().to_string(), file.clone());
            let loading = async {
                // The PDF library panics on some files, which must not end the others.
                let text =
                    tokio::task::spawn_blocking(move || read(&path)).await.map_err(|_| anyhow!("it is damaged"))??;
                let chunk = |text: &str| NewChunk { text: text.to_owned(), scopes: scopes.clone() };
                let chunks: Vec<_> = TextSplitter::new(CHUNK_CHARACTERS).chunks(&text).map(chunk).collect();
                let document = NewDocument { tenant: tenant.clone(), title: title(&text, file), chunks };
                anyhow::Ok(gateway.put_document(&Human::operator(None), id.clone(), document).await?.chunks)
            };
            let outcome = loading.await.inspect(|count| chunks += count).inspect_err(|_| failed += 1);
            let outcome = outcome.map_or_else(|error| format!("FAILED: {error:#}"), |count| format!("{count} chunks"));
            eprintln!("[{number}/{}] {}", files.len(), visible(&format!("{id}: {outcome}")));
        }
        let loaded = files.len() - failed;
        out.report(
            &json!({"documents": loaded, "chunks": chunks, "failed": failed}),
            format!("Loaded {loaded} documents, in {chunks} chunks."),
        )?;
        ensure!(failed == 0, "{failed} could not be loaded");
        Ok(())
    }

    /// Hidden files, links and Sayso's own data are left out of a folder.
    fn files(&self, data: &Path) -> Result<BTreeSet<PathBuf>> {
        let (mut files, mut others, data) = (BTreeSet::new(), 0, data.canonicalize().unwrap_or_default());
        for path in &self.paths {
            let path = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            let is_wanted = |it: &walkdir::DirEntry| {
                it.depth() == 0 || it.path() != data && !it.file_name().to_string_lossy().starts_with('.')
            };
            for entry in WalkDir::new(path).into_iter().filter_entry(is_wanted) {
                match entry? {
                    entry if entry.file_type().is_dir() => {}
                    entry if entry.file_type().is_file() && KINDS.contains(&&*kind(entry.path())) => {
                        _ = files.insert(entry.into_path())
                    }
                    _ => others += 1,
                }
            }
        }
        ensure!(!files.is_empty(), "no file there ends in {}", list(KINDS));
        if others > 0 {
            eprintln!("Leaving out {others} links, and files of other kinds.");
        }
        Ok(files)
    }
}

impl Whose {
    fn tenant(&self, deployment: &Deployment) -> Result<Tenant> {
        let all: BTreeSet<_> = deployment.config.bundle.agents.values().map(|agent| &agent.tenant).collect();
        let mut meant =
            all.iter().filter(|tenant| self.tenant.as_ref().is_none_or(|named| named.trim() == &****tenant));
        match (meant.next(), meant.next()) {
            (Some(only), None) => Ok((*only).clone()),
            _ => bail!("name one of the agents' tenants with --tenant: {}", list(all.iter().take(20))),
        }
    }
}

fn read(path: &Path) -> Result<String> {
    ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let bytes = std::fs::read(path)?;
    let text = match &*kind(path) {
        "pdf" => pdf_extract::extract_text_from_mem(&bytes)?,
        kind => match std::str::from_utf8(&bytes).context("it is not UTF-8 text")?.trim_start_matches('\u{feff}') {
            html if kind.starts_with("htm") => {
                let plain = html2text::config::plain_no_decorate().raw_mode(true).allow_width_overflow();
                plain.string_from_read(html.as_bytes(), CHUNK_CHARACTERS.end)?
            }
            text => text.replace("\r\n", "\n"),
        },
    };
    ensure!(!text.trim().is_empty(), "it holds no text");
    Ok(text)
}

/// Its opening heading, else its file's name.
fn title(text: &str, file: &Path) -> String {
    let heading = text.trim_start().lines().next().and_then(|line| line.strip_prefix("# ")).map(|it| it.trim().into());
    heading
        .unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy())
        .chars()
        .take(TITLE_CHARACTERS)
        .collect()
}

fn kind(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
