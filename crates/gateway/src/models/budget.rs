//! Reserving a model call's tokens and spend before it leaves, and settling them after.

use std::time::Duration;

use sayso_core::config::Provider;
use sayso_core::ids::{RecordId, TaskId};
use sayso_core::metering::{
    Api, Charge, Demand, ModelRequest, Reservation, SETTLES_WITHIN, Tariff, Usage, UsageReport,
};
use sayso_core::record::Event;
use sayso_core::task::{Envelope, Task, TaskState};
use sayso_core::text::excerpt;
use sayso_core::time::{Period, Timestamp};
use sayso_store::Urgency;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::authorize_provider_tool;
use crate::ledger::Ledger;
use crate::rows::Look;
use crate::{AgentCaller, Error, Gateway};

/// For a request with no limit of its own. Most models take this much.
const USUAL_OUTPUT: u64 = 16_384;
/// How long a call waits for others of its task to give back what they reserved.
const WAIT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A reservation that is on disk. Dropping it settles it, so no way out of a call is free by mistake.
pub struct Held {
    gateway: Gateway,
    reserved: Reserved,
    pub provider: Provider,
    /// The limit for each answer.
    pub output: u64,
    /// Whether the provider may have done the work.
    pub has_left: bool,
    pub usage: Option<UsageReport>,
    _slot: OwnedSemaphorePermit,
}

#[derive(Clone)]
struct Reserved {
    task: TaskId,
    record: RecordId,
    at: Timestamp,
    charge: Charge,
    tariff: Tariff,
}

#[derive(Clone)]
struct Asked {
    caller: AgentCaller,
    provider: String,
    api: Api,
    model: String,
    provider_tool: Option<String>,
    demand: Demand,
    /// Of this node, if it is the only one, since no call from before that can still be out.
    started: Timestamp,
}

enum Reserving {
    Made(Box<(Reserved, Provider, u64)>),
    Later,
    Halted(String),
}

impl Gateway {
    pub(super) async fn reserve(
        &self,
        caller: &AgentCaller,
        name: &str,
        api: Api,
        request: &ModelRequest<'_>,
    ) -> Result<Held, Error> {
        let (model, provider_tool) = (request.model.clone(), request.find_provider_tool());
        let started = if self.settings.shared { Timestamp::default() } else { self.started };
        let asked = Asked {
            caller: caller.clone(),
            provider: name.to_owned(),
            api,
            model,
            provider_tool,
            demand: request.demand,
            started,
        };
        let (slot, gateway) = (self.calls.clone().try_acquire_owned().map_err(|_| Error::Overloaded)?, self.clone());
        // In a task of its own, so that a reservation is given back even if its caller hangs up meanwhile.
        let reserving = self.work.spawn(async move {
            let deadline = Instant::now() + WAIT;
            loop {
                let asked = asked.clone();
                match gateway.transact(move |ledger| ledger.reserve(asked)).await? {
                    Reserving::Made(made) => {
                        let (reserved, provider, output) = *made;
                        return Ok(Held {
                            gateway,
                            reserved,
                            provider,
                            output,
                            has_left: false,
                            usage: None,
                            _slot: slot,
                        });
                    }
                    Reserving::Halted(why) => return Err(Error::Forbidden(format!("{why}, so it is halted"))),
                    Reserving::Later if Instant::now() < deadline => tokio::time::sleep(LOOK_EVERY).await,
                    Reserving::Later => return Err(Error::TooSoon(Period::seconds(1))),
                }
            }
        });
        reserving.await.map_err(Error::internal)?
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (gateway, reserved) = (self.gateway.clone(), self.reserved.clone());
        let usage = self.usage.as_ref().map(UsageReport::total);
        let find_tariff =
            |model: &str| self.provider.priced(model).map(|(_, prices)| Tariff::new(self.provider.kind, prices));
        let charged = match &self.usage {
            Some(report) => report.compute_charge(&reserved.tariff, find_tariff),
            None if self.has_left => reserved.charge.clone(),
            None => reserved.tariff.charge(Usage::default()),
        };
        // If this fails, the reservation stays charged.
        let settling = async move {
            gateway
                .commit(Urgency::Now, Vec::new(), move |it| it.settle_model(&reserved, usage, charged))
                .await
                .map(drop)
        };
        self.gateway.work.spawn(settling);
    }
}

