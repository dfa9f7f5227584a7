//! An HTTP/1.1 client, plain or with TLS. It follows no redirect.

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::trust;
use crate::model::Failure;

const MAX_BODY_BYTES: usize = 16 << 20;

pub struct HttpClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpClient {
    /// For requests to the server at `url`, whose `ca` parameter may name its authority.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but is what the other drivers use"
    )]
    pub fn new(url: &Url) -> Result<Self, Failure> {
        let mut roots = RootCertStore::empty();
        if url.scheme() == "https" {
            let pem = trust::authorities(url).map_err(Failure::fatal)?;
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        }
        let tls =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls
            .with_safe_default_protocol_versions()
            .map_err(Failure::fatal)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// The body of a successful answer.
    pub async fn get(&self, url: &str) -> Result<String, Failure> {
        let response = self
            .0
            .get(url.parse().map_err(Failure::fatal)?)
            .await
            .map_err(Failure::lost)?;
        if !response.status().is_success() {
            return Err(Failure::fatal(format!("it answered {}", response.status())));
        }
        let body = Limited::new(response.into_body(), MAX_BODY_BYTES)
            .collect()
            .await
            .map_err(Failure::lost)?;
        Ok(String::from_utf8_lossy(&body.to_bytes()).into())
    }
}
