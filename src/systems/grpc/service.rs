//! The generated client of the lock server, with its token.

use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

use crate::lockd::proto::lock_service_client::LockServiceClient;
use crate::model::Failure;
use crate::systems::grpc_channel::{Credential, Target};

pub type Service = LockServiceClient<InterceptedService<Channel, Credential>>;

pub async fn connect(target: &Target) -> Result<Service, Failure> {
    let credential = Credential::new(
        "authorization",
        target
            .password
            .as_ref()
            .map(|token| format!("Bearer {token}")),
    )?;
    Ok(LockServiceClient::with_interceptor(
        target.connect().await?,
        credential,
    ))
}
