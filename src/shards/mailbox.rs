//! How the shards of a run talk: through notes on a note store in the store, by the store's clock.
//!
//! Each shard keeps a note that says until when it counts as alive, and leaves with a goodbye.
//! So a wait for a note ends with the note, with its writer's goodbye, or with its writer's
//! silence.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::children::ChildProcesses;
use crate::backend::{NoteStore, StoreKind};
use crate::model::{Error, Halt};
use crate::planner::Sharding;

const CLOCK_SAMPLES: usize = 5;
/// How often a waiter asks after the shard that it waits for.
const INQUIRY_PERIOD: Duration = Duration::from_millis(100);
const ALIVE: &str = "alive";
const GOODBYE: &str = "farewell";

/// Why a note did not come.
pub enum MissingNote {
    /// The shard has said goodbye, with the reason if it left early.
    Left(u32, Option<Halt>),
    Silent(String),
}

impl From<MissingNote> for Halt {
    fn from(lack: MissingNote) -> Self {
        match lack {
            MissingNote::Silent(what) | MissingNote::Left(_, Some(Self::Missing(what))) => {
                Self::Missing(what)
            }
            MissingNote::Left(shard, why) => {
                let why = why.map_or("it has finished".into(), |why| why.to_string());
                Error::Server(format!("shard {shard} ended the run: {why}")).into()
            }
        }
    }
}

pub struct Mailbox {
    pub sharding: Sharding,
    store: &'static dyn StoreKind,
    url: String,
    run: String,
    children: Rc<ChildProcesses>,
    note_store: Mutex<Option<Box<dyn NoteStore>>>,
    /// By topic, the name of this shard's last note.
    posted: RefCell<HashMap<&'static str, String>>,
    /// The shard sends no note before this moment, as the load is on.
    suspended_until: Cell<Instant>,
    has_joined: Cell<bool>,
}

/// The store's clock against ours.
pub struct ClockSample {
    pub micros: u64,
    pub at: Instant,
    /// The most by which it can be off.
    pub uncertainty: Duration,
}

fn encode(note: &impl Serialize) -> String {
    BASE64_STANDARD.encode(serde_json::to_vec(note).expect("every key is a string or a number"))
}

fn decode<T: DeserializeOwned>(text: String) -> Result<T, Error> {
    let note = BASE64_STANDARD
        .decode(text)
        .ok()
        .and_then(|bytes| crate::results::read_json(&mut &bytes[..]).ok());
    note.ok_or_else(|| {
        Error::Server("its note cannot be read; do all shards run the same lockbench?".into())
    })
}

impl Mailbox {
    pub fn new(
        sharding: Sharding,
        store: &'static dyn StoreKind,
        url: &str,
        run: &str,
        children: Rc<ChildProcesses>,
    ) -> Rc<Self> {
        let (note_store, posted, has_joined) = Default::default();
        let suspended_until = Cell::new(Instant::now());
        Rc::new(Self {
            sharding,
            store,
            url: url.into(),
            run: run.into(),
            children,
            note_store,
            posted,
            suspended_until,
            has_joined,
        })
    }

    pub fn followers(&self) -> std::ops::Range<u32> {
        1..self.sharding.part.of
    }

    /// A connection that fails, or is left in mid-exchange, is not used again.
    async fn with_note_store<T>(
        &self,
        exchange: impl AsyncFnOnce(&mut dyn NoteStore) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.note_store.lock().await;
        let mut note_store = match slot.take() {
            Some(note_store) => note_store,
            None => self.store.note_store(&self.url, &self.run).await?,
        };
        exchange(&mut *note_store)
            .await
            .inspect(|_| *slot = Some(note_store))
    }

    async fn look<T: DeserializeOwned>(
        &self,
        topic: &str,
        step: u64,
        shard: u32,
    ) -> Result<Option<T>, Error> {
        let name = format!("{topic}:{step}:{shard}");
        self.with_note_store(async |note_store| note_store.get(&name).await)
            .await?
            .map(decode)
            .transpose()
    }

    pub async fn create_note_store(&self) -> Result<(), Error> {
        self.with_note_store(async |note_store| note_store.create().await)
            .await
    }

    /// Takes this shard's place, and shows from now on that it is alive.
    pub async fn join(self: &Rc<Self>) -> Result<(), Error> {
        let shard = self.sharding.part.index;
        let run = &self.run;
        if self.look::<u64>(ALIVE, 0, shard).await?.is_some() {
            let cure = "give each process its own --shard, and each run its own --run-id";
            return Err(Error::Input(format!(
                "shard {shard} has joined the run {run} already; {cure}"
            )));
        }
        self.post(ALIVE, 0, &self.read_clock().await?.micros)
            .await?;
        self.has_joined.set(true);
        let mailbox = Rc::downgrade(self);
        let period = self.sharding.patience.duration() / 5;
        spawn_local(async move {
            let mut next = Instant::now() + period;
            loop {
                sleep_until(next).await;
                let Some(mailbox) = mailbox.upgrade().filter(|mailbox| mailbox.has_joined.get())
                else {
                    return;
                };
                if mailbox.suspended_until.get() + period <= Instant::now() {
                    // One that fails is made up for by the next.
                    _ = mailbox.extend_liveness(Duration::ZERO).await;
                }
                next = Instant::now().max(mailbox.suspended_until.get()) + period;
            }
        });
        Ok(())
    }

