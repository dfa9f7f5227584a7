//! What a workload with a `[service]` must satisfy.

use super::request::placeholders;
use super::{
    CaptureSpec, Problem, RequestSpec, SchemaEntry, ServiceSpec, StrategySpec, Workload, ensure,
    suggestion,
};
use crate::model::{holds_secret, redact, regex};

const MOST_REQUESTS: usize = 100;
const PARTS: [&str; 6] = ["", ".host", ".port", ".database", ".user", ".password"];

pub fn check_requests(workload: &Workload) -> Result<(), Problem> {
    let has_requests = workload.has_requests();
    let example = "command = [\"gunicorn\", \"-b\", \"127.0.0.1:{port}\", \"wsgi\"]";
    let has_command = workload
        .service
        .as_ref()
        .is_some_and(|service| !service.command().is_empty());
    ensure(
        has_command || !has_requests,
        &["service"],
        format!("requests need your application; add [service] with its {example}"),
    )?;
    let no_requests =
        "no operation has requests; add [[operation.NAME.request]] with a url, or remove this";
    ensure(
        workload.service.is_none() || has_requests,
        &["service"],
        no_requests,
    )?;
    workload
        .service
        .iter()
        .try_for_each(|service| check_service(service, &["service"], workload))?;
    for (label, spec) in workload
        .strategy
        .iter()
        .filter(|(_, spec)| spec.service.is_some())
    {
        let path = ["strategy", label, "service"];
        let service = workload
            .service_of(spec)
            .ok_or_else(|| Problem::at(&path, no_requests))?;
        check_service(&service, &path, workload)?;
    }
    for entry in workload.store.schema() {
        if let SchemaEntry::Command { command, .. } = entry {
            check_command(command, &["store", "schema"], &[])?;
        }
    }
    for (name, operation) in &workload.operation {
        let path = ["operation", name, "request"];
        ensure(
            operation.request.is_empty() != has_requests,
            &path[..2],
            "a workload's operations all have requests, or none has; give this one a request too",
        )?;
        ensure(
            operation.request.len() <= MOST_REQUESTS,
            &path,
            format!("the limit is {MOST_REQUESTS} requests"),
        )?;
        ensure(
            operation.script.is_none() || !has_requests,
            &["operation", name, "script"],
            "the requests say what the operation does; remove this",
        )?;
        for (place, request) in operation.request.iter().enumerate() {
            check_request(request, &[&path[..], &[&place.to_string()]].concat())?;
        }
    }
    Ok(())
}

fn check_placeholders(text: &str, path: &[&str], known: &[String]) -> Result<(), Problem> {
    match placeholders(text).find(|name| !known.iter().any(|known| known == name)) {
        Some(name) if name.starts_with("redis") && !known.iter().any(|known| known == "redis") => {
            Err(Problem::at(
                path,
                format!("{{{name}}} is only for `env`, and needs servers = [\"redis\"]"),
            ))
        }
        Some(name) => Err(Problem::at(
            path,
            format!(
                "unknown placeholder {{{name}}}; {}",
                suggestion(name, known)
            ),
        )),
        None => Ok(()),
    }
}

fn check_command(command: &[String], path: &[&str], known: &[String]) -> Result<(), Problem> {
    ensure(
        !command.is_empty(),
        path,
        "it needs a program, and its arguments",
    )?;
    for word in command {
        ensure(
            redact(word) == *word,
            path,
            "a password in it would be saved with the result; let the program read it from the environment",
        )?;
        let is_address =
            |name: &str| ["store", "redis"].contains(&name.split('.').next().unwrap_or(name));
        ensure(
            !placeholders(word).any(is_address),
            path,
            "a command line is open to all users, so a server's address goes in service.env; move it there",
        )?;
        ensure(
            !known.is_empty() || !word.contains("{port}"),
            path,
            "only the service has a {port}; remove it",
        )?;
    }
    Ok(())
}

