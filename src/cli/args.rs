//! The command line.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};

use super::server_flags::ServerFlags;
use super::sharding::ShardFlags;
use crate::workload::{Hazard, Override};

const EXIT_CODES: &str = "\
Examples:
  lockbench run                      a first run, with no server to install
  lockbench run flash-sale           which lock to take, on throw-away MySQL and Redis
  lockbench run hot-row              what to do when one row is the limit
  lockbench init flash-sale          write that workload out, to edit
  lockbench init --script book.sql --schema dump.sql
                                     a workload for your own transaction

Exit codes:
  0    done
  1    a gate failed: a regression, or no safe strategy meets the SLO
  2    a wrong call or a bad input file
  3    a server could not be started, reached or used
  4    a strategy that is not marked unsafe broke the data
  5    the results cannot be compared
  130  interrupted";

/// Benchmarks lock strategies under contention, and audits the data afterwards.
#[derive(Parser)]
#[command(name = "lockbench", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// The commands share their structs of flags. The second parse gives the default to each flag
    /// that the command does not take.
    pub fn from_arguments() -> Result<Self, clap::Error> {
        Self::definition().try_get_matches()?;
        Self::try_parse()
    }

    /// Each command with only the flags that act on it.
    pub fn definition() -> clap::Command {
        let idle: [(&str, &[&str]); 4] = [
            (
                "plan",
                &[
                    "out",
                    "keep_data",
                    "save_values",
                    "yes",
                    "metrics",
                    "gather",
                    "patience",
                ],
            ),
            ("capacity", &["gather"]),
            ("verify", &["processes", "shard", "gather", "patience"]),
            ("cleanup", &["etcd", "zookeeper", "grpc"]),
        ];
        idle.into_iter().fold(Self::command(), |all, (name, idle)| {
            all.mut_subcommand(name, |command| without(&command, idle))
        })
    }
}