    async fn extend_liveness(&self, length: Duration) -> Result<(), Error> {
        let name = format!("{ALIVE}:0:{}", self.sharding.part.index);
        self.with_note_store(async |note_store| {
            let until = note_store.clock().await? + length.as_micros() as u64;
            note_store.replace(&name, &encode(&until)).await
        })
        .await
    }

    /// Sends nothing for that long, and counts as alive all the same.
    pub async fn suspend(&self, length: Duration) -> Result<(), Error> {
        self.suspended_until.set(Instant::now() + length);
        self.extend_liveness(length).await
    }

    /// The quickest of a few readings is the surest.
    pub async fn read_clock(&self) -> Result<ClockSample, Error> {
        self.with_note_store(async |note_store| {
            let mut samples = Vec::new();
            for _ in 0..CLOCK_SAMPLES {
                let asked = Instant::now();
                let micros = note_store.clock().await?;
                let uncertainty = asked.elapsed() / 2;
                samples.push(ClockSample {
                    micros,
                    at: asked + uncertainty,
                    uncertainty,
                });
            }
            Ok(samples
                .into_iter()
                .min_by_key(|sample| sample.uncertainty)
                .expect("there are some"))
        })
        .await
    }

    /// The shards go in step, so the last note on the same topic has been read, and is blanked.
    pub async fn post(
        &self,
        topic: &'static str,
        step: u64,
        note: &impl Serialize,
    ) -> Result<(), Error> {
        let name = format!("{topic}:{step}:{}", self.sharding.part.index);
        // A connection that was cut during the load fails here, and is made anew below.
        _ = self
            .with_note_store(async |note_store| note_store.clock().await)
            .await;
        let last = self.posted.borrow_mut().insert(topic, name.clone());
        let posted = self.with_note_store(async |note_store| {
            if let Some(last) = last {
                note_store.replace(&last, "").await?;
            }
            note_store.add(&name, &encode(note)).await
        });
        posted
            .await
            .map_err(|error| error.context("cannot write to the other shards"))
    }

    /// Waits for `shard`'s note. Its silence counts from `since` at the earliest.
    pub async fn receive<T: DeserializeOwned>(
        &self,
        topic: &str,
        step: u64,
        shard: u32,
        since: Instant,
    ) -> Result<T, MissingNote> {
        let patience = self.sharding.patience;
        // Many shards ask less often, so that together they are no load.
        let period = Duration::from_micros(200 * u64::from(self.sharding.part.of))
            .max(Duration::from_millis(5));
        let mut alive_until = None;
        let mut next_inquiry = since + INQUIRY_PERIOD;
        loop {
            let death = self.children.death(shard);
            let turn = async {
                let mut goodbye = None;
                if Instant::now() >= next_inquiry {
                    next_inquiry = Instant::now() + INQUIRY_PERIOD.max(10 * period);
                    goodbye = self.look(GOODBYE, 0, shard).await?;
                    alive_until = self.alive_until(shard).await?.or(alive_until);
                }
                // It is looked for last, as it may have been posted just before the goodbye.
                let note = self.look(topic, step, shard).await?;
                Ok::<_, Error>(
                    note.map(Ok)
                        .or(goodbye.map(|why| Err(MissingNote::Left(shard, why)))),
                )
            };
            let trouble = match turn.await {
                Ok(Some(ending)) => return ending,
                other => other.err(),
            };
            if let Some(status) = death {
                return Err(MissingNote::Silent(format!(
                    "the process of shard {shard} died ({status})"
                )));
            }
            if Instant::now() > alive_until.unwrap_or(since) + patience.duration() {
                return Err(MissingNote::Silent(match (alive_until, trouble) {
                    (None, _) if step == 0 => {
                        format!(
                            "shard {shard} did not arrive within {patience}; --patience allows \
                             longer"
                        )
                    }
                    (_, None) => format!("shard {shard} has been silent for {patience}"),
                    (_, Some(error)) => {
                        format!("shard {shard} has not been heard for {patience}: {error}")
                    }
                }));
            }
            sleep(if trouble.is_some() {
                INQUIRY_PERIOD
            } else {
                period
            })
            .await;
        }
    }

    /// Until when `shard` counts as alive, by this process's clock.
    async fn alive_until(&self, shard: u32) -> Result<Option<Instant>, Error> {
        let Some(until) = self.look(ALIVE, 0, shard).await? else {
            return Ok(None);
        };
        let micros = self
            .with_note_store(async |note_store| note_store.clock().await)
            .await?;
        Ok(Some(
            ClockSample {
                micros,
                at: Instant::now(),
                uncertainty: Duration::ZERO,
            }
            .instant(until),
        ))
    }

    /// Shard 0 stays until the others have left or fallen silent, as the note store goes with it.
    pub async fn leave(&self, why: Option<&Halt>) {
        if !self.has_joined.get() || self.post(GOODBYE, 0, &why).await.is_err() {
            return;
        }
        let since = Instant::now();
        for shard in self.followers().filter(|_| self.sharding.part.index == 0) {
            if matches!(self.alive_until(shard).await, Ok(Some(_))) {
                _ = self
                    .receive::<Option<Halt>>(GOODBYE, 0, shard, since - INQUIRY_PERIOD)
                    .await;
            }
        }
        self.has_joined.set(false);
    }
}

impl ClockSample {
    /// When, by our own clock, the store's says `micros`.
    pub fn instant(&self, micros: u64) -> Instant {
        let gap = Duration::from_micros(micros.abs_diff(self.micros));
        if micros >= self.micros {
            self.at + gap
        } else {
            self.at.checked_sub(gap).unwrap_or(self.at)
        }
    }
}
