//! The flags that say where servers are.

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use indexmap::IndexMap;

use super::output::note;
use crate::address::{Address, pasted, trust};
use crate::results::figures::listed;
use crate::strategy::registry::SYSTEMS;

/// A flag for each system in the registry, and `--server`.
#[derive(Default)]
pub struct ServerFlags {
    pub given: IndexMap<String, Address>,
    /// By server, the parameters of its address that cannot matter.
    ignored: IndexMap<String, Vec<String>>,
}

impl ServerFlags {
    fn add(&mut self, name: &str, text: &str) {
        let (address, ignored) = pasted::read(name, text);
        address.keep_out_of_errors();
        self.given
            .entry(name.into())
            .or_default()
            .0
            .extend(address.0.into_iter().map(trust::with_libpq_authority));
        self.ignored.entry(name.into()).or_default().extend(ignored);
    }

    /// Says what was left out of the address of the server called `name`, if anything.
    pub fn note_ignored(&self, name: &str) {
        if let Some(ignored) = self.ignored.get(name).filter(|ignored| !ignored.is_empty()) {
            note(format!(
                "Note: lockbench has no use for {} in the address of {name}.",
                listed(ignored)
            ));
        }
    }
}

impl Args for ServerFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        const HEADING: &str = "Your own servers";
        let own = SYSTEMS.iter().map(|system| {
            let name = system.name();
            let help = format!("Use this server, as {}", system.example_url());
            Arg::new(name)
                .long(name)
                .value_name("URL")
                .env(format!("LOCKBENCH_{}", name.to_uppercase()))
                .hide_env_values(true)
                .help(help)
                .help_heading(HEADING)
        });
        let further = Arg::new("server")
            .long("server")
            .value_name("NAME=URL")
            .action(ArgAction::Append)
            .help_heading(HEADING);
        command.args(own).arg(further.help(
            "A further server, for a strategy that says server = \"NAME\"; repeat it for a \
             cluster's nodes",
        ))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        for name in SYSTEMS.iter().map(|system| system.name()) {
            // An empty variable is how a CI job says that it has none.
            if let Some(url) = matches
                .get_one::<String>(name)
                .map(|url| url.trim())
                .filter(|url| !url.is_empty())
            {
                flags.add(name, url);
            }
        }
        for further in matches.get_many::<String>("server").into_iter().flatten() {
            let malformed = || {
                clap::Error::raw(
                    clap::error::ErrorKind::InvalidValue,
                    "write --server NAME=URL",
                )
            };
            let (name, url) = further
                .split_once('=')
                .filter(|(name, _)| !name.contains([':', '@', '?', ';']))
                .ok_or_else(malformed)?;
            flags.add(name, url);
        }
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
