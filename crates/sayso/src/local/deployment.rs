//! Finding a deployment from its configuration file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use sayso_core::config::{Config, Located, Problem};
use sayso_gateway::{Error, Gateway, Settings};

pub struct Deployment {
    pub config: Config,
    pub name: String,
    /// Absolute, like `base`, its folder.
    pub path: PathBuf,
    pub base: PathBuf,
    text: String,
}

impl Deployment {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read {name} as UTF-8 text (name the configuration with --config, or start with `sayso init` or `sayso demo`)")
        })?;
        Self::parse(path, text)
    }

    /// As it would be with `text` in the file at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let (name, path) = (path.display().to_string(), std::path::absolute(path)?);
        let mut config = Config::parse(&text).map_err(|problems| anyhow!(render(problems, &name, &text)))?;
        let base = path.parent().map_or_default(Path::to_owned);
        super::wraps::add_launches(&mut config.bundle, &base.join(&config.server.data))?;
        Ok(Self { config, name, path, base, text })
    }

    /// Another file, as it would be in this one's place.
    pub fn candidate(&self, path: &Path) -> Result<Self> {
        let mut candidate = Self::load(path)?;
        candidate.config = Config::parse(&candidate.text)
            .map_err(|problems| anyhow!(render(problems, &candidate.name, &candidate.text)))?;
        super::wraps::add_launches(&mut candidate.config.bundle, &self.data())?;
        Ok(candidate)
    }

    pub fn data(&self) -> PathBuf {
        self.base.join(&self.config.server.data)
    }

    /// The deployment if it exists, since that knows its pinned tools and has keys that its upstreams trust.
    /// Else one in `scratch`, so that looking creates nothing.
    pub async fn open_or_scratch(&self, scratch: &Path) -> Result<Gateway> {
        let mut settings = Settings::scratch(&self.config, &self.base, scratch);
        let has_keys = Settings::scratch(&self.config, &self.base, &self.data()).has_keys();
        if has_keys {
            settings = self.settings()?;
        }
        Ok(Gateway::open(settings).await?)
    }

    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::new(&self.config, &self.base)?)
    }

    /// Opens it, creating its store and keys if it is new.
    pub async fn create(&self) -> Result<Gateway> {
        Ok(Gateway::open(self.settings()?).await?)
    }

    pub async fn open(&self) -> Result<Gateway> {
        let settings = self.settings()?;
        ensure!(settings.has_keys(), "{} holds no deployment yet; `sayso serve` starts one", settings.data.display());
        Ok(Gateway::open(settings).await?)
    }

    /// Activates the file after a command has edited it, without waiting for any upstream.
    pub async fn put_in_force(&self, gateway: &Gateway) -> Result<()> {
        gateway.apply_edit(self.config.bundle.clone()).await.map(drop).map_err(|error| self.explain(error))
    }

    /// Gives mistakes in the bundle their places in this file.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Configuration(problems) => anyhow!(self.locate(problems)),
            other => other.into(),
        }
    }

    pub fn warn(&self, warnings: &[Problem]) {
        warnings.iter().for_each(|warning| eprintln!("warning: {}", self.locate(vec![warning.clone()])));
    }

    fn locate(&self, problems: Vec<Problem>) -> String {
        render(problems.into_iter().map(|problem| problem.locate(&self.text)).collect(), &self.name, &self.text)
    }
}

fn render(problems: Vec<Located>, name: &str, text: &str) -> String {
    problems.iter().map(|problem| problem.render(name, text)).collect::<Vec<_>>().join("\nerror: ")
}
