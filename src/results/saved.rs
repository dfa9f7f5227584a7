//! `result.json` as a whole, and opening it again.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Capacity, Cell, CommandLine, Safety, Scalability, Settings, Verdict, Warning};
use crate::model::Error;
use crate::workload::{TraceRecord, Workload};

const FORMAT: u64 = 1;
/// Raise it with each change to how a figure is measured, and list those in `compare/method.rs`.
const METHOD: u32 = 2;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    #[serde(deserialize_with = "known_format")]
    pub format: u64,
    /// Which rules drew the findings from the figures; 0 for the first release's.
    #[serde(default)]
    pub analysis: u32,
    /// Which version of the method measured the figures.
    #[serde(default = "first_method")]
    pub method: u32,
    pub partial: bool,
    /// Why it is partial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
    /// The workload, without the cells' own settings.
    pub workload: Workload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceRecord>,
    pub environment: Environment,
    pub verdicts: Vec<Verdict>,
    #[serde(default)]
    pub capacity: Vec<Capacity>,
    #[serde(default)]
    pub scalability: Vec<Scalability>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub safety: Vec<Safety>,
    pub cells: Vec<Cell>,
    /// Where it was read from, as the user gave it; empty for a new result.
    #[serde(skip)]
    pub path: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub lockbench: String,
    pub debug_build: bool,
    pub os: String,
    pub cores: u32,
    pub threads: u32,
    /// How many shards or processes the run had, if it was spread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
    /// Which shard this is, if the figures are only one shard's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub run_id: String,
    /// When the run began, in UTC, as RFC 3339.
    pub started_at: String,
    /// The command line that repeats the run, without passwords.
    pub command: CommandLine,
    pub servers: Vec<ServerRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    /// The same for all that met, and for no other run. None if it met nobody.
    pub token: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerRecord {
    pub name: String,
    pub system: String,
    pub version: String,
    /// Where the server is, without its password; none for a throw-away server.
    pub address: Option<String>,
    pub on_this_machine: bool,
    pub nodes: u32,
    pub tls: bool,
    /// The server's own settings that decide its durability or its locking.
    pub durability: IndexMap<String, String>,
    /// Warnings of settings of the server that can spoil the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// Results and their parts are all read through this, so that their large readers are compiled once.
pub fn read_json<T: DeserializeOwned>(source: &mut dyn Read) -> serde_json::Result<T> {
    serde_json::from_reader(BufReader::new(source))
}

fn first_method() -> u32 {
    1
}

const UPGRADE: &str = "upgrade lockbench to open a newer result";

/// The format is a result's first field, so a newer one is refused before anything is misread.
fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        other => Err(D::Error::custom(format!(
            "has format {other}, but this lockbench reads format {FORMAT}; {UPGRADE}"
        ))),
    }
}

impl RunResult {
    pub const FILE: &str = "result.json";

    /// Whole, and with no findings yet.
    pub fn new(workload: Workload, environment: Environment, cells: Vec<Cell>) -> Self {
        let (verdicts, capacity, scalability) = Default::default();
        Self {
            format: FORMAT,
            analysis: 0,
            method: METHOD,
            path: String::new(),
            partial: false,
            stopped_by: None,
            trace: None,
            safety: Vec::new(),
            workload,
            environment,
            verdicts,
            capacity,
            scalability,
            cells,
        }
    }

    /// `given` is a result folder or its file.
    pub fn path(given: &Path) -> PathBuf {
        if given.is_dir() {
            given.join(Self::FILE)
        } else {
            given.into()
        }
    }

    pub fn open(given: &Path) -> Result<Self, Error> {
        let path = Self::path(given);
        let unreadable = |error| {
            Error::Input(format!(
                "cannot read {}: {error}; give a result folder or its result.json",
                path.display()
            ))
        };
        let mut file = BufReader::new(File::open(&path).map_err(unreadable)?);
        if file
            .fill_buf()
            .map_err(unreadable)?
            .starts_with(BYTE_ORDER_MARK)
        {
            file.consume(BYTE_ORDER_MARK.len());
        }
        let result = Self::parse(file)
            .map_err(|cause| Error::Input(format!("{} {cause}", path.display())))?;
        Ok(Self {
            path: given.display().to_string(),
            ..result
        })
    }

    /// It reads no further than the first byte that is wrong.
    fn parse(mut source: impl Read) -> Result<Self, String> {
        let damaged = |cause: String| match cause.split_once(UPGRADE) {
            Some((finding, _)) => format!("{finding}{UPGRADE}"),
            None => format!(
                "is not a whole lockbench result ({cause}); run the workload again, or restore \
                 the file"
            ),
        };
        let result: Self = read_json(&mut source).map_err(|error| damaged(error.to_string()))?;
        if (result.cells.is_empty() && result.safety.is_empty())
            || result.verdicts.is_empty()
            || result.cells.iter().any(|cell| cell.trials.is_empty())
        {
            return Err(damaged("it lacks measurements".into()));
        }
        Ok(result)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }

    /// How many rounds were thrown away and run again, over all points.
    pub fn retaken_rounds(&self) -> u64 {
        let of_point =
            |(_, cells): (_, Vec<&Cell>)| cells.iter().map(|cell| u64::from(cell.retaken)).max();
        self.points().into_iter().filter_map(of_point).sum()
    }

    pub fn probes<'a>(&'a self, search: &'a Capacity) -> impl Iterator<Item = &'a Cell> {
        self.cells.iter().filter(|cell| search.covers(cell))
    }

    /// The cells that share their settings, in the order in which they were run.
    pub fn points(&self) -> Vec<(&Settings, Vec<&Cell>)> {
        let mut points: IndexMap<String, (&Settings, Vec<&Cell>)> = IndexMap::new();
        for cell in &self.cells {
            points
                .entry(super::describe(&cell.settings))
                .or_insert_with(|| (&cell.settings, Vec::new()))
                .1
                .push(cell);
        }
        points.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Every value of `saved` is in `opened`, which may have more.
    fn assert_kept(saved: &Value, opened: &Value, path: &str) {
        match saved {
            Value::Object(fields) => {
                for (name, field) in fields {
                    assert_kept(field, &opened[name], &format!("{path}.{name}"));
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    assert_kept(item, &opened[index], &format!("{path}[{index}]"));
                }
            }
            _ => assert_eq!(saved, opened, "{path}"),
        }
    }

    #[test]
    fn endless_junk_is_refused_at_its_first_byte() {
        assert!(
            RunResult::parse(std::io::repeat(b'x'))
                .unwrap_err()
                .contains("not a whole lockbench result")
        );
    }

    #[test]
    fn a_result_of_every_format_version_opens_whole() {
        for format in 1..=FORMAT {
            let path = format!(
                "{}/tests/fixtures/format-{format}.json",
                env!("CARGO_MANIFEST_DIR")
            );
            let text = std::fs::read_to_string(path).unwrap();
            let opened = RunResult::parse(text.as_bytes()).unwrap().to_json();
            assert_kept(
                &serde_json::from_str(&text).unwrap(),
                &serde_json::from_str(&opened).unwrap(),
                "",
            );
        }
    }
}
