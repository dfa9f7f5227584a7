//! The Lua scripts. Each is loaded before a trial and then called by its hash.

use std::sync::OnceLock;

use redis::Cmd;

pub struct Script {
    name: &'static str,
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    const fn new(name: &'static str, source: &'static str) -> Self {
        Self {
            name,
            source,
            hash: OnceLock::new(),
        }
    }

    /// Starts `command` anew as a call with that many keys.
    pub fn call<'a>(&self, command: &'a mut Cmd, keys: usize) -> &'a mut Cmd {
        command.clear();
        command
            .arg("EVALSHA")
            .arg(
                self.hash
                    .get_or_init(|| redis::Script::new(self.source).get_hash().into()),
            )
            .arg(keys)
    }

    /// A call with these `arguments`, and the source, for people to read.
    pub fn shown(&self, arguments: &str) -> String {
        format!(
            "EVALSHA <{}> {arguments}\n  {}",
            self.name,
            self.source.replace('\n', "\n  ")
        )
    }
}

pub fn sources() -> impl Iterator<Item = &'static str> {
    let all = [
        &ACQUIRE,
        &RELEASE_ONE,
        &RELEASE,
        &RELEASE_AND_WAKE,
        &RENEW,
        &FENCED_READ,
        &GUARDED_WRITE,
        &ADD,
    ];
    all.into_iter().map(|script| script.source)
}

/// Takes all `n` locks or none, so it cannot deadlock. Keys past those are the locks' wake-up
/// lists, if there are any, and then the fence counter. Returns `{0, fence}`, or the number of a
/// held lock and its time to live. A waiter that was woken in vain passes its wake-up on.
pub static ACQUIRE: Script = Script::new(
    "acquire",
    "local token, lease, n, wakes, woken_for = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', tonumber(ARGV[5])
for i = 1, n do
  local ttl = redis.call('PTTL', KEYS[i])
  if ttl ~= -2 then
    if wakes then redis.call('DEL', KEYS[n + i]) end
    if woken_for > 0 and woken_for ~= i then redis.call('RPUSH', KEYS[n + woken_for], 1) end
    return {i, ttl}
  end
end
for i = 1, n do redis.call('SET', KEYS[i], token, 'NX', 'PX', lease) end
local counter = KEYS[(wakes and 2 * n or n) + 1]
return {0, counter and redis.call('INCR', counter) or 0}",
);

pub static RELEASE_ONE: Script = Script::new(
    "release",
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end\nreturn 0",
);

pub static RELEASE: Script = Script::new(
    "release-all",
    "local owned = 0
for i = 1, #KEYS do
  if redis.call('GET', KEYS[i]) == ARGV[1] then owned = owned + redis.call('DEL', KEYS[i]) end
end
return owned",
);

/// The second half of the keys are the wake-up lists; one item wakes the longest waiter.
pub static RELEASE_AND_WAKE: Script = Script::new(
    "release-and-wake",
    "local owned, n = 0, #KEYS / 2
for i = 1, n do
  if redis.call('GET', KEYS[i]) == ARGV[1] then
    redis.call('DEL', KEYS[i], KEYS[n + i])
    redis.call('RPUSH', KEYS[n + i], 1)
    redis.call('PEXPIRE', KEYS[n + i], 10000)
    owned = owned + 1
  end
end
return owned",
);

pub static RENEW: Script = Script::new(
    "renew",
    "local owned = 0
for i = 1, #KEYS do
  if redis.call('GET', KEYS[i]) == ARGV[1] then owned = owned + redis.call('PEXPIRE', KEYS[i], ARGV[2]) end
end
return owned",
);

/// Takes the fence and then each id. Returns nothing if a record's fence is as high already.
pub static FENCED_READ: Script = Script::new(
    "fenced-read",
    "for i = 2, #ARGV do
  if tonumber(redis.call('HGET', KEYS[1], 'fence:' .. ARGV[i]) or 0) >= tonumber(ARGV[1]) then return {} end
end
local fields = {}
for i = 2, #ARGV do
  redis.call('HSET', KEYS[1], 'fence:' .. ARGV[i], ARGV[1])
  fields[2 * i - 3], fields[2 * i - 2] = 'value:' .. ARGV[i], 'version:' .. ARGV[i]
end
return redis.call('HMGET', KEYS[1], unpack(fields))",
);

/// Takes a number of checks, then for each a field and what it must hold, then what to set.
pub static GUARDED_WRITE: Script = Script::new(
    "guarded-write",
    "local last = 1 + 2 * ARGV[1]
for i = 2, last, 2 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '0') ~= ARGV[i + 1] then return 0 end
end
redis.call('HSET', KEYS[1], unpack(ARGV, last + 1))
return 1",
);

/// Takes each id with what to add to it.
pub static ADD: Script = Script::new(
    "add",
    "for i = 1, #ARGV, 2 do
  if (redis.call('HGET', KEYS[1], 'value:' .. ARGV[i]) or 0) + ARGV[i + 1] < 0 then return 0 end
end
for i = 1, #ARGV, 2 do
  redis.call('HINCRBY', KEYS[1], 'value:' .. ARGV[i], ARGV[i + 1])
  redis.call('HINCRBY', KEYS[1], 'version:' .. ARGV[i], 1)
end
return 1",
);
