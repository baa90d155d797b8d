//! nginx as a plain proxy with an access log: the yardstick for every rate.

use std::process::Command;

use anyhow::{Context, Result};

use crate::rig::{Process, Rig, Stopped, free_port};

pub struct Nginx {
    pub port: u16,
    _process: Stopped,
}

impl Nginx {
    pub async fn start(rig: &Rig) -> Result<Self> {
        let port = free_port()?;
        let config = include_str!("nginx.conf")
            .replace("{upstream}", &rig.upstream.to_string())
            .replace("{port}", &port.to_string());
        std::fs::write(rig.path("nginx.conf"), config)?;
        let process =
            Command::new("nginx").arg("-p").arg(rig.path("")).args(["-c", "nginx.conf", "-e", "stderr"]).spawn();
        Ok(Self {
            port,
            _process: Stopped(rig.ready(Process(process.context("cannot run nginx")?), port, "/calls").await?),
        })
    }
}