impl Ledger<'_, '_> {
    fn reserve(&mut self, asked: Asked) -> Result<Reserving, Error> {
        let ((mut task, _), in_force) = (self.working_task(&asked.caller)?, self.in_force.clone());
        let (provider, name) = (self.provider(&task.party.agent, &asked.provider)?, asked.provider);
        if provider.kind != asked.api.kind() {
            return Err(Error::NotFound(format!(
                "/v1/{} at the provider {name}, which is of another kind,",
                asked.api.path()
            )));
        }
        if asked.provider_tool.is_some() {
            task.exposure.expose("a provider's own tool");
        }
        authorize_provider_tool(&provider, asked.provider_tool.as_deref())?;
        let fixed = self.need::<Envelope>(&task.id)?;
        let current = in_force.policy.agent(&task.party.agent).map(|agent| &agent.envelope.limits);
        let limits: Vec<_> = [&fixed.limits].into_iter().chain(current).collect();
        let budgets = || limits.iter().filter_map(|limits| limits.spend.as_ref());
        let priced =
            provider.priced(&asked.model).filter(|(_, it)| budgets().all(|spend| spend.currency == it.input.currency));
        let Some((model, prices)) = priced else {
            let (model, currency) =
                (excerpt(&asked.model, 100), budgets().map(|it| it.currency.to_string()).next().unwrap_or_default());
            return Err(Error::Forbidden(format!(
                "`{model}` has no price in {currency} under [models.{name}], and the task has a spend budget"
            )));
        };
        let (tariff, usual) = (Tariff::new(provider.kind, prices), provider.max_output.unwrap_or(USUAL_OUTPUT));
        let live_since = asked.started.max(self.now - SETTLES_WITHIN);
        let plan = match limits.iter().find_map(|limits| limits.time_breach(task.wall(self.now))) {
            Some(why) => Reservation::Breach(why),
            None => task.meter.get_or_insert_default().plan(asked.demand, &tariff, usual, &limits, live_since),
        };
        let reserving = match plan {
            Reservation::Later => return Ok(Reserving::Later),
            Reservation::Breach(why) => self.halt(&mut task, why.clone()).map(|()| Reserving::Halted(why))?,
            Reservation::Made(charge, output) => {
                let event = Event::ModelCalled { provider: name, model: model.clone(), reserved: charge.clone() };
                let record = self.record_beside(&task, task.records.first().copied(), event)?;
                task.meter.get_or_insert_default().hold(record, charge.clone(), self.now);
                task.spent_in_call(Period::ZERO, self.now);
                let reserved = Reserved { task: task.id.clone(), record, at: self.now, charge, tariff };
                Reserving::Made((reserved, provider, output).into())
            }
        };
        self.save_task(task);
        Ok(reserving)
    }

    fn settle_model(&mut self, reserved: &Reserved, usage: Option<Usage>, charged: Charge) -> Result<(), Error> {
        let (mut task, envelope): (Task, _) = (self.load(&reserved.task)?, self.need::<Envelope>(&reserved.task)?);
        let meter = task.meter.get_or_insert_default();
        meter.settle(reserved.record, &charged);
        let overrun = meter.overrun(&envelope.limits).filter(|_| task.state == TaskState::Open);
        task.spent_in_call(self.now - reserved.at, self.now);
        self.record_beside(&task, Some(reserved.record), Event::ModelSettled { usage, charged })?;
        overrun.map_or(Ok(()), |why| self.halt(&mut task, why))?;
        self.save_task(task);
        Ok(())
    }
}
