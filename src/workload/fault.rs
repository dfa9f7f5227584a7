//! The `[[fault]]` tables.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, Share, Span, Workload, ensure};
use crate::model::HolderFault;

/// Sentinel passes over a replica that has been cut off for much longer.
const LONGEST_LAG: Span = Span::millis(3_000);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Fault {
    /// A holder stalls, and its renewal with it.
    Pause {
        share: Share,
        length: Span,
        #[serde(default)]
        before: PausePoint,
    },
    /// A holder dies without releasing. Its connections close, unless it is `silent`.
    Crash {
        share: Share,
        #[serde(default)]
        silent: bool,
    },
    /// A holder loses its lock connection and carries on.
    Disconnect { share: Share },
    /// A throw-away server stops for `length`, with its connections open.
    Freeze(Outage),
    /// A throw-away server is killed, and started again after `length`.
    Restart(Outage),
    /// A throw-away primary or leader is killed, so that another takes over.
    Failover(Outage),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PausePoint {
    #[default]
    Commit,
    Release,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    /// A system's name, or one that a strategy's `server` gives.
    pub server: String,
    /// From the start of each trial's measured window.
    pub at: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<Span>,
    /// For a Redis failover: how long before it replication stops. The default is 100 ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Span>,
}

impl Outage {
    pub fn lag(&self) -> Span {
        self.lag.unwrap_or(Span::millis(100))
    }
}

impl Fault {
    /// The share of operations struck, and how.
    pub fn in_holder(&self) -> Option<(f64, HolderFault)> {
        Some(match *self {
            Self::Pause {
                share,
                length,
                before: PausePoint::Commit,
            } => (share.0, HolderFault::PauseBeforeCommit(length.0)),
            Self::Pause {
                share,
                length,
                before: PausePoint::Release,
            } => (share.0, HolderFault::PauseBeforeRelease(length.0)),
            Self::Crash { share, silent } => (share.0, HolderFault::Crash { silent }),
            Self::Disconnect { share } => (share.0, HolderFault::Disconnect),
            Self::Freeze(_) | Self::Restart(_) | Self::Failover(_) => return None,
        })
    }

    /// For a fault in a server: the name of its kind, and its fields.
    pub fn in_server(&self) -> Option<(&'static str, &Outage)> {
        match self {
            Self::Freeze(outage) => Some(("freeze", outage)),
            Self::Restart(outage) => Some(("restart", outage)),
            Self::Failover(outage) => Some(("failover", outage)),
            Self::Pause { .. } | Self::Crash { .. } | Self::Disconnect { .. } => None,
        }
    }
}

impl Workload {
    pub fn holder_faults(&self) -> impl Iterator<Item = (f64, HolderFault)> {
        self.fault.iter().filter_map(Fault::in_holder)
    }

    /// Whether a fault cuts connections, which then cannot be shared between clients.
    pub fn cuts_connections(&self) -> bool {
        self.holder_faults()
            .any(|(_, fault)| matches!(fault, HolderFault::Crash { .. } | HolderFault::Disconnect))
    }

    pub fn fails_over(&self, server: &str) -> bool {
        self.fault
            .iter()
            .any(|fault| matches!(fault, Fault::Failover(outage) if outage.server == server))
    }
}

pub(super) fn check_faults(workload: &Workload) -> Result<(), Problem> {
    for (place, fault) in workload.fault.iter().enumerate() {
        let index = place.to_string();
        let field = |name| ["fault", &index, name];
        if let Fault::Pause { length, .. } = fault {
            ensure(
                length.0 > 0,
                &field("length"),
                "must be more than zero, like \"300ms\"",
            )?;
        }
        let Some((kind, outage)) = fault.in_server() else {
            continue;
        };
        let duration = workload.load.duration;
        let is_failover = matches!(fault, Fault::Failover(_));
        ensure(
            outage.at < duration,
            &field("at"),
            format!("must lie within the measured window of {duration}"),
        )?;
        ensure(
            !matches!(fault, Fault::Freeze(_)) || outage.length > Some(Span(0)),
            &field("length"),
            "a freeze needs a length, like \"500ms\"",
        )?;
        ensure(
            is_failover || outage.lag.is_none(),
            &field("lag"),
            format!("a {kind} has no lag; remove this"),
        )?;
        ensure(
            outage.lag() <= LONGEST_LAG,
            &field("lag"),
            format!("can be at most {LONGEST_LAG}"),
        )?;
        for earlier in &workload.fault[..place] {
            let Some((_, other)) = earlier
                .in_server()
                .filter(|(_, other)| other.server == outage.server)
            else {
                continue;
            };
            let ends = |outage: &Outage| outage.at.0 + outage.length.unwrap_or_default().0;
            ensure(
                ends(other) < outage.at.0 || ends(outage) < other.at.0,
                &field("at"),
                "it overlaps another fault of that server; move one",
            )?;
            ensure(
                !(is_failover && matches!(earlier, Fault::Failover(_))),
                &field("kind"),
                "a server can fail over once in a trial; remove one",
            )?;
        }
    }
    let struck: f64 = workload.holder_faults().map(|(share, _)| share).sum();
    ensure(
        struck <= 1.0 + 1e-9,
        &["fault"],
        "the shares add up to more than 1, but an operation meets one fault at most",
    )?;
    let pooled = workload.cuts_connections()
        && workload
            .load
            .connections
            .is_some_and(|count| count < workload.load.clients);
    ensure(
        !pooled,
        &["load", "connections"],
        "with a crash or disconnect fault every client has its own connections; remove this",
    )
}
