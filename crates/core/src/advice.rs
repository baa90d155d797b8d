//! Advice to raise one cap, from how guardians decided what went over it. It never proposes to remove a control.

use std::collections::BTreeSet;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::class::Class;
use crate::ids::{AgentId, Digest, ToolName};
use crate::money::Money;
use crate::time::{Period, Timestamp};

pub const LOOKS_BACK: Period = Period::days(90);
const FEWEST_DECISIONS: usize = 20;
const FEWEST_SAVED: usize = 10;
const APPROVED_PERCENT: usize = 90;
const COVERED_PERCENT: usize = 90;
const LARGEST_MULTIPLE: u32 = 4;

/// How the request ended for an action that escalated for its value and for nothing else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    pub at: Timestamp,
    pub class: Class,
    pub value: Money,
    /// The lowest cap that surely lets it through: its value, with all that its task had moved.
    pub needed: Money,
    /// The lowest that may, since a cap does not count what the task had approved.
    pub least: Money,
    pub ruled: Ruled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruled {
    /// Approved, and not reversed since.
    Upheld,
    /// Approved too fast to have been read.
    Hasty,
    /// Rejected, or reversed later.
    Refused,
    /// It expired, or was withdrawn.
    Undecided,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    /// The same for as long as it proposes the same change.
    pub id: Digest,
    pub agent: AgentId,
    #[schema(value_type = String)]
    pub class: Class,
    /// All that the cap covers.
    pub tools: BTreeSet<ToolName>,
    #[schema(value_type = String)]
    pub from: Money,
    #[schema(value_type = String)]
    pub to: Money,
    /// When the first of the decisions was made.
    pub since: Timestamp,
    pub approved: usize,
    /// Or approved, and reversed later.
    pub rejected: usize,
    /// Very fast approvals, which count for nothing.
    pub left_out: usize,
    #[schema(value_type = String)]
    pub median: Money,
    #[schema(value_type = String)]
    pub largest: Money,
    pub reviews_saved: usize,
    /// What would have moved with no review, left-out approvals and undecided requests included.
    #[schema(value_type = String)]
    pub added_unreviewed: Money,
}

impl Ruling {
    pub fn is_over(&self, class: Class, cap: &Money) -> bool {
        self.class == class && self.needed.currency == cap.currency && self.needed.amount > cap.amount
    }
}

impl Advice {
    /// `cap` is the agent's in this class and currency. No advice goes past `mandate`, or reaches what was refused.
    pub fn of(
        agent: &AgentId,
        class: Class,
        tools: &BTreeSet<ToolName>,
        cap: &Money,
        mandate: Option<&Money>,
        rulings: &[Ruling],
    ) -> Option<Self> {
        let over: Vec<_> = rulings.iter().filter(|it| it.is_over(class, cap)).collect();
        let ended = |ruled| over.iter().filter(move |it| it.ruled == ruled);
        let refused = || ended(Ruled::Refused).map(|it| &it.least.amount);
        let mut approved: Vec<_> = ended(Ruled::Upheld).collect();
        let (rejected, decided) = (refused().count(), approved.len() + refused().count());
        if decided < FEWEST_DECISIONS || approved.len() * 100 < decided * APPROVED_PERCENT {
            return None;
        }
        approved.sort_by(|one, other| one.needed.amount.cmp(&other.needed.amount));
        let is_prudent = |amount: &BigDecimal| {
            *amount <= cap.times(LARGEST_MULTIPLE).amount
                && mandate.is_none_or(|mandate| *amount <= mandate.amount)
                && refused().all(|refused| amount < refused)
        };
        let usual = approved.iter().take((approved.len() * COVERED_PERCENT).div_ceil(100));
        let highest = usual.map(|it| &it.needed.amount).rfind(|amount| is_prudent(amount))?;
        let round = highest.with_precision_round(2.try_into().ok()?, RoundingMode::Ceiling);
        let money = |amount: BigDecimal| Money { amount, currency: cap.currency.clone() };
        let to = money(if is_prudent(&round) { round } else { highest.clone() });
        let may_pass = over.iter().filter(|it| it.least.amount <= to.amount);
        let advice = Self {
            id: Digest::short(format!("{agent}/{class}/{cap}/{to}").as_bytes()),
            agent: agent.clone(),
            class,
            tools: tools.clone(),
            from: cap.clone(),
            since: over.iter().map(|it| it.at).min()?,
            approved: approved.len(),
            rejected,
            left_out: ended(Ruled::Hasty).count(),
            median: approved.get(approved.len() / 2)?.needed.clone(),
            largest: approved.last()?.needed.clone(),
            reviews_saved: approved.iter().filter(|it| it.needed.amount <= to.amount).count(),
            added_unreviewed: money(may_pass.fold(BigDecimal::zero(), |sum, it| sum + &it.value.amount)),
            to,
        };
        Some(advice).filter(|advice| advice.reviews_saved >= FEWEST_SAVED)
    }

