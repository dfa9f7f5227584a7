//! One client's lock on a Cluster. A script there reaches only one slot, so several names are taken
//! one after the other, and given back if one of them cannot be had.

use async_trait::async_trait;
use redis::cmd;

use super::channel::Channel;
use super::holder::Holder;
use crate::backend::Setup;
use crate::model::{Failure, Fence, Lock, LockRequest, Nanos, Reason};

pub struct ClusterHolder {
    channel: Channel,
    /// One for each name of the widest request so far.
    holders: Vec<Holder>,
    new_holder: Box<dyn Fn() -> Holder>,
    fence_counter: Option<String>,
    lease: Nanos,
}

impl ClusterHolder {
    pub fn new(setup: &Setup, channel: Channel, new_holder: impl Fn() -> Holder + 'static) -> Self {
        Self {
            channel,
            holders: Vec::new(),
            new_holder: Box::new(new_holder),
            fence_counter: setup
                .spec
                .is_fenced()
                .then(|| setup.names.prefix() + "fence"),
            lease: setup.spec.lease().0,
        }
    }

    async fn take(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        let mut first_taken_at = None;
        for (holder, name) in self.holders.iter_mut().zip(request.names) {
            holder
                .acquire(LockRequest {
                    names: &[*name],
                    ..request
                })
                .await?;
            first_taken_at.get_or_insert(self.channel.link.clock.now());
        }
        // The first name's lease ran while the others were waited for.
        let is_stale =
            first_taken_at.is_some_and(|at| self.channel.link.clock.now() - at > self.lease / 3);
        if is_stale && !self.renew().await? {
            return Err(Failure::Retry(Reason::Busy));
        }
        match &self.fence_counter {
            Some(counter) => self.channel.ask(cmd("INCR").arg(counter)).await,
            None => Ok(0),
        }
    }
}

#[async_trait(?Send)]
impl Lock for ClusterHolder {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        while self.holders.len() < request.names.len() {
            self.holders.push((self.new_holder)());
        }
        let taken = self.take(request).await;
        if taken.is_err() {
            // What cannot be given back ends with its lease.
            _ = self.release().await;
        }
        taken
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let mut owns_all = true;
        for holder in self.holders.iter_mut().filter(|holder| holder.may_hold()) {
            owns_all &= holder.renew().await?;
        }
        Ok(owns_all)
    }

    /// A node that is lost does not keep the others' names from being freed.
    async fn release(&mut self) -> Result<bool, Failure> {
        let mut owned_all = Ok(true);
        for holder in &mut self.holders {
            let owned = holder.release().await;
            owned_all = owned_all.and_then(|so_far| Ok(owned? && so_far));
        }
        owned_all
    }

    fn disconnect(&mut self) {
        self.channel.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        self.holders.clear();
        self.channel.sever(silent);
    }
}
