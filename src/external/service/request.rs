//! From an operation to its HTTP request.

use std::sync::LazyLock;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName};
use hyper::{Method, Request};
use regex::Regex;
use url::Url;

use super::options::Service;
use super::template::{Encoding, Lookup, Placeholder, Template, Values};
use crate::model::{Failure, Kind, Operation};
use crate::workload::{Refusal, Workload};

pub static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is fixed"));

pub struct RequestTemplate {
    method: Method,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
    body: Template,
}

/// The URL of some operation, to check it by.
pub fn sample_url(text: &str, workload: &Workload) -> Result<Url, String> {
    let operation = Operation::new(Kind::Debit, 1, &[0]);
    let values = Values {
        workload,
        operation: &operation,
        variables: &Default::default(),
        first_id: 0,
        port: 1,
    };
    let url = Template::parse(text, Encoding::Percent, None)?.render(&values);
    let url = VARIABLE.replace_all(&url, "x").into_owned();
    let unusable = |error: &dyn std::fmt::Display| {
        format!("it is no URL ({error}); write one like \"http://127.0.0.1:8080/buy/{{key}}\"")
    };
    url.parse::<hyper::Uri>()
        .map_err(|error| unusable(&error))?;
    Url::parse(&url).map_err(|error| unusable(&error))
}

/// The values of the variables that the requests name.
pub fn secrets(options: &Service) -> impl Iterator<Item = String> {
    let texts = options
        .headers
        .values()
        .chain([&options.url, &options.body, &options.read_back]);
    environment_secrets(texts)
}

pub fn environment_secrets<'a>(
    texts: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = String> {
    let names = texts.flat_map(|text| VARIABLE.captures_iter(text));
    names.flat_map(|name| std::env::var(&name[1]))
}

impl RequestTemplate {
    pub fn of_operations(options: &Service) -> Result<Self, Refusal> {
        Self::with_variables(options, None)
    }

    pub fn with_variables(options: &Service, lookup: Lookup<'_>) -> Result<Self, Refusal> {
        let is_type =
            |(name, _): &(&String, &String)| name.eq_ignore_ascii_case(CONTENT_TYPE.as_str());
        let given = options
            .headers
            .iter()
            .find(is_type)
            .map(|(_, value)| value.to_lowercase());
        let usual = match options.body.trim_start().as_bytes() {
            [b'{' | b'[', ..] => "application/json",
            [b'<', ..] => "application/xml",
            _ => "application/x-www-form-urlencoded",
        };
        let encoding = match given.as_deref().unwrap_or(usual) {
            json if json.contains("json") => Encoding::Json,
            xml if xml.contains("xml") => Encoding::Xml,
            _ => Encoding::Percent,
        };
        let mut request = Self::new(options.method()?, ("url", &options.url), options, lookup)?;
        request.body =
            Template::parse(&options.body, encoding, lookup).map_err(|why| ("body", why))?;
        if given.is_none() && !options.body.is_empty() {
            request.headers.push((CONTENT_TYPE, plain(usual)));
        }
        Ok(request)
    }

    pub fn of_read_back(options: &Service) -> Result<Self, Refusal> {
        Self::new(
            Method::GET,
            ("read_back", options.read_back.trim()),
            options,
            None,
        )
    }

    fn new(
        method: Method,
        (option, url): (&'static str, &str),
        options: &Service,
        lookup: Lookup<'_>,
    ) -> Result<Self, Refusal> {
        let in_header = if lookup.is_some() {
            Encoding::Verbatim
        } else {
            Encoding::Percent
        };
        let header = |(name, value): (&String, &String)| {
            let parsed = name
                .parse()
                .map_err(|_| format!("`{name}` cannot be a header's name"))?;
            if value.contains(char::is_control) {
                return Err(format!("the value of {name} must be one line"));
            }
            Ok((parsed, Template::parse(value, in_header, lookup)?))
        };
        let headers: Result<_, String> = options.headers.iter().map(header).collect();
        Ok(Self {
            method,
            url: Template::parse(url, Encoding::Percent, lookup).map_err(|why| (option, why))?,
            headers: headers.map_err(|why| ("headers", why))?,
            body: plain(""),
        })
    }

    /// Puts in the value of each `${NAME}`.
    pub fn with_environment(mut self) -> Result<Self, Refusal> {
        let fill = |template: &mut Template, encode: fn(&str) -> String| {
            template.map_text(|text| {
                VARIABLE
                    .captures_iter(text)
                    .try_fold(text.to_owned(), |filled, name| {
                        let value = std::env::var(&name[1]).map_err(|_| {
                            format!("the variable {} is not set; export it", &name[1])
                        })?;
                        Ok(filled.replace(&name[0], &encode(value.trim())))
                    })
            })
        };
        for (_, value) in &mut self.headers {
            fill(value, str::to_owned).map_err(|why| ("headers", why))?;
        }
        for (option, template) in [("url", &mut self.url), ("body", &mut self.body)] {
            let encode = template.encoding.within_text();
            fill(template, encode).map_err(|why| (option, why))?;
        }
        Ok(self)
    }

    pub fn has(&self, placeholder: Placeholder) -> bool {
        let headers = self.headers.iter().map(|(_, value)| value);
        headers
            .chain([&self.url, &self.body])
            .any(|template| template.has(placeholder))
    }

    pub fn build(&self, values: &Values<'_>) -> Result<Request<Full<Bytes>>, Failure> {
        let mut request = Request::builder()
            .method(&self.method)
            .uri(self.url.render(values));
        for (name, value) in &self.headers {
            let value = value.render(values);
            if value.contains(char::is_control) {
                return Err(Failure::fatal(format!(
                    "a value for the header {name} has a control character, so it was not sent; mend the data that it is drawn from"
                )));
            }
            request = request.header(name, value);
        }
        let body = self.body.render(values);
        // Some servers refuse a POST that does not say that it is empty.
        if body.is_empty() && !self.method.is_safe() {
            request = request.header(hyper::header::CONTENT_LENGTH, 0);
        }
        request
            .body(body.into())
            .map_err(|error| Failure::fatal(format!("cannot make the request: {error}")))
    }
}

fn plain(text: &str) -> Template {
    Template::parse(text, Encoding::Percent, None).expect("it has no placeholder")
}
