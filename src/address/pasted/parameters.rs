//! What other drivers' parameters mean for us.

use super::tls::{Tls, Wishes};
use super::{Family, Parts, encoded};
use crate::address::harmless::is_known_name;

/// These tune the application's own driver or pool. Each is in lower case, with only its letters.
const HARMLESS: &str = "abortconnect allowadmin allowmultiqueries allowpublickeyretrieval \
    allowuservariables applicationname autocommit autoreconnect binarytransfer binaryparameters \
    cacheprepstmts cacheresultsetmetadata cacheserverconfiguration characterencoding characterset \
    charactersetresults charset clientencoding clientname collation connectioncollation \
    connectionlimit connectiontimezone connectretry createdatabaseifnotexist decoderesponses \
    defaultrowfetchsize elidesetautocommits encoding failoverreadonly fallbackapplicationname \
    healthcheckinterval includeerrordetail interpolateparams loc localinfile maintaintimestats \
    maxallowedpacket maxconnections maxreconnects maxretries multistatements name nullcatalogmeanscurrent \
    parsetime permitmysqlscheme persistsecurityinfo pgbouncer preparedstatementcachesize preparedstatements \
    preparethreshold prepstmtcachesize prepstmtcachesqllimit reconnect rewritebatchedinserts \
    rewritebatchedstatements servertimezone serverversion statementcachesize stringtype \
    targetservertype targetsessionattrs timezone tinyintisbit usecursorfetch \
    usejdbccomplianttimezoneshift uselegacydatetimecode uselocalsessionstate useserverprepstmts \
    useunicode zerodatetimebehavior";
const HARMLESS_PARTS: [&str; 4] = ["timeout", "keepalive", "pool", "lifetime"];

enum Meaning {
    /// Our own parameter of that name.
    Ours(&'static str),
    Harmless,
    Unknown,
}

fn letters(text: &str) -> String {
    text.chars()
        .filter(char::is_ascii_alphabetic)
        .collect::<String>()
        .to_lowercase()
}

fn is_listed(name: &str) -> bool {
    HARMLESS.split(' ').any(|known| known == name)
}

/// How a note may speak of a parameter that was left out.
fn shown(name: String) -> String {
    let is_whole = !name.contains(|character: char| {
        !character.is_ascii_alphabetic() && !"-_. ".contains(character)
    });
    if is_known_name(&name) || (is_whole && is_listed(&letters(&name))) {
        name
    } else {
        "a setting of a pool or a time-out".into()
    }
}

/// `name` and `value` have only their letters.
fn meaning(family: Family, name: &str, value: &str) -> Meaning {
    let by_family = |names: [&'static str; 3]| Meaning::Ours(names[family as usize]);
    match (name, value) {
        ("sslca" | "sslrootcert" | "sslcacerts" | "rootcertificate" | "serversslcert", _) => {
            by_family(["ssl-ca", "sslrootcert", "ca"])
        }
        ("sslcert" | "sslcertfile" | "sslcertificate", _) => {
            by_family(["ssl-cert", "sslcert", "cert"])
        }
        ("sslkey" | "sslkeyfile", _) => by_family(["ssl-key", "sslkey", "key"]),
        ("unixsocket", _) => by_family(["socket", "host", "socket"]),
        ("channelbinding" | "gssencmode", "disable" | "prefer") => Meaning::Harmless,
        _ if name.contains("ssl") || name.contains("tls") => Meaning::Unknown,
        _ if is_listed(name) || HARMLESS_PARTS.iter().any(|part| name.contains(part)) => {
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
        "dbname" | "database" | "initialcatalog" | "defaultdatabase" => parts.set_database(value),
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
        "db" if family == Family::Redis => parts.set_database(value),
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
pub fn translate(family: Family, given_scheme: &str, parts: &mut Parts) -> Vec<String> {
    let mut ignored = Vec::new();
    let names = parts.parameters.iter().map(|(name, _)| name.as_str());
    let mut wishes = Wishes::new(family, given_scheme, names);
    for (name, value) in std::mem::take(&mut parts.parameters) {
        // It may be the end of a password that was not encoded, so it must not be dropped.
        let takes_at = ["user", "username", "userid", "uid", "password", "pwd"];
        let is_ours = matches!(meaning(family, &letters(&name), ""), Meaning::Ours(_));
        if name.contains('@')
            || (value.contains('@') && !is_ours && !takes_at.contains(&letters(&name).as_str()))
        {
            parts.parameters.push((name, value));
            continue;
        }
        // A Unix socket's URL has no room for a login.
        if !parts.scheme.ends_with("unix") && take_part(family, parts, &letters(&name), &value) {
            continue;
        }
        let flag = match value.as_str() {
            "1" => "true".into(),
            // As in the JDBC drivers, a flag needs no value.
            "" if letters(&name) != "sslmode" => "true".into(),
            "0" => "false".into(),
            _ => letters(&value),
        };
        if wishes.take(&letters(&name), &flag) {
            continue;
        }
        match meaning(family, &letters(&name), &flag) {
            Meaning::Ours(name) => parts.parameters.push((name.into(), value)),
            Meaning::Harmless => ignored.push(shown(name)),
            Meaning::Unknown => parts.parameters.push((name, value)),
        }
    }
    // MySQL's drivers take a client certificate as a wish for TLS.
    let has_certificate = parts.parameters.iter().any(|(name, _)| name == "ssl-cert");
    let tls = wishes
        .strictest()
        .or(has_certificate.then_some(Tls::Required));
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
