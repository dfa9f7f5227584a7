//! The shards' note store as a hash.

use async_trait::async_trait;
use redis::cmd;

use super::Admin;
use crate::backend::NoteStore;
use crate::model::Error;

pub struct RedisNoteStore {
    pub admin: Admin,
    pub hash: String,
}

impl RedisNoteStore {
    async fn add_field(&self, name: &str, note: &str) -> Result<(), Error> {
        let added: bool = self
            .admin
            .ask(cmd("HSETNX").arg(&self.hash).arg(name).arg(note))
            .await?;
        added
            .then_some(())
            .ok_or_else(|| Error::Server(format!("{} has the field {name} already", self.hash)))
    }

    /// A late shard must not bring a cleared note store back.
    async fn ensure_exists(&mut self) -> Result<(), Error> {
        self.get("up")
            .await?
            .map(drop)
            .ok_or_else(|| Error::Server(format!("{} is gone", self.hash)))
    }
}

#[async_trait(?Send)]
impl NoteStore for RedisNoteStore {
    async fn create(&mut self) -> Result<(), Error> {
        self.add_field("up", "").await
    }

    async fn add(&mut self, name: &str, note: &str) -> Result<(), Error> {
        self.ensure_exists().await?;
        self.add_field(name, note).await
    }

    async fn replace(&mut self, name: &str, note: &str) -> Result<(), Error> {
        self.ensure_exists().await?;
        self.admin
            .ask(cmd("HSET").arg(&self.hash).arg(name).arg(note))
            .await
    }

    async fn get(&mut self, name: &str) -> Result<Option<String>, Error> {
        self.admin.ask(cmd("HGET").arg(&self.hash).arg(name)).await
    }

    async fn clock(&mut self) -> Result<u64, Error> {
        self.admin
            .ask(&cmd("TIME"))
            .await
            .map(|(seconds, micros): (u64, u64)| seconds * 1_000_000 + micros)
    }
}
