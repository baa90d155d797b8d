//! How well machine grades agree with people's, and whether that has changed.

use serde::Serialize;
use utoipa::ToSchema;

use super::Grade;

/// Drift compares this many of the latest pairs with those before them, of which there must be as many.
pub const WINDOW: usize = 30;
const BASELINE: usize = 1000;
/// Drift is looked for after every review, so one look must be very unlikely to mislead.
const CHANCE: f64 = 0.0002;
const SMALLEST_DROP: f64 = 0.2;
const Z_95: f64 = 1.959_963_984_540_054;

/// The machine's grade, then the person's.
pub type Pair = (Grade, Grade);

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Agreement {
    pub pairs: usize,
    pub agreed: usize,
    /// Undefined while both sides have only ever given one grade.
    pub kappa: Option<Kappa>,
}

/// Cohen's kappa, with the large-sample 95% interval of Fleiss, Cohen and Everitt (1969).
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Kappa {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Agreement {
    pub fn of(pairs: &[Pair]) -> Self {
        let agreed = pairs.iter().filter(|(machine, person)| machine == person).count();
        Self { pairs: pairs.len(), agreed, kappa: kappa(pairs) }
    }
}

/// Whether the latest pairs, given oldest first, disagree more than chance explains, and kappa has fallen with that.
///
/// Kappa alone would not do: when nearly all runs pass, one disagreement takes it from 1 to 0.
pub fn has_drifted(pairs: &[Pair]) -> bool {
    let Some(start) = pairs.len().checked_sub(WINDOW).filter(|start| *start >= WINDOW) else { return false };
    let (before, recent) = pairs.split_at(start);
    let (before, recent) = (Agreement::of(before.split_at(start.saturating_sub(BASELINE)).1), Agreement::of(recent));
    // Undefined only where all pairs agree.
    let value = |it: Agreement| it.kappa.map_or(1.0, |kappa| kappa.value);
    let missed = |it: Agreement| it.pairs - it.agreed;
    (value(before) - value(recent) >= SMALLEST_DROP || value(before) < SMALLEST_DROP)
        && chance_of_at_least(missed(recent), WINDOW, missed(before) + missed(recent), before.pairs + WINDOW) < CHANCE
}

fn kappa(pairs: &[Pair]) -> Option<Kappa> {
    let (count, grades) = (pairs.len() as f64, [Grade::Pass, Grade::Fail]);
    let cell = |machine, person| pairs.iter().filter(|pair| **pair == (machine, person)).count() as f64 / count;
    let row = |machine| grades.map(|person| cell(machine, person)).iter().sum::<f64>();
    let column = |person| grades.map(|machine| cell(machine, person)).iter().sum::<f64>();
    let sum = |term: &dyn Fn(Grade) -> f64| grades.map(term).iter().sum::<f64>();
    let (observed, expected) = (sum(&|it| cell(it, it)), sum(&|it| row(it) * column(it)));
    let value = Some((observed - expected) / (1.0 - expected)).filter(|value| value.is_finite())?;
    let other = |grade| Grade::of(grade == Grade::Fail);
    let diagonal = sum(&|it| cell(it, it) * (1.0 - (row(it) + column(it)) * (1.0 - value)).powi(2));
    let beside = (1.0 - value).powi(2) * sum(&|it| cell(it, other(it)) * (column(it) + row(other(it))).powi(2));
    let variance = (diagonal + beside - (value - expected * (1.0 - value)).powi(2)) / (1.0 - expected).powi(2) / count;
    let margin = Z_95 * variance.max(0.0).sqrt();
    Some(Kappa { value, low: (value - margin).max(-1.0), high: (value + margin).min(1.0) })
}

/// Fisher's exact test, one-sided: that `drawn` of `all` items hold at least `found` of the `marked`.
fn chance_of_at_least(found: usize, drawn: usize, marked: usize, all: usize) -> f64 {
    let ways = |from: usize, take: usize| {
        (0..take).map(|at| from.saturating_sub(at) as f64 / (at + 1) as f64).product::<f64>()
    };
    (found..=drawn).map(|hits| ways(marked, hits) * ways(all - marked, drawn - hits)).sum::<f64>() / ways(all, drawn)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::Grade::{Fail, Pass};
    use super::*;

    fn table(counts: [usize; 4]) -> Vec<Pair> {
        let cells = [(Pass, Pass), (Pass, Fail), (Fail, Pass), (Fail, Fail)].into_iter().zip(counts);
        cells.flat_map(|(pair, count)| std::iter::repeat_n(pair, count)).collect()
    }

    /// The expected values are those of `cohens_kappa` in statsmodels and `fisher_exact` in SciPy.
    #[test]
    fn the_statistics_are_those_of_the_standard_libraries() {
        for (counts, expected) in [
            ([20, 5, 10, 15], [0.400000000000, 0.151092290477, 0.648907709523]),
            ([90, 3, 4, 3], [0.424342105263, 0.073193622373, 0.775490588153]),
            ([3, 12, 9, 6], [-0.400000000000, -0.721338471242, -0.078661528758]),
            ([45, 1, 0, 14], [0.954545454545, 0.866293023934, 1.000000000000]),
        ] {
            let Kappa { value, low, high } = kappa(&table(counts)).unwrap();
            assert!(
                [value, low, high].iter().zip(expected).all(|(got, it): (_, f64)| (got - it).abs() < 1e-9),
                "{counts:?}"
            );
        }
        assert!(kappa(&table([9, 0, 0, 0])).is_none() && kappa(&[]).is_none());
        assert!((chance_of_at_least(9, 30, 14, 130) - 0.00055083913823).abs() < 1e-12);
    }

    #[test]
    fn a_steady_judge_hardly_ever_seems_to_drift_and_one_that_guesses_nearly_always_does() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut alerts = |passing: u32, right_after: u32| {
            let mut ever_drifts = || {
                let mut chance = |percent| random.next_u32() % 100 < percent;
                let mut pair = |at| {
                    let truth = chance(passing);
                    (Grade::of(truth == chance(if at < 100 { 92 } else { right_after })), Grade::of(truth))
                };
                let pairs: Vec<_> = (0..200).map(&mut pair).collect();
                (0..=200).any(|seen| has_drifted(&pairs[..seen]))
            };
            (0..100).filter(|_| ever_drifts()).count()
        };
        assert!(alerts(70, 92) <= 1 && alerts(97, 92) <= 1);
        assert!(alerts(70, 50) >= 95);
    }
}
