//! A mistake in a workload, tied to its field.

/// [`Source::explain`](super::Source::explain) turns it into an error that points at the line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The names that lead to the field.
    pub path: Vec<String>,
    pub message: String,
}

impl Problem {
    pub fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), message: message.into() }
    }
}

pub fn ensure(holds: bool, path: &[&str], message: impl Into<String>) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::at(path, message)) }
}

/// "did you mean …?" if one of `choices` is close to `given`, and else all of them.
pub fn suggestion<S: AsRef<str>>(given: &str, choices: impl IntoIterator<Item = S>) -> String {
    let choices: Vec<String> = choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let given: String = given.to_lowercase().chars().take(64).collect();
    let likeness = |choice: &String| strsim::jaro_winkler(&given, &choice.to_lowercase());
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(closest) > 0.8 => format!("did you mean `{closest}`?"),
        Some(_) => format!("choose from {}", choices.join(", ")),
        None => "there is none to choose from".into(),
    }
}
