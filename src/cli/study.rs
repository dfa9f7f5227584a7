//! From the command line to a study, and back.

use std::hash::Hasher;

use rand::distr::{Alphanumeric, SampleString};

use super::args::{Axis, RunFlags};
use crate::model::Error;
use crate::study::{Options, Study};
use crate::workload::{Problem, Source};

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Run,
    Sweep,
    Capacity,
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
        given: flags.servers.0.clone(),
        threads: flags.threads,
        keep_data: flags.keep_data,
        id_is_chosen: chosen_id.is_some(),
        run_id: chosen_id.unwrap_or_else(|| {
            Alphanumeric
                .sample_string(&mut rand::rng(), 8)
                .to_lowercase()
        }),
        sharding: flags.shards.sharding(question == Question::Capacity),
        command: String::new(),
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
        Question::Capacity if workload.keys.time_column.is_some() => {
            return refuse(
                &["keys", "time_column"],
                "a search sets the arrivals itself; remove this, or sweep keys.speed",
            );
        }
        Question::Capacity => "capacity",
        Question::Sweep => "sweep",
        Question::Run => "run",
    };
    study.options.command = repeat_command(verb, &study);
    Ok(study)
}

fn repeat_command(verb: &str, study: &Study) -> String {
    let source = &study.source;
    let options = &study.options;
    let mut words = vec!["lockbench".into(), verb.into(), source.origin.clone()];
    let mut flag = |name: &str, value: String| words.extend([format!("--{name}"), value]);
    for axis in &study.axes {
        flag(
            "vary",
            format!(
                "{}={}",
                axis[0].field,
                axis.iter()
                    .map(|change| change.text.as_str())
                    .collect::<Vec<_>>()
                    .join(",")
            ),
        );
    }
    for change in source
        .overrides
        .iter()
        .filter(|change| change.field != "seed")
    {
        flag("set", format!("{}={}", change.field, change.text));
    }
    flag("set", format!("seed={}", study.points[0].workload().seed));
    if !source.only.is_empty() {
        flag("only", source.only.join(","));
    }
    options
        .threads
        .inspect(|threads| flag("threads", threads.to_string()));
    options
        .sharding
        .inspect(|sharding| flag("processes", sharding.part.of.to_string()));
    for need in study.requirements() {
        for url in options
            .given
            .get(&need.role.name)
            .iter()
            .flat_map(|address| address.shown())
        {
            flag("server", format!("{}={url}", need.role.name));
        }
    }
    let is_plain = |word: &String| {
        word.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_=.,:/@%".contains(&byte))
    };
    let quoted = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            shlex::try_quote(word).unwrap_or_default().into()
        }
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}
