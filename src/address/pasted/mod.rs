//! Addresses as applications' settings have them, rewritten as our own URLs.
//!
//! Nothing here refuses: what is not understood stays in the URL, for the system's own check to name.

mod parameters;
#[cfg(test)]
mod tests;
mod tls;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Address, decoded};
use crate::model::regex;
use tls::Tls;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    MySql,
    Postgres,
    Redis,
}

impl Family {
    /// A scheme may name a driver after a plus, as in `mysql+pymysql`.
    fn named(scheme: &str) -> Option<Self> {
        match scheme.to_lowercase().split('+').next()? {
            "mysql" | "mysql2" | "mariadb" | "trilogy" => Some(Self::MySql),
            "postgres" | "postgresql" | "pgsql" | "postgis" => Some(Self::Postgres),
            "redis" | "rediss" | "valkey" | "valkeys" => Some(Self::Redis),
            _ => None,
        }
    }

    fn scheme(self) -> &'static str {
        match self {
            Self::MySql => "mysql",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
        }
    }
}

/// The parts of a URL. All but the parameters are percent-encoded already.
#[derive(Debug, Clone, Default, PartialEq)]
struct Parts {
    scheme: String,
    user: String,
    password: Option<String>,
    host: String,
    port: Option<String>,
    path: String,
    parameters: Vec<(String, String)>,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Parts {
    /// `rest` is what follows the scheme. It need not be a valid URL.
    fn of_url(scheme: &str, rest: &str) -> Self {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, place) = place.rsplit_once('@').unwrap_or(("", place));
        let (host, path) = place.split_once('/').unwrap_or((place, ""));
        let (user, password) = login
            .split_once(':')
            .map_or((login, None), |(user, password)| (user, Some(password)));
        let parameter = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decoded(name), decoded(&value.replace('+', " ")))
        };
        Self {
            scheme: scheme.into(),
            user: user.into(),
            password: password.map(Into::into),
            host: host.into(),
            port: None,
            path: path.into(),
            parameters: query
                .split('&')
                .filter(|pair| !pair.is_empty())
                .map(parameter)
                .collect(),
        }
    }

    /// JDBC's `address=(host=db)(port=3306)/shop` and `(host=db,port=3306)/shop`.
    fn of_jdbc_fields(scheme: &str, rest: &str) -> Option<Self> {
        let form_pattern = regex!(
            r"^([^()/?]*@)?(?:address=\(((?:[^()]*\)\()*[^()]*)\)|\(([^()]*)\))([/?][^()]*)?$"
        );
        let found = form_pattern.captures(rest)?;
        let part = |place| found.get(place).map_or("", |part| part.as_str());
        let fields = part(2).split(")(").chain(part(3).split(','));
        let mut parameters = Vec::new();
        for field in fields.filter(|field| !field.is_empty()) {
            let (name, value) = field.split_once('=')?;
            match (name.trim(), value.trim().to_lowercase().as_str()) {
                ("protocol", "tcp") | ("type", "primary" | "master" | "source") => {}
                (name, _) => parameters.push((name.into(), decoded(value.trim()))),
            }
        }
        let mut parts = Self::of_url(scheme, part(4));
        let login = Self::of_url(scheme, part(1));
        // What is said of the host overrides what is said of all hosts.
        parts.parameters.extend(parameters);
        Some(Self {
            user: login.user,
            password: login.password,
            ..parts
        })
    }

    /// Go's `user:password@tcp(host:3306)/database`, whose password is not encoded.
    fn of_go(text: &str) -> Option<Self> {
        let (login, rest) = text.rsplit_once("tcp(")?;
        let login = login.strip_suffix('@').or(login.is_empty().then_some(""))?;
        let (user, password) = login.split_once(':').unzip();
        Some(Self {
            user: encoded(user.unwrap_or(login)),
            password: password.map(encoded),
            ..Self::of_url("mysql", &rest.replacen(')', "", 1))
        })
    }

    /// libpq's `host=db user=bench`, .NET's and PDO's `Server=db;User Id=bench`, and
    /// StackExchange.Redis's `cache:6379,password=secret`.
    fn of_fields(family: Family, text: &str) -> Self {
        let spaced_pattern = regex!(r"(?s)(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|\S*)");
        let by_semicolon_pattern = regex!(r#"(\w[\w ]*?)\s*=\s*("[^"]*"|'[^']*'|[^;]*)"#);
        let by_comma_pattern = regex!(r"(\w+)=([^,]*)");
        let first_value = text.split('=').nth(1).unwrap_or_default();
        let (pattern, host) = match family {
            Family::Redis => (by_comma_pattern, redis_host(text)),
            _ if first_value.contains(';') => (by_semicolon_pattern, None),
            _ => (spaced_pattern, None),
        };
        let fields = pattern
            .captures_iter(text)
            .map(|field| (field[1].to_owned(), unquoted(field[2].trim())));
        Self {
            scheme: family.scheme().into(),
            host: host.unwrap_or_default().trim().into(),
            parameters: fields.collect(),
            ..Self::default()
        }
    }

    fn set_database(&mut self, name: &str) {
        // Sentinel's path starts with the name of its service.
        let service = self
            .path
            .split('/')
            .next()
            .filter(|_| self.scheme.ends_with("+sentinel"));
        self.path = service.map_or(String::new(), |service| format!("{service}/")) + &encoded(name);
    }

    fn url(&self) -> String {
        let password = self.password.iter().map(|password| format!(":{password}"));
        let login = format!("{}{}", self.user, String::from_iter(password));
        let port = self.port.iter().map(|port| format!(":{port}"));
        let pairs: Vec<_> = self
            .parameters
            .iter()
            .map(|(name, value)| {
                format!("{}={}", encoded(name), encoded(value).replace("%2F", "/"))
            })
            .collect();
        let with = |mark: &str, text: String| {
            if text.is_empty() {
                text
            } else {
                mark.replace('_', &text)
            }
        };
        format!(
            "{}://{}{}{}{}{}",
            self.scheme,
            with("_@", login),
            self.host,
            String::from_iter(port),
            with("/_", self.path.clone()),
            with("?_", pairs.join("&"))
        )
    }
}

