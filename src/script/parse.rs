//! From a script's text to its commands.

use std::collections::HashSet;

use super::expression::{DEEPEST_NESTING, Draws};
use super::lexer::name_length;
use super::{
    Capture, Expression, Mistake, Names, OpenIfs, Slot, Sql, Syntax, TokenKind, Verb, tokens,
};
use crate::model::{MILLISECOND, Nanos, SECOND};

const MOST_COMMANDS: usize = 10_000;
const KNOWN: &str =
    "set, gset, aset, if, elif, else, endif, sleep, reject, retry, assert, lock, unlock";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Script {
    pub commands: Vec<Command>,
    /// For each call of a random function: the variable that it sets, or nothing.
    pub draws: Draws,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub line: u32,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Sql(Sql),
    Set(Slot, Expression),
    /// Goes on at that command, unless the condition holds.
    Jump {
        to: usize,
        unless: Option<Expression>,
    },
    Sleep {
        count: Expression,
        unit: Nanos,
    },
    Assert {
        condition: Expression,
        text: String,
    },
    Reject,
    Retry,
    Lock,
    Unlock,
    /// These enclose statements that `\;` joins, which are one transaction.
    Open,
    Close,
}

impl Action {
    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Set(_, expression)
            | Self::Sleep {
                count: expression, ..
            }
            | Self::Assert {
                condition: expression,
                ..
            } => Some(expression),
            Self::Jump { unless, .. } => unless.as_ref(),
            _ => None,
        }
    }
}

/// An `\if` whose `\endif` is still to come.
#[derive(Default)]
struct Conditional {
    /// The jump over the current branch; none in the `\else`.
    skip: Option<usize>,
    /// The jumps from the ends of the earlier branches.
    exits: Vec<usize>,
}

struct Parser<'a> {
    script: Script,
    syntax: Syntax,
    names: &'a mut Names,
    open: OpenIfs<Conditional>,
    /// The statement so far, its first line, and the blanks that follow it.
    statement: String,
    first_line: u32,
    blanks: String,
    /// The place of the first statement of the latest group that `\;` joins.
    group: usize,
    is_joined: bool,
}

impl Script {
    pub const MOST_BYTES: u64 = 1 << 20;

