//! The one rule for text that accompanies a decision: it is delivered whole, or the decision is refused.

use crate::request::Choice;

/// What the guardian selected on a form, in a command or in an API call.
#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Button(Choice),
    /// The button of the option with this text.
    NamedOption(String),
    /// The text is the answer, even if it equals an option's number.
    OwnWords,
    /// For an interface without buttons: the text is an option's text or number, or else the answer.
    OptionOrOwnWords,
}

/// A selection, with all the text that was entered beside it.
#[derive(Clone, Debug)]
pub struct Submission {
    pub selection: Selection,
    pub texts: Vec<String>,
}

impl Submission {
    pub fn to_choice(&self, options: &[String]) -> Result<Choice, String> {
        let mut texts = self.texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let text = texts.next();
        if texts.next().is_some() {
            return Err("`reason` and `answer` are both set, and only one text can be delivered".into());
        }
        match (&self.selection, text) {
            (Selection::OwnWords, text) => Ok(Choice::Answer(text.unwrap_or_default().to_owned())),
            (Selection::OptionOrOwnWords, text) => Ok(Choice::answer(text.unwrap_or_default(), options)),
            (Selection::Button(Choice::Reject(_)), text) => Ok(Choice::Reject(text.map(str::to_owned))),
            (Selection::Button(choice), None) => Ok(choice.clone()),
            (Selection::NamedOption(name), None) => {
                // A browser normalizes the line breaks in a form's values.
                let index = options.iter().position(|option| split_lines(option).eq(split_lines(name)));
                index.map(Choice::Option).ok_or_else(|| "`option` is not one of this question's options".into())
            }
            (Selection::Button(Choice::Approve), Some(_)) => Err(
                "an approval takes no conditions, because the call runs exactly as shown: clear the text, or reject \
                 with it as the reason"
                    .into(),
            ),
            (Selection::Button(Choice::Block), Some(_)) => Err("`block` takes no reason: clear the text".into()),
            (Selection::Button(_) | Selection::NamedOption(_), Some(_)) => {
                Err("an option or a skip cannot carry text: clear the text, or send all of it as your answer".into())
            }
        }
    }
}

fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim().split(['\r', '\n']).filter(|line| !line.is_empty())
}
