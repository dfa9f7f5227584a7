//! Arguments, progress and exit codes. The only code that prints.

mod args;
mod catalog;
mod checkpoints;
mod cleanup;
mod exporter;
mod init;
mod init_service;
mod measure;
#[cfg(test)]
mod odd_results;
mod output;
mod progress;
mod saved;
mod serve;
mod server_flags;
mod sharding;
mod signals;
mod steps;
mod stray_addresses;
mod study;
mod verify;

use std::process::ExitCode;

use crate::model::Error;
use args::{Cli, Command};
use measure::measure;
use output::{note, say, say_json};
use study::Question;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    GateFailed = 1,
    BadInput = 2,
    ServerTrouble = 3,
    DataBroken = 4,
    CannotTell = 5,
    Interrupted = 130,
}

impl Exit {
    /// Prints the error.
    fn reporting(error: &Error) -> Self {
        let (cause, exit) = match error {
            Error::Input(cause) => (stray_addresses::hide(cause), Self::BadInput),
            Error::Server(_) => (error.to_string(), Self::ServerTrouble),
        };
        note(format!("error: {cause}"));
        exit
    }
}

/// Runs the `lockbench` command with this process's arguments.
pub fn main() -> ExitCode {
    let exit = match Cli::from_arguments() {
        Ok(cli) => dispatch(cli.command).unwrap_or_else(|error| Exit::reporting(&error)),
        Err(help) if !help.use_stderr() => {
            output::remember_failure(help.print());
            Exit::Done
        }
        // It may quote a URL, so it goes the way of every other message.
        Err(mistake) => {
            note(stray_addresses::describe(mistake));
            Exit::BadInput
        }
    };
    let unwritten = output::write_failure().map(|error| Exit::reporting(&error));
    ExitCode::from(unwritten.filter(|_| exit == Exit::Done).unwrap_or(exit) as u8)
}

fn dispatch(command: Command) -> Result<Exit, Error> {
    match command {
        Command::Run { workload, flags } => return measure(Question::Run, &workload, &flags, &[]),
        Command::Sweep {
            workload,
            vary,
            flags,
        } => return measure(Question::Sweep, &workload, &flags, &vary),
        Command::Capacity {
            workload,
            vary,
            flags,
        } => {
            return measure(Question::Capacity, &workload, &flags, &vary);
        }
        Command::Verify {
            workload,
            hazard,
            flags,
        } => return verify::verify(&workload, &hazard, &flags),
        Command::Compare(args) => return saved::compare(&args),
        Command::Merge { results, out, json } => {
            return saved::merge(&results, out.as_deref(), json);
        }
        Command::Follow => return measure::follow(),
        Command::Cleanup { yes, servers } => cleanup::cleanup(&servers, yes)?,
        Command::Schema => say_json(&crate::strategy::workload_schema()),
        Command::Plan {
            workload,
            vary,
            flags,
        } => measure::plan(&workload, &flags, &vary)?,
        Command::Fit { file, by, json } => saved::fit(&file, by.map(Into::into).as_ref(), json)?,
        Command::Report(args) => saved::report(&args)?,
        Command::Serve(args) => serve::serve(&args)?,
        Command::List => catalog::list(),
        Command::Init(args) => init::init(&args)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::definition(), "lockbench", &mut script);
            say(String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(Exit::Done)
}

fn runtime() -> Result<tokio::runtime::LocalRuntime, Error> {
    crate::clock::tuned_runtime(crate::clock::Traffic::Multiplexed)
        .map_err(|error| Error::Server(format!("cannot start the runtime: {error}")))
}
