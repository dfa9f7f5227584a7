//! Connecting to one Redis server, sending it a request, and what its errors mean.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisError, Value};

use super::scripts;
use crate::model::Failure;

/// The driver's default of 50 would make clients queue for its channel.
const REQUESTS_BUFFERED: usize = 4096;

pub async fn connect(client: &Client) -> Result<MultiplexedConnection, Failure> {
    // The link applies the time-outs; the driver's own are half a second and one second.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(REQUESTS_BUFFERED);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .map_err(classify)
}

pub fn classify(error: RedisError) -> Failure {
    match error.code() {
        // It is starting, or no longer the primary: a new connection may do better.
        Some("LOADING" | "READONLY" | "MASTERDOWN" | "BUSY" | "UNBLOCKED") => Failure::lost(error),
        Some("NOPERM") => Failure::fatal(format!(
            "{error}; the user needs this command, and the keys ~lockbench:*"
        )),
        Some("MOVED" | "ASK" | "CLUSTERDOWN" | "CROSSSLOT") => Failure::fatal(NO_CLUSTER),
        None if error.kind() != redis::ErrorKind::AuthenticationFailed => Failure::lost(error),
        _ => Failure::fatal(error),
    }
}

pub const NO_CLUSTER: &str = "this is a Redis Cluster, where one script cannot lock several keys; \
                              give a single server or a Sentinel address";

pub fn convert<T: FromRedisValue>(value: Value) -> Result<T, Failure> {
    T::from_redis_value(value.extract_error().map_err(classify)?).map_err(Failure::fatal)
}

pub trait Request {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError>;
}

impl Request for Cmd {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        connection.send_packed_command(self).await?.extract_error()
    }
}

impl Request for Pipeline {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        Value::Array(connection.send_packed_commands(self, 0, self.len()).await?).extract_error()
    }
}

/// Sends `request`; again, if the server has forgotten its scripts and so ran nothing.
pub async fn exchange<T: FromRedisValue>(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<T, Failure> {
    let mut connection = connection.clone();
    let mut reply = request.send(&mut connection).await;
    if reply
        .as_ref()
        .is_err_and(|error| error.code() == Some("NOSCRIPT"))
    {
        reply = Box::pin(async {
            scripts::load_all().send(&mut connection).await?;
            request.send(&mut connection).await
        })
        .await;
    }
    convert(reply.map_err(classify)?)
}
