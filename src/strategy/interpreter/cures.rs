//! Writes a cure into a script, at the steps that a witness shows to be at fault.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::Scripts;
use super::editor::Editor;
use crate::backend::sandbox::TableShape;
use crate::races::Lead;
use crate::results::race::Change;
use crate::script::{StatementKind, Syntax, Verb, with_isolation};
use crate::strategy::StrategyConfig;
use crate::strategy::subject::{Candidate, Remedy};
use crate::workload::Isolation;

/// One way to deal with one fault.
#[derive(Clone, Copy)]
enum Form {
    LockRead,
    LockParent,
    /// On the values that the read names, or on its whole table.
    NamedLock {
        by_value: bool,
    },
    UniqueIndex,
    Level(Isolation),
    WeakerLock,
    LockFirst,
}

struct Writer<'a> {
    scripts: &'a Scripts,
    tables: &'a [TableShape],
    syntax: Syntax,
    /// By operation.
    editors: BTreeMap<usize, Editor>,
    changes: Vec<Change>,
    setup: Vec<String>,
}

pub fn cure(
    scripts: &Scripts,
    strategy: &StrategyConfig,
    remedy: Remedy,
    faults: &[(Lead, usize)],
    tables: &[TableShape],
) -> Option<Candidate> {
    let syntax = strategy.workload.syntax();
    let (editors, changes, setup) = Default::default();
    let mut writer = Writer {
        scripts,
        tables,
        syntax,
        editors,
        changes,
        setup,
    };
    let named = [true, false].map(|by_value| Form::NamedLock { by_value });
    let forms = match remedy {
        Remedy::RowLock => [&[Form::LockRead, Form::LockParent][..], &named].concat(),
        Remedy::NamedLock => named.into(),
        Remedy::UniqueIndex => [
            &[Form::UniqueIndex, Form::LockRead, Form::LockParent][..],
            &named,
        ]
        .concat(),
        Remedy::Level(level) => vec![Form::Level(level)],
        Remedy::WeakerLock => vec![Form::WeakerLock],
        Remedy::LockFirst => vec![Form::LockFirst],
    };
    for (lead, failed) in faults {
        // A form that does not fit changes nothing, and is not counted.
        let mut fitting = forms
            .iter()
            .filter(|form| Writer::new_like(&writer).apply(**form, lead).is_some());
        match fitting.nth(*failed) {
            // It no longer fits a statement that has got it for another fault.
            Some(form) => _ = writer.apply(*form, lead),
            None if matches!(remedy, Remedy::WeakerLock | Remedy::LockFirst) && *failed == 0 => {}
            None => return None,
        }
    }
    if writer.changes.is_empty() || (remedy == Remedy::UniqueIndex && writer.setup.is_empty()) {
        return None;
    }
    let spec = strategy.spec();
    let mut fields = Table::from_iter([("use".into(), "as-written".into())]);
    let inline = |text: String| Value::from(Table::from_iter([("text".into(), text.into())]));
    let mut sources = Table::from_iter(
        spec.scripts
            .iter()
            .map(|(name, source)| (name.clone(), inline(source.text().into()))),
    );
    let changed = writer.editors.iter();
    sources.extend(changed.map(|(operation, editor)| {
        (
            scripts.programs[*operation].operation.clone(),
            inline(editor.text()),
        )
    }));
    fields.insert("scripts".into(), sources.into());
    let level = spec.isolation.map(|own| {
        if let Remedy::Level(level) = remedy {
            level
        } else {
            own
        }
    });
    fields.extend(level.map(|level| {
        (
            "isolation".into(),
            Value::try_from(level).expect("it is TOML"),
        )
    }));
    let setup = Vec::from_iter(spec.setup.iter().cloned().chain(writer.setup));
    fields.extend((!setup.is_empty()).then(|| ("setup".into(), setup.into())));
    Some(Candidate {
        changes: writer.changes,
        strategy: fields,
    })
}

impl<'a> Writer<'a> {
    fn new_like(other: &Self) -> Self {
        let (editors, changes, setup) = Default::default();
        Self {
            editors,
            changes,
            setup,
            ..*other
        }
    }

