//! What the relay holds back, as the search for races wants it: which statements are steps, and how each reads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::private_message;
use crate::races::{Intent, Refusal, Reply, Site};
use crate::relay::{Answer, Statement, Step, Wire};
use crate::results::figures::counted;
use crate::script::{Effects, StatementKind, Syntax, TokenKind, Value, Verb, string_value, tokens};
use crate::workload::Workload;

/// Of a wider row, only the count is shown.
const MOST_VALUES_SHOWN: usize = 3;
/// A statement that comes this often in a row, with the same answer, waits for something.
const POLLS: u32 = 4;
const REDIS_OPTIONS: [&str; 8] = ["NX", "XX", "PX", "EX", "GET", "KEEPTTL", "PXAT", "EXAT"];

/// The database's own names, in lower case.
pub struct Known {
    pub tables: BTreeSet<String>,
    pub routines: BTreeSet<String>,
}

/// The steps of one request so far.
pub struct Steps<'a> {
    known: &'a Known,
    workload: &'a Workload,
    /// The request's number.
    line: u32,
    /// The sessions in which a transaction has been seen to begin.
    begun: BTreeSet<Option<u64>>,
    /// Those whose transaction has written or locked.
    holding: BTreeSet<Option<u64>>,
    /// The Redis keys that it holds as locks, each with the end of its lease.
    leases: Vec<(Value, Option<Instant>)>,
    latest: Option<Latest>,
    pub latest_error: Option<String>,
    pub has_outlasted_lease: bool,
}

struct Latest {
    subject: (Arc<str>, Vec<Value>),
    reply: Reply,
    is_denied_lock: bool,
    repeats: u32,
}

/// A Redis command's first key.
fn key(statement: &Statement) -> Option<&Value> {
    statement.values.get(if statement.text.contains("EVAL") {
        3
    } else {
        1
    })
}

fn lease(statement: &Statement) -> Option<Duration> {
    let length = |pair: &[Value]| match (
        pair[0].to_string().to_ascii_uppercase().as_str(),
        pair[1].int(),
    ) {
        ("PX", Ok(millis @ 0..)) => Some(Duration::from_millis(millis as u64)),
        ("EX", Ok(seconds @ 0..)) => Some(Duration::from_secs(seconds as u64)),
        _ => None,
    };
    statement.values.get(3..)?.windows(2).find_map(length)
}

/// What stays the same when it is sent again. A lock's token may not.
fn subject(step: &Step) -> (Arc<str>, Vec<Value>) {
    let statement = &step.statement;
    let values = if step.wire == Wire::Redis {
        Vec::from_iter(key(statement).cloned())
    } else {
        statement.values.clone()
    };
    (statement.text.clone(), values)
}

impl<'a> Steps<'a> {
    pub fn new(known: &'a Known, workload: &'a Workload, line: u32) -> Self {
        let (begun, holding, leases, latest, latest_error) = Default::default();
        Self {
            known,
            workload,
            line,
            begun,
            holding,
            leases,
            latest,
            latest_error,
            has_outlasted_lease: false,
        }
    }

    /// Whether it has a transaction or a lock that it has yet to end.
    pub fn holds_something(&self) -> bool {
        !self.holding.is_empty()
    }

    fn calls_routine(&self, effects: &Effects) -> bool {
        effects
            .names
            .iter()
            .any(|name| self.known.routines.contains(name))
    }

    /// A health check, a session's setting or a look at the catalogue is no step.
    pub fn is_step(&self, step: &Step) -> bool {
        let (verb, effects) = (step.statement.shape.verb, &step.statement.shape.effects);
        let is_on_data = effects
            .names
            .iter()
            .any(|name| self.known.tables.contains(name))
            || self.calls_routine(effects);
        match (step.wire, verb) {
            (Wire::Redis, _) => !effects.is_unnoticed,
            (_, Verb::Write | Verb::Begin) => true,
            (_, Verb::Commit | Verb::Rollback) => self.begun.contains(&step.session),
            _ => {
                is_on_data
                    || effects.takes_named_lock
                    || effects.frees_named_lock
                    || effects.mentions("rollback")
            }
        }
    }

