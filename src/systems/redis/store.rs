//! Records as fields of one hash: `value:ID`, `version:ID` and, with fencing, `fence:ID`.

use async_trait::async_trait;
use redis::{Cmd, cmd};

use super::channel::{Channel, Name};
use super::note_store::RedisNoteStore;
use super::options::StoreOptions;
use super::scripts::{ADD, FENCED_READ, GUARDED_WRITE};
use super::{Admin, Redis};
use crate::backend::{
    Access, ClientGroup, Namespace, NoteStore, Setup, StoreKind, System, WriteMode,
};
use crate::model::{
    Decision, Error, Failure, Key, KeySpace, KeyTable, Nanos, Read, Reason, Record, Request,
    Retention, RowId, Store,
};
use crate::workload::OptionSet;

/// Loading goes in pages this small, so as not to hold up a server's other clients.
const KEYS_PER_COMMAND: u32 = 2_000;

/// The first field to be set. No client writes it, so a hash without it was lost and made anew.
const LOADED: &str = "loaded";

pub struct RedisStore;

/// The names in a trial's hash.
struct Fields {
    hash: String,
    value: Name,
    version: Name,
    fence: Name,
    tables: KeySpace,
}

impl Fields {
    fn new(setup: &Setup) -> Self {
        let field = |name: &str| Name::new(format!("{name}:"));
        Self {
            hash: setup.names.prefix() + "data",
            value: field("value"),
            version: field("version"),
            fence: field("fence"),
            tables: setup.layout.tables.clone(),
        }
    }

    fn get(&mut self, command: &mut Cmd, keys: impl Iterator<Item = Key>) {
        command.clear();
        command.arg("HMGET").arg(&self.hash);
        for key in keys {
            command
                .arg(self.value.of(key.into()))
                .arg(self.version.of(key.into()));
        }
    }

    fn add_fields(&mut self, command: &mut Cmd, records: impl Iterator<Item = (Key, Record)>) {
        for (key, record) in records {
            command
                .arg(self.value.of(key.into()))
                .arg(record.value)
                .arg(self.version.of(key.into()))
                .arg(record.version);
        }
    }

    /// A record that the server has lost reads as new, and the audit finds its writes missing.
    fn records(
        &self,
        keys: impl Iterator<Item = Key>,
        fields: &[Option<i64>],
    ) -> impl Iterator<Item = Record> {
        keys.zip(fields.chunks_exact(2)).map(|(key, pair)| Record {
            value: pair[0].unwrap_or_else(|| self.tables.table_of(key).initial),
            version: pair[1].unwrap_or(0),
        })
    }
}

fn pages(setup: &Setup) -> impl Iterator<Item = std::ops::Range<Key>> {
    let count = setup.layout.row_count();
    (0..count)
        .step_by(KEYS_PER_COMMAND as usize)
        .map(move |start| start..count.min(start + KEYS_PER_COMMAND))
}

