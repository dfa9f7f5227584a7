//! A workload's scripts, lock names and checks, parsed once.

use std::hash::Hasher;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::given::{Given, variable_name};
use super::script::Scalar;
use super::{CheckSpec, Count, Problem, ScriptSource, Trace, Workload, ensure, suggestion};
use crate::model::{KeySpace, Operation, regex};
use crate::script::{Dice, Exact, Expression, Names, Script, Slot, Sql, Value, Variables, Verb};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Compiled {
    pub names: Names,
    /// `[variables]`, the scale and the seeds.
    pub initial: Variables,
    /// By their text.
    scripts: IndexMap<String, Script>,
    /// For each operation, if it has `locks`.
    pub locks: Vec<Option<Vec<LockName>>>,
    pub checks: Vec<Check>,
    /// For each operation.
    pub given: Vec<Given>,
    supplied: Vec<(Slot, Supplied)>,
    /// The trace, with the slot of each of its variables.
    replayed: Option<(Arc<Trace>, Vec<Slot>)>,
}

/// Whether each operation brings a variable of that name.
pub fn is_supplied(name: &str) -> bool {
    Supplied::named(name).is_some()
}

/// A variable that comes from the operation.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Supplied {
    ClientId,
    Id,
    /// By the order in which the keys were drawn.
    Key(usize),
    Amount(usize),
}

impl Supplied {
    fn named(name: &str) -> Option<Self> {
        let place = |number: &str| match number {
            "" => Some(0),
            _ => number
                .parse::<usize>()
                .ok()?
                .checked_sub(1)
                .filter(|it| *it < 1_000),
        };
        let key = name.strip_prefix("key").and_then(place).map(Self::Key);
        let amount = name
            .strip_prefix("amount")
            .and_then(place)
            .map(Self::Amount);
        match name {
            "client_id" => Some(Self::ClientId),
            "id" => Some(Self::Id),
            _ => key.or(amount),
        }
    }

    fn keys_needed(self) -> u32 {
        match self {
            Self::Key(place) | Self::Amount(place) => place as u32 + 1,
            Self::ClientId | Self::Id => 0,
        }
    }
}

/// Like "show:{show}": text, each piece perhaps followed by a variable.
#[derive(Debug, Clone, PartialEq)]
pub struct LockName(Vec<(String, Option<Slot>)>);

impl LockName {
    fn parse(text: &str, names: &mut Names) -> Self {
        let piece_pattern = regex!(r"(?s)(.*?)(?:\{:?([\w.]+)\}|$)");
        let piece = |found: regex::Captures<'_>| {
            (
                found[1].into(),
                found
                    .get(2)
                    .map(|name| names.add(&variable_name(name.as_str()))),
            )
        };
        Self(piece_pattern.captures_iter(text).map(piece).collect())
    }

    /// The lock's number, which every process gets alike, and which fits a SQL integer.
    pub fn number(&self, variables: &Variables, names: &Names) -> Result<u64, String> {
        let mut hasher = fnv::FnvHasher::default();
        for (text, slot) in &self.0 {
            hasher.write(text.as_bytes());
            match slot.map(|slot| variables.get(slot).ok_or(slot)) {
                Some(Ok(Value::Int(whole))) => {
                    hasher.write(itoa::Buffer::new().format(*whole).as_bytes())
                }
                Some(Ok(value)) => hasher.write(value.to_string().as_bytes()),
                Some(Err(slot)) => {
                    return Err(format!(
                        "`locks` needs `{}`, which is not set yet; put \\lock after the line that sets it",
                        names.name(slot)
                    ));
                }
                None => {}
            }
        }
        Ok(hasher.finish() & (u64::MAX >> 1))
    }

    fn variables(&self) -> impl Iterator<Item = Slot> {
        self.0.iter().filter_map(|(_, slot)| *slot)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub query: Sql,
    /// For a total: what each operation adds to it, if anything.
    pub changes: Option<Vec<Option<Expression>>>,
}

/// What one operation adds to the total of each check; an error if that cannot be worked out.
pub type Changes = Vec<Result<Exact, String>>;

impl Compiled {
    pub fn script(&self, source: &ScriptSource) -> Option<&Script> {
        self.scripts.get(source.text())
    }

