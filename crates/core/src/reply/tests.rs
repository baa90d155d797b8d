use proptest::prelude::*;

use super::phrases::{Meaning, meaning};
use super::*;

#[test]
fn case_spaces_and_formatting_do_not_matter() {
    for text in ["YES", " yes! ", "*yes*", "_Approve_.", "go  ahead", "\u{feff}Yes, please\r\n", "👍🏽", "/approve"]
    {
        assert_eq!(meaning(text), Meaning::Yes, "{text}");
    }
    for (text, rest) in [
        ("*k7fmx* approve", "approve"),
        ("`K7FMX`: yes", "yes"),
        ("K7FMX - no", "no"),
        ("approve K7FMX!", "approve"),
        ("K7FMX -5", "-5"),
    ] {
        assert_eq!(split_code(text), Some(("K7FMX".to_owned(), rest.to_owned())), "{text}");
    }
    for text in ["K7FMXA yes", "do not approve K7FMX", "approve K7FMX?", "hello there"] {
        assert_eq!(split_code(text), None, "{text}");
    }
}

#[test]
fn hedges_questions_and_conditions_neither_approve_nor_reject() {
    let texts = "don't|do not approve|what is this?|yes but only 500|not yet|yes?|yes...|~yes~|ok|yesterday|no problem|\
        no idea what this is|approve later|reject?|> yes|yes no|👍👎";
    for text in texts.split('|') {
        assert!(!matches!(meaning(text), Meaning::Yes | Meaning::No(_)), "{text}");
    }
}

#[test]
fn a_mark_beside_the_code_is_a_part_of_the_reply() {
    let approves = |text: &str| meaning(&split_code(text).map_or(text.to_owned(), |it| it.1)) == Meaning::Yes;
    for text in ["👎 K7FMX yes", "> K7FMX yes", "~K7FMX yes", "? K7FMX yes", "yes K7FMX👎", "approve ~K7FMX~"] {
        assert!(!approves(text), "{text}");
    }
    for text in ["#K7FMX yes", "- **K7FMX** yes", "approve [K7FMX]", "👍 K7FMX"] {
        assert!(approves(text), "{text}");
    }
}

#[test]
fn a_rejection_keeps_its_reason_as_typed() {
    for (text, reason) in [
        ("No, Paid in May.", "Paid in May."),
        ("*reject* wrong customer", "wrong customer"),
        ("no, -500 is the amount", "-500 is the amount"),
        ("reject --force is unsafe", "--force is unsafe"),
        ("no - wrong branch", "wrong branch"),
        ("no because Zoë left", "because Zoë left"),
    ] {
        assert_eq!(meaning(text), Meaning::No(Some(reason.into())), "{text}");
    }
}

#[test]
fn a_number_picks_an_option_only_where_it_cannot_be_one() {
    let (words, numbers) = (["Card".to_owned(), "Bank transfer".to_owned()], ["5".to_owned(), "1".to_owned()]);
    assert_eq!(Choice::answer(" bank TRANSFER. ", &words), Choice::Option(1));
    assert_eq!(Choice::answer("2", &words), Choice::Option(1));
    assert_eq!(Choice::answer("1", &numbers), Choice::Option(1));
    assert_eq!(Choice::answer("2", &numbers), Choice::Answer("2".into()));
    assert_eq!(Choice::answer("-5", &numbers), Choice::Answer("-5".into()));
}

proptest! {
    #![proptest_config(crate::fixture::seeded())]

    #[test]
    fn a_yes_with_any_further_word_never_approves(word in "[a-z0-9]{1,8}|İ|\\PC{0,3}[0-9]", before: bool) {
        prop_assume!(!["please", "approve"].contains(&word.as_str()));
        let text = if before { format!("{word} yes") } else { format!("yes {word}") };
        prop_assert_ne!(meaning(&text), Meaning::Yes);
        prop_assert!(split_code(&text).is_none_or(|(code, _)| text.to_uppercase().contains(&code)));
    }
}
