//! A script under load.

use super::{Event, Host, Interpreter, Upcoming};
use crate::engine::{Attempt, SubjectClient};
use crate::model::{
    Decision, Exclusion, Failure, HolderFault, Nanos, Operation, Outcome, PartialWrite, Reason,
};
use crate::script::{Script, Sql, Variables, Verb};
use crate::strategy::draws::dice;
use crate::workload::Compiled;

struct Measured<'a> {
    attempt: &'a mut Attempt,
    compiled: &'a Compiled,
    script: &'a Script,
    /// How many of the attempt's writes no rollback can undo.
    lasting_writes: usize,
    /// Each with how many writes came before it.
    savepoints: Vec<(String, usize)>,
    /// Whether the latest statement makes them all last.
    is_committing: bool,
    /// When the latest statement was sent.
    sent_at: Nanos,
    /// Whether the deadline passed while a statement was under way.
    is_late: bool,
    has_sent_commit: bool,
}

impl SubjectClient for Interpreter {
    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure> {
        let shared = self.shared.clone();
        let (setup, compiled) = (&shared.setup, shared.compiled());
        let dice = dice(setup, attempt);
        let had_asserted = self.machine.has_asserted;
        attempt.writes.clear();
        let mut host = Measured {
            script: &shared.scripts.programs[attempt.operation().class].script,
            lasting_writes: 0,
            savepoints: Vec::new(),
            is_committing: false,
            attempt,
            compiled,
            sent_at: 0,
            is_late: false,
            has_sent_commit: false,
        };
        let result = self.run(dice, &mut host).await;
        if self.machine.has_asserted && !had_asserted {
            host.attempt.rules().has_asserted = true;
        }
        host.note_changes(&self.machine.variables);
        if result == Ok(Outcome::Committed) {
            host.attempt.record_writes();
        }
        let written = match &result {
            Ok(Outcome::Committed) => Ok(Decision::Committed),
            Ok(Outcome::Rejected) => Ok(Decision::Rejected),
            // An operation that stopped halfway may have made its change, or not.
            _ if self.has_committed_write() => Err(Failure::Resend),
            Ok(_) => Err(Failure::TimedOut),
            Err(failure) => Err(failure.clone()),
        };
        _ = attempt.wrote(written);
        result
    }
}

impl Measured<'_> {
    fn note_rows(&mut self, sql: &Sql, rows: Option<u64>) {
        let writes = &mut self.attempt.writes;
        match (sql.verb, rows) {
            (Verb::Write, Some(rows)) => {
                let statements = self.script.statements();
                let mut all = statements.filter(|other| other.verb == Verb::Write);
                let place = all.position(|other| std::ptr::eq(other, sql));
                writes.extend(place.map(|place| (place, rows)));
            }
            (Verb::Setting, Some(_)) => match &sql.effects.names[..] {
                [first, name] if first == "savepoint" => {
                    self.savepoints.push((name.clone(), writes.len()))
                }
                [first, .., name] if first == "rollback" => {
                    let savepoint = self.savepoints.iter().rfind(|(known, _)| known == name);
                    writes.truncate(savepoint.map_or(writes.len(), |(_, count)| *count));
                }
                _ => {}
            },
            (Verb::Rollback, _) | (_, None) => writes.truncate(self.lasting_writes),
            _ => {}
        }
        if self.is_committing {
            self.lasting_writes = writes.len();
        }
    }

    fn note_changes(&mut self, variables: &Variables) {
        if self.compiled.has_totals() {
            let class = self.attempt.operation().class;
            self.attempt.adds(self.compiled.changes(class, variables));
        }
    }
}

impl Host for Measured<'_> {
    fn operation(&self) -> &Operation {
        self.attempt.operation()
    }

    fn lock_deadline(&self) -> Option<Nanos> {
        Some(self.attempt.deadline)
    }

    async fn sleep(&mut self, length: Nanos) {
        self.attempt.clock().sleep(length).await;
        self.attempt.worked();
    }

    fn take_fault(&mut self) -> Option<HolderFault> {
        self.attempt.take_fault()
    }

    async fn before(&mut self, step: Upcoming<'_>, variables: &Variables) -> Result<(), Failure> {
        let Upcoming::Statement { sql, commits, .. } = step else {
            return Ok(());
        };
        self.is_committing = commits;
        // The deadline stops waiting. It stops no commit, and no operation that has committed a part.
        if self.is_late && !self.has_sent_commit && sql.verb != Verb::Commit {
            return Err(Failure::TimedOut);
        }
        if commits {
            self.has_sent_commit = true;
            self.note_changes(variables);
            self.attempt.writing();
        }
        self.sent_at = self.attempt.now();
        Ok(())
    }

    fn after(&mut self, event: Event<'_>) {
        if let Event::Answered { sql, answer, .. } = &event {
            self.note_rows(sql, answer.as_ref().ok().copied());
        }
        let attempt = &mut *self.attempt;
        match event {
            Event::Answered { sql, .. } => {
                match sql.verb {
                    Verb::Write | Verb::Commit => attempt.wrote_part(),
                    _ => attempt.acquired(),
                }
                self.is_late |= (self.sent_at..attempt.now()).contains(&attempt.deadline);
            }
            Event::Entered(names) => {
                attempt.acquired();
                attempt.holds(names);
                attempt.entered(if names.is_empty() {
                    Exclusion::Never
                } else {
                    Exclusion::UntilRelease
                });
            }
            Event::LockWasBusy => attempt.acquired(),
            Event::LettingGo => {
                attempt.acquired();
                attempt.let_go();
            }
            Event::Released(left) => attempt.released(left),
            Event::Broke(assertion) => assertion.add_to(&mut attempt.rules().broken),
            Event::Crashing => {
                attempt.crashing();
                attempt.crashed(PartialWrite::Nothing);
            }
        }
    }

    async fn back_off(&mut self, reason: Reason) -> Result<(), Outcome> {
        self.attempt.back_off(reason).await
    }
}