    /// Gives `variables` the values with which `operation` begins.
    pub fn start(
        &self,
        operation: &Operation,
        client: u32,
        first_id: u64,
        tables: &KeySpace,
        variables: &mut Variables,
    ) {
        variables.reset_to(&self.initial);
        let item = |place: usize| operation.items.iter().find(|it| it.place as usize == place);
        for &(slot, supplied) in &self.supplied {
            let value = match supplied {
                Supplied::ClientId => Some(client.into()),
                Supplied::Id => Some((first_id + operation.number) as i64),
                Supplied::Key(place) => item(place).map(|it| tables.local(it.key).into()),
                Supplied::Amount(place) => item(place).map(|it| it.amount),
            };
            if let Some(value) = value {
                variables.set(slot, Value::Int(value));
            }
        }
        if let Some(((trace, slots), entry)) = self.replayed.as_ref().zip(operation.trace_entry) {
            for (slot, value) in slots.iter().zip(trace.values(entry)) {
                variables.set(*slot, value.clone());
            }
        }
    }

    /// The variables that a trace's columns may give. Its keys, and perhaps its amounts, come with
    /// the operation.
    pub(super) fn open_to_trace(&self, has_amounts: bool) -> Vec<String> {
        let is_open = |(slot, name): &(Slot, &str)| match Supplied::named(name) {
            Some(Supplied::Key(_)) => false,
            Some(Supplied::Amount(_)) if has_amounts => false,
            _ => *slot != Names::ROW_COUNT && self.initial.get(*slot).is_none(),
        };
        let open = self.names.iter().filter(is_open);
        open.map(|(_, name)| name.into()).collect()
    }

    pub(super) fn replay(&mut self, trace: &Arc<Trace>) {
        let slots = Vec::from_iter(trace.variables().map(|name| self.names.add(name)));
        self.replayed = (!slots.is_empty()).then(|| (trace.clone(), slots));
    }

    /// Whether a script or `[variables]` spells that text, so that it is not the user's data.
    pub fn has_literal(&self, text: &str) -> bool {
        let quoted = format!("'{}'", text.replace('\'', "''"));
        let given = Value::Text(text.into());
        self.scripts.keys().any(|script| script.contains(&quoted))
            || (self.names.iter()).any(|(slot, _)| self.initial.get(slot) == Some(&given))
    }

    /// Whether a script names that column where it writes its table, or reads it into a variable that
    /// it uses. The names are in lower case.
    pub fn uses(&self, table: &str, column: &str) -> bool {
        self.scripts.values().any(|script| {
            let uses = |sql: &Sql| match sql
                .effects
                .tables_written
                .iter()
                .any(|written| written == table)
            {
                true => sql.effects.mentions(column),
                false => sql.effects.mentions(table) && script.uses(sql, column, &self.names),
            };
            script.statements().any(uses)
        })
    }

    /// The variable behind a request's placeholder. None for a key, which a trace may spell as text.
    pub fn placeholder(&self, class: usize, name: &str) -> Option<Slot> {
        let slot = self.names.find(&variable_name(name))?;
        let is_key = matches!(Supplied::named(name), Some(Supplied::Key(_)));
        (!is_key || self.given[class].sets(slot, &self.names) || self.initial.get(slot).is_some())
            .then_some(slot)
    }

    pub fn has_totals(&self) -> bool {
        self.checks.iter().any(|check| check.changes.is_some())
    }

    pub fn changes(&self, class: usize, variables: &Variables) -> Changes {
        let change = |check: &Check| {
            let Some(change) = check.changes.as_ref().and_then(|all| all[class].as_ref()) else {
                return Ok(Exact::default());
            };
            let value = change.evaluate(variables, &self.names, &Dice::default())?;
            Exact::of(&value).ok_or_else(|| "its change is not a number".to_owned())
        };
        self.checks.iter().map(change).collect()
    }

    fn add_script(
        &mut self,
        source: &ScriptSource,
        workload: &Workload,
        path: &[&str],
    ) -> Result<(), Problem> {
        let script = Script::parse(source.text(), workload.syntax(), &mut self.names)
            .map_err(|it| Problem::at(path, in_script(source, it.line, &it.message)))?;
        ensure(
            script.statements().next().is_some(),
            path,
            "the script has no SQL statement; add one",
        )?;
        self.scripts.insert(source.text().into(), script);
        Ok(())
    }

