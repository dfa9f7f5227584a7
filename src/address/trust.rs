//! The certificates of a TLS connection: the client's own, and the authority that its URL names or
//! else the system's.
//!
//! The SQL driver adds a named authority to the system's, and has no option against that. So while
//! a SQL server names one, the system's are hidden from every driver, and handed explicitly to the
//! connections that name none.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use url::Url;

use super::Address;
use crate::address;

/// The variables by which every driver finds the system's authorities.
const VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
const MAX_FILE_BYTES: u64 = 4 << 20;

struct Hidden {
    system_roots: Vec<u8>,
    original_values: [Option<OsString>; 2],
}

static HIDDEN: OnceLock<Hidden> = OnceLock::new();

/// Makes each named authority replace the system's. Call it before any other thread starts.
#[expect(
    unsafe_code,
    reason = "the environment is the only way to tell the SQL driver"
)]
pub fn isolate_named_authorities<'a>(servers: impl IntoIterator<Item = &'a Address>) {
    let mut urls = servers
        .into_iter()
        .flat_map(|server| &server.0)
        .filter_map(|url| address::parse(url).ok());
    if !urls.any(|url| sql_authority(&url).is_some()) {
        return;
    }
    HIDDEN.get_or_init(|| {
        let hidden = Hidden {
            system_roots: system_roots(),
            original_values: VARIABLES.map(std::env::var_os),
        };
        // SAFETY: no other thread runs yet, so none reads the environment.
        unsafe {
            std::env::set_var(VARIABLES[0], "/dev/null");
            std::env::remove_var(VARIABLES[1]);
        }
        hidden
    });
}

/// Gives a child process the system's authorities back.
pub fn restore_system_roots(command: &mut Command) {
    let Some(hidden) = HIDDEN.get() else { return };
    for (name, value) in VARIABLES.iter().zip(&hidden.original_values) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// The file of the authority that is named for a SQL server.
pub fn sql_authority(url: &Url) -> Option<String> {
    let from_environment = || {
        std::env::var("PGSSLROOTCERT")
            .ok()
            .filter(|_| url.scheme().starts_with("postgres"))
    };
    address::parameter(url, &["ssl-ca", "sslca", "sslrootcert"])
        .or_else(from_environment)
        .filter(|path| !path.is_empty())
}

/// Names `~/.postgresql/root.crt` where libpq would check the server against it.
pub fn with_libpq_authority(text: String) -> String {
    let named = || {
        let mut url = address::parse(&text).ok()?;
        let file = std::env::home_dir()?.join(".postgresql/root.crt");
        if !url.scheme().starts_with("postgres") || sql_authority(&url).is_some() || !file.exists()
        {
            return None;
        }
        let asked = address::parameter(&url, &["sslmode"]).or(std::env::var("PGSSLMODE").ok());
        let mode = match asked?.as_str() {
            "require" | "verify-ca" => "verify-ca",
            "verify-full" => "verify-full",
            _ => return None,
        };
        let mut others = Vec::from_iter(url.query_pairs().into_owned());
        others.retain(|(name, _)| name != "sslmode");
        url.query_pairs_mut()
            .clear()
            .extend_pairs(others)
            .append_pair("sslmode", mode)
            .append_pair("sslrootcert", file.to_str()?);
        Some(url.into())
    };
    named().unwrap_or(text)
}

/// The system's authorities in PEM, if the drivers cannot find them by themselves.
pub fn hidden_system_roots() -> Option<Vec<u8>> {
    HIDDEN.get().map(|hidden| hidden.system_roots.clone())
}

/// In PEM, the authorities of the `ca` parameter's file, or else the system's.
pub fn authorities(url: &Url) -> Result<Vec<u8>, String> {
    let Some(path) = address::parameter(url, &["ca"]) else {
        return Ok(hidden_system_roots().unwrap_or_else(system_roots));
    };
    read_pem("ca", &path)
}

/// A client's certificate and its private key, in PEM.
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// The parameters of a URL with TLS that name files.
pub const FILES: [&str; 3] = ["ca", "cert", "key"];

/// The files of the `cert` and `key` parameters, if there are those.
pub fn identity(url: &Url) -> Result<Option<Identity>, String> {
    let [certificate, key] =
        match ["cert", "key"].map(|name| address::parameter(url, &[name])) {
            [None, None] => return Ok(None),
            [Some(certificate), Some(key)] => [certificate, key],
            _ => return Err(
                "a client certificate needs both its files, like ?cert=client.pem&key=client.key"
                    .into(),
            ),
        };
    let identity = Identity {
        certificate: read_pem("cert", &certificate)?,
        key: read_pem("key", &key)?,
    };
    CertificateDer::from_pem_slice(&identity.certificate)
        .map_err(|_| format!("{certificate} holds no certificate; give one in PEM"))?;
    PrivateKeyDer::from_pem_slice(&identity.key)
        .map_err(|_| format!("{key} holds no private key; give one in PEM, with no passphrase"))?;
    Ok(Some(identity))
}

/// A `path` that cannot be read may be the secret itself, so the error names only its parameter.
fn read_pem(parameter: &str, path: &str) -> Result<Vec<u8>, String> {
    let mut pem = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut pem));
    let unreadable = |error| format!("cannot read the file that `{parameter}` names: {error}");
    if read.map_err(unreadable)? as u64 > MAX_FILE_BYTES {
        return Err(format!(
            "{path} is past the limit of 4 MiB; give a file of certificates in PEM"
        ));
    }
    Ok(pem)
}

fn system_roots() -> Vec<u8> {
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        // A driver refuses a whole file for one certificate that it cannot use.
        if rustls::RootCertStore::empty()
            .add(certificate.clone())
            .is_ok()
        {
            let encoded = BASE64_STANDARD.encode(certificate);
            pem += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
        }
    }
    pem.into()
}
