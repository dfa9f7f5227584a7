//! The verdict in words: a headline, a line for each strategy, and notes.

use super::causes;
use crate::analysis::evidence::{self, Undone, what_came_back};
use crate::analysis::ranking::{
    Measure, Pick, Preference, Standings, TAIL_RATIO, is_failing, is_sound, worst_success,
};
use crate::analysis::summary::Summary;
use crate::analysis::{hot_key, slo};
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::results::figures::{counted, grouped, listed, number, percent, time};
use crate::results::{Cell, Figures, RunResult, Stage, StrategyLine};

const HEADLINE_CHARACTERS: usize = 100;
/// Below this share of its ceiling, the hottest key is not worth a word.
const NOTABLE_KEY_LOAD: f64 = 0.5;
/// Nor is a smaller share of undone operations.
const NOTABLE_SHARE: f64 = 0.01;

/// The `opening` with its `rest`, or alone if both are too long for a headline.
pub fn headline_of(opening: &str, rest: &str) -> String {
    let whole = format!("{opening}{rest}.");
    if whole.chars().count() <= HEADLINE_CHARACTERS {
        whole
    } else {
        format!("{opening}.")
    }
}

pub fn nothing_eligible(cells: &[&Cell]) -> String {
    let why = if !cells.iter().any(|cell| evidence::measured_anything(cell)) {
        return "Nothing was measured: no operation was committed.".into();
    } else if cells
        .iter()
        .any(|cell| is_sound(cell) && cell.counts.outcomes.committed > 0)
    {
        "each safe one refuses most of some operation"
    } else if cells.iter().any(|cell| is_sound(cell)) {
        "no safe strategy committed anything"
    } else if cells.iter().any(|cell| cell.info.shares_own_sql) {
        "nothing checked the outcome of your own SQL"
    } else if cells.iter().any(|cell| cell.audit.blames_store()) {
        "the store lost data"
    } else {
        "each is unsafe, is a ceiling, or has no valid audit"
    };
    format!("No strategy can be recommended: {why}.")
}

/// " of order in stage spike", or nothing for all operations.
fn whose(undone: Undone<'_>) -> String {
    let scope = undone.scope;
    let during = scope
        .stage
        .map(|place| format!(" in stage {}", scope.cell.stages[place].name));
    let name = scope
        .operation
        .map_or("its operations".into(), |name| format!("`{name}`"));
    format!(
        "{} of {name}{}",
        percent(undone.share()),
        during.unwrap_or_default()
    )
}

/// "drops 79% of its operations"
fn left_undone(undone: Undone<'_>) -> String {
    let outcomes = undone.scope.pooled().outcomes;
    let ways = [
        (undone.refused, "refuses"),
        (outcomes.dropped, "drops"),
        (outcomes.timed_out, "times out on"),
        (outcomes.gave_up, "gives up on"),
    ];
    let only = ways
        .into_iter()
        .find(|(count, _)| *count == undone.refused + undone.unsuccessful);
    format!(
        "{} {}",
        only.map_or("does not complete", |(_, verb)| verb),
        whose(undone)
    )
}

/// Why a strategy that broke no data is still not one to take.
pub fn exclusions(cells: &[&Cell]) -> Vec<String> {
    let why = |cell: &&Cell| {
        let name = &cell.strategy;
        if cell.counts.outcomes.committed == 0 {
            return Some(format!(
                "{name} committed nothing: {}.",
                what_came_back(cell)
            ));
        }
        if let Some(undone) = evidence::mostly_refused(cell) {
            return Some(format!(
                "{name} is not recommended: it {}, although the keys have enough.",
                left_undone(undone)
            ));
        }
        cell.info.shares_own_sql.then(|| format!(
            "{name} is not recommended: it lets several holders of a key run your SQL at once, and nothing checked your tables."
        ))
    };
    cells.iter().filter_map(why).collect()
}

/// What the run did not test.
pub fn omissions(result: &RunResult, cell: &Cell) -> Vec<String> {
    let operations = cell.profile.operations.iter();
    let idle: Vec<_> = operations
        .filter(|(_, operation)| operation.tally.outcomes.offered == 0)
        .map(|(name, _)| format!("`{name}`"))
        .collect();
    let idle = (!idle.is_empty()).then(|| {
        format!(
            "No arrival was {}, so it was not tested; raise its rate or weight, or load.duration.",
            idle.join(" or ")
        )
    });
    let own_tables = result.workload.runs_own_sql().then(|| {
        "The audit covered only lockbench's own table. What your SQL did to your tables was not checked.".into()
    });
    idle.into_iter().chain(own_tables).collect()
}

