//! From the command line to a study, and back.

use std::hash::Hasher;

use indexmap::IndexSet;
use rand::distr::{Alphanumeric, SampleString};

use super::args::{Axis, RunFlags};
use crate::model::Error;
use crate::planner::{Options, Study};
use crate::results::CommandLine;
use crate::workload::{Problem, Source};

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Run,
    Sweep,
    Capacity,
    Verify,
}

pub fn study(
    question: Question,
    workload: &str,
    flags: &RunFlags,
    axes: &[Axis],
) -> Result<Study, Error> {
    let mut source = Source::open(workload)?.with(&flags.set);
    source.only = flags
        .only
        .iter()
        .map(|label| label.trim().to_owned())
        .collect();
    let axes: Vec<_> = axes.iter().map(|axis| axis.0.clone()).collect();
    if axes.len() > 2 || matches!(&axes[..], [first, second] if first[0].field == second[0].field) {
        return Err(Error::Input(
            "a sweep varies one field, or two different ones; give each its values in one --vary"
                .into(),
        ));
    }
    let chosen_id = flags.shards.run_id.clone();
    if let Some(id) = &chosen_id {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(id.as_bytes());
        source.seed = hasher.finish() & u64::from(u32::MAX);
    }
    let options = Options {
        given: flags.servers.given.clone(),
        threads: flags.threads,
        keep_data: flags.keep_data,
        id_is_chosen: chosen_id.is_some(),
        run_id: chosen_id.unwrap_or_else(|| {
            Alphanumeric
                .sample_string(&mut rand::rng(), 8)
                .to_lowercase()
        }),
        sharding: flags.shards.sharding(question == Question::Capacity),
        command: CommandLine::default(),
        narrows_draws: question == Question::Verify,
        stepped: Vec::new(),
    };
    let mut study = Study::new(source, &axes, options)?;
    let workload = study.points[0].workload();
    let refuse = |path: &[&str], message| Err(study.source.explain(&Problem::at(path, message)));
    let verb = match question {
        Question::Capacity if !workload.has_slo() => {
            return refuse(
                &["slo"],
                "capacity needs a target; add [slo] with p99 = \"50ms\", or pass --set \
                 slo.p99=50ms",
            );
        }
        Question::Capacity if workload.job_period().is_some() => {
            return refuse(
                &["operation"],
                "a job has no arrival rate to search; use `lockbench run`",
            );
        }
        Question::Capacity if workload.replay_speed().is_some() => {
            return refuse(
                &["keys", "time_column"],
                "a search sets the arrivals itself; remove this, or sweep keys.speed",
            );
        }
        Question::Capacity
            if axes
                .iter()
                .any(|axis| ["load.rate", "load.scale"].contains(&axis[0].field.as_str())) =>
        {
            return Err(Error::Input(
                "a search sets the rate itself; vary another field, or use `lockbench sweep`"
                    .into(),
            ));
        }
        Question::Capacity => "capacity",
        Question::Sweep => "sweep",
        Question::Run => "run",
        Question::Verify => "verify",
    };
    study.options.command = repeat_command(verb, &study);
    let servers: IndexSet<_> = study
        .requirements()
        .into_iter()
        .map(|need| need.role.name)
        .collect();
    servers
        .iter()
        .for_each(|name| flags.servers.note_ignored(name));
    Ok(study)
}

fn repeat_command(verb: &str, study: &Study) -> CommandLine {
    let source = &study.source;
    let options = &study.options;
    let mut command = CommandLine::new(verb, &source.origin);
    for axis in &study.axes {
        let values: Vec<_> = axis.iter().map(|change| change.text.as_str()).collect();
        command.add("vary", format!("{}={}", axis[0].field, values.join(",")));
    }
    for change in &source.overrides {
        command.set(&change.field, &change.text);
    }
    command.set("seed", &study.points[0].workload().seed.to_string());
    if !source.only.is_empty() {
        command.add("only", source.only.join(","));
    }
    if let Some(threads) = options.threads {
        command.add("threads", threads.to_string());
    }
    if let Some(sharding) = options.sharding {
        command.add("processes", sharding.part.of.to_string());
    }
    for name in study.requirements().into_iter().map(|need| need.role.name) {
        for url in options
            .given
            .get(&name)
            .iter()
            .flat_map(|address| address.shown())
        {
            command.add("server", format!("{name}={url}"));
        }
    }
    command
}