    fn add_check(
        &mut self,
        name: &str,
        spec: &CheckSpec,
        workload: &Workload,
    ) -> Result<(), Problem> {
        let (field, text) = match (&spec.empty, &spec.total) {
            (Some(text), None) if spec.changes.is_empty() => ("empty", text),
            (None, Some(text)) => ("total", text),
            _ => {
                return Err(Problem::at(
                    &["check", name],
                    "write either empty = \"SELECT …\", or total = \"SELECT …\" with its changes",
                ));
            }
        };
        let path = ["check", name, field];
        let script = Script::parse(text, workload.syntax(), &mut self.names)
            .map_err(|it| Problem::at(&path, it.message))?;
        let is_query = |sql: &&Sql| script.commands.len() == 1 && sql.verb == Verb::Read;
        let query = script
            .statements()
            .find(is_query)
            .ok_or_else(|| Problem::at(&path, "it must be one SELECT"))?;
        if let Some(slot) = query.needs().find(|slot| self.initial.get(*slot).is_none()) {
            let message = format!(
                "a query knows only [variables], and `{}` is not there",
                self.names.name(slot)
            );
            return Err(Problem::at(&path, message));
        }
        let mut changes = vec![None; workload.operation.len()];
        for (operation, change) in &spec.changes {
            let path = ["check", name, "changes", operation];
            let class = find_operation(operation, workload, &path)?;
            let change = Expression::parse(&Value::from(change).to_string(), &mut self.names);
            changes[class] = Some(change.map_err(|why| Problem::at(&path, why))?);
        }
        let (name, query) = (name.into(), query.clone());
        self.checks.push(Check {
            name,
            query,
            changes: spec.total.as_ref().map(|_| changes),
        });
        Ok(())
    }

    /// The variables that an operation must be given to run `source`, if it has a script, and its
    /// `locks` and `changes`. Each comes with its line in the script, if it stands there.
    fn inputs(&self, class: usize, source: Option<&ScriptSource>) -> Vec<(Slot, Option<u32>)> {
        let locks = self.locks[class]
            .iter()
            .flatten()
            .flat_map(LockName::variables);
        let changes = self
            .checks
            .iter()
            .filter_map(|it| it.changes.as_ref()?[class].as_ref());
        let given = &self.given[class];
        let beside = locks
            .chain(changes.flat_map(Expression::variables))
            .chain(given.used.iter().copied());
        let mut script = source
            .and_then(|it| self.script(it))
            .cloned()
            .unwrap_or_default();
        let is_supplied = |slot: &Slot| self.supplied.iter().any(|(known, _)| known == slot);
        // Such as the key in 'user_:key', which a statement could do without.
        let in_strings = Vec::from_iter(script.variables().into_iter().filter(is_supplied));
        script.read_at_the_end(beside.chain(in_strings));
        let inputs = script.inputs(&self.names).into_iter();
        let ungiven = inputs.filter(|(slot, _)| {
            self.initial.get(*slot).is_none() && !given.sets(*slot, &self.names)
        });
        ungiven
            .map(|(slot, line)| (slot, Some(line).filter(|it| *it > 0)))
            .collect()
    }
}

impl From<&Scalar> for Value {
    fn from(scalar: &Scalar) -> Self {
        match scalar {
            Scalar::Bool(truth) => Self::Bool(*truth),
            Scalar::Int(whole) => Self::Int(*whole),
            Scalar::Float(number) => Self::Float(*number),
            Scalar::Text(text) => Self::Text(text.as_str().into()),
        }
    }
}

fn in_script(source: &ScriptSource, line: u32, message: &str) -> String {
    format!(
        "{}, line {line}: {message}",
        source.file().unwrap_or("its text")
    )
}

fn find_operation(name: &str, workload: &Workload, path: &[&str]) -> Result<usize, Problem> {
    workload.operation.get_index_of(name).ok_or_else(|| {
        let hint = suggestion(name, workload.operation.keys());
        Problem::at(path, format!("there is no operation `{name}`; {hint}"))
    })
}

