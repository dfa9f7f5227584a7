//! Sends the statements of the user's scripts.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use async_trait::async_trait;
use rustc_hash::{FxHashMap, FxHasher};

use super::session::{Session, Sessions};
use super::{Binding, SqlConnection, Statement};
use crate::backend::{QueryError, ScriptSession, ServerReply};
use crate::model::Failure;
use crate::script::{RowSink, Sql, Syntax, Value, Verb};

/// By the statement's address, and a hash of what else its binding depends on.
type Bindings = FxHashMap<(*const Sql, u64), Rc<Binding>>;

struct SqlScriptSession {
    session: Rc<Session>,
    bindings: Rc<RefCell<Bindings>>,
    is_pinned: Cell<bool>,
}

pub fn script_sessions(sessions: &Sessions) -> Vec<Box<dyn ScriptSession>> {
    let bindings = Rc::default();
    let client = |session: &Rc<Session>| {
        Box::new(SqlScriptSession {
            session: session.clone(),
            bindings: Rc::clone(&bindings),
            is_pinned: Cell::new(false),
        }) as _
    };
    sessions.each.iter().map(client).collect()
}

fn signature(values: &[Value], wants_rows: bool, syntax: Syntax) -> u64 {
    let mut hasher = FxHasher::default();
    wants_rows.hash(&mut hasher);
    for value in values {
        std::mem::discriminant(value).hash(&mut hasher);
        match (value, syntax) {
            (Value::Int(whole), Syntax::Postgres) => {
                i32::try_from(*whole).is_ok().hash(&mut hasher)
            }
            (Value::Float(_) | Value::Decimal(_), Syntax::MySql) => value.scale().hash(&mut hasher),
            _ => {}
        }
    }
    hasher.finish()
}

impl SqlScriptSession {
    async fn send(
        &self,
        connection: &mut dyn SqlConnection,
        sql: &Sql,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> sqlx::Result<u64> {
        if sql.line == 0 || (values.is_empty() && !matches!(sql.verb, Verb::Read | Verb::Write)) {
            return connection.query(sql, &Binding::TEXT, values, rows).await;
        }
        let key = (
            &raw const *sql,
            signature(values, rows.is_some(), sql.syntax),
        );
        let known = self.bindings.borrow().get(&key).cloned();
        let binding = match known {
            Some(binding) => binding,
            None => {
                let found = connection.bind(sql, values, rows.is_some(), self.in_transaction());
                let binding = Rc::new(found.await?);
                self.bindings.borrow_mut().insert(key, binding.clone());
                binding
            }
        };
        connection.query(sql, &binding, values, rows).await
    }

    /// A session that refuses to be tidied must not serve another operation.
    async fn tidy(&self, sql: &str) {
        if self.session.is_connected()
            && self
                .session
                .command(&Statement::text(sql), false)
                .await
                .is_err()
        {
            self.session.sever(false);
        }
    }
}

#[async_trait(?Send)]
impl ScriptSession for SqlScriptSession {
    async fn query(
        &self,
        sql: &Sql,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> Result<u64, QueryError> {
        let session = &self.session;
        if !self.is_pinned.replace(true) {
            session.pin();
        }
        if sql.verb == Verb::Begin {
            session.enter_transaction().await?;
        }
        let commits =
            sql.verb == Verb::Commit || (sql.verb == Verb::Write && !self.in_transaction());
        let mut connection = session.borrow().await?;
        let mut reply = None;
        let exchange = async {
            self.send(&mut *connection, sql, values, rows)
                .await
                .map_err(|error| {
                    reply = error.as_database_error().map(|refusal| {
                        Box::new(ServerReply {
                            code: session.dialect().error_code(refusal),
                            sqlstate: refusal.code().unwrap_or_default().into(),
                            message: super::message(refusal),
                        })
                    });
                    match session.dialect().classify(&error) {
                        // A write in a read-only transaction, or a cancelled statement, leaves the session whole.
                        Failure::Lost(cause)
                            if reply
                                .as_ref()
                                .is_some_and(|it| it.sqlstate == "25006" || it.code == "1317") =>
                        {
                            Failure::Fatal(cause)
                        }
                        failure => failure,
                    }
                })
        };
        let answer = session
            .link
            .call_statement((sql.line, &sql.text), exchange)
            .await;
        session.give_back(connection, matches!(answer, Err(Failure::Lost(_))));
        if matches!(sql.verb, Verb::Commit | Verb::Rollback) {
            session.leave_transaction();
        }
        answer.map_err(|failure| QueryError {
            failure: if commits {
                failure.during_write()
            } else {
                failure
            },
            reply,
        })
    }

    async fn id(&self) -> Option<u64> {
        let mut connection = self.session.borrow().await.ok()?;
        let rows = connection.texts(self.session.dialect().session_id()).await;
        self.session.give_back(connection, rows.is_err());
        rows.ok()?.concat().concat().parse().ok()
    }

    fn in_transaction(&self) -> bool {
        self.session.in_transaction()
    }

    async fn roll_back(&self) {
        if self.in_transaction() {
            self.tidy("ROLLBACK").await;
            self.session.leave_transaction();
        }
    }

    async fn free_locks(&self) {
        self.tidy(self.session.dialect().free_locks()).await;
    }

    async fn finish(&self) {
        if self.is_pinned.take() {
            self.session.unpin();
        }
    }

    fn sever(&self, silent: bool) {
        self.session.sever(silent);
    }
}
