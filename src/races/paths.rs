//! What running the operations alone has taught: the ways that each can go, and calls that go them.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use super::lab::{Run, Start};
use super::stepper::Sent;
use super::{Call, Refusal, Site};
use crate::backend::sandbox::Sandbox;
use crate::model::Outcome;
use crate::script::{Draw, Verb};

const MOST_EXAMPLES: usize = 12;
/// Stands among the tables for all locks by name.
const NAMED_LOCKS: usize = usize::MAX;

/// The statements that an operation ran, each with whether it matched any row, and how it ended.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Path {
    steps: Vec<(Site, bool, Option<Refusal>)>,
    decisions: Vec<(usize, bool)>,
    pub outcome: Outcome,
    status: Option<u16>,
    /// The tables that it changed, if it ran alone. They tell what a function did inside.
    changed: BTreeSet<usize>,
}

impl Path {
    pub fn of(run: &Run, client: usize) -> Self {
        let step = |step: &Sent| {
            (
                step.site.clone(),
                step.reply.count > 0,
                step.reply.refusal.clone(),
            )
        };
        // A loop is one path, however often it goes round.
        let mut seen = HashSet::new();
        let steps = run.last_attempt(client).into_iter().map(step);
        let ending = &run.endings[client];
        Self {
            steps: steps.filter(|step| seen.insert(step.clone())).collect(),
            decisions: ending.decisions.clone(),
            outcome: ending.outcome,
            status: ending.status,
            changed: match run.endings[1 - client].outcome {
                Outcome::Skipped => run.diff.tables(),
                _ => BTreeSet::new(),
            },
        }
    }
}

#[derive(Clone)]
pub struct Example {
    /// With each draw pinned to what it took, but for those that are unique ids.
    pub call: Call,
    pub draws: Vec<Draw>,
}

impl Example {
    pub fn new(call: &Call, run: &Run) -> Self {
        let draws = Vec::from_iter(
            run.endings[0]
                .draws
                .iter()
                .filter(|draw| !draw.is_unique_id())
                .copied(),
        );
        let mut call = call.clone();
        call.steering
            .pins
            .extend(draws.iter().map(|draw| (draw.id, draw.value)));
        Self { call, draws }
    }
}

/// A path of one operation, with what is known of it.
pub struct KnownPath {
    pub operation: usize,
    pub path: Path,
    /// Where it was first seen. All its examples go it from there.
    pub start: Rc<Start>,
    /// The run of its first example.
    pub run: Rc<Run>,
    pub examples: Vec<Example>,
    pub footprint: Footprint,
}

/// The tables that steps use.
#[derive(Default, Clone)]
pub struct Footprint {
    /// Written or locked.
    pub held: BTreeSet<usize>,
    pub read: BTreeSet<usize>,
}

impl Footprint {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Sent>, data: &dyn Sandbox) -> Self {
        let (tables, mut footprint) = (data.tables(), Self::default());
        for step in steps {
            let effects = &step.effects;
            let is_indirect = data
                .indirections()
                .iter()
                .any(|name| effects.mentions(name));
            let is_among = |table: usize, names: &[String]| {
                is_indirect
                    || names
                        .iter()
                        .any(|name| name.eq_ignore_ascii_case(&tables[table].name))
            };
            let named =
                Vec::from_iter((0..tables.len()).filter(|table| is_among(*table, &effects.names)));
            let reads = |table: &usize| {
                is_among(*table, &effects.tables_read)
                    || effects.kind != crate::script::StatementKind::Insert
            };
            footprint.read.extend(named.iter().copied().filter(reads));
            if step.verb == Verb::Write || effects.locks_rows {
                // A foreign key locks the row that it refers to.
                let columns = named.iter().flat_map(|table| &tables[*table].columns);
                footprint
                    .held
                    .extend(columns.filter_map(|column| Some(column.references?.0)));
                footprint.held.extend(named);
            }
            footprint.held.extend(
                (effects.takes_named_lock || effects.frees_named_lock).then_some(NAMED_LOCKS),
            );
        }
        footprint
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        !self.held.is_disjoint(&other.held)
            || !self.held.is_disjoint(&other.read)
            || !self.read.is_disjoint(&other.held)
    }
}

#[derive(Default, derive_more::Deref)]
pub struct Paths(Vec<KnownPath>);

impl Paths {
    /// Takes note of a run alone. Returns the place of its path, and whether that is new.
    pub fn note(
        &mut self,
        start: &Start,
        call: &Call,
        run: &Rc<Run>,
        data: &dyn Sandbox,
    ) -> (usize, bool) {
        let path = Path::of(run, 0);
        let example = Example::new(call, run);
        let is_it = |known: &KnownPath| known.operation == call.operation && known.path == path;
        if let Some(place) = self.0.iter().position(is_it) {
            let known = &mut self.0[place];
            let is_other = known
                .examples
                .iter()
                .all(|other| other.draws != example.draws);
            if start.history.is_empty()
                && known.start.history.is_empty()
                && is_other
                && known.examples.len() < MOST_EXAMPLES
            {
                known.examples.push(example);
            }
            return (place, false);
        }
        let mut footprint = Footprint::of(&run.steps, data);
        footprint.held.extend(run.diff.tables());
        self.0.push(KnownPath {
            operation: call.operation,
            start: Rc::new(start.clone()),
            run: run.clone(),
            examples: vec![example],
            path,
            footprint,
        });
        (self.0.len() - 1, true)
    }
}
