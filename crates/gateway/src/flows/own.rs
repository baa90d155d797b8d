//! Sayso's own tools. They spend a permit like any other, and reach no upstream.

use sayso_core::action::Outcome;
use sayso_core::json::{Json, tool_result};
use sayso_core::policy::ToolKind;

use crate::commit::Permit;
use crate::{Error, Gateway};

impl Gateway {
    pub(super) async fn call_own(&self, permit: Permit) -> Outcome {
        let order = permit.order();
        let said = match order.prepared.call.kind() {
            Some(ToolKind::VerifyIdentity) => self.verify_for_agent(order).await,
            Some(ToolKind::SearchKnowledge) => self.search_knowledge(order).await,
            Some(ToolKind::Remember) => self.remember(order).await,
            Some(ToolKind::Recall) => self.recall(order).await,
            Some(ToolKind::Forget) => self.forget(order).await,
            _ => Err(Error::internal("only the guardian answers this")),
        };
        match said {
            Ok(said) => Outcome::Answered { result: Json::of(&tool_result(said)), is_error: false },
            Err(error @ Error::Store(_)) => Outcome::Failed(error.to_string()),
            Err(refusal) => Outcome::NoEffect(refusal.to_string()),
        }
    }
}