/// After a password, a part with no name may be the rest of that password.
fn redis_host(fields: &str) -> Option<&str> {
    let mut unnamed = fields
        .split(',')
        .filter(|part| !part.contains('=') && !part.trim().is_empty());
    let first = unnamed.next()?;
    (fields.starts_with(&format!("{first},")) || unnamed.next().is_none()).then_some(first)
}

fn unquoted(text: &str) -> String {
    let within = |mark| text.strip_prefix(mark)?.strip_suffix(mark);
    let escaped = within('\'').map(|text| text.replace("\\'", "'").replace("\\\\", "\\"));
    escaped
        .or(within('"').map(Into::into))
        .unwrap_or(text.into())
}

/// The address that `text` stands for, and the names of the parameters that were left out because
/// they cannot matter. `server` is the name of its flag.
pub fn read(server: &str, text: &str) -> (Address, Vec<String>) {
    let text = &unquoted(text.trim());
    let bare = ["jdbc:", "r2dbc:pool:", "r2dbc:"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))
        .unwrap_or(text);
    let Some((family, mut parts)) = parse(server, bare) else {
        return (Address::of(text), Vec::new());
    };
    let as_given = parts.clone();
    let is_ours = family == Family::Redis
        || [family.scheme(), "mariadb", "postgresql"].contains(&parts.scheme.as_str());
    if !is_ours {
        parts.scheme = family.scheme().into();
    }
    let ignored = parameters::translate(family, &as_given.scheme, &mut parts);
    // MariaDB's Connector/J checks the certificate and the host by default, from version 4.
    let has_mode = parts.parameters.iter().any(|(name, _)| name == "ssl-mode");
    if text.starts_with("jdbc:mariadb:") && !has_mode && !Address::of(&parts.url()).is_loopback() {
        parts.parameters.push(Tls::CheckHost.parameter(family));
    }
    let is_unchanged = parts == as_given && bare.starts_with(&format!("{}://", parts.scheme));
    (
        Address(vec![if is_unchanged {
            bare.into()
        } else {
            parts.url()
        }]),
        ignored,
    )
}

fn parse(server: &str, text: &str) -> Option<(Family, Parts)> {
    if let Some((scheme, rest)) = text
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains(['=', ':']))
    {
        let parts =
            Parts::of_jdbc_fields(scheme, rest).unwrap_or_else(|| Parts::of_url(scheme, rest));
        return Some((Family::named(scheme)?, parts));
    }
    if let Some(parts) = Parts::of_go(text) {
        return Some((Family::MySql, parts));
    }
    // A ZooKeeper's login may hold an equals sign too.
    let (start, _) = text.split_once('=').filter(|_| server != "zookeeper")?;
    let prefixed = start.split_once(':').and_then(|(prefix, _)| {
        Some((
            Family::named(prefix).filter(|family| *family != Family::Redis)?,
            &text[prefix.len() + 1..],
        ))
    });
    // So may that of a further server. And a URL that was not understood is no list of fields.
    if start.contains("://") || (prefixed.is_none() && start.contains(':') && !start.contains(','))
    {
        return None;
    }
    let (family, fields) =
        prefixed.unwrap_or((Family::named(server).unwrap_or(Family::Postgres), text));
    Some((family, Parts::of_fields(family, fields)))
}
