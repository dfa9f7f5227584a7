//! The protocol of MySQL and MariaDB. Both sides are told that the other lacks whatever would hide a
//! statement, or change the form of a frame.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::mysql_values::{binary_values, bytes, number, text_row};
use super::protocol::{
    Action, Answer, Context, Expect, Fields, NEEDS_TLS, Progress, Protocol, Request, Statement,
    text,
};
use super::rewrite::Dialect;
use crate::script::{Syntax, Token, TokenKind, tokens};

/// A packet of this length goes on in the next.
const FULL: usize = 0xff_ffff;

// Capabilities.
const WITH_DATABASE: u64 = 1 << 3;
const TLS: u64 = 1 << 11;
const LONG_LOGIN: u64 = 1 << 21;
const NO_EOF: u64 = 1 << 24;
/// TLS, both kinds of compression, results without their columns, and query attributes.
const HIDDEN: u32 = TLS as u32 | 1 << 5 | 1 << 26 | 1 << 25 | 1 << 27;

// A session's status.
const IN_TRANSACTION: u64 = 1;
const AUTOCOMMIT: u64 = 2;
const MORE_RESULTS: u64 = 8;
const HAS_CURSOR: u64 = 0x40;

/// MariaDB's number for the statement that was prepared last.
const LATEST: u64 = 0xffff_ffff;

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Greeting,
    Login,
    /// Until the server accepts the login.
    Authenticating,
    Commands,
    /// The client sends a file for `LOAD DATA LOCAL`.
    Uploading,
}

/// Where an answer has got to.
#[derive(Default, Clone, Copy)]
enum Part {
    #[default]
    Start,
    /// So many are still to come.
    Columns(u64),
    ColumnsEnd,
    Rows,
}

struct Prepared {
    statement: Statement,
    /// One for each parameter. A client sends them only when they change.
    kinds: Vec<u8>,
}

#[derive(Default)]
pub struct MySql {
    phase: Phase,
    part: Part,
    capabilities: u64,
    is_mariadb: bool,
    session: Option<u64>,
    has_level: bool,
    preparing: VecDeque<Statement>,
    prepared: FxHashMap<u64, Prepared>,
    latest: u64,
    /// Those of the result under way, if its rows are kept.
    kinds: Vec<u8>,
}

pub fn packet(sequence: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u32).to_le_bytes()[..3], &[sequence], &body].concat()
}

fn whole_packet(bytes: &[u8]) -> Option<usize> {
    let mut end = 0;
    loop {
        let length = Fields(bytes.get(end..end + 4)?).little_endian(3) as usize;
        end += 4 + length;
        if length < FULL {
            return (bytes.len() >= end).then_some(end);
        }
    }
}

/// Clears the `bits` in as much of `field` as there is.
fn clear(frame: &mut [u8], field: usize, bits: &[u8]) {
    for (byte, bits) in frame.iter_mut().skip(field).zip(bits) {
        *byte &= !bits;
    }
}

fn refuse(frame: &[u8], problem: String) -> Action {
    Action::Refuse(
        packet(
            frame[3].wrapping_add(1),
            &[b"\xff\x14\x04#42000lockbench: ", problem.as_bytes()],
        ),
        problem,
    )
}

/// The database that a `USE` in `statement` names, unless it is `own`.
fn other_database(statement: &Statement, own: &str) -> Option<String> {
    statement.shape.effects.mentions("use").then_some(())?;
    let words = Vec::from_iter(
        tokens(&statement.text, Syntax::MySql).filter(|token| token.kind != TokenKind::Blank),
    );
    let mut each = words
        .split(|word| word.is(";"))
        .filter(|words| words.first().is_some_and(|verb| verb.is("USE")));
    each.find_map(|words| {
        words
            .get(1)
            .and_then(Token::name)
            .filter(|name| !name.eq_ignore_ascii_case(own))
    })
}

