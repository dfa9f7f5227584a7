//! Connecting to a gRPC server, and what its statuses mean.

use std::error::Error as _;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

use crate::address;
use crate::address::trust;
use crate::model::{Error, Failure};

pub struct Target {
    endpoint: Endpoint,
    pub tls: bool,
    pub user: String,
    pub password: Option<String>,
}

impl Target {
    pub fn new(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(Error::Input)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let url = address::parse_as(text, &["http", "https"], "http://host:port")?;
        let tls = url.scheme() == "https";
        let files = if tls { &trust::FILES[..] } else { &[] };
        address::allow_only(&url, &[files, &["token"]].concat())?;
        let mut endpoint = Endpoint::from_shared(url.origin().ascii_serialization())
            .map_err(|error| error.to_string())?;
        if tls {
            let authorities = Certificate::from_pem(trust::authorities(&url)?);
            let mut config = ClientTlsConfig::new()
                .domain_name(address::host(&url))
                .ca_certificate(authorities);
            if let Some(own) = trust::identity(&url)? {
                config = config.identity(Identity::from_pem(own.certificate, own.key));
            }
            endpoint = endpoint
                .tls_config(config)
                .map_err(|error| with_causes(&error))?;
        }
        let password = url
            .password()
            .map(address::decoded)
            .or_else(|| address::parameter(&url, &["token"]));
        Ok(Self {
            endpoint,
            tls,
            user: address::decoded(url.username()),
            password,
        })
    }

    pub async fn connect(&self) -> Result<Channel, Failure> {
        self.endpoint
            .connect()
            .await
            .map_err(|error| Failure::lost(with_causes(&error)))
    }
}

/// tonic's own message is just "transport error".
fn with_causes(error: &tonic::transport::Error) -> String {
    let deepest = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}

pub fn classify(status: Status) -> Failure {
    let described = format!("{:?}: {}", status.code(), status.message());
    match status.code() {
        Code::Unavailable
        | Code::Unknown
        | Code::Cancelled
        | Code::Internal
        | Code::Aborted
        | Code::DeadlineExceeded => Failure::lost(described),
        _ => Failure::fatal(described),
    }
}

/// Adds a header that proves who calls, if there is one.
#[derive(Clone, PartialEq)]
pub struct Credential(Option<(&'static str, AsciiMetadataValue)>);

impl Credential {
    pub fn new(header: &'static str, value: Option<String>) -> Result<Self, Failure> {
        let value = value
            .map(|value| value.parse())
            .transpose()
            .map_err(|_| Failure::fatal("a token must be printable ASCII"))?;
        Ok(Self(value.map(|value| (header, value))))
    }
}

impl Interceptor for Credential {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some((header, value)) = &self.0 {
            request.metadata_mut().insert(*header, value.clone());
        }
        Ok(request)
    }
}
