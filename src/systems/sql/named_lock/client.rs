//! One client's hold on named locks.

use std::rc::Rc;

use async_trait::async_trait;

use super::statements::{Query, StatementCache};
use crate::model::{Failure, Fence, Lock, LockRequest, Reason};
use crate::systems::sql::session::Session;
use crate::systems::sql::statement::{bound, width};

pub struct NamedLockClient {
    pub session: Rc<Session>,
    pub cache: Rc<StatementCache>,
    /// A mistake: the connection goes back to the pool while it holds the lock.
    pub per_statement: bool,
    /// While the session is pinned: what is owed to the server.
    pub release: Option<Release>,
}

pub enum Release {
    Nothing,
    /// Behind a pooler, where freeing all would free other people's locks too.
    Each {
        names: Vec<u64>,
        shared: bool,
    },
    One {
        name: u64,
        shared: bool,
    },
    All,
    /// After a failure, which may have left some names taken, or a grant that met the time-out.
    Leftovers,
}

impl NamedLockClient {
    async fn select(&self, query: Query, names: &[u64]) -> Result<bool, Failure> {
        let mut succeeded = false;
        let name = |_, place: usize| names[place.min(names.len() - 1)] as i64;
        self.session
            .run(&self.cache.get(query), name, false, &mut |row| {
                succeeded = row[0] == Some(1)
            })
            .await?;
        Ok(succeeded)
    }

    async fn release_each(&self, names: &[u64], shared: bool) -> Result<bool, Failure> {
        for name in names {
            self.select(Query::ReleaseOne { shared }, &[*name]).await?;
        }
        Ok(true)
    }
}

#[async_trait(?Send)]
impl Lock for NamedLockClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        // The store ends a transaction, on every path.
        if self.cache.is_transactional {
            self.session.enter_transaction().await?;
        } else {
            self.session.pin();
            self.release = Some(Release::Nothing);
            self.session.connect(0).await?;
        }
        let left = request
            .deadline
            .map(|deadline| deadline.saturating_sub(self.session.link.clock.now()));
        let millis = left.map_or(0, |left| bound(left, self.cache.deadline));
        if self.cache.is_transactional {
            self.session
                .command(&self.cache.get(Query::Begin { millis }), false)
                .await?;
        }
        let granted = self
            .select(
                Query::Acquire {
                    width: width(request.names.len()),
                    shared: request.shared,
                    millis,
                },
                request.names,
            )
            .await;
        self.release = self
            .release
            .take()
            .map(|_| match (&granted, request.names) {
                (Ok(true), &[name]) => Release::One {
                    name,
                    shared: request.shared,
                },
                (Ok(false), [_]) if millis == 0 => Release::Nothing,
                (_, names) if self.session.is_pooled() => Release::Each {
                    names: names.into(),
                    shared: request.shared,
                },
                (Ok(true), _) => Release::All,
                _ => Release::Leftovers,
            });
        match granted {
            Ok(true) => {
                if self.per_statement {
                    self.session.unpin();
                    self.session.pin();
                }
                Ok(0)
            }
            Ok(false) | Err(Failure::Retry(Reason::Busy)) => Err(if millis == 0 {
                Failure::Retry(Reason::Busy)
            } else {
                Failure::TimedOut
            }),
            Err(failure) => Err(failure),
        }
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let Some(release) = self.release.take() else {
            return Ok(true);
        };
        let owned = match (release, self.session.is_connected() || self.per_statement) {
            (Release::Nothing, _) | (Release::Leftovers | Release::Each { .. }, false) => Ok(true),
            (Release::Each { names, shared }, true) => self.release_each(&names, shared).await,
            (Release::One { .. } | Release::All, false) => Ok(false),
            (Release::One { name, shared }, true) => {
                self.select(Query::ReleaseOne { shared }, &[name]).await
            }
            (Release::All, true) => self.select(Query::ReleaseAll, &[]).await,
            (Release::Leftovers, true) => self.select(Query::ReleaseAll, &[]).await.map(|_| true),
        };
        if owned.is_err() {
            // Closing the connection is the only other way to free its locks.
            self.session.sever(false);
        }
        self.session.unpin();
        owned
    }

    fn disconnect(&mut self) {
        self.session.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        self.session.sever(silent);
        if self.release.take().is_some() {
            self.session.unpin();
        }
    }
}
