//! A client's socket, which fails once the client has been silent for too long.
//!
//! HTTP/2's pings start only after its handshake, so they would never end a connection that does
//! not get that far, and enough of those would take every file descriptor.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};
use tonic::transport::server::Connected;

/// A client speaks first, and at once.
const FIRST_BYTE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Connection<S = TcpStream> {
    socket: S,
    silence_limit: Duration,
    next_check: Pin<Box<Sleep>>,
    heard_since_check: bool,
}

impl<S> Connection<S> {
    /// It fails after one to two times `silence_limit`, so that a read needs no clock.
    pub fn new(socket: S, silence_limit: Duration) -> Self {
        Self {
            socket,
            silence_limit,
            next_check: Box::pin(sleep(FIRST_BYTE_LIMIT)),
            heard_since_check: false,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let ready @ Poll::Ready(_) = Pin::new(&mut self.socket).poll_read(context, buffer) {
            self.heard_since_check = true;
            return ready;
        }
        while self.next_check.as_mut().poll(context).is_ready() {
            if !std::mem::take(&mut self.heard_since_check) {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            let due = Instant::now() + self.silence_limit;
            self.next_check.as_mut().reset(due);
        }
        Poll::Pending
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn silence_ends_a_connection_whether_or_not_it_ever_spoke() {
        for (greeting, seconds) in [("", 5), ("PRI * HT", 20)] {
            let (mut client, server) = duplex(64);
            let began = Instant::now();
            client.write_all(greeting.as_bytes()).await.unwrap();
            let read = Connection::new(server, Duration::from_secs(15))
                .read_to_end(&mut Vec::new())
                .await;
            assert_eq!(read.unwrap_err().kind(), io::ErrorKind::TimedOut);
            assert_eq!(began.elapsed(), Duration::from_secs(seconds));
        }
    }
}
