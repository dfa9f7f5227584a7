//! `lockbench serve`.

use std::io::ErrorKind;

use tokio::net::TcpListener;

use super::args::ServeArgs;
use super::output::note;
use super::{runtime, signals};
use crate::lockd;
use crate::model::Error;
use crate::platform::allow_open_files;

pub fn serve(args: &ServeArgs) -> Result<(), Error> {
    allow_open_files(1 << 20);
    runtime()?.block_on(async {
        let interrupt = signals::watch()?;
        let unusable = |error: std::io::Error| {
            let message = format!("cannot listen on {}: {error}; give another HOST:PORT with --listen", args.listen);
            if error.kind() == ErrorKind::InvalidInput { Error::Input(message) } else { Error::Server(message) }
        };
        let listener = TcpListener::bind(&args.listen).await.map_err(unusable)?;
        note(format!("Listening on {}", listener.local_addr().map_err(unusable)?));
        let served = lockd::serve(listener, lockd::Options::default(), async move { interrupt.raised().await }).await;
        served.map_err(|error| Error::Server(error.to_string()))
    })
}
