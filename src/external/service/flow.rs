//! One operation's requests, with its cookies and the values that it captures.

use std::rc::Rc;
use std::sync::Arc;

use hyper::body::Bytes;
use hyper::header::{COOKIE, HeaderMap, SET_COOKIE};
use indexmap::IndexMap;
use regex::Regex;

use super::options::Service;
use super::request::{RequestTemplate, sample_url};
use super::template::Values;
use crate::address::http::HttpClient;
use crate::backend::Setup;
use crate::model::{Error, ErrorReply, Failure, Operation, private_message};
use crate::script::{Slot, Value, Variables};
use crate::workload::{CaptureSpec, Meaning, Refusal, RequestSpec, Workload};

const ORIGIN: &str = "http://127.0.0.1:{port}";
const NOT_IN_URL: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`');

pub struct Request {
    pub spec: RequestSpec,
    pub title: String,
    template: RequestTemplate,
    captures: Vec<(Slot, CaptureSpec, Option<Regex>)>,
}

/// The requests of each operation, and one thread's connections to the service.
pub struct Requests {
    pub all: Vec<Vec<Request>>,
    http: HttpClient,
    setup: Arc<Setup>,
}

fn template(
    spec: &RequestSpec,
    class: usize,
    workload: &Workload,
) -> Result<RequestTemplate, Refusal> {
    let options = Service {
        // As a browser would, for a path that is typed with spaces or accents.
        url: ORIGIN.to_owned()
            + &percent_encoding::utf8_percent_encode(&spec.url, NOT_IN_URL).to_string(),
        method: spec.method(),
        body: spec.body.clone(),
        headers: spec.headers.clone(),
        ..Service::default()
    };
    RequestTemplate::with_variables(
        &options,
        Some(&|name| workload.compiled.placeholder(class, name)),
    )
}

/// Refuses a request that cannot be made, with the path of its field.
pub fn check_requests(workload: &Workload) -> Result<(), (Vec<String>, String)> {
    for (class, (name, operation)) in workload.operation.iter().enumerate() {
        for (place, spec) in operation.request.iter().enumerate() {
            let path = |field: &str| {
                ["operation", name, "request", &place.to_string(), field]
                    .map(String::from)
                    .into()
            };
            template(spec, class, workload).map_err(|(field, why)| (path(field), why))?;
        }
    }
    Ok(())
}

impl Requests {
    pub fn new(setup: &Arc<Setup>) -> Result<Rc<Self>, Error> {
        let (workload, mut all) = (&setup.workload, Vec::new());
        for (class, (name, operation)) in workload.operation.iter().enumerate() {
            let request = |spec: &RequestSpec| {
                let template =
                    template(spec, class, workload).and_then(RequestTemplate::with_environment);
                let capture = |(target, capture): (&String, &CaptureSpec)| {
                    let pattern = if let CaptureSpec::Regex(pattern) = capture {
                        Regex::new(pattern).ok()
                    } else {
                        None
                    };
                    Some((
                        workload.compiled.names.find(target)?,
                        capture.clone(),
                        pattern,
                    ))
                };
                Ok(Request {
                    template: template.map_err(|(field, why)| {
                        Error::Input(format!("operation.{name}.request.{field}: {why}"))
                    })?,
                    captures: spec.capture.iter().filter_map(capture).collect(),
                    title: spec.title(),
                    spec: spec.clone(),
                })
            };
            all.push(
                operation
                    .request
                    .iter()
                    .map(request)
                    .collect::<Result<_, Error>>()?,
            );
        }
        let http = HttpClient::new(&sample_url(ORIGIN, workload).map_err(Error::Input)?, None)?;
        Ok(Rc::new(Self {
            all,
            http,
            setup: setup.clone(),
        }))
    }
}

pub struct Response {
    pub status: u16,
    pub meaning: Meaning,
    /// What the answer lacks, of the values that are to be captured.
    pub lack: Option<String>,
    body: Bytes,
}

impl Response {
    /// The start of the body, marked as the user's data.
    pub fn excerpt(&self) -> String {
        let text = String::from_utf8_lossy(&self.body[..self.body.len().min(2_000)]);
        let words = Vec::from_iter(
            text.split(|character: char| character.is_whitespace() || character.is_control())
                .filter(|word| !word.is_empty()),
        );
        private_message(&format!(
            "{:.300}",
            crate::model::mask_secrets(&words.join(" "))
        ))
    }

    /// `place` is that of its request.
    pub fn error(&self, place: usize) -> ErrorReply {
        let lack = self.lack.as_ref().map(|lack| format!(", but {lack}"));
        ErrorReply {
            code: self.status.to_string(),
            message: format!(
                "the service answered {}{}",
                self.status,
                lack.unwrap_or_default()
            ),
            line: Some(place as u32 + 1),
        }
    }
}

pub struct Flow {
    pub requests: Rc<Requests>,
    pub operation: Operation,
    pub variables: Variables,
    cookies: IndexMap<String, String>,
}

impl Flow {
    pub fn new(requests: &Rc<Requests>) -> Self {
        let (operation, variables, cookies) = Default::default();
        Self {
            requests: requests.clone(),
            operation,
            variables,
            cookies,
        }
    }

    pub fn begin(&mut self, operation: &Operation, client: u32) {
        let setup = &self.requests.setup;
        setup.workload.compiled.start(
            operation,
            client,
            setup.first_id,
            &setup.layout.tables,
            &mut self.variables,
        );
        self.operation.clone_from(operation);
        self.cookies.clear();
    }

    /// A failure is [`Failure::Lost`] if the request was not sent.
    pub async fn send(&mut self, place: usize, port: u16) -> Result<Response, Failure> {
        let requests = self.requests.clone();
        let (request, setup) = (&requests.all[self.operation.class][place], &requests.setup);
        let values = Values {
            workload: &setup.workload,
            operation: &self.operation,
            variables: &self.variables,
            first_id: setup.first_id,
            port,
        };
        let mut built = request.template.build(&values)?;
        self.add_cookies(built.headers_mut());
        let (head, body) = requests.http.exchange(built).await?;
        self.keep_cookies(&head.headers);
        let status = head.status.as_u16();
        let mut response = Response {
            status,
            meaning: request.spec.meaning(status),
            lack: None,
            body,
        };
        for (slot, capture, pattern) in request
            .captures
            .iter()
            .filter(|_| request.spec.meaning(status) == Meaning::Accepted)
        {
            match self.capture(capture, pattern.as_ref(), &head.headers, &response.body) {
                Some(value) => self.variables.set(*slot, value),
                None => {
                    let name = setup.workload.compiled.names.name(*slot);
                    (response.meaning, response.lack) = (
                        Meaning::Unknown,
                        Some(format!("`capture` found no value for `{name}` in that")),
                    );
                }
            }
        }
        Ok(response)
    }

    fn add_cookies(&self, headers: &mut HeaderMap) {
        if self.cookies.is_empty() {
            return;
        }
        let written = headers
            .get(COOKIE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        let mut all = IndexMap::<_, _>::from_iter(
            written
                .split(';')
                .filter_map(|pair| pair.trim().split_once('=')),
        );
        all.extend(
            self.cookies
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        if let Ok(value) = Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={value}")))
            .join("; ")
            .parse()
        {
            headers.insert(COOKIE, value);
        }
    }

    /// There is one host, and an operation is short, so a cookie's scope and lifetime are not kept.
    fn keep_cookies(&mut self, headers: &HeaderMap) {
        for line in headers
            .get_all(SET_COOKIE)
            .iter()
            .flat_map(|value| value.to_str())
        {
            let mut parts = line.split(';').map(str::trim);
            let Some((name, value)) = parts.next().and_then(|pair| pair.split_once('=')) else {
                continue;
            };
            match value.is_empty() || parts.any(|part| part.eq_ignore_ascii_case("max-age=0")) {
                true => self.cookies.shift_remove(name),
                false => self.cookies.insert(name.into(), value.into()),
            };
        }
    }

    fn capture(
        &self,
        capture: &CaptureSpec,
        pattern: Option<&Regex>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<Value> {
        let text = |text: &str| Value::Text(text.into());
        Some(match capture {
            CaptureSpec::Header(name) => text(headers.get(name)?.to_str().ok()?),
            CaptureSpec::Cookie(name) => text(self.cookies.get(name)?),
            CaptureSpec::Regex(_) => {
                let body = String::from_utf8_lossy(body);
                let found = pattern?.captures(&body)?;
                text(found.get(1).or(found.get(0))?.as_str())
            }
            CaptureSpec::Json(pointer) => match serde_json::from_slice::<serde_json::Value>(body)
                .ok()?
                .pointer(pointer)?
            {
                serde_json::Value::Null => Value::Null,
                serde_json::Value::Bool(truth) => Value::Bool(*truth),
                serde_json::Value::Number(number) => number
                    .as_i64()
                    .map_or_else(|| Value::of_number(&number.to_string()), Value::Int),
                serde_json::Value::String(string) => text(string),
                other => text(&other.to_string()),
            },
        })
    }
}