    pub fn parse(text: &str, syntax: Syntax, names: &mut Names) -> Result<Self, Mistake> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let mut parser = Parser {
            script: Self::default(),
            syntax,
            names,
            open: OpenIfs::default(),
            statement: String::new(),
            first_line: 0,
            blanks: String::new(),
            group: 0,
            is_joined: false,
        };
        let mut line = 1;
        for token in tokens(&text, syntax) {
            match (token.kind, token.text) {
                (TokenKind::Unclosed, text) => {
                    let start = text.lines().next().unwrap_or_default();
                    return Err(Mistake::at(
                        line,
                        format!("the string or comment that starts with {start:.20} never ends"),
                    ));
                }
                (TokenKind::Blank, text) => parser.blanks += text,
                (TokenKind::Symbol, ";") => parser.end_statement(false),
                (TokenKind::Meta, "\\;") => parser.end_statement(true),
                (TokenKind::Meta, text) => {
                    parser.end_statement(false);
                    parser
                        .meta(text, line)
                        .map_err(|why| Mistake::at(line, why))?;
                }
                (_, text) => parser.extend_statement(text, line),
            }
            if parser.script.commands.len().max(parser.script.draws.len()) > MOST_COMMANDS {
                return Err(Mistake::at(
                    line,
                    format!("the limit for a script is {MOST_COMMANDS} commands"),
                ));
            }
            line += token.text.matches('\n').count() as u32;
        }
        parser.end_statement(false);
        parser.open.check_closed().map(|()| parser.script)
    }

    pub fn statements(&self) -> impl Iterator<Item = &Sql> {
        self.commands
            .iter()
            .filter_map(|command| match &command.action {
                Action::Sql(sql) => Some(sql),
                _ => None,
            })
    }

    pub fn has(&self, wanted: impl Fn(&Action) -> bool) -> bool {
        self.commands.iter().any(|command| wanted(&command.action))
    }

    /// Each variable that one of its commands reads.
    pub fn variables(&self) -> HashSet<Slot> {
        let read = |command: &Command| match &command.action {
            Action::Sql(sql) => sql.variables().map(|(slot, _)| slot).collect(),
            action => action
                .expression()
                .map(Expression::variables)
                .unwrap_or_default(),
        };
        self.commands.iter().flat_map(read).collect()
    }

    /// Whether the value that `sql`, one of its statements, gives to `column` is then decided on or written.
    pub fn uses(&self, sql: &Sql, column: &str, names: &Names) -> bool {
        let Some(slot) = sql.captures(column, names) else {
            return false;
        };
        let is_it = |command: &Command| matches!(&command.action, Action::Sql(own) if own.line == sql.line && sql.text.starts_with(&own.text));
        let mut carriers = HashSet::from([slot]);
        for command in self
            .commands
            .iter()
            .skip_while(|command| !is_it(command))
            .skip(1)
        {
            let read = match &command.action {
                Action::Sql(later) if !later.touches_data() => Vec::new(),
                Action::Sql(later) => later.variables().map(|(slot, _)| slot).collect(),
                action => action
                    .expression()
                    .map(Expression::variables)
                    .unwrap_or_default(),
            };
            match (
                &command.action,
                read.iter().any(|slot| carriers.contains(slot)),
            ) {
                (Action::Set(target, _), true) => _ = carriers.insert(*target),
                (Action::Set(target, _), false) => _ = carriers.remove(target),
                (_, true) => return true,
                (Action::Sql(later), false) => {
                    // A `*` may set any of them.
                    let is_set = |slot: &Slot| match later.possible_columns() {
                        Some(columns) => columns
                            .iter()
                            .any(|column| later.captures(column, names) == Some(*slot)),
                        None => later.captures(names.name(*slot), names) == Some(*slot),
                    };
                    carriers.retain(|slot| !is_set(slot));
                }
                _ => {}
            }
        }
        false
    }

    /// Adds commands that only read these variables, at line 0.
    pub fn read_at_the_end(&mut self, slots: impl Iterator<Item = Slot>) {
        self.commands.extend(slots.map(|slot| Command {
            line: 0,
            action: Action::Set(slot, Expression::Variable(slot)),
        }));
    }

    /// Each variable that it reads before anything of its own can have set it, with the line.
    pub fn inputs(&self, names: &Names) -> Vec<(Slot, u32)> {
        let mut seen = HashSet::from([Names::ROW_COUNT]);
        let mut inputs = Vec::new();
        // In lower case. A `*` gives any name with its prefix.
        let (mut captured, mut any_with) = (HashSet::new(), HashSet::new());
        for Command { line, action } in &self.commands {
            let read = match action {
                Action::Sql(sql) => sql.needs().collect(),
                action => action
                    .expression()
                    .map(Expression::variables)
                    .unwrap_or_default(),
            };
            for slot in read.into_iter().filter(|slot| seen.insert(*slot)) {
                let name = names.name(slot).to_lowercase();
                if !captured.contains(&name)
                    && !any_with.iter().any(|it: &String| name.starts_with(it))
                {
                    inputs.push((slot, *line));
                }
            }
            match action {
                Action::Set(slot, _) => _ = seen.insert(*slot),
                Action::Sql(
                    sql @ Sql {
                        capture: Capture::OneRow(prefix) | Capture::LastRow(prefix),
                        ..
                    },
                ) => {
                    let prefix = prefix.to_lowercase();
                    match sql.possible_columns() {
                        Some(columns) => {
                            captured.extend(columns.iter().map(|it| format!("{prefix}{it}")))
                        }
                        None => _ = any_with.insert(prefix),
                    }
                }
                _ => {}
            }
        }
        inputs
    }
}

