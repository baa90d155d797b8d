//! An upstream that is to be added, and how it is written in the configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::Request;
use sayso_core::config::{Secret, Upstream};
use sayso_core::ids::Digest;
use sayso_core::policy::portable;
use sayso_core::text::{is_among, words_of};
use sayso_gateway::web::Transport;
use serde_json::Value;
use toml_edit::{Array, InlineTable, Table, value};
use url::Url;

use super::Options;
use crate::local::draft::{add_usual_settings, commented};
use crate::local::{Deployment, write_private};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DOWNLOAD_BYTES: usize = 128 << 20;

pub struct Found {
    pub name: String,
    /// Its key in the client's file.
    pub key: String,
    /// The project that the client's file lists it under, if it is not for all of them.
    pub project: Option<String>,
    /// Its identity, if its client goes on starting it, through `sayso wrap`.
    pub wrapped: Option<Digest>,
    /// The variables and headers that are kept secret whatever they are called.
    private: BTreeSet<String>,
    /// With its secrets written out, so that it can be tried before any file is written.
    pub upstream: Upstream,
    /// A document that came from a URL.
    download: Option<tempfile::NamedTempFile>,
}

impl Found {
    pub fn new(key: &str, upstream: Upstream) -> Self {
        let (project, wrapped, private, download) = Default::default();
        Self { name: portable(key), key: key.to_owned(), project, wrapped, private, upstream, download }
    }

    pub fn listed_under(self, project: Option<String>) -> Self {
        Self { project, ..self }
    }

    pub fn wrapped_as(self, wrapped: Option<Digest>) -> Self {
        Self { wrapped, ..self }
    }

    pub fn keeping_private(self, private: BTreeSet<String>) -> Self {
        Self { private, ..self }
    }

    pub async fn at_url(url: Url, options: &Options) -> Result<Self> {
        let Some(extension) = [".json", ".yaml", ".yml"].into_iter().find(|end| url.path().ends_with(end)) else {
            let name = options.name.clone().unwrap_or_else(|| name_of(&url));
            return Ok(Self::new(&name, Upstream { mcp: Some(url), bearer: bearer(options), ..Upstream::default() }));
        };
        let mut transport = Transport::new(&url).map_err(anyhow::Error::msg)?;
        transport.limit = MAX_DOWNLOAD_BYTES;
        let fetched = transport.fetch(Request::get(url.as_str()), "", DOWNLOAD_TIMEOUT).await;
        let (head, body) = fetched.with_context(|| format!("cannot get {url}"))?;
        ensure!(head.status.is_success(), "{url} answered {}; download the document, and name the file", head.status);
        let download = tempfile::NamedTempFile::with_suffix(extension)?;
        std::fs::write(&download, body)?;
        let document = sayso_gateway::read_document(download.path()).map_err(|why| anyhow!("{url}: {why}"))?;
        let found = Self::api(download.path(), &document, Some(&url), options)?;
        Ok(Self { download: Some(download), ..found })
    }

    pub fn in_document(path: &Path, document: &Value, options: &Options) -> Result<Self> {
        Self::api(&std::path::absolute(path)?, document, None, options)
    }

