//! PostgreSQL's protocol, version 3. A statement is a `Query`, or an `Execute` of what was parsed and bound.

use rustc_hash::FxHashMap;

use super::protocol::{
    Action, Answer, Context, Expect, Fields, NEEDS_TLS, Progress, Protocol, Request, Statement,
    signed, text, value_of_text,
};
use super::rewrite::Dialect;
use crate::script::{Syntax, Value};

const DIALECT: Dialect = Dialect {
    syntax: Syntax::Postgres,
    locks_by_name: true,
};
const CANCEL: u64 = 80_877_102;
const TLS: u64 = 80_877_103;
const GSS: u64 = 80_877_104;
/// The server's own limit.
const LONGEST_STARTUP: usize = 10_000;
/// A portal ends with its transaction, without a word.
const MOST_PORTALS: usize = 1_000;

#[derive(Default)]
pub struct Postgres {
    has_started: bool,
    was_refused_tls: bool,
    session: Option<u64>,
    /// By name, each with the types of its parameters.
    prepared: FxHashMap<Vec<u8>, (Statement, Vec<u64>)>,
    portals: FxHashMap<Vec<u8>, Statement>,
    /// The latest `RowDescription` that no answer has used yet.
    description: Vec<u8>,
    /// After an error the server drops all up to the next `Sync`.
    has_failed: bool,
    /// While it takes rows, the server ignores a `Sync`.
    is_copying: bool,
}

