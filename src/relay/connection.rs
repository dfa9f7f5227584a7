//! Moves one connection's bytes in both directions at once, and holds statements back for a search.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::protocol::{Action, Context, Expect, NEEDS_TLS, Request, Statement, Wire};
use super::session::{Kept, Pending, Session};
use super::shapes::{Shape, Shapes};
use super::{Go, Order, Rules, Step, Tap, Target};
use crate::address;
use crate::clock::Clock;
use crate::script::{Effects, Syntax, Verb};

const BUFFER_BYTES: usize = 16 << 10;

type Reader = Box<dyn AsyncRead + Unpin>;
type Writer = Box<dyn AsyncWrite + Unpin>;

/// What the connections to one server share.
pub struct Port {
    pub target: Target,
    database: String,
    pub tap: Arc<Tap>,
    pub rules: Arc<Rules>,
    pub clock: Clock,
    shapes: RefCell<Shapes>,
}

impl Port {
    pub fn new(target: Target, tap: Arc<Tap>, rules: Arc<Rules>, clock: Clock) -> Self {
        Self {
            database: target.database(),
            target,
            tap,
            rules,
            clock,
            shapes: RefCell::default(),
        }
    }

    async fn connect(&self) -> io::Result<(Reader, Writer)> {
        let url = &self.target.url;
        let is_postgres = self.target.wire == Wire::Sql(Syntax::Postgres);
        let port = address::parameter(url, &["port"])
            .and_then(|port| port.parse().ok())
            .or(url.port());
        let port = port.unwrap_or(if is_postgres { 5432 } else { 3306 });
        let host = address::parameter(url, &["hostaddr", "host", "socket"])
            .unwrap_or_else(|| address::decoded(address::host(url)));
        if host.starts_with('/') {
            let path = if is_postgres {
                format!("{host}/.s.PGSQL.{port}")
            } else {
                host
            };
            let (reader, writer) = UnixStream::connect(path).await?.into_split();
            return Ok((Box::new(reader), Box::new(writer)));
        }
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        Ok((Box::new(reader), Box::new(writer)))
    }
}

pub async fn serve(client: TcpStream, port: Rc<Port>) {
    port.tap
        .connections
        .fetch_add((port.target.wire != Wire::Redis).into(), Relaxed);
    let (from_server, to_server) = match port.connect().await {
        Ok(server) => server,
        Err(error) => {
            return port
                .tap
                .note_problem(format!("the relay could not reach its server: {error}"));
        }
    };
    _ = client.set_nodelay(true);
    let (from_client, to_client) = client.into_split();
    let connection = Connection {
        session: RefCell::new(Session::new(port.target.wire.protocol())),
        to_client: Mutex::new(to_client),
        port,
    };
    let mut sender = Sender {
        connection: &connection,
        to_server,
        out: Vec::new(),
        holds_commit: false,
    };
    // When either side ends, so does the other, as it would with no relay between them.
    tokio::select! {
        _ = sender.run(from_client) => {}
        _ = connection.receive(from_server) => {}
    }
    if connection.session.borrow().protocol.may_need_tls() {
        connection.port.tap.note_problem(NEEDS_TLS.into());
    }
}

/// Reads more bytes, after dropping the first `used`. It is an error if there are none.
async fn refill(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    used: usize,
) -> io::Result<()> {
    buffer.drain(..used);
    if buffer.is_empty() {
        buffer.shrink_to(16 * BUFFER_BYTES);
    }
    buffer.reserve(BUFFER_BYTES.max(buffer.len()));
    match reader.read_buf(buffer).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

struct Connection {
    port: Rc<Port>,
    session: RefCell<Session>,
    to_client: Mutex<OwnedWriteHalf>,
}

impl Connection {
    async fn receive(&self, mut from_server: Reader) -> io::Result<()> {
        let (mut buffer, mut out, mut used) = (Vec::new(), Vec::new(), 0);
        loop {
            refill(&mut from_server, &mut buffer, std::mem::take(&mut used)).await?;
            if std::mem::take(&mut self.session.borrow_mut().is_waiting) {
                self.travel().await;
            }
            // Holding it keeps a kept answer behind the frames that came before.
            let mut to_client = self.to_client.lock().await;
            {
                let mut session = self.session.borrow_mut();
                while let Some(length) = session.protocol.server_frame(&buffer[used..]) {
                    session.take_frame(&mut buffer[used..used + length], &mut out, &self.port);
                    used += length;
                }
            }
            to_client.write_all(&out).await?;
            out.clear();
            out.shrink_to(16 * BUFFER_BYTES);
        }
    }

    /// Half of the workload's round trip.
    async fn travel(&self) {
        if self.port.target.rtt > 0 {
            self.port.clock.sleep(self.port.target.rtt / 2).await;
        }
    }

    async fn answer(&self, bytes: &[u8]) -> io::Result<()> {
        self.to_client.lock().await.write_all(bytes).await
    }
}

/// The direction from the client to the server.
struct Sender<'a> {
    connection: &'a Connection,
    to_server: Writer,
    out: Vec<u8>,
    /// Whether the next `Sync` commits a write, and so is a step.
    holds_commit: bool,
}