    /// Whether it commits a write by itself, so that its commit is to be a step of its own.
    pub fn commits_itself(&self, step: &Step) -> bool {
        let shape = &step.statement.shape;
        let may_write = !shape.effects.tables_written.is_empty()
            || (shape.verb == Verb::Read && self.calls_routine(&shape.effects));
        let is_plain = !shape.is_several
            && !matches!(
                shape.effects.kind,
                StatementKind::Call | StatementKind::Definition
            );
        step.wire != Wire::Redis && !step.in_transaction && may_write && is_plain
    }

    /// The `BEGIN` that the service did not send, if `step` is the first in a transaction.
    pub fn implied_begin(&mut self, step: &Step) -> Option<Intent> {
        let verb = step.statement.shape.verb;
        let is_first = (step.in_transaction || verb == Verb::Begin || self.commits_itself(step))
            && self.begun.insert(step.session);
        let effects = Effects {
            is_unnoticed: true,
            ..Effects::default()
        };
        (is_first && verb != Verb::Begin).then(|| added("BEGIN", Verb::Begin, effects))
    }

    /// If `step` only asks again for what the latest was denied: the latest's reply, as that of a poll.
    pub fn polled(&self, step: &Step) -> Option<Reply> {
        let latest = self
            .latest
            .as_ref()
            .filter(|latest| latest.subject == subject(step))?;
        (latest.is_denied_lock || latest.repeats >= POLLS).then(|| Reply {
            shown: "busy".into(),
            refusal: Some(Refusal::Busy),
            ..latest.reply.clone()
        })
    }

    pub fn intent(&self, step: &Step) -> Intent {
        let (statement, shape) = (&step.statement, &step.statement.shape);
        let (mut verb, mut effects) = (shape.verb, shape.effects.clone());
        if step.wire == Wire::Redis && verb == Verb::Write {
            let (is_script, is_held) = (
                statement.text.contains("EVAL"),
                self.leases
                    .iter()
                    .any(|(held, _)| Some(held) == key(statement)),
            );
            if is_held
                && (is_script
                    || statement.text.ends_with("DEL")
                    || statement.text.ends_with("UNLINK"))
            {
                (verb, effects) = (
                    Verb::Setting,
                    Arc::new(Effects {
                        frees_named_lock: true,
                        names: effects.names.clone(),
                        ..Effects::default()
                    }),
                );
            } else if is_script {
                // A script may take a lock, as Redlock's does.
                Arc::make_mut(&mut effects).takes_named_lock = true;
            }
        }
        let text = match step.wire {
            Wire::Sql(syntax) => self.sql_with_values(statement, syntax),
            Wire::Redis => self.command_with_values(statement),
        };
        Intent {
            site: Site {
                line: Some(self.line).filter(|_| !step.is_added),
                text: shape.text.clone(),
            },
            statement: text,
            verb,
            effects,
        }
    }

    fn command_with_values(&self, statement: &Statement) -> String {
        let word = |(place, value): (usize, &Value)| {
            let text = value.to_string();
            match text.parse() {
                _ if place == 0
                    || (place > 2
                        && REDIS_OPTIONS.contains(&text.to_ascii_uppercase().as_str())) =>
                {
                    text.to_ascii_uppercase()
                }
                Ok(number) => self.workload.marked(&Value::Int(number), &text, true),
                Err(_) => self.workload.marked(value, &format!("{text:.40}"), true),
            }
        };
        format!(
            "\\redis {}",
            Vec::from_iter(statement.values.iter().enumerate().take(12).map(word)).join(" ")
        )
    }

