//! The commands that put load on servers.

use rand::distr::{Alphanumeric, SampleString};

use super::args::RunFlags;
use super::output::{note, say};
use super::progress::Progress;
use super::{Exit, runtime, signals};
use crate::model::Error;
use crate::report::{self, ResultFolder};
use crate::results::{Cell, RunResult};
use crate::runner::{Bench, Halt, Options, Study};
use crate::workload::{Override, Source};

pub fn run(workload: &str, flags: &RunFlags) -> Result<Exit, Error> {
    let study = study("run", workload, flags, &[])?;
    let workload = study.points[0].workload();
    let folder = flags.out.as_deref().map_or_else(|| ResultFolder::named_after(&workload.name), ResultFolder::at)?;
    let (result, halt) = runtime()?.block_on(async {
        let progress = Progress::new(&study);
        Ok::<_, Error>(match Bench::open(&study, &progress, signals::watch()?).await {
            Ok(bench) => bench.measure_all().await,
            Err(halt) => (None, Some(halt)),
        })
    })?;
    let saved = result.as_ref().map(|result| deliver(result, &folder, flags.json));
    let exit = match halt {
        Some(Halt::Interrupted) => {
            note("Interrupted.");
            Exit::Interrupted
        }
        Some(Halt::Failed(error)) => Exit::reporting(&error),
        None => Exit::Done,
    };
    saved.transpose()?;
    let broken = result.is_some_and(|result| result.cells.iter().any(Cell::broke_its_promise));
    Ok(if broken && exit != Exit::Interrupted { Exit::DataBroken } else { exit })
}

/// Prints the result even if it cannot be saved.
fn deliver(result: &RunResult, folder: &ResultFolder, json: bool) -> Result<(), Error> {
    let saved = folder.save(result);
    say(if json { result.to_json() } else { report::summary(result) });
    saved.inspect(|()| note(format!("\nSaved in {}", folder.path.display())))
}

fn study(verb: &str, workload: &str, flags: &RunFlags, axes: &[Vec<Override>]) -> Result<Study, Error> {
    let mut source = Source::open(workload)?.with(&flags.set);
    source.only = flags.only.iter().map(|label| label.trim().to_owned()).collect();
    let run_id = Alphanumeric.sample_string(&mut rand::rng(), 8).to_lowercase();
    let options = Options {
        given: flags.servers.0.clone(),
        threads: flags.threads,
        keep_data: flags.keep_data,
        run_id,
        command: String::new(),
    };
    let mut study = Study::new(source, axes, options)?;
    study.options.command = repeat_command(verb, &study, axes);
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
