//! Which read of a schedule was stale, and which write relied on it.

use super::case::{Case, counterpart};
use super::lab::Run;
use super::stepper::Sent;
use crate::script::Verb;

/// A step that got the answer that it gets when its client goes first, though its rival ended first.
pub struct Stale<'a> {
    pub step: &'a Sent,
    /// In lower case, those that would have been different. An empty name is the count of rows.
    pub columns: Vec<String>,
}

/// The client that wrote last, or else ended last.
pub fn loser(run: &Run) -> usize {
    let commit = run
        .steps
        .iter()
        .rfind(|step| matches!(step.verb, Verb::Commit | Verb::Write));
    let has_read_on = |step: &&Sent| {
        step.verb == Verb::Read && run.of(step.client).all(|own| own.verb != Verb::Write)
    };
    run.steps
        .last()
        .filter(has_read_on)
        .or(commit)
        .map_or(0, |step| step.client)
}

/// Those of `client`, in their order. A value that never repeats, such as the time, is never among them.
pub fn stale_reads<'a>(case: &Case, run: &'a Run, client: usize) -> Vec<Stale<'a>> {
    let (own, [first, second]) = (run.last_attempt(client), case.serial_steps(client));
    let stale = |step: &&'a Sent| {
        let [old, new] = [&first, &second].map(|steps| counterpart(step, &own, steps));
        let (seen, old, new) = (&step.reply, &old?.reply, &new?.reply);
        let values = |reply: &super::Reply, column: usize| {
            Vec::from_iter(reply.rows.iter().map(|row| row.get(column).cloned()))
        };
        let is_stale = |column: &usize| {
            values(seen, *column) == values(old, *column)
                && values(old, *column) != values(new, *column)
        };
        let name = |column: usize| {
            seen.columns[column]
                .split('(')
                .next()
                .unwrap_or_default()
                .to_lowercase()
        };
        let mut columns = Vec::from_iter((0..seen.columns.len()).filter(is_stale).map(name));
        let is_count_stale =
            seen.count == old.count && old.count != new.count && new.refusal.is_none();
        columns.extend(is_count_stale.then(String::new));
        (!columns.is_empty()).then_some(Stale { step, columns })
    };
    own.iter().filter_map(stale).collect()
}

/// For a race in which no answer was seen to be stale: the likeliest step, on one of those `tables`.
pub fn suspect<'a>(run: &'a Run, client: usize, tables: &[String]) -> Option<&'a Sent> {
    let own = run.last_attempt(client);
    let is_on_table = |step: &Sent| tables.iter().any(|table| step.effects.mentions(table));
    let last = |wanted: &dyn Fn(&Sent) -> bool| own.iter().rfind(|step| wanted(step)).copied();
    last(&|step| step.verb == Verb::Read && step.effects.is_plain_read() && is_on_table(step))
        .or_else(|| last(&|step| step.verb == Verb::Read && step.effects.is_plain_read()))
        .or_else(|| last(&|step| step.verb == Verb::Write && is_on_table(step)))
        .or_else(|| last(&|step| matches!(step.verb, Verb::Write | Verb::Read)))
}

/// The first write at or after `read`, on the table that it read or else on one of `tables`, if there is one.
pub fn relying_write<'a>(run: &'a Run, read: &Sent, tables: &[String]) -> Option<&'a Sent> {
    let later = run
        .of(read.client)
        .skip_while(|step| !std::ptr::eq(*step, read));
    let writes = later.filter(|step| step.verb == Verb::Write);
    let on = |tables: &[String]| {
        writes.clone().find(|step| {
            step.effects
                .tables_written
                .iter()
                .any(|table| tables.contains(table))
        })
    };
    on(&read.effects.tables_read)
        .or_else(|| on(tables))
        .or_else(|| writes.clone().next())
}

/// Whether a step of one client came inside a transaction of the other.
pub fn splits_a_transaction(run: &Run) -> bool {
    let mut is_open = [false; 2];
    run.steps.iter().any(|step| {
        match step.verb {
            Verb::Begin => is_open[step.client] = true,
            Verb::Commit | Verb::Rollback => is_open[step.client] = false,
            _ => {}
        }
        is_open[1 - step.client]
    })
}
