//! An HTTP/1.1 client, plain or with TLS. It follows no redirect.

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Request, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::trust;
use crate::model::Failure;

const MAX_BODY_BYTES: usize = 16 << 20;

pub struct HttpClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpClient {
    /// For requests to the server at `url`, whose `ca` parameter may name its authority. `identity` is the client's certificate.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but is what the other drivers use"
    )]
    pub(super) fn new(url: &Url, identity: Option<trust::Identity>) -> Result<Self, Failure> {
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
            .with_root_certificates(roots);
        let tls = match identity {
            None => tls.with_no_client_auth(),
            Some(own) => {
                let chain = CertificateDer::pem_slice_iter(&own.certificate)
                    .flatten()
                    .collect();
                let key = PrivateKeyDer::from_pem_slice(&own.key).map_err(Failure::fatal)?;
                tls.with_client_auth_cert(chain, key)
                    .map_err(Failure::fatal)?
            }
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// The status and body of the answer. A failure is [`Failure::Lost`] if the request was not
    /// sent, and [`Failure::Unknown`] if it may have arrived.
    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let response = self.0.request(request).await.map_err(|error| {
            let failure = Failure::lost(root_cause(&error));
            if error.is_connect() {
                failure
            } else {
                failure.during_write()
            }
        })?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_BODY_BYTES)
            .collect()
            .await;
        let body = body.map_err(|error| Failure::lost(root_cause(&*error)).during_write())?;
        Ok((status, body.to_bytes()))
    }

    /// The body of a successful answer.
    pub async fn get(&self, url: &str) -> Result<String, Failure> {
        let request = Request::get(url)
            .body(Full::default())
            .map_err(Failure::fatal)?;
        match self.send(request).await? {
            (status, body) if status.is_success() => Ok(String::from_utf8_lossy(&body).into()),
            (status, _) => Err(Failure::fatal(format!("it answered {status}"))),
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
