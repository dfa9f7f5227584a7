//! What other drivers' parameters mean for us.

use super::{Family, Parts, encoded};

/// These tune the application's own driver or pool. Each is in lower case, with only its letters.
const HARMLESS: &str = "abortconnect allowadmin allowmultiqueries allowpublickeyretrieval \
    allowuservariables applicationname autocommit autoreconnect binarytransfer binaryparameters \
    cacheprepstmts cacheresultsetmetadata cacheserverconfiguration characterencoding characterset \
    charactersetresults charset clientencoding clientname collation connectioncollation \
    connectionlimit connectiontimezone connectretry createdatabaseifnotexist decoderesponses \
    defaultrowfetchsize elidesetautocommits encoding failoverreadonly fallbackapplicationname \
    healthcheckinterval includeerrordetail interpolateparams loc localinfile maintaintimestats \
    maxallowedpacket maxconnections maxreconnects maxretries multistatements name nullcatalogmeanscurrent \
    parsetime persistsecurityinfo pgbouncer preparedstatementcachesize preparedstatements \
    preparethreshold prepstmtcachesize prepstmtcachesqllimit reconnect rewritebatchedinserts \
    rewritebatchedstatements servertimezone serverversion statementcachesize stringtype \
    targetservertype targetsessionattrs timezone tinyintisbit usecursorfetch \
    usejdbccomplianttimezoneshift uselegacydatetimecode uselocalsessionstate useserverprepstmts \
    useunicode zerodatetimebehavior";
const HARMLESS_PARTS: [&str; 4] = ["timeout", "keepalive", "pool", "lifetime"];

/// From the weakest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Tls {
    Off,
    Preferred,
    Required,
    CheckAuthority,
    CheckHost,
}

impl Tls {
    fn mode(word: &str) -> Option<Self> {
        Some(match word {
            "disable" | "disabled" | "none" | "false" => Self::Off,
            "prefer" | "preferred" => Self::Preferred,
            "require" | "required" | "trust" | "skipverify" => Self::Required,
            "verifyca" => Self::CheckAuthority,
            "verifyfull" | "verifyidentity" | "true" => Self::CheckHost,
            _ => return None,
        })
    }

    fn parameter(self, family: Family) -> (String, String) {
        let (name, words) = match family {
            Family::Postgres => (
                "sslmode",
                ["disable", "prefer", "require", "verify-ca", "verify-full"],
            ),
            _ => (
                "ssl-mode",
                [
                    "disabled",
                    "preferred",
                    "required",
                    "verify-ca",
                    "verify-identity",
                ],
            ),
        };
        (name.into(), words[self as usize].into())
    }
}