fn check_service(service: &ServiceSpec, path: &[&str], workload: &Workload) -> Result<(), Problem> {
    let field = |name| [path, &[name]].concat();
    let mut known = vec!["port".to_owned()];
    check_command(service.command(), &field("command"), &known)?;
    let most = StrategySpec::MOST_INSTANCES;
    ensure(
        (1..=most).contains(&service.instances()),
        &field("instances"),
        format!("must be from 1 to {most}"),
    )?;
    let is_relayed = |name: &String| {
        name.eq_ignore_ascii_case("redis") || name.eq_ignore_ascii_case(&workload.store.kind)
    };
    ensure(
        service.servers().iter().all(is_relayed),
        &field("servers"),
        "beside the store, the relay speaks only Redis; write [\"redis\"]",
    )?;
    let servers = ["store"]
        .into_iter()
        .chain(service.needs_redis().then_some("redis"));
    known.extend(servers.flat_map(|server| PARTS.map(|part| format!("{server}{part}"))));
    let secret_name = regex!("(?i)passw|secret|token|api_?key");
    for (name, value) in service.env.iter().flatten() {
        let path = [path, &["env", name]].concat();
        ensure(
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'),
            &path,
            "it cannot be the name or the value of a variable",
        )?;
        check_placeholders(value, &path, &known)?;
        let is_secret = secret_name.is_match(name) || redact(value) != *value;
        let cure = "a password or token in it would be saved with the result; export it, as the service inherits your environment, or write \"${NAME}\"";
        ensure(
            !is_secret || value.is_empty() || value.contains('{'),
            &path,
            cure,
        )?;
    }
    Ok(())
}

fn check_request(request: &RequestSpec, path: &[&str]) -> Result<(), Problem> {
    let field = |name| [path, &[name]].concat();
    ensure(
        request.url.starts_with('/'),
        &field("url"),
        "lockbench starts the service and knows its address; write only the path, like \"/checkout\"",
    )?;
    // In "sessionid={buyer.session}", only the cookie's name is written out.
    let is_drawn_cookie = |name: &str, value: &str| {
        name.eq_ignore_ascii_case("cookie")
            && value
                .split(';')
                .all(|pair| pair.contains("={") || pair.contains("=${"))
    };
    let headers = request
        .headers
        .iter()
        .filter(|(name, value)| !is_drawn_cookie(name, value))
        .map(|(name, value)| ("headers", format!("{name} = {value:?}")));
    for (name, text) in
        headers.chain([("url", request.url.clone()), ("body", request.body.clone())])
    {
        let cure = "a password or token in it would be saved with the result; draw it from your data, or take it from the environment, like \"Bearer ${TOKEN}\"";
        ensure(!holds_secret(&text), &field(name), cure)?;
    }
    let name_pattern = regex!(r"^\w+$");
    for (name, capture) in &request.capture {
        let path = [path, &["capture", name]].concat();
        ensure(
            name_pattern.is_match(name),
            &path,
            "a name has only letters, digits and _",
        )?;
        match capture {
            CaptureSpec::Json(pointer) => ensure(
                pointer.is_empty() || pointer.starts_with('/'),
                &path,
                "write a JSON pointer, like \"/order/id\"",
            )?,
            CaptureSpec::Regex(pattern) => drop(
                regex::Regex::new(pattern)
                    .map_err(|error| Problem::at(&path, error.to_string()))?,
            ),
            CaptureSpec::Header(_) | CaptureSpec::Cookie(_) => {}
        }
    }
    let lists = request
        .status
        .iter()
        .flat_map(|status| [&status.committed, &status.rejected, &status.retry]);
    let listed = Vec::from_iter(lists.flatten().flatten());
    for (place, status) in listed.iter().enumerate() {
        ensure(
            (200..600).contains(*status),
            &field("status"),
            format!("{status} is not a status from 200 to 599"),
        )?;
        ensure(
            !listed[..place].contains(status),
            &field("status"),
            format!("{status} is listed twice; keep one"),
        )?;
    }
    Ok(())
}
