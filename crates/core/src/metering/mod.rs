//! A task's budgets for models. A call is charged its most before it leaves, and corrected when its usage is known.

mod provider_tools;
mod request;
#[cfg(test)]
mod tests;
mod usage;
mod usage_report;

use bigdecimal::{BigDecimal, ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

pub use request::{Api, ModelRequest};
pub use usage::{Reading, Tariff, Usage};
pub use usage_report::UsageReport;

use crate::config::Limits;
use crate::ids::RecordId;
use crate::money::{Money, Totals};
use crate::time::{Period, Timestamp};

/// After this, a call that was never settled is taken for lost, and nothing waits for it.
pub const SETTLES_WITHIN: Period = Period::minutes(10);
const MAX_HELD: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    /// With what is reserved.
    pub tokens: u64,
    pub spend: Totals,
    held: Vec<(RecordId, Timestamp, Charge)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub tokens: u64,
    pub cost: Money,
}

/// What a request may use.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// No text has more tokens than bytes.
    pub most_input: u64,
    pub likely_input: u64,
    pub writes_cache: bool,
    /// Of each answer, if the request limits it.
    pub output: Option<u64>,
    pub answers: u64,
}

#[derive(Debug, PartialEq)]
pub enum Reservation {
    /// With the limit for each answer.
    Made(Charge, u64),
    /// It may fit once the calls that are out have settled.
    Later,
    Breach(String),
}

impl Meter {
    /// `limits` must all hold, and their spend is in the tariff's currency. Calls from before `live_since` are lost.
    pub fn plan(
        &self,
        demand: Demand,
        tariff: &Tariff,
        usual_output: u64,
        limits: &[&Limits],
        live_since: Timestamp,
    ) -> Reservation {
        let (budget, currency) = (limits.iter().map(|it| it.tokens).min().unwrap_or_default(), &tariff.currency);
        let allowance = limits.iter().filter_map(|it| it.spend.as_ref()).min_by_key(|it| &it.amount);
        let spent = self.spend.get(currency).map_or_default(|it| it.amount);
        let (tokens, money) = (budget.saturating_sub(self.tokens), allowance.map(|it| &it.amount - &spent));
        let input_price = if demand.writes_cache { tariff.dearest_input() } else { &tariff.input };
        let cost =
            |input: u64, output: u64| input_price * BigDecimal::from(input) + &tariff.output * BigDecimal::from(output);
        // The longest answer that fits beside this much input.
        let output_beside = |input: u64| {
            let left = money.as_ref().map(|money| money - cost(input, 0));
            let by_money = match left {
                Some(left) if left < BigDecimal::zero() => 0,
                Some(left) if !tariff.output.is_zero() => (left / &tariff.output).to_u64().unwrap_or(u64::MAX),
                _ => u64::MAX,
            };
            let fits = tokens.saturating_sub(input).min(by_money) / demand.answers;
            Some(demand.output.unwrap_or(usual_output.min(fits))).filter(|output| (1..=fits).contains(output))
        };
        let is_alone = !self.held.iter().any(|(_, since, _)| *since >= live_since);
        let charge = |tokens, amount| Charge { tokens, cost: Money { amount, currency: currency.clone() } };
        match (output_beside(demand.most_input), output_beside(demand.likely_input)) {
            (Some(output), _) if self.held.len() < MAX_HELD && output == demand.output.unwrap_or(usual_output) => {
                let total = output * demand.answers;
                Reservation::Made(charge(demand.most_input + total, cost(demand.most_input, total)), output)
            }
            _ if !is_alone => Reservation::Later,
            // The last of the budget goes to one call at a time, so only its estimate can be wrong.
            (sure, Some(output)) => {
                let output = sure.filter(|sure| *sure >= output / 2).unwrap_or(output);
                let (total, most) = (output * demand.answers, cost(demand.most_input, output * demand.answers));
                let amount = money.map_or(most.clone(), |money| money.min(most));
                Reservation::Made(charge(demand.most_input.saturating_add(total).min(tokens), amount), output)
            }
            (_, None) => {
                let needed =
                    demand.likely_input.saturating_add(demand.output.unwrap_or(1).saturating_mul(demand.answers));
                Reservation::Breach(match allowance.filter(|_| needed <= tokens) {
                    Some(allowance) => format!("a model call could pass the task's spend budget of {allowance}"),
                    None => {
                        format!("a model call could need {needed} tokens, and the task has {tokens} of {budget} left")
                    }
                })
            }
        }
    }

    pub fn hold(&mut self, call: RecordId, charge: Charge, now: Timestamp) {
        self.add(&charge);
        self.held.retain(|(_, since, _)| now - *since < Period::days(1));
        self.held.push((call, now, charge));
    }

    pub fn settle(&mut self, call: RecordId, used: &Charge) {
        for (.., reserved) in self.held.extract_if(.., |(held, ..)| *held == call) {
            self.tokens = self.tokens.saturating_sub(reserved.tokens);
            self.spend.subtract(&reserved.cost);
        }
        self.add(used);
    }

    /// A provider can use more than a request allowed for.
    pub fn overrun(&self, limits: &Limits) -> Option<String> {
        let held = |of: fn(&Charge) -> BigDecimal| self.held.iter().map(|(.., it)| of(it)).sum::<BigDecimal>();
        if BigDecimal::from(self.tokens) - held(|it| it.tokens.into()) > limits.tokens {
            return Some(format!("the task has used more than its {} tokens", limits.tokens));
        }
        let allowance = limits.spend.as_ref()?;
        let spent = self.spend.get(&allowance.currency)?.amount - held(|it| it.cost.amount.clone());
        (spent > allowance.amount).then(|| format!("the task has spent more than its {allowance}"))
    }

    fn add(&mut self, charge: &Charge) {
        self.tokens = self.tokens.saturating_add(charge.tokens);
        self.spend.add(&charge.cost);
    }
}
