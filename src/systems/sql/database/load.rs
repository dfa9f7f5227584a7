//! Runs a schema's files, and then `store.setup`, in a new database.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use indexmap::IndexSet;

use super::split::{Piece, Splitter, Statement};
use super::words::{Words, find, starts};
use super::{Catalog, LoadSession, elsewhere, guest};
use crate::address::Address;
use crate::backend::{Contents, Filled};
use crate::model::{Error, Failure};
use crate::script::{
    Capture, Machine, Mistake, Names, Rows, Script, Sql, Step, Syntax, Token, Value,
};
use crate::systems::sql::{self, Binding};

/// These only tell the client how to behave.
const CLIENT_COMMANDS: [&str; 9] = [
    "restrict",
    "unrestrict",
    "echo",
    "qecho",
    "timing",
    "pset",
    "encoding",
    "unset",
    "x",
];
const CLIENT_VARIABLES: [&str; 5] = [
    "ON_ERROR_STOP",
    "ON_ERROR_ROLLBACK",
    "ECHO",
    "QUIET",
    "VERBOSITY",
];

pub async fn load(
    catalog: &dyn Catalog,
    home: &Address,
    database: &str,
    contents: &Contents<'_>,
) -> Result<Filled, Error> {
    let workload = contents.workload;
    let mut loader = Loader {
        catalog,
        syntax: workload.syntax(),
        is_guest: contents.is_guest,
        seed: workload.seed,
        names: Names::default(),
        given: (&workload.compiled.names, &workload.compiled.initial),
        machine: Machine::default(),
        passed_over: IndexSet::new(),
        file: FileState::default(),
    };
    for file in workload.store.schema() {
        let opened = workload.open_file(file);
        let reader =
            opened.map_err(|error| Error::Input(format!("cannot read {file}: {error}")))?;
        // Each has a session of its own, as a dump leaves its settings changed.
        let mut session = catalog.enter(home, database).await?;
        loader.file = FileState::default();
        let reader = BufReader::with_capacity(64 << 10, reader);
        let loaded = loader.run_file(&mut *session, reader).await;
        session.close().await;
        loaded.map_err(|(line, error)| error.context(format!("{file}:{line}")))?;
    }
    if !contents.setup.is_empty() {
        let mut session = catalog.enter(home, database).await?;
        loader.file = FileState::default();
        let loaded = loader.run_setup(&mut *session, contents.setup).await;
        session.close().await;
        loaded.map_err(|error| error.context("store.setup"))?;
    }
    Ok(Filled {
        passed_over: loader.passed_over,
        variables: loader.names.iter().map(|(_, name)| name.into()).collect(),
    })
}

struct Loader<'a> {
    catalog: &'a dyn Catalog,
    syntax: Syntax,
    is_guest: bool,
    seed: u64,
    /// Only those that the files have mentioned so far.
    names: Names,
    given: (&'a Names, &'a crate::script::Variables),
    machine: Machine,
    passed_over: IndexSet<&'static str>,
    file: FileState,
}

#[derive(Default)]
struct FileState {
    is_dump: bool,
    has_created: bool,
    /// Each `\if` that is open.
    branches: Vec<Branch>,
    /// The databases that it would make, and those in which it would run a statement.
    made: IndexSet<String>,
    used: IndexSet<String>,
    chosen: Option<String>,
}

struct Branch {
    line: u32,
    is_active: bool,
    /// Whether no later branch may run.
    is_settled: bool,
}

/// A `COPY … FROM STDIN` that waits for its rows.
struct AwaitsRows(String);

