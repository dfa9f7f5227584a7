//! Checks each protocol message against the limits, and applies it to the table.

use tonic::{Code, Status};

use super::limits::{MAX_KEY_BYTES, MAX_KEYS, MAX_LEASE_MS, MAX_WAIT_MS};
use super::proto::{
    AcquireReply, AcquireRequest, Call, Refusal, ReleaseReply, ReleaseRequest, RenewReply,
    RenewRequest, Reply, call::Request, reply::Answer,
};
use super::table::{Acquired, Ask, Decision, Full, Grant, LockTable, Micros, Mode, Owner};

/// Applies one call of a stream. `None` means that it waits, and a [`Decision`] follows.
pub(super) fn apply(table: &mut LockTable, owner: Owner, call: Call) -> Option<Reply> {
    let answer = match call.request {
        Some(Request::Acquire(request)) => acquire(table, owner, call.tag, request)
            .transpose()?
            .map(Answer::Acquire),
        Some(Request::Renew(request)) => renew(table, request).map(Answer::Renew),
        Some(Request::Release(request)) => Ok(Answer::Release(release(table, request))),
        None => Err(invalid("a call needs an acquire, renew or release".into())),
    };
    Some(Reply {
        tag: call.tag,
        answer: Some(answer.unwrap_or_else(Answer::Refusal)),
    })
}

/// `None` means that it waits, and a [`Decision`] follows.
pub(super) fn acquire(
    table: &mut LockTable,
    owner: Owner,
    tag: u64,
    request: AcquireRequest,
) -> Result<Option<AcquireReply>, Refusal> {
    check_keys(&request.keys)?;
    let ask = Ask {
        keys: request.keys,
        mode: if request.shared {
            Mode::Shared
        } else {
            Mode::Exclusive
        },
        wait: duration("wait_ms", request.wait_ms, 0, MAX_WAIT_MS)?,
        lease: duration("lease_ms", request.lease_ms, 1, MAX_LEASE_MS)?,
    };
    match table.acquire(owner, tag, ask).map_err(exhausted)? {
        Acquired::Granted(grant) => Ok(Some(acquire_reply(Some(grant)))),
        Acquired::Busy => Ok(Some(acquire_reply(None))),
        Acquired::Queued => Ok(None),
    }
}

pub(super) fn renew(table: &mut LockTable, request: RenewRequest) -> Result<RenewReply, Refusal> {
    let lease = duration("lease_ms", request.lease_ms, 1, MAX_LEASE_MS)?;
    let held = table.renew(request.lease_id, lease);
    Ok(RenewReply { held })
}

pub(super) fn release(table: &mut LockTable, request: ReleaseRequest) -> ReleaseReply {
    let held = table.release(request.lease_id);
    ReleaseReply { held }
}

pub(super) fn acquire_reply(grant: Option<Grant>) -> AcquireReply {
    grant.map_or_else(AcquireReply::default, |grant| AcquireReply {
        granted: true,
        lease_id: grant.lease_id,
        fence: grant.fence,
    })
}

pub(super) fn decision_reply(decision: Decision) -> Reply {
    Reply {
        tag: decision.tag,
        answer: Some(Answer::Acquire(acquire_reply(decision.grant))),
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        Self::new(Code::from_i32(refusal.code), refusal.message)
    }
}

fn check_keys(keys: &[String]) -> Result<(), Refusal> {
    let count = keys.len();
    if !(1..=MAX_KEYS).contains(&count) {
        return Err(invalid(format!(
            "a request takes 1 to {MAX_KEYS} keys, not {count}"
        )));
    }
    let mut lengths = keys.iter().map(String::len);
    match lengths.find(|length| !(1..=MAX_KEY_BYTES).contains(length)) {
        Some(length) => Err(invalid(format!(
            "a key has 1 to {MAX_KEY_BYTES} bytes, not {length}"
        ))),
        None => Ok(()),
    }
}

fn duration(field: &str, ms: u32, min: u32, max: u32) -> Result<Micros, Refusal> {
    if (min..=max).contains(&ms) {
        Ok(Micros::from(ms) * 1000)
    } else {
        Err(invalid(format!("{field} is {min} to {max}, not {ms}")))
    }
}

fn invalid(message: String) -> Refusal {
    Refusal {
        code: Code::InvalidArgument.into(),
        message,
    }
}

fn exhausted(full: Full) -> Refusal {
    Refusal {
        code: Code::ResourceExhausted.into(),
        message: full.to_string(),
    }
}