enum Meaning {
    /// Our own parameter of that name.
    Ours(&'static str),
    /// Asks for at least that much; none if it asks for nothing.
    Tls(Option<Tls>),
    Harmless,
    Unknown,
}

fn letters(text: &str) -> String {
    text.chars()
        .filter(char::is_ascii_alphabetic)
        .collect::<String>()
        .to_lowercase()
}

/// `name` and `value` have only their letters.
fn meaning(family: Family, name: &str, value: &str) -> Meaning {
    let by_family = |names: [&'static str; 3]| Meaning::Ours(names[family as usize]);
    let if_true = |tls| match value {
        "true" => Meaning::Tls(Some(tls)),
        "false" => Meaning::Tls(None),
        _ => Meaning::Unknown,
    };
    match (name, value) {
        ("sslca" | "sslrootcert" | "sslcacerts" | "rootcertificate" | "serversslcert", _) => {
            by_family(["ssl-ca", "sslrootcert", "ca"])
        }
        ("sslcert" | "sslcertfile" | "sslcertificate", _) => {
            by_family(["ssl-cert", "sslcert", "cert"])
        }
        ("sslkey" | "sslkeyfile", _) => by_family(["ssl-key", "sslkey", "key"]),
        ("unixsocket", _) => by_family(["socket", "host", "socket"]),
        ("usessl", "true") => Meaning::Tls(Some(Tls::Required)),
        ("sslmode" | "ssl" | "tls" | "usessl", _) => {
            Tls::mode(value).map_or(Meaning::Unknown, |tls| Meaning::Tls(Some(tls)))
        }
        ("ssldisabled", _) => if_true(Tls::Off),
        ("requiressl", _) => if_true(Tls::Required),
        ("verifyservercertificate" | "sslverifycert", _) => if_true(Tls::CheckAuthority),
        ("sslverifyidentity", _) => if_true(Tls::CheckHost),
        ("sslcertreqs", "required" | "certrequired") => Meaning::Tls(Some(Tls::CheckHost)),
        ("channelbinding" | "gssencmode", "disable" | "prefer") => Meaning::Harmless,
        _ if name.contains("ssl") || name.contains("tls") => Meaning::Unknown,
        _ if HARMLESS.split(' ').any(|known| known == name)
            || HARMLESS_PARTS.iter().any(|part| name.contains(part)) =>
        {
            Meaning::Harmless
        }
        _ => Meaning::Unknown,
    }
}

/// Takes a parameter that is a part of the URL itself; false if it is none.
fn take_part(family: Family, parts: &mut Parts, name: &str, value: &str) -> bool {
    match name {
        "user" | "username" | "userid" | "uid" => parts.user = encoded(value),
        "password" | "pwd" => parts.password = Some(encoded(value)),
        "dbname" | "database" | "initialcatalog" | "defaultdatabase" => parts.path = encoded(value),
        "host" | "server" | "datasource" if parts.host.is_empty() && !value.starts_with('/') => {
            let is_ipv6 = value.parse::<std::net::Ipv6Addr>().is_ok();
            parts.host = if is_ipv6 {
                format!("[{value}]")
            } else {
                encoded(value).replace("%3A", ":")
            };
        }
        "port"
            if !parts
                .host
                .trim_end_matches(|last: char| last.is_ascii_digit())
                .ends_with(':') =>
        {
            parts.port = Some(encoded(value))
        }
        "db" if family == Family::Redis && !parts.scheme.ends_with("unix") => {
            parts.path = encoded(value)
        }
        "currentschema" | "searchpath" | "schema" if family == Family::Postgres => {
            parts.parameters.push((
                "options".into(),
                format!("-c search_path={}", value.replace(' ', "")),
            ));
        }
        _ => return false,
    }
    true
}

/// Rewrites the parameters as ours, and returns the names of those that it left out.
pub fn translate(family: Family, parts: &mut Parts) -> Vec<String> {
    let mut ignored = Vec::new();
    let mut wishes = Vec::new();
    for (name, value) in std::mem::take(&mut parts.parameters) {
        // A Unix socket's URL has no room for a login.
        if !parts.scheme.ends_with("unix") && take_part(family, parts, &letters(&name), &value) {
            continue;
        }
        let flag = match value.as_str() {
            "1" => "true".into(),
            "0" => "false".into(),
            _ => letters(&value),
        };
        match meaning(family, &letters(&name), &flag) {
            Meaning::Ours(name) => parts.parameters.push((name.into(), value)),
            Meaning::Tls(wish) => {
                wishes.extend(wish.map(|wish| (letters(&name) == "sslmode", wish)))
            }
            Meaning::Harmless => ignored.push(name),
            Meaning::Unknown => parts.parameters.push((name, value)),
        }
    }
    // A mode that is stated wins, as in the drivers; among the older flags, the strictest does.
    let tls = wishes.into_iter().max().map(|(_, tls)| tls);
    match (family, tls) {
        (_, None) | (Family::Redis, Some(Tls::Off)) => {}
        (Family::Redis, Some(_)) => {
            if let Some(rest) = ["redis", "valkey"]
                .into_iter()
                .find(|plain| parts.scheme.split('+').next() == Some(plain))
            {
                parts.scheme.insert(rest.len(), 's');
            }
        }
        (_, Some(tls)) => parts.parameters.push(tls.parameter(family)),
    }
    if parts.host.is_empty()
        && family == Family::Postgres
        && (parts.port.is_some() || !parts.user.is_empty())
    {
        let is_socket = parts
            .parameters
            .iter()
            .any(|(name, value)| name == "host" && value.starts_with('/'));
        parts.host = if is_socket { "localhost" } else { "" }.into();
    }
    ignored
}
