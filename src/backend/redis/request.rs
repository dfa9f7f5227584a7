//! Connecting to one Redis server, sending it a request, and what its errors mean.

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, Pipeline, RedisError, Value,
};

use super::scripts;
use crate::backend::address::is_loopback_host;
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

/// A host and a port.
pub type Node = (String, u16);

/// Connects with the settings of `given` to a node that it has told us of.
pub async fn connect_at(given: &Client, node: &Node) -> Result<MultiplexedConnection, Failure> {
    let info = given.get_connection_info();
    let mut address = info.addr().clone();
    let needed_no_confirmation = match &mut address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            *port = node.1;
            is_loopback_host(&std::mem::replace(host, node.0.clone()))
        }
        _ => {
            return Err(Failure::fatal(
                "it leads on to other nodes, so give its host and port",
            ));
        }
    };
    if needed_no_confirmation && !is_loopback_host(&node.0) {
        return Err(Failure::fatal(format!(
            "its address is on loopback, but it leads on to {}; give its address on the network, and confirm the load",
            node.0
        )));
    }
    connect(&Client::open(info.clone().set_addr(address)).map_err(classify)?).await
}

pub fn classify(error: RedisError) -> Failure {
    match error.code() {
        // It is starting, or no longer the primary: a new connection may do better.
        Some("LOADING" | "READONLY" | "MASTERDOWN" | "BUSY" | "UNBLOCKED" | "CLUSTERDOWN") => {
            Failure::lost(error)
        }
        Some("NOPERM") => Failure::fatal(format!(
            "{error}; the user needs this command, and the keys ~lockbench:*"
        )),
        Some("MOVED" | "ASK") => {
            Failure::fatal("this is a Cluster, whose user needs +info, +cluster|slots and +asking")
        }
        Some("CROSSSLOT") => {
            Failure::fatal("this strategy needs single servers; on a Cluster, use redis-lock")
        }
        None if error.kind() != redis::ErrorKind::AuthenticationFailed => Failure::lost(error),
        _ => Failure::fatal(error),
    }
}

pub fn convert<T: FromRedisValue>(value: Value) -> Result<T, Failure> {
    T::from_redis_value(value.extract_error().map_err(classify)?).map_err(Failure::fatal)
}

pub trait Request {
    fn commands(&self) -> impl Iterator<Item = &Cmd>;

    /// Its reply, from those of its commands.
    fn reply(&self, replies: Vec<Value>) -> Value {
        Value::Array(replies)
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError>;
}

impl Request for Cmd {
    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        std::iter::once(self)
    }

    fn reply(&self, mut replies: Vec<Value>) -> Value {
        replies.pop().unwrap_or(Value::Nil)
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        connection.send_packed_command(self).await?.extract_error()
    }
}

impl Request for Pipeline {
    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        self.cmd_iter()
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        Value::Array(connection.send_packed_commands(self, 0, self.len()).await?).extract_error()
    }
}

/// Where `SCRIPT` is disabled, `EVAL` loads a script too. With no keys, each does nothing or fails.
pub async fn load_scripts(connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
    let each = |words: &[&str], end: Option<u8>| {
        let mut all = Pipeline::new();
        scripts::sources()
            .for_each(|source| _ = all.add_command(Cmd::new()).arg(words).arg(source).arg(end));
        all
    };
    if each(&["SCRIPT", "LOAD"], None)
        .send(connection)
        .await
        .is_ok()
    {
        return Ok(());
    }
    redis::cmd("EVAL")
        .arg("return 0")
        .arg(0)
        .send(connection)
        .await?;
    let all = each(&["EVAL"], Some(0));
    connection
        .send_packed_commands(&all, 0, all.len())
        .await
        .map(drop)
}

/// Sends `request`; again, if the server has forgotten its scripts and so ran nothing.
pub async fn send(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<Value, RedisError> {
    let mut connection = connection.clone();
    match request.send(&mut connection).await {
        Err(error) if error.code() == Some("NOSCRIPT") => {
            Box::pin(async {
                load_scripts(&mut connection).await?;
                request.send(&mut connection).await
            })
            .await
        }
        reply => reply,
    }
}

pub async fn exchange<T: FromRedisValue>(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<T, Failure> {
    convert(send(connection, request).await.map_err(classify)?)
}
