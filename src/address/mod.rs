//! Where a server is. Its login never shows.

pub mod harmless;
pub mod http;
pub mod pasted;
pub mod trust;

use std::fmt;
use std::net::IpAddr;

use url::Url;

use crate::model::{Error, Joined};
use crate::workload::suggestion;

const ENCODING: &str = "in a password, write @ as %40, # as %23, / as %2F, ? as %3F and % as %25";

/// Ends the URL of a database that the run has made, so that whatever connects there knows to have
/// the server confirm it. No driver and no program of the user's sees it.
const OWN_MARK: &str = "#lockbench-own";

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
            return Vec::from_iter(self.0.iter().map(|url| unmarked(url))).join(",");
        }
        let hosts: Vec<_> = self.0.iter().map(|node| bare_parts(node).1).collect();
        hosts.join(",") + bare_parts(self.first()).2
    }

    /// The same SQL server, in a database that the run has made.
    pub fn in_database(&self, name: &str) -> Self {
        let moved = |mut url: Url| {
            let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
            let others = pairs.filter(|pair| !decoded(pair).starts_with("dbname="));
            let query = Vec::from_iter(others).join("&");
            url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
            url.set_path(&format!("/{name}"));
            format!("{url}{OWN_MARK}")
        };
        Self(self.urls().map(moved).collect())
    }

    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// Each URL, with only the parts that are known to be harmless.
    pub fn shown(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|text| {
            let shown = parse(text).ok().and_then(|url| harmless::shown(&url));
            shown.unwrap_or("(a malformed URL)".into())
        })
    }

    fn urls(&self) -> impl Iterator<Item = Url> {
        self.0.iter().flat_map(|text| parse(text))
    }

    /// Its passwords and tokens, and whatever else may be one.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.urls().flat_map(|url| harmless::secrets(&url))
    }

    /// A server may quote a login that it refuses.
    pub fn keep_out_of_errors(&self) {
        let users = self
            .urls()
            .flat_map(|url| [Some(decoded(url.username())), parameter(&url, &["user"])]);
        Error::never_quote(self.secrets().chain(users.flatten()));
    }

    pub fn is_loopback(&self) -> bool {
        self.0
            .iter()
            .all(|url| parse(url).is_ok_and(|url| is_loopback(&url)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown().joined(" "))
    }
}

/// The login with its `@`, the hosts, and the path.
fn bare_parts(text: &str) -> (&str, &str, &str) {
    let (login, rest) = text.split_at(text.rfind('@').map_or(0, |at| at + 1));
    let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (login, hosts, path)
}

fn unmarked(url: &str) -> &str {
    url.strip_suffix(OWN_MARK).unwrap_or(url)
}

/// The database that a URL from [`Address::in_database`] must lead to; none for any other URL.
pub fn own_database(url: &str) -> Option<String> {
    let url = parse(url.strip_suffix(OWN_MARK)?).ok()?;
    Some(url.path().trim_start_matches('/').into())
}

/// Reads a URL, or a bare `HOST:PORT`.
pub fn parse(text: &str) -> Result<Url, String> {
    let text = unmarked(text);
    let complete = if text.contains("://") {
        text.to_owned()
    } else {
        format!("tcp://{text}")
    };
    let url = Url::parse(&complete).map_err(|error| format!("{error} ({ENCODING})"))?;
    check_boundaries(&url).map(|()| url)
}

/// A password that was not encoded can parse as a host, a path or a parameter. Such a URL would
/// show it, and send it to the wrong place.
fn check_boundaries(url: &Url) -> Result<(), String> {
    let path = decoded(url.path());
    let may_have_at = |name: &str| {
        ["user", "password", "pass", "token", "host"].contains(&name)
            || harmless::names_a_file(name)
    };
    let has_stray_at = (url.has_host() && path.contains('@'))
        || url.query_pairs().any(|(name, value)| {
            name.contains('@') || (value.contains('@') && !may_have_at(&name))
        });
    if has_stray_at || url.fragment().is_some() {
        return Err(format!("it is not clear where its login ends ({ENCODING})"));
    }
    let is_host = |host: &str| {
        let is_socket = host.starts_with('/') && !host.contains('=');
        is_socket || harmless::is_plain(host) || host.parse::<IpAddr>().is_ok()
    };
    let user = decoded(url.username()).to_lowercase();
    let is_list_of_fields = ["password=", "pwd=", "host="]
        .iter()
        .any(|field| user.contains(field));
    let mut hosts = parameter(url, &["host"])
        .into_iter()
        .chain([decoded(host(url))]);
    if is_list_of_fields || !hosts.all(|host| is_host(&host)) {
        return Err(format!(
            "its host must be one name or IP address ({ENCODING})"
        ));
    }
    if path.contains('=') {
        return Err(
            "its path holds a parameter; write those after a ?, with & between them".into(),
        );
    }
    Ok(())
}