    fn editor(&mut self, operation: usize) -> &mut Editor {
        let text = self.scripts.programs[operation].source.text();
        self.editors
            .entry(operation)
            .or_insert_with(|| Editor::new(text, self.syntax))
    }

    fn note(&mut self, change: Change) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }

    fn place(&mut self, operation: usize, place: usize) -> String {
        let line = self.editor(operation).items[place].line;
        self.scripts.programs[operation].place(line)
    }

    /// Returns where the statement at `place` is afterwards.
    fn enclose(&mut self, operation: usize, place: usize) -> usize {
        let from = self.place(operation, place);
        let (place, has_changed) = self.editor(operation).enclose(place);
        if has_changed {
            self.note(Change::OneTransaction { from });
        }
        place
    }

    /// None if the form does not fit the fault.
    fn apply(&mut self, form: Form, lead: &Lead) -> Option<()> {
        let (operation, is_mysql) = (lead.operation, self.syntax == Syntax::MySql);
        let place = self.editor(operation).find(&lead.site.text)?;
        let at = self.place(operation, place);
        let (verb, effects) = self.editor(operation).items[place].sql.clone()?;
        match form {
            Form::LockRead => {
                const UNLOCKABLE: [&str; 10] = [
                    "count", "sum", "max", "min", "avg", "exists", "distinct", "group", "union",
                    "over",
                ];
                if verb != Verb::Read
                    || !effects.is_plain_read()
                    || UNLOCKABLE.iter().any(|word| effects.mentions(word))
                {
                    return None;
                }
                let place = self.enclose(operation, place);
                let editor = self.editor(operation);
                editor.replace(place, format!("{} FOR UPDATE", editor.items[place].text));
                self.note(Change::LockRead { at });
            }
            Form::LockParent => {
                let equations = self.editor(operation).equations(place);
                let tables = self.tables;
                let (parent, key, value) = lead.tables.iter().find_map(|table| {
                    equations.iter().find_map(|(column, value)| {
                        let (parent, key) =
                            tables[*table].columns[tables[*table].column(column)?].references?;
                        Some((&tables[parent], key, value.clone()))
                    })
                })?;
                let mode = if is_mysql { "UPDATE" } else { "NO KEY UPDATE" };
                let lock = format!(
                    "SELECT 1 FROM {} WHERE {} = {value} FOR {mode};",
                    parent.sql_name, parent.columns[key].sql_name
                );
                self.lock_in_both(lead, &lock, false)?;
                self.note(Change::LockParent {
                    table: parent.name.clone(),
                    at,
                });
            }
            Form::NamedLock { by_value } => {
                let equations = self
                    .editor(operation)
                    .equations(place)
                    .into_iter()
                    .filter(|(_, value)| by_value && value.contains(':'));
                let values = indexmap::IndexSet::<_>::from_iter(equations.map(|(_, value)| value));
                if by_value && values.is_empty() {
                    return None;
                }
                let table = lead
                    .tables
                    .first()
                    .map_or(&self.scripts.programs[operation].operation, |table| {
                        &self.tables[*table].name
                    })
                    .clone();
                let name = crate::script::Value::Text(table.as_str().into()).literal(self.syntax);
                let parts =
                    Vec::from_iter([name].into_iter().chain(values.iter().cloned())).join(", ");
                if is_mysql {
                    let name = format!("CONCAT_WS('.', DATABASE(), {parts})");
                    let lock = format!(
                        "SELECT GET_LOCK({name}, 10) AS is_locked \\gset\n\\if NOT :is_locked\n  \\retry\n\\endif"
                    );
                    for operation in self.lock_in_both(lead, &lock, true)? {
                        let editor = self.editor(operation);
                        editor.insert(editor.items.len(), "DO RELEASE_ALL_LOCKS();");
                    }
                } else {
                    self.lock_in_both(
                        lead,
                        &format!(
                            "SELECT pg_advisory_xact_lock(hashtext(concat_ws('.', {parts})));"
                        ),
                        false,
                    )?;
                }
                self.note(Change::NamedLock {
                    table,
                    values: values.into_iter().collect(),
                    at,
                });
            }
            Form::UniqueIndex => self.add_unique_index(lead, place)?,
            Form::Level(level) => {
                let usual = if is_mysql {
                    Isolation::RepeatableRead
                } else {
                    Isolation::ReadCommitted
                };
                if self.scripts.isolation.unwrap_or(usual) >= level {
                    return None;
                }
                self.enclose(operation, place);
                let first = self
                    .editor(lead.rival)
                    .items
                    .iter()
                    .position(|item| item.sql.is_some())?;
                if !self
                    .editor(lead.rival)
                    .items
                    .iter()
                    .any(|item| item.is(Verb::Begin))
                {
                    self.enclose(lead.rival, first);
                }
                [operation, lead.rival]
                    .into_iter()
                    .for_each(|operation| self.set_level(operation, level));
                self.note(Change::Level(level));
            }
            Form::WeakerLock => {
                let editor = self.editor(operation);
                let (words, text) = (editor.words(place), &editor.items[place].text);
                let update = words
                    .windows(2)
                    .find(|pair| !is_mysql && pair[0].is("FOR") && pair[1].is("UPDATE"))?[1];
                let (before, after) = text.split_at(update.start_in(text));
                editor.replace(place, format!("{before}NO KEY {after}"));
                self.note(Change::WeakerLock { at });
            }
            Form::LockFirst => {
                let table = &self.tables[*lead.tables.first()?];
                let editor = self.editor(operation);
                let begin = editor.begin_of(place)?;
                let locks = |each: &usize| {
                    let item = &editor.items[*each];
                    item.mentions(&table.name)
                        && item.sql.as_ref().is_some_and(|(_, effects)| {
                            effects.locks_rows || effects.counts_its_writes()
                        })
                };
                let conditions = (begin..editor.items.len())
                    .filter(locks)
                    .filter_map(|each| editor.condition(each));
                let conditions = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(conditions));
                let key = Vec::from_iter(
                    table
                        .key
                        .iter()
                        .map(|column| table.columns[*column].sql_name.as_str()),
                );
                let condition = match conditions[..] {
                    [] => return None,
                    [only] => only.to_owned(),
                    _ if key.is_empty() => return None,
                    _ => format!(
                        "({}) ORDER BY {}",
                        conditions.join(") OR ("),
                        key.join(", ")
                    ),
                };
                let lock = format!(
                    "SELECT 1 FROM {} WHERE {condition} FOR UPDATE",
                    table.sql_name
                );
                if editor.items.iter().all(|item| item.text != lock) {
                    let first = editor.earliest(begin + 1, place, &editor.variables_in(&condition));
                    editor.insert(first, &format!("{lock};"));
                }
                let operation = self.scripts.programs[operation].operation.clone();
                self.note(Change::LockFirst {
                    table: table.name.clone(),
                    operation,
                });
            }
        }
        Some(())
    }

    /// Puts `lock` before the stale read, and before the rival's first use of its tables. Returns the
    /// operations that did not have it yet.
    fn lock_in_both(
        &mut self,
        lead: &Lead,
        lock: &str,
        precedes_begin: bool,
    ) -> Option<Vec<usize>> {
        let (tables, is_mysql, mut changed) =
            (self.tables, self.syntax == Syntax::MySql, Vec::new());
        for operation in [lead.operation, lead.rival] {
            let editor = self.editor(operation);
            if editor
                .items
                .iter()
                .any(|item| item.line == 0 && item.text.len() > 8 && lock.starts_with(&item.text))
            {
                continue;
            }
            let variables = Vec::from_iter(editor.variables_in(lock));
            let text = editor.text();
            variables
                .iter()
                .all(|variable| text.contains(&format!(":{variable}")))
                .then_some(())?;
            let uses = |item: &super::editor::Item| {
                item.line > 0
                    && item.sql.is_some()
                    && lead
                        .tables
                        .iter()
                        .any(|table| item.mentions(&tables[*table].name))
            };
            let place = match operation == lead.operation {
                true => editor.find(&lead.site.text)?,
                false => editor.items.iter().position(uses)?,
            };
            let place = if precedes_begin {
                place
            } else {
                self.enclose(operation, place)
            };
            let editor = self.editor(operation);
            // MySQL's snapshot is taken at a transaction's first read, which must come after the lock.
            let start = editor
                .begin_of(place)
                .filter(|_| is_mysql)
                .map(|begin| begin + usize::from(!precedes_begin));
            editor.insert(
                start.map_or(place, |start| editor.earliest(start, place, &variables)),
                lock,
            );
            changed.push(operation);
        }
        Some(changed)
    }

    fn set_level(&mut self, operation: usize, level: Isolation) {
        let (syntax, level) = (self.syntax, level.sql());
        let editor = self.editor(operation);
        let names_level = |editor: &Editor, place: usize| {
            with_isolation(&editor.items[place].text, level, syntax)
        };
        let has_own = (0..editor.items.len()).any(|place| names_level(editor, place).is_some());
        for place in (0..editor.items.len()).rev() {
            match (names_level(editor, place), syntax) {
                (Some(text), _) => editor.replace(place, text),
                _ if has_own || !editor.items[place].is(Verb::Begin) => {}
                (None, Syntax::MySql) => {
                    _ = editor.insert(place, &format!("SET TRANSACTION ISOLATION LEVEL {level};"))
                }
                (None, Syntax::Postgres) => editor.replace(
                    place,
                    format!("{} ISOLATION LEVEL {level}", editor.items[place].text),
                ),
            }
        }
    }

    /// The loser's insert then adds no row, and it starts again.
    fn add_unique_index(&mut self, lead: &Lead, read: usize) -> Option<()> {
        let (duplicate, operation, is_mysql) = (
            lead.duplicate.as_ref()?,
            lead.operation,
            self.syntax == Syntax::MySql,
        );
        let table = &self.tables[duplicate.table];
        let equated = self
            .editor(operation)
            .equations(read)
            .into_iter()
            .filter_map(|(column, _)| table.column(&column));
        let columns = indexmap::IndexSet::<_>::from_iter(equated.chain(duplicate.column));
        let names = Vec::from_iter(
            columns
                .iter()
                .map(|column| table.columns[*column].sql_name.as_str()),
        )
        .join(", ");
        let is_insert = |item: &super::editor::Item| {
            item.mentions(&table.name)
                && item
                    .sql
                    .as_ref()
                    .is_some_and(|(_, effects)| effects.kind == StatementKind::Insert)
        };
        self.editor(operation).items[read..]
            .iter()
            .any(|item| is_insert(item) && !columns.is_empty())
            .then_some(())?;
        let editor = self.editor(operation);
        let is_only_write = editor
            .items
            .iter()
            .filter(|item| item.is(Verb::Write))
            .count()
            == 1;
        let read = if is_only_write {
            read
        } else {
            self.enclose(operation, read)
        };
        let editor = self.editor(operation);
        let place = read + editor.items[read..].iter().position(is_insert)?;
        let (words, text) = (editor.words(place), &editor.items[place].text);
        if !words
            .iter()
            .any(|word| word.is_any(&["CONFLICT", "IGNORE", "DUPLICATE"]))
        {
            let returning = words
                .iter()
                .find(|word| word.is("RETURNING"))
                .map(|word| word.start_in(text));
            let (head, tail) = text.split_at(if is_mysql {
                words[0].text.len()
            } else {
                returning.unwrap_or(text.len())
            });
            let clause = if is_mysql {
                "IGNORE".into()
            } else {
                format!("ON CONFLICT ({names}) DO NOTHING")
            };
            editor.replace(
                place,
                format!("{} {clause} {}", head.trim_end(), tail.trim_start())
                    .trim_end()
                    .into(),
            );
            let after = editor.after(place);
            if after > place + 1 {
                editor.items[place + 1].text =
                    editor.items[place + 1].text.replacen("gset", "aset", 1);
            }
            // An insert with its own condition adds no row in other cases too.
            if place != read {
                editor.insert(after, "\\if :ROW_COUNT = 0\n  \\retry\n\\endif");
            }
        }
        let index = format!(
            "unique_{}",
            Vec::from_iter(columns.iter().map(|column| column.to_string())).join("_")
        );
        let statement = match is_mysql {
            true => format!(
                "CREATE UNIQUE INDEX {index} ON {} ({names})",
                table.sql_name
            ),
            false => format!("CREATE UNIQUE INDEX ON {} ({names})", table.sql_name),
        };
        if !self.setup.contains(&statement) {
            self.setup.push(statement.clone());
        }
        self.note(Change::UniqueIndex { statement });
        Some(())
    }
}
