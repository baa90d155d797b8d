//! Exact decimal money. Nothing is rounded, and no currency is converted.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bigdecimal::{BigDecimal, Signed, Zero};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::text::serde_as_text;

const MAX_WHOLE_DIGITS: i64 = 900;

/// Written like `1250.00 USD`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Money {
    pub amount: BigDecimal,
    pub currency: Currency,
}

/// An upper-case code: ISO 4217, or a unit of the operator's own such as `CREDITS`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Currency(SmolStr);

/// At most one sum for each currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Money>", into = "Vec<Money>")]
pub struct Totals(BTreeMap<Currency, BigDecimal>);

serde_as_text!(Money);
serde_as_text!(Currency);

impl Money {
    pub fn times(&self, factor: u32) -> Self {
        Self { amount: &self.amount * BigDecimal::from(factor), currency: self.currency.clone() }
    }
}

impl Currency {
    /// How many decimal places the minor unit has under ISO 4217: 2 for USD, 0 for JPY.
    pub fn minor_places(&self) -> Option<u16> {
        iso_currency::Currency::from_code(&self.0)?.exponent()
    }
}

impl Totals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, currency: &Currency) -> Option<Money> {
        self.0.get(currency).map(|amount| Money { amount: amount.clone(), currency: currency.clone() })
    }

    /// What the total in this currency would be with `money` added.
    pub fn with(&self, money: &Money) -> Money {
        let amount = self.0.get(&money.currency).map_or_else(|| money.amount.clone(), |total| total + &money.amount);
        Money { amount, currency: money.currency.clone() }
    }

    pub fn add(&mut self, money: &Money) {
        self.0.insert(money.currency.clone(), self.with(money).amount);
    }

    pub fn subtract(&mut self, money: &Money) {
        if let Some(total) = self.0.get_mut(&money.currency) {
            *total -= &money.amount;
        }
        self.0.retain(|_, total| total.is_positive());
    }

    pub fn iter(&self) -> impl Iterator<Item = Money> {
        self.0.keys().filter_map(|currency| self.get(currency))
    }
}

/// Reads digits with an optional sign and fraction: no exponent, and no separators, which differ by country.
pub fn plain_decimal(text: &str) -> Option<BigDecimal> {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    (digits(whole) && digits(fraction) && text.len() <= crate::json::MAX_DIGITS).then(|| text.parse().ok())?
}

impl FromIterator<Money> for Totals {
    fn from_iter<I: IntoIterator<Item = Money>>(sums: I) -> Self {
        let mut totals = Self::default();
        sums.into_iter().for_each(|money| totals.add(&money));
        totals
    }
}

impl From<Vec<Money>> for Totals {
    fn from(sums: Vec<Money>) -> Self {
        sums.into_iter().collect()
    }
}

impl From<Totals> for Vec<Money> {
    fn from(totals: Totals) -> Self {
        totals.iter().collect()
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = i64::from(self.currency.minor_places().unwrap_or(0));
        let amount = self.amount.with_scale(self.amount.fractional_digit_count().max(places));
        write!(f, "{} {}", amount.to_plain_string(), self.currency)
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not money like \"1250.00 USD\" (a point for decimals, no separators)");
        let (amount, currency) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).ok_or_else(malformed)?);
        let amount = plain_decimal(amount.trim()).filter(|amount| amount.is_positive() || amount.is_zero());
        // With its minor places added, it must still be short enough to read back.
        let amount =
            amount.filter(|amount| amount.digits().cast_signed() - amount.fractional_digit_count() <= MAX_WHOLE_DIGITS);
        Ok(Self { amount: amount.ok_or_else(malformed)?, currency: currency.parse().map_err(|_| malformed())? })
    }
}

impl FromStr for Currency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let code = text.trim();
        if !(3..=12).contains(&code.len()) || !code.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err("a currency is a code of 3 to 12 letters, like USD".to_owned());
        }
        Ok(Self(code.to_ascii_uppercase().into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixture::{money, seeded};

    #[test]
    fn money_reads_as_people_type_it() {
        for text in ["500 USD", " 500.00  usd ", "500.0USD"] {
            assert_eq!(money(text).to_string(), "500.00 USD");
        }
        assert_eq!(money("500 JPY").to_string(), "500 JPY");
        for text in ["1,250.00 USD", "1.250,00 EUR", "500", "USD", "-5 USD", "1e3 USD", "$500", "5 U$D"] {
            assert!(text.parse::<Money>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_amount_too_long_to_read_back_is_refused() {
        let nines = |count| format!("{} USD", "9".repeat(count));
        for count in [901, 998, 1000, 1001] {
            assert!(nines(count).parse::<Money>().is_err(), "{count}");
        }
        assert_eq!(money(&money(&nines(900)).to_string()), money(&nines(900)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn sums_match_whole_cents(cents in prop::collection::vec(1..u64::MAX, 1..20)) {
            let usd = |cents: u128| money(&format!("{}.{:02} USD", cents / 100, cents % 100));
            let mut totals: Totals = cents.iter().map(|cents| usd((*cents).into())).collect();
            let sum = usd(cents.iter().map(|cents| u128::from(*cents)).sum());
            prop_assert_eq!(totals.get(&sum.currency), Some(sum));
            cents.iter().for_each(|cents| totals.subtract(&usd((*cents).into())));
            prop_assert!(totals.is_empty());
        }
    }
}
