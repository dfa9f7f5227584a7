//! `lockbench init`: writes out a bundled workload, or a new one around the user's own scripts or application.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::args::{InitArgs, SqlStore, WeightedScript};
use super::init_service::{self, Secrets};
use super::output::note;
use crate::import::curl;
use crate::model::Error;
use crate::script::{Names, Script, Syntax};
use crate::workload::{Source, bundled, is_supplied, suggestion};

/// A dump names its maker within this much.
const HEAD_BYTES: u64 = 64 << 10;
/// Enough for `compare` to show a halving, where trials differ by a quarter.
const TRIALS: usize = 8;

pub fn init(args: &InitArgs) -> Result<(), Error> {
    match args.script.is_empty() && args.curl.is_empty() {
        true => copy_bundled(args.name.as_deref().unwrap_or("flash-sale"), args),
        false => wrap_own_code(args),
    }
}

fn copy_bundled(name: &str, args: &InitArgs) -> Result<(), Error> {
    let (name, text) = bundled::find(name).ok_or_else(|| {
        let hint = match Path::new(name).is_file() {
            true => format!("for a script of your own, write --script {name}"),
            false => suggestion(name, bundled::all().map(|(name, _)| name)),
        };
        Error::Input(format!("there is no bundled workload `{name}`; {hint}"))
    })?;
    let own_name = || format!("{}.toml", name.rsplit('/').next().unwrap_or(name)).into();
    let path = args.out.clone().unwrap_or_else(own_name);
    let mut files = vec![(path.clone(), text.as_bytes())];
    for file in Source::open_bundled(name, text).load()?.files() {
        let bytes = bundled::file(&Path::new(name).with_file_name(file));
        let copy = bytes.map(|bytes| (path.with_file_name(file), bytes));
        // Two workloads may share a script.
        files.extend(copy.filter(|(path, bytes)| !fs::read(path).is_ok_and(|it| it == *bytes)));
    }
    write_new(&files)?;
    let written = Vec::from_iter(files.iter().map(|(path, _)| path.display().to_string()));
    note(format!(
        "Wrote {}. Edit {}, and then: lockbench run {}",
        written.join(", "),
        if files.len() == 1 { "it" } else { "them" },
        as_argument(&path)
    ));
    Ok(())
}

/// Writes none of them if one is there already.
fn write_new(files: &[(PathBuf, &[u8])]) -> Result<(), Error> {
    if let Some((path, _)) = files
        .iter()
        .find(|(path, _)| path.symlink_metadata().is_ok())
    {
        return Err(Error::Input(format!(
            "{} is there already; move it, or name another place with --out",
            path.display()
        )));
    }
    for (path, bytes) in files {
        let written = fs::create_dir_all(folder_of(path))
            .and_then(|()| File::create_new(path)?.write_all(bytes));
        written.map_err(|error| unwritable(path, &error))?;
    }
    Ok(())
}

fn wrap_own_code(args: &InitArgs) -> Result<(), Error> {
    let mut heads = String::new();
    for file in &args.schema {
        heads += &String::from_utf8_lossy(&read(file, HEAD_BYTES)?);
    }
    let store = args.store.or_else(|| store_of(&heads)).ok_or_else(|| {
        Error::Input(
            "no dump says which database this is for; add --store postgres or --store mysql".into(),
        )
    })?;
    let (mut operations, mut needed) = (IndexMap::new(), IndexSet::new());
    let (files, mut secrets, mut requests) = (
        [&args.script[..], &args.curl].concat(),
        Secrets::default(),
        String::new(),
    );
    for script in &files {
        if args.curl.is_empty() {
            needed.extend(inputs_of(&script.file, store)?);
        }
        let stem = name_of(&script.file);
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut names = [stem.clone()].into_iter().chain(numbered);
        let name = names.find(|name| !operations.contains_key(name));
        let name = name.expect("the numbers do not end");
        if !args.curl.is_empty() {
            let (file, bytes) = (
                script.file.display().to_string(),
                read(&script.file, Script::MOST_BYTES)?,
            );
            let text = String::from_utf8(bytes)
                .map_err(|_| "it is not UTF-8 text; save it as UTF-8".to_owned());
            let commands = text
                .and_then(|text| curl::requests(&text))
                .map_err(|why| Error::Input(format!("{file}: {why}")))?;
            let weight = script
                .weight
                .map(|weight| format!("]\nweight = {weight}\n"));
            requests += &init_service::operation(&key(&name), &file, commands, &mut secrets)
                .replacen("]\n", weight.as_deref().unwrap_or("]\n"), 1);
        }
        operations.insert(name, script);
    }
    let own_name = || format!("{}.toml", name_of(&files[0].file)).into();
    let path = args.out.clone().unwrap_or_else(own_name);
    let folder = fs::create_dir_all(folder_of(&path))
        .and_then(|()| folder_of(&path).canonicalize())
        .map_err(|error| unwritable(&path, &error))?;
    let draft = Draft {
        store,
        schema: &args.schema,
        operations,
        needed,
        folder,
        command: &args.command,
        requests,
    };
    if args
        .command
        .iter()
        .any(|word| crate::model::redact(word) != *word)
    {
        return Err(Error::Input("the command has a password in it, which would be saved; let the application read it from the environment".into()));
    }
    write_new(&[(path.clone(), draft.text().as_bytes())])?;
    note(format!("Wrote {}.", path.display()));
    for advice in secrets.advice().chain(draft.advice()) {
        note(advice);
    }
    let server = match args.schema.is_empty() {
        true => format!(" --{} URL", store.name()),
        false => String::new(),
    };
    note(format!(
        "Then: lockbench {} {}{server}",
        if args.curl.is_empty() || args.schema.is_empty() {
            "run"
        } else {
            "verify"
        },
        as_argument(&path)
    ));
    Ok(())
}

