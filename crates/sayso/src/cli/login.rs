//! `sayso login`.

use anyhow::Result;
use clap::Args;
use sayso_core::ids::PersonId;
use sayso_gateway::Gateway;
use serde_json::json;

use super::Deployment;
use super::output::Output;
use crate::local::presence::Presence;

#[derive(Args)]
pub struct Options {
    /// May be left out when there is only one
    #[arg(long, alias = "as", value_name = "ID")]
    person: Option<String>,
}

impl Options {
    pub async fn run(self, deployment: &Deployment, out: Output) -> Result<()> {
        let (person, gateway) =
            (crate::local::person(&deployment.config.bundle, self.person.as_deref())?, deployment.open().await?);
        let (server, serving) = (&deployment.config.server, Presence::find(&deployment.data()));
        if serving.is_none() && server.database.is_none() {
            eprintln!("No gateway is running here yet; `sayso serve` starts it.");
        }
        let url =
            serving.filter(|_| server.url.is_none()).map_or_else(|| gateway.settings().issuer.clone(), |it| it.url());
        let link = link(&gateway, &url, person, "/").await?;
        eprintln!("This link signs you in once, within 10 minutes:");
        out.report(&json!({ "link": link }), &link)
    }
}

pub async fn link(gateway: &Gateway, url: &str, person: PersonId, next: &str) -> Result<String> {
    let next = if next == "/" { String::new() } else { format!("&next={next}") };
    Ok(format!("{url}/login?link={}{next}", gateway.login_link(person).await?))
}
