//! Samples the SQL server's sessions during a trial's window, on a connection of its own.

mod cycles;
mod naming;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::{Instant, sleep_until};

use crate::backend::sessions::{Look, OwnSessions, SessionState, SessionWatcher};
use crate::backend::{Setup, StoreKind};
use crate::engine::TrialState;
use crate::metrics::{
    ANOTHER_SESSION, Activity, Deadlock, LockMode, MOST_WAITS, Sampled, Sampling, StatementFigures,
    Wait, WaitKind,
};
use crate::model::{Error, Locked, MILLISECOND, Nanos, redact, seconds};
use crate::strategy::StrategyConfig;
use naming::Naming;

/// No round number, so that it keeps step with no job and no work.
const SHORTEST_PERIOD: Nanos = 197 * MILLISECOND;
/// A look costs more with each session, and tells more.
const PERIOD_PER_CLIENT: Nanos = 8 * MILLISECOND;

pub struct Sampler {
    store: &'static dyn StoreKind,
    setup: Arc<Setup>,
    /// For a service in a database that is not the trial's own: the sessions from before it started.
    strangers: Option<BTreeSet<u64>>,
    watcher: Option<Box<dyn SessionWatcher>>,
    /// Whether a pooler hides whose a session is.
    is_pooled: bool,
    naming: Naming,
    waits: IndexMap<Activity, (u64, IndexMap<String, u64>)>,
    deadlocks: IndexMap<Vec<Activity>, Deadlock>,
    /// The sessions and statements of the cycles in the latest look.
    latest_cycles: Vec<Vec<(u64, String)>>,
    sampling: Sampling,
}

impl Sampler {
    /// Call it before a service starts. None if there is nothing that it could tell from others' work.
    pub async fn new(strategy: &StrategyConfig, setup: &Arc<Setup>) -> Option<Self> {
        let (store, workload) = (strategy.store, &setup.workload);
        let connects_itself = strategy.properties().connects_itself;
        let is_unknown = connects_itself && !strategy.starts_program();
        let is_off = workload.store.sample_waits == Some(false);
        if is_off || is_unknown || !store.takes_sql() || strategy.store_server().is_none() {
            return None;
        }
        let mut strangers = None;
        if connects_itself && !workload.has_own_database() {
            let look = store.watch_sessions(setup).await.ok()?.look().await.ok()?;
            strangers = Some(look.sessions.iter().map(|it| it.id).collect());
        }
        Some(Self {
            store,
            naming: Naming::new(strategy, setup),
            setup: setup.clone(),
            strangers,
            watcher: None,
            is_pooled: false,
            waits: IndexMap::new(),
            deadlocks: IndexMap::new(),
            latest_cycles: Vec::new(),
            sampling: Sampling::default(),
        })
    }

    /// Call it after the clients have their connections, so that it takes none of theirs.
    pub async fn connect(&mut self) {
        match self.store.watch_sessions(&self.setup).await {
            Ok(mut watcher) => {
                self.is_pooled = watcher.is_pooled();
                self.watcher = Some(watcher);
            }
            Err(error) => self.give_up(&error),
        }
    }

    fn give_up(&mut self, error: &Error) {
        self.watcher = None;
        self.sampling.error = Some(redact(&error.to_string()));
    }

    /// Returns when the window ends, or the server fails it.
    pub async fn run(&mut self, state: &TrialState, origin: Instant) {
        let load = &state.workload.load;
        let period = (PERIOD_PER_CLIENT * Nanos::from(load.clients)).min(load.duration.0 / 5);
        let period = period.max(SHORTEST_PERIOD);
        let mut due = state.window().start + period / 2;
        while let Some(watcher) = &mut self.watcher {
            sleep_until(origin + Duration::from_nanos(due)).await;
            if due >= state.window().end {
                return;
            }
            let began = Instant::now();
            match watcher.look().await {
                Ok(look) => self.count(&look),
                Err(error) => self.give_up(&error),
            }
            self.sampling.took_s += began.elapsed().as_secs_f64();
            due = (due + period).max(origin.elapsed().as_nanos() as Nanos + period / 2);
        }
    }

    /// Whether only this process's sessions are known.
    fn sees_one_process(&self) -> bool {
        !self.setup.workload.has_own_database() && self.strangers.is_none() && !self.is_pooled
    }

