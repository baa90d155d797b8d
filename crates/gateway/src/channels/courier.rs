//! Working the outbox: which parcel goes when, and when it is tried again. Nothing here ever resolves a request.

use std::collections::{BTreeMap, HashMap};

use sayso_core::time::Period;
use smol_str::SmolStr;

use super::carry::Delivered;
use super::outbox::{Load, closing_lane, webhook_lane};
use super::{Parcel, Trouble};
use crate::rows::{Due, Look, pair};
use crate::{Error, Gateway};

const PARCELS_PER_LANE: usize = 256;
const DESTINATIONS_PER_LANE: usize = 16;
const LONGEST_PAUSE: Period = Period::minutes(1);
const LONGEST_WEBHOOK_PAUSE: Period = Period::hours(1);
/// A parcel that was sent but could not be struck off would otherwise be sent again at once.
const STORE_PAUSE: Period = Period::seconds(5);

impl Gateway {
    /// One job for each destination that has parcels due and none on its way. Only the leader has any.
    pub(crate) async fn deliveries(&self) -> Result<Vec<impl Future<Output = ()> + Send + use<>>, Error> {
        if !self.leads() {
            return Ok(Vec::new());
        }
        let (bundle, now) = (&self.known().policy.bundle, self.now());
        let channels = bundle.channels.configured().flat_map(|via| [via.to_string(), closing_lane(via)]);
        let mut lanes: Vec<_> = channels.chain(bundle.webhooks.keys().map(|name| webhook_lane(name))).collect();
        lanes.retain(|lane| !self.is_paused(lane));
        // Taken before the read, which may still show parcels that a job strikes off meanwhile.
        let was_busy = self.post.busy.lock().clone();
        let reading = self.store.read(move |reader| {
            let due = lanes.iter().map(|lane| reader.list::<Parcel>(Due::by(&pair(lane, ""), now), PARCELS_PER_LANE));
            due.collect::<Result<Vec<_>, _>>()
        });
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for (key, parcel) in reading.await?.into_iter().flatten() {
            queues.entry((parcel.load.lane(), parcel.destination.to_string())).or_default().push((key, parcel));
        }
        let (mut busy, mut in_lane) = (self.post.busy.lock(), HashMap::<_, usize>::new());
        busy.iter().for_each(|(lane, _)| *in_lane.entry(lane.clone()).or_default() += 1);
        let mut queues: Vec<_> = queues.into_iter().filter(|(route, _)| !was_busy.contains(route)).collect();
        queues.sort_by_key(|(_, parcels)| parcels.first().map(|(key, _)| key.clone()));
        queues.retain(|(route, _)| {
            let count = in_lane.entry(route.0.clone()).or_default();
            *count += 1;
            *count <= DESTINATIONS_PER_LANE && busy.insert(route.clone())
        });
        Ok(queues.into_iter().map(|(route, parcels)| self.clone().deliver_all(route, parcels)).collect())
    }

    async fn deliver_all(self, route: (String, String), parcels: Vec<(SmolStr, Parcel)>) {
        for (key, parcel) in parcels {
            if !self.leads() || self.is_paused(&route.0) {
                break;
            }
            if let Err(error) = self.deliver(key, parcel).await {
                tracing::error!("delivery to {} is held up: {error}", route.0);
                self.pause(&route.0, STORE_PAUSE);
            }
        }
        self.post.busy.lock().remove(&route);
        self.post.wake();
    }

    async fn deliver(&self, key: SmolStr, mut parcel: Parcel) -> Result<(), Error> {
        let lane = parcel.load.lane();
        let carried =
            if parcel.is_spent(self.now()) { Ok(Delivered::Done) } else { self.carry_parcel(&mut parcel).await };
        match &carried {
            Err(Trouble::Wait(wait)) => self.pause(&lane, *wait),
            Err(trouble) if parcel.failures == 0 => tracing::warn!("{lane} failed, and will be tried again: {trouble}"),
            _ => {}
        }
        self.transact(move |ledger| {
            ledger.delete::<Parcel>(&key);
            match carried {
                Ok(delivered) => ledger.note_delivery(delivered),
                // It keeps its place, and the whole lane waits.
                Err(Trouble::Wait(_)) => Ok(_ = ledger.put(&key, parcel)),
                Err(_) => {
                    let longest =
                        if matches!(parcel.load, Load::Event { .. }) { LONGEST_WEBHOOK_PAUSE } else { LONGEST_PAUSE };
                    let due = ledger.now + Period::seconds(1 << parcel.failures.min(16)).min(longest);
                    ledger.queue(Parcel { failures: parcel.failures + 1, ..parcel }, due).map(drop)
                }
            }
        })
        .await
    }

    fn pause(&self, lane: &str, wait: Period) {
        self.post.paused.lock().insert(lane.to_owned(), self.now() + wait);
    }

    fn is_paused(&self, lane: &str) -> bool {
        self.post.paused.lock().get(lane).is_some_and(|until| self.now() < *until)
    }
}
