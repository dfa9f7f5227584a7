//! What one strategy makes of each script.

use std::collections::BTreeSet;
use std::sync::RwLock;

use crate::backend::{LockKind, LockStatements};
use crate::script::{Action, Script, Sql, Verb, with_isolation};
use crate::strategy::schemes::{Lines, REPEATS_WORK, RowLock, ScriptChange, Wait};
use crate::workload::{ErrorAction, Isolation, Refusal, ScriptSource, StrategySpec, Workload};

#[derive(Clone)]
pub struct Scripts {
    /// One for each operation.
    pub programs: Vec<Program>,
    pub isolation: Option<Isolation>,
    pub change: ScriptChange,
}

#[derive(Clone)]
pub struct Program {
    pub operation: String,
    pub source: ScriptSource,
    pub script: Script,
    /// For each command: its `SELECT` with the row lock added.
    pub locked: Vec<Option<Sql>>,
    /// Whether it is put into one transaction.
    pub is_wrapped: bool,
    pub takes_lock: bool,
    /// Whether it says where, with `\lock`.
    pub places_lock: bool,
    /// Whether it takes locks of the session itself, which it cannot free if it ends early.
    pub takes_session_locks: bool,
    /// By code, in capitals.
    pub on_error: Vec<(String, ErrorAction)>,
}

impl Program {
    /// "book.sql:4"
    pub fn place(&self, line: u32) -> String {
        self.source.place(&self.operation, line)
    }
}

/// Each operation's lines that the server has refused to lock, such as those with an aggregate.
#[derive(Default)]
pub struct Unlockable(RwLock<BTreeSet<(usize, u32)>>);

impl Unlockable {
    pub fn add(&self, class: usize, line: u32) {
        self.0
            .write()
            .expect("no holder panics")
            .insert((class, line));
    }

    pub fn has(&self, class: usize, line: u32) -> bool {
        self.0
            .read()
            .expect("no holder panics")
            .contains(&(class, line))
    }

    pub fn all(&self) -> BTreeSet<(usize, u32)> {
        self.0.read().expect("no holder panics").clone()
    }
}

impl Scripts {
    pub fn new(
        change: ScriptChange,
        lock: Option<&dyn LockKind>,
        label: &str,
        spec: &StrategySpec,
        workload: &Workload,
    ) -> Result<Self, Refusal> {
        if spec.is_fenced() {
            return Err((
                "fencing",
                "a script's writes carry no token; remove this, or check a version in the script"
                    .into(),
            ));
        }
        let level = change.level(spec)?;
        let wraps = !matches!(change, ScriptChange::Nothing)
            || lock.is_some_and(|it| it.ends_with_commit(spec));
        let mut programs = Vec::new();
        for (name, operation) in &workload.operation {
            let source = workload
                .script_of(label, name)
                .expect("all operations are scripts");
            let script = workload
                .compiled
                .script(source)
                .ok_or(("scripts", "they were not read".into()))?;
            let has_keys = !operation.steps().is_empty();
            if spec.max_waiters.is_some() && !has_keys {
                return Err((
                    "max_waiters",
                    format!("it counts the waiters of a key, and {name} has no :key; remove this"),
                ));
            }

            programs.push(Program {
                operation: name.clone(),
                source: source.clone(),
                locked: script.commands.iter().map(|_| None).collect(),
                is_wrapped: wraps && !script.statements().any(|sql| sql.verb == Verb::Begin),
                takes_lock: lock.is_some() && operation.takes_lock(spec),
                places_lock: script.has(|it| *it == Action::Lock),
                takes_session_locks: script
                    .statements()
                    .any(|sql| sql.effects.takes_session_lock),
                on_error: operation
                    .on_error
                    .iter()
                    .map(|(code, it)| (code.to_uppercase(), *it))
                    .collect(),
                script: at_level(script, level),
            });
        }
        if lock.is_some() && !programs.iter().any(|it| it.takes_lock) {
            return Err(("use", "no operation says what to lock; add one like locks = [\"show:{show}\"], where `show` is a variable of its script".into()));
        }
        if let ScriptChange::RowLock(options) = &change {
            add_row_locks(&mut programs, options)?;
        }
        let isolation = level.or(workload.store.isolation);
        Ok(Self {
            programs,
            isolation,
            change,
        })
    }

    /// Whether a row that is locked already is a reason to try again.
    pub fn polls_rows(&self) -> bool {
        matches!(&self.change, ScriptChange::RowLock(it) if it.wait != Wait::Block)
    }

