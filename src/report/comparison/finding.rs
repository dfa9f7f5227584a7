//! Each thing that a comparison found, in words.

use super::{amount, figure_name, figures, of_part, status_name};
use crate::analysis::compare::{
    CellChange, Change, Comparison, Gap, Lack, Metric, Races, Reason, Side, Status, Survivals,
};
use crate::metrics::Outcomes;
use crate::results::figures::{grouped, listed, number, percent, time};
use crate::results::{FewerRows, Survival};

/// One row of the table, and one case of JUnit.
pub struct Finding {
    pub status: Status,
    pub title: String,
    pub figure: String,
    pub baseline: String,
    pub candidate: String,
    pub change: Option<String>,
    pub interval: Option<String>,
    pub reason: Option<String>,
    /// As the conclusion names it.
    pub phrase: String,
}

impl Finding {
    fn plain(
        cell: &CellChange,
        status: Status,
        figure: String,
        sides: [String; 2],
        phrase: String,
    ) -> Self {
        let [baseline, candidate] = sides;
        Self {
            status,
            title: cell.title(),
            figure,
            baseline,
            candidate,
            change: None,
            interval: None,
            reason: None,
            phrase,
        }
    }

    fn of_change(comparison: &Comparison, cell: &CellChange, change: &Change) -> Self {
        let shown = |figure: f64| match change.metric {
            metric if metric.is_speed() && comparison.relative_to.is_some() => {
                format!("{}x", number(figure))
            }
            Metric::P99 => time(figure),
            Metric::Success | Metric::Failures | Metric::Refusals => percent(figure),
            Metric::RetriesPerCommit => number(1.0 + figure),
            _ => number(figure),
        };
        let amount = |share| amount(change.metric, share);
        let reason = change.reason.map(|reason| match reason {
            Reason::Collapsed => format!(
                "{} of {} trials collapsed",
                change.collapsed_trials, change.candidate_trials
            ),
            Reason::DidLess => "it did less".into(),
            Reason::Floor => "only a floor".into(),
            Reason::Method(_) => "another method".into(),
        });
        let figure = figure_name(change);
        let phrase = format!(
            "{}'s {figure} {}{}",
            cell.title(),
            amount(change.change),
            aside(reason.as_deref())
        );
        Self {
            change: Some(amount(change.change)),
            interval: change
                .interval
                .map(|(low, high)| format!("{} to {}", amount(low), amount(high))),
            reason,
            ..Self::plain(
                cell,
                change.status,
                figure,
                [change.baseline, change.candidate].map(shown),
                phrase,
            )
        }
    }

    fn of_gap(cell: &CellChange, gap: &Gap) -> Self {
        let sides = [gap.baseline, gap.candidate];
        let (figure, counts) = match gap.lacks {
            Lack::Arrivals => ("arrivals", sides.map(|side| grouped(side.offered as f64))),
            Lack::Commits => ("commits", sides.map(|side| grouped(side.committed as f64))),
            Lack::Rate => (
                "rate that meets the SLO",
                [Side::Candidate, Side::Baseline]
                    .map(|other| if gap.side == other { "found" } else { "none" }.to_owned()),
            ),
        };
        let figure = of_part(figure, &gap.part);
        let lacking = if gap.side == Side::Baseline {
            gap.baseline
        } else {
            gap.candidate
        };
        let reason =
            (gap.lacks == Lack::Commits && lacking.ended() > 0).then(|| came_back(&lacking));
        let place = match gap.side {
            Side::Both => "on either side".into(),
            side => format!("in the {}", side_name(side)),
        };
        let phrase = format!(
            "{} had no {figure} {place}{}",
            cell.title(),
            aside(reason.as_deref())
        );
        Self {
            reason,
            ..Self::plain(cell, gap.status, figure, counts, phrase)
        }
    }