impl Workload {
    /// Each script that may run for the operation `name`, or none, with the path of its field.
    fn sources<'a>(&'a self, name: &'a str) -> Vec<(Vec<&'a str>, Option<&'a ScriptSource>)> {
        let own = (
            vec!["operation", name, "script"],
            self.operation[name].script.as_ref(),
        );
        let replacements = self.strategy.iter().filter_map(|(label, strategy)| {
            Some((
                vec!["strategy", label, "scripts", name],
                Some(strategy.scripts.get(name)?),
            ))
        });
        [own].into_iter().chain(replacements).collect()
    }

    /// The files of its schema and its scripts, each once.
    pub fn files(&self) -> IndexSet<&str> {
        let sources = self.operation.keys().flat_map(|name| self.sources(name));
        let scripts = sources.filter_map(|(_, source)| source?.file());
        let schema = self
            .store
            .schema()
            .iter()
            .filter_map(super::SchemaEntry::file);
        schema.chain(scripts).collect()
    }

    /// Parses its scripts and checks, and gives keys to each script that asks for `:key`.
    pub(super) fn compile(&mut self) -> Result<(), Problem> {
        let mut compiled = Compiled::default();
        let seed = Scalar::Int(self.seed as i64);
        let defaults = [
            ("scale", &Scalar::Int(1)),
            ("random_seed", &seed),
            ("default_seed", &seed),
        ];
        let given = self
            .variables
            .iter()
            .map(|(name, value)| (name.as_str(), value));
        for (name, value) in defaults.into_iter().chain(given) {
            compiled.initial.set(compiled.names.add(name), value.into());
        }
        for (label, strategy) in &self.strategy {
            for name in strategy.scripts.keys() {
                find_operation(name, self, &["strategy", label, "scripts", name])?;
            }
        }
        for (name, operation) in &self.operation {
            for (path, source) in self.sources(name) {
                source.map_or(Ok(()), |it| compiled.add_script(it, self, &path))?;
            }
            let parse = |text: &String| LockName::parse(text, &mut compiled.names);
            let locks = operation
                .locks
                .as_ref()
                .map(|it| it.all().iter().map(parse).collect());
            compiled.locks.push(locks);
            compiled
                .given
                .push(Given::of(name, operation, self, &mut compiled.names)?);
        }
        for (name, spec) in &self.check {
            compiled.add_check(name, spec, self)?;
        }
        let ungiven = compiled.names.iter().filter(|(slot, _)| {
            compiled.initial.get(*slot).is_none() && !compiled.names.is_doubtful(*slot)
        });
        compiled.supplied = ungiven
            .filter_map(|(slot, name)| Some((slot, Supplied::named(name)?)))
            .collect();
        let replays = self.tables().any(|(_, keys)| keys.file.is_some());
        for class in 0..self.operation.len() {
            let sources = self.sources(self.operation.get_index(class).expect("it is counted").0);
            let inputs = sources
                .iter()
                .flat_map(|(_, source)| compiled.inputs(class, *source));
            let supplied =
                inputs.filter_map(|(slot, _)| Supplied::named(compiled.names.name(slot)));
            let keys = supplied
                .map(Supplied::keys_needed)
                .fold(replays.into(), u32::max);
            let operation = &mut self.operation[class];
            if operation.is_own_code() && keys > 0 {
                operation.keys.get_or_insert(Count::Exactly(keys));
            }
        }
        self.compiled = Arc::new(compiled);
        Ok(())
    }

    /// Refuses a variable that nothing sets.
    pub(super) fn check_variables(&self) -> Result<(), Problem> {
        let names = &self.compiled.names;
        for (class, (name, operation)) in self.operation.iter().enumerate() {
            let [_, most_keys] = self.keys_of(operation);
            let replays = self.replaying_step(operation).is_some();
            let columns = self.compiled.replayed.as_ref().filter(|_| replays);
            let is_unset = |(slot, _): &(Slot, _)| {
                let supplied = Supplied::named(names.name(*slot));
                supplied.is_none_or(|it| it.keys_needed() > most_keys)
                    && !columns.is_some_and(|(_, slots)| slots.contains(slot))
            };
            for (path, source) in self.sources(name) {
                let Some((slot, line)) = self
                    .compiled
                    .inputs(class, source)
                    .into_iter()
                    .find(is_unset)
                else {
                    continue;
                };
                if self.has_requests() {
                    let cure = format!(
                        "`{}` has no value; give it one with `draw`, `capture` or [variables]",
                        names.name(slot)
                    );
                    return Err(Problem::at(&path[..2], cure));
                }
                let mut unset = names.unset(slot);
                if replays {
                    unset += ", or name a column of the trace so";
                }
                return Err(match source.zip(line) {
                    Some((source, line)) => Problem::at(&path, in_script(source, line, &unset)),
                    None => Problem::at(
                        &path,
                        format!("for `locks` or a check's `changes`, {unset}"),
                    ),
                });
            }
        }
        Ok(())
    }
}
