//! Runs a schema's files, and then `store.setup`, in a new database.

use std::io::{self, BufRead, BufReader};

use indexmap::IndexSet;

use super::commands::Branch;
use super::extensions::Missing;
use super::order::Order;
use super::split::{Piece, Splitter, Statement};
use super::words::{Words, find, starts};
use super::{Catalog, LoadSession, elsewhere, server_wide};
use crate::address::Address;
use crate::backend::{Contents, Filled};
use crate::model::{Error, Failure};
use crate::script::{
    Capture, Machine, Mistake, Names, OpenIfs, Rows, Sql, Syntax, Token, Value, Variables,
};
use crate::systems::sql::{self, Binding};
use crate::workload::SchemaEntry;

/// PostgreSQL's and MySQL's.
const SYNTAX_ERRORS: [&str; 2] = ["42601", "1064"];

/// Gives some of the rows that follow a `COPY`, and none once they have ended.
type CopyRows<'a> = dyn FnMut() -> io::Result<Vec<u8>> + 'a;

pub async fn load(
    catalog: &dyn Catalog,
    server: &Address,
    database: &str,
    contents: &Contents<'_>,
) -> Result<Filled, Error> {
    let workload = contents.workload;
    let mut loader = Loader {
        catalog,
        tell: contents.tell,
        syntax: workload.syntax(),
        is_users_server: contents.is_users_server,
        seed: workload.seed,
        uses_seed: false,
        names: Names::default(),
        given: (&workload.compiled.names, &workload.compiled.initial),
        machine: Machine::default(),
        passed_over: IndexSet::new(),
        database: None,
        missing: Missing::default(),
        file: FileState::default(),
    };
    for (place, entry) in workload.store.schema().iter().enumerate() {
        let file = match entry {
            SchemaEntry::File(file) => file,
            SchemaEntry::Command { command, folder } => {
                // The server confirms where the name leads, which the command would not.
                catalog.enter(server, database).await?.close().await;
                (contents.tell)("running the schema's command");
                (contents.run_command)(command.clone(), folder.clone()).await?;
                continue;
            }
        };
        let opened = workload.open_file(file);
        let reader =
            opened.map_err(|error| Error::Input(format!("cannot read {file}: {error}")))?;
        // Each has a session of its own, as a dump leaves its settings changed.
        let mut session = catalog.enter(server, database).await?;
        loader.file = FileState {
            name: Some(file.clone()),
            order: Order::of_file(place == 0),
            ..FileState::default()
        };
        let reader = BufReader::with_capacity(64 << 10, reader);
        let loaded = loader.run_file(&mut *session, reader).await;
        session.close().await;
        loaded.map_err(|(line, error)| error.context(format!("{file}:{line}")))?;
    }
    if !contents.setup.is_empty() {
        let mut session = catalog.enter(server, database).await?;
        loader.file = FileState::default();
        (contents.tell)("running store.setup");
        let loaded = loader.run_setup(&mut *session, contents.setup).await;
        session.close().await;
        loaded.map_err(|error| error.context("store.setup"))?;
    }
    if !loader.missing.is_empty() {
        let mut session = catalog.enter(server, database).await?;
        let used = Contents::sql_of(workload);
        let harm = loader.missing.harm(session.connection(), &used).await;
        session.close().await;
        if let Some(harm) = harm.map_err(|error| loader.blame(&error))? {
            return Err(Error::Input(harm));
        }
    }
    // That name is known before any file mentions it.
    let mentioned =
        (loader.names.iter()).filter(|(slot, _)| loader.uses_seed || *slot != Names::DEFAULT_SEED);
    Ok(Filled {
        passed_over: loader.passed_over,
        missing: loader.missing.summary(),
        variables: mentioned.map(|(_, name)| name.into()).collect(),
        uses_seed: loader.uses_seed,
    })
}

pub struct Loader<'a> {
    catalog: &'a dyn Catalog,
    tell: &'a dyn Fn(&str),
    pub syntax: Syntax,
    is_users_server: bool,
    pub seed: u64,
    pub uses_seed: bool,
    /// Only those that the files have mentioned so far.
    pub names: Names,
    pub given: (&'a Names, &'a Variables),
    pub machine: Machine,
    pub passed_over: IndexSet<&'static str>,
    /// What the files call the database that is being loaded.
    database: Option<String>,
    missing: Missing,
    pub file: FileState,
}

#[derive(Default)]
pub struct FileState {
    /// None for `store.setup`.
    name: Option<String>,
    line: u32,
    order: Order,
    in_transaction: bool,
    /// Each `\if` that is open.
    pub branches: OpenIfs<Branch>,
    /// The databases that it would make, and those in which it would run a statement.
    made: IndexSet<String>,
    used: IndexSet<String>,
    pub chosen: Option<String>,
}

