//! The bearer token.

use std::sync::Arc;

use subtle::ConstantTimeEq;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use super::ServeError;

const SCHEME: &[u8] = b"Bearer ";

/// Lets a call through if it bears the token, or if there is none.
#[derive(Clone)]
pub(super) struct TokenCheck {
    token: Option<Arc<str>>,
}

impl TokenCheck {
    pub fn new(token: Option<String>) -> Result<Self, ServeError> {
        if let Some(token) = &token
            && (token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(ServeError::Token);
        }
        let token = token.map(Arc::from);
        Ok(Self { token })
    }
}

impl Interceptor for TokenCheck {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(token) = &self.token else {
            return Ok(request);
        };
        let header = request.metadata().get("authorization");
        match header.and_then(|header| header.as_bytes().split_at_checked(SCHEME.len())) {
            Some((scheme, offered)) if scheme.eq_ignore_ascii_case(SCHEME) => {
                if offered.ct_eq(token.as_bytes()).into() {
                    Ok(request)
                } else {
                    Err(Status::unauthenticated("the token is wrong"))
                }
            }
            _ => Err(Status::unauthenticated(
                "this server needs the header `authorization: Bearer <token>`",
            )),
        }
    }
}