pub fn frame(kind: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [kind, &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

fn typed_frame(bytes: &[u8]) -> Option<usize> {
    let length = 1 + (Fields(bytes.get(1..5)?).big_endian(4) as usize).max(4);
    (bytes.len() >= length).then_some(length)
}

/// Its format is not always known, but text has no control characters, and a small number has.
fn value(fields: &mut Fields<'_>, kind: u64) -> Value {
    const INTEGERS: [u64; 5] = [0, 20, 21, 23, 26];
    let Ok(length) = usize::try_from(signed(fields.big_endian(4), 4)) else {
        return Value::Null;
    };
    let bytes = fields.take(length);
    let is_text = str::from_utf8(bytes).is_ok_and(|text| {
        !text.contains(|character: char| character.is_control() && !character.is_whitespace())
    });
    let bits = Fields(bytes).big_endian(8);
    match (kind, bytes) {
        (16, [byte]) => Value::Bool([1, b't'].contains(byte)),
        _ if is_text => value_of_text(
            bytes,
            INTEGERS.contains(&kind) || [700, 701, 1700].contains(&kind),
        ),
        _ if INTEGERS.contains(&kind) && [1, 2, 4, 8].contains(&bytes.len()) => {
            Value::Int(signed(bits, bytes.len()))
        }
        (701, _) => Value::Float(f64::from_bits(bits)),
        _ => Value::Bytes(bytes.into()),
    }
}

impl Postgres {
    fn start(&mut self, startup: &[u8], context: &Context<'_>) -> Action {
        let mut fields = Fields(startup);
        let (length, version) = (fields.big_endian(4), fields.big_endian(4));
        if length != startup.len() as u64 {
            return Action::Refuse(Vec::new(), NEEDS_TLS.into());
        }
        self.was_refused_tls = [TLS, GSS].contains(&version);
        if self.was_refused_tls {
            return Action::Answer(b"N");
        }
        self.has_started = true;
        if version == CANCEL {
            return Action::Send(Request::default());
        }
        let pairs = Vec::from_iter(std::iter::from_fn(|| {
            Some([fields.string(), fields.string()]).filter(|[name, _]| !name.is_empty())
        }));
        let given = |wanted: &[u8]| {
            pairs
                .iter()
                .rfind(|[name, _]| *name == wanted)
                .map(|[_, value]| *value)
                .filter(|value| !value.is_empty())
        };
        let database = text(given(b"database").or(given(b"user")).unwrap_or_default());
        if database != context.database {
            let problem = context.other_database(&database);
            return Action::Refuse(
                frame(
                    b"E",
                    &[
                        b"SFATAL\0VFATAL\0C3D000\0Mlockbench: ",
                        problem.as_bytes(),
                        b"\0\0",
                    ],
                ),
                problem,
            );
        }
        // A setting in the login outlasts `DISCARD ALL`.
        let with_level = |level: crate::workload::Isolation| {
            let earlier = startup.get(4..startup.len() - 1).unwrap_or_default();
            frame(
                b"",
                &[
                    earlier,
                    b"default_transaction_isolation\0",
                    level.sql().as_bytes(),
                    b"\0\0",
                ],
            )
        };
        Action::Send(Request {
            changed: context.rules.isolation.map(with_level),
            ..Request::default()
        })
    }

    /// Forgets the prepared statements that `statement` drops.
    fn note_dropped(&mut self, statement: &Statement) {
        match &statement.shape.effects.names[..] {
            [verb, .., name] if verb == "deallocate" || verb == "discard" => match name.as_str() {
                "all" => self.prepared.clear(),
                _ => self
                    .prepared
                    .retain(|known, _| !known.eq_ignore_ascii_case(name.as_bytes())),
            },
            _ => {}
        }
    }

    fn bind(&mut self, mut fields: Fields<'_>, is_stepped: bool) {
        let (portal, name) = (fields.string(), fields.string());
        let Some((statement, kinds)) = self.prepared.get(name) else {
            self.portals.remove(portal);
            return;
        };
        let mut statement = statement.clone();
        if is_stepped {
            let formats = fields.big_endian(2) as usize;
            fields.take(2 * formats);
            let places = 0..fields.big_endian(2) as usize;
            statement.values = places
                .map(|place| value(&mut fields, kinds.get(place).copied().unwrap_or(0)))
                .collect();
        }
        if self.portals.len() > MOST_PORTALS {
            self.portals.clear();
        }
        match self.portals.get_mut(portal) {
            Some(known) => *known = statement,
            None => _ = self.portals.insert(portal.into(), statement),
        }
    }

    fn keep_row(&self, mut row: Fields<'_>, answer: &mut Answer) {
        let mut description = Fields(&self.description);
        let count = row.big_endian(2);
        if description.big_endian(2) != count {
            description = Fields(&[]);
        }
        let column = |_| {
            let name = text(description.string());
            description.take(6);
            let kind = description.big_endian(4);
            description.take(8);
            (name, value(&mut row, kind))
        };
        let (columns, values) = (0..count).map(column).unzip();
        answer.columns = columns;
        answer.rows.push(values);
    }
}

impl Protocol for Postgres {
    fn client_frame(&self, bytes: &[u8]) -> Option<usize> {
        if self.has_started {
            return typed_frame(bytes);
        }
        match Fields(bytes.get(..4)?).big_endian(4) as usize {
            length @ 8..=LONGEST_STARTUP => (bytes.len() >= length).then_some(length),
            _ => Some(4),
        }
    }

    fn read_client(&mut self, whole: &[u8], context: &mut Context<'_>) -> Action {
        if !self.has_started {
            return self.start(whole, context);
        }
        let mut fields = Fields(&whole[5..]);
        Action::Send(match whole[0] {
            b'Q' => {
                let (statement, is_changed) = context.statement(fields.string(), false, DIALECT);
                self.note_dropped(&statement);
                Request {
                    changed: is_changed.then(|| self.query(&statement.text)),
                    statement: Some(statement),
                    ..Expect::Query.into()
                }
            }
            b'P' => {
                let name = fields.string();
                let (statement, is_changed) =
                    context.statement(fields.string(), !name.is_empty(), DIALECT);
                let changed = is_changed.then(|| {
                    frame(
                        b"P",
                        &[name, b"\0", statement.text.as_bytes(), b"\0", fields.0],
                    )
                });
                let kinds = (0..fields.big_endian(2))
                    .map(|_| fields.big_endian(4))
                    .collect();
                self.prepared.insert(name.into(), (statement, kinds));
                Request {
                    changed,
                    ..Request::default()
                }
            }
            b'B' => {
                self.bind(fields, context.is_stepped);
                Request::default()
            }
            b'E' => {
                let statement = self.portals.get(fields.string()).cloned();
                if let Some(statement) = &statement {
                    let names = &statement.shape.effects.names;
                    self.is_copying = names.first().is_some_and(|verb| verb == "copy")
                        && statement.shape.effects.mentions("stdin");
                    self.note_dropped(statement);
                }
                Request {
                    statement,
                    ..Expect::Execute.into()
                }
            }
            b'C' => {
                match (fields.take(1), fields.string()) {
                    (b"S", name) => drop(self.prepared.remove(name)),
                    (_, name) => drop(self.portals.remove(name)),
                }
                Request::default()
            }
            b'S' if !self.is_copying => Expect::Sync.into(),
            b'F' => Expect::Query.into(),
            b'c' | b'f' => {
                self.is_copying = false;
                Request::default()
            }
            _ => Request::default(),
        })
    }

    fn server_frame(&self, bytes: &[u8]) -> Option<usize> {
        typed_frame(bytes)
    }

    fn read_server(
        &mut self,
        whole: &mut [u8],
        awaited: Option<Expect>,
        answer: &mut Answer,
    ) -> Progress {
        let mut fields = Fields(&whole[5..]);
        match whole[0] {
            b'K' => self.session = Some(fields.big_endian(4)),
            b'T' => fields.0.clone_into(&mut self.description),
            b'D' if answer.wants_row() => self.keep_row(fields, answer),
            b'G' | b'W' => return Progress::AwaitsClient,
            b'C' => {
                let count = fields
                    .string()
                    .rsplit(|byte| *byte == b' ')
                    .next()
                    .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                answer.count += count.unwrap_or(0);
                self.description.clear();
            }
            b's' => answer.count = answer.rows.len() as u64,
            b'E' => {
                let parts = Vec::from_iter(fields.0.split(|byte| *byte == 0));
                let part = |kind: &[u8]| {
                    text(
                        parts
                            .iter()
                            .find_map(|part| part.strip_prefix(kind))
                            .unwrap_or_default(),
                    )
                };
                answer.error = Some((part(b"C"), part(b"M")));
                self.has_failed = awaited != Some(Expect::Query);
            }
            b'Z' => {
                answer.is_open = Some(fields.0 != b"I");
                self.is_copying &= awaited.is_some();
                self.has_failed = false;
                return Progress::Done;
            }
            _ => {}
        }
        match awaited == Some(Expect::Execute) && b"CsIE".contains(&whole[0]) {
            true => Progress::Done,
            false => Progress::More,
        }
    }

    fn skips(&self, awaited: Expect) -> bool {
        self.has_failed && awaited != Expect::Sync
    }

    fn session(&self) -> Option<u64> {
        self.session
    }

    fn may_need_tls(&self) -> bool {
        self.was_refused_tls
    }

    fn query(&self, sql: &str) -> Vec<u8> {
        frame(b"Q", &[sql.as_bytes(), b"\0"])
    }

    fn flush(&self, awaited: Expect) -> Option<&'static [u8]> {
        (awaited == Expect::Execute).then_some(b"H\0\0\0\x04")
    }

    fn unwrap(&self, answer: &mut Vec<u8>, last: usize, refusal: Option<Vec<u8>>) {
        match refusal {
            Some(refusal) => *answer = refusal,
            None => _ = answer.splice(last.., frame(b"Z", &[b"I"])),
        }
    }

    fn as_deadlock(&self, answer: &mut [u8]) {
        if let Some(place) = answer.windows(8).rposition(|field| field == b"\0C57014\0") {
            answer[place..][..8].copy_from_slice(b"\0C40P01\0");
        }
    }
}
