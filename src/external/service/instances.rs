//! The processes of a service that the run starts, for one trial.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

use super::options::Service;
use super::request::{sample_url, secrets};
use crate::backend::Setup;
use crate::external::command;
use crate::model::{Error, Locked};
use crate::process::{UserProgram, free_port};

const START_LIMIT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// It is empty without a `command`, and in every shard but the first.
#[derive(Default)]
pub struct Instances {
    /// None stands for one that a fault has killed.
    programs: Mutex<Vec<Option<UserProgram>>>,
    pub has_answered: AtomicBool,
    pub was_silent: AtomicBool,
}

fn launch(setup: &Setup, port: u16) -> Result<UserProgram, Error> {
    let mut invocation = command::invocation(setup);
    invocation.command.env("PORT", port.to_string());
    invocation
        .command
        .env("LOCKBENCH_TABLE", setup.names.table());
    invocation.secrets.extend(secrets(&setup.spec.own.get()));
    UserProgram::start(invocation).map_err(Error::Server)
}

fn ports(setup: &Setup) -> &[u16] {
    setup.ports.get().map_or(&[], Vec::as_slice)
}

impl Instances {
    pub fn of(setup: &Setup) -> Arc<Self> {
        setup.shared(Self::default)
    }

    fn programs(&self) -> MutexGuard<'_, Vec<Option<UserProgram>>> {
        self.programs.locked()
    }

    /// Starts the command, if there is one, and waits until each instance accepts connections.
    pub async fn start(&self, setup: &Setup) -> Result<(), Error> {
        if setup.spec.command.is_empty() {
            return Ok(());
        }
        let chosen = choose_ports(setup).await?;
        setup.ports.get_or_init(|| chosen);
        self.programs().resize_with(ports(setup).len(), || None);
        self.recover(setup).await
    }

    /// Undoes every fault, and waits until each instance accepts connections.
    pub async fn recover(&self, setup: &Setup) -> Result<(), Error> {
        self.thaw();
        self.revive(setup)?;
        let began = Instant::now();
        for (place, port) in ports(setup).iter().enumerate() {
            while !accepts(*port).await {
                self.check_running()?;
                if began.elapsed() > START_LIMIT {
                    let limit = START_LIMIT.as_secs();
                    return Err(self.fail(place, &format!("did not listen within {limit} s; it must use the port in PORT, which was {port}")));
                }
                tokio::time::sleep(POLL_PERIOD).await;
            }
        }
        Ok(())
    }

    fn fail(&self, place: usize, misbehaved: &str) -> Error {
        let described = self.programs()[place]
            .as_mut()
            .map(|program| program.fail(misbehaved));
        Error::Server(described.unwrap_or_default())
    }

    /// Fails if an instance has ended, and no fault killed it.
    pub fn check_running(&self) -> Result<(), Error> {
        let has_ended = |program: &Option<UserProgram>| {
            program
                .as_ref()
                .is_some_and(|program| !program.is_running())
        };
        let ended = self.programs().iter().position(has_ended);
        ended.map_or(Ok(()), |place| Err(self.fail(place, "stopped serving")))
    }

    /// Fails if an instance has ended, or if the service let requests time out and answered none.
    pub fn check(&self) -> Result<(), Error> {
        self.check_running()?;
        if self.was_silent.load(Relaxed)
            && !self.has_answered.load(Relaxed)
            && !self.programs().is_empty()
        {
            return Err(self.fail(0, "answered no request within 5 s after the deadline"));
        }
        Ok(())
    }

    /// A fault strikes the first instance.
    pub fn freeze(&self) {
        self.programs()
            .iter()
            .take(1)
            .flatten()
            .for_each(UserProgram::freeze);
    }

    pub fn thaw(&self) {
        self.programs().iter().flatten().for_each(UserProgram::thaw);
    }

    pub fn kill(&self) {
        self.programs().first_mut().map(Option::take);
    }

    /// Starts each instance that is down, on its own port.
    pub fn revive(&self, setup: &Setup) -> Result<(), Error> {
        for (program, port) in self.programs().iter_mut().zip(ports(setup)) {
            if program.is_none() {
                *program = Some(launch(setup, *port)?);
            }
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.programs().clear();
    }
}

async fn accepts(port: u16) -> bool {
    let connecting = TcpStream::connect((Ipv4Addr::LOCALHOST, port));
    matches!(
        tokio::time::timeout(Duration::from_secs(1), connecting).await,
        Ok(Ok(_))
    )
}

/// Free ports or, for a URL with a fixed port, that one.
async fn choose_ports(setup: &Setup) -> Result<Vec<u16>, Error> {
    let options: Service = setup.spec.own.get();
    if options.url.contains("{port}") {
        let free: std::io::Result<_> = (0..setup.spec.instances.unwrap_or(1))
            .map(|_| free_port())
            .collect();
        return free.map_err(|error| Error::Server(format!("cannot find a free port: {error}")));
    }
    let url = sample_url(&options.url, &setup.workload).map_err(Error::Input)?;
    let port = url.port_or_known_default().unwrap_or_default();
    if accepts(port).await {
        return Err(Error::Server(format!(
            "another program listens on port {port}; stop it, or write {{port}} in the url"
        )));
    }
    Ok(vec![port])
}
