//! `lockbench cleanup`.

use super::output::say;
use super::runtime;
use super::server_flags::ServerFlags;
use crate::backend::Address;
use crate::model::Error;
use crate::runner::{Leftover, leftovers};
use crate::strategy::registry::SYSTEMS;

pub fn cleanup(servers: &ServerFlags, remove: bool) -> Result<(), Error> {
    if servers.0.is_empty() {
        return Err(Error::Input(
            "say which server to look at, with --mysql, --postgres or --redis and its URL".into(),
        ));
    }
    let (runtime, mut is_clean) = (runtime()?, true);
    for (name, url) in servers.0.iter().flat_map(|(name, address)| address.0.iter().map(move |url| (name, url))) {
        // A further server's system shows only in its URL.
        let named = SYSTEMS.iter().find(|system| system.name() == name);
        let system = named
            .or_else(|| SYSTEMS.iter().find(|system| system.guestbook().is_some() && system.check_url(url).is_ok()));
        let found =
            system.map(|system| runtime.block_on(leftovers(*system, url, remove))).transpose()?.unwrap_or_default();
        say(format!("{name} at {}:{}", Address::of(url), if found.is_empty() { " nothing was left" } else { "" }));
        for Leftover { run, things, is_going } in found {
            is_clean &= remove || is_going;
            match is_going {
                true => say("  a run is still going, and is spared"),
                false => things
                    .iter()
                    .for_each(|thing| say(format!("  run {run}: {}{thing}", if remove { "removed " } else { "" }))),
            }
        }
    }
    if !is_clean {
        say("Nothing was removed; --yes does that.");
    }
    Ok(())
}
