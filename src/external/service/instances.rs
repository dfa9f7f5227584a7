//! The processes of a service that the run starts, for one trial.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

use super::options::Service;
use super::request::{sample_url, secrets};
use crate::backend::Setup;
use crate::external::command;
use crate::model::{Error, Locked};
use crate::process::{Invocation, UserProgram, free_port};

const START_LIMIT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// How to start the instance at that place, on that port.
type Launcher = Box<dyn Fn(&Setup, usize, u16) -> Result<Invocation, Error> + Send + Sync>;

/// It is empty without a `command`, and in every shard but the first.
#[derive(Default)]
pub struct Instances {
    /// None stands for one that a fault has killed.
    programs: Mutex<Vec<Option<UserProgram>>>,
    launched: OnceLock<(Vec<u16>, Launcher)>,
    pub has_answered: AtomicBool,
    pub was_silent: AtomicBool,
}

fn invocation(setup: &Setup, _: usize, port: u16) -> Result<Invocation, Error> {
    let mut invocation = command::invocation(setup);
    invocation.command.env("PORT", port.to_string());
    invocation
        .command
        .env("LOCKBENCH_TABLE", setup.names.table());
    invocation.secrets.extend(secrets(&setup.spec.own.get()));
    Ok(invocation)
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
        setup.ports.get_or_init(|| chosen.clone());
        self.launch(setup, chosen, Box::new(invocation))?;
        self.recover(setup).await
    }

    /// Starts one on each port, and does not wait for them.
    pub fn launch(&self, setup: &Setup, ports: Vec<u16>, launcher: Launcher) -> Result<(), Error> {
        self.programs().resize_with(ports.len(), || None);
        self.launched.get_or_init(|| (ports, launcher));
        self.revive(setup)
    }

    pub fn ports(&self) -> &[u16] {
        self.launched.get().map_or(&[], |(ports, _)| ports)
    }

    pub fn free_ports(count: u32) -> Result<Vec<u16>, Error> {
        let free: std::io::Result<_> = (0..count).map(|_| free_port()).collect();
        free.map_err(|error| Error::Server(format!("cannot find a free port: {error}")))
    }

    pub async fn restart(&self, setup: &Setup) -> Result<(), Error> {
        self.programs().fill_with(|| None);
        // A child of the old process may take a moment to let go of the port.
        let began = Instant::now();
        for port in self.ports() {
            while accepts(*port).await && began.elapsed() < START_LIMIT {
                tokio::time::sleep(POLL_PERIOD).await;
            }
        }
        self.recover(setup).await
    }

    /// Undoes every fault, and waits until each instance accepts connections.
    pub async fn recover(&self, setup: &Setup) -> Result<(), Error> {
        self.thaw();
        self.revive(setup)?;
        let began = Instant::now();
        for (place, port) in self.ports().iter().enumerate() {
            while !accepts(*port).await {
                self.check_running()?;
                if began.elapsed() > START_LIMIT {
                    let limit = START_LIMIT.as_secs();
                    return Err(self.fail(place, &format!("did not listen within {limit} s; it must use the port in PORT or {{port}}, which was {port}")));
                }
                tokio::time::sleep(POLL_PERIOD).await;
            }
        }
        Ok(())
    }

    /// Ends the instance at `place`, and says what it did, with the end of its log.
    pub fn fail(&self, place: usize, misbehaved: &str) -> Error {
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
        let Some((ports, launcher)) = self.launched.get() else {
            return Ok(());
        };
        for (place, program) in self
            .programs()
            .iter_mut()
            .enumerate()
            .filter(|(_, program)| program.is_none())
        {
            *program = Some(
                UserProgram::start(launcher(setup, place, ports[place])?).map_err(Error::Server)?,
            );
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
        return Instances::free_ports(setup.spec.instances.unwrap_or(1));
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
