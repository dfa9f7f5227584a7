//! What other drivers' parameters ask of TLS. No address gets less than its own driver gives it.

use super::Family;

/// From the weakest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Tls {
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

    pub fn parameter(self, family: Family) -> (String, String) {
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

/// All that one address says about TLS.
#[derive(Default)]
pub struct Wishes {
    is_mysql: bool,
    /// MariaDB's drivers check the host wherever they check anything, unless they are told not to.
    is_mariadb: bool,
    mode: Option<Tls>,
    /// From the JDBC drivers' older flags, which a mode overrides.
    older: Option<Tls>,
    /// From the flags that hold whatever the mode is.
    floor: Option<Tls>,
    uses_ssl: bool,
    trusts_any_certificate: bool,
    trusts_any_host: bool,
}

impl Wishes {
    /// `names` are those of the address's parameters, as written.
    pub fn new<'a>(family: Family, scheme: &str, mut names: impl Iterator<Item = &'a str>) -> Self {
        // MariaDB's Connector/J also takes jdbc:mysql, and then only its own names give it away.
        const MARIADB_NAMES: [&str; 5] = [
            "useSsl",
            "serverSslCert",
            "trustServerCertificate",
            "disableSslHostnameVerification",
            "permitMysqlScheme",
        ];
        let scheme_has = |words: &[&str]| {
            let mut parts = scheme.split('+');
            parts.any(|part| words.contains(&part.to_lowercase().as_str()))
        };
        Self {
            is_mysql: family == Family::MySql,
            is_mariadb: scheme_has(&["mariadb", "mariadbconnector"])
                || names.any(|name| MARIADB_NAMES.contains(&name)),
            floor: scheme_has(&["ssl", "tls"]).then_some(Tls::CheckHost),
            ..Self::default()
        }
    }

    /// False if the parameter is not understood. `name` and `value` have only their letters.
    pub fn take(&mut self, name: &str, value: &str) -> bool {
        let raise = |wish: &mut Option<Tls>, tls| *wish = (*wish).max(Some(tls));
        match (name, value, Tls::mode(value)) {
            ("usessl", "true", _) => self.uses_ssl = true,
            ("sslmode", _, Some(tls)) => raise(&mut self.mode, tls),
            ("ssl" | "usessl", _, Some(tls)) => raise(&mut self.older, tls),
            ("tls", _, Some(tls)) => raise(&mut self.floor, tls),
            ("ssldisabled", "true", _) => raise(&mut self.older, Tls::Off),
            ("requiressl", "true", _) => raise(&mut self.older, Tls::Required),
            ("verifyservercertificate", "true", _) => raise(&mut self.older, Tls::CheckAuthority),
            ("sslverifycert", "true", _) if !self.is_mariadb => {
                raise(&mut self.floor, Tls::CheckAuthority)
            }
            ("sslverifycert" | "sslverifyidentity", "true", _)
            | ("sslcertreqs", "required" | "certrequired", _) => {
                raise(&mut self.floor, Tls::CheckHost)
            }
            ("trustservercertificate", "true" | "false", _) if self.is_mysql => {
                self.trusts_any_certificate = value == "true"
            }
            ("disablesslhostnameverification", "true" | "false", _) if self.is_mysql => {
                self.trusts_any_host = value == "true"
            }
            (
                "ssldisabled"
                | "requiressl"
                | "verifyservercertificate"
                | "sslverifycert"
                | "sslverifyidentity",
                "false",
                _,
            ) => {}
            _ => return false,
        }
        true
    }

    /// None if the address asks for nothing.
    pub fn strictest(&self) -> Option<Tls> {
        let (older, floor) = match (self.uses_ssl, self.is_mysql && !self.is_mariadb) {
            (false, _) => (None, None),
            (true, true) => (Some(Tls::Required), None),
            (true, false) if self.trusts_any_certificate => (None, Some(Tls::Required)),
            (true, false) if self.trusts_any_host => (None, Some(Tls::CheckAuthority)),
            (true, false) => (None, Some(Tls::CheckHost)),
        };
        self.mode
            .or(self.older.max(older))
            .max(self.floor)
            .max(floor)
    }
}
