//! Finding a server's program.

use std::env;
use std::path::PathBuf;

use crate::model::Error;

/// Where distributions put servers that are not on an ordinary user's `PATH`.
const USUAL_FOLDERS: [&str; 6] = [
    "/usr/sbin",
    "/usr/local/sbin",
    "/usr/libexec",
    "/usr/local/mysql/bin",
    "/opt/homebrew/bin",
    "/opt/homebrew/opt/mysql@8.4/bin",
];

pub struct Program {
    /// Any one of these will do.
    pub names: &'static [&'static str],
    /// The commands that install it.
    pub install: &'static str,
}

impl Program {
    /// `folders` are searched after `PATH` and the usual ones.
    pub fn find(&self, folders: impl IntoIterator<Item = PathBuf>) -> Result<PathBuf, Error> {
        find_program(self.names, folders).ok_or_else(|| {
            Error::Server(format!(
                "{} is not on PATH. Install it ({}), or give the URL of a running server",
                self.names.join(" or "),
                self.install
            ))
        })
    }
}

/// The first of `names` in the earliest folder that has one.
pub fn find_program(names: &[&str], last: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path)
        .chain(USUAL_FOLDERS.map(PathBuf::from))
        .chain(last);
    folders.find_map(|folder| {
        names
            .iter()
            .find_map(|name| which::which(std::path::absolute(folder.join(name)).ok()?).ok())
    })
}