impl Sender<'_> {
    async fn run(&mut self, mut from_client: OwnedReadHalf) -> io::Result<()> {
        let Connection { port, session, .. } = self.connection;
        let (mut buffer, mut used) = (Vec::new(), 0);
        loop {
            refill(&mut from_client, &mut buffer, std::mem::take(&mut used)).await?;
            let stepper = port.tap.stepper();
            loop {
                let Some(length) = session.borrow().protocol.client_frame(&buffer[used..]) else {
                    break;
                };
                let frame = &buffer[used..used + length];
                used += length;
                match self.read(frame, stepper.is_some()) {
                    Action::Send(request) => self.send(frame, request, stepper.as_ref()).await?,
                    Action::Answer(bytes) => self.connection.answer(bytes).await?,
                    Action::Refuse(bytes, problem) => {
                        port.tap.note_problem(problem);
                        return self.connection.answer(&bytes).await;
                    }
                }
            }
            self.flush().await?;
        }
    }

    fn read(&self, frame: &[u8], is_stepped: bool) -> Action {
        let (port, mut session) = (&self.connection.port, self.connection.session.borrow_mut());
        let mut context = Context {
            shapes: &mut port.shapes.borrow_mut(),
            rules: &port.rules,
            database: &port.database,
            in_transaction: session.is_open || session.is_manual,
            is_stepped,
        };
        session.protocol.read_client(frame, &mut context)
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.out.is_empty() {
            self.connection.travel().await;
            self.connection.session.borrow_mut().is_waiting = true;
            self.to_server.write_all(&self.out).await?;
            self.out.clear();
            self.out.shrink_to(16 * BUFFER_BYTES);
        }
        Ok(())
    }

    fn push(
        &mut self,
        frame: &[u8],
        expect: Expect,
        shape: Option<Arc<Shape>>,
        keeper: Option<oneshot::Sender<Kept>>,
    ) {
        let port = &self.connection.port;
        let sent_at =
            (shape.is_some() && port.tap.is_measuring.load(Relaxed)).then(|| port.clock.now());
        self.out.extend_from_slice(frame);
        self.connection.session.borrow_mut().await_answer(
            Pending {
                expect,
                shape,
                sent_at,
                keeper,
            },
            port,
        );
    }

    /// Sends a frame, and keeps its answer from the client.
    async fn exchange(
        &mut self,
        frame: &[u8],
        expect: Expect,
        shape: Option<Arc<Shape>>,
    ) -> io::Result<Kept> {
        let (keeper, kept) = oneshot::channel();
        self.push(frame, expect, shape, Some(keeper));
        self.out.extend(
            self.connection
                .session
                .borrow()
                .protocol
                .flush(expect)
                .unwrap_or_default(),
        );
        self.flush().await?;
        kept.await.map_err(io::Error::other)
    }

    async fn own_query(&mut self, sql: &str) -> io::Result<Kept> {
        let frame = self.connection.session.borrow().protocol.query(sql);
        self.exchange(&frame, Expect::Query, None).await
    }

    async fn send(
        &mut self,
        frame: &[u8],
        request: Request,
        stepper: Option<&mpsc::UnboundedSender<Step>>,
    ) -> io::Result<()> {
        if let Some(sql) = &request.after {
            Box::pin(self.own_query(sql)).await?;
        }
        let (frame, port) = (
            request.changed.as_deref().unwrap_or(frame),
            &self.connection.port,
        );
        let Some(expect) = request.expect else {
            self.out.extend_from_slice(frame);
            return Ok(());
        };
        if request.statement.is_some() && port.target.wire != Wire::Redis {
            port.tap.sql_statements.fetch_add(1, Relaxed);
        }
        match stepper {
            Some(stepper) => Box::pin(self.step(frame, expect, request.statement, stepper)).await?,
            None => self.push(
                frame,
                expect,
                request.statement.map(|statement| statement.shape),
                None,
            ),
        }
        Ok(())
    }

    /// Holds a statement back, or with none the commit of the latest. It gets none if it is to pass unseen.
    async fn ask(
        &self,
        statement: Option<Statement>,
        stepper: &mpsc::UnboundedSender<Step>,
    ) -> io::Result<Option<Go>> {
        let commit = || {
            let shape = Arc::new(Shape::new("COMMIT", Verb::Commit, Effects::default()));
            Statement {
                text: shape.text.clone(),
                shape,
                values: Vec::new(),
            }
        };
        let (order, ordered) = oneshot::channel();
        {
            let session = self.connection.session.borrow();
            _ = stepper.send(Step {
                wire: self.connection.port.target.wire,
                session: session.protocol.session(),
                is_added: statement.is_none(),
                statement: statement.unwrap_or_else(commit),
                in_transaction: session.is_open || session.is_manual,
                order,
            });
        }
        match ordered.await {
            Ok(Order::Go(go)) => Ok(Some(go)),
            Ok(Order::CutOff) => Err(io::ErrorKind::ConnectionAborted.into()),
            Err(_) => Ok(None),
        }
    }

    async fn report(&self, go: Go, kept: &mut Kept) {
        let (verdict, is_victim) = oneshot::channel();
        _ = go.answer.send((kept.answer.clone(), verdict));
        if is_victim.await == Ok(true) {
            self.connection
                .session
                .borrow()
                .protocol
                .as_deadlock(&mut kept.bytes);
            self.connection.port.tap.conflicts.fetch_add(1, Relaxed);
        }
    }

    async fn step(
        &mut self,
        frame: &[u8],
        expect: Expect,
        statement: Option<Statement>,
        stepper: &mpsc::UnboundedSender<Step>,
    ) -> io::Result<()> {
        let shape = statement.as_ref().map(|statement| statement.shape.clone());
        self.holds_commit &= !shape
            .as_ref()
            .is_some_and(|shape| matches!(shape.verb, Verb::Begin | Verb::Commit | Verb::Rollback));
        let is_commit = expect == Expect::Sync && std::mem::take(&mut self.holds_commit);
        let go = match statement.is_some() || is_commit {
            true => self.ask(statement, stepper).await?,
            false => None,
        };
        let Some(go) = go else {
            self.push(frame, expect, shape, None);
            return self.flush().await;
        };
        // A statement in a batch is committed by the batch's end. Any other needs a transaction around it.
        let is_in_batch = self
            .connection
            .session
            .borrow()
            .protocol
            .flush(expect)
            .is_some();
        let holds_commit = go.holds_commit;
        if holds_commit && !is_in_batch {
            self.own_query("BEGIN").await?;
        }
        let mut kept = self.exchange(frame, expect, shape).await?;
        self.report(go, &mut kept).await;
        if holds_commit && is_in_batch {
            (
                self.holds_commit,
                self.connection.session.borrow_mut().is_open,
            ) = (true, true);
        } else if holds_commit {
            let has_failed = kept.answer.error.is_some();
            let go = if has_failed {
                None
            } else {
                self.ask(None, stepper).await?
            };
            let mut end = self
                .own_query(if has_failed { "ROLLBACK" } else { "COMMIT" })
                .await?;
            if let Some(go) = go {
                self.report(go, &mut end).await;
            }
            let refusal = end.answer.error.map(|_| end.bytes);
            self.connection
                .session
                .borrow()
                .protocol
                .unwrap(&mut kept.bytes, kept.last, refusal);
        }
        self.holds_commit &= kept.answer.error.is_none();
        self.connection.answer(&kept.bytes).await
    }
}
