//! Temporary folders that a killed run does not leave for good.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "lockbench-temporary-";
/// Whoever uses the folder holds a shared lock on this file.
const MARKER: &str = "made-by-lockbench";

/// Private to this user, and removed when its last user drops it.
pub struct Folder {
    path: PathBuf,
    marker: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        Self::shared(&format!("{:016x}", rand::random::<u64>()))
    }

    /// The same folder for all who give that name.
    pub fn shared(name: &str) -> io::Result<Self> {
        let path = std::path::absolute(std::env::temp_dir().join(format!("{PREFIX}{name}")))?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        if fs::symlink_metadata(&path)?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::other(format!(
                "{} belongs to another user",
                path.display()
            )));
        }
        let marker = File::options()
            .create(true)
            .append(true)
            .open(path.join(MARKER))?;
        marker.lock_shared()?;
        // Until it has a length, nobody takes it for abandoned.
        marker.set_len(1)?;
        Ok(Self { path, marker })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folders of runs that were killed outright.
    pub fn abandoned() -> Vec<PathBuf> {
        let entries = fs::read_dir(std::env::temp_dir())
            .into_iter()
            .flatten()
            .flatten();
        let named = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
            .map(|entry| entry.path());
        let is_free = |marker: File| {
            marker.metadata().is_ok_and(|marker| marker.len() == 1) && marker.try_lock().is_ok()
        };
        named
            .filter(|folder| File::open(folder.join(MARKER)).is_ok_and(is_free))
            .collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.marker.unlock().is_ok() && self.marker.try_lock().is_ok() {
            // What is left is found again by `abandoned`.
            _ = fs::remove_dir_all(&self.path);
        }
    }
}
