//! Stand-ins for the SQL servers' programs, which make a data folder once and then copy it.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lockbench::unstable::find_program;
use nix::unistd::{Uid, User};

use crate::common::remove_at_exit;
use crate::lab::{installed, system};

const SCRIPT: &str = include_str!("../programs/initialise-once.sh");

/// Each installed program, and its wrapper.
static WRAPPERS: LazyLock<Vec<(PathBuf, PathBuf)>> = LazyLock::new(|| {
    let home = tempfile::tempdir().unwrap().keep();
    remove_at_exit(&home);
    set_readable(&home);
    // PostgreSQL's user may be unable to read the checkout.
    write_program(&home.join("initialise-once.sh"), SCRIPT);
    let found = ["mysql", "postgres"]
        .into_iter()
        .filter(|name| system(name).program().is_ok())
        .flat_map(|name| installed(name).into_iter().map(move |path| (name, path)));
    let wrap = |(number, (name, program)): (usize, (&str, PathBuf))| {
        let wrapper = wrap(name, &program, &home.join(number.to_string()));
        (program, wrapper)
    };
    found.enumerate().map(wrap).collect()
});

/// The wrapper of `program`, or the program itself if it has none.
pub fn wrapped(program: PathBuf) -> PathBuf {
    let found = WRAPPERS.iter().find(|(real, _)| *real == program);
    found.map_or(program, |(_, wrapper)| wrapper.clone())
}

/// A `PATH` on which lockbench finds the wrappers of its throw-away servers.
pub fn search_path() -> OsString {
    let path = std::env::var_os("PATH").unwrap();
    let first = WRAPPERS
        .iter()
        .map(|(_, wrapper)| wrapper.parent().unwrap().to_owned());
    std::env::join_paths(first.chain(std::env::split_paths(&path))).unwrap()
}

/// lockbench looks for the installer beside the server, so both go in `folder`.
fn wrap(name: &str, program: &Path, folder: &Path) -> PathBuf {
    let templates = folder.join("templates");
    fs::create_dir_all(&templates).unwrap();
    set_readable(folder);
    let program = program.canonicalize().unwrap();
    let (server, installer) = if name == "postgres" {
        if Uid::effective().is_root() {
            let user = |name| User::from_name(name).unwrap();
            let owner = user("postgres").or(user("nobody")).unwrap();
            chown(&templates, Some(owner.uid.as_raw()), None).unwrap();
        }
        ("postgres", Some(program.with_file_name("initdb")))
    } else {
        let beside = [program.with_file_name(""), program.with_file_name("../bin")];
        let names = ["mariadb-install-db", "mysql_install_db"];
        ("mysqld", find_program(&names, beside))
    };
    let script = folder.with_file_name("initialise-once.sh");
    let write = |wrapper: &Path, real: &Path| {
        let words = [&script, &templates, real].map(|path| path.to_str().unwrap());
        let call = shlex::try_join(words).unwrap();
        write_program(wrapper, &format!("#!/bin/sh\nexec {call} \"$@\"\n"));
    };
    if let Some(installer) = installer {
        write(&folder.join(installer.file_name().unwrap()), &installer);
    }
    write(&folder.join(server), &program);
    folder.join(server)
}

pub fn write_program(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    set_readable(path);
}

fn set_readable(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}
