//! An HTTP/1.1 client for one thread, plain or with TLS. It keeps its connections alive, and
//! follows no redirect.

use std::cell::RefCell;
use std::rc::Rc;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustc_hash::FxHashMap;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tower_service::Service;
use url::Url;

use super::trust;
use crate::model::Failure;

const MAX_BODY_BYTES: usize = 16 << 20;

type Connection = SendRequest<Full<Bytes>>;

struct Host {
    header: HeaderValue,
    idle: RefCell<Vec<Connection>>,
}

/// hyper's own pool is made for many threads, and costs a fifth of a request.
pub struct HttpClient {
    connector: HttpsConnector<HttpConnector>,
    /// By what stands before the path in a URL.
    hosts: RefCell<FxHashMap<String, Rc<Host>>>,
}

impl HttpClient {
    /// For requests to the server at `url`, whose `ca` parameter may name its authority. `identity` is the client's certificate.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but is what the other drivers use"
    )]
    pub fn new(url: &Url, identity: Option<trust::Identity>) -> Result<Self, Failure> {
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
        Ok(Self {
            connector,
            hosts: RefCell::default(),
        })
    }

    fn host(&self, url: &Uri) -> Result<Rc<Host>, Failure> {
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let mut hosts = self.hosts.borrow_mut();
        if let Some(known) = hosts.get(authority) {
            return Ok(known.clone());
        }
        let without_login = authority.rsplit('@').next().unwrap_or_default();
        let host = Rc::new(Host {
            header: without_login.parse().map_err(Failure::fatal)?,
            idle: RefCell::default(),
        });
        hosts.insert(authority.into(), host.clone());
        Ok(host)
    }

    async fn connect(&self, url: &Uri) -> Result<Connection, Failure> {
        let stream = self.connector.clone().call(url.clone()).await;
        let stream = stream.map_err(|error| Failure::lost(root_cause(&*error)))?;
        let (connection, driver) = http1::Builder::new()
            .writev(false)
            .handshake(stream)
            .await
            .map_err(Failure::lost)?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// Sends `request` to `host`, over a new connection if the idle ones have closed.
    async fn start(
        &self,
        host: &Host,
        mut request: Request<Full<Bytes>>,
    ) -> Result<(Connection, Response<Incoming>), Failure> {
        let path = request.uri().path_and_query().cloned().map(Uri::from);
        let url = std::mem::replace(request.uri_mut(), path.unwrap_or_default());
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| host.header.clone());
        loop {
            let idle = host.idle.borrow_mut().pop();
            let is_new = idle.is_none();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connect(&url)).await?,
            };
            // If it has closed, sending hands the request back.
            _ = connection.ready().await;
            let mut error = match connection.try_send_request(request).await {
                Ok(response) => return Ok((connection, response)),
                Err(error) => error,
            };
            let failure = Failure::lost(root_cause(error.error()));
            request = match error.take_message() {
                Some(unsent) if !is_new => unsent,
                Some(_) => return Err(failure),
                None => return Err(failure.during_write()),
            };
        }
    }

    /// The status and body of the answer. A failure is [`Failure::Lost`] if the request was not
    /// sent, and [`Failure::Unknown`] if it may have arrived.
    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Bytes), Failure> {
        self.exchange(request)
            .await
            .map(|(head, body)| (head.status, body))
    }

    /// The same, with the answer's headers.
    pub async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(hyper::http::response::Parts, Bytes), Failure> {
        let host = self.host(request.uri())?;
        let (connection, response) = self.start(&host, request).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|error| Failure::lost(root_cause(&*error)).during_write())?;
        host.idle.borrow_mut().push(connection);
        Ok((head, body.to_bytes()))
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// Answers with the number of the connection and the request's head, and closes after two.
    async fn serve(listener: TcpListener) {
        for number in 1.. {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            for fate in ["keep-alive", "close"] {
                let mut body = format!("{number} ");
                while !body.ends_with("\r\n\r\n") {
                    if stream.read_line(&mut body).await.unwrap() == 0 {
                        return;
                    }
                }
                let length = body.len();
                let answer = format!(
                    "HTTP/1.1 200 OK\r\nconnection: {fate}\r\ncontent-length: {length}\r\n\r\n{body}"
                );
                stream.write_all(answer.as_bytes()).await.unwrap();
            }
        }
    }

    #[tokio::test]
    async fn a_connection_is_used_again_until_the_server_closes_it() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap();
        tokio::spawn(serve(listener));
        let url = format!("http://user:secret@{host}");
        let client = HttpClient::new(&url.parse().unwrap(), None).unwrap();
        for (connection, given, sent) in
            [(1, "/a?b=c", "/a?b=c"), (1, "", "/"), (2, "?b=c", "/?b=c")]
        {
            assert_eq!(
                client.get(&format!("{url}{given}")).await.unwrap(),
                format!("{connection} GET {sent} HTTP/1.1\r\nhost: {host}\r\n\r\n")
            );
        }
    }
}
