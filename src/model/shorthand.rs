//! Short forms of what the whole program does often.

use std::sync::{Mutex, MutexGuard};

/// A fixed pattern, compiled at its first use.
macro_rules! fixed_regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::OnceLock<::regex::Regex> = std::sync::OnceLock::new();
        COMPILED.get_or_init(|| ::regex::Regex::new($pattern).expect("the pattern is fixed"))
    }};
}
pub(crate) use fixed_regex as regex;

pub trait Joined: Iterator<Item: AsRef<str>> + Sized {
    fn joined(self, separator: &str) -> String {
        let parts = Vec::from_iter(self);
        Vec::from_iter(parts.iter().map(AsRef::as_ref)).join(separator)
    }
}

impl<I: Iterator<Item: AsRef<str>>> Joined for I {}

pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().expect("no holder panics")
    }
}
