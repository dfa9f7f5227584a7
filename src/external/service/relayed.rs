//! Starts a service, or a command that makes its tables, so that it knows its servers only through a relay.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use url::Url;

use super::instances::Instances;
use super::request::{VARIABLE, environment_secrets};
use super::template::Encoding;
use crate::address::{self, Address};
use crate::backend::Setup;
use crate::external::command;
use crate::model::{Error, regex};
use crate::process::{Invocation, UserProgram};
use crate::relay::{Relay, Rules, Tap, Target, Wire};
use crate::script::Syntax;
use crate::workload::{RequestSpec, ServiceSpec};

/// Through these a program would reach a server by itself. Others that start with `PG` go too.
const NOT_INHERITED: [&str; 13] = [
    "DATABASE_URL",
    "REDIS_URL",
    "MYSQL_HOST",
    "MYSQL_TCP_PORT",
    "MYSQL_UNIX_PORT",
    "MYSQL_PWD",
    "LOCKBENCH_TABLE",
    "LOCKBENCH_MYSQL",
    "LOCKBENCH_POSTGRES",
    "LOCKBENCH_REDIS",
    "LOCKBENCH_GRPC",
    "LOCKBENCH_ETCD",
    "LOCKBENCH_ZOOKEEPER",
];

/// The store, and then any Redis.
fn targets(setup: &Setup, store: &Address, service: &ServiceSpec) -> Result<Vec<Target>, Error> {
    let target = |wire, address: &Address, rtt| {
        Ok(Target {
            wire,
            url: address::parse(address.first()).map_err(Error::Input)?,
            rtt,
        })
    };
    let redis = setup
        .program_servers
        .iter()
        .filter(|(name, _)| name == "redis" && service.needs_redis());
    let redis = redis.map(|(_, endpoint)| target(Wire::Redis, &endpoint.address, endpoint.rtt));
    [target(
        Wire::Sql(setup.workload.syntax()),
        store,
        setup.store.rtt,
    )]
    .into_iter()
    .chain(redis)
    .collect()
}

/// The placeholders of one server, each by what follows the server's name.
fn parts(target: &Target, port: u16) -> [(&'static str, String); 6] {
    let given = |name: &str, in_login: &str| {
        address::parameter(&target.url, &[name]).unwrap_or_else(|| address::decoded(in_login))
    };
    let (user, password) = (
        given("user", target.url.username()),
        given("password", target.url.password().unwrap_or_default()),
    );
    let (scheme, database) = match target.wire {
        // Every driver knows the long form, and SQLAlchemy no other.
        Wire::Sql(Syntax::Postgres) => ("postgresql", target.database()),
        Wire::Sql(Syntax::MySql) => ("mysql", target.database()),
        Wire::Redis => ("redis", "0".into()),
    };
    let encoded = Encoding::Percent.within_text();
    let mut url = Url::parse(&format!("{scheme}://127.0.0.1:{port}")).expect("it is a URL");
    url.set_path(&encoded(&database));
    _ = url.set_username(&encoded(&user));
    _ = url.set_password(Some(encoded(&password).as_str()).filter(|password| !password.is_empty()));
    [
        ("", url.into()),
        (".host", "127.0.0.1".into()),
        (".port", port.to_string()),
        (".database", database),
        (".user", user),
        (".password", password),
    ]
}

/// `port` is the one on which it is to listen, and `relayed` are the relay's.
fn invocation(
    setup: &Setup,
    service: &ServiceSpec,
    targets: &[Target],
    relayed: &[u16],
    port: u16,
) -> Result<Invocation, Error> {
    let words = Vec::from_iter(
        service
            .command()
            .iter()
            .map(|word| word.replace("{port}", &port.to_string())),
    );
    let mut invocation = command::in_folder(
        &words,
        &setup
            .workload
            .folder
            .join(service.folder.as_deref().unwrap_or(".")),
    );
    let is_address = |value: &str| {
        regex!(r"(?i)^\s*(postgres(ql)?|mysql2?|mariadb|rediss?|valkey|jdbc|r2dbc)(\+\w+)?:")
            .is_match(value)
    };
    let of_libpq = regex!("^PG[A-Z]+$");
    for (name, value) in std::env::vars_os() {
        let (text, value) = (name.to_string_lossy(), value.to_string_lossy());
        if NOT_INHERITED.contains(&&*text) || of_libpq.is_match(&text) || is_address(&value) {
            invocation.command.env_remove(&name);
        }
    }
    let mut values = vec![("{port}".to_owned(), port.to_string())];
    invocation.command.env("PORT", port.to_string());
    for (target, relayed) in targets.iter().zip(relayed) {
        let parts = parts(target, *relayed);
        let (server, url_name, kind) = match target.wire {
            Wire::Sql(_) => ("store", "DATABASE_URL", setup.workload.store.kind.as_str()),
            Wire::Redis => ("redis", "REDIS_URL", "redis"),
        };
        invocation
            .command
            .envs([url_name, &command::variable(kind)].map(|name| (name, &parts[0].1)));
        if target.wire == Wire::Sql(Syntax::Postgres) {
            let own = ["PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD"]
                .into_iter()
                .zip(parts[1..].iter().map(|(_, value)| value));
            invocation
                .command
                .envs(own.filter(|(_, value)| !value.is_empty()));
        }
        invocation.secrets.push(parts[5].1.clone());
        values.extend(parts.map(|(part, value)| (format!("{{{server}{part}}}"), value)));
    }
    let placeholder = regex!(r"\$\{(\w+)\}|\{[\w.]+\}");
    for (name, text) in service.env.iter().flatten() {
        if let Some(unset) = VARIABLE
            .captures_iter(text)
            .find(|found| std::env::var_os(&found[1]).is_none())
        {
            return Err(Error::Input(format!(
                "service.env.{name}: the variable {} is not set; export it",
                &unset[1]
            )));
        }
        let value =
            placeholder.replace_all(text, |found: &regex::Captures<'_>| match found.get(1) {
                Some(name) => std::env::var(name.as_str()).unwrap_or_default(),
                None => values
                    .iter()
                    .find(|(placeholder, _)| *placeholder == found[0])
                    .map_or(&found[0], |(_, value)| value)
                    .into(),
            });
        invocation.command.env(name, &*value);
    }
    let requests = setup
        .workload
        .operation
        .values()
        .flat_map(|operation| &operation.request);
    let texts = requests
        .flat_map(RequestSpec::texts)
        .map(|(_, text)| text)
        .chain(service.env.iter().flat_map(|env| env.values()));
    invocation.secrets.extend(environment_secrets(texts));
    Ok(invocation)
}

