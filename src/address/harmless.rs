//! Which parts of an address may be shown. Whatever is not known to be harmless is a secret.

use std::path::Path;

use url::Url;

use super::decoded;
use crate::model::regex;

const HIDDEN: &str = "***";
const SCHEMES: &str = "mysql mariadb postgres postgresql redis rediss valkey valkeys redis+unix \
    unix redis+sentinel rediss+sentinel http https";
const TLS_MODES: &str = "disable disabled allow prefer preferred require required verify-ca \
    verify-full verify-identity";
const FILES: &str = "ca cert key ssl-ca sslca ssl-cert sslcert ssl-key sslkey sslrootcert socket";
/// What the names of drivers' parameters for TLS, time-outs and pools are made of.
const NAME_PARTS: &str = "accept acquire age alive async binding ca cache cancel cert certificate \
    channel check checkout cipher client command conn connect connection count crl default dial \
    disable enable enabled enc encrypt factory file gss host identity idle in initial insecure \
    interval keep key lib life lock login max maximum min minimum mode ms name negotiation net on \
    password path ping pool pooling pre protocol query queue read recycle reqs require retry root \
    s server session size skip sni socket ssl statement store suite sync tcp time timeout tls \
    transaction trust type url use user verification verify version wait write";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Whether it has only what the name of a host, a database or a file has.
pub fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|character| character.is_alphanumeric() || "-_./".contains(character))
}

/// Any other name could be a piece of a password that was not encoded.
pub fn is_known_name(name: &str) -> bool {
    let known_pattern = regex!(&format!("^(?:{}|[-_. ])+$", NAME_PARTS.replace(' ', "|")));
    known_pattern.is_match(&name.to_lowercase())
}

pub fn names_a_file(name: &str) -> bool {
    lists(FILES, name)
}

/// For a parameter that has only a few values: whether this is one, and what they are.
pub fn choice(name: &str, value: &str) -> Option<(bool, &'static str)> {
    Some(match name {
        "sslmode" | "ssl-mode" => (
            lists(TLS_MODES, &value.to_lowercase().replace('_', "-")),
            "disable, prefer, require, verify-ca or verify-full",
        ),
        "protocol" => (lists("2 3 resp2 resp3", value), "2 or 3"),
        "port" | "db" => (value.parse::<u16>().is_ok(), "a number"),
        _ => return None,
    })
}

fn is_harmless(name: &str, value: &str) -> bool {
    match name {
        "host" | "dbname" => is_plain(value) || Path::new(value).exists(),
        "options" => value
            .strip_prefix("-c search_path=")
            .is_some_and(|schemas| schemas.split(',').all(is_plain)),
        _ if names_a_file(name) => Path::new(value).exists(),
        _ => choice(name, value).is_some_and(|(is_one, _)| is_one),
    }
}

/// The URL with `***` for all that may be secret. A user's name may be a password in the wrong place.
pub fn shown(url: &Url) -> Option<String> {
    let mut text = match url.scheme() {
        "tcp" => String::new(),
        scheme if lists(SCHEMES, scheme) => format!("{scheme}://"),
        _ => return None,
    };
    if !url.username().is_empty() || url.password().is_some() {
        text += &format!("{HIDDEN}@");
    }
    text += url.host_str().unwrap_or_default();
    text.extend(url.port().map(|port| format!(":{port}")));
    match is_plain(&decoded(url.path())) {
        true => text += url.path(),
        false => text += &format!("/{HIDDEN}"),
    }
    let written = url.query().unwrap_or_default().split('&');
    let mut pairs: Vec<_> = written
        .filter(|pair| !pair.is_empty())
        .zip(url.query_pairs())
        .map(|(pair, (name, value))| {
            if is_harmless(&name, &value) {
                pair
            } else {
                HIDDEN
            }
        })
        .collect();
    pairs.dedup();
    text.extend((!pairs.is_empty()).then(|| format!("?{}", pairs.join("&"))));
    Some(text)
}

/// What [`shown`] hides, but for the name of a user, as written and as decoded.
pub fn secrets(url: &Url) -> Vec<String> {
    // Only a SQL server has users without a password. Elsewhere a lone word is the password.
    let is_sql = lists("mysql mariadb postgres postgresql", url.scheme());
    let password = url.password().or((!is_sql).then(|| url.username()));
    let path = Some(url.path().trim_start_matches('/')).filter(|path| !is_plain(&decoded(path)));
    let mut secrets: Vec<_> = password
        .into_iter()
        .chain(path)
        .flat_map(|written| [written.into(), decoded(written)])
        .collect();
    secrets.extend(
        url.query_pairs()
            .filter(|(name, value)| name != "user" && !is_harmless(name, value))
            .map(|(_, value)| value.into_owned()),
    );
    secrets.retain(|secret| !secret.is_empty());
    secrets
}
