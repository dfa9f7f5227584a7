//! Taking and freeing the lock that a strategy puts around a script.

use super::state::OutsideLock;
use super::{Event, Host, Interpreter, Program, Stop, Upcoming};
use crate::model::{Failure, HolderFault, Operation, Reason};
use crate::script::Mistake;
use crate::workload::Order;

impl Interpreter {
    /// Takes the outside lock, if there is one. It polls in place, as an application would.
    pub(super) async fn enter(
        &mut self,
        program: &Program,
        line: u32,
        host: &mut impl Host,
    ) -> Result<(), Stop> {
        match self.state.lock {
            OutsideLock::Held => return Ok(()),
            OutsideLock::NotHeld if !program.takes_lock => return Ok(()),
            _ => self.state.lock = OutsideLock::NotHeld,
        }
        self.name_locks(program, host.operation())
            .map_err(|why| Mistake::at(line, why))?;
        let was_in_transaction = self.session.in_transaction();
        while let Some(guard) = self.guard.as_mut().filter(|_| program.takes_lock) {
            host.before(Upcoming::Lock { line }, &self.machine.variables)
                .await?;
            self.state.lock = OutsideLock::Held;
            let names = self.lock_names.iter().copied();
            let reason = match guard.acquire_on(names, false, host.lock_deadline()).await {
                Ok(_) => break,
                Err(Failure::Retry(reason @ Reason::Busy)) => reason,
                Err(failure) => return Err(failure.into()),
            };
            host.after(Event::LockWasBusy);
            self.state.lock = OutsideLock::NotHeld;
            host.after(Event::Released(guard.release().await));
            host.back_off(reason).await.map_err(Stop::Ended)?;
        }
        self.state.is_implicit |= self.session.in_transaction() && !was_in_transaction;
        host.after(Event::Entered(&self.lock_names));
        Ok(())
    }

    fn name_locks(&mut self, program: &Program, operation: &Operation) -> Result<(), String> {
        let compiled = self.shared.compiled();
        self.lock_names.clear();
        match &compiled.locks[operation.class] {
            _ if !program.takes_lock => {}
            None => self
                .lock_names
                .extend(operation.keys.iter().map(|key| u64::from(*key))),
            Some(names) => {
                for name in names {
                    let number = name.number(&self.machine.variables, &compiled.names)?;
                    if !self.lock_names.contains(&number) {
                        self.lock_names.push(number);
                    }
                }
                if self.shared.setup.spec.order == Order::Sorted {
                    self.lock_names.sort_unstable();
                }
            }
        }
        Ok(())
    }

    pub(super) async fn unlock(&mut self, line: u32, host: &mut impl Host) {
        if let Some(HolderFault::PauseBeforeRelease(length)) = self.state.fault.take() {
            self.stall(length, host).await;
        }
        host.after(Event::LettingGo);
        if let Some(guard) = self
            .guard
            .as_mut()
            .filter(|_| self.state.lock == OutsideLock::Held)
        {
            self.state.lock = OutsideLock::NotHeld;
            _ = host
                .before(Upcoming::Unlock { line }, &self.machine.variables)
                .await;
            host.after(Event::Released(guard.release().await));
        }
    }
}
