//! Each thing that a comparison found, in words.

use crate::analysis::compare::{
    CellChange, Change, Comparison, Gap, Lack, Metric, Note, Part, Races, Reason, Side, Status,
    Survivals,
};
use crate::results::figures::{grouped, listed, number, percent, time};
use crate::results::{FewerRows, Survival};

/// One row of the table, and one case of JUnit.
#[derive(Default)]
pub struct Finding<'a> {
    pub status: Status,
    pub title: String,
    pub figure: String,
    pub baseline: String,
    pub candidate: String,
    pub change: Option<String>,
    pub interval: Option<String>,
    pub reason: Option<String>,
    /// What follows the title in a sentence.
    predicate: String,
    /// None for what is missing or broken.
    pub measured: Option<&'a Change>,
}

impl Finding<'_> {
    fn new(status: Status, figure: &str, sides: [impl Into<String>; 2], predicate: String) -> Self {
        let [baseline, candidate] = sides.map(Into::into);
        Self {
            status,
            figure: figure.into(),
            baseline,
            candidate,
            predicate,
            ..Self::default()
        }
    }

    /// As a sentence names it.
    pub fn phrase(&self) -> String {
        format!("{}{}", self.title, self.predicate)
    }

    /// The status, with its reason if it has one.
    pub fn verdict(&self) -> String {
        super::status_name(self.status).to_owned() + &aside(self.reason.as_deref())
    }

    /// Half the throughput is as grave as twice the p99, or as half of all operations failing.
    /// What is missing or broken is graver than any figure.
    fn gravity(&self) -> f64 {
        self.measured.map_or(f64::INFINITY, |change| {
            match change.metric.is_undone_share() {
                true => -(-change.change.abs()).ln_1p().max(-f64::MAX),
                false => change.change.ln_1p().abs().min(f64::MAX),
            }
        })
    }
}

/// "p99", "p99 of order" or "p99 of order in stage rush".
fn of_part(figure: &str, part: &Part) -> String {
    let operation = part.operation.iter().map(|name| format!(" of {name}"));
    let stage = part.stage.iter().map(|name| format!(" in stage {name}"));
    format!("{figure}{}", String::from_iter(operation.chain(stage)))
}

fn of_change<'a>(comparison: &Comparison, change: &'a Change) -> Finding<'a> {
    let (name, mut shown): (_, fn(f64) -> String) = match change.metric {
        Metric::Capacity => ("capacity", number),
        Metric::Throughput if comparison.notes.contains(&Note::OpenLoop) => ("served/s", number),
        Metric::Throughput => ("throughput", number),
        Metric::P99 => ("p99", time),
        Metric::Success => ("success", percent),
        Metric::Failures => ("failures", percent),
        Metric::Refusals => ("refusals", percent),
        Metric::RetriesPerCommit => ("attempts", |retries| number(1.0 + retries)),
        Metric::RoundTripsPerCommit => ("round trips", number),
    };
    if change.metric.is_speed() && comparison.relative_to.is_some() {
        shown = |ratio| format!("{}x", number(ratio));
    }
    // A change of failures or refusals is in percentage points.
    let unit = if change.metric.is_undone_share() {
        "pt"
    } else {
        "%"
    };
    let signed = |share: f64| match share {
        ..=-0.0005 => format!("-{}", percent(-share)),
        0.0005.. => format!("+{}", percent(share.min(1e4))),
        _ => "0%".into(),
    };
    let amount = |share| signed(share).replace('%', unit);
    let (collapsed, trials) = (change.collapsed_trials, change.candidate_trials);
    let reason = change.reason.map(|reason| match reason {
        Reason::Collapsed => format!("{collapsed} of {trials} trials collapsed"),
        Reason::DidLess => "it did less".into(),
        Reason::Floor => "only a floor".into(),
        Reason::Method(_) => "another method".into(),
    });
    let (figure, size) = (of_part(name, &change.part), amount(change.change));
    let predicate = format!("'s {figure} {size}{}", aside(reason.as_deref()));
    let interval = |(low, high)| format!("{} to {}", amount(low), amount(high));
    let sides = [change.baseline, change.candidate].map(shown);
    Finding {
        change: Some(size),
        interval: change.interval.map(interval),
        reason,
        measured: Some(change),
        ..Finding::new(change.status, &figure, sides, predicate)
    }
}

