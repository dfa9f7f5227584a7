//! What the lock server accepts. `docs/reference/lock-server.md` gives the status for each limit.

/// The longest key.
pub const MAX_KEY_BYTES: usize = 1024;

/// The most keys in one request, repeats included.
pub const MAX_KEYS: usize = 1000;

/// The longest lease: one hour.
pub const MAX_LEASE_MS: u32 = 3_600_000;

/// The longest wait: one hour.
pub const MAX_WAIT_MS: u32 = 3_600_000;

/// The most requests that wait at once.
pub const MAX_WAITERS: usize = 250_000;

/// The most leases. Waiters count too, as each may become one.
pub const MAX_LEASES: usize = 1_000_000;

/// The budget for the keys of all holders and waiters.
pub const MAX_KEY_MEMORY_BYTES: usize = 1 << 30;

/// What each key of a request takes from [`MAX_KEY_MEMORY_BYTES`] beyond its length.
pub const KEY_OVERHEAD_BYTES: usize = 160;

/// The largest message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
