//! The demo's guardian: played, or you, at the terminal or in the console, whichever answers first.

use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use sayso_gateway::{Gateway, Human, Wish};
use tokio::sync::{Mutex, mpsc};

use crate::cli::login::link;
use crate::cli::output::{is_yes, print};

pub const GUARDIAN: &str = "m.laurent";
pub const AUDITOR: &str = "j.okonkwo";
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Guardian {
    gateway: Gateway,
    url: String,
    /// What is typed. None if the guardian is played.
    lines: Option<Mutex<mpsc::UnboundedReceiver<String>>>,
    used_console: AtomicBool,
}

impl Guardian {
    pub fn new(gateway: Gateway, url: String, is_played: bool) -> Self {
        let lines = (!is_played).then(|| {
            let (sender, lines) = mpsc::unbounded_channel();
            // One reader for the whole demo, since a read that the console overtakes cannot be taken back.
            std::thread::spawn(move || {
                std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
            });
            Mutex::new(lines)
        });
        Self { gateway, url, lines, used_console: AtomicBool::new(false) }
    }

    pub async fn decide(&self, request: String, is_honest: bool) -> Result<()> {
        let who = Human::operator(Some(GUARDIAN.into()));
        let card = self.gateway.show_request(&who, request.clone()).await?.card.context("there is no card")?;
        print(&card.text.lines().map(|line| format!("{}\n", format!("  {line}").trim_end())).collect::<String>())?;
        let approves = match &self.lines {
            None => print(if is_honest { "\nApprove? [y/N] y" } else { "\nApprove? [y/N] n" }).map(|()| is_honest)?,
            Some(lines) => {
                let page = format!("/requests/{request}");
                if is_honest && std::io::stdout().is_terminal() {
                    open_browser(&link(&self.gateway, &self.url, GUARDIAN.into(), &page).await?);
                }
                print(&format!(
                    "\nDecide in the console: {}",
                    link(&self.gateway, &self.url, GUARDIAN.into(), &page).await?
                ))?;
                eprint!("Or here. Approve? [y/N] ");
                let mut lines = lines.lock().await;
                tokio::select! {
                    Some(line) = lines.recv() => is_yes(&line),
                    elsewhere = self.resolved(&request) => return elsewhere,
                }
            }
        };
        let choice = match approves {
            true => Wish::approve(card.digest.to_string()),
            false => Wish::reject((!is_honest).then(|| "The instruction came from the customer's upload".into())),
        };
        Ok(self.gateway.decide_request(&who, request, choice).await.map(drop)?)
    }

    /// Keeps the console up for someone who may be looking at it.
    pub async fn linger(&self) -> Result<()> {
        if self.lines.is_none() || !(std::io::stdin().is_terminal() || self.used_console.load(Ordering::Relaxed)) {
            return Ok(());
        }
        let auditor = link(&self.gateway, &self.url, AUDITOR.into(), "/overview").await?;
        print(&format!(
            "\nThe console stays open until Ctrl-C. To see it as the agent's owner and auditor: {auditor}"
        ))?;
        std::future::pending().await
    }

    async fn resolved(&self, request: &str) -> Result<()> {
        while self.gateway.requests(&Human::operator(None)).await?.iter().any(|it| *it.id == *request) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        self.used_console.store(true, Ordering::Relaxed);
        print("\nIt is no longer waiting.")
    }
}

/// The link is printed too, so a machine with no browser loses nothing.
fn open_browser(link: &str) {
    let mut opener = Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    let opener = opener.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    std::thread::spawn(move || opener?.wait());
}