/// By a dump's first lines, or else by words that only one of the two has.
fn store_of(schema: &str) -> Option<SqlStore> {
    let schema = schema.to_lowercase();
    let has = |words: &str| words.split('|').any(|word| schema.contains(word));
    let signs = [
        (
            "-- postgresql database dump",
            "-- mysql dump|-- mariadb dump",
        ),
        (
            "pg_catalog|generate_series|bigserial|timestamptz|jsonb|as identity",
            "auto_increment|innodb|/*!",
        ),
    ];
    signs
        .into_iter()
        .find_map(|(postgres, mysql)| match (has(postgres), has(mysql)) {
            (true, false) => Some(SqlStore::Postgres),
            (false, true) => Some(SqlStore::Mysql),
            _ => None,
        })
}

/// The variables that the script reads, and does not set.
fn inputs_of(file: &Path, store: SqlStore) -> Result<Vec<String>, Error> {
    let refuse = |why: &str| Error::Input(format!("{}{why}", file.display()));
    let bytes = read(file, Script::MOST_BYTES + 1)?;
    if bytes.len() as u64 > Script::MOST_BYTES {
        return Err(refuse(
            " is past the limit of 1 MiB for a script; give a dump with --schema",
        ));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| refuse(" is not UTF-8 text; save it as UTF-8"))?;
    let syntax = match store {
        SqlStore::Postgres => Syntax::Postgres,
        SqlStore::Mysql => Syntax::MySql,
    };
    let mut names = Names::default();
    let script = Script::parse(&text, syntax, &mut names)
        .map_err(|it| refuse(&format!(", line {}: {}", it.line, it.message)))?;
    if script.statements().next().is_none() {
        return Err(refuse(" has no SQL statement; add one"));
    }
    let inputs = script.inputs(&names).into_iter();
    Ok(inputs.map(|(slot, _)| names.name(slot).into()).collect())
}

struct Draft<'a> {
    store: SqlStore,
    schema: &'a [PathBuf],
    operations: IndexMap<String, &'a WeightedScript>,
    needed: IndexSet<String>,
    /// Where the workload's file will lie.
    folder: PathBuf,
    /// For an application: its command, and the TOML of its operations.
    command: &'a [String],
    requests: String,
}

