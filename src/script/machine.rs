//! Runs a script's commands up to each that its caller must carry out.

use super::{
    Action, Capture, Dice, Expression, Mistake, Names, Rows, Script, Sql, Value, Variables,
};
use crate::model::{Nanos, SECOND};

const LONGEST_SLEEP: Nanos = 3600 * SECOND;

#[derive(Clone, Default)]
pub struct Machine {
    pub variables: Variables,
    pub dice: Dice,
    /// The place of the next command.
    pub next: usize,
    pub has_asserted: bool,
}

pub enum Step<'a> {
    Sql(&'a Sql),
    Sleep(Nanos),
    /// An `\assert` is false.
    Broken {
        condition: &'a Expression,
        text: &'a str,
    },
    Reject,
    Retry,
    Lock,
    Unlock,
    Open,
    Close,
}

impl Machine {
    /// The next step and its line; none at the end.
    pub fn advance<'a>(
        &mut self,
        script: &'a Script,
        names: &Names,
    ) -> Result<Option<(Step<'a>, u32)>, Mistake> {
        while let Some(command) = script.commands.get(self.next) {
            self.next += 1;
            self.has_asserted |= matches!(command.action, Action::Assert { .. });
            let step = self.perform(&command.action, names);
            if let Some(step) = step.map_err(|why| Mistake::at(command.line, why))? {
                return Ok(Some((step, command.line)));
            }
        }
        Ok(None)
    }

    fn perform<'a>(
        &mut self,
        action: &'a Action,
        names: &Names,
    ) -> Result<Option<Step<'a>>, String> {
        let value = |it: &Expression| it.evaluate(&self.variables, names, &self.dice);
        Ok(Some(match action {
            Action::Set(slot, expression) => {
                let value = value(expression)?;
                self.variables.set(*slot, value);
                return Ok(None);
            }
            Action::Jump { to, unless } => {
                let holds = unless.as_ref().map(|condition| value(condition)?.truth());
                let holds = holds.transpose()?;
                holds.inspect(|holds| self.dice.note_decision(self.next - 1, *holds));
                if holds != Some(true) {
                    self.next = *to;
                }
                return Ok(None);
            }
            Action::Assert { condition, .. } if value(condition)?.truth()? => return Ok(None),
            Action::Assert { condition, text } => Step::Broken { condition, text },
            Action::Sleep { count, unit } => {
                Step::Sleep(((value(count)?.float()? * *unit as f64) as Nanos).min(LONGEST_SLEEP))
            }
            Action::Sql(sql) => Step::Sql(sql),
            Action::Reject => Step::Reject,
            Action::Retry => Step::Retry,
            Action::Lock => Step::Lock,
            Action::Unlock => Step::Unlock,
            Action::Open => Step::Open,
            Action::Close => Step::Close,
        }))
    }

    /// Takes in the answer to `sql`, which returned or matched `count` rows.
    pub fn answer(
        &mut self,
        sql: &Sql,
        count: u64,
        rows: &Rows,
        names: &Names,
    ) -> Result<(), Mistake> {
        self.variables
            .set(Names::ROW_COUNT, Value::Int(count as i64));
        let prefix = match &sql.capture {
            Capture::Nothing => return Ok(()),
            Capture::OneRow(_) if count != 1 || rows.kept.is_empty() => {
                let count = if rows.kept.is_empty() { 0 } else { count };
                let message = format!(
                    "\\gset needs one row, but got {count}; to allow that, use \\aset and test :ROW_COUNT"
                );
                return Err(Mistake::at(sql.line, message));
            }
            Capture::OneRow(prefix) | Capture::LastRow(prefix) => prefix,
        };
        for (column, value) in rows
            .columns
            .iter()
            .zip(rows.kept.last().into_iter().flatten())
        {
            if let Some(slot) = names.of_column(prefix, column) {
                self.variables.set(slot, value.clone());
            }
        }
        Ok(())
    }
}
