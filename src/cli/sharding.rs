//! The flags that spread a run over processes.

use clap::{Args, value_parser};

use crate::backend::is_run_id;
use crate::engine::Partition;
use crate::planner::Sharding;
use crate::workload::Span;

const MAX_SHARDS: u32 = 10_000;
/// Each launcher's variables for the index and the count. MPI's come first, as it may run under the
/// others.
const LAUNCHERS: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
    // Kubernetes sets only the first.
    ["JOB_COMPLETION_INDEX", "JOB_COMPLETIONS"],
];

#[derive(Args)]
#[command(next_help_heading = "Several processes")]
pub struct ShardFlags {
    /// Spread the clients over this many processes on this machine
    #[arg(long, value_name = "N", conflicts_with = "shard", value_parser = value_parser!(u32).range(1..=256))]
    processes: Option<u32>,
    /// Be shard I (from 0) of N. `auto` asks MPI, Slurm or Kubernetes; `auto/N` asks only for I
    #[arg(long, value_name = "I/N", requires = "run_id", value_parser = |text: &str| shard(text, |name| std::env::var(name).ok()))]
    pub shard: Option<Shard>,
    /// Names the run on its servers, and is the same for all shards: up to 16 of a-z and 0-9
    #[arg(long, value_name = "ID", value_parser = run_id)]
    pub run_id: Option<String>,
    /// Have shard 0 give the result of the whole run, and the others none
    #[arg(long, requires = "shard")]
    gather: bool,
    /// How long a shard may be late or silent before the others end the run
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = patience)]
    patience: Span,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shard {
    pub part: Partition,
    /// The launcher gives every shard the same flags.
    pub is_launched: bool,
}

impl ShardFlags {
    /// A search `needs_whole` figures to choose its next rate.
    pub fn sharding(&self, needs_whole: bool) -> Option<Sharding> {
        let local = self
            .processes
            .filter(|count| *count > 1)
            .map(|of| Partition { index: 0, of });
        Some(Sharding {
            part: local.or(self.shard.map(|shard| shard.part))?,
            gather: self.gather || local.is_some() || needs_whole,
            local: local.is_some(),
            patience: self.patience,
        })
    }
}

fn shard(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Shard, String> {
    let (index, count) = text.split_once('/').map_or((text, None), |(index, count)| {
        (index, Some(count.to_owned()))
    });
    let is_launched = index.trim().eq_ignore_ascii_case("auto");
    let (index, count) = if is_launched {
        let found = LAUNCHERS
            .iter()
            .find_map(|[index, count]| Some((variable(index)?, variable(count))));
        let names = LAUNCHERS.map(|[index, _]| index).join(", ");
        let (index, told) = found.ok_or(format!(
            "no launcher has set any of {names}; write I/N, like 0/4"
        ))?;
        (
            index,
            count.or(told).ok_or(
                "the launcher does not say how many shards there are; write auto/N, like auto/4",
            )?,
        )
    } else {
        (index.into(), count.unwrap_or_default())
    };
    match (index.trim().parse(), count.trim().parse()) {
        (Ok(index), Ok(of @ ..=MAX_SHARDS)) if index < of => Ok(Shard {
            part: Partition { index, of },
            is_launched,
        }),
        (Ok(index), Ok(of)) => Err(format!(
            "there is no shard {index} of {of}: they count from 0, and there are at most \
             {MAX_SHARDS}"
        )),
        _ => Err("write I/N, like 0/4, or auto".into()),
    }
}

fn run_id(text: &str) -> Result<String, &'static str> {
    is_run_id(text)
        .then(|| text.into())
        .ok_or("write up to 16 small letters and digits, like sale42")
}

fn patience(text: &str) -> Result<Span, String> {
    let span = Span::try_from(serde_json::Value::from(text))?;
    (span >= Span::millis(1000))
        .then_some(span)
        .ok_or("it must be at least 1s".into())
}

#[cfg(test)]
mod tests {
    use super::shard;

    fn part(text: &str, variables: &str) -> Option<(u32, u32)> {
        let variable = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        shard(text, variable)
            .ok()
            .map(|shard| (shard.part.index, shard.part.of))
    }

    #[test]
    fn the_innermost_launcher_says_which_shard_this_is() {
        assert_eq!(part("auto", "SLURM_PROCID=1 SLURM_NTASKS=2"), Some((1, 2)));
        assert_eq!(
            part(
                "auto",
                "SLURM_PROCID=0 SLURM_NTASKS=2 PMI_RANK=5 PMI_SIZE=8"
            ),
            Some((5, 8))
        );
        assert_eq!(part("auto/4", "JOB_COMPLETION_INDEX=3"), Some((3, 4)));
        assert_eq!(part("0/1", "PMI_RANK=5 PMI_SIZE=8"), Some((0, 1)));
        for (text, variables) in [
            ("auto", "JOB_COMPLETION_INDEX=3"),
            ("auto", ""),
            ("4/4", ""),
            ("0/0", ""),
            ("2", ""),
        ] {
            assert_eq!(part(text, variables), None, "{text}");
        }
    }
}