#[async_trait(?Send)]
impl StoreKind for RedisStore {
    fn name(&self) -> &'static str {
        "redis"
    }

    fn system(&self) -> Option<&'static dyn System> {
        Some(&Redis)
    }

    fn options(&self) -> OptionSet {
        OptionSet::of::<StoreOptions>()
    }

    fn supports(&self, access: Access) -> bool {
        !access.reads_in_transaction()
    }

    fn data_name(&self, names: &Namespace) -> Option<String> {
        Some(names.prefix())
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.multiplexed(setup.lock_beside_store)
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let hash = Fields::new(setup).hash;
        let fields = "value:ID VALUE version:ID VERSION …";
        let read = format!("HMGET {hash} value:ID version:ID …");
        match setup.access.write {
            WriteMode::Relative => vec![
                ADD.shown(&format!("1 {hash} ID CHANGE …")),
                read + " -- for a read operation",
            ],
            _ if setup.spec.is_fenced() => {
                vec![
                    FENCED_READ.shown(&format!("1 {hash} FENCE ID …")),
                    GUARDED_WRITE.shown(&format!("1 {hash} N fence:ID FENCE … {fields}")),
                ]
            }
            WriteMode::IfVersionUnchanged => {
                vec![
                    read,
                    GUARDED_WRITE.shown(&format!("1 {hash} N version:ID VERSION_READ … {fields}")),
                ]
            }
            WriteMode::Unconditional => vec![read, format!("HSET {hash} {fields}")],
        }
    }

    fn creates(&self, setup: &Setup) -> Vec<String> {
        let names = Fields::new(setup);
        let prefix = setup.names.prefix();
        let fill = |table: &KeyTable| {
            format!(
                "HSET {} value:ID {} version:ID 0 … -- for {}",
                names.hash,
                table.initial,
                table.extent("keys")
            )
        };
        let removal = format!("SCAN … MATCH {prefix}*, and UNLINK what it finds");
        names.tables.iter().map(fill).chain([removal]).collect()
    }

    async fn load(&self, setup: &Setup) -> Result<(), Error> {
        let admin = Admin::connect(setup.store.address.first()).await?;
        let mut names = Fields::new(setup);
        let record = |row| Record {
            value: setup.layout.row(RowId(row)).value,
            version: 0,
        };
        admin
            .ask::<()>(cmd("HSET").arg(&names.hash).arg(LOADED).arg(1))
            .await?;
        for page in pages(setup) {
            let mut command = cmd("HSET");
            command.arg(&names.hash);
            names.add_fields(&mut command, page.map(|row| (row, record(row))));
            admin.ask::<()>(&command).await?;
        }
        Ok(())
    }

    async fn note_store(&self, url: &str, run: &str) -> Result<Box<dyn NoteStore>, Error> {
        Ok(Box::new(RedisNoteStore {
            admin: Admin::connect(url).await?,
            hash: Namespace::of_note_store(run).prefix() + "board",
        }))
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Store>>, Error> {
        let setup = &group.setup;
        let channels = Channel::open(
            group,
            &setup.store,
            setup.store.address.first(),
            self.connections(setup),
        )
        .await?;
        let client = |channel| {
            Box::new(RedisStoreClient {
                channel,
                names: Fields::new(setup),
                access: setup.access,
                command: Cmd::new(),
            }) as _
        };
        Ok(channels.into_iter().map(client).collect())
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(RowId, Record),
    ) -> Result<Retention, Error> {
        let admin = Admin::connect(setup.store.address.first()).await?;
        let mut names = Fields::new(setup);
        let mut command = Cmd::new();
        for page in pages(setup) {
            names.get(&mut command, page.clone());
            let fields: Vec<_> = admin.ask(&command).await?;
            page.clone()
                .zip(names.records(page, &fields))
                .for_each(|(key, record)| see(RowId(key), record));
        }
        let is_kept = admin
            .ask(cmd("HEXISTS").arg(&names.hash).arg(LOADED))
            .await?;
        Ok(if is_kept {
            Retention::Kept
        } else {
            Retention::Dropped
        })
    }
}

struct RedisStoreClient {
    channel: Channel,
    names: Fields,
    access: Access,
    command: Cmd,
}

#[async_trait(?Send)]
impl Store for RedisStoreClient {
    async fn read(
        &mut self,
        request: Request<'_>,
        _: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let ids = || request.rows.iter().map(|row| row.0);
        match request.fence {
            _ if !self.access.reads_for(request.kind) => return Ok(Read::Deferred),
            Some(fence) => {
                let command = FENCED_READ
                    .call(&mut self.command, 1)
                    .arg(&self.names.hash)
                    .arg(fence);
                ids().for_each(|id| _ = command.arg(id));
            }
            None => self.names.get(&mut self.command, ids()),
        }
        let fields: Vec<_> = self.channel.ask(&self.command).await?;
        records.extend(self.names.records(ids(), &fields));
        if fields.is_empty() {
            Err(Failure::Retry(Reason::Fenced))
        } else {
            Ok(Read::Records)
        }
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let command = &mut self.command;
        let names = &mut self.names;
        let Request { rows, fence, .. } = request;
        let optimistic = match self.access.write {
            WriteMode::Unconditional => false,
            WriteMode::IfVersionUnchanged => true,
            WriteMode::Relative => {
                ADD.call(command, 1).arg(&names.hash);
                for &row in rows {
                    command.arg(row.0).arg(request.change(row));
                }
                return Ok(if self.channel.write(command).await? {
                    Decision::Committed
                } else {
                    Decision::Rejected
                });
            }
        };
        let checks = rows.len() * (usize::from(optimistic) + usize::from(fence.is_some()));
        if checks == 0 {
            command.clear();
            command.arg("HSET").arg(&names.hash);
        } else {
            GUARDED_WRITE.call(command, 1).arg(&names.hash).arg(checks);
            for (&row, write) in rows.iter().zip(writes) {
                let version_read = request.version_read(row, *write);
                command.arg(optimistic.then(|| (names.version.of(row.0.into()), version_read)));
                command.arg(fence.map(|fence| (names.fence.of(row.0.into()), fence)));
            }
        }
        names.add_fields(
            command,
            rows.iter().map(|row| row.0).zip(writes.iter().copied()),
        );
        match self.channel.write::<u64>(command).await? {
            0 if checks > 0 => Err(Failure::Retry(if optimistic {
                Reason::Conflict
            } else {
                Reason::Fenced
            })),
            _ => Ok(Decision::Committed),
        }
    }

    fn sever(&mut self, silent: bool) {
        self.channel.sever(silent);
    }
}
