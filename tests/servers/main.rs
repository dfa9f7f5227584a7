//! Tests on real servers. A missing one fails them; `scripts/test` installs them all.

#[path = "../common/mod.rs"]
mod common;

mod conformance;
mod lab;
mod mysql;
mod redis;