/// clap cannot remove a flag, so this builds the command anew.
fn without(command: &clap::Command, idle: &[&str]) -> clap::Command {
    let acts = |flag: &&clap::Arg| !idle.contains(&flag.get_id().as_str());
    clap::Command::new(command.get_name().to_owned())
        .display_order(command.get_display_order())
        .about(command.get_about().cloned().unwrap_or_default())
        .after_help(command.get_after_help().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(acts))
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure each strategy of a workload, and say which to take
    #[command(
        after_help = "Examples:\n  lockbench run flash-sale --set load.clients=128 --only \
                      row-lock,optimistic\n  lockbench run shop.toml --mysql \
                      mysql://user:password@127.0.0.1:3306/lockbench"
    )]
    Run {
        /// A workload file, or the name of a bundled one
        #[arg(default_value = "embedded")]
        workload: String,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Show what a run would create, send and cost in time, connecting to nothing
    #[command(after_help = "Example:\n  lockbench plan flash-sale --set load.clients=128")]
    Plan {
        /// A workload file, or the name of a bundled one
        workload: String,
        /// Plan a sweep over these values
        #[arg(long, value_name = "FIELD=A,B,C")]
        vary: Vec<Axis>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Vary one or two fields, and say where the best strategy changes
    #[command(after_help = "Examples:\n  lockbench sweep flash-sale --vary \
                            keys.hot_share=0,0.05,0.2,0.8\n  lockbench sweep hot-counter --vary \
                            load.clients=1,2,4,8,16 --vary network.rtt=0,1ms")]
    Sweep {
        /// A workload file, or the name of a bundled one
        workload: String,
        /// A workload field by its dotted path, and its values
        #[arg(long, value_name = "FIELD=A,B,C", required = true)]
        vary: Vec<Axis>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Find each strategy's highest arrival rate that meets the workload's [slo]
    #[command(
        after_help = "Example:\n  lockbench capacity flash-sale --set slo.p99=50ms --only \
                      row-lock,optimistic\n  lockbench capacity on-sale --only batch --vary network.rtt=500us,2ms"
    )]
    Capacity {
        /// A workload file, or the name of a bundled one
        workload: String,
        /// Search at each of these values of a workload field
        #[arg(long, value_name = "FIELD=A,B,C")]
        vary: Vec<Axis>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Take each strategy through pauses, crashes and failovers, and say what it survives
    #[command(
        after_help = "Examples:\n  lockbench verify flash-sale\n  lockbench verify mine.toml --hazard long-pause"
    )]
    Verify {
        /// A workload file, or the name of a bundled one
        workload: String,
        /// Try only these hazards
        #[arg(long, value_name = "A,B", value_delimiter = ',', ignore_case = true)]
        hazard: Vec<Hazard>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Fit the Universal Scalability Law to your own figures
    #[command(after_help = "Example:\n  lockbench fit measured.csv")]
    Fit {
        /// A CSV file with the columns load and throughput, or with only those two and no header
        file: PathBuf,
        /// Fit each series by itself: the header, or the number, of the column that names them
        #[arg(long, value_name = "COLUMN")]
        by: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say whether a result is worse than an earlier one
    #[command(
        after_help = "Example:\n  lockbench compare results/main results/branch --relative-to \
                      row-lock --markdown\n  lockbench compare results/gate --pair old,new"
    )]
    Compare(CompareArgs),
    /// Make the table and files of a saved result again
    #[command(after_help = "Example:\n  lockbench report results/flash-sale")]
    Report(ReportArgs),
    /// Make one result from those of a run's shards
    #[command(after_help = "Example:\n  lockbench merge results/sale/shard-* --out results/sale")]
    Merge {
        /// Each shard's result, or a folder that holds them as shard-*
        #[arg(required = true, value_name = "RESULT")]
        results: Vec<PathBuf>,
        /// The result folder [default: results/NAME-TIME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// List, and with --yes remove, what killed runs left on a server
    #[command(after_help = "Example:\n  lockbench cleanup --redis redis://127.0.0.1:6379 --yes")]
    Cleanup {
        /// Remove it
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        servers: ServerFlags,
    },
    /// Run the gRPC lock server
    #[command(after_help = "Example:\n  lockbench serve --listen 127.0.0.1:7400")]
    Serve(ServeArgs),
    /// Show the strategies, stores, bundled workloads and server programs
    List,
    /// Write a workload to edit: a bundled one, or one for your own scripts
    #[command(
        after_help = "Examples:\n  lockbench init bank-transfer --out bank.toml\n  lockbench init \
                      --script book.sql --script cancel.sql@2 --schema dump.sql --out shop.toml"
    )]
    Init(InitArgs),
    /// Print the JSON Schema of a workload, for an editor's completion and checks
    #[command(after_help = "Example:\n  lockbench schema > workload.schema.json")]
    Schema,
    /// One of the further processes of --processes
    #[command(hide = true)]
    Follow,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(lockbench completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunFlags {
    /// Override a workload field by its dotted path; an empty value removes it
    #[arg(long, value_name = "FIELD=VALUE")]
    pub set: Vec<Override>,
    /// Run only the strategies with these labels
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub only: Vec<String>,
    /// The result folder [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
    /// Print all tables, findings, warnings and next steps
    #[arg(long)]
    pub verbose: bool,
    /// Generator threads of each process [default: half of the cores, at most 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    pub threads: Option<u32>,
    /// Leave each trial's table or keys on a server that was given by URL
    #[arg(long)]
    pub keep_data: bool,
    /// Save values from your data in the result's files, in place of placeholders like <text 1>
    #[arg(long)]
    pub save_values: bool,
    /// Send load to a host that is not loopback, without asking
    #[arg(long)]
    pub yes: bool,
    /// Serve live figures for Prometheus at http://ADDR/metrics
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,
    #[command(flatten)]
    pub shards: ShardFlags,
    #[command(flatten)]
    pub servers: ServerFlags,
}

/// One field of a sweep, with an override for each of its values.
#[derive(Clone)]
pub struct Axis(pub Vec<Override>);

impl std::str::FromStr for Axis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, values) = text
            .split_once('=')
            .ok_or("write FIELD=A,B,C, like load.clients=8,16,32")?;
        // A comma within brackets belongs to its value, as in keys=[1,2],[1,3].
        let mut depth = 0;
        let is_separator = |character| {
            depth += i32::from("[{".contains(character)) - i32::from("]}".contains(character));
            character == ',' && depth == 0
        };
        let changes: Vec<_> = values
            .split(is_separator)
            .filter(|value| !value.trim().is_empty())
            .map(|value| Override::new(field, value))
            .collect();
        let distinct: std::collections::HashSet<_> = changes
            .iter()
            .map(|change| change.value.as_ref().map(ToString::to_string))
            .collect();
        match changes.len() {
            0 => Err("give at least one value, like load.clients=8,16,32".into()),
            count if distinct.len() < count => Err("a value is given twice".into()),
            _ => Ok(Self(changes)),
        }
    }
}

