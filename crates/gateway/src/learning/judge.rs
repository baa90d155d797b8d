//! Asking the judge, within its own daily budget.

use std::time::Duration;

use sayso_core::config::Bundle;
use sayso_core::metering::{Tariff, Usage};
use sayso_core::money::{Money, Totals};
use sayso_core::scoring::{Judging, Layer, Score, Trajectory, judge};
use serde::{Deserialize, Serialize};

use crate::models::LONGEST_ANSWER;
use crate::rows::{Look, ONLY};
use crate::web::Failure;
use crate::{Error, Gateway};

const PATIENCE: Duration = Duration::from_secs(120);
const USUAL_BUDGET: u32 = 5;

/// With what is reserved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JudgeSpend {
    day: i64,
    spent: Totals,
}

impl Gateway {
    /// `Error::Provider` if the judge gave no verdict, and may yet.
    pub(super) async fn judge(&self, bundle: &Bundle, run: &Trajectory) -> Result<(Score, Option<Judging>), Error> {
        let Some(named) = bundle.scoring.judge.as_deref() else { return Ok(unjudged("No judge is configured.")) };
        if run.steps.last().is_none_or(|step| step.action.erased || step.arguments.is_null()) {
            return Ok(unjudged("Its arguments are not on record."));
        }
        let (_, provider, model) = bundle.model_of("", Some(named)).map_err(Error::Provider)?;
        let (_, prices) = provider.priced(model).ok_or_else(|| Error::Provider("its model has no price".into()))?;
        let (tariff, question) = (Tariff::new(provider.kind, prices), judge::question(run));
        let budget = bundle.scoring.judge_budget.clone();
        let budget = budget.unwrap_or_else(|| Money { amount: USUAL_BUDGET.into(), currency: tariff.currency.clone() });
        // No text has more tokens than bytes.
        let input = (judge::INSTRUCTIONS.len() + question.len()) as u64;
        let most = tariff.charge(Usage { input, output: LONGEST_ANSWER, ..Usage::default() });
        let reserved = most.cost.clone();
        let reserving = self.transact(move |ledger| {
            let day = ledger.now.day();
            let mut spent = ledger.find::<JudgeSpend>(ONLY)?.filter(|it| it.day >= day).unwrap_or_default().spent;
            spent.add(&reserved);
            let fits = spent.get(&budget.currency).is_none_or(|total| total.amount <= budget.amount);
            Ok(fits.then(|| ledger.put(ONLY, JudgeSpend { day, spent }).day))
        });
        let Some(day) = reserving.await? else { return Ok(unjudged("The judge's budget for the day was spent.")) };
        let asking = tokio::time::timeout(PATIENCE, self.consult(bundle, named, Some(judge::INSTRUCTIONS), &question));
        let asked = asking.await.unwrap_or_else(|_| Err(Failure::Lost("it took too long".into())));
        let charged = match &asked {
            Ok((_, Some(usage))) => tariff.charge(*usage),
            // Otherwise an outage would use up the day's budget.
            Err(Failure::NeverLeft(_)) => tariff.charge(Usage::default()),
            Ok((_, None)) | Err(Failure::Lost(_)) => most.clone(),
        };
        let cost = charged.cost.clone();
        self.transact(move |ledger| {
            ledger.update(ONLY, |spend: &mut JudgeSpend| {
                if spend.day == day {
                    spend.spent.subtract(&most.cost);
                    spend.spent.add(&cost);
                }
            })
        })
        .await?;
        let (answer, _) = asked.map_err(|why| Error::Provider(format!("{named} gave no answer: {why}")))?;
        let score = judge::verdicts(&answer).ok_or_else(|| Error::Provider("its answer was not a verdict".into()))?;
        let (model, prompt) = (named.to_owned(), judge::prompt_version().to_string());
        Ok((score.clone(), Some(Judging { model, prompt, charged, grades: score.grades })))
    }
}

fn unjudged(why: &str) -> (Score, Option<Judging>) {
    let mut score = Score::default();
    Layer::ALL.into_iter().filter(|layer| layer.is_judged()).for_each(|layer| score.set(layer, None, why));
    (score, None)
}
