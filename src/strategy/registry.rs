//! Every system, store and strategy. A new back end needs its rows here and nothing else.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Subject;
use super::schemes::{self, Scheme};
use crate::backend::{LockKind, StoreKind, System};
use crate::external::adapter;
use crate::external::service::Service;
use crate::systems::{etcd, file, grpc, memory, mysql, postgres, redis, sql, zookeeper};
use crate::workload::{OptionSet, OwnOptions};

pub static SYSTEMS: &[&dyn System] = &[
    &mysql::MySql,
    &redis::Redis,
    &grpc::Grpc,
    &postgres::Postgres,
    &etcd::Etcd,
    &zookeeper::ZooKeeper,
];

pub static STORES: &[&dyn StoreKind] = &[
    &memory::MemoryStore,
    mysql::STORE,
    postgres::STORE,
    &redis::RedisStore,
];

pub static STRATEGIES: &[RegistryRow] = &[
    scheme::<schemes::Unguarded>("none", "Read, then write. The control: always unsafe"),
    scheme::<schemes::AsWritten>(
        "as-written",
        "Your own scripts or service, with nothing added",
    ),
    scheme::<schemes::Optimistic>(
        "optimistic",
        "Write only if the version is unchanged; else retry",
    ),
    scheme::<schemes::RowLock>("row-lock", "SELECT … FOR UPDATE in a transaction"),
    scheme::<schemes::Atomic>(
        "atomic",
        "One conditional statement. Only a ceiling, if a write has `work`",
    ),
    scheme::<schemes::Serializable>("serializable", "A serializable transaction, retried"),
    scheme::<schemes::Split>(
        "split",
        "A hot key's value lies in several rows, and a write locks one",
    ),
    scheme::<schemes::Batch>(
        "batch",
        "Operations that wait for one key share a transaction",
    ),
    lock("get-lock", mysql::GET_LOCK, "MySQL's GET_LOCK"),
    lock(
        "insert-lock",
        &sql::InsertLock(&[
            (&mysql::MySql, &mysql::MYSQL),
            (&postgres::Postgres, &postgres::POSTGRES),
        ]),
        "An insert into a unique index",
    ),
    lock(
        "advisory-lock",
        postgres::ADVISORY_LOCK,
        "PostgreSQL's advisory lock",
    ),
    lock(
        "redis-lock",
        &redis::RedisLock,
        "SET NX PX with an owner token, and an owner-checked release",
    ),
    lock(
        "redlock",
        &redis::Redlock,
        "A majority of independent Redis servers",
    ),
    lock("grpc-lock", &grpc::GrpcLock, "lockbench's own lock server"),
    lock(
        "etcd-lock",
        &etcd::EtcdLock,
        "A lease, and a watch on the predecessor",
    ),
    lock(
        "zookeeper-lock",
        &zookeeper::ZooKeeperLock,
        "An ephemeral sequential node, and a watch on the predecessor",
    ),
    lock(
        "file-lock",
        &file::FileLock,
        "flock, between the processes of one machine",
    ),
    lock(
        "local-mutex",
        &memory::LocalMutex,
        "A first-come, first-served lock within one process",
    ),
    RegistryRow {
        runs_command: true,
        ..lock(
            "adapter",
            &adapter::Adapter,
            "Your own lock library, behind a small program",
        )
    },
    RegistryRow {
        name: "http",
        summary: "Your own service, with a request for each operation",
        lock: None,
        runs_command: true,
        subject_options: OptionSet::of::<Service>(),
        build_subject: |options| Subject::Service(Arc::new(options.get())),
    },
];

pub struct RegistryRow {
    pub name: &'static str,
    pub summary: &'static str,
    pub lock: Option<&'static dyn LockKind>,
    /// Whether it tests the user's own code, and so takes `command`, `servers` and `instances`.
    pub runs_command: bool,
    subject_options: OptionSet,
    build_subject: fn(&OwnOptions) -> Subject,
}

const fn scheme<S>(name: &'static str, summary: &'static str) -> RegistryRow
where
    S: Scheme + Serialize + DeserializeOwned + JsonSchema + 'static,
{
    RegistryRow {
        name,
        summary,
        lock: None,
        runs_command: false,
        subject_options: OptionSet::of::<S>(),
        build_subject: |options| Subject::Composed(Arc::new(options.get::<S>())),
    }
}

const fn lock(
    name: &'static str,
    lock: &'static dyn LockKind,
    summary: &'static str,
) -> RegistryRow {
    RegistryRow {
        lock: Some(lock),
        ..scheme::<schemes::Unguarded>(name, summary)
    }
}

impl RegistryRow {
    /// The options that only this strategy has.
    pub fn options(&self) -> OptionSet {
        self.lock
            .map_or(self.subject_options, |lock| lock.traits().options)
    }

    /// `options` must have been resolved by [`Self::options`].
    pub fn subject(&self, options: &OwnOptions) -> Subject {
        (self.build_subject)(options)
    }

    pub fn default_subject(&self) -> Subject {
        self.subject(&OwnOptions::default())
    }
}
