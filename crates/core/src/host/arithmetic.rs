//! Bash evaluates a variable's value, or a command's output, as an expression wherever it expects a number, and an array
//! subscript in that text can run a command. So an arithmetic context is readable only if its inputs are numbers.

use std::collections::BTreeSet;

use crate::text::is_among;

/// The shell fills these with text that a command can choose.
const TEXT_VARIABLES: &str = "_ BASH_ARGV BASH_COMMAND BASH_EXECUTION_STRING BASH_REMATCH DIRSTACK OLDPWD PWD REPLY";
const NUMERIC_SUBSTITUTIONS: [&str; 2] = ["$(date +%s)", "$(nproc)"];

/// The arithmetic contexts and the assignments of one command line, including its nested scripts.
#[derive(Default)]
pub struct ArithmeticInputs {
    evaluated_names: BTreeSet<String>,
    text_variables: BTreeSet<String>,
    evaluates_unknown_text: bool,
}

impl ArithmeticInputs {
    pub fn add_expression(&mut self, expression: &str) {
        let expression = NUMERIC_SUBSTITUTIONS.iter().fold(expression.to_owned(), |text, it| text.replace(it, "0"));
        let expression = expression.replace("$((", "((").replace("${", "$");
        let is_unknown = |after_dollar: &str| after_dollar.starts_with(|first: char| "(@*'0123456789".contains(first));
        self.evaluates_unknown_text |= expression.contains('`') || expression.split('$').skip(1).any(is_unknown);
        let names = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        self.evaluated_names.extend(names.map(str::to_owned));
    }

    /// `value` is the source text of the assigned value, or of a `for` loop's list.
    pub fn add_assignment(&mut self, name: &str, value: &str) {
        let value = value.trim().trim_matches('"');
        let literal = value.strip_prefix("$(seq ").and_then(|rest| rest.strip_suffix(')')).unwrap_or(value);
        let is_literal = literal.chars().all(|character| character.is_ascii_digit() || " {}.,-".contains(character));
        let expression = value.strip_prefix("$((").and_then(|rest| rest.strip_suffix("))"));
        let is_expression = expression.is_some_and(|expression| !expression.contains("))"));
        if !(is_literal || is_expression || NUMERIC_SUBSTITUTIONS.contains(&value)) {
            self.text_variables.insert(name.split('[').next().unwrap_or(name).to_owned());
        }
    }

    pub fn may_run_command(&self) -> bool {
        let holds_text = |name: &String| self.text_variables.contains(name) || is_among(name, TEXT_VARIABLES);
        self.evaluates_unknown_text || self.evaluated_names.iter().any(holds_text)
    }
}
