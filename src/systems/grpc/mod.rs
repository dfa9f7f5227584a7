//! lockbench's own lock server, as a system under test: `grpc-lock`.

mod lock;
mod service;
mod stream;

use std::io;
use std::path::PathBuf;
use std::process::Command;

use async_trait::async_trait;
use tonic::Request;
use tonic::metadata::{MetadataMap, MetadataValue};

pub use lock::GrpcLock;

use super::grpc_channel::{Target, classify};
use crate::backend::{Launch, SHORT_TIMEOUT, ServerInfo, System, within};
use crate::lockd::{FORGET_HEADER, VERSION_HEADER, proto::CallBatch};
use crate::model::Error;
use crate::process::{Recipe, free_port};

pub struct Grpc;

#[async_trait(?Send)]
impl System for Grpc {
    fn name(&self) -> &'static str {
        "grpc"
    }

    fn example_url(&self) -> &'static str {
        "http://host:port"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        std::env::current_exe()
            .map_err(|error| Error::Server(format!("cannot find lockbench's own program: {error}")))
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["lockbench"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut serve = Command::new(launch.program);
        serve
            .args(["serve", "--listen", &address, "--throw-away", "--state"])
            .arg(launch.folder.join("state"))
            .env_remove("LOCKBENCH_TOKEN");
        Ok(vec![Recipe::new(format!("http://{address}"), serve)])
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        Target::parse(url).map(drop)
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        let target = Target::new(url)?;
        let headers = greet(&target, MetadataMap::new()).await?;
        let version = headers
            .get(VERSION_HEADER)
            .and_then(|version| version.to_str().ok())
            .unwrap_or("unknown");
        Ok(ServerInfo {
            version: version.into(),
            tls: target.tls,
            ..ServerInfo::default()
        })
    }
}

/// Opens a stream with no calls, and returns the server's headers.
async fn greet(target: &Target, headers: MetadataMap) -> Result<MetadataMap, Error> {
    let mut request = Request::new(futures_util::stream::empty::<CallBatch>());
    *request.metadata_mut() = headers;
    let reply = within(SHORT_TIMEOUT, async {
        let mut service = service::connect(target).await?;
        service.stream(request).await.map_err(classify)
    });
    Ok(reply.await?.into_parts().0)
}

/// Call it before a trial's load. A throw-away server that a fault restarted would otherwise go on
/// waiting for the leases of the trial before. Any other server ignores it.
async fn forget_earlier_trials(target: &Target) -> Result<(), Error> {
    let mut headers = MetadataMap::new();
    headers.insert(FORGET_HEADER, MetadataValue::from_static("1"));
    greet(target, headers).await.map(drop)
}
