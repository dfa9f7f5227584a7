//! Ctrl-C, and its like.

use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use crate::model::Error;
use crate::platform::ignores_hang_up;
use crate::runner::Interrupt;

/// The first signal raises the interrupt; a later Ctrl-C ends the process at once.
pub fn watch() -> Result<Interrupt, Error> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::Server(format!("cannot listen for signals: {error}")))
    };
    let mut ctrl_c = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // Under nohup a dropped terminal is meant to change nothing.
    let mut hang_up = (!ignores_hang_up())
        .then(|| listen(SignalKind::hangup()))
        .transpose()?;
    let interrupt = Interrupt::default();
    let raiser = interrupt.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = ctrl_c.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hang_up.as_mut()?.recv().await } => {}
        }
        raiser.raise();
        // A launcher may pass one Ctrl-C on, so that it arrives twice.
        _ = tokio::time::timeout(std::time::Duration::from_millis(500), async {
            while ctrl_c.recv().await.is_some() {}
        })
        .await;
        ctrl_c.recv().await;
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(interrupt)
}