impl Draft<'_> {
    fn placeholders(&self) -> Vec<&str> {
        let names = self.needed.iter().map(String::as_str);
        names
            .filter(|name| !is_supplied(name) && !["random_seed", "default_seed"].contains(name))
            .collect()
    }

    fn advice(&self) -> Vec<String> {
        let placeholders = self.placeholders();
        let variables = (!placeholders.is_empty()).then(|| {
            format!(
                "Give [variables] their values; each is 1 for now: {}.",
                placeholders.join(", ")
            )
        });
        let existing = self.schema.is_empty().then(|| {
            "With no --schema it runs on the tables that your database has, and changes them."
                .into()
        });
        let checks =
            "Add a [check.NAME] for each rule of your data; with none, only speed is ranked.";
        let real = (!self.command.is_empty()).then(|| "Your application will get hundreds of real requests, so turn off its mail and payments. With no `draw`, they are all equal; the file shows how to add one.".into());
        let all = variables.into_iter().chain(existing).chain(real);
        all.chain([checks.into()]).collect()
    }

    fn text(&self) -> String {
        let (kind, subject) = (
            self.store.name(),
            if self.command.is_empty() {
                "transaction"
            } else {
                "application"
            },
        );
        let schema = Vec::from_iter(self.schema.iter().map(|file| self.path_to(file)));
        let data = match schema.is_empty() {
            true => format!(
                "# The operations change the tables at --{kind} URL, and nothing is reset. For a database\n\
                 # of the run's own, write schema = [\"dump.sql\"] in place of this. An entry\n\
                 # may also be {{ command = [\"python3\", \"manage.py\", \"migrate\"] }}.\n\
                 existing = true"
            ),
            false => format!(
                "# Loaded in order, into a database of the run's own. Every trial starts from that data.\n\
                 schema = [{}]",
                schema.join(", ")
            ),
        };
        let mut text = format!(
            "# Your own {subject}: as it is written, and beside two ways to guard it.\n\n\
             [store]\nkind = \"{kind}\"\n{data}\n"
        );
        let placeholders = self.placeholders();
        if !placeholders.is_empty() {
            text += "\n[variables]   # the scripts need these; each 1 is a placeholder\n";
            text.extend(placeholders.iter().map(|it| format!("{} = 1\n", key(it))));
        }
        if self.needed.contains("key") {
            text += "\n[keys]\ncount = 10_000   # :key is drawn from 0 to one less than this\n";
        }
        if !self.command.is_empty() {
            // The command was typed for this folder.
            let is_elsewhere = std::env::current_dir()
                .and_then(|here| here.canonicalize())
                .is_ok_and(|here| here != self.folder);
            text += &init_service::service(
                self.command,
                is_elsewhere.then(|| self.path_to(Path::new("."))),
            );
            text += &self.requests;
        }
        for (name, script) in self.operations.iter().filter(|_| self.command.is_empty()) {
            let file = self.path_to(&script.file);
            text += &format!("\n[operation.{}]\nscript = {file}\n", key(name));
            text.extend(script.weight.map(|weight| format!("weight = {weight}\n")));
            text += "# locks = [\"show:{show}\"]   # for an outside lock; {show} is a variable of the script\n";
        }
        let lock = match self.store {
            SqlStore::Postgres => "advisory-lock",
            SqlStore::Mysql => "get-lock",
        };
        text + &format!(
            r#"
# With no check, only speed is ranked. This one must find no rows after each trial.
# [check.no-seat-twice]
# empty = "SELECT show_id, seat FROM tickets GROUP BY show_id, seat HAVING count(*) > 1"

[load]
clients = 16
deadline = "3s"
warmup = "500ms"
duration = "1500ms"
trials = {TRIALS}   # with fewer, `compare` can miss a halving on a noisy machine

[strategy.as-written]     # your {subject} as it stands
[strategy.row-lock]       # adds FOR UPDATE to each SELECT of a table that it writes
[strategy.serializable]   # runs it at that level, and retries

# These need `locks`.
# [strategy.{lock}]
# [strategy.redis-lock]
"#
        )
    }

    /// In quotes. It is relative, so that the files can move together, unless they share no folder.
    fn path_to(&self, file: &Path) -> String {
        let folder = folder_of(file).canonicalize();
        let folder = folder.unwrap_or_else(|_| folder_of(file).into());
        let pairs = folder.components().zip(self.folder.components());
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let up = self.folder.components().skip(shared);
        let way: PathBuf = match shared {
            0 | 1 => folder,
            _ => up
                .map(|_| Component::ParentDir)
                .chain(folder.components().skip(shared))
                .collect(),
        };
        let path = way.join(file.file_name().unwrap_or_default());
        toml::Value::from(&*path.to_string_lossy()).to_string()
    }
}

/// Short enough for an operation's name, with room for a number.
fn name_of(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    format!("{stem:.60}").replace(|it: char| !it.is_alphanumeric() && it != '_', "-")
}

/// A name of letters, digits, `_` and `-`, as TOML takes it.
fn key(name: &str) -> String {
    match name.is_ascii() {
        true => name.into(),
        false => format!("\"{name}\""),
    }
}

fn as_argument(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map_or_else(|_| path.to_string(), String::from)
}

fn folder_of(file: &Path) -> &Path {
    let parent = file.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn read(file: &Path, most: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|it| it.take(most).read_to_end(&mut bytes))
        .map_err(|error| Error::Input(format!("cannot read {}: {error}", file.display())))?;
    Ok(bytes)
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::Input(format!(
        "cannot write {}: {error}; name another file with --out",
        path.display()
    ))
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::TRIALS;
    use crate::analysis::compare::{Rules, Status, compare};
    use crate::analysis::fixtures::{Kind, mixed, unconcluded};
    use crate::workload::{Stream, stream};

    #[test]
    fn its_trials_show_a_halving_of_one_strategy_on_a_noisy_machine() {
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let mut cell = |label, speed: f64| {
            let trials = (0..TRIALS).map(|_| {
                let speed = speed * random.random_range(-0.39..0.39_f64).exp();
                vec![Kind::new("add", (1000.0 * speed) as u64, 10.0 / speed)]
            });
            mixed(label, trials)
        };
        let rules = Rules {
            tolerance: 0.1,
            ..Rules::default()
        };
        let (mut false_alarms, mut caught) = (0, 0);
        // A run is slow to make, so each is the baseline of the next.
        let mut old = unconcluded(["a", "b", "c"].map(|label| cell(label, 1.0)).into());
        for _ in 0..40 {
            let new = unconcluded(["a", "b", "c"].map(|label| cell(label, 1.0)).into());
            let mut halved = new.clone();
            halved.cells[0] = cell("a", 0.5);
            let fails = |new| compare(&old, new, &rules).unwrap().status == Status::Regression;
            false_alarms += u32::from(fails(&new));
            caught += u32::from(fails(&halved));
            old = new;
        }
        assert!(false_alarms <= 2 && caught >= 39, "{false_alarms} {caught}");
    }
}
