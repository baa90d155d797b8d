//! What one process needs from its surroundings: paths, secrets, a database and a clock.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sayso_core::config::{Config, Secret, Traces};
use sayso_core::time::{Period, Timestamp};
use sayso_store::{Connect, Database};

use crate::clock::create_monotonic_clock;
use crate::{Error, TABLES};

pub(crate) const SQLITE_FILE: &str = "sayso.db";

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// Where the relative paths of the configuration start.
    pub base: PathBuf,
    /// The folder of the keys, and of the SQLite database.
    pub data: PathBuf,
    pub connect: Connect,
    /// Other nodes may be serving the same database.
    pub shared: bool,
    pub issuer: String,
    pub clock: Clock,
    /// Measures elapsed time, from any origin, and never jumps.
    pub monotonic_clock: Clock,
    /// Whether a database server's clock takes the place of `clock`.
    pub uses_database_clock: bool,
    pub checkpoint_folder: Option<PathBuf>,
    pub checkpoint_webhook: Option<url::Url>,
    pub push_every: Period,
    pub retention: Option<Period>,
    pub read_retention: Option<Period>,
    pub behind_proxy: bool,
    pub rate_per_token: u32,
    pub traces: Option<Traces>,
}

impl Settings {
    /// Relative paths start at `base`, the folder of the configuration file.
    pub fn new(config: &Config, base: &Path) -> Result<Self, Error> {
        let (server, evidence) = (&config.server, &config.evidence);
        let data = base.join(&server.data);
        let database = match &server.database {
            Some(url) => {
                let ca = server.database_ca.as_ref().map(|file| base.join(file));
                Database::Postgres { url: reveal(url, base)?, ca }
            }
            None => Database::Sqlite(Self::sqlite_file(&data)),
        };
        let webhook = evidence.checkpoint_webhook.as_ref().map(|url| {
            let url =
                reveal(url, base)?.parse::<url::Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| Error::Invalid("evidence.checkpoint_webhook is not an HTTP address".into()))
        });
        Ok(Self {
            connect: database.connector(TABLES),
            shared: server.database.is_some(),
            checkpoint_folder: evidence.checkpoint_folder.as_ref().map(|folder| base.join(folder)),
            checkpoint_webhook: webhook.transpose()?,
            retention: evidence.retention,
            read_retention: evidence.read_retention,
            traces: server.traces.clone(),
            ..Self::scratch(config, base, &data)
        })
    }

    /// A store of its own in `data`, which needs no database and pushes no checkpoint.
    pub fn scratch(config: &Config, base: &Path, data: &Path) -> Self {
        let server = &config.server;
        let issuer = server.url.as_ref().map_or_else(|| format!("http://{}", server.listen.0), ToString::to_string);
        Self {
            base: base.to_owned(),
            data: data.to_owned(),
            connect: Database::Sqlite(Self::sqlite_file(data)).connector(TABLES),
            shared: false,
            issuer: issuer.trim_end_matches('/').to_owned(),
            clock: system_clock(),
            monotonic_clock: create_monotonic_clock(),
            uses_database_clock: true,
            checkpoint_folder: None,
            checkpoint_webhook: None,
            push_every: config.evidence.push_every.unwrap_or(Period::seconds(10)),
            retention: None,
            read_retention: None,
            behind_proxy: server.behind_proxy,
            rate_per_token: server.rate_per_token.get(),
            traces: None,
        }
    }

    /// The same, but on the SQLite database and the keys in `data`.
    pub fn in_folder(self, data: &Path) -> Self {
        let connect = Database::Sqlite(Self::sqlite_file(data)).connector(TABLES);
        Self { data: data.to_owned(), connect, shared: false, ..self }
    }

    pub fn sqlite_file(data: &Path) -> PathBuf {
        data.join(SQLITE_FILE)
    }

    /// What `migrate` renames the SQLite database to.
    pub(crate) fn migrated_file(&self) -> PathBuf {
        self.data.join("sayso.db.migrated")
    }

    /// Starting a new log beside an existing one would forget its budgets, keys and pending requests.
    pub(crate) fn check_no_other_log(&self) -> Result<(), Error> {
        let (other, advice) = match self.shared {
            true => (Self::sqlite_file(&self.data), "run `sayso migrate` to move it to PostgreSQL"),
            false => (self.migrated_file(), "it was moved to PostgreSQL, so set `database`"),
        };
        if other.exists() {
            Err(Error::Conflict(format!("{} holds a deployment: {advice}", other.display())))
        } else {
            Ok(())
        }
    }

    /// Held for as long as a server runs, or alone by a command that must not run beside one.
    pub fn lock(&self, alone: bool) -> Result<std::fs::File, Error> {
        crate::keys::create_private_folder(&self.data)?;
        let folder = std::fs::File::open(&self.data).map_err(|error| Error::file(&self.data, error))?;
        let (locked, why) = match alone {
            true => (folder.try_lock(), "a server is using it; stop that first"),
            false => (folder.try_lock_shared(), "it is being migrated or restored"),
        };
        match locked {
            Err(std::fs::TryLockError::WouldBlock) => Err(Error::Conflict(format!("{}: {why}", self.data.display()))),
            // Some network file systems lock nothing.
            Ok(()) | Err(std::fs::TryLockError::Error(_)) => Ok(folder),
        }
    }

    pub fn has_keys(&self) -> bool {
        crate::keys::file(&self.data).exists()
    }
}

pub fn system_clock() -> Clock {
    Arc::new(|| {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp::from_micros(elapsed.as_micros().try_into().unwrap_or(i64::MAX))
    })
}

pub fn reveal(secret: &Secret, base: &Path) -> Result<String, Error> {
    let text = match secret {
        Secret::Text(text) => text.clone(),
        Secret::Env { env } => std::env::var(env)
            .map_err(|_| Error::Invalid(format!("the configuration names the variable {env}, which is not set")))?,
        Secret::File { file } => std::fs::read_to_string(base.join(file)).map_err(|error| Error::file(file, error))?,
    };
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
