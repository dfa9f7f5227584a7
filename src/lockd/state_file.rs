//! What outlasts a server: how long its successor must wait before it grants anything.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::limits::MAX_LEASE_MS;
use super::table::Micros;

const LABEL: &str = "lockbench-wait-ms ";
const LONGEST_WAIT: Micros = MAX_LEASE_MS as Micros * 1000;

/// Why a state file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot keep the server's state in {}: {}; give a writable file with --state", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("another lock server uses {}; give each its own file with --state", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} is not a lock server's state; give another file with --state, or remove it once no lease is held",
        .0.display()
    )]
    Foreign(PathBuf),
}

/// Locked for as long as it is open.
pub struct StateFile {
    path: PathBuf,
    file: File,
    wait: Micros,
}

fn open_or_create(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(&path)?;
    // So that its name survives a power cut. Not every file system can sync a folder.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(file)
}

fn parse(text: &[u8]) -> Option<Micros> {
    if text.is_empty() {
        return Some(0);
    }
    let digits = str::from_utf8(text).ok()?.strip_prefix(LABEL)?;
    let millis: u32 = digits.trim_end().parse().ok()?;
    (millis <= MAX_LEASE_MS).then(|| Micros::from(millis) * 1000)
}

impl StateFile {
    /// A file that is not there yet means a first start.
    pub fn open(path: &Path) -> Result<Self, StateError> {
        let failed = |error| StateError::Io(path.into(), error);
        let foreign = || StateError::Foreign(path.into());
        let file = open_or_create(path).map_err(failed)?;
        if !file.metadata().map_err(failed)?.is_file() {
            return Err(foreign());
        }
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse(path.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let mut text = Vec::new();
        (&file).take(100).read_to_end(&mut text).map_err(failed)?;
        let mut state = Self {
            wait: parse(&text).ok_or_else(foreign)?,
            path: path.into(),
            file,
        };
        // A full disk shows now, and not at the first grant.
        state.set(state.wait)?;
        Ok(state)
    }

    /// How long a server that starts now must grant nothing.
    pub fn wait(&self) -> Duration {
        Duration::from_micros(self.wait)
    }

    /// Makes the wait outlast `lease`. It at least doubles, so leases that creep up cost few writes.
    pub(super) fn cover(&mut self, lease: Micros) -> Result<(), StateError> {
        if lease <= self.wait {
            return Ok(());
        }
        self.set(lease.max(2 * self.wait).min(LONGEST_WAIT))
    }

    pub(super) fn set(&mut self, wait: Micros) -> Result<(), StateError> {
        // One short write of a fixed length, so that a crash leaves the old text or the new.
        let text = format!("{LABEL}{:07}\n", wait.div_ceil(1000));
        self.file
            .write_all_at(text.as_bytes(), 0)
            .and_then(|()| self.file.sync_data())
            .map_err(|error| StateError::Io(self.path.clone(), error))?;
        self.wait = wait;
        Ok(())
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        _ = self.file.unlock();
    }
}
