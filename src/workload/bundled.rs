//! The files of `workloads/`, compiled into the program.

use std::path::Path;

use include_dir::{Dir, include_dir};

static FOLDER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/workloads");

fn files() -> impl Iterator<Item = &'static include_dir::File<'static>> {
    FOLDER.files().chain(FOLDER.dirs().flat_map(Dir::files))
}

/// Each workload's name and text.
pub fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    files().filter_map(|file| {
        Some((
            file.path().to_str()?.strip_suffix(".toml")?,
            file.contents_utf8()?,
        ))
    })
}

/// The workload called `name`, which may also be spelt as its path in the repository.
pub fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let name = name.strip_prefix("workloads/").unwrap_or(name);
    let name = name.strip_suffix(".toml").unwrap_or(name);
    all().find(|(bundled, _)| *bundled == name)
}

/// The file at `path` below `workloads/`.
pub fn file(path: &Path) -> Option<&'static [u8]> {
    Some(FOLDER.get_file(path)?.contents())
}

/// A workload's opening comment line.
pub fn summary(text: &str) -> &str {
    text.lines()
        .next()
        .unwrap_or_default()
        .trim_start_matches(['#', ' '])
}
