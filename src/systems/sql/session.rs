//! One client's use of pooled connections.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::admin::pairs_of;
use super::dialect::Row;
use super::statement::{Parameter, Statement};
use super::unprepared::Unprepared;
use super::{Defaults, Dialect, SqlConnection};
use crate::backend::sessions::OwnSessions;
use crate::backend::{ClientGroup, ServerEndpoint, Setup};
use crate::clock::Link;
use crate::model::{Error, Failure, Locked, Nanos, Reason};
use crate::systems::connections::{Dial, Pool};

pub struct Dialer {
    dialect: &'static dyn Dialect,
    url: String,
    defaults: Defaults,
    settings: String,
    prepares: bool,
    /// None unless it is the store's server, which is the one that is sampled.
    own_sessions: Option<Arc<OwnSessions>>,
    /// None unless these are the store's clients, whose settings the trial records.
    trial: Option<Arc<Setup>>,
    /// Prepared on every connection, so that no measured operation pays for it.
    statements: RefCell<Vec<Rc<Statement>>>,
}

impl Dialer {
    async fn prepare(
        &self,
        connection: &mut dyn SqlConnection,
        statements: &[Rc<Statement>],
    ) -> Result<(), Failure> {
        for statement in statements {
            connection.prepare(statement).await.map_err(|error| {
                match self.dialect.classify(&error) {
                    Failure::Fatal(cause) => {
                        Failure::fatal(format!("{cause}, in: {}", statement.sql.as_str()))
                    }
                    other => other,
                }
            })?;
        }
        Ok(())
    }
}

impl Dial for Dialer {
    type Connection = Box<dyn SqlConnection>;

    async fn dial(&self) -> Result<Box<dyn SqlConnection>, Failure> {
        let mut connection = self.dialect.connect(&self.url, self.defaults).await?;
        if let Some(own) = &self.own_sessions {
            let rows = connection.texts(self.dialect.session_id()).await;
            let id = rows
                .map_err(|error| self.dialect.classify(&error))?
                .concat()
                .concat();
            own.0.locked().extend(id.parse::<u64>());
        }
        if !self.prepares {
            connection = Box::new(Unprepared {
                dialect: self.dialect,
                inner: connection,
            });
        }
        if !self.settings.is_empty() {
            let configured = connection.configure(&self.settings).await;
            configured.map_err(|error| self.dialect.classify(&error))?;
        }
        if let Some(recorded) = self.trial.as_ref().map(|setup| &setup.session_settings)
            && recorded.get().is_none()
        {
            let rows = connection.texts(self.dialect.recorded_settings()).await;
            let rows = rows.map_err(|error| self.dialect.classify(&error))?;
            recorded.get_or_init(|| pairs_of(rows));
        }
        let statements = self.statements.borrow().clone();
        self.prepare(&mut *connection, &statements).await?;
        Ok(connection)
    }
}

/// A worker's pool, and each client's session on it.
#[derive(Clone)]
pub struct Sessions {
    pool: Rc<Pool<Dialer>>,
    pub each: Vec<Rc<Session>>,
}

impl Sessions {
    pub async fn open(
        dialect: &'static dyn Dialect,
        group: &ClientGroup,
        endpoint: &ServerEndpoint,
        total: u32,
        defaults: Defaults,
        settings: String,
    ) -> Result<Self, Error> {
        let (url, setup) = (endpoint.address.first(), &group.setup);
        let pool = Pool::open(
            Dialer {
                dialect,
                url: url.into(),
                defaults,
                settings,
                prepares: setup.workload.store.prepares(),
                own_sessions: [&setup.store, &setup.store_server]
                    .iter()
                    .any(|it| it.address == endpoint.address)
                    .then(|| setup.shared(OwnSessions::default)),
                trial: (setup.store.address == endpoint.address).then(|| setup.clone()),
                statements: RefCell::default(),
            },
            group.share_of(total),
        )
        .await?;
        let closing = pool.clone();
        group.on_leaving(async move {
            _ = join_all(closing.drain().into_iter().map(SqlConnection::close)).await
        });
        let session = |link| {
            Rc::new(Session {
                pool: pool.clone(),
                link,
                kept: RefCell::default(),
                pins: Cell::new(0),
                cut: Cell::new(false),
                in_transaction: Cell::new(false),
            })
        };
        Ok(Self {
            each: group.links(endpoint).map(session).collect(),
            pool,
        })
    }

    pub async fn prepare(&self, statements: Vec<Rc<Statement>>) -> Result<(), Error> {
        let dialer = &self.pool.dialer;
        self.pool
            .with_each(async |connection| dialer.prepare(&mut **connection, &statements).await)
            .await?;
        dialer.statements.borrow_mut().extend(statements);
        Ok(())
    }
}

