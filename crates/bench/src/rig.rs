//! A deployment in a temporary folder, and the processes around it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use serde_json::json;

use crate::client::{Client, text};
use crate::upstream::{Kind, Service};

pub const MANDATE: u64 = 3000;
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Rig {
    pub client: Client,
    pub upstream: u16,
    /// One for each node.
    pub ports: Vec<u16>,
    service: Service,
    folder: tempfile::TempDir,
}

/// Killed when dropped.
pub struct Process(pub Child);

/// Asked to stop when dropped, so that it takes its workers with it.
pub struct Stopped(pub Process);

impl Rig {
    /// `cap` is the value, in USD, that one task may move unapproved.
    pub fn new(nodes: usize, postgres: bool, cap: u64, service: Service) -> Result<Self> {
        // Beside the binary rather than in /tmp, which may be memory and make syncs free.
        let folder = tempfile::tempdir_in(sayso()?.parent().context("no folder")?)?;
        let database = match postgres {
            true => {
                format!("database = {:?}", std::env::var("SAYSO_POSTGRES").context("run this through scripts/bench")?)
            }
            false => String::new(),
        };
        let ports = (0..nodes).map(|_| free_port()).collect::<Result<_>>()?;
        let rig =
            Self { client: Client::new(), upstream: service.port.map_or_else(free_port, Ok)?, ports, service, folder };
        let source = match service.kind {
            Kind::Http => format!("mcp = 'http://127.0.0.1:{}/mcp'", rig.upstream),
            Kind::Stdio => format!("command = {:?}", service.command(rig.upstream)?),
            Kind::Openapi => format!("openapi = 'api.json'\nurl = 'http://127.0.0.1:{}/api'", rig.upstream),
        };
        std::fs::write(rig.path("api.json"), service.document().to_string())?;
        for (node, port) in rig.ports.iter().enumerate() {
            let numbers = [("{port}", u64::from(*port)), ("{cap}", cap), ("{mandate}", MANDATE)];
            let config = include_str!("rig.toml").replace("{database}", &database).replace("{source}", &source);
            let config =
                numbers.iter().fold(config, |config, (name, number)| config.replace(name, &number.to_string()));
            std::fs::write(rig.path(&format!("{node}.toml")), config)?;
        }
        Ok(rig)
    }

    /// Adds tables to the first node's file.
    pub fn configure(&self, tables: &str) -> Result<()> {
        Ok(writeln!(std::fs::File::options().append(true).open(self.path("0.toml"))?, "{tables}")?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn port(&self, node: usize) -> u16 {
        self.ports.iter().cycle().nth(node).copied().unwrap_or_default()
    }

    pub fn command(&self, node: usize, words: &[&str]) -> Result<Command> {
        let mut command = Command::new(sayso()?);
        command
            .current_dir(self.folder.path())
            .args(words)
            .arg("--config")
            .arg(format!("{node}.toml"))
            .stdin(Stdio::null());
        Ok(command)
    }

    pub fn run(&self, words: &[&str]) -> Result<String> {
        let done = self.command(0, words)?.output()?;
        ensure!(done.status.success(), "sayso {}: {}", words.join(" "), String::from_utf8_lossy(&done.stderr));
        Ok(String::from_utf8(done.stdout)?.trim().to_owned())
    }

    pub fn token(&self, person: &str) -> Result<String> {
        self.run(&["token", "issue", "--person", person])
    }

    /// Returns once the node takes calls.
    pub async fn serve(&self, node: usize) -> Result<Process> {
        let log = std::fs::File::options().create(true).append(true).open(self.path("sayso.log"))?;
        let process = Process(self.command(node, &["serve"])?.stderr(log).spawn()?);
        let ready = self.ready(process, self.port(node), "/healthz").await;
        ready.with_context(|| std::fs::read_to_string(self.path("sayso.log")).unwrap_or_default())
    }

    /// None over stdio, where the gateway starts it, or if it is running already.
    pub async fn serve_fast_upstream(&self) -> Result<Option<Process>> {
        let words = self.service.command(self.upstream)?;
        let Some((program, words)) = words.split_first().filter(|_| self.service.kind != Kind::Stdio) else {
            return Ok(None);
        };
        if self.client.send(self.upstream, "/calls", "", None).await.is_ok() {
            return Ok(None);
        }
        self.ready(Process(Command::new(program).args(words).spawn()?), self.upstream, "/calls").await.map(Some)
    }

    pub async fn ready(&self, mut process: Process, port: u16, path: &str) -> Result<Process> {
        let began = Instant::now();
        while let Err(error) = self.client.send(port, path, "", None).await {
            if process.0.try_wait()?.is_some() || began.elapsed() > START_TIMEOUT {
                bail!("the server on port {port} did not start: {error}");
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(process)
    }

    /// Gives the task's id and its token.
    pub async fn open_task(&self, port: u16, person: &str) -> Result<(String, String)> {
        let task = self
            .client
            .send(port, "/v1/tasks", person, Some(&json!({"agent": "agent", "prompt": "Pay what is owed"})))
            .await?;
        Ok((text(&task, "/id")?, text(&task, "/token")?))
    }

    /// How many records are not yet sealed and indexed.
    pub async fn unsealed(&self) -> Result<u64> {
        let metrics = self.client.page(self.port(0), "/metrics", "", "").await?.into_body().collect().await?.to_bytes();
        let count = str::from_utf8(&metrics)?.lines().find_map(|line| line.strip_prefix("sayso_records_unsealed "));
        Ok(count.context("the metrics do not say what is unsealed")?.parse()?)
    }

    pub fn stored_bytes(&self) -> u64 {
        std::fs::metadata(self.path("data/sayso.db")).map_or(0, |file| file.len())
    }
}

impl Process {
    /// A line of /proc/PID/status in megabytes, such as `VmHWM`, the peak resident memory.
    pub fn megabytes(&self, field: &str) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        let line = status.lines().find(|line| line.starts_with(field))?;
        Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1000.0)
    }

    /// Keeps it off the cores meanwhile, or its background work would slow what it is compared with.
    pub async fn paused<T>(&self, meanwhile: impl Future<Output = Result<T>>) -> Result<T> {
        self.signal("STOP")?;
        let outcome = meanwhile.await;
        self.signal("CONT").and(outcome)
    }

    fn signal(&self, name: &str) -> Result<()> {
        let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]).status()?;
        ensure!(status.success(), "the process has ended");
        Ok(())
    }

    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0.id())).ok()?;
        let ticks = stat.split_whitespace().skip(13).take(2).map(|field| field.parse::<f64>().ok());
        Some(ticks.sum::<Option<f64>>()? / 100.0)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if self.0.signal("TERM").is_ok() {
            let _ = self.0.0.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// From below the range that outgoing connections use, so that it stays free while a node restarts.
pub fn free_port() -> Result<u16> {
    let mut candidates = std::iter::repeat_with(|| rand::random_range(10_000..20_000)).take(100);
    candidates.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no port is free")
}

pub fn sayso() -> Result<PathBuf> {
    let binary = std::env::current_exe()?.with_file_name("sayso");
    ensure!(Path::exists(&binary), "{} is not built", binary.display());
    Ok(binary)
}
