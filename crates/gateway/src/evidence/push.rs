//! Pushing checkpoints off the machine, where whoever takes it over cannot roll them back.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;

use super::output::write_text;
use super::seal::stored;
use crate::rows::Sealed;
use crate::web::Transport;
use crate::{Error, Gateway};

const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);

impl Gateway {
    /// Pushes the latest checkpoint, unless this node has already. One destination failing does not stop the other.
    pub async fn push_checkpoint(&self) -> Result<(), Error> {
        let (folder, webhook) = (self.settings.checkpoint_folder.clone(), &self.settings.checkpoint_webhook);
        if folder.is_none() && webhook.is_none() {
            return Ok(());
        }
        let Sealed { tree, checkpoint } = self.store.read(|reader| stored(reader)).await?;
        if self.pushed.load(Ordering::Relaxed) == tree.size() {
            return Ok(());
        }
        let posted = match webhook {
            Some(url) => {
                post(url, checkpoint.clone()).await.map_err(|why| Error::Internal(format!("the webhook: {why}")))
            }
            None => Ok(()),
        };
        if let Some(folder) = folder {
            // The root is in the name, so that a rewritten log's checkpoint never replaces the true one.
            let name = format!("{:012}-{}.checkpoint", tree.size(), hex::encode(tree.root().split_at(4).0));
            tokio::task::spawn_blocking(move || write_text(&folder, &name, &checkpoint))
                .await
                .map_err(Error::internal)??;
        }
        posted.map(|()| self.pushed.store(tree.size(), Ordering::Relaxed))
    }
}

async fn post(url: &url::Url, checkpoint: String) -> Result<(), String> {
    let transport = Transport::new(url)?;
    let request = Request::post(transport.uri.clone()).header(CONTENT_TYPE, "text/plain; charset=utf-8");
    match transport.fetch(request, checkpoint, WEBHOOK_TIMEOUT).await.map_err(|failure| failure.to_string())? {
        (head, _) if head.status.is_success() => Ok(()),
        (head, _) => Err(format!("it answered {}", head.status)),
    }
}
