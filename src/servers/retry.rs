//! Asking a server that may be just coming back.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::Error;

/// How long a server that refuses connections after a trial is given to come back.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

/// Tries `exchange` until it succeeds or the server has had its time.
pub async fn with_retries<T>(exchange: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match exchange().await {
            Err(_) if began.elapsed() < RETURN_LIMIT => sleep(Duration::from_millis(100)).await,
            result => return result,
        }
    }
}
