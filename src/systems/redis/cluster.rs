//! Sends each request to the node of a Redis Cluster that has its key, and follows redirections.
//!
//! The driver's own Cluster client sends a request again after a lost reply, which could apply a
//! write twice and would hide the loss from the audit.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crc::{CRC_16_XMODEM, Crc};
use redis::aio::MultiplexedConnection;
use redis::{Arg, Client, Cmd, Pipeline, RedisError, Value, cmd};

use super::request::{Node, Request, classify, connect_at, convert, exchange, send};
use crate::model::Failure;

pub const SLOTS: u16 = 16_384;
const MOST_REDIRECTIONS: usize = 100;
/// The pause while a request's keys are partly on one node and partly on another.
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);
/// The endpoint of a node that is to go by its host name, but has announced none.
const UNNAMED: &str = "?";

/// Only the part in the first braces counts, if there is one.
pub fn slot(key: &[u8]) -> u16 {
    const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    let after_brace = key.splitn(2, |byte| *byte == b'{').nth(1);
    let tag =
        after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
    CRC.checksum(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
}

/// All the keys of one request are in one slot, and each has our prefix.
fn slot_of<'a>(commands: impl Iterator<Item = &'a Cmd>) -> u16 {
    let key = commands
        .flat_map(Cmd::args_iter)
        .find_map(|argument| match argument {
            Arg::Simple(bytes) if bytes.starts_with(b"lockbench:") => Some(bytes),
            _ => None,
        });
    key.map_or(0, slot)
}

/// Which primary has which slots, and the replicas.
#[derive(Clone, Default)]
pub struct Layout {
    /// By the first slot of each stretch.
    owners: BTreeMap<u16, Node>,
    replicas: Vec<Node>,
    /// The host names that nodes have announced beside their addresses.
    names: HashMap<Node, String>,
}

impl Layout {
    /// `host` is that of the node which is asked, and stands for any that it leaves empty.
    pub async fn ask(connection: &MultiplexedConnection, host: &str) -> Result<Self, Failure> {
        let mut layout = Self::default();
        for stretch in exchange::<Vec<Vec<Value>>>(connection, cmd("CLUSTER").arg("SLOTS")).await? {
            let mut nodes = Vec::new();
            for node in stretch.iter().skip(2).filter_map(Value::as_sequence) {
                let (named, port): (Option<String>, u16) =
                    convert(Value::Array(node.iter().take(2).cloned().collect()))?;
                let mut details: HashMap<String, String> = node
                    .get(3)
                    .and_then(|details| convert(details.clone()).ok())
                    .unwrap_or_default();
                details.retain(|_, detail| !detail.is_empty());
                let named = match named.as_deref() {
                    Some(UNNAMED) => details.remove("ip"),
                    _ => named.filter(|named| !named.is_empty()),
                };
                let node = (named.unwrap_or(host.into()), port);
                let name = details.remove("hostname");
                layout.names.extend(name.map(|name| (node.clone(), name)));
                nodes.push(node);
            }
            if let ([first, ..], [primary, replicas @ ..]) = (&stretch[..], &nodes[..]) {
                layout
                    .owners
                    .insert(convert(first.clone())?, primary.clone());
                layout.replicas.extend_from_slice(replicas);
            }
        }
        if !layout.owners.contains_key(&0) {
            return Err(Failure::lost(
                "the Cluster has not given all its slots to nodes",
            ));
        }
        Ok(layout)
    }

    pub fn owner(&self, slot: u16) -> &Node {
        self.owners
            .range(..=slot)
            .next_back()
            .expect("slot 0 has an owner")
            .1
    }

    pub fn primaries(&self) -> indexmap::IndexSet<Node> {
        self.owners.values().cloned().collect()
    }

    pub fn nodes(&self) -> indexmap::IndexSet<Node> {
        self.owners
            .values()
            .chain(&self.replicas)
            .cloned()
            .collect()
    }

    pub fn name_of(&self, node: &Node) -> Option<&str> {
        self.names.get(node).map(String::as_str)
    }

    /// The node to which `sender` redirects. One with no name is known only if its port tells.
    fn target(&self, named: Node, sender: &Node) -> Option<Node> {
        if named.0 != UNNAMED {
            return Some(named);
        }
        let mut fitting = self.nodes();
        fitting.retain(|node| node.1 == named.1 && node != sender);
        fitting.pop().filter(|_| fitting.is_empty())
    }

    fn note_move(&mut self, slot: u16, to: Node) {
        if slot + 1 < SLOTS {
            self.owners.insert(slot + 1, self.owner(slot + 1).clone());
        }
        self.owners.insert(slot, to);
    }
}

pub struct Cluster {
    /// The node of the URL, whose settings hold for all.
    seed: Client,
    pub layout: RefCell<Layout>,
    connections: RefCell<HashMap<Node, MultiplexedConnection>>,
}

