//! Every system, store and strategy. A new back end needs its rows here and nothing else.

use crate::backend::{
    Choice, LockKind, Scheme, StoreKind, System, etcd, file, grpc, memory, mysql, postgres, redis, sql, zookeeper,
};

pub static SYSTEMS: &[&dyn System] =
    &[&mysql::MySql, &redis::Redis, &grpc::Grpc, &postgres::Postgres, &etcd::Etcd, &zookeeper::ZooKeeper];

pub static STORES: &[&dyn StoreKind] = &[&memory::MemoryStore, mysql::STORE, postgres::STORE, &redis::RedisStore];

pub static STRATEGIES: &[Row] = &[
    scheme("none", Scheme::Plain, "Read, then write. The control: always unsafe"),
    scheme("optimistic", Scheme::Optimistic, "Write only if the version is unchanged; else retry"),
    scheme("row-lock", Scheme::RowLock, "SELECT … FOR UPDATE in a transaction"),
    scheme("atomic", Scheme::Atomic, "One conditional statement. A ceiling, for work that needs no read"),
    scheme("serializable", Scheme::Serializable, "A serializable transaction, retried"),
    lock("get-lock", mysql::GET_LOCK, "MySQL's GET_LOCK"),
    lock(
        "insert-lock",
        &sql::InsertLock(&[(&mysql::MySql, &mysql::MYSQL), (&postgres::Postgres, &postgres::POSTGRES)]),
        "An insert into a unique index",
    ),
    lock("advisory-lock", postgres::ADVISORY_LOCK, "PostgreSQL's advisory lock"),
    lock("redis-lock", &redis::RedisLock, "SET NX PX with an owner token, and an owner-checked release"),
    lock("redlock", &redis::Redlock, "A majority of independent Redis servers"),
    lock("grpc-lock", &grpc::GrpcLock, "lockbench's own lock server"),
    lock("etcd-lock", &etcd::EtcdLock, "A lease, and a watch on the predecessor"),
    lock("zookeeper-lock", &zookeeper::ZooKeeperLock, "An ephemeral sequential node, and a watch on the predecessor"),
    lock("file-lock", &file::FileLock, "flock, between the processes of one machine"),
    lock("local-mutex", &memory::LocalMutex, "A first-come, first-served lock within one process"),
];

pub struct Row {
    pub name: &'static str,
    pub summary: &'static str,
    pub scheme: Scheme,
    pub lock: Option<&'static dyn LockKind>,
}

const fn scheme(name: &'static str, scheme: Scheme, summary: &'static str) -> Row {
    Row { name, summary, scheme, lock: None }
}

const fn lock(name: &'static str, lock: &'static dyn LockKind, summary: &'static str) -> Row {
    Row { name, summary, scheme: Scheme::Plain, lock: Some(lock) }
}

impl Row {
    pub fn choices(&self) -> &'static [Choice] {
        match (self.lock, self.scheme) {
            (Some(lock), _) => lock.traits().choices,
            (None, Scheme::RowLock) => &[Choice { name: "wait", values: &["block", "nowait"] }],
            (None, _) => &[],
        }
    }

    pub fn needs_sql(&self) -> bool {
        matches!(self.scheme, Scheme::RowLock | Scheme::Serializable)
    }
}