impl MySql {
    fn greet(&mut self, frame: &mut [u8]) {
        let mut fields = Fields(&frame[4..]);
        if fields.little_endian(1) != 10 {
            return;
        }
        self.is_mariadb = text(fields.string()).contains("MariaDB");
        self.session = Some(fields.little_endian(4));
        fields.take(9);
        let start = frame.len() - fields.0.len();
        let (low, _, high) = (
            fields.little_endian(2),
            fields.take(3),
            fields.little_endian(2),
        );
        self.capabilities = high << 16 | low;
        let hidden = HIDDEN.to_le_bytes();
        clear(frame, start, &hidden[..2]);
        clear(frame, start + 5, &hidden[2..]);
        // MariaDB's own capabilities.
        clear(frame, start + 14, &[0xff; 4]);
        self.phase = Phase::Login;
    }

    fn log_in(&mut self, frame: &[u8], context: &Context<'_>) -> Action {
        let mut fields = Fields(&frame[4..]);
        let wanted = fields.little_endian(4);
        if wanted & TLS != 0 {
            return refuse(frame, NEEDS_TLS.into());
        }
        (self.capabilities, self.phase) = (self.capabilities & wanted, Phase::Authenticating);
        fields.take(28);
        fields.string();
        let length = if wanted & LONG_LOGIN != 0 {
            number(&mut fields)
        } else {
            fields.little_endian(1)
        };
        fields.take(length as usize);
        let database = text(if wanted & WITH_DATABASE != 0 {
            fields.string()
        } else {
            &[]
        });
        if !database.is_empty() && database != context.database {
            return refuse(frame, context.other_database(&database));
        }
        let mut changed = frame.to_vec();
        clear(&mut changed, 4, &HIDDEN.to_le_bytes());
        clear(&mut changed, 32, &[0xff; 4]);
        Action::Send(Request {
            changed: Some(changed),
            ..Request::default()
        })
    }

    fn command(&mut self, frame: &[u8], context: &mut Context<'_>) -> Action {
        let mut fields = Fields(&frame[4..]);
        let dialect = Dialect {
            syntax: Syntax::MySql,
            locks_by_name: !self.is_mariadb,
        };
        let command = fields.little_endian(1) as u8;
        let mut database = None;
        let mut request: Request = match command {
            // COM_QUERY and COM_STMT_PREPARE
            0x03 | 0x16 => {
                let (statement, is_changed) = context.statement(fields.0, command == 0x16, dialect);
                database = other_database(&statement, context.database);
                let changed = (is_changed && statement.text.len() < FULL - 1)
                    .then(|| packet(0, &[&[command], statement.text.as_bytes()]));
                if command == 0x16 {
                    self.preparing.push_back(statement);
                    Request {
                        changed,
                        ..Expect::Prepare.into()
                    }
                } else {
                    Request {
                        changed,
                        statement: Some(statement),
                        ..Expect::Query.into()
                    }
                }
            }
            0x17 => Request {
                statement: self.execute(fields, context.is_stepped),
                ..Expect::Execute.into()
            },
            // COM_INIT_DB
            0x02 => {
                database = Some(text(fields.0));
                Expect::OneFrame.into()
            }
            // COM_CHANGE_USER
            0x11 => {
                fields.string();
                let length = fields.little_endian(1);
                fields.take(length as usize);
                database = Some(text(fields.string())).filter(|name| !name.is_empty());
                self.phase = Phase::Authenticating;
                Request::default()
            }
            // COM_STMT_CLOSE
            0x19 => {
                self.prepared.remove(&fields.little_endian(4));
                Request::default()
            }
            // COM_QUIT and COM_STMT_SEND_LONG_DATA
            0x01 | 0x18 => Request::default(),
            // COM_FIELD_LIST and COM_STMT_FETCH
            0x04 | 0x1c => Expect::Rows.into(),
            // COM_PROCESS_INFO
            0x0a => Expect::Query.into(),
            _ => Expect::OneFrame.into(),
        };
        if let Some(name) = database.filter(|name| name != context.database) {
            return refuse(frame, context.other_database(&name));
        }
        // COM_CHANGE_USER and COM_RESET_CONNECTION begin the session anew.
        if [0x11, 0x1f].contains(&command) {
            self.prepared.clear();
            self.has_level = false;
        } else if !std::mem::replace(&mut self.has_level, true) {
            request.after = context
                .rules
                .isolation
                .map(|level| level.for_session(Syntax::MySql));
        }
        Action::Send(request)
    }

