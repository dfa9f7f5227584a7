//! An address in the wrong place on the command line, which a complaint must not repeat.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::address::Address;
use crate::model::redact;
use crate::strategy::registry::SYSTEMS;

/// The arguments, with `--flag=value` as two.
fn arguments() -> Vec<String> {
    let split = |argument: String| match argument.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => vec![flag.into(), value.into()],
        _ => vec![argument],
    };
    let given = std::env::args_os().skip(1);
    given
        .flat_map(|argument| split(argument.to_string_lossy().into()))
        .collect()
}

fn may_hold_a_password(argument: &str) -> bool {
    let is_field = |name: &str| name.contains('.') && !name.contains([':', '@', '/', ',']);
    let sets_a_field = argument
        .split_once('=')
        .is_some_and(|(name, _)| is_field(name));
    let is_address =
        argument.contains('@') || argument.contains("://") || redact(argument) != argument;
    is_address
        && !sets_a_field
        && !Path::new(argument).exists()
        && Address::of(argument).to_string() != argument
}

/// Masks each argument that `complaint` repeats, if it may hold a password.
pub fn hide(complaint: &str) -> String {
    let mut addresses = arguments();
    addresses.retain(|argument| may_hold_a_password(argument));
    addresses.sort_by_key(|address| std::cmp::Reverse(address.len()));
    addresses.iter().fold(complaint.into(), |text, address| {
        text.replace(address, "***")
    })
}

/// What clap has to say. A stray word after an address may be the rest of its password.
pub fn describe(mut mistake: clap::Error) -> String {
    let names_a_server = |argument: &String| {
        argument.strip_prefix("--").is_some_and(|flag| {
            flag == "server" || SYSTEMS.iter().any(|system| system.name() == flag)
        })
    };
    let is_stray_word = mistake.kind() == ErrorKind::UnknownArgument
        && mistake
            .get(ContextKind::InvalidArg)
            .is_some_and(|word| !word.to_string().starts_with('-'));
    if is_stray_word && arguments().iter().any(names_a_server) {
        mistake.insert(ContextKind::InvalidArg, ContextValue::String("***".into()));
        let tip = "put quotes around an address that has spaces";
        mistake.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    hide(mistake.to_string().trim_end())
}
