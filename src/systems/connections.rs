//! The two ways in which a worker's clients share connections.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, Semaphore};

use crate::backend::{LONG_TIMEOUT, within};
use crate::clock::Link;
use crate::model::{Error, Failure, Nanos};

/// A burst of logins would overflow a server's listen queue.
const DIALS_AT_ONCE: usize = 16;

pub trait Dial {
    type Connection;

    /// Connects, and makes the connection ready for measuring.
    async fn dial(&self) -> Result<Self::Connection, Failure>;
}

async fn dial_many<D: Dial>(dialer: &D, count: usize) -> Result<Vec<D::Connection>, Error> {
    stream::iter(0..count)
        .map(|_| within(LONG_TIMEOUT, dialer.dial()))
        .buffer_unordered(DIALS_AT_ONCE)
        .try_collect()
        .await
}

/// Connections that serve one client at a time, lent in order of asking.
pub struct Pool<D: Dial> {
    pub dialer: D,
    /// None stands for one that was lost, and is dialled again when next needed.
    idle: RefCell<VecDeque<Option<D::Connection>>>,
    free: Semaphore,
    /// The connections of silently crashed holders, kept open until the trial ends.
    abandoned: RefCell<Vec<D::Connection>>,
}

impl<D: Dial> Pool<D> {
    pub async fn open(dialer: D, size: usize) -> Result<Rc<Self>, Error> {
        let idle = dial_many(&dialer, size)
            .await?
            .into_iter()
            .map(Some)
            .collect();
        Ok(Rc::new(Self {
            dialer,
            idle: RefCell::new(idle),
            free: Semaphore::new(size),
            abandoned: RefCell::default(),
        }))
    }

    /// Waits for a free one no longer than `until`.
    pub async fn take(&self, link: &Link, until: Nanos) -> Result<D::Connection, Failure> {
        if let Ok(permit) = self.free.try_acquire() {
            permit.forget();
        } else {
            let asked = link.clock.now();
            let permit = link.clock.before(until, self.free.acquire()).await;
            link.meter
                .connection_wait
                .update(|wait| wait + link.clock.now() - asked);
            permit
                .and_then(Result::ok)
                .ok_or(Failure::TimedOut)?
                .forget();
        }
        let idle = self.idle.borrow_mut().pop_front().flatten();
        match idle {
            Some(connection) => Ok(connection),
            None => Box::pin(link.bounded(self.dialer.dial()))
                .await
                .inspect_err(|_| self.put(None)),
        }
    }

    /// Takes a connection back, or the news that it was lost.
    pub fn put(&self, connection: Option<D::Connection>) {
        self.idle.borrow_mut().push_back(connection);
        self.free.add_permits(1);
    }

    /// Takes back a connection that is never to be used again. It closes, unless `silent`.
    pub fn sever(&self, connection: D::Connection, silent: bool) {
        self.abandoned
            .borrow_mut()
            .extend(silent.then_some(connection));
        self.put(None);
    }

    /// Has `ready` visit every connection, before any is lent.
    pub async fn with_each(
        &self,
        ready: impl AsyncFn(&mut D::Connection) -> Result<(), Failure>,
    ) -> Result<(), Error> {
        let mut idle = self.idle.take();
        let registrations = stream::iter(idle.iter_mut().flatten())
            .map(|connection| within(LONG_TIMEOUT, ready(connection)));
        let visited = registrations
            .buffer_unordered(DIALS_AT_ONCE)
            .try_collect()
            .await;
        self.idle.replace(idle);
        visited
    }

    pub fn drain(&self) -> Vec<D::Connection> {
        self.idle
            .take()
            .into_iter()
            .flatten()
            .chain(self.abandoned.take())
            .collect()
    }
}

/// One connection that carries many clients' requests at once.
pub struct SharedConnection<D: Dial> {
    pub dialer: Rc<D>,
    current: RefCell<Option<Rc<D::Connection>>>,
    dialling: Mutex<()>,
    abandoned: RefCell<Vec<Rc<D::Connection>>>,
}

impl<D: Dial> SharedConnection<D> {
    /// Opens `count` lines, and deals them out in turn without end.
    pub async fn open(dialer: D, count: usize) -> Result<impl Iterator<Item = Rc<Self>>, Error> {
        let dialer = Rc::new(dialer);
        let line = |connection| {
            let current = RefCell::new(Some(Rc::new(connection)));
            Rc::new(Self {
                dialer: dialer.clone(),
                current,
                dialling: Mutex::new(()),
                abandoned: RefCell::default(),
            })
        };
        let lines: Vec<_> = dial_many(&*dialer, count)
            .await?
            .into_iter()
            .map(line)
            .collect();
        Ok(lines.into_iter().cycle())
    }

    /// Makes one round trip. If it `writes`, losing the connection under it is an unknown outcome.
    pub async fn call<T>(
        &self,
        link: &Link,
        writes: bool,
        exchange: impl AsyncFnOnce(&D::Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let connection = self.connection(link).await?;
        link.call(std::pin::pin!(exchange(&connection)))
            .await
            .map_err(|failure| {
                if matches!(failure, Failure::Lost(_)) {
                    // Another client may have dialled anew already.
                    self.current
                        .borrow_mut()
                        .take_if(|current| Rc::ptr_eq(current, &connection));
                }
                if writes {
                    failure.during_write()
                } else {
                    failure
                }
            })
    }

    pub fn current(&self) -> Option<Rc<D::Connection>> {
        self.current.borrow().clone()
    }

    /// The current connection, or else a new one.
    pub async fn connection(&self, link: &Link) -> Result<Rc<D::Connection>, Failure> {
        match self.current() {
            Some(connection) => Ok(connection),
            None => Box::pin(link.bounded(self.redial())).await,
        }
    }

    async fn redial(&self) -> Result<Rc<D::Connection>, Failure> {
        let _turn = self.dialling.lock().await;
        if let Some(connection) = self.current.borrow().clone() {
            return Ok(connection);
        }
        let connection = Rc::new(self.dialer.dial().await?);
        Ok(self.current.borrow_mut().insert(connection).clone())
    }

    /// Stops using the connection. It closes, unless `silent`.
    pub fn sever(&self, silent: bool) {
        self.abandoned
            .borrow_mut()
            .extend(self.current.take().filter(|_| silent));
    }
}
