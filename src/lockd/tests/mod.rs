//! The server as its clients see it, in process on a loopback port.

mod harness;
mod restart;
mod server;
mod stream;
mod unary;
