//! A mistake in a workload, tied to its field.

use serde_path_to_error::{Path, Segment};

/// [`Source::explain`](super::Source::explain) turns it into an error that points at the line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The names that lead to the field.
    pub path: Vec<String>,
    pub message: String,
}

impl Problem {
    /// Rewords serde's complaint for someone who does not know Rust.
    pub(super) fn of_type(at: &Path, complaint: &str) -> Self {
        let mut path: Vec<String> = at
            .iter()
            .map(|segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            })
            .collect();
        let mut quoted = complaint.split('`').skip(1).step_by(2);
        let message = match quoted.next() {
            Some(given) if complaint.starts_with("unknown field") => {
                if path.last().is_none_or(|last| last != given) {
                    path.push(given.into());
                }
                format!("unknown field `{given}`; {}", suggestion(given, quoted))
            }
            Some(given) if complaint.starts_with("unknown variant") => {
                format!("unknown value `{given}`; {}", suggestion(given, quoted))
            }
            _ => [
                (
                    "expected u32",
                    "expected a whole number that is not negative and within the limits",
                ),
                (
                    "expected u64",
                    "expected a whole number that is not negative",
                ),
                ("expected i64", "expected a whole number"),
                ("expected f64", "expected a number"),
                ("expected a sequence", "expected a list"),
                ("expected a map", "expected a table"),
                (
                    "expected struct OperationSpec",
                    "expected a table with a name, like [operation.checkout]",
                ),
                (
                    "expected struct StrategySpec",
                    "expected a table with a name, like [strategy.optimistic]",
                ),
                (
                    "expected struct Keys",
                    "expected a table, like [keys] or [table.events]",
                ),
                ("expected struct ", "expected a table of "),
            ]
            .iter()
            .fold(complaint.to_owned(), |text, (rust, plain)| {
                text.replace(rust, plain)
            }),
        };
        Self { path, message }
    }

    /// The same problem, for a field of the table at `table`.
    pub(super) fn within(mut self, table: &[&str]) -> Self {
        self.path.splice(..0, table.iter().map(ToString::to_string));
        self
    }

    pub fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(ToString::to_string).collect(),
            message: message.into(),
        }
    }
}

pub fn ensure(holds: bool, path: &[&str], message: impl Into<String>) -> Result<(), Problem> {
    if holds {
        Ok(())
    } else {
        Err(Problem::at(path, message))
    }
}

/// "did you mean …?" if one of `choices` is close to `given`, and else all of them.
pub fn suggestion<S: AsRef<str>>(given: &str, choices: impl IntoIterator<Item = S>) -> String {
    let choices: Vec<String> = choices
        .into_iter()
        .map(|choice| choice.as_ref().to_owned())
        .collect();
    let given: String = given.to_lowercase().chars().take(64).collect();
    let likeness = |choice: &String| strsim::jaro_winkler(&given, &choice.to_lowercase());
    match choices
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(closest) if likeness(closest) > 0.8 => format!("did you mean `{closest}`?"),
        Some(_) => format!("choose from {}", choices.join(", ")),
        None => "there is none to choose from".into(),
    }
}

/// An option's name, and what is wrong with it.
pub type Refusal = (&'static str, String);