impl Loader<'_> {
    async fn run_file(
        &mut self,
        session: &mut dyn LoadSession,
        reader: impl BufRead,
    ) -> Result<(), (u32, Error)> {
        let located = |it: Mistake| (it.line, Error::Input(it.message));
        let mut splitter = Splitter::new(reader, self.syntax).map_err(located)?;
        let mut last_line = 1;
        while let Some((piece, line)) = splitter.next().map_err(located)? {
            last_line = line;
            self.file.is_dump = splitter.is_dump;
            let done = match piece {
                Piece::Command(text) => self.command(&text, line).await,
                Piece::Statement(statement) => match self.statement(session, statement).await {
                    Ok(Some(AwaitsRows(copy))) => self.copy(session, &copy, &mut splitter).await,
                    other => other.map(drop),
                },
            };
            done.map_err(|error| (line, error))?;
        }
        if let Some(open) = self.file.branches.last() {
            return Err(located(Mistake::at(open.line, "this \\if has no \\endif")));
        }
        self.commit(session)
            .await
            .map_err(|error| (last_line, error))
    }

    async fn run_setup(
        &mut self,
        session: &mut dyn LoadSession,
        setup: &[String],
    ) -> Result<(), Error> {
        for text in setup {
            let statement = Statement {
                text: text.clone(),
                has_colon: true,
                capture: None,
            };
            match self.statement(session, statement).await {
                Ok(None) => {}
                Ok(Some(_)) => {
                    return Err(Error::Input(
                        "COPY has no rows here; put it in a file of store.schema".into(),
                    ));
                }
                Err(Error::Input(cause)) => {
                    return Err(Error::Input(format!("{cause}, in: {text}")));
                }
                Err(other) => return Err(other),
            }
        }
        self.commit(session).await
    }

    /// What a file leaves uncommitted is surely meant to stay.
    async fn commit(&self, session: &mut dyn LoadSession) -> Result<(), Error> {
        let committed = session.connection().texts("COMMIT").await;
        committed.map(drop).map_err(|error| self.blame(&error))
    }

    fn is_active(&self) -> bool {
        self.file.branches.iter().all(|branch| branch.is_active)
    }

    /// A refusal is the file's mistake.
    fn blame(&self, error: &sqlx::Error) -> Error {
        match (
            self.catalog.dialect().classify(error),
            error.as_database_error(),
        ) {
            (Failure::Fatal(_), Some(refusal)) => Error::Input(self.catalog.explain(refusal)),
            (failure, _) => failure.into(),
        }
    }

    async fn statement(
        &mut self,
        session: &mut dyn LoadSession,
        statement: Statement,
    ) -> Result<Option<AwaitsRows>, Error> {
        let words = Words::of(&statement.text, self.syntax);
        let all = &words.all;
        let takes_rows = self.syntax == Syntax::Postgres
            && starts(all, "COPY")
            && find(all, "FROM STDIN").is_some();
        if !self.is_active() || all.is_empty() {
            return Ok(takes_rows.then(|| AwaitsRows(String::new())));
        }
        let is_far = elsewhere::beyond_the_server(all, self.syntax).is_some();
        if is_far && self.is_guest {
            self.stay_inside(all)?;
        } else if is_far && starts(all, "CREATE|ALTER|DROP|COMMENT|IMPORT") {
            self.passed_over.insert(guest::FOREIGN);
            return Ok(None);
        }
        let tamed = guest::tame(&statement.text, &words, self.syntax);
        self.passed_over.extend(tamed.passed_over);
        let Some(text) = tamed.text else {
            return self.note_database(all).map(|()| None);
        };
        self.file.used.extend(self.file.chosen.take());
        self.check_one_database()?;
        if self.is_guest && tamed.passed_over.is_some() {
            self.stay_inside(&Words::of(&text, self.syntax).all)?;
        } else if self.is_guest {
            self.stay_inside(all)?;
        }
        if takes_rows {
            return Ok(Some(AwaitsRows(text)));
        }
        // `pg_dump --clean` begins by dropping what a new database does not have.
        let cleans = self.file.is_dump
            && !self.file.has_created
            && starts(all, "DROP|ALTER")
            && find(all, "DROP").is_some();
        self.file.has_created |= starts(all, "CREATE");
        match self.send(session, text, &statement).await {
            Err(Error::Input(_)) if cleans => Ok(None),
            sent => sent.map(|()| None),
        }
    }

    fn stay_inside(&self, words: &[Token<'_>]) -> Result<(), Error> {
        elsewhere::objection(words, self.syntax, None).map_or(Ok(()), |it| Err(Error::Input(it)))
    }

    /// Keeps track of the databases that a statement which was passed over names.
    fn note_database(&mut self, words: &[Token<'_>]) -> Result<(), Error> {
        let is_name = |word: &&Token<'_>| {
            !word.is_any(&["OR", "REPLACE", "DATABASE", "SCHEMA", "IF", "NOT", "EXISTS"])
        };
        let name = words[1..].iter().find(is_name).and_then(Token::name);
        let makes = match self.syntax {
            Syntax::MySql => "CREATE OR? REPLACE? DATABASE|SCHEMA",
            Syntax::Postgres => "CREATE DATABASE",
        };
        if starts(words, "USE") {
            self.file.chosen = name;
        } else if starts(words, makes) {
            self.file.made.extend(name);
        }
        self.check_one_database()
    }

    fn check_one_database(&self) -> Result<(), Error> {
        match [&self.file.made, &self.file.used]
            .into_iter()
            .find(|it| it.len() > 1)
        {
            Some(all) => Err(Error::Input(format!(
                "the file holds several databases, {} and {}; dump only the one that the scripts use",
                all[0], all[1]
            ))),
            None => Ok(()),
        }
    }

    /// Gives each variable that has just been mentioned the value that it starts with.
    fn introduce_variables(&mut self) {
        let (given_names, given) = self.given;
        let variables = &mut self.machine.variables;
        for (slot, name) in self.names.iter() {
            if variables.get(slot).is_none() {
                // A server may have changed the letter case of a column's name.
                let mut alike = self
                    .names
                    .iter()
                    .filter(|it| it.1.eq_ignore_ascii_case(name));
                let captured = alike.find_map(|(other, _)| variables.get(other));
                let value = captured.or_else(|| given.get(given_names.find(name)?));
                if let Some(value) = value.cloned() {
                    variables.set(slot, value);
                }
            }
        }
    }

    async fn send(
        &mut self,
        session: &mut dyn LoadSession,
        mut text: String,
        statement: &Statement,
    ) -> Result<(), Error> {
        // A dump's strings are data, whatever they look like.
        if statement.has_colon || (!self.file.is_dump && text.contains("':")) {
            let sql = Sql::new(&text, 0, self.syntax, &mut self.names);
            self.introduce_variables();
            let mut values = Vec::new();
            match sql.bind(&self.machine.variables, &self.names, &mut values) {
                _ if self.file.is_dump && sql.needs().next().is_none() => {}
                Ok(()) => text = sql.with_literals(&values),
                Err(_) if self.file.is_dump => {}
                Err(unset) => return Err(Error::Input(unset)),
            }
        }
        let connection = session.connection();
        let Some(command) = &statement.capture else {
            let mut returned = 0;
            let plain = sql::Statement::unmeasured(&text);
            let ran = connection.run(&plain, &[], &mut |_| returned += 1).await;
            let count = ran.map_err(|error| self.blame(&error))?.max(returned);
            self.machine
                .variables
                .set(Names::ROW_COUNT, Value::Int(count as i64));
            return Ok(());
        };
        let mut sql = Sql::verbatim(text, self.syntax);
        let ending = self.parse(&format!("SELECT 1 {command}"))?;
        sql.capture = ending
            .statements()
            .next()
            .map(|it| it.capture.clone())
            .unwrap_or_default();
        let mut rows = Rows::keeping(1);
        let ran = connection
            .query(&sql, &Binding::TEXT, &[], Some(&mut rows))
            .await;
        let count = ran.map_err(|error| self.blame(&error))?;
        if let Capture::OneRow(prefix) | Capture::LastRow(prefix) = &sql.capture {
            for column in &rows.columns {
                let column = column.split('(').next().unwrap_or(column);
                self.names.add(&format!("{prefix}{column}"));
            }
        }
        let answered = self.machine.answer(&sql, count, &rows, &self.names);
        answered.map_err(|it| Error::Input(it.message))
    }

    /// An empty `copy` is in a branch that is not taken.
    async fn copy(
        &self,
        session: &mut dyn LoadSession,
        copy: &str,
        splitter: &mut Splitter<impl BufRead>,
    ) -> Result<(), Error> {
        let mut has_ended = false;
        let mut rows = || {
            let mut rows = Vec::new();
            if !has_ended {
                (rows, has_ended) = splitter.rows()?;
            }
            Ok::<_, std::io::Error>(rows)
        };
        if copy.is_empty() {
            while !rows()
                .map_err(|it| Error::Input(it.to_string()))?
                .is_empty()
            {}
            return Ok(());
        }
        let copied = session.copy_in(copy, &mut rows).await;
        copied.map_err(|error| self.blame(&error))
    }

    fn parse(&mut self, text: &str) -> Result<Script, Error> {
        let script = Script::parse(text, self.syntax, &mut self.names);
        self.introduce_variables();
        script.map_err(|it| Error::Input(it.message))
    }

    /// The first step of a script that is made of one line of the file.
    fn evaluate<'a>(&mut self, script: &'a Script, line: u32) -> Result<Option<Step<'a>>, Error> {
        self.machine.next = 0;
        self.machine.dice.seed = self.seed.wrapping_add(line.into());
        match self.machine.advance(script, &self.names) {
            Ok(step) => Ok(step.map(|(step, _)| step)),
            Err(mistake) => Err(Error::Input(mistake.message)),
        }
    }

    async fn command(&mut self, text: &str, line: u32) -> Result<(), Error> {
        let end = text[1..].find(|it: char| !it.is_ascii_alphabetic());
        let (name, rest) = text[1..].split_at(end.unwrap_or(text.len() - 1));
        let (name, rest) = (name.to_ascii_lowercase(), rest.trim());
        let refuse = |cure: &str| Err(Error::Input(format!("\\{name} is not run; {cure}")));
        match name.as_str() {
            "if" | "elif" | "else" | "endif" => return self.branch(&name, rest, line),
            _ if !self.is_active() || CLIENT_COMMANDS.contains(&name.as_str()) => {}
            "set"
                if rest
                    .split(' ')
                    .next()
                    .is_some_and(|it| CLIENT_VARIABLES.contains(&it)) => {}
            "c" | "connect" => {
                self.passed_over.insert(guest::DATABASES);
                self.file.chosen = Some(rest.into());
            }
            "i" | "ir" | "include" | "source" => return refuse("list that file in store.schema"),
            "copy" => return refuse("put the rows after a COPY … FROM stdin, as pg_dump does"),
            _ => {
                let script = self.parse(text)?;
                match self.evaluate(&script, line)? {
                    None => {}
                    Some(Step::Sleep(nanos)) => {
                        tokio::time::sleep(Duration::from_nanos(nanos)).await
                    }
                    Some(Step::Broken { text, .. }) => {
                        return Err(Error::Input(format!("\\assert {text} is false")));
                    }
                    Some(_) => return refuse("it is for an operation's script, so remove it here"),
                }
            }
        }
        Ok(())
    }

    fn branch(&mut self, name: &str, condition: &str, line: u32) -> Result<(), Error> {
        let mut branch = match name {
            "if" => Branch {
                line,
                is_active: false,
                is_settled: !self.is_active(),
            },
            _ => (self.file.branches.pop())
                .ok_or_else(|| Error::Input(format!("this \\{name} has no \\if")))?,
        };
        branch.is_active = match name {
            "endif" => return Ok(()),
            _ if branch.is_settled => false,
            "else" => true,
            _ => {
                let test = self.parse(&format!("\\if {condition}\n\\reject\n\\endif"))?;
                self.evaluate(&test, line)?.is_some()
            }
        };
        branch.is_settled |= branch.is_active;
        self.file.branches.push(branch);
        Ok(())
    }
}
