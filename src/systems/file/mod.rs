//! `file-lock`: `flock` on a file for each name, which holds between the processes of one machine.

mod waits;

use std::fs::{File, TryLockError};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::Clock;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Reason};
use crate::platform::allow_open_files;
use crate::process::Folder;
use crate::workload::Workload;
use waits::Waits;

pub struct FileLock;

#[async_trait(?Send)]
impl LockKind for FileLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            one_machine: true,
            caveat: Some("It holds within one machine only."),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        None
    }

    fn connections(&self, _: &Setup) -> u32 {
        0
    }

    fn statements(&self, _: &Setup) -> LockStatements {
        let all = [
            "open(FOLDER/ID, O_CREAT)",
            "flock(LOCK_EX | LOCK_NB) -- a read: LOCK_SH; if it is held, again without LOCK_NB",
            "close()",
        ]
        .map(String::from);
        LockStatements::freed_by_last(all.into())
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let workload = &group.setup.workload;
        let wanted = u64::from(workload.load.clients) * u64::from(workload.widest()) + 64;
        if allow_open_files(2 * wanted) < wanted {
            return Err(Error::Server(format!(
                "file-lock needs {wanted} open files; raise the open-file limit (ulimit -n), or \
                 lower load.clients"
            )));
        }
        // Every worker of every process joins the folder, and the last one to leave removes it.
        let folder = Arc::new(Folder::shared(&setup.names.table()).map_err(|error| {
            Error::Server(format!("cannot make a folder for the lock files: {error}"))
        })?);
        let waits = Rc::<Waits>::default();
        let client = |_| {
            Box::new(FileLockClient {
                folder: folder.clone(),
                waits: waits.clone(),
                clock: group.clock.clone(),
                held: Vec::new(),
                abandoned: Vec::new(),
            }) as _
        };
        Ok(group.clients.iter().map(client).collect())
    }
}

struct FileLockClient {
    folder: Arc<Folder>,
    waits: Rc<Waits>,
    clock: Clock,
    held: Vec<File>,
    abandoned: Vec<File>,
}

fn refused(error: io::Error) -> Failure {
    Failure::fatal(format!("cannot lock a file: {error}"))
}

#[async_trait(?Send)]
impl Lock for FileLockClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        for name in request.names {
            let path = self.folder.path().join(itoa::Buffer::new().format(*name));
            let file = File::options()
                .create(true)
                .append(true)
                .open(path)
                .map_err(refused)?;
            let shared = request.shared;
            self.held.push(
                match if shared {
                    file.try_lock_shared()
                } else {
                    file.try_lock()
                } {
                    Ok(()) => file,
                    Err(TryLockError::Error(error)) => return Err(refused(error)),
                    Err(TryLockError::WouldBlock) => {
                        let deadline = request.deadline.ok_or(Failure::Retry(Reason::Busy))?;
                        let locked = self
                            .waits
                            .lock(file, *name, shared, &self.clock, deadline)
                            .await;
                        locked.ok_or(Failure::TimedOut)?.map_err(refused)?
                    }
                },
            );
        }
        Ok(0)
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        self.held.clear();
        Ok(true)
    }

    fn disconnect(&mut self) {}

    /// A process that dies closes its files; one that hangs does not.
    fn abandon(&mut self, silent: bool) {
        self.abandoned
            .extend(self.held.drain(..).filter(|_| silent));
    }
}
