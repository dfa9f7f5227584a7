//! The user's own code under test.

pub mod adapter;
mod command;
pub mod service;