    pub fn caveat(&self) -> Option<String> {
        (self.isolation == Some(Isolation::Serializable)).then(|| REPEATS_WORK.into())
    }

    /// Where it adds a row lock; none if it is not `row-lock`.
    pub fn locked_lines(&self) -> Option<Vec<String>> {
        let each = self.programs.iter().flat_map(|program| {
            program
                .locked
                .iter()
                .flatten()
                .map(|sql| program.place(sql.line))
        });
        matches!(self.change, ScriptChange::RowLock(_)).then(|| each.collect())
    }

    /// What its clients send, for people to read, with what takes and frees the outside lock in place.
    pub fn statements(&self, lock: &LockStatements) -> Vec<String> {
        let level = self.isolation.map(|level| format!("-- at {}", level.sql()));
        let mut all = Vec::from_iter(level);
        for program in &self.programs {
            let none = LockStatements::default();
            let LockStatements { take, free } = if program.takes_lock { lock } else { &none };
            let commands = &program.script.commands;
            all.extend(take.iter().filter(|_| !program.places_lock).cloned());
            let mut begin = program.is_wrapped.then(|| "BEGIN".to_owned());
            let mut is_held = !program.places_lock;
            for (place, command) in commands.iter().enumerate() {
                match &command.action {
                    Action::Sql(sql) => {
                        let text = &program.locked[place].as_ref().unwrap_or(sql).text;
                        all.extend(begin.take());
                        all.push(format!("{text} -- {}", program.place(sql.line)));
                    }
                    Action::Lock => {
                        all.extend_from_slice(take);
                        is_held = true;
                    }
                    // The transaction that a strategy adds ends first.
                    Action::Unlock if program.is_wrapped && place + 1 == commands.len() => {}
                    Action::Unlock => {
                        all.extend_from_slice(free);
                        is_held = false;
                    }
                    _ => {}
                }
            }
            all.extend(program.is_wrapped.then(|| "COMMIT".into()));
            all.extend(free.iter().filter(|_| is_held).cloned());
        }
        all
    }
}

/// The script, with `level` in place of any that it sets itself.
fn at_level(script: &Script, level: Option<Isolation>) -> Script {
    let mut script = script.clone();
    for command in &mut script.commands {
        if let (Action::Sql(sql), Some(level)) = (&mut command.action, level)
            && matches!(sql.verb, Verb::Begin | Verb::Setting)
            && let Some(text) = with_isolation(&sql.text, level.sql(), sql.syntax)
        {
            *sql = Sql::verbatim(text, sql.syntax);
            sql.line = command.line;
        }
    }
    script
}

fn add_row_locks(programs: &mut [Program], options: &RowLock) -> Result<(), Refusal> {
    if options.tables.is_some() {
        return Err((
            "tables",
            "it is for a service; for a script, name the SELECTs with lines = [N]".into(),
        ));
    }
    let wanted: Vec<(Option<&String>, u32)> = match &options.lines {
        None => Vec::new(),
        Some(Lines::InAny(lines)) => lines.iter().map(|line| (None, *line)).collect(),
        Some(Lines::ByOperation(all)) => all
            .iter()
            .flat_map(|(name, lines)| lines.iter().map(move |line| (Some(name), *line)))
            .collect(),
    };
    let mut missing = wanted.clone();
    for program in programs {
        let written = BTreeSet::from_iter(
            program
                .script
                .statements()
                .flat_map(|sql| &sql.effects.tables_written),
        );
        for (command, locked) in program.script.commands.iter().zip(&mut program.locked) {
            let Action::Sql(sql) = &command.action else {
                continue;
            };
            let lines = sql.line..sql.line + sql.text.lines().count() as u32;
            let means_it = |(name, line): &(Option<&String>, u32)| {
                name.is_none_or(|it| *it == program.operation) && lines.contains(line)
            };
            let is_wanted = match options.lines {
                Some(_) => wanted.iter().any(means_it),
                None => sql
                    .effects
                    .tables_read
                    .iter()
                    .any(|table| written.contains(table)),
            };
            if is_wanted && sql.is_plain_select() {
                missing.retain(|it| !means_it(it));
                *locked = Some(sql.with(&options.clause()));
            }
        }
    }
    match missing.first() {
        Some((_, line)) => Err((
            "lines",
            format!(
                "line {line} holds no SELECT of a table that takes no lock yet; name one that does"
            ),
        )),
        None => Ok(()),
    }
}
