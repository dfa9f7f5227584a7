//! Listening, transport settings and shutdown.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use super::auth::TokenCheck;
use super::connection::Connection;
use super::hub::Hub;
use super::limits::{MAX_MESSAGE_BYTES, MAX_WAITERS};
use super::proto::DESCRIPTOR;
use super::proto::lock_service_server::{LockServiceServer, SERVICE_NAME};
use super::service::Service;
use super::state_file::{StateError, StateFile};
use super::table::Capacity;

pub(super) const PING_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a shutdown waits for clients to take their last replies.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Accepting fails while file descriptors are short; retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

const STREAM_WINDOW_BYTES: u32 = 1 << 20;

/// Room for several streams, so that a stalled one does not block its neighbours.
const CONNECTION_WINDOW_BYTES: u32 = 16 * STREAM_WINDOW_BYTES;

/// The empty name stands for the whole server.
const HEALTH_NAMES: [&str; 2] = ["", SERVICE_NAME];

/// How a server protects itself. By default it does not.
#[derive(Default)]
pub struct Options {
    /// The certificate chain and key with which to serve TLS.
    pub tls: Option<Identity>,
    /// The authority whose certificate each client must then show.
    pub client_authority: Option<Certificate>,
    /// The bearer token that every call but a health check must carry.
    pub token: Option<String>,
    /// Without it, a restarted server grants keys that may still be held.
    pub state: Option<StateFile>,
    /// Whether it obeys [`FORGET_HEADER`](super::FORGET_HEADER).
    pub is_throw_away: bool,
}

/// Why a server could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("the token must be one or more visible ASCII characters, with no spaces")]
    Token,
    #[error("the TLS certificate or key cannot be used: {}", root_cause(.0))]
    Tls(tonic::transport::Error),
    #[error("the reflection service cannot be built: {0}")]
    Reflection(tonic_reflection::server::Error),
    #[error("the lock server failed: {}", root_cause(.0))]
    Transport(tonic::transport::Error),
    #[error(transparent)]
    State(StateError),
}

/// tonic's own message is only "transport error".
fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

/// Serves locks on `listener` until `shutdown` completes, then fails the open calls with
/// `UNAVAILABLE` and returns within a second.
pub async fn serve(
    listener: TcpListener,
    mut options: Options,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), ServeError> {
    let hub = Hub::new(Capacity::default(), options.state.take());
    serve_hub(hub, listener, options, shutdown).await
}

pub(super) async fn serve_hub(
    hub: Arc<Hub>,
    listener: TcpListener,
    options: Options,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), ServeError> {
    let (mut health, health_service) = health_reporter();
    health
        .set_service_status(SERVICE_NAME, ServingStatus::Serving)
        .await;
    let service = Service {
        hub: Arc::clone(&hub),
        is_throw_away: options.is_throw_away,
    };
    let routes =
        guarded_routes(service, TokenCheck::new(options.token)?)?.add_service(health_service);
    let router = transport(options.tls, options.client_authority)?.add_routes(routes);

    let running = StopOnDrop(Arc::clone(&hub));
    let timer = tokio::spawn(hub.run_timer());
    let drain = Notify::new();
    let mut server =
        pin!(router.serve_with_incoming_shutdown(connections(listener), drain.notified()));
    let failure = tokio::select! {
        result = &mut server => return result.map_err(ServeError::Transport),
        failure = timer => failure.ok().flatten(),
        () = shutdown => None,
    };

    drop(running);
    end_health_watches(&mut health).await;
    drain.notify_one();
    let drained = timeout(SHUTDOWN_GRACE, server).await;
    match failure {
        Some(error) => Err(ServeError::State(error)),
        None => drained.unwrap_or(Ok(())).map_err(ServeError::Transport),
    }
}

/// Ends the timer and the open calls even if the server's future is dropped.
struct StopOnDrop(Arc<Hub>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn guarded_routes(service: Service, check: TokenCheck) -> Result<Routes, ServeError> {
    let locks = LockServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1().map_err(ServeError::Reflection)?;
    let v1alpha = reflection()
        .build_v1alpha()
        .map_err(ServeError::Reflection)?;
    Ok(Routes::new(InterceptedService::new(locks, check.clone()))
        .add_service(InterceptedService::new(v1, check.clone()))
        .add_service(InterceptedService::new(v1alpha, check)))
}

fn transport(
    tls: Option<Identity>,
    client_authority: Option<Certificate>,
) -> Result<Server, ServeError> {
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // By default a burst of 20 cancelled calls closes the connection, streams and all.
        .http2_max_pending_accept_reset_streams(Some(MAX_WAITERS));
    let Some(identity) = tls else {
        return Ok(server);
    };
    let tls = ServerTlsConfig::new()
        .identity(identity)
        .timeout(TLS_HANDSHAKE_TIMEOUT);
    let tls = client_authority
        .into_iter()
        .fold(tls, ServerTlsConfig::client_ca_root);
    server.tls_config(tls).map_err(ServeError::Tls)
}

fn connections(listener: TcpListener) -> impl Stream<Item = Result<Connection, Infallible>> {
    stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) if socket.set_nodelay(true).is_ok() => {
                    // A live client answers a ping within this.
                    let silence_limit = PING_INTERVAL + PING_TIMEOUT;
                    return Some((Ok(Connection::new(socket, silence_limit)), listener));
                }
                // The peer has gone already.
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    })
}

/// An open watch would keep its connection, and so the shutdown, waiting.
async fn end_health_watches(health: &mut HealthReporter) {
    for name in HEALTH_NAMES {
        health
            .set_service_status(name, ServingStatus::NotServing)
            .await;
        health.clear_service_status(name).await;
    }
}
