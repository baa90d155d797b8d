//! Money reads back as it is written, and sums lose nothing.
#![no_main]

use sayso_core::money::{Money, Totals};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let sums: Vec<Money> = text.lines().filter_map(read).collect();
    let mut totals: Totals = sums.iter().cloned().collect();
    assert_eq!(totals, sums.iter().rev().cloned().collect());
    for money in &sums {
        assert!(totals.get(&money.currency).unwrap().amount >= money.amount);
        assert_eq!(money.times(2), Totals::from(vec![money.clone()]).with(money));
    }
    sums.iter().for_each(|money| totals.subtract(money));
    assert!(totals.is_empty());
});

fn read(text: &str) -> Option<Money> {
    let money: Money = text.parse().ok()?;
    let written = money.to_string();
    assert!(!written.starts_with('-'));
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").trim_matches('0').to_owned();
    assert_eq!(digits(&written), digits(text), "a digit changed");
    assert_eq!(written.parse().as_ref(), Ok(&money));
    Some(money)
}