/// Borrows a connection for each statement, and keeps it for as long as it is pinned.
pub struct Session {
    pool: Rc<Pool<Dialer>>,
    pub link: Link,
    kept: RefCell<Option<Box<dyn SqlConnection>>>,
    pins: Cell<u8>,
    /// The pinned connection was lost, and with it its locks. No other may stand in for it.
    cut: Cell<bool>,
    /// A store and a lock that share the session share its transaction too.
    in_transaction: Cell<bool>,
}

impl Session {
    /// Keeps the next connection until `unpin`, as a transaction or a named lock needs.
    pub fn pin(&self) {
        self.pins.update(|pins| pins + 1);
    }

    pub fn unpin(&self) {
        self.pins.update(|pins| pins - 1);
        if self.pins.get() == 0 {
            self.cut.set(false);
            if let Some(connection) = self.kept.take() {
                self.pool.put(Some(connection));
            }
        }
    }

    /// Keeps a connection until `leave_transaction`. It sends nothing.
    pub async fn enter_transaction(&self) -> Result<(), Failure> {
        if !self.in_transaction.replace(true) {
            self.pin();
        }
        self.connect(0).await
    }

    pub fn leave_transaction(&self) {
        if self.in_transaction.take() {
            self.unpin();
        }
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction.get()
    }

    pub fn is_pooled(&self) -> bool {
        self.kept
            .borrow()
            .as_ref()
            .is_some_and(|connection| connection.is_pooled())
    }

    /// Gets a pinned session its connection now, waiting up to `grace` past the deadline.
    pub async fn connect(&self, grace: Nanos) -> Result<(), Failure> {
        if !self.is_connected() && !self.cut.get() {
            let connection = self
                .pool
                .take(&self.link, self.link.meter.deadline.get() + grace)
                .await?;
            self.kept.replace(Some(connection));
        }
        Ok(())
    }

    pub fn is_connected(&self) -> bool {
        self.kept.borrow().is_some()
    }

    pub fn sever(&self, silent: bool) {
        if let Some(connection) = self.kept.take() {
            self.pool.sever(connection, silent);
            self.cut.set(true);
        }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.pool.dialer.dialect
    }

    /// Takes its connection, or one of the pool's, for one exchange.
    pub async fn borrow(&self) -> Result<Box<dyn SqlConnection>, Failure> {
        if self.cut.get() {
            return Err(Failure::lost("the connection that held the lock was lost"));
        }
        match self.kept.take() {
            Some(connection) => Ok(connection),
            None => {
                self.pool
                    .take(&self.link, self.link.meter.deadline.get())
                    .await
            }
        }
    }

    pub fn give_back(&self, connection: Box<dyn SqlConnection>, is_lost: bool) {
        let pinned = self.pins.get() > 0;
        self.cut.set(is_lost && pinned);
        match (is_lost, pinned) {
            (true, _) => self.pool.put(None),
            (false, true) => *self.kept.borrow_mut() = Some(connection),
            (false, false) => self.pool.put(Some(connection)),
        }
    }

    /// Returns the number of rows matched. If the statement `commits`, losing the connection under
    /// it is an unknown outcome.
    pub async fn run(
        &self,
        statement: &Statement,
        argument: impl Fn(Parameter, usize) -> i64,
        commits: bool,
        on_row: &mut dyn FnMut(Row),
    ) -> Result<u64, Failure> {
        let mut connection = self.borrow().await?;
        let parameters = statement.parameters.iter().flatten();
        let arguments: SmallVec<[i64; 16]> = parameters
            .map(|&(parameter, place)| argument(parameter, place))
            .collect();
        let classify = |error: sqlx::Error| match error.as_database_error() {
            Some(refusal) if statement.duplicate_is_busy && refusal.is_unique_violation() => {
                Failure::Retry(Reason::Busy)
            }
            _ => self.dialect().classify(&error),
        };
        let exchange = connection.run(statement, &arguments, on_row);
        let reply = self
            .link
            .call_statement((0, &statement.shown), async {
                exchange.await.map_err(classify)
            })
            .await;
        self.give_back(connection, matches!(reply, Err(Failure::Lost(_))));
        reply.map_err(|failure| {
            if commits {
                failure.during_write()
            } else {
                failure
            }
        })
    }

    /// Runs a statement that has no parameters and returns no rows.
    pub async fn command(&self, statement: &Statement, commits: bool) -> Result<(), Failure> {
        self.run(statement, |_, _| 0, commits, &mut |_| {})
            .await
            .map(drop)
    }
}
