//! Redis's protocol, in versions 2 and 3. A frame of the server's is one element of a reply, so that a
//! large reply is read only once.

use super::protocol::{
    Action, Answer, Context, Expect, Progress, Protocol, Request, Statement, text, value_of_text,
};
use super::shapes::Shape;
use crate::script::{Effects, Value, Verb};

/// The table that stands for all keys, in the search for races.
pub const KEYS: &str = "redis";

/// They touch no key, or wait for one without end.
const OF_CONNECTION: &str = "AUTH BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN CLIENT COMMAND CONFIG ECHO \
    HELLO INFO PING PUBLISH QUIT SCRIPT SELECT TIME XREAD XREADGROUP";
const READS: &str = "BITCOUNT DBSIZE EXISTS GET GETBIT GETRANGE HEXISTS HGET HGETALL HKEYS HLEN HMGET HVALS KEYS LINDEX LLEN LRANGE \
    MGET PTTL SCAN SCARD SISMEMBER SMEMBERS STRLEN TTL TYPE WATCH ZCARD ZCOUNT ZRANGE ZRANGEBYSCORE ZRANK ZREVRANGE ZSCORE";
/// After one of them, replies no longer match commands one to one.
const STREAMS: &str = "MONITOR PSUBSCRIBE SSUBSCRIBE SUBSCRIBE";

#[derive(Default)]
pub struct Redis {
    /// The elements that the reply under way still lacks.
    left: usize,
    /// Whether that reply is one that the server sends unasked.
    is_push: bool,
    is_streaming: bool,
}

fn is_among(command: &str, list: &str) -> bool {
    list.split(' ').any(|name| name == command)
}

/// The first element: its kind, its text or the length that it states, and its own length.
fn element(bytes: &[u8]) -> Option<(u8, &[u8], usize)> {
    let end = bytes.iter().position(|byte| *byte == b'\n')? + 1;
    let line = bytes[1.min(end - 1)..end].trim_ascii_end();
    match (bytes[0], count(line)) {
        (kind @ (b'$' | b'=' | b'!'), Some(length)) => {
            let whole = bytes.get(end..end.checked_add(length)?.checked_add(2)?)?;
            Some((kind, &whole[..length], end + whole.len()))
        }
        (b'$' | b'*', None) => Some((b'_', &[], end)),
        (kind, _) => Some((kind, line, end)),
    }
}

fn count(line: &[u8]) -> Option<usize> {
    str::from_utf8(line).ok()?.parse().ok()
}

/// The words of the first command, and its length.
fn command(bytes: &[u8]) -> Option<(Vec<&[u8]>, usize)> {
    let (kind, line, mut end) = element(bytes)?;
    if kind != b'*' {
        return Some((
            bytes[..end]
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty())
                .collect(),
            end,
        ));
    }
    let mut words = Vec::new();
    for _ in 0..count(line).unwrap_or(0) {
        let (_, word, length) = element(&bytes[end..])?;
        words.push(word);
        end += length;
    }
    Some((words, end))
}

fn shape(name: &str) -> Shape {
    let keys = || vec![KEYS.to_owned()];
    let (verb, effects) = match name {
        _ if is_among(name, OF_CONNECTION) => (
            Verb::Setting,
            Effects {
                is_unnoticed: true,
                ..Effects::default()
            },
        ),
        _ if is_among(name, READS) => (
            Verb::Read,
            Effects {
                names: keys(),
                tables_read: keys(),
                ..Effects::default()
            },
        ),
        "SET NX" | "SETNX" => (
            Verb::Setting,
            Effects {
                names: keys(),
                takes_named_lock: true,
                ..Effects::default()
            },
        ),
        _ => {
            let kind = crate::script::StatementKind::Update;
            (
                Verb::Write,
                Effects {
                    kind,
                    names: keys(),
                    tables_written: keys(),
                    ..Effects::default()
                },
            )
        }
    };
    // A key's name may hold the user's data, so no key is part of it.
    Shape::new(&format!("redis: {name}"), verb, effects)
}

impl Protocol for Redis {
    fn client_frame(&self, bytes: &[u8]) -> Option<usize> {
        command(bytes).map(|(_, length)| length)
    }

    fn read_client(&mut self, frame: &[u8], context: &mut Context<'_>) -> Action {
        let words = command(frame).map(|(words, _)| words).unwrap_or_default();
        let mut name = text(words.first().copied().unwrap_or_default()).to_ascii_uppercase();
        let has = |wanted: &[u8], from: usize| {
            words
                .iter()
                .skip(from)
                .any(|word| word.eq_ignore_ascii_case(wanted))
        };
        self.is_streaming |= is_among(&name, STREAMS) || (name == "CLIENT" && has(b"REPLY", 1));
        if self.is_streaming || words.is_empty() {
            return Action::Send(Request::default());
        }
        if name == "SET" && has(b"NX", 3) {
            name += " NX";
        }
        let shape = context.shapes.get(&format!("redis: {name:.32}"), || {
            shape(&format!("{name:.32}"))
        });
        let values = words
            .iter()
            .filter(|_| context.is_stepped)
            .map(|word| Value::of_bytes(word))
            .collect();
        Action::Send(Request {
            statement: Some(Statement {
                text: shape.text.clone(),
                shape,
                values,
            }),
            ..Expect::Query.into()
        })
    }

    fn server_frame(&self, bytes: &[u8]) -> Option<usize> {
        element(bytes).map(|(_, _, length)| length)
    }

    fn read_server(
        &mut self,
        frame: &mut [u8],
        _: Option<Expect>,
        answer: &mut Answer,
    ) -> Progress {
        let (kind, content, _) = element(frame).unwrap_or_default();
        let is_first = self.left == 0;
        if is_first {
            (self.left, self.is_push) = (1, kind == b'>');
        }
        let stated = count(content).unwrap_or(0);
        let inner = match kind {
            b'*' | b'~' | b'>' => Some(stated),
            b'%' => Some(stated.saturating_mul(2)),
            // Attributes come before the reply that they describe.
            b'|' => Some(stated.saturating_mul(2).saturating_add(1)),
            _ => None,
        };
        self.left = (self.left - 1).saturating_add(inner.unwrap_or(0));
        if self.is_push {
            return Progress::More;
        }
        if is_first && b"-!".contains(&kind) {
            let message = text(content);
            answer.error = Some((
                message.split(' ').next().unwrap_or_default().into(),
                message,
            ));
        } else if inner.is_none() {
            answer.count += u64::from(kind != b'_' && (kind, content) != (b':', b"0"));
            if answer.wants_row() {
                answer.columns = vec!["value".into()];
                answer.rows.push(vec![if kind == b'_' {
                    Value::Null
                } else {
                    value_of_text(content, true)
                }]);
            }
        }
        if self.left == 0 {
            Progress::Done
        } else {
            Progress::More
        }
    }
}