fn of_gap<'a>(gap: &Gap) -> Finding<'a> {
    let sides = [gap.baseline, gap.candidate];
    let found = |other| if gap.side == other { "found" } else { "none" }.to_owned();
    let (figure, counts) = match gap.lacks {
        Lack::Arrivals => ("arrivals", sides.map(|side| grouped(side.offered as f64))),
        Lack::Commits => ("commits", sides.map(|side| grouped(side.committed as f64))),
        Lack::Rate => (
            "rate that meets the SLO",
            [Side::Candidate, Side::Baseline].map(found),
        ),
    };
    let (lacking, place) = match gap.side {
        Side::Baseline => (gap.baseline, "in the baseline"),
        Side::Candidate => (gap.candidate, "in the candidate"),
        Side::Both => (gap.candidate, "on either side"),
    };
    let seen = lacking.named().into_iter().filter(|(_, count)| *count > 0);
    let seen =
        Vec::from_iter(seen.map(|(name, count)| format!("{} {name}", grouped(count as f64))));
    let reason = (gap.lacks == Lack::Commits && !seen.is_empty()).then(|| listed(&seen));
    let figure = of_part(figure, &gap.part);
    let predicate = format!(" had no {figure} {place}{}", aside(reason.as_deref()));
    Finding {
        reason,
        ..Finding::new(gap.status, &figure, counts, predicate)
    }
}

fn of_hazard<'a>(cell: &CellChange, survival: Survivals) -> Finding<'a> {
    let name = |survival| match survival {
        Some(Survival::Survived) => "survived",
        Some(Survival::Violated) => "violated",
        Some(Survival::NotApplicable | Survival::Unknown) => "not tested",
        None => "missing",
    };
    let [before, after] = [Some(survival.baseline), survival.candidate].map(name);
    let predicate = format!(" went from {before} to {after}{}", broken(cell));
    Finding::new(cell.status, "hazard", [before, after], predicate)
}

fn of_race<'a>(races: Races) -> Finding<'a> {
    let status = races.status();
    let Some(candidate) = races.candidate else {
        let predicate = " was not searched for races, as the baseline was".into();
        return Finding::new(status, "race", ["searched", "not searched"], predicate);
    };
    let (before, doubt) = match status {
        Status::Same => ("found", ""),
        Status::Regression => ("none", ""),
        _ => (
            "not reached",
            " (the baseline's search did not get that far)",
        ),
    };
    let flaw = crate::report::race::status(candidate.to_owned());
    Finding::new(status, "race", [before, "found"], format!(" {flaw}{doubt}"))
}

fn of_rows<'a>(cell: &CellChange) -> Option<Finding<'a>> {
    let mut found = cell.fewer_rows.clone()?;
    found.rival = found.rival.map(|_| "the baseline".into());
    let before = if found.rival.is_some() { "more" } else { "" };
    let (status, sides) = (cell.rows_status()?, [before, &number(found.rows)]);
    let predicate = format!(" {}", fewer_rows(&found));
    Some(Finding::new(status, "rows per commit", sides, predicate))
}

fn of_audit<'a>(cell: &CellChange) -> Finding<'a> {
    let (after, predicate) = match cell.candidate_audit.map(|audit| audit.name()) {
        Some(name) => (name, format!("'s audit is {name}{}", broken(cell))),
        None => ("missing", " is missing".into()),
    };
    let before = cell.baseline_audit.name();
    Finding {
        reason: (cell.is_unsafe && before != after).then(|| "marked unsafe".into()),
        ..Finding::new(cell.audit_status(), "audit", [before, after], predicate)
    }
}

/// "changes no row at book.sql:4, while row-lock changes rows"
pub fn fewer_rows(found: &FewerRows) -> String {
    let (rows, more) = match found.rows {
        0.0 => ("no row".into(), "rows"),
        rows => (
            format!("at most {} rows in 100 commits", number(100.0 * rows)),
            "far more",
        ),
    };
    let place = found.place.iter().map(|place| format!(" at {place}"));
    let rival = found
        .rival
        .iter()
        .map(|rival| format!(", while {rival} changes {more}"));
    format!("changes {rows}{}", String::from_iter(place.chain(rival)))
}

/// " (it fails sold-once)", or nothing.
fn broken(cell: &CellChange) -> String {
    let names = (!cell.broken.is_empty()).then(|| format!("it fails {}", listed(&cell.broken)));
    aside(names.as_deref())
}

fn aside(text: Option<&str>) -> String {
    text.map(|text| format!(" ({text})")).unwrap_or_default()
}

/// The regressions come first, from the gravest down.
pub fn findings(comparison: &Comparison) -> Vec<Finding<'_>> {
    let mut all = Vec::new();
    for cell in &comparison.cells {
        let mut own = Vec::from_iter(cell.gaps.iter().map(of_gap).chain(of_rows(cell)));
        // Success is the other side of failures, so only JSON has both.
        let changes = cell
            .metrics
            .iter()
            .filter(|it| it.metric != Metric::Success);
        own.extend(changes.map(|change| of_change(comparison, change)));
        match cell.survival {
            Some(survival) => own.extend(cell.race.is_none().then(|| of_hazard(cell, survival))),
            None => own.push(of_audit(cell)),
        }
        own.extend(cell.race.map(of_race));
        own.iter_mut()
            .for_each(|finding| finding.title = cell.title());
        all.extend(own);
    }
    let gravity = |finding: &Finding<'_>| match finding.status {
        Status::Regression => finding.gravity(),
        _ => -1.0,
    };
    all.sort_by(|a, b| gravity(b).total_cmp(&gravity(a)));
    all
}