impl Cluster {
    /// A primary that is down is left until a request needs it, as the others still serve.
    pub async fn open(seed: Client, layout: Layout) -> Result<Self, Failure> {
        let primaries = layout.primaries();
        let cluster = Self {
            seed,
            layout: layout.into(),
            connections: RefCell::default(),
        };
        for primary in primaries {
            if let Err(Failure::Fatal(refusal)) = cluster.connection_to(&primary).await {
                return Err(Failure::Fatal(refusal));
            }
        }
        Ok(cluster)
    }

    pub async fn connection_to(&self, node: &Node) -> Result<MultiplexedConnection, Failure> {
        if let Some(connection) = self.connections.borrow().get(node) {
            return Ok(connection.clone());
        }
        let name = self.layout.borrow().name_of(node).map(String::from);
        let connection = connect_at(&self.seed, node, name.as_deref()).await?;
        Ok(self
            .connections
            .borrow_mut()
            .entry(node.clone())
            .or_insert(connection)
            .clone())
    }

    /// The connection for `command`, if it is open.
    pub fn open_connection_for(&self, command: &Cmd) -> Option<MultiplexedConnection> {
        self.connections
            .borrow()
            .get(self.layout.borrow().owner(slot_of(command.commands())))
            .cloned()
    }

    pub async fn exchange(&self, request: &impl Request) -> Result<Value, Failure> {
        let slot = slot_of(request.commands());
        let mut importer = None;
        for _ in 0..MOST_REDIRECTIONS {
            let is_asked = importer.is_some();
            let node = importer
                .take()
                .unwrap_or_else(|| self.layout.borrow().owner(slot).clone());
            let connection = self.connection_to(&node).await?;
            let reply = match is_asked {
                true => send(&connection, &Asking(request)).await,
                false => send(&connection, request).await,
            };
            let error = match reply {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let target = redirection(&error, &node.0)
                .and_then(|named| self.layout.borrow().target(named, &node));
            match (error.code(), target) {
                (Some("MOVED"), Some(to)) => self.layout.borrow_mut().note_move(slot, to),
                (Some("ASK"), Some(to)) => importer = Some(to),
                (Some("MOVED"), None) => {
                    let layout = Box::pin(Layout::ask(&connection, &node.0)).await?;
                    self.layout.replace(layout);
                }
                (Some("TRYAGAIN" | "ASK"), _) => tokio::time::sleep(MIGRATION_PAUSE).await,
                _ => return Err(classify(error)),
            }
        }
        Err(Failure::lost(format!(
            "slot {slot} is still moving between two nodes"
        )))
    }
}

/// The node in a detail like `3999 127.0.0.1:6381`. No host means `host`.
fn redirection(error: &RedisError, host: &str) -> Option<Node> {
    let (named, port) = error.detail()?.rsplit(' ').next()?.rsplit_once(':')?;
    Some((
        if named.is_empty() { host } else { named }.into(),
        port.parse().ok()?,
    ))
}

/// A request for a slot that its node is still importing.
struct Asking<'a, R>(&'a R);

impl<R: Request> Request for Asking<'_, R> {
    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        self.0.commands()
    }

    fn reply(&self, replies: Vec<Value>) -> Value {
        self.0.reply(replies)
    }

    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        let mut all = Pipeline::new();
        for command in self.commands() {
            all.cmd("ASKING").add_command(command.clone());
        }
        let replies = connection.send_packed_commands(&all, 0, all.len()).await?;
        self.reply(replies.into_iter().skip(1).step_by(2).collect())
            .extract_error()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_specification() {
        assert_eq!(slot(b"123456789"), 0x31C3);
        assert_eq!(slot(b"a{123456789}b{c}"), 0x31C3);
        assert_ne!(slot(b"a{}{123456789}"), 0x31C3);
    }

    #[test]
    fn a_node_with_no_name_is_found_only_if_its_port_tells() {
        let node = |host: &str, port| (host.to_owned(), port);
        let layout = Layout {
            owners: [(0, node("a", 1)), (1, node("b", 1)), (2, node("c", 2))].into(),
            ..Layout::default()
        };
        assert_eq!(
            layout.target(node("?", 1), &node("a", 1)),
            Some(node("b", 1))
        );
        assert_eq!(layout.target(node("?", 1), &node("c", 2)), None);
    }

    #[test]
    fn a_move_changes_one_slot_only() {
        let node = |port| ("host".to_owned(), port);
        let mut layout = Layout {
            owners: [(0, node(1)), (10, node(2))].into(),
            ..Layout::default()
        };
        [5, 9, SLOTS - 1]
            .into_iter()
            .for_each(|slot| layout.note_move(slot, node(3)));
        let owners = [4, 5, 6, 9, 10, SLOTS - 2, SLOTS - 1].map(|slot| layout.owner(slot).1);
        assert_eq!(owners, [1, 3, 1, 3, 2, 2, 3]);
    }
}
