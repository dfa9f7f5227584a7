//! The result folder.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::{csv, cures, hlog, page, replay, values};
use crate::analysis::compare::Comparison;
use crate::model::Error;
use crate::results::RunResult;

const USUAL_PARENT: &str = "results";
const PAGE: &str = "report.html";

type Render = fn(&RunResult) -> io::Result<Vec<u8>>;

const DERIVED: &[(&str, Render)] = &[
    ("summary.csv", csv::summary),
    ("timeline.csv", csv::timeline),
    ("latency.hlog", hlog::interval_log),
    (PAGE, page::result),
];

/// A folder that is known, before a run begins, to be writable and to hold no result.
pub struct ResultFolder {
    pub path: PathBuf,
    /// The folders that were made for it, innermost first; they go again if nothing is saved.
    made: Vec<PathBuf>,
    /// Whether the `result.json` there is this run's own, and so may be replaced.
    has_saved: Cell<bool>,
    saves_values: bool,
}

/// The error of a folder that cannot be used, for that `reason`.
fn unusable(reason: String) -> Error {
    Error::Input(format!("{reason}; choose another folder with --out"))
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| unusable(format!("cannot write to {}: {error}", path.display()))
}

impl ResultFolder {
    pub fn at(path: &Path) -> Result<Self, Error> {
        let derived = DERIVED.iter().map(|(name, _)| *name);
        let mut names = [RunResult::FILE].into_iter().chain(derived);
        if let Some(name) = names.find(|name| path.join(name).exists()) {
            let holds = format!("{} already holds {name}", path.display());
            return Err(unusable(holds + ", and a result is never overwritten"));
        }
        let missing = path.ancestors().take_while(|folder| !folder.exists());
        let folder = Self {
            path: path.into(),
            made: missing.map(Path::to_owned).collect(),
            has_saved: Cell::new(false),
            saves_values: false,
        };
        fs::create_dir_all(path)
            .and_then(|()| NamedTempFile::new_in(path))
            .map_err(unwritable(path))?;
        Ok(folder)
    }

    /// `out`, or else a new one that is named after the workload.
    pub fn new(out: Option<&Path>, name: &str) -> Result<Self, Error> {
        out.map_or_else(|| Self::named_after(name), Self::at)
    }

    /// `results/<name>-<ending>`
    pub fn usual_path(name: &str, ending: &str) -> PathBuf {
        let is_plain = |character: char| character.is_alphanumeric() || character == '_';
        let name = name.replace(|character| !is_plain(character), "-");
        Path::new(USUAL_PARENT).join(format!("{name}-{ending}"))
    }

    /// A new folder whose name ends in the UTC time, with a number after it if that is taken.
    fn named_after(name: &str) -> Result<Self, Error> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        let time = time.to_string().replace(['-', ':'], "");
        let parent_is_new = fs::create_dir(USUAL_PARENT).is_ok();
        let mut path = Self::usual_path(name, &time);
        let mut number = 1;
        while fs::create_dir(&path).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            number += 1;
            path = Self::usual_path(name, &format!("{time}-{number}"));
        }
        let mut folder = Self::at(&path)?;
        let made = path.ancestors().take(1 + usize::from(parent_is_new));
        folder.made = made.map(Path::to_owned).collect();
        Ok(folder)
    }

    pub fn saving_values(mut self, saves_values: bool) -> Self {
        self.saves_values = saves_values;
        self
    }

    /// The result as its files hold it.
    pub fn as_saved<'a>(&self, result: &'a RunResult) -> Cow<'a, RunResult> {
        match self.saves_values {
            true => values::with_values(result),
            false => values::without_values(result),
        }
    }

    pub fn save(&self, result: &RunResult) -> Result<(), Error> {
        self.save_json(result)?;
        write_derived(&self.as_saved(result), &self.path)?;
        cures::save_workload(result, &self.path).map_err(unwritable(&self.path))
    }

    /// Writes `result.json` alone. It is whole at every moment, even if the process is killed.
    pub fn save_json(&self, result: &RunResult) -> Result<(), Error> {
        let json = self.as_saved(result).to_json() + "\n";
        let save = || -> io::Result<()> {
            fs::create_dir_all(&self.path)?;
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(&self.path)?;
            file.write_all(json.as_bytes())?;
            let path = self.path.join(RunResult::FILE);
            if self.has_saved.get() {
                file.persist(path)
            } else {
                file.persist_noclobber(path)
            }?;
            self.has_saved.set(true);
            Ok(())
        };
        save().map_err(unwritable(&self.path))
    }
}

impl Drop for ResultFolder {
    fn drop(&mut self) {
        // Only an empty folder can be removed.
        self.made
            .iter()
            .for_each(|folder| _ = fs::remove_dir(folder));
    }
}

/// Writes every file but `result.json`.
pub fn write_derived(result: &RunResult, folder: &Path) -> Result<(), Error> {
    let write = || {
        fs::create_dir_all(folder)?;
        for (name, render) in DERIVED {
            fs::write(folder.join(name), render(result)?)?;
        }
        let mut scripts = replay::files(result)
            .into_iter()
            .chain(cures::scripts(result));
        scripts.try_for_each(|(name, text)| fs::write(folder.join(name), text))
    };
    write().map_err(unwritable(folder))
}

/// Makes the file's folder too.
pub fn write_file(path: &Path, text: &str) -> Result<(), Error> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text)).map_err(|error| {
        let path = path.display();
        Error::Input(format!("cannot write {path}: {error}; name another file"))
    })
}

/// Writes a comparison's page, but never over that of a result.
pub fn write_comparison(comparison: &Comparison, name: &str, folder: &Path) -> Result<(), Error> {
    if folder.join(RunResult::FILE).exists() {
        let holds = format!("{} holds a result", folder.display());
        return Err(unusable(holds + ", whose page would be lost"));
    }
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join(PAGE), page::comparison(comparison, name)?))
        .map_err(unwritable(folder))
}
