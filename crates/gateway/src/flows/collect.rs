//! A caller comes back for an action.

use std::time::Duration;

use sayso_core::action::{Action, ActionState};
use sayso_core::authority::{Authority, Trust};
use sayso_core::ids::ActionId;
use sayso_core::json::Json;
use sayso_core::policy::ToolKind;
use sayso_core::record::{Event, Private};
use tokio::time::Instant;

use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::rows::{Look, Vault};
use crate::{ActionView, AgentCaller, Error, Gateway};

impl Gateway {
    /// The action, as soon as it is neither pending nor running, or when `wait` is over.
    pub async fn action(&self, caller: &AgentCaller, id: ActionId, wait: Duration) -> Result<ActionView, Error> {
        let (deadline, mut watch) = (Instant::now() + wait, self.watchers.watch(&id));
        let (action, entitled) = loop {
            let (action, entitled) = self.held_action(caller, &id).await?;
            if action.state().is_open() && Instant::now() < deadline {
                tokio::select! {
                    () = watch.woken() => continue,
                    () = tokio::time::sleep_until(deadline) => {}
                    () = self.stopping.cancelled() => {}
                }
            }
            break (action, entitled);
        };
        let uncollected = !action.state().is_open() && !action.collected && action.meaning.is_some();
        let mut view = self.view(action.clone()).await?;
        if entitled || view.result.is_none() {
            self.taint_collector(caller, &action, &view).await?;
        }
        if !entitled && (view.result.take().is_some() || view.state == ActionState::Released) {
            view.reason = Some("this caller is no longer entitled to the result".to_owned());
        } else if uncollected {
            // From now on an identical call is a new one. If this fails the caller still gets the result, and a
            // repeat joins once more, which is the safe side.
            let collecting = self.transact(move |ledger| {
                let mut action: Action = ledger.load(&id)?;
                let may_run = action.may_hand_over(ledger.now);
                action.collected = true;
                ledger.save_action(action).map(|_| may_run)
            });
            view.may_run = collecting.await.unwrap_or(false);
        }
        Ok(view)
    }

    /// Fails unless this token proposed or joined the action.
    pub async fn check_holds(&self, caller: &AgentCaller, id: ActionId) -> Result<(), Error> {
        self.held_action(caller, &id).await.map(drop)
    }

    /// The agent takes back a call that has not left yet. Any other is left as it is.
    pub async fn cancel(&self, caller: &AgentCaller, id: ActionId) -> Result<(), Error> {
        let caller = caller.clone();
        self.transact(move |ledger| {
            let mut action = ledger.held_action(&caller, &id)?;
            if action.state() == ActionState::Pending {
                let mut task = ledger.load(&action.task)?;
                ledger.withdraw(&mut task, &mut action, "the agent cancelled it")?;
                ledger.save_task(task);
                ledger.save_action(action)?;
            }
            Ok(())
        })
        .await
    }

    /// The agent's client says how a released call went. Only the first report counts.
    pub async fn report(&self, caller: &AgentCaller, id: ActionId, failed: bool) -> Result<ActionView, Error> {
        let caller = caller.clone();
        self.transact(move |ledger| {
            let mut action = ledger.held_action(&caller, &id)?;
            if action.state() != ActionState::Released {
                return Err(Error::Conflict(format!(
                    "only a released action is reported, and this one is {}",
                    action.state()
                )));
            }
            if !std::mem::replace(&mut action.reported, true) {
                ledger.record_action(&mut action, Event::Reported { failed }, None)?;
            }
            Ok(ActionView::new(&*ledger.save_action(action)?, None, None))
        })
        .await
    }

    pub(super) async fn view(&self, action: Action) -> Result<ActionView, Error> {
        let keys = self.known().keys.clone();
        self.store
            .read(move |reader| {
                let (result, reason) = ending(reader, &action, &keys)?;
                Ok(ActionView::new(&action, result, reason))
            })
            .await
    }

    /// An action that this token proposed or joined, and whether its holder may still use the action's tool.
    async fn held_action(&self, caller: &AgentCaller, id: &ActionId) -> Result<(Action, bool), Error> {
        self.keep_fresh(&caller.presented).await?;
        let (caller, id) = (caller.clone(), id.clone());
        self.transact(move |ledger| {
            let action = ledger.held_action(&caller, &id)?;
            let suspended = ledger.is_suspended(&action.party.agent)?;
            let in_force = ledger.in_force.clone();
            let policy = &in_force.policy;
            // What a search found depends on every scope that its task had.
            let is_search = policy.tool(&action.tool).is_some_and(|tool| tool.kind == ToolKind::SearchKnowledge);
            let decided = action.records.get(1).filter(|_| is_search).map(|id| ledger.read(*id)).transpose()?;
            let relied_on = match decided.map(|record| record.entry.event) {
                Some(Event::Decided { facts, .. }) => facts.scopes,
                _ => Default::default(),
            };
            let authority = Authority::derive(policy, &action.party, suspended, ledger.now).ok();
            let entitled = authority.zip(policy.tool(&action.tool)).is_some_and(|(authority, tool)| {
                tool.settings.scope.iter().chain(&relied_on).all(|scope| authority.holds(scope))
                    && (!tool.kind.is_memory() || authority.trust == Trust::Guardian)
            });
            Ok((action, entitled))
        })
        .await
    }
}

impl Ledger<'_, '_> {
    fn held_action(&mut self, caller: &AgentCaller, id: &ActionId) -> Result<Action, Error> {
        let action = self.find::<Action>(id)?.filter(|action| action.holders.contains(caller.token()));
        self.confirm_action_holder(&caller.presented.key, action.as_ref())?;
        action.ok_or_else(|| Error::NotFound("that action".into()))
    }
}

/// An action's result, secrets included, and the reason for its state.
pub fn ending(store: &mut impl Look, action: &Action, keys: &Keys) -> Result<(Option<Json>, Option<String>), Error> {
    let Some(told) = action.told else { return Ok((None, None)) };
    let record = store.read(told)?;
    if record.erased {
        return Ok((None, Some("its details have been erased".to_owned())));
    }
    let Private { result, reason, findings, .. } = record.private;
    let finding = findings.into_iter().find(|finding| Some(finding.check) == action.rule).map(|finding| finding.reason);
    let sealed = vault(store, action)?.and_then(|vault| vault.result);
    Ok((sealed.map(|sealed| Vault::open(&sealed, &action.id, keys)).transpose()?.or(result), reason.or(finding)))
}

/// An action's arguments exactly as they were proposed, unless they have been erased.
pub fn arguments(store: &mut impl Look, action: &Action, keys: &Keys) -> Result<Option<Json>, Error> {
    let Some(proposed) = action.records.first() else { return Ok(None) };
    let Some(recorded) = store.read(*proposed)?.private.arguments else { return Ok(None) };
    let sealed = vault(store, action)?.and_then(|vault| vault.arguments);
    Ok(Some(sealed.map_or(Ok(recorded), |sealed| Vault::open(&sealed, &action.id, keys))?))
}

fn vault(store: &mut impl Look, action: &Action) -> Result<Option<Vault>, Error> {
    if action.sealed { store.find(&action.id) } else { Ok(None) }
}
