//! Running the `sayso` binary in a folder of its own, which is also its home.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

/// Killed when dropped.
pub struct Running(pub Child);

/// Stops, when dropped, any gateway that a command started in the background.
pub struct Home(pub tempfile::TempDir);

pub fn command(folder: &Path, words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sayso"));
    command
        .current_dir(folder)
        .args(words)
        .env_clear()
        .env("HOME", folder)
        .env("PATH", std::env::var_os("PATH").unwrap());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub async fn run(mut command: Command, typed: &str) -> Output {
    let (mut child, typed) = (command.spawn().unwrap(), typed.to_owned());
    let finishing = tokio::task::spawn_blocking(move || {
        let _ = child.stdin.take().unwrap().write_all(typed.as_bytes());
        child.wait_with_output()
    });
    finishing.await.unwrap().unwrap()
}

/// Gives whether it succeeded, and what it printed: the output if so, else the errors.
pub async fn sayso(folder: &Path, words: &str, typed: &str) -> (bool, String) {
    let done =
        run(command(folder, &shlex::split(words).unwrap().iter().map(String::as_str).collect::<Vec<_>>()), typed).await;
    (done.status.success(), String::from_utf8(if done.status.success() { done.stdout } else { done.stderr }).unwrap())
}

pub async fn succeeds(folder: &Path, words: &str) -> String {
    let (succeeded, printed) = sayso(folder, words, "").await;
    assert!(succeeded, "sayso {words}: {printed}");
    printed.trim().to_owned()
}

/// Whether any process that the stdio server noted in `folder` still runs.
pub fn has_processes(folder: &Path) -> bool {
    let pids = std::fs::read_to_string(folder.join("pids")).unwrap();
    let state = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    pids.split_whitespace().map(state).any(|state| !state.is_empty() && !state.contains(") Z"))
}

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.join(name).parent().unwrap()).unwrap();
        std::fs::write(self.join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.join(name)).unwrap()
    }
}

impl std::ops::Deref for Home {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = command(self, &["stop"]).output();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