    fn execute(&mut self, mut fields: Fields<'_>, is_stepped: bool) -> Option<Statement> {
        let id = fields.little_endian(4);
        if let Some(statement) = self.preparing.back().filter(|_| id == LATEST) {
            return Some(statement.clone());
        }
        let prepared = self
            .prepared
            .get_mut(&if id == LATEST { self.latest } else { id })?;
        fields.take(5);
        let nulls = fields.take(prepared.kinds.len().div_ceil(8));
        if fields.little_endian(1) == 1 {
            prepared.kinds.fill_with(|| fields.little_endian(2) as u8);
        }
        let values = is_stepped.then(|| binary_values(&mut fields, &prepared.kinds, nulls, 0));
        Some(Statement {
            values: values.unwrap_or_default(),
            ..prepared.statement.clone()
        })
    }

    /// Where the status stands in an OK or an EOF, with the rows that it counts.
    fn status_of(&self, frame: &[u8]) -> (usize, u64) {
        let mut fields = Fields(frame.get(5..).unwrap_or_default());
        let count = match frame.get(4) == Some(&0xfe) && self.capabilities & NO_EOF == 0 {
            true => (0, fields.little_endian(2)).0,
            false => (number(&mut fields), number(&mut fields)).0,
        };
        (frame.len() - fields.0.len(), count)
    }

    /// Reads an OK or an EOF, and returns the status.
    fn note_status(&self, frame: &[u8], answer: &mut Answer) -> u64 {
        let (place, count) = self.status_of(frame);
        let status = Fields(&frame[place..]).little_endian(2);
        answer.count += count;
        (answer.is_open, answer.is_manual) =
            (Some(status & IN_TRANSACTION != 0), status & AUTOCOMMIT == 0);
        status
    }

    fn read_prepared(&mut self, mut fields: Fields<'_>) -> Option<Part> {
        let left = match self.part {
            Part::Columns(left) => left - 1,
            _ => {
                let [_, id, columns, parameters] =
                    [1, 4, 2, 2].map(|length| fields.little_endian(length));
                let kinds = vec![0; parameters as usize];
                self.prepared.extend(
                    self.preparing
                        .pop_front()
                        .map(|statement| (id, Prepared { statement, kinds })),
                );
                self.latest = id;
                let with_end =
                    |count: u64| count + u64::from(count > 0 && self.capabilities & NO_EOF == 0);
                with_end(columns) + with_end(parameters)
            }
        };
        (left > 0).then_some(Part::Columns(left))
    }

    /// The part that follows; none if the answer is whole.
    fn read_result(&mut self, frame: &[u8], awaited: Expect, answer: &mut Answer) -> Option<Part> {
        let mut fields = Fields(&frame[4..]);
        let first = fields.0.first().copied();
        let is_end = first == Some(0xfe) && fields.0.len() < FULL;
        let next_result = |status: u64| (status & MORE_RESULTS != 0).then_some(Part::Start);
        match (
            if awaited == Expect::Rows {
                Part::Rows
            } else {
                self.part
            },
            first,
        ) {
            (Part::Start, Some(0)) => next_result(self.note_status(frame, answer)),
            (Part::Start, _) => {
                self.kinds.clear();
                answer.columns.clear();
                Some(Part::Columns(number(&mut fields).max(1)))
            }
            (Part::Columns(left), _) => {
                if answer.keeps_rows {
                    let [_, _, _, _, name, _] = [(); 6].map(|()| bytes(&mut fields));
                    fields.take(7);
                    answer.columns.push(text(name));
                    self.kinds.push(fields.little_endian(1) as u8);
                }
                Some(match left - 1 {
                    0 if self.capabilities & NO_EOF != 0 => Part::Rows,
                    0 => Part::ColumnsEnd,
                    left => Part::Columns(left),
                })
            }
            (Part::ColumnsEnd, _) => {
                (self.note_status(frame, answer) & HAS_CURSOR == 0).then_some(Part::Rows)
            }
            (Part::Rows, _) if is_end => next_result(self.note_status(frame, answer)),
            (Part::Rows, _) => {
                answer.count += 1;
                if answer.wants_row() && awaited == Expect::Execute {
                    fields.take(1);
                    let nulls = fields.take((self.kinds.len() + 2).div_ceil(8));
                    answer
                        .rows
                        .push(binary_values(&mut fields, &self.kinds, nulls, 2));
                } else if answer.wants_row() {
                    answer.rows.push(text_row(fields, &self.kinds));
                }
                Some(Part::Rows)
            }
        }
    }
}

