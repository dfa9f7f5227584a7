//! The command that repeats a run, and variations of it.

use serde::{Deserialize, Serialize};

use super::NextStep;

/// `lockbench VERB WORKLOAD`, and flags that each have a value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct CommandLine {
    verb: String,
    workload: String,
    flags: Vec<(String, String)>,
}

impl CommandLine {
    pub fn new(verb: &str, workload: &str) -> Self {
        Self {
            verb: verb.into(),
            workload: workload.into(),
            ..Self::default()
        }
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

    /// The same with another verb, and without what only its own verb takes.
    pub fn with(&self, verb: &str) -> Self {
        let mut command = Self {
            verb: verb.into(),
            ..self.clone()
        };
        command
            .flags
            .retain(|(flag, _)| flag != "vary" && flag != "hazard");
        command
    }

    /// `other`, with the flags of this command that say where and how to run.
    pub fn on_same_servers(&self, mut other: Self) -> Self {
        let kept = self
            .flags
            .iter()
            .filter(|(flag, _)| flag == "server" || flag == "threads");
        other.flags.extend(kept.cloned());
        other
    }

    pub fn without(mut self, flag: &str) -> Self {
        self.flags.retain(|(other, _)| other != flag);
        self
    }

    pub fn setting(mut self, field: &str, value: &str) -> Self {
        self.set(field, value);
        self
    }

    /// Keeps only these strategies. `--only` cannot name a label with a comma, so then it keeps all.
    pub fn only(mut self, labels: &[&str]) -> Self {
        self = self.without("only");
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
        let mut command = self.clone();
        let lacks_password =
            |(flag, url): &mut (String, String)| flag == "server" && url.contains("***");
        let reminder = match command.flags.extract_if(.., lacks_password).count() {
            0 => "",
            _ => " (give it your servers' URLs as before)",
        };
        NextStep {
            text: format!("{text}{reminder}"),
            command: (!self.workload.is_empty()).then(|| command.to_string()),
        }
    }
}

impl From<String> for CommandLine {
    fn from(text: String) -> Self {
        let words = shlex::split(&text).unwrap_or_default();
        let [_, verb, workload, flags @ ..] = &words[..] else {
            return Self::default();
        };
        let mut command = Self::new(verb, workload);
        for [name, value] in flags.as_chunks().0 {
            command.add(name.trim_start_matches('-'), value.clone());
        }
        command
    }
}

impl From<CommandLine> for String {
    fn from(command: CommandLine) -> Self {
        command.to_string()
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
pub fn quoted(word: &str) -> String {
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_=.,:/@%".contains(&byte));
    if is_plain {
        word.into()
    } else {
        shlex::try_quote(word).unwrap_or_default().into()
    }
}
