//! SQL servers that all tests share. Each call gives an empty database of its own, and a user with
//! every privilege.
//!
//! A test starts its own server if it strikes it, changes a global setting or account, or reads the
//! server's counters.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, OnceLock, mpsc};
use std::thread;

use lockbench::unstable::{Address, ServerEndpoint};

use crate::common::remove_at_exit;
use crate::lab::{Server, append, programs, sql_at};

const CONNECTIONS: u32 = 400;

struct Shared {
    system: &'static str,
    program: PathBuf,
    endpoint: OnceLock<ServerEndpoint>,
}

static SHARED: LazyLock<Vec<Shared>> = LazyLock::new(|| {
    let builds = |system| {
        programs(system).into_iter().map(move |program| Shared {
            system,
            program,
            endpoint: OnceLock::new(),
        })
    };
    builds("mysql").chain(builds("postgres")).collect()
});

impl Server {
    /// A new database on each build of MySQL, and on PostgreSQL.
    pub fn shared_sql() -> impl Iterator<Item = Self> {
        SHARED.iter().map(Shared::new_database)
    }

    /// A new database on each build of MySQL.
    pub fn shared_mysql() -> impl Iterator<Item = Self> {
        let builds = SHARED.iter().filter(|shared| shared.system == "mysql");
        builds.map(Shared::new_database)
    }

    /// A new database on the first build of `mysql` or `postgres`.
    pub fn shared(system: &str) -> Self {
        let first = SHARED.iter().find(|shared| shared.system == system);
        first.unwrap().new_database()
    }
}

impl Shared {
    fn new_database(&'static self) -> Server {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut endpoint = self.endpoint.get_or_init(|| self.start()).clone();
        sql_at(endpoint.address.first(), &format!("CREATE DATABASE {name}"));
        let mut url = url::Url::parse(endpoint.address.first()).unwrap();
        url.set_path(&name);
        endpoint.address = Address(vec![url.into()]);
        Server::at(endpoint)
    }

    /// A server dies with the thread that started it. This one lasts until the program ends.
    fn start(&'static self) -> ServerEndpoint {
        let (sender, started) = mpsc::channel();
        thread::spawn(move || {
            let server = Server::start_with(self.system, &self.program, 1, |folder, recipes| {
                remove_at_exit(folder);
                let serve = &mut recipes[0].serve;
                serve.arg(format!("--max_connections={CONNECTIONS}"));
                if self.system == "mysql" {
                    let grant = "GRANT ALL ON *.* TO lockbench@'127.0.0.1' WITH GRANT OPTION;";
                    append(&folder.join("accounts.sql"), grant);
                }
            });
            sender.send(server.endpoint.clone()).unwrap();
            loop {
                thread::park();
            }
        });
        started.recv().expect("the shared server did not start")
    }
}
