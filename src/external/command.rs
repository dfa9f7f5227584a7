//! The `command` of a strategy, with the environment that tells it where the servers are.

use std::path::{Path, absolute};
use std::process::Command;

use crate::address::trust;
use crate::backend::Setup;
use crate::process::Invocation;

pub fn variable(server: &str) -> String {
    format!("LOCKBENCH_{}", server.to_uppercase())
}

pub fn shown(setup: &Setup) -> String {
    let words = setup.spec.command.iter().map(String::as_str);
    shlex::try_join(words).unwrap_or_default()
}

/// The line of a plan that says what is started, and which variables it gets beside `further`.
pub fn described(setup: &Setup, instances: u32, further: &[&str]) -> String {
    let servers = setup.program_servers.iter().map(|(name, _)| variable(name));
    let variables: Vec<_> = further
        .iter()
        .map(ToString::to_string)
        .chain(servers)
        .collect();
    let given = (!variables.is_empty()).then(|| format!(", with {}", variables.join(", ")));
    format!(
        "{} -- your program, {instances} of it{}",
        shown(setup),
        given.unwrap_or_default()
    )
}

/// `words` are a program and its arguments.
pub fn in_folder(words: &[String], folder: &Path) -> Invocation {
    let (program, arguments) = words.split_first().expect("it was validated");
    // Which folder a relative path is taken from differs between systems.
    let is_path = program.contains('/');
    let path = absolute(folder.join(program)).ok().filter(|_| is_path);
    let mut command = Command::new(path.as_deref().unwrap_or(Path::new(program)));
    command.args(arguments).current_dir(folder);
    trust::restore_system_roots(&mut command);
    Invocation {
        command,
        shown: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        secrets: Vec::new(),
    }
}

pub fn invocation(setup: &Setup) -> Invocation {
    let mut invocation = in_folder(&setup.spec.command, &setup.workload.folder);
    for (name, endpoint) in &setup.program_servers {
        invocation
            .command
            .env(variable(name), endpoint.address.joined());
        invocation.secrets.extend(endpoint.address.secrets());
    }
    invocation
}
