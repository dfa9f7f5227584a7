//! How steps, attempts and operations end.

/// Every offered operation ends in exactly one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[repr(u64)]
pub enum Outcome {
    Committed,
    Rejected,
    Skipped,
    TimedOut,
    GaveUp,
    Dropped,
    Failed,
    Unknown,
}

impl Outcome {
    /// Whether the caller got a proper answer, even a "no".
    pub fn is_success(self) -> bool {
        matches!(self, Self::Committed | Self::Rejected | Self::Skipped)
    }
}

/// How measured figures stand against an SLO, from best to worst.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum SloStatus {
    /// The whole 95% interval meets it.
    Met,
    /// The estimate meets it, but the interval does not, or there is none.
    Unproven,
    Missed,
}

impl SloStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Unproven => "unproven",
            Self::Missed => "missed",
        }
    }
}

/// Why a server that answered turned an attempt down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Reason {
    Conflict,
    Busy,
    Deadlock,
    Fenced,
}

// A step's result is handed up through several futures. With tags of a whole word, here and in what
// it holds, the processor need not wait for each copy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[repr(u64)]
pub enum Failure {
    /// Nothing was written, and another attempt may succeed.
    Retry(Reason),
    /// The deadline passed during a wait; nothing was written.
    TimedOut,
    /// The connection broke, or the server cannot serve now; nothing was written.
    Lost(Box<str>),
    /// A write was sent and not answered.
    Unknown(Box<str>),
    /// Some of the operation's rows were written, and the rest never will be.
    Torn,
    /// The server refused in a way that no retry cures.
    Fatal(Box<str>),
    /// The answer asks for another attempt, although the write may have happened.
    Resend,
    /// The answer is an error that does not say whether the write happened.
    Unclear(Box<ErrorReply>),
    /// An error ended the operation, and its transaction was rolled back.
    Failed(Box<ErrorReply>),
}

/// An error that came back for an operation.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ErrorReply {
    /// An HTTP status or a server's error code; empty if no answer came.
    pub code: String,
    pub message: String,
    /// The line of the script.
    pub line: Option<u32>,
}

impl Failure {
    pub fn lost(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string().into())
    }

    pub fn fatal(cause: impl ToString) -> Self {
        Self::Fatal(cause.to_string().into())
    }

    pub fn may_have_written(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Resend | Self::Unclear(_))
    }

    /// The same failure, met while a write was on its way.
    pub fn during_write(self) -> Self {
        match self {
            Self::Lost(cause) => Self::Unknown(cause),
            other => other,
        }
    }
}

impl From<Failure> for super::Error {
    fn from(failure: Failure) -> Self {
        Self::Server(match failure {
            Failure::Lost(cause) | Failure::Unknown(cause) | Failure::Fatal(cause) => cause.into(),
            Failure::Unclear(reply) | Failure::Failed(reply) => reply.message,
            Failure::Resend => "the request was turned down".into(),
            Failure::Torn => "only some of the rows were written".into(),
            Failure::TimedOut => "the server's wait timed out".into(),
            Failure::Retry(reason) => format!("the server turned the request down ({reason:?})"),
        })
    }
}