    fn of_hazard(cell: &CellChange, survival: Survivals) -> Self {
        let name = |survival| match survival {
            Some(Survival::Survived) => "survived",
            Some(Survival::Violated) => "violated",
            Some(Survival::NotApplicable | Survival::Unknown) => "not tested",
            None => "missing",
        };
        let [before, after] = [Some(survival.baseline), survival.candidate].map(name);
        let phrase = format!(
            "{} ({before} before, {after} now){}",
            cell.title(),
            broken(cell)
        );
        Self::plain(
            cell,
            cell.status,
            "hazard".into(),
            [before.into(), after.into()],
            phrase,
        )
    }

    fn of_race(cell: &CellChange, races: Races) -> Self {
        let Some(candidate) = races.candidate else {
            let sides = ["searched".into(), "not searched".into()];
            let phrase = format!(
                "{} was not searched for races, as the baseline was",
                cell.title()
            );
            return Self::plain(cell, races.status(), "race".into(), sides, phrase);
        };
        let before = match races.baseline {
            Some(search) if search.found_at.is_some() => "found",
            Some(search) if search.rules_out(candidate) => "none",
            _ => "not reached",
        };
        let doubt = (races.status() == Status::Inconclusive)
            .then_some("the baseline's search did not get that far");
        let phrase = format!(
            "{} has {}{}",
            cell.title(),
            crate::report::race::flaw(candidate.flaw, candidate.name),
            aside(doubt)
        );
        Self::plain(
            cell,
            races.status(),
            "race".into(),
            [before.into(), "found".into()],
            phrase,
        )
    }

    fn of_rows(cell: &CellChange) -> Option<Self> {
        let mut found = cell.fewer_rows.clone()?;
        found.rival = found.rival.map(|_| "the baseline".into());
        let before = if found.rival.is_some() { "more" } else { "" };
        Some(Self::plain(
            cell,
            cell.rows_status()?,
            "rows per commit".into(),
            [before.into(), number(found.rows)],
            format!("{} {}", cell.title(), fewer_rows(&found)),
        ))
    }

    fn of_audit(cell: &CellChange) -> Self {
        let title = cell.title();
        let (after, phrase) = match cell.candidate_audit.map(|audit| audit.name()) {
            Some(name) => (name, format!("{title}'s audit is {name}{}", broken(cell))),
            None => ("missing", format!("{title} is missing")),
        };
        let before = cell.baseline_audit.name();
        Self {
            reason: (cell.is_unsafe && before != after).then(|| "marked unsafe".into()),
            ..Self::plain(
                cell,
                cell.audit_status(),
                "audit".into(),
                [before.into(), after.into()],
                phrase,
            )
        }
    }

    /// The status, with its reason if it has one.
    pub fn verdict(&self) -> String {
        format!(
            "{}{}",
            status_name(self.status),
            aside(self.reason.as_deref())
        )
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

/// "4,714 unknown and 3 rejected"
fn came_back(outcomes: &Outcomes) -> String {
    let seen = outcomes.named().into_iter().filter(|(_, count)| *count > 0);
    listed(&Vec::from_iter(seen.map(|(name, count)| {
        format!("{} {name}", grouped(count as f64))
    })))
}

pub fn side_name(side: Side) -> &'static str {
    match side {
        Side::Baseline => "baseline",
        Side::Candidate => "candidate",
        Side::Both => "result",
    }
}

pub fn findings(comparison: &Comparison) -> Vec<Finding> {
    let of_cell = |cell: &CellChange| match cell.survival {
        Some(survival) => vec![cell.race.map_or_else(
            || Finding::of_hazard(cell, survival),
            |it| Finding::of_race(cell, it),
        )],
        None => {
            let gaps = cell.gaps.iter().map(|gap| Finding::of_gap(cell, gap));
            let changes = figures(cell).map(|change| Finding::of_change(comparison, cell, change));
            gaps.chain(Finding::of_rows(cell))
                .chain(changes)
                .chain([Finding::of_audit(cell)])
                .chain(cell.race.map(|it| Finding::of_race(cell, it)))
                .collect()
        }
    };
    comparison.cells.iter().flat_map(of_cell).collect()
}