/// The instances of a service, each behind a relay of its own.
pub struct Deployment {
    pub instances: Arc<Instances>,
    relays: Vec<Relay>,
}

impl Deployment {
    /// Launches `count` of them, and does not wait for them.
    pub fn launch(
        setup: &Setup,
        service: &ServiceSpec,
        rules: &Arc<Rules>,
        instances: Arc<Instances>,
        count: u32,
    ) -> Result<Self, Error> {
        let targets = targets(setup, &setup.store.address, service)?;
        let relays = (0..count)
            .map(|_| Relay::start(&targets, rules))
            .collect::<Result<Vec<_>, _>>()?;
        let (service, relayed) = (
            service.clone(),
            Vec::from_iter(relays.iter().map(|relay| relay.ports.clone())),
        );
        let launch = move |setup: &Setup, place: usize, port| {
            invocation(setup, &service, &targets, &relayed[place], port)
        };
        instances.launch(setup, Instances::free_ports(count)?, Box::new(launch))?;
        Ok(Self { instances, relays })
    }

    pub fn taps(&self) -> impl Iterator<Item = &Tap> {
        self.relays.iter().map(|relay| &*relay.tap)
    }

    /// The port of the instance at `place`, and its relay's tap.
    pub fn instance(&self, place: usize) -> (u16, &Tap) {
        (self.instances.ports()[place], &self.relays[place].tap)
    }

    pub fn count(&self) -> usize {
        self.relays.len()
    }

    /// Waits until each instance listens.
    pub async fn ready(&self, setup: &Setup) -> Result<(), Error> {
        self.instances
            .recover(setup)
            .await
            .map_err(|error| self.explain(error))
    }

    /// Adds what a relay has refused, which may be the cause.
    pub fn explain(&self, error: Error) -> Error {
        match self.taps().find_map(Tap::problem) {
            Some(problem) => Error::Input(format!("{problem}.\nThen {error}")),
            None => error,
        }
    }
}

pub const OTHER_DATABASE: &str = "If it uses some other database, that may have been written. Have it read DATABASE_URL, or \
    give it the address with service.env, like DB_PORT = \"{store.port}\"";

/// Runs an entry of `store.schema` on `database`.
pub async fn run_schema_command(
    setup: &Setup,
    database: &Address,
    words: &[String],
    folder: Option<&str>,
) -> Result<(), Error> {
    let usual = setup.workload.service.clone().unwrap_or_default();
    let folder = folder.map(String::from).or(usual.folder.clone());
    let service = ServiceSpec {
        command: Some(words.into()),
        folder,
        ..usual
    };
    let mut targets = targets(setup, database, &service)?;
    targets.iter_mut().for_each(|target| target.rtt = 0);
    let relay = Relay::start(&targets, &Arc::default())?;
    let invocation = invocation(setup, &service, &targets, &relay.ports, 0)?;
    let shown = invocation.shown.clone();
    let mut program = UserProgram::start(invocation).map_err(Error::Input)?;
    while program.is_running() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let failure = (!program.has_succeeded()).then(|| program.fail("failed"));
    let elsewhere = (relay.tap.connections.load(Relaxed) == 0)
        .then(|| format!("`{shown}` never connected to the relay. {OTHER_DATABASE}."));
    let problem = relay
        .tap
        .problem()
        .filter(|_| failure.is_some())
        .map(|problem| problem + ".");
    match Vec::from_iter([problem, failure, elsewhere].into_iter().flatten())[..] {
        [] => Ok(()),
        ref all => Err(Error::Input(format!("store.schema: {}", all.join("\n")))),
    }
}
