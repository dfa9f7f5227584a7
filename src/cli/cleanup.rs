//! `lockbench cleanup`.

use super::output::say;
use super::runtime;
use super::server_flags::ServerFlags;
use crate::address::Address;
use crate::address::trust::isolate_named_authorities;
use crate::model::Error;
use crate::servers::{Leftover, leftovers};
use crate::strategy::registry::SYSTEMS;

pub fn cleanup(servers: &ServerFlags, remove: bool) -> Result<(), Error> {
    if servers.given.is_empty() {
        return Err(Error::Input(
            "say which server to look at, with --mysql, --postgres or --redis and its URL".into(),
        ));
    }
    isolate_named_authorities(servers.given.values());
    let runtime = runtime()?;
    let mut is_clean = true;
    for (name, url) in servers
        .given
        .iter()
        .flat_map(|(name, address)| address.0.iter().map(move |url| (name, url)))
    {
        // A further server's system shows only in its URL.
        let named = SYSTEMS.iter().find(|system| system.name() == name);
        let mut fitting = SYSTEMS
            .iter()
            .filter(|system| system.check_url(url).is_ok());
        let found = match named.or_else(|| {
            fitting
                .clone()
                .find(|system| system.run_registry().is_some())
        }) {
            Some(system) => runtime.block_on(leftovers(*system, url, remove))?,
            None if fitting.next().is_some() => Vec::new(),
            None => {
                let cure = "give it with its system's own flag, such as --mysql, to learn what is \
                            wrong with it";
                return Err(Error::Input(format!(
                    "no system takes the URL of {name}; {cure}"
                )));
            }
        };
        servers.note_ignored(name);
        say(format!(
            "{name} at {}:{}",
            Address::of(url),
            if found.is_empty() {
                " nothing was left"
            } else {
                ""
            }
        ));
        for Leftover {
            run,
            things,
            is_running,
        } in found
        {
            is_clean &= remove || is_running;
            match is_running {
                true => say("  a run is still going, and is spared"),
                false => things.iter().for_each(|thing| {
                    say(format!(
                        "  run {run}: {}{thing}",
                        if remove { "removed " } else { "" }
                    ))
                }),
            }
        }
    }
    if !is_clean {
        say("Nothing was removed; --yes does that.");
    }
    Ok(())
}
