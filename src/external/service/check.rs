//! What is checked of a service's options before any server starts.

use super::options::{Service, Statuses};
use super::request::{RequestTemplate, sample_url};
use super::template::Placeholder;
use crate::address;
use crate::backend::StoreKind;
use crate::model::{Kind, holds_secret};
use crate::workload::{OperationSpec, Refusal, StrategySpec, Workload};

/// Reading back by URL takes a request for each key.
const MOST_KEYS_BY_URL: u32 = 100_000;

fn require(holds: bool, option: &'static str, message: impl Into<String>) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| (option, message.into()))
}

impl Service {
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

    pub fn validate(
        &self,
        spec: &StrategySpec,
        workload: &Workload,
        store: &dyn StoreKind,
    ) -> Result<(), Refusal> {
        require(
            !self.url.is_empty(),
            "url",
            "http needs one, like \"http://127.0.0.1:{port}/buy/{key}?n={amount}\"",
        )?;
        require(
            !self.read_back.is_empty() || !workload.check.is_empty(),
            "read_back",
            "the audit needs the service's data; give a query like \"SELECT id, stock FROM products\", or a URL with {key}, or add a [check.NAME]",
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
        self.check_secrets()?;
        self.check_statuses()?;
        self.check_keys(workload)?;
        let cure = "a query needs the service's database as the store; set store.kind = \"mysql\" or \"postgres\", or give a URL";
        require(
            self.reads_back_by_url() || store.takes_sql(),
            "read_back",
            cure,
        )
    }

    /// The options are saved with the result, and shown on its page.
    fn check_secrets(&self) -> Result<(), Refusal> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| ("headers", format!("{name} = {value:?}")));
        let others = self
            .urls()
            .chain([("body", &self.body[..])])
            .map(|(option, text)| (option, text.into()));
        for (option, text) in headers.chain(others) {
            let cure = "a password or token in it would be saved with the result; take it from the environment, like \"Bearer ${TOKEN}\" or \"?api_key=${KEY}\"";
            require(!holds_secret(&text), option, cure)?;
        }
        Ok(())
    }

    fn check_statuses(&self) -> Result<(), Refusal> {
        let Statuses {
            committed,
            rejected,
            ..
        } = &self.status;
        let all = [committed, rejected, self.status.retry()].concat();
        for (place, status) in all.iter().enumerate() {
            require(
                (200..600).contains(status),
                "status",
                format!("{status} is not a status from 200 to 599"),
            )?;
            let twice = format!(
                "{status} has two meanings; rejected is [409] and retry is [429] unless you list them too"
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
        check_operations(&request, workload)?;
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

/// The audit counts on what each operation is meant to do, so the request must say that.
fn check_operations(request: &RequestTemplate, workload: &Workload) -> Result<(), Refusal> {
    let is_named = request.has(Placeholder::Operation);
    let shape = |operation: &OperationSpec| {
        let steps = operation.steps().into_iter();
        Vec::from_iter(steps.map(|step| (workload.table_of(&step).0, step.kind)))
    };
    let (first_name, first) = workload.operation.first().expect("there is an operation");
    for (name, operation) in &workload.operation {
        require(
            is_named || shape(operation) == shape(first),
            "url",
            format!(
                "{first_name} and {name} do different things, but would be the same request; add {{operation}}"
            ),
        )?;
        let of_trace = workload.trace().and_then(|trace| trace.amounts());
        let mut places = 0..0;
        for (index, (step, [_, most])) in workload.steps_of(operation).into_iter().enumerate() {
            places = places.end..places.end + most as usize;
            let is_replayed =
                of_trace.is_some() && workload.replaying_step(operation) == Some(index);
            let [low, high] = step.amount().bounds();
            let varies = is_replayed
                || low < high
                || (!is_named && first.steps()[index].amount() != step.amount());
            let mut told = places
                .clone()
                .map(|place| request.has(Placeholder::Amount(place)));
            // Each row of a trace has an amount of its own.
            let is_told = if is_replayed {
                told.all(|is_told| is_told)
            } else {
                told.any(|is_told| is_told)
            };
            let number = if places.start == 0 {
                String::new()
            } else {
                (places.start + 1).to_string()
            };
            require(
                step.kind == Kind::Read || !varies || is_told || request.has(Placeholder::Amounts),
                "url",
                format!(
                    "the amounts differ, but the request does not name them; add {{amount{number}}} or {{amounts}}"
                ),
            )?;
        }
    }
    Ok(())
}

fn check_url(text: &str, spec: &StrategySpec, workload: &Workload) -> Result<(), String> {
    let url = sample_url(text, workload)?;
    let refusal = if !["http", "https"].contains(&url.scheme()) {
        "it must start with http:// or https://"
    } else if !url.username().is_empty() || url.password().is_some() {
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
