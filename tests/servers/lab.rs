//! Servers that a test starts for itself, to give to lockbench by URL and to look into.

use std::path::{Path, PathBuf};

use lockbench::unstable::{
    Address, Folder, Launch, Node, Recipe, ServerEndpoint, System, Topology, Traffic, registry,
    tuned_runtime,
};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};

use crate::common::{PROGRAM, SHORT_LIVED_JAVA};
use crate::wrappers::wrapped;

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tuned_runtime(Traffic::Multiplexed)
        .unwrap()
        .block_on(future)
}

pub fn system(name: &str) -> &'static dyn System {
    *registry::SYSTEMS
        .iter()
        .find(|system| system.name() == name)
        .unwrap()
}

/// Every build of a system that is to be tested.
pub fn programs(name: &str) -> Vec<PathBuf> {
    installed(name).into_iter().map(wrapped).collect()
}

/// The same without their wrappers, so that each start makes its data folder anew.
pub fn installed(name: &str) -> Vec<PathBuf> {
    match (name, std::env::var_os("LOCKBENCH_TEST_MYSQLD")) {
        ("grpc", _) => vec![PROGRAM.into()],
        ("mysql", Some(listed)) => std::env::split_paths(&listed).collect(),
        _ => vec![system(name).program().unwrap()],
    }
}

pub struct Server {
    pub endpoint: ServerEndpoint,
    pub nodes: Vec<Node>,
    _folder: Option<Folder>,
}

impl Server {
    pub fn start(name: &str) -> Self {
        Self::start_with(name, &programs(name)[0], 1, |_, _| {})
    }

    /// One that runs already, and is not this test's to stop.
    pub fn at(endpoint: ServerEndpoint) -> Self {
        Self {
            endpoint,
            nodes: Vec::new(),
            _folder: None,
        }
    }

    /// `adjust` may change the recipes, and the files in the server's folder.
    pub fn start_with(
        name: &str,
        program: &Path,
        nodes: u32,
        adjust: impl FnOnce(&Path, &mut [Recipe]),
    ) -> Self {
        Self::launch(name, program, nodes, Topology::Single, adjust)
    }

    pub fn deployed(
        name: &str,
        topology: Topology,
        adjust: impl FnOnce(&Path, &mut [Recipe]),
    ) -> Self {
        Self::launch(name, &programs(name)[0], 1, topology, adjust)
    }

    fn launch(
        name: &str,
        program: &Path,
        nodes: u32,
        topology: Topology,
        adjust: impl FnOnce(&Path, &mut [Recipe]),
    ) -> Self {
        let system = system(name);
        let folder = Folder::new().unwrap();
        let launch = Launch {
            topology,
            program,
            folder: folder.path(),
            nodes,
            connections: 200,
            keys: 0,
            durable: false,
            fails_over: false,
        };
        let mut recipes = system.recipes(&launch).unwrap();
        adjust(folder.path(), &mut recipes);
        block_on(async {
            let mut nodes = Vec::new();
            let mut endpoint = ServerEndpoint::default();
            for mut recipe in recipes {
                recipe.serve.env("JAVA_TOOL_OPTIONS", SHORT_LIVED_JAVA);
                nodes.push(
                    Node::start(recipe, folder.path().join("log"))
                        .await
                        .unwrap(),
                );
            }
            endpoint.address = Address(
                nodes
                    .iter()
                    .filter(|node| node.is_for_clients())
                    .map(|node| node.url().to_owned())
                    .collect(),
            );
            for node in &mut nodes {
                let url = node.url().to_owned();
                // A test's own Sentinel may have no replica to wait for.
                let ready = async || {
                    if url.contains("sentinel") {
                        system.inspect(&url).await
                    } else {
                        system.ready(&url).await
                    }
                };
                endpoint.version = node.await_ready(ready).await.unwrap().version;
            }
            Self {
                endpoint,
                nodes,
                _folder: Some(folder),
            }
        })
    }

    /// Each build of MySQL, where `root_sql` has been run with every privilege.
    pub fn each_mysql(root_sql: &str) -> impl Iterator<Item = Self> {
        programs("mysql").into_iter().map(move |program| {
            Self::start_with("mysql", &program, 1, |folder, _| {
                append(&folder.join("accounts.sql"), root_sql)
            })
        })
    }

    /// Each build of MySQL, and PostgreSQL.
    pub fn each_sql() -> impl Iterator<Item = Self> {
        Self::each_mysql("").chain(std::iter::once_with(|| Self::start("postgres")))
    }

    pub fn system(&self) -> &str {
        self.url().split(':').next().unwrap()
    }

    /// Makes it the store.
    pub fn flags(&self) -> String {
        format!("--set store.kind={0} --{0} {1}", self.system(), self.url())
    }

    /// Its tables or keys, sorted.
    pub fn contents(&self) -> Vec<String> {
        let tables = "SELECT table_name FROM information_schema.tables WHERE table_schema";
        let mut names = match self.system() {
            "redis" => self.redis("KEYS *"),
            "mysql" => self.sql(&format!("{tables} = DATABASE()")),
            _ => self.sql(&format!("{tables} IN ('lockbench', 'public', 'bench')")),
        };
        names.sort();
        names
    }

    pub fn url(&self) -> &str {
        self.endpoint.address.first()
    }

    /// Its URL with another `user:password`, and no parameters.
    pub fn url_as(&self, login: &str) -> String {
        let place = self
            .url()
            .rsplit_once('@')
            .unwrap()
            .1
            .split('?')
            .next()
            .unwrap();
        format!("{}://{login}@{place}", self.system())
    }

    pub fn sql(&self, sql: &str) -> Vec<String> {
        sql_at(self.url(), sql)
    }

    pub fn redis<T: ::redis::FromRedisValue>(&self, command: &str) -> T {
        redis_at(self.url(), command)
    }
}

pub fn sql_at(url: &str, sql: &str) -> Vec<String> {
    macro_rules! ask {
        ($options:expr) => {
            block_on(async {
                let mut connection = $options.connect().await.unwrap();
                let rows = sqlx::raw_sql(AssertSqlSafe(sql))
                    .fetch_all(&mut connection)
                    .await
                    .unwrap();
                connection.close().await.unwrap();
                rows.iter()
                    .map(|row| row.try_get_unchecked(0).unwrap_or_default())
                    .collect()
            })
        };
    }
    if url.starts_with("mysql") {
        ask!(url.parse::<MySqlConnectOptions>().unwrap())
    } else {
        // PgBouncer refuses that setting.
        ask!(
            url.parse::<PgConnectOptions>()
                .unwrap()
                .extra_float_digits(None)
        )
    }
}

pub fn redis_at<T: ::redis::FromRedisValue>(url: &str, command: &str) -> T {
    let mut connection = ::redis::Client::open(url)
        .unwrap()
        .get_connection()
        .unwrap();
    ::redis::Cmd::new()
        .arg(shlex::split(command).unwrap())
        .query(&mut connection)
        .unwrap()
}

pub fn append(file: &Path, text: &str) {
    std::fs::write(file, std::fs::read_to_string(file).unwrap() + text + "\n").unwrap();
}
