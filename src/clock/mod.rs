//! Time, for one worker thread: a precise timer, and the link that round trips pass through.

mod link;
mod timer;

pub use link::{IO_GRACE, Link, Meter};
pub use timer::{Clock, yield_now};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

/// How requests reach their servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Many requests share a connection.
    Multiplexed,
    /// Each request has a connection to itself, as with SQL and HTTP/1.1.
    OneAtATime,
}

/// A runtime for one thread of the generator or the lock server.
pub fn tuned_runtime(traffic: Traffic) -> std::io::Result<LocalRuntime> {
    let events_per_poll = match traffic {
        // Each connection's requests then go out as soon as they are ready. Otherwise client and
        // server take turns, each idle while the other works through one big batch.
        Traffic::Multiplexed => 1,
        // An event is only one reply here, so polling for each would cost a system call a reply.
        Traffic::OneAtATime => 64,
    };
    Builder::new_current_thread()
        .enable_all()
        .max_io_events_per_tick(events_per_poll)
        .event_interval(1000)
        .build_local(LocalOptions::default())
}
