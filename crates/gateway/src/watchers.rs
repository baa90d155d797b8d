//! The callers at this node that wait for an action to end.

use std::collections::HashMap;

use parking_lot::Mutex;
use sayso_core::ids::ActionId;
use tokio::sync::watch;

#[derive(Default)]
pub struct Watchers(Mutex<HashMap<ActionId, watch::Sender<()>>>);

pub struct Watch<'a> {
    watchers: &'a Watchers,
    action: ActionId,
    receiver: watch::Receiver<()>,
}

impl Watchers {
    pub fn watch(&self, action: &ActionId) -> Watch<'_> {
        let receiver = self.0.lock().entry(action.clone()).or_default().subscribe();
        Watch { watchers: self, action: action.clone(), receiver }
    }

    pub fn wake(&self, action: &ActionId) {
        if let Some(sender) = self.0.lock().get(action) {
            sender.send_replace(());
        }
    }

    pub fn watched(&self) -> Vec<ActionId> {
        self.0.lock().keys().cloned().collect()
    }
}

impl Watch<'_> {
    pub async fn woken(&mut self) {
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut senders = self.watchers.0.lock();
        // Let go under the lock, so that of two watchers that leave together the second sees the first gone.
        self.receiver = watch::channel(()).1;
        if senders.get(&self.action).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.action);
        }
    }
}
