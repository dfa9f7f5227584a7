//! The flags that say where servers are.

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use indexmap::IndexMap;

use crate::backend::Address;
use crate::strategy::registry::SYSTEMS;

/// A flag for each system in the registry, and `--server`.
pub struct ServerFlags(pub IndexMap<String, Address>);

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
        let mut given = IndexMap::<String, Address>::new();
        for name in SYSTEMS.iter().map(|system| system.name()) {
            // An empty variable is how a CI job says that it has none.
            if let Some(url) = matches
                .get_one::<String>(name)
                .map(|url| url.trim())
                .filter(|url| !url.is_empty())
            {
                given.insert(name.into(), Address::of(url));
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
                .filter(|(name, _)| !name.contains([':', '@']))
                .ok_or_else(malformed)?;
            given.entry(name.into()).or_default().0.push(url.into());
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
