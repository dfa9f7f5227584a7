//! Why a command could not do its job.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The user can mend the call or a file.
    #[error("{0}")]
    Input(String),
    /// A server could not be started, reached or used.
    #[error("{0}")]
    Server(String),
}

impl Error {
    pub fn context(self, what: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(cause) => Self::Input(format!("{what}: {cause}")),
            Self::Server(cause) => Self::Server(format!("{what}: {cause}")),
        }
    }
}

/// Why a run ended early.
#[derive(Debug, Clone, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    /// A shard never came, or fell silent.
    #[error("{0}")]
    Missing(String),
    #[error(transparent)]
    Failed(#[from] Error),
}

/// Masks the password of every URL in `text`, even of one too malformed to parse.
pub fn redact(text: &str) -> String {
    static SECRETS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r#"((?:://[^\s/:]*|(?:^|[\s='`"])[\w.%+-]*):)(?:[^\s/]|/[^\s/])\S*(@)"#,
            r"(?i)([?&](?:\w*password|pass|token)=)[^&\s]*()",
            r#"(?i)((?:^|[\s;,:'"`])(?:\w*password|pwd)\s*=\s*)(?:'(?:[^'\\]|\\.)*'|"[^"]*"|\S*)()"#,
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is fixed"))
    });
    SECRETS.iter().fold(text.to_owned(), |text, secret| {
        secret.replace_all(&text, "${1}***${2}").into_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn masks_passwords_however_they_are_written() {
        for (given, shown) in [
            (
                "mysql://app:s3cret@db:3306/shop",
                "mysql://app:***@db:3306/shop",
            ),
            (
                "at redis://:p@ss/w#rd@cache failed",
                "at redis://:***@cache failed",
            ),
            ("app:s3cret@db", "app:***@db"),
            (
                "host=db password='s3 cret' user=u",
                "host=db password=*** user=u",
            ),
            ("Server=db;Pwd=s3cret", "Server=db;Pwd=***"),
            (
                "mysql://a+b$@c:s3cret@db/shop",
                "mysql://a+b$@c:***@db/shop",
            ),
            (
                "postgres://db/x?password=abc&sslmode=require",
                "postgres://db/x?password=***&sslmode=require",
            ),
            (
                "mysql://root@127.0.0.1:3306/x",
                "mysql://root@127.0.0.1:3306/x",
            ),
        ] {
            assert_eq!(redact(given), shown);
        }
    }
}