    pub fn grounds(&self) -> String {
        let Self { approved, rejected, left_out, median, largest, reviews_saved, added_unreviewed, .. } = self;
        format!(
            "Since {}, {approved} requests over the cap were approved unchanged (median {median}, largest {largest}), and \
             {rejected} were rejected or reversed. {left_out} very fast approvals are left out. Daily limits aside, the new \
             cap would have saved {reviews_saved} reviews, and let {added_unreviewed} more move unreviewed.",
            self.since.date()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Ruled::{Hasty, Refused, Undecided, Upheld};
    use super::*;
    use crate::fixture::money;

    fn rulings(amounts: impl IntoIterator<Item = u32>, ruled: Ruled) -> Vec<Ruling> {
        let at = Timestamp::default();
        let ruling =
            |value: Money| Ruling { at, class: Class::A4, needed: value.clone(), least: value.clone(), value, ruled };
        amounts.into_iter().map(|amount| ruling(money(&format!("{amount} USD")))).collect()
    }

    fn advised(rulings: &[Vec<Ruling>], mandate: &str) -> Option<String> {
        let advice = Advice::of(
            &"a".into(),
            Class::A4,
            &BTreeSet::new(),
            &money("500 USD"),
            Some(&money(mandate)),
            &rulings.concat(),
        )?;
        Some(format!("{} {} {}", advice.to, advice.reviews_saved, advice.added_unreviewed))
    }

    #[test]
    fn it_stays_below_what_was_refused_and_counts_no_rubber_stamp() {
        let careful = || rulings((0..30).map(|step| 603 + step * 10), Upheld);
        assert_eq!(advised(&[careful()], "9000 USD").unwrap(), "870.00 USD 27 19791.00 USD");
        assert_eq!(advised(&[careful(), rulings([600], Hasty)], "9000 USD").unwrap(), "870.00 USD 27 20391.00 USD");
        assert_eq!(advised(&[careful(), rulings([750], Refused)], "9000 USD").unwrap(), "743.00 USD 15 10095.00 USD");
        assert!(advised(&[careful()], "700 USD").unwrap().starts_with("700.00 USD 10 "));
        assert_eq!(advised(&[careful(), rulings([620], Refused)], "9000 USD"), None);
        assert_eq!(advised(&[careful(), rulings([5000; 4], Refused)], "9000 USD"), None);
        assert_eq!(advised(&[rulings(600..619, Upheld), rulings(600..900, Hasty)], "9000 USD"), None);
    }

    #[test]
    fn what_a_task_had_approved_hides_no_refusal_and_no_added_value() {
        let after_approval = |ruled| {
            let mut late = rulings([600], ruled);
            late[0].needed = money("1600 USD");
            advised(&[rulings((0..30).map(|step| 603 + step * 10), Upheld), late], "9000 USD")
        };
        assert_eq!(after_approval(Refused), None);
        assert_eq!(after_approval(Undecided).unwrap(), "870.00 USD 27 20391.00 USD");
    }
}
