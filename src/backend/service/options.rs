//! The options of `http`, and what is checked of them before any server starts.

use hyper::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::{RequestTemplate, sample_url};
use super::template::Placeholder;
use crate::backend::address;
use crate::workload::{Count, OperationSpec, StrategySpec, Workload};

/// Reading back by URL takes a request for each key.
const MOST_KEYS_BY_URL: u32 = 100_000;
const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
];

/// An option's name, and what is wrong with it.
pub type Refusal = (&'static str, String);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// For `http`: where each operation goes, with {key}, {key2}, {keys}, {amount}, {amounts}, {id},
    /// {operation} and {port}.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// For `http`: the request's method.
    pub method: String,
    /// For `http`: the request's body, with the same placeholders as `url`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// For `http`: further headers. ${NAME} in a value is read from the environment, and not saved.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub headers: IndexMap<String, String>,
    /// For `http`: what each status means. Any other leaves the outcome unknown.
    pub status: Statuses,
    /// For `http`: a query for each key and its value, or a URL with {key} that answers with the value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub read_back: String,
    /// For `http`: a PEM file of the authorities to trust, in place of the system's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Statuses {
    pub committed: Vec<u16>,
    pub rejected: Vec<u16>,
    /// Nothing was written, and the request may be sent again.
    pub retry: Vec<u16>,
}

impl Default for Statuses {
    fn default() -> Self {
        Self {
            committed: vec![200],
            rejected: vec![409],
            retry: vec![429, 503],
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            url: String::new(),
            method: "POST".into(),
            body: String::new(),
            headers: IndexMap::new(),
            status: Statuses::default(),
            read_back: String::new(),
            ca: String::new(),
        }
    }
}

fn require(holds: bool, option: &'static str, message: impl Into<String>) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| (option, message.into()))
}

impl Options {
    pub fn reads_back_by_url(&self) -> bool {
        self.read_back
            .trim_start()
            .to_lowercase()
            .starts_with("http")
    }

    pub fn method(&self) -> Result<Method, Refusal> {
        let method = self.method.to_uppercase().parse();
        method.map_err(|_| ("method", "write one like \"POST\"".into()))
    }

    /// Each option that holds a URL.
    fn urls(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let read_back = self
            .reads_back_by_url()
            .then_some(("read_back", self.read_back.as_str()));
        [("url", self.url.as_str())].into_iter().chain(read_back)
    }

    /// The hosts that get requests and are not on loopback.
    pub fn remote_origins(&self, workload: &Workload) -> Vec<String> {
        let urls = self.urls().flat_map(|(_, url)| sample_url(url, workload));
        let remote = urls.filter(|url| !address::is_loopback_host(address::host(url)));
        remote
            .map(|url| url.origin().ascii_serialization())
            .collect()
    }

    pub fn validate(&self, spec: &StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        require(
            !self.url.is_empty(),
            "url",
            "http needs one, like \"http://127.0.0.1:{port}/buy/{key}?n={amount}\"",
        )?;
        require(
            !self.read_back.is_empty(),
            "read_back",
            "the audit needs the service's data; give a query like \"SELECT id, stock FROM products\", or a URL with {key}",
        )?;
        for (option, url) in self.urls() {
            check_url(url, spec, workload).map_err(|why| (option, why))?;
        }
        require(
            spec.instances.unwrap_or(1) == 1 || self.url.contains("{port}"),
            "instances",
            "the requests can go round them only if the url has {port}",
        )?;
        require(
            workload
                .operation
                .values()
                .all(|operation| operation.every.is_none()),
            "use",
            "a service cannot be given a job's ticks; test the job's lock with an adapter",
        )?;
        self.check_headers()?;
        self.check_statuses()?;
        self.check_keys(workload)
    }

    fn check_headers(&self) -> Result<(), Refusal> {
        for (name, value) in &self.headers {
            let is_secret = SECRET_HEADERS.contains(&name.to_lowercase().as_str());
            let cure = format!(
                "{name} would be saved with the result; take it from the environment, like \"Bearer ${{TOKEN}}\""
            );
            require(!is_secret || value.contains("${"), "headers", cure)?;
        }
        Ok(())
    }

    fn check_statuses(&self) -> Result<(), Refusal> {
        let Statuses {
            committed,
            rejected,
            retry,
        } = &self.status;
        let all = [&committed[..], rejected, retry].concat();
        for (place, status) in all.iter().enumerate() {
            require(
                (200..600).contains(status),
                "status",
                format!("{status} is not a status from 200 to 599"),
            )?;
            let twice = format!(
                "{status} has two meanings; rejected is [409] and retry is [429, 503] unless you list them too"
            );
            require(!all[..place].contains(status), "status", twice)?;
        }
        Ok(())
    }

    /// The audit counts on every key of an operation, so the service must be told them all.
    fn check_keys(&self, workload: &Workload) -> Result<(), Refusal> {
        let request = RequestTemplate::of_operations(self)?;
        let is_told = |place: &usize| {
            workload.key_count() == 1
                || request.has(Placeholder::Keys)
                || request.has(Placeholder::Key(*place))
        };
        if let Some(place) = (0..workload.widest() as usize).find(|place| !is_told(place)) {
            let name = if place == 0 {
                "key".into()
            } else {
                format!("key{}", place + 1)
            };
            return Err((
                "url",
                format!(
                    "the request does not name all keys of an operation; add {{{name}}} or {{keys}}"
                ),
            ));
        }
        let mut steps = workload.operation.values().flat_map(OperationSpec::steps);
        let amounts_vary = workload
            .trace()
            .is_some_and(|trace| trace.amounts().is_some())
            || steps.any(|step| matches!(step.amount(), Count::Between([low, high]) if low < high));
        let mut amounts = (0..workload.widest() as usize)
            .map(Placeholder::Amount)
            .chain([Placeholder::Amounts]);
        require(
            !amounts_vary || amounts.any(|amount| request.has(amount)),
            "url",
            "the amounts differ, but the request does not name them; add {amount} or {amounts}",
        )?;
        if self.reads_back_by_url() {
            require(
                workload.table.len() < 2,
                "read_back",
                "several tables need a query, for each table's name, key and value",
            )?;
            let names_key = RequestTemplate::of_read_back(self)?.has(Placeholder::Key(0));
            require(
                names_key || workload.key_count() == 1,
                "read_back",
                "a URL needs {key}",
            )?;
            let too_many = format!(
                "a URL reads at most {MOST_KEYS_BY_URL} keys; lower keys.count, or give a query"
            );
            require(
                workload.key_count() <= MOST_KEYS_BY_URL,
                "read_back",
                too_many,
            )?;
        }
        Ok(())
    }
}

fn check_url(text: &str, spec: &StrategySpec, workload: &Workload) -> Result<(), String> {
    let url = sample_url(text, workload)?;
    let refusal = if !["http", "https"].contains(&url.scheme()) {
        "it must start with http:// or https://"
    } else if !url.username().is_empty() || crate::model::redact(text) != text {
        "a password or token in it would be saved; send it in a header, like \"Bearer ${TOKEN}\""
    } else if host_has_placeholder(text) {
        "its host must be fixed; only {port} may stand before the path"
    } else if text.contains("{port}") && spec.command.is_empty() {
        "{port} is the port of a `command`; add one, or write the number"
    } else {
        return Ok(());
    };
    Err(refusal.into())
}

fn host_has_placeholder(url: &str) -> bool {
    let authority = url.split(['/', '?']).nth(2).unwrap_or_default();
    authority.replace(":{port}", "").contains('{')
}
