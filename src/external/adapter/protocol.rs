//! The JSON lines between lockbench and an adapter.

use serde::{Deserialize, Serialize};

use crate::model::Fence;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Request<'a> {
    pub id: u64,
    #[serde(flatten)]
    pub call: Call<'a>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "call", rename_all = "lowercase")]
pub enum Call<'a> {
    Hello {
        protocol: u32,
    },
    Acquire {
        client: u32,
        names: &'a [String],
        shared: bool,
        wait_ms: u64,
        lease_ms: u64,
    },
    Renew {
        client: u32,
        lease_ms: u64,
    },
    Release {
        client: u32,
    },
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Reply {
    pub id: u64,
    pub ok: Option<bool>,
    pub fence: Option<Fence>,
    pub error: Option<String>,
}

impl Reply {
    /// Fails with what is wrong with the line.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let reply: Self = serde_json::from_slice(line).map_err(|error| error.to_string())?;
        if reply.ok.is_none() && reply.error.is_none() {
            return Err("it has neither `ok` nor `error`".into());
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::workload::{Stream, stream};

    const REPLY: &[u8] = br#"{"id":7,"ok":true,"fence":12,"name":"mine"}"#;

    #[test]
    fn a_request_is_one_flat_object() {
        let request = Request {
            id: 2,
            call: Call::Renew {
                client: 3,
                lease_ms: 2000,
            },
        };
        assert_eq!(
            serde_json::to_string(&request).unwrap(),
            r#"{"id":2,"call":"renew","client":3,"lease_ms":2000}"#
        );
    }

    #[test]
    fn a_damaged_reply_is_refused_or_still_says_how_the_call_went() {
        assert_eq!(Reply::parse(REPLY).unwrap().fence, Some(12));
        let mut random = stream(1, 0, Stream::Backoff, 0);
        for _ in 0..2_000 {
            let mut line = REPLY.to_vec();
            line[random.random_range(0..REPLY.len())] = random.random();
            assert!(Reply::parse(&line).map_or(true, |reply| reply.ok == Some(true)));
            assert!(Reply::parse(&REPLY[..random.random_range(0..REPLY.len())]).is_err());
        }
    }
}
