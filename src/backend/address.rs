//! Where a server is. Its password never shows.

use std::fmt;
use std::net::IpAddr;

use url::Url;

use crate::model::redact;
use crate::workload::suggestion;

/// The URL of each of a server's nodes.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address(pub Vec<String>);

impl Address {
    /// One URL, or `HOST:PORT` pairs with commas between them. A login before those and a path after
    /// them are every node's.
    pub fn of(text: &str) -> Self {
        if text.contains("://") {
            return Self(vec![text.into()]);
        }
        let (login, hosts, path) = bare_parts(text);
        Self(
            hosts
                .split(',')
                .map(|host| format!("{login}{}{path}", host.trim()))
                .collect(),
        )
    }

    /// All its nodes in one text, as a driver takes them. Bare `HOST:PORT` pairs go without their login.
    pub fn joined(&self) -> String {
        if self.first().contains("://") {
            return self.0.join(",");
        }
        let hosts: Vec<_> = self.0.iter().map(|node| bare_parts(node).1).collect();
        hosts.join(",") + bare_parts(self.first()).2
    }

    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// Each URL without its password.
    pub fn shown(&self) -> impl Iterator<Item = String> {
        // Parsing escapes any space in a password, which would otherwise hide its end.
        self.0.iter().map(|text| {
            parse(text).map_or("(a malformed URL)".into(), |url| {
                redact(url.as_str()).trim_start_matches("tcp://").into()
            })
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.0
            .iter()
            .all(|url| parse(url).is_ok_and(|url| is_loopback(&url)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown().collect::<Vec<_>>().join(" "))
    }
}

/// The login with its `@`, the hosts, and the path.
fn bare_parts(text: &str) -> (&str, &str, &str) {
    let (login, rest) = text.split_at(text.rfind('@').map_or(0, |at| at + 1));
    let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (login, hosts, path)
}

/// Reads a URL, or a bare `HOST:PORT`.
pub(super) fn parse(text: &str) -> Result<Url, String> {
    let complete = if text.contains("://") {
        text.to_owned()
    } else {
        format!("tcp://{text}")
    };
    Url::parse(&complete).map_err(|error| {
        format!("{error} (in a password, write # as %23, / as %2F, ? as %3F and % as %25)")
    })
}

/// Reads a URL that must have one of `schemes` and name where the server is.
pub(super) fn parse_as(text: &str, schemes: &[&str], example: &str) -> Result<Url, String> {
    let url = parse(text)?;
    let placed = url.has_host() || url.scheme().ends_with("unix") || socket(&url).is_some();
    if schemes.contains(&url.scheme()) && placed && url.fragment().is_none() {
        Ok(url)
    } else {
        Err(format!("write it like {example}"))
    }
}

pub(super) fn parameter(url: &Url, names: &[&str]) -> Option<String> {
    url.query_pairs()
        .find(|(name, _)| names.contains(&name.as_ref()))
        .map(|(_, value)| value.into())
}

/// A misspelt parameter must not be ignored: it may be the one that turns TLS on.
pub(super) fn allow_only(url: &Url, known: &[&str]) -> Result<(), String> {
    let unknown = url
        .query_pairs()
        .find(|(name, _)| !known.contains(&name.as_ref()));
    unknown.map_or(Ok(()), |(name, _)| {
        // Any other name could be a piece of a password that was not encoded.
        let words = [
            "ssl",
            "tls",
            "cert",
            "trust",
            "encrypt",
            "gss",
            "channel_binding",
            "keystore",
        ];
        let is_name = name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character));
        Err(
            if is_name && words.iter().any(|word| name.to_lowercase().contains(word)) {
                format!(
                    "`{name}` is about TLS, and cannot be honoured as it stands; say it with {}",
                    known.join(", ")
                )
            } else {
                format!("it has an unknown parameter; {}", suggestion(&name, known))
            },
        )
    })
}

pub(super) fn decoded(part: &str) -> String {
    percent_encoding::percent_decode_str(part)
        .decode_utf8_lossy()
        .into()
}

/// A host name or IP address, without the brackets of an IPv6 one.
pub(super) fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn socket(url: &Url) -> Option<String> {
    parameter(url, &["socket", "host"]).filter(|path| path.starts_with('/'))
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = parameter(url, &["hostaddr", "host"]).unwrap_or_else(|| host(url).into());
    let by_socket = url.scheme().ends_with("unix")
        || socket(url).is_some()
        || host.to_lowercase().starts_with("%2f");
    by_socket || is_loopback_host(&host)
}

pub(super) fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn tells_this_machine_from_others() {
        let is_loopback = |url: &str| Address(vec![url.into()]).is_loopback();
        for url in [
            "mysql://u@127.0.0.9/d",
            "redis://[::1]:7",
            "localhost:2181",
            "redis+unix:///tmp/r",
            "mysql://u@h/d?socket=/s",
        ] {
            assert!(is_loopback(url), "{url}");
        }
        for url in [
            "mysql://localhost@db.example/d",
            "redis://127.0.0.1.example",
            "postgres://localhost/d?host=db.example",
        ] {
            assert!(!is_loopback(url), "{url}");
        }
    }
}
