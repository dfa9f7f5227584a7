//! Health, reflection, the token, TLS, shutdown and restart.

use std::future::pending;

use futures_util::stream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::harness::*;
use crate::lockd::table::Capacity;
use crate::lockd::{Options, ServeError, serve};

const SERVICE: &str = "lockbench.v1.LockService";

fn health_of(service: &str) -> HealthCheckRequest {
    let service = service.to_owned();
    HealthCheckRequest { service }
}

fn with_token(token: &str) -> Options {
    Options {
        token: Some(token.to_owned()),
        ..Options::default()
    }
}

fn with_tls(certificate: &str, key: &str) -> Options {
    Options {
        tls: Some(Identity::from_pem(certificate, key)),
        ..Options::default()
    }
}

/// The names that one version of the reflection service lists, or the status that it fails with.
macro_rules! list_services {
    ($version:ident, $server:expr) => {
        async {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest,
                server_reflection_response::MessageResponse,
            };
            let request = ServerReflectionRequest {
                host: String::new(),
                message_request: Some(MessageRequest::ListServices(String::new())),
            };
            let mut client = ServerReflectionClient::new(connect($server.address).await);
            let call = client.server_reflection_info(stream::iter([request]));
            let response = call.await?.into_inner().message().await?.unwrap();
            let Some(MessageResponse::ListServicesResponse(list)) = response.message_response
            else {
                panic!("not a list of services");
            };
            let names = list.service.into_iter().map(|service| service.name);
            Ok::<Vec<String>, tonic::Status>(names.collect())
        }
        .await
    };
}

#[tokio::test]
async fn a_connection_that_never_speaks_is_closed() {
    let server = TestServer::start().await;
    let mut silent = tokio::net::TcpStream::connect(server.address)
        .await
        .unwrap();
    let received = soon(tokio::io::AsyncReadExt::read_to_end(
        &mut silent,
        &mut Vec::new(),
    ))
    .await;
    assert!(received.is_ok(), "{received:?}");
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_service() {
    let server = TestServer::start().await;
    for names in [list_services!(v1, server), list_services!(v1alpha, server)] {
        assert!(names.unwrap().iter().any(|name| name == SERVICE));
    }
}

#[tokio::test]
async fn everything_but_health_needs_the_token() {
    let server = TestServer::start_with(with_token("secret"), Capacity::default()).await;
    let mut client = server.client().await;
    for (header, expected) in [
        (None, Code::Unauthenticated),
        (Some("secret"), Code::Unauthenticated),
        (Some("Bearer secre"), Code::Unauthenticated),
        (Some("Bearer secreT"), Code::Unauthenticated),
        (Some("Digest secret"), Code::Unauthenticated),
        (Some("Bearer secret"), Code::Ok),
        (Some("bearer secret"), Code::Ok),
    ] {
        let mut request = Request::new(try_once("a"));
        if let Some(header) = header {
            let metadata = request.metadata_mut();
            metadata.insert("authorization", header.parse().unwrap());
        }
        let refusal = client.acquire(request).await.err();
        let code = refusal.map_or(Code::Ok, |status| status.code());
        assert_eq!(code, expected, "{header:?}");
    }

    let status = client.stream(stream::empty()).await.unwrap_err();
    assert_eq!(status.code(), Code::Unauthenticated);
    for names in [list_services!(v1, server), list_services!(v1alpha, server)] {
        assert_eq!(names.unwrap_err().code(), Code::Unauthenticated);
    }
    let mut health = HealthClient::new(connect(server.address).await);
    for service in ["", SERVICE] {
        let reply = health.check(health_of(service)).await.unwrap();
        assert_eq!(reply.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn unusable_options_are_errors() {
    for token in ["", "two words", "line\n"] {
        let result = soon(serve(listen().await, with_token(token), pending())).await;
        assert!(matches!(result, Err(ServeError::Token)), "{token:?}");
    }
    let result = soon(serve(listen().await, with_tls("no", "pem"), pending())).await;
    assert!(matches!(result, Err(ServeError::Tls(_))));
}

#[tokio::test]
async fn tls_serves_only_those_who_speak_it() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let options = with_tls(&made.cert.pem(), &made.signing_key.serialize_pem());
    let server = TestServer::start_with(options, Capacity::default()).await;

    let plain = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
    let mut plain = TestClient::new(plain.connect_lazy());
    assert!(soon(plain.acquire(try_once("a"))).await.is_err());

    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(made.cert.pem()))
        .domain_name("localhost");
    let endpoint = Endpoint::from_shared(format!("https://{}", server.address)).unwrap();
    let mut client = TestClient::new(endpoint.tls_config(tls).unwrap().connect().await.unwrap());
    assert!(acquire(&mut client, try_once("a")).await.granted);
}

#[tokio::test]
async fn shutdown_ends_streams_waiters_and_watches_and_grants_nothing() {
    let server = TestServer::start().await;
    let mut stream = TestStream::open(&mut server.client().await).await;
    stream.hold("a").await;
    let waiter = server.waiter("a").await;
    let mut health = HealthClient::new(connect(server.address).await);
    let mut watch = health.watch(health_of("")).await.unwrap().into_inner();
    watch.message().await.unwrap();

    server.stop().await;
    let status = soon(stream.replies.message()).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    let status = soon(waiter).await.unwrap().unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    let last = soon(watch.message()).await.unwrap().unwrap();
    assert_eq!(last.status(), ServingStatus::NotServing);
    assert_eq!(soon(watch.message()).await.unwrap(), None);
}

#[tokio::test]
async fn a_restart_forgets_leases_but_fences_keep_rising() {
    let server = TestServer::start().await;
    let before = acquire(&mut server.client().await, try_once("a")).await;
    server.stop().await;

    let server = TestServer::start().await;
    let mut client = server.client().await;
    let after = acquire(&mut client, try_once("a")).await;
    assert!(after.fence > before.fence);
    assert!(!release(&mut client, before.lease_id).await);
}