/// Reads a URL that must have one of `schemes` and name where the server is.
pub fn parse_as(text: &str, schemes: &[&str], example: &str) -> Result<Url, String> {
    let url = parse(text)?;
    let placed = url.has_host() || url.scheme().ends_with("unix") || socket(&url).is_some();
    if schemes.contains(&url.scheme()) && placed {
        Ok(url)
    } else {
        Err(format!("write it like {example}"))
    }
}

pub fn parameter(url: &Url, names: &[&str]) -> Option<String> {
    url.query_pairs()
        .find(|(name, _)| names.contains(&name.as_ref()))
        .map(|(_, value)| value.into())
}

/// A misspelt parameter must not be ignored: it may be the one that turns TLS on.
pub fn allow_only(url: &Url, known: &[&str]) -> Result<(), String> {
    let mut seen = Vec::new();
    for (name, value) in url.query_pairs() {
        if !known.contains(&name.as_ref()) {
            return Err(refusal(&name, known));
        }
        // The driver's own complaint would quote the value.
        if let Some((false, values)) = harmless::choice(&name, &value) {
            return Err(format!("its `{name}` must be {values}"));
        }
        if name != "options" && seen.contains(&name) {
            return Err(format!("it gives `{name}` twice; keep one"));
        }
        seen.push(name);
    }
    Ok(())
}

fn refusal(name: &str, known: &[&str]) -> String {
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
    if !words.iter().any(|word| name.to_lowercase().contains(word)) {
        return format!("it has an unknown parameter; {}", suggestion(name, known));
    }
    let which = match harmless::is_known_name(name) {
        true => format!("`{name}`"),
        false => "a parameter".into(),
    };
    format!(
        "{which} is about TLS, and cannot be honoured as it stands; say it with {}",
        known.join(", ")
    )
}

pub fn decoded(part: &str) -> String {
    percent_encoding::percent_decode_str(part)
        .decode_utf8_lossy()
        .into()
}

/// A host name or IP address, without the brackets of an IPv6 one.
pub fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn socket(url: &Url) -> Option<String> {
    parameter(url, &["socket", "host"]).filter(|path| path.starts_with('/'))
}

pub fn is_loopback(url: &Url) -> bool {
    let host = parameter(url, &["hostaddr", "host"]).unwrap_or_else(|| host(url).into());
    let by_socket = url.scheme().ends_with("unix")
        || socket(url).is_some()
        || host.to_lowercase().starts_with("%2f");
    by_socket || is_loopback_host(&host)
}

pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn shows_only_what_is_known_to_be_harmless() {
        let malformed = "(a malformed URL)";
        for (given, shown) in [
            ("redis://s3cret@cache", "redis://***@cache"),
            (
                "redis://[::1]:7/2?protocol=3",
                "redis://[::1]:7/2?protocol=3",
            ),
            ("u:s3cret@a:1,b:2/app", "***@a:1/app ***@b:2/app"),
            ("http://etcd:2379?token=s3cret", "http://etcd:2379/?***"),
            (
                "postgres://db/shop?sslmode=require&sslrootcert=/dev/null&sslkey=s3cret",
                "postgres://db/shop?sslmode=require&sslrootcert=/dev/null&***",
            ),
            ("mysql://db/bench:s3cret", "mysql://db/***"),
            ("mysql://bench:/s3cret@db", malformed),
            ("mysql://bench:12?s3cret@db", malformed),
            ("mysql://db/shop;password=s3cret", malformed),
            ("redis://cache,password=s3cret", malformed),
            ("s3cret://cache", malformed),
        ] {
            assert_eq!(Address::of(given).to_string(), shown);
        }
    }

    #[test]
    fn no_parameter_leads_out_of_the_runs_database() {
        for parameter in ["dbname=shop", "db%6Eame=shop"] {
            let home = Address::of(&format!("postgres://db/lockbench_a_1?{parameter}&user=u"));
            let inside = home.in_database("lockbench_b_2");
            assert_eq!(inside.joined(), "postgres://db/lockbench_b_2?user=u");
            assert_eq!(
                super::own_database(inside.first()).unwrap(),
                "lockbench_b_2"
            );
            assert_eq!(super::own_database(home.first()), None);
        }
    }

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