    /// Writes its settings. With `all_tools`, an MCP server's later tools, resources and prompts are offered too.
    pub fn describe(&self, table: &mut Table, deployment: &Deployment, all_tools: bool) {
        if let Some(identity) = &self.wrapped {
            table.insert("wrapped", commented(&**identity, "its client starts it, through `sayso wrap`"));
            return add_usual_settings(table);
        }
        let Upstream { mcp, command, cwd, openapi, url, jwt, bearer, env, headers, .. } = &self.upstream;
        let near = |path: &Path| path.strip_prefix(&deployment.base).unwrap_or(path).display().to_string();
        let document =
            openapi.as_ref().map(|path| near(&self.kept_document(deployment).unwrap_or_else(|| path.clone())));
        let texts = [
            ("mcp", mcp.as_ref().map(Url::to_string)),
            ("openapi", document),
            ("url", url.as_ref().map(Url::to_string)),
        ];
        table.extend(texts.into_iter().filter_map(|(key, text)| Some((key, value(text?)))));
        table.extend((!command.is_empty()).then(|| ("command", value(command.iter().collect::<Array>()))));
        table.extend(cwd.as_ref().filter(|cwd| **cwd != deployment.base).map(|cwd| ("cwd", value(near(cwd)))));
        table.extend(jwt.map(|jwt| ("jwt", commented(jwt, "it does not know Sayso's tokens"))));
        if let Some(Secret::Env { env }) = bearer {
            table.insert("bearer", value(InlineTable::from_iter([("env", env)])));
        }
        for (key, secrets) in [("env", env), ("headers", headers)].into_iter().filter(|(_, it)| !it.is_empty()) {
            let written = self.texts_of(secrets).map(|(name, text, is_credential)| match is_credential {
                true => (name, InlineTable::from_iter([("file", near(&self.secret_file(deployment, name)))]).into()),
                false => (name, toml_edit::Value::from(text)),
            });
            table.insert(key, value(InlineTable::from_iter(written)));
        }
        if openapi.is_none() && all_tools {
            add_usual_settings(table);
        }
    }

    pub fn secrets(&self) -> Vec<String> {
        self.credentials().map(|(_, text)| text.to_owned()).filter(|text| text.len() > 3).collect()
    }

    pub fn write_files(&self, deployment: &Deployment) -> Result<()> {
        if let Some((kept, download)) = self.kept_document(deployment).zip(self.download.as_ref()) {
            ensure!(!kept.exists(), "{} is in the way; choose another --name", kept.display());
            write_private(&kept, &std::fs::read_to_string(download)?)?;
        }
        self.credentials()
            .filter(|_| self.wrapped.is_none())
            .try_for_each(|(name, text)| write_private(&self.secret_file(deployment, name), text))
    }

    fn api(path: &Path, document: &Value, from: Option<&Url>, options: &Options) -> Result<Self> {
        let server = sayso_core::openapi::server(document).unwrap_or_else(|| "/".to_owned());
        let url = options.url.clone().or_else(|| Url::options().base_url(from).parse(&server).ok());
        let url = url.context("the document names no server; give the API's address with --url")?;
        let name = options.name.clone().unwrap_or_else(|| name_of(&url));
        let upstream =
            Upstream { openapi: Some(path.to_owned()), url: Some(url), bearer: bearer(options), ..Upstream::default() };
        Ok(Self::new(&name, upstream))
    }

    fn credentials(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.texts_of(&self.upstream.env).chain(self.texts_of(&self.upstream.headers));
        all.filter(|(.., is_credential)| *is_credential).map(|(name, text, _)| (name, text))
    }

    fn secret_file(&self, deployment: &Deployment, name: &str) -> PathBuf {
        deployment.data().join("secrets").join(format!("{}.{}", self.name, portable(name)))
    }

    fn kept_document(&self, deployment: &Deployment) -> Option<PathBuf> {
        let extension = self.download.as_ref()?.path().extension()?.display();
        Some(deployment.base.join(format!("{}.openapi.{extension}", self.name)))
    }

    fn texts_of<'a>(&'a self, secrets: &'a BTreeMap<String, Secret>) -> impl Iterator<Item = (&'a str, &'a str, bool)> {
        secrets.iter().filter_map(|(name, secret)| {
            let Secret::Text(text) = secret else { return None };
            Some((name.as_str(), text.as_str(), secret.is_credential(name) || self.private.contains(name)))
        })
    }
}

fn bearer(options: &Options) -> Option<Secret> {
    options.bearer_env.clone().map(|env| Secret::Env { env })
}

/// `stripe` for `https://api.stripe.com`.
fn name_of(url: &Url) -> String {
    let words = words_of(url.domain().unwrap_or_default());
    words.into_iter().find(|word| !is_among(word, "api mcp www localhost")).unwrap_or_else(|| "tools".to_owned())
}