impl Parser<'_> {
    fn push(&mut self, line: u32, action: Action) -> usize {
        self.script.commands.push(Command { line, action });
        self.script.commands.len() - 1
    }

    fn extend_statement(&mut self, text: &str, line: u32) {
        if self.statement.is_empty() {
            self.first_line = line;
        } else {
            self.statement += &self.blanks;
        }
        self.blanks.clear();
        self.statement += text;
    }

    fn end_statement(&mut self, joins_next: bool) {
        let (text, line) = (std::mem::take(&mut self.statement), self.first_line);
        if !text.is_empty() {
            if !self.is_joined {
                self.group = self.script.commands.len();
            }
            let sql = Sql::new(&text, line, self.syntax, self.names);
            self.push(line, Action::Sql(sql));
        }
        let is_plain = |command: &Command| matches!(&command.action, Action::Sql(sql) if !matches!(sql.verb, Verb::Begin | Verb::Commit | Verb::Rollback));
        if self.is_joined && !joins_next && self.script.commands[self.group..].iter().all(is_plain)
        {
            let action = Action::Open;
            self.script
                .commands
                .insert(self.group, Command { line, action });
            self.push(line, Action::Close);
        }
        self.is_joined = joins_next && (self.is_joined || !text.is_empty());
    }

    fn expression(&mut self, text: &str, target: &str) -> Result<Expression, String> {
        Expression::parse_for(text, target, self.names, &mut self.script.draws)
    }

    fn meta(&mut self, text: &str, line: u32) -> Result<(), String> {
        let text = text[1..].replace("\\\n", " ");
        let text = text
            .split(" -- ")
            .next()
            .unwrap_or_default()
            .trim()
            .trim_end_matches(';');
        let (name, rest) = split_name(text);
        let name = name.to_ascii_lowercase();
        let action = match name.as_str() {
            "set" => match split_name(rest) {
                ("", _) | (_, "") => {
                    return Err("write \\set NAME EXPRESSION, like \\set id random(1, 100)".into());
                }
                (target, value) => {
                    Action::Set(self.names.add(target), self.expression(value, target)?)
                }
            },
            "gset" | "aset" => return self.capture(&name, rest),
            "else" | "endif" | "reject" | "retry" | "lock" | "unlock" if !rest.is_empty() => {
                return Err(format!("\\{name} takes nothing more; remove `{rest:.40}`"));
            }
            "if" | "elif" | "else" | "endif" => return self.branch(&name, rest, line),
            "sleep" => self.sleep(rest)?,
            "assert" => Action::Assert {
                condition: self.expression(rest, "")?,
                text: rest.into(),
            },
            "reject" => Action::Reject,
            "retry" => Action::Retry,
            "lock" => Action::Lock,
            "unlock" => Action::Unlock,
            "shell" | "setshell" => {
                return Err(format!(
                    "\\{name} is not run, as a script starts no programs; use \\set, or [variables]"
                ));
            }
            "startpipeline" | "syncpipeline" | "endpipeline" => {
                return Err(format!(
                    "\\{name} is not supported, as statements are sent one at a time; remove it"
                ));
            }
            _ => {
                return Err(format!(
                    "there is no command \\{name:.40}; choose from {KNOWN}"
                ));
            }
        };
        self.push(line, action);
        Ok(())
    }

    fn capture(&mut self, name: &str, prefix: &str) -> Result<(), String> {
        if name_length(prefix.as_bytes()) != prefix.len() {
            return Err(format!(
                "only a prefix for the variables' names can follow \\{name}; start a new line"
            ));
        }
        let group = &mut self.script.commands[self.group..];
        if !matches!(
            group.last().map(|it| &it.action),
            Some(Action::Sql(_) | Action::Close)
        ) {
            return Err(format!(
                "\\{name} must end a statement, in place of its semicolon"
            ));
        }
        for command in group.iter_mut().rev() {
            match &mut command.action {
                Action::Sql(sql) if name == "aset" => sql.capture = Capture::LastRow(prefix.into()),
                Action::Sql(sql) => {
                    sql.capture = Capture::OneRow(prefix.into());
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn sleep(&mut self, text: &str) -> Result<Action, String> {
        let units = [("us", 1_000), ("ms", MILLISECOND), ("s", SECOND)];
        let in_unit = |(name, unit): (&str, Nanos)| {
            let (count, end) = text.split_at_checked(text.len().checked_sub(name.len())?)?;
            let is_apart = count.ends_with(' ') || count.parse::<f64>().is_ok();
            (end.eq_ignore_ascii_case(name) && is_apart).then_some((count, unit))
        };
        let (count, unit) = units
            .into_iter()
            .find_map(in_unit)
            .unwrap_or((text, SECOND));
        let count = self
            .expression(count, "")
            .map_err(|_| "write a number or a variable, and then us, ms or s, like \\sleep 2 ms")?;
        Ok(Action::Sleep { count, unit })
    }

    fn branch(&mut self, name: &str, condition: &str, line: u32) -> Result<(), String> {
        let jump = |unless| Action::Jump { to: 0, unless };
        if name == "if" && self.open.0.len() >= DEEPEST_NESTING {
            return Err(format!("the limit for nesting is {DEEPEST_NESTING} levels"));
        }
        let (first_line, mut open) = self.open.take(name, line)?;
        if name == "endif" {
            open.skip
                .into_iter()
                .chain(open.exits)
                .for_each(|it| self.land(it));
            return Ok(());
        }
        if name != "if" {
            let skip = open
                .skip
                .take()
                .ok_or(format!("\\{name} cannot follow \\else"))?;
            open.exits.push(self.push(line, jump(None)));
            self.land(skip);
        }
        if name != "else" {
            let condition = self.expression(condition, "")?;
            open.skip = Some(self.push(line, jump(Some(condition))));
        }
        self.open.0.push((first_line, open));
        Ok(())
    }

    /// Aims the jump at `place` at the next command.
    fn land(&mut self, place: usize) {
        let next = self.script.commands.len();
        if let Action::Jump { to, .. } = &mut self.script.commands[place].action {
            *to = next;
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let (name, rest) = text.split_at(name_length(text.as_bytes()));
    (name, rest.trim())
}
