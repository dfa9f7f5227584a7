//! The command that repeats a run, and variations of it.

use super::NextStep;

/// `lockbench VERB WORKLOAD`, and flags that each have a value.
#[derive(Clone, Default)]
pub struct CommandLine {
    verb: String,
    workload: String,
    flags: Vec<(String, String)>,
    /// Whether a server was left out, as its password is not saved.
    lacks_a_server: bool,
}

impl CommandLine {
    pub fn new(verb: &str, workload: &str) -> Self {
        Self {
            verb: verb.into(),
            workload: workload.into(),
            ..Self::default()
        }
    }

    /// Reads a saved command, without its `--vary` and `--hazard`.
    pub fn parse(text: &str) -> Self {
        let words = shlex::split(text).unwrap_or_default();
        let [_, verb, workload, flags @ ..] = &words[..] else {
            return Self::default();
        };
        let mut command = Self::new(verb, workload);
        for [name, value] in flags.as_chunks().0 {
            match name.trim_start_matches('-') {
                "vary" | "hazard" => {}
                "server" if value.contains("***") => command.lacks_a_server = true,
                name => command.add(name, value.clone()),
            }
        }
        command
    }

    pub fn add(&mut self, flag: &str, value: String) {
        self.flags.push((flag.into(), value));
    }

    /// Sets a workload field, in place of any earlier value.
    pub fn set(&mut self, field: &str, value: &str) {
        let start = format!("{field}=");
        self.flags
            .retain(|(flag, value)| flag != "set" || !value.starts_with(&start));
        self.add("set", start + value);
    }

    /// The same with another verb.
    pub fn with(&self, verb: &str) -> Self {
        Self {
            verb: verb.into(),
            ..self.clone()
        }
    }

    pub fn setting(mut self, field: &str, value: &str) -> Self {
        self.set(field, value);
        self
    }

    pub fn varying(mut self, axis: &str) -> Self {
        self.add("vary", axis.into());
        self
    }

    /// Keeps only these strategies. `--only` cannot name a label with a comma, so then it keeps all.
    pub fn only(mut self, labels: impl IntoIterator<Item = String>) -> Self {
        let labels = Vec::from_iter(labels);
        self.flags.retain(|(flag, _)| flag != "only");
        if !labels
            .iter()
            .any(|label| label.contains(',') || label.starts_with('-'))
        {
            self.add("only", labels.join(","));
        }
        self
    }

    /// The step of running it, for the reason that `text` gives.
    pub fn step(&self, text: &str) -> NextStep {
        let reminder = if self.lacks_a_server {
            " (give it your servers' URLs as before)"
        } else {
            ""
        };
        NextStep {
            text: format!("{text}{reminder}"),
            command: (!self.workload.is_empty()).then(|| self.to_string()),
        }
    }
}

impl std::fmt::Display for CommandLine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "lockbench {} {}",
            self.verb,
            quoted(&self.workload)
        )?;
        self.flags
            .iter()
            .try_for_each(|(flag, value)| write!(formatter, " --{flag} {}", quoted(value)))
    }
}

/// Quotes a word for a shell only if it needs that.
fn quoted(word: &str) -> String {
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_=.,:/@%".contains(&byte));
    if is_plain {
        word.into()
    } else {
        shlex::try_quote(word).unwrap_or_default().into()
    }
}
