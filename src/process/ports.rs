//! Ports for the programs that a run starts.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Mutex;

use crate::model::Locked;

/// Below those of outgoing connections, one of which could take a port before its server binds it.
const PORTS: std::ops::Range<u16> = 12_000..32_000;
const PORTS_REMEMBERED: usize = 256;
/// Each claim is an open file.
const PORTS_CLAIMED: usize = 16;

/// A free port. A program needs time to bind it, so neither this run nor another gives it out again soon.
pub fn free_port() -> io::Result<u16> {
    static GIVEN: Mutex<VecDeque<(u16, Option<UdpSocket>)>> = Mutex::new(VecDeque::new());
    let mut given = GIVEN.locked();
    loop {
        let port = rand::random_range(PORTS);
        if given.iter().any(|(earlier, _)| *earlier == port) {
            continue;
        }
        let claim = match claim(port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            claim => claim?,
        };
        given.push_front((port, Some(claim)));
        given.truncate(PORTS_REMEMBERED);
        if let Some((_, oldest)) = given.get_mut(PORTS_CLAIMED) {
            *oldest = None;
        }
        return Ok(port);
    }
}

/// Holds the UDP port of the same number. That keeps other runs away, and leaves the TCP port free.
fn claim(port: u16) -> io::Result<UdpSocket> {
    let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?;
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    Ok(claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_given_out_cannot_be_claimed_again() {
        let port = free_port().unwrap();
        assert_eq!(claim(port).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
