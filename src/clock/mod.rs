//! Time, for one worker thread: a precise timer, and the link that round trips pass through.

mod link;
mod timer;

pub use link::{IO_GRACE, Link, Meter};
pub use timer::{Clock, yield_now};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

/// A runtime for one thread of the generator or the lock server.
///
/// Taking one I/O event at a time sends each connection's requests as soon as they are ready.
/// Otherwise client and server take turns, each idle while the other works through one big batch.
pub fn tuned_runtime() -> std::io::Result<LocalRuntime> {
    Builder::new_current_thread()
        .enable_all()
        .max_io_events_per_tick(1)
        .event_interval(1000)
        .build_local(LocalOptions::default())
}