    fn sql_with_values(&self, statement: &Statement, syntax: Syntax) -> String {
        let is_used = statement.shape.effects.tables().next().is_some()
            || statement.shape.verb == Verb::Write;
        let marked = |value: &Value, shown: &str| self.workload.marked(value, shown, is_used);
        let bound = |place: usize| {
            statement
                .values
                .get(place)
                .map(|value| marked(value, &value.literal(syntax)))
        };
        let (mut text, mut questions) = (String::new(), 0..);
        for token in tokens(statement.text.trim_end_matches([';', ' ', '\n']), syntax) {
            let is_number = token.kind == TokenKind::Word
                && token.text.starts_with(|first: char| first.is_ascii_digit());
            let shown = match token.kind {
                _ if is_number && text.ends_with('$') => token
                    .text
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| bound(number.checked_sub(1)?))
                    .inspect(|_| _ = text.pop()),
                _ if is_number => Some(marked(&Value::of_number(token.text), token.text)),
                TokenKind::Symbol if token.is("?") && syntax == Syntax::MySql => {
                    questions.next().and_then(bound)
                }
                TokenKind::Text if token.text.starts_with("/*") => None,
                TokenKind::Text | TokenKind::Unclosed => Some(marked(
                    &Value::Text(
                        string_value(token.text, syntax)
                            .unwrap_or(token.text.into())
                            .into(),
                    ),
                    token.text,
                )),
                _ => None,
            };
            text += shown.as_deref().unwrap_or(token.text);
        }
        text
    }

    /// Takes note of how `step` was answered. `written` tells whether the service writes a column.
    pub fn reply(
        &mut self,
        step: &Step,
        intent: &Intent,
        answer: Answer,
        is_victim: bool,
        is_written: impl Fn(&str) -> bool,
    ) -> Reply {
        let is_denial = answer.count == 0
            || matches!(
                &answer.rows.concat()[..],
                [Value::Bool(false) | Value::Int(0)]
            );
        self.note_holdings(step, intent, !is_denial && answer.error.is_none());
        let refusal = answer.error.as_ref().map(|(code, _)| {
            if is_victim || answer.is_deadlock() {
                Refusal::Deadlock
            } else {
                Refusal::Error(code.clone())
            }
        });
        let value = |(column, value): (&String, &Value)| {
            self.workload.marked(
                value,
                &format!("{:.60}", value.to_string()),
                step.wire == Wire::Redis || intent.effects.takes_named_lock || is_written(column),
            )
        };
        let shown = match (&answer.error, &answer.rows[..]) {
            (Some(_), _) if is_victim => "error: deadlock detected".into(),
            (Some((code, message)), _) => format!("error {code}: {}", private_message(message)),
            (_, [row]) if step.wire == Wire::Redis && row[..] == [Value::Text("OK".into())] => {
                "OK".into()
            }
            (_, [row]) if row.len() <= MOST_VALUES_SHOWN => {
                Vec::from_iter(answer.columns.iter().zip(row).map(value)).join(", ")
            }
            _ if matches!(intent.verb, Verb::Read | Verb::Write) => counted(
                answer.count,
                if step.wire == Wire::Redis {
                    "value"
                } else {
                    "row"
                },
            ),
            _ => String::new(),
        };
        self.latest_error = answer
            .error
            .is_some()
            .then(|| shown.clone())
            .or(self.latest_error.take());
        let reply = Reply {
            count: answer.count,
            rows: answer.rows,
            columns: answer.columns,
            shown,
            refusal,
        };
        let subject = subject(step);
        let repeats = self
            .latest
            .as_ref()
            .filter(|latest| {
                latest.subject == subject
                    && latest.reply.is_like(&reply)
                    && intent.verb != Verb::Write
            })
            .map_or(1, |latest| latest.repeats + 1);
        let is_denied_lock = is_denial
            && (intent.effects.skips_locked
                || (step.wire == Wire::Redis && intent.effects.takes_named_lock));
        self.latest = Some(Latest {
            subject,
            reply: reply.clone(),
            is_denied_lock,
            repeats,
        });
        reply
    }

    fn note_holdings(&mut self, step: &Step, intent: &Intent, has_succeeded: bool) {
        let now = Instant::now();
        self.has_outlasted_lease |= self
            .leases
            .iter()
            .any(|(_, end)| end.is_some_and(|end| end < now));
        match (step.wire, key(&step.statement)) {
            (Wire::Redis, Some(key)) if intent.effects.frees_named_lock => {
                self.leases.retain(|(held, _)| held != key)
            }
            (Wire::Redis, Some(key)) if intent.effects.takes_named_lock && has_succeeded => {
                self.leases.push((
                    key.clone(),
                    lease(&step.statement).and_then(|lease| now.checked_add(lease)),
                ))
            }
            (Wire::Redis, _) => {}
            _ if matches!(intent.verb, Verb::Commit | Verb::Rollback) => {
                self.begun.remove(&step.session);
                self.holding.remove(&step.session);
            }
            _ if self.begun.contains(&step.session)
                && (intent.verb == Verb::Write || intent.effects.locks_rows) =>
            {
                _ = self.holding.insert(step.session)
            }
            _ => {}
        }
    }
}

/// A step that the service did not send.
pub fn added(text: &str, verb: Verb, effects: Effects) -> Intent {
    Intent {
        site: Site {
            line: None,
            text: text.into(),
        },
        statement: text.into(),
        verb,
        effects: effects.into(),
    }
}