impl Loader<'_> {
    async fn run_file(
        &mut self,
        session: &mut dyn LoadSession,
        reader: impl BufRead,
    ) -> Result<(), (u32, Error)> {
        let located = |mistake: Mistake| (mistake.line, Error::Input(mistake.message));
        let mut splitter = Splitter::new(reader, self.syntax).map_err(located)?;
        while let Some((piece, line)) = splitter.next().map_err(located)? {
            self.file.line = line;
            let file = self.file.name.as_deref().unwrap_or_default();
            (self.tell)(&format!("loading {file}, at line {line}"));
            let mut has_ended = false;
            let mut rows = || {
                let mut rows = Vec::new();
                if !has_ended {
                    (rows, has_ended) = splitter.rows()?;
                }
                Ok(rows)
            };
            let done = match piece {
                Piece::Command(text) => self.command(&text, line).await,
                Piece::Statement(statement) => self.statement(session, statement, &mut rows).await,
            };
            done.map_err(|error| (line, error))?;
        }
        self.file.branches.check_closed().map_err(located)?;
        let at_end = |error| (self.file.line, error);
        self.commit(session).await.map_err(at_end)?;
        let mistake = self.file.order.mistake(session.connection()).await;
        let mistake = mistake.map_err(|error| at_end(self.blame(&error)))?;
        mistake.map(located).map_or(Ok(()), Err)
    }

    async fn run_setup(
        &mut self,
        session: &mut dyn LoadSession,
        setup: &[String],
    ) -> Result<(), Error> {
        for text in setup {
            if self.takes_rows(&Words::of(text, self.syntax).all) {
                return Err(Error::Input(
                    "COPY has no rows here; put it in a file of store.schema".into(),
                ));
            }
            let statement = Statement {
                text: text.clone(),
                has_colon: true,
                capture: None,
            };
            let mut no_rows = || Ok(Vec::new());
            match self.statement(session, statement, &mut no_rows).await {
                Err(Error::Input(cause)) => {
                    return Err(Error::Input(format!("{cause}, in: {text}")));
                }
                other => other?,
            }
        }
        self.commit(session).await
    }

    /// What a file leaves uncommitted is surely meant to stay.
    async fn commit(&self, session: &mut dyn LoadSession) -> Result<(), Error> {
        self.tell(session, "COMMIT").await
    }

    async fn tell(&self, session: &mut dyn LoadSession, sql: &str) -> Result<(), Error> {
        let told = session.connection().texts(sql).await;
        told.map(drop).map_err(|error| self.blame(&error))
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

    fn takes_rows(&self, words: &[Token<'_>]) -> bool {
        self.syntax == Syntax::Postgres
            && starts(words, "COPY")
            && find(words, "FROM STDIN").is_some()
    }

    async fn statement(
        &mut self,
        session: &mut dyn LoadSession,
        statement: Statement,
        rows: &mut CopyRows<'_>,
    ) -> Result<(), Error> {
        let mut words = Words::of(&statement.text, self.syntax);
        let own = (self.database.as_deref()).filter(|_| self.syntax == Syntax::MySql);
        let unqualified = own.and_then(|own| elsewhere::without_database(&words, own));
        if let Some(text) = &unqualified {
            words = Words::of(text, self.syntax);
        }
        if let Some(text) = self.admit(&words)? {
            self.run(session, text, &words.all, &statement, rows)
                .await?;
        }
        // The rows of a COPY that was not run are no statements.
        if self.takes_rows(&words.all) {
            let unreadable = |error: io::Error| Error::Input(error.to_string());
            while !rows().map_err(unreadable)?.is_empty() {}
        }
        Ok(())
    }

    /// What of a statement is to be run, if anything.
    fn admit(&mut self, words: &Words<'_>) -> Result<Option<String>, Error> {
        let all = &words.all;
        if !self.is_active() || all.is_empty() {
            return Ok(None);
        }
        let is_far = elsewhere::beyond_the_server(all, self.syntax).is_some();
        if is_far && self.is_users_server {
            self.stay_inside(all)?;
        } else if is_far && starts(all, "CREATE|ALTER|DROP|COMMENT|IMPORT") {
            self.passed_over.insert(server_wide::FOREIGN);
            return Ok(None);
        }
        let tamed = server_wide::tame(words.text, words, self.syntax);
        self.passed_over.extend(tamed.passed_over);
        let Some(text) = tamed.text else {
            return self.note_database(all).map(|()| None);
        };
        self.file.used.extend(self.file.chosen.take());
        self.check_one_database()?;
        if self.is_users_server && tamed.passed_over.is_some() {
            self.stay_inside(&Words::of(&text, self.syntax).all)?;
        } else if self.is_users_server {
            self.stay_inside(all)?;
        }
        Ok(Some(text))
    }

    /// Sends a statement, and decides what a refusal means.
    async fn run(
        &mut self,
        session: &mut dyn LoadSession,
        text: String,
        words: &[Token<'_>],
        statement: &Statement,
        rows: &mut CopyRows<'_>,
    ) -> Result<(), Error> {
        let (text, unset) = match statement.has_colon {
            true => self.substitute(&text),
            false => (text, None),
        };
        let (mut steers, is_setup) = (false, self.file.name.is_none());
        // A statement of `store.setup` may be several.
        for part in words.split(|word| word.is(";") && is_setup) {
            steers |= starts(
                part,
                "BEGIN|START|COMMIT|END|ABORT|ROLLBACK|SAVEPOINT|RELEASE",
            );
            if starts(part, "BEGIN|START|COMMIT|END|ABORT|ROLLBACK") && find(part, "TO").is_none() {
                self.file.in_transaction = starts(part, "BEGIN|START");
            }
        }
        let cleans = self.file.order.note(words);
        // On PostgreSQL, a refusal would undo the whole transaction.
        let needs_savepoint = self.syntax == Syntax::Postgres
            && self.file.in_transaction
            && !steers
            && !starts(words, "SET")
            && (cleans || !self.missing.is_empty() || starts(words, "CREATE EXTENSION"));
        if needs_savepoint {
            self.tell(session, "SAVEPOINT lockbench").await?;
        }
        let mut has_helped = false;
        loop {
            let sent = match self.takes_rows(words) {
                true => session.copy_in(&text, rows).await,
                false => self.send(session, &text, statement).await?,
            };
            let Err(error) = sent else {
                self.missing.note_success(words);
                break;
            };
            let (Some(refusal), Error::Input(message)) =
                (error.as_database_error(), self.blame(&error))
            else {
                return Err(self.blame(&error));
            };
            let code = self.catalog.dialect().error_code(refusal);
            if needs_savepoint {
                self.tell(session, "ROLLBACK TO lockbench").await?;
            }
            let mistake = Mistake::at(self.file.line, &message);
            let order = &mut self.file.order;
            if cleans && order.excuses_cleaning(words, &code, &mistake) {
                break;
            }
            if !has_helped && let Some(help) = order.help(words, &code, &mistake) {
                self.tell(session, &help).await?;
                has_helped = true;
                continue;
            }
            let place = match &self.file.name {
                Some(name) => format!("{name}:{}", self.file.line),
                None => "store.setup".into(),
            };
            let (connection, said) = (session.connection(), refusal.message());
            let excused = self.missing.excuses(connection, words, &code, said, place);
            // A transaction that has failed answers no question, and the first error is the cause.
            if self.syntax == Syntax::Postgres && excused.await.unwrap_or(false) {
                break;
            }
            let unset = unset.filter(|_| SYNTAX_ERRORS.contains(&code.as_str()));
            return Err(Error::Input(match unset {
                Some(unset) => format!("{unset}. The server says: {message}"),
                None => message,
            }));
        }
        if needs_savepoint {
            self.tell(session, "RELEASE lockbench").await?;
        }
        Ok(())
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
            self.database.clone_from(&name);
            self.file.chosen = name;
        } else if starts(words, makes) {
            if self.file.chosen.is_none() && self.file.used.is_empty() {
                self.database.clone_from(&name);
            }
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

    /// The inner error is the server's.
    async fn send(
        &mut self,
        session: &mut dyn LoadSession,
        text: &str,
        statement: &Statement,
    ) -> Result<sqlx::Result<()>, Error> {
        let connection = session.connection();
        let Some(command) = &statement.capture else {
            let mut returned = 0;
            let plain = sql::Statement::unmeasured(text);
            let ran = connection.run(&plain, &[], &mut |_| returned += 1).await;
            return Ok(ran.map(|count| {
                let count = Value::Int(count.max(returned) as i64);
                self.machine.variables.set(Names::ROW_COUNT, count);
            }));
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
        let count = match ran {
            Ok(count) => count,
            Err(error) => return Ok(Err(error)),
        };
        if let Capture::OneRow(prefix) | Capture::LastRow(prefix) = &sql.capture {
            for column in &rows.columns {
                let column = column.split('(').next().unwrap_or(column);
                self.names.add(&format!("{prefix}{column}"));
            }
        }
        let answered = self.machine.answer(&sql, count, &rows, &self.names);
        answered
            .map(Ok)
            .map_err(|mistake| Error::Input(mistake.message))
    }
}
