//! Stands between one instance of a service and its servers, on loopback. It passes frames through and
//! times each statement. On request it changes a statement, delays it, or holds it until it is let go.
//!
//! Each protocol is a state machine with no I/O, and `connection.rs` moves the bytes.

mod connection;
mod mysql;
mod mysql_values;
mod postgres;
mod protocol;
mod redis;
mod rewrite;
mod session;
mod shapes;
mod tap;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use url::Url;

pub use self::protocol::{Answer, Statement, Wire};
pub use self::redis::KEYS;
pub use self::rewrite::{RowLocks, Rules};

pub use self::tap::{Go, Order, Step, Tap};
use crate::address;
use crate::clock::{Clock, Traffic, tuned_runtime};
use crate::model::{Error, Nanos};

/// A server, as the relay reaches it.
#[derive(Clone)]
pub struct Target {
    pub wire: Wire,
    pub url: Url,
    pub rtt: Nanos,
}

impl Target {
    pub fn database(&self) -> String {
        address::decoded(self.url.path().trim_start_matches('/'))
    }
}

/// Dropping it closes all its connections.
pub struct Relay {
    /// One for each target.
    pub ports: Vec<u16>,
    pub tap: Arc<Tap>,
    _stop: oneshot::Sender<()>,
}

impl Relay {
    /// It has a thread of its own, so that it is never held up by the load's clients.
    pub fn start(targets: &[Target], rules: &Arc<Rules>) -> Result<Self, Error> {
        let failed = |error: io::Error| Error::Server(format!("cannot start the relay: {error}"));
        let (mut ports, mut listeners) = (Vec::new(), Vec::new());
        for target in targets {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
            listener.set_nonblocking(true).map_err(failed)?;
            ports.push(listener.local_addr().map_err(failed)?.port());
            listeners.push((listener, target.clone()));
        }
        let (stop, stopped) = oneshot::channel();
        let tap = Arc::new(Tap::default());
        let (own_tap, rules) = (tap.clone(), rules.clone());
        let thread = std::thread::Builder::new()
            .name("relay".into())
            .spawn(move || {
                if let Err(error) = serve(listeners, &own_tap, &rules, stopped) {
                    own_tap.note_problem(format!("the relay could not start: {error}"));
                }
            });
        thread.map_err(failed)?;
        Ok(Self {
            ports,
            tap,
            _stop: stop,
        })
    }
}

fn serve(
    listeners: Vec<(TcpListener, Target)>,
    tap: &Arc<Tap>,
    rules: &Arc<Rules>,
    stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    tuned_runtime(Traffic::OneAtATime)?.block_on(async {
        let clock = Clock::new(Instant::now())?;
        for (listener, target) in listeners {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let port = Rc::new(connection::Port::new(
                target,
                tap.clone(),
                rules.clone(),
                clock.clone(),
            ));
            tokio::task::spawn_local(async move {
                loop {
                    match listener.accept().await {
                        Ok((client, _)) => drop(tokio::task::spawn_local(connection::serve(
                            client,
                            port.clone(),
                        ))),
                        // Such as when no file descriptor is free.
                        Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                    }
                }
            });
        }
        _ = stopped.await;
        Ok(())
    })
}
