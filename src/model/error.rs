//! Why a command could not do its job.

use std::sync::{LazyLock, Mutex};

use regex::Regex;

use super::Locked;

#[derive(Debug, Clone, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The user can mend the call or a file.
    #[error("{0}")]
    Input(String),
    /// A server could not be started, reached or used.
    #[error("{}", without_logins(.0))]
    Server(String),
}

/// The parts of the logins that this process was given.
static LOGINS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Error {
    /// From now on, masks these wherever a server's error repeats them.
    pub fn never_quote(secrets: impl Iterator<Item = String>) {
        let mut logins = LOGINS.locked();
        logins.extend(secrets.filter(|secret| !secret.is_empty()));
        logins.sort_by_key(|login| std::cmp::Reverse(login.len()));
    }

    pub fn context(self, what: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(cause) => Self::Input(format!("{what}: {cause}")),
            Self::Server(cause) => Self::Server(format!("{what}: {cause}")),
        }
    }
}

fn without_logins(text: &str) -> String {
    let logins = LOGINS.locked();
    logins
        .iter()
        .fold(text.into(), |text, login| mask(&text, login))
}

/// A login such as `postgres` is an ordinary word too, so it is masked only where it is quoted.
fn mask(text: &str, secret: &str) -> String {
    /// Servers cut a long name short, but not to less than this.
    const SHORTEST_CUT: usize = 16;
    const QUOTES: [char; 7] = ['\'', '"', '«', '»', '“', '”', '„'];
    let is_ordinary = secret.len() < 6
        || (secret.len() <= 10 && secret.bytes().all(|byte| byte.is_ascii_lowercase()));
    let mut masked = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let shared = rest.chars().zip(secret.chars()).take_while(|(a, b)| a == b);
        let length: usize = shared.map(|(same, _)| same.len_utf8()).sum();
        let after = &rest[length..];
        let is_quoted = || {
            let in_marks =
                masked.trim_end().ends_with(QUOTES) && after.trim_start().starts_with(QUOTES);
            // PgBouncer says "no such user: NAME".
            in_marks || masked.ends_with("user: ") || masked.ends_with("database: ")
        };
        if length >= secret.len().min(SHORTEST_CUT) && (!is_ordinary || is_quoted()) {
            masked += "***";
            rest = after;
        } else {
            masked.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    masked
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
    static SECRETS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [
            r#"((?:://[^\s/:]*|(?:^|[\s='`"])[\w.%+-]*):)(?:[^\s/]|/[^\s/])\S*(@)"#,
            r"(://[^\s/:]*:)/\S*(@)",
            r"(?i)((?:rediss?|valkeys?|sentinel|https?)://)[^\s/:?]+(@)",
            r"(?i)([)=]\(\s*(?:\w*password|pwd)\s*=)\S*(\))",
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
    use super::{mask, redact};

    #[test]
    fn masks_a_login_that_a_server_repeats() {
        for (secret, said, shown) in [
            (
                "app",
                "app: denied for user 'app'@'h'",
                "app: denied for user '***'@'h'",
            ),
            ("geheim", "für Benutzer »geheim«", "für Benutzer »***«"),
            ("secret", "no such user: secret", "no such user: ***"),
            ("s3cret", "bad token s3cret.", "bad token ***."),
            (
                "0123456789abcdefghij",
                "role \"0123456789abcdefg\"",
                "role \"***\"",
            ),
            ("postgres", "cannot use postgres", "cannot use postgres"),
        ] {
            assert_eq!(mask(said, secret), shown);
        }
    }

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
            ("redis://s3cret@cache", "redis://***@cache"),
            ("mysql://app:/s3cret@db", "mysql://app:***@db"),
            ("(host=db)(password=s3cret)/x", "(host=db)(password=***)/x"),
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
