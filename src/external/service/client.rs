//! One client of a service. Each attempt is one request.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::StatusCode;
use hyper::body::Bytes;

use super::instances::Instances;
use super::options::{Service, Statuses};
use super::request::{RequestTemplate, sample_url};
use super::template::Values;
use crate::address::http::HttpClient;
use crate::backend::Setup;
use crate::clock::Link;
use crate::engine::{Attempt, SubjectClient};
use crate::model::{
    Decision, Error, ErrorReply, Exclusion, Failure, Kind, Operation, Outcome, Reason,
};
use crate::workload::Refusal;

/// Sends one kind of request to the instances in turn, over connections that it keeps alive.
pub struct Caller {
    setup: Arc<Setup>,
    http: HttpClient,
    template: RequestTemplate,
    sent: Cell<usize>,
}

impl Caller {
    /// `url` is the option that `template` was made from.
    pub fn new(
        setup: &Arc<Setup>,
        url: &str,
        template: Result<RequestTemplate, Refusal>,
    ) -> Result<Self, Error> {
        let options: Service = setup.spec.own.get();
        let mut url = sample_url(url.trim(), &setup.workload).map_err(Error::Input)?;
        url.set_query(None);
        if !options.ca.is_empty() {
            let file = setup.workload.folder.join(&options.ca);
            url.query_pairs_mut()
                .append_pair("ca", &file.to_string_lossy());
        }
        let template = template.and_then(RequestTemplate::with_environment);
        Ok(Self {
            setup: setup.clone(),
            http: HttpClient::new(&url, None)?,
            template: template.map_err(|(option, why)| Error::Input(format!("{option}: {why}")))?,
            sent: Cell::new(0),
        })
    }

    pub async fn send(&self, operation: &Operation) -> Result<(StatusCode, Bytes), Failure> {
        let turn = self.sent.replace(self.sent.get() + 1);
        let ports = self.setup.ports.get().filter(|ports| !ports.is_empty());
        let values = Values {
            workload: &self.setup.workload,
            operation,
            variables: &Default::default(),
            first_id: self.setup.first_id,
            port: ports.map_or(0, |ports| ports[turn % ports.len()]),
        };
        self.http.send(self.template.build(&values)?).await
    }
}

pub struct ServiceClient {
    pub caller: Rc<Caller>,
    pub instances: Arc<Instances>,
    pub statuses: Statuses,
    pub link: Link,
}

impl ServiceClient {
    async fn request(&self, operation: &Operation) -> Result<Decision, Failure> {
        let answered = self
            .link
            .call(async { Ok(self.caller.send(operation).await) })
            .await;
        let answer = answered.map_err(|silence| {
            self.instances.was_silent.store(true, Relaxed);
            silence.during_write()
        })?;
        if matches!(answer, Err(Failure::Lost(_))) {
            self.instances.check_running().map_err(Failure::fatal)?;
        }
        let (status, _) = answer?;
        self.instances.has_answered.store(true, Relaxed);
        let is_among = |statuses: &[u16]| statuses.contains(&status.as_u16());
        if is_among(&self.statuses.committed) {
            Ok(Decision::Committed)
        } else if is_among(&self.statuses.rejected) {
            Ok(Decision::Rejected)
        } else if is_among(self.statuses.retry()) {
            Err(Failure::Retry(Reason::Busy))
        } else if status == StatusCode::SERVICE_UNAVAILABLE && self.statuses.retry.is_none() {
            // A gateway may answer it after the write.
            Err(Failure::Resend)
        } else {
            Err(Failure::Unclear(Box::new(ErrorReply {
                code: status.as_str().into(),
                message: format!("the service answered {status}"),
                line: None,
            })))
        }
    }
}

impl SubjectClient for ServiceClient {
    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure> {
        attempt.entered(Exclusion::Never);
        if attempt.operation().kind != Kind::Read {
            attempt.writing();
            let answer = self.request(attempt.operation()).await;
            return attempt.wrote(answer);
        }
        let answer = self.request(attempt.operation()).await;
        attempt.acquired();
        answer.map(|decision| match decision {
            Decision::Committed => Outcome::Committed,
            Decision::Rejected => Outcome::Rejected,
        })
    }
}
