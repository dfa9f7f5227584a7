//! Makes an operation's `draw`s. The rows that they choose among are read once, from the fresh data.

use std::sync::{Arc, OnceLock};

use rand::RngExt;

use crate::backend::{Setup, StoreKind};
use crate::engine::Attempt;
use crate::model::{Error, Operation};
use crate::races::Call;
use crate::script::{
    Dice, Draw, Expression, Names, Narrowing, Rows, Slot, Sql, Steered, Value, Variables,
};
use crate::workload::{Drawer, Drawn, Origin, Stream, stream};

const MOST_ROWS: usize = 1_000_000;

enum Source {
    Value(Slot, Expression),
    /// The expression picks a row, and each slot gets the column at that place.
    Rows(Expression, Vec<Vec<Value>>, Vec<(Slot, usize)>),
}

/// For each operation.
#[derive(Default)]
pub struct Draws(OnceLock<Vec<Vec<Source>>>);

impl Draws {
    /// Those of the trial. They draw nothing until they are loaded.
    pub fn of(setup: &Setup) -> Arc<Self> {
        setup.shared(Self::default)
    }

    pub async fn load(store: &dyn StoreKind, setup: &Arc<Setup>) -> Result<(), Error> {
        let (own, workload) = (Self::of(setup), &setup.workload);
        if own.0.get().is_some() {
            return Ok(());
        }
        let mut all = Vec::new();
        for (class, operation) in workload.operation.keys().enumerate() {
            let mut sources = Vec::new();
            for (slot, drawn) in &workload.compiled.given[class].draws {
                let field = format!(
                    "operation.{operation}.draw.{}",
                    workload.compiled.names.name(*slot)
                );
                sources.push(match drawn {
                    Drawn::Value(expression) => Source::Value(*slot, expression.clone()),
                    Drawn::Row(query) => read(store, setup, class, *slot, query)
                        .await
                        .map_err(|error| error.context(field))?,
                });
            }
            all.push(sources);
        }
        own.0.get_or_init(|| all);
        Ok(())
    }

    pub fn make(
        &self,
        class: usize,
        dice: &Dice,
        names: &Names,
        variables: &mut Variables,
    ) -> Result<(), String> {
        for source in self.0.get().map_or(&[][..], |all| &all[class]) {
            match source {
                Source::Value(slot, expression) => {
                    variables.set(*slot, expression.evaluate(variables, names, dice)?)
                }
                Source::Rows(pick, rows, columns) => {
                    let row = &rows[pick.evaluate(variables, names, dice)?.int()? as usize - 1];
                    columns
                        .iter()
                        .for_each(|(slot, column)| variables.set(*slot, row[*column].clone()));
                }
            }
        }
        Ok(())
    }
}

async fn read(
    store: &dyn StoreKind,
    setup: &Arc<Setup>,
    class: usize,
    slot: Slot,
    query: &Sql,
) -> Result<Source, Error> {
    let (compiled, mut values, mut rows) = (
        &setup.workload.compiled,
        Vec::new(),
        Rows::keeping(MOST_ROWS),
    );
    let (names, name) = (&compiled.names, compiled.names.name(slot));
    query
        .bind(&compiled.initial, names, &mut values)
        .map_err(Error::Input)?;
    let count = store
        .snapshot(setup)
        .await?
        .select(
            &Sql::verbatim(query.with_literals(&values), query.syntax),
            &mut rows,
        )
        .await?;
    match count as usize {
        0 => {
            return Err(Error::Input(
                "it finds no row to draw; add some to the schema".into(),
            ));
        }
        1..=MOST_ROWS => {}
        _ => {
            return Err(Error::Input(format!(
                "it finds {count} rows, past the limit of {MOST_ROWS}; add a LIMIT"
            )));
        }
    }
    // So that one seed draws the same rows, in whatever order the server keeps them.
    rows.kept.sort_by_cached_key(|row| {
        (
            row.first().and_then(|value| value.int().ok()),
            format!("{row:?}"),
        )
    });
    let prefix = format!("{name}_");
    let named = rows
        .columns
        .iter()
        .enumerate()
        .filter_map(|(place, column)| Some((names.of_column(&prefix, column)?, place)));
    let columns = Vec::from_iter(named.chain([(slot, 0)]));
    let given = &compiled.given[class];
    let is_missing = |used: &&Slot| {
        columns.iter().all(|(own, _)| own != *used)
            && given.draws.iter().all(|(own, _)| own != *used)
            && compiled.initial.get(**used).is_none()
            && !given.is_captured(**used)
    };
    if let Some(column) = given
        .used
        .iter()
        .filter(is_missing)
        .find_map(|used| names.name(*used).strip_prefix(&prefix))
    {
        return Err(Error::Input(format!(
            "it has no column `{column}`; it selects {}",
            rows.columns.join(", ")
        )));
    }
    let pick = Expression::drawing(&format!("random(1, {count})"), name, &mut Names::default())
        .map_err(Error::Input)?;
    Ok(Source::Rows(pick, rows.kept, columns))
}

/// The dice of an operation under load. They are the same in each of its attempts.
pub fn dice(setup: &Setup, attempt: &Attempt) -> Dice {
    Dice {
        seed: stream(
            setup.workload.seed,
            attempt.trial(),
            Stream::Scripts,
            attempt.operation().number,
        )
        .random(),
        narrowing: match (setup.draws_alike, setup.narrows_draws) {
            (true, _) => Narrowing::Alike(Default::default()),
            (_, true) => Narrowing::LowestTwo,
            _ => Narrowing::None,
        },
    }
}

/// The operation that the search for races means by `call`, with its keys.
pub fn steered_operation(
    drawer: &Drawer,
    setup: &Setup,
    class: usize,
    call: &Call,
    number: u64,
    steered: &Steered,
) -> Operation {
    /// The id of the draw that decides an operation's amounts, or its row of a trace.
    const ENTRY: u64 = u64::MAX;
    let (origin, mut operation) = (Origin::Own { class }, Operation::default());
    drawer.draw_from(origin, call.seed, &mut operation);
    if !operation.keys.is_empty() {
        let entry = steered.steer(Draw {
            id: ENTRY,
            low: 0,
            high: 999_999,
            value: (call.seed % 1_000_000) as i64,
        });
        drawer.draw_from(origin, entry as u64, &mut operation);
        if operation.trace_entry.is_none() {
            setup
                .workload
                .steer_keys(&mut operation, steered, setup.spec.order);
        }
    }
    (operation.number, operation.work, operation.fault) = (number, 0, None);
    operation
}