#[derive(Args)]
pub struct InitArgs {
    /// One of the workloads that `lockbench list` shows [default: flash-sale]
    #[arg(conflicts_with_all = ["script", "curl", "schema", "store"])]
    pub name: Option<String>,
    /// Your own transaction, in pgbench's language; repeat it for a mix
    #[arg(long, value_name = "FILE[@WEIGHT]", group = "operations")]
    pub script: Vec<WeightedScript>,
    /// The curl commands of one operation of your application; repeat it for a mix
    #[arg(
        long,
        value_name = "FILE[@WEIGHT]",
        group = "operations",
        requires = "command"
    )]
    pub curl: Vec<WeightedScript>,
    /// With --curl: the command that starts your application, with {port}
    #[arg(last = true, requires = "curl")]
    pub command: Vec<String>,
    /// A dump, or other SQL that makes the tables and their rows; repeat it for more
    #[arg(long, value_name = "FILE", requires = "operations")]
    pub schema: Vec<PathBuf>,
    /// The database that they are for [default: the one that wrote the dump]
    #[arg(long, value_enum, ignore_case = true, requires = "operations")]
    pub store: Option<SqlStore>,
    /// The file to write [default: NAME.toml, or the first script's name]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SqlStore {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
}

impl SqlStore {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        }
    }
}

/// As pgbench's `-f` takes it.
#[derive(Clone)]
pub struct WeightedScript {
    pub file: PathBuf,
    pub weight: Option<f64>,
}

impl std::str::FromStr for WeightedScript {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let weighted = text
            .rsplit_once('@')
            .and_then(|(file, weight)| Some((file, Some(weight.parse::<f64>().ok()?))));
        let (file, weight) = weighted.unwrap_or((text, None));
        if weight.is_some_and(|it| !(it > 0.0 && it <= 1e9)) {
            return Err("a weight is more than zero and at most a billion, like cancel.sql@2");
        }
        let file = file.into();
        Ok(Self { file, weight })
    }
}

#[derive(Args)]
pub struct ReportArgs {
    /// A result folder, or its result.json
    pub result: PathBuf,
    /// Where to write the files [default: beside result.json]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// What to print. Only the table comes with the files
    #[arg(long, value_enum, default_value = "table")]
    pub format: ReportFormat,
    /// Print all tables, findings, warnings and next steps
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Table,
    /// For github-action-benchmark's customBiggerIsBetter
    GithubThroughput,
    /// For github-action-benchmark's customSmallerIsBetter
    GithubLatency,
    /// The Bencher Metric Format, version 0
    Bencher,
    /// Its version 1, on which Bencher's new projects start
    BencherV1,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The earlier result, or with --pair the only one: a folder, or its result.json
    pub baseline: PathBuf,
    /// The result to judge
    #[arg(required_unless_present = "pair")]
    pub candidate: Option<PathBuf>,
    /// Judge the strategy NEW against OLD, within the one result and trial by trial
    #[arg(long, value_name = "OLD,NEW", conflicts_with_all = ["candidate", "relative_to"], value_parser = pair)]
    pub pair: Option<[String; 2]>,
    /// A smaller change for the worse is no regression
    #[arg(long, default_value = "10%", value_parser = tolerance)]
    pub tolerance: f64,
    /// Compare speeds as ratios to this strategy of the same run, so that a slower machine cancels
    /// out
    #[arg(long, value_name = "LABEL")]
    pub relative_to: Option<String>,
    /// Exit with 5 if the trials are too few or too noisy to tell
    #[arg(long)]
    pub strict: bool,
    /// Let this workload field differ, such as network.rtt; repeat it for more
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Also write JUnit XML, with a test case for each finding
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Compare even if the workloads differ, or a result is partial
    #[arg(long)]
    pub force: bool,
    /// Also write report.html into this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print Markdown, for a pull request or a job summary
    #[arg(long, conflicts_with = "json")]
    pub markdown: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn pair(text: &str) -> Result<[String; 2], &'static str> {
    let labels = text
        .split_once(',')
        .map(|(old, new)| [old, new].map(|label| label.trim().to_owned()));
    labels
        .filter(|[old, new]| old != new)
        .ok_or("write two different labels, like old,new")
}

fn tolerance(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent
            .trim()
            .parse()
            .ok()
            .map(|percent: f64| percent / 100.0),
        // A bare 10 could be meant as 10%, and would let everything pass.
        None => text.trim().parse().ok().filter(|share| *share < 1.0),
    };
    share
        .filter(|share| *share >= 0.0 && share.is_finite())
        .ok_or_else(|| "write it like 10%, or 0.1".into())
}

#[derive(Args)]
pub struct ServeArgs {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    pub listen: String,
    /// Keep the longest lease here, to wait it out after a restart [default: a file for the address
    /// in ~/.local/state/lockbench]
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,
    /// Let the run that started this server end that wait between trials
    #[arg(long, hide = true, requires = "state")]
    pub throw_away: bool,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Admit only clients with a certificate from this authority, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Admit only calls with the bearer token in this file, or else in LOCKBENCH_TOKEN
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}