pub fn caveats(cell: &Cell) -> Option<String> {
    let caveats = &cell.info.caveats;
    (!caveats.is_empty()).then(|| format!("Caveat of {}: {}", cell.strategy, caveats.join(" ")))
}

fn p99(cell: &Cell) -> String {
    format!(
        "{}{}",
        if cell.p99_is_floor() { "≥" } else { "" },
        time(cell.p99_us.estimate)
    )
}

/// The figures that a cell is ranked by.
fn figures(cell: &Cell) -> String {
    let ticks = cell.audit.ticks.unwrap_or_default();
    let whose = if cell.profile.operations.len() > 1 {
        " in its worst operation"
    } else {
        ""
    };
    match Measure::of(cell) {
        Measure::Throughput => {
            let undone = Some(Undone::of(cell.all_operations()))
                .filter(|undone| undone.share() >= NOTABLE_SHARE);
            let undone = undone.map(|undone| format!(", but it {}", left_undone(undone)));
            format!(
                "{}/s, p99 {}{}",
                number(cell.throughput.estimate),
                p99(cell),
                undone.unwrap_or_default()
            )
        }
        Measure::Latency if cell.audit.refused > 0 && cell.counts.outcomes.rejected > 0 => {
            format!(
                "p99 {}, but it {}",
                p99(cell),
                left_undone(Undone::of(cell.all_operations()))
            )
        }
        Measure::Latency => format!(
            "p99 {}, {} success{whose}",
            p99(cell),
            percent(worst_success(cell))
        ),
        Measure::Ticks => format!(
            "missed {} of {}",
            grouped(ticks.missed as f64),
            counted(ticks.due, "tick")
        ),
    }
}

/// "misses the SLO", and by which figures.
fn miss(cell: &Cell) -> String {
    let Some(scope) =
        slo::worst_miss(cell).filter(|scope| scope.stage.is_some() || scope.operation.is_some())
    else {
        return format!("misses the SLO, with {}", figures(cell));
    };
    let Figures {
        outcomes,
        latency_us,
    } = scope.pooled();
    let floor = if latency_us
        .p99
        .is_some_and(|p99| cell.is_floor(outcomes, p99))
    {
        "≥"
    } else {
        ""
    };
    let whose = scope.operation.map(|name| format!(" for {name}"));
    let during = scope
        .stage
        .map(|place| format!(" in stage {}", cell.stages[place].name));
    format!(
        "misses the SLO{}{}, with p99 {floor}{}, {} success",
        whose.unwrap_or_default(),
        during.unwrap_or_default(),
        time(latency_us.p99),
        percent(outcomes.success())
    )
}

/// Which stages overloaded it, and when it was well again after each overload; none without stages.
fn recovery(cell: &Cell) -> Option<String> {
    let last = cell.stages.last()?;
    let overloads = cell
        .stages
        .chunk_by(|a, b| a.overloaded == b.overloaded)
        .filter(|stages| stages[0].overloaded);
    let described = |stages: &[Stage]| {
        let end = &stages[stages.len() - 1];
        let after = match end.recovered_after_s.flatten() {
            None if end.name == last.name => "the trial ends before it can recover".into(),
            None => "it is still not well when the trial ends".into(),
            Some(0.0) => "it is well again at once".into(),
            Some(seconds) => format!("it is well again {} later", time(seconds * 1e6)),
        };
        let names: Vec<_> = stages.iter().map(|stage| &stage.name).collect();
        let noun = if names.len() == 1 { "stage" } else { "stages" };
        format!("it is overloaded in {noun} {}, and {after}", listed(&names))
    };
    let all: Vec<_> = overloads.map(described).collect();
    Some(if all.is_empty() {
        "no stage overloads it".into()
    } else {
        all.join("; ")
    })
}

/// What the load asks of the hottest key, and the most that it carries one holder at a time.
pub struct HotKey {
    pub demand: f64,
    pub ceiling: f64,
    /// Whether the arrivals are fixed, and more than the ceiling.
    pub is_overloaded: bool,
}

/// One point of a result, with some strategy that is eligible.
pub struct Story<'a> {
    pub result: &'a RunResult,
    pub cells: &'a [&'a Cell],
    pub standings: &'a Standings<'a>,
    pub pick: Pick,
    /// The strategies that a run which was cut short never came to.
    pub not_run: &'a [&'a String],
}

