//! The commands that put load on servers, and the plan of one.

use rand::distr::{Alphanumeric, SampleString};

use super::args::{Axis, RunFlags};
use super::output::{note, say, say_json};
use super::progress::Progress;
use super::{Exit, runtime, signals};
use crate::analysis;
use crate::model::Error;
use crate::report::{self, ResultFolder};
use crate::results::figures::{counted, roughly};
use crate::results::{Cell, RunResult};
use crate::runner::{Bench, Halt, Options, Study};
use crate::workload::{Override, Problem, Source};

/// About how many trials a capacity search takes for each round of each strategy.
const PROBES_PER_ROUND: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Run,
    Sweep,
    Capacity,
}

pub fn plan(workload: &str, flags: &RunFlags, axes: &[Axis]) -> Result<(), Error> {
    let plan = study(Question::Run, workload, flags, axes)?.plan();
    if flags.json {
        say_json(&plan)
    } else {
        say(report::plan(&plan))
    }
    Ok(())
}

pub fn measure(question: Question, workload: &str, flags: &RunFlags, axes: &[Axis]) -> Result<Exit, Error> {
    let study = study(question, workload, flags, axes)?;
    let name = &study.points[0].workload().name;
    let folder = flags.out.as_deref().map_or_else(|| ResultFolder::named_after(name), ResultFolder::at)?;
    let (plan, repeats) = (study.plan(), if question == Question::Capacity { PROBES_PER_ROUND } else { 1 });
    if question != Question::Run {
        let trials = counted(plan.trials * repeats, "trial");
        note(format!("About {trials}, which take about {}.", roughly(plan.estimated_seconds * repeats as f64)));
    }

    let (mut result, halt) = runtime()?.block_on(async {
        let progress = Progress::new(study.time_under_load().saturating_mul(repeats));
        Ok::<_, Error>(match Bench::open(&study, &progress, signals::watch()?).await {
            Ok(bench) if question == Question::Capacity => bench.find_capacity().await,
            Ok(bench) => bench.measure_all().await,
            Err(halt) => (None, Some(halt)),
        })
    })?;
    result.iter_mut().for_each(analysis::conclude);
    let saved = result.as_ref().map(|result| deliver(result, &folder, flags.json));
    let halted = halt.map(|halt| match halt {
        Halt::Interrupted => {
            note("Interrupted.");
            Exit::Interrupted
        }
        Halt::Failed(error) => Exit::reporting(&error),
    });
    saved.transpose()?;
    let cells = result.as_ref().map_or(&[][..], |result| &result.cells);
    Ok(match halted {
        Some(Exit::Interrupted) => Exit::Interrupted,
        _ if cells.iter().any(Cell::broke_its_promise) => Exit::DataBroken,
        Some(exit) => exit,
        None if question == Question::Run && analysis::all_miss_slo(cells) => Exit::GateFailed,
        None => Exit::Done,
    })
}

/// Prints the result even if it cannot be saved.
fn deliver(result: &RunResult, folder: &ResultFolder, json: bool) -> Result<(), Error> {
    let saved = folder.save(result);
    if json {
        say(result.to_json());
        note(report::findings(result));
    } else {
        say(report::summary(result));
    }
    saved.inspect(|()| note(format!("Saved in {}", folder.path.display())))
}

fn study(question: Question, workload: &str, flags: &RunFlags, axes: &[Axis]) -> Result<Study, Error> {
    let mut source = Source::open(workload)?.with(&flags.set);
    source.only = flags.only.iter().map(|label| label.trim().to_owned()).collect();
    let axes: Vec<_> = axes.iter().map(|axis| axis.0.clone()).collect();
    if axes.len() > 2 || matches!(&axes[..], [first, second] if first[0].field == second[0].field) {
        return Err(Error::Input(
            "a sweep varies one field, or two different ones; give each its values in one --vary".into(),
        ));
    }
    let run_id = Alphanumeric.sample_string(&mut rand::rng(), 8).to_lowercase();
    let options = Options {
        given: flags.servers.0.clone(),
        threads: flags.threads,
        keep_data: flags.keep_data,
        run_id,
        command: String::new(),
    };
    let mut study = Study::new(source, &axes, options)?;
    let workload = study.points[0].workload();
    let refuse = |path: &[&str], message| Err(study.source.explain(&Problem::at(path, message)));
    let verb = match question {
        Question::Capacity if workload.slo.is_none() => {
            return refuse(
                &["slo"],
                "capacity needs a target; add [slo] with p99 = \"50ms\", or pass --set slo.p99=50ms",
            );
        }
        Question::Capacity if workload.job_period().is_some() => {
            return refuse(&["operation"], "a job has no arrival rate to search; use `lockbench run`");
        }
        Question::Capacity => "capacity",
        Question::Sweep => "sweep",
        Question::Run => "run",
    };
    study.options.command = repeat_command(verb, &study, &axes);
    Ok(study)
}

fn repeat_command(verb: &str, study: &Study, axes: &[Vec<Override>]) -> String {
    let (source, options) = (&study.source, &study.options);
    let mut words = vec!["lockbench".into(), verb.into(), source.origin.clone()];
    let mut flag = |name: &str, value: String| words.extend([format!("--{name}"), value]);
    for axis in axes {
        flag(
            "vary",
            format!(
                "{}={}",
                axis[0].field,
                axis.iter().map(|change| change.text.as_str()).collect::<Vec<_>>().join(",")
            ),
        );
    }
    for change in source.overrides.iter().filter(|change| change.field != "seed") {
        flag("set", format!("{}={}", change.field, change.text));
    }
    flag("set", format!("seed={}", study.points[0].workload().seed));
    if !source.only.is_empty() {
        flag("only", source.only.join(","));
    }
    options.threads.inspect(|threads| flag("threads", threads.to_string()));
    for need in study.needs() {
        for url in options.given.get(&need.role.name).iter().flat_map(|address| address.shown()) {
            flag("server", format!("{}={url}", need.role.name));
        }
    }
    let is_plain =
        |word: &String| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=.,:/@%".contains(&byte));
    let quoted =
        |word: &String| if is_plain(word) { word.clone() } else { shlex::try_quote(word).unwrap_or_default().into() };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}