    fn count(&mut self, look: &Look) {
        self.sampling.looks += 1;
        self.sampling.missing_grants = look
            .missing_grants
            .iter()
            .map(|it| it.to_string())
            .collect();
        let registered = self.setup.shared(OwnSessions::default);
        let registered = registered.0.locked().clone();
        let is_own = |session: &&SessionState| match &self.strangers {
            _ if self.setup.workload.has_own_database() && session.is_in_database => true,
            Some(strangers) => session.is_in_database && !strangers.contains(&session.id),
            None if self.is_pooled => self.naming.is_marked(&session.activity.statement),
            None => registered.contains(&session.id),
        };
        let own = BTreeSet::from_iter(look.sessions.iter().filter(is_own).map(|it| it.id));
        let is_of_run = |it: &SessionState| {
            own.contains(&it.id) || self.naming.names_trial(&it.activity.statement)
        };
        let by_id = IndexMap::from_iter(look.sessions.iter().map(|it| (it.id, it)));
        for session in look
            .sessions
            .iter()
            .filter(|it| it.is_busy && own.contains(&it.id))
        {
            let mut activity = self.naming.activity(&session.activity);
            if self.waits.len() >= MOST_WAITS && !self.waits.contains_key(&activity) {
                activity.statement = "(others)".into();
            }
            let (samples, holders) = self.waits.entry(activity).or_default();
            *samples += 1;
            let holder = cycles::holder(session, &by_id).map(|holder| match is_of_run(holder) {
                true => self.naming.statement(&holder.activity.statement),
                false => ANOTHER_SESSION.into(),
            });
            if let Some(holder) = holder.filter(|it| !it.is_empty()) {
                *holders.entry(holder).or_default() += 1;
            }
        }
        let standing = cycles::all(&by_id).into_iter().map(|cycle| (cycle, true));
        let broken = (look.deadlock.len() > 1).then(|| (Vec::from_iter(&look.deadlock), false));
        let before = std::mem::take(&mut self.latest_cycles);
        for (cycle, stands) in standing.chain(broken) {
            if !cycle.iter().all(|it| is_of_run(it)) {
                continue;
            }
            let identity = Vec::from_iter(cycle.iter().map(|it| (it.id, it.since.clone())));
            let mut waits =
                Vec::from_iter(cycle.iter().map(|it| self.naming.activity(&it.activity)));
            waits.sort_by(|a, b| a.statement.cmp(&b.statement));
            let deadlock = self
                .deadlocks
                .entry(waits.clone())
                .or_insert_with(|| cycles::deadlock(waits));
            deadlock.count += u64::from(!before.contains(&identity));
            deadlock.standing += u64::from(stands);
            self.latest_cycles.push(identity);
        }
    }

    /// `figures` are those of the statements that the clients sent.
    pub async fn finish(
        mut self,
        figures: &[StatementFigures],
        window: Nanos,
        processes: u32,
    ) -> Sampled {
        let scanned = match &mut self.watcher {
            Some(watcher) => watcher.scanned_tables().await.unwrap_or_default(),
            None => Vec::new(),
        };
        let scale = if self.sees_one_process() {
            processes
        } else {
            1
        };
        let per_sample = f64::from(scale) * seconds(window) / self.sampling.looks.max(1) as f64;
        let written = |text: &str| self.naming.as_written(text, figures);
        let restated = |activity: &Activity| Activity {
            statement: written(&activity.statement),
            ..activity.clone()
        };
        self.waits.sort_by(|_, a, _, b| b.0.cmp(&a.0));
        let mut all = Sampled::default();
        for (place, (activity, (samples, holders))) in self.waits.iter().enumerate() {
            let mut activity = restated(activity);
            // The server does not say which statement scans, so only the busiest is held to.
            if place == 0 && activity.kind == WaitKind::Work {
                activity.table = self.naming.table_among(&activity.statement, &scanned);
                activity.mode = activity.table.as_ref().map(|_| LockMode::Scan);
            }
            all.waits.push(Wait {
                activity,
                share: 0.0,
                samples: *samples,
                seconds: *samples as f64 * per_sample,
                blocked_by: None,
                holders: holders
                    .iter()
                    .map(|(text, count)| (written(text), *count))
                    .collect(),
            });
        }
        all.deadlocks
            .extend(self.deadlocks.values().map(|seen| Deadlock {
                count: seen.count,
                standing: seen.standing,
                ..cycles::deadlock(seen.waits.iter().map(restated).collect())
            }));
        all.sampling = Some(self.sampling);
        all
    }
}