impl Story<'_> {
    pub fn picked(&self) -> &Cell {
        self.standings.cells[self.pick.place]
    }

    fn has_one_trial(&self) -> bool {
        self.picked().samples().count() == 1
    }

    fn margin(&self) -> String {
        percent(self.picked().terms.margin())
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.standings.cells.len()).filter(|place| *place != self.pick.place)
    }

    /// The eligible strategies that let one write of a key succeed at a time.
    fn plain_locks(&self) -> impl Iterator<Item = &Cell> {
        self.standings
            .cells
            .iter()
            .copied()
            .filter(|cell| cell.info.holders == Some(1))
    }

    pub fn hot_key(&self) -> Option<HotKey> {
        let ceiling = self
            .plain_locks()
            .filter_map(|cell| cell.hot_key_ceiling)
            .reduce(f64::max)?;
        let demand = hot_key::demand(self.picked())?;
        let is_overloaded = self.standings.measure == Measure::Latency && demand > ceiling;
        let is_notable =
            self.standings.measure != Measure::Ticks && demand >= NOTABLE_KEY_LOAD * ceiling;
        is_notable.then_some(HotKey {
            demand,
            ceiling,
            is_overloaded,
        })
    }

    pub fn headline(&self) -> String {
        let name = &self.picked().strategy;
        if !slo::holds(self.picked()) {
            return headline_of(
                "No safe strategy meets the SLO",
                &format!("; {name} comes closest"),
            );
        }
        if !self.not_run.is_empty() {
            return headline_of(
                "Undecided",
                ": the run was cut short before every strategy had a trial",
            );
        }
        if self.standings.cells.len() == 1 {
            let faults = if self.result.workload.fault.is_empty() {
                "with no faults"
            } else {
                "under these faults"
            };
            let audit = if self.result.workload.runs_own_sql() {
                "the audit of lockbench's table"
            } else {
                "the audit"
            };
            return headline_of(
                &format!("{name} passed {audit}"),
                &format!(" {faults}; no other strategy is eligible"),
            );
        }
        if self.pick.is_decided {
            return headline_of(&format!("Take {name}"), &format!(": {}", self.why()));
        }
        if self.has_one_trial() {
            return headline_of(
                &format!("Undecided: {name} looks best"),
                ", after only one trial",
            );
        }
        let threat = self.standings.race.threats_to(self.pick.place).next();
        let doubt = threat.map(|threat| {
            format!(
                ", but {} could be over {} better",
                self.standings.cells[threat].strategy,
                self.margin()
            )
        });
        headline_of(
            &format!("Undecided: {name} looks best"),
            &doubt.unwrap_or_default(),
        )
    }

    fn why(&self) -> String {
        let race = &self.standings.race;
        let Some(next) = race.rivals().find(|place| *place != self.pick.place) else {
            let does_less = |place| slo::holds(self.standings.cells[place]);
            return if self.others().any(does_less) {
                "the others leave more of the work undone"
            } else {
                "it alone meets the SLO"
            }
            .into();
        };
        let level = match self.standings.measure {
            Measure::Throughput => "as fast as any",
            Measure::Latency if is_failing(self.picked()) => "as successful as any",
            Measure::Latency => "as quick as any",
            Measure::Ticks => "as punctual as any",
        };
        let level = format!("{level} (within {})", self.margin());
        match self.pick.preference {
            Some(Preference::ShorterTail) => format!("{level}, with a clearly shorter tail"),
            Some(Preference::HoldsAcrossMachines) => {
                format!("{level}, and it holds across machines")
            }
            Some(Preference::NoFurtherServer) => format!("{level}, and it needs no further server"),
            Some(Preference::KeepsItsLock) => {
                format!("{level}, and it cannot lose its lock unnoticed")
            }
            Some(Preference::NoCaveat) => format!("{level}, and it has no caveat"),
            None if race.is_behind(next, self.pick.place) && self.pick.place == 0 => {
                let next = self.standings.cells[next];
                format!(
                    "{}, where {} has {}",
                    figures(self.picked()),
                    next.strategy,
                    self.gap(next)
                )
            }
            None => level,
        }
    }

    /// How a cell's figure stands to the pick's, in the rounds that both ran.
    fn gap(&self, cell: &Cell) -> String {
        let picked = self.picked();
        let [mine, theirs] = Summary::of_shared_rounds(cell, picked);
        let ratio = mine.throughput / theirs.throughput;
        let gap = match self.standings.measure {
            Measure::Throughput if ratio.is_finite() => match ratio {
                ..1.0 => format!("{} fewer commits", percent(1.0 - ratio)),
                1.0 => "as many commits".into(),
                _ => format!("{} more commits", percent(ratio - 1.0)),
            },
            Measure::Throughput => format!("{}/s", number(cell.throughput.estimate)),
            Measure::Latency if is_failing(cell) || is_failing(picked) => {
                return format!("{} success", percent(worst_success(cell)));
            }
            Measure::Latency => return format!("a p99 of {}", p99(cell)),
            Measure::Ticks => return figures(cell),
        };
        if mine.rounds == cell.samples().count().max(picked.samples().count()) {
            gap
        } else {
            format!("{gap} in {}", counted(mine.rounds as u64, "shared round"))
        }
    }

    /// The pick's line, and then one for each other eligible strategy, best first.
    pub fn lines(&self) -> Vec<StrategyLine> {
        let line = |place: usize, text: String| {
            let cell = self.standings.cells[place];
            let text =
                recovery(cell).map_or(text.clone(), |recovery| format!("{text}; {recovery}"));
            StrategyLine {
                strategy: cell.strategy.clone(),
                text,
            }
        };
        let others = self.others().map(|place| line(place, self.line_of(place)));
        [line(self.pick.place, figures(self.picked()))]
            .into_iter()
            .chain(others)
            .collect()
    }

    fn line_of(&self, place: usize) -> String {
        let race = &self.standings.race;
        let (cell, picked, pick) = (self.standings.cells[place], self.picked(), self.pick.place);
        let misses_slo = slo::holds(picked) && !slo::holds(cell);
        let mut peers = [picked]
            .into_iter()
            .chain(self.standings.cells.iter().copied());
        let is_rival = race.rivals().any(|rival| rival == place);
        if let Some(undone) = peers
            .find_map(|peer| evidence::does_less(cell, peer))
            .filter(|_| !misses_slo && !is_rival)
        {
            let cause = causes::cause(cell, picked).filter(|_| {
                undone.refused + undone.scope.pooled().outcomes.dropped == 0
                    && cell.recovered_after_s.is_none()
            });
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            return format!(
                "{}, so its speed is not compared{cause}",
                left_undone(undone)
            );
        }
        let is_behind = race.is_behind(place, pick) || race.is_out(place);
        let gap = self.gap(cell);
        let mut text = if misses_slo {
            miss(cell)
        } else if is_behind {
            gap
        } else if race.cannot_beat(place, pick) && race.cannot_beat(pick, place) {
            format!("the same within {}", self.margin())
        } else if race.is_behind(pick, place) || self.has_one_trial() {
            gap
        } else {
            format!("{gap}, not shown to differ")
        };
        let [mine, theirs] = Summary::of_shared_rounds(cell, picked);
        let tails = mine
            .p99_us
            .zip(theirs.p99_us)
            .map(|(mine, theirs)| mine / theirs);
        let tails = tails
            .filter(|_| self.standings.measure == Measure::Throughput)
            .unwrap_or(1.0);
        if tails >= TAIL_RATIO {
            text += &format!("; p99 {tails:.1} times as long");
        } else if tails <= 1.0 / TAIL_RATIO {
            return format!(
                "{text}; but its p99 is only {}, so weigh it if the tail matters more",
                p99(cell)
            );
        }
        let cause = match self.standings.measure {
            _ if !(misses_slo || is_behind || tails >= TAIL_RATIO) => None,
            // An overload is the cause, and a mean over calm and storm would only blur it.
            _ if cell.recovered_after_s.is_some() => None,
            Measure::Ticks => causes::missed_ticks(cell),
            Measure::Throughput | Measure::Latency => causes::cause(cell, picked),
        };
        cause.map_or(text.clone(), |cause| format!("{text}: {cause}"))
    }

    pub fn notes(&self) -> Vec<String> {
        let caveat = caveats(self.picked()).filter(|_| slo::holds(self.picked()));
        [
            self.doubt(),
            self.slo(),
            self.hot_key_note(),
            self.ceiling(),
            self.pipe(),
            caveat,
        ]
        .into_iter()
        .flatten()
        .chain(exclusions(self.cells))
        .chain(omissions(self.result, self.picked()))
        .collect()
    }

    /// What is known and what is not, while the verdict is undecided.
    fn doubt(&self) -> Option<String> {
        if !self.not_run.is_empty() {
            return Some(format!("There is no trial of {}.", listed(self.not_run)));
        }
        let rounds = self.picked().samples().count();
        if rounds == 1 {
            return Some("One trial leaves this unproven.".into());
        }
        let name = |place: usize| self.standings.cells[place].strategy.as_str();
        let race = &self.standings.race;
        let threats: Vec<_> = race.threats_to(self.pick.place).collect();
        if threats.is_empty() || !slo::holds(self.picked()) {
            return None;
        }
        let cleared: Vec<_> = race
            .rivals()
            .filter(|place| *place != self.pick.place && !threats.contains(place))
            .map(name)
            .collect();
        let known = (!cleared.is_empty())
            .then(|| format!(" They do rule it out for {}.", listed(&cleared)));
        Some(format!(
            "{rounds} rounds do not rule out that {} beats {} by more than {}.{}",
            threats
                .into_iter()
                .map(name)
                .collect::<Vec<_>>()
                .join(" or "),
            name(self.pick.place),
            self.margin(),
            known.unwrap_or_default()
        ))
    }

    fn slo(&self) -> Option<String> {
        let picked = self.picked();
        let (name, target) = (&picked.strategy, slo::describe(picked));
        let untested = slo::untested(picked);
        Some(match picked.worst_slo()? {
            SloStatus::Unproven if !untested.is_empty() => {
                format!(
                    "The SLO of {} was not tested, as none was committed.",
                    listed(&untested)
                )
            }
            SloStatus::Unproven if picked.audit.refused > 0 => {
                format!(
                    "The SLO of {target} is unproven: {name} refuses some of the work, and refusing is quick."
                )
            }
            SloStatus::Met => format!("{name} meets the SLO of {target}."),
            SloStatus::Unproven => {
                format!(
                    "The SLO of {target} is unproven: the estimate of {name} is within it, but more trials must show that it holds."
                )
            }
            SloStatus::Missed => format!("The SLO is {target}."),
        })
    }

    fn hot_key_note(&self) -> Option<String> {
        let HotKey {
            demand,
            ceiling,
            is_overloaded,
        } = self.hot_key()?;
        let locks: Vec<_> = self
            .plain_locks()
            .map(|cell| cell.strategy.as_str())
            .collect();
        let under = match locks[..] {
            [only] => only,
            _ if locks.len() == self.standings.cells.len() => "any of these strategies",
            _ => "any of those that admit one writer at a time",
        };
        let carries = format!(
            "carries at most about {} writes a second under {under}",
            number(ceiling)
        );
        Some(if is_overloaded {
            format!(
                "The hottest key {carries}, and the load asks {} of it{}. No choice among the locks that were run will help.",
                number(demand),
                if self.picked().terms.peak_ratio.is_some() {
                    " at its peak"
                } else {
                    ""
                }
            )
        } else {
            format!("The hottest key {carries}.")
        })
    }

    fn pipe(&self) -> Option<String> {
        let cost = |cell: &&Cell| {
            Some(format!(
                "{} to {}",
                time(cell.empty_call_us?),
                cell.strategy
            ))
        };
        let costs: Vec<_> = self.cells.iter().filter_map(cost).collect();
        (!costs.is_empty()).then(|| format!(
        "An empty call through the pipe takes {}. Each acquire and each release includes that, and it is not the library's.",
        listed(&costs)
    ))
    }

    fn ceiling(&self) -> Option<String> {
        let ceiling = self
            .cells
            .iter()
            .find(|cell| cell.info.ceiling && cell.audit.status == AuditStatus::Valid)?;
        let gain = match self.standings.measure {
            Measure::Throughput => {
                let picked = self
                    .picked()
                    .throughput
                    .estimate
                    .filter(|throughput| *throughput > 0.0)?;
                match ceiling.throughput.estimate? / picked {
                    ..1.0 => format!(
                        "{}/s, which is less than {}",
                        number(ceiling.throughput.estimate),
                        self.picked().strategy
                    ),
                    times => format!("{} times the throughput", number(times)),
                }
            }
            Measure::Latency | Measure::Ticks => figures(ceiling),
        };
        Some(format!(
            "If the work needed no read, and moved to `before`, {} would give {gain}.",
            ceiling.strategy
        ))
    }
}
