//! Where the gateway of a data folder listens. The file counts only while its server holds the lock on it, so no
//! token is ever sent to whoever took the port over.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Deployment, open_private, take_turn};

const FILE: &str = "serving.json";
const PAUSE: Duration = Duration::from_millis(5);
const START_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(45);

/// None if another node of the same folder was there first.
pub struct Presence(Option<File>);

#[derive(Serialize, Deserialize)]
pub struct Serving {
    address: SocketAddr,
    process: u32,
}

impl Presence {
    pub async fn claim(data: &Path) -> Result<Self> {
        let file = open_private(&data.join(FILE))?;
        // Someone who looks for the gateway holds the lock for an instant.
        for _ in 0..4 {
            if file.try_lock().is_ok() {
                return Ok(file.set_len(0).map(|()| Self(Some(file)))?);
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(Self(None))
    }

    pub fn announce(&mut self, mut address: SocketAddr) -> Result<Serving> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let serving = Serving { address, process: std::process::id() };
        let text = serde_json::to_vec(&serving)?;
        self.0.iter_mut().try_for_each(|file| file.write_all(&text))?;
        Ok(serving)
    }

    pub fn find(data: &Path) -> Option<Serving> {
        serde_json::from_reader(std::io::BufReader::new(held(data)?)).ok()
    }

    /// Starts the gateway in the background unless it is running. It outlives the process that started it.
    pub async fn find_or_start(deployment: &Deployment) -> Result<Serving> {
        let (data, began) = (deployment.data(), Instant::now());
        if let Some(serving) = Self::find(&data) {
            return Ok(serving);
        }
        let (_turn, log, mut started) = (take_turn(&data).await?, data.join("sayso.log"), None);
        loop {
            let ended = started.as_mut().map(|server: &mut Child| !matches!(server.try_wait(), Ok(None)));
            match (Self::find(&data), ended) {
                (Some(serving), _) => return Ok(serving),
                (None, None) if held(&data).is_none() => started = Some(start(deployment, &log).await?),
                (None, Some(true)) => {
                    let said = std::fs::read_to_string(&log).unwrap_or_default();
                    bail!("the gateway did not start: {}", said.rsplit("error: ").next().unwrap_or_default().trim());
                }
                _ => ensure!(began.elapsed() < START_TIMEOUT, "the gateway did not start; see {}", log.display()),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Says whether there was one to stop.
    pub async fn stop(data: &Path) -> Result<bool> {
        let (Some(Serving { process, .. }), began) = (Self::find(data), Instant::now()) else { return Ok(false) };
        let sent = Command::new("/bin/sh").args(["-c", &format!("kill -s TERM {process}")]).status()?;
        ensure!(sent.success(), "the gateway, process {process}, could not be told to stop");
        while Self::find(data).is_some_and(|serving| serving.process == process) {
            ensure!(began.elapsed() < STOP_TIMEOUT, "the gateway, process {process}, is still stopping");
            tokio::time::sleep(PAUSE).await;
        }
        Ok(true)
    }
}

impl Serving {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

fn held(data: &Path) -> Option<File> {
    File::open(data.join(FILE))
        .ok()
        .filter(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
}

async fn start(deployment: &Deployment, log: &Path) -> Result<Child> {
    // Applied here, so that the server does not wait for its upstreams before it answers.
    if deployment.config.server.database.is_none() {
        let latest = Deployment::load(&deployment.path)?;
        let applied = latest.create().await?.apply_before_start(latest.config.bundle.clone()).await;
        applied.map_err(|error| latest.explain(error))?;
    }
    let mut server = Command::new(std::env::current_exe()?);
    server.arg("serve").arg("--config").arg(&deployment.path).current_dir(&deployment.base).process_group(0);
    server
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(open_private(log)?)
        .spawn()
        .context("cannot start the gateway")
}
