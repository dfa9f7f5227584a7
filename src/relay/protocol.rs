//! What the relay needs of a wire protocol: where frames end, which are statements, and where answers end.

use std::sync::Arc;

use super::rewrite::Rules;
use super::shapes::{Shape, Shapes};
use super::{mysql, postgres, redis};
use crate::script::{Syntax, Value};

/// Enough to tell one answer from another.
const ROWS_KEPT: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Sql(Syntax),
    Redis,
}

impl Wire {
    pub(super) fn protocol(self) -> Box<dyn Protocol> {
        match self {
            Self::Sql(Syntax::Postgres) => Box::<postgres::Postgres>::default(),
            Self::Sql(Syntax::MySql) => Box::<mysql::MySql>::default(),
            Self::Redis => Box::<redis::Redis>::default(),
        }
    }
}

#[derive(Clone)]
pub struct Statement {
    pub shape: Arc<Shape>,
    /// As the server gets it. A Redis command has only `values`.
    pub text: Arc<str>,
    /// Its parameters, which are read only while it is stepped.
    pub values: Vec<Value>,
}

/// The form of an answer that is awaited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// That of a statement sent as text, or of a Redis command.
    Query,
    /// That of a prepared statement.
    Execute,
    /// PostgreSQL's, which ends a batch.
    Sync,
    /// MySQL's.
    Prepare,
    Rows,
    OneFrame,
}

#[derive(Default)]
pub struct Request {
    /// What is sent in place of the frame.
    pub changed: Option<Vec<u8>>,
    pub expect: Option<Expect>,
    pub statement: Option<Statement>,
    /// A statement of the relay's own, which must run first.
    pub after: Option<String>,
}

impl From<Expect> for Request {
    fn from(expect: Expect) -> Self {
        Self {
            expect: Some(expect),
            ..Self::default()
        }
    }
}

pub enum Action {
    Send(Request),
    /// The relay answers it, and the server never sees it.
    Answer(&'static [u8]),
    /// The client gets those bytes, and the connection ends. The text is for the user.
    Refuse(Vec<u8>, String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    /// The rows that it returned or matched.
    pub count: u64,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// Its code and its message.
    pub error: Option<(String, String)>,
    /// Whether a transaction is open, if the answer says.
    pub is_open: Option<bool>,
    /// Whether the session's next statement begins a transaction by itself.
    pub is_manual: bool,
    pub keeps_rows: bool,
}

impl Answer {
    pub fn wants_row(&self) -> bool {
        self.keeps_rows && self.rows.len() < ROWS_KEPT
    }

    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.error
            .as_ref()
            .is_some_and(|(code, _)| codes.contains(&code.as_str()))
    }

    pub fn is_deadlock(&self) -> bool {
        self.has_code(&["40P01", "1213"])
    }

    /// Whether the server asks for the transaction to be tried again.
    pub fn is_conflict(&self) -> bool {
        self.is_deadlock() || self.has_code(&["40001", "1020"])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    Done,
    /// The server waits for rows from the client, and answers after those.
    AwaitsClient,
}

/// What a protocol is told when it reads a client's frame.
pub struct Context<'a> {
    pub shapes: &'a mut Shapes,
    pub rules: &'a Rules,
    pub database: &'a str,
    pub in_transaction: bool,
    pub is_stepped: bool,
}

impl Context<'_> {
    /// The statement that the server is to get, and whether that is another than `bytes`.
    pub fn statement(
        &mut self,
        bytes: &[u8],
        is_prepared: bool,
        dialect: super::rewrite::Dialect,
    ) -> (Statement, bool) {
        let text = String::from_utf8_lossy(bytes);
        let shape = self.shapes.of_sql(&text, dialect.syntax, self.rules);
        // A prepared statement may run within a transaction later.
        let may_lock = self.in_transaction || is_prepared;
        let changed = str::from_utf8(bytes)
            .ok()
            .and_then(|text| self.rules.rewrite(text, &shape, may_lock, dialect));
        let statement = |shape, text: &str| Statement {
            shape,
            text: text.into(),
            values: Vec::new(),
        };
        match changed {
            Some(text) => (
                statement(self.shapes.of_sql(&text, dialect.syntax, self.rules), &text),
                true,
            ),
            None => (statement(shape, &text), false),
        }
    }

    pub fn other_database(&self, name: &str) -> String {
        format!(
            "the service asked for the database `{name:.64}`, and the relay admits it only to the run's own; \
             give it the name with service.env, like DB_NAME = \"{{store.database}}\""
        )
    }
}

pub const NEEDS_TLS: &str = "a connection ended before its login, as one does whose driver insists on TLS; the relay \
    has none, so turn it off, with sslmode=disable, ssl-mode=DISABLED or their like";

pub trait Protocol {
    /// The length of the frame that `bytes` start with; none until it is whole.
    fn client_frame(&self, bytes: &[u8]) -> Option<usize>;

    fn read_client(&mut self, frame: &[u8], context: &mut Context<'_>) -> Action;

    fn server_frame(&self, bytes: &[u8]) -> Option<usize>;

    /// Adds a frame to the `answer` that is `awaited` first, if any is.
    fn read_server(
        &mut self,
        frame: &mut [u8],
        awaited: Option<Expect>,
        answer: &mut Answer,
    ) -> Progress;

    /// Whether the server will not answer that, after an earlier error.
    fn skips(&self, _awaited: Expect) -> bool {
        false
    }

    /// The server's number for the session.
    fn session(&self) -> Option<u64> {
        None
    }

    /// Whether a connection that ends now may have ended for want of TLS.
    fn may_need_tls(&self) -> bool {
        false
    }

    /// The frame for a statement of the relay's own.
    fn query(&self, _sql: &str) -> Vec<u8> {
        Vec::new()
    }

    /// What makes the server answer that at once, if it waits for the end of a batch.
    fn flush(&self, _awaited: Expect) -> Option<&'static [u8]> {
        None
    }

    /// Makes `answer`, whose last frame starts at `last`, what it would have been outside the transaction
    /// that the relay put around it. `refusal` is the answer to a `COMMIT` that failed.
    fn unwrap(&self, _answer: &mut Vec<u8>, _last: usize, _refusal: Option<Vec<u8>>) {}

    /// Turns the error of a cancelled statement into that of a deadlock.
    fn as_deadlock(&self, _answer: &mut [u8]) {}
}

/// Reads a frame's fields. Past its end all is empty or zero, so that no frame can cause a panic.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count.min(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Up to a zero byte.
    pub fn string(&mut self) -> &'a [u8] {
        let text = self.take(
            self.0
                .iter()
                .position(|byte| *byte == 0)
                .unwrap_or(usize::MAX),
        );
        self.take(1);
        text
    }

    pub fn big_endian(&mut self, bytes: usize) -> u64 {
        self.take(bytes)
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    pub fn little_endian(&mut self, bytes: usize) -> u64 {
        self.take(bytes)
            .iter()
            .rfold(0, |number, byte| number << 8 | u64::from(*byte))
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// A value that was sent as text. Digits make it a number only if it `may_be_number`.
pub fn value_of_text(bytes: &[u8], may_be_number: bool) -> Value {
    match (Value::of_bytes(bytes), may_be_number) {
        (Value::Text(text), true) => text
            .parse()
            .map_or_else(|_| Value::of_number(&text), Value::Int),
        (value, _) => value,
    }
}

/// The signed number that has the low `bytes` of `bits`.
pub fn signed(bits: u64, bytes: usize) -> i64 {
    let unused = 64 - 8 * bytes as u32;
    (bits << unused) as i64 >> unused
}
