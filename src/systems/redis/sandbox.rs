//! A service's keys in a throw-away Redis, as one table that the search for races can compare and put back.
//!
//! A key with an expiry is a lock or a cache. It is not compared, and is dropped as if its time had passed.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use redis::cmd;

use super::admin::Admin;
use crate::backend::sandbox::{Column, Diff, FurtherTable, Row, TableShape};
use crate::model::{DataKind, Error};

/// Drops the keys that expire, or with an argument all, but not lockbench's own. Returns the others.
const LIST: &str = "local rows = {}
local reads = {string = {'GET'}, list = {'LRANGE', 0, -1}, set = {'SMEMBERS'}, hash = {'HGETALL'}, zset = {'ZRANGE', 0, -1, 'WITHSCORES'}}
for db = 0, 15 do
  redis.call('SELECT', db)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    if key:sub(1, 10) == 'lockbench:' then
    elseif ARGV[1] or redis.call('PTTL', key) ~= -1 then redis.call('DEL', key)
    else
      local kind, dump = redis.call('TYPE', key).ok, redis.call('DUMP', key)
      local read = reads[kind]
      local value = read and redis.call(read[1], key, unpack(read, 2)) or redis.sha1hex(dump)
      if kind == 'hash' then
        local fields = {}
        for place = 1, #value, 2 do fields[#fields + 1] = value[place] .. '=' .. value[place + 1] end
        value = fields
      end
      if kind == 'hash' or kind == 'set' then table.sort(value) end
      rows[#rows + 1] = {db, key, type(value) == 'table' and table.concat(value, ', ') or value, dump}
    end
  end
end
return rows";
const PUT: &str = "redis.call('SELECT', ARGV[1])
redis.call('DEL', ARGV[2])
if ARGV[3] == 'SET' then redis.call('SET', ARGV[2], ARGV[4]) elseif ARGV[3] == 'RESTORE' then redis.call('RESTORE', ARGV[2], 0, ARGV[4]) end";

pub struct Keys {
    admin: Admin,
    name: &'static str,
    rows: BTreeSet<Row>,
    /// The key and the dump of each row that there has been.
    known: HashMap<Row, [Vec<u8>; 2]>,
}

impl Keys {
    pub async fn remove_all(url: &str) -> Result<(), Error> {
        Admin::connect(url)
            .await?
            .ask(cmd("EVAL").arg(LIST).arg(0).arg("all"))
            .await
    }

    /// The keys that are there now are the fresh data.
    pub async fn open(url: &str, name: &'static str) -> Result<Self, Error> {
        let mut keys = Self {
            admin: Admin::connect(url).await?,
            name,
            rows: BTreeSet::new(),
            known: HashMap::new(),
        };
        keys.take_changes(0, &mut Diff::default()).await?;
        Ok(keys)
    }

    async fn put(&self, row: &Row, is_added: bool) -> Result<(), Error> {
        let text = |column: usize| row[column].as_deref().unwrap_or_default().as_bytes();
        let known = self.known.get(row);
        let (how, value) = match known {
            _ if !is_added => ("DEL", &[][..]),
            Some([_, dump]) => ("RESTORE", &dump[..]),
            // A number that the search has moved on.
            None => ("SET", text(2)),
        };
        let key = known.map_or(text(1), |[key, _]| key);
        self.admin
            .ask(
                cmd("EVAL")
                    .arg(PUT)
                    .arg(0)
                    .arg(text(0))
                    .arg(key)
                    .arg(how)
                    .arg(value),
            )
            .await
    }
}

#[async_trait(?Send)]
impl FurtherTable for Keys {
    fn shape(&self) -> TableShape {
        let column = |(name, kind): (&str, _)| Column {
            name: name.into(),
            sql_name: name.into(),
            kind,
            references: None,
            set_counter: None,
        };
        let columns = [
            ("db", DataKind::Number),
            ("key", DataKind::Text),
            ("number", DataKind::Number),
            ("value", DataKind::Text),
        ];
        TableShape {
            name: self.name.into(),
            sql_name: self.name.into(),
            columns: columns.map(column).into(),
            key: vec![0, 1],
        }
    }

    async fn take_changes(&mut self, place: usize, diff: &mut Diff) -> Result<(), Error> {
        type Listed = (u32, Vec<u8>, Vec<u8>, Vec<u8>);
        let mut rows = BTreeSet::new();
        for (db, key, value, dump) in self
            .admin
            .ask::<Vec<Listed>>(cmd("EVAL").arg(LIST).arg(0))
            .await?
        {
            let [name, value] =
                [&key, &value].map(|bytes| crate::script::Value::of_bytes(bytes).to_string());
            // The first byte of a string's dump is zero.
            let number = Some(value.clone())
                .filter(|value| dump.first() == Some(&0) && value.parse::<i64>().is_ok());
            let row = vec![
                Some(db.to_string()),
                Some(name),
                number.clone(),
                Some(value).filter(|_| number.is_none()),
            ];
            self.known.insert(row.clone(), [key, dump]);
            rows.insert(row);
        }
        rows.difference(&self.rows)
            .for_each(|row| diff.add(place, row.clone(), 1));
        self.rows
            .difference(&rows)
            .for_each(|row| diff.add(place, row.clone(), -1));
        self.rows = rows;
        Ok(())
    }

    async fn apply(&mut self, place: usize, diff: &Diff) -> Result<(), Error> {
        for row in diff.rows(place, -1) {
            self.put(row, false).await?;
            self.rows.remove(row);
        }
        for row in diff.rows(place, 1) {
            self.put(row, true).await?;
            self.rows.insert(row.clone());
        }
        Ok(())
    }
}