impl Protocol for MySql {
    fn client_frame(&self, bytes: &[u8]) -> Option<usize> {
        whole_packet(bytes)
    }

    fn read_client(&mut self, frame: &[u8], context: &mut Context<'_>) -> Action {
        match self.phase {
            Phase::Greeting | Phase::Login => return self.log_in(frame, context),
            Phase::Uploading if frame.len() == 4 => self.phase = Phase::Commands,
            Phase::Uploading => {}
            // A client may send its first command before the login is answered.
            Phase::Authenticating | Phase::Commands if frame[3] == 0 => {
                return self.command(frame, context);
            }
            Phase::Authenticating | Phase::Commands => {}
        }
        Action::Send(Request::default())
    }

    fn server_frame(&self, bytes: &[u8]) -> Option<usize> {
        whole_packet(bytes)
    }

    fn read_server(
        &mut self,
        frame: &mut [u8],
        awaited: Option<Expect>,
        answer: &mut Answer,
    ) -> Progress {
        let first = frame.get(4).copied();
        let next = match (&self.phase, awaited) {
            (Phase::Greeting, _) => {
                self.greet(frame);
                return Progress::More;
            }
            (Phase::Authenticating, _) if first == Some(0) => {
                self.phase = Phase::Commands;
                return Progress::More;
            }
            (Phase::Login | Phase::Authenticating, _) | (_, None) => return Progress::More,
            (_, Some(awaited)) if first == Some(0xff) => {
                let mut fields = Fields(&frame[5..]);
                let (code, _) = (fields.little_endian(2), fields.take(6));
                answer.error = Some((code.to_string(), text(fields.0)));
                if awaited == Expect::Prepare {
                    self.preparing.pop_front();
                }
                None
            }
            (_, Some(Expect::OneFrame)) => None,
            (_, Some(Expect::Prepare)) => self.read_prepared(Fields(&frame[4..])),
            (_, Some(Expect::Query)) if matches!(self.part, Part::Start) && first == Some(0xfb) => {
                self.phase = Phase::Uploading;
                return Progress::AwaitsClient;
            }
            (_, Some(awaited)) => self.read_result(frame, awaited, answer),
        };
        self.part = next.unwrap_or_default();
        next.map_or(Progress::Done, |_| Progress::More)
    }

    fn session(&self) -> Option<u64> {
        self.session
    }

    fn may_need_tls(&self) -> bool {
        self.phase == Phase::Login
    }

    fn query(&self, sql: &str) -> Vec<u8> {
        packet(0, &[b"\x03", sql.as_bytes()])
    }

    fn unwrap(&self, answer: &mut Vec<u8>, last: usize, refusal: Option<Vec<u8>>) {
        match refusal {
            Some(refusal) => *answer = refusal,
            None if answer.get(last + 4) == Some(&0xff) => {}
            None => {
                let (place, _) = self.status_of(&answer[last..]);
                clear(answer, last + place, &[IN_TRANSACTION as u8]);
            }
        }
    }
}
